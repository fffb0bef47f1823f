use std::f64::consts::{PI, TAU};

use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::reach;
use crate::frame::ink;
use crate::{Env, EnvError, Frame, Outcome, Space, Step, TimeLimit};

pub(crate) const MAX_TORQUE: f32 = 2.0;
pub(crate) const MAX_SPIN: f64 = 8.0;
pub(crate) const SECONDS_PER_STEP: f64 = 0.05;

/// Swing a rod up and hold it there with a torque from -2 to 2, step for step as in Gymnasium.
///
/// A step costs the squares of the angle, the angular velocity and the torque, weighted by 1, 0.1
/// and 0.001. An observation is the angle's cosine and sine, and its velocity.
#[derive(Clone, Debug, Default)]
pub struct Pendulum {
    /// The angle from upright, and its velocity.
    pub state: [f64; 2],
    options: PendulumOptions,
}

/// The `env_options` of `Pendulum-v1`, named as in Gymnasium.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PendulumOptions {
    /// The acceleration of gravity.
    pub g: f64,
}

impl Default for PendulumOptions {
    fn default() -> Self {
        Self { g: 10.0 }
    }
}

impl Pendulum {
    /// The time limit of `Pendulum-v1`, in steps.
    pub const TIME_LIMIT: u64 = 200;
    /// Where an observation has the velocity, for [`Hide`](crate::Hide).
    pub const VELOCITIES: [usize; 1] = [2];

    /// The task with no time limit.
    pub fn new(options: &PendulumOptions) -> Self {
        Self { state: [0.0; 2], options: options.clone() }
    }

    /// `Pendulum-v1`.
    pub fn v1() -> TimeLimit<Self> {
        TimeLimit::new(Self::default(), Self::TIME_LIMIT)
    }

    fn observe(&self) -> [f32; 3] {
        let (sin, cos) = libm::sincos(self.state[0]);
        [cos, sin, self.state[1]].map(|x| x as f32)
    }
}

impl Env for Pendulum {
    type Observation = [f32; 3];
    type Action = [f32; 1];

    fn observation_space(&self) -> Space {
        Space::symmetric([1.0, 1.0, MAX_SPIN as f32])
    }

    fn action_space(&self) -> Space {
        Space::symmetric([MAX_TORQUE])
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 3], EnvError> {
        let mut rng = key.into_rng();
        self.state = [PI, 1.0].map(|limit| limit * f64::from(rng.uniform(-1.0, 1.0)));
        Ok(self.observe())
    }

    #[inline]
    fn step(&mut self, [torque]: [f32; 1], _: Key) -> Result<Step<[f32; 3]>, EnvError> {
        let [angle, spin] = self.state;
        let torque = torque.clamp(-MAX_TORQUE, MAX_TORQUE);
        let lean = (angle + PI).rem_euclid(TAU) - PI;
        let cost = lean * lean + 0.1 * spin * spin + f64::from(0.001 * (torque * torque));

        let acceleration = 1.5 * self.options.g * libm::sin(angle) + f64::from(3.0 * torque);
        let spin = (spin + acceleration * SECONDS_PER_STEP).clamp(-MAX_SPIN, MAX_SPIN);
        self.state = [angle + spin * SECONDS_PER_STEP, spin];
        Ok(Step::new(self.observe(), -cost as f32, Outcome::Running))
    }

    save_and_restore_state!();

    fn render(&self) -> Option<Frame> {
        let pivot = [150.0, 150.0];
        let rod =
            Frame::new(300, 300).line(pivot, reach(pivot, -self.state[0], 110.0), 20.0, ink::RED);
        Some(rod.circle(pivot, 5.0, ink::DARK).lasting(SECONDS_PER_STEP))
    }
}
