//! What several games are made of.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::game::{Dice, LAST, SIDE, is_inside};

/// A set of cells, each `[x, y]`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cells(u128);

impl Cells {
    pub fn block(columns: Range<i32>, rows: Range<i32>) -> Self {
        rows.flat_map(|y| columns.clone().map(move |x| [x, y])).collect()
    }

    fn bit([x, y]: [i32; 2]) -> u128 {
        if is_inside(x) && is_inside(y) { 1 << (y * SIDE + x) } else { 0 }
    }

    pub fn has(self, cell: [i32; 2]) -> bool {
        self.0 & Self::bit(cell) != 0
    }

    /// A cell that is off the screen is left out.
    pub fn add(&mut self, cell: [i32; 2]) {
        self.0 |= Self::bit(cell);
    }

    pub fn remove(&mut self, cell: [i32; 2]) {
        self.0 &= !Self::bit(cell);
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    /// Row by row, from the top left.
    pub fn iter(mut self) -> impl Iterator<Item = [i32; 2]> {
        std::iter::from_fn(move || {
            let at = (self.0 != 0).then(|| self.0.trailing_zeros() as i32)?;
            self.0 &= self.0 - 1;
            Some([at % SIDE, at / SIDE])
        })
    }

    pub fn moved(self, [across, down]: [i32; 2]) -> Self {
        self.iter().map(|[x, y]| [x + across, y + down]).collect()
    }
}

impl FromIterator<[i32; 2]> for Cells {
    fn from_iter<I: IntoIterator<Item = [i32; 2]>>(cells: I) -> Self {
        Self(cells.into_iter().map(Self::bit).fold(0, |all, bit| all | bit))
    }
}

/// Something that travels along a row.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Mover {
    pub cell: [i32; 2],
    /// 1 for rightwards, or -1.
    pub heading: i32,
}

impl Mover {
    /// Draws the side to come from.
    pub fn toss(dice: &mut impl Dice) -> i32 {
        if dice.unit() < 0.5 { 1 } else { -1 }
    }

    pub fn entering(row: i32, heading: i32) -> Self {
        Self { cell: [if heading > 0 { 0 } else { LAST }, row], heading }
    }

    /// Moves one cell, and returns whether the new cell is on the screen.
    pub fn advance(&mut self) -> bool {
        self.cell[0] += self.heading;
        is_inside(self.cell[0])
    }

    pub fn behind(self) -> [i32; 2] {
        [self.cell[0] - self.heading, self.cell[1]]
    }
}

/// Counts steps down to 0.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Timer(pub u32);

impl Timer {
    /// Returns whether the timer is at 0, and if so restarts it from `steps`.
    pub fn restart_if_due(&mut self, steps: u32) -> bool {
        let is_due = self.0 == 0;
        self.0 = if is_due { steps } else { self.0 };
        is_due
    }

    pub fn tick(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    /// Returns true once, and then false for `rest` calls.
    pub fn fires_then_rests(&mut self, rest: u32) -> bool {
        let is_due = self.restart_if_due(rest);
        self.0 -= u32::from(!is_due);
        is_due
    }
}

/// The steps between enemies and between their moves, which shrink as a game gets harder.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Pace {
    pub spawn: u32,
    pub movement: u32,
    pub is_odd_level: bool,
}

impl Pace {
    /// Enemies come sooner at each level, and move faster at every other level, down to `fastest`.
    pub fn quicken(&mut self, fastest: u32) {
        self.spawn -= u32::from(self.spawn > 1);
        self.movement -= u32::from(self.is_odd_level && self.movement > fastest);
        self.is_odd_level = !self.is_odd_level;
    }
}
