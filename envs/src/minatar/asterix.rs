use serde::{Deserialize, Serialize};

use super::game::{Button, Dice, Game, LAST, Rules, Screen, StepResult};
use super::parts::{Mover, Pace, Timer};
use crate::Color;
use crate::frame::ink;

/// The steps at one level of difficulty, minus 1.
const LEVEL: u32 = 101;

/// Collect gold and dodge enemies, both of which cross the screen. Each piece of gold earns 1, and
/// the episode ends on touching an enemy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asterix {
    player: [i32; 2],
    /// At most one thing in each row, and whether it is gold.
    things: Vec<(Mover, bool)>,
    pace: Pace,
    spawn: Timer,
    movement: Timer,
    /// `None` if the game never gets harder.
    level: Option<Timer>,
}

impl Asterix {
    fn spawn(&mut self, dice: &mut impl Dice) {
        let heading = Mover::toss(dice);
        let is_gold = dice.unit() < 1.0 / 3.0;
        let is_free = |&row: &i32| self.things.iter().all(|(thing, _)| thing.cell[1] != row);
        let free: Vec<i32> = (1..LAST).filter(is_free).collect();
        if !free.is_empty() {
            let row = free[dice.integer(0..free.len() as i32) as usize];
            self.things.push((Mover::entering(row, heading), is_gold));
        }
    }

    fn touch(&mut self, result: &mut StepResult) {
        self.things.retain(|&(thing, is_gold)| {
            let touches = thing.cell == self.player;
            result.reward += u32::from(touches && is_gold);
            result.is_over |= touches && !is_gold;
            !(touches && is_gold)
        });
    }
}

impl Game for Asterix {
    const CHANNELS: &[&str] = &["player", "enemy", "trail", "gold"];
    const MINIMAL: &[Button] =
        &[Button::None, Button::Left, Button::Up, Button::Right, Button::Down];
}

impl Rules for Asterix {
    const COLORS: &[Color] = &[ink::GREEN, ink::RED, ink::GREY, ink::YELLOW];

    fn start(gets_harder: bool, _: &mut impl Dice) -> Self {
        let pace = Pace { spawn: 10, movement: 5, is_odd_level: false };
        Self {
            player: [5, 5],
            things: Vec::new(),
            pace,
            spawn: Timer(pace.spawn),
            movement: Timer(pace.movement),
            level: gets_harder.then_some(Timer(LEVEL)),
        }
    }

    fn play(&mut self, button: Button, dice: &mut impl Dice) -> StepResult {
        if self.spawn.restart_if_due(self.pace.spawn) {
            self.spawn(dice);
        }
        let mut result = StepResult::default();
        let [x, y] = self.player;
        self.player =
            [(x + button.across()).clamp(0, LAST), (y + button.down()).clamp(1, LAST - 1)];
        self.touch(&mut result);
        if self.movement.restart_if_due(self.pace.movement) {
            self.things.retain_mut(|(thing, _)| thing.advance());
            self.touch(&mut result);
        }
        self.spawn.tick();
        self.movement.tick();
        if self.level.as_mut().is_some_and(|level| level.fires_then_rests(LEVEL)) {
            self.pace.quicken(1);
        }
        result
    }

    fn show(&self, screen: &mut Screen) {
        screen.light(0, self.player);
        for &(thing, is_gold) in &self.things {
            screen.light(if is_gold { 3 } else { 1 }, thing.cell);
            screen.light(2, thing.behind());
        }
    }
}
