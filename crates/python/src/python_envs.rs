//! Python's environments as a [`BatchEnv`], through the batches of `keyfold/_batches.py`.

use std::io;
use std::sync::Arc;

use keyfold::array::{Array, Key};
use keyfold::envs::{
    Agents, AnyPoint, BatchEnv, BatchSpec, EnvError, EnvFactory, Frame, GoalRule, Interface,
    Outcome, SavedBatch, Space, Step, StepBuffers,
};
use pyo3::call::PyCallArgs;
use pyo3::intern;
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};

use crate::agents::JointCodec;
use crate::codec::Codec;
use crate::errors::ConfigError;
use crate::info;

/// The environments that `source` makes for `settings`, which is the JSON of an `EnvSettings`.
pub fn factory(source: Arc<Py<PyAny>>, settings: String) -> EnvFactory {
    let in_this_process = {
        let source = source.clone();
        let settings = settings.clone();
        EnvFactory::batched(move |BatchSpec { num_envs, is_filmed, seed, .. }| {
            PythonBatch::new(&source, &settings, num_envs, is_filmed, seed)
        })
    };
    #[cfg(not(unix))]
    return in_this_process;
    #[cfg(unix)]
    in_this_process.clone().or_in_processes(move |spec| {
        let spare = in_this_process.clone();
        let plan = call(&source, |own| {
            let step_time =
                pyo3::types::PyCFunction::new_closure(own.py(), None, None, move |_, _| {
                    spare.step_time().as_secs_f64()
                })?;
            let arguments = (own, &settings, spec.num_envs, spec.threads, step_time);
            own.py()
                .import("keyfold._env_workers")?
                .call_method1("plan", arguments)?
                .extract::<Option<_>>()
        })?;
        plan.map(|plan| crate::env_workers::WorkerBatch::new(&source, &settings, spec, plan))
            .transpose()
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

/// The bytes of the achieved and the desired goals, and their number.
type Goals = (Vec<u8>, Vec<u8>, usize);

/// The rule that gets its rewards and ends from `judge`.
pub fn goal_rule(
    judge: impl Fn(Goals) -> Result<(Vec<f32>, Vec<bool>), EnvError> + Send + Sync + 'static,
) -> GoalRule {
    GoalRule::batched(move |achieved, desired| {
        let goals =
            (achieved.as_bytes().to_vec(), desired.as_bytes().to_vec(), achieved.shape()[0]);
        judge(goals).map(|(rewards, terminated)| (Array::from(rewards), Array::from(terminated)))
    })
}

/// Many simulators take no larger seed, and a vector environment adds its index to the seed.
pub fn seed_of(key: Key) -> u32 {
    key.into_rng().next_u32() >> 2
}

/// The result of a reset.
#[derive(Serialize, Deserialize)]
pub struct Start {
    #[serde(with = "serde_bytes")]
    observation: Vec<u8>,
    mask: Option<Vec<bool>>,
    /// Whether the reset left the task's episode running.
    pub continues: bool,
}

impl Start {
    pub fn write(self, out: &mut StepBuffers) -> Result<(), EnvError> {
        out.write_reset(&AnyPoint(self.observation), self.mask.as_deref())
    }
}

/// The result of one environment's step.
#[derive(Serialize, Deserialize)]
pub struct Stepped {
    #[serde(with = "serde_bytes")]
    observation: Vec<u8>,
    mask: Option<Vec<bool>>,
    reward: f32,
    terminated: bool,
    truncated: bool,
    info: info::Info,
}

impl Stepped {
    pub fn write(self, out: &mut StepBuffers) -> Result<(), EnvError> {
        let outcome = Outcome::from_flags(self.terminated, self.truncated);
        let mut step = Step::new(AnyPoint(self.observation), self.reward, outcome);
        step.task_reward = self.info.task_reward;
        step.is_success = self.info.is_success;
        step.metrics = self.info.metrics;
        out.write_step(step, self.mask.as_deref())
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

/// The environments of one process, whose errors are Python's exceptions.
pub struct Envs {
    batch: ClosedOnDrop,
    codec: Codec,
    count: usize,
}

impl Envs {
    pub fn new(
        source: &Bound<'_, PyAny>,
        settings: &str,
        count: usize,
        is_filmed: bool,
        seed: u32,
    ) -> PyResult<Self> {
        let made = source.call_method1("make", (settings, count, is_filmed, seed))?;
        let batch = ClosedOnDrop(made.clone().unbind());
        Ok(Self { codec: Codec::new(made.getattr("codec")?)?, batch, count })
    }

    /// Calls a method of the Python batch.
    pub fn call<'py>(
        &self,
        py: Python<'py>,
        method: &str,
        arguments: impl PyCallArgs<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.batch.0.bind(py).call_method1(method, arguments)
    }

    pub fn reset(&self, py: Python<'_>, env: usize, seed: u32) -> PyResult<Start> {
        let start = self.batch.0.bind(py).call_method1(intern!(py, "reset"), (env, seed))?;
        let (observation, info) = start.extract()?;
        let (AnyPoint(observation), mask) = self.codec.observation(&observation, &info)?;
        Ok(Start { observation, mask, continues: info::continues(&info)? })
    }

    /// Steps the environments in order, for as long as `take` accepts their results.
    pub fn step(
        &self,
        py: Python<'_>,
        actions: &[u8],
        mut take: impl FnMut(Stepped) -> bool,
    ) -> PyResult<()> {
        let actions = self.codec.actions(py, actions, self.count)?;
        for result in
            self.batch.0.bind(py).call_method1(intern!(py, "step"), (actions,))?.try_iter()?
        {
            let (observation, reward, terminated, truncated, info) = result?.extract()?;
            let (AnyPoint(observation), mask) = self.codec.observation(&observation, &info)?;
            if !take(Stepped {
                observation,
                mask,
                reward,
                terminated,
                truncated,
                info: info::read(&info),
            }) {
                break;
            }
        }
        Ok(())
    }

    fn traits(&self, py: Python<'_>) -> PyResult<Traits> {
        let batch = self.batch.0.bind(py);
        Ok(Traits {
            observations: self.codec.observations.clone(),
            actions: self.codec.actions.clone(),
            interface: self.codec.interface.clone(),
            agents: batch
                .getattr("joint_codec")?
                .cast::<JointCodec>()
                .ok()
                .map(|it| it.get().agents.clone()),
            time_limit: batch.getattr("time_limit")?.extract().unwrap_or(None),
            stacked_frames: batch.getattr("stacked_frames")?.extract().unwrap_or(1),
            has_goal_rule: batch.getattr("has_goal_rule")?.is_truthy()?,
        })
    }
}

/// What all of a batch's environments have in common.
#[derive(Clone)]
pub struct Traits {
    pub observations: Space,
    pub actions: Space,
    pub interface: Interface,
    pub agents: Option<Arc<Agents>>,
    pub time_limit: Option<u64>,
    pub stacked_frames: usize,
    pub has_goal_rule: bool,
}

pub struct PythonBatch {
    source: Arc<Py<PyAny>>,
    envs: Envs,
    traits: Traits,
    /// Whether each environment's latest reset left the task's episode running.
    continues: Vec<bool>,
    is_filmed: bool,
    /// The frame is rendered with each step, since `render` cannot return an exception.
    frame: Option<Frame>,
}

impl PythonBatch {
    pub fn new(
        source: &Arc<Py<PyAny>>,
        settings: &str,
        count: usize,
        is_filmed: bool,
        seed: u32,
    ) -> Result<Self, EnvError> {
        call(source, |own| {
            let envs = Envs::new(own, settings, count, is_filmed, seed)?;
            let traits = envs.traits(own.py())?;
            let continues = vec![false; count];
            Ok(Self { source: source.clone(), envs, traits, continues, is_filmed, frame: None })
        })
    }

    #[cfg(unix)]
    pub fn traits(&self) -> &Traits {
        &self.traits
    }

    /// Calls a method of the Python batch.
    pub fn call<R: for<'a, 'py> FromPyObject<'a, 'py>>(
        &self,
        method: &str,
        arguments: impl for<'py> PyCallArgs<'py>,
    ) -> Result<R, EnvError> {
        call(&self.source, |source| {
            self.envs.call(source.py(), method, arguments)?.extract().map_err(Into::into)
        })
    }

    pub fn start(&self, env: usize, seed: u32) -> Result<Start, EnvError> {
        call(&self.source, |source| self.envs.reset(source.py(), env, seed))
    }

    fn draw(&mut self) -> Result<(), EnvError> {
        if self.is_filmed {
            let (height, width, rgb, seconds) = self.call("render", (0,))?;
            self.frame = Some(Frame::new(width, height).pixels(rgb).lasting(seconds));
        }
        Ok(())
    }

    fn saved(&self, has_failed: bool) -> Result<Option<SavedBatch>, EnvError> {
        let (state, has_episodes) = self.call("save", (has_failed,))?;
        Ok(Some(SavedBatch { state, has_episodes }))
    }
}

impl BatchEnv for PythonBatch {
    fn observation_space(&self) -> Space {
        self.traits.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.traits.actions.clone()
    }

    fn agents(&self) -> Option<Arc<Agents>> {
        self.traits.agents.clone()
    }

    fn reset_into(&mut self, env: usize, key: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
        let start = self.start(env, seed_of(key))?;
        self.continues[env] = start.continues;
        start.write(out)?;
        self.draw()
    }

    fn step_into(
        &mut self,
        actions: &[u8],
        _: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        let mut written = Ok(());
        call(&self.source, |source| {
            self.envs.step(source.py(), actions, |step| {
                written = step.write(out);
                written.is_ok()
            })
        })?;
        written?;
        self.draw()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.traits.time_limit
    }

    fn stacked_frames(&self) -> usize {
        self.traits.stacked_frames
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        let source = self.source.clone();
        let batch = Python::attach(|py| self.envs.batch.0.clone_ref(py));
        let judge = move |goals| {
            call(&source, |own| batch.bind(own.py()).call_method1("judge", goals)?.extract())
        };
        self.traits.has_goal_rule.then(|| goal_rule(judge))
    }

    fn render(&self, _: usize) -> Option<Frame> {
        self.frame.clone()
    }

    fn continues_episode(&self, env: usize) -> bool {
        self.continues[env]
    }

    fn interface(&self) -> Option<Interface> {
        Some(self.traits.interface.clone())
    }

    fn save(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.saved(false)
    }

    fn save_after_failure(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.saved(true)
    }

    fn unrestored(&self) -> Vec<String> {
        self.call("__getattribute__", ("unrestored",)).unwrap_or_default()
    }

    fn notes(&mut self) -> Vec<String> {
        self.call("notes", ()).unwrap_or_default()
    }

    fn restore(&mut self, saved: &SavedBatch) -> Result<bool, EnvError> {
        self.call("restore", (saved.state.clone(), saved.has_episodes))
    }

    fn rewind(&mut self) -> Result<bool, EnvError> {
        self.call("rewind", ())
    }
}
