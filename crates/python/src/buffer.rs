//! Replay buffers of records that are dictionaries.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use keyfold::array::random::Replacement;
use keyfold::array::{Array, DType};
use keyfold::rl::replay::{self, RawField, ReplayConfig, ReplayError, SequenceConfig, WeightScale};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::{PyDict, PyString};
use smallvec::SmallVec;

use crate::arrays::{Given, view};
use crate::errors::{file_error, replay_error, value_error};
use crate::keys::Key;

type Record = BTreeMap<String, Array>;

/// A replay buffer, which stores the latest records and samples batches of them. Threads that share
/// a buffer use it one at a time.
#[pyclass(frozen, module = "keyfold")]
pub struct ReplayBuffer {
    buffer: Mutex<replay::ReplayBuffer<Record>>,
    /// The fields, in the record's order.
    columns: Vec<(String, Py<PyString>, DType)>,
    /// If records are nested, this is a record with the fields' names in their places.
    outline: Option<Py<PyAny>>,
}

/// A batch, as read-only arrays.
#[pyclass(frozen, module = "keyfold")]
pub struct Sample {
    /// Each field, as `[B, ...]`, or `[B, length, ...]` for trajectories.
    #[pyo3(get)]
    batch: Py<PyAny>,
    /// `None` if the buffer has no `gamma`.
    discounts: Option<Py<PyAny>>,
    /// `[B]`: the importance weights.
    #[pyo3(get)]
    weights: Py<PyAny>,
    /// The handles of the sampled records, to pass to `update_priorities`.
    #[pyo3(get)]
    handles: Py<Handles>,
}

#[pymethods]
impl Sample {
    /// `[B]`: 0 where the episode terminated, and otherwise `gamma ** steps`. Reading it raises
    /// `ValueError` if the buffer was given neither `gamma` nor `n_step`.
    #[getter]
    fn discounts(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.discounts.as_ref().map(|discounts| discounts.clone_ref(py)).ok_or_else(|| {
            value_error(
                "the sample has no `discounts`, because its buffer was given no discount; pass \
                 `gamma` to `ReplayBuffer`, as in `ReplayBuffer(capacity, example, gamma=0.99)`",
            )
        })
    }
}

/// What `sample_sequences` returns: a batch of `B` windows to learn from, and `S` sequences of
/// steps. Each window lies inside one of the sequences.
#[pyclass(frozen, get_all, module = "keyfold")]
pub struct Sequences {
    /// The windows to learn from.
    windows: Py<Sample>,
    /// Each field as `[T, S, ...]`, in time order. A short sequence repeats its last step.
    steps: Py<PyAny>,
    /// `[B]`: the index of each window's first step in `steps`, once the first two axes of `steps`
    /// are flattened. That index is `time * S + sequence`.
    firsts: Py<PyAny>,
    /// `[B]`: where each window's last step is.
    lasts: Py<PyAny>,
}

/// Identifies the records of a sampled batch, until those records are overwritten in the buffer.
#[pyclass(frozen, module = "keyfold")]
pub struct Handles(Vec<replay::Handle>);

#[pymethods]
impl Handles {
    fn __len__(&self) -> usize {
        self.0.len()
    }
}

fn records(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let module = MODULE.get_or_try_init(py, || py.import("keyfold._records").map(Bound::unbind));
    module.map(|module| module.bind(py))
}

/// A keyword's value, unless it was given though the `switch` that it belongs to is off.
fn option<T>(name: &str, given: Option<T>, default: T, switch: &str, is_on: bool) -> PyResult<T> {
    match given {
        Some(_) if !is_on => Err(value_error(format!(
            "`{name}` has no effect without `{switch}`; give that too, or leave it out"
        ))),
        _ => Ok(given.unwrap_or(default)),
    }
}

impl ReplayBuffer {
    fn sample_of(&self, py: Python<'_>, drawn: replay::Sample<Record>) -> PyResult<Sample> {
        let has_gamma = self.lock(py).gamma().is_some();
        let discounts = has_gamma.then(|| view(py, drawn.discounts)).transpose()?;
        Ok(Sample {
            batch: self.views(py, drawn.batch.into_values())?.unbind(),
            discounts: discounts.map(Bound::unbind),
            weights: view(py, drawn.weights)?.unbind(),
            handles: Py::new(py, Handles(drawn.handles))?,
        })
    }

    fn of(
        example: &Bound<'_, PyDict>,
        build: impl FnOnce(&Record) -> Result<replay::ReplayBuffer<Record>, ReplayError> + Send,
    ) -> PyResult<Self> {
        let py = example.py();
        let outline = records(py)?.call_method1("outline_of", (example,))?;
        let fields: BTreeMap<String, Bound<PyAny>> =
            records(py)?.call_method1("flatten", (&outline, example))?.extract()?;
        let field = |(name, value): (String, _)| {
            Given::new(&name, &value, None)?.copy().map(|field| (name, field))
        };
        let example: Record = fields.into_iter().map(field).collect::<PyResult<_>>()?;
        let column = |(name, field): (&String, &Array)| {
            (name.clone(), PyString::intern(py, name).unbind(), field.dtype())
        };
        let is_flat =
            outline.cast::<PyDict>()?.values().iter().all(|it| it.is_instance_of::<PyString>());
        Ok(Self {
            buffer: py.detach(|| build(&example)).map_err(replay_error)?.into(),
            columns: example.iter().map(column).collect(),
            outline: (!is_flat).then(|| outline.unbind()),
        })
    }

    /// Read-only arrays, nested as the example was.
    fn views<'py>(
        &self,
        py: Python<'py>,
        fields: impl Iterator<Item = Array>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let record = PyDict::new(py);
        for ((_, name, _), field) in self.columns.iter().zip(fields) {
            record.set_item(name, view(py, field)?)?;
        }
        match &self.outline {
            Some(outline) => records(py)?.call_method1("nest", (outline, record)),
            None => Ok(record.into_any()),
        }
    }

    /// Other threads run while this waits. No Python code may run while the guard lives.
    #[inline]
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, replay::ReplayBuffer<Record>> {
        self.buffer.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    #[allow(unsafe_code)]
    fn write<'py>(
        &self,
        fields: Option<&Bound<'py, PyDict>>,
        add: impl FnOnce(&mut replay::ReplayBuffer<Record>, &[RawField]) -> Result<(), ReplayError>,
    ) -> PyResult<()> {
        let flatten = |(outline, fields): (_, &Bound<'py, PyDict>)| {
            let flat = records(fields.py())?.call_method1("flatten", (outline, fields))?;
            PyResult::Ok(flat.cast_into::<PyDict>()?)
        };
        let flat = self.outline.as_ref().zip(fields).map(flatten).transpose()?;
        let fields = flat.as_ref().or(fields);
        let misnamed = || {
            let given = fields.map(|fields| fields.keys().to_string());
            let own = self.columns.iter().map(|it| &it.0);
            let given = given.unwrap_or("[]".into());
            let own = own.collect::<Vec<_>>();
            PyTypeError::new_err(format!("the fields are {given}, but must be {own:?}"))
        };
        let fields =
            fields.filter(|fields| fields.len() == self.columns.len()).ok_or_else(misnamed)?;
        let mut given = SmallVec::<[Given; 8]>::new();
        for (name, key, dtype) in &self.columns {
            given.push(Given::new(
                name,
                &fields.get_item(key)?.ok_or_else(misnamed)?,
                Some(*dtype),
            )?);
        }
        let mut buffer = self.lock(fields.py());
        // SAFETY: from here on this thread keeps the GIL, and adding calls no Python code.
        let raw: SmallVec<[RawField; 8]> = given.iter().map(|it| unsafe { it.field() }).collect();
        add(&mut buffer, &raw).map_err(replay_error)
    }
}

#[pymethods]
impl ReplayBuffer {
    #[new]
    #[pyo3(signature = (
        capacity, example, *, num_envs = 1, n_step = None, gamma = None, trajectories = None,
        sequences = None,
        prioritized = false, alpha = None, beta = None, weight_scale = "batch",
        observations_once = false, frame_stack = None, frame_axis = None, replacement = true,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        capacity: usize,
        example: &Bound<'_, PyDict>,
        num_envs: usize,
        n_step: Option<usize>,
        gamma: Option<f64>,
        trajectories: Option<usize>,
        sequences: Option<[usize; 2]>,
        prioritized: bool,
        alpha: Option<f64>,
        beta: Option<f64>,
        weight_scale: &str,
        observations_once: bool,
        frame_stack: Option<usize>,
        frame_axis: Option<i32>,
        replacement: bool,
    ) -> PyResult<Self> {
        let alpha = option("alpha", alpha, 0.6, "prioritized", prioritized)?;
        let beta = option("beta", beta, 0.4, "prioritized", prioritized)?;
        let weight_scale = match weight_scale {
            "batch" => WeightScale::Batch,
            "buffer" => WeightScale::Buffer,
            other => {
                return Err(value_error(format!(
                    "`weight_scale` is {other:?}, but must be batch or buffer"
                )));
            }
        };
        let replacement = if replacement { Replacement::With } else { Replacement::Without };
        let mut config = ReplayConfig::new(capacity)
            .num_envs(num_envs)
            .weight_scale(weight_scale)
            .replacement(replacement);
        config = match (n_step, gamma) {
            (Some(steps), _) => config.n_step(steps, gamma.unwrap_or(0.99)),
            (None, Some(gamma)) => config.gamma(gamma),
            (None, None) => config,
        };
        config = trajectories.into_iter().fold(config, ReplayConfig::trajectories);
        let sequences = sequences.map(|[burn_in, length]| SequenceConfig::new(burn_in, length));
        config = sequences.into_iter().fold(config, ReplayConfig::sequences);
        config = if prioritized { config.prioritized(alpha, beta) } else { config };
        config = if observations_once { config.observations_once() } else { config };
        let axis = option("frame_axis", frame_axis, 0, "frame_stack", frame_stack.is_some())?;
        config =
            frame_stack.into_iter().fold(config, |config, depth| config.frame_stack(depth, axis));
        Self::of(example, |example| config.build(example))
    }

    /// Loads a buffer that `save` wrote. `example` is a record with the buffer's fields.
    #[staticmethod]
    fn load(path: PathBuf, example: &Bound<'_, PyDict>) -> PyResult<Self> {
        Self::of(example, |example| replay::ReplayBuffer::load(path, example))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let own = this.get();
        let none = own.lock(py).steps(&[]).map_err(replay_error)?;
        let blank = |field: Array| Array::zeros(&field.shape()[1..]).astype(field.dtype());
        let load = this.get_type().getattr("load")?;
        let example = own.views(py, none.into_values().map(blank))?;
        py.import("keyfold._pickling")?.call_method1("reduce", (this, load, example))
    }

    /// Writes the settings, records and priorities to a file.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        keyfold::check_not_a_runs_file(&path).map_err(file_error)?;
        let save = || self.buffer.lock().unwrap_or_else(PoisonError::into_inner).save(path);
        py.detach(save).map_err(replay_error)
    }

    /// Adds one step to a buffer that has a single environment. If the buffer is full, the oldest
    /// step is overwritten.
    #[pyo3(signature = (**fields))]
    fn add(&self, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.write(fields, |buffer, raw| buffer.add(raw))
    }

    /// Adds one step of environment `env`.
    #[pyo3(signature = (env, /, **fields))]
    fn add_to(&self, env: usize, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.write(fields, |buffer, raw| buffer.add_to(env, raw))
    }

    /// Adds one step of each environment, from fields of shape `[num_envs, ...]`.
    ///
    /// The first axis may have any length if the buffer uses none of `n_step`, `trajectories`,
    /// `sequences`, `observations_once` and `frame_stack`.
    #[pyo3(signature = (**fields))]
    fn add_batch(&self, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.write(fields, |buffer, raw| buffer.add_batch(raw))
    }

    /// Whether the buffer holds enough steps to sample `batch_size` records.
    fn can_sample(&self, py: Python<'_>, batch_size: usize) -> bool {
        self.lock(py).can_sample(batch_size)
    }

    /// Samples `batch_size` records, and consumes the key.
    fn sample(&self, py: Python<'_>, key: &Key, batch_size: usize) -> PyResult<Sample> {
        let drawn = key.spend(|key| self.lock(py).sample(key, batch_size).map_err(replay_error))?;
        self.sample_of(py, drawn)
    }

    /// Samples `batch_size` windows, and consumes the key. A window is one step, or several steps
    /// with `n_step`. The result also holds the steps that led up to each window.
    /// The buffer needs `sequences=(burn_in, length)`.
    fn sample_sequences(
        &self,
        py: Python<'_>,
        key: &Key,
        batch_size: usize,
    ) -> PyResult<Sequences> {
        let draw = |key| self.lock(py).sample_sequences(key, batch_size).map_err(replay_error);
        let drawn = key.spend(draw)?;
        Ok(Sequences {
            windows: Py::new(py, self.sample_of(py, drawn.windows)?)?,
            steps: self.views(py, drawn.steps.into_values())?.unbind(),
            firsts: view(py, drawn.firsts)?.unbind(),
            lasts: view(py, drawn.lasts)?.unbind(),
        })
    }

    /// Sets each record's priority, which is usually its absolute TD error. A record that has been
    /// overwritten since it was sampled is skipped.
    fn update_priorities(
        &self,
        py: Python<'_>,
        handles: &Handles,
        priorities: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let priorities = Given::new("priorities", priorities, Some(DType::F32))?.copy()?;
        self.lock(py).update_priorities(&handles.0, priorities.as_slice()).map_err(replay_error)
    }

    /// Changes the exponent of the importance weights.
    fn set_beta(&self, py: Python<'_>, beta: f64) -> PyResult<()> {
        self.lock(py).set_beta(beta).map_err(replay_error)
    }

    /// Makes each environment's next step begin a new episode, even if its last step did not end an
    /// episode.
    fn abandon_episodes(&self, py: Python<'_>) {
        self.lock(py).abandon_episodes();
    }

    /// Forgets every step and priority. Earlier handles are refused from then on.
    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        self.lock(py).clear().map_err(replay_error)
    }

    /// A step as it was added, or several steps for a slice or a list. Positions run from the
    /// oldest step, through one environment after another.
    fn __getitem__<'py>(&self, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = index.py();
        let len = self.__len__(index.py());
        let (positions, is_one): (Vec<usize>, bool) =
            records(py)?.call_method1("positions", (index, len))?.extract()?;
        let steps = self.lock(py).steps(&positions).map_err(replay_error)?;
        self.views(py, steps.into_values().map(|field| if is_one { field.get(0) } else { field }))
    }

    /// The greatest number of steps that the buffer stores.
    #[getter]
    fn capacity(&self, py: Python<'_>) -> usize {
        self.lock(py).capacity()
    }

    fn __len__(&self, py: Python<'_>) -> usize {
        self.lock(py).len()
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("{:?}", *self.lock(py))
    }
}
