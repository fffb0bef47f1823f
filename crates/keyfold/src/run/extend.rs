//! Giving a run more steps.

use keyfold_rl::Snapshot;

use super::manifest::Extension;
use super::{Run, RunError, checkpoints, read_error};
use crate::ConfigError;

impl Run {
    /// Raises the run's `total_steps`, whether or not it has finished. When the run next
    /// [trains](Self::train), it continues from its latest checkpoint, and reads schedules against
    /// the new total. Giving the current total changes nothing.
    ///
    /// ```
    /// # use keyfold::*;
    /// # let scratch = tempfile::tempdir()?;
    /// let config = Config::load("ppo_cartpole", &["total_steps=1024"])?;
    /// let mut run = Run::create(&config, scratch.path().join("run"), &RunOptions::default())?;
    /// run.train(1, &mut ())?;
    /// run.extend(2048)?;
    /// assert_eq!(run.train(1, &mut ())?.steps, 2048);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn extend(&mut self, total_steps: u64) -> Result<(), RunError> {
        self.check_config()?;
        let _lock = self.lock()?;
        self.refresh()?;
        let total = self.config.settings.total_steps;
        if total_steps == total {
            return Ok(());
        }
        self.check_not_diverged()?;
        let assignment = format!("total_steps={total_steps}");
        let config = self.config.with(&[&assignment])?;
        if config.planned_steps()? <= self.config.planned_steps()? {
            let problem = format!(
                "`total_steps` is {total} already, and must grow by at least one iteration of the run"
            );
            return Err(ConfigError { place: format!("--set {assignment}"), problem }.into());
        }
        // A run that cannot be resumed with this code must keep its end.
        self.check_parts(&config, &mut ())?;

        let latest = checkpoints::latest(&self.path, &mut (), Snapshot::verify)?;
        let at = latest.map_or(0, |(path, _)| checkpoints::steps_of(&path).unwrap_or(0));
        if self.manifest.outcome(&self.path)?.is_some_and(|outcome| outcome.steps != at) {
            return Err(read_error(&self.path)(
                "its last checkpoint is missing or damaged, so it cannot go on; `train --init-from` \
                 its policy.safetensors starts a run from its policy",
            ));
        }
        // An extension that no checkpoint has passed never took effect.
        self.manifest.extensions.retain(|earlier| earlier.at < at);
        self.manifest.extensions.push(Extension { at, total_steps });
        self.manifest.set_end(None, None);
        self.manifest.memory = config.memory;
        self.config = config;
        self.manifest.write(&self.path)
    }

    /// As [`Self::extend`], by `overrides` of which only `total_steps=N` is allowed.
    #[doc(hidden)]
    pub fn extend_by(&mut self, overrides: &[String]) -> Result<(), RunError> {
        let is_total = |text: &&String| {
            text.split('=').next().is_some_and(|key| key.trim().eq_ignore_ascii_case("total_steps"))
        };
        if let Some(other) = overrides.iter().find(|text| !is_total(text)) {
            let problem = "only `total_steps` can change in a run; for other settings, use `train \
                           --init-from`";
            return Err(
                ConfigError { place: format!("--set {other}"), problem: problem.into() }.into()
            );
        }
        let Some(last) = overrides.last() else { return Ok(()) };
        self.extend(self.config.with(&[last])?.settings.total_steps)
    }
}
