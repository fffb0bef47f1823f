//! The readers of what people type.

use keyfold::{Config, ConfigError, Registry, cli};
use serde_json::Value as Json;

use crate::{chosen, file_of, for_each_config};

/// Whether no number has grown so large that a step could rightly take long.
fn is_still_tiny(new: &Json, old: &Json) -> bool {
    match new {
        _ if new == old => true,
        Json::Object(all) => all.iter().all(|(key, new)| is_still_tiny(new, &old[key])),
        Json::Array(all) => all.len() < 5 && all.iter().all(|new| is_still_tiny(new, &Json::Null)),
        Json::Number(number) => number.as_u64().is_none_or(|count| count <= 8),
        _ => true,
    }
}

/// A config that is accepted reads back as itself, and can take a step.
fn try_out(base: &Config, read: Result<Config, ConfigError>) -> bool {
    let Ok(config) = read else { return false };
    assert_eq!(Config::parse(&config.to_yaml()).as_ref(), Ok(&config));
    if config != *base && is_still_tiny(&config.to_json(), &base.to_json()) {
        _ = config.trainer(1).and_then(|mut trainer| trainer.step());
    }
    true
}

/// The input is one override on each line, or else a whole config.
pub fn overrides(input: &[u8]) -> bool {
    let Some((base, input)) = chosen(input) else { return false };
    let text = String::from_utf8_lossy(input);
    try_out(&base, base.with(&text.lines().collect::<Vec<_>>()))
        || try_out(&base, Config::load(file_of(input), &[]))
}

pub fn override_samples() -> Vec<Vec<u8>> {
    fn assignments(key: &str, value: &Json) -> String {
        match value.as_object() {
            Some(all) if key.matches('.').count() < 2 => all
                .iter()
                .map(|(name, value)| assignments(&format!("{key}{name}."), value))
                .collect(),
            _ => format!("{}={value}\n", key.trim_end_matches('.')),
        }
    }
    let edits = b"network.hidden.0=3\nnetwork.conv=[]\neval={every: 0}\nnormalize=\nframe_stack=2";
    [
        for_each_config(|config| assignments("", &config.to_json()).into()),
        for_each_config(|config| config.to_yaml().into()),
        for_each_config(|_| edits.into()),
    ]
    .concat()
}

/// The input is the value of a count, of a schedule and of a float.
pub fn numbers(input: &[u8]) -> bool {
    let Some((base, input)) = chosen(input) else { return false };
    let algorithm = base.get("algorithm").unwrap();
    let value = String::from_utf8_lossy(input);
    let own = |key: &str| format!("{}.{key}", algorithm.as_str().unwrap());
    let keys = ["total_steps".into(), "num_envs".into(), own("learning_rate"), own("gamma")];
    keys.map(|key| try_out(&base, base.with(&[&format!("{key}={value}")]))).contains(&true)
}

pub fn number_samples() -> Vec<Vec<u8>> {
    let values = ["1e6", "1_000", "!!float 2.5e3", ".0", "{from: 3e-4, to: 0, over: 0.5}"];
    values.map(|value| for_each_config(|_| value.into())).concat()
}

/// The first byte chooses the algorithm.
pub fn zoo(input: &[u8]) -> bool {
    let Some((&choice, input)) = input.split_first() else { return false };
    let algorithm = ["a2c", "ppo", "dqn", "sac", "td3"][usize::from(choice) % 5];
    let env = if algorithm == "dqn" { "CartPole-v1" } else { "Pendulum-v1" };
    let file = file_of(input);
    let words = ["keyfold", "import-zoo", "--algorithm", algorithm, "--env", env];
    let arguments = words.map(Into::into).into_iter().chain([file.path().into()]);
    cli::main_with(&Registry::new(), arguments.collect()) == 0
}

pub fn zoo_samples() -> Vec<Vec<u8>> {
    let own = [
        "n_steps: 8, ent_coef: 0.0, use_rms_prop: True, normalize: \"{'norm_obs': True}\"",
        "n_envs: 2, batch_size: 32, clip_range: lin_0.2, use_sde: True, normalize: true",
        "train_freq: [4, step], exploration_fraction: 0.2, target_update_interval: 10",
        "ent_coef: auto_0.1, gradient_steps: -1, buffer_size: 1000, learning_starts: 0",
        "noise_type: ornstein-uhlenbeck, noise_std: 0.5, tau: 0.01, frame_stack: 2",
    ];
    let sample = |(choice, own)| {
        let entry = format!(
            "default: {{\n  n_timesteps: !!float 5e4, policy: 'MlpPolicy', learning_rate: lin_1e-3,\n  \
             policy_kwargs: \"dict(net_arch=[8, 8], activation_fn=nn.ReLU)\",\n  {own} }}"
        );
        [vec![choice], entry.into_bytes()].concat()
    };
    (0..).zip(own).map(sample).collect()
}
