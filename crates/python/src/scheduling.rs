//! Work on several runs at once, by the scheduler that the command line uses.

use std::path::PathBuf;

use keyfold::{Assignment, Run, Share, Supervisor, Watcher, Work, WorkResult};
use pyo3::prelude::*;

use crate::errors::{checked, run_error, value_error};
use crate::runs::{Outcome, Registry, usable};
use crate::watching::Relay;

/// The work on one run, as `Task` in `keyfold/_spread.py` describes it.
#[derive(FromPyObject)]
pub struct Task<'py> {
    registry: Bound<'py, Registry>,
    folder: PathBuf,
    work: String,
    watcher: Bound<'py, PyAny>,
    in_worker: Option<Py<PyAny>>,
}

/// Does all `tasks`, and gives the exception of each that has one. `note` hears of the plan.
#[pyfunction]
pub fn schedule(
    py: Python<'_>,
    tasks: Vec<Task<'_>>,
    device: Option<&str>,
    threads: usize,
    stack: Option<usize>,
    note: Py<PyAny>,
) -> PyResult<Vec<Option<PyErr>>> {
    let device = device.map(usable).transpose()?;
    let open = |task: &Task| {
        let mut run = Run::open(&task.registry.get().0, &task.folder).map_err(run_error)?;
        device.into_iter().for_each(|device| run.move_to(device));
        Ok(run)
    };
    let mut runs: Vec<Run> = tasks.iter().map(open).collect::<PyResult<_>>()?;
    let mut assignments = Vec::new();
    for (run, Task { work, watcher, in_worker, .. }) in runs.iter_mut().zip(tasks) {
        let work = serde_json::from_str(&work).map_err(value_error)?;
        assignments.push(Assignment::new(
            run,
            work,
            Attendant { relay: Relay::new(watcher)?, in_worker },
        ));
    }
    let note = |text: String| {
        Python::attach(|py| {
            note.call1(py, (text,)).map_err(|error| error.write_unraisable(py, None)).ok()
        });
    };
    let ended = py.detach(|| checked(|| keyfold::schedule(assignments, threads, stack, note)))?;
    let exception =
        |(attendant, result): (Attendant, WorkResult)| attendant.relay.close(result).err();
    Ok(ended.into_iter().map(exception).collect())
}

struct Attendant {
    relay: Relay,
    /// If the run has a process of its own, a function from its threads to its outcome.
    in_worker: Option<Py<PyAny>>,
}

impl Supervisor for Attendant {
    fn watcher(&mut self) -> &mut dyn Watcher {
        &mut self.relay
    }

    fn work_alone(&mut self, run: &mut Run, work: Work, share: Share) -> WorkResult {
        let Some(in_worker) = &self.in_worker else {
            return run.work(work, share.threads, &mut self.relay);
        };
        self.relay.call(|watcher| {
            let py = watcher.py();
            let (summary, _): Outcome = in_worker.call1(py, (share.threads,))?.extract(py)?;
            summary.map(|(_, text)| watcher.call_method1("conclude", (text,))).transpose().map(drop)
        });
        Ok(None)
    }

    fn conclude(&mut self, run: &Run, result: &WorkResult) {
        // A run that its callback has stopped early has a summary too.
        let summary = match result {
            Err(keyfold::RunError::Stopped(_)) => run.result().ok().flatten(),
            result => result.as_ref().ok().cloned().flatten(),
        };
        if let Some(summary) = summary {
            self.relay
                .call(|watcher| watcher.call_method1("conclude", (summary.to_string(),)).map(drop));
        }
    }
}
