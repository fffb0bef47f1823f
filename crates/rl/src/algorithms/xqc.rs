//! XQC (Palenicek et al. 2025, arXiv:2509.25174).
//!
//! It is [SAC](crate::sac) with three changes that keep the critics' optimisation well conditioned:
//! [batch normalisation](crate::nn::BatchNorm), [weights of unit length](Network::with_unit_weights),
//! and critics that give a distribution of returns and learn by cross-entropy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::{Target, Trained};
use crate::nn::Network;
use crate::off_policy::{
    Batch, Critics, Learner, OffPolicy, OffPolicyConfig, Sampling, Update, Updated,
};
use crate::optim::{Descent, polyak};
use crate::sac::{Optimizers, Params, actor_metrics, q_value};
use crate::{
    Actor, AlgorithmConfig, Metrics, Networks, Output, Schedule, SettingError, Task, Unused,
};

/// The `xqc` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct XqcConfig {
    /// The keys of every off-policy algorithm.
    #[serde(flatten)]
    pub common: OffPolicyConfig,
    /// How many critics there are.
    pub critics: usize,
    /// How many evenly spaced returns a critic gives a probability for.
    pub atoms: usize,
    /// The atoms run from minus this to this. Normalised rewards are scaled to fit, and then it is 5
    /// by default. Without normalised rewards it must be given.
    pub value_limit: Option<f64>,
    /// The share of the way that the target critics move at each update.
    pub tau: Schedule,
    /// The critics' updates for each of the actor's.
    pub policy_delay: u64,
    /// The first weight of entropy.
    pub temperature: f64,
    /// The target of the entropy. By default it is minus half the number of values in an action.
    pub target_entropy: Option<Schedule>,
    /// The share of the way that each batch moves the running statistics.
    pub norm_momentum: f64,
}

impl Default for XqcConfig {
    fn default() -> Self {
        Self {
            common: OffPolicyConfig::default(),
            critics: 2,
            atoms: 101,
            value_limit: None,
            tau: 0.005.into(),
            policy_delay: 3,
            temperature: 0.01,
            target_entropy: None,
            norm_momentum: 0.01,
        }
    }
}

impl XqcConfig {
    fn limit(&self) -> f64 {
        self.value_limit.unwrap_or(5.0)
    }

    /// `[atoms]`: the returns that the critics' outputs are the logits of.
    pub fn support(&self) -> Array {
        Array::linspace(-self.limit(), self.limit(), self.atoms)
    }
}

/// `[B, atoms]`: the distribution that has `probs` at `returns`, moved onto evenly spaced atoms from
/// `-limit` to `limit`. Each probability is split between the two nearest atoms (Bellemare et al.
/// 2017, arXiv:1707.06887, equation 7).
///
/// ```
/// # use keyfold_rl::{array::Array, xqc::project};
/// let projected = project(&Array::from([[0.5, 0.25, 0.25]]), &Array::from([[-0.5, 0.0, 9.0]]), 1.0);
/// assert_eq!(projected, Array::from([[0.25, 0.5, 0.25]]));
/// ```
pub fn project(probs: &Array, returns: &Array, limit: f64) -> Array {
    let [rows, atoms] = [0, 1].map(|axis| probs.shape()[axis]);
    let last = (atoms - 1) as f64;
    let positions = ((returns + limit) * (last / (2.0 * limit))).clip(0, last);
    let below = positions.floor().minimum(last - 1.0);
    let upper_share = probs * (positions - &below);
    let places = below.astype(DType::I32) + (Array::arange(rows) * atoms).expand_dims(1);
    let sums = Array::zeros([rows * atoms]).at(&places).add(probs - &upper_share);
    sums.at(places + 1).add(upper_share).reshape([rows, atoms])
}

/// The probabilities `[B, atoms]` and the mean `[B]` of the critic whose mean is least, in each row.
fn most_pessimistic(logits: &[Array], support: &Array) -> (Array, Array) {
    let estimates = logits.iter().map(|logits| {
        let probs = logits.softmax(-1);
        let mean = (&probs * support).sum_axis(-1);
        (probs, mean)
    });
    let lesser = |(probs, mean): (Array, Array), (other_probs, other): (Array, Array)| {
        (where_(other.less(&mean).expand_dims(1), other_probs, probs), mean.minimum(other))
    };
    estimates.reduce(lesser).expect("there is a critic")
}

/// Each critic's `[B, atoms]` for the batch (`half` is 0) or for its successors (1). Both go through
/// the critics in one pass, so that they have the same statistics.
fn logits_of_half(
    critics: &mut Critics,
    batch: &Batch,
    next_actions: &Array,
    half: usize,
) -> Vec<Array> {
    let features = critics.shared.train(batch.joint_inputs()).features;
    let actions = Array::concatenate(&[&batch.actions, next_actions], 0);
    let inputs = Array::concatenate(&[features, actions], -1);
    let logits = |critic: &mut Network| {
        let hidden = critic.torso.train(&inputs).features;
        critic.apply_head(&hidden.split(2, 0)[half])
    };
    critics.networks.iter_mut().map(logits).collect()
}

/// `[B, atoms]`: the distribution that the critics should give, and the next actions that standard
/// normal `noise` draws.
pub fn critic_targets(
    config: &XqcConfig,
    params: &Params,
    targets: &Critics,
    batch: &Batch,
    noise: &Array,
) -> (Array, Array) {
    let next = &batch.next_inputs;
    let policy = params.actor.forward(params.critics.shared.forward(next)).gaussian().squashed();
    let (actions, log_probs) = policy.shift_with_log_prob(noise);
    let logits = logits_of_half(&mut targets.clone(), batch, &actions, 1);
    let support = config.support();
    let (probs, _) = most_pessimistic(&logits, &support);
    let soft_rewards = &batch.rewards - &batch.discounts * params.log_temperature.exp() * log_probs;
    let returns = soft_rewards.expand_dims(1) + batch.discounts.expand_dims(1) * support;
    (project(&probs, &returns, config.limit()), actions)
}

/// The sum of the critics' weighted mean cross-entropies, and each row's mean error of the value.
pub fn critic_loss(
    config: &XqcConfig,
    critics: &mut Critics,
    batch: &Batch,
    (targets, next_actions): &(Array, Array),
) -> (Array, Array) {
    let logits = logits_of_half(critics, batch, next_actions, 0);
    let sum_over_critics = |of: &dyn Fn(&Array) -> Array| {
        logits.iter().map(of).reduce(|sum, term| sum + term).expect("there is a critic")
    };
    let losses = sum_over_critics(&|it| it.logsumexp_axis(-1) - (targets * it).sum_axis(-1));
    let error = |logits: &Array| ((logits.softmax(-1) - targets) * config.support()).sum_axis(-1);
    let errors = sum_over_critics(&|logits| error(logits).abs()) / logits.len();
    ((&batch.weights * losses).mean(), errors)
}

/// SAC's loss for the actor, with the least of the critics' means, and the log-densities of the
/// actions that standard normal `noise` draws.
pub fn actor_loss(
    config: &XqcConfig,
    actor: &mut Actor,
    critics: &Critics,
    log_temperature: &Array,
    batch: &Batch,
    noise: &Array,
) -> (Array, Array) {
    let features = critics.shared.forward(&batch.inputs).features;
    let (actions, log_probs) =
        actor.train(&features).gaussian().squashed().shift_with_log_prob(noise);
    let (_, values) = most_pessimistic(&critics.outputs(&features, &actions), &config.support());
    ((log_temperature.exp() * &log_probs - values).mean(), log_probs)
}

/// All of XQC that is learnt.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The networks, with their statistics, and the temperature.
    pub params: Trained<Params>,
    /// The critics' slow copies.
    pub targets: Target<Critics>,
    #[tree(flatten)]
    optimizers: Optimizers,
}

impl Learner for XqcConfig {
    type Agent = Agent;
    type Exploration = Sampling;

    fn init(&self, key: Key, task: &Task) -> (Agent, Sampling) {
        let outputs = (Output::Squashed([-10.0, 2.0]), [self.critics, self.atoms]);
        let params =
            Params::with_normalized_networks(key, task, outputs, self.temperature, |network| {
                network.with_batch_norm(self.norm_momentum).with_unit_weights()
            });
        let agent = Agent {
            targets: Target(params.critics.clone()),
            optimizers: Optimizers::new(&self.common, &params),
            params: Trained(params),
        };
        (agent, Sampling::default())
    }

    fn networks(&self, agent: &Agent, _: &Task) -> Networks {
        agent.params.folded().with_support(self.support())
    }

    fn behaviour(&self, agent: &Agent, _: &Task) -> Option<Networks> {
        Some(agent.params.behaviour())
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Update { batch, learning_rate, progress, key, .. } = update;
        let noise = random::normal_like(key, &batch.actions);
        let targets = critic_targets(self, &agent.params, &agent.targets, &batch, &noise);
        let critics = &mut agent.params.critics;
        let Descent { loss, aux: errors, .. } =
            agent.optimizers.critics.descend(critics, &learning_rate, |critics| {
                critic_loss(self, critics, &batch, &targets)
            });
        critics.networks = critics.networks.iter().map(Network::with_unit_weights).collect();
        *agent.targets = polyak(&agent.targets, critics, self.tau.coefficient(&progress));
        Updated::new(agent, errors, Metrics::new().with_loss("train/critic_loss", loss))
    }

    fn delay(&self) -> Option<u64> {
        Some(self.policy_delay)
    }

    fn delayed_update(&self, mut agent: Agent, update: Update) -> (Agent, Metrics) {
        let Update { batch, learning_rate: rate, progress, key, .. } = update;
        let noise = random::normal_like(key, &batch.actions);
        let Params { actor, critics, log_temperature, .. } = &mut *agent.params;
        let Descent { loss, aux: log_probs, .. } =
            agent.optimizers.actor.descend(actor, &rate, |actor| {
                actor_loss(self, actor, critics, log_temperature, &batch, &noise)
            });
        actor.network = actor.network.with_unit_weights();
        let q_value = q_value(&loss, log_temperature, &log_probs);
        let target = self.target_entropy.unwrap_or((-0.5 * noise.shape()[1] as f64).into());
        let shortfall = log_probs.mean() + target.coefficient(&progress);
        agent
            .optimizers
            .temperature
            .descend(log_temperature, &rate, |log| (-log.exp() * &shortfall, ()));
        let metrics = actor_metrics(loss, q_value, &log_probs, log_temperature);
        (agent, metrics)
    }

    fn sync_targets(&self, agent: &mut Agent) {
        *agent.targets = agent.params.critics.clone();
    }

    fn value_limit(&self) -> Option<f64> {
        Some(self.limit())
    }
}

impl AlgorithmConfig for XqcConfig {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        let batch_size = self.common.batch_size;
        task.require_bounded_actions("xqc")?;
        Critics::check_sharing(task)?;
        Critics::check_count(self.critics)?;
        SettingError::check("atoms", self.atoms, 2..=4096)?;
        // One row has no variance.
        SettingError::check("batch_size", batch_size, 2..=((1 << 30) / self.atoms).min(1 << 23))?;
        SettingError::check_memory(
            "atoms",
            32.0 * (self.critics * self.atoms * batch_size) as f64,
        )?;
        if self.value_limit.is_none() && !task.setup.normalize.rewards {
            let problem = "is needed, since rewards are not normalised; set it above the size of \
                           any discounted return, or use `normalize: auto`";
            return Err(SettingError::new("value_limit", problem));
        }
        SettingError::check_positive("value_limit", self.limit())?;
        self.tau.check("tau", 0.0..=1.0)?;
        SettingError::check("policy_delay", self.policy_delay, 1..=1 << 20)?;
        SettingError::check_positive("temperature", self.temperature)?;
        self.target_entropy.map_or(Ok(()), |it| it.check("target_entropy", -1e6..=1e6))?;
        SettingError::check("norm_momentum", self.norm_momentum, 1e-6..=1.0)?;
        // Each takes twice the rows.
        task.check_more_critics(2 * self.critics, batch_size)?;
        OffPolicy::new(&self.common, task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        self.common.unused_with_critics(task)
    }
}
