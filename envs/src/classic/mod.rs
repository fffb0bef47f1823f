//! The classic control tasks.

/// Implements `Env::save` and `Env::restore` for a task that keeps all its state in `self.state`.
macro_rules! save_and_restore_state {
    () => {
        fn save(&self) -> Option<Vec<u8>> {
            Some(crate::env::to_bytes(&self.state))
        }

        fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
            crate::env::from_bytes(saved).map(|state| self.state = state)
        }
    };
}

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
