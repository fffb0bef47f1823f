//! The product in which each cube computes a tile, from panels of both factors in shared memory.

use super::epilogue::{Epilogue, Sum};
use crate::View;
use crate::code::{Area, CUBE_THREADS, Kernel, LONGEST_LOOP, Term, Value};
use crate::elements::accumulate;
use crate::task::Element;
use crate::window::Window;

/// A cube's threads are a square with this side.
const SIDE: usize = CUBE_THREADS.isqrt();
/// Tiles shrink, and long sums are split, until there are about this many cubes to run at once.
const ENOUGH_CUBES: usize = 128;
/// A sum is split only into parts of at least this many terms.
const SHORTEST_PART: usize = 256;
/// The words of shared memory that every GPU has.
const SHARED: usize = 1 << 12;
/// In a panel, a thread's rows or columns lie in runs of up to this many, which take one load. Each
/// line of a panel is padded by the same number, so that the lines fall in different banks.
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
        let fitting = 1 << (SHARED / (SIDE * (self.each[0] + self.each[1]) + 2 * RUN)).ilog2();
        self.sizes[2].next_power_of_two().min(fitting)
    }

    /// Gives `epilogue` the `[batch * splits, m, n]` partial products.
    pub fn multiply(self, left: &View, right: &View, epilogue: &Epilogue) {
        let k = self.sizes[2];
        let depth = self.depth();
        let dtype = left.dtype;
        let part = k.div_ceil(self.splits).next_multiple_of(depth);
        left.program.on_cubes(self.cubes(), |kernel, cube, unit| {
            let [batch, split, down, across] = kernel.coordinates(cube, &self.grid())[..] else {
                unreachable!()
            };
            let rows = Panel::new(kernel, &left.transpose(&[0, 2, 1]), self.each[0], down, 0);
            let columns = Panel::new(kernel, right, self.each[1], across, depth * rows.pitch());
            kernel.share(depth * (rows.pitch() + columns.pitch()));
            let [y, x] = place_in_square(unit);

            let begin = split * kernel.count(part);
            let places = [&rows, &columns].map(|panel| panel.places(unit, depth));
            let loads = || {
                let panels = [&rows, &columns].into_iter().zip(&places);
                panels.flat_map(|(panel, places)| places.iter().map(move |&place| (panel, place)))
            };
            let fetch = |from| loads().map(move |(panel, place)| panel.fetch(batch, from, place));
            let share = |fetched: &[Value]| {
                for ((panel, [line, place]), &word) in loads().zip(fetched) {
                    kernel.store(Area::Shared, panel.index(line, place), word);
                }
                kernel.barrier();
            };
            let add_panels = |sums: &[_]| {
                kernel.fold_all((depth as u32).of(kernel), sums, |sums, line| {
                    let xs = rows.load(line, y);
                    let ys = columns.load(line, x);
                    let pairs = xs.iter().flat_map(|&x| ys.iter().map(move |&y| (x, y)));
                    pairs.zip(sums).map(|((x, y), sum)| accumulate(dtype, sum, x, y)).collect()
                })
            };

            // The next panels are fetched while the current panels are multiplied.
            let size = self.each[0] * self.each[1];
            let first: Vec<Value> =
                vec![kernel.argument(0); size].into_iter().chain(fetch(begin)).collect();
            let earlier_panels = kernel.count(part / depth - 1);
            let state = kernel.fold_all(earlier_panels, &first, |state, iteration| {
                share(&state[size..]);
                let next: Vec<Value> = fetch(begin + (iteration + 1) * depth as u32).collect();
                let sums = add_panels(&state[..size]);
                kernel.barrier();
                [sums, next].concat()
            });
            share(&state[size..]);
            let words = add_panels(&state[..size]);

            let batch = batch * kernel.count(self.splits) + split;
            let own_columns = columns.positions(x);
            let mut sums = Vec::new();
            for (row, words) in rows.positions(y).into_iter().zip(words.chunks(self.each[1])) {
                for (column, &word) in own_columns.iter().zip(words) {
                    let exists = row.exists.zip(column.exists).map(|(x, y)| x & y);
                    sums.push(Sum { word, at: [batch, row.position, column.position], exists });
                }
            }
            epilogue.finish(kernel, &sums);
        });
    }
}

/// The row and the column of thread `unit` in its cube's square.
///
/// Each 32 threads take 4 rows of 8 columns, and each 4 threads take 2 rows of 2. Neighbours then
/// load the same words from both panels, which halves the time of those loads on NVIDIA's GPUs.
fn place_in_square(unit: Value<'_>) -> [Value<'_>; 2] {
    let row = unit % 2 + unit / 16 % 2 * 2 + unit / 64 * 4;
    let column = unit / 2 % 8 + unit / 32 % 2 * 8;
    [row, column]
}

/// A cube's part of a factor of `[batch, k, outer]`. In shared memory it has a line for each `k`.
///
/// A thread has every 16th position of `outer`, so that neighbouring threads write neighbouring
/// results. A line holds the positions in another order, in which a thread's own are in runs.
struct Panel<'k> {
    factor: Window<'k>,
    /// Whether neighbours along `k` are closer in memory than those along `outer`.
    runs_along_k: bool,
    k: Value<'k>,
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
            k: kernel.count(factor.shape[1]),
            len: kernel.count(factor.shape[2]),
            corner: tile * (SIDE * each) as u32,
            each,
            start,
        }
    }

    fn pitch(&self) -> usize {
        SIDE * self.each + RUN
    }

    fn run(&self) -> u32 {
        self.each.min(RUN) as u32
    }

    fn index(&self, line: Value<'k>, place: Value<'k>) -> Value<'k> {
        line * self.pitch() as u32 + place + self.start as u32
    }

    /// For each element that thread `unit` fetches, its line and its place in the line. Several
    /// threads fetch the same element of a panel that has fewer elements than the cube has threads.
    fn places(&self, unit: Value<'k>, depth: usize) -> Vec<[Value<'k>; 2]> {
        let width = (SIDE * self.each) as u32;
        let depth = depth as u32;
        let unit = unit % (width * depth);
        let place = |first: u32| match self.runs_along_k {
            true => [unit % depth, unit / depth + first / depth],
            false => [unit / width + first / width, unit % width],
        };
        (0..width * depth).step_by(CUBE_THREADS).map(place).collect()
    }

    /// The element at a place of the panel that starts at `from`, or 0 past the end of `k`.
    fn fetch(&self, batch: Value<'k>, from: Value<'k>, [line, place]: [Value<'k>; 2]) -> Value<'k> {
        let inner = from + line;
        let thread = place / self.run() % SIDE as u32;
        let number = place / (self.run() * SIDE as u32) * self.run() + place % self.run();
        let outer = (self.corner + number * SIDE as u32 + thread).min(self.len - 1);
        inner.less(self.k).select(self.factor.read(&[batch, inner.min(self.k - 1), outer]), 0)
    }

    /// The rows or columns of the product that belong to the thread with this number along the
    /// cube's side.
    fn positions(&self, thread: Value<'k>) -> Vec<Element<'k>> {
        let element = |number: usize| {
            let position = self.corner + thread + (number * SIDE) as u32;
            Element { position: position.min(self.len - 1), exists: Some(position.less(self.len)) }
        };
        (0..self.each).map(element).collect()
    }

    /// The elements of a line at the [positions](Self::positions) of `thread`.
    fn load(&self, line: Value<'k>, thread: Value<'k>) -> Vec<Value<'k>> {
        let run = self.run();
        let first = self.index(line, thread * run);
        let load = |number: u32| {
            line.kernel
                .load(Area::Shared, first + (number / run * SIDE as u32 * run + number % run))
        };
        (0..self.each as u32).map(load).collect()
    }
}
