//! A trained policy, for `keyfold/_policy.py`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use keyfold::array::{Array, DType, tree};
use keyfold::envs::{Interface, Observations};
use keyfold::export::{self, ExportOptions, Format};
use keyfold::rl;
use keyfold::rl::nn::{Encoding, Memory};
use pyo3::prelude::*;

use crate::arrays::{Given, view};
use crate::errors::{checked, file_error, value_error};
use crate::keys::Key;

#[pyclass(frozen, module = "keyfold._native")]
pub struct Policy(pub rl::Policy);

type Argument<'py> = Option<Bound<'py, PyAny>>;
/// The parts of observations by name, where a lone array's is empty, and any mask.
type Seen<'py> = (BTreeMap<String, Bound<'py, PyAny>>, Argument<'py>);

fn copied(name: &str, value: Argument<'_>, dtype: DType) -> PyResult<Option<Array>> {
    value.map(|value| Given::new(name, &value, Some(dtype))?.copy()).transpose()
}

impl Policy {
    fn observations(&self, (mut parts, mask): Seen<'_>) -> PyResult<Observations> {
        let mut own = self.0.encoder.encoding.parts();
        let critic_only = self.0.encoder.critic_only();
        own.retain(|&(name, _)| {
            parts.contains_key(name) || critic_only.iter().all(|it| it != name)
        });
        let mut arrays = BTreeMap::new();
        for &(name, encoding) in &own {
            let dtype = match encoding {
                Encoding::Flatten(_) => DType::F32,
                Encoding::Image(..) => DType::U8,
                _ => DType::I32,
            };
            let label = if name.is_empty() { "observations" } else { name };
            let Some(array) = copied(label, parts.remove(name), dtype)? else {
                let names: Vec<&str> = own.iter().map(|part| part.0).collect();
                return Err(value_error(match name {
                    "" => "the observations must be one array".into(),
                    _ => format!("the observations must be a dictionary of {names:?}"),
                }));
            };
            let floats = if dtype == DType::F32 { array.as_slice::<f32>() } else { &[] };
            if let Some(value) = floats.iter().find(|value| !value.is_finite()) {
                return Err(value_error(format!("`{label}` has {value}, but must be finite")));
            }
            let counts = match encoding {
                Encoding::OneHot(count) => std::slice::from_ref(count),
                Encoding::OneHots(counts) => counts,
                _ => &[],
            };
            let integers = if counts.is_empty() { &[] } else { array.as_slice::<i32>() };
            let mut pairs = integers.iter().zip(counts.iter().cycle());
            if let Some((value, count)) =
                pairs.find(|&(&value, &count)| value < 0 || value as usize >= count)
            {
                return Err(value_error(format!(
                    "`{label}` has class {value}, but there are {count}, from 0"
                )));
            }
            arrays.insert(name, array);
        }
        let seen = match arrays.get("").filter(|_| arrays.len() == 1) {
            Some(lone) => Observations::from(lone),
            None => Observations::dict(arrays),
        };
        let seen = seen.with_mask(copied("mask", mask, DType::Bool)?);
        match (self.0.check(&seen).map(drop), &self.0.interface) {
            (Err(problem), Some(own)) if own.frame_stack > 1 => Err(value_error(format!(
                "{problem}; it sees {} frames at once, which `keyfold.Player(policy)` stacks",
                own.frame_stack
            ))),
            _ => Ok(seen),
        }
    }

    fn estimate<'py>(
        &self,
        py: Python<'py>,
        seen: Seen<'py>,
        estimate: impl FnOnce(&rl::Policy, Observations) -> Result<Array, rl::Fault>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let seen = self.observations(seen)?;
        view(py, checked(|| estimate(&self.0, seen))?.map_err(value_error)?)
    }

    fn actions(&self, given: &Bound<'_, PyAny>) -> PyResult<Array> {
        Given::new("actions", given, Some(self.0.actor.action_space().flat().dtype()))?.copy()
    }
}

#[pymethods]
impl Policy {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        rl::Policy::load(path).map(Self).map_err(file_error)
    }

    #[getter]
    fn is_recurrent(&self) -> bool {
        self.0.is_recurrent()
    }

    #[getter]
    fn critic_only(&self) -> Vec<String> {
        self.0.encoder.critic_only().to_vec()
    }

    /// Whether the actor's observation is one array.
    #[getter]
    fn has_unnamed_part(&self) -> bool {
        self.0.encoder.encoding.parts()[0].0.is_empty()
    }

    #[getter]
    fn takes_masks(&self) -> bool {
        self.0.encoder.takes_masks
    }

    /// The interface as JSON.
    #[getter]
    fn interface(&self) -> String {
        serde_json::json!(self.0.interface.as_deref()).to_string()
    }

    /// With an environment's `interface`, which is JSON. An interface that the policy already has must
    /// describe the same spaces.
    fn in_terms_of(&self, interface: &str) -> PyResult<Self> {
        let given: Interface = serde_json::from_str(interface).map_err(value_error)?;
        let spaces = |it: &Interface| {
            let it = it.without_last_step();
            let parts = it.observations.iter().chain([&it.action]).chain(&it.action_parts);
            Vec::from_iter(parts.map(|it| (it.shape.clone(), it.classes.clone(), it.start.clone())))
        };
        let mut policy = self.0.clone();
        match spaces(policy.interface.get_or_insert(given.clone().into())) == spaces(&given) {
            true => Ok(Self(policy)),
            false => Err(value_error("`env` has other spaces than the policy was trained on")),
        }
    }

    /// The names and the values of its arrays.
    fn leaves<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
        let named = tree::named_leaves(&self.0).into_iter();
        named.map(|(name, leaf)| Ok((name, view(py, leaf)?))).collect()
    }

    /// A policy with these values for its arrays. It has no critic unless `values` have the critic's.
    fn with_leaves(&self, values: BTreeMap<String, Bound<'_, PyAny>>) -> PyResult<Self> {
        let mut policy = self.0.clone();
        if !values.keys().any(|name| name.starts_with("critic."))
            && policy.actor.output != rl::Output::Scores
        {
            policy.critic = rl::Critic::default();
        }
        let replaced = |(name, leaf): (String, Array)| {
            let given = copied(&name, values.get(&name).cloned(), leaf.dtype())?;
            given.filter(|given| given.shape() == leaf.shape()).ok_or_else(|| {
                value_error(format!("the policy needs `{name}`, of the shape {:?}", leaf.shape()))
            })
        };
        let leaves: Vec<Array> =
            tree::named_leaves(&policy).into_iter().map(replaced).collect::<PyResult<_>>()?;
        Ok(Self(tree::with_leaves(&policy, leaves)))
    }

    fn value<'py>(&self, py: Python<'py>, seen: Seen<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.estimate(py, seen, |policy, seen| policy.value(seen))
    }

    fn q_values<'py>(
        &self,
        py: Python<'py>,
        seen: Seen<'py>,
        actions: Argument<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let actions = actions.map(|actions| self.actions(&actions)).transpose()?;
        self.estimate(py, seen, |policy, seen| policy.q_values(seen, actions.as_ref()))
    }

    fn log_prob<'py>(
        &self,
        seen: Seen<'py>,
        actions: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = actions.py();
        let actions = self.actions(&actions)?;
        self.estimate(py, seen, |policy, seen| policy.log_prob(seen, &actions))
    }

    fn entropy<'py>(&self, py: Python<'py>, seen: Seen<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.estimate(py, seen, |policy, seen| policy.entropy(seen))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("keyfold._pickling")?.call_method1("reduce", (this, this.get_type()))
    }

    /// The actions, and a recurrent policy's next state. With no `state` it starts from zeros.
    fn step<'py>(
        &self,
        py: Python<'py>,
        seen: Seen<'py>,
        memory: (Argument<'py>, Argument<'py>),
        key: Option<&Key>,
    ) -> PyResult<(Bound<'py, PyAny>, Argument<'py>)> {
        if memory.0.is_some() && !self.is_recurrent() {
            return Err(value_error("the policy is not recurrent, so it takes no `state`"));
        }
        if key.is_some() && !self.0.actor.is_stochastic() {
            return Err(value_error(
                "the policy has no distribution to draw from; leave out the key",
            ));
        }
        let seen = self.observations(seen)?;
        let batch = self.0.check(&seen).map_err(value_error)?;
        let state = copied("state", memory.0, DType::F32)?.or_else(|| self.0.first_state(batch));
        let starts = copied("starts", memory.1, DType::Bool)?;
        let act = |key| {
            checked(|| {
                let starts = || starts.unwrap_or(false.into()).broadcast_to(batch);
                self.0.step(&seen, state.map(|state| Memory::new(state, starts())), key)
            })
        };
        let (actions, state) = match key {
            Some(key) => key.spend(|key| act(Some(key))),
            None => act(None),
        }?;
        Ok((view(py, actions)?, state.map(|state| view(py, state)).transpose()?))
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        keyfold::check_not_a_runs_file(&path).map_err(file_error)?;
        self.0.save(path).map_err(file_error)
    }

    fn export(
        &self,
        path: PathBuf,
        format: &str,
        batch: Option<usize>,
        is_int8: bool,
    ) -> PyResult<()> {
        let mut options = ExportOptions::default();
        options.batch = batch;
        options.is_int8 = is_int8;
        options.format = Some(match format {
            "stablehlo" => Format::Stablehlo,
            "c" => Format::C,
            _ => Format::Onnx,
        });
        export::write(&self.0, &path, options).map(drop).map_err(|error| match error {
            keyfold::RunError::Config(refusal) => value_error(refusal),
            other => file_error(other),
        })
    }
}
