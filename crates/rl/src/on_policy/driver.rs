//! An on-policy iteration: a rollout from the host's loop or from a `scan`, and then one update.

use std::rc::Rc;

use keyfold_array::Call;
use keyfold_array::prelude::*;
use keyfold_array::tree::Trained;
use keyfold_envs::arrays::Scores;
use keyfold_envs::{ArrayEnvs, VecEnv};

use super::batch::RecurrentStates;
use super::collector::{ActorOutputs, Collected};
use super::frames::Frames;
use super::{Agent, Collector, Iteration, Learner, State};
use crate::collect::{Environments, TracedEnvs};
use crate::compiled::CompiledIteration;
use crate::normalize::{Normalizer, Scaling};
use crate::phases::Phase;
use crate::{
    Aborted, Compiled, CompiledSteps, Fault, LearningConfig, Metrics, Networks, PendingStep,
    Policy, Rollout, Stepped, Task, TracedIteration, transfer,
};

/// An [`Iteration`] without its networks. Those are taken from the agent inside the compiled call, so
/// that the call gets each parameter once and can update it in place.
#[derive(Tree)]
struct UpdateInput {
    rollout: Rollout<ActorOutputs>,
    frames: Frames,
    scaling: Scaling,
    critic_state: Option<Array>,
    progress: Array,
    learning_rate: Array,
    key: Key,
}

/// The agent after an update, the metrics, and a recurrent critic's state after the rollout.
type UpdateOutput<P> = (Agent<P>, Metrics, Option<Array>);

pub(crate) struct Driver<P> {
    pub collector: Collector,
    pub learner: Rc<dyn Learner<Params = P>>,
    pub config: LearningConfig,
    pub task: Task,
    update: Compiled<(Agent<P>, UpdateInput), UpdateOutput<P>>,
}

impl<P: Tree + 'static> Driver<P> {
    pub fn new(
        collector: Collector,
        learner: impl Learner<Params = P>,
        config: LearningConfig,
        task: &Task,
    ) -> Self {
        let learner = Rc::new(learner);
        let own_learner = learner.clone();
        let own_task = task.clone();
        let update = jit(move |(agent, input): (Agent<P>, UpdateInput)| {
            let iteration = Iteration {
                rollout: input.rollout.packed(),
                frames: input.frames,
                scaling: input.scaling,
                critic_state: input.critic_state,
                networks: own_learner.networks(&agent.params, &own_task),
                progress: input.progress,
                learning_rate: input.learning_rate,
                key: input.key,
            };
            let critic_state = iteration.last_critic_state();
            let (agent, metrics) = own_learner.update(agent, iteration);
            (agent, metrics, critic_state)
        });
        Self { collector, learner, config, task: task.clone(), update: Box::new(update) }
    }

    pub fn init(&self, key: Key) -> State<P> {
        let Self { learner, config, task, .. } = self;
        let (params, mut key) = learner.init(key, task);
        let agent = Agent { optimizer: config.optimizer_for(&params), params: Trained(params) };
        let mut normalizer = Normalizer::new(task, config.gamma);
        let envs = task.arrays.as_ref().map(|envs| {
            let states = envs.reset(key.fresh(), task.setup.num_envs);
            normalizer.prime(&envs.observe(&states));
            normalizer = normalizer.in_f32();
            states
        });
        let recurrent_states = RecurrentStates::first(&self.networks(&agent), task.columns());
        State { agent, normalizer, key, recurrent_states, envs }
    }

    pub fn adopt(&self, state: &mut State<P>, policy: &Policy) -> Result<(), Fault> {
        let State { agent, normalizer, .. } = state;
        transfer::adopt(agent, normalizer, |agent| self.networks(agent), policy)
    }

    pub fn networks(&self, agent: &Agent<P>) -> Networks {
        self.learner.networks(&agent.params, &self.task)
    }

    pub fn policy(&self, state: &State<P>) -> Policy {
        state.normalizer.policy(self.networks(&state.agent))
    }

    /// An iteration in which the host takes each step.
    pub fn iterate(&self, mut state: State<P>, envs: &mut VecEnv) -> Stepped<State<P>> {
        let steps_before = envs.steps();
        let progress = self.task.setup.progress(steps_before);
        if steps_before == 0 {
            state.normalizer.prime(envs.observations());
        }
        let policy = self.policy(&state);
        let actor_state = state.recurrent_states.actor.clone();
        let observe_frame_stacks = |stacks: &_| state.normalizer.observe_images(stacks, stacks);
        let collected = self.collector.collect(
            envs,
            policy,
            actor_state,
            &mut state.key,
            progress,
            observe_frame_stacks,
        );
        let collected = match collected {
            Ok(collected) => collected,
            Err(error) => return Err(Aborted::keeping(error, state, steps_before)),
        };
        let learning_rate = self.config.learning_rate.at(progress);
        Ok(self.learn(state, collected, progress.into(), learning_rate.into()))
    }

    /// The same iteration as array code, with the `[T, N]` scores of its steps.
    fn scan(&self, mut state: State<P>, envs: &ArrayEnvs) -> (State<P>, Metrics, Scores) {
        let mut envs = TracedEnvs::new(envs, state.envs.take().expect("`init` has reset them"));
        let progress = envs.progress(&self.task.setup);
        let policy = self.policy(&state);
        let actor_state = state.recurrent_states.actor.clone();
        let (collected, scores) =
            self.collector.scan(&mut envs, policy, actor_state, &mut state.key, &progress);
        state.envs = Some(envs.states);
        let learning_rate = self.config.learning_rate.trace(&progress);
        let (state, metrics) = self.learn(state, collected, progress, learning_rate);
        (state, metrics, scores)
    }

    pub fn learn(
        &self,
        State { agent, mut normalizer, mut key, recurrent_states, envs }: State<P>,
        Collected { rollout, frames, encoder, actor_state }: Collected,
        progress: Array,
        learning_rate: Array,
    ) -> (State<P>, Metrics) {
        normalizer.observe_rollout(&rollout);
        let input = UpdateInput {
            rollout,
            frames,
            // The learner gets the actor's own encoder, so that it sees the same features.
            scaling: normalizer.scaling(encoder),
            critic_state: recurrent_states.critic,
            progress,
            learning_rate,
            key: key.fresh(),
        };
        let (agent, metrics, critic_state) = Phase::Learning.run(|| (self.update)((agent, input)));
        let recurrent_states =
            RecurrentStates { actor: actor_state.or(recurrent_states.actor), critic: critic_state };
        (State { agent, normalizer, key, recurrent_states, envs }, metrics)
    }
}

/// The iterations of a run whose environments are array code.
pub(super) struct CompiledRun<P> {
    driver: Rc<Driver<P>>,
    pub iteration: CompiledIteration<State<P>>,
}

impl<P: Tree + 'static> CompiledRun<P> {
    pub fn new(driver: &Rc<Driver<P>>, envs: ArrayEnvs) -> Self {
        let own = driver.clone();
        let iteration = CompiledIteration::new(move |state| own.scan(state, &envs));
        Self { driver: driver.clone(), iteration }
    }
}

impl<P: Tree + 'static> CompiledSteps<State<P>> for CompiledRun<P> {
    fn begin(&self, state: State<P>, steps: u64) -> (Call, PendingStep<State<P>>) {
        let driver = self.driver.clone();
        let progress = driver.task.setup.progress(steps);
        let (call, pending) = self.iteration.begin(state);
        (
            call,
            pending.map(move |state, metrics| {
                (state, driver.collector.add_metrics(progress, metrics))
            }),
        )
    }

    fn trace(&self, state: &State<P>, _: u64) -> Option<TracedIteration> {
        Some(self.iteration.trace(tree::map(state, Array::clone)))
    }
}
