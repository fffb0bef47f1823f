//! A body that is a traced graph, and so needs none of the code that it came from.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyfold_array::tree::Path;
use keyfold_array::{Array, DType, TracedFunction, Tree, tree, vmap};

use super::recurrent::unroll;
use super::{Inputs, Memory, Torso};
use crate::Fault;

/// Parameters, and a [`TracedFunction`] of them and of one input vector. A network from Python is
/// such a body, and so is any custom network that is loaded without its code.
///
/// ```
/// # use keyfold_rl::{array::{TracedFunction, prelude::*}, nn::*};
/// let weight = Array::ones([3, 8]);
/// let layer = |arguments: Vec<Array>| vec![arguments[1].matmul(&arguments[0]).relu()];
/// let function = TracedFunction::new(&[weight.clone(), Array::zeros([3])], layer);
/// let body = GraphBody::new(vec![("weight".into(), weight)], function)?;
/// assert_eq!(body.apply(&Array::ones([5, 3]), None).0, Array::full([5, 8], 3.0));
/// # Ok::<(), keyfold_rl::Fault>(())
/// ```
#[derive(Clone)]
pub struct GraphBody {
    parameters: Vec<Array>,
    form: Arc<Form>,
    /// Whether any further inputs follow the features. An actor ignores them.
    passes_on: bool,
}

/// All of a body but its parameters' values.
struct Form {
    names: Vec<String>,
    function: TracedFunction,
    /// The function as a policy's file holds it.
    stored: Vec<u8>,
    inputs: usize,
    features: usize,
    state_len: usize,
}

impl GraphBody {
    /// The body with these named `parameters`.
    ///
    /// `function` takes the parameters and `f32[inputs]`, and gives `f32[features]`. A recurrent
    /// function also takes and gives a state of `f32[length]`, which is zeros at the start of an
    /// episode. It is an error if the function does otherwise, or cannot be stored.
    pub fn new(parameters: Vec<(String, Array)>, function: TracedFunction) -> Result<Self, Fault> {
        let (names, parameters): (Vec<String>, Vec<Array>) = parameters.into_iter().unzip();
        let mut seen = BTreeSet::new();
        if let Some(repeated) = names.iter().find(|&name| !seen.insert(name)) {
            return Err(format!("two of its parameters are named `{repeated}`").into());
        }
        let arguments = function.arguments();
        let [inputs, features, state_len] =
            match (arguments.get(names.len()..).unwrap_or_default(), &function.results()[..]) {
                (&[(DType::F32, &[inputs])], &[(DType::F32, &[features @ (1..)])]) => {
                    [inputs, features, 0]
                }
                (
                    &[(DType::F32, &[inputs]), state @ (DType::F32, &[len @ (1..)])],
                    &[(DType::F32, &[features @ (1..)]), next],
                ) if state == next => [inputs, features, len],
                _ => {
                    return Err("its graph is no function from one input vector to features".into());
                }
            };
        let stored = function.to_bytes()?;
        let form = Form { names, function, stored, inputs, features, state_len };
        Self { parameters: Vec::new(), form: form.into(), passes_on: true }
            .with_parameters(parameters)
    }

    /// The same function with other `parameters`, which must have the same shapes and types.
    pub fn with_parameters(&self, parameters: Vec<Array>) -> Result<Self, Fault> {
        let Form { names, function, .. } = &*self.form;
        if parameters.len() != names.len() {
            return Err(format!(
                "it has {} parameters, but takes {}",
                parameters.len(),
                names.len()
            )
            .into());
        }
        for ((name, given), (dtype, shape)) in
            names.iter().zip(&parameters).zip(function.arguments())
        {
            if (given.dtype(), given.shape()) != (dtype, shape) {
                let given = format!("{}{:?}", given.dtype(), given.shape());
                return Err(format!("its `{name}` is {given}, but must be {dtype}{shape:?}").into());
            }
        }
        Ok(Self { parameters, form: self.form.clone(), ..*self })
    }

    /// The body of an actor, whose further inputs are the parts that only critics see.
    pub(super) fn ignoring_further_inputs(self) -> Self {
        Self { passes_on: false, ..self }
    }

    /// All layers of `torso` as one body, for input vectors of this length. The parameters keep the
    /// names that the torso gives them.
    pub(crate) fn of_torso(torso: &Torso, inputs: usize) -> Result<Self, Fault> {
        if let [super::Layer::Graph(body)] = torso.layers()
            && body.form.inputs == inputs
        {
            return Ok(body.clone());
        }
        let within_body = |(name, leaf): (String, Array)| {
            (name.strip_prefix("body").unwrap_or(&name).trim_start_matches('.').to_owned(), leaf)
        };
        let parameters = tree::named_leaves(torso).into_iter().map(within_body).collect();
        Self::new(parameters, trace_torso(torso, inputs))
    }

    /// The length of the input vectors that the function takes.
    pub fn inputs(&self) -> usize {
        self.form.inputs
    }

    /// The length of the features that the function gives.
    pub fn features(&self) -> usize {
        self.form.features
    }

    /// The length of the recurrent state, which is 0 unless the body is recurrent.
    pub fn state_len(&self) -> usize {
        self.form.state_len
    }

    /// The parameters' names, and the function as bytes.
    pub(crate) fn stored(&self) -> (&[String], &[u8]) {
        (&self.form.names, &self.form.stored)
    }

    /// The features of `[..., inputs]`, and a recurrent body's state after each step. Any further
    /// inputs, such as a critic's action, follow the features unchanged. Panics if the body is
    /// recurrent and there is no `memory`.
    #[track_caller]
    pub fn apply(&self, x: &Array, memory: Option<&Memory>) -> (Array, Option<Array>) {
        let mut parts = x.split_at([self.inputs()], -1);
        let passed_on =
            parts.pop().filter(|rest| self.passes_on && rest.shape().last() != Some(&0));
        let x = parts.swap_remove(0);
        let (features, state) = match memory.filter(|_| self.state_len() > 0) {
            None => {
                assert!(
                    self.state_len() == 0,
                    "Network: it is recurrent, so its inputs need a `memory`"
                );
                (self.call_on_rows(vec![x]).swap_remove(0), None)
            }
            Some(memory) => {
                let (state, features) =
                    unroll(&x, x.clone(), memory, self.state_len(), Array::clone, |state, x| {
                        let mut results = self.call_on_rows(vec![x, state]);
                        (results.swap_remove(1), results.swap_remove(0))
                    });
                (features, Some(state))
            }
        };
        (
            passed_on.map_or_else(
                || features.clone(),
                |rest| Array::concatenate(&[&features, &rest], -1),
            ),
            state,
        )
    }

    /// Calls the function on each of the vectors of `[..., length]`.
    fn call_on_rows(&self, vectors: Vec<Array>) -> Vec<Array> {
        let (_, batch) = vectors[0].shape().split_last().expect("it has an axis");
        let as_rows = |it: &Array| it.reshape([batch.iter().product(), it.shape()[batch.len()]]);
        let call =
            |own: Vec<Array>| self.form.function.call([self.parameters.clone(), own].concat());
        let results = vmap(call)(tree::map(&vectors, as_rows));
        tree::map(&results, |rows| rows.reshape([batch, &rows.shape()[1..]].concat()))
    }
}

/// What `torso` computes from its leaves, one input vector of this length, and any recurrent state.
pub(super) fn trace_torso(torso: &Torso, inputs: usize) -> TracedFunction {
    let mut examples = tree::leaves(torso);
    let count = examples.len();
    examples.push(Array::zeros([inputs]));
    examples.extend(torso.first_state(&[]));
    TracedFunction::new(&examples, |mut leaves| {
        // A body may count on a batch axis, which it always has in training.
        let mut rows = leaves.split_off(count).into_iter().map(|vector| vector.expand_dims(0));
        let inputs = Inputs::from(rows.next().expect("there is an input"));
        let memory = rows.next().map(|state| Memory::new(state, Array::from([false])));
        let Inputs { features, memory, .. } =
            tree::with_leaves(torso, leaves).forward(inputs.with_memory(memory));
        [features].into_iter().chain(memory.map(|it| it.state)).map(|it| it.ravel()).collect()
    })
}

impl Tree for GraphBody {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        for (name, leaf) in self.form.names.iter().zip(&self.parameters) {
            if name.is_empty() { visit(path, leaf) } else { visit(&path.field(name), leaf) }
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        Self {
            parameters: self.parameters.iter().map(map).collect(),
            form: self.form.clone(),
            ..*self
        }
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.passes_on == other.passes_on
            && (Arc::ptr_eq(&self.form, &other.form) || self.stored() == other.stored())
    }
}

impl std::fmt::Debug for GraphBody {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.form.names.iter().zip(&self.parameters)).finish()
    }
}
