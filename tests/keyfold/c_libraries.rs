//! Simulators in C, which these tests build with `cc`.
#![cfg(unix)]

use std::fs;
use std::path::Path;
use std::process::Command;

use keyfold::envs::{CartPole, VecEnv, check_env};
use keyfold::prelude::*;
use keyfold::{Config, PolicyChoice, Registry, Run};
use tempfile::{TempDir, tempdir};

use crate::{exit, finished, keyfold, results};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CARTPOLE: &str = "examples/c_env/cartpole.c";
const STONES: &str = "tests/support/stones.c";

fn build(source: &str, library: &Path, flags: &[&str]) {
    let mut command = Command::new("cc");
    command
        .current_dir(ROOT)
        .args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-O2", "-shared", "-fPIC"]);
    command.args(["-Ienvs/include", source, "-lm", "-o"]).arg(library).args(flags);
    assert!(command.status().unwrap().success());
}

/// A folder with the library of `source`, and the result of loading a config for it with these entries.
fn config_of(
    source: &str,
    flags: &[&str],
    entries: &str,
) -> (TempDir, Result<Config, keyfold::ConfigError>) {
    let folder = tempdir().unwrap();
    build(source, &folder.path().join("libsim.so"), flags);
    let file = folder.path().join("sim.yaml");
    fs::write(&file, format!("{{ env: 'c:libsim.so', algorithm: ppo, {entries} }}")).unwrap();
    let config = Config::load(&file, &[]);
    (folder, config)
}

#[test]
fn the_example_steps_as_the_built_in_cartpole_does_and_is_cut_at_its_limit() {
    let (_folder, config) = config_of(CARTPOLE, &[], "env_options: { max_episode_steps: 7 }");
    let factory = config.unwrap().env_factory();
    check_env(&factory).unwrap();
    let mut envs = VecEnv::new(&factory, 3, Key::new(0)).unwrap();
    let mut twin = CartPole::default();
    twin.state =
        [0, 1, 2, 3].map(|at| envs.observations().array().get(s![2, at]).item::<f32>().into());
    for step in 1..=7 {
        let results = envs.step(&Array::from([0, 0, step % 2])).unwrap();
        let expected = Array::from(twin.step(step as usize % 2, Key::new(0)).unwrap().observation);
        assert!(
            (results.next_observations.array().get(2) - expected).abs().max().item::<f32>() < 1e-6
        );
        assert_eq!(results.truncated.get(2).item::<bool>(), step == 7);
    }
    assert_eq!(envs.take_episodes().last().unwrap().total_reward, 7.0);
}

#[test]
fn the_example_learns_resumes_exactly_and_exports_without_its_library() {
    let folder = tempdir().unwrap();
    let project = folder.path().join("project");
    fs::create_dir(&project).unwrap();
    build(CARTPOLE, &project.join("libcartpole.so"), &[]);
    fs::copy(format!("{ROOT}/examples/c_env/cartpole.yaml"), project.join("cartpole.yaml"))
        .unwrap();
    let command = |arguments: &str| {
        let mut command = keyfold(folder.path());
        command.args(arguments.split(' '));
        command
    };
    let first = results(&mut command(
        "train project/cartpole.yaml --set total_steps=20000 --out runs --json",
    ));
    // Random play lasts 22 steps.
    assert!(first[0]["eval_return"].as_f64().unwrap() > 100.0);
    exit(&mut command("resume runs --set total_steps=22000"), 0);
    exit(&mut command("reproduce runs/seed-0"), 0);
    exit(&mut command("check runs/seed-0/config.yaml"), 0);

    build(CARTPOLE, &project.join("libcartpole.so"), &["-O0"]);
    assert!(
        exit(&mut command("resume runs --set total_steps=23000"), 0)
            .contains("C library has changed")
    );
    fs::remove_file(project.join("libcartpole.so")).unwrap();
    exit(&mut command("export runs --out policy.onnx"), 0);
    exit(&mut command("report runs"), 0);
    assert!(exit(&mut command("eval runs"), 2).contains("there is no file"));
}

#[test]
fn threads_change_no_step_of_a_library() {
    let (_folder, config) = config_of(CARTPOLE, &[], "");
    let factory = config.unwrap().env_factory();
    let [mut alone, mut shared] = [1, 2]
        .map(|threads| VecEnv::new(&factory.with_threads(threads), 4096, Key::new(0)).unwrap());
    assert_eq!([alone.threads(), shared.threads()], [1, 2]);
    for key in Key::new(1).split_vec(30) {
        let actions = Space::Discrete(2).sample(key, 4096);
        assert_eq!(
            tree::leaves(&alone.step(&actions).unwrap()),
            tree::leaves(&shared.step(&actions).unwrap())
        );
    }
}

#[test]
fn a_game_in_c_is_learnt_by_self_play_with_masks_and_a_state() {
    let entries = "self_play: {}, agents: { critic: central }, num_envs: 16, total_steps: 20000, ppo: { rollout_steps: 8, learning_rate: 5e-3 }";
    let (folder, config) = config_of(STONES, &[], entries);
    let config = config.unwrap();
    check_env(&config.env_factory()).unwrap();
    let path = folder.path().join("run");
    let digest = keyfold::train(&config, &path).unwrap().digest;
    let mut trainer = config.trainer(1).unwrap();
    trainer.step().unwrap();
    let mut resumed = config.trainer(1).unwrap();
    assert!(resumed.restore(&trainer.snapshot().unwrap()).unwrap());
    assert_eq!(finished(resumed).digest(), digest);

    // The winning move leaves a multiple of four stones.
    let policy = Run::open(&Registry::new(), &path).unwrap().policy(PolicyChoice::Latest).unwrap();
    for left in [2, 3, 7] {
        let seen = Observations::dict([("left", Array::from(left)), ("seat", Array::from([0.0]))]);
        let taken = 1 + policy.act(seen.with_mask(Array::arange(3).less(left))).item::<i32>();
        assert_eq!(taken, left % 4);
    }
    exit(keyfold(folder.path()).args(["render", "run"]), 0);
}

#[test]
fn a_library_that_cannot_be_used_says_why() {
    for (source, flag, options, expected) in [
        (
            STONES,
            "-DVERSION=2",
            "",
            "built for version 2 of keyfold_env.h, but this keyfold takes version 1",
        ),
        (STONES, "-DWITHOUT_STEP", "", "has no function `keyfold_env_step`"),
        (STONES, "-DWITHOUT_RESTORE", "", "has no function `keyfold_env_restore`"),
        (STONES, "-c", "", "cannot be loaded as a shared library"),
        (STONES, "-O0", "says_nothing: true", "in its `KeyfoldSpec`, `agents` is NULL"),
        (CARTPOLE, "-O0", "gravty: 3", "does not read the option `gravty`"),
        (CARTPOLE, "-O0", "gravity: high", "`gravity` is `high`, but must be a number"),
        (CARTPOLE, "-O0", "max_episode_steps: 0", "must be a positive integer"),
    ] {
        let problem = config_of(source, &[flag], &format!("env_options: {{ {options} }}"))
            .1
            .unwrap_err()
            .to_string();
        assert!(problem.contains(expected), "{problem}");
    }
    let (_folder, config) = config_of(STONES, &[], "env_options: { failing_env: 2 }");
    let problem = config.unwrap().trainer(1).unwrap().step().unwrap_err().to_string();
    assert!(
        problem.contains("environment 2 failed at its step 0: the table fell over"),
        "{problem}"
    );
}
