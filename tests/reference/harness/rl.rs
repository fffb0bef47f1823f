use keyfold::prelude::*;
use keyfold::rl::distributions::Categorical;
use keyfold::rl::nn::{Activation, Linear, Mlp};
use keyfold::rl::optim::{Adam, AdamConfig, clip_by_global_norm, global_norm};
use keyfold::rl::replay::WeightScale;
use keyfold::rl::returns::{ValuedSteps, gae};
use keyfold::rl::{PpoConfig, Schedule, ppo};

use super::value::Value;
use super::{Case, Family, Plan};

pub const FAMILY: Family = Family { plan, evaluate };

fn plan(case: &Case) -> Plan {
    let kwargs = &case.0["kwargs"];
    Plan::NotBuilt(match case.op() {
        "optimize" if kwargs["optimizer"] != "adam" => {
            kwargs["optimizer"].as_str().unwrap().to_owned()
        }
        "ppo" if kwargs["params"].get("log_std").is_some() => "continuous ppo".to_owned(),
        "gae" | "categorical" | "optimize" | "ppo" => return Plan::Both,
        "prioritized_replay" | "n_step_returns" => return Plan::Once,
        other => other.to_owned(),
    })
}

fn evaluate(call: &Value) -> Value {
    let kwargs = &call["kwargs"];
    match call["op"].text() {
        "gae" => {
            let [rewards, values, next_values, terminated, truncated] =
                &["rewards", "values", "next_values", "terminated", "truncated"]
                    .map(|name| kwargs[name].array());
            let steps = ValuedSteps { rewards, values, next_values, terminated, truncated };
            let advantages = gae(steps, kwargs["gamma"].number(), kwargs["lam"].number());
            Value::map([("returns", &advantages + values), ("advantages", advantages)])
        }
        "categorical" => {
            let [ours, other] =
                ["logits", "other_logits"].map(|name| Categorical::new(&kwargs[name].array()));
            let log_prob = ours.log_prob(&kwargs["actions"].array());
            Value::map([
                ("probs", ours.probs()),
                ("entropy", ours.entropy()),
                ("kl", ours.kl(&other)),
                ("log_prob", log_prob),
            ])
        }
        "optimize" => optimize(kwargs),
        "prioritized_replay" => prioritized_replay(kwargs),
        "n_step_returns" => n_step_returns(kwargs),
        _ => ppo_loss(kwargs),
    }
}

fn optimize(kwargs: &Value) -> Value {
    let mut config = AdamConfig::default();
    for (name, constant) in
        [("b1", &mut config.beta1), ("b2", &mut config.beta2), ("eps", &mut config.epsilon)]
    {
        *constant = kwargs["options"][name].given().map_or(*constant, Value::number);
    }
    let schedule = Schedule::linear(kwargs["learning_rate"].number(), 0.0);
    let span = kwargs["anneal_steps"].given().map_or(f64::INFINITY, Value::number);

    let mut params = kwargs["params"].arrays();
    let (mut adam, mut history) = (Adam::new(config, &params), Vec::new());
    for (step, gradients) in kwargs["grads"].list().iter().map(Value::arrays).enumerate() {
        let limit = kwargs["max_norm"].given();
        let clipped = limit
            .map_or(gradients.clone(), |limit| clip_by_global_norm(&gradients, limit.number()));
        (params, adam) = adam.update(&params, &clipped, &schedule.at(step as f64 / span).into());
        history.push(Value::map([
            ("grad_norm", Value::from(global_norm(&gradients))),
            ("params", params.clone().into()),
        ]));
    }
    history.into()
}

fn ppo_loss(kwargs: &Value) -> Value {
    let activation =
        if kwargs["activation"].text() == "tanh" { Activation::Tanh } else { Activation::Relu };
    let layer = |layer: &Value| Linear { weight: layer["w"].array(), bias: layer["b"].array() };
    let network = |name: &str| {
        Mlp::new(kwargs["params"][name].list().iter().map(layer).collect(), activation)
    };
    let params = ppo::Params::new(network("actor"), network("critic"));
    let [features, actions, old_log_probs, old_values, advantages, returns] =
        ["observations", "actions", "old_log_probs", "old_values", "advantages", "returns"]
            .map(|name| kwargs["batch"][name].array());
    let batch = ppo::Batch { features, actions, old_log_probs, old_values, advantages, returns };
    let mut config = PpoConfig::default();
    [config.clip, config.value_coef, config.entropy_coef] =
        ["clip", "value_coef", "entropy_coef"].map(|name| kwargs[name].number());
    config.value_clip = kwargs["value_clip"].given().map(Value::number);
    if kwargs["value_clip_style"].given().is_some_and(|style| style.text() == "only") {
        config.value_clip_style = ppo::ValueClipStyle::Only;
    }
    config.normalize_advantages = kwargs["normalize_advantages"].flag();

    let ((loss, metrics), gradients) =
        value_and_grad_with_aux(|params| ppo::loss(&config, &params, &batch))(params.clone());
    let metrics = tree::named_leaves(&metrics);
    let metric = |name: &str| {
        metrics.iter().find(|(path, _)| path.ends_with(name)).unwrap().1.clone().into()
    };
    let layers = |network: Mlp| {
        network
            .layers
            .into_iter()
            .map(|layer| Value::map([("w", layer.weight), ("b", layer.bias)]))
            .collect::<Vec<_>>()
    };
    Value::map([
        ("loss", loss.into()),
        ("log_probs", params.policy(&batch.features).log_prob(&batch.actions).into()),
        ("values", params.values(&batch.features).into()),
        ("policy_loss", metric("policy_gradient_loss")),
        ("value_loss", metric("value_loss")),
        ("entropy", (-Value::array(&metric("entropy_loss"))).into()),
        ("approx_kl", metric("approx_kl")),
        ("clip_fraction", metric("clip_fraction")),
        (
            "grads",
            Value::map([("actor", layers(gradients.actor)), ("critic", layers(gradients.critic))]),
        ),
    ])
}

fn prioritized_replay(kwargs: &Value) -> Value {
    let priorities = kwargs["priorities"].array();
    let [in_buffer, in_batch] = [WeightScale::Buffer, WeightScale::Batch].map(|scale| {
        let config = ReplayConfig::new(priorities.size())
            .prioritized(kwargs["alpha"].number(), kwargs["beta"].number());
        let mut buffer = config.weight_scale(scale).build(&Array::zeros([])).unwrap();
        buffer.add_batch(&priorities).unwrap();
        let handles: Vec<_> = buffer.handles().collect();
        buffer.update_priorities(&handles, priorities.as_slice()).unwrap();
        let sampled: Vec<_> = kwargs["sampled"]
            .array()
            .to_vec::<i32>()
            .iter()
            .map(|&at| handles[at as usize])
            .collect();
        let chances: Vec<f64> =
            handles.iter().map(|&handle| buffer.probability(handle).unwrap()).collect();
        (buffer.get(&sampled).unwrap().weights, Array::from(chances))
    });
    Value::map([
        ("probabilities", in_batch.1),
        ("weights_buffer_max", in_buffer.0),
        ("weights_batch_max", in_batch.0),
    ])
}

/// Through a buffer whose observations are the values, and whose actions number the steps.
fn n_step_returns(kwargs: &Value) -> Value {
    let [reward, values, terminated, truncated] =
        ["rewards", "next_values", "terminated", "truncated"].map(|name| kwargs[name].array());
    let [steps, envs] = *reward.shape() else { unreachable!() };
    let (n, gamma) = (kwargs["n"].integer::<usize>(), kwargs["gamma"].number());
    let config = ReplayConfig::new(steps.max(n) * envs).envs(envs).n_step(n, gamma);
    let mut buffer = config.build(&Transition::like(Array::zeros([]), Array::from(0))).unwrap();
    // The last row bootstraps, as one that is cut off does.
    let truncated = truncated.into_at(-1).set(true);
    let rollout = Transition {
        observation: values.clone(),
        action: Array::arange(steps * envs).reshape([steps, envs]),
        reward,
        next_observation: values,
        terminated,
        truncated,
    };
    (0..steps)
        .for_each(|step| buffer.add_batch(tree::map(&rollout, |leaf| leaf.get(step))).unwrap());

    let Sample { batch, discounts, .. } =
        buffer.get(&buffer.handles().collect::<Vec<_>>()).unwrap();
    let parts = [
        ("returns", &batch.reward + &discounts * batch.next_observation),
        ("reward_sums", batch.reward),
        ("discounts", discounts),
    ];
    let order = batch.action.argsort(0).reshape([steps, envs]);
    Value::map(parts.map(|(name, part)| (name, part.get(&order))))
}
