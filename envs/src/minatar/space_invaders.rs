use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::game::{Button, Dice, Game, LAST, Rules, SIDE, Screen, StepResult, is_inside};
use super::parts::{Cells, Timer};
use crate::Color;
use crate::frame::ink;

const CANNON_RELOAD: u32 = 5;
const ALIEN_RELOAD: u32 = 10;
/// The steps between the moves of the first wave, and of the fastest.
const SLOWEST: u32 = 12;
const FASTEST: u32 = 6;

/// Shoot waves of aliens that march from side to side and downwards, and shoot back. Each alien
/// earns 1. The episode ends when the cannon is hit or the aliens land.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpaceInvaders {
    column: i32,
    aliens: Cells,
    /// 1 for rightwards, or -1.
    heading: i32,
    shots: Cells,
    bombs: Cells,
    /// The steps between the aliens' moves, unless fewer aliens than that are left.
    slowness: u32,
    gets_harder: bool,
    march: Timer,
    reload: Timer,
    alien_reload: Timer,
}

fn wave() -> Cells {
    Cells::block(2..8, 0..4)
}

impl SpaceInvaders {
    /// Moves the aliens, and says whether they have landed.
    fn march(&mut self) -> bool {
        if self.aliens.iter().all(|[x, _]| is_inside(x + self.heading)) {
            self.aliens = self.aliens.moved([self.heading, 0]);
            return false;
        }
        let have_landed = self.aliens.iter().any(|[_, y]| y == LAST);
        self.aliens = self.aliens.iter().map(|[x, y]| [x, (y + 1) % SIDE]).collect();
        self.heading = -self.heading;
        have_landed
    }

    /// The lowest alien of the nearest column.
    fn shooter(&self) -> Option<[i32; 2]> {
        self.aliens.iter().min_by_key(|&[x, y]| (x.abs_diff(self.column), x, Reverse(y)))
    }
}

impl Game for SpaceInvaders {
    const CHANNELS: &[&str] =
        &["cannon", "alien", "alien_left", "alien_right", "friendly_bullet", "enemy_bullet"];
    const MINIMAL: &[Button] = &[Button::None, Button::Left, Button::Right, Button::Fire];
}

impl Rules for SpaceInvaders {
    const COLORS: &[Color] = &[ink::GREEN, ink::BLUE, ink::BLUE, ink::BLUE, ink::YELLOW, ink::RED];

    fn start(gets_harder: bool, _: &mut impl Dice) -> Self {
        Self {
            column: 5,
            aliens: wave(),
            heading: -1,
            shots: Cells::default(),
            bombs: Cells::default(),
            slowness: SLOWEST,
            gets_harder,
            march: Timer(SLOWEST),
            reload: Timer(0),
            alien_reload: Timer(ALIEN_RELOAD),
        }
    }

    fn play(&mut self, button: Button, _: &mut impl Dice) -> StepResult {
        self.column = (self.column + button.across()).clamp(0, LAST);
        let mut result = StepResult::default();
        let cannon = [self.column, LAST];
        if button == Button::Fire && self.reload.restart_if_due(CANNON_RELOAD) {
            self.shots.add(cannon);
        }
        self.shots = self.shots.moved([0, -1]);
        self.bombs = self.bombs.moved([0, 1]);
        result.is_over = self.bombs.has(cannon) || self.aliens.has(cannon);

        if self.march.restart_if_due(self.slowness.min(self.aliens.count())) {
            result.is_over |= self.march() || self.aliens.has(cannon);
        }
        if self.alien_reload.restart_if_due(ALIEN_RELOAD)
            && let Some(shooter) = self.shooter()
        {
            self.bombs.add(shooter);
        }
        for shot in self.shots.iter() {
            if self.aliens.has(shot) {
                self.aliens.remove(shot);
                self.shots.remove(shot);
                result.reward += 1;
            }
        }
        [&mut self.march, &mut self.reload, &mut self.alien_reload]
            .into_iter()
            .for_each(Timer::tick);
        if self.aliens.count() == 0 {
            self.slowness -= u32::from(self.gets_harder && self.slowness > FASTEST);
            self.aliens = wave();
        }
        result
    }

    fn show(&self, screen: &mut Screen) {
        screen.light(0, [self.column, LAST]);
        let way = if self.heading < 0 { 2 } else { 3 };
        for (channel, cells) in
            [(1, self.aliens), (way, self.aliens), (4, self.shots), (5, self.bombs)]
        {
            cells.iter().for_each(|cell| screen.light(channel, cell));
        }
    }
}
