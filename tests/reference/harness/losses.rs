//! The algorithms' losses and their gradients.

use keyfold::prelude::*;
use keyfold::rl::nn::{Activation, Encoder, Encoding, Linear, Mlp, Network, Torso};
use keyfold::rl::off_policy::{self, Critics};
use keyfold::rl::on_policy::{ActorCritic, Batch};
use keyfold::rl::{
    A2cConfig, Actor, DqnConfig, Metrics, Output, PpoConfig, ReinforceConfig, SacConfig, Schedule,
    Td3Config,
};
use keyfold::rl::{a2c, dqn, ppo, reinforce, sac, td3};

use super::value::Value;

pub fn evaluate(op: &str, kwargs: &Value) -> Value {
    match op {
        "ppo" => ppo(kwargs),
        "reinforce" => reinforce(kwargs),
        "dqn" => dqn(kwargs),
        "sac" => sac(kwargs),
        "td3" => td3(kwargs),
        other => unreachable!("there is no operation {other}"),
    }
}

fn network(kwargs: &Value, layers: &Value) -> Network {
    let activation =
        if kwargs["activation"].text() == "tanh" { Activation::Tanh } else { Activation::Relu };
    let layer = |layer: &Value| Linear { weight: layer["w"].array(), bias: layer["b"].array() };
    let mut layers: Vec<Linear> = layers.list().iter().map(layer).collect();
    let head = layers.pop().unwrap();
    Network::new(Mlp::new(layers, activation), head)
}

fn layers(network: &Network) -> Value {
    let leaves = tree::leaves(network);
    leaves
        .chunks(2)
        .map(|layer| Value::map([("w", layer[0].clone()), ("b", layer[1].clone())]))
        .collect::<Vec<_>>()
        .into()
}

/// No loss looks at the actions' bounds.
fn actor(kwargs: &Value, layers: &Value, output: Output) -> Actor {
    Actor::new(network(kwargs, layers), output, &Space::Discrete(1))
}

/// The loss, its metrics under the reference's names, and its gradients.
fn on_policy(kwargs: &Value, loss: impl Fn(&mut ActorCritic, &Batch) -> (Array, Metrics)) -> Value {
    let given = &kwargs["params"];
    let log_std = kwargs["params"]["log_std"].given().map(Value::array);
    let mut actor = actor(
        kwargs,
        &given["actor"],
        if log_std.is_some() { Output::Means } else { Output::Logits },
    );
    actor.log_std = log_std;
    let params = ActorCritic::new(Torso::default(), actor, Some(network(kwargs, &given["critic"])));
    let [features, actions, old_log_probs, old_values, advantages, returns] =
        ["observations", "actions", "old_log_probs", "old_values", "advantages", "returns"]
            .map(|name| kwargs["batch"][name].given().map_or(Array::zeros([]), Value::array));
    let encoder = Encoder::new(Encoding::Flatten(features.shape()[1..].to_vec()));
    let batch = Batch::new(
        encoder,
        features.into(),
        actions,
        old_log_probs,
        old_values,
        advantages,
        returns,
    );

    let ((loss, metrics), gradients) =
        value_and_grad_with_aux(|mut params| loss(&mut params, &batch))(params.clone());
    let (policy, values) = params.clone().train(&batch);
    let metrics = metrics.renamed("train/policy_gradient_loss", "train/policy_loss");
    let maybe = |array: Option<&Array>| array.cloned().map_or(Value::Null, Value::from);
    let parts = ["policy_loss", "value_loss", "approx_kl", "clip_fraction"];
    let gradients = [
        ("actor", layers(&gradients.actor.network)),
        ("critic", layers(gradients.critic.as_ref().unwrap())),
        ("log_std", maybe(gradients.actor.log_std.as_ref())),
    ];
    Value::map(
        parts.map(|name| (name, maybe(metrics.array(&format!("train/{name}"))))).into_iter().chain(
            [
                ("loss", loss.into()),
                ("log_probs", policy.log_prob(&batch.actions).into()),
                ("values", values.into()),
                ("entropy", (-metrics.array("train/entropy_loss").unwrap()).into()),
                ("grads", Value::map(gradients)),
            ],
        ),
    )
}

fn ppo(kwargs: &Value) -> Value {
    let mut config = PpoConfig::default();
    [config.common.value_coef, config.common.entropy_coef] =
        ["value_coef", "entropy_coef"].map(|name| kwargs[name].number().into());
    config.common.normalize_advantages = kwargs["normalize_advantages"].flag();
    config.clip = Schedule::constant(kwargs["clip"].number());
    config.value_clip = kwargs["value_clip"].given().map(Value::number).map(Schedule::constant);
    if kwargs["value_clip_style"].given().is_some_and(|style| style.text() == "only") {
        config.value_clip_style = ppo::ValueClipStyle::Only;
    }
    on_policy(kwargs, |params, batch| {
        let terms = ppo::Terms::new(&config, params, batch, &Array::zeros([]));
        let (loss, metrics) = terms.loss(&config);
        (loss, metrics.with("train/approx_kl", terms.approx_kl()))
    })
}

/// A2C's loss is the same when it is given these advantages, so both are held to the reference.
fn reinforce(kwargs: &Value) -> Value {
    let mut config = ReinforceConfig::default();
    let mut other = A2cConfig::default();
    [config.common.value_coef, config.common.entropy_coef] =
        ["value_coef", "entropy_coef"].map(|name| kwargs[name].number().into());
    config.common.normalize_advantages = false;
    other.common = config.common;
    on_policy(kwargs, |params, batch| {
        let mut given = batch.clone();
        given.advantages = stop_gradient(&(&batch.returns - params.train(batch).1));
        let (loss, metrics) = reinforce::loss(&config, params, batch, &0.0.into());
        (0.5 * (loss + a2c::loss(&other, params, &given, &0.0.into()).0), metrics)
    })
}

fn transitions(kwargs: &Value) -> off_policy::Batch {
    let [features, actions, rewards, next_features, terminated] =
        ["observations", "actions", "rewards", "next_observations", "terminated"]
            .map(|name| kwargs["batch"][name].array());
    let discounts = where_(terminated, 0, rewards.full_like(kwargs["gamma"].number()));
    let weights = kwargs["batch"]["weights"].given().map_or(rewards.ones_like(), Value::array);
    let [inputs, next_inputs] = [&features, &next_features].map(Into::into);
    let mut batch = off_policy::Batch::new(inputs, actions, rewards, next_inputs, discounts);
    batch.weights = weights;
    batch
}

fn dqn(kwargs: &Value) -> Value {
    let mut config = DqnConfig::default();
    let batch = transitions(kwargs);
    config.double = kwargs["double"].flag();
    config.huber_delta = Some(kwargs["huber_delta"].number());
    let [params, targets] = ["params", "target_params"]
        .map(|name| dqn::QNetwork::new(Torso::default(), network(kwargs, &kwargs[name]), None));
    let ((loss, errors), gradients) =
        value_and_grad_with_aux(|mut params| dqn::loss(&config, &mut params, &targets, &batch))(
            params,
        );
    Value::map([
        ("loss", loss.into()),
        ("td_errors", errors.into()),
        ("grads", layers(&gradients.scores)),
    ])
}

fn twin_critics(kwargs: &Value) -> [Critics; 2] {
    ["critics", "target_critics"].map(|name| {
        Critics::new(Torso::default(), [0, 1].map(|at| network(kwargs, &kwargs[name].list()[at])))
    })
}

type CriticLoss = fn(&mut Critics, &off_policy::Batch, &Array) -> (Array, Array);

fn critic_update(
    critics: &Critics,
    batch: &off_policy::Batch,
    targets: Array,
    loss: CriticLoss,
) -> Value {
    let (loss, gradients) =
        value_and_grad(|mut critics| loss(&mut critics, batch, &targets).0)(critics.clone());
    Value::map([
        ("loss", Value::from(loss)),
        (
            "q",
            Array::stack(&critics.outputs(&batch.inputs.features, &batch.actions), 0)
                .squeeze_axis(-1)
                .into(),
        ),
        ("targets", targets.into()),
        ("grads", gradients.networks.iter().map(layers).collect::<Vec<_>>().into()),
    ])
}

fn sac(kwargs: &Value) -> Value {
    let [critics, targets] = twin_critics(kwargs);
    let batch = transitions(kwargs);
    let noise = kwargs["noise"].array();
    let output = Output::Squashed([0, 1].map(|end| kwargs["log_std_range"].list()[end].number()));
    let params = sac::Params::new(
        actor(kwargs, &kwargs["actor"], output),
        critics,
        kwargs["log_alpha"].array(),
    );
    let targets = params.critic_targets(&targets, &batch, &kwargs["next_noise"].array());
    let ((loss, log_probs), gradients) = value_and_grad_with_aux(|mut actor| {
        sac::actor_loss(&mut actor, &params.critics, &params.log_temperature, &batch, &noise)
    })(params.actor.clone());
    let temperature = |form| {
        let mut config = SacConfig::default();
        config.temperature_loss = form;
        config.target_entropy = Some(kwargs["target_entropy"].number().into());
        let (loss, gradient) =
            value_and_grad(|log| sac::temperature_loss(&config, &log, &log_probs, 0, &0.0.into()))(
                params.log_temperature.clone(),
            );
        Value::map([("loss", loss), ("grads", gradient)])
    };
    let actor = [
        ("loss", loss.into()),
        (
            "actions",
            params
                .actor
                .forward(&batch.inputs)
                .gaussian()
                .squashed()
                .shift_with_log_prob(&noise)
                .0
                .into(),
        ),
        ("log_probs", log_probs.clone().into()),
        ("grads", layers(&gradients.network)),
    ];
    Value::map([
        ("critic", critic_update(&params.critics, &batch, targets, sac::critic_loss)),
        ("actor", Value::map(actor)),
        ("temperature_log", temperature(sac::TemperatureLoss::Log)),
        ("temperature_exp", temperature(sac::TemperatureLoss::Linear)),
    ])
}

fn td3(kwargs: &Value) -> Value {
    let [critics, target_critics] = twin_critics(kwargs);
    let batch = transitions(kwargs);
    let mut config = Td3Config::default();
    [config.target_noise, config.target_noise_clip] =
        ["noise_std", "noise_clip"].map(|name| kwargs[name].number().into());
    let [actor, target_actor] =
        ["actor", "target_actor"].map(|name| actor(kwargs, &kwargs[name], Output::Tanh));
    let targets = td3::critic_targets(
        &config,
        &td3::Params::new(target_actor, target_critics),
        &batch,
        &kwargs["next_noise"].array(),
        &0.0.into(),
    );
    let (loss, gradients) =
        value_and_grad(|mut actor| td3::actor_loss(&mut actor, &critics, &batch))(actor.clone());
    let actor = [
        ("loss", loss.into()),
        ("actions", actor.forward(&batch.inputs).greedy().into()),
        ("grads", layers(&gradients.network)),
    ];
    Value::map([
        ("critic", critic_update(&critics, &batch, targets, Critics::loss)),
        ("actor", Value::map(actor)),
    ])
}
