//! The progress bar.

use std::fmt::Write;
use std::ops::ControlFlow;

use indicatif::{HumanCount, ProgressBar, ProgressState, ProgressStyle};

use super::{interrupt, tell};
use crate::{Progress, Watcher};

/// One bar for all the runs of a command. It shows only on a terminal.
pub(super) struct Bar(ProgressBar);

/// One run's part in the bar.
pub(super) struct Lane<'a> {
    bar: &'a Bar,
    name: String,
    counted: Option<u64>,
}

impl Bar {
    pub fn new(total_steps: u64) -> Self {
        let speed = |state: &ProgressState, out: &mut dyn Write| {
            _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
        };
        let template = "{wide_bar} {percent:>3}%  {msg}  {speed} steps/s  {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self(ProgressBar::new(total_steps).with_style(style.with_key("speed", speed)))
    }

    pub fn lane(&self, name: String) -> Lane<'_> {
        Lane { bar: self, name, counted: None }
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn around<R>(&self, print: impl FnOnce() -> R) -> R {
        self.0.suspend(print)
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

impl Watcher for Lane<'_> {
    fn progress(&mut self, Progress { steps, recent_return, .. }: Progress) -> ControlFlow<()> {
        let bar = &self.bar.0;
        if !bar.is_hidden() {
            match self.counted.replace(steps) {
                Some(counted) => bar.inc(steps - counted),
                // What a resumed run did before must not count as speed.
                None => bar.dec_length(steps),
            }
            if let Some(mean) = recent_return {
                let short = self.name.rsplit(std::path::is_separator).next().unwrap_or_default();
                bar.set_message(format!("{short} return {mean:>7.1}"));
            }
        }
        if interrupt::has_come() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn note(&mut self, text: &str) {
        self.bar.around(|| tell(format!("note: {}: {text}", self.name)));
    }
}
