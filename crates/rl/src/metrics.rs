use std::sync::Arc;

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
    /// The labels are sorted by name. Every call of a compiled function gives the same labels.
    #[tree(static)]
    labels: Arc<Vec<Label>>,
    values: Vec<Array>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Label {
    name: String,
    is_loss: bool,
    /// Whether only a delayed update gives the metric, so that an iteration may have no value for
    /// it.
    is_delayed: bool,
}

/// The name under which a metric of one policy or one agent is logged.
pub(crate) fn named_for(metric: &str, owner: &str) -> String {
    format!("{metric}/{owner}")
}

impl Metrics {
    /// An empty set of metrics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the mean of `values` under `name`.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, values: impl Into<Array>) -> Self {
        self.insert(
            &Label { name: name.into(), is_loss: false, is_delayed: false },
            mean_of(values.into()),
        );
        self
    }

    /// As [`Self::with`], for a loss. A run has diverged once a loss is not finite.
    #[must_use]
    pub fn with_loss(mut self, name: impl Into<String>, values: impl Into<Array>) -> Self {
        self.insert(
            &Label { name: name.into(), is_loss: true, is_delayed: false },
            mean_of(values.into()),
        );
        self
    }

    /// Moves any value under the name `old` to the name `new`.
    #[must_use]
    pub fn renamed(mut self, old: &str, new: &str) -> Self {
        if let Ok(at) = self.find(old) {
            let label =
                Label { name: new.to_owned(), ..Arc::make_mut(&mut self.labels).remove(at) };
            let value = self.values.remove(at);
            self.insert(&label, value);
        }
        self
    }

    /// The same metrics, as those of the policy `owner`.
    pub(crate) fn named_for(self, owner: &str) -> Self {
        let mut own = Self::new();
        for (label, value) in self.labels.iter().zip(self.values) {
            own.insert(&Label { name: named_for(&label.name, owner), ..label.clone() }, value);
        }
        own
    }

    /// The array under `name`, which compiled code can use too.
    pub fn array(&self, name: &str) -> Option<&Array> {
        self.find(name).ok().map(|at| &self.values[at])
    }

    /// Takes over the values of `newer`, and keeps the metrics that `newer` lacks.
    pub fn merge(&mut self, newer: Self) {
        newer.labels.iter().zip(newer.values).for_each(|(label, value)| self.insert(label, value));
    }

    /// One mean for each name, after a `scan` has stacked them.
    #[must_use]
    pub fn mean(&self) -> Self {
        tree::map(self, Array::mean)
    }

    /// For each name, the mean over the `parts` that have it, weighted by each part's number of
    /// updates.
    pub(crate) fn average(parts: &[(Self, u64)]) -> Self {
        let mut average = parts.first().map(|part| part.0.clone()).unwrap_or_default();
        parts.iter().skip(1).for_each(|part| average.merge(part.0.clone()));
        for (label, value) in average.labels.iter().zip(&mut average.values) {
            let mut sum = 0.0;
            let mut updates = 0.0;
            for (metrics, count) in parts {
                if let Some(mean) = metrics.get(&label.name) {
                    sum += f64::from(mean) * *count as f64;
                    updates += *count as f64;
                }
            }
            *value = (sum / updates).into();
        }
        average
    }

    /// Marks all metrics as coming from delayed updates.
    pub(crate) fn delayed(mut self) -> Self {
        Arc::make_mut(&mut self.labels).iter_mut().for_each(|label| label.is_delayed = true);
        self
    }

    /// The metrics that are not [marked](Self::delayed) as delayed.
    pub(crate) fn without_delayed(&self) -> Self {
        let kept = self.labels.iter().cloned().zip(self.values.clone());
        let (labels, values) = kept.filter(|(label, _)| !label.is_delayed).unzip();
        Self { labels: Arc::new(labels), values }
    }

    /// Fails, at this `step` of a run, if a loss is not finite.
    pub(crate) fn check_losses(&self, step: u64) -> Result<(), TrainError> {
        let mut labelled = self.labels.iter().zip(self.iter());
        match labelled.find(|(label, (_, value))| label.is_loss && !value.is_finite()) {
            Some((_, (name, value))) => {
                Err(TrainError::Diverged { step, what: format!("`{name}` is {value}") })
            }
            None => Ok(()),
        }
    }

    /// As [`Self::check_losses`], and fails too unless the parameters `are_finite`.
    pub(crate) fn check(&self, are_finite: bool, step: u64) -> Result<(), TrainError> {
        self.check_losses(step)?;
        let diverged =
            || TrainError::Diverged { step, what: "the parameters are not finite".into() };
        are_finite.then_some(()).ok_or_else(diverged)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.labels.iter().map(|label| &label.name[..])
    }

    /// Leaves only the names, until [`Self::with_values`].
    pub(crate) fn take_values(&mut self) -> Vec<Array> {
        std::mem::take(&mut self.values)
    }

    pub(crate) fn with_values(self, values: Vec<Array>) -> Self {
        Self { values, ..self }
    }

    /// The value under `name`.
    pub fn get(&self, name: &str) -> Option<f32> {
        self.array(name).map(Array::item)
    }

    /// The names, in order, with their values.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f32)> {
        self.labels.iter().zip(&self.values).map(|(label, value)| (&label.name[..], value.item()))
    }

    fn find(&self, name: &str) -> Result<usize, usize> {
        self.labels.binary_search_by(|label| label.name.as_str().cmp(name))
    }

    fn insert(&mut self, label: &Label, value: Array) {
        match self.find(&label.name) {
            Ok(at) => {
                self.values[at] = value;
                if self.labels[at] != *label {
                    Arc::make_mut(&mut self.labels)[at] = label.clone();
                }
            }
            Err(at) => {
                Arc::make_mut(&mut self.labels).insert(at, label.clone());
                self.values.insert(at, value);
            }
        }
    }
}

fn mean_of(values: Array) -> Array {
    if values.ndim() == 0 { values } else { values.mean() }.astype(DType::F32)
}
