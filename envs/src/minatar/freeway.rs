use serde::{Deserialize, Serialize};

use super::game::{Button, Dice, Game, LAST, Rules, SIDE, Screen, StepResult};
use super::parts::{Mover, Timer};
use crate::Color;
use crate::frame::ink;

const CHICKEN_COLUMN: i32 = 4;
/// The steps from one of the chicken's moves to the next.
const STRIDE: u32 = 3;
/// The steps of an episode, minus 1.
const DURATION: u32 = 2500;

/// Take a chicken across eight lanes of traffic. Each crossing earns 1, and a car sends it back to
/// the start. The episode ends after 2,501 steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Freeway {
    row: i32,
    cars: [Car; 8],
    stride: Timer,
    clock: Timer,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Car {
    mover: Mover,
    /// The steps that the car waits between moves: from 1 to 5.
    slowness: u32,
    timer: Timer,
}

impl Freeway {
    /// The cars stay where they are.
    fn change_traffic(&mut self, dice: &mut impl Dice) {
        for car in &mut self.cars {
            car.slowness = dice.integer(1..6) as u32;
            car.timer = Timer(car.slowness);
        }
        for car in &mut self.cars {
            car.mover.heading = -Mover::toss(dice);
        }
    }
}

impl Game for Freeway {
    const CHANNELS: &[&str] = &["chicken", "car", "speed1", "speed2", "speed3", "speed4", "speed5"];
    const MINIMAL: &[Button] = &[Button::None, Button::Up, Button::Down];
}

impl Rules for Freeway {
    const COLORS: &[Color] =
        &[ink::YELLOW, ink::RED, ink::ICE, ink::PALE, ink::GREEN, ink::BLUE, ink::GREY];

    fn start(_: bool, dice: &mut impl Dice) -> Self {
        let car =
            |lane| Car { mover: Mover::entering(lane as i32 + 1, 1), slowness: 1, timer: Timer(0) };
        let stride = Timer(STRIDE);
        let clock = Timer(DURATION);
        let mut game = Self { row: LAST, cars: std::array::from_fn(car), stride, clock };
        game.change_traffic(dice);
        game
    }

    fn play(&mut self, button: Button, dice: &mut impl Dice) -> StepResult {
        if button.down() != 0 && self.stride.restart_if_due(STRIDE) {
            self.row = (self.row + button.down()).clamp(0, LAST);
        }
        let has_crossed = self.row == 0;
        if has_crossed {
            self.row = LAST;
            self.change_traffic(dice);
        }
        for Car { mover, slowness, timer } in &mut self.cars {
            let before = mover.cell;
            if timer.fires_then_rests(*slowness) {
                mover.cell[0] = (mover.cell[0] + mover.heading).rem_euclid(SIDE);
            }
            if [before, mover.cell].contains(&[CHICKEN_COLUMN, self.row]) {
                self.row = LAST;
            }
        }
        self.stride.tick();
        StepResult { reward: has_crossed.into(), is_over: self.clock.fires_then_rests(0) }
    }

    fn show(&self, screen: &mut Screen) {
        screen.light(0, [CHICKEN_COLUMN, self.row]);
        for car in self.cars {
            let [x, y] = car.mover.behind();
            screen.light(1, car.mover.cell);
            screen.light(1 + car.slowness.min(5) as usize, [x.rem_euclid(SIDE), y]);
        }
    }
}
