//! Making environments without knowing their type.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use keyfold_array::{Array, Key};

use crate::point::{Raw, decode, encode};
use crate::{Env, EnvError, Frame, FrameStack, Outcome, Space, Step, TimeLimit};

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
/// assert_eq!(envs.observations().shape(), [3, 4]);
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
        let erased = move || {
            let env = make()?;
            let (observations, actions) = (env.observation_space(), env.action_space());
            Ok(AnyEnv { observations, actions, env: Box::new(env) })
        };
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

    /// A picture of each state of one episode, of at most `steps` steps. `act` maps observations
    /// `[1, ...]` to actions. It is an error if the environment cannot draw.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let frames = EnvFactory::new(|| Ok(Pendulum::v1())).film(Key::new(0), 10, |_| Array::zeros([1, 1]))?;
    /// assert_eq!(frames.len(), 11);
    /// # Ok::<(), EnvError>(())
    /// ```
    pub fn film(
        &self,
        mut key: Key,
        steps: usize,
        mut act: impl FnMut(&Array) -> Array,
    ) -> Result<Vec<Frame>, EnvError> {
        let (mut env, mut frames) = (self.make()?, Vec::new());
        let (shape, dtype) = ([&[1], env.observations.shape()].concat(), env.observations.dtype());
        let (mut seen, mut outcome) = (env.reset(key.fresh())?, Outcome::Running);
        loop {
            frames
                .push(env.render().ok_or("it cannot draw itself, since it has no `Env::render`")?);
            if outcome != Outcome::Running || frames.len() > steps {
                return Ok(frames);
            }
            let action = act(&Array::from_bytes(&seen.0, &shape, dtype));
            Step { observation: seen, outcome, .. } =
                env.step(Raw(action.as_bytes().to_vec()), key.fresh())?;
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

/// An environment whose points are bytes, with its spaces.
pub(crate) struct AnyEnv {
    pub observations: Space,
    pub actions: Space,
    env: Box<dyn Erased>,
}

impl AnyEnv {
    /// Resets, and appends the observation to `seen`.
    pub fn reset_into(&mut self, key: Key, seen: &mut Vec<u8>) -> Result<(), EnvError> {
        self.env.reset_into(key, &self.observations, seen)
    }

    /// Steps, and appends the observation to `seen`.
    #[inline]
    pub fn step_into(
        &mut self,
        action: &[u8],
        key: Key,
        seen: &mut Vec<u8>,
    ) -> Result<Step<()>, EnvError> {
        let step = self.env.step_into(action, key, [&self.observations, &self.actions], seen)?;
        match step.reward.is_finite() {
            true => Ok(step),
            false => Err(format!("the reward is {}", step.reward).into()),
        }
    }

    pub fn random_action(&self, key: Key) -> Raw {
        Raw(self.actions.sample(key, 1).as_bytes().to_vec())
    }
}

impl Env for AnyEnv {
    type Observation = Raw;
    type Action = Raw;

    fn observation_space(&self) -> Space {
        self.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.actions.clone()
    }

    fn reset(&mut self, key: Key) -> Result<Raw, EnvError> {
        let mut seen = Vec::new();
        self.reset_into(key, &mut seen).map(|()| Raw(seen))
    }

    fn step(&mut self, action: Raw, key: Key) -> Result<Step<Raw>, EnvError> {
        let mut seen = Vec::new();
        Ok(self.step_into(&action.0, key, &mut seen)?.replace(Raw(seen)).1)
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.env.save_erased()
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.env.restore_erased(saved)
    }

    fn render(&self) -> Option<Frame> {
        self.env.render_erased()
    }
}

/// [`Env`] without its types.
trait Erased {
    fn reset_into(&mut self, key: Key, space: &Space, seen: &mut Vec<u8>) -> Result<(), EnvError>;

    fn step_into(
        &mut self,
        action: &[u8],
        key: Key,
        spaces: [&Space; 2],
        seen: &mut Vec<u8>,
    ) -> Result<Step<()>, EnvError>;

    fn save_erased(&self) -> Option<Vec<u8>>;

    fn restore_erased(&mut self, saved: &[u8]) -> Result<(), EnvError>;

    fn render_erased(&self) -> Option<Frame>;
}

impl<E: Env> Erased for E {
    fn reset_into(&mut self, key: Key, space: &Space, seen: &mut Vec<u8>) -> Result<(), EnvError> {
        encode(&self.reset(key)?, space, seen)
    }

    fn step_into(
        &mut self,
        action: &[u8],
        key: Key,
        [observations, actions]: [&Space; 2],
        seen: &mut Vec<u8>,
    ) -> Result<Step<()>, EnvError> {
        let (observation, step) = self.step(decode(actions, action)?, key)?.replace(());
        encode(&observation, observations, seen).map(|()| step)
    }

    fn save_erased(&self) -> Option<Vec<u8>> {
        self.save()
    }

    fn restore_erased(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.restore(saved)
    }

    fn render_erased(&self) -> Option<Frame> {
        self.render()
    }
}
