use keyfold_array::prelude::*;

use super::{ArrayEnv, ArrayStep};
use crate::minatar::{self, Button, LAST, MinAtar, MinAtarOptions, SIDE};
use crate::{Env, EnvError, Frame, Observations, Space};

/// MinAtar's [`Breakout`](minatar::Breakout) as array code. No button sticks from one episode to the
/// next.
#[derive(Clone, Debug)]
pub struct Breakout {
    twin: MinAtar<minatar::Breakout>,
    stickiness: f64,
}

/// The state of [`Breakout`]. Every field except the bricks is a scalar.
#[derive(Clone, Debug, Tree)]
pub struct BreakoutState {
    paddle: Array,
    ball: [Array; 2],
    velocity: [Array; 2],
    trail: [Array; 2],
    /// A flag for each cell, row by row.
    bricks: Array,
    met_a_brick: Array,
    /// The paddle's latest move.
    moved: Array,
}

impl Breakout {
    /// The game with no limit on an episode's steps.
    pub fn new(options: &MinAtarOptions) -> Result<Self, EnvError> {
        Ok(Self { twin: MinAtar::new(options)?, stickiness: options.sticky_action_prob })
    }
}

fn cells() -> Array {
    Array::arange(SIDE * SIDE)
}

/// A flag for each cell. No flag is set for a position above the screen.
fn only([x, y]: &[Array; 2]) -> Array {
    cells().equal(y * SIDE + x)
}

fn wall() -> Array {
    cells().greater_equal(SIDE) & cells().less(4 * SIDE)
}

impl ArrayEnv for Breakout {
    type State = BreakoutState;

    fn observation_space(&self) -> Space {
        self.twin.observation_space()
    }

    fn action_space(&self) -> Space {
        self.twin.action_space()
    }

    fn reset(&self, key: Key) -> BreakoutState {
        let from_left = random::bernoulli(key, [], 0.5);
        let ball = [where_(&from_left, 0, LAST), 3.into()];
        BreakoutState {
            paddle: 4.into(),
            velocity: [where_(from_left, 1, -1), 1.into()],
            trail: ball.clone(),
            ball,
            bricks: wall(),
            met_a_brick: false.into(),
            moved: 0.into(),
        }
    }

    fn step(&self, state: BreakoutState, action: &Array, key: Key) -> ArrayStep<BreakoutState> {
        let BreakoutState {
            paddle,
            ball: trail,
            velocity: [across, down],
            bricks,
            met_a_brick,
            moved,
            ..
        } = state;
        let [left, right] = [Button::Left, Button::Right].map(|button| {
            let buttons = self.twin.buttons().iter();
            action.equal(buttons.take_while(|&&other| other != button).count()).astype(DType::I32)
        });
        let moved = where_(random::bernoulli(key, [], self.stickiness), moved, right - left);
        let paddle = (paddle + &moved).clip(0, LAST);

        let [from_x, from_y] = &trail;
        let x = (from_x + &across).clip(0, LAST);
        let across = where_(x.equal(from_x), -&across, across);
        let y = from_y + &down;
        let hit = &bricks & only(&[x.clone(), y.clone()]);
        let meets_a_brick = hit.any();
        let is_low = y.equal(LAST);
        let breaks = &meets_a_brick & !&met_a_brick;
        let bricks = where_(&is_low & !bricks.any(), wall(), bricks ^ (hit & !met_a_brick));
        // The paddle's corner sends the ball back where it came from.
        let is_over = from_x.equal(&paddle);
        let is_beside = x.equal(&paddle);
        let across = where_(&is_low & &is_beside & !&is_over, -&across, across);
        let is_caught = is_over | is_beside;
        let bounces = y.less(0) | &breaks | (&is_low & &is_caught);

        let ball = [x, where_(&bounces, from_y, y)];
        let velocity = [across, where_(bounces, -&down, down)];
        let state = BreakoutState {
            paddle,
            ball,
            velocity,
            trail,
            bricks,
            met_a_brick: meets_a_brick,
            moved,
        };
        ArrayStep::new(state, breaks, is_low & !is_caught)
    }

    fn observe(
        &self,
        BreakoutState { paddle, ball, trail, bricks, .. }: &BreakoutState,
    ) -> Observations {
        let channels = [&only(&[paddle.clone(), LAST.into()]), &only(ball), &only(trail), bricks];
        Array::stack(&channels, -1).astype(DType::U8).reshape([SIDE, SIDE, -1]).into()
    }

    fn render(&self, state: &BreakoutState) -> Option<Frame> {
        Some(minatar::draw::<minatar::Breakout>(self.observe(state).array().as_bytes()))
    }
}
