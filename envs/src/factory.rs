//! Making environments without knowing their type.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use keyfold_array::{Array, Key};

use crate::agents::AgentEnvList;
use crate::batch::{EnvList, WrappedBatch, catch_panic};
use crate::frame_stack::FrameStacks;
use crate::recording::Recorder;
use crate::{
    AnyEnv, ArrayEnvs, BatchEnv, BatchSpec, Env, EnvError, Frame, LastStep, MultiAgentEnv,
    Observations, Outcome, Recording, VecEnv, VecEnvError,
};

/// Makes environments of one kind, on whichever thread needs them.
///
/// A factory may be asked for a spare environment, to read its spaces or to time its steps.
///
/// ```
/// # use keyfold_envs::{*, array::*};
/// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
/// let mut envs = VecEnv::new(&factory, 3, Key::new(0))?;
/// let step = envs.step(&Array::from([0, 1, 1]))?;
/// assert_eq!(step.rewards, Array::ones([3]));
/// assert_eq!(envs.observations().array().shape(), [3, 4]);
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Clone)]
pub struct EnvFactory {
    make: Arc<Make>,
    step_time: Arc<OnceLock<Duration>>,
    threads: usize,
    /// Whether one batch must hold all of a runner's environments.
    is_batched: bool,
    is_for_training: bool,
    /// The same environments as array code, as long as every wrapper has that form.
    arrays: Option<ArrayEnvs>,
}

type Make = dyn Fn(BatchSpec) -> Result<WrappedBatch, EnvError> + Send + Sync;

impl EnvFactory {
    /// A factory that calls `make` for each environment.
    pub fn new<E: Env + 'static>(
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self::batched_on_threads(move |spec| EnvList::new(&make, spec.num_envs))
    }

    /// As [`Self::new`], for environments with several agents. [`MultiAgentEnv`] has an example.
    pub fn of_agents<E: MultiAgentEnv + 'static>(
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self::batched_on_threads(move |spec| AgentEnvList::new(&make, spec.num_envs))
    }

    /// As [`Self::batched`], but a runner may call `make` on each of several threads, for a share of
    /// its environments. An environment must not depend on the others in its batch.
    pub(crate) fn batched_on_threads<B: BatchEnv + 'static>(
        make: impl Fn(BatchSpec) -> Result<B, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self { is_batched: false, ..Self::batched(make) }
    }

    /// A factory that calls `make` once for all of a runner's environments, on the runner's thread.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// /// Pays each environment its action.
    /// struct Bandits;
    ///
    /// impl BatchEnv for Bandits {
    ///     fn observation_space(&self) -> Space { Space::Discrete(1) }
    ///     fn action_space(&self) -> Space { Space::symmetric([1.0]) }
    ///     fn reset(&mut self, _: usize, _: Key) -> Result<AnyPoint, EnvError> { Ok(AnyPoint(vec![0; 4])) }
    ///     fn step(&mut self, actions: &[u8]) -> Result<Vec<Step<AnyPoint>>, EnvError> {
    ///         let pay = |&action| Step::new(AnyPoint(vec![0; 4]), f32::from_ne_bytes(action), Outcome::Terminated);
    ///         Ok(actions.as_chunks().0.iter().map(pay).collect())
    ///     }
    /// }
    ///
    /// let mut envs = VecEnv::new(&EnvFactory::batched(|_| Ok(Bandits)), 2, Key::new(0))?;
    /// assert_eq!(envs.step(&Array::from([[0.5], [1.0]]))?.rewards, Array::from([0.5, 1.0]));
    /// # Ok::<(), VecEnvError>(())
    /// ```
    pub fn batched<B: BatchEnv + 'static>(
        make: impl Fn(BatchSpec) -> Result<B, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            make: Arc::new(move |spec| WrappedBatch::new(make(spec)?, spec.num_envs)),
            step_time: Arc::default(),
            threads: 1,
            is_batched: true,
            is_for_training: false,
            arrays: None,
        }
    }

    /// A factory of array code. The built-in algorithms compile it into their iterations, and other
    /// code steps it like any other environment.
    ///
    /// ```
    /// # use keyfold_envs::*;
    /// let factory = EnvFactory::of_arrays(ArrayEnvs::new(arrays::CartPole::default())?).time_limit(500);
    /// assert!(factory.arrays().is_some() && factory.frame_stack(2).arrays().is_none());
    /// # Ok::<(), EnvError>(())
    /// ```
    pub fn of_arrays(envs: ArrayEnvs) -> Self {
        let arrays = Some(envs.clone());
        Self {
            arrays,
            step_time: Arc::new(Duration::ZERO.into()),
            ..Self::new(move || Ok(envs.single()))
        }
    }

    /// The environments as array code, if they have that form.
    pub fn arrays(&self) -> Option<&ArrayEnvs> {
        self.arrays.as_ref()
    }

    /// Lets a runner use up to this many threads, if the steps are costly enough to gain by it. The
    /// results are the same.
    #[must_use]
    pub fn with_threads(&self, threads: usize) -> Self {
        Self { threads, ..self.clone() }
    }

    /// How many batches a runner may divide its environments into, each with a thread.
    pub(crate) fn most_batches(&self) -> usize {
        if self.is_batched { 1 } else { self.threads }
    }

    /// The factory of a run's training environments, which last long enough to repay a slow start.
    #[doc(hidden)]
    #[must_use]
    pub fn for_training(&self) -> Self {
        Self { is_for_training: true, ..self.clone() }
    }

    /// Lets `make` give the batch [for training](Self::for_training), unless it gives `None`.
    #[doc(hidden)]
    #[must_use]
    pub fn or_in_processes<B: BatchEnv + 'static>(
        self,
        make: impl Fn(BatchSpec) -> Result<Option<B>, EnvError> + Send + Sync + 'static,
    ) -> Self {
        let usual = self.make.clone();
        let make = move |spec: BatchSpec| match spec
            .is_for_training
            .then(|| make(spec))
            .transpose()?
            .flatten()
        {
            Some(batch) => WrappedBatch::new(batch, spec.num_envs),
            None => usual(spec),
        };
        Self { make: Arc::new(make), ..self }
    }

    /// Truncates each environment's episodes, as a [`TimeLimit`](crate::TimeLimit) does.
    #[must_use]
    pub fn time_limit(&self, steps: u64) -> Self {
        let arrays = self.arrays.clone().map(|envs| envs.time_limit(steps));
        let limited = self.change(move |batch| {
            batch.limit_time(steps);
            Ok(())
        });
        Self { arrays, ..limited }
    }

    /// Truncates episodes at the [limit](BatchEnv::max_episode_steps) that each batch states.
    pub(crate) fn with_own_time_limit(&self) -> Self {
        self.change(|batch| {
            batch.inner.max_episode_steps().inspect(|&steps| batch.limit_time(steps));
            Ok(())
        })
    }

    /// Stacks each environment's observations, as a [`FrameStack`](crate::FrameStack) does.
    #[must_use]
    pub fn frame_stack(&self, depth: usize) -> Self {
        self.change(move |batch| {
            batch.require_one_agent("`frame_stack`")?;
            FrameStacks::wrap(batch, depth)
        })
    }

    /// Adds the last action or the last reward to each observation. [`LastStep`] has an example.
    #[must_use]
    pub fn with_last_step(&self, shown: LastStep) -> Self {
        if shown.is_empty() {
            return self.clone();
        }
        self.change(move |batch| {
            batch.require_one_agent(if shown.action {
                "`last_action`"
            } else {
                "`last_reward`"
            })?;
            shown.wrap(batch)
        })
    }

    /// Passes each episode to `keep`, once it has ended or been cut off.
    /// [`Recording`] has an example.
    #[must_use]
    pub fn recording(
        &self,
        keep: impl Fn(Recording) -> Result<(), EnvError> + Send + Sync + 'static,
    ) -> Self {
        let keep = Arc::new(keep);
        let recorded = self.change(move |batch| {
            batch.require_one_agent("recording")?;
            let episodes = vec![Recording::default(); batch.count];
            let records_masks = !batch.ignores_masks;
            batch.wrappers.push(Box::new(Recorder { keep: keep.clone(), records_masks, episodes }));
            Ok(())
        });
        // A spare environment that is timed would be recorded too.
        Self { step_time: Arc::new(Duration::ZERO.into()), ..recorded }
    }

    /// Leaves out the environments' [masks](Env::action_mask).
    #[must_use]
    pub fn without_masks(&self) -> Self {
        let unmasked = self.change(|batch| {
            batch.ignores_masks = true;
            batch.agents = batch.agents.as_ref().map(|agents| agents.without_masks().into());
            Ok(())
        });
        Self { arrays: self.arrays.clone().map(ArrayEnvs::without_masks), ..unmasked }
    }

    /// A video of one episode: a frame for each state, up to `steps` steps. `act` maps observations
    /// `[1, ...]`, and whether they [start](VecEnv::starts) the episode, to actions. It is an
    /// error if the environment cannot render.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let factory = EnvFactory::new(|| Ok(Pendulum::v1()));
    /// let frames = factory.film(Key::new(0), 10, |_, _| Array::zeros([1, 1]))?;
    /// assert_eq!(frames.len(), 11);
    /// # Ok::<(), EnvError>(())
    /// ```
    pub fn film(
        &self,
        mut key: Key,
        steps: usize,
        mut act: impl FnMut(&Observations, &Array) -> Array,
    ) -> Result<Vec<Frame>, EnvError> {
        let spec = BatchSpec { is_filmed: true, ..BatchSpec::new(1, &key) };
        let mut batch = self.make_batch(spec).map_err(|error| error.cause)?;
        let mut frames = Vec::new();
        let mut has_ended = false;
        let mut is_start = true;
        batch.reset(0, key.fresh())?;
        loop {
            let frame = batch.inner.render(0);
            frames.push(frame.ok_or("it cannot draw itself, since it has no `Env::render`")?);
            // Only a reset shows whether a batch's task continues, as it does after a lost life.
            if has_ended && self.is_batched {
                batch.reset(0, key.fresh())?;
                is_start = batch.inner.continues_episode(0);
            }
            if (has_ended && !is_start) || frames.len() > steps {
                return Ok(frames);
            }
            let observations = Observations::unpack(&batch.observation_space, &batch.buffers.rows);
            let action = act(&observations, &Array::from([std::mem::take(&mut is_start)]));
            let action = batch.action_space.to_points(action.as_bytes());
            batch.step(&action, &[key.fresh().to_words()]).map_err(|error| error.cause)?;
            has_ended = batch.buffers.reports[0].outcome != Outcome::Running;
        }
    }

    fn change(
        &self,
        change: impl Fn(&mut WrappedBatch) -> Result<(), EnvError> + Send + Sync + 'static,
    ) -> Self {
        let inner = self.make.clone();
        let make = move |spec| {
            let mut batch = inner(spec)?;
            change(&mut batch).map(|()| batch)
        };
        Self { make: Arc::new(make), arrays: None, ..self.clone() }
    }

    /// One environment, which does not reset by itself.
    pub fn make(&self) -> Result<AnyEnv, EnvError> {
        let batch =
            self.make_batch(BatchSpec::new(1, &Key::new(0))).map_err(|error| error.cause)?;
        batch.require_one_agent("`EnvFactory::make`").map(|()| AnyEnv(batch))
    }

    pub(crate) fn make_batch(&self, spec: BatchSpec) -> Result<WrappedBatch, VecEnvError> {
        let threads = if self.is_batched { self.threads.max(1) } else { 1 };
        let spec = BatchSpec { threads, is_for_training: self.is_for_training, ..spec };
        catch_panic(|| (self.make)(spec)).map_err(|cause| VecEnvError::blaming(0, cause))
    }

    /// The median time of a few steps of a spare environment. An error is left for the run to report.
    #[doc(hidden)]
    pub fn step_time(&self) -> Duration {
        let measure = || {
            let mut key = Key::new(0);
            let mut spare = VecEnv::new(&self.with_threads(1), 1, key.fresh())?;
            let mut times = [Duration::ZERO; 5];
            for time in &mut times {
                let action = spare.random_actions(key.fresh());
                let start = Instant::now();
                spare.step(&action)?;
                *time = start.elapsed();
            }
            times.sort();
            Ok::<_, VecEnvError>(times[2])
        };
        *self.step_time.get_or_init(|| measure().unwrap_or_default())
    }
}

impl fmt::Debug for EnvFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EnvFactory")
    }
}
