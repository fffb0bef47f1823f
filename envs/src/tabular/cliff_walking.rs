use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::grid::{Grid, Way, slips};
use super::{Branch, Model, Tabular};
use crate::Frame;
use crate::frame::ink;

const GRID: Grid = Grid { rows: 4, columns: 12 };
const WAYS: [Way; 4] = [Way::Up, Way::Right, Way::Down, Way::Left];
const START: usize = 36;
const GOAL: usize = 47;
const CLIFF: Range<usize> = START + 1..GOAL;

/// Walk along a cliff, going up (0), right (1), down (2) or left (3): example 6.6 of Sutton and
/// Barto (2018), as in Gymnasium. A step costs 1, and a fall costs 100 and leads back to the start.
#[derive(Clone, Debug, Default)]
pub struct CliffWalking {
    options: CliffWalkingOptions,
}

/// The `env_options` of `CliffWalking-v1`, named as in Gymnasium.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CliffWalkingOptions {
    /// Whether a step is as likely to go to either side as in the intended direction.
    pub is_slippery: bool,
}

impl CliffWalking {
    /// The rules with these options.
    pub fn new(options: &CliffWalkingOptions) -> Self {
        Self { options: options.clone() }
    }

    /// `CliffWalking-v1`, which has no time limit.
    pub fn v1() -> Tabular<Self> {
        Tabular::new(Self::default())
    }
}

impl Model for CliffWalking {
    fn states(&self) -> usize {
        GRID.cells()
    }

    fn actions(&self) -> usize {
        WAYS.len()
    }

    fn starts(&self) -> Vec<usize> {
        vec![START]
    }

    fn branches(&self, state: usize, action: usize) -> Vec<Branch> {
        let branch = |(way, probability)| {
            let cell = GRID.beside(state, way);
            let (state, reward) =
                if CLIFF.contains(&cell) { (START, -100.0) } else { (cell, -1.0) };
            Branch { probability, state, reward, terminated: state == GOAL }
        };
        let success = self.options.is_slippery.then_some(1.0 / 3.0);
        slips(WAYS, action, success).into_iter().map(branch).collect()
    }

    fn render(&self, state: usize) -> Option<Frame> {
        let land = GRID.draw(|cell| match cell {
            GOAL => ink::YELLOW,
            _ if CLIFF.contains(&cell) => ink::DARK,
            _ => ink::PALE,
        });
        Some(land.circle(GRID.centre(state), 0.3 * GRID.side(), ink::RED))
    }
}
