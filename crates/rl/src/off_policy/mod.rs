//! Learning from stored steps. [`OffPolicy`] acts by an [`Exploration`], gives the steps to a
//! [`Source`], and hands the source's batches to a [`Learner`].

mod array_source;
mod audit;
mod burst;
mod collector;
mod compiled;
mod config;
mod critics;
mod driver;
mod exploration;
mod hindsight;
mod learner;
mod offline;
mod schedule;
mod source;
mod state;

use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_envs::VecEnv;

use self::array_source::ArraySource;
use self::compiled::CompiledRun;
pub use self::config::OffPolicyConfig;
pub use self::critics::Critics;
use self::driver::Driver;
pub use self::exploration::{AddedNoise, EpsilonGreedy, Exploration, Sampling, Turn};
pub use self::hindsight::{GoalStrategy, Hindsight, HindsightConfig};
pub use self::learner::{Batch, Learner, Update, Updated};
pub use self::source::{History, Replay, Source, Transitions};
pub use self::state::State;
use crate::normalize::Normalizer;
use crate::replay::SequenceConfig;
use crate::transfer;
use crate::{
    Algorithm, CompiledSteps, Fault, Metrics, Networks, Policy, SettingError, Stepped, Task,
    TrainError,
};

/// The name of the metric for a batch's mean Q-value. A learner gives the value in normalised
/// rewards, and the driver logs it in the environment's units.
pub const Q_VALUE: &str = "train/q_value";

type NewSource = Box<dyn Fn(&OffPolicyConfig, &Task) -> Result<Box<dyn Source>, TrainError>>;

/// The driver of an off-policy algorithm.
pub struct OffPolicy<L: Learner> {
    driver: Rc<Driver<L>>,
    mode: Mode<L>,
    new_source: NewSource,
}

/// How an iteration is taken.
enum Mode<L: Learner> {
    /// The host takes each step.
    Host,
    /// The environments are array code, and an iteration is one function.
    Compiled(CompiledRun<L>),
    /// The agent never acts, and a step of the run is an update.
    Offline,
}

impl<L: Learner> std::fmt::Debug for OffPolicy<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OffPolicy").field("config", &self.driver.config).finish_non_exhaustive()
    }
}

impl<L: Learner> OffPolicy<L> {
    /// An algorithm that acts and keeps a [`Replay`], or [`Hindsight`]. It checks `config` against
    /// `task`, whose actions must be discrete or bounded.
    pub fn new(config: &OffPolicyConfig, task: &Task, learner: L) -> Result<Self, SettingError> {
        config.check(task)?;
        if !learner.learns_from_sequences() {
            task.require_no_memory()?;
            if config.sequences != SequenceConfig::default() {
                let problem =
                    "has no effect, since this algorithm takes no recurrent network; leave it out";
                return Err(SettingError::new("sequences", problem));
            }
        }
        SettingError::check("target_every", learner.target_every().unwrap_or(1), 1..=u64::MAX / 2)?;
        SettingError::check("delay", learner.delay().unwrap_or(1), 1..=1 << 20)?;
        let driver = Rc::new(Driver::new(config, task, learner)?);
        Ok(Self {
            mode: CompiledRun::new(&driver)?.map_or(Mode::Host, Mode::Compiled),
            driver,
            new_source: Box::new(|config, task| match config.hindsight {
                Some(_) => Ok(Box::new(Hindsight::new(config, task)?)),
                None => Ok(Box::new(Replay::new(config, task)?)),
            }),
        })
    }

    /// Takes batches from the source that `new_source` makes at the start of a run.
    ///
    /// ```
    /// # use keyfold_rl::{*, array::prelude::*, envs::*, off_policy::*, replay::Transition};
    /// /// Only ever the latest steps.
    /// #[derive(Tree)]
    /// struct Latest(Transition<Observations>);
    ///
    /// impl Source for Latest {
    ///     fn add(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
    ///         Ok(self.0 = steps.clone())
    ///     }
    ///
    ///     fn can_sample(&self, _: usize) -> bool {
    ///         true
    ///     }
    ///
    ///     fn sample(&mut self, _: Key, _: usize, _: f64) -> Result<Transitions, TrainError> {
    ///         let weights = self.0.reward.ones_like();
    ///         let discounts = where_(&self.0.terminated, 0, 0.99 * &weights);
    ///         Ok(Transitions { steps: self.0.clone(), discounts, weights })
    ///     }
    /// }
    ///
    /// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 4, Key::new(0))?;
    /// let dqn = DqnConfig::default().build(&Task::of(&envs, &Setup::new(2000, 4))?)?;
    /// let dqn = dqn.with_source(|_, task| {
    ///     Ok(Latest(tree::stack(&vec![Transition::like(task.blank_observation(), 0.into()); 4])))
    /// });
    /// assert!(dqn.step(dqn.init(Key::new(1))?, &mut envs).is_ok());
    /// # Ok::<(), TrainError>(())
    /// ```
    #[must_use]
    pub fn with_source<S: Source>(
        self,
        new_source: impl Fn(&OffPolicyConfig, &Task) -> Result<S, TrainError> + 'static,
    ) -> Self {
        Self {
            new_source: Box::new(move |config, task| Ok(Box::new(new_source(config, task)?))),
            mode: if self.is_offline() { Mode::Offline } else { Mode::Host },
            ..self
        }
    }

    /// Makes `count` updates, when the run has taken `steps`, and gives the means of their metrics.
    /// They are one compiled call, unless the source has priorities or their batches pass 64 MiB.
    pub fn learn(
        &self,
        state: State<L>,
        count: u64,
        steps: u64,
    ) -> Result<(State<L>, Metrics), TrainError> {
        self.driver.learn(state, count, steps)
    }

    fn is_offline(&self) -> bool {
        matches!(self.mode, Mode::Offline)
    }
}

impl<L: Learner> Algorithm for OffPolicy<L> {
    type State = State<L>;

    fn init(&self, key: Key) -> Result<State<L>, TrainError> {
        let Driver { learner, config, task, .. } = &*self.driver;
        let [agent_key, key] = key.split();
        let (agent, exploration) = learner.init(agent_key, task);
        let scales_single_rewards = task.setup.normalize.is_auto() && !learner.wants_unit_values();
        let normalizer = match learner.value_limit() {
            Some(limit) => Normalizer::new(task, config.gamma).with_value_limit(limit),
            None => Normalizer::new(task, if scales_single_rewards { 0.0 } else { config.gamma }),
        };
        let source: Box<dyn Source> = match self.mode {
            Mode::Compiled(_) => Box::new(ArraySource::empty(config, task)),
            _ => (self.new_source)(config, task)?,
        };
        let first_state = |Networks { shared, actor, .. }| {
            actor.network.first_state_after(&shared, &[task.setup.num_envs])
        };
        let is_recurrent = task.setup.network.is_recurrent();
        let mut state = State {
            actor_state: is_recurrent.then(|| learner.networks(&agent, task)).and_then(first_state),
            agent,
            exploration,
            source,
            normalizer,
            key,
            updates: 0,
            has_dataset: false,
            arrays: None,
        };
        if let Mode::Compiled(compiled) = &self.mode {
            compiled.start(&mut state);
        }
        Ok(state)
    }

    fn step(&self, mut state: State<L>, envs: &mut VecEnv) -> Stepped<State<L>> {
        self.take_in_dataset(&mut state)?;
        match &self.mode {
            Mode::Host => self.driver.iterate(state, envs),
            Mode::Compiled(compiled) => Ok(compiled.step(state, envs)?),
            Mode::Offline => Ok(self.iterate_offline(state)?),
        }
    }

    fn steps(&self, state: &State<L>, envs: &VecEnv) -> u64 {
        if self.is_offline() { state.updates } else { envs.steps() }
    }

    fn acts(&self) -> bool {
        !self.is_offline()
    }

    fn check_updates(&self) -> Result<(), SettingError> {
        if self.is_offline() {
            Ok(())
        } else {
            self.driver.config.check_updates(self.planned_steps())
        }
    }

    fn untrained_steps(&self) -> u64 {
        let OffPolicyConfig { warmup_steps, train_every, .. } = self.driver.config;
        if self.is_offline() { 0 } else { (warmup_steps + 1).next_multiple_of(train_every) }
    }

    fn abandon_episodes(&self, state: &mut State<L>) {
        state.source.abandon_episodes();
        state.normalizer.abandon_episodes();
    }

    fn planned_steps(&self) -> u64 {
        match self.mode {
            Mode::Offline => self.driver.task.setup.total_steps,
            _ => self.driver.schedule.planned_steps,
        }
    }

    fn policy(&self, state: &State<L>) -> Policy {
        if self.compiled().is_some() {
            read_back(&[tree::leaves(&state.agent), tree::leaves(&state.normalizer)]);
        }
        state.normalizer.policy(self.driver.learner.networks(&state.agent, &self.driver.task))
    }

    fn adopt(&self, state: &mut State<L>, policy: &Policy) -> Result<(), Fault> {
        let Driver { learner, task, .. } = &*self.driver;
        let State { agent, normalizer, .. } = state;
        transfer::adopt(agent, normalizer, |agent| learner.networks(agent, task), policy)?;
        learner.sync_targets(&mut state.agent);
        Ok(())
    }

    fn compiled(&self) -> Option<&dyn CompiledSteps<State<L>>> {
        if let Mode::Compiled(compiled) = &self.mode { Some(compiled) } else { None }
    }
}
