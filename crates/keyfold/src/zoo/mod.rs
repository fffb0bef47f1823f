//! Entries of RL Baselines3 Zoo as configs. The defaults here are Stable-Baselines3's.

mod atari;
mod entry;
mod off_policy;
mod python;
mod wrappers;

use std::path::Path;

use serde_json::{Value as Json, json};

use self::entry::{Entry, count, number};
use crate::python::PREFIXES;
use crate::yaml::{Node, Value, suggestion, to_text};
use crate::{ConfigError, Registry};

const ALGORITHMS: [&str; 7] = ["a2c", "ppo", "dqn", "sac", "td3", "tqc", "crossq"];

/// The YAML for the entry of `env` in the file at `path`, or else for its `atari` or
/// its `default`.
pub(crate) fn import(
    registry: &Registry,
    path: &Path,
    algorithm: &str,
    env: &str,
) -> Result<String, ConfigError> {
    let refusal = |flag: &str, problem| ConfigError { place: flag.to_owned(), problem };
    let algorithm = ALGORITHMS
        .into_iter()
        .find(|name| name.eq_ignore_ascii_case(algorithm))
        .ok_or_else(|| {
            refusal(
                "--algorithm",
                format!(
                    "`{algorithm}` cannot be imported; {}",
                    suggestion(algorithm, "choices", &ALGORITHMS)
                ),
            )
        })?;
    let id = env.rsplit(':').next().unwrap_or(env).trim();
    let file = Node::open(path)?;
    let family = if atari::is_a_game(id) { "atari" } else { "default" };
    let found = [id, family].into_iter().find_map(|name| Some((name, file.child(name)?)));
    let (name, node) = found.ok_or_else(|| {
        let Value::Map(entries) = &file.value else { return file.error("it has no entries") };
        let advice = suggestion(id, "entries", &Vec::from_iter(entries.iter().map(|it| &it.0)));
        file.error(format!("it has no entry for `{id}`, and no `{family}`; {advice}"))
    })?;

    let mut entry = Entry::of(name, node)?;
    let wrappers =
        entry.take("env_wrapper").map_or(Ok(Vec::new()), |it| wrappers::translate(&it))?;
    let listed = registry.envs().map(|entry| entry.id()).find(|own| own.eq_ignore_ascii_case(env));
    let own = listed.filter(|_| wrappers.is_empty());
    // Gymnasium may not be installed here, so the settings are checked on a built-in environment.
    let stand_in = match (algorithm, node.child("replay_buffer_class")) {
        ("dqn", None) => "CartPole-v1",
        ("dqn", Some(_)) => "BitFlip-v0",
        (_, None) => "Pendulum-v1",
        (_, Some(_)) => "PointGoal-v0",
    };
    let mut config = translate(entry, node, algorithm, own.unwrap_or(stand_in))?;
    // The stand-in has no pictures.
    let conv = config["network"].as_object_mut().and_then(|network| network.remove("conv"));
    if let (Some(_), Some(own)) = (&conv, own) {
        return Err(node.error(format!("`CnnPolicy` is for large pictures, and `{own}` has none")));
    }
    let mut config = registry
        .parse(&config.to_string())
        // Stable-Baselines3 also ignores keys that have no effect.
        .and_then(|config| config.without_unused())
        .map_err(|error| node.error(format!("as a config, {}", error.problem)))?
        .to_json();
    if own.is_none() {
        let env = listed.unwrap_or(env.trim());
        let has_family = PREFIXES.iter().any(|prefix| env.starts_with(&format!("{prefix}:")));
        config["env"] = if has_family { env.into() } else { format!("gymnasium:{env}").into() };
        config["env_options"] = atari::env_options(&wrappers);
        config["wrappers"] = wrappers.into();
        config["network"]["conv"] = conv.unwrap_or(json!([]));
    }
    Ok(format!(
        "# RL Baselines3 Zoo's entry `{}` for {algorithm}.\n{}",
        name.escape_debug(),
        to_text(&config)
    ))
}

/// The config for a model of Stable-Baselines3 whose `keywords` are written as an entry of the Zoo.
pub fn translate_sb3(algorithm: &str, keywords: &str) -> Result<Json, ConfigError> {
    let node = Node::read("model", keywords.as_bytes())?;
    translate(Entry::of("model", &node)?, &node, algorithm, "")
}

fn translate(
    mut entry: Entry,
    node: &Node,
    algorithm: &str,
    env: &str,
) -> Result<Json, ConfigError> {
    let kinds = [("MlpPolicy", false), ("MultiInputPolicy", false), ("CnnPolicy", true)];
    let network = if entry.choice("policy", false, &kinds)? { atari::network } else { network };
    let total_steps = count(
        "n_timesteps",
        &entry.take("n_timesteps").ok_or_else(|| node.error("`n_timesteps` is missing"))?,
    )?;
    let num_envs = entry.count("n_envs", 1)?;
    let mut policy = entry.section("policy_kwargs")?;
    let section = match algorithm {
        "a2c" | "ppo" => on_policy(&mut entry, &mut policy, algorithm == "ppo")?,
        _ => off_policy::section(&mut entry, &mut policy, algorithm, num_envs)?,
    };
    let config = json!({
        "env": env,
        "algorithm": algorithm,
        "total_steps": total_steps,
        "num_envs": num_envs,
        "frame_stack": entry.count("frame_stack", 1)?,
        "normalize": normalize(&mut entry, algorithm)?,
        "network": network(&mut policy, algorithm)?,
        algorithm: section,
    });
    entry.finish().and(policy.finish()).map(|()| config)
}

fn merged(mut first: Json, second: Json) -> Json {
    second.as_object().into_iter().flatten().for_each(|(key, value)| first[key] = value.clone());
    first
}

fn normalize(entry: &mut Entry, algorithm: &str) -> Result<Json, ConfigError> {
    let node = entry.take("normalize");
    let (observations, rewards) = match node.as_ref().map(|node| (node, &node.value)) {
        None => (false, false),
        Some((_, &Value::Bool(both))) => (both, both),
        Some((node, _)) => {
            let mut options = Entry::of("normalize", node)?;
            let flags = (options.flag("norm_obs", true)?, options.flag("norm_reward", true)?);
            options.finish().map(|()| flags)?
        }
    };
    // There, on-policy actions are in the environment's units.
    let actions = !["a2c", "ppo"].contains(&algorithm);
    Ok(json!({ "observations": observations, "rewards": rewards, "actions": actions }))
}

fn network(policy: &mut Entry, algorithm: &str) -> Result<Json, ConfigError> {
    let is_on_policy = ["a2c", "ppo"].contains(&algorithm);
    let (hidden, critic_hidden) = match policy.take("net_arch") {
        None if ["sac", "tqc"].contains(&algorithm) => (json!([256, 256]), Json::Null),
        None if algorithm == "crossq" => (json!([256, 256]), json!([1024, 1024])),
        None if algorithm == "td3" => (json!([400, 300]), Json::Null),
        None => (json!([64, 64]), Json::Null),
        Some(node) => {
            // Older entries wrap the mapping in a list.
            let is_wrapped = node.child("1").is_none()
                && node.child("0").is_some_and(|only| only.to_json().is_object());
            let node = node.child("0").filter(|_| is_wrapped).unwrap_or(&node);
            if node.to_json().is_array() {
                (node.to_json(), Json::Null)
            } else {
                let mut sides = Entry::of("net_arch", node)?;
                let mut widths = |key| sides.take(key).map_or(json!([]), |widths| widths.to_json());
                let both = (widths("pi"), widths(if is_on_policy { "vf" } else { "qf" }));
                sides.finish().map(|()| both)?
            }
        }
    };
    let usual = if is_on_policy { "tanh" } else { "relu" };
    let activations = [("Tanh", "tanh"), ("ReLU", "relu"), ("ELU", "elu"), ("SiLU", "silu")];
    Ok(json!({
        "hidden": hidden,
        "critic_hidden": critic_hidden,
        "activation": policy.choice("activation_fn", usual, &activations)?,
        "init": if is_on_policy && policy.flag("ortho_init", true)? { "orthogonal" } else { "uniform" },
    }))
}

fn exploration(
    entry: &mut Entry,
    policy: &mut Entry,
    log_std_init: f64,
) -> Result<Json, ConfigError> {
    Ok(json!({
        "sde": entry.flag("use_sde", false)?,
        "sde_hold": entry.optional_count("sde_sample_freq", None)?.unwrap_or(0),
        "sde_expln": policy.flag("use_expln", false)?,
        "log_std_init": policy.number("log_std_init", log_std_init)?,
    }))
}

fn on_policy(entry: &mut Entry, policy: &mut Entry, is_ppo: bool) -> Result<Json, ConfigError> {
    let common = json!({
        "learning_rate": entry.schedule("learning_rate", if is_ppo { 3e-4 } else { 7e-4 })?,
        "optimizer": { "adam": { "epsilon": 1e-5 } },
        "max_grad_norm": entry.number("max_grad_norm", 0.5)?,
        "rollout_steps": entry.count("n_steps", if is_ppo { 2048 } else { 5 })?,
        "gamma": entry.number("gamma", 0.99)?,
        "gae_lambda": entry.number("gae_lambda", if is_ppo { 0.95 } else { 1.0 })?,
        "entropy_coef": entry.number("ent_coef", 0.0)?,
        "value_coef": entry.number("vf_coef", 0.5)?,
        "normalize_advantages": entry.flag("normalize_advantage", is_ppo)?,
    });
    let own = if is_ppo {
        json!({
            "epochs": entry.count("n_epochs", 10)?,
            "minibatch_size": entry.count("batch_size", 64)?,
            "clip": entry.schedule("clip_range", 0.2)?,
            "value_clip": entry.schedule("clip_range_vf", Json::Null)?,
            "value_clip_style": "only",
            "target_kl": entry.take("target_kl").map(|node| number("target_kl", &node)).transpose()?,
        })
    } else {
        let rmsprop = match policy.choice("optimizer_class", false, &[("RMSpropTFLike", true)])? {
            true => {
                let mut given = policy.section("optimizer_kwargs")?;
                let decay = given.number("alpha", 0.99)?;
                let epsilon = given.number("eps", 1e-8)?;
                given.finish()?;
                Some(json!({ "decay": decay, "epsilon": epsilon, "epsilon_in_root": true }))
            }
            false => {
                let usual =
                    json!({ "decay": 0.99, "epsilon": entry.number("rms_prop_eps", 1e-5)? });
                entry.flag("use_rms_prop", true)?.then_some(usual)
            }
        };
        rmsprop.map_or(Json::Null, |options| json!({ "optimizer": { "rmsprop": options } }))
    };
    Ok(merged(merged(common, own), exploration(entry, policy, 0.0)?))
}
