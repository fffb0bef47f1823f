//! Python's environments, behind the batches of `keyfold/_batches.py`.

use std::sync::Arc;

use keyfold::array::Key;
use keyfold::envs::{
    AnyPoint, BatchEnv, BatchSpec, EnvError, EnvFactory, Frame, Outcome, Space, Step, VecEnvError,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::spaces::from_parts;

/// The environments that `source` makes for `id` and `options`, which are JSON.
pub fn factory(source: Arc<Py<PyAny>>, id: String, options: String) -> EnvFactory {
    EnvFactory::batched(move |BatchSpec { num_envs: count, is_filmed, .. }| {
        call(&source, |source| {
            let batch = source.call_method1("make", (&id, &options, count, is_filmed))?;
            let (observations, actions) = batch.call_method0("spaces")?.extract()?;
            Ok((batch.unbind(), [from_parts(observations)?, from_parts(actions)?]))
        })
        .map(|(batch, spaces)| Foreign {
            source: source.clone(),
            batch,
            spaces,
            masks: vec![None; count],
        })
    })
}

/// An exception goes to `source`, which raises it again once the run has ended.
fn call<R>(
    source: &Py<PyAny>,
    work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>,
) -> Result<R, EnvError> {
    Python::attach(|py| {
        work(source.bind(py)).map_err(|error| {
            let message = error.to_string();
            _ = source.call_method1(py, "keep", (error.into_value(py),));
            message.into()
        })
    })
}

struct Foreign {
    source: Arc<Py<PyAny>>,
    batch: Py<PyAny>,
    spaces: [Space; 2],
    masks: Vec<Option<Vec<bool>>>,
}

/// An observation, and any mask.
type Seen<'py> = (Bound<'py, PyBytes>, Option<Bound<'py, PyBytes>>);

fn unpack((observation, mask): Seen<'_>) -> (AnyPoint, Option<Vec<bool>>) {
    let flags = mask.map(|mask| mask.as_bytes().iter().map(|&flag| flag != 0).collect());
    (AnyPoint(observation.as_bytes().to_vec()), flags)
}

impl BatchEnv for Foreign {
    fn observation_space(&self) -> Space {
        self.spaces[0].clone()
    }

    fn action_space(&self) -> Space {
        self.spaces[1].clone()
    }

    fn reset(&mut self, env: usize, key: Key) -> Result<AnyPoint, EnvError> {
        // Many simulators take no larger seed, and a vector environment adds its index to it.
        let seed = key.into_rng().next_u32() >> 2;
        let (observation, mask) = call(&self.source, |source| {
            let py = source.py();
            Ok(unpack(
                self.batch.bind(py).call_method1(intern!(py, "reset"), (env, seed))?.extract()?,
            ))
        })?;
        self.masks[env] = mask;
        Ok(observation)
    }

    fn step(&mut self, actions: &[u8]) -> Result<Vec<Step<AnyPoint>>, EnvError> {
        let stepped = call(&self.source, |source| {
            let py = source.py();
            let results = self
                .batch
                .bind(py)
                .call_method1(intern!(py, "step"), (PyBytes::new(py, actions),))?;
            let step = |(seen, reward, terminated, truncated)| {
                let (observation, mask) = unpack(seen);
                (Step::new(observation, reward, Outcome::from_flags(terminated, truncated)), mask)
            };
            Ok(results.extract::<Vec<(Seen, f32, bool, bool)>>()?.into_iter().map(step).unzip())
        });
        let steps;
        (steps, self.masks) = stepped.map_err(|cause| {
            let env = Python::attach(|py| self.batch.getattr(py, "active")?.extract(py));
            VecEnvError::new(env.unwrap_or(0), 0, cause)
        })?;
        Ok(steps)
    }

    fn action_mask(&self, env: usize) -> Option<Vec<bool>> {
        self.masks.get(env)?.clone()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        Python::attach(|py| self.batch.call_method0(py, "time_limit")?.extract(py)).unwrap_or(None)
    }

    fn render(&self, env: usize) -> Option<Frame> {
        let picture = call(&self.source, |source| {
            self.batch.bind(source.py()).call_method1("render", (env,))?.extract()
        });
        let (height, width, rgb, seconds) = picture.unwrap_or(None)?;
        Some(Frame::new(width, height).pixels(rgb).lasting(seconds))
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            if let Err(error) = self.batch.call_method0(py, "close") {
                error.write_unraisable(py, None);
            }
        });
    }
}
