//! Environments that can only step all at once.

use std::cell::RefCell;
use std::rc::Rc;

use keyfold_array::Key;

use crate::{AnyEnv, AnyPoint, Env, EnvError, Frame, Space, Step};

/// Several environments behind one call, as a simulator or another language may offer them.
/// [`EnvFactory::batched`](crate::EnvFactory::batched) has an example.
///
/// The methods are those of [`Env`], with an environment's index. It has no key at each step, so
/// take an episode's randomness from the key of its reset.
pub trait BatchEnv {
    /// One environment's observations.
    fn observation_space(&self) -> Space;

    /// One environment's actions.
    fn action_space(&self) -> Space;

    /// Starts an episode in one environment, and leaves the others alone.
    fn reset(&mut self, env: usize, key: Key) -> Result<AnyPoint, EnvError>;

    /// Takes an action in each environment: `actions` are the bytes of one after another. An error
    /// that is a [`VecEnvError`](crate::VecEnvError) says which of them failed.
    fn step(&mut self, actions: &[u8]) -> Result<Vec<Step<AnyPoint>>, EnvError>;

    /// As [`Env::action_mask`].
    fn action_mask(&self, _env: usize) -> Option<Vec<bool>> {
        None
    }

    /// As [`Env::max_episode_steps`].
    fn max_episode_steps(&self) -> Option<u64> {
        None
    }

    /// As [`Env::render`].
    fn render(&self, _env: usize) -> Option<Frame> {
        None
    }
}

/// The batch that a factory is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BatchSpec {
    /// The number of environments.
    pub num_envs: usize,
    /// Whether they will be asked to render.
    pub is_filmed: bool,
}

/// A batch, with the results of its last step that have not been handed on yet.
pub(crate) struct Shared {
    batch: Box<dyn BatchEnv>,
    results: Vec<Option<Step<AnyPoint>>>,
}

impl Shared {
    /// Each of the environments as one of its own, so that wrappers and runners take them as any
    /// other. The first holds the batch, for the runner to [`Self::step`] before it steps them.
    pub fn split(batch: impl BatchEnv + 'static, count: usize) -> Result<Vec<AnyEnv>, EnvError> {
        let shared =
            Rc::new(RefCell::new(Self { batch: Box::new(batch), results: vec![None; count] }));
        let member = |index| {
            let mut env = AnyEnv::new(Member { shared: shared.clone(), index })?;
            env.batch = (index == 0).then(|| shared.clone());
            Ok(env)
        };
        (0..count).map(member).collect()
    }

    pub fn step(&mut self, actions: &[u8]) -> Result<(), EnvError> {
        let (steps, count) = (self.batch.step(actions)?, self.results.len());
        if steps.len() != count {
            return Err(format!("a batch of {count} gave {} steps", steps.len()).into());
        }
        self.results = steps.into_iter().map(Some).collect();
        Ok(())
    }
}

struct Member {
    shared: Rc<RefCell<Shared>>,
    index: usize,
}

impl Env for Member {
    type Observation = AnyPoint;
    type Action = AnyPoint;

    fn observation_space(&self) -> Space {
        self.shared.borrow().batch.observation_space()
    }

    fn action_space(&self) -> Space {
        self.shared.borrow().batch.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        self.shared.borrow_mut().batch.reset(self.index, key)
    }

    fn step(&mut self, action: AnyPoint, _: Key) -> Result<Step<AnyPoint>, EnvError> {
        let mut shared = self.shared.borrow_mut();
        // A batch of one needs no runner.
        if let [None] = shared.results[..] {
            shared.step(&action.0)?;
        }
        Ok(shared.results[self.index].take().expect("the runner steps the batch first"))
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        self.shared.borrow().batch.action_mask(self.index)
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.shared.borrow().batch.max_episode_steps()
    }

    fn render(&self) -> Option<Frame> {
        self.shared.borrow().batch.render(self.index)
    }
}
