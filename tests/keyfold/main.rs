//! Training, from the library and from the command line.

mod accidents;
mod agents;
mod algorithms;
mod bad_networks;
mod batches;
mod c_libraries;
mod checkpoints;
mod cli;
mod compiled;
mod config;
mod diagnosis;
mod digests;
mod drivers;
mod environments;
mod exports;
mod folders;
mod formats;
mod frames;
mod graphs;
mod hindsight;
mod host_and_scan;
mod mixed;
mod networks;
mod offline;
mod pitfalls;
mod precision;
mod probes;
mod rainbow;
mod rankings;
mod replay;
mod replay_model;
mod runs;
mod schedules;
mod sequences;
mod sharing;
mod signals;
mod sizes;
mod stacks;
mod structured;
mod studies;
mod transfer;
mod units;
mod unused;
mod wrappers;
mod zoo;

use std::path::Path;

use assert_cmd::Command;
use keyfold::Config;
use keyfold::array::SimdLevel;
use keyfold::prelude::{Observations, ReplayBuffer, Transition};
use keyfold::rl::{Algorithm, Trainer, off_policy};
use serde_json::Value;

/// Each algorithm with as many of its options as go together, for [`varied`].
const VARIED: [&str; 12] = [
    "env: Acrobot-v1, algorithm: reinforce, reinforce: { rollout_steps: 20, optimizer: { sgd: { momentum: 0.9 } } }",
    "env: Pendulum-v1, algorithm: a2c, frame_stack: 2, a2c: { rollout_steps: 20, sde: true, sde_hold: 3 }",
    "env: Pendulum-v1, algorithm: ppo, ppo: { rollout_steps: 20, target_kl: 1e-4, clip: { from: 0.2, to: 0 } }",
    "env: CartPole-v1, algorithm: dqn, dqn: { double: true, dueling: true, target_every: 150, REPLAY }",
    "env: MountainCarContinuous-v0, algorithm: sac, sac: { sde: true, sde_hold: 7, REPLAY }",
    "env: Pendulum-v1, algorithm: td3, td3: { noise: ornstein_uhlenbeck, policy_delay: 3, REPLAY }",
    "env: MinAtar/Seaquest-v1, algorithm: pqn, pqn: { rollout_steps: 20 }, normalize: { rewards: true },
     network: { conv: [{ filters: 3, stride: 2, padding: 1, pool: 2 }], hidden: [21], layer_norm: true }",
    "env: Taxi-v4, algorithm: ppo, ppo: { rollout_steps: 20, minibatch_size: 40, epochs: 1 },
     normalize: { rewards: true }, network: { hidden: [5], gru: 9 }",
    "env: Pendulum-v1, algorithm: tqc, normalize: {}, network: { hidden: [21, 9], activation: elu },
     tqc: { critics: 3, quantiles: 5, learning_rate: { from: 1e-3, to: 0, curve: cosine }, REPLAY }",
    "env: Pendulum-v1, algorithm: crossq, normalize: {}, network: { hidden: [21, 9], activation: silu },
     crossq: { renorm_warmup: 40, learning_rate: { from: 1e-3, steps: [{ at: 0.5, to: 1e-4 }] }, REPLAY }",
    "env: BitFlip-v0, algorithm: dqn,
     dqn: { hindsight: {}, prioritized: true, buffer_size: 900, warmup_steps: 50, batch_size: 19, train_every: 7 }",
    "env: Pendulum-v1, algorithm: xqc, xqc: { critics: 3, atoms: 11, policy_delay: 2, REPLAY }",
];

/// A short run with awkward sizes, normalisers, n-step sums and priorities.
fn varied(entries: &str) -> Config {
    let replay = "n_step: 3, prioritized: true, buffer_size: 900, warmup_steps: 50, batch_size: 19, train_every: 7";
    let usual = "network: { hidden: [21, 9] }, normalize: { observations: true, rewards: true },";
    let yaml = format!(
        "{{ {}, {} total_steps: 2000, num_envs: 5, env_options: {{ max_episode_steps: 37 }}, eval: {{ episodes: 2 }} }}",
        entries.replace("REPLAY", replay),
        if entries.contains("network") { "" } else { usual },
    );
    Config::parse(&yaml).unwrap()
}

/// The names of the presets, each with whether it needs the Python package.
fn presets() -> Vec<(String, bool)> {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/configs")).unwrap();
    let files = files.map(|file| file.unwrap().path()).filter(|it| it.is_file());
    let preset = |file: std::path::PathBuf| {
        let is_pythons = std::fs::read_to_string(&file).unwrap().contains("\nenv: gymnasium:");
        (file.file_stem().unwrap().to_str().unwrap().to_owned(), is_pythons)
    };
    files.map(preset).collect()
}

fn finished<A: Algorithm>(mut trainer: Trainer<A>) -> Trainer<A> {
    while !trainer.is_finished() {
        trainer.step().unwrap();
    }
    trainer
}

fn state<L: off_policy::Learner>(trainer: &Trainer) -> &off_policy::State<L> {
    trainer.state().downcast_ref().unwrap()
}

fn buffer<L: off_policy::Learner>(
    state: &off_policy::State<L>,
) -> &ReplayBuffer<Transition<Observations>> {
    &state.source_as::<off_policy::Replay>().unwrap().buffer
}

/// What a command says on standard error, after checking its exit code.
fn exit(command: &mut Command, code: i32) -> String {
    String::from_utf8_lossy(&command.assert().code(code).get_output().stderr).into_owned()
}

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

/// The digest that `keyfold train` reports for `seed`, with these further arguments.
fn digest_of_command(
    config: &Config,
    level: Option<SimdLevel>,
    seed: u64,
    arguments: &[&str],
) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config"), config.to_yaml()).unwrap();
    let mut command = keyfold(folder.path());
    command.args(["train", "config", "--json"]).args(arguments);
    command.envs(level.map(|level| ("KEYFOLD_SIMD", level.to_string())));
    let own = results(&mut command).into_iter().find(|result| result["seed"] == seed).unwrap();
    own["digest"].as_str().unwrap().to_owned()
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
