//! A network that is too large is refused under the name of the setting that makes it so.

use keyfold::Config;
use keyfold::prelude::*;
use keyfold::rl::{Setup, Task};

#[test]
fn the_refusal_of_a_large_batch_or_layer_names_its_setting() {
    let conv = "network.conv=[{filters: 2048}]";
    let deep = format!("network.hidden={:?}", [4096; 32]);
    let cases: [(&str, &[&str], &str); 5] = [
        // A row has 4 + 2 + 64 + 64 values, and a minibatch has 2^20 * 8 rows.
        (
            "ppo_cartpole",
            &["num_envs=1048576", "ppo.rollout_steps=8", "ppo.minibatches=1"],
            "`num_envs` gives the networks 8388608 rows at once, so the run needs 8388608 x 134 values",
        ),
        (
            "ppo_cartpole",
            &["num_envs=8", "ppo.rollout_steps=1048576", "ppo.minibatches=1"],
            "`ppo.rollout_steps` gives the networks 8388608 rows",
        ),
        ("pqn_breakout", &[conv, "num_envs=16384"], "`network.conv` is too large"),
        (
            "ppo_cartpole",
            &["network.gru=4096", "num_envs=1024", "ppo.rollout_steps=128"],
            "shrink `network.gru`",
        ),
        ("dqn_cartpole", &[&deep, "dqn.batch_size=16384"], "`network.hidden` is too large"),
    ];
    for (preset, overrides, expected) in cases {
        let overrides = [overrides, &["total_steps=1e9"]].concat();
        let error = Config::load(preset, &overrides).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(error.contains("network.hidden"), expected.contains("hidden"), "{error}");
    }
}

#[test]
fn the_refusal_of_a_huge_space_names_the_environment() {
    let refusal = |observations: usize, actions: usize, rows: usize| {
        let spaces = [observations, actions].map(Space::Discrete);
        let task = Task::new(&spaces[0], &spaces[1], &Setup::new(1000, 1)).unwrap();
        task.check_networks(rows).unwrap_err().to_string()
    };
    // 64 rows are too many values. One row is not, but its first layer's weights need 3.8 TB.
    for rows in [64, 1] {
        let error = refusal(4, 1_000_000_000, rows);
        assert!(error.starts_with("`env` has 1000000000 actions"), "{error}");
        let error = refusal(1_000_000_000, 4, rows);
        assert!(error.starts_with("`env` has observations of 1000000000 features"), "{error}");
    }
}
