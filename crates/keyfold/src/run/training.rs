//! The loop of a run: iterations, and the checkpoints, metrics and evaluations between them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, Instant};

use keyfold_rl::{Evaluation, Policy, Snapshot, TrainError, Written};
use serde::{Deserialize, Serialize};

use super::course::Course;
use super::log::Log;
use super::manifest::{Outcome, sha256};
use super::notes::Notebook;
use super::play::{evaluate, evaluate_sampled};
use super::resume::Restored;
use super::{Ending, PolicyChoice, Run, RunError, View, Watcher, checkpoints, unread};
use crate::metrics::{ELAPSED, EVALUATED, FINAL_RETURN, Goal, SUCCESS_RATE};
use crate::yaml::suggestion;

/// About how many digests a run records along the way.
const TRAIL_POINTS: u64 = 200;
pub(super) const TRAIL_DIGITS: usize = 16;
/// How long a replaced checkpoint stays, unless the next is due sooner, so that a program that has
/// listed the folder to copy it still finds what it listed.
const GRACE: Duration = Duration::from_secs(5);
/// Two mean returns clearly differ if they are this many standard errors apart, and also by this
/// share of the larger.
const CLEAR_ERRORS: f64 = 2.5;
const CLEAR_SHARE: f64 = 0.05;

/// What a checkpoint holds besides the trainer and the metrics.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub config_sha256: String,
    seconds: f64,
    latest_return: Option<f64>,
    best_return: Option<f64>,
    /// The standard error of the latest return, unless that is of one episode.
    #[serde(default)]
    latest_error: Option<f64>,
    /// Those evaluations' `eval.metric`, if that is not the return, turned so that more is better.
    #[serde(default)]
    latest_merit: Option<f64>,
    #[serde(default)]
    best_merit: Option<f64>,
    /// What a watcher has logged since the last line. JSON has no NaN.
    #[serde(default)]
    logged: BTreeMap<String, Option<f64>>,
    trail: BTreeMap<u64, String>,
    /// What has yet to be done at this step. A checkpoint comes first, so that an evaluation that
    /// fails or hangs loses nothing.
    #[serde(default)]
    due: Option<Due>,
    /// The step of the latest evaluation, and how many of its episodes were cut off.
    #[serde(default)]
    evaluated: (u64, usize),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Due {
    Metrics,
    Evaluation,
}

impl Ledger {
    pub fn new(config_sha256: &str) -> Self {
        Self { config_sha256: config_sha256.to_owned(), ..Self::default() }
    }

    fn is_latest_the_best(&self) -> bool {
        (self.latest_merit, self.latest_return) > (self.best_merit, self.best_return)
    }
}

/// All that a checkpoint writes.
pub(super) struct Checkpoint {
    steps: u64,
    policy: Policy,
    snapshot: Snapshot,
}

impl Checkpoint {
    /// For one that has waited, while other checkpoints may have cleared its parts away.
    pub fn write_if_whole(&self, run: &Run) -> Result<(), RunError> {
        self.snapshot.verify().map_err(unread(&run.path))?;
        self.write(run)?;
        let parts = self.snapshot.part_numbers().map_err(unread(&run.path))?;
        checkpoints::tidy(&run.path, self.steps, &parts, run.config.settings.checkpoint.keep)
    }

    /// The checkpoint's own file comes last, since a resumed run does not redo what came before it.
    fn write(&self, run: &Run) -> Result<(), RunError> {
        self.policy.save(run.path.join(PolicyChoice::Latest.file())).map_err(RunError::Write)?;
        checkpoints::save(&run.path, &self.snapshot, self.steps)
    }
}

/// Why training ended with no result.
pub(super) struct Stop {
    pub error: RunError,
    /// If an environment failed that can save its state: the end of the last whole iteration,
    /// unless that is saved.
    pub whole_steps: Option<u64>,
    /// If an environment failed: what is left, which goes on with new episodes.
    pub salvage: Option<Box<Checkpoint>>,
}

impl<E: Into<RunError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self { error: error.into(), whole_steps: None, salvage: None }
    }
}

pub(super) struct Training<'a> {
    run: &'a Run,
    course: Course<'a>,
    ledger: Ledger,
    log: Log,
    /// What of that the checkpoints' parts have.
    written: Written,
    saves_exactly: bool,
    notes: Notebook,
    /// The final policy's episodes with drawn actions.
    sampled: Option<Evaluation>,
    /// The numbers of the latest checkpoint's parts, while older checkpoints wait to be removed.
    untidy: Option<BTreeSet<u64>>,
    /// Whether the user has been told that `eval.metric` is not logged.
    lacks_metric: bool,
    /// When the time up to which the ledger counts was.
    counted: Instant,
    /// When the latest checkpoint was written, its steps, and the length of its metrics.
    saved: (Instant, u64, usize),
}

impl<'a> Training<'a> {
    pub fn new(run: &'a Run, restored: Restored<'a>) -> Result<Self, RunError> {
        let Restored { mut course, ledger, metrics: (metrics, written), began, .. } = restored;
        let log = Log::open(&run.path, run.manifest.started, &metrics)?;
        let saved = (Instant::now(), course.trainer.steps(), log.text.len());
        // Python's may be hardware, which should not move again once it has failed.
        let saves_exactly = course.trainer.saves_exactly()? && !run.config.is_pythons();
        Ok(Self {
            run,
            course,
            ledger,
            log,
            written,
            saves_exactly,
            notes: Notebook::default(),
            sampled: None,
            untidy: None,
            lacks_metric: false,
            counted: began,
            saved,
        })
    }

    /// Trains until the run has finished or is stopped early. `reached` follows its steps.
    pub fn finish(
        mut self,
        watcher: &mut dyn Watcher,
        reached: &mut u64,
    ) -> Result<(Ending, Outcome), Stop> {
        let mut is_news = self.ledger.due.is_some();
        loop {
            let stops = is_news && self.do_what_is_due(watcher)?;
            if self.course.is_finished() {
                return Ok((Ending::Finished, self.outcome(watcher)?));
            }
            if stops {
                return Ok((Ending::Stopped, self.stop(watcher)?));
            }
            self.course = self.course.follow_extensions(&self.run.path)?;
            self.iterate()?;
            self.notes.ask(&mut self.course.trainer, watcher);
            if self.course.trainer.has_lost_episodes() {
                self.notes.note(
                    watcher,
                    "its environments close for each evaluation and then start new episodes, so \
                     it will not reproduce; with `eval.every: 0` they close only at the end",
                );
            }
            (*reached, is_news) = (self.course.trainer.steps(), true);
        }
    }

    /// Takes an iteration, notes what is then due, and saves if it is time to.
    fn iterate(&mut self) -> Result<(), Stop> {
        let (settings, before) = (&self.run.config.settings, self.course.trainer.steps());
        self.course.trainer.step().map_err(|error| self.salvage(error, before))?;
        let trainer = &self.course.trainer;
        let (steps, is_last) = (trainer.steps(), trainer.is_finished());
        let is_due = |every: u64| is_last || steps.checked_div(every) > before.checked_div(every);

        if is_due(trainer.planned_steps().div_ceil(TRAIL_POINTS)) {
            self.ledger.trail.insert(steps, trainer.digest()[..TRAIL_DIGITS].to_owned());
        }
        let evaluates = settings.eval.episodes > 0 && is_due(settings.eval.every);
        self.ledger.due = match evaluates {
            true => Some(Due::Evaluation),
            false => is_due(settings.log.every).then_some(Due::Metrics),
        };
        let minutes = settings.checkpoint.minutes;
        let is_time = minutes > 0.0 && self.saved.0.elapsed().as_secs_f64() >= 60.0 * minutes;
        if evaluates || is_time || is_due(settings.checkpoint.every) {
            self.save()?;
        } else if self.untidy.is_some() && self.saved.0.elapsed() > GRACE {
            self.tidy()?;
        }
        Ok(())
    }

    /// For an `error` in the iteration after step `before`.
    fn salvage(&mut self, error: TrainError, before: u64) -> Stop {
        // The error at hand matters more than one in tidying.
        _ = self.tidy();
        let is_worth_it = matches!(error, TrainError::Env(_)) && before > self.saved.1;
        let salvage =
            (is_worth_it && self.course.trainer.has_state()).then(|| self.checkpoint().ok());
        Stop {
            error: error.into(),
            whole_steps: (is_worth_it && self.saves_exactly).then_some(before),
            salvage: salvage.flatten().map(Box::new),
        }
    }

    /// Tells the watcher too, and returns whether that stops the run.
    fn do_what_is_due(&mut self, watcher: &mut dyn Watcher) -> Result<bool, RunError> {
        let is_evaluated = self.ledger.due == Some(Due::Evaluation);
        let mut line = if is_evaluated { self.evaluate(watcher)? } else { BTreeMap::new() };
        if self.ledger.due.is_some() {
            line.extend(self.course.trainer.take_metrics());
        }
        let (trainer, known) = (&self.course.trainer, [&self.log.latest, &line]);
        let stops = watcher.watch(&mut View {
            trainer,
            known,
            logged: &mut self.ledger.logged,
            is_evaluated,
        });
        if self.ledger.due.take().is_some() {
            self.add_line(line)?;
        }
        if is_evaluated {
            self.rank(watcher);
            if self.ledger.is_latest_the_best() {
                let Ledger { latest_merit, latest_return, .. } = self.ledger;
                (self.ledger.best_merit, self.ledger.best_return) = (latest_merit, latest_return);
                self.save_best()?;
            }
        }
        Ok(stops.is_break())
    }

    /// Takes the merit of the evaluation that has just been logged.
    fn rank(&mut self, watcher: &mut dyn Watcher) {
        let (eval, latest) = (&self.run.config.settings.eval, &self.log.latest);
        if (&eval.metric[..], eval.goal) == (FINAL_RETURN, Goal::Max) {
            return;
        }
        self.ledger.latest_merit = latest.get(&eval.metric).map(|&value| eval.goal.signed(value));
        if self.ledger.latest_merit.is_none() && !std::mem::replace(&mut self.lacks_metric, true) {
            let advice = suggestion(&eval.metric, "metrics so far", &Vec::from_iter(latest.keys()));
            let name = &eval.metric;
            watcher
                .note(&format!("it has no `{name}`, so the return ranks its policies; {advice}"));
        }
    }

    /// Returns the evaluation's metrics.
    fn evaluate(&mut self, watcher: &mut dyn Watcher) -> Result<BTreeMap<String, f64>, RunError> {
        // The episodes that are scored come last, so they are the ones that a recorder keeps.
        if self.course.is_finished() {
            self.sample(watcher)?;
        }
        let played = evaluate(&mut self.course.trainer, watcher)?;
        let (Evaluation { cut, metrics, .. }, score) = (&played, played.mean_return());
        let mut metrics: BTreeMap<String, f64> =
            metrics.iter().map(|(name, mean)| (format!("{EVALUATED}{name}"), *mean)).collect();
        metrics.insert(FINAL_RETURN.into(), score);
        metrics.insert("eval/mean_ep_length".into(), played.mean_length());
        metrics.extend(
            self.course.trainer.success_rate(&played).map(|rate| (SUCCESS_RATE.into(), rate)),
        );
        if *cut > 0 {
            metrics.insert("eval/cut_episodes".into(), *cut as f64);
            if self.ledger.evaluated.1 == 0 {
                let longest = played.episodes.iter().map(|episode| episode.length).max();
                watcher.note(&format!(
                    "{cut} of an evaluation's {} episodes were cut off after {} steps; \
                     `eval.max_steps` sets that limit",
                    played.episodes.len(),
                    longest.unwrap_or_default(),
                ));
            }
        }
        self.ledger.latest_return = Some(score);
        self.ledger.latest_error = Some(played.standard_error()).filter(|error| error.is_finite());
        self.ledger.evaluated = (self.course.trainer.steps(), *cut);
        Ok(metrics)
    }

    fn add_line(&mut self, mut metrics: BTreeMap<String, f64>) -> Result<(), RunError> {
        let (steps, seconds) = (self.course.trainer.steps(), self.seconds());
        for (name, value) in std::mem::take(&mut self.ledger.logged) {
            metrics.entry(name).or_insert(value.unwrap_or(f64::NAN));
        }
        metrics.insert("time/fps".into(), (steps as f64 / seconds).round());
        metrics.insert(ELAPSED.into(), (seconds * 1e3).round() / 1e3);
        self.log.add(steps, metrics)
    }

    /// Saves, and then scores the run unless it is interrupted. That score is in no checkpoint, so
    /// the run resumes as if it had never stopped.
    fn stop(mut self, watcher: &mut dyn Watcher) -> Result<Outcome, RunError> {
        let steps = self.course.trainer.steps();
        if (self.saved.1, self.saved.2) != (steps, self.log.text.len()) {
            self.save()?;
        }
        if watcher.is_interrupted() {
            self.tidy()?;
            return Err(RunError::Stopped(steps));
        }
        let evaluates = self.run.config.settings.eval.episodes > 0;
        if evaluates && self.ledger.evaluated.0 != steps {
            let mut line = self.evaluate(watcher)?;
            line.extend(self.course.trainer.take_metrics());
            self.add_line(line)?;
            self.rank(watcher);
        } else if !evaluates && self.log.last_step != steps {
            let line = self.course.trainer.take_metrics();
            self.add_line(line)?;
        }
        self.outcome(watcher)
    }

    /// Plays the final evaluation's episodes with drawn actions, unless that is done or would show
    /// nothing new. A greedy policy can be stuck in a loop that the policy which trained leaves at once.
    fn sample(&mut self, watcher: &mut dyn Watcher) -> Result<(), RunError> {
        let eval = &self.run.config.settings.eval;
        let trainer = &mut self.course.trainer;
        let is_wanted = self.sampled.is_none() && !eval.sampled && eval.episodes > 1;
        if is_wanted && trainer.policy().actor.is_stochastic() {
            self.sampled = Some(evaluate_sampled(trainer, watcher)?);
        }
        Ok(())
    }

    /// The mean return with drawn actions, if it clearly differs from the latest greedy one.
    fn sampled_return(&self) -> Option<f64> {
        let played = self.sampled.as_ref()?;
        let greedy = self.ledger.latest_return?;
        let sampled = played.mean_return();
        let by_chance = CLEAR_ERRORS * self.ledger.latest_error?.hypot(played.standard_error());
        let slight = CLEAR_SHARE * greedy.abs().max(sampled.abs());
        ((sampled - greedy).abs() > by_chance.max(slight)).then_some(sampled)
    }

    fn tidy(&mut self) -> Result<(), RunError> {
        let Some(parts) = self.untidy.take() else { return Ok(()) };
        checkpoints::tidy(
            &self.run.path,
            self.saved.1,
            &parts,
            self.run.config.settings.checkpoint.keep,
        )
    }

    fn outcome(mut self, watcher: &mut dyn Watcher) -> Result<Outcome, RunError> {
        self.tidy()?;
        self.sample(watcher)?;
        let sampled_return = self.sampled_return();
        self.log.sync()?;
        let hashed =
            |name: &str| Some((name.into(), sha256(&fs::read(self.run.path.join(name)).ok()?)));
        let policies =
            PolicyChoice::ALL.map(PolicyChoice::file).into_iter().filter_map(hashed).collect();
        let (seconds, trainer, ledger) = (self.seconds(), &self.course.trainer, self.ledger);
        Ok(Outcome {
            steps: trainer.steps(),
            seconds,
            eval_return: ledger.latest_return,
            sampled_return,
            is_best: ledger.is_latest_the_best(),
            digest: trainer.digest(),
            metrics_sha256: sha256(self.log.text.as_bytes()),
            trail: ledger.trail,
            cut_episodes: ledger.evaluated.1,
            longest_episode: trainer.longest_episode(),
            last_lines: self.log.text[self.saved.2..].to_owned(),
            policies,
        })
    }

    fn seconds(&mut self) -> f64 {
        let now = Instant::now();
        self.ledger.seconds += (now - std::mem::replace(&mut self.counted, now)).as_secs_f64();
        self.ledger.seconds
    }

    fn save_best(&self) -> Result<(), RunError> {
        let path = self.run.path.join(PolicyChoice::Best.file());
        self.course.trainer.policy().save(path).map_err(RunError::Write)
    }

    fn checkpoint(&mut self) -> Result<Checkpoint, RunError> {
        let mut snapshot = self.course.trainer.snapshot_in(&self.run.path)?;
        self.seconds();
        snapshot.put_data("run", &self.ledger);
        checkpoints::put_log(&mut snapshot, &self.log.text, &self.written);
        let trainer = &self.course.trainer;
        Ok(Checkpoint { steps: trainer.steps(), policy: trainer.policy(), snapshot })
    }

    fn save(&mut self) -> Result<(), RunError> {
        self.tidy()?;
        let checkpoint = self.checkpoint()?;
        checkpoint.write(self.run)?;
        self.untidy = checkpoint.snapshot.part_numbers().ok();
        self.saved = (Instant::now(), self.course.trainer.steps(), self.log.text.len());
        Ok(())
    }
}
