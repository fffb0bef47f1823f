//! The interface between a game and its environment.

use std::ops::Range;

use keyfold_array::random::KeyRng;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Color;

/// The cells along each side of the screen.
pub(crate) const SIDE: i32 = 10;
/// The last row or column.
pub(crate) const LAST: i32 = SIDE - 1;

/// One of the five games.
pub trait Game: Rules {
    /// What each channel of an observation shows.
    const CHANNELS: &[&str];
    /// The buttons that do something, after [`Button::None`].
    const MINIMAL: &[Button];
}

/// This trait is not exported, so other crates cannot add games.
pub trait Rules: Serialize + DeserializeOwned {
    /// A colour for each channel.
    const COLORS: &[Color];

    fn start(gets_harder: bool, dice: &mut impl Dice) -> Self;

    fn play(&mut self, button: Button, dice: &mut impl Dice) -> StepResult;

    fn show(&self, screen: &mut Screen);
}

#[derive(Default, Debug)]
pub struct StepResult {
    pub reward: u32,
    pub is_over: bool,
}

/// What a player can press.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names are the joystick's")]
pub enum Button {
    None,
    Left,
    Up,
    Right,
    Down,
    Fire,
}

impl Button {
    /// The full set of actions, in order.
    pub const ALL: [Self; 6] =
        [Self::None, Self::Left, Self::Up, Self::Right, Self::Down, Self::Fire];

    /// The cells that the button moves the player rightwards.
    pub(super) fn across(self) -> i32 {
        i32::from(self == Self::Right) - i32::from(self == Self::Left)
    }

    /// The cells that the button moves the player downwards.
    pub(super) fn down(self) -> i32 {
        i32::from(self == Self::Down) - i32::from(self == Self::Up)
    }
}

/// The source of a game's random numbers.
pub trait Dice {
    /// A value from 0 up to but not including 1.
    fn unit(&mut self) -> f64;

    /// A uniform integer in `range`, which must not be empty.
    fn integer(&mut self, range: Range<i32>) -> i32;
}

impl Dice for KeyRng {
    fn unit(&mut self) -> f64 {
        KeyRng::unit(self)
    }

    fn integer(&mut self, range: Range<i32>) -> i32 {
        range.start + self.below(range.len()) as i32
    }
}

/// An observation that is being drawn.
#[derive(Debug)]
pub struct Screen {
    pub(super) cells: Vec<u8>,
    channels: usize,
}

impl Screen {
    pub(super) fn new(channels: usize) -> Self {
        Self { cells: vec![0; (SIDE * SIDE) as usize * channels], channels }
    }

    /// Lights the cell in column `x` and row `y`, if the cell is on the screen.
    pub(super) fn light(&mut self, channel: usize, [x, y]: [i32; 2]) {
        if is_inside(x) && is_inside(y) {
            self.cells[(y * SIDE + x) as usize * self.channels + channel] = 1;
        }
    }
}

pub(super) fn is_inside(at: i32) -> bool {
    (0..SIDE).contains(&at)
}
