//! What goes to standard error.

use std::io::{self, Write};

use indicatif::{HumanCount, ProgressBar, ProgressState, ProgressStyle};

use crate::Progress;

pub(super) fn report_error(message: &dyn std::fmt::Display) {
    // With standard error closed, there is nowhere left to say so.
    _ = writeln!(io::stderr(), "error: {message}");
}

/// One bar for all the runs of a command. It shows only on a terminal.
pub(super) struct Display {
    bar: ProgressBar,
    runs: u64,
}

impl Display {
    pub fn new(runs: u64) -> Self {
        let speed = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
        };
        let template = "{wide_bar} {percent:>3}%  {msg}  {speed} steps/s  {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        Self { bar: ProgressBar::no_length().with_style(style.with_key("speed", speed)), runs }
    }

    /// The observer for one run.
    pub fn observer(&self, seed: u64) -> impl FnMut(Progress) {
        let mut counted = 0;
        move |Progress { steps, planned_steps, recent_return }| {
            if self.bar.is_hidden() {
                return;
            }
            if counted == 0 {
                self.bar.set_length(planned_steps.saturating_mul(self.runs));
            }
            if let Some(mean) = recent_return {
                self.bar.set_message(format!("seed {seed} return {mean:>6.1}"));
            }
            self.bar.inc(steps - std::mem::replace(&mut counted, steps));
        }
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn around<R>(&self, print: impl FnOnce() -> R) -> R {
        self.bar.suspend(print)
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
