use serde::{Deserialize, Serialize};

use super::game::{Button, Dice, Game, LAST, Rules, SIDE, Screen, StepResult, is_inside};
use super::parts::{Cells, Mover};
use crate::Color;
use crate::frame::ink;

/// Keep a ball in play with a paddle. Each brick that it breaks earns 1, and a cleared wall is
/// built again. The episode ends when the ball gets past the paddle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Breakout {
    paddle: i32,
    ball: [i32; 2],
    velocity: [i32; 2],
    trail: [i32; 2],
    bricks: Cells,
    /// A ball that has just met a brick passes through the next.
    met_a_brick: bool,
}

fn wall() -> Cells {
    Cells::block(0..SIDE, 1..4)
}

impl Game for Breakout {
    const CHANNELS: &[&str] = &["paddle", "ball", "trail", "brick"];
    const MINIMAL: &[Button] = &[Button::None, Button::Left, Button::Right];
}

impl Rules for Breakout {
    const COLORS: &[Color] = &[ink::GREEN, ink::YELLOW, ink::GREY, ink::RED];

    fn start(_: bool, dice: &mut impl Dice) -> Self {
        let Mover { cell: ball, heading } = Mover::entering(3, 1 - 2 * dice.integer(0..2));
        let velocity = [heading, 1];
        Self { paddle: 4, ball, velocity, trail: ball, bricks: wall(), met_a_brick: false }
    }

    fn play(&mut self, button: Button, _: &mut impl Dice) -> StepResult {
        self.paddle = (self.paddle + button.across()).clamp(0, LAST);
        let mut result = StepResult::default();
        let [across, down] = &mut self.velocity;
        let from @ [from_x, from_y] = self.ball;
        let [mut x, mut y] = [from_x + *across, from_y + *down];
        if !is_inside(x) {
            x = from_x;
            *across = -*across;
        }

        let meets_a_brick = self.bricks.has([x, y]);
        let mut bounces = y < 0;
        if meets_a_brick && !self.met_a_brick {
            self.bricks.remove([x, y]);
            result.reward = 1;
            bounces = true;
        } else if y == LAST {
            if self.bricks.count() == 0 {
                self.bricks = wall();
            }
            // The paddle's corner sends the ball back where it came from.
            if x == self.paddle && from_x != self.paddle {
                *across = -*across;
            }
            bounces = [from_x, x].contains(&self.paddle);
            result.is_over = !bounces;
        }
        if bounces {
            y = from_y;
            *down = -*down;
        }
        self.ball = [x, y];
        self.trail = from;
        self.met_a_brick = meets_a_brick;
        result
    }

    fn show(&self, screen: &mut Screen) {
        screen.light(0, [self.paddle, LAST]);
        screen.light(1, self.ball);
        screen.light(2, self.trail);
        self.bricks.iter().for_each(|brick| screen.light(3, brick));
    }
}
