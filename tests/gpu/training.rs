//! The algorithms and the command line.

use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;

use keyfold::array::{device_get, launches, transfers, with_default_device};
use keyfold::prelude::*;
use keyfold::rl::Trainer;
use keyfold::{Config, Run, RunOptions};
use serde_json::Value;

use crate::gpu;

/// Each makes one update, or TD3 and XQC two so that their actors move. With plain gradient descent at rate
/// 1, the change of the parameters is the gradient.
const ONE_UPDATE: [&str; 11] = [
    "env: CartPole-v1, algorithm: reinforce, reinforce: { rollout_steps: 16, SGD }",
    "env: Pendulum-v1, algorithm: a2c, a2c: { rollout_steps: 16, sde: true, SGD }",
    "env: Acrobot-v1, algorithm: ppo, ppo: { rollout_steps: 16, epochs: 1, minibatches: 1, target_kl: 1, SGD }",
    "env: CartPole-v1, algorithm: dqn, dqn: { train_every: 64, double: true, dueling: true, prioritized: true, REPLAY, SGD }",
    "env: Pendulum-v1, algorithm: sac, sac: { train_every: 64, REPLAY, SGD }",
    "env: Pendulum-v1, algorithm: td3, td3: { train_every: 32, REPLAY, SGD }",
    "env: MinAtar/SpaceInvaders-v1, algorithm: pqn, pqn: { rollout_steps: 16, epochs: 1, minibatches: 1, SGD },
     network: { conv: [{ filters: 4, padding: 1, pool: 2 }, { filters: 5, stride: 2 }], hidden: [16], layer_norm: true }",
    "env: Taxi-v4, algorithm: a2c, a2c: { rollout_steps: 16, SGD }, network: { hidden: [16], gru: 8 }",
    "env: Pendulum-v1, algorithm: xqc, xqc: { train_every: 32, policy_delay: 2, atoms: 11, REPLAY, SGD }",
    "env: Pendulum-v1, algorithm: sac, sac: { train_every: 64, sequences: { burn_in: 2, length: 4 }, REPLAY, SGD },
     network: { hidden: [16], gru: 8 }",
    "env: TicTacToe-v0, algorithm: a2c, a2c: { rollout_steps: 16, SGD }, self_play: {}, agents: { critic: central }",
];

/// The same with iterations that are compiled.
const COMPILED: [&str; 4] = [
    "env: 'array:Acrobot-v1', algorithm: pqn, pqn: { rollout_steps: 16, epochs: 1, minibatches: 1, SGD }",
    "env: 'array:MinAtar/Breakout-v1', algorithm: ppo, ppo: { rollout_steps: 16, epochs: 1, minibatches: 1, SGD },
     network: { conv: [{ filters: 4 }], hidden: [16], layer_norm: true }",
    "env: 'array:MountainCar-v0', algorithm: dqn, dqn: { train_every: 64, target_every: 32, REPLAY, SGD }",
    "env: 'array:Pendulum-v1', algorithm: td3, td3: { train_every: 32, REPLAY, SGD }",
];

fn config(entries: &str, steps: u64) -> Config {
    let entries = entries
        .replace("SGD", "optimizer: sgd, learning_rate: 1, max_grad_norm: 1")
        .replace("REPLAY", "warmup_steps: 0, batch_size: 32, n_step: 2");
    let usual = "network: { hidden: [16] }, normalize: { observations: true, rewards: true },";
    let usual = if entries.contains("network") { "" } else { usual };
    let short = "env_options: { max_episode_steps: 10 }, eval: { episodes: 1 }";
    Config::parse(&format!("{{ {entries}, {usual} {short}, total_steps: {steps} }}")).unwrap()
}

fn on_gpu(config: &Config) -> Trainer {
    with_default_device(gpu(), || config.trainer(1).unwrap())
}

fn parameters(trainer: &Trainer) -> Array {
    Array::concatenate(
        &device_get(&trainer.parameters()).iter().map(Array::ravel).collect::<Vec<_>>(),
        0,
    )
}

#[test]
fn one_update_of_each_algorithm_agrees_with_the_cpus() {
    for entries in ONE_UPDATE.into_iter().chain(COMPILED) {
        let config = config(entries, 64);
        let [ours, theirs] = [on_gpu(&config), config.trainer(1).unwrap()].map(|mut trainer| {
            let before = parameters(&trainer);
            trainer.step().unwrap();
            assert!(trainer.is_finished());
            parameters(&trainer) - before
        });
        let [error, change] = [ours - &theirs, theirs].map(|x| x.abs().max().item::<f64>());
        assert!(change > 0.01 && error < 1e-4, "{entries}: {error} of {change}");
    }
}

#[cfg(feature = "cuda")]
#[test]
fn nvrtc_compiles_every_kernel_of_every_algorithm() {
    for entries in ONE_UPDATE {
        for entries in [entries.to_owned(), entries.replace(", SGD", "")] {
            let mut trainer = on_gpu(&config(&entries, 64));
            trainer.step().unwrap();
            trainer.evaluate(1).unwrap();
        }
    }
    for entries in COMPILED {
        on_gpu(&config(entries, 64)).step().unwrap();
        counts_of_a_stack(&config(entries, 64), 2);
    }
    let compiled = keyfold_gpu::Gpu::open(gpu()).unwrap().compile_for_cuda("sm_90");
    let count = compiled.unwrap_or_else(|complaint| panic!("{complaint}"));
    assert!(count as u64 >= launches().kernels_built.max(1));
}

#[test]
fn a_step_and_an_update_each_make_one_transfer_each_way_and_build_no_kernel() {
    // An iteration is 25 steps of the four environments, and ends by reading whether it diverged.
    for (entries, updates) in [
        (
            "env: CartPole-v1, algorithm: dqn, dqn: { train_every: 10, prioritized: true, REPLAY }",
            10,
        ),
        ("env: Pendulum-v1, algorithm: sac, sac: { train_every: 20, REPLAY }", 5),
        ("env: CartPole-v1, algorithm: ppo, ppo: { rollout_steps: 25 }", 1),
    ] {
        let mut trainer = on_gpu(&config(entries, 1000));
        (0..2).for_each(|_| trainer.step().unwrap());
        let before = transfers();
        let built = launches().kernels_built;
        trainer.step().unwrap();
        assert_eq!(launches().kernels_built, built, "{entries}");
        let moved =
            (transfers().uploads - before.uploads, transfers().downloads - before.downloads);
        assert_eq!(moved, (25 + updates, 25 + updates + u64::from(updates > 1)), "{entries}");
    }
}

/// For each iteration of so many `seeds`: the kernels built, the launches and the transfers.
fn counts_of_a_stack(config: &Config, seeds: usize) -> Vec<[u64; 3]> {
    let so_far = || {
        [launches().kernels_built, launches().count, transfers().uploads + transfers().downloads]
    };
    let trainers = (0..seeds as u64).map(|seed| on_gpu(&config.with_seed(seed)));
    let mut stack = keyfold::rl::TrainerStack::new(trainers.collect());
    let mut counts = Vec::new();
    while !stack.is_finished() {
        let before = so_far();
        assert!(stack.step().is_empty());
        counts.push([0, 1, 2].map(|at| so_far()[at] - before[at]));
    }
    counts
}

#[test]
fn a_compiled_iteration_is_one_transfer_and_its_seeds_share_their_launches() {
    for (entries, steps) in [
        ("env: 'array:CartPole-v1', algorithm: ppo, ppo: { rollout_steps: 8 }", 96),
        ("env: 'array:Pendulum-v1', algorithm: sac, sac: { train_every: 20, REPLAY }", 300),
    ] {
        let [few, many] = [2, 32].map(|seeds| counts_of_a_stack(&config(entries, steps), seeds));
        for ([built, launches, transfers], fewer) in many.into_iter().zip(few).skip(1) {
            assert_eq!([built, transfers], [0, 1], "{entries}");
            // With few seeds, even the products are small enough to join a sequence.
            let is_shared = (1..=3 * fewer[1]).contains(&launches);
            assert!(is_shared, "{entries}: {launches} and {fewer:?}");
        }
    }
}

fn keyfold(folder: &Path, arguments: &str) -> (Option<i32>, String, String) {
    let mut command = Command::new(
        std::env::var_os("KEYFOLD_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_keyfold").into()),
    );
    let output = command
        .current_dir(folder)
        .args(arguments.replace("GPU", &gpu().to_string()).split(' '))
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn result(folder: &Path, arguments: &str) -> Value {
    let (code, printed, said) = keyfold(folder, arguments);
    assert_eq!(code, Some(0), "{said}");
    serde_json::from_str(&printed).unwrap()
}

#[test]
fn it_learns_cartpole_and_repeats() {
    let folder = tempfile::tempdir().unwrap();
    // A GPU's bits make a seed another seed. On a CPU, 199 of 200 seeds pass with these settings.
    let short = "--set=total_steps=24576 --set=num_envs=32 --set=normalize=auto --set=network.hidden=[32] --set=eval.episodes=8 --set=ppo.epochs=4 --set=ppo.minibatches=2 --set=ppo.learning_rate.from=1e-2";
    let trained =
        result(folder.path(), &format!("train ppo_cartpole --device GPU --out . --json {short}"));
    // Acting at random earns about 22.
    assert!(trained["eval_return"].as_f64().unwrap() > 150.0, "{trained}");
    assert_eq!(result(folder.path(), "reproduce seed-0 --json")["digest"], trained["digest"]);
    let [ours, theirs] = ["GPU", "cpu"].map(|device| {
        result(folder.path(), &format!("eval seed-0 --json --episodes 8 --set=env_options.max_episode_steps=50 --device {device}"))
    });
    assert_eq!(ours, theirs);
}

#[test]
fn sixteen_stacked_seeds_learn_cartpole() {
    let folder = tempfile::tempdir().unwrap();
    let short = "--set=total_steps=12288 --set=network.hidden=[32] --set=eval.episodes=8 --set=ppo.epochs=4 --set=ppo.minibatches=2 --set=ppo.learning_rate=1e-2";
    let train = format!(
        "train ppo_cartpole --set=env=array:CartPole-v1 --seeds=0..16 --device GPU --out . --json {short}"
    );
    let (code, printed, said) = keyfold(folder.path(), &train);
    assert_eq!((code, printed.lines().count()), (Some(0), 16), "{said}");
    for line in printed.lines() {
        // Acting at random earns about 22.
        assert!(
            serde_json::from_str::<Value>(line).unwrap()["eval_return"].as_f64().unwrap() > 100.0,
            "{printed}"
        );
    }
}

#[test]
fn a_checkpoint_opens_on_another_device_and_resumes_exactly_on_its_own() {
    for entries in [ONE_UPDATE[1], ONE_UPDATE[3], ONE_UPDATE[5], COMPILED[3]] {
        // It must not end within two iterations.
        let steps = if COMPILED.contains(&entries) { 384 } else { 256 };
        let config = config(&entries.replace(", SGD", ""), steps);
        let folder = tempfile::tempdir().unwrap();
        let digest = |name: &str, devices: &[Device]| {
            let mut run =
                Run::create(&config, folder.path().join(name), &RunOptions::default()).unwrap();
            for &device in &devices[..devices.len() - 1] {
                run.move_to(device);
                run.train(1, &mut |_| ControlFlow::Break(())).unwrap_err();
            }
            let last = format!("resume {name} --json --device {}", devices[devices.len() - 1]);
            (
                result(folder.path(), &last)["digest"].take(),
                device_get(&tree::leaves(
                    &Run::open(&keyfold::Registry::new(), run.path())
                        .unwrap()
                        .policy(keyfold::PolicyChoice::Latest)
                        .unwrap(),
                )),
            )
        };
        let whole = digest("whole", &[gpu()]);
        let cpu = Device::default();
        assert_eq!(digest("stopped", &[gpu(), gpu()]), whole, "{entries}");
        for (ours, theirs) in digest("moved", &[cpu, gpu(), cpu]).1.iter().zip(&whole.1) {
            assert!(
                ((ours - theirs).abs() / (theirs.abs() + 1)).max().item::<f64>() < 1e-3,
                "{entries}"
            );
        }
    }
}

#[test]
#[cfg(feature = "cuda")]
fn a_device_that_is_not_there_is_refused_with_the_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let (code, printed, said) = keyfold(folder.path(), "train ppo_cartpole --device=cuda:200");
    let remedies = ["install one", "nvidia-smi", "counted from 0"];
    assert!(remedies.iter().any(|remedy| said.contains(remedy)), "{said}");
    assert_eq!((code, &*printed, folder.path().read_dir().unwrap().count()), (Some(2), "", 0));
    assert!(keyfold(folder.path(), "devices").1.starts_with("cpu:0"));
}

#[test]
fn a_stacked_run_has_the_same_bits_beside_other_neighbours_and_after_they_leave() {
    let config = config("env: 'array:CartPole-v1', algorithm: a2c, a2c: { rollout_steps: 4 }", 96);
    let short = ["total_steps=32", "a2c.gamma=0.93", "a2c.learning_rate=0.003", "seed=9"];
    let [with_twin, with_stranger] =
        [config.clone(), config.with(&short).unwrap()].map(|neighbour| {
            let mut stack =
                keyfold::rl::TrainerStack::new(vec![on_gpu(&neighbour), on_gpu(&config)]);
            assert!(stack.step().is_empty());
            let built = launches().kernels_built;
            while !stack.is_finished() {
                assert!(stack.step().is_empty());
            }
            assert_eq!(launches().kernels_built, built);
            stack.trainers()[1].digest()
        });
    assert_eq!(with_twin, with_stranger);
}

#[test]
fn a_run_is_reproduced_in_a_stack_of_its_recorded_size() {
    let folder = tempfile::tempdir().unwrap();
    let config = config("env: 'array:CartPole-v1', algorithm: a2c, a2c: { rollout_steps: 4 }", 96);
    std::fs::write(folder.path().join("a2c.yaml"), config.to_yaml()).unwrap();
    let (code, _, said) =
        keyfold(folder.path(), "train a2c.yaml --seeds=0..2 --out=runs --device=GPU");
    assert_eq!(code, Some(0), "{said}");
    let (code, _, said) = keyfold(folder.path(), "reproduce runs/seed-1");
    assert!(code == Some(0) && !said.contains("stack"), "{said}");
    let (_, _, said) = keyfold(folder.path(), "reproduce runs/seed-1 --stack=1");
    assert!(said.contains("from a stack of 2 to a stack of 1"), "{said}");
}
