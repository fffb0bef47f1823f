//! Starting a run from what another run has learnt.

use std::path::Path;

use keyfold_rl::{FileError, Output, Policy, Snapshot, Trainer};
use serde_json::{Value as Json, json};

use super::progress::Notes;
use super::{CONFIG, Manifest, PolicyChoice, RunError, checkpoints, read_error};
use crate::Config;
use crate::config::AUTO;
use crate::yaml::Node;

/// `config`, with the settings that it leaves open chosen to suit the run or the policy in `source`.
pub(super) fn suited_to(config: Config, source: Option<&Path>) -> Config {
    let Some(source) = source else { return config };
    // Whatever cannot be read here gets its error from `take_over`.
    let policy = policy_in(&config, source).ok();
    let mut changes = Vec::new();
    if config.settings.normalize.is_auto() {
        changes.extend(normalization(source, policy.as_ref()).map(|it| format!("normalize={it}")));
    }
    let continuous = policy.map(|it| it.actor).filter(|it| it.action_space().floats().is_some());
    let squashes_means = continuous.map(|actor| actor.output.squashes_means());
    for (key, value) in [("random_warmup", Some(false)), ("squash_means", squashes_means)] {
        let path = config.path_of(key);
        let is_open = config.get(&path) == Some(Json::Null);
        changes.extend(value.filter(|_| is_open).map(|value| format!("{path}={value}")));
    }
    changes.iter().fold(config, |config, change| config.with(&[change]).unwrap_or(config))
}

fn policy_in(config: &Config, source: &Path) -> Result<Policy, FileError> {
    if source.is_file() {
        return config.load_policy(source);
    }
    if Manifest::read(source).is_ok_and(|manifest| manifest.policies.len() > 1) {
        let problem = "it has several policies, which only a run of the same algorithm and `agents` takes over together; \
                       for a run with one policy, name one policy's file";
        return Err(FileError::new(source, problem));
    }
    config.load_policy(&source.join(PolicyChoice::Latest.file(None)))
}

/// The `normalize` that `source` has learnt with, unless `auto` will do. Its networks would be of
/// no use on inputs of another scale.
fn normalization(source: &Path, policy: Option<&Policy>) -> Option<Json> {
    if source.is_file() {
        let encoder = Some(&policy?.encoder).filter(|it| !it.rescales_everything())?;
        return Some(json!({ "observations": !encoder.standardizers.is_empty() }));
    }
    let theirs = Node::open(&source.join(CONFIG)).ok()?.to_json()["normalize"].take();
    theirs
        .is_object()
        .then(|| json!({ "observations": theirs["observations"], "rewards": theirs["rewards"] }))
}

/// The first state of a run of `config`, with what the run or the policy in `source` has learnt.
/// A run of the same algorithm passes on its whole agent, and any other source passes on its policy.
pub(super) fn take_over(
    config: &Config,
    source: &Path,
    notes: &mut Vec<String>,
) -> Result<Snapshot, RunError> {
    if source.is_file() {
        let policy = policy_in(config, source).map_err(RunError::Read)?;
        return from_policy(config.trainer(1)?, &policy, source, notes);
    }
    let latest = checkpoints::latest(source, &mut Notes(notes), |_| Ok(()))?;
    let latest = latest
        .ok_or("it has no checkpoint; name the folder of one run, or a policy's file")
        .map_err(read_error(source))?;
    let theirs = Node::open(&source.join(CONFIG))?.to_json();
    let trainer = config.trainer(1)?;
    let policy = policy_in(config, source);
    // Older runs have no `squash_means`, so the policies are compared instead.
    let squashes = |policy: &Policy| policy.actor.output.squashes_means();
    let squashes_alike = config.get(&config.path_of("squash_means")).is_none()
        || policy.as_ref().ok().is_none_or(|it| squashes(it) == squashes(&trainer.policy()));
    if squashes_alike && config.get("algorithm").as_ref() == Some(&theirs["algorithm"]) {
        from_checkpoint(config, trainer, source, &theirs, latest)
    } else {
        from_policy(trainer, &policy.map_err(RunError::Read)?, source, notes)
    }
}

fn from_policy(
    mut trainer: Trainer,
    policy: &Policy,
    source: &Path,
    notes: &mut Vec<String>,
) -> Result<Snapshot, RunError> {
    let before = trainer.policy();
    let unfit = |cause| format!("this config cannot start from it: {cause}");
    trainer.init_from_policy(policy).map_err(unfit).map_err(read_error(source))?;
    let after = trainer.policy();
    if policy.actor.output.squashes_means() != after.actor.output.squashes_means() {
        notes.push(
            "only one of this algorithm and its source puts actions through `tanh`, so the first \
             greedy actions may differ from the source's by 6% of their range"
                .into(),
        );
    }
    let [before, after] =
        [before, after].map(|it| keyfold_array::tree::leaves(&it.critic.networks));
    if !before.is_empty() && before == after {
        notes.push(format!("the critics are new, since {} has none like them; the score may fall until they have learnt", source.display()));
    }
    Ok(trainer.snapshot()?)
}

/// `theirs` is the config of the run in `source`, and `latest` is its checkpoint with that file's path.
fn from_checkpoint(
    config: &Config,
    mut trainer: Trainer,
    source: &Path,
    theirs: &Json,
    (path, latest): (std::path::PathBuf, Snapshot),
) -> Result<Snapshot, RunError> {
    let unfit = |cause| {
        format!(
            "this config's networks and normalisers must be its own: {cause}; copy them from its \
             {CONFIG}"
        )
    };
    // Weights of the right shapes could still be for another function.
    let value_limit = config.path_of("value_limit");
    let keys =
        ["network.kind", "network.activation", "network.critic_only", "last_action", "last_reward"];
    for key in keys.into_iter().chain([&*value_limit]) {
        let own = config.get(key).unwrap_or_default();
        let theirs = key.split('.').fold(theirs, |section, part| &section[part]);
        // A config that was stored before a key existed had that key empty or false.
        if own != *theirs && !(theirs.is_null() && (own == json!([]) || own == false)) {
            return Err(read_error(source)(format!(
                "its `{key}` is {theirs}, and this config's is {own}; make them the same"
            )));
        }
    }
    let own_agents = config.get("agents").unwrap_or_default();
    if theirs.get("agents").is_some_and(|agents| *agents != own_agents) {
        return Err(read_error(source)(format!(
            "its `agents` is {}, and this config's is {own_agents}; make them the same, or name one policy's file",
            theirs["agents"]
        )));
    }
    if theirs["normalize"] == AUTO && !config.settings.normalize.is_auto() {
        return Err(read_error(source)("its `normalize` is `auto`, so this config's must be too"));
    }
    // A stored config without this key shared nothing.
    let their_sharing = theirs["network"].get("shared").cloned().unwrap_or("none".into());
    let own_sharing = config.get("network.shared").unwrap_or("none".into());
    let could_share =
        config.get("network.conv.0").is_some() || own_sharing == "all" || their_sharing == "all";
    let unfit = |cause| match could_share && own_sharing != their_sharing {
        true => format!(
            "{}; its `network.shared` is {their_sharing}, and this config's is {own_sharing}",
            unfit(cause)
        ),
        false => unfit(cause),
    };
    trainer.init_from(&latest).map_err(unfit).map_err(read_error(path))?;
    // The source's means may be in other units. A policy records its units, but a checkpoint does
    // not.
    let mut policy = trainer.policy();
    let was_scaled = theirs["normalize"] == AUTO || theirs["normalize"]["actions"] == true;
    let has_plain_means = matches!(policy.actor.output, Output::Means | Output::ScaledMeans);
    if has_plain_means && was_scaled != config.settings.normalize.actions {
        policy.actor.output = if was_scaled { Output::ScaledMeans } else { Output::Means };
        if policy.actor.units() != trainer.policy().actor.units() {
            trainer.init_from_policy(&policy).map_err(read_error(source))?;
        }
    }
    Ok(trainer.snapshot()?)
}
