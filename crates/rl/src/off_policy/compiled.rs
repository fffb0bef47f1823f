//! An off-policy iteration in array environments, as one compiled function. It runs the schedule,
//! the collector and the updates that the host's loop runs, with the same keys.

use std::any::Any;
use std::rc::Rc;

use keyfold_array::Call;
use keyfold_array::prelude::*;
use keyfold_envs::arrays::{EnvStates, Scores};
use keyfold_envs::{ArrayEnvs, VecEnv};

use super::array_source::{ArraySource, Buffer};
use super::burst::{BurstSettings, DelayedUpdates, UpdateInput, UpdateOutput};
use super::driver::Driver;
use super::schedule::{ITERATION_STEPS, Segment, UpdateSchedule};
use super::state::ArrayRunState;
use super::{Learner, State};
use crate::collect::{Environments, TracedEnvs, scan_steps};
use crate::compiled::CompiledIteration;
use crate::normalize::Normalizer;
use crate::{CompiledSteps, Metrics, PendingStep, SettingError, TracedIteration, TrainError};

/// The state that a compiled iteration takes and gives. An export shows the names of its leaves.
#[derive(Tree)]
struct Carry<A, E> {
    agent: A,
    acting: Acting<E>,
    #[tree(rename = "acting.envs")]
    envs: EnvStates,
    #[tree(rename = "undelayed")]
    updates_since_delayed: Array,
    key: Key,
    /// Under `vmap` a branch costs both of its sides. So the host picks the segment and its
    /// repeats, and each pair is compiled once.
    #[tree(static)]
    segment: Segment,
    #[tree(static)]
    repeats: u64,
}

/// What acting changes, besides the environments.
#[derive(Tree)]
struct Acting<E> {
    exploration: E,
    buffer: Buffer,
    normalizer: Normalizer,
}

type CarryOf<L> = Carry<<L as Learner>::Agent, <L as Learner>::Exploration>;
/// The state and the metrics after an iteration.
type Next<L> = (State<L>, Metrics);
/// The outputs of a burst's updates, and whether each had a delayed update.
type BurstOutputs = (UpdateOutput, Array);

const OWN_STATE: &str = "the state is from this algorithm's `init`";

pub(super) struct CompiledRun<L: Learner> {
    driver: Rc<Driver<L>>,
    envs: ArrayEnvs,
    iteration: CompiledIteration<CarryOf<L>>,
}

impl<L: Learner> CompiledRun<L> {
    /// Gives `None` unless the environments are array code, sampling is of single steps and uniform,
    /// and the segments after the warm-up are all alike.
    pub fn new(driver: &Rc<Driver<L>>) -> Result<Option<Self>, SettingError> {
        let Driver { config, task, .. } = &**driver;
        let num_envs = task.setup.num_envs as u64;
        let is_uniform = !config.prioritized
            && config.hindsight.is_none()
            && task.setup.dataset.is_none()
            && !task.setup.network.is_recurrent();
        let is_regular = num_envs.is_multiple_of(config.train_every)
            || config.train_every.is_multiple_of(num_envs);
        let Some(envs) = task.arrays.clone().filter(|_| is_uniform && is_regular) else {
            return Ok(None);
        };
        task.setup.check_countable(1)?;
        ArraySource::check(config, task)?;
        let own_driver = driver.clone();
        let own_envs = envs.clone();
        let iteration =
            CompiledIteration::new(move |carry| own_driver.scan_segments(&own_envs, carry));
        Ok(Some(Self { driver: driver.clone(), envs, iteration }))
    }

    /// Changes the first state of a run on the host into the first state of a compiled run.
    pub fn start(&self, state: &mut State<L>) {
        let envs = self.envs.reset(env_key(state.key.clone()), self.driver.task.setup.num_envs);
        state.arrays = Some(ArrayRunState { envs, updates_since_delayed: 0.into() });
        state.normalizer = state.normalizer.in_f32();
    }

    pub fn step(&self, state: State<L>, envs: &mut VecEnv) -> Result<Next<L>, TrainError> {
        let (carry, to_state) = self.prepare(state, envs.steps());
        self.iteration.run(carry, envs).map(|(carry, metrics)| to_state(carry, metrics))
    }

    /// The steps from one burst to the next.
    fn period(&self) -> u64 {
        self.driver.config.train_every.max(self.driver.task.setup.num_envs as u64)
    }

    /// The argument of the iteration after `steps`, and the function from its result to a state.
    fn prepare(
        &self,
        state: State<L>,
        steps: u64,
    ) -> (CarryOf<L>, impl FnOnce(CarryOf<L>, Metrics) -> Next<L> + use<L>) {
        let schedule = self.driver.schedule;
        let end = schedule.iteration_end(steps, ITERATION_STEPS.next_multiple_of(self.period()));
        let (segment, repeats) = schedule.repeated_segment(steps, end);
        let carry = Self::carry(&state, segment, repeats);
        let before = state.updates;
        let driver = self.driver.clone();
        let to_state = move |carry: CarryOf<L>, metrics: Metrics| {
            let Carry { agent, acting, envs, updates_since_delayed, key, .. } = carry;
            let updates = before + repeats * segment.updates;
            let state = State {
                agent,
                exploration: acting.exploration,
                actor_state: None,
                source: Box::new(ArraySource::new(acting.buffer, &driver.config, &driver.task)),
                normalizer: acting.normalizer,
                key,
                updates,
                has_dataset: false,
                arrays: Some(ArrayRunState { envs, updates_since_delayed }),
            };
            // The log keeps a delayed update's metrics until there is another delayed update.
            let delay = driver.learner.delay().unwrap_or(1);
            let metrics =
                if updates / delay > before / delay { metrics } else { metrics.without_delayed() };
            let steps = steps + repeats * segment.steps_each * schedule.num_envs;
            let metrics = driver.add_metrics(&state, steps, metrics);
            (state, metrics)
        };
        (carry, to_state)
    }

    fn carry(state: &State<L>, segment: Segment, repeats: u64) -> CarryOf<L> {
        let ArrayRunState { envs, updates_since_delayed } = state.arrays.clone().expect(OWN_STATE);
        let source: &ArraySource = (&*state.source as &dyn Any).downcast_ref().expect(OWN_STATE);
        let acting = Acting {
            exploration: tree::map(&state.exploration, Array::clone),
            buffer: source.buffer.clone(),
            normalizer: state.normalizer.clone(),
        };
        let agent = tree::map(&state.agent, Array::clone);
        Carry {
            agent,
            acting,
            envs,
            updates_since_delayed,
            key: state.key.clone(),
            segment,
            repeats,
        }
    }
}

impl<L: Learner> CompiledSteps<State<L>> for CompiledRun<L> {
    fn begin(&self, state: State<L>, steps: u64) -> (Call, PendingStep<State<L>>) {
        let (carry, to_state) = self.prepare(state, steps);
        let (call, pending) = self.iteration.begin(carry);
        (call, pending.map(to_state))
    }

    fn trace(&self, state: &State<L>, steps: u64) -> Option<TracedIteration> {
        let period = self.period();
        if steps < self.driver.config.warmup_steps || !steps.is_multiple_of(period) {
            return None;
        }
        let endless = UpdateSchedule { planned_steps: u64::MAX, ..self.driver.schedule };
        let end = steps + ITERATION_STEPS.next_multiple_of(period);
        let (segment, repeats) = endless.repeated_segment(steps, end);
        Some(self.iteration.trace(Self::carry(state, segment, repeats)))
    }
}

/// The environments' key for the step whose actions take `key`. No draw of actions is long enough to
/// reach this position of the key's stream.
fn env_key(key: Key) -> Key {
    key.fold_in(u32::MAX)
}

impl<L: Learner> Driver<L> {
    /// The array code of an iteration.
    fn scan_segments(&self, envs: &ArrayEnvs, carry: CarryOf<L>) -> (CarryOf<L>, Metrics, Scores) {
        let repeats = Array::arange(carry.repeats as usize);
        let (carry, (scores, outputs)) =
            scan(carry, repeats, |carry, _| self.run_segment(envs, carry));
        let metrics = outputs.map_or_else(Metrics::new, |(outputs, are_delayed)| {
            let mut means = outputs.mean(&are_delayed.astype(DType::F32).sum().maximum(1));
            means.metrics.merge(means.delayed_metrics.delayed());
            means.metrics
        });
        let num_envs = self.task.setup.num_envs as isize;
        (carry, metrics, tree::map(&scores, |leaf| leaf.reshape([-1, num_envs])))
    }

    fn run_segment(
        &self,
        envs: &ArrayEnvs,
        mut carry: CarryOf<L>,
    ) -> (CarryOf<L>, (Scores, Option<BurstOutputs>)) {
        let Segment { steps_each, is_random, updates } = carry.segment;
        let mut envs = TracedEnvs::new(envs, carry.envs);
        carry.agent = self.copy_targets_before(carry.segment, &envs, carry.agent);

        let networks = self.acting_networks(&carry.agent);
        let take_step = |envs: &mut TracedEnvs, acting: &mut Acting<L::Exploration>, key| {
            let policy = (!is_random).then(|| self.collector.bind(networks.clone()));
            let Acting { exploration, buffer, normalizer } = acting;
            let step =
                self.collector.step(envs, policy, (exploration, &mut None), normalizer, key)?;
            *buffer = buffer.clone().add_batch(&step);
            Ok(())
        };
        let keys;
        (carry.key, keys) = scan(carry.key, Array::arange(steps_each as usize), |mut key, _| {
            let fresh = key.fresh();
            (key, fresh)
        });
        let scores;
        (carry.acting, (), scores) =
            scan_steps(&mut envs, carry.acting, (vmap(env_key)(keys.clone()), keys), take_step);

        let progress = envs.progress(&self.task.setup);
        carry.envs = envs.states.clone();
        let mut outputs = None;
        if updates > 0 {
            (carry, outputs) = self.scan_updates(carry, progress);
        }
        carry.agent = self.copy_targets_after(&envs, carry.agent);
        (carry, (scores, outputs))
    }

    /// A burst whose batches are sampled inside its `scan`.
    fn scan_updates(
        &self,
        carry: CarryOf<L>,
        progress: Array,
    ) -> (CarryOf<L>, Option<BurstOutputs>) {
        let Self { learner, config, task, .. } = self;
        let Acting { buffer, normalizer, .. } = &carry.acting;
        let source = ArraySource::new(buffer.clone(), config, task);
        let settings = BurstSettings {
            scaling: normalizer.scaling(normalizer.encoder()),
            learning_rate: config.learning_rate.trace(&progress),
            progress,
            wants_priorities: false,
            delays: match learner.delay() {
                None => DelayedUpdates::Never,
                Some(1) => DelayedUpdates::Always,
                Some(_) => DelayedUpdates::Sometimes,
            },
        };
        let update = |(agent, since_delayed, mut key): (L::Agent, Array, Key), _| {
            let since_delayed = since_delayed + 1;
            let input = UpdateInput {
                transitions: source.sample_windows(key.fresh(), config.batch_size),
                history: None,
                key: key.fresh(),
                is_delayed: since_delayed.equal(learner.delay().unwrap_or(1)),
            };
            let (agent, output) = settings.update(&**learner, agent, &input);
            let since_delayed = where_(&input.is_delayed, 0, since_delayed);
            ((agent, since_delayed, key), Some((output, input.is_delayed)))
        };
        let first = (carry.agent, carry.updates_since_delayed, carry.key);
        let ((agent, updates_since_delayed, key), outputs) =
            scan(first, Array::arange(carry.segment.updates as usize), update);
        (Carry { agent, updates_since_delayed, key, ..carry }, outputs)
    }
}
