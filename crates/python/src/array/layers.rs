//! The built-in layers, for `keyfold/array/layers.py`.

use std::collections::BTreeMap;

use keyfold::array::prelude::*;
use keyfold::envs::Space;
use keyfold::rl::nn::{Inputs, Memory, Role, Torso};
use keyfold::rl::{Setup, Task};
use pyo3::prelude::*;

use super::Value;
use super::convert::ArrayLike;
use super::errors::{guarded, type_error};
use crate::errors::value_error;
use crate::key_uses::Use;
use crate::keys;

/// A list of layers without the values of its parameters.
#[pyclass(frozen, module = "keyfold.array._core")]
pub struct LayerList {
    /// The leaves are placeholders.
    torso: Torso,
    /// The name of each leaf in Python.
    names: Vec<String>,
    /// The shape of one input.
    shape: Vec<usize>,
}

#[pymethods]
impl LayerList {
    /// The layers of `config`, which is the JSON of a `network` section, and their new parameters.
    #[staticmethod]
    fn init(
        key: &keys::Key,
        shape: Vec<usize>,
        config: &str,
    ) -> PyResult<(Self, BTreeMap<String, Value>)> {
        let mut setup = Setup::new(1, 1);
        setup.network =
            keyfold::read_network("layers", config).map_err(|error| value_error(error.problem))?;
        let checked = || {
            let task = Task::new(&Space::unbounded(&shape[..]), &Space::Discrete(1), &setup)?;
            task.check_networks(1).map(|()| task)
        };
        let task = guarded(checked)?
            .map_err(|error| value_error(error.to_string().replace("`network.", "`")))?;
        let torso =
            key.use_as(Use::Spent, |key| guarded(|| task.network(key, Role::Actor, 1).torso))?;
        let named = tree::named_leaves(&torso).into_iter();
        let (names, leaves): (Vec<String>, Vec<Array>) =
            named.map(|(name, leaf)| (name.trim_start_matches("body.").to_owned(), leaf)).unzip();
        let parameters = names.iter().cloned().zip(leaves.into_iter().map(Value)).collect();
        Ok((Self { torso: tree::map(&torso, |_| Array::zeros([0])), names, shape }, parameters))
    }

    /// The features of `x`, and the next state if the layers are recurrent.
    fn apply(
        &self,
        mut parameters: BTreeMap<String, ArrayLike>,
        x: ArrayLike,
        state: Option<ArrayLike>,
    ) -> PyResult<(Value, Option<Value>)> {
        let leaf = |name: &String| {
            parameters
                .remove(name)
                .map(|it| it.0)
                .ok_or_else(|| value_error(format!("the parameter `{name}` is missing")))
        };
        let torso = tree::with_leaves(
            &self.torso,
            self.names.iter().map(leaf).collect::<PyResult<Vec<_>>>()?,
        );
        let Some(batch) = x.0.shape().strip_suffix(&self.shape[..]) else {
            return Err(value_error(format!(
                "the layers were made for inputs of shape {:?}, but were given {:?}",
                self.shape,
                x.0.shape()
            )));
        };
        match (torso.state_len(), &state) {
            (0, Some(_)) => {
                return Err(type_error("the layers are not recurrent, so they take no state"));
            }
            (1.., None) => {
                return Err(type_error("the layers are recurrent; call `step` with a state"));
            }
            _ => {}
        }
        guarded(|| {
            let flat =
                x.0.reshape([batch, &[self.shape.iter().product()]].concat()).astype(DType::F32);
            let memory = state.map(|state| Memory::new(state.0, Array::full(batch, false)));
            let outputs = torso.forward(Inputs::from(flat).with_memory(memory));
            (Value(outputs.features), outputs.memory.map(|memory| Value(memory.state)))
        })
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.shape == other.shape && self.torso.same_structure(&other.torso)
    }

    fn __hash__(&self) -> usize {
        self.names.len()
    }
}
