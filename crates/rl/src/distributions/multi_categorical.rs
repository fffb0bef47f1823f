use keyfold_array::{Array, Key, Tree};

use super::Categorical;

/// Several independent [`Categorical`]s, for each of a batch `[...]`. A draw is `i32[..., k]`.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, distributions::MultiCategorical};
/// let pair = MultiCategorical::new(&Array::from([0.0, 1.0, 5.0, 0.0, 0.0]), &[2, 3]);
/// assert_eq!(pair.mode(), Array::from([1, 0]));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct MultiCategorical {
    parts: Vec<Categorical>,
}

impl MultiCategorical {
    /// From the logits of each in turn, along the last axis. Panics unless `classes` sum to its
    /// length.
    #[track_caller]
    pub fn new(logits: &Array, classes: &[usize]) -> Self {
        let ends: Vec<usize> = (1..=classes.len()).map(|end| classes[..end].iter().sum()).collect();
        assert!(
            !ends.is_empty() && ends.last() == logits.shape().last(),
            "MultiCategorical: logits of shape {:?} are not those of {classes:?}",
            logits.shape()
        );
        let parts = logits.split_at(&ends[..ends.len() - 1], -1);
        Self { parts: parts.iter().map(Categorical::new).collect() }
    }

    /// One draw each.
    pub fn sample(&self, mut key: Key) -> Array {
        self.stacked(|_, part| part.sample(key.fresh()))
    }

    /// The likeliest classes.
    pub fn mode(&self) -> Array {
        self.stacked(|_, part| part.mode())
    }

    /// `[...]`: the log-probability of `classes`, which are `i32[..., k]`.
    #[track_caller]
    pub fn log_prob(&self, classes: &Array) -> Array {
        let count = self.parts.len();
        assert!(
            classes.shape().last() == Some(&count),
            "log_prob: the classes' shape must end in {count}, but is {:?}",
            classes.shape()
        );
        let each = classes.split(count, -1);
        self.stacked(|at, part| part.log_prob(&each[at].squeeze_axis(-1))).sum_axis(-1)
    }

    /// `[...]`, in nats.
    pub fn entropy(&self) -> Array {
        self.stacked(|_, part| part.entropy()).sum_axis(-1)
    }

    /// How many integers a draw has.
    pub(super) fn count(&self) -> usize {
        self.parts.len()
    }

    fn stacked(&self, mut value: impl FnMut(usize, &Categorical) -> Array) -> Array {
        let values = self.parts.iter().enumerate().map(|(at, part)| value(at, part));
        Array::stack(&values.collect::<Vec<_>>(), -1)
    }
}
