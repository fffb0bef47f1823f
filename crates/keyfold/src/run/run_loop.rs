//! What a job asks of a run that is being trained or reproduced.

use std::ops::ControlFlow;

use keyfold_rl::{TrainError, Trainer};

use super::checkpoints::Checkpoint;
use super::manifest::Outcome;
use super::{Ending, RunError, Watcher};

/// What a run does around each of its iterations.
pub(super) trait RunLoop {
    fn trainer(&mut self) -> &mut Trainer;

    /// Does what is due before the next iteration, or ends the run.
    fn before_step(self: Box<Self>, watcher: &mut dyn Watcher) -> Result<Next, RunError>;

    fn after_step(
        &mut self,
        stepped: Result<(), TrainError>,
        watcher: &mut dyn Watcher,
    ) -> Result<(), Failure>;
}

/// How the run has ended, or else the run that is ready for an iteration.
pub(super) type Next = ControlFlow<(Ending, Outcome), Box<dyn RunLoop>>;

/// An error that has ended a run, with what can still be saved if an environment caused it.
pub(super) struct Failure {
    pub error: RunError,
    /// The end of the last complete iteration, if that is not saved and can be reached again exactly.
    pub repeatable_steps: Option<u64>,
    /// The agent as it was at the failure. A run continues from this with new episodes.
    pub inexact_checkpoint: Option<Box<Checkpoint>>,
}

impl<E: Into<RunError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { error: error.into(), repeatable_steps: None, inexact_checkpoint: None }
    }
}
