use keyfold_array::{Array, DType, Key, Tree};

use super::{Gaussian, MultiCategorical};

/// Independent discrete and continuous parts, for each of a batch `[...]`. A draw is
/// `f32[..., k + width]`: the integers, and then the rest.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, distributions::*};
/// let gear = MultiCategorical::new(&Array::from([0.0, 0.0, 5.0]), &[3]);
/// let steer = Gaussian::new(&Array::from([0.5]), &Array::zeros([1]));
/// assert_eq!(Mixed::new(Some(gear), Some(steer)).mode(), Array::from([2.0, 0.5]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Mixed {
    /// The distribution of the integers.
    pub discrete: Option<MultiCategorical>,
    /// The distribution of the floats.
    pub continuous: Option<Gaussian>,
}

const SOME: &str = "Mixed: it needs at least one part";

impl Mixed {
    /// The distribution with these parts. Panics if there is neither.
    #[track_caller]
    pub fn new(discrete: Option<MultiCategorical>, continuous: Option<Gaussian>) -> Self {
        assert!(discrete.is_some() || continuous.is_some(), "{SOME}");
        Self { discrete, continuous }
    }

    /// One draw each.
    pub fn sample(&self, key: Key) -> Array {
        let [first, second] = key.split();
        self.joined(|it| it.sample(first), |it| it.sample(second))
    }

    /// The likeliest values.
    pub fn mode(&self) -> Array {
        self.joined(MultiCategorical::mode, Gaussian::mode)
    }

    /// `[...]`: the logarithm of the integers' probability times the floats' density.
    #[track_caller]
    pub fn log_prob(&self, values: &Array) -> Array {
        let halves =
            values.split_at([self.discrete.as_ref().map_or(0, MultiCategorical::count)], -1);
        self.summed(|it| it.log_prob(&halves[0].astype(DType::I32)), |it| it.log_prob(&halves[1]))
    }

    /// `[...]`, in nats.
    pub fn entropy(&self) -> Array {
        self.summed(MultiCategorical::entropy, Gaussian::entropy)
    }

    /// The value whose parts these functions give.
    pub(crate) fn joined(
        &self,
        integers: impl FnOnce(&MultiCategorical) -> Array,
        floats: impl FnOnce(&Gaussian) -> Array,
    ) -> Array {
        let integers = self.discrete.as_ref().map(|it| integers(it).astype(DType::F32));
        let parts = integers.into_iter().chain(self.continuous.as_ref().map(floats));
        Array::concatenate(&parts.collect::<Vec<_>>(), -1)
    }

    fn summed(
        &self,
        first: impl FnOnce(&MultiCategorical) -> Array,
        second: impl FnOnce(&Gaussian) -> Array,
    ) -> Array {
        let terms = [self.discrete.as_ref().map(first), self.continuous.as_ref().map(second)];
        terms.into_iter().flatten().reduce(|sum, term| sum + term).expect(SOME)
    }
}
