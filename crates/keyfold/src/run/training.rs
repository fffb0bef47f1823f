//! What a run does between its iterations: checkpoints, metrics and evaluations.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::time::{Duration, Instant};

use keyfold_rl::{Evaluation, TrainError, Trainer, WrittenParts};

use super::checkpoints::{self, Checkpoint};
use super::log::Log;
use super::manifest::{Outcome, sha256};
use super::notes::Notebook;
use super::play::{evaluate, evaluate_sampled};
use super::policies::Policies;
use super::run_loop::{Failure, Next, RunLoop};
use super::state::{Due, LastEvaluation, LoopState, Restored};
use super::trainer::RunTrainer;
use super::{Ending, PolicyChoice, Run, RunError, View, Watcher};
use crate::metrics::{ELAPSED, EVALUATED, FINAL_RETURN, Goal, SUCCESS_RATE};
use crate::yaml::suggestion;

/// About how many digests a run records along the way.
const RECORDED_DIGESTS: u64 = 200;
/// A replaced checkpoint stays this long, unless the next checkpoint is due sooner. A program that
/// has listed the folder to copy it then still finds what it listed.
const GRACE: Duration = Duration::from_secs(5);
/// Two mean returns clearly differ if they are this many standard errors apart, and also by this
/// share of the larger.
const CLEAR_ERRORS: f64 = 2.5;
const CLEAR_SHARE: f64 = 0.05;

struct LastCheckpoint {
    written_at: Instant,
    step: u64,
    /// The length of the log's text that the checkpoint has.
    log_len: usize,
    /// Whether it was written before the watcher heard of its step.
    awaits_watcher: bool,
}

pub(super) struct Training {
    run: Rc<Run>,
    current: RunTrainer,
    state: LoopState,
    log: Log,
    /// Which of the log's lines are in the checkpoints' parts already.
    log_parts: WrittenParts,
    saves_exactly: bool,
    notes: Notebook,
    /// The final policy's episodes with sampled actions.
    sampled: Option<Evaluation>,
    /// The numbers of the latest checkpoint's parts, while older checkpoints wait to be removed.
    parts_to_keep: Option<BTreeSet<u64>>,
    /// Whether the user has been told that `eval.metric` is not logged.
    lacks_metric: bool,
    /// The moment up to which `state.seconds` counts.
    counted_until: Instant,
    last_checkpoint: LastCheckpoint,
    /// The step at which the latest iteration began. It is `None` before this process's first iteration.
    step_before: Option<u64>,
}

impl RunLoop for Training {
    fn trainer(&mut self) -> &mut Trainer {
        &mut self.current.trainer
    }

    fn before_step(mut self: Box<Self>, watcher: &mut dyn Watcher) -> Result<Next, RunError> {
        let has_progressed = self.state.awaits_watcher || self.state.due.is_some();
        let stops = has_progressed && self.do_what_is_due(watcher)?;
        if self.current.is_finished() {
            return Ok(Break((Ending::Finished, self.outcome(watcher)?)));
        }
        if stops {
            return Ok(Break((Ending::Stopped, self.stop(watcher)?)));
        }
        self.current = self.current.follow_extensions(&self.run.path)?;
        self.step_before = Some(self.current.trainer.steps());
        Ok(Continue(self))
    }

    /// Notes what is now due, and saves if it is time to.
    fn after_step(
        &mut self,
        stepped: Result<(), TrainError>,
        watcher: &mut dyn Watcher,
    ) -> Result<(), Failure> {
        let before = self.step_before.expect("`before_step` has set it");
        stepped.map_err(|error| self.failure(error, before))?;
        let settings = &self.run.config.settings;
        let trainer = &self.current.trainer;
        let steps = trainer.steps();
        let is_last = trainer.is_finished();
        let is_due = |every: u64| is_last || steps.checked_div(every) > before.checked_div(every);

        if is_due(trainer.planned_steps().div_ceil(RECORDED_DIGESTS)) {
            self.state.digests.insert(steps, trainer.digest()[..Outcome::DIGEST_DIGITS].to_owned());
        }
        let evaluates = settings.eval.episodes > 0 && is_due(settings.eval.every);
        self.state.due = match evaluates {
            true => Some(Due::Evaluation),
            false => is_due(settings.log.every).then_some(Due::Metrics),
        };
        self.state.awaits_watcher = true;
        let minutes = settings.checkpoint.minutes;
        let since_saving = self.last_checkpoint.written_at.elapsed();
        let is_time = minutes > 0.0 && since_saving.as_secs_f64() >= 60.0 * minutes;
        if evaluates || is_time || is_due(settings.checkpoint.every) {
            self.save()?;
        } else if since_saving > GRACE {
            self.tidy()?;
        }
        self.notes.ask(&mut self.current.trainer, watcher);
        if self.current.trainer.has_lost_episodes() {
            self.notes.note(
                watcher,
                "its environments close for each evaluation and then start new episodes, so it \
                 will not reproduce; with `eval.every: 0` they close only at the end",
            );
        }
        Ok(())
    }
}

impl Training {
    pub fn new(restored: Restored, is_stacked: bool) -> Result<Self, RunError> {
        let Restored { trainer: mut current, state, log: (lines, log_parts), began, .. } = restored;
        let run = current.run.clone();
        let log = Log::open(&run.path, run.manifest.started, &lines, !is_stacked)?;
        let step = current.trainer.steps();
        Ok(Self {
            // Python's environments may be hardware, which should not move again once it has failed.
            saves_exactly: current.trainer.saves_exactly()? && !run.config.is_pythons(),
            last_checkpoint: LastCheckpoint {
                written_at: Instant::now(),
                step,
                log_len: log.text.len(),
                awaits_watcher: state.awaits_watcher,
            },
            run,
            current,
            state,
            log,
            log_parts,
            notes: Notebook::default(),
            sampled: None,
            parts_to_keep: None,
            lacks_metric: false,
            counted_until: began,
            step_before: None,
        })
    }

    /// What can be saved after an `error` in the iteration that began at step `before`.
    fn failure(&mut self, error: TrainError, before: u64) -> Failure {
        // The error at hand matters more than an error in tidying.
        _ = self.tidy();
        let has_progress =
            matches!(error, TrainError::Env(_)) && before > self.last_checkpoint.step;
        let checkpoint = (has_progress && self.current.trainer.has_state())
            .then(|| self.prepare_checkpoint().ok());
        Failure {
            error: error.into(),
            repeatable_steps: (has_progress && self.saves_exactly).then_some(before),
            inexact_checkpoint: checkpoint.flatten().map(Box::new),
        }
    }

    /// Evaluates and logs if that is due, and tells the watcher. Returns whether the watcher stops the run.
    fn do_what_is_due(&mut self, watcher: &mut dyn Watcher) -> Result<bool, RunError> {
        let is_evaluated = self.state.due == Some(Due::Evaluation);
        let mut line = if is_evaluated { self.evaluate(watcher)? } else { BTreeMap::new() };
        if self.state.due.is_some() {
            line.extend(self.current.trainer.take_metrics());
        }
        let trainer = &self.current.trainer;
        let known = [&self.log.latest, &line];
        let stops = watcher.watch(&mut View {
            trainer,
            known,
            logged: &mut self.state.logged,
            is_evaluated,
        });
        self.state.awaits_watcher = false;
        if self.state.due.take().is_some() {
            self.add_line(line)?;
        }
        if is_evaluated {
            self.rank(watcher);
            if self.state.is_latest_the_best() {
                let LoopState { latest_metric, latest_return, .. } = self.state;
                self.state.best_metric = latest_metric;
                self.state.best_return = latest_return;
                self.save_best()?;
            }
        }
        Ok(stops.is_break())
    }

    /// Takes `eval.metric` from the evaluation that has just been logged.
    fn rank(&mut self, watcher: &mut dyn Watcher) {
        let eval = &self.run.config.settings.eval;
        let latest = &self.log.latest;
        if (&eval.metric[..], eval.goal) == (FINAL_RETURN, Goal::Max) {
            return;
        }
        self.state.latest_metric = latest.get(&eval.metric).map(|&value| eval.goal.signed(value));
        if self.state.latest_metric.is_none() && !std::mem::replace(&mut self.lacks_metric, true) {
            let advice = suggestion(&eval.metric, "metrics so far", &Vec::from_iter(latest.keys()));
            let name = &eval.metric;
            watcher
                .note(&format!("it has no `{name}`, so the return ranks its policies; {advice}"));
        }
    }

    /// Returns the evaluation's metrics.
    fn evaluate(&mut self, watcher: &mut dyn Watcher) -> Result<BTreeMap<String, f64>, RunError> {
        // The scored episodes come last, so that a recorder keeps them and not the sampled
        // episodes.
        if self.current.is_finished() {
            self.sample(watcher)?;
        }
        let played = evaluate(&mut self.current.trainer, watcher)?;
        let Evaluation { cut, metrics, .. } = &played;
        let score = played.mean_return();
        let mut metrics: BTreeMap<String, f64> =
            metrics.iter().map(|(name, mean)| (format!("{EVALUATED}{name}"), *mean)).collect();
        metrics.insert(FINAL_RETURN.into(), score);
        metrics.insert("eval/mean_ep_length".into(), played.mean_length());
        metrics.extend(
            self.current.trainer.success_rate(&played).map(|rate| (SUCCESS_RATE.into(), rate)),
        );
        if *cut > 0 {
            metrics.insert("eval/cut_episodes".into(), *cut as f64);
            if self.state.evaluated.cut_episodes == 0 {
                let longest = played.episodes.iter().map(|episode| episode.length).max();
                watcher.note(&format!(
                    "{cut} of an evaluation's {} episodes were cut off after {} steps; \
                     `eval.max_steps` sets that limit",
                    played.episodes.len(),
                    longest.unwrap_or_default(),
                ));
            }
        }
        self.state.latest_return = Some(score);
        self.state.latest_error = Some(played.standard_error()).filter(|error| error.is_finite());
        self.state.evaluated =
            LastEvaluation { step: self.current.trainer.steps(), cut_episodes: *cut };
        Ok(metrics)
    }

    fn add_line(&mut self, mut metrics: BTreeMap<String, f64>) -> Result<(), RunError> {
        let steps = self.current.trainer.steps();
        let seconds = self.seconds();
        for (name, value) in std::mem::take(&mut self.state.logged) {
            metrics.entry(name).or_insert(value.unwrap_or(f64::NAN));
        }
        metrics.insert("time/fps".into(), (steps as f64 / seconds).round());
        metrics.insert(ELAPSED.into(), (seconds * 1e3).round() / 1e3);
        self.log.add(steps, metrics)
    }

    /// Saves, and then scores the run unless it is interrupted. That score is in no checkpoint, so
    /// the run resumes as if it had never stopped.
    fn stop(mut self, watcher: &mut dyn Watcher) -> Result<Outcome, RunError> {
        let steps = self.current.trainer.steps();
        let last = &self.last_checkpoint;
        if last.step != steps || last.log_len != self.log.text.len() || last.awaits_watcher {
            self.save()?;
        }
        if watcher.is_interrupted() {
            self.tidy()?;
            return Err(RunError::Stopped(steps));
        }
        let evaluates = self.run.config.settings.eval.episodes > 0;
        if evaluates && self.state.evaluated.step != steps {
            let mut line = self.evaluate(watcher)?;
            line.extend(self.current.trainer.take_metrics());
            self.add_line(line)?;
            self.rank(watcher);
        } else if !evaluates && self.log.last_step != steps {
            let line = self.current.trainer.take_metrics();
            self.add_line(line)?;
        }
        self.outcome(watcher)
    }

    /// Plays the final evaluation's episodes with sampled actions, unless that is done or would
    /// show nothing new. A greedy policy can be stuck in a loop that the sampled policy leaves at
    /// once.
    fn sample(&mut self, watcher: &mut dyn Watcher) -> Result<(), RunError> {
        let eval = &self.run.config.settings.eval;
        let trainer = &mut self.current.trainer;
        let is_wanted = self.sampled.is_none() && !eval.sampled && eval.episodes > 1;
        if is_wanted && trainer.policy().actor.is_stochastic() {
            self.sampled = Some(evaluate_sampled(trainer, watcher)?);
        }
        Ok(())
    }

    /// The mean return with sampled actions, if it clearly differs from the latest greedy return.
    fn sampled_return(&self) -> Option<f64> {
        let played = self.sampled.as_ref()?;
        let greedy = self.state.latest_return?;
        let sampled = played.mean_return();
        let by_chance = CLEAR_ERRORS * self.state.latest_error?.hypot(played.standard_error());
        let slight = CLEAR_SHARE * greedy.abs().max(sampled.abs());
        ((sampled - greedy).abs() > by_chance.max(slight)).then_some(sampled)
    }

    fn tidy(&mut self) -> Result<(), RunError> {
        let Some(parts) = self.parts_to_keep.take() else { return Ok(()) };
        checkpoints::tidy(
            &self.run.path,
            self.last_checkpoint.step,
            &parts,
            self.run.config.settings.checkpoint.keep,
        )
    }

    fn outcome(mut self, watcher: &mut dyn Watcher) -> Result<Outcome, RunError> {
        self.tidy()?;
        self.sample(watcher)?;
        let sampled_return = self.sampled_return();
        self.log.sync()?;
        let hashed = |(name, _): (String, _)| {
            let digest = sha256(&fs::read(self.run.path.join(&name)).ok()?);
            Some((name, digest))
        };
        let own = Policies::of(&self.current.trainer);
        let policies = PolicyChoice::ALL
            .into_iter()
            .flat_map(|which| own.files(which))
            .filter_map(hashed)
            .collect();
        let seconds = self.seconds();
        let trainer = &self.current.trainer;
        let state = self.state;
        Ok(Outcome {
            steps: trainer.steps(),
            seconds,
            eval_return: state.latest_return,
            sampled_return,
            is_best: state.is_latest_the_best(),
            digest: trainer.digest(),
            metrics_sha256: sha256(self.log.text.as_bytes()),
            digests: state.digests,
            cut_episodes: state.evaluated.cut_episodes,
            longest_episode: trainer.longest_episode(),
            last_lines: self.log.text[self.last_checkpoint.log_len..].to_owned(),
            policies,
        })
    }

    fn seconds(&mut self) -> f64 {
        let now = Instant::now();
        self.state.seconds += (now - std::mem::replace(&mut self.counted_until, now)).as_secs_f64();
        self.state.seconds
    }

    fn save_best(&self) -> Result<(), RunError> {
        Policies::of(&self.current.trainer).save(&self.run.path, PolicyChoice::Best)
    }

    /// Writes the checkpoint's parts, but not yet its file.
    fn prepare_checkpoint(&mut self) -> Result<Checkpoint, RunError> {
        let mut snapshot = self.current.trainer.snapshot_in(&self.run.path)?;
        self.seconds();
        snapshot.put_data("run", &self.state);
        checkpoints::put_log(&mut snapshot, &self.log.text, &self.log_parts);
        let trainer = &self.current.trainer;
        Ok(Checkpoint { steps: trainer.steps(), policies: Policies::of(trainer), snapshot })
    }

    fn save(&mut self) -> Result<(), RunError> {
        self.tidy()?;
        let checkpoint = self.prepare_checkpoint()?;
        checkpoint.write(&self.run)?;
        self.parts_to_keep = checkpoint.snapshot.part_numbers().ok();
        self.last_checkpoint = LastCheckpoint {
            written_at: Instant::now(),
            step: checkpoint.steps,
            log_len: self.log.text.len(),
            awaits_watcher: self.state.awaits_watcher,
        };
        Ok(())
    }
}
