//! A network in Python as graphs, through the `NetworkCode` of `keyfold/_network.py`.

use std::sync::Arc;

use keyfold::array::prelude::*;
use keyfold::array::{TracedFunction, default_device, device_put};
use keyfold::rl::Fault;
use keyfold::rl::nn::{Architecture, BodySpec, GraphBody, Part, Role};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::Value as Json;

use crate::array::Value;
use crate::array::convert::to_array;
use crate::array::errors::{guarded, type_error};
use crate::array::tree::PyTree;
use crate::errors::{raise, value_error};
use crate::keys;
use crate::python_envs::call;

type Object<'py> = Bound<'py, PyAny>;

/// A traced network, as Python keeps it for all runs that use it.
#[pyclass(frozen, module = "keyfold._native")]
struct TracedNetwork(GraphBody);

/// The architecture of the network that `source` finds for `settings`.
pub fn architecture(
    source: &Arc<Py<PyAny>>,
    settings: &Json,
    critic_hidden: Option<Vec<usize>>,
) -> Result<Architecture, Fault> {
    let (code, is_recurrent) = call(source, |source| {
        let code = source.call_method1("network_code", (settings.to_string(),))?;
        let is_recurrent = !code.getattr("initial_state")?.is_none();
        Ok((code.unbind(), is_recurrent))
    })?;
    let source = source.clone();
    let make = move |key, spec: &BodySpec| {
        call(&source, |source| {
            let code = code.bind(source.py());
            match spec.role {
                Role::Critic => body(&code.getattr("critic")?, key, spec),
                _ => body(code, key, spec),
            }
        })
    };
    let name = settings["name"].as_str().unwrap_or_default();
    Ok(Architecture::of_graphs(name, is_recurrent, critic_hidden, make))
}

/// A body with new parameters. `apply` is traced only for the first body that has these parts.
fn body(code: &Object<'_>, key: Key, spec: &BodySpec) -> PyResult<GraphBody> {
    let inputs = Array::zeros([spec.parts.last().map_or(0, Part::end)]);
    let example = observation(code.py(), &spec.parts, &inputs)?;
    let parameters = PyTree::new(&code.call_method1("init", (keys::Key::from(key), example))?)?;
    let paths = parameters.paths().iter().zip(&parameters.leaves);
    if let Some((path, leaf)) = paths.clone().find(|(_, leaf)| leaf.dtype() != DType::F32) {
        return Err(type_error(format!(
            "`init` gave {}{:?} at `{path}`, but every parameter must be float32; keep constants on `self`",
            leaf.dtype(),
            leaf.shape()
        )));
    }
    let leaves = device_put(&parameters.leaves, default_device());

    let traces = code.getattr("traces")?;
    let parts = format!("{:?}", spec.parts);
    if let Some(traced) = traces.cast::<PyDict>()?.get_item(&parts)? {
        return traced.cast::<TracedNetwork>()?.get().0.with_parameters(leaves).map_err(|error| {
            value_error(format!("`init` must give the same shapes for every key, but {error}"))
        });
    }
    let function = trace(code, &parameters, &spec.parts, inputs)?;
    // The prefix keeps the names apart from those of the layers that may follow.
    let name = |(path, _): (&String, _)| format!("params.{path}").trim_end_matches('.').to_owned();
    let body =
        GraphBody::new(paths.map(name).zip(leaves).collect(), function).map_err(|error| {
            value_error(format!("the network cannot be stored in a policy: {error}"))
        })?;
    traces.set_item(parts, TracedNetwork(body.clone()))?;
    Ok(body)
}

/// One observation as `init` and `apply` get it: an array, or a dictionary of its parts.
fn observation<'py>(py: Python<'py>, parts: &[Part], inputs: &Array) -> PyResult<Object<'py>> {
    if let [only] = parts
        && only.name.is_empty()
    {
        return Value(only.of(inputs)).into_bound_py_any(py);
    }
    let named = PyDict::new(py);
    for part in parts {
        // Beside a central critic's parts, an observation without parts needs a name.
        let name = if part.name.is_empty() { "observation" } else { &part.name };
        named.set_item(name, Value(part.of(inputs)))?;
    }
    Ok(named.into_any())
}

fn trace(
    code: &Object<'_>,
    parameters: &PyTree,
    parts: &[Part],
    inputs: Array,
) -> PyResult<TracedFunction> {
    let py = code.py();
    let layout = code
        .getattr("initial_state")?
        .extract::<Option<PyTree>>()?
        .map(StateLayout::new)
        .transpose()?;
    let count = parameters.leaves.len();
    let mut examples = [parameters.leaves.clone(), vec![inputs]].concat();
    examples.extend(layout.as_ref().map(|layout| Array::zeros([layout.len()])));
    let apply = |mut leaves: Vec<Array>| -> PyResult<Vec<Array>> {
        let vectors = leaves.split_off(count);
        let arguments = (parameters.with(leaves), observation(py, parts, &vectors[0])?);
        let Some(layout) = &layout else {
            return Ok(vec![features(&code.call_method1("apply", arguments)?)?]);
        };
        let state = layout.unpack(&vectors[1]);
        let result = code.call_method1("apply", (arguments.0, arguments.1, state))?;
        let (own, next): (Object, PyTree) = result.extract().map_err(|_| {
            type_error(
                "a network with an `initial_state` must return `(features, state)` from `apply`",
            )
        })?;
        Ok(vec![features(&own)?, layout.pack(&next)?])
    };
    guarded(|| TracedFunction::new(&examples, |leaves| apply(leaves).unwrap_or_else(raise)))
}

fn features(result: &Object<'_>) -> PyResult<Array> {
    let wrong = |found: String| {
        type_error(format!(
            "`apply` gave {found}, but must give one observation's features, as a vector of floats; \
             it gets no batch axis, and keyfold adds the last layer"
        ))
    };
    let features = to_array(result).map_err(|_| wrong(format!("a {}", result.get_type())))?;
    match features.shape() {
        [(1..)] if features.dtype().is_float() => Ok(features.astype(DType::F32)),
        shape => Err(wrong(format!("{}{shape:?}", features.dtype()))),
    }
}

/// How a tree of arrays lies in the one vector that is a torso's recurrent state.
///
/// That vector is zeros at the start of an episode. If the initial state is anything else, a last
/// element says whether the episode has begun.
struct StateLayout {
    initial: PyTree,
    has_flag: bool,
}

impl StateLayout {
    fn new(initial: PyTree) -> PyResult<Self> {
        let leaves = &initial.leaves;
        if leaves.iter().all(|leaf| leaf.size() == 0)
            || leaves.iter().any(|leaf| leaf.dtype() != DType::F32)
        {
            return Err(type_error(format!(
                "`initial_state` gave {}, but must give float32 arrays, or None",
                describe(&initial)
            )));
        }
        let has_flag = leaves.iter().any(|leaf| leaf.as_bytes().iter().any(|&byte| byte != 0));
        Ok(Self { initial, has_flag })
    }

    fn len(&self) -> usize {
        self.initial.leaves.iter().map(Array::size).sum::<usize>() + usize::from(self.has_flag)
    }

    fn unpack(&self, vector: &Array) -> PyTree {
        let mut end = 0;
        tree::map(&self.initial, |initial| {
            end += initial.size();
            let own = vector.get(s![end - initial.size()..end]).reshape(initial.shape());
            if self.has_flag { where_(vector.get(-1).equal(0), initial, own) } else { own }
        })
    }

    fn pack(&self, state: &PyTree) -> PyResult<Array> {
        let [found, wanted] = [state, &self.initial].map(describe);
        if found != wanted {
            return Err(type_error(format!(
                "`apply` gave the state {found}, but it must be like `initial_state`, which is {wanted}"
            )));
        }
        let flag = self.has_flag.then(|| Array::ones([1]));
        Ok(Array::concatenate(
            &Vec::from_iter(state.leaves.iter().map(Array::ravel).chain(flag)),
            0,
        ))
    }
}

fn describe(tree: &PyTree) -> String {
    let leaf = |(path, leaf): (&String, &Array)| {
        format!("{path} {}{:?}", leaf.dtype(), leaf.shape()).trim().to_owned()
    };
    format!("({})", Vec::from_iter(tree.paths().iter().zip(&tree.leaves).map(leaf)).join(", "))
}
