//! A run's life: kills, resuming, reproducing, and damaged files.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use keyfold::prelude::*;
use keyfold::{
    Config, EnvEntry, PolicyChoice, Progress, Registry, Run, RunError, RunOptions, Watcher,
};
use serde_json::Value;
use tempfile::tempdir;

use crate::{VARIED, exit, json_lines, keyfold, results, short_run, varied};

/// All of a run's metrics but the timings.
fn metrics(run: &Path) -> Vec<Value> {
    let mut lines = json_lines(&fs::read_to_string(run.join("metrics.jsonl")).unwrap());
    lines.iter_mut().for_each(|line| {
        line.as_object_mut().unwrap().retain(|name, _| !name.starts_with("time/"))
    });
    lines
}

pub fn contents(run: &Path) -> (Vec<Value>, [Vec<u8>; 2]) {
    (
        metrics(run),
        ["policy", "best_policy"]
            .map(|name| fs::read(run.join(format!("{name}.safetensors"))).unwrap()),
    )
}

pub fn spawn(folder: &Path, arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keyfold"));
    command
        .current_dir(folder)
        .args(arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

/// Sends the signals with these `names`, one after another.
#[cfg(unix)]
pub fn signal(child: &Child, names: &[&str]) {
    let script: String = names.iter().map(|name| format!("kill -{name} {};", child.id())).collect();
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

pub fn wait_for(path: &Path) {
    let start = Instant::now();
    while !path.exists() {
        assert!(start.elapsed().as_secs() < 120, "{} never came", path.display());
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn stop_at(steps: u64) -> impl FnMut(Progress) -> ControlFlow<()> {
    move |progress| {
        if progress.steps >= steps { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// `KEYFOLD_KILLS` sets how many kills each algorithm takes. Checkpoints are so frequent that many
/// of the kills fall during one.
#[test]
fn kills_at_random_moments_change_nothing() {
    let kills: u32 = std::env::var("KEYFOLD_KILLS").map_or(3, |count| count.parse().unwrap());
    let mut rng = Key::new(0).into_rng();
    for yaml in VARIED {
        let config =
            varied(yaml).with(&["checkpoint.every=1", "log.every=300", "eval.every=700"]).unwrap();
        let folder = tempdir().unwrap();
        let run = |name: &str| {
            Run::create(&config, folder.path().join(name), &RunOptions::default()).unwrap()
        };
        let whole = run("whole");
        let start = Instant::now();
        let expected =
            results(keyfold(folder.path()).args(["resume", "whole", "--json"])).remove(0);
        let length = start.elapsed();
        let mut landed = 0;

        for attempt in (0..).map(|attempt| format!("killed-{attempt}")) {
            let killed = run(&attempt);
            let is_finished =
                || Run::open(&Registry::new(), killed.path()).unwrap().summary().unwrap().is_some();
            while landed < kills && !is_finished() {
                let mut child = spawn(folder.path(), &["resume", &attempt]);
                std::thread::sleep(length.mul_f32(rng.uniform(0.0, 0.6)));
                child.kill().unwrap();
                landed += u32::from(!child.wait().unwrap().success());
            }
            let resumed =
                results(keyfold(folder.path()).args(["resume", &attempt, "--json"])).remove(0);
            assert_eq!(
                [&resumed["digest"], &resumed["eval_return"]],
                [&expected["digest"], &expected["eval_return"]],
                "{yaml}"
            );
            assert!(contents(killed.path()) == contents(whole.path()), "{yaml}");
            if landed == kills {
                break;
            }
        }
    }
}

#[test]
fn half_a_run_and_the_other_half_equal_the_whole() {
    let config = Config::load(
        "dqn_cartpole",
        &["total_steps=50_000", "network.hidden=[8]", "dqn.train_every=50"],
    )
    .unwrap();
    let folder = tempdir().unwrap();
    let [whole, halves] = ["whole", "halves"].map(|name| folder.path().join(name));
    let expected = keyfold::train(&config, &whole).unwrap();
    let stopped = Run::create(&config, &halves, &RunOptions::default())
        .unwrap()
        .train(1, &mut stop_at(25_000));
    assert!(matches!(stopped, Err(RunError::Stopped(25_000))));
    assert_eq!(
        Run::open(&Registry::new(), &halves).unwrap().train(1, &mut ()).unwrap().digest,
        expected.digest
    );
    assert!(contents(&halves) == contents(&whole));
}

#[cfg(unix)]
#[test]
fn a_signal_saves_and_exits_with_130_and_a_run_is_locked_until_then() {
    for name in ["INT", "TERM"] {
        let folder = tempdir().unwrap();
        let endless = [
            "train",
            "ppo_cartpole",
            "--out=.",
            "--set=total_steps=1e12",
            "--set=checkpoint.every=0",
        ];
        let mut child = spawn(folder.path(), &endless);
        let run = folder.path().join("seed-0");
        wait_for(&run.join("metrics.jsonl"));
        assert!(
            exit(keyfold(folder.path()).args(["resume", "seed-0"]), 2).contains("another process")
        );
        signal(&child, &[name]);
        assert_eq!(child.wait().unwrap().code(), Some(130));
        assert_eq!(checkpoints(&run).len(), 1);
    }
}

pub fn checkpoints(run: &Path) -> Vec<String> {
    let names =
        fs::read_dir(run).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> =
        names.filter(|name| name.starts_with("checkpoint") && !name.contains("-part-")).collect();
    names.sort();
    names
}

#[derive(Default)]
pub struct Notes(pub Vec<String>);

impl Watcher for Notes {
    fn progress(&mut self, _: Progress) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    fn note(&mut self, text: &str) {
        self.0.push(text.to_owned());
    }
}

#[test]
fn several_checkpoints_are_kept_and_a_damaged_one_is_passed_over() {
    let config =
        Config::load("ppo_cartpole", &["total_steps=4096", "checkpoint={every: 1, keep: 2}"])
            .unwrap();
    let folder = tempdir().unwrap();
    let mut run = Run::create(&config, folder.path().join("run"), &RunOptions::default()).unwrap();
    run.train(1, &mut stop_at(2048)).unwrap_err();
    assert_eq!(
        checkpoints(run.path()),
        ["checkpoint-1536.safetensors", "checkpoint-2048.safetensors"]
    );
    fs::write(run.path().join("checkpoint-2048.safetensors"), "").unwrap();
    let mut notes = Notes::default();
    assert_eq!(
        run.train(1, &mut notes).unwrap().digest,
        crate::finished(config.trainer(1).unwrap()).digest()
    );
    assert!(
        notes.0[0].contains("checkpoint-2048.safetensors: it is cut off or damaged"),
        "{:?}",
        notes.0
    );
}

#[cfg(unix)]
#[test]
fn a_full_disk_is_an_error_that_leaves_the_last_checkpoint() {
    let config = Config::load(
        "dqn_cartpole",
        &["total_steps=6000", "checkpoint.every=1000", "network.hidden=[4]"],
    )
    .unwrap();
    let folder = tempdir().unwrap();
    let mut run = Run::create(&config, folder.path().join("run"), &RunOptions::default()).unwrap();
    // No file may pass 100 KiB, which the buffer does after some 2,000 steps.
    let mut limited = assert_cmd::Command::new("bash");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 100; exec \"$0\" resume \"$1\"",
        env!("CARGO_BIN_EXE_keyfold"),
    ]);
    assert!(exit(limited.arg(run.path()), 1).contains("cannot write"));
    assert_eq!(checkpoints(run.path()).len(), 1);
    assert_eq!(
        run.train(1, &mut ()).unwrap().digest,
        crate::finished(config.trainer(1).unwrap()).digest()
    );
}

#[test]
fn environments_that_cannot_be_saved_resume_with_new_episodes_and_say_so() {
    let registry = Registry::new()
        .env(EnvEntry::new("counter", |()| Ok(crate::environments::counter(1000, |_| 1.0))));
    let config = registry
        .parse(
            "{ env: counter, algorithm: dqn, total_steps: 400, num_envs: 1, 
               dqn: { n_step: 3, warmup_steps: 300 } }",
        )
        .unwrap();
    let folder = tempdir().unwrap();
    let mut notes = Notes::default();
    let mut run = Run::create(&config, folder.path().join("run"), &RunOptions::default()).unwrap();
    run.train(1, &mut stop_at(200)).unwrap_err();
    assert_eq!(run.train(1, &mut notes).unwrap().steps, 400);
    assert!(notes.0[0].contains("step 200 starts new episodes and the run is not exact"));
    let manifest: Value =
        serde_json::from_slice(&fs::read(run.path().join("manifest.json")).unwrap()).unwrap();
    assert_eq!(manifest["inexact_resumes"], serde_json::json!([200]));

    // No sum of rewards runs from the abandoned episode into the new one.
    let mut trainer = config.trainer(1).unwrap();
    trainer
        .restore(
            &keyfold::rl::Snapshot::load(run.path().join("checkpoint-400.safetensors")).unwrap(),
        )
        .unwrap();
    let buffer = crate::buffer(crate::state::<keyfold::rl::DqnConfig>(&trainer));
    let steps = buffer.get(&buffer.handles().collect::<Vec<_>>()).unwrap().batch;
    assert!(steps.next_observation.array().greater(steps.observation.array()).all().item::<bool>());
}

#[test]
fn resume_takes_a_folder_of_runs_and_only_prints_those_that_have_finished() {
    let folder = tempdir().unwrap();
    let trained = results(&mut short_run(folder.path(), &["--seeds=9..11", "--threads=1"]));
    assert_eq!(
        results(keyfold(folder.path()).args(["resume", "runs", "--json", "--threads=1"])),
        trained
    );
    assert!(exit(keyfold(folder.path()).args(["resume", "nowhere"]), 2).contains("nowhere"));
}

#[test]
fn the_same_command_takes_over_runs_that_it_had_only_made() {
    let config = Config::load("ppo_cartpole", &["total_steps=512"]).unwrap();
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("config"), config.to_yaml()).unwrap();
    let mut first = keyfold(folder.path());
    first.args(["train", "config", "--out=.", "--seeds=0..2", "--json"]);
    results(&mut first);
    // All that is left is what a kill during the making of the folders would leave.
    fs::remove_dir_all(folder.path().join("seed-1")).unwrap();
    let run = folder.path().join("seed-0");
    let manifest = folder.path().join("seed-0/manifest.json");
    let mut unstarted: Value = serde_json::from_slice(&fs::read(&manifest).unwrap()).unwrap();
    (unstarted["end"], unstarted["result"], unstarted["result_sha256"]) = Default::default();
    fs::write(manifest, unstarted.to_string()).unwrap();
    ["metrics.jsonl", "checkpoint-512.safetensors"]
        .iter()
        .for_each(|name| fs::remove_file(run.join(name)).unwrap());
    assert_eq!(results(&mut first).len(), 2);
}

#[test]
fn reproduce_agrees_or_names_the_first_step_that_differs() {
    let folder = tempdir().unwrap();
    let arguments = ["--out=.", "--label=first", "--set=ppo.learning_rate={from: 1e-3, to: 1e-3}"];
    let trained = results(&mut short_run(folder.path(), &arguments)).remove(0);
    let reproduce = || {
        let mut command = keyfold(folder.path());
        command.args(["reproduce", "seed-0", "--json"]);
        command
    };
    assert_eq!(results(&mut reproduce())[0]["digest"], trained["digest"]);

    let edit = |name: &str, old: &str, new: &str| {
        let path = folder.path().join("seed-0").join(name);
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(old), "{text}");
        fs::write(path, text.replace(old, new)).unwrap();
    };
    edit("manifest.json", "\"build\": \"", "\"build\": \"0");
    assert!(exit(&mut reproduce(), 0).contains("begun by another build"));
    // The first iteration's rate is still the same.
    edit("config.yaml", "learning_rate: 0.001", "learning_rate: { from: 0.001, to: 0 }");
    assert!(
        exit(&mut reproduce(), 1)
            .contains("first differ at step 1024; at step 512 they were the same")
    );
    assert!(
        exit(keyfold(folder.path()).args(["resume", "seed-0"]), 2)
            .contains("does not match the manifest")
    );
}

#[test]
fn a_run_can_start_from_another_and_still_stands_alone() {
    let folder = tempdir().unwrap();
    let normalized = "--set=normalize.observations=true";
    results(&mut short_run(folder.path(), &["--out=source", normalized]));
    let frozen =
        ["--init-from=source", "--out=copy", "--seed=5", "--set=ppo.learning_rate=0", normalized];
    let copy = results(&mut short_run(folder.path(), &frozen)).remove(0);
    assert_eq!(
        copy["digest"],
        results(keyfold(folder.path()).args(["resume", "source", "--json"]))[0]["digest"]
    );

    let narrow = ["--init-from=source", "--set=network.hidden=[3, 3]", normalized];
    assert!(
        exit(&mut short_run(folder.path(), &narrow), 2).contains("is f32[64], but must be f32[3]")
    );
    let other = ["--init-from=source", "--set=network.activation=relu", normalized];
    assert!(
        exit(&mut short_run(folder.path(), &other), 2).contains("`network.activation` is \"tanh\"")
    );
    fs::remove_dir_all(folder.path().join("source")).unwrap();
    assert_eq!(
        results(keyfold(folder.path()).args(["reproduce", "copy", "--json"]))[0]["digest"],
        copy["digest"]
    );
}

#[test]
fn a_cut_or_flipped_file_gives_an_error_or_the_right_result() {
    let small = [
        "total_steps=400",
        "network.hidden=[2]",
        "dqn.warmup_steps=100",
        "dqn.batch_size=4",
        "log.every=100",
        "eval.episodes=1",
    ];
    let config = Config::load("dqn_cartpole", &small).unwrap();
    let registry = Registry::new();
    let folder = tempdir().unwrap();
    let whole = folder.path().join("whole");
    let expected = keyfold::train(&config, &whole).unwrap();
    let mut half =
        Run::create(&config, folder.path().join("half"), &RunOptions::default()).unwrap();
    half.train(1, &mut stop_at(200)).unwrap_err();

    let mut rng = Key::new(0).into_rng();
    for original in [&whole, half.path()] {
        let files: Vec<_> = fs::read_dir(original)
            .unwrap()
            .map(|entry| entry.unwrap())
            .map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap()))
            .collect();
        let policy = tree::leaves(
            &Run::open(&registry, original).unwrap().policy(PolicyChoice::Latest).unwrap(),
        );
        for ((name, bytes), trial) in files
            .iter()
            .filter(|file| !file.1.is_empty())
            .flat_map(|file| (0..24).map(move |trial| (file, trial)))
        {
            let copy = tempdir().unwrap();
            let at = rng.uniform(0.0, bytes.len() as f32) as usize;
            let mut damaged = bytes.clone();
            if trial % 3 == 0 {
                damaged.truncate(at)
            } else {
                damaged[at] ^= 1 << (trial % 8)
            }
            files.iter().for_each(|(other, bytes)| {
                fs::write(copy.path().join(other), if other == name { &damaged } else { bytes })
                    .unwrap()
            });

            let Ok(mut run) = Run::open(&registry, copy.path()) else { continue };
            assert!(
                run.policy(PolicyChoice::Latest)
                    .iter()
                    .all(|loaded| tree::leaves(loaded) == policy),
                "{name:?} at {at}"
            );
            if let Ok(summary) = run.train(1, &mut ()) {
                assert_eq!(
                    (&summary.digest, summary.eval_return),
                    (&expected.digest, expected.eval_return),
                    "{name:?} at {at}"
                );
                assert!(
                    original == whole || metrics(copy.path()) == metrics(&whole),
                    "{name:?} at {at}"
                );
            }
        }
    }
}
