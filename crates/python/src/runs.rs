//! Configs, runs, sweeps and the command line. All of them let go of the GIL.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold::array::{Device, device_name};
use keyfold::{PolicyChoice, Progress, Run, RunOptions, Watcher};
use pyo3::prelude::*;

use crate::errors::{RunError, checked, config_error, run_error};
use crate::foreign;

/// What configs can name, with Python's environments from a source.
#[pyclass(frozen, module = "keyfold._native")]
pub struct Registry(keyfold::Registry);

#[pyclass(frozen, module = "keyfold._native")]
pub struct Config(keyfold::Config);

#[pymethods]
impl Registry {
    #[new]
    fn new(source: Py<PyAny>) -> Self {
        let source = Arc::new(source);
        Self(["gymnasium", "python"].into_iter().fold(
            keyfold::Registry::new(),
            |registry, prefix| {
                let source = source.clone();
                registry.env_family(prefix, move |name, options| {
                    let options = serde_json::Value::from(options.clone()).to_string();
                    foreign::factory(source.clone(), format!("{prefix}:{name}"), options)
                })
            },
        ))
    }

    /// For new runs, from a file or a preset.
    fn load(&self, path: PathBuf, overrides: Vec<String>) -> PyResult<Config> {
        let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
        self.0
            .load(path, &overrides)
            .and_then(|config| config.for_new_run())
            .map(Config)
            .map_err(config_error)
    }

    fn parse(&self, yaml: &str, overrides: Vec<String>) -> PyResult<Config> {
        let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
        self.0
            .parse_with(yaml, &overrides)
            .and_then(|config| config.for_new_run())
            .map(Config)
            .map_err(config_error)
    }

    /// Trains a run to its end, or as a sweep's trial to `until`, unless `watcher` stops it.
    fn train(
        &self,
        py: Python<'_>,
        folder: PathBuf,
        until: Option<u64>,
        device: Option<&str>,
        threads: usize,
        watcher: Py<PyAny>,
    ) -> PyResult<()> {
        let device = device.map(usable).transpose()?;
        let is_eager = watcher.getattr(py, "hears_all")?.extract(py)?;
        let mut relay =
            Relay { watcher, is_eager, heard: Instant::now(), is_interrupted: false, raised: None };
        let train = || {
            let mut run = Run::open(&self.0, folder)?;
            device.into_iter().for_each(|device| run.move_to(device));
            match until {
                Some(steps) => run.train_trial(steps, threads, &mut relay),
                None => run.train(threads, &mut relay).map(drop),
            }
        };
        let trained = py.detach(|| checked(train));
        match (
            relay.raised,
            trained.map_err(|panic| RunError::new_err(panic.value(py).to_string()))?,
        ) {
            (Some(raised), _) => Err(raised),
            (None, Err(keyfold::RunError::Stopped(_))) => Ok(()),
            (None, trained) => trained.map_err(run_error),
        }
    }

    /// As `keyfold resume --set`, without the training.
    fn extend(&self, py: Python<'_>, folder: PathBuf, overrides: Vec<String>) -> PyResult<()> {
        py.detach(|| Run::open(&self.0, folder)?.extend_by(&overrides)).map_err(run_error)
    }

    /// The config of a run, as it is after any extension.
    fn config_of(&self, folder: PathBuf) -> PyResult<Config> {
        Ok(Config(Run::open(&self.0, folder).map_err(run_error)?.config().clone()))
    }

    /// The file of a run's policy, once it is known to be the run's own.
    fn policy_of(&self, folder: PathBuf, best: bool) -> PyResult<PathBuf> {
        let which = if best { PolicyChoice::Best } else { PolicyChoice::Latest };
        Run::open(&self.0, folder).and_then(|run| run.policy_file(which)).map_err(run_error)
    }

    /// Makes the runs that were to follow the one in `folder`, if a kill came between.
    fn create_unmade(&self, folder: PathBuf) -> PyResult<()> {
        Run::open(&self.0, folder).and_then(|run| run.create_unmade()).map(drop).map_err(run_error)
    }

    /// The JSON of `keyfold sweep`. `train` gets a list of folders, each with the steps to reach.
    fn sweep(
        &self,
        py: Python<'_>,
        file: PathBuf,
        folder: PathBuf,
        train: Py<PyAny>,
    ) -> PyResult<String> {
        let train = |due| Ok(Python::attach(|py| train.call1(py, (due,)).map(drop))?);
        let result = py.detach(|| keyfold::sweep(&self.0, file, folder, train));
        result.map(|json| json.to_string()).map_err(|error| match error.downcast::<PyErr>() {
            Ok(raised) => *raised,
            Err(error) if error.is::<keyfold::ConfigError>() => config_error(error),
            Err(error) => RunError::new_err(error.to_string()),
        })
    }

    fn main(&self, py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| keyfold::cli::main_with(&self.0, arguments))
    }
}

#[pymethods]
impl Config {
    fn to_json(&self) -> String {
        self.0.to_json().to_string()
    }

    /// Makes a run's folder in `out` for each seed.
    fn create(
        &self,
        out: PathBuf,
        seeds: Vec<u64>,
        label: Option<String>,
        init_from: Option<PathBuf>,
    ) -> PyResult<Vec<PathBuf>> {
        let mut options = RunOptions::default();
        (options.label, options.init_from) = (label, init_from);
        let runs = Run::create_seeds(&self.0, &out, &seeds, &options).map_err(run_error)?;
        Ok(runs.iter().map(|run| run.path().to_owned()).collect())
    }
}

fn usable(name: &str) -> PyResult<Device> {
    let device = name.parse().map_err(config_error)?;
    device_name(device).map(|_| device).map_err(config_error)
}

#[pyfunction]
pub fn check_device(name: Option<&str>) -> PyResult<()> {
    name.map(usable).transpose().map(drop)
}

/// As JSON.
#[pyfunction]
pub fn end_of(folder: PathBuf) -> PyResult<String> {
    Ok(serde_json::json!(keyfold::End::of_run(&folder).map_err(run_error)?).to_string())
}

#[pyfunction]
pub fn next_folder(config: PathBuf) -> PyResult<PathBuf> {
    Run::next_folder(config).map_err(run_error)
}

#[pyfunction]
pub fn set_program(path: PathBuf) {
    keyfold::set_program(path);
}

/// Passes a run's news to Python, which also handles any signal then.
struct Relay {
    watcher: Py<PyAny>,
    /// Whether it is told of every iteration, however long the GIL takes to get.
    is_eager: bool,
    heard: Instant,
    is_interrupted: bool,
    raised: Option<PyErr>,
}

/// Python hears of a run at least this often.
const PATIENCE: Duration = Duration::from_millis(100);

impl Relay {
    /// An exception interrupts the run, and is raised once that is saved.
    fn ask(&mut self, question: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<bool>) -> bool {
        let answer = Python::attach(|py| {
            let watcher = self.watcher.bind(py);
            let answer = question(watcher)?;
            Ok((answer, watcher.call_method0("is_interrupted")?.is_truthy()?))
        });
        self.heard = Instant::now();
        let (answer, is_interrupted) = answer.unwrap_or_else(|raised| {
            self.raised = Some(raised);
            (true, true)
        });
        self.is_interrupted = is_interrupted;
        answer
    }
}

impl Watcher for Relay {
    fn progress(
        &mut self,
        Progress { steps, planned_steps, recent_return, .. }: Progress,
    ) -> ControlFlow<()> {
        let news = (steps, planned_steps, recent_return);
        let stops = self.raised.is_none()
            && (self.is_eager || self.heard.elapsed() > PATIENCE)
            && self.ask(|watcher| watcher.call_method1("progress", news)?.is_truthy());
        match stops || self.is_interrupted || self.raised.is_some() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    fn is_interrupted(&mut self) -> bool {
        if self.raised.is_none() && !self.is_interrupted {
            self.ask(|_| Ok(false));
        }
        self.is_interrupted || self.raised.is_some()
    }

    fn note(&mut self, text: &str) {
        let told = Python::attach(|py| self.watcher.call_method1(py, "note", (text,)));
        self.raised = self.raised.take().or(told.err());
    }
}
