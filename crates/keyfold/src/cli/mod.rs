//! The command line.

mod progress;
mod train;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Fast, bit-exact reinforcement learning.
#[derive(Parser)]
#[command(name = "keyfold", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train an agent from a config file or a preset
    Train(train::Arguments),
}

/// Why a command did not succeed, which decides its exit code.
enum Failure {
    /// Nothing was started.
    BadInput(String),
    /// Work was started and failed.
    Run(String),
}

impl Failure {
    fn bad_input(error: impl ToString) -> Self {
        Self::BadInput(error.to_string())
    }
}

/// Runs the command that the process's arguments name. The exit code is 0 on success, 1 for a
/// failed run and 2 for bad input.
pub fn main() -> ExitCode {
    let Command::Train(arguments) = Arguments::parse().command;
    let (code, message) = match train::run(&arguments) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Run(message)) => (1, message),
        Err(Failure::BadInput(message)) => (2, message),
    };
    progress::report_error(&message);
    ExitCode::from(code)
}
