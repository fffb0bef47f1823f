//! Training, from the library and from the command line.

mod cli;
mod config;
mod digests;
mod environments;
mod formats;
mod pitfalls;
mod replay;
mod replay_model;

use std::path::Path;

use assert_cmd::Command;
use serde_json::Value;

/// `keyfold train ppo_cartpole` for a few iterations in `folder`, with these further arguments.
fn short_run(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = keyfold(folder);
    command
        .args([
            "train",
            "ppo_cartpole",
            "--json",
            "--set",
            "total_steps=2048",
            "--set",
            "eval.episodes=3",
        ])
        .args(arguments);
    command
}

fn keyfold(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keyfold"));
    command.current_dir(folder);
    command
}

/// The lines of JSON that a command prints, after checking that it succeeds.
fn results(command: &mut Command) -> Vec<Value> {
    json_lines(&String::from_utf8_lossy(&command.assert().success().get_output().stdout))
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
