//! Sweeps and reports when runs diverge, fail or lose files.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use keyfold::{EnvEntry, Registry, Run};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::accidents::Fragile;
use crate::folders::said;
use crate::{exit, keyfold, results, short_run};

/// A folder with `s.yaml`, a sweep of short runs with these `entries`.
fn with_sweep(entries: &str) -> TempDir {
    let folder = tempdir().unwrap();
    write_sweep(folder.path(), entries);
    folder
}

fn write_sweep(folder: &Path, entries: &str) {
    let set = "set: { total_steps: 1024, log.every: 1, eval.episodes: 2 }";
    let text = format!("{{ base: ppo_cartpole, {set}, seeds: 2, fresh_seeds: 2, {entries} }}");
    fs::write(folder.join("s.yaml"), text).unwrap();
}

fn swept(folder: &Path, arguments: &[&str]) -> Value {
    results(keyfold(folder).args(["sweep", "s.yaml", "--json"]).args(arguments)).remove(0)
}

const RATES: &str = "space: { ppo.learning_rate: [1e-3, 1e-7] }";

#[test]
fn deleting_finished_trials_checkpoints_changes_no_score() {
    let folder = with_sweep(RATES);
    let delete = || {
        for run in Run::find(folder.path().join("thinned")).unwrap() {
            _ = fs::remove_file(run.join("checkpoint-1024.safetensors"));
        }
    };
    let scores = |result: Value| [result["trials"].clone(), result["fresh"].clone()];
    let expected = scores(swept(folder.path(), &["--out=whole"]));
    said(folder.path(), "sweep s.yaml --out thinned --shard 0/2", 0);
    delete();
    assert_eq!(scores(swept(folder.path(), &["--out=thinned", "--shard=1/2"])), expected);
    delete();
    assert_eq!(scores(swept(folder.path(), &["--out=thinned"])), expected);
}

#[test]
fn a_trial_whose_environment_fails_ranks_last() {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Options {
        fuse: i64,
    }
    let make = |&Options { fuse }: &Options| {
        Ok(Fragile { fuse: Arc::new(fuse.into()), panics: false, length: 5, count: 0 })
    };
    let registry = Registry::new().env(EnvEntry::new("fragile", make));
    let folder = tempdir().unwrap();
    let file = folder.path().join("s.yaml");
    let out = folder.path().join("out");
    let base = "{ env: fragile, algorithm: a2c, total_steps: 160, num_envs: 1 }";
    fs::write(folder.path().join("base.yaml"), base).unwrap();
    let sweep =
        "{ base: base.yaml, seeds: 1, fresh_seeds: 1, space: { env_options.fuse: [9, 0] } }";
    fs::write(&file, sweep).unwrap();
    for _ in 0..2 {
        let result = keyfold::sweep(&registry, &file, Some(out.clone()), |trials| {
            for (folder, steps) in trials {
                Run::open(&registry, folder)?.work(keyfold::Work::Trial(steps), 1, &mut ())?;
            }
            Ok(())
        });
        let result = result.unwrap();
        assert_eq!((&result["winner"], &result["fresh"]["value"]), (&json!(1), &json!(5.0)));
        assert_eq!(result["trials"][1]["diverged_or_failed"], 1);
    }
}

#[test]
fn a_misspelt_objective_is_found_after_one_trial_and_can_be_put_right() {
    let objective = |metric| format!("{RATES}, objective: {{ metric: {metric} }}");
    let folder = with_sweep(&objective("eval/mean_rewrad"));
    assert!(said(folder.path(), "sweep s.yaml --out sw", 2).contains("`eval/mean_reward`"));
    assert!(!folder.path().join("sw").exists());

    write_sweep(folder.path(), &objective("train/aprox_kl"));
    assert!(said(folder.path(), "sweep s.yaml --out sw", 2).contains("train/approx_kl"));
    assert!(!folder.path().join("sw/trial-1").exists());
    write_sweep(folder.path(), &objective("train/approx_kl"));
    assert_eq!(swept(folder.path(), &["--out=sw"])["winner"], 0);
}

#[test]
fn a_threshold_that_no_run_reaches_is_said_to_be_unreached() {
    let folder = with_sweep(&format!("{RATES}, objective: {{ by: steps_to, threshold: 501 }}"));
    let output = keyfold(folder.path()).args(["sweep", "s.yaml"]).ok().unwrap().stdout;
    let text = String::from_utf8(output).unwrap();
    assert!(text.contains("No trial reached") && text.contains("2 of the 2 never"), "{text}");
}

#[test]
fn a_narrow_range_gives_trials_that_differ() {
    let space = "search: random, trials: 8, space: { ppo.gamma: { range: [0.9999, 0.99999] } }";
    let folder = with_sweep(space);
    said(folder.path(), "sweep s.yaml --out sw --shard 0/8", 0);
    let plan: Value =
        serde_json::from_slice(&fs::read(folder.path().join("sw/sweep.json")).unwrap()).unwrap();
    let trials = plan["trials"].as_array().unwrap().iter().map(Value::to_string);
    assert_eq!(trials.collect::<std::collections::BTreeSet<_>>().len(), 8);
}

#[test]
fn a_sweep_neither_overwrites_nor_believes_a_stray_file() {
    let folder = with_sweep(RATES);
    for (name, text, problem) in [
        ("winner.yaml", "mine", "would overwrite"),
        ("rung-1.json", r#"[{"trial": 1, "score": [9, 9]}]"#, "not this sweep's"),
        ("sweep.json", r#"{"format_ver"#, "cut off"),
    ] {
        let out = tempfile::tempdir_in(folder.path()).unwrap();
        fs::write(out.path().join(name), text).unwrap();
        let message =
            exit(keyfold(folder.path()).args(["sweep", "s.yaml", "--out"]).arg(out.path()), 2);
        assert!(message.contains(problem), "{message}");
        assert_eq!(fs::read_to_string(out.path().join(name)).unwrap(), text);
    }
}

#[test]
fn a_report_ranks_a_setting_that_diverges_below_one_that_learns_nothing() {
    let folder = tempdir().unwrap();
    for (rate, code) in [("1e38", 1), ("0", 0)] {
        let rate = format!("--set=ppo.learning_rate={rate}");
        exit(&mut short_run(folder.path(), &["--seeds=0..3", &rate]), code);
    }
    let report = results(keyfold(folder.path()).args(["report", "runs", "--json"])).remove(0);
    let groups = report["groups"].as_array().unwrap();
    let [lost, stable] =
        [3, 0].map(|count| groups.iter().find(|group| group["diverged"] == count).unwrap());
    assert!(lost["iqm"]["value"].as_f64() < stable["iqm"]["value"].as_f64());
    assert_eq!(report["unfinished"], json!([]));
    let text = keyfold(folder.path()).args(["report", "runs"]).ok().unwrap().stdout;
    assert!(String::from_utf8(text).unwrap().contains("3, 3 diverged"));
    assert!(said(folder.path(), "report runs/ppo_cartpole-1", 2).contains("diverged"));
}

#[test]
fn halving_refuses_a_first_rung_inside_the_warm_up() {
    let folder = tempdir().unwrap();
    let text = "{ base: dqn_cartpole, set: { total_steps: 12000, eval.every: 1000, dqn.warmup_steps: 4000 },
                  space: { dqn.learning_rate: [1e-9, 1e-3] }, halving: { rungs: 3 } }";
    fs::write(folder.path().join("s.yaml"), text).unwrap();
    let message = said(folder.path(), "sweep s.yaml", 2);
    assert!(message.contains("the first rung ends at step 3000, but the warm-up"), "{message}");
    assert!(!folder.path().join("runs").exists());
}

#[test]
fn a_range_of_a_time_limit_is_of_integers() {
    let folder = with_sweep(
        "search: random, trials: 3, space: { env_options.max_episode_steps: { range: [50, 200] } }",
    );
    for trial in swept(folder.path(), &[])["trials"].as_array().unwrap() {
        let (_, drawn) = trial["settings"][0].as_str().unwrap().split_once('=').unwrap();
        assert!((50..=200).contains(&drawn.parse::<u32>().unwrap()));
    }
}

#[test]
fn a_diverged_run_is_the_worst_in_the_metrics_own_direction() {
    let folder = tempdir().unwrap();
    results(&mut short_run(folder.path(), &["--out=runs/sound", "--set=log.every=1"]));
    exit(&mut short_run(folder.path(), &["--out=runs/lost", "--set=ppo.learning_rate=1e30"]), 1);
    let scores = |arguments: &[&str]| {
        let mut command = keyfold(folder.path());
        command.args(["report", "sound=runs/sound", "lost=runs/lost", "--json"]).args(arguments);
        let report = results(&mut command).remove(0);
        assert_eq!(report["comparisons"][0]["group"], "sound");
        assert_eq!(report["comparisons"][0]["probability"]["value"], 1.0);
        [0, 1].map(|group| report["groups"][group]["iqm"]["value"].as_f64().unwrap())
    };
    let [sound, lost] = scores(&["--metric=train/value_loss"]);
    assert!(lost > sound);
    let [sound, lost] = scores(&["--metric=train/grad_norm", "--goal=max"]);
    assert!(lost < sound);
    let [sound, lost] = scores(&["--metric=train/grad_norm", "--goal=min"]);
    assert!(lost > sound);
    assert!(
        said(folder.path(), "report runs --metric=train/grad_norm", 2).contains("`--goal min`")
    );

    said(folder.path(), "report runs/sound --out page", 0);
    let page = fs::read_to_string(folder.path().join("page/report.html")).unwrap();
    assert!(["Value loss", "Entropy", "KL divergence"].iter().all(|label| page.contains(label)));
}

/// An algorithm that panics while `HAS_NO_MEMORY` is set, as an allocation does.
mod starved {
    use std::sync::atomic::{AtomicBool, Ordering};

    use keyfold::rl::{A2cConfig, AlgorithmConfig, SettingError, Task};

    pub static HAS_NO_MEMORY: AtomicBool = AtomicBool::new(false);

    #[derive(Default, serde::Serialize, serde::Deserialize)]
    pub struct Starved {
        is_large: bool,
    }

    impl AlgorithmConfig for Starved {
        type Algorithm = <A2cConfig as AlgorithmConfig>::Algorithm;

        fn build(&self, task: &Task) -> Result<Self::Algorithm, SettingError> {
            assert!(!(self.is_large && HAS_NO_MEMORY.load(Ordering::Relaxed)), "out of memory");
            A2cConfig::default().build(task)
        }
    }
}

#[test]
fn a_sweep_that_runs_out_of_memory_stops_and_later_goes_on() {
    use std::sync::atomic::Ordering;

    let folder = tempdir().unwrap();
    let text =
        "{ base: { env: CartPole-v1, algorithm: starved, total_steps: 100, eval: { episodes: 1 } },
                  space: { starved.is_large: [false, true] }, seeds: 1, fresh_seeds: 1 }";
    fs::write(folder.path().join("s.yaml"), text).unwrap();
    let registry = Registry::new().algorithm::<starved::Starved>("starved");
    let sweep = |has_no_memory| {
        keyfold::sweep(
            &registry,
            folder.path().join("s.yaml"),
            Some(folder.path().join("out")),
            |due| {
                for (path, steps) in due {
                    let mut run = Run::open(&registry, path)?;
                    starved::HAS_NO_MEMORY.store(has_no_memory, Ordering::Relaxed);
                    let worked = run.work(keyfold::Work::Trial(steps), 1, &mut ());
                    starved::HAS_NO_MEMORY.store(false, Ordering::Relaxed);
                    worked?;
                }
                Ok(())
            },
        )
    };
    assert_eq!(sweep(true).unwrap_err().to_string(), "out of memory");
    let result = sweep(false).unwrap();
    assert_eq!(result["trials"][0]["score"], result["trials"][1]["score"]);
}

#[test]
fn small_runs_count_towards_the_memory_of_a_stack() {
    let folder = tempdir().unwrap();
    let overrides = ["env=array:MinAtar/Breakout-v1", "total_steps=1e5", "dqn.buffer_size=1e5"];
    let config = keyfold::Config::load("dqn_cartpole", &overrides).unwrap();
    let run = Run::create(&config, folder.path().join("run"), &Default::default()).unwrap();
    // A step has two observations of 400 bytes, and a checkpoint holds further copies of it.
    let least_each = 2 * 100_000 * 800;
    let most = keyfold::rl::memory::total() as usize / least_each;
    let (at_once, note) = keyfold::runs_at_once(&vec![&run; most + 1], most + 1);
    assert!(at_once <= most && note.is_some());
}
