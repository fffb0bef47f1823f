//! The five games of MinAtar (Young and Tian 2019, arXiv:1903.03176): Atari in miniature, on ten by
//! ten cells with a channel for each kind of thing.
//!
//! They are written from the published rules and from recordings, and share no code with the
//! original.
//!
//! ```
//! # use keyfold_envs::{Env, minatar::*};
//! let env = MinAtar::<Breakout>::new(&MinAtarOptions::default())?;
//! assert_eq!(env.observation_space().shape(), [10, 10, 4]);
//! # Ok::<(), keyfold_envs::EnvError>(())
//! ```

mod asterix;
mod breakout;
mod freeway;
mod game;
mod parts;
mod seaquest;
mod space_invaders;

use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::asterix::Asterix;
pub use self::breakout::Breakout;
pub use self::freeway::Freeway;
#[doc(hidden)]
pub use self::game::Dice;
use self::game::Screen;
pub use self::game::{Button, Game};
pub(crate) use self::game::{LAST, SIDE};
pub use self::seaquest::Seaquest;
pub use self::space_invaders::SpaceInvaders;
use crate::frame::ink;
use crate::{Env, EnvError, Frame, Outcome, Space, Step};

/// The `env_options` of a MinAtar game.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MinAtarOptions {
    /// The probability that the last action is repeated in place of the chosen one.
    pub sticky_action_prob: f64,
    /// Whether the actions are only the buttons that do something in this game, and not all six.
    pub use_minimal_action_set: bool,
    /// Whether the game gets harder during an episode. Breakout and Freeway never do.
    pub difficulty_ramping: bool,
}

impl Default for MinAtarOptions {
    fn default() -> Self {
        Self { sticky_action_prob: 0.1, use_minimal_action_set: true, difficulty_ramping: true }
    }
}

/// A [`Game`] as an environment. An action is a position in [`Self::buttons`].
#[derive(Clone, Debug)]
pub struct MinAtar<G> {
    game: G,
    /// The last button that took effect, in this episode or before.
    pressed: Button,
    options: MinAtarOptions,
}

impl<G: Game> MinAtar<G> {
    /// The game with no limit on an episode's steps.
    pub fn new(options: &MinAtarOptions) -> Result<Self, EnvError> {
        let probability = options.sticky_action_prob;
        let is_valid = (0.0..=1.0).contains(&probability);
        ensure!(is_valid, "`sticky_action_prob` is {probability}, but must be from 0 to 1");
        let game = G::start(options.difficulty_ramping, &mut Key::new(0).into_rng());
        Ok(Self { game, pressed: Button::None, options: options.clone() })
    }

    /// What each action presses.
    pub fn buttons(&self) -> &'static [Button] {
        if self.options.use_minimal_action_set { G::MINIMAL } else { &Button::ALL }
    }

    /// As [`Env::reset`], with random numbers from `dice`, such as a recording.
    #[doc(hidden)]
    pub fn reset_with(&mut self, dice: &mut impl Dice) -> Vec<u8> {
        self.game = G::start(self.options.difficulty_ramping, dice);
        self.observe()
    }

    /// As [`Env::step`], with random numbers from `dice`, and a button that never sticks.
    #[doc(hidden)]
    pub fn step_with(&mut self, button: Button, dice: &mut impl Dice) -> Step<Vec<u8>> {
        self.pressed = button;
        let result = self.game.play(button, dice);
        Step::new(self.observe(), result.reward as f32, Outcome::from_flags(result.is_over, false))
    }

    fn observe(&self) -> Vec<u8> {
        let mut screen = Screen::new(G::CHANNELS.len());
        self.game.show(&mut screen);
        screen.cells
    }
}

impl<G: Game> Env for MinAtar<G> {
    type Observation = Vec<u8>;
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::image([SIDE as usize, SIDE as usize, G::CHANNELS.len()], 1)
    }

    fn action_space(&self) -> Space {
        Space::Discrete(self.buttons().len())
    }

    fn reset(&mut self, key: Key) -> Result<Vec<u8>, EnvError> {
        Ok(self.reset_with(&mut key.into_rng()))
    }

    fn step(&mut self, action: usize, key: Key) -> Result<Step<Vec<u8>>, EnvError> {
        let Some(&chosen) = self.buttons().get(action) else {
            return Err(format!("the action {action} is not in {}", self.action_space()).into());
        };
        let mut dice = key.into_rng();
        let sticks = dice.unit() < self.options.sticky_action_prob;
        Ok(self.step_with(if sticks { self.pressed } else { chosen }, &mut dice))
    }

    fn save(&self) -> Option<Vec<u8>> {
        serde_json::to_vec(&(&self.game, self.pressed)).ok()
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        (self.game, self.pressed) = serde_json::from_slice(saved)?;
        Ok(())
    }

    fn render(&self) -> Option<Frame> {
        Some(draw::<G>(&self.observe()))
    }
}

/// The picture of an observation.
pub(crate) fn draw<G: Game>(cells: &[u8]) -> Frame {
    const CELL: f64 = 30.0;
    let size = CELL * f64::from(SIDE);
    let blank = Frame::new(size as u16, size as u16).rectangle([0.0; 2], [size; 2], ink::DARK);
    let places =
        (0..SIDE).flat_map(|y| (0..SIDE).map(move |x| [x, y].map(|at| CELL * f64::from(at))));
    let drawn = places.zip(cells.chunks(G::CHANNELS.len())).fold(blank, |frame, (place, flags)| {
        // The player comes first, and so is never covered.
        match flags.iter().position(|&flag| flag > 0) {
            Some(channel) => frame.rectangle(place, [CELL; 2], G::COLORS[channel]),
            None => frame,
        }
    });
    drawn.lasting(0.08)
}
