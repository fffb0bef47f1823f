//! Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495).

use std::collections::VecDeque;
use std::ops::Range;

use keyfold_array::prelude::*;
use keyfold_envs::{GoalRule, Observations, VecEnvError};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::audit::Audit;
use super::{OffPolicyConfig, Replay, Source, Transitions};
use crate::replay::{Handle, Transition};
use crate::{Fault, Saved, SettingError, Snapshot, Task, TrainError};

/// The `hindsight` key of an off-policy section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a mapping such as `{ goals: 4, strategy: future }`"
)]
#[non_exhaustive]
pub struct HindsightConfig {
    /// With 4, four of every five sampled transitions are relabelled with another goal.
    pub goals: usize,
    /// Where in a transition's episode its new goal was achieved.
    pub strategy: GoalStrategy,
}

/// The steps of an episode whose achievements can be a step's goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GoalStrategy {
    /// The step itself, and the steps after it.
    Future,
    /// The episode's last step.
    Final,
    /// Any step of the episode.
    Episode,
}

impl Default for HindsightConfig {
    fn default() -> Self {
        Self { goals: 4, strategy: GoalStrategy::Future }
    }
}

impl HindsightConfig {
    pub(super) fn check(&self, config: &OffPolicyConfig, task: &Task) -> Result<(), SettingError> {
        SettingError::check("hindsight.goals", self.goals, 1..=1000)?;
        let blank = task.blank_observation();
        let space = &task.observation_space;
        let [achieved, desired] = [GoalRule::ACHIEVED, GoalRule::DESIRED]
            .map(|name| blank.get(name).map(|goal| (goal.shape(), goal.dtype())));
        let (key, problem) = if achieved.is_none() || achieved != desired {
            let needs = "an `achieved_goal` and a `desired_goal` of one shape and type";
            ("hindsight", format!("needs observations with {needs}, but they are {space}"))
        } else if task.goal_rule.is_none() {
            (
                "hindsight",
                "needs an environment with `compute_reward`, or in Rust `Env::goal_rule`".into(),
            )
        } else if task.setup.network.is_recurrent() {
            (
                "hindsight",
                "replays single steps, but the network is recurrent; leave one of them out".into(),
            )
        } else if task.interface.as_ref().is_some_and(|it| it.last_step.reward) {
            (
                "last_reward",
                "would show the reward of a goal that `hindsight` has replaced; leave it out"
                    .into(),
            )
        } else if config.n_step > 1 {
            (
                "n_step",
                format!("is {}, but `hindsight` replays single steps; set it to 1", config.n_step),
            )
        } else if task.interface.as_ref().is_some_and(|it| it.frame_stack > 1) {
            (
                "frame_stack",
                "would stack the goals too, which `hindsight` cannot judge; set it to 1".into(),
            )
        } else {
            return Ok(());
        };
        Err(SettingError::new(key, problem))
    }
}

/// A [`Replay`] that relabels most sampled steps with a goal that their episode achieved. The
/// environment's [`GoalRule`] gives the reward and the termination for the new goal.
///
/// ```
/// # use keyfold_rl::{*, envs::{*, goals::BitFlip}, off_policy::*};
/// let mut config = DqnConfig::default();
/// config.common.hindsight = Some(HindsightConfig::default());
/// let factory = EnvFactory::new(|| BitFlip::new(&Default::default()));
/// let trainer = Trainer::new(&factory, &Setup::new(2000, 4), 0, &config)?;
/// assert!(trainer.state().source_as::<Hindsight>().is_some());
/// # Ok::<(), TrainError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Hindsight {
    /// The steps with their own goals.
    pub replay: Replay,
    config: HindsightConfig,
    gamma: f32,
    rule: GoalRule,
    /// For each environment, the numbers of the steps that begin its episodes.
    starts: Vec<VecDeque<u64>>,
    audit: Audit,
}

impl Hindsight {
    /// An empty buffer. If `config` has no `hindsight`, it takes the default.
    pub fn new(config: &OffPolicyConfig, task: &Task) -> Result<Self, TrainError> {
        let own = config.hindsight.unwrap_or_default();
        own.check(config, task)?;
        Ok(Self {
            replay: Replay::new(&OffPolicyConfig { hindsight: Some(own), ..*config }, task)?,
            config: own,
            gamma: config.gamma as f32,
            rule: task.goal_rule.clone().expect("it was checked"),
            starts: vec![[0].into(); task.setup.num_envs],
            audit: Audit::default(),
        })
    }

    /// Makes the next step of `env` begin an episode, and forgets the episodes that are
    /// overwritten.
    fn end_episode(&mut self, env: usize) {
        let starts = &mut self.starts[env];
        let stored = self.replay.buffer.span(env);
        if starts.back() != Some(&stored.end) {
            starts.push_back(stored.end);
        }
        while starts.get(1).is_some_and(|&second| second <= stored.start) {
            starts.pop_front();
        }
    }

    /// The steps whose achievements can be the goal of `step`. An episode under way counts as far
    /// as it has come.
    fn candidates(&self, env: usize, step: u64) -> Range<u64> {
        let starts = &self.starts[env];
        let stored = self.replay.buffer.span(env);
        let next = starts.partition_point(|&start| start <= step);
        let end = starts.get(next).copied().unwrap_or(stored.end);
        match self.config.strategy {
            GoalStrategy::Future => step..end,
            GoalStrategy::Final => end - 1..end,
            GoalStrategy::Episode => starts[next - 1].max(stored.start)..end,
        }
    }

    fn judge(
        &self,
        achieved: &Array,
        desired: &Array,
    ) -> Result<(Vec<f32>, Vec<bool>), TrainError> {
        let failure = |cause| {
            VecEnvError::new(
                0,
                self.replay.buffer.span(0).end,
                format!("in judging goals, {cause}"),
            )
        };
        let (rewards, ends) = self.rule.judge(achieved, desired).map_err(failure)?;
        Ok((rewards.to_vec(), ends.to_vec()))
    }

    /// Has the rule judge the steps that were added since the last call.
    fn check_rule(&mut self) -> Result<(), TrainError> {
        let Some([achieved, desired, paid]) = self.audit.take_waiting() else { return Ok(()) };
        let due = self.judge(&achieved, &desired)?.0;
        Ok(self.audit.compare(paid.as_slice(), &due)?)
    }

    fn audit(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
        let is_due = self.audit.add(goals_of(steps), &steps.reward);
        if is_due { self.check_rule() } else { Ok(()) }
    }
}

/// The achieved and the desired goal of each of `steps`.
fn goals_of(steps: &Transition<Observations>) -> [&Array; 2] {
    [&steps.next_observation[GoalRule::ACHIEVED], &steps.observation[GoalRule::DESIRED]]
}

/// `observations`, with `goals` as the desired goals of `rows`.
fn desiring(observations: &Observations, rows: &Array, goals: &Array) -> Observations {
    let parts = observations.parts().map(|(name, part)| {
        (name, if name == GoalRule::DESIRED { part.at(rows).set(goals) } else { part.clone() })
    });
    Observations::dict(parts).with_mask(observations.mask.clone())
}

impl Source for Hindsight {
    fn add(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
        self.replay.add(steps)?;
        let ends =
            steps.terminated.as_slice::<bool>().iter().zip(steps.truncated.as_slice::<bool>());
        ends.enumerate()
            .filter(|(_, ends)| *ends.0 || *ends.1)
            .for_each(|(env, _)| self.end_episode(env));
        self.audit(steps)
    }

    fn add_episode(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
        self.replay.add_episode(steps)?;
        self.abandon_episodes();
        self.audit(steps)
    }

    fn can_sample(&self, batch_size: usize) -> bool {
        self.replay.can_sample(batch_size)
    }

    fn sample(
        &mut self,
        key: Key,
        batch_size: usize,
        progress: f64,
    ) -> Result<Transitions, TrainError> {
        let [key, goal_key] = key.split();
        let Transitions { mut steps, weights, discounts } =
            self.replay.sample(key, batch_size, progress)?;
        if !self.audit.has_compared() {
            self.check_rule()?;
        }
        let mut rng = goal_key.into_rng();
        let choose = |(row, handle): (i32, &Handle)| {
            let (env, step) = handle.position();
            (rng.below(self.config.goals + 1) > 0).then(|| {
                let Range { start, end } = self.candidates(env, step);
                (
                    row,
                    self.replay
                        .buffer
                        .handle(env, start + rng.below((end - start) as usize) as u64),
                )
            })
        };
        let (rows, later): (Vec<i32>, Vec<Handle>) =
            (0..).zip(&self.replay.handles).filter_map(choose).unzip();
        if rows.is_empty() {
            return Ok(Transitions { steps, weights, discounts });
        }
        let goals =
            self.replay.buffer.get(&later)?.batch.next_observation[GoalRule::ACHIEVED].clone();
        let mut rewards = steps.reward.to_vec::<f32>();
        let mut terminated = steps.terminated.to_vec::<bool>();

        // An episode that ended only because its own goal was met would have continued.
        let [achieved, desired] = goals_of(&steps);
        let ended = Vec::from_iter(rows.iter().copied().filter(|&row| terminated[row as usize]));
        if !ended.is_empty() {
            let at = Array::from(ended.clone());
            let were_met = self.judge(&achieved.get(&at), &desired.get(&at))?.1;
            ended
                .iter()
                .zip(were_met)
                .for_each(|(&row, was_met)| terminated[row as usize] = !was_met);
        }
        let at = Array::from(rows.clone());
        let (earned, are_met) = self.judge(&achieved.get(&at), &goals)?;
        for ((row, reward), is_met) in rows.into_iter().zip(earned).zip(are_met) {
            rewards[row as usize] = reward;
            terminated[row as usize] |= is_met;
        }
        let discounts =
            Vec::from_iter(terminated.iter().map(|&ends| if ends { 0.0 } else { self.gamma }));
        steps.observation = desiring(&steps.observation, &at, &goals);
        steps.next_observation = desiring(&steps.next_observation, &at, &goals);
        steps.reward = rewards.into();
        steps.terminated = terminated.into();
        Ok(Transitions { steps, discounts: discounts.into(), weights })
    }

    fn is_prioritized(&self) -> bool {
        self.replay.is_prioritized()
    }

    fn update_priorities(&mut self, priorities: &[f32]) -> Result<(), TrainError> {
        self.replay.update_priorities(priorities)
    }

    fn abandon_episodes(&mut self) {
        self.replay.abandon_episodes();
        (0..self.starts.len()).for_each(|env| self.end_episode(env));
    }
}

impl Saved for Hindsight {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        self.replay.save_in(snapshot, name);
        snapshot.put_data(&format!("{name}_episodes"), &self.starts);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        self.replay.restore_from(snapshot, name)?;
        let starts: Vec<VecDeque<u64>> = snapshot.data(&format!("{name}_episodes"))?;
        let fits = |(env, own): (usize, &VecDeque<u64>)| {
            let stored = self.replay.buffer.span(env);
            let ends = own.front().zip(own.back());
            own.iter().is_sorted()
                && ends.is_some_and(|(&first, &last)| first <= stored.start && last <= stored.end)
        };
        if starts.len() != self.starts.len() || !starts.iter().enumerate().all(fits) {
            return Err("its episodes do not fit its buffer".into());
        }
        self.starts = starts;
        Ok(())
    }
}
