//! Making environments without knowing their type.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use keyfold_array::{Array, Key};

use crate::batch::{Seat, Shared};
use crate::recording::Recorder;
use crate::{
    AnyEnv, ArrayEnvs, BatchEnv, BatchSpec, Env, EnvError, Frame, FrameStack, Interface,
    Observations, Outcome, Recording, TimeLimit,
};

/// Makes environments of one kind, on whichever thread needs them.
///
/// It may be asked for a spare one, to read its spaces or to time its steps.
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
    pub(crate) threads: usize,
    pub(crate) is_batched: bool,
    /// The same as array code, for as long as no wrapper lacks that form.
    arrays: Option<ArrayEnvs>,
}

type Make = dyn Fn(BatchSpec) -> Result<Vec<AnyEnv>, EnvError> + Send + Sync;

impl EnvFactory {
    /// A factory that calls `make` for each environment.
    pub fn new<E: Env + 'static>(
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        let each =
            move |spec: BatchSpec| (0..spec.num_envs).map(|_| AnyEnv::new(make()?)).collect();
        Self {
            make: Arc::new(each),
            step_time: Arc::default(),
            threads: 1,
            is_batched: false,
            arrays: None,
        }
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
        let all = move |spec: BatchSpec| Shared::split(make(spec)?, spec.num_envs);
        Self {
            make: Arc::new(all),
            step_time: Arc::default(),
            threads: 1,
            is_batched: true,
            arrays: None,
        }
    }

    /// A factory of array code. The built-in algorithms compile it into their iterations, and all else
    /// steps it as any other.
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

    /// Its environments as array code, if they have that form.
    pub fn arrays(&self) -> Option<&ArrayEnvs> {
        self.arrays.as_ref()
    }

    /// Lets a runner use up to this many threads, if the steps are costly enough to gain by it. The
    /// results are the same.
    #[must_use]
    pub fn with_threads(&self, threads: usize) -> Self {
        Self { threads: if self.is_batched { 1 } else { threads }, ..self.clone() }
    }

    /// Puts each environment in a [`TimeLimit`].
    #[must_use]
    pub fn time_limit(&self, steps: u64) -> Self {
        let arrays = self.arrays.clone().map(|envs| envs.time_limit(steps));
        Self { arrays, ..self.change(move |env| wrapped(env, |env| TimeLimit::new(env, steps))) }
    }

    /// Puts each environment in a [`FrameStack`].
    #[must_use]
    pub fn frame_stack(&self, depth: usize) -> Self {
        self.change(move |mut env| {
            let plain = || Interface::of(&env.observations, &env.actions);
            let mut interface = env.interface.as_deref().cloned().unwrap_or_else(plain);
            // A stack of stacks is not laid out as one stack.
            env.interface = (std::mem::replace(&mut interface.frame_stack, depth) == 1)
                .then(|| Arc::new(interface));
            wrapped(env, |env| FrameStack::new(env, depth))
        })
    }

    /// Has the environments hand each episode to `keep`, once it has ended or been cut off.
    /// [`Recording`] has an example.
    #[must_use]
    pub fn recording(
        &self,
        keep: impl Fn(Recording) -> Result<(), EnvError> + Send + Sync + 'static,
    ) -> Self {
        let keep = Arc::new(keep);
        let recorded = self.change(move |env| wrapped(env, |env| Recorder::new(env, keep.clone())));
        // A spare environment that is timed would be recorded too.
        Self { step_time: Arc::new(Duration::ZERO.into()), ..recorded }
    }

    /// Leaves out the environments' [masks](Env::action_mask).
    #[must_use]
    pub fn without_masks(&self) -> Self {
        let unmasked = self.change(|mut env| {
            env.ignores_masks = true;
            Ok(env)
        });
        Self { arrays: self.arrays.clone().map(ArrayEnvs::without_masks), ..unmasked }
    }

    /// A picture of each state of one episode, of at most `steps` steps. `act` maps observations
    /// `[1, ...]` and whether they [start](crate::VecEnv::starts) the episode to actions. It is an
    /// error if the environment cannot draw.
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
        let mut env = self.make_many(spec)?.remove(0);
        let mut frames = Vec::new();
        let (mut seen, mut outcome, mut is_start) = (Vec::new(), Outcome::Running, true);
        env.reset_into(key.fresh(), &mut seen)?;
        loop {
            frames
                .push(env.render().ok_or("it cannot draw itself, since it has no `Env::render`")?);
            if outcome != Outcome::Running && env.seat.is_some() {
                seen.clear();
                env.reset_into(key.fresh(), &mut seen)?;
                is_start = env.seat.as_ref().is_some_and(Seat::continues_episode);
            }
            if (outcome != Outcome::Running && !is_start) || frames.len() > steps {
                return Ok(frames);
            }
            env.mask_into(Outcome::Running, &mut seen)?;
            let observations = Observations::unpack(&env.observations, &seen, 1);
            let action = act(&observations, &Array::from([std::mem::take(&mut is_start)]));
            seen.clear();
            let words = key.fresh().to_words();
            let action = env.actions.to_points(&action);
            outcome = env.step_into(&action, words, &mut seen, &mut Vec::new())?.outcome;
        }
    }

    fn change(
        &self,
        change: impl Fn(AnyEnv) -> Result<AnyEnv, EnvError> + Send + Sync + 'static,
    ) -> Self {
        let inner = self.make.clone();
        Self {
            make: Arc::new(move |spec| inner(spec)?.into_iter().map(&change).collect()),
            arrays: None,
            ..self.clone()
        }
    }

    /// One environment, which does not reset by itself.
    pub fn make(&self) -> Result<AnyEnv, EnvError> {
        Ok(self.make_many(BatchSpec::new(1, &Key::new(0)))?.remove(0))
    }

    pub(crate) fn make_many(&self, spec: BatchSpec) -> Result<Vec<AnyEnv>, EnvError> {
        (self.make)(spec)
    }

    /// The median of a few steps of a spare environment. Its errors are left for the run to meet.
    pub(crate) fn step_time(&self) -> Duration {
        let measure = || {
            let (mut env, mut key) = (self.make()?, Key::new(0));
            let (mut times, mut outcome) = ([Duration::ZERO; 5], Outcome::Terminated);
            for time in &mut times {
                if outcome != Outcome::Running {
                    env.reset(key.fresh())?;
                }
                let (action, start) = (env.random_action(key.fresh()), Instant::now());
                outcome = env.step(action, key.fresh())?.outcome;
                *time = start.elapsed();
            }
            times.sort();
            Ok::<_, EnvError>(times[2])
        };
        *self.step_time.get_or_init(|| measure().unwrap_or_default())
    }
}

fn wrapped<E: Env + 'static>(
    mut env: AnyEnv,
    wrap: impl FnOnce(AnyEnv) -> E,
) -> Result<AnyEnv, EnvError> {
    let kept = (env.seat.take(), env.interface.take());
    let mut wrapped = AnyEnv::new(wrap(env))?;
    (wrapped.seat, wrapped.interface) = kept;
    Ok(wrapped)
}

impl fmt::Debug for EnvFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EnvFactory")
    }
}
