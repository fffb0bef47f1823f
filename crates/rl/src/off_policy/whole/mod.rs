//! Iterations in array environments, each of which is one function.

mod iteration;

use std::any::Any;
use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_envs::VecEnv;
use keyfold_envs::arrays::EnvStates;

use self::iteration::{Acting, Carried, CarriedBy, Parts, Shape};
use super::array_source::ArraySource;
use super::{ITERATION, Learner, OffPolicyConfig, State};
use crate::whole::Whole;
use crate::{Metrics, SettingError, Task, TracedIteration, TrainError};

/// How many times the buffer is in memory at once while a checkpoint is saved or restored.
const COPIES: usize = 4;

/// The extra state of a run whose environments are array code.
#[derive(Clone, Tree)]
pub(super) struct Clocked {
    envs: EnvStates,
    /// `i32[]`: the updates since the last delayed one.
    undelayed: Array,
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
            (COPIES * rows * (2 * (images + others) + 4 * task.action_width() + 6)) as f64,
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
        let delays_by = |updates: u64| updates / self.parts.learner.delay().unwrap_or(1);
        let before = updates;
        let updates = before + shape.periods * shape.updates;
        // The log keeps a delayed update's latest metrics until there is another.
        let metrics = if delays_by(updates) > delays_by(before) {
            metrics
        } else {
            metrics.without_delayed()
        };
        let clocked = Some(Clocked { envs, undelayed });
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
}
