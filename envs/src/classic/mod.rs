//! The classic control tasks.

pub mod acrobot;
pub mod cartpole;
pub mod mountain_car;
pub mod pendulum;

use crate::EnvError;

/// `values[action]`, or an error that names the task.
#[inline]
fn choose<const N: usize>(task: &str, values: [f64; N], action: usize) -> Result<f64, EnvError> {
    let value = values.get(action).copied();
    value.ok_or_else(|| format!("{task}'s actions are 0 to {}, not {action}", N - 1).into())
}

/// The pixel `length` away from `[x, y]`, at `angle` clockwise from straight up.
fn reach([x, y]: [f64; 2], angle: f64, length: f64) -> [f64; 2] {
    let (sin, cos) = libm::sincos(angle);
    [x + length * sin, y - length * cos]
}
