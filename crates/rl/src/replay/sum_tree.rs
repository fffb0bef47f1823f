//! Drawing slots in proportion to their masses.
//!
//! A node's children share a cache line, and a node is always recomputed from them, so the sums
//! never drift and depend only on the masses.

use keyfold_kernels::prefetch;

use super::storage::table;

const LEAVES: usize = 16;
const CHILDREN: usize = 8;

#[derive(Clone)]
pub(super) struct SumTree {
    /// A slot that starts no complete window has 0. A slot whose window has no mass has -0.
    masses: Vec<f32>,
    sums: Levels,
    /// The least mass above 0, if it is wanted.
    minima: Option<Levels>,
    positive: usize,
}

/// The levels from the parents of the leaves up to the root, each padded to full groups of
/// siblings.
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

    /// Recomputes the ancestors of `slots` a level at a time, so that no sum waits for another.
    #[inline(always)]
    fn refresh(
        &mut self,
        masses: &[f32],
        slots: &[usize],
        value: impl Fn(f32) -> f64,
        combine: impl Fn(f64, f64) -> f64,
    ) {
        for parent in slots.iter().map(|slot| slot / LEAVES) {
            let family = &masses.as_chunks::<LEAVES>().0[parent];
            let mut pairs = [0.0; CHILDREN];
            for (at, pair) in pairs.iter_mut().enumerate() {
                *pair = combine(value(family[at]), value(family[at + CHILDREN]));
            }
            self.0[0][parent] = pairwise(&pairs, &combine);
        }
        for height in 1..self.0.len() {
            let [below, level] = &mut self.0[height - 1..=height] else { unreachable!() };
            let families = below.as_chunks::<CHILDREN>().0;
            let shift = LEAVES.ilog2() + CHILDREN.ilog2() * height as u32;
            let mut recompute = |node: usize| level[node] = pairwise(&families[node], &combine);
            match families.len() <= slots.len() {
                true => (0..families.len()).for_each(recompute),
                false => slots.iter().for_each(|slot| recompute(slot >> shift)),
            }
        }
    }

    fn root(&self) -> f64 {
        self.0[self.0.len() - 1][0]
    }
}

#[inline(always)]
fn pairwise(x: &[f64; CHILDREN], combine: impl Fn(f64, f64) -> f64) -> f64 {
    let half = |at: usize| combine(combine(x[at], x[at + 4]), combine(x[at + 2], x[at + 6]));
    combine(half(0), half(1))
}

impl SumTree {
    /// Gives `None` if memory has run out.
    pub fn new(slots: usize, tracks_minimum: bool) -> Option<Self> {
        let masses = table(slots.next_multiple_of(LEAVES))?;
        let parents = slots.div_ceil(LEAVES);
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
        if self.replace(slot, mass) {
            self.refresh(&[slot]);
        }
    }

    /// Gives each of `slots` its mass, in order.
    pub fn set_all(&mut self, slots: &[usize], masses: &[f32]) {
        slots.iter().zip(masses).for_each(|(&slot, &mass)| _ = self.replace(slot, Some(mass)));
        self.refresh(slots);
    }

    /// Returns whether the sums are now out of date.
    #[inline]
    fn replace(&mut self, slot: usize, mass: Option<f32>) -> bool {
        let mass = mass.map_or(0.0, |mass| if mass > 0.0 { mass } else { -0.0 });
        let old = std::mem::replace(&mut self.masses[slot], mass);
        self.positive = self.positive + usize::from(mass > 0.0) - usize::from(old > 0.0);
        old != mass
    }

    fn refresh(&mut self, slots: &[usize]) {
        self.sums.refresh(&self.masses, slots, f64::from, |a, b| a + b);
        if let Some(minima) = &mut self.minima {
            minima.refresh(
                &self.masses,
                slots,
                |mass| if mass > 0.0 { mass.into() } else { f64::INFINITY },
                f64::min,
            );
        }
    }

    /// Turns each `(_, point)`, with a point from 0 up to the total, into `(slot, _)`. All searches
    /// descend one level at a time, so that their cache misses overlap.
    pub fn locate(&self, searches: &mut [(usize, f64)]) {
        searches.iter_mut().for_each(|search| search.0 = 0);
        for (height, level) in self.sums.0.iter().enumerate().rev().skip(1) {
            for search in &mut *searches {
                descend(&level.as_chunks::<CHILDREN>().0[search.0], search);
                match height {
                    0 => prefetch(&self.masses.as_chunks::<LEAVES>().0[search.0]),
                    1 => prefetch(&self.sums.0[0].as_chunks::<CHILDREN>().0[search.0]),
                    _ => {}
                }
            }
        }
        for search in searches {
            descend(&self.masses.as_chunks::<LEAVES>().0[search.0], search);
        }
    }
}

/// Moves to the child that holds the point, and never to a child without mass.
#[inline(always)]
fn descend<T: Copy + Into<f64>, const N: usize>(
    children: &[T; N],
    (node, point): &mut (usize, f64),
) {
    let mut starts = [0.0; N];
    let mut start = 0.0;
    let mut child = 0;
    for next in 1..N {
        start += children[next - 1].into();
        starts[next] = start;
        child += usize::from(start <= *point);
    }
    // Rounding can carry the point past the last child that has any mass.
    while children[child].into() == 0.0 && child > 0 {
        child -= 1;
    }
    *node = *node * N + child;
    *point -= starts[child];
}

#[cfg(test)]
mod tests {
    use keyfold_array::Key;

    use super::*;

    #[test]
    fn a_million_updates_leave_no_drift() {
        let mut tree = SumTree::new(1000, true).unwrap();
        let mut rng = Key::new(0).into_rng();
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
