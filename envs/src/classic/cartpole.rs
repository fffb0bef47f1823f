use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{choose, reach};
use crate::frame::ink;
use crate::{Env, EnvError, Frame, Outcome, Space, Step, TimeLimit};

pub(crate) const GRAVITY: f64 = 9.8;
pub(crate) const POLE_MASS: f64 = 0.1;
pub(crate) const TOTAL_MASS: f64 = 1.0 + POLE_MASS;
/// From the hinge to the pole's centre of mass.
pub(crate) const HALF_LENGTH: f64 = 0.5;
pub(crate) const FORCE: f64 = 10.0;
pub(crate) const SECONDS_PER_STEP: f64 = 0.02;
pub(crate) const MAX_POSITION: f64 = 2.4;
pub(crate) const MAX_ANGLE: f64 = 12f64.to_radians();

/// Balance a pole by pushing its cart left (0) or right (1): the task of Barto, Sutton and Anderson
/// (1983), step for step as in Gymnasium.
///
/// Each step earns 1. The episode terminates when the pole leans past 12 degrees or the cart is 2.4
/// from the centre. [`CartPole::v1`] adds the usual limit of 500 steps.
#[derive(Clone, Debug, Default)]
pub struct CartPole {
    /// The cart's position and velocity, then the pole's angle and angular velocity.
    pub state: [f64; 4],
    only_punishes: bool,
}

/// The `env_options` of `CartPole-v1`, named as in Gymnasium.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CartPoleOptions {
    /// Pay 0 for each step and -1 for the one that terminates.
    pub sutton_barto_reward: bool,
}

impl CartPole {
    /// The time limit of `CartPole-v1`, in steps.
    pub const TIME_LIMIT: u64 = 500;
    /// The mean return at which the task counts as solved.
    pub const REWARD_THRESHOLD: f64 = 475.0;
    /// Where an observation has the velocities, for [`Hide`](crate::Hide).
    pub const VELOCITIES: [usize; 2] = [1, 3];

    /// The task with no time limit.
    pub fn new(options: &CartPoleOptions) -> Self {
        Self { state: [0.0; 4], only_punishes: options.sutton_barto_reward }
    }

    /// `CartPole-v1`.
    pub fn v1() -> TimeLimit<Self> {
        TimeLimit::new(Self::default(), Self::TIME_LIMIT)
    }
}

impl Env for CartPole {
    type Observation = [f32; 4];
    type Action = usize;

    fn observation_space(&self) -> Space {
        let high =
            [2.0 * MAX_POSITION, f64::INFINITY, 2.0 * MAX_ANGLE, f64::INFINITY].map(|x| x as f32);
        Space::symmetric(high)
    }

    fn action_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 4], EnvError> {
        let mut rng = key.into_rng();
        let start = [(); 4].map(|()| rng.uniform(-0.05, 0.05));
        self.state = start.map(f64::from);
        Ok(start)
    }

    #[inline]
    fn step(&mut self, action: usize, _: Key) -> Result<Step<[f32; 4]>, EnvError> {
        let force = choose("CartPole", [-FORCE, FORCE], action)?;
        let [_, velocity, angle, spin] = self.state;
        let (sin, cos) = libm::sincos(angle);
        let push = (force + POLE_MASS * HALF_LENGTH * spin * spin * sin) / TOTAL_MASS;
        let inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS);
        let angular_acceleration = (GRAVITY * sin - cos * push) / inertia;
        let acceleration = push - POLE_MASS * HALF_LENGTH * angular_acceleration * cos / TOTAL_MASS;
        for (value, rate) in
            self.state.iter_mut().zip([velocity, acceleration, spin, angular_acceleration])
        {
            *value += SECONDS_PER_STEP * rate;
        }

        let fell = self.state[0].abs() > MAX_POSITION || self.state[2].abs() > MAX_ANGLE;
        let reward = match (self.only_punishes, fell) {
            (false, _) => 1.0,
            (true, false) => 0.0,
            (true, true) => -1.0,
        };
        Ok(Step::new(self.state.map(|x| x as f32), reward, Outcome::from_flags(fell, false)))
    }

    save_and_restore_state!();

    fn render(&self) -> Option<Frame> {
        let hinge @ [x, y] = [200.0 + 75.0 * self.state[0], 150.0];
        let frame = Frame::new(400, 200)
            .lasting(SECONDS_PER_STEP)
            .line([20.0, y + 24.0], [380.0, y + 24.0], 2.0, ink::PALE)
            .rectangle([x - 25.0, y - 4.0], [50.0, 26.0], ink::DARK)
            .line(hinge, reach(hinge, self.state[2], 100.0), 8.0, ink::RED);
        Some(frame.circle(hinge, 3.0, ink::YELLOW))
    }
}
