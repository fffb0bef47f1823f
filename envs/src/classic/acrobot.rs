use std::array;
use std::f64::consts::{PI, TAU};

use keyfold_array::Key;

use super::{choose, reach};
use crate::frame::ink;
use crate::{Env, EnvError, Frame, Outcome, Space, Step, TimeLimit};

pub(crate) const GRAVITY: f64 = 9.8;
pub(crate) const SECONDS_PER_STEP: f64 = 0.2;
pub(crate) const MAX_SPINS: [f64; 2] = [4.0 * PI, 9.0 * PI];

/// Swing a chain of two links up, with a torque of -1, 0 or 1 (actions 0, 1, 2) at the joint
/// between them: the task of Sutton (1996), step for step as in Gymnasium.
///
/// Each step costs 1, until the free end is one link above the pivot. An observation is the cosine
/// and sine of each angle, then the two angular velocities.
#[derive(Clone, Debug, Default)]
pub struct Acrobot {
    /// The first link's angle from hanging, the second's from the first, and their velocities.
    pub state: [f64; 4],
}

impl Acrobot {
    /// The time limit of `Acrobot-v1`, in steps.
    pub const TIME_LIMIT: u64 = 500;
    /// The mean return at which the task counts as solved.
    pub const REWARD_THRESHOLD: f64 = -100.0;

    /// `Acrobot-v1`.
    pub fn v1() -> TimeLimit<Self> {
        TimeLimit::new(Self::default(), Self::TIME_LIMIT)
    }

    fn observe(&self) -> [f32; 6] {
        let [first, second, first_spin, second_spin] = self.state;
        let [(sin_1, cos_1), (sin_2, cos_2)] = [first, second].map(libm::sincos);
        [cos_1, sin_1, cos_2, sin_2, first_spin, second_spin].map(|x| x as f32)
    }
}

/// The equations of motion, for links whose length, mass and moment of inertia are all 1.
fn rates([first, second, first_spin, second_spin]: [f64; 4], torque: f64) -> [f64; 4] {
    let (sin, cos) = libm::sincos(second);
    // The mass matrix is [[inertia, shared], [shared, 1.25]].
    let inertia = 3.5 + cos;
    let shared = 1.25 + 0.5 * cos;
    let tip_weight = 0.5 * GRAVITY * libm::sin(first + second);
    let on_first = 1.5 * GRAVITY * libm::sin(first) + tip_weight
        - sin * second_spin * (0.5 * second_spin + first_spin);
    let on_second = tip_weight + 0.5 * sin * first_spin * first_spin;
    let second_acceleration =
        (torque - on_second + shared / inertia * on_first) / (1.25 - shared * shared / inertia);
    let first_acceleration = -(shared * second_acceleration + on_first) / inertia;
    [first_spin, second_spin, first_acceleration, second_acceleration]
}

/// One step of the classical Runge-Kutta method.
fn integrate(state: [f64; 4], torque: f64) -> [f64; 4] {
    let ahead = |slope: [f64; 4], share: f64| {
        array::from_fn(|at| state[at] + share * SECONDS_PER_STEP * slope[at])
    };
    let k1 = rates(state, torque);
    let k2 = rates(ahead(k1, 0.5), torque);
    let k3 = rates(ahead(k2, 0.5), torque);
    let k4 = rates(ahead(k3, 1.0), torque);
    ahead(array::from_fn(|at| k1[at] + 2.0 * (k2[at] + k3[at]) + k4[at]), 1.0 / 6.0)
}

impl Env for Acrobot {
    type Observation = [f32; 6];
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::symmetric([1.0, 1.0, 1.0, 1.0, MAX_SPINS[0] as f32, MAX_SPINS[1] as f32])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(3)
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 6], EnvError> {
        let mut rng = key.into_rng();
        self.state = [(); 4].map(|()| rng.uniform(-0.1, 0.1).into());
        Ok(self.observe())
    }

    fn step(&mut self, action: usize, _: Key) -> Result<Step<[f32; 6]>, EnvError> {
        self.state = integrate(self.state, choose("Acrobot", [-1.0, 0.0, 1.0], action)?);
        for (link, limit) in MAX_SPINS.into_iter().enumerate() {
            self.state[link] = libm::remainder(self.state[link], TAU);
            self.state[link + 2] = self.state[link + 2].clamp(-limit, limit);
        }
        let [first, second, ..] = self.state;
        let is_up = -libm::cos(first) - libm::cos(first + second) > 1.0;
        let reward = if is_up { 0.0 } else { -1.0 };
        Ok(Step::new(self.observe(), reward, Outcome::from_flags(is_up, false)))
    }

    save_and_restore_state!();

    fn render(&self) -> Option<Frame> {
        let [first, second, ..] = self.state;
        let pivot = [150.0, 150.0];
        let link = 66.0;
        let joint = reach(pivot, PI - first, link);
        let frame = Frame::new(300, 300)
            .lasting(1.0 / 15.0)
            .line([0.0, 150.0 - link], [300.0, 150.0 - link], 2.0, ink::PALE)
            .line(pivot, joint, 12.0, ink::BLUE)
            .line(joint, reach(joint, PI - first - second, link), 12.0, ink::BLUE);
        Some(frame.circle(pivot, 4.0, ink::DARK).circle(joint, 4.0, ink::YELLOW))
    }
}
