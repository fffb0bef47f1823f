//! A run as a report reads it. That needs no registry, so any program's runs can be reported.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use keyfold_rl::Fault;
use serde_json::{Map, Value as Json};

use crate::run::{CONFIG, METRICS, Manifest, sha256};

/// A metric's values with their steps, in order.
pub(crate) type Series = Vec<(u64, f64)>;

pub(crate) struct Record {
    pub path: PathBuf,
    pub seed: u64,
    /// The environment, with its options.
    pub task: (String, String),
    /// Every other key of the config by its path, and the label, the build and any starting point.
    pub traits: BTreeMap<String, String>,
    pub score: f64,
    pub curve: Series,
}

/// The finite values of each of `names` in the lines of `metrics`. One that has none is an error.
pub(crate) fn series<const N: usize>(
    metrics: &str,
    names: [&str; N],
) -> Result<[Series; N], Fault> {
    let (mut all, mut known) = (names.map(|_| Series::new()), BTreeSet::new());
    for line in metrics.lines() {
        let line: Map<String, Json> = serde_json::from_str(line)?;
        let step =
            line.get("step").and_then(Json::as_u64).ok_or("a line of its metrics has no step")?;
        for (name, series) in names.iter().zip(&mut all) {
            series.extend(line.get(*name).and_then(Json::as_f64).map(|value| (step, value)));
        }
        if all[0].is_empty() {
            known.extend(
                line.into_iter()
                    .filter(|entry| entry.1.is_number() && entry.0 != "step")
                    .map(|entry| entry.0),
            );
        }
    }
    if all[0].is_empty() {
        let advice = crate::yaml::suggestion(names[0], "metrics so far", &Vec::from_iter(known));
        return Err(format!("it has no metric `{}`; {advice}", names[0]).into());
    }
    Ok(all)
}

/// The text of a file, as it was before any change of line ends, if that is what the manifest says.
fn verified(folder: &Path, name: &str, digest: &str) -> Result<String, Fault> {
    let text = fs::read_to_string(folder.join(name))
        .map_err(|error| format!("its {name}: {error}"))?
        .replace("\r\n", "\n");
    match sha256(text.as_bytes()) == digest {
        true => Ok(text),
        false => Err(format!("its {name} has changed since it was written").into()),
    }
}

fn flatten(path: &str, value: &Json, traits: &mut BTreeMap<String, String>) {
    match value {
        // A schedule or a choice with constants reads better whole.
        Json::Object(entries) if !path.contains('.') => entries.iter().for_each(|(key, inner)| {
            flatten(
                &if path.is_empty() { key.clone() } else { format!("{path}.{key}") },
                inner,
                traits,
            )
        }),
        _ => _ = traits.insert(path.to_owned(), value.to_string().replace('"', "")),
    }
}

impl Record {
    /// The run in `folder`, scored by the last value of `metric`, or `None` if it has not finished.
    pub fn read(folder: &Path, metric: &str, curve: &str) -> Result<Option<Self>, Fault> {
        let manifest = Manifest::read(folder)?;
        let Some(outcome) = manifest.outcome(folder)? else { return Ok(None) };
        let config: Json =
            serde_saphyr::from_str(&verified(folder, CONFIG, &manifest.config_sha256)?)?;
        let [scores, curve] =
            series(&verified(folder, METRICS, &outcome.metrics_sha256)?, [metric, curve])?;

        let mut traits = BTreeMap::new();
        flatten("", &config, &mut traits);
        traits.remove("seed");
        let build = manifest.program.build.as_ref().map(|build| format!("{build:.12}"));
        let mode = (!manifest.jit).then(|| "false".to_owned());
        for (name, value) in [
            ("label", manifest.label.clone()),
            ("build", build),
            ("jit", mode),
            ("init_from", manifest.init_from.clone()),
        ] {
            traits.extend(value.map(|value| (name.to_owned(), value)));
        }
        traits.insert("device".into(), manifest.device.clone());
        Ok(Some(Self {
            path: folder.to_owned(),
            seed: config["seed"].as_u64().ok_or("its config has no seed")?,
            task: (
                config["env"].as_str().unwrap_or_default().to_owned(),
                config["env_options"].to_string(),
            ),
            traits,
            score: scores[scores.len() - 1].1,
            curve,
        }))
    }
}
