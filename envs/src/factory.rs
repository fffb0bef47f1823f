//! Making environments without knowing their type.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use keyfold_array::{Array, Key};

use crate::erased::AnyEnv;
use crate::{Env, EnvError, Frame, FrameStack, Observations, Outcome, TimeLimit};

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
    make: Arc<dyn Fn() -> Result<AnyEnv, EnvError> + Send + Sync>,
    step_time: Arc<OnceLock<Duration>>,
    pub(crate) threads: usize,
}

impl EnvFactory {
    /// A factory that calls `make` for each environment.
    pub fn new<E: Env + 'static>(
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        let erased = move || AnyEnv::new(make()?);
        Self { make: Arc::new(erased), step_time: Arc::default(), threads: 1 }
    }

    /// Lets a runner use up to this many threads, if the steps are costly enough to gain by it. The
    /// results are the same.
    #[must_use]
    pub fn threads(&self, threads: usize) -> Self {
        Self { threads, ..self.clone() }
    }

    /// Puts each environment in a [`TimeLimit`].
    #[must_use]
    pub fn time_limit(&self, steps: u64) -> Self {
        self.wrap(move |env| TimeLimit::new(env, steps))
    }

    /// Puts each environment in a [`FrameStack`].
    #[must_use]
    pub fn frame_stack(&self, depth: usize) -> Self {
        self.wrap(move |env| FrameStack::new(env, depth))
    }

    /// Leaves out the environments' [masks](Env::action_mask).
    #[must_use]
    pub fn without_masks(&self) -> Self {
        let inner = self.clone();
        let make = move || {
            let mut env = inner.make()?;
            env.ignores_masks = true;
            Ok(env)
        };
        Self { make: Arc::new(make), ..self.clone() }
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
        let (mut env, mut frames) = (self.make()?, Vec::new());
        let (mut seen, mut outcome) = (Vec::new(), Outcome::Running);
        env.reset_into(key.fresh(), &mut seen)?;
        loop {
            frames
                .push(env.render().ok_or("it cannot draw itself, since it has no `Env::render`")?);
            if outcome != Outcome::Running || frames.len() > steps {
                return Ok(frames);
            }
            env.mask_into(outcome, &mut seen)?;
            let observations = Observations::unpack(&env.observations, &seen, 1);
            let action = act(&observations, &Array::from([frames.len() == 1]));
            seen.clear();
            outcome = env.step_into(action.as_bytes(), key.fresh(), &mut seen)?.outcome;
        }
    }

    fn wrap<E: Env + 'static>(&self, wrap: impl Fn(AnyEnv) -> E + Send + Sync + 'static) -> Self {
        let inner = self.clone();
        Self { make: Self::new(move || Ok(wrap(inner.make()?))).make, ..self.clone() }
    }

    pub(crate) fn make(&self) -> Result<AnyEnv, EnvError> {
        (self.make)()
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

impl fmt::Debug for EnvFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EnvFactory")
    }
}
