//! What signals do to a run.
#![cfg(unix)]

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::tempdir;

use crate::runs::{checkpoints, signal, spawn, wait_for};
use crate::{exit, keyfold};

const ENDLESS: [&str; 5] =
    ["train", "ppo_cartpole", "--out=.", "--set=total_steps=1e12", "--set=log.every=1"];

/// Waits until the run in `folder` has logged something more.
fn wait_for_progress(folder: &Path) {
    let log = folder.join("seed-0/metrics.jsonl");
    wait_for(&log);
    let length = || fs::metadata(&log).unwrap().len();
    let start = std::time::Instant::now();
    let before = length();
    while length() < before + 4000 {
        assert!(start.elapsed().as_secs() < 120, "the run does not go on");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

#[test]
fn a_signal_that_comes_twice_counts_once() {
    let folder = tempdir().unwrap();
    // An iteration outlasts the two signals.
    let slow = [&ENDLESS[..], &["--set=ppo.rollout_steps=4096"]].concat();
    let mut child = spawn(folder.path(), &slow);
    wait_for(&folder.path().join("seed-0/metrics.jsonl"));
    signal(&child, &["TERM", "INT"]);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(checkpoints(&folder.path().join("seed-0")).len(), 1);
    assert!(exit(keyfold(folder.path()).args(["eval", "."]), 0).contains("is unfinished"));
}

#[test]
fn under_nohup_a_hang_up_changes_nothing() {
    let folder = tempdir().unwrap();
    let mut command = Command::new("nohup");
    command.arg(env!("CARGO_BIN_EXE_keyfold")).args(ENDLESS).current_dir(folder.path());
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_for_progress(folder.path());
    signal(&child, &["HUP"]);
    wait_for_progress(folder.path());
    signal(&child, &["TERM"]);
    assert_eq!(child.wait().unwrap().code(), Some(130));
}
