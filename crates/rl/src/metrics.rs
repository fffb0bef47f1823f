use std::collections::BTreeMap;

use keyfold_array::{Array, DType, Tree, tree};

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
        self.values.insert(name.into(), values.into().mean().astype(DType::F32));
        self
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
