//! Replay buffers of records that are dictionaries.

use std::collections::BTreeMap;
use std::path::PathBuf;

use keyfold::array::random::Replacement;
use keyfold::array::{Array, DType};
use keyfold::rl::replay::{self, RawField, ReplayConfig, ReplayError, WeightScale};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use smallvec::SmallVec;

use crate::arrays::{Given, view};
use crate::errors::{replay_error, value_error};
use crate::keys::Key;

type Record = BTreeMap<String, Array>;

/// The latest records that were added, to draw batches from.
#[pyclass(module = "keyfold")]
pub struct ReplayBuffer {
    buffer: replay::ReplayBuffer<Record>,
    /// The fields, in the record's order.
    columns: Vec<(String, Py<PyString>, DType)>,
}

/// A batch, as read-only arrays.
#[pyclass(frozen, get_all, module = "keyfold")]
pub struct Sample {
    /// Each field, as `[B, ...]`, or `[B, length, ...]` for trajectories.
    batch: Py<PyDict>,
    /// `[B]`: 0 where the episode terminated, and otherwise 1, or `gamma ** steps` with `n_step`.
    discounts: Py<PyAny>,
    /// `[B]`: the importance weights.
    weights: Py<PyAny>,
    /// For `update_priorities`.
    handles: Py<Handles>,
}

/// Names the records of a batch, until they are overwritten.
#[pyclass(frozen, module = "keyfold")]
pub struct Handles(Vec<replay::Handle>);

#[pymethods]
impl Handles {
    fn __len__(&self) -> usize {
        self.0.len()
    }
}

fn record(example: BTreeMap<String, Bound<'_, PyAny>>) -> PyResult<Record> {
    let field = |(name, value): (String, _)| {
        Given::new(&name, &value, None)?.copy().map(|field| (name, field))
    };
    example.into_iter().map(field).collect()
}

impl ReplayBuffer {
    fn of(
        py: Python<'_>,
        example: &Record,
        buffer: Result<replay::ReplayBuffer<Record>, ReplayError>,
    ) -> PyResult<Self> {
        let column = |(name, field): (&String, &Array)| {
            (name.clone(), PyString::intern(py, name).unbind(), field.dtype())
        };
        Ok(Self {
            buffer: buffer.map_err(replay_error)?,
            columns: example.iter().map(column).collect(),
        })
    }

    #[inline]
    fn write(
        &mut self,
        fields: Option<&Bound<'_, PyDict>>,
        add: impl FnOnce(&mut replay::ReplayBuffer<Record>, &[RawField]) -> Result<(), ReplayError>,
    ) -> PyResult<()> {
        let misnamed = || {
            let (given, own) = (
                fields.map(|fields| fields.keys().to_string()),
                self.columns.iter().map(|it| &it.0),
            );
            let (given, own) = (given.unwrap_or("[]".into()), own.collect::<Vec<_>>());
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
        let raw: SmallVec<[RawField; 8]> = given.iter().map(Given::field).collect();
        add(&mut self.buffer, &raw).map_err(replay_error)
    }
}

#[pymethods]
impl ReplayBuffer {
    #[new]
    #[pyo3(signature = (
        capacity, example, *, num_envs = 1, n_step = None, gamma = 0.99, trajectories = None,
        prioritized = false, alpha = 0.6, beta = 0.4, weight_scale = "batch",
        observations_once = false, replacement = true,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        capacity: usize,
        example: BTreeMap<String, Bound<'_, PyAny>>,
        num_envs: usize,
        n_step: Option<usize>,
        gamma: f64,
        trajectories: Option<usize>,
        prioritized: bool,
        alpha: f64,
        beta: f64,
        weight_scale: &str,
        observations_once: bool,
        replacement: bool,
    ) -> PyResult<Self> {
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
        config = n_step.into_iter().fold(config, |config, steps| config.n_step(steps, gamma));
        config = trajectories.into_iter().fold(config, ReplayConfig::trajectories);
        config = if prioritized { config.prioritized(alpha, beta) } else { config };
        config = if observations_once { config.observations_once() } else { config };
        let example = record(example)?;
        Self::of(py, &example, config.build(&example))
    }

    /// Reads what `save` wrote, for records like `example`.
    #[staticmethod]
    fn load(
        py: Python<'_>,
        path: PathBuf,
        example: BTreeMap<String, Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let example = record(example)?;
        Self::of(py, &example, py.detach(|| replay::ReplayBuffer::load(path, &example)))
    }

    /// Writes the settings, records and priorities to a file.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.buffer.save(path)).map_err(replay_error)
    }

    /// Adds one step of the only environment, over the oldest if the buffer is full.
    #[pyo3(signature = (**fields))]
    fn add(&mut self, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.write(fields, |buffer, raw| buffer.add(raw))
    }

    /// Adds one step of environment `env`.
    #[pyo3(signature = (env, /, **fields))]
    fn add_to(&mut self, env: usize, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.write(fields, |buffer, raw| buffer.add_to(env, raw))
    }

    /// Adds fields of `[num_envs, ...]`, or of any length if no step is read together with another.
    #[pyo3(signature = (**fields))]
    fn add_batch(&mut self, fields: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
        self.write(fields, |buffer, raw| buffer.add_batch(raw))
    }

    /// Whether there is enough to draw `batch_size` records.
    fn can_sample(&self, batch_size: usize) -> bool {
        self.buffer.can_sample(batch_size)
    }

    /// Draws `batch_size` records, and uses the key up.
    fn sample(&self, py: Python<'_>, key: &mut Key, batch_size: usize) -> PyResult<Sample> {
        let drawn = key.spend(|key| self.buffer.sample(key, batch_size).map_err(replay_error))?;
        let batch = PyDict::new(py);
        for ((_, name, _), field) in self.columns.iter().zip(drawn.batch.into_values()) {
            batch.set_item(name, view(py, field)?)?;
        }
        Ok(Sample {
            batch: batch.unbind(),
            discounts: view(py, drawn.discounts)?.unbind(),
            weights: view(py, drawn.weights)?.unbind(),
            handles: Py::new(py, Handles(drawn.handles))?,
        })
    }

    /// Sets each record's priority, usually to the size of its error. One that has been overwritten
    /// is skipped.
    fn update_priorities(
        &mut self,
        handles: &Handles,
        priorities: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let priorities = Given::new("priorities", priorities, Some(DType::F32))?.copy()?;
        self.buffer.update_priorities(&handles.0, priorities.as_slice()).map_err(replay_error)
    }

    /// Changes the exponent of the importance weights.
    fn set_beta(&mut self, beta: f64) -> PyResult<()> {
        self.buffer.set_beta(beta).map_err(replay_error)
    }

    /// Has each environment's next step begin a new episode, though its last did not end one.
    fn abandon_episodes(&mut self) {
        self.buffer.abandon_episodes();
    }

    /// The most steps that it stores.
    #[getter]
    fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    fn __len__(&self) -> usize {
        self.buffer.len()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.buffer)
    }
}
