//! Runs with `network.precision: fast`.

use keyfold::array::SimdLevel;
use keyfold::array::prelude::*;
use keyfold::rl::Policy;
use keyfold::{Config, Run, RunOptions};
use tempfile::tempdir;

use crate::{digest_of_command, finished};

/// Each has products that are large enough for integers.
const CONFIGS: [&str; 7] = [
    "env: 'array:CartPole-v1', algorithm: ppo, ppo: { rollout_steps: 20, minibatches: 2, epochs: 1 },
     network: { hidden: [75, 70], precision: fast }",
    "env: Pendulum-v1, algorithm: sac, sac: { REPLAY }, network: { hidden: [70, 67], precision: fast }",
    "env: Pendulum-v1, algorithm: crossq, crossq: { REPLAY }, network: { hidden: [72, 72], precision: fast }",
    "env: Pendulum-v1, algorithm: xqc, xqc: { REPLAY }, network: { hidden: [70, 70], precision: fast }",
    "env: Taxi-v4, algorithm: ppo, ppo: { rollout_steps: 20, minibatches: 1, epochs: 1 },
     network: { hidden: [70], gru: 66, precision: fast }",
    "env: MinAtar/Breakout-v1, algorithm: dqn, dqn: { REPLAY },
     network: { conv: [{ filters: 16 }, { filters: 32 }], hidden: [40], precision: fast }",
    "env: 'array:MinAtar/Breakout-v1', algorithm: pqn, pqn: { rollout_steps: 20, minibatches: 2, epochs: 1 },
     network: { conv: [{ filters: 16 }, { filters: 32 }], hidden: [40], precision: fast }",
];

fn config(entries: &str) -> Config {
    let entries = entries.replace("REPLAY", "warmup_steps: 60, batch_size: 75, train_every: 18");
    Config::parse(&format!(
        "{{ {entries}, total_steps: 360, num_envs: 6, eval: {{ episodes: 1 }} }}"
    ))
    .unwrap()
}

#[test]
fn a_run_has_one_digest_on_every_level_with_any_threads_and_in_a_stack() {
    for config in CONFIGS.map(config) {
        let digest =
            |level, arguments: &[&str]| digest_of_command(&config, Some(level), 0, arguments);
        let alone = finished(config.trainer(1).unwrap()).digest();
        let full = config.with(&["network.precision=full"]).unwrap();
        assert_ne!(finished(full.trainer(1).unwrap()).digest(), alone, "{config:?}");
        let levels = SimdLevel::available();
        for &level in &levels {
            assert_eq!(digest(level, &["--threads=16"]), alone, "{level}: {config:?}");
        }
        if config.to_yaml().contains("array:") {
            assert_eq!(digest(levels[0], &["--seeds=0..3", "--stack=3"]), alone, "{config:?}");
        }
    }
}

#[test]
fn a_run_resumes_exactly() {
    for config in CONFIGS.map(config) {
        let mut first = config.trainer(1).unwrap();
        while first.steps() < 200 {
            first.step().unwrap();
        }
        let mut second = config.trainer(1).unwrap();
        second.restore(&first.snapshot().unwrap()).unwrap();
        assert_eq!(finished(second).digest(), finished(first).digest(), "{config:?}");
    }
}

#[test]
fn a_policy_acts_in_full_precision_in_any_batch_and_from_its_file() {
    let policy = finished(config(CONFIGS[1]).trainer(1).unwrap()).policy();
    let folder = tempdir().unwrap();
    policy.save(folder.path().join("policy")).unwrap();
    let loaded = Policy::load(folder.path().join("policy")).unwrap();
    let observations = random::normal(Key::new(0), [300, 3]);
    let actions = policy.act(&observations);
    assert_eq!(loaded.act(&observations), actions);
    assert_eq!(policy.act(observations.get(s![..2])), actions.get(s![..2]));
}

#[test]
fn a_diverged_run_is_found() {
    let overrides = ["sac.learning_rate=1e30", "sac.optimizer=sgd", "network.activation=relu"];
    let config = config(CONFIGS[1]).with(&overrides).unwrap();
    let folder = tempdir().unwrap();
    let mut run = Run::create(&config, folder.path().join("run"), &RunOptions::default()).unwrap();
    let error = run.train(1, &mut ()).unwrap_err().to_string();
    assert!(error.contains("diverged"), "{error}");
}
