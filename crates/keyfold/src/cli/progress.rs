//! Progress: a bar on a terminal, and otherwise a plain line now and then.

use std::fmt::Write;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use indicatif::{
    FormattedDuration, HumanCount, ProgressBar, ProgressFinish, ProgressState, ProgressStyle,
};

use super::{interrupt, tell};
use crate::{Progress, Run, Watcher};

const BETWEEN_LINES: Duration = Duration::from_secs(30);
/// No more lines than this are printed within that time, however many runs a stack has.
const MOST_LINES: usize = 32;

/// One bar for all the runs of a command. It shows only on a terminal.
#[derive(Clone, Debug)]
pub struct Bar {
    bar: ProgressBar,
    /// When each of the latest lines was printed.
    lines: Arc<Mutex<Vec<Instant>>>,
}

/// One run's part in the bar.
#[derive(Debug)]
pub struct Lane {
    pub(super) bar: Bar,
    name: String,
    /// The steps up to which the run's progress has been shown, and when that was.
    counted: Option<(u64, Instant)>,
}

impl Bar {
    /// A bar for runs of this many steps in all.
    pub fn new(total_steps: u64) -> Self {
        let speed = |state: &ProgressState, out: &mut dyn Write| {
            _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
        };
        let template = "{wide_bar} {percent:>3}%  {msg}  {speed} steps/s  {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(total_steps).with_finish(ProgressFinish::AndClear);
        Self { bar: bar.with_style(style.with_key("speed", speed)), lines: Arc::default() }
    }

    pub(super) fn hidden() -> Self {
        Self { bar: ProgressBar::hidden(), lines: Arc::default() }
    }

    /// The lane of the run with this name.
    pub fn lane(&self, name: String) -> Lane {
        Lane { bar: self.clone(), name, counted: None }
    }

    pub(super) fn lane_of(&self, run: &Run) -> Lane {
        self.lane(run.path().display().to_string())
    }

    /// Takes the bar off the screen for good.
    pub fn close(&self) {
        self.bar.finish_and_clear();
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn around<R>(&self, print: impl FnOnce() -> R) -> R {
        self.bar.suspend(print)
    }
}

impl Lane {
    /// Moves the bar. Without a terminal, it returns a line of text whenever a line is due.
    pub fn show(&mut self, progress: Progress) -> Option<String> {
        if self.bar.bar.is_hidden() {
            return self.line(progress, Instant::now());
        }
        self.draw(progress, Instant::now());
        None
    }

    /// The line to print, if one is due `now`.
    fn line(&mut self, progress: Progress, now: Instant) -> Option<String> {
        let Progress { steps, planned_steps, recent_return } = progress;
        let (counted, then) = *self.counted.get_or_insert((steps, now));
        if now - then < BETWEEN_LINES {
            return None;
        }
        self.counted = Some((steps, now));
        let mut lines = self.bar.lines.lock().ok()?;
        lines.retain(|&printed| now - printed < BETWEEN_LINES);
        (lines.len() < MOST_LINES).then(|| lines.push(now))?;
        let speed = steps.saturating_sub(counted) as f64 / (now - then).as_secs_f64();
        let left = Duration::from_secs(((planned_steps - steps) as f64 / speed) as u64);
        let score = recent_return.map(|mean| format!(", return {mean:.1}")).unwrap_or_default();
        Some(format!(
            "{}: step {} of {}{score}, {} steps/s, {} left",
            self.name,
            HumanCount(steps),
            HumanCount(planned_steps),
            HumanCount(speed as u64),
            FormattedDuration(left),
        ))
    }

    fn draw(&mut self, Progress { steps, recent_return, .. }: Progress, now: Instant) {
        let bar = &self.bar.bar;
        match self.counted.replace((steps, now)) {
            Some((counted, _)) => bar.inc(steps.saturating_sub(counted)),
            // What a resumed run did before must not count as speed.
            None => bar.dec_length(steps),
        }
        if let Some(mean) = recent_return {
            let short = self.name.rsplit(std::path::is_separator).next().unwrap_or_default();
            bar.set_message(format!("{short} return {mean:>7.1}"));
        }
    }
}

impl Watcher for Lane {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self.show(progress).into_iter().for_each(tell);
        if interrupt::has_come() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn is_interrupted(&mut self) -> bool {
        interrupt::has_come()
    }

    fn note(&mut self, text: &str) {
        self.bar.around(|| tell(format!("note: {}: {text}", self.name)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_of_a_thousand_runs_prints_few_lines() {
        let bar = Bar::new(0);
        let start = Instant::now();
        let lines = (0..1000).filter_map(|seed| {
            let mut lane = bar.lane(format!("runs/seed-{seed}"));
            lane.line(Progress::new(1, 9, None), start);
            lane.line(Progress::new(2, 9, None), start + BETWEEN_LINES)
        });
        assert_eq!(lines.count(), MOST_LINES);
    }

    #[test]
    fn off_a_terminal_there_is_a_line_every_thirty_seconds() {
        let bar = Bar::new(0);
        let start = Instant::now();
        let mut lane = bar.lane("runs/a".into());
        let lines = (0..=70).filter_map(|second| {
            let progress =
                Progress { steps: 1000 * second, planned_steps: 90_000, recent_return: Some(7.0) };
            lane.line(progress, start + Duration::from_secs(second))
        });
        assert_eq!(
            lines.collect::<Vec<_>>(),
            [
                "runs/a: step 30,000 of 90,000, return 7.0, 1,000 steps/s, 00:01:00 left",
                "runs/a: step 60,000 of 90,000, return 7.0, 1,000 steps/s, 00:00:30 left",
            ]
        );
    }
}
