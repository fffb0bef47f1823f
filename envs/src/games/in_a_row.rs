//! Tic-tac-toe and Connect Four, with the observations and the rewards of PettingZoo's games.

use keyfold_array::Key;

use crate::frame::ink;
use crate::{AgentSpec, Agents, EnvError, Frame, MultiAgentEnv, Space, Status};

/// The side of a cell in a picture, in pixels.
const CELL: usize = 50;

#[derive(Clone, Copy, Debug)]
struct Rules {
    players: [&'static str; 2],
    rows: usize,
    columns: usize,
    /// How many pieces in a line win.
    line: usize,
    /// Whether an action names a column, down which the piece falls. Otherwise it names a cell.
    has_gravity: bool,
}

/// A game in which two players place pieces in turn, until one has a line of them.
///
/// The part `observation` is `[rows, columns, 2]`, with the observing player's pieces in the first
/// plane and the opponent's in the second. A win pays 1 and a loss -1. A move that the mask forbids
/// ends the game, and pays -1 to its player alone.
///
/// ```
/// # use keyfold_envs::{*, array::Key, games::InARow};
/// let mut game = InARow::tic_tac_toe();
/// game.step(&[Some(4), None], Key::new(0), &mut [0.0; 2])?;
/// assert_eq!(game.status(1), Status::Acting);
/// assert!(!game.action_mask(1).unwrap()[4]);
/// # Ok::<(), EnvError>(())
/// ```
#[derive(Clone, Debug)]
pub struct InARow {
    rules: Rules,
    /// Row by row from the top: 0 for an empty cell, or one more than its player's index.
    cells: Vec<u8>,
    turn: usize,
    is_over: bool,
}

impl InARow {
    /// `TicTacToe-v0`. Action `3 * row + column` takes that cell.
    pub fn tic_tac_toe() -> Self {
        Self::new(Rules {
            players: ["player_1", "player_2"],
            rows: 3,
            columns: 3,
            line: 3,
            has_gravity: false,
        })
    }

    /// `ConnectFour-v0`. An action is a column.
    pub fn connect_four() -> Self {
        Self::new(Rules {
            players: ["player_0", "player_1"],
            rows: 6,
            columns: 7,
            line: 4,
            has_gravity: true,
        })
    }

    fn new(rules: Rules) -> Self {
        Self { rules, cells: vec![0; rules.rows * rules.columns], turn: 0, is_over: false }
    }

    fn actions(&self) -> usize {
        if self.rules.has_gravity { self.rules.columns } else { self.cells.len() }
    }

    /// Whether the piece in `cell` is part of a winning line.
    fn completes_a_line(&self, cell: usize) -> bool {
        let Rules { rows, columns, line, .. } = self.rules;
        let same_towards = |[down, right]: [isize; 2]| {
            let piece_at = |distance: isize| {
                let row = (cell / columns).checked_add_signed(distance * down)?;
                let column = (cell % columns).checked_add_signed(distance * right)?;
                (row < rows && column < columns).then(|| self.cells[row * columns + column])
            };
            (1..).take_while(|&distance| piece_at(distance) == Some(self.cells[cell])).count()
        };
        let length = |[down, right]: [isize; 2]| {
            1 + same_towards([down, right]) + same_towards([-down, -right])
        };
        [[0, 1], [1, 0], [1, 1], [1, -1]].into_iter().any(|direction| length(direction) >= line)
    }
}

impl MultiAgentEnv for InARow {
    type Observation = (Vec<f32>,);
    type Action = usize;

    fn agents(&self) -> Agents {
        let Rules { players, rows, columns, .. } = self.rules;
        let size = 2 * self.cells.len();
        let board = Space::bounded(vec![0.0; size], vec![1.0; size]).with_shape([rows, columns, 2]);
        let observations = Space::dict([("observation", board)]);
        let player = |name| {
            AgentSpec::new(name, observations.clone(), Space::Discrete(self.actions())).with_masks()
        };
        Agents::new(players.map(player)).taking_turns()
    }

    fn reset(&mut self, _: Key) -> Result<(), EnvError> {
        *self = Self::new(self.rules);
        Ok(())
    }

    fn step(
        &mut self,
        actions: &[Option<usize>],
        _: Key,
        rewards: &mut [f32],
    ) -> Result<(), EnvError> {
        let player = self.turn;
        let action = actions[player].ok_or("the player whose turn it is has no action")?;
        self.turn = 1 - player;
        if self.cells[action] != 0 {
            rewards[player] = -1.0;
            self.is_over = true;
            return Ok(());
        }
        let mut below = (action..self.cells.len()).step_by(self.rules.columns);
        let lowest = below.rfind(|&cell| self.rules.has_gravity && self.cells[cell] == 0);
        let cell = lowest.unwrap_or(action);
        self.cells[cell] = 1 + player as u8;
        let has_won = self.completes_a_line(cell);
        if has_won {
            rewards[player] = 1.0;
            rewards[1 - player] = -1.0;
        }
        self.is_over = has_won || !self.cells.contains(&0);
        Ok(())
    }

    fn status(&self, agent: usize) -> Status {
        match self.is_over {
            true => Status::Terminated,
            false if agent == self.turn => Status::Acting,
            false => Status::Waiting,
        }
    }

    fn observe(&self, agent: usize) -> (Vec<f32>,) {
        let pieces = [1 + agent as u8, 2 - agent as u8];
        let planes = self.cells.iter().map(|&cell| pieces.map(|piece| f32::from(cell == piece)));
        (Vec::from_iter(planes).into_flattened(),)
    }

    fn action_mask(&self, _: usize) -> Option<Vec<bool>> {
        Some(self.cells[..self.actions()].iter().map(|&cell| cell == 0).collect())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some([&[self.turn as u8, self.is_over.into()], &self.cells[..]].concat())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        match saved {
            [turn @ 0..2, is_over, cells @ ..] if cells.len() == self.cells.len() => {
                self.turn = usize::from(*turn);
                self.is_over = *is_over != 0;
                self.cells = cells.into();
                Ok(())
            }
            _ => Err("the saved state is of another game".into()),
        }
    }

    fn render(&self) -> Option<Frame> {
        let Rules { rows, columns, .. } = self.rules;
        let mut frame = Frame::new((CELL * columns) as u16, (CELL * rows) as u16).lasting(0.5);
        for (cell, &piece) in self.cells.iter().enumerate() {
            let centre =
                [cell % columns, cell / columns].map(|index| (CELL * index + CELL / 2) as f64);
            frame = frame.circle(
                centre,
                0.4 * CELL as f64,
                [ink::PALE, ink::RED, ink::DARK][usize::from(piece)],
            );
        }
        Some(frame)
    }
}
