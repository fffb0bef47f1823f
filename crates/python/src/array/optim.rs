//! The optimisers of `keyfold::rl`, for `keyfold.array.optim`.

use keyfold::array::{Array, DType, default_device, device_put, tree};
use keyfold::rl::optim::{self, AdamConfig, Optimizer, OptimizerConfig};
use pyo3::prelude::*;

use super::Value;
use super::convert::{ArrayLike, Term};
use super::errors::{guarded, made, made_all};
use super::tree::PyTree;
use crate::errors::value_error;

/// A rule for descending a gradient. Its state is a list of arrays.
#[pyclass(frozen, module = "keyfold.array._core")]
pub struct Rule(OptimizerConfig);

#[pymethods]
impl Rule {
    /// The rule with this config, which is the JSON of a training config's `optimizer`.
    #[new]
    fn new(config: &str) -> PyResult<Self> {
        let config: OptimizerConfig = serde_json::from_str(config).map_err(value_error)?;
        config.check().map_err(value_error)?;
        Ok(Self(config))
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        Ok((serde_json::to_string(&self.0).map_err(value_error)?,))
    }

    /// A count of 0 on the parameters' device, and the state before the first step.
    fn init(&self, params: PyTree) -> PyResult<(Value, Vec<Value>)> {
        let state = made_all(|| tree::leaves(&Optimizer::new(self.0, &params)))?;
        let device = params.leaves.first().map_or_else(default_device, Array::device);
        Ok((made(|| device_put(&Array::from(0), device))?, state))
    }

    /// What one step adds to the parameters, and the next state.
    fn update(
        &self,
        gradients: PyTree,
        state: Vec<ArrayLike>,
        learning_rate: Term,
        params: Option<PyTree>,
    ) -> PyResult<(PyTree, Vec<Value>)> {
        guarded(|| {
            // A step from zeros ends at the step itself, except for the decay of the parameters.
            let origin = tree::map(&gradients, Array::zeros_like);
            let blank = Optimizer::new(self.0, &origin);
            assert!(
                tree::leaves(&blank).len() == state.len(),
                "update: the state belongs to another optimiser or to other parameters; make it \
                 with `init(params)`"
            );
            let optimizer = tree::with_leaves(&blank, state.into_iter().map(|leaf| leaf.0));
            let device = origin.leaves.first().map_or_else(default_device, Array::device);
            let rate = device_put(&Array::full_as([], learning_rate, DType::F32), device);
            let (mut updates, next) = optimizer.update(&origin, &gradients, &rate);
            if let OptimizerConfig::Adam(AdamConfig { weight_decay, .. }) = self.0
                && weight_decay > 0.0
            {
                let params = params.expect("update: weight decay needs `params` as an argument");
                let decay = |update: &Array, param: &Array| update - weight_decay * &rate * param;
                updates = tree::zip_map(&updates, &params, decay);
            }
            (updates, tree::leaves(&next).into_iter().map(Value).collect())
        })
    }
}

/// The length of all of a tree's elements as one vector.
#[pyfunction]
fn global_norm(tree: PyTree) -> PyResult<Value> {
    made(|| optim::global_norm(&tree))
}

/// `tree`, scaled down so that its global norm is at most `limit`.
#[pyfunction]
fn clip_by_global_norm(tree: PyTree, limit: f64) -> PyResult<PyTree> {
    guarded(|| optim::clip_by_global_norm(&tree, limit))
}

/// `old`, moved the share `step_size` of the way to `new`.
#[pyfunction]
fn polyak(old: PyTree, new: PyTree, step_size: f64) -> PyResult<PyTree> {
    guarded(|| optim::polyak(&old, &new, step_size))
}

export!(global_norm, clip_by_global_norm, polyak);
