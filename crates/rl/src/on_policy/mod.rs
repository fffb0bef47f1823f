//! Learning from each rollout, which is then discarded. [`OnPolicy`] has a [`Collector`] act, and
//! hands the rollout to a [`Learner`].

mod actor_critic;
mod batch;
mod collector;
mod config;
mod frames;
mod iteration;
mod minibatches;

use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::tree::Trained;
use keyfold_envs::VecEnv;

pub use self::actor_critic::ActorCritic;
pub use self::batch::Batch;
use self::batch::Memories;
pub use self::collector::Collector;
pub use self::config::OnPolicyConfig;
pub use self::iteration::Iteration;
pub use self::minibatches::{Loss, Minibatches};
use crate::normalize::Normalizer;
use crate::optim::{Descent, Optimizer};
use crate::phases::Phase;
use crate::transfer::adopt_networks;
use crate::{
    Aborted, Algorithm, Compiled, Fault, LearningConfig, Metrics, Networks, Policy, SettingError,
    Stepped, Task, TrainError,
};

/// What is particular to an on-policy algorithm. [`pqn`](crate::pqn) is an example; an actor-critic
/// needs only [a function](OnPolicy::new).
pub trait Learner: 'static {
    /// The networks, which one optimiser trains.
    type Params: Tree;

    /// The parameters before any learning, and a key for the rest of the run.
    fn init(&self, key: Key, task: &Task) -> (Self::Params, Key);

    /// Which of them act and give values. Those are the first critic's, or else the best scores.
    fn networks(&self, params: &Self::Params, task: &Task) -> Networks;

    /// The agent after it has learnt from a rollout. It is compiled.
    fn update(
        &self,
        agent: Agent<Self::Params>,
        iteration: Iteration,
    ) -> (Agent<Self::Params>, Metrics);
}

/// Parameters with their optimiser.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent<P = ActorCritic> {
    /// The networks.
    pub params: Trained<P>,
    /// The optimiser.
    pub optimizer: Optimizer<P>,
}

impl<P: Tree> Agent<P> {
    /// One step down the gradient of `loss`, with the metrics from before it.
    pub fn descend(
        mut self,
        learning_rate: &Array,
        loss: impl Fn(&mut P) -> (Array, Metrics),
    ) -> (Self, Metrics) {
        let Descent { aux: metrics, grad_norm, .. } =
            self.optimizer.descend(&mut self.params, learning_rate, loss);
        (self, metrics.with("train/grad_norm", grad_norm))
    }
}

/// All of an on-policy algorithm that changes.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct State<P = ActorCritic> {
    /// What is learnt.
    #[tree(rename = "learner")]
    pub agent: Agent<P>,
    /// The running statistics.
    pub normalizer: Normalizer,
    /// The source of actions and shuffles.
    pub key: Key,
    #[tree(rename = "states")]
    memories: Memories,
}

/// What the compiled part of an iteration gives.
#[derive(Tree)]
struct Updated<P> {
    agent: Agent<P>,
    metrics: Metrics,
    /// That of the values after the rollout, if they are recurrent.
    critic_state: Option<Array>,
}

/// The driver of an on-policy algorithm with parameters `P`.
pub struct OnPolicy<P = ActorCritic> {
    collector: Collector,
    learner: Rc<dyn Learner<Params = P>>,
    config: LearningConfig,
    task: Task,
    planned_steps: u64,
    update: Compiled<(Agent<P>, Iteration), Updated<P>>,
}

impl<P> std::fmt::Debug for OnPolicy<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OnPolicy").field("config", &self.config).finish_non_exhaustive()
    }
}

impl<P: Tree + 'static> OnPolicy<P> {
    /// Checks `config` against `task`. The learner gives its networks at most the share
    /// `1 / minibatches` of a rollout at once.
    pub fn of_parts(
        collector: Collector,
        learner: impl Learner<Params = P>,
        config: LearningConfig,
        task: &Task,
        minibatches: usize,
    ) -> Result<Self, SettingError> {
        config.check()?;
        if task.setup.dataset.is_some() {
            let problem = "is set, but an on-policy algorithm learns only from its own steps; use \
                           bc, iql or an off-policy one";
            return Err(SettingError::new("dataset", problem));
        }
        let rows = task.check_rollout(collector.steps())?;
        // A recurrent network values the whole rollout at once.
        let share = if task.setup.network.is_recurrent() { 1 } else { minibatches.max(1) };
        task.check_networks((rows / share).max(task.setup.num_envs))?;

        let learner = Rc::new(learner);
        let (own_learner, own_task) = (learner.clone(), task.clone());
        let update = jit(move |(agent, mut iteration): (Agent<P>, Iteration)| {
            iteration.networks = Some(own_learner.networks(&agent.params, &own_task));
            let critic_state = iteration.critic_states().map(|states| states.get(-1));
            let (agent, metrics) = own_learner.update(agent, iteration);
            Updated { agent, metrics, critic_state }
        });
        Ok(Self {
            collector,
            learner,
            config,
            task: task.clone(),
            planned_steps: task.setup.whole_iterations(rows as u64)?,
            update: Box::new(update),
        })
    }

    fn networks(&self, agent: &Agent<P>) -> Networks {
        self.learner.networks(&agent.params, &self.task)
    }
}

impl<P: Tree + 'static> Algorithm for OnPolicy<P> {
    type State = State<P>;

    fn init(&self, key: Key) -> Result<State<P>, TrainError> {
        let (params, key) = self.learner.init(key, &self.task);
        let agent =
            Agent { optimizer: self.config.optimizer_for(&params), params: Trained(params) };
        Ok(State {
            memories: Memories::first(&self.networks(&agent), self.task.setup.num_envs),
            agent,
            normalizer: Normalizer::new(&self.task, self.config.gamma),
            key,
        })
    }

    fn step(&self, mut state: State<P>, envs: &mut VecEnv) -> Stepped<State<P>> {
        let before = envs.steps();
        let progress = self.task.setup.progress(before);
        let policy = state.normalizer.policy(self.networks(&state.agent));

        let mut actor_state = state.memories.actor.clone();
        let (rollout, frames) =
            match self.collector.collect(envs, &policy, &mut actor_state, &mut state.key, progress)
            {
                Ok(collected) => collected,
                Err(error) => return Err(Aborted::keeping(error, state, before)),
            };
        let State { agent, mut normalizer, mut key, memories } = state;
        normalizer.observe(&rollout.observations, &rollout.results);
        // The learner gets the actor's own encoder, so that it sees the same features.
        let scaling = normalizer.scaling(policy.encoder.clone());
        // As their only owner, the learner updates the parameters where they lie.
        drop(policy);

        let learning_rate = self.config.learning_rate.at(progress).into();
        let iteration = Iteration {
            rollout,
            frames,
            scaling,
            memories,
            networks: None,
            progress: progress.into(),
            learning_rate,
            key: key.fresh(),
        };
        let Updated { agent, metrics, critic_state } =
            Phase::Learning.run(|| (self.update)((agent, iteration)));
        let memories = Memories { actor: actor_state, critic: critic_state };
        Ok((State { agent, normalizer, key, memories }, self.collector.report(progress, metrics)))
    }

    fn abandon_episodes(&self, state: &mut State<P>) {
        state.normalizer.abandon_episodes();
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &State<P>) -> Policy {
        state.normalizer.policy(self.networks(&state.agent))
    }

    fn adopt(&self, state: &mut State<P>, policy: &Policy) -> Result<(), Fault> {
        state.normalizer.adopt(&policy.encoder);
        adopt_networks(&mut state.agent, |agent| self.networks(agent), policy)
    }
}
