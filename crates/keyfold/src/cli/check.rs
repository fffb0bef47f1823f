//! `keyfold check`.

use std::path::PathBuf;

use super::{Failure, print};
use crate::Registry;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file, or the name of a preset such as ppo_cartpole
    config: PathBuf,
    /// Change a setting, such as env=gymnasium:Hopper-v5; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// The most random steps; it stops sooner once they have taken ten seconds
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    steps: u64,
    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(registry: &Registry, arguments: &Arguments) -> Result<(), Failure> {
    let overrides: Vec<&str> = arguments.overrides.iter().map(String::as_str).collect();
    let config = registry.load(&arguments.config, &overrides).and_then(|it| it.for_new_run());
    let config = config.map_err(Failure::bad_input)?;
    if config.lacks_env() {
        let verdict = "The config and its dataset are valid. It has no environment to check.";
        return if arguments.json {
            print(serde_json::json!({ "notes": [verdict] }))
        } else {
            print(verdict)
        };
    }
    let name = config.env_name();
    let report = config
        .check_env(arguments.steps)
        .map_err(|error| Failure::run(format!("{name}: {error}")))?;
    if arguments.json { print(serde_json::json!(report)) } else { print(&report) }?;
    match report.faults.is_empty() {
        true => Ok(()),
        false => Err(Failure::run(format!("{name} has faults"))),
    }
}
