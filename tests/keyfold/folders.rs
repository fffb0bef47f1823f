//! Files and folders as people leave them: no command overwrites, misreads or trips over one.

use std::fs;
#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::Path;

use keyfold::rl::Policy;
use tempfile::{TempDir, tempdir};

use crate::runs::contents;
use crate::{exit, keyfold, results, short_run};

/// A folder with the finished runs `seed-0` and `seed-1`.
pub fn two_runs() -> TempDir {
    let folder = tempdir().unwrap();
    results(&mut short_run(folder.path(), &["--out=.", "--seeds=0..2"]));
    folder
}

/// What `keyfold` says to a `line` of arguments, after checking its exit code.
pub fn said(folder: &Path, line: &str, code: i32) -> String {
    exit(keyfold(folder).args(line.split(' ')), code)
}

#[test]
fn no_output_goes_over_a_runs_own_file() {
    let folder = two_runs();
    let path = folder.path();
    let before = contents(&folder.path().join("seed-0"));
    #[cfg(unix)]
    symlink("seed-0/policy.safetensors", path.join("link")).unwrap();
    let files = ["seed-0/manifest.json", "seed-0/policy.safetensors", "seed-1/config.yaml"];
    for out in files.into_iter().chain(cfg!(unix).then_some("link")) {
        for command in ["export seed-0 --best", "render seed-0"] {
            assert!(said(path, &format!("{command} --out {out}"), 2).contains("its own file"));
        }
    }
    assert!(exit(&mut short_run(path, &["--out=seed-0"]), 2).contains("a run's own folder"));
    assert!(contents(&path.join("seed-0")) == before);
}

#[test]
fn a_report_replaces_only_a_reports_files() {
    let folder = two_runs();
    let summary = folder.path().join("report/summary.csv");
    said(folder.path(), "report seed-0 --out report", 0);
    said(folder.path(), "report . --out report", 0);
    fs::write(&summary, "my own notes").unwrap();
    assert!(said(folder.path(), "report . --out report", 2).contains("would overwrite"));
    assert_eq!(fs::read_to_string(summary).unwrap(), "my own notes");
}

#[test]
fn another_runs_policy_is_refused_and_lost_files_are_made_again() {
    let folder = two_runs();
    let path = folder.path();
    let run = folder.path().join("seed-0");
    let before = contents(&run);
    fs::copy(path.join("seed-1/policy.safetensors"), run.join("policy.safetensors")).unwrap();
    assert!(said(path, "eval seed-0", 2).contains("another run's"));
    assert!(said(path, "reproduce seed-0", 2).contains("not its policy"));

    for name in ["policy.safetensors", "metrics.jsonl"] {
        fs::remove_file(run.join(name)).unwrap();
    }
    assert_eq!(said(path, "resume seed-0", 0).matches("made again").count(), 2);
    assert!(contents(&run) == before);
    said(path, "report seed-0", 0);
}

#[cfg(unix)]
#[test]
fn comments_and_links_leave_each_run_counted_once() {
    let folder = two_runs();
    let path = folder.path();
    let config = path.join("seed-0/config.yaml");
    fs::write(&config, format!("# the good one\n{}", fs::read_to_string(&config).unwrap()))
        .unwrap();
    fs::create_dir(path.join("inner")).unwrap();
    for (target, name) in [("..", "inner/up"), ("..", "inner/back"), ("seed-1", "latest")] {
        symlink(target, path.join(name)).unwrap();
    }
    let report = results(keyfold(path).args(["report", ".", "--json"])).remove(0);
    assert_eq!(report["groups"][0]["runs"].as_array().unwrap().len(), 2);
    assert_eq!(results(keyfold(path).args(["resume", ".", "--json", "--threads=2"])).len(), 2);
}

#[test]
fn a_run_can_start_from_a_policy_or_from_the_checkpoint_before_a_damaged_one() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    results(&mut short_run(path, &["--out=a", "--set=checkpoint={ every: 1024, keep: 2 }"]));
    let still = ["--out=b", "--init-from=a/seed-0/policy.safetensors", "--set=ppo.learning_rate=0"];
    results(&mut short_run(path, &still));
    let [first, second] = ["a", "b"].map(|name| {
        let policy = Policy::load(path.join(name).join("seed-0/policy.safetensors")).unwrap();
        keyfold::array::tree::leaves(&policy.actor)
    });
    assert_eq!(first, second);

    fs::write(path.join("a/seed-0/checkpoint-2048.safetensors"), "damaged").unwrap();
    let note = exit(&mut short_run(path, &["--out=c", "--init-from=a"]), 0);
    assert!(note.contains("checkpoint-2048"), "{note}");
}

#[test]
fn a_config_that_is_not_text_or_is_too_long_says_which() {
    let folder = tempdir().unwrap();
    let start = b"env: CartPole-v1\nalgorithm: ppo\n# caf".as_slice();
    for (rest, problem) in
        [(b"\xe9\n".to_vec(), "not UTF-8"), (vec![b'e'; 16 << 20], "over 16 MiB")]
    {
        fs::write(folder.path().join("c.yaml"), [start, &rest].concat()).unwrap();
        let message = said(folder.path(), "train c.yaml", 2);
        assert!(message.contains(problem), "{message}");
    }
}

#[test]
fn a_label_leaves_the_charts_well_formed() {
    let folder = tempdir().unwrap();
    results(&mut short_run(folder.path(), &["--label=a\u{ffff}"]));
    results(&mut short_run(folder.path(), &["--label=b\u{fffe}"]));
    said(folder.path(), "report runs --out report", 0);
    let files =
        fs::read_dir(folder.path().join("report")).unwrap().map(|file| file.unwrap().path());
    let charts: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|it| it == "svg")).collect();
    assert_eq!(charts.len(), 4);
    for chart in charts {
        assert!(!fs::read_to_string(chart).unwrap().contains(['\u{fffe}', '\u{ffff}']));
    }
}
