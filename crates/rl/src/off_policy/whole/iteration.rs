//! The array code of an iteration.

use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::scan_in_bulk;
use keyfold_envs::arrays::{EnvStates, Scores};
use keyfold_envs::{ArrayEnvs, Observations};

use crate::distributions::MultiCategorical;
use crate::normalize::Normalizer;
use crate::off_policy::array_source::{Buffer, Windows};
use crate::off_policy::burst::{Delays, Draw, Findings, Terms};
use crate::off_policy::collector::{Decision, Request};
use crate::off_policy::{Exploration, Learner, OffPolicyConfig};
use crate::whole::News;
use crate::{Metrics, Task};

/// How many of what an iteration has. Under `vmap` a branch would cost what both sides do, so the
/// host decides this, and each is compiled for itself.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    pub periods: u64,
    /// The steps of each environment in a period.
    pub turns: u64,
    /// Those at the end of a period.
    pub updates: u64,
    pub is_random: bool,
}

/// All that acting changes.
#[derive(Tree)]
pub(super) struct Acting<E> {
    pub exploration: E,
    pub buffer: Buffer,
    pub normalizer: Normalizer,
    pub envs: EnvStates,
}

#[derive(Tree)]
pub(super) struct Carried<A, E> {
    pub agent: A,
    pub acting: Acting<E>,
    pub undelayed: Array,
    pub key: Key,
    #[tree(static)]
    pub shape: Shape,
}

/// Of each update, with whether a delayed one followed.
type Found = Option<(Findings, Array)>;
pub(super) type CarriedBy<L> = Carried<<L as Learner>::Agent, <L as Learner>::Exploration>;

pub(super) struct Parts<L> {
    pub learner: Rc<L>,
    pub envs: ArrayEnvs,
    pub config: OffPolicyConfig,
    pub task: Task,
}

impl<L: Learner> Parts<L> {
    pub fn iterate(
        &self,
        Carried { agent, acting, undelayed, mut key, shape }: CarriedBy<L>,
    ) -> (CarriedBy<L>, News) {
        let period = |(agent, acting, undelayed): (L::Agent, Acting<L::Exploration>, Array),
                      key: Key| {
            let ([for_acting, for_learning], first) = (key.split(), acting.envs.turns.clone());
            let (acting, scores) = self.act(&agent, acting, for_acting, shape);
            // Targets that fall due within the last step wait for its updates.
            let (now, last) = (&acting.envs.turns, &acting.envs.turns - 1);
            let agent = if shape.turns > 1 { self.synced(agent, [&first, &last]) } else { agent };
            let ((agent, undelayed), findings) = match shape.updates {
                0 => ((agent, undelayed), None),
                _ => self.learn((agent, undelayed), &acting, for_learning, shape),
            };
            ((self.synced(agent, [&last, now]), acting, undelayed), (scores, findings))
        };
        let keys = key.fresh().split_batch(shape.periods as usize);
        let ((agent, acting, undelayed), (scores, findings)) =
            scan((agent, acting, undelayed), keys, period);

        let mut metrics = Metrics::new();
        if let Some((each, are_delayed)) = findings {
            let delays = are_delayed.astype(DType::F32).sum().maximum(1);
            metrics = each.metrics.mean();
            metrics
                .merge(tree::map(&each.delayed_metrics, |values| values.sum() / &delays).delayed());
        }
        let scores =
            tree::map(&scores, |leaf| leaf.reshape([-1, self.task.setup.num_envs as isize]));
        (Carried { agent, acting, undelayed, key, shape }, News { metrics, scores })
    }

    fn act(
        &self,
        agent: &L::Agent,
        acting: Acting<L::Exploration>,
        key: Key,
        shape: Shape,
    ) -> (Acting<L::Exploration>, Scores) {
        let Self { learner, task, .. } = self;
        let networks =
            learner.behaviour(agent, task).unwrap_or_else(|| learner.networks(agent, task));
        let turn =
            |Acting { mut exploration, buffer, mut normalizer, envs }: Acting<L::Exploration>,
             key: Key| {
                let ([key, for_envs], observations, before) =
                    (key.split(), self.envs.observe(&envs), envs.turns.clone());
                let decision;
                if shape.is_random {
                    decision = Decision::of(self.at_random(key, &observations), &task.action_space);
                } else {
                    let (encoder, progress) =
                        (normalizer.encoder(), task.setup.traced_progress(&before));
                    let request = Request {
                        exploration,
                        encoder,
                        observations: observations.clone(),
                        starts: envs.starts(),
                        progress,
                        key,
                    };
                    (decision, exploration) = request.decide(&networks, &task.action_space);
                }
                let (envs, results, scores) = self.envs.step(envs, decision.actions(), for_envs);
                normalizer.observe(&observations, &results);
                let exploration = self.if_due(
                    exploration.renew_every(),
                    [&before, &envs.turns],
                    exploration,
                    Exploration::renew,
                );
                (
                    Acting {
                        exploration,
                        buffer: buffer.add_batch(&decision.led_to(observations, results)),
                        normalizer,
                        envs,
                    },
                    scores,
                )
            };
        scan_in_bulk(acting, key.split_batch(shape.turns as usize), turn)
    }

    /// Uniform choices, among those that any mask allows.
    fn at_random(&self, key: Key, observations: &Observations) -> Array {
        let Task { action_space, setup, .. } = &self.task;
        let shape = [setup.num_envs, self.task.action_width()];
        if action_space.choices() == 0 {
            return random::uniform_between(key, shape, -1, 1);
        }
        let logits = observations
            .mask
            .as_ref()
            .map_or_else(|| Array::zeros(shape), |mask| where_(mask, 0.0, f64::NEG_INFINITY));
        let choices =
            MultiCategorical::new(&logits, &Vec::from_iter(action_space.integers())).sample(key);
        choices.reshape([vec![setup.num_envs], action_space.shape()].concat())
    }

    /// A burst.
    fn learn(
        &self,
        carried: (L::Agent, Array),
        acting: &Acting<L::Exploration>,
        key: Key,
        shape: Shape,
    ) -> ((L::Agent, Array), Found) {
        let (Self { learner, config, task, .. }, Acting { buffer, normalizer, envs, .. }) =
            (self, acting);
        let (progress, delay) = (task.setup.traced_progress(&envs.turns), learner.delay());
        let terms = Terms {
            scaling: normalizer.scaling(normalizer.encoder()),
            learning_rate: config.learning_rate.trace(&progress),
            progress,
            wants_priorities: false,
            delays: match delay {
                None => Delays::None,
                Some(1) => Delays::All,
                Some(_) => Delays::Some,
            },
        };
        let update = |(agent, undelayed): (L::Agent, Array), key: Key| {
            let ([for_drawing, key], undelayed) = (key.split(), undelayed + 1);
            let is_delayed = undelayed.equal(delay.unwrap_or(1));
            let transitions =
                Windows::new(config, task).sample(buffer, for_drawing, config.batch_size);
            let (agent, findings) = terms.learn_from(
                &**learner,
                agent,
                &Draw { transitions, key, is_delayed: is_delayed.clone() },
            );
            ((agent, where_(&is_delayed, 0, undelayed)), Some((findings, is_delayed)))
        };
        scan(carried, key.split_batch(shape.updates as usize), update)
    }

    fn synced(&self, agent: L::Agent, turns: [&Array; 2]) -> L::Agent {
        self.if_due(self.learner.target_every(), turns, agent, |agent| {
            self.learner.sync_targets(agent)
        })
    }

    /// `value`, after `change` if the run's steps have reached a multiple of `every` between two `turns`.
    fn if_due<T: Tree>(
        &self,
        every: Option<u64>,
        turns: [&Array; 2],
        value: T,
        change: impl Fn(&mut T),
    ) -> T {
        let Some(every) = every else { return value };
        let [before, now] = turns.map(|turns| {
            (turns * self.task.setup.num_envs)
                .floor_divide(u32::try_from(every).unwrap_or(u32::MAX))
        });
        let same = || tree::map(&value, Array::clone);
        let changed = || {
            let mut value = same();
            change(&mut value);
            value
        };
        cond(&now.greater(before), changed, same)
    }
}
