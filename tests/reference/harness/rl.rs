use keyfold::prelude::*;
use keyfold::rl::Schedule;
use keyfold::rl::distributions::{Categorical, Gaussian};
use keyfold::rl::normalize::RunningMoments;
use keyfold::rl::optim::{
    AdamConfig, Optimizer, OptimizerConfig, RmsPropConfig, SgdConfig, global_norm, polyak,
};
use keyfold::rl::replay::WeightScale;
use keyfold::rl::returns::{ValuedSteps, discounted_returns, gae};

use super::value::Value;
use super::{Case, Family, Plan, layers, losses};

pub const FAMILY: Family = Family { plan, evaluate };

fn plan(case: &Case) -> Plan {
    match case.op() {
        "aggregate_scores" | "running_moments" if !keyfold::array::default_device().is_cpu() => {
            Plan::SetAside("it is computed on the host")
        }
        "aggregate_scores" | "prioritized_replay" | "n_step_returns" | "running_moments" => {
            Plan::Once
        }
        _ => Plan::Both,
    }
}

fn evaluate(call: &Value) -> Value {
    let kwargs = &call["kwargs"];
    let array = |name: &str| kwargs[name].array();
    let gaussian = |prefix: &str| {
        Gaussian::new(&array(&format!("{prefix}mean")), &array(&format!("{prefix}log_std")))
    };
    match call["op"].text() {
        op @ ("gae" | "discounted_returns") => {
            let [rewards, next_values, terminated, truncated] =
                &["rewards", "next_values", "terminated", "truncated"].map(array);
            let values = &kwargs["values"].given().map_or(rewards.clone(), Value::array);
            let steps = ValuedSteps { rewards, values, next_values, terminated, truncated };
            if op == "discounted_returns" {
                return discounted_returns(steps, kwargs["gamma"].number()).into();
            }
            let advantages = gae(steps, kwargs["gamma"].number(), kwargs["lam"].number());
            Value::map([("returns", &advantages + values), ("advantages", advantages)])
        }
        op if layers::OPS.contains(&op) => layers::evaluate(op, kwargs),
        op @ ("tqc" | "crossq" | "xqc") => super::critics::evaluate(op, kwargs),
        "categorical" => {
            let [ours, other] =
                ["logits", "other_logits"].map(|name| Categorical::new(&array(name)));
            Value::map([
                ("probs", ours.probs()),
                ("entropy", ours.entropy()),
                ("kl", ours.kl(&other)),
                ("log_prob", ours.log_prob(&array("actions"))),
            ])
        }
        "gaussian" => {
            let [ours, other] = ["", "other_"].map(gaussian);
            Value::map([
                ("entropy", ours.entropy()),
                ("kl", ours.kl(&other)),
                ("log_prob", ours.log_prob(&array("actions"))),
            ])
        }
        "tanh_gaussian_sample" => {
            let (actions, log_prob) = gaussian("").squashed().shift_with_log_prob(&array("noise"));
            Value::map([("actions", actions), ("log_prob", log_prob)])
        }
        "tanh_gaussian_log_prob" => gaussian("").squashed().log_prob(&array("actions")).into(),
        "tanh_gaussian_entropy_kl" => {
            let [ours, other] = ["", "other_"].map(|prefix| gaussian(prefix).squashed());
            Value::map([("entropy", ours.entropy()), ("kl", ours.kl(&other))])
        }
        "running_moments" => running_moments(kwargs),
        "aggregate_scores" => aggregate_scores(kwargs),
        "optimize" => optimize(kwargs),
        "polyak" => polyak(&array("target"), &array("online"), kwargs["tau"].number()).into(),
        "prioritized_replay" => prioritized_replay(kwargs),
        "n_step_returns" => n_step_returns(kwargs),
        "shared_ppo" => super::sharing::evaluate(kwargs),
        op => losses::evaluate(op, kwargs),
    }
}

fn aggregate_scores(kwargs: &Value) -> Value {
    let [ours, other] = ["scores", "other_scores"].map(|name| {
        let table = kwargs[name].array().astype(DType::F64);
        keyfold::stats::Scores::new(
            (0..table.shape()[1]).map(|task| table.get(s![.., task]).to_vec()),
        )
    });
    let figures = [
        ("mean", ours.mean()),
        ("median", ours.median()),
        ("iqm", ours.iqm()),
        ("optimality_gap", ours.optimality_gap(kwargs["threshold"].number())),
        ("probability_of_improvement", ours.probability_of_improvement(&other)),
    ];
    Value::map(figures.map(|(name, figure)| (name, Array::from(figure))))
}

fn running_moments(kwargs: &Value) -> Value {
    let batches = kwargs["batches"].arrays();
    let shape = &batches[0].shape()[1..];
    let mut moments = RunningMoments::new(shape.iter().product(), kwargs["initial_count"].number());
    let after = |batch: &Array| {
        moments.update(batch.as_slice::<f32>());
        let parts = [
            ("mean", moments.mean.reshape(shape)),
            ("var", moments.variance.reshape(shape)),
            ("count", moments.count.clone()),
        ];
        Value::map(parts.map(|(name, part)| (name, part.astype(DType::F32))))
    };
    batches.iter().map(after).collect::<Vec<_>>().into()
}

fn optimizer_config(name: &str, options: &Value) -> OptimizerConfig {
    let number = |name: &str| options[name].given().map_or(0.0, Value::number);
    let mut adam = AdamConfig::default();
    let mut rmsprop = RmsPropConfig::default();
    let mut sgd = SgdConfig::default();
    [adam.beta1, adam.beta2, adam.epsilon, adam.weight_decay] =
        ["b1", "b2", "eps", "weight_decay"].map(number);
    [rmsprop.decay, rmsprop.epsilon, sgd.momentum] = ["decay", "eps", "momentum"].map(number);
    [rmsprop.epsilon_in_root, rmsprop.centered, sgd.nesterov] =
        ["eps_in_sqrt", "centered", "nesterov"].map(|name| options[name].flag());
    match name {
        "sgd" => OptimizerConfig::Sgd(sgd),
        "rmsprop" => OptimizerConfig::RmsProp(rmsprop),
        _ => OptimizerConfig::Adam(adam),
    }
}

fn optimize(kwargs: &Value) -> Value {
    let config = optimizer_config(kwargs["optimizer"].text(), &kwargs["options"]);
    let schedule = Schedule::linear(kwargs["learning_rate"].number(), 0.0);
    let span = kwargs["anneal_steps"].given().map_or(f64::INFINITY, Value::number);

    let mut params = kwargs["params"].arrays();
    let mut history = Vec::new();
    let mut optimizer = Optimizer::new(config, &params)
        .with_max_grad_norm(kwargs["max_norm"].given().map(Value::number));
    for (step, gradients) in kwargs["grads"].list().iter().map(Value::arrays).enumerate() {
        (params, optimizer) =
            optimizer.update(&params, &gradients, &schedule.at(step as f64 / span).into());
        history.push(Value::map([
            ("grad_norm", Value::from(global_norm(&gradients))),
            ("params", params.clone().into()),
        ]));
    }
    history.into()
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
    let n = kwargs["n"].integer::<usize>();
    let gamma = kwargs["gamma"].number();
    let config = ReplayConfig::new(steps.max(n) * envs).num_envs(envs).n_step(n, gamma);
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
