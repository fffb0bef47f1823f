//! The Zoo's `atari` entries, which have the environments and the network of our Atari presets.

use keyfold_rl::nn::{ConvConfig, Sides};
use serde_json::{Value as Json, json};

use super::entry::{Entry, wrong};
use crate::ConfigError;
use crate::yaml::{Node, Value};

pub(super) const WRAPPER: &str = "stable_baselines3.common.atari_wrappers.AtariWrapper";
const PREPROCESSING: &str = "keyfold.atari:Preprocessing";

/// Whether the Zoo would take its `atari` entry for this id.
pub(super) fn is_a_game(id: &str) -> bool {
    id.starts_with("ALE/") || id.contains("NoFrameskip-")
}

/// What stands for [`WRAPPER`] with these `keywords`.
pub(super) fn wrappers(keywords: Option<&Node>, node: &Node) -> Result<Vec<Json>, ConfigError> {
    let mut given = Entry::of("AtariWrapper", keywords.unwrap_or(&node.with(Value::Null)))?;
    let options = json!({
        "noop_max": given.count("noop_max", 30)?,
        "frame_skip": given.count("frame_skip", 4)?,
        "screen_size": given.count("screen_size", 84)?,
        "lives": given.flag("terminal_on_life_loss", true)?,
    });
    let clipping = json!({ "ClipReward": { "min_reward": -1, "max_reward": 1 } });
    let clipping = given.flag("clip_reward", true)?.then_some(clipping);
    given.finish()?;
    Ok([json!({ PREPROCESSING: options })].into_iter().chain(clipping).collect())
}

/// What the game under these `wrappers` needs, if they are Atari's.
pub(super) fn env_options(wrappers: &[Json]) -> Json {
    match wrappers.iter().any(|wrapper| wrapper.get(PREPROCESSING).is_some()) {
        true => json!({ "frameskip": 1, "obs_type": "ram" }),
        false => json!({}),
    }
}

/// The `network` of `CnnPolicy`: Mnih et al.'s, which an actor and its critic share.
pub(super) fn network(policy: &mut Entry, algorithm: &str) -> Result<Json, ConfigError> {
    if let Some(node) = policy.take("net_arch").filter(|node| node.to_json() != json!([])) {
        return Err(wrong("net_arch", &node, "left out for `CnnPolicy`"));
    }
    let conv = [[32, 8, 4], [64, 4, 2], [64, 3, 1]].map(|[filters, kernel, stride]| {
        let mut layer = ConvConfig::default();
        layer.filters = filters;
        layer.kernel = Sides::Square(kernel);
        layer.stride = Sides::Square(stride);
        layer
    });
    let is_on_policy = ["a2c", "ppo"].contains(&algorithm);
    Ok(json!({
        "conv": conv,
        "hidden": [512],
        "activation": "relu",
        "shared": is_on_policy.then_some("all"),
        "init": if is_on_policy && policy.flag("ortho_init", true)? { "orthogonal" } else { "uniform" },
    }))
}
