//! Python's environments, behind the batches of `keyfold/_batches.py`.

use std::sync::Arc;

use keyfold::array::Key;
use keyfold::envs::{
    AnyPoint, BatchEnv, BatchSpec, EnvError, EnvFactory, Frame, Interface, Outcome, SavedBatch,
    Space, Step, VecEnvError,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{ConfigError, value_error};
use crate::info;
use crate::spaces::from_parts;

/// The environments that `source` makes for `request`, which is JSON.
pub fn factory(source: Arc<Py<PyAny>>, request: String) -> EnvFactory {
    EnvFactory::batched(move |BatchSpec { num_envs, is_filmed, seed, .. }| {
        call(&source, |own| {
            let batch = own.call_method1("make", (&request, num_envs, is_filmed, seed))?;
            let open = Open(batch.clone().unbind());
            let codec = batch.getattr("codec")?;
            let (observations, actions) = codec.getattr("layouts")?.extract()?;
            let interface: String = codec.call_method0("interface")?.extract()?;
            Ok(Foreign {
                source: source.clone(),
                spaces: [from_parts(observations)?, from_parts(actions)?],
                interface: serde_json::from_str(&interface).map_err(value_error)?,
                time_limit: batch.getattr("time_limit")?.extract().unwrap_or(None),
                batch: open,
                masks: vec![None; num_envs],
                continues: vec![false; num_envs],
                is_filmed,
                picture: None,
            })
        })
    })
}

/// An exception goes to `source`, which raises it again once the run has ended.
pub fn call<R>(
    source: &Py<PyAny>,
    work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>,
) -> Result<R, EnvError> {
    Python::attach(|py| {
        work(source.bind(py)).map_err(|error| {
            let message = match error.is_instance_of::<ConfigError>(py) {
                true => error.value(py).to_string(),
                false => error.to_string(),
            };
            _ = source.call_method1(py, "keep", (&message, error.into_value(py)));
            message.into()
        })
    })
}

struct Foreign {
    source: Arc<Py<PyAny>>,
    batch: Open,
    spaces: [Space; 2],
    interface: Interface,
    time_limit: Option<u64>,
    masks: Vec<Option<Vec<bool>>>,
    continues: Vec<bool>,
    is_filmed: bool,
    /// It is drawn with each step, where an exception can be passed on.
    picture: Option<Frame>,
}

impl Foreign {
    fn draw(&mut self) -> Result<(), EnvError> {
        if self.is_filmed {
            let (height, width, rgb, seconds) =
                self.with_batch(|batch| batch.call_method1("render", (0,))?.extract())?;
            self.picture = Some(Frame::new(width, height).pixels(rgb).lasting(seconds));
        }
        Ok(())
    }

    fn with_batch<R>(
        &self,
        work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>,
    ) -> Result<R, EnvError> {
        call(&self.source, |source| work(self.batch.0.bind(source.py())))
    }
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
        let observation;
        ((observation, self.masks[env]), self.continues[env]) = self.with_batch(|batch| {
            let (seen, continues) =
                batch.call_method1(intern!(batch.py(), "reset"), (env, seed))?.extract()?;
            Ok((unpack(seen), continues))
        })?;
        self.draw().map(|()| observation)
    }

    fn step(&mut self, actions: &[u8]) -> Result<Vec<Step<AnyPoint>>, EnvError> {
        let stepped = self.with_batch(|batch| {
            let py = batch.py();
            let results = batch.call_method1(intern!(py, "step"), (PyBytes::new(py, actions),))?;
            let step = |(seen, reward, terminated, truncated, info)| {
                let (observation, mask) = unpack(seen);
                let mut step =
                    Step::new(observation, reward, Outcome::from_flags(terminated, truncated));
                info::read(&info, &mut step);
                (step, mask)
            };
            let results: Vec<(Seen, f32, bool, bool, Bound<PyAny>)> = results.extract()?;
            Ok(results.into_iter().map(step).unzip())
        });
        let steps;
        (steps, self.masks) = stepped.map_err(|cause| {
            let env = self.with_batch(|batch| batch.getattr("active")?.extract());
            VecEnvError::new(env.unwrap_or(0), 0, cause)
        })?;
        self.draw().map(|()| steps)
    }

    fn action_mask(&self, env: usize) -> Option<Vec<bool>> {
        self.masks.get(env)?.clone()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.time_limit
    }

    fn render(&self, _: usize) -> Option<Frame> {
        self.picture.clone()
    }

    fn continues_episode(&self, env: usize) -> bool {
        self.continues[env]
    }

    fn interface(&self) -> Option<Interface> {
        Some(self.interface.clone())
    }

    fn save(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        let (state, has_episodes) =
            self.with_batch(|batch| batch.call_method0("save")?.extract())?;
        Ok(Some(SavedBatch { state, has_episodes }))
    }

    fn restore(
        &mut self,
        SavedBatch { state, has_episodes }: &SavedBatch,
    ) -> Result<bool, EnvError> {
        self.with_batch(|batch| batch.call_method1("restore", (state, has_episodes))?.extract())
    }

    fn rewind(&mut self) -> Result<bool, EnvError> {
        self.with_batch(|batch| batch.call_method0("rewind")?.extract())
    }
}

/// A batch that is closed when it is dropped.
struct Open(Py<PyAny>);

impl Drop for Open {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            if let Err(error) = self.0.call_method0(py, "close") {
                error.write_unraisable(py, None);
            }
        });
    }
}
