//! Checkpoints whose buffers and logs are streamed to parts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use keyfold::prelude::*;
use keyfold::rl::Snapshot;
use keyfold::{Config, Progress, Registry, Run, RunOptions};
use tempfile::tempdir;

use crate::formats::{copy_of, fixture};
use crate::runs::{contents, spawn, stop_at};
use crate::{exit, finished, keyfold, results};

/// A step is about 1 KB, whether its frames are stacked or not.
fn seaquest(settings: &[&str]) -> Config {
    let yaml = "{ env: MinAtar/Seaquest-v1, env_options: { max_episode_steps: 23 }, algorithm: dqn, total_steps: 6000,
        num_envs: 3, network: { hidden: [] }, eval: { episodes: 1 }, checkpoint: { every: 500 }, log: { every: 1 },
        dqn: { buffer_size: 1500, warmup_steps: 50, train_every: 100, batch_size: 8, n_step: 2, prioritized: true } }";
    Config::parse(yaml).unwrap().with(settings).unwrap()
}

fn create(config: &Config, path: &Path) -> Run {
    Run::create(config, path, &RunOptions::default()).unwrap()
}

/// Their paths and lengths.
fn parts(run: &Path) -> BTreeMap<PathBuf, u64> {
    let files = fs::read_dir(run).unwrap().map(Result::unwrap);
    let parts =
        files.filter(|file| file.file_name().to_str().unwrap().starts_with("checkpoint-part-"));
    parts.map(|file| (file.path(), file.metadata().unwrap().len())).collect()
}

#[test]
fn each_step_is_written_once_and_cleared_away_once_it_is_overwritten() {
    for (stack, row) in [(1, 1010), (4, 1074)] {
        let folder = tempdir().unwrap();
        let config =
            seaquest(&[&format!("frame_stack={stack}"), "total_steps=12_000", "log.every=0"]);
        let path = folder.path().join("run");
        let mut longest = BTreeMap::new();
        let mut most = 0;
        let mut look = |_: Progress| {
            most = most.max(parts(&path).values().sum());
            longest.extend(parts(&path));
            std::ops::ControlFlow::Continue(())
        };
        create(&config, &path).train(1, &mut look).unwrap();
        // An episode of at most 23 steps has one more observation than it has steps.
        assert!(longest.values().sum::<u64>() < 12_000 * row * 11 / 10, "{stack}: {longest:?}");
        // The replaced checkpoint stays for a while, and needs 500 steps that the buffer has lost.
        assert!(most < (1500 + 500) * row * 11 / 10 + (1 << 20), "{stack}: {most}");
        // The network, its target and Adam's two means have a float for each pixel and action, and
        // the statistics have two doubles for each pixel.
        let rest = fs::metadata(path.join("checkpoint-12000.safetensors")).unwrap().len()
            - 16 * (6000 + 1000) * stack;
        assert!(rest < 100_000, "{stack}: {rest}");
    }
}

#[test]
fn kills_while_parts_are_written_change_nothing() {
    let mut rng = Key::new(0).into_rng();
    for settings in [&["frame_stack=1"][..], &["frame_stack=4", "checkpoint.keep=3"]] {
        let folder = tempdir().unwrap();
        let config = seaquest(&[settings, &["checkpoint.every=1"]].concat());
        let [whole, killed] =
            ["whole", "killed"].map(|name| create(&config, &folder.path().join(name)));
        let start = Instant::now();
        let resume = |name| {
            results(keyfold(folder.path()).args(["resume", name, "--json"])).remove(0)["digest"]
                .take()
        };
        let expected = resume("whole");
        let length = start.elapsed();
        for _ in 0..8 {
            let mut child = spawn(folder.path(), &["resume", "killed"]);
            std::thread::sleep(length.mul_f32(rng.uniform(0.05, 0.25)));
            child.kill().unwrap();
            child.wait().unwrap();
        }
        assert_eq!(resume("killed"), expected);
        assert!(contents(killed.path()) == contents(whole.path()));
        for file in fs::read_dir(killed.path()).unwrap().map(|file| file.unwrap().path()) {
            if file.to_str().unwrap().contains("checkpoint-")
                && file.extension().unwrap() == "safetensors"
            {
                Snapshot::load(file).unwrap().verify().unwrap();
            }
        }
    }
}

#[test]
fn a_damaged_part_is_named_and_an_earlier_checkpoint_takes_over() {
    let folder = tempdir().unwrap();
    let config = seaquest(&["checkpoint.keep=2", "log.every=0"]);
    let mut run = create(&config, &folder.path().join("run"));
    run.train(1, &mut stop_at(3200)).unwrap_err();
    let expected = finished(config.trainer(1).unwrap()).digest();

    // Only the latest checkpoint needs the end of the newest part.
    let cut = copy_of(run.path());
    let (newest, len) = parts(cut.path()).pop_last().unwrap();
    fs::File::options().write(true).open(&newest).unwrap().set_len(len - 1).unwrap();
    let said = exit(keyfold(cut.path()).args(["resume", "."]), 0);
    let name = newest.file_name().unwrap().to_str().unwrap();
    assert!(
        said.contains(&format!(
            "its part {name}: it is cut off or damaged; trying the checkpoint before"
        )),
        "{said}"
    );
    assert_eq!(
        Run::open(&Registry::new(), cut.path()).unwrap().summary().unwrap().unwrap().digest,
        expected
    );

    for (part, _) in parts(run.path()) {
        let mut bytes = fs::read(&part).unwrap();
        bytes[30] ^= 1;
        fs::write(part, bytes).unwrap();
    }
    assert!(
        exit(keyfold(run.path()).args(["resume", "."]), 2).contains("it is cut off or damaged")
    );
}

#[test]
fn a_run_starts_from_another_without_its_parts_and_a_lost_log_comes_back_from_them() {
    let folder = tempdir().unwrap();
    let config = seaquest(&["total_steps=9000"]);
    let mut run = create(&config, &folder.path().join("run"));
    run.train(1, &mut ()).unwrap();
    let log = fs::read(run.path().join("metrics.jsonl")).unwrap();
    assert!(log.len() > 1 << 14);
    fs::remove_file(run.path().join("metrics.jsonl")).unwrap();
    run.train(1, &mut ()).unwrap();
    assert!(fs::read(run.path().join("metrics.jsonl")).unwrap() == log);

    parts(run.path()).keys().for_each(|part| fs::remove_file(part).unwrap());
    let mut options = RunOptions::default();
    options.init_from = Some(run.path().into());
    let heir = Run::create(&config, folder.path().join("heir"), &options).unwrap();
    let mut trainer = config.trainer(1).unwrap();
    trainer.init_from(&Snapshot::load(heir.path().join("initial.safetensors")).unwrap()).unwrap();
    assert_eq!(trainer.digest(), run.summary().unwrap().unwrap().digest);
}

#[test]
fn an_extended_run_reproduces_and_a_snapshot_stays_beside_its_parts() {
    let folder = tempdir().unwrap();
    let config = seaquest(&["frame_stack=2", "total_steps=1800"]);
    let mut run = create(&config, &folder.path().join("run"));
    run.train(1, &mut ()).unwrap();
    run.extend(3000).unwrap();
    assert_eq!(run.train(1, &mut ()).unwrap().digest, run.reproduce(1, &mut ()).unwrap().digest);
    let snapshot = Snapshot::load(run.path().join("checkpoint-3000.safetensors")).unwrap();
    let error = snapshot.save(folder.path().join("elsewhere")).unwrap_err().to_string();
    assert!(error.contains("must be beside its parts"), "{error}");
}

#[test]
fn a_version_2_checkpoint_with_parts_resumes_to_where_its_config_leads() {
    let copy = copy_of(&fixture("parts-v2"));
    assert!(!parts(copy.path()).is_empty());
    let mut run = Run::open(&Registry::new(), copy.path()).unwrap();
    let mut first = None;
    let resumed = run.train(1, &mut |progress: Progress| {
        first.get_or_insert(progress.steps);
        std::ops::ControlFlow::Continue(())
    });
    assert_eq!(
        (first, resumed.unwrap().digest),
        (Some(200), finished(run.config().trainer(1).unwrap()).digest())
    );
}

#[test]
fn runs_that_do_not_fit_in_memory_together_take_turns() {
    // Each would fill two thirds of it.
    let steps = keyfold::rl::memory::total() * 2 / 3 / 1015;
    let config = seaquest(&[&format!("total_steps={steps}"), &format!("dqn.buffer_size={steps}")]);
    let folder = tempdir().unwrap();
    let large = create(&config, &folder.path().join("large"));
    let small = create(&seaquest(&[]), &folder.path().join("small"));
    let (at_once, note) = keyfold::runs_at_once(&[&large; 2], 8);
    assert!(at_once == 1 && note.unwrap().contains("so 1 of them can train at a time"));
    assert_eq!(keyfold::runs_at_once(&[&small; 2], 8), (2, None));
}

#[test]
fn a_replaced_checkpoint_stays_for_whoever_is_copying_the_folder() {
    let overrides = ["total_steps=2048", "checkpoint.every=512", "eval.episodes=0"];
    let config = keyfold::Config::load("ppo_cartpole", &overrides).unwrap();
    let (_folder, mut run) = crate::accidents::created(&config);
    let path = run.path().to_owned();
    let mut listed = Vec::new();
    let mut watcher = |_| {
        assert!(listed.last().is_none_or(|latest: &std::path::PathBuf| latest.exists()));
        listed.push(path.join(format!("checkpoint-{}.safetensors", 512 * (listed.len() + 1))));
        std::ops::ControlFlow::Continue(())
    };
    run.train(1, &mut watcher).unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.exists())), [false, false, false, true]);
}
