use std::collections::BTreeMap;

use keyfold_array::{Array, DType, Tree, tree};

use crate::TrainError;

/// Named scalars for a run's log. As a tree, they pass out of a loss through `grad`, `scan` and
/// `jit`.
///
/// ```
/// # use keyfold_rl::{Metrics, array::Array};
/// let metrics = Metrics::new().with("train/error", Array::from([1.0, 2.0]));
/// assert_eq!(metrics.get("train/error"), Some(1.5));
/// ```
#[derive(Clone, Debug, Default, Tree)]
pub struct Metrics {
    values: BTreeMap<String, Array>,
}

impl Metrics {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// With the mean of `values` under `name`.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, values: impl Into<Array>) -> Self {
        let values = values.into();
        let mean = if values.ndim() == 0 { values } else { values.mean() };
        self.values.insert(name.into(), mean.astype(DType::F32));
        self
    }

    /// With the value under `old`, if any, under `new` instead.
    #[must_use]
    pub fn renamed(mut self, old: &str, new: &str) -> Self {
        let value = self.values.remove(old);
        self.values.extend(value.map(|value| (new.to_owned(), value)));
        self
    }

    /// The array under `name`, which compiled code can use too.
    pub fn array(&self, name: &str) -> Option<&Array> {
        self.values.get(name)
    }

    /// Takes over the values of `newer`, and keeps those that it lacks.
    pub fn merge(&mut self, newer: Self) {
        self.values.extend(newer.values);
    }

    /// Fails, at this `step` of a run, if a metric with `loss` in its name is not finite.
    pub(crate) fn check_losses(&self, step: u64) -> Result<(), TrainError> {
        match self.iter().find(|(name, value)| !value.is_finite() && name.contains("loss")) {
            Some((name, value)) => {
                Err(TrainError::Diverged { step, what: format!("`{name}` is {value}") })
            }
            None => Ok(()),
        }
    }

    /// One mean for each name, after a `scan` has stacked them.
    #[must_use]
    pub fn mean(&self) -> Self {
        tree::map(self, Array::mean)
    }

    /// The value under `name`.
    pub fn get(&self, name: &str) -> Option<f32> {
        self.values.get(name).map(Array::item)
    }

    /// The names, in order, with their values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f32)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value.item()))
    }
}
