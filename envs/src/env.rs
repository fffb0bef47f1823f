use std::borrow::Cow;

use bytemuck::Pod;
use keyfold_array::Key;

use crate::{Frame, GoalRule, Point, Space};

/// Whatever went wrong inside an environment. Any error or string converts to it with `?` or
/// `into`.
pub type EnvError = Box<dyn std::error::Error + Send + Sync>;

/// A task that an agent acts in.
///
/// It needs no `Clone`, `Send` or serde, so it can wrap a simulator. Take all randomness from the
/// keys, and a run will repeat exactly.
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

    /// Which actions are allowed now, if some are ever not: a flag for each of the action space's
    /// [choices](Space::choices). It is asked after every reset and step, and must allow an action
    /// unless the episode has ended.
    fn action_mask(&self) -> Option<Vec<bool>> {
        None
    }

    /// The steps at which it cuts an episode off, if it has a time limit. An evaluation then needs
    /// no limit of its own.
    fn max_episode_steps(&self) -> Option<u64> {
        None
    }

    /// What a step would have earned with another goal, if its observations are a dictionary with
    /// an `achieved_goal` and a `desired_goal`. Hindsight replay needs it.
    fn goal_rule(&self) -> Option<GoalRule> {
        None
    }

    /// How many of its latest frames each image shows, along its channels. Buffers and rollouts
    /// then store each frame once. A wrong answer costs memory, and changes no result.
    fn stacked_frames(&self) -> usize {
        1
    }

    /// All that changes, in any encoding, if it can be saved. A run then resumes exactly.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// Goes back to what [`Self::save`] gave, in this environment or another from its factory.
    fn restore(&mut self, _saved: &[u8]) -> Result<(), EnvError> {
        Err("it has no `restore` to go with its `save`".into())
    }

    /// A picture of the present state, if it can draw one.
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

/// Whether an episode goes on after a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It does.
    Running,
    /// It reached an end of the task itself, after which nothing more is earned.
    Terminated,
    /// It was cut off, as by a time limit. The last observation still has a value.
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
    /// The next observation, which is the episode's final one if that has ended.
    pub observation: O,
    /// What the action earned.
    pub reward: f32,
    /// Whether the episode goes on.
    pub outcome: Outcome,
    /// Named values for the run's log.
    pub metrics: Vec<(Cow<'static, str>, f64)>,
    /// What the task itself paid, if `reward` has been clipped or shaped for the learner.
    pub task_reward: Option<f32>,
    /// Whether the task's goal is met, if it has one.
    pub is_success: Option<bool>,
}

impl<O> Step<O> {
    /// A step with no metrics.
    pub fn new(observation: O, reward: f32, outcome: Outcome) -> Self {
        let (metrics, task_reward, is_success) = Default::default();
        Self { observation, reward, outcome, metrics, task_reward, is_success }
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

    /// Says whether the goal is met. An episode's last word on it counts for the success rate.
    ///
    /// ```
    /// # use keyfold_envs::{Outcome, Step};
    /// assert_eq!(Step::new(0, 1.0, Outcome::Terminated).with_success(true).is_success, Some(true));
    /// ```
    #[must_use]
    pub fn with_success(self, is_success: bool) -> Self {
        Self { is_success: Some(is_success), ..self }
    }

    /// Gives the learner `reward` instead, while scores go on counting the task's own.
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

    /// The observation, and the step with another in its place.
    #[inline]
    pub(crate) fn replace<P>(self, observation: P) -> (O, Step<P>) {
        let Self { observation: own, reward, outcome, metrics, task_reward, is_success } = self;
        (own, Step { observation, reward, outcome, metrics, task_reward, is_success })
    }
}
