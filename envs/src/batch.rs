//! Environments that can only step all at once.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use keyfold_array::Key;
use serde::{Deserialize, Serialize};

use crate::{AnyEnv, AnyPoint, Env, EnvError, Frame, GoalRule, Interface, Space, Step};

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

    /// As [`Env::goal_rule`].
    fn goal_rule(&self) -> Option<GoalRule> {
        None
    }

    /// As [`Env::stacked_frames`].
    fn stacked_frames(&self) -> usize {
        1
    }

    /// As [`Env::render`].
    fn render(&self, _env: usize) -> Option<Frame> {
        None
    }

    /// Whether its latest reset left the task's own episode running, as after a lost life. The
    /// learner then sees two episodes, and the score counts one.
    fn continues_episode(&self, _env: usize) -> bool {
        false
    }

    /// How its own points differ from those of its spaces, for a policy to record.
    fn interface(&self) -> Option<Interface> {
        None
    }

    /// What it can keep of its state.
    fn save(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        Ok(None)
    }

    /// The same after one of its environments has failed, when no episode can go on.
    fn save_after_failure(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.save()
    }

    /// Goes back to what [`Self::save`] gave, and returns whether the episodes that were under way
    /// go on. If not, each environment is reset next.
    fn restore(&mut self, _saved: &SavedBatch) -> Result<bool, EnvError> {
        Ok(false)
    }

    /// The names of any state that the latest [`Self::restore`] could not bring back, although the
    /// episodes go on. The run is then not exact.
    fn unrestored(&self) -> Vec<String> {
        Vec::new()
    }

    /// What the user should know about its environments, in sentences. A run asks now and then, and
    /// passes each on once.
    fn notes(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Becomes as it was when it was made, so that it can be used again, or returns that it cannot.
    fn rewind(&mut self) -> Result<bool, EnvError> {
        Ok(false)
    }
}

/// The state of a [`BatchEnv`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedBatch {
    /// In any encoding.
    pub state: String,
    /// Whether the episodes under way can go on, or only what outlives them is kept.
    pub has_episodes: bool,
}

/// The batch that a factory is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BatchSpec {
    /// The number of environments.
    pub num_envs: usize,
    /// Whether they will be asked to render.
    pub is_filmed: bool,
    /// Below 2^30, for a simulator that is seeded only as it is made.
    pub seed: u32,
}

impl BatchSpec {
    pub(crate) fn new(num_envs: usize, key: &Key) -> Self {
        Self { num_envs, is_filmed: false, seed: key.to_words()[0] >> 2 }
    }
}

/// A batch, with the results of its last step that have not been handed on yet.
pub(crate) struct Shared {
    pub batch: Box<dyn BatchEnv>,
    results: Vec<Option<Step<AnyPoint>>>,
    /// Whether its episodes are in what it last saved, so that wrappers can add their own state.
    pub is_saved: bool,
}

impl Shared {
    /// Each of the environments as one of its own, so that wrappers and runners take them as any
    /// other. A runner has to [`Self::step`] the batch before it steps them.
    pub fn split(batch: impl BatchEnv + 'static, count: usize) -> Result<Vec<AnyEnv>, EnvError> {
        let (interface, results) = (batch.interface().map(Arc::new), vec![None; count]);
        let shared =
            Rc::new(RefCell::new(Self { batch: Box::new(batch), results, is_saved: false }));
        let member = |index| {
            let seat = Seat { shared: shared.clone(), index };
            let mut env = AnyEnv::new(seat.clone())?;
            (env.seat, env.interface) = (Some(seat), interface.clone().or(env.interface.take()));
            Ok(env)
        };
        (0..count).map(member).collect()
    }

    pub fn step(&mut self, actions: &[u8]) -> Result<(), EnvError> {
        self.is_saved = false;
        let (steps, count) = (self.batch.step(actions)?, self.results.len());
        if steps.len() != count {
            return Err(format!("a batch of {count} gave {} steps", steps.len()).into());
        }
        self.results = steps.into_iter().map(Some).collect();
        Ok(())
    }
}

/// One environment of a batch.
#[derive(Clone)]
pub(crate) struct Seat {
    pub shared: Rc<RefCell<Shared>>,
    index: usize,
}

impl Seat {
    pub fn continues_episode(&self) -> bool {
        self.shared.borrow().batch.continues_episode(self.index)
    }
}

impl Env for Seat {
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

    fn goal_rule(&self) -> Option<GoalRule> {
        self.shared.borrow().batch.goal_rule()
    }

    fn stacked_frames(&self) -> usize {
        self.shared.borrow().batch.stacked_frames()
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.shared.borrow().is_saved.then(Vec::new)
    }

    fn restore(&mut self, _: &[u8]) -> Result<(), EnvError> {
        Ok(())
    }

    fn render(&self) -> Option<Frame> {
        self.shared.borrow().batch.render(self.index)
    }
}
