use serde::{Deserialize, Serialize};

use super::game::{Button, Dice, Game, LAST, Rules, SIDE, Screen, StepResult};
use super::parts::{Mover, Pace, Timer};
use crate::Color;
use crate::frame::ink;

const FULL_TANK: i32 = 200;
const FULL_LOAD: i32 = 6;
const RELOAD: u32 = 5;
const ENEMY_RELOAD: u32 = 10;
const DIVER_SPAWN: u32 = 30;
const DIVER_REST: u32 = 5;

/// Steer a submarine, shoot fish and other submarines for 1 each, and pick up divers.
///
/// Surfacing refills the oxygen and costs a diver; with six it earns a bonus for the oxygen left.
/// The episode ends on a hit, without oxygen, or on surfacing with no diver.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seaquest {
    player: Mover,
    is_at_surface: bool,
    oxygen: i32,
    /// The count is -1 after a full load has been delivered.
    aboard: i32,
    shots: Vec<Mover>,
    enemy_shots: Vec<Mover>,
    fish: Vec<Swimmer>,
    /// Each submarine, with the timer of its gun.
    submarines: Vec<(Swimmer, Timer)>,
    divers: Vec<Swimmer>,
    pace: Pace,
    gets_harder: bool,
    enemy_spawn: Timer,
    diver_spawn: Timer,
    reload: Timer,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Swimmer {
    mover: Mover,
    timer: Timer,
}

/// Removes the oldest of `things` that `is_hit`, and returns whether any was hit.
fn take_first<T>(things: &mut Vec<T>, is_hit: impl Fn(&T) -> bool) -> bool {
    things.iter().position(is_hit).map(|at| things.remove(at)).is_some()
}

/// Visits the newest first, which decides who is hit when several share a cell.
fn retain_from_newest<T>(things: &mut Vec<T>, keep: impl FnMut(&mut T) -> bool) {
    things.reverse();
    things.retain_mut(keep);
    things.reverse();
}

impl Seaquest {
    fn spawn(&mut self, dice: &mut impl Dice) {
        if self.enemy_spawn.restart_if_due(self.pace.spawn) {
            let heading = Mover::toss(dice);
            let is_submarine = dice.unit() < 1.0 / 3.0;
            let mover = Mover::entering(dice.integer(1..LAST), heading);
            let mut enemies = self.fish.iter().chain(self.submarines.iter().map(|enemy| &enemy.0));
            let is_oncoming = |other: &Swimmer| {
                other.mover.cell[1] == mover.cell[1] && other.mover.heading != heading
            };
            let enemy = Swimmer { mover, timer: Timer(self.pace.movement) };
            match (enemies.any(is_oncoming), is_submarine) {
                (true, _) => {}
                (false, true) => self.submarines.push((enemy, Timer(ENEMY_RELOAD))),
                (false, false) => self.fish.push(enemy),
            }
        }
        if self.diver_spawn.restart_if_due(DIVER_SPAWN) {
            let heading = Mover::toss(dice);
            let mover = Mover::entering(dice.integer(1..LAST), heading);
            self.divers.push(Swimmer { mover, timer: Timer(DIVER_REST) });
        }
    }

    fn steer(&mut self, button: Button) {
        if button == Button::Fire && self.reload.restart_if_due(RELOAD) {
            self.shots.push(self.player);
        }
        let [x, y] = self.player.cell;
        self.player.cell =
            [(x + button.across()).clamp(0, LAST), (y + button.down()).clamp(0, LAST - 1)];
        if button.across() != 0 {
            self.player.heading = button.across();
        }
    }

    fn move_shots(&mut self, result: &mut StepResult) {
        retain_from_newest(&mut self.shots, |shot| {
            let is_inside = shot.advance();
            let hits = take_first(&mut self.fish, |fish| fish.mover.cell == shot.cell)
                || take_first(&mut self.submarines, |enemy| enemy.0.mover.cell == shot.cell);
            result.reward += u32::from(hits);
            is_inside && !hits
        });
    }

    fn move_divers(&mut self) {
        retain_from_newest(&mut self.divers, |Swimmer { mover, timer }| {
            let can_board =
                |diver: &Mover| diver.cell == self.player.cell && self.aboard < FULL_LOAD;
            let has_left =
                !can_board(mover) && timer.fires_then_rests(DIVER_REST) && !mover.advance();
            let boards = can_board(mover);
            self.aboard += i32::from(boards);
            !has_left && !boards
        });
    }

    fn move_enemies(&mut self, result: &mut StepResult) {
        let player = self.player.cell;
        // The result says whether the enemy is still there.
        let mut swim = |Swimmer { mover, timer }: &mut Swimmer| {
            result.is_over |= mover.cell == player;
            if !timer.fires_then_rests(self.pace.movement) {
                return true;
            }
            let is_inside = mover.advance();
            result.is_over |= mover.cell == player;
            let is_shot =
                mover.cell != player && take_first(&mut self.shots, |shot| shot.cell == mover.cell);
            result.reward += u32::from(is_shot);
            is_inside && !is_shot
        };
        retain_from_newest(&mut self.submarines, |(submarine, gun)| {
            let is_there = swim(submarine);
            if gun.fires_then_rests(ENEMY_RELOAD) {
                self.enemy_shots.push(submarine.mover);
            }
            is_there
        });
        retain_from_newest(&mut self.fish, swim);
        self.enemy_shots.retain_mut(|shot| {
            let before = shot.cell;
            let is_inside = shot.advance();
            result.is_over |= [before, shot.cell].contains(&player);
            is_inside
        });
    }

    fn breathe(&mut self, result: &mut StepResult) {
        result.is_over |= self.oxygen <= 0;
        let has_surfaced = self.player.cell[1] == 0 && !self.is_at_surface;
        self.is_at_surface = self.player.cell[1] == 0;
        self.oxygen -= i32::from(!self.is_at_surface);
        if has_surfaced && self.aboard == 0 {
            result.is_over = true;
        } else if has_surfaced {
            if self.aboard == FULL_LOAD {
                result.reward += self.oxygen_bars().max(0) as u32;
                self.aboard = 0;
            }
            self.oxygen = FULL_TANK;
            self.aboard -= 1;
            if self.gets_harder {
                self.pace.quicken(2);
            }
        }
    }

    fn oxygen_bars(&self) -> i32 {
        self.oxygen * SIDE / FULL_TANK
    }
}

impl Game for Seaquest {
    const CHANNELS: &[&str] = &[
        "sub_front",
        "sub_back",
        "friendly_bullet",
        "trail",
        "enemy_bullet",
        "enemy_fish",
        "enemy_sub",
        "oxygen_guage",
        "diver_guage",
        "diver",
    ];
    const MINIMAL: &[Button] = &Button::ALL;
}

impl Rules for Seaquest {
    #[rustfmt::skip]
    const COLORS: &[Color] = &[
        ink::YELLOW, ink::YELLOW, ink::PALE, ink::GREY, ink::PALE,
        ink::GREEN, ink::RED, ink::ICE, ink::BLUE, ink::BLUE,
    ];

    fn start(gets_harder: bool, _: &mut impl Dice) -> Self {
        let pace = Pace { spawn: 20, movement: 5, is_odd_level: false };
        Self {
            player: Mover { cell: [5, 0], heading: -1 },
            is_at_surface: true,
            oxygen: FULL_TANK,
            aboard: 0,
            shots: Vec::new(),
            enemy_shots: Vec::new(),
            fish: Vec::new(),
            submarines: Vec::new(),
            divers: Vec::new(),
            pace,
            gets_harder,
            enemy_spawn: Timer(pace.spawn),
            diver_spawn: Timer(DIVER_SPAWN),
            reload: Timer(0),
        }
    }

    fn play(&mut self, button: Button, dice: &mut impl Dice) -> StepResult {
        let mut result = StepResult::default();
        self.spawn(dice);
        self.steer(button);
        self.move_shots(&mut result);
        self.move_divers();
        self.move_enemies(&mut result);
        [&mut self.enemy_spawn, &mut self.diver_spawn, &mut self.reload]
            .into_iter()
            .for_each(Timer::tick);
        self.breathe(&mut result);
        result
    }

    fn show(&self, screen: &mut Screen) {
        screen.light(0, self.player.cell);
        screen.light(1, self.player.behind());
        self.shots.iter().for_each(|shot| screen.light(2, shot.cell));
        self.enemy_shots.iter().for_each(|shot| screen.light(4, shot.cell));
        let swimmers = (self.fish.iter().map(|fish| (5, fish)))
            .chain(self.submarines.iter().map(|(submarine, _)| (6, submarine)))
            .chain(self.divers.iter().map(|diver| (9, diver)));
        for (channel, Swimmer { mover, .. }) in swimmers {
            screen.light(channel, mover.cell);
            screen.light(3, mover.behind());
        }
        (0..self.oxygen_bars()).for_each(|x| screen.light(7, [x, LAST]));
        (LAST - self.aboard..LAST).for_each(|x| screen.light(8, [x, LAST]));
    }
}
