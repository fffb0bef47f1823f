//! The interface that a runner steps: a batch of environments that writes into its buffers.

mod buffers;
mod list;
mod wrapped;

use std::sync::Arc;

use keyfold_array::Key;
use serde::{Deserialize, Serialize};

pub use self::buffers::StepBuffers;
pub(crate) use self::buffers::{Metrics, Report, Rows};
pub(crate) use self::list::EnvList;
pub(crate) use self::wrapped::{WrappedBatch, Wrapper, catch_panic};
use crate::{Agents, AnyPoint, EnvError, Frame, GoalRule, Interface, Space, Step};

/// Several environments behind one call, as a simulator or another language may offer them.
///
/// Implement one of two pairs of methods. [`reset`](Self::reset) and [`step`](Self::step) return
/// their results, as [`EnvFactory::batched`](crate::EnvFactory::batched) shows.
/// [`reset_into`](Self::reset_into) and [`step_into`](Self::step_into) write their results into the
/// runner's [`StepBuffers`], so they need not allocate. The runner calls only the second pair.
///
/// The other methods are those of [`Env`](crate::Env), with an environment's index.
pub trait BatchEnv {
    /// One environment's observations.
    fn observation_space(&self) -> Space;

    /// One environment's actions.
    fn action_space(&self) -> Space;

    /// The agents, if each environment has several. The two spaces are then
    /// [the joint ones](Agents::observation_space), and a [`JointRow`](crate::JointRow) makes each result.
    fn agents(&self) -> Option<Arc<Agents>> {
        None
    }

    /// Starts an episode in one environment, and leaves the others alone.
    fn reset(&mut self, _env: usize, _key: Key) -> Result<AnyPoint, EnvError> {
        Err("a `BatchEnv` must implement `reset` or `reset_into`".into())
    }

    /// Takes an action in each environment. `actions` holds the bytes of `[N, ...]`. This method
    /// gets no key, so take an episode's randomness from the key of its reset.
    ///
    /// Return a [`VecEnvError`](crate::VecEnvError) to say which environment failed.
    fn step(&mut self, _actions: &[u8]) -> Result<Vec<Step<AnyPoint>>, EnvError> {
        Err("a `BatchEnv` must implement `step` or `step_into`".into())
    }

    /// As [`Self::reset`], with the result given to [`StepBuffers::write_reset`].
    fn reset_into(&mut self, env: usize, key: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
        let observation = self.reset(env, key)?;
        out.write_reset(&observation, self.action_mask(env).as_deref())
    }

    /// As [`Self::step`], with the results given to [`StepBuffers::write_step`] in order. `keys`
    /// holds the [words](Key::from_words) of each environment's key for this step.
    ///
    /// A plain error counts as the failure of the first environment that has not been written.
    fn step_into(
        &mut self,
        actions: &[u8],
        _keys: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        let mut steps = self.step(actions)?.into_iter().enumerate();
        steps.try_for_each(|(env, step)| out.write_step(step, self.action_mask(env).as_deref()))
    }

    /// As [`Env::action_mask`](crate::Env::action_mask), for a batch that returns its results.
    fn action_mask(&self, _env: usize) -> Option<Vec<bool>> {
        None
    }

    /// As [`Env::max_episode_steps`](crate::Env::max_episode_steps).
    fn max_episode_steps(&self) -> Option<u64> {
        None
    }

    /// As [`Env::goal_rule`](crate::Env::goal_rule).
    fn goal_rule(&self) -> Option<GoalRule> {
        None
    }

    /// As [`Env::stacked_frames`](crate::Env::stacked_frames).
    fn stacked_frames(&self) -> usize {
        1
    }

    /// As [`Env::render`](crate::Env::render).
    fn render(&self, _env: usize) -> Option<Frame> {
        None
    }

    /// Whether the environment's latest reset left the task's own episode running, as after a lost
    /// life. The learner then sees two episodes, and the score counts one.
    fn continues_episode(&self, _env: usize) -> bool {
        false
    }

    /// How the simulator's own observations and actions differ from the spaces. A policy records it.
    fn interface(&self) -> Option<Interface> {
        None
    }

    /// As [`Env::save`](crate::Env::save), for a batch that saves each environment separately.
    fn save_env(&self, _env: usize) -> Option<Vec<u8>> {
        None
    }

    /// Restores what [`Self::save_env`] returned.
    fn restore_env(&mut self, _env: usize, _saved: &[u8]) -> Result<(), EnvError> {
        Ok(())
    }

    /// The state of all the environments, as far as the batch can save it.
    fn save(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        Ok(None)
    }

    /// As [`Self::save`] after an environment has failed, when no episode can continue.
    fn save_after_failure(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.save()
    }

    /// Restores what [`Self::save`] returned, and returns whether the saved episodes continue. If
    /// they do not, the runner resets each environment next.
    fn restore(&mut self, _saved: &SavedBatch) -> Result<bool, EnvError> {
        Ok(false)
    }

    /// The names of any state that the latest [`Self::restore`] could not bring back, although the
    /// episodes continue. The run is then not exact.
    fn unrestored(&self) -> Vec<String> {
        Vec::new()
    }

    /// What the user should know about the environments, in sentences. A run asks regularly, and
    /// shows each note once.
    fn notes(&mut self) -> Vec<String> {
        Vec::new()
    }

    /// Returns the batch to the state it was made in, so that it can be reused. The result says
    /// whether that was possible.
    fn rewind(&mut self) -> Result<bool, EnvError> {
        Ok(false)
    }
}

/// The state of a [`BatchEnv`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedBatch {
    /// The state, in any encoding.
    pub state: String,
    /// Whether the current episodes can continue. If not, `state` holds only what outlives them.
    pub has_episodes: bool,
}

/// The batch that a factory is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BatchSpec {
    /// The number of environments.
    pub num_envs: usize,
    /// Whether the environments will be asked to render.
    pub is_filmed: bool,
    /// A seed below 2^30, for a simulator that is seeded only when it is made.
    pub seed: u32,
    /// How many threads the batch may use for its steps, as [`EnvFactory::with_threads`] allows.
    ///
    /// [`EnvFactory::with_threads`]: crate::EnvFactory::with_threads
    pub threads: usize,
    /// Whether the batch is for training, and is no spare.
    pub(crate) is_for_training: bool,
}

impl BatchSpec {
    pub(crate) fn new(num_envs: usize, key: &Key) -> Self {
        Self {
            num_envs,
            is_filmed: false,
            seed: key.to_words()[0] >> 2,
            threads: 1,
            is_for_training: false,
        }
    }
}
