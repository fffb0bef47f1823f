use super::grid::{Grid, Way};
use super::{Branch, Model, Tabular};
use crate::frame::ink;
use crate::{Frame, TimeLimit};

const GRID: Grid = Grid { rows: 5, columns: 5 };
const WAYS: [Way; 4] = [Way::Down, Way::Up, Way::Right, Way::Left];
const PICK_UP: usize = 4;
/// The cells of the red, green, yellow and blue stands.
const STANDS: [usize; 4] = [0, 4, 20, 23];
const ON_BOARD: usize = STANDS.len();
/// The cells with a wall on their right.
const WALLS: [usize; 6] = [1, 6, 15, 17, 20, 22];

/// Carry a passenger between two of four stands: the task of Dietterich (2000), as in Gymnasium.
///
/// The actions are south, north, east, west, pick up and drop off. A step costs 1, a pick-up or
/// drop-off in the wrong place costs 10, and the delivery earns 20. Its mask allows the actions
/// that change the state.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Taxi;

#[derive(Clone, Copy)]
struct Scene {
    cell: usize,
    /// A stand, or `ON_BOARD`.
    passenger: usize,
    destination: usize,
}

impl Scene {
    fn of(state: usize) -> Self {
        Self { cell: state / 20, passenger: state / 4 % 5, destination: state % 4 }
    }

    fn state(self) -> usize {
        (self.cell * 5 + self.passenger) * 4 + self.destination
    }
}

impl Taxi {
    /// The time limit of `Taxi-v4`, in steps.
    pub const TIME_LIMIT: u64 = 200;
    /// Gymnasium's reward threshold, which is above the best possible mean of 7.93.
    pub const REWARD_THRESHOLD: f64 = 8.0;

    /// The town as Gymnasium prints it, with `|` for a wall and a letter for each stand.
    pub fn rows(&self) -> impl Iterator<Item = String> {
        let cell = |cell: usize| {
            let stand = STANDS.iter().zip("RGYB".chars()).find(|stand| *stand.0 == cell);
            [
                stand.map_or(' ', |stand| stand.1),
                if drive(cell, Way::Right) == cell { '|' } else { ':' },
            ]
        };
        let street = move |row: usize| {
            ['|'].into_iter().chain((5 * row..5 * row + 5).flat_map(cell)).collect()
        };
        let edge = || ["+---------+".to_owned()];
        edge().into_iter().chain((0..GRID.rows).map(street)).chain(edge())
    }

    /// `Taxi-v4`.
    pub fn v4() -> TimeLimit<Tabular<Self>> {
        TimeLimit::new(Tabular::new(Self), Self::TIME_LIMIT)
    }
}

fn drive(cell: usize, way: Way) -> usize {
    let next = GRID.beside(cell, way);
    let is_blocked = cell.abs_diff(next) == 1 && WALLS.contains(&cell.min(next));
    if is_blocked { cell } else { next }
}

impl Model for Taxi {
    fn states(&self) -> usize {
        500
    }

    fn actions(&self) -> usize {
        6
    }

    fn starts(&self) -> Vec<usize> {
        let is_waiting = |scene: Scene| ![ON_BOARD, scene.destination].contains(&scene.passenger);
        (0..self.states()).filter(|&state| is_waiting(Scene::of(state))).collect()
    }

    fn branches(&self, state: usize, action: usize) -> Vec<Branch> {
        let now = Scene::of(state);
        let (next, reward) = match (action, STANDS.iter().position(|&cell| cell == now.cell)) {
            (..PICK_UP, _) => (Scene { cell: drive(now.cell, WAYS[action]), ..now }, -1.0),
            (PICK_UP, Some(stand)) if now.passenger == stand => {
                (Scene { passenger: ON_BOARD, ..now }, -1.0)
            }
            (_, Some(stand)) if action != PICK_UP && now.passenger == ON_BOARD => (
                Scene { passenger: stand, ..now },
                if stand == now.destination { 20.0 } else { -1.0 },
            ),
            _ => (now, -10.0),
        };
        vec![Branch { probability: 1.0, state: next.state(), reward, terminated: reward > 0.0 }]
    }

    fn action_mask(&self, state: usize) -> Option<Vec<bool>> {
        let changes = |action| self.branches(state, action)[0].state != state;
        Some((0..self.actions()).map(changes).collect())
    }

    fn render(&self, state: usize) -> Option<Frame> {
        let Scene { cell, passenger, destination } = Scene::of(state);
        let half = GRID.side() / 2.0;
        let town = GRID.draw(|cell| match cell {
            _ if cell == STANDS[destination] => ink::GREEN,
            _ if STANDS.contains(&cell) => ink::ICE,
            _ => ink::PALE,
        });
        let town = WALLS.map(|cell| GRID.centre(cell)).into_iter().fold(town, |town, [x, y]| {
            town.line([x + half, y - half], [x + half, y + half], 4.0, ink::DARK)
        });
        let [x, y] = GRID.centre(cell);
        let rider = STANDS.get(passenger).unwrap_or(&cell);
        let taxi = town.rectangle([x - 22.0, y - 14.0], [44.0, 28.0], ink::YELLOW);
        Some(taxi.circle(GRID.centre(*rider), 9.0, ink::RED))
    }
}
