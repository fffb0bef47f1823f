//! Learning from steps that are kept. [`OffPolicy`] acts by an [`Exploration`], gives the steps to
//! a [`Source`], and hands bursts of its batches to a [`Learner`].

mod array_source;
mod audit;
mod burst;
mod collector;
mod config;
mod critics;
mod exploration;
mod hindsight;
mod learner;
mod offline;
mod source;
mod state;
mod whole;

use std::cell::Cell;
use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_envs::VecEnv;

use self::array_source::ArraySource;
use self::burst::{Burst, Draw, Draws, Findings, Terms};
use self::collector::Collector;
pub use self::config::OffPolicyConfig;
pub use self::critics::Critics;
pub use self::exploration::{AddedNoise, EpsilonGreedy, Exploration, Sampling, Turn};
pub use self::hindsight::{GoalStrategy, Hindsight, HindsightConfig};
pub use self::learner::{Batch, Learner, Update, Updated};
pub use self::source::{Replay, Source, Transitions};
pub use self::state::State;
use self::whole::WholeRun;
use crate::normalize::Normalizer;
use crate::phases::Phase;
use crate::transfer::adopt_networks;
use crate::{
    Aborted, Algorithm, Compiled, Fault, Metrics, Networks, Policy, SettingError, Stepped, Task,
    TracedIteration, TrainError,
};

/// About how many steps make an iteration. It decides only when a run can be looked at.
const ITERATION: u64 = 100;
/// The name of the metric for a batch's mean Q-value. A learner gives it in the rewards that it
/// sees, and the driver logs it in the environment's units.
pub const Q_VALUE: &str = "train/q_value";

type NewSource = Box<dyn Fn(&OffPolicyConfig, &Task) -> Result<Box<dyn Source>, TrainError>>;
type Learn<A> = Compiled<(A, Burst), (A, Findings)>;

/// The driver of an off-policy algorithm.
pub struct OffPolicy<L: Learner> {
    /// Unless it is offline.
    collector: Option<Collector<L::Exploration>>,
    /// It takes the place of the collector and the source, if there can be one.
    whole: Option<WholeRun<L>>,
    new_source: NewSource,
    learner: Rc<L>,
    config: OffPolicyConfig,
    task: Task,
    planned_steps: u64,
    learn: Learn<L::Agent>,
    behaviour: Compiled<L::Agent, Option<Networks>>,
    /// Until that has once given none.
    has_behaviour: Cell<bool>,
    sync_targets: Compiled<L::Agent, L::Agent>,
}

impl<L: Learner> std::fmt::Debug for OffPolicy<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OffPolicy").field("config", &self.config).finish_non_exhaustive()
    }
}

impl<L: Learner> OffPolicy<L> {
    /// One that acts and keeps a [`Replay`], or [`Hindsight`]. Checks `config` against `task`, whose actions must be
    /// discrete or bounded.
    pub fn new(config: &OffPolicyConfig, task: &Task, learner: L) -> Result<Self, SettingError> {
        config.check(task)?;
        SettingError::check("target_every", learner.target_every().unwrap_or(1), 1..=u64::MAX / 2)?;
        SettingError::check("delay", learner.delay().unwrap_or(1), 1..=1 << 20)?;
        let learner = Rc::new(learner);
        let [for_bursts, for_acting, for_targets] = [(); 3].map(|()| learner.clone());
        let own_task = task.clone();
        Ok(Self {
            collector: Some(Collector::new(task, config.warmup_steps)),
            whole: WholeRun::new(&learner, config, task)?,
            new_source: Box::new(|config, task| match config.hindsight {
                Some(_) => Ok(Box::new(Hindsight::new(config, task)?)),
                None => Ok(Box::new(Replay::new(config, task)?)),
            }),
            learner,
            config: *config,
            task: task.clone(),
            planned_steps: task.setup.whole_iterations(task.setup.num_envs as u64)?,
            learn: Box::new(jit(move |(agent, burst): (_, Burst)| {
                burst.learn(&*for_bursts, agent)
            })),
            behaviour: Box::new(jit(move |agent| for_acting.behaviour(&agent, &own_task))),
            has_behaviour: true.into(),
            sync_targets: Box::new(jit(move |mut agent| {
                for_targets.sync_targets(&mut agent);
                agent
            })),
        })
    }

    /// With batches from what `new_source` makes at the start of a run.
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
            whole: None,
            ..self
        }
    }

    /// Makes `count` updates, when the run has taken `steps`, and gives the means of their metrics.
    /// They are one compiled call, unless the source has priorities or their batches pass 64 MiB.
    pub fn learn(
        &self,
        mut state: State<L>,
        count: u64,
        steps: u64,
    ) -> Result<(State<L>, Metrics), TrainError> {
        let progress = self.task.setup.progress(steps);
        let is_prioritized = state.source.is_prioritized();
        let end = state.updates + count;
        let mut parts = Vec::new();
        while state.updates < end {
            let draws = Draws::of(if is_prioritized { 1 } else { end - state.updates }, || {
                state.updates += 1;
                let is_delayed =
                    self.learner.delay().is_some_and(|delay| state.updates.is_multiple_of(delay));
                let transitions =
                    state.source.sample(state.key.fresh(), self.config.batch_size, progress)?;
                if self.config.hindsight.is_some() {
                    state.normalizer.allow_for(&transitions.steps.reward);
                }
                Ok::<_, TrainError>(Draw {
                    transitions,
                    key: state.key.fresh(),
                    is_delayed: is_delayed.into(),
                })
            })?;
            let Draws { len, delays, .. } = draws;
            let terms = Terms {
                delays: draws.delays(),
                scaling: state.normalizer.scaling(state.normalizer.encoder()),
                progress: progress.into(),
                learning_rate: self.config.learning_rate.at(progress).into(),
                wants_priorities: is_prioritized,
            };
            let findings;
            (state.agent, findings) = (self.learn)((state.agent, Burst { draws, terms }));
            read_back(&findings);

            let Findings { metrics, delayed_metrics, priorities } = findings;
            metrics.check_losses(steps)?;
            delayed_metrics.check_losses(steps)?;
            parts.extend([(metrics, len), (delayed_metrics, delays)]);
            if let Some(priorities) = priorities {
                state.source.update_priorities(priorities.as_slice())?;
            }
        }
        Ok((state, Metrics::average(&parts)))
    }

    fn acting_networks(&self, agent: &L::Agent) -> Networks {
        let behave = || (self.behaviour)(tree::map(agent, Array::clone));
        let behaviour = self.has_behaviour.get().then(behave).flatten();
        self.has_behaviour.set(behaviour.is_some());
        behaviour.unwrap_or_else(|| self.learner.networks(agent, &self.task))
    }

    fn targets_are_due(&self, before: u64, now: u64) -> bool {
        self.learner.target_every().is_some_and(|every| now / every > before / every)
    }

    /// Has any collector take steps until the agent is to change, or up to `end`, and returns how
    /// many updates are then due. `before` follows where its latest step began.
    fn updates_after_acting(
        &self,
        state: &mut State<L>,
        envs: &mut VecEnv,
        (before, end): (&mut u64, u64),
    ) -> Result<u64, TrainError> {
        let OffPolicyConfig { warmup_steps, train_every, gradient_steps, batch_size, .. } =
            self.config;
        let Some(collector) = &self.collector else {
            return Ok(gradient_steps.min(self.planned_steps.saturating_sub(state.updates)).max(1));
        };
        let bursts_by = |steps: u64| steps.max(warmup_steps) / train_every;
        let State { agent, exploration, source, normalizer, key, .. } = state;
        let mut explore = Phase::Acting.run(|| collector.bind(self.acting_networks(agent)));
        loop {
            *before = envs.steps();
            source.add(&collector.step(
                envs,
                &mut explore,
                exploration,
                normalizer,
                key.fresh(),
            )?)?;
            let now = envs.steps();
            let due = (bursts_by(now) - bursts_by(*before)) * gradient_steps;
            if due > 0 && source.can_sample(batch_size) {
                return Ok(due);
            } else if now >= end || now == self.planned_steps || self.targets_are_due(*before, now)
            {
                return Ok(0);
            }
        }
    }

    /// An iteration in which the host takes each step.
    fn iterate(&self, mut state: State<L>, envs: &mut VecEnv) -> Stepped<State<L>> {
        self.take_in_dataset(&mut state)?;
        let mut metrics = Metrics::new();
        let mut steps = self.steps(&state, envs);
        let end = (steps + 1).next_multiple_of(ITERATION);
        loop {
            let mut before = steps;
            let due = match self.updates_after_acting(&mut state, envs, (&mut before, end)) {
                Ok(due) => due,
                Err(error) => return Err(Aborted::keeping(error, state, before)),
            };
            if due > 0 {
                let now = self.steps(&state, envs);
                let latest;
                (state, latest) = Phase::Learning.run(|| self.learn(state, due, now))?;
                metrics.merge(latest);
            }
            steps = self.steps(&state, envs);
            if self.targets_are_due(before, steps) {
                state.agent = (self.sync_targets)(state.agent);
            }
            if steps >= end || steps == self.planned_steps {
                return Ok((state, metrics));
            }
        }
    }
}

impl<L: Learner> Algorithm for OffPolicy<L> {
    type State = State<L>;

    fn init(&self, key: Key) -> Result<State<L>, TrainError> {
        let [agent_key, mut key] = key.split();
        let (agent, exploration) = self.learner.init(agent_key, &self.task);
        let by_rewards = self.task.setup.normalize.is_auto() && !self.learner.wants_unit_values();
        let gamma = if by_rewards { 0.0 } else { self.config.gamma };
        let normalizer = Normalizer::new(&self.task, gamma);
        let clocked = self.whole.as_ref().map(|whole| whole.start(key.fresh()));
        let (source, normalizer): (Box<dyn Source>, _) = match clocked {
            Some(_) => (Box::new(ArraySource::new(&self.config, &self.task)), normalizer.in_f32()),
            None => ((self.new_source)(&self.config, &self.task)?, normalizer),
        };
        Ok(State {
            agent,
            exploration,
            source,
            normalizer,
            key,
            updates: 0,
            has_dataset: false,
            clocked,
        })
    }

    fn step(&self, state: State<L>, envs: &mut VecEnv) -> Stepped<State<L>> {
        let (state, metrics) = match &self.whole {
            Some(whole) => whole.step(state, envs, self.planned_steps)?,
            None => self.iterate(state, envs)?,
        };
        let progress = self.task.setup.progress(self.steps(&state, envs));
        let mut metrics = metrics
            .with("train/learning_rate", self.config.learning_rate.at(progress))
            .with("train/n_updates", state.updates as f64);
        if self.collector.is_some() {
            metrics = state.exploration.report(progress, metrics);
        }
        Ok((state, metrics))
    }

    fn steps(&self, state: &State<L>, envs: &VecEnv) -> u64 {
        if self.collector.is_some() { envs.steps() } else { state.updates }
    }

    fn check_updates(&self) -> Result<(), SettingError> {
        self.collector.as_ref().map_or(Ok(()), |_| self.config.check_updates(self.planned_steps))
    }

    fn untrained_steps(&self) -> u64 {
        let OffPolicyConfig { warmup_steps, train_every, .. } = self.config;
        self.collector.as_ref().map_or(0, |_| (warmup_steps + 1).next_multiple_of(train_every))
    }

    fn abandon_episodes(&self, state: &mut State<L>) {
        state.source.abandon_episodes();
        state.normalizer.abandon_episodes();
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &State<L>) -> Policy {
        if self.is_whole() {
            read_back(&[tree::leaves(&state.agent), tree::leaves(&state.normalizer)]);
        }
        state.normalizer.policy(self.learner.networks(&state.agent, &self.task))
    }

    fn adopt(&self, state: &mut State<L>, policy: &Policy) -> Result<(), Fault> {
        state.normalizer.adopt(&policy.encoder);
        adopt_networks(&mut state.agent, |agent| self.learner.networks(agent, &self.task), policy)?;
        self.learner.sync_targets(&mut state.agent);
        Ok(())
    }

    fn is_whole(&self) -> bool {
        self.whole.is_some()
    }

    fn trace(&self, state: &State<L>, envs: &VecEnv) -> Option<TracedIteration> {
        self.whole.as_ref()?.trace(state, envs.steps())
    }
}
