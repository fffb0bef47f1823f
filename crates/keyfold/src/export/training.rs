//! An iteration of training, for XLA.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use keyfold_array::npy::save_npz;
use keyfold_backend::is_standard_output;
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::Format;
use crate::run::{check_not_a_runs_file, write_file};
use crate::{Config, ConfigError, RunError};

/// Writes an iteration of `config` to `out` as StableHLO, and its first state beside that as
/// `NAME.state.npz`. It returns both paths. `docs/exports.md` describes the files.
///
/// The state replaces a file only if the export that is already at `out` wrote that file, and it has
/// not changed since.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let config = keyfold::Config::load("ppo_cartpole", &["env=array:CartPole-v1"])?;
/// let files = keyfold::export::write_training(&config, &folder.path().join("ppo.mlir"))?;
/// assert!(files[1].ends_with("ppo.state.npz"));
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn write_training(config: &Config, out: &Path) -> Result<Vec<PathBuf>, RunError> {
    let state_path = out.with_extension("state.npz");
    [out, &state_path].into_iter().try_for_each(check_not_a_runs_file)?;
    check_paths(out, &state_path)
        .map_err(|problem| ConfigError { place: out.display().to_string(), problem })?;
    config.check_compiled("--training")?;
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
    save_npz(&state_path, traced.state.iter().map(|(name, leaf)| (name, leaf)))
        .map_err(|error| RunError::Other(error.to_string()))?;
    let checksum = sha256_of_file(&state_path)
        .map_err(|error| RunError::Other(format!("{}: {error}", state_path.display())))?;
    let about = json!({
        "iterations": iterations,
        "steps": traced.steps,
        "state": names,
        "news": traced.news,
        "state_sha256": checksum,
    });
    write_file(out, format!("// {about}\n{module}"))?;
    Ok(vec![out.into(), state_path])
}

fn check_paths(out: &Path, state_path: &Path) -> Result<(), String> {
    Format::choose(out, Some(Format::Stablehlo))?;
    if is_standard_output(out) || (out.exists() && !out.is_file()) {
        return Err("it is not a regular file, but training is exported as two files side by \
                    side; name a file that ends in .mlir"
            .into());
    }
    if state_path.exists() && !is_state_of(out, state_path) {
        return Err(format!(
            "its first state would replace {}, which is not as an export to this name left it; \
             move that file away, or choose another name",
            state_path.display()
        ));
    }
    Ok(())
}

/// Whether the first line of the export at `module` has the checksum of the file at `state_path`.
fn is_state_of(module: &Path, state_path: &Path) -> bool {
    let recorded = || {
        let line = BufReader::new(File::open(module).ok()?).lines().next()?.ok()?;
        let about: Json = serde_json::from_str(line.strip_prefix("// ")?).ok()?;
        about["state_sha256"].as_str().map(str::to_owned)
    };
    state_path.is_file()
        && recorded().is_some_and(|sum| sha256_of_file(state_path).is_ok_and(|it| it == sum))
}

/// The file is read in pieces, because a state with a replay buffer can take gigabytes.
fn sha256_of_file(path: &Path) -> io::Result<String> {
    let mut checksum = Sha256::new();
    io::copy(&mut File::open(path)?, &mut checksum)?;
    Ok(format!("{:x}", checksum.finalize()))
}
