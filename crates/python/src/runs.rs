//! Configs, runs, sweeps and the command line. All of them release the GIL.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use keyfold::array::{Device, Key, device_name};
use keyfold::envs::VecEnv;
use keyfold::rl::TrainError;
use keyfold::{PlayOptions, PolicyChoice, Run, RunOptions};
use pyo3::prelude::*;

use crate::errors::{RunError, config_error, located_error, run_error, value_error};
use crate::package::Package;
use crate::policy::Policy;
use crate::watching::Relay;

/// The fields of [`PlayOptions`]. The first is whether to play the best policy.
type Play = (bool, Option<bool>, u64, Vec<String>, Option<String>);
/// Any summary as JSON and as text, and the step if the run was stopped.
pub type Outcome = (Option<(String, String)>, Option<u64>);

/// What configs can name, with Python's environments from a source.
#[pyclass(frozen, module = "keyfold._native")]
pub struct Registry(pub keyfold::Registry);

#[pyclass(frozen, module = "keyfold._native")]
pub struct Config(keyfold::Config);

#[pymethods]
impl Registry {
    #[new]
    fn new(source: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(keyfold::Registry::new().with_python(Arc::new(Package::new(source)?))))
    }

    /// Reads the config of a new run from a file or a preset.
    fn load(&self, path: PathBuf, overrides: Vec<String>) -> PyResult<Config> {
        let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
        for_new_run(self.0.load(path, &overrides))
    }

    fn parse(&self, yaml: &str, overrides: Vec<String>) -> PyResult<Config> {
        let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
        for_new_run(self.0.parse_with(yaml, &overrides))
    }

    /// Does `work`, which is JSON, unless `watcher` stops it.
    fn work(
        &self,
        folder: PathBuf,
        work: &str,
        device: Option<&str>,
        threads: usize,
        watcher: Bound<'_, PyAny>,
    ) -> PyResult<Outcome> {
        let work = serde_json::from_str(work).map_err(value_error)?;
        let device = device.map(usable).transpose()?;
        let done = Relay::during(watcher, |relay| {
            let mut run = Run::open(&self.0, folder)?;
            device.into_iter().for_each(|device| run.move_to(device));
            match run.work(work, threads, relay) {
                Err(keyfold::RunError::Stopped(steps)) => Ok((run.result()?, Some(steps))),
                done => Ok((done?, None)),
            }
        });
        let (summary, stopped) = done?.unwrap_or_else(|steps| (None, Some(steps)));
        Ok((summary.map(|it| (serde_json::json!(it).to_string(), it.to_string())), stopped))
    }

    /// The JSON of `keyfold eval`, or `null` if it is interrupted.
    fn score(
        &self,
        folder: PathBuf,
        episodes: usize,
        play: Play,
        watcher: Bound<'_, PyAny>,
    ) -> PyResult<String> {
        let options = play_options(play)?;
        let score = Relay::during(watcher, |relay| {
            Run::open(&self.0, folder)?.score(episodes, &options, relay)
        })?;
        Ok(serde_json::json!(score.ok()).to_string())
    }

    fn render(
        &self,
        folder: PathBuf,
        out: PathBuf,
        steps: usize,
        play: Play,
        watcher: Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let options = play_options(play)?;
        Relay::during(watcher, |relay| {
            Run::open(&self.0, folder)?.render(&out, steps, &options, relay)
        })
        .map(drop)
    }

    /// `episodes` holds the number of episodes, and the share of them that are random.
    fn record(
        &self,
        folder: PathBuf,
        out: PathBuf,
        episodes: (usize, f64),
        play: Play,
        watcher: Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let options = play_options(play)?;
        Relay::during(watcher, |relay| {
            Run::open(&self.0, folder)?.record(&out, episodes, &options, relay)
        })
        .map(drop)
    }

    /// As `keyfold resume --set`, without the training.
    fn extend(&self, py: Python<'_>, folder: PathBuf, overrides: Vec<String>) -> PyResult<()> {
        py.detach(|| Run::open(&self.0, folder)?.extend_by(&overrides)).map_err(run_error)
    }

    /// The config of a run, as it is after any extension.
    fn config_of(&self, folder: PathBuf) -> PyResult<Config> {
        Ok(Config(Run::open(&self.0, folder).map_err(run_error)?.config().clone()))
    }

    /// A run's policy, in its environment's terms.
    fn policy_of(&self, folder: PathBuf, best: bool, agent: Option<&str>) -> PyResult<Policy> {
        let run = Run::open(&self.0, folder).map_err(run_error)?;
        let mut policy = run.policy_of(choice(best), agent).map_err(run_error)?;
        let config = run.config();
        // An old policy file has no interface, and only the environment can supply it.
        let env = config.get("env").unwrap_or_default();
        let is_from_family =
            env.as_str().is_some_and(|env| env.contains(':') && !env.starts_with("c:"));
        if policy.interface.is_none()
            && (is_from_family || config.get("frame_stack") != Some(1.into()))
        {
            let envs = VecEnv::new(&config.env_factory(), 1, Key::new(0));
            policy.interface = envs
                .map_err(|error| run_error(TrainError::from(error).into()))?
                .interface()
                .cloned();
        }
        Ok(Policy(policy))
    }

    /// Marks the run in `folder` as failed, since its environment crashed its worker.
    fn record_crash(&self, folder: PathBuf, cause: &str) -> PyResult<()> {
        Run::open(&self.0, folder).and_then(|mut run| run.record_crash(cause)).map_err(run_error)
    }

    /// Makes the remaining seeds of the run in `folder`, if a kill interrupted their creation.
    fn create_unmade(&self, folder: PathBuf) -> PyResult<()> {
        Run::open(&self.0, folder).and_then(|run| run.create_unmade()).map(drop).map_err(run_error)
    }

    /// The JSON of `keyfold sweep`. `source` has the fields of a [`keyfold::SweepSource`]. `train` gets
    /// a list of folders, each with the steps to reach.
    fn sweep(
        &self,
        py: Python<'_>,
        source: (PathBuf, Option<String>, Vec<String>),
        folder: Option<PathBuf>,
        describe: Py<PyAny>,
        train: Py<PyAny>,
    ) -> PyResult<String> {
        let (file, text, overrides) = source;
        let source = keyfold::SweepSource { file, text, overrides };
        let describe = || Ok(Python::attach(|py| describe.call0(py)?.extract(py))?);
        let train = |due| Ok(Python::attach(|py| train.call1(py, (due,)).map(drop))?);
        let result = py.detach(|| keyfold::sweep_from(&self.0, &source, folder, describe, train));
        result.map(|json| json.to_string()).map_err(|error| match error.downcast::<PyErr>() {
            Ok(raised) => *raised,
            Err(error) if error.is::<keyfold::ConfigError>() => config_error(error),
            Err(error) => match error.downcast() {
                Ok(error) => run_error(*error),
                Err(error) => RunError::new_err(error.to_string()),
            },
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

    /// The policy that a run of the config would start with.
    fn first_policy(&self) -> PyResult<Policy> {
        Ok(Policy(self.0.trainer(1).map_err(|error| run_error(error.into()))?.policy()))
    }

    /// Refuses a config whose runs cannot be stacked.
    fn check_stackable(&self) -> PyResult<()> {
        self.0.check_compiled("stack").map_err(located_error)
    }

    /// The JSON of `keyfold check`.
    fn check_env(&self, py: Python<'_>, steps: u64) -> PyResult<String> {
        let report = py.detach(|| self.0.check_env(steps));
        report
            .map(|it| serde_json::json!(it).to_string())
            .map_err(|it| RunError::new_err(it.to_string()))
    }

    /// Makes a run's folder in `out` for each seed. Each folder comes with the notes about its start.
    fn create(
        &self,
        out: PathBuf,
        seeds: Vec<u64>,
        label: Option<String>,
        init_from: Option<PathBuf>,
        environment: BTreeMap<String, String>,
    ) -> PyResult<Vec<(PathBuf, Vec<String>)>> {
        let mut options = RunOptions::default();
        options.label = label;
        options.init_from = init_from;
        options.environment = environment;
        let runs = Run::create_seeds(&self.0, &out, &seeds, &options).map_err(run_error)?;
        Ok(runs.into_iter().map(|mut run| (run.path().to_owned(), run.take_notes())).collect())
    }
}

fn for_new_run(config: Result<keyfold::Config, keyfold::ConfigError>) -> PyResult<Config> {
    config.and_then(|config| config.for_new_run()).map(Config).map_err(located_error)
}

fn choice(best: bool) -> PolicyChoice {
    if best { PolicyChoice::Best } else { PolicyChoice::Latest }
}

fn play_options((best, is_sampled, seed, overrides, device): Play) -> PyResult<PlayOptions> {
    let device = device.as_deref().map(usable).transpose()?.unwrap_or_default();
    Ok(PlayOptions { policy: choice(best), is_sampled, seed, overrides, device })
}

/// The JSON of `keyfold report`.
#[pyfunction]
pub fn report(
    py: Python<'_>,
    folders: Vec<(Option<String>, PathBuf)>,
    metric: Option<String>,
    goal: Option<&str>,
    scales: Vec<(String, f64, f64)>,
    out: Option<PathBuf>,
    figure: &str,
) -> PyResult<String> {
    let figure = serde_json::from_str(figure)
        .map_err(|error| value_error(format!("in `figure`, {error}")))?;
    let scales = scales.into_iter().map(|(env, low, high)| (env, low..high)).collect();
    let goal = serde_json::from_value(goal.into());
    let goal = goal.map_err(|_| value_error("`goal` must be \"max\" or \"min\""))?;
    let report =
        py.detach(|| keyfold::report(folders, metric, goal, scales, out.as_deref(), &figure));
    report.map(|json| json.to_string()).map_err(run_error)
}

/// A config's JSON, from the JSON of a model's keywords in Stable-Baselines3.
#[pyfunction]
pub fn translate_sb3(algorithm: &str, keywords: &str) -> PyResult<String> {
    let config = keyfold::translate_sb3(algorithm, keywords);
    config.map(|json| json.to_string()).map_err(|error| config_error(error.problem))
}

/// Ends this process once its parent has, whatever its other threads are doing.
#[pyfunction]
pub fn exit_with_parent() {
    #[cfg(unix)]
    {
        use std::os::unix::process::parent_id;
        let parent = parent_id();
        std::thread::spawn(move || {
            while parent_id() == parent {
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            std::process::exit(1);
        });
    }
}

/// The number of cores. Unlike Python's count, it respects a container's limits.
#[pyfunction]
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn usable(name: &str) -> PyResult<Device> {
    let device = name.parse().map_err(config_error)?;
    device_name(device).map(|_| device).map_err(config_error)
}

#[pyfunction]
pub fn check_device(name: Option<&str>) -> PyResult<()> {
    name.map(usable).transpose().map(drop)
}

/// How the run in `folder` ended, as JSON.
#[pyfunction]
pub fn end_of(folder: PathBuf) -> PyResult<String> {
    Ok(serde_json::json!(keyfold::End::of_run(&folder).map_err(run_error)?).to_string())
}

#[pyfunction]
pub fn next_folder(config: PathBuf) -> PyResult<PathBuf> {
    Run::next_folder(config).map_err(run_error)
}
