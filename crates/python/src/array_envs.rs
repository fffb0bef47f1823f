//! An array environment in Python as graphs, which run with no Python.

use keyfold::array::prelude::*;
use keyfold::array::{TracedFunction, eval_shape, with_default_device};
use keyfold::envs::{ArrayEnv, ArrayEnvs, ArrayStep, Observations, Space};
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::convert::to_array;
use crate::array::errors::{guarded, type_error};
use crate::array::tree::PyTree;
use crate::errors::{raise, value_error};
use crate::keys;
use crate::spaces::{Part, from_parts};

type Object<'py> = Bound<'py, PyAny>;

/// A `keyfold.ArrayEnv` that has been traced. All runs in it share its compiled functions.
#[pyclass(frozen, module = "keyfold._native")]
pub struct TracedEnv(pub ArrayEnvs);

#[pymethods]
impl TracedEnv {
    /// Traces `env`, which has these spaces and this time limit.
    #[new]
    fn new(
        env: &Object<'_>,
        observations: Vec<Part>,
        actions: Vec<Part>,
        limit: Option<u64>,
    ) -> PyResult<Self> {
        let spaces = [from_parts(observations)?, from_parts(actions)?];
        let make = || ArrayEnvs::new(Graphs::of(env, spaces));
        let envs =
            guarded(|| with_default_device(Device::default(), make))?.map_err(value_error)?;
        Ok(Self(envs.time_limit(limit.unwrap_or(u64::MAX))))
    }
}

struct Graphs {
    /// The observations' space, and then the actions'.
    spaces: [Space; 2],
    /// From a key to the state's leaves.
    reset: TracedFunction,
    /// From the leaves, an action and a key to the next leaves, the reward and `terminated`.
    step: TracedFunction,
    /// From the leaves to each part of the observation, and then any mask.
    observe: TracedFunction,
}

impl Graphs {
    /// Calls each method once. An exception unwinds to the nearest [`guarded`].
    fn of(env: &Object<'_>, spaces: [Space; 2]) -> Self {
        let key = || tree::leaves(&Key::new(0));
        let to_python = |words: Array| keys::Key::from(Key::from_array(words));
        let mut traced_state = None;
        let reset = TracedFunction::new(&key(), |mut words| {
            let state = env.call_method1("reset", (to_python(words.remove(0)),));
            traced_state
                .insert(state.and_then(|it| PyTree::new(&it)).unwrap_or_else(raise))
                .leaves
                .clone()
        });
        let zeros = eval_shape(|words| reset.call(words))(key());
        let state = traced_state.expect("`reset` has run").with(zeros.clone());

        let action = Array::zeros_as(spaces[1].shape(), spaces[1].dtype());
        let step =
            TracedFunction::new(&[zeros.clone(), vec![action], key()].concat(), |mut leaves| {
                let mut rest = leaves.split_off(zeros.len());
                let arguments =
                    (state.with(leaves), Value(rest.remove(0)), to_python(rest.remove(0)));
                env.call_method1("step", arguments)
                    .and_then(|it| step_results(&it, &state))
                    .unwrap_or_else(raise)
            });
        let observe = TracedFunction::new(&zeros, |leaves| {
            observed(env, &state.with(leaves), &spaces[0]).unwrap_or_else(raise)
        });
        Self { spaces, reset, step, observe }
    }
}

/// The leaves of the next state, the reward and `terminated`. The state must be like `first`.
fn step_results(result: &Object<'_>, first: &PyTree) -> PyResult<Vec<Array>> {
    let (state, reward, terminated): (Object, Object, Object) = result.extract().map_err(|_| {
        type_error(
            "`step` must return `(state, reward, terminated)`; `max_episode_steps` truncates",
        )
    })?;
    let state = PyTree::new(&state)?;
    if state.paths() != first.paths() {
        return Err(type_error(format!(
            "`step` gave a state with the leaves {:?}, but `reset` gave {:?}",
            state.paths(),
            first.paths()
        )));
    }
    for ((path, next), first) in state.paths().iter().zip(&state.leaves).zip(&first.leaves) {
        let [found, wanted] =
            [next, first].map(|leaf| format!("{}{:?}", leaf.dtype(), leaf.shape()));
        if found != wanted {
            let what =
                if path.is_empty() { "the state".into() } else { format!("the state's `{path}`") };
            return Err(type_error(format!(
                "{what} is {found} after `step`, but {wanted} after `reset`; it must keep its shape and type"
            )));
        }
    }
    Ok([state.leaves, vec![to_array(&reward)?, to_array(&terminated)?]].concat())
}

/// Each part of the observation in its space's type, and then any mask.
fn observed(env: &Object<'_>, state: &PyTree, space: &Space) -> PyResult<Vec<Array>> {
    let observation = env.call_method1("observe", (state.clone(),))?;
    let part = |(name, part): (&str, &Space)| {
        let given = match name {
            "" => observation.clone(),
            name => observation.get_item(name).map_err(|_| {
                type_error(format!("`observe` must give a dictionary with the part `{name}`"))
            })?,
        };
        Ok(to_array(&given)?.astype(part.dtype()))
    };
    let mut arrays: Vec<Array> = space.parts().map(part).collect::<PyResult<_>>()?;
    let mask = env.call_method1("action_mask", (state.clone(),))?;
    if !mask.is_none() {
        arrays.push(to_array(&mask)?.astype(DType::Bool));
    }
    Ok(arrays)
}

impl ArrayEnv for Graphs {
    type State = Vec<Array>;

    fn observation_space(&self) -> Space {
        self.spaces[0].clone()
    }

    fn action_space(&self) -> Space {
        self.spaces[1].clone()
    }

    fn reset(&self, key: Key) -> Vec<Array> {
        self.reset.call(tree::leaves(&key))
    }

    fn step(&self, state: Vec<Array>, action: &Array, key: Key) -> ArrayStep<Vec<Array>> {
        let count = state.len();
        let mut next = self.step.call([state, vec![action.clone()], tree::leaves(&key)].concat());
        let ends = next.split_off(count);
        ArrayStep::new(next, ends[0].clone(), ends[1].clone())
    }

    fn observe(&self, state: &Vec<Array>) -> Observations {
        let mut arrays = self.observe.call(state.clone()).into_iter();
        let parts = self.spaces[0].parts().map(|(name, _)| name).zip(arrays.by_ref());
        let observations = match &self.spaces[0] {
            Space::Dict(_) => Observations::dict(parts),
            _ => parts.map(|(_, array)| array).next().expect("there is one part").into(),
        };
        observations.with_mask(arrays.next())
    }
}
