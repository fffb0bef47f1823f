//! The classic control tasks in `f32`. Each state is a vector of the values that the same task has
//! as an [`Env`](crate::Env).

use std::f64::consts::{PI, TAU};

use keyfold_array::prelude::*;

use super::{ArrayEnv, ArrayStep};
use crate::classic::{acrobot, cartpole, mountain_car, pendulum};
use crate::{
    CartPoleOptions, Env, Frame, MountainCarOptions, Observations, PendulumOptions, Space,
};

fn parts<const N: usize>(state: &Array) -> [Array; N] {
    std::array::from_fn(|at| state.get(at))
}

fn joined<const N: usize>(parts: [Array; N]) -> Array {
    Array::stack(&parts, 0)
}

/// The same angle, from -pi to pi.
fn wrapped(angle: &Array) -> Array {
    angle - TAU * (angle / TAU).round()
}

/// Takes the spaces and the rendering from the same task as an `Env`.
macro_rules! like {
    ($twin:ident) => {
        type State = Array;

        fn observation_space(&self) -> Space {
            crate::$twin::default().observation_space()
        }

        fn action_space(&self) -> Space {
            crate::$twin::default().action_space()
        }

        fn render(&self, state: &Array) -> Option<Frame> {
            let mut twin = crate::$twin::default();
            twin.state = state.to_vec().try_into().ok()?;
            twin.render()
        }
    };
}

/// [`CartPole`](crate::CartPole) as array code.
#[derive(Clone, Debug, Default)]
pub struct CartPole(pub CartPoleOptions);

impl ArrayEnv for CartPole {
    like!(CartPole);

    fn reset(&self, key: Key) -> Array {
        random::uniform_between(key, [4], -0.05, 0.05)
    }

    fn step(&self, state: Array, action: &Array, _: Key) -> ArrayStep<Array> {
        use cartpole::*;
        let [position, velocity, angle, spin] = parts(&state);
        let force = where_(action.equal(0), -FORCE, FORCE);
        let sin = angle.sin();
        let cos = angle.cos();
        let push = (force + POLE_MASS * HALF_LENGTH * spin.square() * &sin) / TOTAL_MASS;
        let inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS / TOTAL_MASS * cos.square());
        let angular_acceleration = (GRAVITY * sin - &cos * &push) / inertia;
        let acceleration =
            push - POLE_MASS * HALF_LENGTH / TOTAL_MASS * &angular_acceleration * cos;
        let next = [
            (&position, &velocity),
            (&velocity, &acceleration),
            (&angle, &spin),
            (&spin, &angular_acceleration),
        ];
        let next = next.map(|(value, rate)| value + SECONDS_PER_STEP * rate);

        let fell = next[0].abs().greater(MAX_POSITION) | next[2].abs().greater(MAX_ANGLE);
        let reward = if self.0.sutton_barto_reward { where_(&fell, -1.0, 0.0) } else { 1.0.into() };
        ArrayStep::new(joined(next), reward, fell)
    }

    fn observe(&self, state: &Array) -> Observations {
        state.clone().into()
    }
}

/// [`Pendulum`](crate::Pendulum) as array code.
#[derive(Clone, Debug, Default)]
pub struct Pendulum(pub PendulumOptions);

impl ArrayEnv for Pendulum {
    like!(Pendulum);

    fn reset(&self, key: Key) -> Array {
        random::uniform_between(key, [2], -1, 1) * Array::from([PI, 1.0])
    }

    fn step(&self, state: Array, action: &Array, _: Key) -> ArrayStep<Array> {
        use pendulum::*;
        let [angle, spin] = parts(&state);
        let torque = action.get(0).clip(-MAX_TORQUE, MAX_TORQUE);
        let cost = wrapped(&angle).square() + 0.1 * spin.square() + 0.001 * torque.square();
        let acceleration = 1.5 * self.0.g * angle.sin() + 3 * torque;
        let spin = (spin + acceleration * SECONDS_PER_STEP).clip(-MAX_SPIN, MAX_SPIN);
        ArrayStep::new(joined([angle + &spin * SECONDS_PER_STEP, spin]), -cost, false)
    }

    fn observe(&self, state: &Array) -> Observations {
        let [angle, spin] = parts(state);
        joined([angle.cos(), angle.sin(), spin]).into()
    }
}

/// [`Acrobot`](crate::Acrobot) as array code.
#[derive(Clone, Debug, Default)]
pub struct Acrobot;

impl Acrobot {
    fn rates([first, second, first_spin, second_spin]: &[Array; 4], torque: &Array) -> [Array; 4] {
        let sin = second.sin();
        let cos = second.cos();
        let inertia = 3.5 + &cos;
        let shared = 1.25 + 0.5 * cos;
        let tip_weight = 0.5 * acrobot::GRAVITY * (first + second).sin();
        let on_first = 1.5 * acrobot::GRAVITY * first.sin() + &tip_weight
            - &sin * second_spin * (0.5 * second_spin + first_spin);
        let on_second = tip_weight + 0.5 * sin * first_spin.square();
        let second_acceleration = (torque - on_second + &shared / &inertia * &on_first)
            / (1.25 - shared.square() / &inertia);
        let first_acceleration = -(shared * &second_acceleration + on_first) / inertia;
        [first_spin.clone(), second_spin.clone(), first_acceleration, second_acceleration]
    }
}

impl ArrayEnv for Acrobot {
    like!(Acrobot);

    fn reset(&self, key: Key) -> Array {
        random::uniform_between(key, [4], -0.1, 0.1)
    }

    fn step(&self, state: Array, action: &Array, _: Key) -> ArrayStep<Array> {
        use acrobot::*;
        let state: [Array; 4] = parts(&state);
        let torque = action - 1.0;
        let ahead = |slope: &[Array; 4], share: f64| {
            tree::zip_map(&state, slope, |value, rate| value + share * SECONDS_PER_STEP * rate)
        };
        let k1 = Self::rates(&state, &torque);
        let k2 = Self::rates(&ahead(&k1, 0.5), &torque);
        let k3 = Self::rates(&ahead(&k2, 0.5), &torque);
        let k4 = Self::rates(&ahead(&k3, 1.0), &torque);
        let slope = std::array::from_fn(|at| &k1[at] + 2 * (&k2[at] + &k3[at]) + &k4[at]);
        let mut next = ahead(&slope, 1.0 / 6.0);
        for (link, limit) in MAX_SPINS.into_iter().enumerate() {
            next[link] = wrapped(&next[link]);
            next[link + 2] = next[link + 2].clip(-limit, limit);
        }
        let is_up = (-next[0].cos() - (&next[0] + &next[1]).cos()).greater(1);
        ArrayStep::new(joined(next), where_(&is_up, 0.0, -1.0), is_up)
    }

    fn observe(&self, state: &Array) -> Observations {
        let [first, second, first_spin, second_spin] = parts(state);
        joined([first.cos(), first.sin(), second.cos(), second.sin(), first_spin, second_spin])
            .into()
    }
}

/// [`MountainCar`](crate::MountainCar) as array code.
#[derive(Clone, Debug, Default)]
pub struct MountainCar(pub MountainCarOptions);

/// [`MountainCarContinuous`](crate::MountainCarContinuous) as array code.
#[derive(Clone, Debug, Default)]
pub struct MountainCarContinuous(pub MountainCarOptions);

fn park(key: Key) -> Array {
    joined([random::uniform_between(key, [], -0.6, -0.4), 0.0.into()])
}

/// The next state, and whether the car has arrived.
fn drive(state: &Array, push: Array, goal: f64, options: &MountainCarOptions) -> (Array, Array) {
    use mountain_car::*;
    let [position, velocity] = parts(state);
    let velocity =
        (velocity + (push - GRAVITY * (3 * &position).cos())).clip(-MAX_SPEED, MAX_SPEED);
    let position = (position + &velocity).clip(LEFT_WALL, RIGHT_WALL);
    let velocity = where_(position.equal(LEFT_WALL), velocity.maximum(0), velocity);
    let arrived = position.greater_equal(goal) & velocity.greater_equal(options.goal_velocity);
    (joined([position, velocity]), arrived)
}

impl ArrayEnv for MountainCar {
    like!(MountainCar);

    fn reset(&self, key: Key) -> Array {
        park(key)
    }

    fn step(&self, state: Array, action: &Array, _: Key) -> ArrayStep<Array> {
        let (next, arrived) =
            drive(&state, 0.001 * (action - 1), crate::MountainCar::GOAL, &self.0);
        ArrayStep::new(next, -1, arrived)
    }

    fn observe(&self, state: &Array) -> Observations {
        state.clone().into()
    }
}

impl ArrayEnv for MountainCarContinuous {
    like!(MountainCarContinuous);

    fn reset(&self, key: Key) -> Array {
        park(key)
    }

    fn step(&self, state: Array, action: &Array, _: Key) -> ArrayStep<Array> {
        let force = action.get(0);
        let goal = crate::MountainCarContinuous::GOAL.into();
        let (next, arrived) = drive(&state, 0.0015 * force.clip(-1, 1), goal, &self.0);
        ArrayStep::new(next, 100.0 * &arrived - 0.1 * force.square(), arrived)
    }

    fn observe(&self, state: &Array) -> Observations {
        state.clone().into()
    }
}
