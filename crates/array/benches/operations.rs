//! Times ordinary array operations, eagerly and compiled, and prints the nanoseconds as JSON.
//!
//! `benches/peers/peerbench/array_cases.py` has the same cases for NumPy and JAX. Each argument is a
//! side, `threads=N`, or text that the names of the cases to time contain.

use std::hint::black_box;
use std::time::Instant;

use keyfold_array::prelude::*;
use keyfold_array::{Padding, Side, with_threads};

/// A case's name, its two operands, and its function.
type Case<'a> = (&'static str, &'a Array, &'a Array, fn(&Array, &Array) -> Array);

/// The operands of all cases. Most are square, with this side.
struct Operands {
    x: Array,
    y: Array,
    positive: Array,
    row: Array,
    /// Positions below the side, as a vector and as a square.
    rows: Array,
    cells: Array,
    divisors: Array,
    doubles: Array,
    positive_doubles: Array,
    halves: Array,
    bytes: Array,
    longs: Array,
    complex: Array,
    images: Array,
    sorted: Array,
    /// A symmetric, positive definite matrix.
    definite: Array,
}

impl Operands {
    fn new(side: usize) -> Self {
        let mut key = Key::new(0);
        let x = random::normal(key.fresh(), [side, side]);
        let y = random::normal(key.fresh(), [side, side]);
        let cells = random::randint(key.fresh(), [side, side], 0, side as i32);
        Self {
            positive: x.abs(),
            row: random::normal(key.fresh(), [side]),
            rows: random::randint(key.fresh(), [side], 0, side as i32),
            divisors: random::randint(key.fresh(), [side, side], 1, 10),
            doubles: x.astype(DType::F64),
            positive_doubles: x.abs().astype(DType::F64),
            halves: x.astype(DType::F16),
            bytes: cells.astype(DType::U8),
            longs: cells.astype(DType::I64),
            complex: Array::complex(&x, &y),
            images: random::normal(key.fresh(), [4, side / 4, side / 4, 16]),
            sorted: y.get(0).sort(0),
            definite: x.matmul(&x.transpose()) / side + Array::eye(side),
            x,
            y,
            cells,
        }
    }

    fn elementwise(&self) -> Vec<Case<'_>> {
        let Self { x, y, positive, row, .. } = self;
        vec![
            ("add", x, y, |x, y| x + y),
            ("add-row", x, row, |x, row| x + row),
            ("add-column", x, row, |x, column| x + column.expand_dims(1)),
            ("outer", row, row, |x, y| x.outer(y)),
            ("chain", x, y, |x, y| (x * 2.0 + y).tanh() * y - x),
            ("exp", x, y, |x, _| x.exp()),
            ("log", positive, y, |x, _| x.log()),
            ("sigmoid", x, y, |x, _| x.sigmoid()),
            ("sin", x, y, |x, _| x.sin()),
            ("rotate", x, y, |x, y| x * y.cos() - y.sin()),
            ("power", positive, y, |x, y| x.power(y)),
            ("arctan2", x, y, |x, y| x.arctan2(y)),
            ("remainder", x, y, |x, _| x % 0.3),
            ("where", x, y, |x, y| where_(x.less(0), x, y)),
            ("clip", x, y, |x, _| x.clip(-1, 1)),
        ]
    }

    fn other_types(&self) -> Vec<Case<'_>> {
        let Self { x, y, cells, doubles, halves, bytes, longs, complex, .. } = self;
        vec![
            ("exp-f64", doubles, y, |x, _| x.exp()),
            ("log-f64", &self.positive_doubles, y, |x, _| x.log()),
            ("sin-f64", doubles, y, |x, _| x.sin()),
            ("tanh-f64", doubles, y, |x, _| x.tanh()),
            ("clip-f64", doubles, y, |x, _| (x * 3.0).clip(-1, 1)),
            ("sum-f64", doubles, y, |x, _| x.sum_axis(1)),
            ("add-complex", complex, complex, |x, y| x + y),
            ("multiply-complex", complex, complex, |x, y| x * y),
            ("abs-complex", complex, y, |x, _| x.abs()),
            ("integers", cells, cells, |x, y| x * 3 + y % 7),
            ("floor-divide", cells, &self.divisors, |x, y| x.floor_divide(y)),
            ("add-i64", longs, longs, |x, y| x + y),
            ("maximum-bytes", bytes, bytes, |x, y| x.maximum(y + 1)),
            ("bytes-to-floats", bytes, y, |x, _| x.astype(DType::F32) / 255.0),
            ("floats-to-bytes", &self.positive, y, |x, _| (x * 40.0).astype(DType::U8)),
            ("to-half", x, y, |x, _| x.astype(DType::F16)),
            ("multiply-half", halves, halves, |x, y| x * y + x),
        ]
    }

    fn reductions(&self) -> Vec<Case<'_>> {
        let Self { x, y, .. } = self;
        vec![
            ("sum", x, y, |x, _| x.sum()),
            ("sum-rows", x, y, |x, _| x.sum_axis(1)),
            ("sum-columns", x, y, |x, _| x.sum_axis(0)),
            ("max", x, y, |x, _| x.max()),
            ("min-columns", x, y, |x, _| x.min_axis(0)),
            ("any-rows", x, y, |x, _| x.greater(3.0).any_axis(1)),
            ("count", x, y, |x, y| x.less(y).sum()),
            ("argmax-rows", x, y, |x, _| x.argmax_axis(1)),
            ("argmin-columns", x, y, |x, _| x.argmin_axis(0)),
            ("std-columns", x, y, |x, _| x.std_axis(0, 0)),
            ("var-rows", x, y, |x, _| x.var_axis(1, 0)),
            ("softmax", x, y, |x, _| x.softmax(-1)),
            ("logsumexp-columns", x, y, |x, _| x.logsumexp_axis(0)),
            ("cumsum", x, y, |x, _| x.cumsum(1)),
            ("cumsum-columns", x, y, |x, _| x.cumsum(0)),
            ("sort", x, y, |x, _| x.sort(1)),
            ("sort-columns", x, y, |x, _| x.sort(0)),
            ("sort-all", x, y, |x, _| x.ravel().sort(0)),
            ("argsort", x, y, |x, _| x.argsort(1)),
            ("max-pool", &self.images, y, |x, _| x.max_pool([2, 2], [2, 2], Padding::Valid)),
        ]
    }

    fn moves(&self) -> Vec<Case<'_>> {
        let Self { x, y, rows, cells, .. } = self;
        vec![
            ("transpose", x, y, |x, _| x.transpose()),
            ("transpose-add", x, y, |x, y| x.transpose() + y),
            ("channels-first", &self.images, y, |x, _| x.permute_dims([0, 3, 1, 2])),
            ("flip", x, y, |x, _| x.flip(1)),
            ("differences", x, y, |x, _| x.get(s![.., 1..]) - x.get(s![.., ..-1])),
            ("roll", x, y, |x, _| x.roll(3, 1)),
            ("concatenate", x, y, |x, y| Array::concatenate(&[x, y], 1)),
            ("stack-last", x, y, |x, y| Array::stack(&[x, y], -1)),
            ("take-rows", x, rows, |x, rows| x.take(rows, 0)),
            ("take-columns", x, rows, |x, columns| x.take(columns, 1)),
            ("take-along", x, cells, |x, cells| x.take_along_axis(cells, 1)),
            ("take-points", x, cells, |x, cells| x.get(s![cells, cells])),
            ("scatter-add", x, rows, |x, rows| x.at(rows).add(x)),
            ("histogram", &self.row, cells, |counts, cells| counts.at(cells).add(1.0)),
            ("set-rows", x, rows, |x, rows| x.at(rows).set(0.0)),
            ("set-stepped", x, y, |x, _| x.at(s![..;2, 3..]).add(7.0)),
            ("one-hot", rows, y, |rows, _| rows.one_hot(rows.size())),
        ]
    }

    fn products(&self) -> Vec<Case<'_>> {
        let Self { x, y, row, cells, doubles, complex, .. } = self;
        vec![
            ("matmul", x, y, |x, y| x.matmul(y)),
            ("matmul-transposed", x, y, |x, y| x.matmul(&y.transpose())),
            ("matvec", x, row, |x, row| x.matmul(row)),
            ("vecmat", row, x, |row, x| row.matmul(x)),
            ("matmul-tall", x, y, |x, y| x.reshape([-1, 16]).matmul(&y.get(s![..16, ..16]))),
            ("matmul-batched", x, y, |x, y| x.reshape([-1, 8, 8]).matmul(&y.reshape([-1, 8, 8]))),
            ("matmul-f64", doubles, doubles, |x, y| x.matmul(y)),
            ("matmul-complex", complex, complex, |x, y| x.matmul(y)),
            ("matmul-integer", cells, cells, |x, y| x.get(s![..16]).matmul(y)),
            ("gradient", x, y, |x, y| {
                grad(|w: Array| y.matmul(&w).tanh().square().mean())(x.clone())
            }),
        ]
    }

    fn composed(&self) -> Vec<Case<'_>> {
        let Self { x, y, row, definite, .. } = self;
        vec![
            ("einsum-rows", x, y, |x, y| Array::einsum("ij,ij->i", &[x, y])),
            ("pad", x, y, |x, _| x.pad([(2, 3)], 0)),
            ("tril", x, y, |x, _| x.tril(0)),
            ("top-k", x, y, |x, _| x.top_k(5).0),
            ("searchsorted", &self.sorted, x, |sorted, x| sorted.searchsorted(x, Side::Left)),
            ("quantile-rows", x, y, |x, _| x.quantile_axis(0.3, 1)),
            ("cholesky", definite, y, |x, _| x.cholesky()),
            ("solve", definite, row, |x, row| x.solve(row)),
        ]
    }

    fn cases(&self) -> Vec<Case<'_>> {
        [
            self.elementwise(),
            self.other_types(),
            self.reductions(),
            self.moves(),
            self.products(),
            self.composed(),
        ]
        .concat()
    }
}

/// The best of five runs, each of as many calls as take about four milliseconds.
fn nanoseconds(call: impl Fn() -> Array) -> f64 {
    let time = |calls: usize| {
        let start = Instant::now();
        (0..calls).for_each(|_| _ = black_box(call().as_bytes()));
        start.elapsed().as_secs_f64() / calls as f64
    };
    time(2);
    let calls = (0.004 / time(1)).clamp(1.0, 5000.0) as usize;
    1e9 * (0..5).map(|_| time(calls)).fold(f64::MAX, f64::min)
}

fn main() {
    let mut sides = Vec::new();
    let mut names = Vec::new();
    let mut threads = 1;
    for argument in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match (argument.parse(), argument.strip_prefix("threads=")) {
            (Ok(side), _) => sides.push(side),
            (_, Some(count)) => threads = count.parse().expect("the threads are a number"),
            _ => names.push(argument),
        }
    }
    if sides.is_empty() {
        sides = vec![16, 128, 1024];
    }
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|it| name.contains(it));
    let mut figures = Vec::new();
    for side in sides {
        let operands = Operands::new(side);
        for (name, x, y, function) in operands.cases().into_iter().filter(|it| is_wanted(it.0)) {
            let compiled = jit(|(x, y): (Array, Array)| function(&x, &y));
            with_threads(threads, || {
                let eager = nanoseconds(|| function(x, y));
                figures.push(format!("\"{name} {side} eager\": {eager:.0}"));
                let compiled = nanoseconds(|| compiled((x.clone(), y.clone())));
                figures.push(format!("\"{name} {side} compiled\": {compiled:.0}"));
            });
        }
    }
    println!("{{{}}}", figures.join(",\n"));
}
