//! The command line.

mod check;
mod device;
mod info;
mod interrupt;
mod policy;
mod pool;
mod profile;
mod progress;
mod report;
mod resume;
mod sweep;
mod train;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Once;

use clap::{Parser, Subcommand};
use keyfold_array::SimdLevel;
use keyfold_rl::TrainError;

#[doc(hidden)]
pub use self::progress::{Bar, Lane};
use crate::{Registry, RunError};

/// Fast, bit-exact reinforcement learning.
#[derive(Parser)]
#[command(
    name = "keyfold",
    version,
    after_help = "\
Examples:
  keyfold train ppo_cartpole
  keyfold eval runs/ppo_cartpole-1
  keyfold list"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train an agent from a config file or a preset
    #[command(after_help = "\
Examples:
  keyfold train ppo_cartpole
  keyfold train my.yaml --seeds 0..8 --set ppo.clip=0.1 --out runs/clip
  keyfold train sac_pendulum --set env_options.g=12 --init-from runs/sac_pendulum-1/seed-0")]
    Train(train::Arguments),
    /// Test a config's environment with random actions, and time it
    #[command(after_help = "Example:\n  keyfold check my.yaml --set env_options.size=20")]
    Check(check::Arguments),
    /// Continue a run, or every run below a folder
    #[command(after_help = "\
Examples:
  keyfold resume runs/ppo_cartpole-1
  keyfold resume runs/ppo_cartpole-1 --set total_steps=1e6")]
    Resume(resume::ResumeArguments),
    /// Train a run again, and check that it gives the same bits
    #[command(after_help = "Example:\n  keyfold reproduce runs/ppo_cartpole-1/seed-0")]
    Reproduce(resume::Arguments),
    /// Score a run's policy
    #[command(
        after_help = "Example:\n  keyfold eval runs/sac_pendulum-1 --episodes 500 --set env_options.g=12"
    )]
    Eval(policy::EvalArguments),
    /// Play two runs of a game against each other, with drawn actions
    #[command(
        after_help = "Example:\n  keyfold match runs/ppo_connect_four-1 runs/ppo_connect_four-2"
    )]
    Match(policy::MatchArguments),
    /// Draw an episode of a run's policy as a GIF or an MP4
    #[command(
        after_help = "Example:\n  keyfold render runs/ppo_cartpole-1/seed-0 --out cartpole.gif"
    )]
    Render(policy::RenderArguments),
    /// Write episodes of a run's policy as a Minari dataset
    #[command(
        after_help = "Example:\n  keyfold record runs/sac_pendulum-1 --episodes 200 --out data/pendulum-v0"
    )]
    Record(policy::RecordArguments),
    /// Write a run's policy as ONNX, StableHLO, C or safetensors
    #[command(
        after_help = "Examples:\n  keyfold export runs/ppo_cartpole-1/seed-0 --format onnx --out policy.onnx\n  keyfold export runs/sac_pendulum-1/seed-0 --format c --quantize int8 --out policy.c"
    )]
    Export(policy::ExportArguments),
    /// Search settings, as a sweep file describes; run it again to go on after a kill
    #[command(after_help = "Example:\n  keyfold sweep rates.yaml --out runs/rates")]
    Sweep(sweep::Arguments),
    /// Compare groups of runs, with intervals and plots
    #[command(after_help = "Example:\n  keyfold report plain=runs/a clipped=runs/b --out report")]
    Report(report::Arguments),
    /// Train for a moment, writing no files, and list the kernels that the time went to, or on a
    /// GPU the launches and transfers
    #[command(after_help = "Example:\n  keyfold profile pqn_breakout --set network.hidden=[256]")]
    Profile(profile::Arguments),
    /// Print the config for an entry of RL Baselines3 Zoo
    #[command(
        after_help = "Example:\n  keyfold import-zoo hyperparams/ppo.yml --algorithm ppo --env CartPole-v1 > zoo.yaml"
    )]
    ImportZoo {
        /// One of the Zoo's hyperparams/*.yml
        file: PathBuf,
        /// The algorithm that the file is for: a2c, ppo, dqn, sac, td3, tqc or crossq
        #[arg(long, value_name = "A")]
        algorithm: String,
        /// The entry's environment: a built-in one, or any of Gymnasium's
        #[arg(long, value_name = "ID")]
        env: String,
    },
    /// List the environments, algorithms, networks and presets
    List,
    /// List the devices, and say why a GPU cannot be used
    Devices,
    /// Print the JSON Schema of a config, for editors
    #[command(after_help = "Example:\n  keyfold schema > keyfold.schema.json")]
    Schema,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(keyfold completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Why a command did not succeed, which decides its exit code.
enum Failure {
    /// Work was started and failed.
    Run(String),
    /// Nothing was started.
    BadInput(String),
    /// A signal stopped the command.
    Interrupted(String),
}

impl Failure {
    fn bad_input(error: impl Display) -> Self {
        Self::BadInput(error.to_string())
    }

    fn run(error: impl Display) -> Self {
        Self::Run(error.to_string())
    }
}

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Config(_)
            | RunError::Exists(_)
            | RunError::Locked(_)
            | RunError::Train(TrainError::Device(_))
            | RunError::Read(_) => Self::bad_input(error),
            _ => Self::run(error),
        }
    }
}

/// Writes a line to standard output. A reader that has gone away is no error.
fn print(line: impl Display) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::run(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error. If that is closed, there is nowhere left to say so.
fn tell(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Runs the command that the process's arguments name, with the parts in `registry`, whose page has
/// an example. It handles Ctrl-C and SIGTERM, and also SIGHUP unless that is ignored.
///
/// The exit code is 0 on success, 1 for a failed run or a mismatch, 2 for bad input and 130 after
/// an interrupt.
pub fn main(registry: Registry) -> ExitCode {
    main_with(&registry, std::env::args_os().collect()).into()
}

/// As [`main`], with other `arguments`, the first of which is the program's name.
#[doc(hidden)]
pub fn main_with(registry: &Registry, arguments: Vec<OsString>) -> u8 {
    static HOOK: Once = Once::new();
    HOOK.call_once(device::quieten);
    let program = PathBuf::from(arguments.first().cloned().unwrap_or("keyfold".into()));
    let result = crate::run::catch_panic(|| match Arguments::try_parse_from(arguments) {
        Ok(arguments) => run(arguments.command, registry, &program).map(|()| 0),
        Err(usage) => {
            _ = usage.print();
            Ok(usage.exit_code() as u8)
        }
    });
    let (code, message) = match result.map_err(Failure::from).flatten() {
        Ok(code) => return code,
        Err(Failure::Run(message)) => (1, format!("error: {message}")),
        Err(Failure::BadInput(message)) => (2, format!("error: {message}")),
        Err(Failure::Interrupted(message)) => (interrupt::EXIT_CODE, message),
    };
    tell(message);
    code
}

fn run(command: Command, registry: &Registry, program: &Path) -> Result<(), Failure> {
    interrupt::listen(matches!(
        command,
        Command::Train(_) | Command::Resume(_) | Command::Sweep(_) | Command::Record(_)
    ));
    SimdLevel::current().map_err(Failure::bad_input)?;
    match command {
        Command::Train(arguments) => train::run(registry, &arguments),
        Command::Check(arguments) => check::run(registry, &arguments),
        Command::Resume(arguments) => resume::resume(registry, &arguments),
        Command::Reproduce(arguments) => resume::reproduce(registry, &arguments),
        Command::Eval(arguments) => policy::eval(registry, &arguments),
        Command::Match(arguments) => policy::play_match(registry, &arguments),
        Command::Render(arguments) => policy::render(registry, &arguments),
        Command::Record(arguments) => policy::record(registry, &arguments),
        Command::Export(arguments) => policy::export(registry, &arguments),
        Command::Sweep(arguments) => sweep::run(registry, &arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Profile(arguments) => profile::run(registry, &arguments),
        Command::ImportZoo { file, algorithm, env } => print(
            crate::zoo::import(registry, &file, &algorithm, &env)
                .map_err(Failure::bad_input)?
                .trim_end(),
        ),
        Command::List => print(info::list(registry)),
        Command::Devices => print(device::list()),
        Command::Schema => print(format!("{:#}", registry.schema())),
        Command::Completions { shell } => print(info::completions(shell, program)),
    }
}
