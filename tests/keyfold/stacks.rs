//! Runs that train as one `vmap`, and what happens when one of them or the whole stack fails.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Mutex;

use keyfold::prelude::*;
use keyfold::rl::on_policy::OnPolicy;
use keyfold::rl::{AlgorithmConfig, PpoConfig, SettingError, Task, TrainError};
use keyfold::{
    Assignment, Config, Ending, Progress, Registry, Run, RunError, RunOptions, Supervisor, Watcher,
    Work, WorkResult, schedule,
};
use serde_json::Value;
use tempfile::tempdir;

use crate::{exit, finished, keyfold, results};

/// Eight iterations of 32 steps.
const SHORT: &str = "{ env: 'array:CartPole-v1', algorithm: ppo, total_steps: 256, num_envs: 4, normalize: {},
    network: { hidden: [5] }, eval: { episodes: 1 }, ppo: { rollout_steps: 8, epochs: 1, optimizer: sgd, learning_rate: 0.003 } }";

/// A supervisor that hears the steps after each iteration, and says whether to interrupt the run.
struct Script {
    at_step: Box<dyn FnMut(u64) -> bool + Send>,
    is_interrupted: bool,
}

impl Watcher for Script {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self.is_interrupted = (self.at_step)(progress.steps);
        if self.is_interrupted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn is_interrupted(&mut self) -> bool {
        self.is_interrupted
    }
}

impl Supervisor for Script {
    fn watcher(&mut self) -> &mut dyn Watcher {
        self
    }

    fn conclude(&mut self, _: &Run, _: &WorkResult) {}
}

fn create(folder: &Path, configs: &[Config]) -> Vec<Run> {
    let create =
        |(at, config)| Run::create(config, folder.join(format!("{at}")), &RunOptions::default());
    configs.iter().enumerate().map(create).collect::<Result<_, _>>().unwrap()
}

fn seeds(config: &Config, count: u64) -> Vec<Config> {
    (0..count).map(|seed| config.with_seed(seed)).collect()
}

/// Trains `runs` as one stack, whose books three threads keep. `at_step` gets a run's position and
/// steps. Gives each run's digest or error, and the scheduler's notes.
fn stacked(
    runs: &mut [Run],
    at_step: impl Fn(usize, u64) -> bool + Clone + Send + 'static,
) -> (Vec<Result<String, RunError>>, Vec<String>) {
    let size = runs.len();
    let assignments = runs.iter_mut().enumerate().map(|(at, run)| {
        let at_step = at_step.clone();
        let script =
            Script { at_step: Box::new(move |steps| at_step(at, steps)), is_interrupted: false };
        Assignment::new(run, Work::Train, script)
    });
    let notes = Mutex::new(Vec::new());
    let ended =
        schedule(assignments.collect(), 3, Some(size), |note| notes.lock().unwrap().push(note));
    let digests = ended.into_iter().map(|(_, result)| Ok(result?.unwrap().digest));
    (digests.collect(), notes.into_inner().unwrap())
}

fn alone(config: &Config) -> String {
    finished(config.trainer(1).unwrap()).digest()
}

fn recorded_stack(run: &Path) -> Option<u64> {
    let manifest = fs::read(run.join("manifest.json")).unwrap();
    serde_json::from_slice::<Value>(&manifest).unwrap()["stack"].as_u64()
}

#[test]
fn a_stacked_run_that_panics_diverges_or_is_interrupted_leaves_the_others_their_bits() {
    let folder = tempdir().unwrap();
    let mut configs = seeds(&Config::parse(SHORT).unwrap(), 6);
    configs[0] = configs[0].with(&["ppo.learning_rate=1e30"]).unwrap();
    let mut runs = create(folder.path(), &configs);
    let (ended, _) = stacked(&mut runs, |at, steps| {
        assert!((at, steps) != (1, 64), "a watcher has a bug");
        (at, steps) == (4, 96)
    });

    assert!(matches!(ended[0], Err(RunError::Train(TrainError::Diverged { .. }))), "{ended:?}");
    assert!(matches!(&ended[1], Err(RunError::Panicked(why)) if why == "a watcher has a bug"));
    assert!(matches!(ended[4], Err(RunError::Stopped(96))));
    for at in [2, 3, 5] {
        assert_eq!(*ended[at].as_ref().unwrap(), alone(&configs[at]));
    }
    let endings = runs.iter().map(|run| run.end().map(|end| end.how));
    let done = Some(Ending::Finished);
    assert_eq!(Vec::from_iter(endings), [Some(Ending::Diverged), None, done, done, None, done]);
    assert!(runs.iter().all(|run| recorded_stack(run.path()) == Some(6)));

    let (resumed, _) = stacked(&mut runs[1..], |_, _| false);
    let resumed = resumed.into_iter().map(Result::unwrap);
    assert_eq!(Vec::from_iter(resumed), Vec::from_iter(configs[1..].iter().map(alone)));
}

#[test]
fn a_stacked_run_is_locked_until_it_ends() {
    let folder = tempdir().unwrap();
    let config = Config::parse(SHORT).unwrap();
    let mut runs = create(folder.path(), &[config.with(&["total_steps=64"]).unwrap(), config]);
    let first = runs[0].path().join(".lock");
    let (ended, _) = stacked(&mut runs, move |at, steps| {
        if at == 1 && steps != 64 {
            assert_eq!(fs::File::open(&first).unwrap().try_lock().is_ok(), steps > 64);
        }
        false
    });
    assert!(ended.iter().all(Result::is_ok), "{ended:?}");
}

/// PPO with a branch that is never taken, and whose array is so large that no two fit in one.
#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Oversized {
    #[serde(flatten)]
    ppo: PpoConfig,
}

impl AlgorithmConfig for Oversized {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let ppo = self.ppo;
        ppo.build_with(task, move |terms| {
            let never = terms.advantages.sum().greater(1e30);
            let huge = || (!never.broadcast_to([(1 << 30) + 1])).all();
            let result = cond(&never, huge, || never.clone());
            let (loss, metrics) = terms.loss(&ppo);
            (loss, metrics.with("train/huge", result))
        })
    }
}

#[test]
fn a_stack_that_does_not_fit_is_split_until_it_does() {
    let folder = tempdir().unwrap();
    let registry = Registry::new().algorithm::<Oversized>("oversized");
    let configs = seeds(&registry.parse(&SHORT.replace("ppo", "oversized")).unwrap(), 3);
    let (ended, notes) = stacked(&mut create(folder.path(), &configs), |_, _| false);
    let digests = ended.into_iter().map(Result::unwrap);
    assert_eq!(Vec::from_iter(digests), Vec::from_iter(configs.iter().map(alone)));
    assert_eq!(notes.len(), 2, "{notes:?}");
    assert!(notes[0].starts_with("a stack of 3 runs") && notes[0].ends_with("in stacks of 2"));
    assert!(notes[1].starts_with("a stack of 2 runs") && notes[1].ends_with("in stacks of 1"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_stack_needs_no_thread_and_no_open_file_for_each_run() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("short.yaml"), SHORT).unwrap();
    let script = "ulimit -n 32; exec \"$0\" train short.yaml --seeds=0..96 --stack=96 --threads=2 --out=runs --json";
    let mut command = std::process::Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_keyfold")]).current_dir(folder.path());
    let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut most_threads = 0;
    while child.try_wait().unwrap().is_none() {
        let threads = fs::read_dir(format!("/proc/{}/task", child.id())).map_or(0, Iterator::count);
        most_threads = most_threads.max(threads);
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    assert!(child.wait().unwrap().success());
    // The main thread, two bookkeepers, a helper for the call, and the handler of signals.
    assert!((1..=5).contains(&most_threads), "{most_threads} threads");
    assert_eq!(recorded_stack(&folder.path().join("runs/seed-95")), Some(96));
}

#[test]
fn eight_stacked_seeds_have_single_runs_digests_and_resume_exactly() {
    let folder = tempdir().unwrap();
    let digests = |arguments: &str| {
        let mut lines = results(keyfold(folder.path()).args(arguments.split(' ')).arg("--json"));
        lines.sort_by_key(|line| line["seed"].as_u64());
        Vec::from_iter(lines.iter().map(|it| (it["digest"].clone(), it["eval_return"].clone())))
    };
    let train = "train ppo_cartpole --seeds=0..8 --set=env=array:CartPole-v1 --set=total_steps=2048 \
                 --set=eval.episodes=2 --set=checkpoint.every=512 --set=checkpoint.keep=4";
    let single = digests(&format!("{train} --out=single"));
    assert_eq!((single.len(), &digests(&format!("{train} --out=stack --stack=8"))), (8, &single));

    // Each goes back to another checkpoint, as if killed there.
    for seed in 0..8 {
        let run = folder.path().join(format!("stack/seed-{seed}"));
        let mut manifest: serde_json::Value =
            serde_json::from_slice(&fs::read(run.join("manifest.json")).unwrap()).unwrap();
        manifest
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["result", "result_sha256", "end"].contains(&&key[..]));
        fs::write(run.join("manifest.json"), manifest.to_string()).unwrap();
        for later in 2 + seed % 3..=4 {
            fs::remove_file(run.join(format!("checkpoint-{}.safetensors", 512 * later))).unwrap();
        }
    }
    assert_eq!(digests("resume stack --stack=8"), single);
    assert_eq!(digests("reproduce stack --stack=3"), single);
}

#[test]
fn a_stacked_sweep_concludes_as_a_plain_one() {
    let folder = tempdir().unwrap();
    let sweep = "{ base: ppo_cartpole, seeds: 2, fresh_seeds: 2, space: { ppo.learning_rate: [1e-4, 1e-3, 1e-2] },
      set: { env: 'array:CartPole-v1', total_steps: 1024, eval.episodes: 2 } }";
    fs::write(folder.path().join("sweep.yaml"), sweep).unwrap();
    let [plain, stacked] = ["1", "6"].map(|size| {
        let printed = results(keyfold(folder.path()).args([
            "sweep",
            "sweep.yaml",
            "--json",
            "--out",
            &format!("of-{size}"),
            "--stack",
            size,
        ]));
        printed[0].to_string().replace(&format!("of-{size}"), "")
    });
    assert_eq!(plain, stacked);
}

#[test]
fn what_cannot_be_stacked_is_refused_before_any_folder_is_made() {
    let folder = tempdir().unwrap();
    for (arguments, remedy) in [
        ("ppo_cartpole", "array:CartPole-v1"),
        ("ppo_cartpole --set=env=array:CartPole-v1 --set=frame_stack=2", "`frame_stack`"),
        ("dqn_cartpole --set=env=array:CartPole-v1 --set=dqn.prioritized=true", "no priorities"),
    ] {
        let said =
            exit(keyfold(folder.path()).args(["train", "--stack=2"]).args(arguments.split(' ')), 2);
        assert!(said.contains("--stack") && said.contains(remedy), "{said}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
