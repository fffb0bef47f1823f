//! The parts of an off-policy algorithm, and the iteration in which the host takes each step.

use std::cell::Cell;
use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_envs::VecEnv;

use super::burst::{Burst, BurstSettings, UpdateInput, UpdateOutput};
use super::collector::Collector;
use super::schedule::{ITERATION_STEPS, Segment, UpdateSchedule};
use super::{Exploration, Learner, OffPolicyConfig, State};
use crate::collect::Environments;
use crate::phases::Phase;
use crate::{Aborted, Compiled, Metrics, Networks, SettingError, Stepped, Task, TrainError};

type Learn<A> = Compiled<(A, Burst, BurstSettings), (A, UpdateOutput)>;

/// A learner with its compiled functions. Inside a compiled iteration they are traced as they are.
pub(super) struct Driver<L: Learner> {
    pub learner: Rc<L>,
    pub config: OffPolicyConfig,
    pub task: Task,
    pub collector: Collector<L::Exploration>,
    pub sync_targets: Compiled<L::Agent, L::Agent>,
    pub schedule: UpdateSchedule,
    compiled_burst: Learn<L::Agent>,
    behaviour: Compiled<L::Agent, Option<Networks>>,
    /// This is cleared once `behaviour` has given `None`, which saves calling it again.
    has_behaviour: Cell<bool>,
}

impl<L: Learner> Driver<L> {
    pub fn new(config: &OffPolicyConfig, task: &Task, learner: L) -> Result<Self, SettingError> {
        let OffPolicyConfig { warmup_steps, train_every, gradient_steps, .. } = *config;
        let num_envs = task.setup.num_envs as u64;
        let planned_steps = task.setup.whole_iterations(num_envs)?;
        let is_warmup_random = config.random_warmup.unwrap_or(true);
        let schedule = UpdateSchedule {
            warmup_steps,
            is_warmup_random,
            train_every,
            gradient_steps,
            num_envs,
            planned_steps,
        };
        let learner = Rc::new(learner);
        let [for_bursts, for_acting, for_targets] = [(); 3].map(|()| learner.clone());
        let own_task = task.clone();
        let learn = move |(agent, burst, settings): (_, Burst, BurstSettings)| {
            burst.learn(&settings, &*for_bursts, agent)
        };
        let sync_targets = move |mut agent| {
            for_targets.sync_targets(&mut agent);
            agent
        };
        Ok(Self {
            learner,
            config: *config,
            task: task.clone(),
            collector: Collector::new(task),
            sync_targets: Box::new(jit(sync_targets)),
            schedule,
            compiled_burst: Box::new(jit(learn)),
            behaviour: Box::new(jit(move |agent| for_acting.behaviour(&agent, &own_task))),
            has_behaviour: true.into(),
        })
    }

    /// One iteration: segments of steps, each followed by its burst of updates.
    pub fn iterate(&self, mut state: State<L>, envs: &mut VecEnv) -> Stepped<State<L>> {
        let schedule = self.schedule;
        let end = schedule.iteration_end(envs.steps(), ITERATION_STEPS);
        let mut metrics = Metrics::new();
        while envs.steps() < end {
            let segment = schedule.segment(envs.steps(), end);
            state.agent = self.copy_targets_before(segment, envs, state.agent);
            if let Err(error) = self.collect(&mut state, envs, segment) {
                return Err(Aborted::keeping(error, state, envs.steps()));
            }
            if segment.updates > 0 && state.source.can_sample(self.config.batch_size) {
                let latest;
                (state, latest) = self.learn(state, segment.updates, envs.steps())?;
                metrics.merge(latest);
            }
            state.agent = self.copy_targets_after(envs, state.agent);
        }
        let metrics = self.add_metrics(&state, envs.steps(), metrics);
        Ok((state, metrics))
    }

    /// Takes the steps of `segment`, and gives them to the source.
    fn collect(
        &self,
        state: &mut State<L>,
        envs: &mut VecEnv,
        segment: Segment,
    ) -> Result<(), TrainError> {
        let State { agent, exploration, actor_state, source, normalizer, key, .. } = state;
        let bind = || Phase::Acting.run(|| self.collector.bind(self.acting_networks(agent)));
        let mut policy = (!segment.is_random).then(bind);
        for _ in 0..segment.steps_each {
            let policy = policy.as_mut();
            source.add(&self.collector.step(
                envs,
                policy,
                (exploration, actor_state),
                normalizer,
                key.fresh(),
            )?)?;
        }
        Ok(())
    }

    /// As [`OffPolicy::learn`](super::OffPolicy::learn).
    pub fn learn(
        &self,
        mut state: State<L>,
        count: u64,
        steps: u64,
    ) -> Result<(State<L>, Metrics), TrainError> {
        let progress = self.task.setup.progress(steps);
        let is_prioritized = state.source.is_prioritized();
        let end = state.updates + count;
        let mut weighted_metrics = Vec::new();
        Phase::Learning.run(|| {
            while state.updates < end {
                let most = if is_prioritized { 1 } else { end - state.updates };
                let burst = Burst::sample(most, || self.sample(&mut state, progress))?;
                let Burst { updates, delayed_updates, .. } = burst;
                let settings = BurstSettings {
                    scaling: state.normalizer.scaling(state.normalizer.encoder()),
                    progress: progress.into(),
                    learning_rate: self.config.learning_rate.at(progress).into(),
                    wants_priorities: is_prioritized,
                    delays: burst.delays(),
                };
                let output;
                (state.agent, output) = (self.compiled_burst)((state.agent, burst, settings));
                read_back(&output);

                let UpdateOutput { metrics, delayed_metrics, priorities } = output;
                metrics.check_losses(steps)?;
                delayed_metrics.check_losses(steps)?;
                weighted_metrics.extend([(metrics, updates), (delayed_metrics, delayed_updates)]);
                if let Some(priorities) = priorities {
                    state.source.update_priorities(priorities.as_slice())?;
                }
            }
            Ok((state, Metrics::average(&weighted_metrics)))
        })
    }

    /// Counts the next update, and samples its batch.
    fn sample(&self, state: &mut State<L>, progress: f64) -> Result<UpdateInput, TrainError> {
        state.updates += 1;
        let is_delayed =
            self.learner.delay().is_some_and(|delay| state.updates.is_multiple_of(delay));
        let transitions =
            state.source.sample(state.key.fresh(), self.config.batch_size, progress)?;
        if self.config.hindsight.is_some() {
            state.normalizer.allow_for(&transitions.steps.reward, &transitions.discounts);
        }
        let history = state.source.take_history();
        if history.is_none() && self.task.setup.network.is_recurrent() {
            let problem = "is recurrent, but this algorithm's source has no `take_history`";
            return Err(SettingError::new("network", problem).into());
        }
        Ok(UpdateInput {
            transitions,
            history,
            key: state.key.fresh(),
            is_delayed: is_delayed.into(),
        })
    }

    pub fn acting_networks(&self, agent: &L::Agent) -> Networks {
        let compute = || (self.behaviour)(tree::map(agent, Array::clone));
        let computed = self.has_behaviour.get().then(compute).flatten();
        self.has_behaviour.set(computed.is_some());
        computed.unwrap_or_else(|| self.learner.networks(agent, &self.task))
    }

    /// Copies the targets if that falls due before the last step of the coming `segment`. The agent
    /// does not change during a segment, so the copy need not wait for its step.
    pub fn copy_targets_before(
        &self,
        segment: Segment,
        envs: &impl Environments,
        agent: L::Agent,
    ) -> L::Agent {
        let Some(every) = self.learner.target_every() else { return agent };
        envs.if_due(every, 0..segment.steps_each as i64 - 1, agent, &self.sync_targets)
    }

    /// Copies the targets if that fell due in the latest step. That step's updates come first.
    pub fn copy_targets_after(&self, envs: &impl Environments, agent: L::Agent) -> L::Agent {
        let Some(every) = self.learner.target_every() else { return agent };
        envs.if_due(every, -1..0, agent, &self.sync_targets)
    }

    /// Adds the exploration's metrics and the driver's own, after an iteration that ended at `steps`.
    pub fn add_metrics(&self, state: &State<L>, steps: u64, metrics: Metrics) -> Metrics {
        let metrics = self.add_learning_metrics(state, steps, metrics);
        state.exploration.report(self.task.setup.progress(steps), metrics)
    }

    /// As [`Self::add_metrics`], for an agent that does not explore.
    pub fn add_learning_metrics(&self, state: &State<L>, steps: u64, metrics: Metrics) -> Metrics {
        let learning_rate = self.config.learning_rate.at(self.task.setup.progress(steps));
        metrics
            .with("train/learning_rate", learning_rate)
            .with("train/n_updates", state.updates as f64)
    }
}
