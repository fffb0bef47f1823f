//! Drawing slots in proportion to their masses.
//!
//! A node's children share a cache line, and a node is always recomputed from them, so the sums
//! never drift and depend only on the masses.

use keyfold_kernels::prefetch;

const LEAVES: usize = 16;
const CHILDREN: usize = 8;

#[derive(Clone)]
pub(super) struct SumTree {
    /// 0 for a slot that starts no complete window, and -0 for one that does but has no mass.
    masses: Vec<f32>,
    sums: Levels,
    /// The least mass above 0, if it is wanted.
    minima: Option<Levels>,
    positive: usize,
}

/// From the parents of the leaves up to the root, each padded to whole families.
#[derive(Clone)]
struct Levels(Vec<Vec<f64>>);

impl Levels {
    fn new(mut nodes: usize, blank: f64) -> Self {
        let mut levels = vec![vec![blank; nodes.next_multiple_of(CHILDREN)]];
        while nodes > 1 {
            nodes = nodes.div_ceil(CHILDREN);
            levels.push(vec![blank; nodes.next_multiple_of(CHILDREN)]);
        }
        Self(levels)
    }

    #[inline]
    fn set(&mut self, mut node: usize, mut value: f64, combine: impl Fn(f64, f64) -> f64) {
        for level in &mut self.0 {
            level[node] = value;
            node /= CHILDREN;
            value = pairwise(level.as_chunks::<CHILDREN>().0[node], &combine);
        }
    }

    fn root(&self) -> f64 {
        self.0[self.0.len() - 1][0]
    }
}

#[inline(always)]
fn pairwise(x: [f64; CHILDREN], combine: impl Fn(f64, f64) -> f64) -> f64 {
    let half = [0, 1, 2, 3].map(|at| combine(x[at], x[at + 4]));
    combine(combine(half[0], half[2]), combine(half[1], half[3]))
}

impl SumTree {
    /// `None` if the memory is not to be had.
    pub fn new(slots: usize, tracks_minimum: bool) -> Option<Self> {
        let (masses, parents) = (
            bytemuck::try_zeroed_vec(slots.next_multiple_of(LEAVES)).ok()?,
            slots.div_ceil(LEAVES),
        );
        let minima = tracks_minimum.then(|| Levels::new(parents, f64::INFINITY));
        Some(Self { masses, sums: Levels::new(parents, 0.0), minima, positive: 0 })
    }

    pub fn masses(&self) -> &[f32] {
        &self.masses
    }

    pub fn total(&self) -> f64 {
        self.sums.root()
    }

    pub fn minimum(&self) -> Option<f32> {
        self.minima.as_ref().map(|minima| minima.root() as f32)
    }

    /// The number of slots that can be drawn.
    pub fn positive(&self) -> usize {
        self.positive
    }

    pub fn is_open(&self, slot: usize) -> bool {
        self.masses[slot].to_bits() != 0
    }

    /// Gives `slot` a mass, or with `None`, closes it.
    #[inline]
    pub fn set(&mut self, slot: usize, mass: Option<f32>) {
        let mass = mass.map_or(0.0, |mass| if mass > 0.0 { mass } else { -0.0 });
        let old = std::mem::replace(&mut self.masses[slot], mass);
        if old == mass {
            return;
        }
        self.positive = self.positive + usize::from(mass > 0.0) - usize::from(old > 0.0);
        let family = self.masses.as_chunks::<LEAVES>().0[slot / LEAVES];
        let pairs =
            std::array::from_fn(|at| f64::from(family[at]) + f64::from(family[at + CHILDREN]));
        self.sums.set(slot / LEAVES, pairwise(pairs, |a, b| a + b), |a, b| a + b);
        if let Some(minima) = &mut self.minima {
            let least = family.into_iter().filter(|&mass| mass > 0.0).fold(f32::INFINITY, f32::min);
            minima.set(slot / LEAVES, least.into(), f64::min);
        }
    }

    /// Turns each `(_, point)`, with a point from 0 up to the total, into `(slot, _)`. All go down
    /// one level at a time, so that their cache misses overlap.
    pub fn locate(&self, searches: &mut [(usize, f64)]) {
        searches.iter_mut().for_each(|search| search.0 = 0);
        for (height, level) in self.sums.0.iter().enumerate().rev().skip(1) {
            for search in &mut *searches {
                descend(level.as_chunks::<CHILDREN>().0[search.0], search);
                match height {
                    0 => prefetch(&self.masses.as_chunks::<LEAVES>().0[search.0]),
                    1 => prefetch(&self.sums.0[0].as_chunks::<CHILDREN>().0[search.0]),
                    _ => {}
                }
            }
        }
        for search in searches {
            descend(self.masses.as_chunks::<LEAVES>().0[search.0].map(f64::from), search);
        }
    }
}

/// Moves to the child that holds the point, never to one without mass.
#[inline(always)]
fn descend<const N: usize>(children: [f64; N], (node, point): &mut (usize, f64)) {
    let mut starts = [0.0; N];
    for child in 1..N {
        starts[child] = starts[child - 1] + children[child - 1];
    }
    let mut child = starts[1..].iter().filter(|&&start| start <= *point).count();
    // Rounding can carry the point past the last child that has any.
    while child > 0 && children[child] == 0.0 {
        child -= 1;
    }
    (*node, *point) = (*node * N + child, *point - starts[child]);
}

#[cfg(test)]
mod tests {
    use keyfold_array::Key;

    use super::*;

    #[test]
    fn a_million_updates_leave_no_drift() {
        let (mut tree, mut rng) = (SumTree::new(1000, true).unwrap(), Key::new(0).into_rng());
        for update in 0..1_000_000 {
            tree.set(update % 3, Some(10f32.powf(rng.uniform(-6.0, 6.0))));
        }
        (0..).zip([1.0, 0.0, 3.0]).for_each(|(slot, mass)| tree.set(slot, Some(mass)));
        assert_eq!((tree.total(), tree.minimum(), tree.positive()), (4.0, Some(1.0), 2));

        let mut searches =
            [0.0, 1f64.next_down(), 1.0, 4f64.next_down(), 4.0].map(|point| (0, point));
        tree.locate(&mut searches);
        assert_eq!(searches.map(|search| search.0), [0, 0, 2, 2, 2]);
    }
}
