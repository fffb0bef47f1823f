use keyfold::array::SimdLevel;

use crate::{VARIED, digest_of_command, finished, varied};

/// These values are pinned from our own output. A change to one means that seeded runs have
/// changed.
#[test]
fn short_runs_have_their_pinned_digests() {
    let digests =
        VARIED.map(|yaml| finished(varied(yaml).trainer(1).unwrap()).digest()[..16].to_owned());
    assert_eq!(
        digests,
        [
            "c1ee6cc25b76b4b1",
            "3442709f5b33c855",
            "e269c85a13958239",
            "6039b27dc7924773",
            "8b56978a71367994",
            "e971cbd95d139517",
            "7bda296caa1c1505",
            "4311688a6e3e2f65",
            "2fd9a7cd4168d3be",
            "24cd81c84af92baa",
            "239b7d587d21095e",
            "fcee7d37ec430d76"
        ]
    );
    let in_own_units = [VARIED[1], VARIED[2]].map(|yaml| {
        let config = varied(yaml).with(&["normalize.actions=false"]).unwrap();
        finished(config.trainer(1).unwrap()).digest()[..16].to_owned()
    });
    assert_eq!(in_own_units, ["f57ac07ddbf8fa8c", "3da8a2f1ef8b69c7"]);
}

#[test]
fn no_digest_depends_on_simd_level_threads_other_seeds_or_watching() {
    let plain = ["ppo_cartpole", "dqn_taxi", "sac_pendulum", "td3_pendulum"].map(|preset| {
        keyfold::Config::load(preset, &["total_steps=1100", "eval.episodes=1"]).unwrap()
    });
    // Threads share the kernels of this one.
    let large = [
        "total_steps=20",
        "eval.episodes=1",
        "network.hidden=[200, 200]",
        "sac={}",
        "sac.warmup_steps=10",
    ];
    let large = keyfold::Config::load("sac_pendulum", &large).unwrap();
    for config in VARIED.map(varied).into_iter().chain(plain).chain([large]) {
        let digest = |level, arguments: &[&str]| digest_of_command(&config, level, 1, arguments);
        let alone = digest(None, &["--seed=1", "--threads=1", "--set=log.every=0"]);
        for level in SimdLevel::available() {
            assert_eq!(
                digest(Some(level), &["--seed=1", "--threads=3"]),
                alone,
                "{level}: {config:?}"
            );
        }
        assert_eq!(digest(None, &["--seeds=0..2", "--threads=2"]), alone, "{config:?}");
        let watched = [
            "--seed=1",
            "--set=eval={every: 300, episodes: 5}",
            "--set=log.every=1",
            "--set=checkpoint.every=700",
        ];
        assert_eq!(digest(None, &watched), alone, "{config:?}");
    }
}
