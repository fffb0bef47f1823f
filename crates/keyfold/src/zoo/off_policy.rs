//! The section of an off-policy algorithm.

use serde_json::{Value as Json, json};

use super::entry::{Entry, count, number, wrong};
use super::{exploration, merged};
use crate::ConfigError;
use crate::yaml::{Node, Value};

pub(super) fn section(
    entry: &mut Entry,
    policy: &mut Entry,
    algorithm: &str,
    num_envs: u64,
) -> Result<Json, ConfigError> {
    let (rate, batch_size, usual_turns) = match algorithm {
        "dqn" => (1e-4, 32, 4),
        "sac" | "tqc" => (3e-4, 256, 1),
        _ => (1e-3, 256, 1),
    };
    let turns = match entry.take("train_freq") {
        None => usual_turns,
        Some(node) => match (node.child("0"), node.child("1").map(Node::to_json)) {
            (Some(steps), Some(unit)) if unit == "step" => count("train_freq", steps)?,
            (None, _) => count("train_freq", &node)?,
            _ => {
                return Err(wrong(
                    "train_freq",
                    &node,
                    "in steps; keyfold does not train by the episode",
                ));
            }
        },
    };
    let train_every = turns.saturating_mul(num_envs);
    let common = json!({
        "learning_rate": entry.schedule("learning_rate", rate)?,
        "gamma": entry.number("gamma", 0.99)?,
        "batch_size": entry.count("batch_size", batch_size)?,
        "buffer_size": entry.count("buffer_size", 1_000_000)?,
        "warmup_steps": entry.count("learning_starts", 100)?,
        "train_every": train_every,
        "gradient_steps": entry.optional_count("gradient_steps", Some(1))?.unwrap_or(train_every),
        "n_step": entry.count("n_steps", 1)?,
        "hindsight": hindsight(entry)?,
    });
    // It changes only how the buffer is laid out.
    entry.flag("optimize_memory_usage", false)?;
    let own = match algorithm {
        "dqn" => dqn(entry)?,
        "td3" => td3(entry)?,
        "crossq" => {
            merged(soft(entry, policy)?, json!({ "policy_delay": entry.count("policy_delay", 3)? }))
        }
        _ => {
            let mut own = merged(soft(entry, policy)?, exploration(entry, policy, -3.0)?);
            // There, each stretch between updates starts with a new draw anyway.
            if own["sde_hold"].as_u64() >= Some(turns) {
                own["sde_hold"] = 0.into();
            }
            own["tau"] = entry.number("tau", 0.005)?.into();
            if algorithm == "tqc" {
                own["quantiles"] = policy.count("n_quantiles", 25)?.into();
                own["dropped_quantiles"] = entry.count("top_quantiles_to_drop_per_net", 2)?.into();
            }
            own
        }
    };
    Ok(merged(common, own))
}

fn hindsight(entry: &mut Entry) -> Result<Json, ConfigError> {
    if !entry.choice("replay_buffer_class", false, &[("HerReplayBuffer", true)])? {
        return Ok(Json::Null);
    }
    let mut given = entry.section("replay_buffer_kwargs")?;
    let strategies = ["future", "final", "episode"].map(|name| (name, name));
    let strategy = given.choice("goal_selection_strategy", "future", &strategies)?;
    let goals = given.count("n_sampled_goal", 4)?;
    given.finish().map(|()| json!({ "goals": goals, "strategy": strategy }))
}

fn dqn(entry: &mut Entry) -> Result<Json, ConfigError> {
    Ok(json!({
        "max_grad_norm": entry.number("max_grad_norm", 10.0)?,
        "target_every": entry.count("target_update_interval", 10_000)?,
        "epsilon": {
            "from": entry.number("exploration_initial_eps", 1.0)?,
            "to": entry.number("exploration_final_eps", 0.05)?,
            "over": entry.number("exploration_fraction", 0.1)?,
        },
    }))
}

/// The keys of all that maximise entropy.
fn soft(entry: &mut Entry, policy: &mut Entry) -> Result<Json, ConfigError> {
    let mut automatic = |key: &str| -> Result<(bool, Option<f64>), ConfigError> {
        let Some(node) = entry.take(key) else { return Ok((true, None)) };
        match node.to_json().as_str().and_then(|text| text.strip_prefix("auto")) {
            Some("") => Ok((true, None)),
            Some(start) => Ok((true, Some(number(key, &node.with(Value::Text(start.into())))?))),
            None => Ok((false, Some(number(key, &node)?))),
        }
    };
    let (is_learnt, temperature) = automatic("ent_coef")?;
    let (_, target_entropy) = automatic("target_entropy")?;
    Ok(json!({
        "critics": policy.count("n_critics", 2)?,
        "temperature": temperature.unwrap_or(1.0),
        "learn_temperature": is_learnt,
        "target_entropy": target_entropy,
    }))
}

fn td3(entry: &mut Entry) -> Result<Json, ConfigError> {
    let kinds = [("normal", Some("gaussian")), ("ornstein-uhlenbeck", Some("ornstein_uhlenbeck"))];
    let kind = entry.choice("noise_type", None, &kinds)?;
    let std = entry.number("noise_std", 0.0)?;
    Ok(json!({
        "tau": entry.number("tau", 0.005)?,
        "policy_delay": entry.count("policy_delay", 2)?,
        "noise": { kind.unwrap_or("gaussian"): { "std": kind.map_or(0.0, |_| std) } },
        "target_noise": entry.number("target_policy_noise", 0.2)?,
        "target_noise_clip": entry.number("target_noise_clip", 0.5)?,
    }))
}
