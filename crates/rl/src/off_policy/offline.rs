//! Learning from steps that others took.

use keyfold_envs::{Space, VecStep};

use super::schedule::{ITERATION_STEPS, UpdateSchedule};
use super::{Learner, Mode, OffPolicy, OffPolicyConfig, State};
use crate::actor::to_choices;
use crate::collect::is_due;
use crate::{Algorithm, Metrics, Output, SettingError, Task, TrainError};

impl<L: Learner> OffPolicy<L> {
    /// An algorithm that learns from the task's [dataset](crate::Dataset) alone. Errors call it
    /// `algorithm`. A step of the run is an update. The buffer has the dataset's size, whatever
    /// `config` says.
    pub fn on_dataset(
        config: &OffPolicyConfig,
        task: &Task,
        learner: L,
        algorithm: &str,
    ) -> Result<Self, SettingError> {
        task.require_plain_actions(algorithm)?;
        let Some(steps @ 1..) = task.setup.dataset.as_ref().map(|dataset| dataset.steps()) else {
            let problem = format!(
                "must name episodes for `{algorithm}` to learn from, such as those of `keyfold record`"
            );
            return Err(SettingError::new("dataset", problem));
        };
        let mut task = task.clone();
        task.setup.num_envs = 1;
        let config =
            OffPolicyConfig { buffer_size: steps, gradient_steps: ITERATION_STEPS, ..*config };
        Self::new(&config, &task, learner)?.offline()
    }

    /// Makes the algorithm offline. It never steps an environment, and learns from what its
    /// [source](Self::with_source) starts with. A step of the run is then an update, and a burst is
    /// `gradient_steps` updates.
    pub fn offline(self) -> Result<Self, SettingError> {
        let setup = &self.driver.task.setup;
        if (setup.normalize.observations || setup.normalize.rewards) && setup.dataset.is_none() {
            let problem = "needs steps to observe, and an offline run takes none; turn it off";
            return Err(SettingError::new("normalize", problem));
        }
        Ok(Self { mode: Mode::Offline, ..self })
    }

    /// An iteration of bursts alone.
    pub(super) fn iterate_offline(
        &self,
        mut state: State<L>,
    ) -> Result<(State<L>, Metrics), TrainError> {
        let driver = &self.driver;
        let planned_steps = self.planned_steps();
        let schedule = UpdateSchedule { planned_steps, ..driver.schedule };
        let end = schedule.iteration_end(state.updates, ITERATION_STEPS);
        let mut metrics = Metrics::new();
        while state.updates < end {
            let before = state.updates;
            let count = driver.config.gradient_steps.min(planned_steps.saturating_sub(before));
            let latest;
            (state, latest) = driver.learn(state, count.max(1), before)?;
            metrics.merge(latest);
            let every = driver.learner.target_every();
            if every.is_some_and(|every| is_due(every, before, state.updates)) {
                state.agent = (driver.sync_targets)(state.agent);
            }
        }
        let metrics = driver.add_learning_metrics(&state, state.updates, metrics);
        Ok((state, metrics))
    }

    /// Gives any dataset to the source and the normaliser, unless they have had it.
    pub(super) fn take_in_dataset(&self, state: &mut State<L>) -> Result<(), TrainError> {
        let Task { setup, action_space, .. } = &self.driver.task;
        let Some(dataset) = setup.dataset.as_ref().filter(|_| !state.has_dataset) else {
            return Ok(());
        };
        let mut found = 0;
        for steps in dataset.episodes(&self.driver.task)? {
            let mut steps = steps?;
            if let Space::Box(_) = action_space {
                steps.action = to_choices(&steps.action, action_space, Output::Tanh).clip(-1, 1);
            }
            state.source.add_episode(&steps)?;
            found += steps.reward.size();
            let results = VecStep::new(
                steps.reward,
                steps.next_observation,
                steps.terminated,
                steps.truncated,
            );
            state.normalizer.observe_episode(&steps.observation, &results);
        }
        if found < dataset.steps() {
            let problem =
                format!("has {found} steps, but declares {}; it is damaged", dataset.steps());
            return Err(SettingError::new("dataset", problem).into());
        }
        state.has_dataset = true;
        Ok(())
    }
}
