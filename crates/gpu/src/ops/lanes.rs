//! Folding long rows, with several threads for each row. The threads of a row are its lanes.

use keyfold_backend::{DType, Reduction};

use crate::Program;
use crate::code::{Area, CUBE_THREADS, Kernel, Value};
use crate::elements::{combine, identity};

/// Rows get more lanes until there are this many threads, which fill a large GPU.
const ENOUGH_THREADS: usize = 1 << 18;
/// A lane takes at least the first of these numbers of terms, and if possible at most the second.
const TERMS: [usize; 2] = [4, 16];
/// Rows are cut into parts only if a lane would otherwise take more terms than this.
const SHORTEST_PART: usize = 32;
const LONGEST_PART: usize = 1 << 10;
/// This many neighbouring threads read neighbouring words, which is the least that memory delivers.
const NEIGHBOURS: usize = 8;

/// How `count` rows of `len` terms are divided among threads. The sizes alone decide it.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    count: usize,
    len: usize,
    lanes: usize,
    /// Whether a row's terms are neighbours in memory. Otherwise the rows are neighbours.
    is_along: bool,
    /// How many cubes share a row. Their totals have yet to be combined.
    pub parts: usize,
}

/// The totals of one part of one row.
pub(super) struct Totals<'k> {
    pub row: Value<'k>,
    pub part: Value<'k>,
    pub words: Vec<Value<'k>>,
}

impl Lanes {
    pub fn new(count: usize, len: usize, is_along: bool) -> Self {
        let [fewest_terms, most_terms] = TERMS;
        let wanted = (ENOUGH_THREADS / count.max(1)).max(len / most_terms).min(len / fewest_terms);
        let lanes = match is_along {
            true => wanted.next_power_of_two().clamp(NEIGHBOURS, CUBE_THREADS),
            false => {
                let least_rows = count.next_power_of_two().min(2 * NEIGHBOURS);
                wanted.next_power_of_two().min(CUBE_THREADS / least_rows)
            }
        };
        let terms = len.div_ceil(lanes);
        let to_fill = ENOUGH_THREADS.div_ceil(count.max(1) * lanes);
        let parts = to_fill.min(terms.div_ceil(SHORTEST_PART)).max(terms.div_ceil(LONGEST_PART));
        Self { count, len, lanes, is_along, parts }
    }

    /// Records a kernel that keeps `width` totals for each row. `add` gets a row, a position and
    /// the totals, and adds that position's terms to them. One lane of each row then calls
    /// `finish` with all lanes' totals, combined by `op`.
    pub fn fold(
        self,
        program: &Program,
        (op, dtype): (Reduction, DType),
        width: usize,
        add: impl for<'k> FnOnce(&'k Kernel, [Value<'k>; 2], &[Value<'k>]) -> Vec<Value<'k>>,
        finish: impl for<'k> FnOnce(&'k Kernel, Totals<'k>),
    ) {
        let Self { count, len, lanes, is_along, parts } = self;
        let rows = CUBE_THREADS / lanes;
        let [lane_step, row_step] = if is_along { [1, lanes] } else { [rows, 1] };
        program.on_cubes(count.div_ceil(rows) * parts, |kernel, cube, unit| {
            kernel.share(width * CUBE_THREADS);
            let levels = kernel.count(lanes.ilog2() as usize);
            let terms = kernel.count(len.div_ceil(lanes * parts));
            let [len, count, lanes, rows, parts, lane_step, row_step] =
                [len, count, lanes, rows, parts, lane_step, row_step].map(|it| kernel.count(it));
            let lane = unit / lane_step % lanes;
            let part = cube % parts;
            let row = cube / parts * rows + unit / row_step % rows;

            let first = vec![kernel.argument(identity(op, dtype)); width];
            let totals = kernel.fold_all(terms, &first, |totals, iteration| {
                let position = (iteration * parts + part) * lanes + lane;
                let next = add(kernel, [row.min(count - 1), position.min(len - 1)], &totals);
                let exists = position.less(len);
                next.into_iter().zip(totals).map(|(new, old)| exists.select(new, old)).collect()
            });

            let places = Vec::from_iter((0..width).map(|at| unit + (at * CUBE_THREADS) as u32));
            places.iter().zip(totals).for_each(|(&at, word)| kernel.store(Area::Shared, at, word));
            kernel.repeat(levels, |level| {
                kernel.barrier();
                let half = lanes >> (level + 1);
                kernel.when(lane.less(half), || {
                    for &place in &places {
                        let [own, other] = [place, place + half * lane_step]
                            .map(|at| kernel.load(Area::Shared, at));
                        kernel.store(Area::Shared, place, combine(op, dtype, own, other));
                    }
                });
            });
            kernel.when(lane.equal(0) & row.less(count), || {
                let words = places.iter().map(|&at| kernel.load(Area::Shared, at)).collect();
                finish(kernel, Totals { row, part, words });
            });
        });
    }
}
