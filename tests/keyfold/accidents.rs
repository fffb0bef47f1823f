//! What is kept, and what is recorded, when a run does not simply finish.

use std::fs;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use keyfold::prelude::*;
use keyfold::{Config, Ending, EnvEntry, Progress, Registry, Run, RunError, RunOptions, Watcher};
use tempfile::{TempDir, tempdir};

use crate::runs::{Notes, checkpoints, contents, stop_at};
use crate::{VARIED, exit, keyfold, results, short_run, varied};

pub fn created(config: &Config) -> (TempDir, Run) {
    let folder = tempdir().unwrap();
    let run = Run::create(config, folder.path().join("run"), &RunOptions::default()).unwrap();
    (folder, run)
}

fn end_of(run: &Run) -> Option<(Ending, u64)> {
    run.end().map(|end| (end.how, end.step))
}

/// Pays 1 a step, for `length` steps. The step that takes the shared `fuse` to 0 fails.
pub struct Fragile {
    pub fuse: Arc<AtomicI64>,
    pub panics: bool,
    pub length: u64,
    pub count: u64,
}

impl Env for Fragile {
    type Observation = Vec<f32>;
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::unbounded([1])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn reset(&mut self, _: Key) -> Result<Vec<f32>, EnvError> {
        self.count = 0;
        Ok(vec![0.0])
    }

    fn step(&mut self, _: usize, _: Key) -> Result<Step<Vec<f32>>, EnvError> {
        if self.fuse.fetch_sub(1, Ordering::Relaxed) == 1 {
            assert!(!self.panics, "the simulator died");
            return Err("the simulator died".into());
        }
        self.count += 1;
        let outcome =
            if self.count == self.length { Outcome::Terminated } else { Outcome::Running };
        Ok(Step::new(vec![(self.count % 7) as f32], 1.0, outcome))
    }
}

/// One [`Fragile`] environment, for 160 steps in iterations of 16, unless `overrides` differ.
fn fragile(fuse: i64, panics: bool, length: u64, overrides: &[&str]) -> Config {
    let fuse = Arc::new(AtomicI64::new(fuse));
    let make = move |(): &()| Ok(Fragile { fuse: fuse.clone(), panics, length, count: 0 });
    let yaml =
        "{ env: fragile, algorithm: a2c, total_steps: 160, num_envs: 1, network: { hidden: [4] },
                  a2c: { rollout_steps: 16 }, eval: { episodes: 1 } }";
    Registry::new().env(EnvEntry::new("fragile", make)).parse_with(yaml, overrides).unwrap()
}

#[test]
fn an_environment_that_fails_or_panics_leaves_the_last_whole_iteration() {
    for panics in [false, true] {
        let (_folder, mut run) = created(&fragile(100, panics, 5, &[]));
        let error = run.train(1, &mut ()).unwrap_err().to_string();
        assert!(error.contains("at its step 99") && error.contains("simulator died"), "{error}");
        assert_eq!(end_of(&run), Some((Ending::Failed, 96)));
        assert_eq!(run.end().unwrap().cause, Some(error));
        assert_eq!(checkpoints(run.path()), ["checkpoint-96.safetensors"]);

        let mut steps = Vec::new();
        let resumed = run.train(1, &mut |progress: Progress| {
            steps.push(progress.steps);
            ControlFlow::Continue(())
        });
        assert_eq!((steps, resumed.unwrap().eval_return), (vec![112, 128, 144, 160], 5.0));
        assert_eq!(end_of(&run), Some((Ending::Finished, 160)));
    }
}

#[test]
fn a_run_is_saved_before_its_evaluation_can_fail() {
    let (_folder, mut run) = created(&fragile(161, false, 5, &[]));
    let error = run.train(1, &mut ()).unwrap_err().to_string();
    assert!(error.starts_with("in the evaluation at step 160"), "{error}");
    assert!(run.path().join("policy.safetensors").exists());
    assert_eq!(run.train(1, &mut ()).unwrap().digest, {
        created(&fragile(0, false, 5, &[])).1.train(1, &mut ()).unwrap().digest
    });
}

#[test]
fn an_evaluation_hears_an_interruption() {
    struct Impatient;
    impl Watcher for Impatient {
        fn progress(&mut self, _: Progress) -> ControlFlow<()> {
            ControlFlow::Continue(())
        }

        fn is_interrupted(&mut self) -> bool {
            true
        }
    }
    let (_folder, mut run) = created(&fragile(0, false, u64::MAX, &["eval.max_steps=1e15"]));
    assert!(matches!(run.train(1, &mut Impatient), Err(RunError::Stopped(160))));
    assert_eq!((end_of(&run), checkpoints(run.path()).len()), (None, 1));
}

#[test]
fn an_evaluation_is_cut_only_by_its_limit_and_says_so() {
    let played = |length, overrides| {
        let mut run = created(&fragile(0, false, length, overrides));
        let mut notes = Notes::default();
        let summary = run.1.train(1, &mut notes).unwrap();
        let is_noted = notes.0.iter().any(|note| note.contains("`eval.max_steps`"));
        (summary.eval_return, summary.cut_episodes, is_noted)
    };
    assert_eq!(played(50, &["eval.max_steps=50"]), (50.0, 0, false));
    assert_eq!(played(50, &["eval.max_steps=49"]), (49.0, 1, true));
    assert_eq!(played(150_000, &[]), (100_000.0, 1, true));
    let long_enough = ["total_steps=150_000", "a2c.rollout_steps=5000", "eval.every=0"];
    assert_eq!(played(150_000, &long_enough), (150_000.0, 0, false));
}

#[test]
fn checkpoints_by_the_clock_change_no_bit() {
    let trained = |minutes| {
        let config = varied(VARIED[3]).with(&["total_steps=400", "checkpoint.keep=999", minutes]);
        let (_folder, mut run) = created(&config.unwrap());
        let digest = run.train(1, &mut ()).unwrap().digest;
        (checkpoints(run.path()).len(), digest, contents(run.path()))
    };
    let usual = trained("checkpoint.minutes=10");
    let hasty = trained("checkpoint.minutes=1e-12");
    assert!(usual.0 == 1 && hasty.0 > 1, "{} and {} checkpoints", usual.0, hasty.0);
    assert!((usual.1, usual.2) == (hasty.1, hasty.2));
}

#[test]
fn resuming_with_no_checkpoint_says_that_it_starts_over() {
    let (_folder, mut run) = created(&fragile(0, false, 5, &[]));
    let mut notes = Notes::default();
    run.train(1, &mut stop_at(32)).unwrap_err();
    fs::remove_file(run.path().join("checkpoint-32.safetensors")).unwrap();
    run.train(1, &mut notes).unwrap();
    assert_eq!(notes.0, ["it has no checkpoint, so it starts over"]);
}

#[test]
fn a_run_that_is_stopped_early_has_a_score_and_resumes_as_if_it_had_not_been() {
    let config = Config::load("ppo_cartpole", &["total_steps=2048", "eval.episodes=3"]).unwrap();
    let [(_a, mut whole), (folder, mut run)] = [(); 2].map(|()| created(&config));
    run.train(1, &mut stop_at(1024)).unwrap_err();
    let early = run.result().unwrap().unwrap();
    assert_eq!((end_of(&run), run.summary().unwrap()), (Some((Ending::Stopped, 1024)), None));
    assert_eq!(run.reproduce(1, &mut ()).unwrap().eval_return, early.eval_return);
    let report = results(keyfold(folder.path()).args(["report", "run", "--json"])).remove(0);
    assert_eq!(report["groups"][0]["runs"][0]["score"], early.eval_return);
    assert_eq!(report["groups"][0]["stopped"], 1);
    assert!(exit(keyfold(folder.path()).args(["eval", "run"]), 0).contains("stopped early"));

    assert_eq!(run.train(1, &mut ()).unwrap().digest, whole.train(1, &mut ()).unwrap().digest);
    assert!(contents(run.path()) == contents(whole.path()));
}

#[test]
fn a_run_that_has_diverged_says_so_and_is_not_trained_again() {
    let config = Config::load("ppo_cartpole", &["total_steps=2048", "ppo.learning_rate=1e38"]);
    let (_folder, mut run) = created(&config.unwrap());
    let error = run.train(1, &mut ()).unwrap_err().to_string();
    let mut run = Run::open(&Registry::new(), run.path()).unwrap();
    assert_eq!(
        run.end().map(|end| (end.how, end.cause.clone())),
        Some((Ending::Diverged, Some(error)))
    );
    assert!(matches!(run.train(1, &mut ()), Err(RunError::HasDiverged(_))));
}

/// With no schedule, a run that is extended is the run that was that long from the start.
#[test]
fn an_extension_keeps_the_buffer_and_the_optimisers() {
    let config = varied(VARIED[5]).with(&["total_steps=700", "td3.priority_beta=0.5"]).unwrap();
    let (folder, mut run) = created(&config);
    run.train(1, &mut ()).unwrap();
    let resume = |total| {
        let mut command = keyfold(folder.path());
        command.args(["resume", "run", "--json", "--set", total]);
        command
    };
    let longer = config.with(&["total_steps=1400"]).unwrap().trainer(1);
    assert_eq!(
        results(&mut resume("total_steps=1400"))[0]["digest"],
        crate::finished(longer.unwrap()).digest()
    );
    assert!(exit(&mut resume("total_steps=800"), 2).contains("must grow"));
    assert!(exit(&mut resume("td3.gamma=0.5"), 2).contains("only `total_steps`"));
}

#[test]
fn after_an_extension_schedules_follow_the_new_total_and_reproduce_repeats_it() {
    let settings = ["total_steps=1024", "ppo.learning_rate={ from: 1e-3, to: 0 }", "log.every=1"];
    let (_folder, mut run) = created(&Config::load("ppo_cartpole", &settings).unwrap());
    run.train(1, &mut ()).unwrap();
    run.extend(4096).unwrap();
    run.train(1, &mut stop_at(1536)).unwrap_err();
    run.extend(2048 + 4096).unwrap();
    let digest = run.train(1, &mut ()).unwrap().digest;

    // An iteration is 512 steps, and has the rate of its start.
    let lines = contents(run.path()).0;
    for (line, share) in [(1, 512.0 / 1024.0), (2, 1024.0 / 4096.0), (3, 1536.0 / 6144.0)] {
        let rate = lines[line]["train/learning_rate"].as_f64().unwrap();
        assert!((rate - 1e-3 * (1.0 - share)).abs() < 1e-9, "line {line}: {rate}");
    }
    let run = Run::open(&Registry::new(), run.path()).unwrap();
    assert_eq!(run.reproduce(1, &mut ()).unwrap().digest, digest);
}

#[test]
fn resume_makes_the_seeds_that_a_kill_kept_from_being_made() {
    let folder = tempdir().unwrap();
    let digests = |runs: Vec<serde_json::Value>| -> Vec<_> {
        runs.into_iter().map(|run| run["digest"].clone()).collect()
    };
    let expected =
        digests(results(&mut short_run(folder.path(), &["--seeds=0..3", "--threads=1"])));
    // This is what a kill after the first of the three folders leaves.
    let config = Config::load("ppo_cartpole", &["total_steps=2048", "eval.episodes=3"]).unwrap();
    Run::create(&config, folder.path().join("cut/seed-0"), &RunOptions::default()).unwrap();
    fs::write(folder.path().join("cut/.seeds-from-0"), "[0,1,2]").unwrap();
    let resumed = results(keyfold(folder.path()).args(["resume", "cut", "--json", "--threads=1"]));
    assert_eq!(digests(resumed), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn a_limit_on_memory_is_an_error_and_no_abort() {
    let folder = tempdir().unwrap();
    let script = "ulimit -v 300000; exec \"$0\" train ppo_cartpole --threads=1 --set num_envs=8192 \
                  --set ppo.rollout_steps=128 --set total_steps=1e6";
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_keyfold")]).current_dir(folder.path());
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)) && said.contains("memory"), "{said}");
}

/// Its state can be saved until it has taken a step.
struct Unsavable(Fragile);

impl Env for Unsavable {
    type Observation = Vec<f32>;
    type Action = usize;

    fn observation_space(&self) -> Space {
        self.0.observation_space()
    }

    fn action_space(&self) -> Space {
        self.0.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<Vec<f32>, EnvError> {
        self.0.reset(key)
    }

    fn step(&mut self, action: usize, key: Key) -> Result<Step<Vec<f32>>, EnvError> {
        self.0.step(action, key)
    }

    fn save(&self) -> Option<Vec<u8>> {
        assert!(self.0.count == 0, "the simulator cannot be saved");
        Some(Vec::new())
    }
}

#[test]
fn a_trial_that_cannot_be_saved_at_its_rung_has_failed() {
    let make = |(): &()| {
        Ok(Unsavable(Fragile { fuse: Arc::default(), panics: false, length: 99, count: 0 }))
    };
    let yaml = "{ env: unsavable, algorithm: a2c, total_steps: 160, num_envs: 1, a2c: { rollout_steps: 16 } }";
    let (_folder, mut run) =
        created(&Registry::new().env(EnvEntry::new("unsavable", make)).parse(yaml).unwrap());
    run.work(keyfold::Work::Trial(32), 1, &mut ()).unwrap();
    assert_eq!(end_of(&run), Some((Ending::Failed, 32)));
}

#[test]
fn a_divergence_is_not_repeated_by_the_build_that_found_it_whichever_made_the_run() {
    let overrides = ["total_steps=1024", "ppo.optimizer=sgd", "ppo.learning_rate=1e30"];
    let (_folder, run) = created(&Config::load("ppo_cartpole", &overrides).unwrap());
    let path = run.path().join("manifest.json");
    let mut manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    manifest["program"]["build"] = "another".into();
    fs::write(path, manifest.to_string()).unwrap();
    let train = || Run::open(&Registry::new(), run.path()).unwrap().train(1, &mut ()).unwrap_err();
    assert!(matches!(train(), RunError::Train(_)));
    assert!(matches!(train(), RunError::HasDiverged(_)));
}
