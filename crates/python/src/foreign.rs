//! Python's environments, behind the batches of `keyfold/_batches.py`.

use std::io;
use std::sync::Arc;

use keyfold::array::{Array, Key};
use keyfold::envs::{
    AnyPoint, BatchEnv, BatchSpec, EnvError, EnvFactory, Frame, GoalRule, Interface, Outcome,
    SavedBatch, Space, Step, VecEnvError,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::codec::Codec;
use crate::errors::ConfigError;
use crate::info;

/// The environments that `source` makes for `request`, which is JSON.
pub fn factory(source: Arc<Py<PyAny>>, request: String) -> EnvFactory {
    EnvFactory::batched(move |BatchSpec { num_envs, is_filmed, seed, .. }| {
        call(&source, |own| {
            let batch = own.call_method1("make", (&request, num_envs, is_filmed, seed))?;
            let open = Open(batch.clone().unbind());
            Ok(Foreign {
                source: source.clone(),
                codec: Codec::new(batch.getattr("codec")?)?,
                time_limit: batch.getattr("time_limit")?.extract().unwrap_or(None),
                stacked_frames: batch.getattr("stacked_frames")?.extract().unwrap_or(1),
                goal_rule: batch
                    .getattr("has_goal_rule")?
                    .is_truthy()?
                    .then(|| goal_rule(&source, &batch)),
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
            let kept = source.call_method1(py, "keep", (&message, error.into_value(py)));
            match kept.and_then(|is_the_machines| is_the_machines.extract(py)) {
                Ok(true) => io::Error::new(io::ErrorKind::OutOfMemory, message).into(),
                _ => message.into(),
            }
        })
    })
}

fn goal_rule(source: &Arc<Py<PyAny>>, batch: &Bound<'_, PyAny>) -> GoalRule {
    let (source, batch) = (source.clone(), batch.clone().unbind());
    GoalRule::batched(move |achieved, desired| {
        call(&source, |source| {
            let [achieved_bytes, desired_bytes] =
                [achieved, desired].map(|it| PyBytes::new(source.py(), it.as_bytes()));
            let goals = (achieved_bytes, desired_bytes, achieved.shape()[0]);
            let (rewards, ends): (Vec<f32>, Vec<bool>) =
                batch.bind(source.py()).call_method1("judge", goals)?.extract()?;
            Ok((Array::from(rewards), Array::from(ends)))
        })
    })
}

struct Foreign {
    source: Arc<Py<PyAny>>,
    batch: Open,
    codec: Codec,
    time_limit: Option<u64>,
    stacked_frames: usize,
    goal_rule: Option<GoalRule>,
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

    fn saved(&self, has_failed: bool) -> Result<Option<SavedBatch>, EnvError> {
        let (state, has_episodes) =
            self.with_batch(|batch| batch.call_method1("save", (has_failed,))?.extract())?;
        Ok(Some(SavedBatch { state, has_episodes }))
    }

    fn with_batch<R>(
        &self,
        work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>,
    ) -> Result<R, EnvError> {
        call(&self.source, |source| work(self.batch.0.bind(source.py())))
    }
}

impl BatchEnv for Foreign {
    fn observation_space(&self) -> Space {
        self.codec.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.codec.actions.clone()
    }

    fn reset(&mut self, env: usize, key: Key) -> Result<AnyPoint, EnvError> {
        // Many simulators take no larger seed, and a vector environment adds its index to it.
        let seed = key.into_rng().next_u32() >> 2;
        let observation;
        ((observation, self.masks[env]), self.continues[env]) = self.with_batch(|batch| {
            let start = batch.call_method1(intern!(batch.py(), "reset"), (env, seed))?;
            let (observation, info) = start.extract()?;
            Ok((self.codec.seen(&observation, &info)?, info::continues(&info)?))
        })?;
        self.draw().map(|()| observation)
    }

    fn step(&mut self, actions: &[u8]) -> Result<Vec<Step<AnyPoint>>, EnvError> {
        let count = self.masks.len();
        let (mut steps, mut masks) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let stepped = self.with_batch(|batch| {
            let actions = self.codec.actions(batch.py(), actions, count)?;
            for result in batch.call_method1(intern!(batch.py(), "step"), (actions,))?.try_iter()? {
                let (observation, reward, terminated, truncated, info) = result?.extract()?;
                let (observation, mask) = self.codec.seen(&observation, &info)?;
                let mut step =
                    Step::new(observation, reward, Outcome::from_flags(terminated, truncated));
                info::read(&info, &mut step);
                steps.push(step);
                masks.push(mask);
            }
            Ok(())
        });
        stepped.map_err(|cause| VecEnvError::new(steps.len(), 0, cause))?;
        self.masks = masks;
        self.draw().map(|()| steps)
    }

    fn action_mask(&self, env: usize) -> Option<Vec<bool>> {
        self.masks.get(env)?.clone()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.time_limit
    }

    fn stacked_frames(&self) -> usize {
        self.stacked_frames
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        self.goal_rule.clone()
    }

    fn render(&self, _: usize) -> Option<Frame> {
        self.picture.clone()
    }

    fn continues_episode(&self, env: usize) -> bool {
        self.continues[env]
    }

    fn interface(&self) -> Option<Interface> {
        Some(self.codec.interface.clone())
    }

    fn save(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.saved(false)
    }

    fn save_after_failure(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.saved(true)
    }

    fn unrestored(&self) -> Vec<String> {
        self.with_batch(|batch| batch.getattr("unrestored")?.extract()).unwrap_or_default()
    }

    fn notes(&mut self) -> Vec<String> {
        self.with_batch(|batch| batch.call_method0("notes")?.extract()).unwrap_or_default()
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
