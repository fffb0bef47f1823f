//! What the grid worlds share.

use crate::{Color, Frame};

/// Cells that are numbered row by row from the top left.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grid {
    pub rows: usize,
    pub columns: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Up,
    Right,
    Down,
    Left,
}

/// The ways that `action` can go, with their probabilities. `ways` go round the compass, and
/// a move that misses the intended way slips to either side of it.
pub(super) fn slips(ways: [Way; 4], action: usize, success: Option<f64>) -> Vec<(Way, f64)> {
    let Some(success) = success else { return vec![(ways[action], 1.0)] };
    let side = (1.0 - success) / 2.0;
    [(3, side), (0, success), (1, side)]
        .map(|(rotation, probability)| (ways[(action + rotation) % 4], probability))
        .into()
}

impl Grid {
    pub fn cells(self) -> usize {
        self.rows * self.columns
    }

    /// The next cell that way, or `cell` itself at an edge.
    pub fn beside(self, cell: usize, way: Way) -> usize {
        let row = cell / self.columns;
        let column = cell % self.columns;
        match way {
            Way::Up if row > 0 => cell - self.columns,
            Way::Right if column + 1 < self.columns => cell + 1,
            Way::Down if row + 1 < self.rows => cell + self.columns,
            Way::Left if column > 0 => cell - 1,
            _ => cell,
        }
    }

    /// A cell's side, in pixels.
    pub fn side(self) -> f64 {
        (480 / self.rows.max(self.columns)).min(60) as f64
    }

    pub fn centre(self, cell: usize) -> [f64; 2] {
        [cell % self.columns, cell / self.columns].map(|at| (at as f64 + 0.5) * self.side())
    }

    pub fn draw(self, color: impl Fn(usize) -> Color) -> Frame {
        let [width, height] = [self.columns, self.rows].map(|cells| cells as f64 * self.side());
        (0..self.cells()).fold(
            Frame::new(width as u16, height as u16).lasting(0.25),
            |frame, cell| {
                let corner = self.centre(cell).map(|at| at - self.side() / 2.0 + 1.0);
                frame.rectangle(corner, [self.side() - 2.0; 2], color(cell))
            },
        )
    }
}
