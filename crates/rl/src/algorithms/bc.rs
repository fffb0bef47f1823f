//! Behaviour cloning (Pomerleau 1988): a network learns to give the actions of a dataset.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::Trained;
use crate::nn::{Role, Torso};
use crate::off_policy::{
    Batch, HindsightConfig, Learner, OffPolicy, OffPolicyConfig, Sampling, Update, Updated,
};
use crate::optim::{Descent, Optimizer, OptimizerConfig};
use crate::replay::SequenceConfig;
use crate::{
    Actor, AlgorithmConfig, Metrics, Networks, Output, Schedule, SettingError, Task, Unused,
};

/// The `bc` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BcConfig {
    /// The optimiser's learning rate.
    pub learning_rate: Schedule,
    /// The kind of optimiser.
    pub optimizer: OptimizerConfig,
    /// The limit on the length of the gradient, if any.
    pub max_grad_norm: Option<f64>,
    /// The steps in each update.
    pub batch_size: usize,
    /// If set, steps are also learnt from as if they had aimed at a goal that their episode achieved.
    pub hindsight: Option<HindsightConfig>,
    /// The sequences that a recurrent network learns from.
    pub sequences: SequenceConfig,
}

impl Default for BcConfig {
    fn default() -> Self {
        let OffPolicyConfig { optimizer, max_grad_norm, batch_size, hindsight, sequences, .. } =
            Default::default();
        let learning_rate = Schedule::cosine(1e-3, 0.0);
        Self { learning_rate, optimizer, max_grad_norm, batch_size, hindsight, sequences }
    }
}

impl BcConfig {
    fn common(&self) -> OffPolicyConfig {
        let mut common = OffPolicyConfig::default();
        common.learning_rate = self.learning_rate;
        common.optimizer = self.optimizer;
        common.max_grad_norm = self.max_grad_norm;
        common.batch_size = self.batch_size;
        common.hindsight = self.hindsight;
        common.sequences = self.sequences;
        common
    }
}

/// `[B]`: minus the log-probability of each discrete action, or the mean squared error of
/// each continuous action.
pub fn losses(actor: &mut Actor, batch: &Batch) -> Array {
    let is_discrete = actor.is_stochastic();
    let pass = actor.train(&batch.inputs);
    match is_discrete {
        true => -pass.distribution().log_prob(&batch.actions),
        false => (pass.greedy() - &batch.actions).square().mean_axis(-1),
    }
}

/// All that behaviour cloning learns.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The network.
    pub params: Trained<Actor>,
    optimizer: Optimizer<Actor>,
}

impl Learner for BcConfig {
    type Agent = Agent;
    type Exploration = Sampling;

    fn init(&self, key: Key, task: &Task) -> (Agent, Sampling) {
        let output = if task.action_space.choices() > 0 { Output::Logits } else { Output::Tanh };
        let network = task.network(key, Role::Actor, task.action_width());
        let actor = Actor::new(network, output, &task.action_space);
        let optimizer = self.common().optimizer_for(&actor);
        (Agent { params: Trained(actor), optimizer }, Sampling::default())
    }

    fn networks(&self, agent: &Agent, _: &Task) -> Networks {
        Networks::new(Torso::default(), agent.params.0.clone(), [])
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Descent { loss, aux: each, .. } =
            agent.optimizer.descend(&mut agent.params, &update.learning_rate, |actor| {
                let each = losses(actor, &update.batch);
                (each.mean(), each)
            });
        Updated::new(agent, each, Metrics::new().with_loss("train/loss", loss))
    }
}

impl AlgorithmConfig for BcConfig {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        task.require_no_critic_only("bc")?;
        OffPolicy::on_dataset(&self.common(), task, *self, "bc")
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        let normalizers =
            Unused::when(true, "algorithm", &["normalize.actions", "normalize.rewards"]);
        [normalizers, self.sequences.unused(task), task.unused_in_network(Some("algorithm"))]
            .concat()
    }
}
