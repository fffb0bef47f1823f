//! Watching a run.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use keyfold_rl::{Policy, Trainer};

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The environment steps so far.
    pub steps: u64,
    /// The steps that it will end at.
    pub planned_steps: u64,
    /// The mean return of the latest training episodes, once an episode has ended.
    pub recent_return: Option<f64>,
}

impl Progress {
    /// Progress that another process has reported.
    #[doc(hidden)]
    pub fn new(steps: u64, planned_steps: u64, recent_return: Option<f64>) -> Self {
        Self { steps, planned_steps, recent_return }
    }

    pub(super) fn of(trainer: &Trainer) -> Self {
        let steps = trainer.steps();
        let planned_steps = trainer.planned_steps();
        Self { steps, planned_steps, recent_return: trainer.recent_return() }
    }
}

/// A run after one of its iterations, for [`Watcher::watch`].
///
/// ```
/// # use keyfold::*;
/// # use std::ops::ControlFlow;
/// /// Stops a run once it balances the pole for a while.
/// struct GoodEnough;
///
/// impl Watcher for GoodEnough {
///     fn progress(&mut self, _: Progress) -> ControlFlow<()> {
///         ControlFlow::Continue(())
///     }
///
///     fn watch(&mut self, run: &mut View) -> ControlFlow<()> {
///         let length = run.metrics().get("rollout/ep_len_mean").copied().unwrap_or(0.0);
///         run.log("share_of_goal", length / 30.0);
///         if length < 30.0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
///     }
/// }
/// ```
#[derive(Debug)]
pub struct View<'a> {
    pub(super) trainer: &'a Trainer,
    /// The latest values in the log, and the values that are about to join it.
    pub(super) known: [&'a BTreeMap<String, f64>; 2],
    pub(super) logged: &'a mut BTreeMap<String, Option<f64>>,
    pub(super) is_evaluated: bool,
}

impl View<'_> {
    /// How far it has come.
    pub fn progress(&self) -> Progress {
        Progress::of(self.trainer)
    }

    /// The latest value of each metric. The metrics under `env/` are means since the log's last
    /// line.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let known = self.known.into_iter().flatten().map(|(name, value)| (name.clone(), *value));
        let own = self.logged.iter().filter_map(|(name, value)| Some((name.clone(), (*value)?)));
        known.chain(own).chain(self.trainer.all_metrics()).collect()
    }

    /// Whether it has just been evaluated.
    pub fn is_evaluated(&self) -> bool {
        self.is_evaluated
    }

    /// Its policies as they are now, if it has several agents.
    pub fn team(&self) -> Option<keyfold_rl::agents::Team> {
        self.trainer.team()
    }

    /// Its policy as it is now, or the first policy of its [team](Self::team).
    pub fn policy(&self) -> Policy {
        self.trainer.policy()
    }

    /// Makes the log's next line show `value` under `name`, unless the run logs that name itself.
    pub fn log(&mut self, name: &str, value: f64) {
        self.logged.insert(name.to_owned(), Some(value));
    }
}

/// Watches a run as it trains. `()` does nothing, and a closure serves as [`Self::progress`].
pub trait Watcher {
    /// Hears of each iteration. `Break` makes the run save itself and stop. The run is then scored
    /// and counts as stopped early, unless it [is interrupted](Self::is_interrupted).
    fn progress(&mut self, progress: Progress) -> ControlFlow<()>;

    /// Takes the place of [`Self::progress`] while a run trains, for a watcher that wants to see
    /// more.
    fn watch(&mut self, run: &mut View) -> ControlFlow<()> {
        self.progress(run.progress())
    }

    /// Whether the run has to stop at once, as after Ctrl-C, to be resumed later. It is asked after
    /// a `Break` or a failure, and ten times a second in an evaluation.
    fn is_interrupted(&mut self) -> bool {
        false
    }

    /// Hears what a user should know, such as that a damaged checkpoint was passed over.
    fn note(&mut self, _text: &str) {}
}

impl Watcher for () {
    fn progress(&mut self, _: Progress) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

impl<F: FnMut(Progress) -> ControlFlow<()>> Watcher for F {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self(progress)
    }
}

/// Stops a run once it has reached some steps. That counts as an interrupt, so the run is saved but
/// not scored.
pub(super) struct Until<'a> {
    steps: u64,
    watcher: &'a mut dyn Watcher,
    has_reached: bool,
}

impl<'a> Until<'a> {
    pub fn new(steps: u64, watcher: &'a mut dyn Watcher) -> Self {
        Self { steps, watcher, has_reached: false }
    }

    fn stop_if_reached(&mut self, progress: Progress) -> ControlFlow<()> {
        self.has_reached = progress.steps >= self.steps;
        if self.has_reached { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Watcher for Until<'_> {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self.watcher.progress(progress)?;
        self.stop_if_reached(progress)
    }

    fn watch(&mut self, run: &mut View) -> ControlFlow<()> {
        self.watcher.watch(run)?;
        self.stop_if_reached(run.progress())
    }

    fn is_interrupted(&mut self) -> bool {
        self.has_reached || self.watcher.is_interrupted()
    }

    fn note(&mut self, text: &str) {
        self.watcher.note(text);
    }
}

/// Tells only whether the run is interrupted, while the run repeats steps that the watcher has
/// heard of.
pub(super) struct Muted<'a>(pub &'a mut dyn Watcher);

impl Watcher for Muted<'_> {
    fn progress(&mut self, _: Progress) -> ControlFlow<()> {
        if self.is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn is_interrupted(&mut self) -> bool {
        self.0.is_interrupted()
    }
}

/// Only keeps the notes.
pub(super) struct Notes<'a>(pub &'a mut Vec<String>);

impl Watcher for Notes<'_> {
    fn progress(&mut self, _: Progress) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    fn note(&mut self, text: &str) {
        self.0.push(text.to_owned());
    }
}
