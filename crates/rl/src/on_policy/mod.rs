//! Learning from each rollout, which is then discarded. [`OnPolicy`] has a [`Collector`] act, and
//! hands the rollout to a [`Learner`].

mod actor_critic;
mod batch;
mod collector;
mod config;
mod driver;
mod frames;
mod iteration;
mod minibatches;

use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_array::tree::Trained;
use keyfold_envs::VecEnv;
use keyfold_envs::arrays::EnvStates;

pub use self::actor_critic::ActorCritic;
pub use self::batch::Batch;
use self::batch::RecurrentStates;
pub use self::collector::Collector;
pub(crate) use self::collector::{Acting, ActorOutputs, Collected};
pub use self::config::OnPolicyConfig;
use self::driver::CompiledRun;
pub(crate) use self::driver::Driver;
pub use self::iteration::Iteration;
pub use self::minibatches::{Loss, Minibatches};
use crate::agents::Teammate;
use crate::normalize::Normalizer;
use crate::optim::{Descent, Optimizer};
use crate::{
    Algorithm, CompiledSteps, Fault, LearningConfig, Metrics, Networks, Policy, SettingError,
    Stepped, Task, TrainError,
};

/// What is particular to an on-policy algorithm. [`pqn`](crate::pqn) is an example; an actor-critic
/// needs only [a function](OnPolicy::new).
pub trait Learner: 'static {
    /// The networks, which one optimiser trains.
    type Params: Tree;

    /// The parameters before any learning, and a key for the rest of the run.
    fn init(&self, key: Key, task: &Task) -> (Self::Params, Key);

    /// Which of the parameters act, and which give values. The values are the first critic's, or
    /// else the actor's best scores.
    fn networks(&self, params: &Self::Params, task: &Task) -> Networks;

    /// The agent after it has learnt from a rollout. The driver compiles this function.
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
    /// Takes one step down the gradient of `loss`. The metrics are from before the step.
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

/// Everything that changes while an on-policy algorithm trains.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct State<P = ActorCritic> {
    /// What is learnt.
    #[tree(rename = "learner")]
    pub agent: Agent<P>,
    /// The running statistics.
    pub normalizer: Normalizer,
    /// The key for actions and shuffles.
    pub key: Key,
    #[tree(rename = "states")]
    recurrent_states: RecurrentStates,
    /// The environments' states, if they are array code.
    envs: Option<EnvStates>,
}

/// The driver of an on-policy algorithm with parameters `P`.
pub struct OnPolicy<P = ActorCritic> {
    driver: Rc<Driver<P>>,
    planned_steps: u64,
    /// This is set if the environments are array code.
    compiled: Option<CompiledRun<P>>,
}

impl<P> std::fmt::Debug for OnPolicy<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OnPolicy").field("config", &self.driver.config).finish_non_exhaustive()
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
        let at_once = if task.setup.network.is_recurrent() {
            collector.steps() * task.columns()
        } else {
            rows / minibatches.max(1)
        };
        let num_envs = task.setup.num_envs;
        let rows_key = if collector.steps() > num_envs { "rollout_steps" } else { "num_envs" };
        task.check_networks_blaming(at_once.max(task.columns()), rows_key)?;

        if task.arrays.is_some() {
            task.setup.check_countable(num_envs)?;
        }
        let planned_steps = task.setup.whole_iterations((collector.steps() * num_envs) as u64)?;
        let driver = Rc::new(Driver::new(collector, learner, config, task));
        let compiled = task.arrays.clone().map(|envs| CompiledRun::new(&driver, envs));
        Ok(Self { driver, planned_steps, compiled })
    }
}

impl<P: Tree + 'static> Algorithm for OnPolicy<P> {
    type State = State<P>;

    fn init(&self, key: Key) -> Result<State<P>, TrainError> {
        Ok(self.driver.init(key))
    }

    fn step(&self, state: State<P>, envs: &mut VecEnv) -> Stepped<State<P>> {
        let progress = self.driver.task.setup.progress(envs.steps());
        let (state, metrics) = match &self.compiled {
            Some(compiled) => compiled.iteration.run(state, envs)?,
            None => self.driver.iterate(state, envs)?,
        };
        Ok((state, self.driver.collector.add_metrics(progress, metrics)))
    }

    fn abandon_episodes(&self, state: &mut State<P>) {
        state.normalizer.abandon_episodes();
    }

    fn untrained_steps(&self) -> u64 {
        (self.driver.collector.steps() * self.driver.task.setup.num_envs) as u64
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &State<P>) -> Policy {
        if self.compiled.is_some() {
            read_back(state);
        }
        self.driver.policy(state)
    }

    fn adopt(&self, state: &mut State<P>, policy: &Policy) -> Result<(), Fault> {
        self.driver.adopt(state, policy)
    }

    fn teammate(&self) -> Option<Teammate> {
        Some(Teammate::new(self.driver.clone()))
    }

    fn compiled(&self) -> Option<&dyn CompiledSteps<State<P>>> {
        self.compiled.as_ref().map(|compiled| compiled as _)
    }
}
