use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::grid::{Grid, Way, slips};
use super::{Branch, Model, Tabular};
use crate::frame::ink;
use crate::{EnvError, Frame, TimeLimit};

const WAYS: [Way; 4] = [Way::Left, Way::Down, Way::Right, Way::Up];
const LONGEST_SIDE: usize = 100;

/// Cross a lake from `S` to `G` without falling into an `H`, going left (0), down (1), right (2) or
/// up (3), as in Gymnasium. Only the goal pays, and it pays 1.
#[derive(Clone, Debug)]
pub struct FrozenLake {
    grid: Grid,
    tiles: Vec<u8>,
    /// The probability of moving in the intended direction, if the ice is slippery.
    success_rate: Option<f64>,
}

/// The `env_options` of `FrozenLake-v1`, named as in Gymnasium.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct FrozenLakeOptions {
    /// The map, unless `desc` gives one.
    pub map_name: FrozenLakeMap,
    /// Your own map: rows of `S` (start), `F` (frozen), `H` (hole) and `G` (goal).
    pub desc: Option<Vec<String>>,
    /// Whether a step may go to either side of the intended direction.
    pub is_slippery: bool,
    /// The probability that a step does not slip.
    pub success_rate: f64,
}

/// Gymnasium's maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum FrozenLakeMap {
    /// `4x4`.
    #[serde(rename = "4x4")]
    Small,
    /// `8x8`.
    #[serde(rename = "8x8")]
    Large,
}

impl Default for FrozenLakeOptions {
    fn default() -> Self {
        Self::on(FrozenLakeMap::Small)
    }
}

impl FrozenLakeOptions {
    /// The usual slippery ice, on this map.
    pub fn on(map_name: FrozenLakeMap) -> Self {
        Self { map_name, desc: None, is_slippery: true, success_rate: 1.0 / 3.0 }
    }
}

impl FrozenLakeMap {
    /// The steps at which Gymnasium cuts an episode off.
    pub fn time_limit(self) -> u64 {
        match self {
            Self::Small => 100,
            Self::Large => 200,
        }
    }

    fn rows(self) -> Vec<&'static str> {
        let map = match self {
            Self::Small => "SFFF FHFH FFFH HFFG",
            Self::Large => {
                "SFFFFFFF FFFFFFFF FFFHFFFF FFFFFHFF FFFHFFFF FHHFFFHF FHFFHFHF FFFHFFFG"
            }
        };
        map.split(' ').collect()
    }
}

impl FrozenLake {
    /// Refuses a map that is ragged, has no start or is over 100 a side, and a rate that is not a
    /// probability.
    pub fn new(options: &FrozenLakeOptions) -> Result<Self, EnvError> {
        let own = options.desc.as_ref().map(|rows| rows.iter().map(String::as_str).collect());
        let rows: Vec<&str> = own.unwrap_or_else(|| options.map_name.rows());
        let grid = Grid { rows: rows.len(), columns: rows.first().map_or(0, |row| row.len()) };
        let columns = grid.columns;
        for (at, row) in rows.iter().enumerate() {
            let is_valid = row.len() == columns && row.chars().all(|tile| "SFHG".contains(tile));
            ensure!(is_valid, "`desc.{at}` is {row:?}, but must be {columns} of S, F, H and G");
        }
        let tiles = rows.concat().into_bytes();
        ensure!(
            tiles.contains(&b'S') && grid.rows.max(grid.columns) <= LONGEST_SIDE,
            "`desc` must have an S, and at most {LONGEST_SIDE} rows and columns"
        );
        let rate = options.success_rate;
        ensure!((0.0..=1.0).contains(&rate), "`success_rate` is {rate}, but must be from 0 to 1");
        Ok(Self { grid, tiles, success_rate: options.is_slippery.then_some(rate) })
    }

    /// `FrozenLake-v1`.
    pub fn v1() -> TimeLimit<Tabular<Self>> {
        let lake = Self::new(&FrozenLakeOptions::default()).expect("the map is valid");
        TimeLimit::new(Tabular::new(lake), FrozenLakeMap::Small.time_limit())
    }

    /// The map, row by row.
    pub fn rows(&self) -> impl Iterator<Item = String> {
        self.tiles.chunks(self.grid.columns).map(|row| String::from_utf8_lossy(row).into_owned())
    }

    fn ends_at(&self, cell: usize) -> bool {
        matches!(self.tiles[cell], b'H' | b'G')
    }
}

impl Model for FrozenLake {
    fn states(&self) -> usize {
        self.tiles.len()
    }

    fn actions(&self) -> usize {
        WAYS.len()
    }

    fn starts(&self) -> Vec<usize> {
        (0..self.tiles.len()).filter(|&cell| self.tiles[cell] == b'S').collect()
    }

    fn branches(&self, state: usize, action: usize) -> Vec<Branch> {
        if self.ends_at(state) {
            return vec![Branch { probability: 1.0, state, reward: 0.0, terminated: true }];
        }
        let branch = |(way, probability)| {
            let state = self.grid.beside(state, way);
            let reward = f32::from(self.tiles[state] == b'G');
            Branch { probability, state, reward, terminated: self.ends_at(state) }
        };
        slips(WAYS, action, self.success_rate).into_iter().map(branch).collect()
    }

    fn render(&self, state: usize) -> Option<Frame> {
        let lake = self.grid.draw(|cell| match self.tiles[cell] {
            b'H' => ink::BLUE,
            b'G' => ink::YELLOW,
            _ => ink::ICE,
        });
        Some(lake.circle(self.grid.centre(state), 0.3 * self.grid.side(), ink::RED))
    }
}
