use std::collections::BTreeMap;
use std::sync::Arc;

use keyfold_array::{
    Array, Index, Key, OutOfBounds, Tree, device_put, scan, vmap_axes, with_default_device,
};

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
    /// The parts that have equally many classes are one batch, of `[..., parts]`.
    groups: Vec<Categorical>,
    /// For each group, the positions of its parts.
    #[tree(static)]
    members: Arc<[Vec<usize>]>,
}

impl MultiCategorical {
    /// From the logits of each in turn, along the last axis. Panics unless `classes` sum to its
    /// length.
    #[track_caller]
    pub fn new(logits: &Array, classes: &[usize]) -> Self {
        assert!(
            !classes.is_empty() && logits.shape().last() == Some(&classes.iter().sum()),
            "MultiCategorical: logits of shape {:?} are not those of {classes:?}",
            logits.shape()
        );
        let mut members = BTreeMap::<usize, Vec<usize>>::new();
        let mut starts = vec![0];
        for (part, &count) in classes.iter().enumerate() {
            members.entry(count).or_default().push(part);
            starts.push(starts[part] + count);
        }
        let group = |(&count, parts): (&usize, &Vec<usize>)| {
            let columns = parts.iter().flat_map(|&part| starts[part]..starts[part + 1]);
            let shape = [&logits.shape()[..logits.ndim() - 1], &[parts.len(), count]].concat();
            Categorical::new(
                &pick(logits, &Vec::from_iter(columns), logits.ndim() - 1).reshape(shape),
            )
        };
        Self {
            groups: members.iter().map(group).collect(),
            members: members.into_values().collect(),
        }
    }

    /// One draw each. The parts take their keys from `key` in turn, by [`Key::fresh`].
    pub fn sample(&self, key: Key) -> Array {
        let next = |mut key: Key, _: Array| {
            let fresh = key.fresh();
            (key, fresh.into_array())
        };
        // The steps repeat one constant, which lets a rollout make all of its keys beforehand.
        let key = key.into_array();
        let steps = with_default_device(key.device(), || Array::zeros([self.count()]));
        let words = scan(Key::from_array(key), steps, next).1;
        self.joined(|parts, group| {
            let keys = Key::from_array(pick(&words, parts, 0));
            let sample = |(key, part): (Key, Categorical)| part.sample(key);
            vmap_axes(sample, (0, -2), -1)((keys, group.clone()))
        })
    }

    /// The likeliest classes.
    pub fn mode(&self) -> Array {
        self.joined(|_, group| group.mode())
    }

    /// `[...]`: the log-probability of `classes`, which are `i32[..., k]`.
    #[track_caller]
    pub fn log_prob(&self, classes: &Array) -> Array {
        let count = self.count();
        assert!(
            classes.shape().last() == Some(&count),
            "log_prob: the classes' shape must end in {count}, but is {:?}",
            classes.shape()
        );
        self.joined(|parts, group| group.log_prob(&pick(classes, parts, classes.ndim() - 1)))
            .sum_axis(-1)
    }

    /// `[...]`, in nats.
    pub fn entropy(&self) -> Array {
        self.joined(|_, group| group.entropy()).sum_axis(-1)
    }

    /// How many integers a draw has.
    pub(super) fn count(&self) -> usize {
        self.members.iter().map(Vec::len).sum()
    }

    /// The `values` of each group's parts, as `[..., k]` in the order of the parts.
    fn joined(&self, values: impl Fn(&[usize], &Categorical) -> Array) -> Array {
        let each = self.members.iter().zip(&self.groups).map(|(parts, group)| values(parts, group));
        let mut places = vec![0; self.count()];
        self.members.iter().flatten().enumerate().for_each(|(place, &part)| places[part] = place);
        let grouped = Array::concatenate(&Vec::from_iter(each), -1);
        pick(&grouped, &places, grouped.ndim() - 1)
    }
}

/// The entries at `positions` along `axis`.
fn pick(array: &Array, positions: &[usize], axis: usize) -> Array {
    if positions.is_sorted_by(|&position, &next| next == position + 1) {
        let start = positions.first().copied().unwrap_or(0);
        let mut index = vec![Index::from(..); axis];
        index.push((start..start + positions.len()).into());
        return array.get(index);
    }
    array.take_with(&device_put(&Array::from(positions), array.device()), axis, OutOfBounds::Clip)
}
