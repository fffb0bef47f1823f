//! What the library asks of Python.

use std::path::Path;
use std::sync::Arc;

use keyfold::array::{Array, Device};
use keyfold::envs::{ArrayEnvs, EnvFactory, Frame, Interface, Recording, Space};
use keyfold::rl::nn::Architecture;
use keyfold::rl::ppo::Terms;
use keyfold::rl::{Episodes, Fault, Metrics, PpoConfig};
use keyfold::{Progress, RunError, Summary, Watcher, Work, export};
use pyo3::prelude::*;
use serde_json::Value as Json;

use crate::array_envs::TracedEnv;
use crate::arrays::view;
use crate::errors::value_error;
use crate::python_envs::{call, factory};
use crate::runs::Outcome;
use crate::{datasets, loss, networks};

pub struct Package {
    /// A `Source` of `keyfold/_source.py`.
    source: Arc<Py<PyAny>>,
    has_eval_env: bool,
    has_loss: bool,
    checks_env: bool,
}

impl Package {
    pub fn new(source: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self {
            has_eval_env: !source.getattr("eval_env")?.is_none(),
            has_loss: !source.getattr("loss")?.is_none(),
            checks_env: source.getattr("checks_env")?.extract()?,
            source: source.unbind().into(),
        })
    }
}

/// What `Background.poll` of `keyfold/_workers.py` gives: any progress, notes, and any outcome.
type Polled = (Option<(u64, u64, Option<f64>)>, Vec<String>, Option<Outcome>);

impl keyfold::Python for Package {
    fn environments(&self, settings: &Json) -> EnvFactory {
        factory(self.source.clone(), settings.to_string())
    }

    fn has_eval_env(&self) -> bool {
        self.has_eval_env
    }

    fn array_envs(&self, settings: &Json) -> Result<ArrayEnvs, Fault> {
        call(&self.source, |source| {
            let traced = source.call_method1("traced_env", (settings.to_string(),))?;
            Ok(traced.cast::<TracedEnv>()?.get().0.clone())
        })
    }

    fn checks_array_env(&self) -> bool {
        self.checks_env
    }

    fn network(
        &self,
        settings: &Json,
        critic_hidden: Option<Vec<usize>>,
    ) -> Result<Architecture, Fault> {
        networks::architecture(&self.source, settings, critic_hidden)
    }

    fn has_loss(&self) -> bool {
        self.has_loss
    }

    fn loss(&self, terms: Terms, config: &PpoConfig) -> Result<(Array, Metrics), Fault> {
        call(&self.source, |source| loss::loss(&source.getattr("loss")?, terms, config))
    }

    fn delegate(
        &self,
        folder: &Path,
        work: Work,
        (device, threads): (Option<Device>, usize),
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Summary>, RunError> {
        let job =
            (folder, serde_json::json!(work).to_string(), device.map(|it| it.to_string()), threads);
        let failure =
            |error: PyErr| RunError::Other(Python::attach(|py| error.value(py).to_string()));
        let worker = Python::attach(|py| {
            let kind = py.import("keyfold._workers")?.getattr("Background")?;
            kind.call1((self.source.bind(py), job)).map(Bound::unbind)
        });
        let worker = worker.map_err(failure)?;
        loop {
            let is_interrupted = watcher.is_interrupted();
            let polled = Python::attach(|py| {
                worker.call_method1(py, "poll", (is_interrupted,))?.extract(py)
            });
            let (progress, notes, outcome): Polled = polled.map_err(failure)?;
            notes.iter().for_each(|note| watcher.note(note));
            if let Some((steps, planned_steps, recent_return)) = progress {
                _ = watcher.progress(Progress::new(steps, planned_steps, recent_return));
            }
            match outcome {
                None => {}
                Some((_, Some(steps))) => return Err(RunError::Stopped(steps)),
                Some((summary, None)) => {
                    let summary = summary.map(|(json, _)| serde_json::from_str(&json)).transpose();
                    return summary.map_err(|error| RunError::Other(error.to_string()));
                }
            }
        }
    }

    fn read_dataset(
        &self,
        folder: &Path,
        interface: &Interface,
        spaces: [&Space; 2],
    ) -> Result<Episodes, Fault> {
        datasets::read(&self.source, folder, interface, spaces)
    }

    fn write_dataset(
        &self,
        folder: &Path,
        interface: &Interface,
        spaces: [&Space; 2],
        about: &Json,
    ) -> Result<Box<dyn Fn(Recording) -> Result<(), Fault> + Send + Sync>, Fault> {
        Ok(Box::new(datasets::write(&self.source, folder, interface, spaces, about)?))
    }

    fn to_mp4(&self, frames: &[Frame]) -> Result<Vec<u8>, Fault> {
        call(&self.source, |source| {
            let py = source.py();
            let pictures: PyResult<Vec<_>> = frames.iter().map(|frame| pixels(py, frame)).collect();
            let seconds = frames.last().map_or(1.0, |frame| frame.seconds);
            py.import("keyfold._video")?.call_method1("to_mp4", (pictures?, seconds))?.extract()
        })
    }
}

/// `uint8[height, width, 3]`.
pub fn pixels<'py>(py: Python<'py>, frame: &Frame) -> PyResult<Bound<'py, PyAny>> {
    let rgb = export::to_pixels(frame).map_err(value_error)?;
    view(py, Array::from_slice(&rgb, [frame.height.into(), frame.width.into(), 3]))
}
