use keyfold::array::SimdLevel;
use serde_json::Value;
use tempfile::tempdir;

use crate::{results, short_run};

const ODD: &[&str] = &[
    "--set=num_envs=7",
    "--set=network={hidden: [33, 5, 70], activation: relu}",
    "--set=ppo={rollout_steps: 39, minibatches: 3, epochs: 2, value_clip: 0.2}",
];

fn digest_of_seed_1(level: Option<SimdLevel>, arguments: &[&str]) -> Value {
    let folder = tempdir().unwrap();
    let mut command = short_run(folder.path(), arguments);
    command.envs(level.map(|level| ("KEYFOLD_SIMD", level.to_string())));
    results(&mut command).into_iter().find(|result| result["seed"] == 1).unwrap()["digest"].take()
}

/// This value is pinned from our own output. A change to it means that seeded runs have changed.
#[test]
fn a_short_run_has_its_pinned_digest() {
    assert_eq!(
        digest_of_seed_1(None, &[ODD, &["--seed=1"]].concat()),
        "82fc670bc6946ba163bbec2c8ff74d7448658c2ab5a10d81071ca01d678fc331"
    );
}

#[test]
fn the_digest_depends_on_neither_simd_level_nor_threads_nor_other_seeds() {
    for shapes in [&[], ODD] {
        let digest =
            |level, arguments: &[&str]| digest_of_seed_1(level, &[shapes, arguments].concat());
        let alone = digest(None, &["--seed=1", "--threads=1"]);
        for level in SimdLevel::available() {
            assert_eq!(digest(Some(level), &["--seed=1"]), alone, "{level}");
        }
        for threads in ["1", "2", "3"] {
            assert_eq!(
                digest(None, &["--seeds=0..3", "--threads", threads]),
                alone,
                "{threads} threads"
            );
        }
    }
}

#[test]
fn watching_a_run_changes_nothing() {
    let watched = [
        "--seed=1",
        "--set=eval={every: 1, episodes: 5}",
        "--set=log.every=1",
        "--set=checkpoint.every=700",
    ];
    let unwatched =
        ["--seed=1", "--set=eval.every=0", "--set=log.every=0", "--set=checkpoint.every=0"];
    assert_eq!(digest_of_seed_1(None, &watched), digest_of_seed_1(None, &unwatched));
}
