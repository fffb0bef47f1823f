//! Python's environments as a [`BatchEnv`], through the batches of `keyfold/_batches.py`.

use std::io;
use std::sync::Arc;

use keyfold::array::{Array, Key};
use keyfold::envs::{
    BatchEnv, BatchSpec, EnvError, EnvFactory, Frame, GoalRule, Interface, Outcome, SavedBatch,
    Space, Step, StepBuffers,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::codec::Codec;
use crate::errors::ConfigError;
use crate::info;

/// The environments that `source` makes for `settings`, which is the JSON of an `EnvSettings`.
pub fn factory(source: Arc<Py<PyAny>>, settings: String) -> EnvFactory {
    EnvFactory::batched(move |BatchSpec { num_envs, is_filmed, seed, .. }| {
        call(&source, |own| {
            let batch = own.call_method1("make", (&settings, num_envs, is_filmed, seed))?;
            let open = ClosedOnDrop(batch.clone().unbind());
            Ok(PythonBatch {
                source: source.clone(),
                codec: Codec::new(batch.getattr("codec")?)?,
                time_limit: batch.getattr("time_limit")?.extract().unwrap_or(None),
                stacked_frames: batch.getattr("stacked_frames")?.extract().unwrap_or(1),
                goal_rule: batch
                    .getattr("has_goal_rule")?
                    .is_truthy()?
                    .then(|| goal_rule(&source, &batch)),
                batch: open,
                continues: vec![false; num_envs],
                is_filmed,
                frame: None,
            })
        })
    })
}

/// Calls Python. `source` keeps any exception, and raises it again once the run has ended.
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
            match kept.and_then(|is_machine_failure| is_machine_failure.extract(py)) {
                Ok(true) => io::Error::new(io::ErrorKind::OutOfMemory, message).into(),
                _ => message.into(),
            }
        })
    })
}

fn goal_rule(source: &Arc<Py<PyAny>>, batch: &Bound<'_, PyAny>) -> GoalRule {
    let source = source.clone();
    let batch = batch.clone().unbind();
    GoalRule::batched(move |achieved, desired| {
        call(&source, |source| {
            let [achieved_bytes, desired_bytes] =
                [achieved, desired].map(|it| PyBytes::new(source.py(), it.as_bytes()));
            let goals = (achieved_bytes, desired_bytes, achieved.shape()[0]);
            let (rewards, terminated): (Vec<f32>, Vec<bool>) =
                batch.bind(source.py()).call_method1("judge", goals)?.extract()?;
            Ok((Array::from(rewards), Array::from(terminated)))
        })
    })
}

struct PythonBatch {
    source: Arc<Py<PyAny>>,
    batch: ClosedOnDrop,
    codec: Codec,
    time_limit: Option<u64>,
    stacked_frames: usize,
    goal_rule: Option<GoalRule>,
    /// Whether each environment's latest reset left the task's episode running.
    continues: Vec<bool>,
    is_filmed: bool,
    /// The frame is rendered with each step, since `render` cannot return an exception.
    frame: Option<Frame>,
}

impl PythonBatch {
    fn draw(&mut self) -> Result<(), EnvError> {
        if self.is_filmed {
            let (height, width, rgb, seconds) =
                self.with_batch(|batch| batch.call_method1("render", (0,))?.extract())?;
            self.frame = Some(Frame::new(width, height).pixels(rgb).lasting(seconds));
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

impl BatchEnv for PythonBatch {
    fn observation_space(&self) -> Space {
        self.codec.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.codec.actions.clone()
    }

    fn reset_into(&mut self, env: usize, key: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
        // Many simulators take no larger seed, and a vector environment adds its index to the seed.
        let seed = key.into_rng().next_u32() >> 2;
        let ((observation, mask), continues) = self.with_batch(|batch| {
            let start = batch.call_method1(intern!(batch.py(), "reset"), (env, seed))?;
            let (observation, info) = start.extract()?;
            Ok((self.codec.observation(&observation, &info)?, info::continues(&info)?))
        })?;
        self.continues[env] = continues;
        out.write_reset(&observation, mask.as_deref())?;
        self.draw()
    }

    fn step_into(
        &mut self,
        actions: &[u8],
        _: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        // The outer error is Python's exception, and the inner one is a value that was refused.
        self.with_batch(|batch| {
            let actions = self.codec.actions(batch.py(), actions, self.continues.len())?;
            for result in batch.call_method1(intern!(batch.py(), "step"), (actions,))?.try_iter()? {
                let (observation, reward, terminated, truncated, info) = result?.extract()?;
                let (observation, mask) = self.codec.observation(&observation, &info)?;
                let outcome = Outcome::from_flags(terminated, truncated);
                let mut step = Step::new(observation, reward, outcome);
                info::read(&info, &mut step);
                if let refused @ Err(_) = out.write_step(step, mask.as_deref()) {
                    return Ok(refused);
                }
            }
            Ok(Ok(()))
        })??;
        self.draw()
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
        self.frame.clone()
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

/// A Python batch, which is closed when it is dropped.
struct ClosedOnDrop(Py<PyAny>);

impl Drop for ClosedOnDrop {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            if let Err(error) = self.0.call_method0(py, "close") {
                error.write_unraisable(py, None);
            }
        });
    }
}
