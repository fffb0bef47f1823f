//! A run as a report reads it. Reading needs no registry, so any program's runs can be reported.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use keyfold_rl::Fault;
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use crate::End;
use crate::metrics::{Goal, beside_success};
use crate::run::{METRICS, Manifest, verified_metrics};

/// The metrics that a report's page plots beside the return, to show why runs do or do not learn.
pub(super) const DIAGNOSTICS: [&str; 10] = [
    "train/loss",
    "train/policy_gradient_loss",
    "train/policy_loss",
    "train/actor_loss",
    "train/value_loss",
    "train/critic_loss",
    "train/q_value",
    "train/explained_variance",
    "train/entropy",
    "train/approx_kl",
];

const ENTROPY_LOSS: &str = "train/entropy_loss";

/// A metric's values with their steps, in order.
pub(crate) type Series = Vec<(u64, f64)>;

pub(crate) struct Record {
    pub path: PathBuf,
    pub seed: u64,
    /// The environment, with the options that it is scored with.
    pub task: (String, String),
    /// Every other key of the config by its path, and the label, the build and any starting point.
    pub traits: BTreeMap<String, String>,
    pub end: End,
    /// The metric that scores the run, and the metric of its curve. Both may be empty if it
    /// diverged or failed.
    pub scores: Series,
    pub curve: Series,
    /// The values of each of the [`DIAGNOSTICS`]. A series is empty if the run does not log that
    /// metric.
    pub diagnostics: Vec<Series>,
    /// Which way the metric is better, if it is the run's `eval.metric`.
    pub goal: Option<Goal>,
    pub cut_episodes: usize,
    /// Whether a function made its environments, and nothing says what they were.
    pub is_undescribed: bool,
}

/// The finite values of each of `names` in the lines of `metrics`. A name with no values is an
/// error.
///
/// A task may report only its successes, so a success rate is 0 until the first success. It may be
/// 0 throughout only if the task is known to have a goal.
pub(crate) fn series<const N: usize>(
    metrics: &str,
    names: [&str; N],
    has_a_goal: bool,
) -> Result<[Series; N], Fault> {
    let mut is_logged = false;
    let mut all = names.map(|_| Series::new());
    let mut known = BTreeSet::new();
    for line in metrics.lines() {
        let line: Map<String, Json> = serde_json::from_str(line)?;
        let step =
            line.get("step").and_then(Json::as_u64).ok_or("a line of its metrics has no step")?;
        for (name, series) in names.iter().zip(&mut all) {
            let has_played = beside_success(name).is_some_and(|it| line.contains_key(it));
            let value = line.get(*name).and_then(Json::as_f64).or(has_played.then_some(0.0));
            series.extend(value.map(|value| (step, value)));
        }
        is_logged |= line.get(names[0]).is_some_and(Json::is_number);
        if !is_logged {
            known.extend(
                line.into_iter()
                    .filter(|entry| entry.1.is_number() && entry.0 != "step")
                    .map(|entry| entry.0),
            );
        }
    }
    if all[0].is_empty() || !(is_logged || has_a_goal) {
        let advice = crate::yaml::suggestion(names[0], "metrics so far", &Vec::from_iter(known));
        return Err(format!("it has no metric `{}`; {advice}", names[0]).into());
    }
    Ok(all)
}

fn flatten(path: &str, value: &Json, traits: &mut BTreeMap<String, String>) {
    match value {
        // A schedule, or a choice with constants, reads better as one value.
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

/// Adds each option under its full path, so that a later option replaces only itself.
fn add_options(path: &str, value: &Json, options: &mut BTreeMap<String, String>) {
    match value.as_object() {
        Some(entries) => entries
            .iter()
            .for_each(|(key, inner)| add_options(&format!("{path}.{key}"), inner, options)),
        None if path.is_empty() => {}
        None => _ = options.insert(path.to_owned(), value.to_string()),
    }
}

impl Record {
    /// The last value of its metric.
    pub fn score(&self) -> f64 {
        self.scores[self.scores.len() - 1].1
    }

    /// The run in `folder`, or `None` if it has not ended.
    pub fn read(
        folder: &Path,
        [metric, curve]: [&str; 2],
        has_a_goal: bool,
    ) -> Result<Option<Self>, Fault> {
        let manifest = Manifest::read(folder)?;
        let outcome = manifest.outcome(folder)?;
        let Some(end) = manifest.end.clone() else { return Ok(None) };
        let config = manifest.config(folder)?;
        let log = match outcome {
            Some(outcome) => verified_metrics(folder, outcome)?,
            None => fs::read_to_string(folder.join(METRICS)).unwrap_or_default(),
        };
        let if_logged = |name| series(&log, [name], has_a_goal).map(|[it]| it).unwrap_or_default();
        let [scores, curve] = match outcome {
            Some(_) => series(&log, [metric, curve], has_a_goal)?,
            // The log of a run that diverged or failed serves only for its curve.
            None => [metric, curve].map(if_logged),
        };
        let is_logged = |name: &str| log.contains(&format!("\"{name}\""));
        let diagnostics = DIAGNOSTICS.map(|name| match name {
            _ if is_logged(name) => if_logged(name),
            // The on-policy algorithms log minus the entropy, as Stable-Baselines3 does.
            "train/entropy" if is_logged(ENTROPY_LOSS) => {
                if_logged(ENTROPY_LOSS).into_iter().map(|(step, loss)| (step, -loss)).collect()
            }
            _ => Series::new(),
        });
        let goal = Goal::deserialize(&config["eval"]["goal"])
            .ok()
            .filter(|_| config["eval"]["metric"] == metric);

        let mut traits = BTreeMap::new();
        flatten("", &config, &mut traits);
        traits.remove("seed");
        let build = manifest.program.build.as_ref().map(|build| format!("{build:.12}"));
        let extensions =
            manifest.extensions.iter().map(|it| format!("at {} to {}", it.at, it.total_steps));
        let mode = (!manifest.jit).then(|| "false".to_owned());
        for (name, value) in [
            ("label", manifest.label.clone()),
            ("build", build),
            ("jit", mode),
            (
                "dataset_sha256",
                manifest.dataset.as_ref().map(|data| format!("{:.12}", data.sha256)),
            ),
            ("init_from", manifest.init_from.clone()),
            ("extended", extensions.reduce(|all, next| format!("{all}, {next}"))),
        ] {
            traits.extend(value.map(|value| (name.to_owned(), value)));
        }
        traits.insert("device".into(), manifest.device.clone());
        let mut env = config["env"].as_str().unwrap_or_default().to_owned();
        let mut options = BTreeMap::new();
        for given in [&config["env_options"], &config["eval"]["env_options"]] {
            add_options("", given, &mut options);
        }
        // A function's name says nothing, so a description of its environment replaces the name.
        let is_a_function = env.strip_prefix("python:").is_some_and(|name| !name.contains(':'));
        for (key, value) in &manifest.environment {
            let is_option = ["env_options.", "arguments."].iter().any(|it| key.starts_with(it));
            if is_a_function || key.starts_with("eval_env") {
                traits.insert(key.clone(), value.clone());
                options.extend(is_option.then(|| (key.clone(), value.clone())));
                env = if key == "env" { value.clone() } else { env };
            }
        }
        Ok(Some(Self {
            is_undescribed: is_a_function && manifest.environment.is_empty(),
            path: folder.to_owned(),
            seed: config["seed"].as_u64().ok_or("its config has no seed")?,
            task: (env, format!("{options:?}")),
            traits,
            end,
            scores,
            curve,
            diagnostics: diagnostics.into(),
            goal,
            cut_episodes: outcome.map_or(0, |outcome| outcome.cut_episodes),
        }))
    }
}
