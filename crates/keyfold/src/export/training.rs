//! An iteration of training, for XLA.

use std::path::{Path, PathBuf};

use keyfold_array::npy::save_npz;
use serde_json::json;

use crate::run::{check_not_a_runs_file, write_file};
use crate::{Config, ConfigError, RunError};

/// Writes an iteration of `config` to `out` as StableHLO, and its first state beside that as
/// `NAME.state.npz`. It returns both paths. `docs/exports.md` describes the files.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let config = keyfold::Config::load("ppo_cartpole", &["env=array:CartPole-v1"])?;
/// let files = keyfold::export::write_training(&config, &folder.path().join("ppo.mlir"))?;
/// assert!(files[1].ends_with("ppo.state.npz"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn write_training(config: &Config, out: &Path) -> Result<Vec<PathBuf>, RunError> {
    let beside = out.with_extension("state.npz");
    [out, &beside].into_iter().try_for_each(check_not_a_runs_file)?;
    config.check_whole("--training")?;
    let refusal = |problem: &dyn ToString| ConfigError {
        place: "--training".into(),
        problem: problem.to_string(),
    };
    let mut trainer = config.trainer(1)?;
    let traced = trainer
        .trace()?
        .ok_or_else(|| refusal(&"the run ends within its warm-up; raise `total_steps`"))?;
    let module = traced.graph.to_stablehlo().map_err(|error| refusal(&error))?;

    let iterations = (trainer.planned_steps() - trainer.steps()) / traced.steps;
    let names = Vec::from_iter(traced.state.iter().map(|leaf| &leaf.0));
    let about = json!({ "iterations": iterations, "steps": traced.steps, "state": names, "news": traced.news });
    write_file(out, format!("// {about}\n{module}"))?;
    save_npz(&beside, traced.state.iter().map(|(name, leaf)| (name, leaf)))
        .map_err(|error| RunError::Other(error.to_string()))?;
    Ok(vec![out.into(), beside])
}
