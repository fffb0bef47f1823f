use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choose;
use crate::frame::ink;
use crate::{Env, EnvError, Frame, Outcome, Space, Step, TimeLimit};

pub(crate) const LEFT_WALL: f64 = -1.2;
pub(crate) const RIGHT_WALL: f64 = 0.6;
pub(crate) const MAX_SPEED: f64 = 0.07;
pub(crate) const GRAVITY: f64 = 0.0025;

/// The `env_options` of both mountain cars, named as in Gymnasium.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MountainCarOptions {
    /// The least velocity with which the goal must be reached.
    pub goal_velocity: f64,
}

/// Rock a weak car out of a valley by pushing left (0), not at all (1) or right (2): the task of
/// Moore (1990), step for step as in Gymnasium. Each step costs 1.
#[derive(Clone, Debug, Default)]
pub struct MountainCar {
    /// The position and the velocity, which are also the observation.
    pub state: [f64; 2],
    options: MountainCarOptions,
}

/// [`MountainCar`] with a force from -1 to 1, step for step as in Gymnasium. The goal earns 100,
/// and each step costs a tenth of the action's square.
#[derive(Clone, Debug, Default)]
pub struct MountainCarContinuous {
    /// The position and the velocity, which are also the observation.
    pub state: [f32; 2],
    options: MountainCarOptions,
}

impl MountainCar {
    /// The time limit of `MountainCar-v0`, in steps.
    pub const TIME_LIMIT: u64 = 200;
    /// The mean return at which the task counts as solved.
    pub const REWARD_THRESHOLD: f64 = -110.0;
    pub(crate) const GOAL: f64 = 0.5;

    /// The task with no time limit.
    pub fn new(options: &MountainCarOptions) -> Self {
        Self { state: [0.0; 2], options: options.clone() }
    }

    /// `MountainCar-v0`.
    pub fn v0() -> TimeLimit<Self> {
        TimeLimit::new(Self::default(), Self::TIME_LIMIT)
    }
}

impl MountainCarContinuous {
    /// The time limit of `MountainCarContinuous-v0`, in steps.
    pub const TIME_LIMIT: u64 = 999;
    /// The mean return at which the task counts as solved.
    pub const REWARD_THRESHOLD: f64 = 90.0;
    pub(crate) const GOAL: f32 = 0.45;

    /// The task with no time limit.
    pub fn new(options: &MountainCarOptions) -> Self {
        Self { state: [0.0; 2], options: options.clone() }
    }

    /// `MountainCarContinuous-v0`.
    pub fn v0() -> TimeLimit<Self> {
        TimeLimit::new(Self::default(), Self::TIME_LIMIT)
    }
}

fn valley() -> Space {
    Space::bounded([LEFT_WALL as f32, -MAX_SPEED as f32], [RIGHT_WALL as f32, MAX_SPEED as f32])
}

fn start(key: Key) -> [f32; 2] {
    [key.into_rng().uniform(-0.6, -0.4), 0.0]
}

fn drive([position, velocity]: [f64; 2], push: f64) -> [f64; 2] {
    let velocity = velocity + (push - GRAVITY * libm::cos(3.0 * position));
    let velocity = velocity.clamp(-MAX_SPEED, MAX_SPEED);
    let position = (position + velocity).clamp(LEFT_WALL, RIGHT_WALL);
    [position, if position == LEFT_WALL { velocity.max(0.0) } else { velocity }]
}

fn draw(position: f64, goal: f64) -> Frame {
    let width = RIGHT_WALL - LEFT_WALL;
    let ground =
        |x: f64| [20.0 + (x - LEFT_WALL) / width * 360.0, 160.0 - 90.0 * libm::sin(3.0 * x)];
    let hills = (-4..=64).map(|at| ground(LEFT_WALL + width * f64::from(at) / 60.0));
    let [flag_x, flag_y] = ground(goal);
    let [x, y] = ground(position);
    let pennant = [[0.0, 44.0], [22.0, 36.0], [0.0, 28.0]].map(|[x, y]| [flag_x + x, flag_y - y]);
    // The car sits along the slope's normal.
    let (sin, cos) = libm::sincos(libm::atan(1.35 * libm::cos(3.0 * position)));
    Frame::new(400, 280)
        .polygon(hills.chain([[404.0, 280.0], [-4.0, 280.0]]), ink::GREEN)
        .line([flag_x, flag_y], [flag_x, flag_y - 44.0], 2.0, ink::DARK)
        .polygon(pennant, ink::YELLOW)
        .circle([x - 10.0 * sin, y - 10.0 * cos], 10.0, ink::RED)
}

impl Env for MountainCar {
    type Observation = [f32; 2];
    type Action = usize;

    fn observation_space(&self) -> Space {
        valley()
    }

    fn action_space(&self) -> Space {
        Space::Discrete(3)
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 2], EnvError> {
        let start = start(key);
        self.state = start.map(f64::from);
        Ok(start)
    }

    #[inline]
    fn step(&mut self, action: usize, _: Key) -> Result<Step<[f32; 2]>, EnvError> {
        self.state = drive(self.state, choose("MountainCar", [-0.001, 0.0, 0.001], action)?);
        let arrived = self.state[0] >= Self::GOAL && self.state[1] >= self.options.goal_velocity;
        Ok(Step::new(self.state.map(|x| x as f32), -1.0, Outcome::from_flags(arrived, false)))
    }

    save_and_restore_state!();

    fn render(&self) -> Option<Frame> {
        Some(draw(self.state[0], Self::GOAL))
    }
}

impl Env for MountainCarContinuous {
    type Observation = [f32; 2];
    type Action = [f32; 1];

    fn observation_space(&self) -> Space {
        valley()
    }

    fn action_space(&self) -> Space {
        Space::symmetric([1.0])
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 2], EnvError> {
        self.state = start(key);
        Ok(self.state)
    }

    #[inline]
    fn step(&mut self, [force]: [f32; 1], _: Key) -> Result<Step<[f32; 2]>, EnvError> {
        let force = f64::from(force);
        let moved = drive(self.state.map(f64::from), 0.0015 * force.clamp(-1.0, 1.0));
        self.state = moved.map(|x| x as f32);
        let arrived = self.state[0] >= Self::GOAL && moved[1] >= self.options.goal_velocity;
        let reward = 100.0 * f64::from(arrived) - 0.1 * force * force;
        Ok(Step::new(self.state, reward as f32, Outcome::from_flags(arrived, false)))
    }

    save_and_restore_state!();

    fn render(&self) -> Option<Frame> {
        Some(draw(self.state[0].into(), Self::GOAL.into()))
    }
}
