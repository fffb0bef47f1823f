//! `keyfold profile`.

use std::path::PathBuf;
use std::time::Instant;

use keyfold_array::profile;
use keyfold_rl::TrainError;

use super::{Failure, print};
use crate::Registry;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A YAML file, or the name of a preset such as ppo_cartpole
    config: PathBuf,
    /// Change a setting, such as ppo.clip=0.1; may be repeated
    #[arg(long = "set", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Time this much training, unless the run ends sooner
    #[arg(long, value_name = "N", default_value_t = 3)]
    seconds: u64,
}

pub(super) fn run(registry: &Registry, arguments: &Arguments) -> Result<(), Failure> {
    let overrides: Vec<&str> = arguments.overrides.iter().map(String::as_str).collect();
    let config = registry.load(&arguments.config, &overrides).map_err(Failure::bad_input)?;
    let mut trainer = config.trainer(1).map_err(Failure::run)?;
    let (trained, times) = profile(|| {
        let start = Instant::now();
        while !trainer.is_finished() && start.elapsed().as_secs() < arguments.seconds {
            trainer.step()?;
        }
        Ok::<_, TrainError>(())
    });
    trained.map_err(Failure::run)?;
    print(format!("{times}, for {} steps", trainer.steps()))
}
