//! Stored data keeps opening. `tests/fixtures` has a small sample of each version of each format.

use std::fs;
use std::path::{Path, PathBuf};

use keyfold::prelude::*;
use keyfold::rl::{Player, Policy, Snapshot, evaluate};
use keyfold::{PolicyChoice, Registry, Run};
use tempfile::TempDir;

use crate::{VARIED, exit, finished, keyfold, results, varied};

pub fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures", name].iter().collect()
}

pub fn copy_of(folder: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

/// Its objective is the learning rate itself, of which trial 1 has the highest.
#[test]
fn a_version_1_sweep_goes_on_from_its_first_rung_and_a_newer_one_is_refused() {
    let copy = copy_of(&fixture("sweep-v1"));
    let result = results(keyfold(copy.path()).args(["resume", ".", "--json"])).remove(0);
    assert_eq!((&result["winner"], &result["fresh"]["value"]), (&1.into(), &0.5.into()));
    assert!(!copy.path().join("trial-3").exists());

    let plan = copy.path().join("sweep.json");
    let newer = fs::read_to_string(&plan).unwrap().replace("_version\": 1", "_version\": 7");
    fs::write(plan, newer).unwrap();
    assert!(exit(keyfold(copy.path()).args(["resume", "."]), 2).contains("is version 7"));
}

#[test]
fn a_version_1_run_opens_and_its_policy_balances_the_pole() {
    let run = Run::open(&Registry::new(), fixture("run-v1")).unwrap();
    assert_eq!(
        (run.config().get("network.hidden.0").unwrap(), run.summary().unwrap().unwrap().steps),
        (8.into(), 149_504)
    );
    let policy = run.policy(PolicyChoice::Latest).unwrap();
    let played = evaluate(&run.config().env_factory(), 10, Key::new(0), |seen, _| policy.act(seen));
    assert!(played.unwrap().mean_return() >= 475.0);
}

#[test]
fn a_version_1_config_spells_out_what_it_meant() {
    let run = Run::open(&Registry::new(), fixture("stopped-v1/ppo-conv")).unwrap();
    let spelt_out = keyfold::Config::parse(&run.config().to_yaml()).unwrap();
    assert_eq!(spelt_out.get("eval.max_steps").unwrap(), 100_000);
    assert_eq!(spelt_out.get("normalize.actions").unwrap(), false);
    assert_eq!(spelt_out.get("network.shared").unwrap(), "none");
}

/// The run was extended at step 256 and then stopped early, and the sweep has judged one rung.
#[test]
fn a_version_2_run_and_sweep_go_on() {
    let copy = copy_of(&fixture("run-v2"));
    let mut run = Run::open(&Registry::new(), copy.path()).unwrap();
    assert_eq!(run.end().map(|end| (end.how, end.step)), Some((keyfold::Ending::Stopped, 384)));
    let summary = run.train(1, &mut ()).unwrap();
    assert_eq!((summary.steps, summary.digest), (512, run.reproduce(1, &mut ()).unwrap().digest));

    let copy = copy_of(&fixture("sweep-v2"));
    let result = results(keyfold(copy.path()).args(["resume", ".", "--json"])).remove(0);
    assert_eq!((&result["winner"], &result["fresh"]["value"]), (&1.into(), &0.5.into()));
    assert!(!copy.path().join("trial-3").exists());
}

/// Its file left `normalize` out, which then meant none.
#[test]
fn the_file_of_a_version_2_sweep_still_leads_to_its_folder() {
    let copy = copy_of(&fixture("sweep-v2"));
    let plan: serde_json::Value =
        serde_json::from_slice(&fs::read(copy.path().join("sweep.json")).unwrap()).unwrap();
    let mut base = plan["base"].clone();
    base.as_object_mut().unwrap().remove("normalize");
    let sweep = serde_json::json!({
        "base": base, "space": { "a2c.learning_rate": [0.125, 0.5, 0.25, 0.0625] }, "seeds": 1,
        "fresh_seeds": 1, "objective": { "metric": "train/learning_rate" }, "halving": { "rungs": 2 },
    });
    fs::write(copy.path().join("s.yaml"), sweep.to_string()).unwrap();
    let result = results(keyfold(copy.path()).args(["sweep", "s.yaml", "--out=.", "--json"]));
    assert_eq!(result[0]["winner"], 1);
    let winner = Run::open(&Registry::new(), copy.path().join("winner/seed-1")).unwrap();
    assert_eq!(winner.config().get("normalize.observations").unwrap(), false);
}

/// The run has images under `normalize: auto` and was stopped early, and the sweep has judged one rung.
#[test]
fn a_version_3_run_and_sweep_go_on() {
    let copy = copy_of(&fixture("run-v3"));
    let mut run = Run::open(&Registry::new(), copy.path()).unwrap();
    assert_eq!(run.policy(PolicyChoice::Latest).unwrap().encoder.image_standardizers.len(), 1);
    let digest = run.train(1, &mut ()).unwrap().digest;
    assert_eq!(digest, finished(run.config().trainer(1).unwrap()).digest());

    let copy = copy_of(&fixture("sweep-v3"));
    let result = results(keyfold(copy.path()).args(["resume", ".", "--json"])).remove(0);
    assert_eq!((&result["winner"], &result["fresh"]["value"]), (&1.into(), &0.5.into()));
    assert!(!copy.path().join("trial-3").exists());
}

#[test]
fn each_algorithms_version_1_checkpoint_resumes_to_where_its_config_leads() {
    let runs = Run::find(fixture("stopped-v1")).unwrap();
    assert_eq!(runs.len(), 11);
    for stopped in runs {
        let copy = copy_of(&stopped);
        let mut run = Run::open(&Registry::new(), copy.path()).unwrap();
        let mut first = None;
        let resumed = run.train(1, &mut |progress: keyfold::Progress| {
            first.get_or_insert(progress.steps);
            std::ops::ControlFlow::Continue(())
        });
        assert_eq!(first, Some(300), "{stopped:?}");
        assert_eq!(
            resumed.unwrap().digest,
            finished(run.config().trainer(1).unwrap()).digest(),
            "{stopped:?}"
        );
    }
}

#[test]
fn a_new_run_starts_from_what_a_version_1_checkpoint_had_learnt() {
    for stopped in Run::find(fixture("stopped-v1")).unwrap() {
        let config = Run::open(&Registry::new(), &stopped).unwrap().config().clone();
        let checkpoint = Snapshot::load(stopped.join("checkpoint-200.safetensors")).unwrap();
        let [mut resumed, mut heir] = [0, 1].map(|seed| config.with_seed(seed).trainer(1).unwrap());
        resumed.restore(&checkpoint).unwrap();
        heir.init_from(&checkpoint).unwrap();
        assert_eq!(tree::leaves(&heir.policy()), tree::leaves(&resumed.policy()), "{stopped:?}");
    }
    // Its convolutions are not shared, as a new run's are.
    let folder = tempfile::tempdir().unwrap();
    let mut command = keyfold(folder.path());
    let old = fixture("stopped-v1/ppo-conv");
    command.arg("train").arg(old.join("config.yaml")).arg("--init-from").arg(old);
    assert!(exit(&mut command, 2).contains(r#"its `network.shared` is "none""#));
    results(command.args(["--set=network.shared=none", "--json"]));
}

#[test]
fn a_saved_policy_acts_as_it_did() {
    let plain = ["dqn_taxi", "sac_pendulum"]
        .map(|preset| keyfold::Config::load(preset, &["total_steps=1100"]).unwrap());
    for config in VARIED.map(varied).into_iter().chain(plain) {
        let policy = finished(config.trainer(1).unwrap()).policy();
        let file = tempfile::NamedTempFile::new().unwrap();
        policy.save(file.path()).unwrap();
        let envs = keyfold::envs::VecEnv::new(&config.env_factory(), 9, Key::new(0)).unwrap();
        let actions = |policy: &Policy| {
            let greedy = Player::new(policy.clone());
            [greedy.clone(), greedy.sampling(Key::new(1))]
                .map(|mut player| player.act(envs.observations(), envs.starts()))
        };
        assert_eq!(actions(&Policy::load(file.path()).unwrap()), actions(&policy));
    }
}

#[test]
fn a_damaged_or_newer_policy_is_an_error_or_the_same_policy() {
    let whole = fs::read(fixture("run-v1/policy.safetensors")).unwrap();
    let original = tree::leaves(&Policy::load(fixture("run-v1/policy.safetensors")).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: &[u8]| {
        fs::write(file.path(), bytes).unwrap();
        Policy::load(file.path())
    };
    for at in 0..whole.len() {
        assert!(load(&whole[..at]).is_err());
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        assert!(load(&flipped).iter().all(|policy| tree::leaves(policy) == original), "byte {at}");
    }
    let version = whole.windows(4).position(|bytes| bytes == br#"\":1"#).unwrap() + 3;
    let newer = [&whole[..version], b"9", &whole[version + 1..]].concat();
    assert!(load(&newer).unwrap_err().to_string().contains("its format is version 9"));
}

#[test]
fn a_newer_run_or_checkpoint_is_refused_and_left_as_it_is() {
    let stopped = fixture("stopped-v1/ppo");
    let names = fs::read_dir(&stopped).unwrap().map(|file| file.unwrap().file_name());
    let names = names.map(|name| name.into_string().unwrap());
    let versioned: Vec<_> =
        names.filter(|name| name.starts_with("checkpoint") || name == "manifest.json").collect();
    assert_eq!(versioned.len(), 2);
    for name in versioned {
        let copy = copy_of(&stopped);
        let path = copy.path().join(name);
        let mut bytes = fs::read(&path).unwrap();
        let key = bytes.windows(14).position(|key| key == b"format_version").unwrap();
        *bytes[key..].iter_mut().find(|byte| **byte == b'1').unwrap() = b'7';
        fs::write(&path, &bytes).unwrap();
        let message = exit(keyfold(copy.path()).args(["resume", "."]), 2);
        assert!(message.contains("its format is version 7"), "{message}");
        assert_eq!(fs::read(path).unwrap(), bytes);
    }
}
