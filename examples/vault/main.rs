//! An environment with a picture in a dictionary, a secret to remember, and illegal moves:
//! `cargo run --release --example vault -- train ppo_vault`.

mod vault;

use std::process::ExitCode;

fn main() -> ExitCode {
    keyfold::cli::main(vault::registry())
}
