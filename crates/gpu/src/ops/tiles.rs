//! The product in which each cube computes a tile, from panels of both factors in shared memory.

use super::sums::{Then, accumulate, finish};
use crate::View;
use crate::code::{Area, CUBE_THREADS, Kernel, LONGEST_LOOP, Term, Value};
use crate::window::Window;

/// A cube's threads are a square with this side.
const SIDE: usize = CUBE_THREADS.isqrt();
/// Tiles shrink, and long sums are split, until there are about this many cubes to run at once.
const ENOUGH_CUBES: usize = 128;
/// A sum is split only into parts of at least this many terms.
const SHORTEST_PART: usize = 256;
/// The words of shared memory that every GPU has.
const SHARED: usize = 1 << 12;
/// A thread's rows or columns lie in runs of up to this many, which take one load. Each line of a
/// panel is padded by the same number, so that the lines fall in different banks.
const RUN: usize = 4;

/// How a product of `[batch, m, k, n]` is divided among cubes. The sizes alone decide it.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    sizes: [usize; 4],
    /// The numbers of rows and columns that one thread computes.
    each: [usize; 2],
    /// How many parts the shared axis is cut into. Their sums have yet to be added.
    pub splits: usize,
}

impl Tiling {
    pub fn new(sizes @ [_, m, k, n]: [usize; 4]) -> Self {
        let each = [m, n].map(|len| len.div_ceil(SIDE).next_power_of_two().min(8));
        let mut tiling = Self { sizes, each, splits: 1 };
        if k >= 4 * SHORTEST_PART {
            let wanted = (2 * ENOUGH_CUBES / tiling.cubes()).min(k / SHORTEST_PART);
            tiling.splits = wanted.max(k.div_ceil(LONGEST_LOOP));
        }
        while tiling.cubes() < ENOUGH_CUBES && tiling.each != [1, 1] {
            tiling.each[usize::from(tiling.each[1] > tiling.each[0])] /= 2;
        }
        tiling
    }

    /// The cubes along the batch, the splits, the rows and the columns.
    fn grid(self) -> [usize; 4] {
        let [count, m, _, n] = self.sizes;
        let [rows, columns] = self.each;
        [count, self.splits, m.div_ceil(SIDE * rows), n.div_ceil(SIDE * columns)]
    }

    fn cubes(self) -> usize {
        self.grid().iter().product()
    }

    /// How much of the shared axis the panels hold.
    fn depth(self) -> usize {
        1 << (SHARED / (SIDE * (self.each[0] + self.each[1]) + 2 * RUN)).ilog2()
    }

    /// The partial products, `[batch, splits, m, n]`. An epilogue needs a single split.
    pub fn multiply(self, left: &View, right: &View, then: Then) -> View {
        let [count, m, k, n] = self.sizes;
        let depth = self.depth();
        let dtype = left.dtype;
        let part = k.div_ceil(self.splits).next_multiple_of(depth);
        let product = left.program.empty(dtype, &[count, self.splits, m, n]);
        left.program.on_cubes(self.cubes(), |kernel, cube, unit| {
            let [batch, split, down, across] = kernel.coordinates(cube, &self.grid())[..] else {
                unreachable!()
            };
            let rows = Panel::new(kernel, &left.transpose(&[0, 2, 1]), self.each[0], down, 0);
            let columns = Panel::new(kernel, right, self.each[1], across, depth * rows.pitch());
            kernel.share(depth * (rows.pitch() + columns.pitch()));
            let y = unit / SIDE as u32;
            let x = unit % SIDE as u32;

            let begin = split * kernel.count(part);
            let end = (begin + kernel.count(part)).min(kernel.count(k));
            let places = [&rows, &columns].map(|panel| panel.places(unit, depth));
            let loads = || {
                let panels = [&rows, &columns].into_iter().zip(&places);
                panels.flat_map(|(panel, places)| places.iter().map(move |&place| (panel, place)))
            };
            let fetch = |from| loads().map(move |(panel, at)| panel.fetch(batch, from, end, at));

            // The next panels are fetched while the current panels are multiplied.
            let size = self.each[0] * self.each[1];
            let first: Vec<Value> =
                vec![kernel.argument(0); size].into_iter().chain(fetch(begin)).collect();
            let last = kernel.fold_all(kernel.count(part / depth), &first, |state, iteration| {
                let (sums, fetched) = state.split_at(size);
                for ((panel, [line, outer]), &word) in loads().zip(fetched) {
                    kernel.store(Area::Shared, panel.index(line, outer), word);
                }
                kernel.barrier();
                let next: Vec<Value> = fetch(begin + (iteration + 1) * depth as u32).collect();
                let sums = kernel.fold_all((depth as u32).of(kernel), sums, |sums, line| {
                    let xs = rows.load(line, y);
                    let ys = columns.load(line, x);
                    let pairs = xs.iter().flat_map(|&x| ys.iter().map(move |&y| (x, y)));
                    pairs.zip(sums).map(|((x, y), sum)| accumulate(dtype, sum, x, y)).collect()
                });
                kernel.barrier();
                [sums, next].concat()
            });

            let target = kernel.open(&product);
            let then = then.map(|(epilogue, operand)| (epilogue, kernel.open(&operand)));
            let own_rows = rows.positions(y);
            let own_columns = columns.positions(x);
            for (&row, sums) in own_rows.iter().zip(last.chunks(self.each[1])) {
                for (&column, &sum) in own_columns.iter().zip(sums) {
                    let word = then.as_ref().map_or(sum, |(epilogue, operand)| {
                        finish(*epilogue, sum, operand.read(&[batch, row, column]))
                    });
                    let exists = row.less(rows.len) & column.less(columns.len);
                    kernel.when(exists, || target.write(&[batch, split, row, column], word));
                }
            }
        });
        product
    }
}

/// A cube's part of a factor of `[batch, k, outer]`. In shared memory it has a line for each `k`.
struct Panel<'k> {
    factor: Window<'k>,
    /// Whether neighbours along `k` are closer in memory than those along `outer`.
    runs_along_k: bool,
    /// The length of `outer`, and where the tile starts on it.
    len: Value<'k>,
    corner: Value<'k>,
    /// How much of `outer` one thread has.
    each: usize,
    /// The panel's offset in shared memory.
    start: usize,
}

impl<'k> Panel<'k> {
    fn new(kernel: &'k Kernel, factor: &View, each: usize, tile: Value<'k>, start: usize) -> Self {
        Self {
            factor: kernel.open(factor),
            runs_along_k: factor.strides[1].abs() == 1,
            len: kernel.count(factor.shape[2]),
            corner: tile * (SIDE * each) as u32,
            each,
            start,
        }
    }

    fn pitch(&self) -> usize {
        SIDE * self.each + RUN
    }

    fn index(&self, line: Value<'k>, outer: Value<'k>) -> Value<'k> {
        line * self.pitch() as u32 + outer + self.start as u32
    }

    /// For each element that thread `unit` fetches, its line and its place in the line.
    fn places(&self, unit: Value<'k>, depth: usize) -> Vec<[Value<'k>; 2]> {
        let width = (SIDE * self.each) as u32;
        let depth = depth as u32;
        let place = |first: u32| match self.runs_along_k {
            true => [unit % depth, unit / depth + first / depth],
            false => [unit / width + first / width, unit % width],
        };
        (0..width * depth).step_by(CUBE_THREADS).map(place).collect()
    }

    /// The element at a place of the panel that starts at `from`, or 0 from `end` on.
    fn fetch(
        &self,
        batch: Value<'k>,
        from: Value<'k>,
        end: Value<'k>,
        [line, outer]: [Value<'k>; 2],
    ) -> Value<'k> {
        let inner = from + line;
        let outer = (self.corner + outer).min(self.len - 1);
        inner.less(end).select(self.factor.read(&[batch, inner, outer]), 0)
    }

    /// The places in a line that belong to the thread with this number along the cube's side.
    fn own(&self, thread: Value<'k>) -> impl Iterator<Item = Value<'k>> {
        let run = self.each.min(RUN);
        let first = thread * run as u32;
        (0..self.each).map(move |at| first + (at / run * SIDE * run + at % run) as u32)
    }

    /// The places of [`Self::own`], as rows or columns of the product.
    fn positions(&self, thread: Value<'k>) -> Vec<Value<'k>> {
        self.own(thread).map(|outer| self.corner + outer).collect()
    }

    fn load(&self, line: Value<'k>, thread: Value<'k>) -> Vec<Value<'k>> {
        let load = |outer| line.kernel.load(Area::Shared, self.index(line, outer));
        self.own(thread).map(load).collect()
    }
}
