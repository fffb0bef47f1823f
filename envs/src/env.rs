use std::borrow::Cow;

use bytemuck::Pod;
use keyfold_array::Key;

use crate::{Frame, GoalRule, Point, Space};

/// Whatever went wrong inside an environment. Any error or string converts with `?` or
/// `into`.
pub type EnvError = Box<dyn std::error::Error + Send + Sync>;

/// A task that an agent acts in.
///
/// An environment needs no `Clone`, `Send` or serde, so it can wrap a simulator. Take all
/// randomness from the keys, and a run will repeat exactly.
///
/// ```
/// use keyfold_envs::array::Key;
/// use keyfold_envs::{Env, EnvError, Outcome, Space, Step};
///
/// /// Pays for saying whether a number is positive.
/// struct Sign(f32);
///
/// impl Env for Sign {
///     type Observation = [f32; 1];
///     type Action = usize;
///
///     fn observation_space(&self) -> Space {
///         Space::bounded([-1.0], [1.0])
///     }
///
///     fn action_space(&self) -> Space {
///         Space::Discrete(2)
///     }
///
///     fn reset(&mut self, key: Key) -> Result<[f32; 1], EnvError> {
///         self.0 = key.into_rng().uniform(-1.0, 1.0);
///         Ok([self.0])
///     }
///
///     fn step(&mut self, action: usize, _: Key) -> Result<Step<[f32; 1]>, EnvError> {
///         let is_right = (action == 1) == (self.0 > 0.0);
///         Ok(Step::new([self.0], f32::from(is_right), Outcome::Terminated))
///     }
/// }
/// ```
pub trait Env {
    /// What the agent sees: a point of [`Self::observation_space`].
    type Observation: Point;
    /// What the agent does: a point of [`Self::action_space`].
    type Action: Point;

    /// The observations that can occur.
    fn observation_space(&self) -> Space;

    /// The actions that can be taken.
    fn action_space(&self) -> Space;

    /// Starts an episode, and returns its first observation.
    fn reset(&mut self, key: Key) -> Result<Self::Observation, EnvError>;

    /// Takes one action. After a step that ends the episode, `reset` comes next.
    fn step(&mut self, action: Self::Action, key: Key)
    -> Result<Step<Self::Observation>, EnvError>;

    /// Which actions are allowed now, if an action can ever be illegal: a flag for each of the
    /// action space's [choices](Space::choices). The runner asks after every reset and step. The
    /// mask must allow an action unless the episode has ended.
    fn action_mask(&self) -> Option<Vec<bool>> {
        None
    }

    /// The number of steps after which an episode is truncated, if any. An evaluation then needs
    /// no limit of its own.
    fn max_episode_steps(&self) -> Option<u64> {
        None
    }

    /// What a step would have earned with another goal, if the observations are a dictionary with
    /// an `achieved_goal` and a `desired_goal`. Hindsight replay needs it.
    fn goal_rule(&self) -> Option<GoalRule> {
        None
    }

    /// How many frames each image stacks, along its channels. Buffers and rollouts
    /// then store each frame once. A wrong answer costs memory, and changes no result.
    fn stacked_frames(&self) -> usize {
        1
    }

    /// Everything that changes, in any encoding, if it can be saved. A run then resumes exactly.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// Restores what [`Self::save`] returned, here or in another environment of the same factory.
    fn restore(&mut self, _saved: &[u8]) -> Result<(), EnvError> {
        Err("it has no `restore` to go with its `save`".into())
    }

    /// A picture of the current state, if the environment can render.
    fn render(&self) -> Option<Frame> {
        None
    }
}

pub(crate) fn to_bytes(state: &impl Pod) -> Vec<u8> {
    bytemuck::bytes_of(state).to_vec()
}

pub(crate) fn from_bytes<T: Pod>(saved: &[u8]) -> Result<T, EnvError> {
    let wrong = |_| format!("the saved state has {} bytes, not {}", saved.len(), size_of::<T>());
    Ok(bytemuck::try_pod_read_unaligned(saved).map_err(wrong)?)
}

/// Whether an episode continues after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The episode continues.
    Running,
    /// The episode reached an end of the task itself, after which nothing more is earned.
    Terminated,
    /// The episode was cut off, as by a time limit. The final observation still has a value.
    Truncated,
}

impl Outcome {
    /// From Gymnasium's two flags. If both are set, the episode has terminated.
    pub fn from_flags(terminated: bool, truncated: bool) -> Self {
        match (terminated, truncated) {
            (true, _) => Self::Terminated,
            (false, true) => Self::Truncated,
            (false, false) => Self::Running,
        }
    }
}

/// What an action led to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step<O> {
    /// The next observation, which is the final observation if the episode has ended.
    pub observation: O,
    /// What the action earned.
    pub reward: f32,
    /// Whether the episode continues.
    pub outcome: Outcome,
    /// Named values for the run's log.
    pub metrics: Vec<(Cow<'static, str>, f64)>,
    /// What the task itself paid, if `reward` has been clipped or shaped for the learner.
    pub task_reward: Option<f32>,
    /// Whether the task's goal is met, if the task has a goal.
    pub is_success: Option<bool>,
}

impl<O> Step<O> {
    /// A step with no metrics.
    pub fn new(observation: O, reward: f32, outcome: Outcome) -> Self {
        Self { observation, reward, outcome, metrics: vec![], task_reward: None, is_success: None }
    }

    /// Adds a value to the run's log, which shows each name's mean since its last line.
    ///
    /// ```
    /// # use keyfold_envs::{Outcome, Step};
    /// let step = Step::new([0.0], 1.0, Outcome::Terminated).with_metric("distance", 0.5);
    /// assert_eq!(step.metrics.len(), 1);
    /// ```
    #[must_use]
    pub fn with_metric(mut self, name: impl Into<Cow<'static, str>>, value: f64) -> Self {
        self.metrics.push((name.into(), value));
        self
    }

    /// Says whether the goal is met. The success rate counts an episode's latest report.
    ///
    /// ```
    /// # use keyfold_envs::{Outcome, Step};
    /// assert_eq!(Step::new(0, 1.0, Outcome::Terminated).with_success(true).is_success, Some(true));
    /// ```
    #[must_use]
    pub fn with_success(self, is_success: bool) -> Self {
        Self { is_success: Some(is_success), ..self }
    }

    /// Gives the learner `reward` instead, while the score still counts the task's own reward.
    ///
    /// ```
    /// # use keyfold_envs::{Outcome, Step};
    /// let step = Step::new(0, 5.0, Outcome::Running).shaped(1.0);
    /// assert_eq!((step.reward, step.task_reward), (1.0, Some(5.0)));
    /// ```
    #[must_use]
    pub fn shaped(self, reward: f32) -> Self {
        Self { reward, task_reward: self.task_reward.or(Some(self.reward)), ..self }
    }

    pub(crate) fn with_observation<P>(self, observation: P) -> Step<P> {
        let Self { reward, outcome, metrics, task_reward, is_success, .. } = self;
        Step { observation, reward, outcome, metrics, task_reward, is_success }
    }
}
