//! PPO's terms for a loss in Python.

use keyfold::array::prelude::*;
use keyfold::rl::distributions::Distribution as OwnDistribution;
use keyfold::rl::ppo::Terms as OwnTerms;
use keyfold::rl::{Metrics, PpoConfig};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::array::Value;
use crate::array::convert::{ArrayLike, to_array};
use crate::array::errors::{guarded, made, type_error};
use crate::errors::value_error;

/// The terms of PPO's loss for one minibatch. The function that you pass as `loss=` gets them.
///
/// Each array has an element for each step. Its shape is `(steps,)`, or `(time, envs)` with a
/// recurrent network. To change one term of the usual loss, assign to `surrogate` or `value_errors`
/// and then read `loss`.
#[pyclass(module = "keyfold")]
pub struct Terms {
    terms: OwnTerms,
    config: PpoConfig,
}

#[pymethods]
impl Terms {
    /// The usual loss, a scalar: the weighted sum of the surrogate, value errors and entropy.
    #[getter]
    fn loss(&self) -> PyResult<Value> {
        made(|| self.terms.loss(&self.config).0)
    }

    /// The clipped objective, which training maximises.
    #[getter]
    fn surrogate(&self) -> Value {
        Value(self.terms.surrogate.clone())
    }

    #[setter]
    fn set_surrogate(&mut self, value: ArrayLike) -> PyResult<()> {
        replace("surrogate", &mut self.terms.surrogate, value.0)
    }

    /// The critic's squared errors.
    #[getter]
    fn value_errors(&self) -> Value {
        Value(self.terms.value_errors.clone())
    }

    #[setter]
    fn set_value_errors(&mut self, value: ArrayLike) -> PyResult<()> {
        replace("value_errors", &mut self.terms.value_errors, value.0)
    }

    /// The current policy's distribution of actions at each step.
    #[getter]
    fn policy(&self) -> Distribution {
        Distribution(self.terms.policy.clone())
    }

    /// Each action's log-probability under the current policy, minus its log-probability in the
    /// rollout.
    #[getter]
    fn log_ratio(&self) -> Value {
        Value(self.terms.log_ratio.clone())
    }

    /// The advantages, standardised if the config says so.
    #[getter]
    fn advantages(&self) -> Value {
        Value(self.terms.advantages.clone())
    }

    /// The fraction of the run that is done, a scalar from 0 to 1.
    #[getter]
    fn progress(&self) -> Value {
        Value(self.terms.progress.clone())
    }

    /// The value of `ppo.clip` at this point of the run, a scalar.
    #[getter]
    fn clip(&self) -> Value {
        Value(self.terms.clip.clone())
    }

    /// Each step's estimate of the KL divergence from the rollout's policy.
    #[getter]
    fn approx_kl(&self) -> PyResult<Value> {
        made(|| self.terms.approx_kl())
    }

    fn __getattr__(&self, name: &str) -> PyResult<()> {
        Err(PyAttributeError::new_err(format!(
            "`Terms` has no `{name}`; it has loss, surrogate, value_errors, policy, log_ratio, \
             advantages, clip, progress and approx_kl"
        )))
    }
}

fn replace(name: &str, term: &mut Array, value: Array) -> PyResult<()> {
    if value.shape() != term.shape() {
        return Err(value_error(format!(
            "`{name}` has an element for each step, so its shape must be {:?}, not {:?}",
            term.shape(),
            value.shape()
        )));
    }
    *term = value.astype(DType::F32);
    Ok(())
}

/// A policy's distribution of actions at each step of a minibatch.
///
/// Continuous actions are in the policy's own units. If actions are normalised, -1 and 1 stand for
/// the bounds of the action space.
#[pyclass(frozen, module = "keyfold")]
pub struct Distribution(OwnDistribution);

#[pymethods]
impl Distribution {
    /// Each step's entropy, in nats.
    fn entropy(&self) -> PyResult<Value> {
        made(|| self.0.entropy())
    }

    /// The log-probability or log-density of each step's action in `actions`.
    fn log_prob(&self, actions: ArrayLike) -> PyResult<Value> {
        made(|| self.0.log_prob(&actions.0))
    }

    /// Each step's likeliest action, which for continuous actions is the mean.
    fn mode(&self) -> PyResult<Value> {
        made(|| self.0.mode())
    }

    /// The probability of each discrete action, along a last axis.
    fn probs(&self) -> PyResult<Value> {
        match &self.0 {
            OwnDistribution::Categorical(categorical) => made(|| categorical.probs()),
            _ => Err(type_error("`probs` needs a `Discrete` action space; use `log_prob`")),
        }
    }

    /// The standard deviation of each continuous action.
    fn std(&self) -> PyResult<Value> {
        match &self.0 {
            OwnDistribution::Gaussian(gaussian) => made(|| gaussian.std()),
            _ => Err(type_error("`std` needs a `Box` action space")),
        }
    }
}

/// What `function` makes of `terms`, with PPO's usual metrics and any of its own.
pub fn loss(
    function: &Bound<'_, PyAny>,
    terms: OwnTerms,
    config: &PpoConfig,
) -> PyResult<(Array, Metrics)> {
    let terms = Bound::new(function.py(), Terms { terms, config: *config })?;
    let result = function.call1((&terms,))?;
    let (loss, own_metrics) = match result.is_instance_of::<PyTuple>() {
        true => result.extract().map(|(loss, metrics): (_, Bound<PyDict>)| (loss, Some(metrics))),
        false => Ok((result, None)),
    }
    .map_err(|_: PyErr| {
        type_error("`loss` must return a scalar, or a scalar and a dictionary of metrics")
    })?;
    let loss = to_array(&loss)?;
    if loss.ndim() > 0 || !loss.dtype().is_float() {
        return Err(type_error(format!(
            "`loss` gave {}{:?}, but must give a float scalar; take the `mean()` of a term",
            loss.dtype(),
            loss.shape()
        )));
    }
    let loss = loss.astype(DType::F32);
    let mut metrics =
        guarded(|| terms.borrow().terms.loss(config).1.with_loss("train/loss", loss.clone()))?;
    for (name, value) in own_metrics.iter().flatten() {
        let name: String = name
            .extract()
            .map_err(|_| type_error(format!("a metric's name is text, not {name:?}")))?;
        let name = if name.contains('/') { name } else { format!("train/{name}") };
        if metrics.array(&name).is_some() || LOGGED_LATER.contains(&&name[..]) {
            return Err(value_error(format!(
                "PPO logs `{name}` itself; choose another name for the metric"
            )));
        }
        let value = to_array(&value)?;
        metrics = guarded(|| metrics.with(name, value))?;
    }
    Ok((loss, metrics))
}

/// The metrics that PPO adds after the loss has returned.
const LOGGED_LATER: [&str; 5] = [
    "train/approx_kl",
    "train/explained_variance",
    "train/grad_norm",
    "train/learning_rate",
    "train/minibatches_seen",
];
