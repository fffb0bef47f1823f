//! Shards, sweeps and reports.

use std::fs;
use std::path::Path;

use keyfold::Config;
use keyfold::prelude::Key;
use keyfold::stats::Scores;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::runs::{spawn, wait_for};
use crate::{exit, json_lines, keyfold, results, short_run};

fn printed(command: &mut assert_cmd::Command) -> String {
    String::from_utf8(command.assert().success().get_output().stdout.clone()).unwrap()
}

#[test]
fn three_shards_give_the_digests_of_one_process() {
    let folder = tempdir().unwrap();
    let digests = |arguments: &[&str]| {
        let runs = results(short_run(folder.path(), &["--seeds=3..10"]).args(arguments));
        runs.into_iter()
            .map(|run| (run["seed"].as_u64(), run["digest"].to_string()))
            .collect::<Vec<_>>()
    };
    let mut sharded =
        ["0/3", "1/3", "2/3"].map(|shard| digests(&["--out=shared", "--shard", shard])).concat();
    sharded.sort();
    assert_eq!(sharded, digests(&["--threads=1"]));
    assert!(
        exit(&mut short_run(folder.path(), &["--out=x", "--shard=3/3"]), 2)
            .contains("counted from 0")
    );
}

#[test]
fn several_seeds_end_with_a_curve_and_their_iqm() {
    let folder = tempdir().unwrap();
    let arguments =
        ["train", "ppo_cartpole", "--seeds=0..2", "--set=total_steps=2048", "--set=log.every=1"];
    let text = printed(keyfold(folder.path()).args(arguments));
    assert!(
        text.contains("IQM of rollout/ep_rew_mean")
            && text.contains("2,048 steps\n")
            && text.contains("ppo on CartPole-v1  2"),
        "{text}"
    );
}

#[test]
fn a_failed_run_does_not_stop_the_rest() {
    let folder = tempdir().unwrap();
    for (name, rate) in [("a", "ppo.learning_rate=1e38"), ("b", "ppo.learning_rate=1e-3")] {
        let config = Config::load("ppo_cartpole", &["total_steps=1024", rate]).unwrap();
        keyfold::Run::create(&config, folder.path().join(name), &Default::default()).unwrap();
    }
    let said = exit(keyfold(folder.path()).args(["resume", ".", "--threads=1"]), 1);
    assert!(said.contains("diverged") && said.contains("1 of 2 runs failed"), "{said}");
    let report = results(keyfold(folder.path()).args(["report", ".", "--json"])).remove(0);
    let groups = report["groups"].as_array().unwrap().iter();
    let mut ends: Vec<_> = groups.map(|group| group["runs"][0]["end"].as_str().unwrap()).collect();
    ends.sort_unstable();
    assert_eq!((&report["unfinished"], ends), (&json!([]), vec!["diverged", "finished"]));
}

#[test]
fn the_interval_of_a_mean_is_about_two_standard_errors() {
    // 400 scores of deviation 1/2 have a standard error of 1/40.
    let scores = Scores::new([[0.0, 1.0].repeat(200)]);
    let mean = scores.estimate(Key::new(0), 4000, Scores::mean);
    assert!(
        (mean.low - (0.5 - 1.96 / 40.0)).abs() < 0.004
            && (mean.high - (0.5 + 1.96 / 40.0)).abs() < 0.004,
        "{mean:?}"
    );
    // Runs are redrawn within their task, so tasks that differ add no width.
    let apart = Scores::new([vec![0.0; 5], vec![10.0; 5]]).estimate(Key::new(0), 100, Scores::mean);
    assert_eq!((apart.low, apart.high, scores.share_above(0.0)), (5.0, 5.0, 0.5));
}

#[test]
fn a_report_groups_names_and_counts_each_seed_once() {
    let folder = tempdir().unwrap();
    let train = |arguments: &[&str]| results(&mut short_run(folder.path(), arguments));
    let plain = train(&["--out=runs/a", "--seeds=0..4"]);
    train(&["--out=runs/again", "--seed=3"]);
    train(&["--out=runs/b=c", "--seeds=0..2", "--set=ppo.clip=0.1"]);
    let report = |arguments: &[&str]| {
        results(keyfold(folder.path()).args(["report", "--json"]).args(arguments)).remove(0)
    };
    let groups = |report: &Value| {
        let groups = report["groups"].as_array().unwrap().iter();
        Value::from_iter(
            groups.map(|group| json!([group["name"], group["runs"].as_array().unwrap().len()])),
        )
    };

    let all = report(&["runs", "runs/a"]);
    assert_eq!(groups(&all), json!([["ppo.clip=0.2", 4], ["ppo.clip=0.1", 2]]));
    assert!(
        all["notes"][0].as_str().unwrap().contains("has the same seed")
            && all["comparisons"][0]["probability"]["value"].is_f64()
    );
    let mut scores: Vec<f64> =
        plain.iter().map(|run| run["eval_return"].as_f64().unwrap()).collect();
    scores.sort_by(f64::total_cmp);
    assert_eq!(all["groups"][0]["iqm"]["value"], (scores[1] + scores[2]) / 2.0);
    assert_eq!(all, report(&["runs", "runs/a"]), "the intervals are seeded");

    assert_eq!(groups(&report(&["x=1=runs/a", "y=runs/b=c"])), json!([["x=1", 4], ["y", 2]]));
    assert_eq!(
        report(&["runs/a", "--metric=train/minibatches_seen", "--scale=cartpole-v1=0..64"])["groups"]
            [0]["mean"]["value"],
        0.5
    );
    assert!(
        exit(keyfold(folder.path()).args(["report", "runs", "--metric=eval/mean_rewards"]), 2)
            .contains("did you mean `eval/mean_reward`?")
    );
}

#[test]
fn a_label_stays_text_in_every_file() {
    let folder = tempdir().unwrap();
    for (out, label) in [("--out=a", "--label=<b>&\"=1+1"), ("--out=b", "--label==1+1\u{1b}")] {
        results(&mut short_run(folder.path(), &[out, label]));
    }
    assert!(
        !printed(keyfold(folder.path()).args(["report", "a", "b", "--out=report"]))
            .contains('\u{1b}')
    );
    let read = |name: &str| fs::read_to_string(folder.path().join("report").join(name)).unwrap();
    for name in ["report.html", "curves.svg", "intervals.svg", "profiles.svg"] {
        assert!(read(name).contains("&lt;b&gt;&amp;") && !read(name).contains("<b>"), "{name}");
    }
    for name in ["summary.csv", "runs.csv", "curves.csv"] {
        assert!(
            read(name).contains("\n\"<b>&\"\"=1+1\",") && read(name).contains("\n'=1+1\\u{1b},"),
            "{name}"
        );
    }
}

const HALVING: &str = "
base: ppo_cartpole
set: { total_steps: 8192, eval: { every: 1024, episodes: 4 }, checkpoint.every: 1024, network.hidden: [8] }
search: random
trials: 6
seeds: 2
fresh_seeds: 3
space:
  ppo.learning_rate: { log_range: [1e-5, 1e-1] }
  ppo.epochs: { range: [1, 4] }
  network.activation: [tanh, relu]
objective: { by: area }
halving: { rungs: 3 }
";

fn with_sweep(yaml: &str) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("sweep.yaml"), yaml).unwrap();
    folder
}

fn sweep(folder: &Path, arguments: &[&str]) -> Vec<Value> {
    results(keyfold(folder).args(["sweep", "sweep.yaml", "--json"]).args(arguments))
}

#[test]
fn a_sweep_that_is_killed_or_sharded_ends_as_an_unbroken_one() {
    let [whole, killed, sharded] = [(); 3].map(|()| with_sweep(HALVING));
    let expected = sweep(whole.path(), &[]);
    let rungs =
        expected[0]["trials"].as_array().unwrap().iter().map(|trial| trial["rungs"].clone());
    assert_eq!(Value::from_iter(rungs), json!([3, 3, 2, 1, 1, 1]));

    // The seeds that chose the winner would flatter its fresh ones.
    let report = results(keyfold(whole.path()).args(["report", "runs", "--json"])).remove(0);
    let groups = report["groups"].as_array().unwrap().iter();
    let mut sizes: Vec<_> = groups.map(|group| group["runs"].as_array().unwrap().len()).collect();
    sizes.sort();
    assert_eq!(sizes, [2, 2, 3]);
    assert!(
        printed(keyfold(whole.path()).args(["report", "runs"])).contains("8 runs are left out")
    );

    for sign in ["trial-2/seed-0/metrics.jsonl", "rung-1.json", "rung-2.json"] {
        let mut child = spawn(killed.path(), &["sweep", "sweep.yaml"]);
        wait_for(&killed.path().join("runs/sweep-1").join(sign));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    assert_eq!(results(keyfold(killed.path()).args(["resume", "runs", "--json"])), expected);

    // Runs that have gone further than their rung are still judged at it.
    sweep(sharded.path(), &["--out=runs/sweep-1", "--shard=2/3"]);
    results(keyfold(sharded.path()).args(["resume", "runs/sweep-1/trial-5", "--json"]));
    let shards = ["2/3", "0/3", "1/3"]
        .map(|shard| sweep(sharded.path(), &["--out=runs/sweep-1", "--shard", shard]));
    assert_eq!(shards, [vec![], vec![], expected]);
    assert_eq!(
        keyfold::Run::find(whole.path().join("runs/sweep-1/winner")).unwrap()[0]
            .file_name()
            .unwrap(),
        "seed-2"
    );
}

const TPE: &str = "
base: ppo_cartpole
set: { total_steps: 2048, eval: { every: 1024, episodes: 2 } }
search: tpe
trials: 9
tpe: { random_trials: 3, batch: 2 }
seeds: 1
fresh_seeds: 1
space:
  ppo.learning_rate: { log_range: [1e-5, 1e-1] }
  ppo.epochs: { range: [1, 4] }
  network.activation: [tanh, relu]
halving: { rungs: 2 }
";

#[test]
fn an_adaptive_sweep_that_is_killed_or_sharded_ends_as_an_unbroken_one() {
    let [whole, killed, sharded] = [(); 3].map(|()| with_sweep(TPE));
    let expected = sweep(whole.path(), &["--threads=1"]);
    assert_eq!(expected[0]["trials"].as_array().unwrap().len(), 9);

    for sign in ["trial-1/seed-0/metrics.jsonl", "batch-3.json", "batch-7.json"] {
        let mut child = spawn(killed.path(), &["sweep", "sweep.yaml"]);
        wait_for(&killed.path().join("runs/sweep-1").join(sign));
        child.kill().unwrap();
        child.wait().unwrap();
    }
    assert_eq!(results(keyfold(killed.path()).args(["resume", "runs", "--json"])), expected);
    let shards = ["1/2", "0/2"]
        .map(|shard| sweep(sharded.path(), &["--out=runs/sweep-1", "--shard", shard]));
    assert_eq!(shards, [vec![], expected]);

    // The report has a row for each of three settings of all nine trials, although halving stopped four.
    printed(keyfold(whole.path()).args(["report", "runs", "--out=report"]));
    let settings = fs::read_to_string(whole.path().join("report/settings.csv")).unwrap();
    assert_eq!(settings.lines().count(), 1 + 9 * 3);

    let batch = whole.path().join("runs/sweep-1/batch-5.json");
    let damaged = fs::read_to_string(&batch).unwrap().replacen("      0.", "      7.", 1);
    fs::write(&batch, damaged).unwrap();
    let said = exit(keyfold(whole.path()).args(["sweep", "sweep.yaml"]), 2);
    assert!(said.contains("batch-5.json: it is not this sweep's"), "{said}");
}

#[test]
fn an_adaptive_sweep_repeats_no_trial_while_its_space_has_others() {
    let folder = with_sweep(
        "{ base: ppo_cartpole, set: { total_steps: 512 }, search: tpe, trials: 7, seeds: 1, fresh_seeds: 1,
           tpe: { random_trials: 1, batch: 2 }, space: { ppo.epochs: [1, 2, 3], ppo.clip: [0.1, 0.2] } }",
    );
    let result = sweep(folder.path(), &[]).remove(0);
    let trials = result["trials"].as_array().unwrap().iter().filter(|it| it["trial"] != 6);
    let settings =
        std::collections::BTreeSet::from_iter(trials.map(|it| it["settings"].to_string()));
    assert_eq!(settings.len(), 6);
}

#[test]
fn a_sweep_scores_by_its_objective_and_writes_the_winner() {
    for objective in [
        "by: final",
        "by: area",
        "by: final, goal: min",
        "by: steps_to, threshold: 0.001, goal: min",
    ] {
        let folder = with_sweep(&format!(
            "base: {{ env: CartPole-v1, algorithm: ppo, total_steps: 2048, log: {{ every: 1 }}, eval: {{ episodes: 1 }} }}
seeds: 1\nfresh_seeds: 1\nobjective: {{ metric: train/learning_rate, {objective} }}
space: {{ ppo.learning_rate: [{{ from: 0.001953125, to: 0 }}, 0.0009765625, 1e38] }}"
        ));
        let result = sweep(folder.path(), &["--out=out"]).remove(0);
        // In units of 2^-11, the first trial's rates are 4, 3, 2, 1, and the second's are all 2.
        let (winner, score) = match objective {
            "by: final" => (1, 2.0 / 2048.0),
            "by: area" => (0, 2.5 / 2048.0),
            "by: final, goal: min" => (0, 1.0 / 2048.0),
            _ => (1, 512.0),
        };
        assert_eq!(
            (&result["winner"], &result["fresh"]["value"]),
            (&json!(winner), &json!(score)),
            "{objective}"
        );
        assert!(result["trials"][2]["score"].is_null(), "it diverged");
        assert_eq!(
            Config::load(folder.path().join("out/winner.yaml"), &[])
                .unwrap()
                .get("ppo.learning_rate")
                .unwrap()
                .is_f64(),
            winner == 1
        );
        assert_eq!(
            json_lines(
                &fs::read_to_string(folder.path().join("out/winner/seed-1/metrics.jsonl")).unwrap()
            )
            .len(),
            4
        );
    }
}

#[test]
fn trials_that_never_reach_a_threshold_tie_and_one_without_the_metric_comes_last() {
    let folder = with_sweep(
        "base: { env: CartPole-v1, algorithm: a2c, num_envs: 1, eval: { episodes: 1 }, a2c: { learning_rate: 0 } }
seeds: 1\nfresh_seeds: 1\nobjective: { metric: rollout/ep_rew_mean, by: steps_to, threshold: 1e9 }
space: { total_steps: [5, 1100, 1200] }",
    );
    let scores = sweep(folder.path(), &[])[0]["trials"]
        .as_array()
        .unwrap()
        .iter()
        .map(|trial| trial["score"].clone())
        .collect::<Value>();
    assert_eq!(scores, json!([2400.0, 2400.0, null]));
}

#[test]
fn a_bad_sweep_is_refused_before_anything_is_written() {
    for (lines, message) in [
        (
            "space: { ppo.cilp: [0.1] }",
            "trial 0 (ppo.cilp=0.1): `ppo.cilp` is not a key; did you mean `clip`?",
        ),
        ("space: { ppo.minibatches: [4, 5] }", "trial 1 (ppo.minibatches=5)"),
        (
            "space: { ppo.clip: 0.1 }",
            "sweep.yaml:2: `space.ppo.clip` is 0.1, but must be a list of choices",
        ),
        ("space: { ppo.clip: { range: [0.1, 0.2] } }", "needs `search: random`"),
        (
            "search: random\nspace: { ppo.clip: { log_range: [0, 1] } }",
            "sweep.yaml:3: the range of `ppo.clip`",
        ),
        ("space: { ppo.clip: [0.1] }\nhalving: { rungs: 4 }", "`set` it to 18750 or less"),
        ("space: { ppo.clip: [0.1] }\nseeds: 0", "sweep.yaml:3: `seeds` is 0"),
        ("space: { ppo.clip: [0.1] }\nset:\n  ppo.gamma: 2", "sweep.yaml:4: `ppo.gamma` is 2"),
        ("search: tpe\ntrials: 10\nspace: { ppo.clip: [0.1] }", "the first 10 trials are random"),
        ("tpe: { batch: 2 }\nspace: { ppo.clip: [0.1] }", "no effect without `search: tpe`"),
        ("spaces: {}", "did you mean `space`?"),
    ] {
        let folder = with_sweep(&format!("base: ppo_cartpole\n{lines}"));
        let said = exit(keyfold(folder.path()).args(["sweep", "sweep.yaml"]), 2);
        assert!(said.contains(message) && !folder.path().join("runs").exists(), "{said}");
    }
}
