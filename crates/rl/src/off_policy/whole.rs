//! An iteration in array environments, as one function.

use std::any::Any;
use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::scan_in_bulk;
use keyfold_envs::arrays::{EnvStates, Scores};
use keyfold_envs::{ArrayEnvs, Observations, VecEnv};

use super::array_source::{ArraySource, Buffer, Windows};
use super::burst::{Delays, Draw, Findings, Terms};
use super::collector::{Decision, Request};
use super::{Exploration, ITERATION, Learner, OffPolicyConfig, State};
use crate::distributions::MultiCategorical;
use crate::normalize::Normalizer;
use crate::whole::{News, Whole};
use crate::{Metrics, SettingError, Task, TracedIteration, TrainError};

/// What such a run has besides.
#[derive(Clone, Tree)]
pub(super) struct Clocked {
    envs: EnvStates,
    /// `i32[]`: the updates since the last delayed one.
    undelayed: Array,
}

/// How many of what an iteration has. Under `vmap` a branch would cost what both sides do, so the
/// host decides this, and each is compiled for itself.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    periods: u64,
    /// The steps of each environment in a period.
    turns: u64,
    /// Those at the end of a period.
    updates: u64,
    is_random: bool,
}

/// All that acting changes.
#[derive(Tree)]
struct Acting<E> {
    exploration: E,
    buffer: Buffer,
    normalizer: Normalizer,
    envs: EnvStates,
}

#[derive(Tree)]
struct Carried<A, E> {
    agent: A,
    acting: Acting<E>,
    undelayed: Array,
    key: Key,
    #[tree(static)]
    shape: Shape,
}

/// Of each update, with whether a delayed one followed.
type Found = Option<(Findings, Array)>;
type CarriedBy<L> = Carried<<L as Learner>::Agent, <L as Learner>::Exploration>;

struct Parts<L> {
    learner: Rc<L>,
    envs: ArrayEnvs,
    config: OffPolicyConfig,
    task: Task,
}

pub(super) struct WholeRun<L: Learner> {
    parts: Rc<Parts<L>>,
    whole: Whole<CarriedBy<L>>,
}

impl<L: Learner> WholeRun<L> {
    /// If the environments are array code, the buffer is uniform and every period is alike.
    pub fn new(
        learner: &Rc<L>,
        config: &OffPolicyConfig,
        task: &Task,
    ) -> Result<Option<Self>, SettingError> {
        let (count, every) = (task.setup.num_envs as u64, config.train_every);
        let is_plain =
            !config.prioritized && config.hindsight.is_none() && task.setup.dataset.is_none();
        let is_regular = count.is_multiple_of(every) || every.is_multiple_of(count);
        let Some(envs) = task.arrays.clone().filter(|_| is_plain && is_regular) else {
            return Ok(None);
        };
        task.setup.check_countable(1)?;
        let ([images, others], rows) =
            (task.observation_bytes(), ArraySource::capacity(config, task));
        let widest = tree::leaves(&task.blank_observation())
            .iter()
            .map(Array::size)
            .fold(task.action_width(), usize::max);
        SettingError::check("buffer_size", rows, 1..=(1 << 30) / widest)?;
        SettingError::check_memory(
            "buffer_size",
            (rows * (2 * (images + others) + 4 * task.action_width() + 6)) as f64,
        )?;
        let parts =
            Rc::new(Parts { learner: learner.clone(), envs, config: *config, task: task.clone() });
        let own = parts.clone();
        Ok(Some(Self { parts, whole: Whole::new(move |carried| own.iterate(carried)) }))
    }

    pub fn start(&self, key: Key) -> Clocked {
        Clocked {
            envs: self.parts.envs.reset(key, self.parts.task.setup.num_envs),
            undelayed: 0.into(),
        }
    }

    /// An iteration that goes no further than `planned_steps`.
    pub fn step(
        &self,
        state: State<L>,
        envs: &mut VecEnv,
        planned_steps: u64,
    ) -> Result<(State<L>, Metrics), TrainError> {
        let shape = self.parts.shape_after(envs.steps(), planned_steps);
        let State {
            agent,
            exploration,
            mut source,
            normalizer,
            key,
            updates,
            has_dataset,
            clocked,
        } = state;
        let own: &mut ArraySource = (&mut *source as &mut dyn Any).downcast_mut().expect(OWN);
        let Clocked { envs: states, undelayed } = clocked.expect(OWN);
        let acting = Acting { exploration, buffer: own.take(), normalizer, envs: states };

        let (carried, metrics) =
            self.whole.run(Carried { agent, acting, undelayed, key, shape }, envs)?;
        let Carried {
            agent,
            acting: Acting { exploration, buffer, normalizer, envs },
            undelayed,
            key,
            ..
        } = carried;
        own.put(buffer);
        let (updates, clocked) =
            (updates + shape.periods * shape.updates, Some(Clocked { envs, undelayed }));
        Ok((
            State { agent, exploration, source, normalizer, key, updates, has_dataset, clocked },
            metrics,
        ))
    }

    /// The iteration after `steps`, once they learn and are in step with the bursts.
    pub fn trace(&self, state: &State<L>, steps: u64) -> Option<TracedIteration> {
        let period = self.parts.period();
        if steps < self.parts.config.warmup_steps || !steps.is_multiple_of(period) {
            return None;
        }
        let Clocked { envs, undelayed } = state.clocked.clone()?;
        let acting = Acting {
            exploration: tree::map(&state.exploration, Array::clone),
            buffer: state.source_as::<ArraySource>()?.buffer().clone(),
            normalizer: state.normalizer.clone(),
            envs,
        };
        let shape = self
            .parts
            .shape_after(steps.next_multiple_of(ITERATION.next_multiple_of(period)), u64::MAX);
        let (agent, key) = (tree::map(&state.agent, Array::clone), state.key.clone());
        Some(self.whole.trace(Carried { agent, acting, undelayed, key, shape }))
    }
}

const OWN: &str = "the state is from this algorithm's `init`";

impl<L: Learner> Parts<L> {
    /// The steps from one burst to the next.
    fn period(&self) -> u64 {
        self.config.train_every.max(self.task.setup.num_envs as u64)
    }

    fn shape_after(&self, steps: u64, planned_steps: u64) -> Shape {
        let OffPolicyConfig { warmup_steps, train_every, gradient_steps, .. } = self.config;
        let (count, period) = (self.task.setup.num_envs as u64, self.period());
        let end =
            (steps + 1).next_multiple_of(ITERATION.next_multiple_of(period)).min(planned_steps);
        let burst = (steps + 1).next_multiple_of(period);
        let once = |until: u64, updates| Shape {
            periods: 1,
            turns: (until - steps).div_ceil(count),
            updates,
            is_random: steps < warmup_steps,
        };
        let updates = gradient_steps * (period / train_every);
        if steps < warmup_steps {
            once(end.min(warmup_steps), 0)
        } else if burst > end {
            once(end, 0)
        } else if !steps.is_multiple_of(period) {
            once(burst, updates)
        } else {
            Shape { periods: (end - steps) / period, ..once(burst, updates) }
        }
    }

    fn iterate(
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
            metrics.merge(tree::map(&each.delayed_metrics, |values| values.sum() / &delays));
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
