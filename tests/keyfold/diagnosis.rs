//! What `keyfold check` and a run say of an environment, and the scores that a run reports.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use keyfold::prelude::*;
use keyfold::{Config, EnvEntry, Registry, Run};
use tempfile::tempdir;

use crate::accidents::created;
use crate::runs::Notes;
use crate::{keyfold, results};

/// What a step gives, from the day and the action.
type Script = fn(u32, usize) -> Result<Step<[f32; 1]>, EnvError>;

/// Episodes of ten steps, in which `script` gives each step's observation and reward.
struct Scripted {
    day: u32,
    script: Script,
    first: f32,
}

impl Env for Scripted {
    type Observation = [f32; 1];
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::bounded([0.0], [10.0])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn reset(&mut self, _: Key) -> Result<[f32; 1], EnvError> {
        self.day = 0;
        Ok([self.first])
    }

    fn step(&mut self, action: usize, _: Key) -> Result<Step<[f32; 1]>, EnvError> {
        self.day += 1;
        (self.script)(self.day, action)
    }
}

fn step(seen: u32, reward: f32) -> Result<Step<[f32; 1]>, EnvError> {
    Ok(Step::new([seen as f32], reward, Outcome::Running))
}

fn config_of(make: impl Fn() -> Scripted + Send + Sync + 'static, overrides: &[&str]) -> Config {
    let entry = EnvEntry::new("scripted", move |()| Ok(make())).with_max_episode_steps(10);
    let yaml = "{ env: scripted, algorithm: ppo, total_steps: 512, network: { hidden: [4] } }";
    Registry::new().env(entry).parse_with(yaml, overrides).unwrap()
}

fn scripted(script: Script, overrides: &[&str]) -> Config {
    config_of(move || Scripted { day: 0, script, first: 0.0 }, overrides)
}

fn notes_of(config: &Config) -> String {
    let (_folder, mut run) = created(config);
    let mut notes = Notes::default();
    run.train(1, &mut notes).unwrap();
    notes.0.join("\n")
}

#[test]
fn a_run_notes_each_reason_that_it_cannot_learn_once() {
    assert_eq!(notes_of(&scripted(|day, _| step(day, 1.0), &[])), "");
    let cases = [
        (scripted(|_, _| step(0, 1.0), &[]), "every observation so far has been the same"),
        (scripted(|day, _| step(day, 0.0), &[]), "every reward so far has been 0"),
        (
            scripted(|day, _| step(1000 * day, 1.0), &["total_steps=1024"]),
            "is 1000, but its space is from 0 to 10",
        ),
    ];
    for (config, expected) in cases {
        let notes = notes_of(&config);
        assert!(notes.contains(expected) && notes.lines().count() == 1, "{notes}");
    }
    assert_eq!(notes_of(&scripted(|day, _| step(day + 1, 1.0), &[])), "");

    let made = Arc::new(AtomicU32::new(0));
    let first = move || (made.fetch_add(1, Ordering::Relaxed) % 10) as f32;
    let unseeded = config_of(
        move || Scripted { day: 0, script: |day, _| step(day, 1.0), first: first() },
        &[],
    );
    assert!(notes_of(&unseeded).contains("different first observations"));
}

#[test]
fn check_describes_and_times_an_environment() {
    let folder = tempdir().unwrap();
    let arguments = ["check", "sac_pendulum", "--steps=1000", "--json"];
    let report = results(keyfold(folder.path()).args(arguments)).remove(0);
    assert_eq!((&report["steps"], &report["episodes"]), (&1000.into(), &5.into()));
    assert!(report["resumes_exactly"] == true && report["steps_per_second"].as_f64() > Some(0.0));
    assert_eq!([&report["faults"], &report["notes"]], [&serde_json::json!([]); 2]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_learners_return_is_logged_where_it_is_not_the_score() {
    let metrics = |script| crate::finished(scripted(script, &[]).trainer(1).unwrap()).metrics();
    let shaped = metrics(|day, _| Ok(step(day, 5.0)?.shaped(1.0)));
    assert_eq!(
        [shaped["rollout/ep_rew_mean"], shaped["rollout/ep_learner_rew_mean"]],
        [50.0, 10.0]
    );
    assert!(!metrics(|day, _| step(day, 5.0)).contains_key("rollout/ep_learner_rew_mean"));
}

/// A policy that has not learnt tosses a coin, and so earns 5 of the 10 that one action earns.
#[test]
fn a_sampled_score_is_given_where_it_clearly_differs_from_the_greedy_one() {
    let summary = |script, sampled: &str| {
        let overrides = ["ppo.learning_rate=1e-9", "eval.episodes=200", "normalize={}", sampled];
        created(&scripted(script, &overrides)).1.train(1, &mut ()).unwrap()
    };
    let pays_for_one: fn(u32, usize) -> _ = |_, action| step(0, action as f32);
    let greedy = summary(pays_for_one, "eval.sampled=false");
    let sampled = greedy.sampled_return.unwrap();
    assert!([0.0, 10.0].contains(&greedy.eval_return) && (sampled - 5.0).abs() < 0.5, "{greedy}");
    assert!(greedy.to_string().contains("with sampled actions"));

    let asked = summary(pays_for_one, "eval.sampled=true");
    assert_eq!((asked.eval_return, asked.sampled_return), (sampled, None));
    assert_eq!(summary(|day, _| step(day, 1.0), "eval.sampled=false").sampled_return, None);
    let error = Config::load("dqn_cartpole", &["eval.sampled=true"]).unwrap_err();
    assert!(error.problem.contains("no distribution to draw from"), "{error}");
}

#[test]
fn exhausted_memory_is_no_result_of_a_run() {
    let end_after = |script| {
        let (_folder, mut run): (_, Run) = created(&scripted(script, &[]));
        run.work(keyfold::Work::Trial(512), 1, &mut ())
            .map(|_| run.end().map(|end| end.how))
            .map_err(|_| run.end().cloned())
    };
    assert_eq!(end_after(|_, _| Err("a bug".into())), Ok(Some(keyfold::Ending::Failed)));
    assert_eq!(
        end_after(|_, _| Err(io::Error::from(io::ErrorKind::OutOfMemory).into())),
        Err(None)
    );
}
