//! Telling Python and the terminal how a run goes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use keyfold::rl::agents::PolicyGroup;
use keyfold::{Progress, View, Watcher, cli};
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use crate::errors::value_error;
use crate::errors::{RunError, checked, run_error};
use crate::policy::Policy;

/// Python hears of a run at least this often.
const PATIENCE: Duration = Duration::from_millis(100);

/// Passes a run's progress to a `Watcher` of `keyfold/_progress.py`. Python also handles any signal
/// then.
pub struct Relay {
    watcher: Py<PyAny>,
    /// Whether the watcher is told of every iteration, however long the GIL takes to get.
    is_eager: bool,
    heard: Instant,
    is_interrupted: bool,
    raised: Option<PyErr>,
}

impl Relay {
    pub fn new(watcher: Bound<'_, PyAny>) -> PyResult<Self> {
        let is_eager = watcher.getattr("hears_all")?.extract()?;
        let heard = Instant::now();
        Ok(Self { watcher: watcher.unbind(), is_eager, heard, is_interrupted: false, raised: None })
    }

    /// Does `work` without the GIL. If the work is stopped, the inner error is the step.
    pub fn during<R: Send>(
        watcher: Bound<'_, PyAny>,
        work: impl FnOnce(&mut Self) -> Result<R, keyfold::RunError> + Send,
    ) -> PyResult<Result<R, u64>> {
        let py = watcher.py();
        let mut relay = Self::new(watcher)?;
        let done = py.detach(|| checked(|| work(&mut relay)));
        relay.close(done.map_err(|panic| RunError::new_err(panic.value(py).to_string()))?)
    }

    /// The `result` of the watched work as Python gets it. The watcher's own exception comes first.
    pub fn close<R>(self, result: Result<R, keyfold::RunError>) -> PyResult<Result<R, u64>> {
        match (self.raised, result) {
            (Some(raised), _) => Err(raised),
            (None, Err(keyfold::RunError::Stopped(steps))) => Ok(Err(steps)),
            (None, result) => result.map(Ok).map_err(run_error),
        }
    }

    /// Calls `function` with the watcher, even if the run is interrupted. An exception interrupts it.
    pub fn call(&mut self, function: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<()>) {
        let called = Python::attach(|py| function(self.watcher.bind(py)));
        self.raised = self.raised.take().or(called.err());
        self.is_interrupted |= self.raised.is_some();
    }

    /// An exception interrupts the run, and is raised once that is saved.
    fn ask<R: Default>(&mut self, question: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>) -> R {
        if self.is_interrupted {
            return R::default();
        }
        let answer = Python::attach(|py| {
            let watcher = self.watcher.bind(py);
            Ok((question(watcher)?, watcher.call_method0("is_interrupted")?.is_truthy()?))
        });
        self.heard = Instant::now();
        let (answer, is_interrupted) = answer.unwrap_or_else(|raised| {
            self.raised = Some(raised);
            (R::default(), true)
        });
        self.is_interrupted = is_interrupted;
        answer
    }

    fn tell(&mut self, progress: Progress, mut run: Option<&mut View>) -> ControlFlow<()> {
        let Progress { steps, planned_steps, recent_return, .. } = progress;
        let mut answer: (bool, BTreeMap<String, f64>) = Default::default();
        if run.is_some() || self.heard.elapsed() > PATIENCE {
            answer = self.ask(|watcher| {
                let view = |run: &View| {
                    let (first, team) = (run.policy(), run.team());
                    let policy =
                        PyCFunction::new_closure(watcher.py(), None, None, move |arguments, _| {
                            let (agent,): (Option<String>,) = arguments.extract()?;
                            let groups = team.as_ref().map_or(&[][..], |team| &team.groups);
                            let position = PolicyGroup::choose(groups, agent.as_deref())
                                .map_err(value_error)?;
                            PyResult::Ok(Policy(
                                team.as_ref()
                                    .map_or(&first, |team| &team.policies[position])
                                    .clone(),
                            ))
                        })?;
                    PyResult::Ok((run.metrics(), run.is_evaluated(), policy))
                };
                let view = run.as_deref().map(view).transpose()?;
                watcher
                    .call_method1("watch", ((steps, planned_steps, recent_return), view))?
                    .extract()
            });
        }
        let (stops, logged) = answer;
        if let Some(run) = &mut run {
            logged.iter().for_each(|(name, value)| run.log(name, *value));
        }
        if stops || self.is_interrupted {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

impl Watcher for Relay {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self.tell(progress, None)
    }

    fn watch(&mut self, run: &mut View) -> ControlFlow<()> {
        self.tell(run.progress(), self.is_eager.then_some(run))
    }

    fn is_interrupted(&mut self) -> bool {
        self.ask(|_| Ok(()));
        self.is_interrupted
    }

    fn note(&mut self, text: &str) {
        self.call(|watcher| watcher.call_method1("note", (text,)).map(drop));
    }
}

#[pyclass(frozen, module = "keyfold._native")]
pub struct Bar(cli::Bar);

#[pyclass(module = "keyfold._native")]
pub struct Lane(cli::Lane);

#[pymethods]
impl Bar {
    #[new]
    fn new(total_steps: u64) -> Self {
        Self(cli::Bar::new(total_steps))
    }

    fn lane(&self, name: String) -> Lane {
        Lane(self.0.lane(name))
    }

    /// The bar is locked meanwhile, so whoever waits for it lets go of the GIL.
    fn around(&self, py: Python<'_>, print: Py<PyAny>) -> PyResult<()> {
        py.detach(|| self.0.around(|| Python::attach(|py| print.call0(py).map(drop))))
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }
}

#[pymethods]
impl Lane {
    fn show(
        &mut self,
        py: Python<'_>,
        steps: u64,
        planned_steps: u64,
        recent_return: Option<f64>,
    ) -> Option<String> {
        py.detach(|| self.0.show(Progress::new(steps, planned_steps, recent_return)))
    }
}
