//! Random programs over arrays, for the property tests.

use keyfold_array::prelude::*;
use keyfold_array::{OutOfBounds, Padding};
use proptest::prelude::{Strategy, any, prop};

const OPERATIONS: usize = 37;

/// Each instruction is an operation and three numbers that choose its operands and parameters.
#[derive(Clone, Debug)]
pub struct Program {
    rows: usize,
    columns: usize,
    seed: u64,
    instructions: Vec<(usize, [usize; 3])>,
}

/// Programs of up to `length` instructions on matrices of up to `rows` by `columns`.
pub fn programs(length: usize, rows: usize, columns: usize) -> impl Strategy<Value = Program> {
    let instructions =
        prop::collection::vec((0..OPERATIONS, [0..1000usize, 0..1000, 0..1000]), 1..=length);
    (1..=rows, 1..=columns, any::<u64>(), instructions).prop_map(
        |(rows, columns, seed, instructions)| Program { rows, columns, seed, instructions },
    )
}

impl Program {
    /// Arguments for the program, different for each `draw`.
    pub fn inputs(&self, draw: u64, dtype: DType) -> Vec<Array> {
        let Self { rows, columns, .. } = *self;
        let mut key = Key::new(self.seed).into_stream().get(draw);
        let shapes: [&[usize]; 6] =
            [&[rows, columns], &[rows, columns], &[columns, rows], &[columns], &[rows, 1], &[]];
        shapes.map(|shape| random::normal(key.fresh(), shape).astype(dtype)).into()
    }

    /// The last three values that the program computes.
    pub fn run(&self, inputs: Vec<Array>) -> Vec<Array> {
        let mut values = inputs.clone();
        for &(operation, [a, b, choice]) in &self.instructions {
            // Recent values are likelier, which makes chains.
            let pick = |at: usize| {
                &values[values.len() - 1 - at % if at.is_multiple_of(3) { values.len() } else { 2 }]
            };
            let x = pick(a);
            let y = pick(b);
            // Rounding must not flip a branch, so conditions come from the inputs alone.
            let mask = fitted(&inputs[choice % inputs.len()], x).greater(0);
            values.push(apply(operation, x, y, &mask, choice));
        }
        values.split_off(values.len() - 3)
    }

    /// One number that depends on every result of [`Self::run`], with unequal weights.
    pub fn loss(&self, inputs: Vec<Array>) -> Array {
        let weighted = |value: &Array| {
            (value.ravel() * (Array::arange(value.size()) % 7 - 2).astype(value.dtype())).mean()
        };
        self.run(inputs).iter().map(weighted).reduce(|sum, term| sum + term).unwrap()
    }
}

/// `y` if it broadcasts to the shape of `x`, or else its elements repeated or cut to that shape.
fn fitted(y: &Array, x: &Array) -> Array {
    let pairs = || y.shape().iter().rev().zip(x.shape().iter().rev());
    if y.ndim() <= x.ndim() && pairs().all(|(own, other)| own == other || *own == 1) {
        return y.clone();
    }
    y.ravel().tile([x.size().div_ceil(y.size())]).get(..x.size()).reshape(x.shape())
}

fn apply(operation: usize, x: &Array, other: &Array, mask: &Array, choice: usize) -> Array {
    let y = &fitted(other, x);
    let matrix = |x: &Array| if x.ndim() == 2 { x.clone() } else { x.reshape([-1, 1]) };
    let table = &matrix(x);
    let axis = choice % 2;
    let rows = table.shape()[0];
    let len = table.shape()[axis];
    let flags = || mask.broadcast_to(x.shape()).reshape(table.shape());
    let positions = || (flags().cumsum(axis) * 3 + choice) % len;
    let picks = || (flags().get(s![.., 0]).cumsum(0) * 3 + choice) % (rows + 1);
    match operation {
        0 => x + y,
        1 => y - x,
        2 => (x * y).tanh(),
        3 => x / (y.square() + 1),
        4 => x.maximum(y) * 0.7 + 0.1,
        5 => where_(mask, x, y),
        6 => x.sin() - 0.5 * y,
        7 => (x.square() + 1).log() + (-y.abs()).exp(),
        8 => (x - 0.1).relu() + x.softplus().sqrt() * y.sigmoid(),
        9 => x.transpose(),
        10 => table.mean_axis(axis),
        11 => table - table.max_axis(keepdims(axis)),
        12 => table.log_softmax(axis) * 0.5,
        13 | 14 => {
            let width = table.shape()[1];
            let weights = fitted(other, &Array::zeros([width, choice % 37 + 1]))
                .broadcast_to([width, choice % 37 + 1]);
            let product = (table / width as f64).matmul(&weights);
            if operation == 13 { product } else { (product + weights.get(0)).tanh() }
        }
        15 => (table / rows as f64)
            .transpose()
            .matmul(&y.broadcast_to(x.shape()).reshape(table.shape()))
            .tanh(),
        16 => table.get(s![..;-2, choice % table.shape()[1]..]),
        17 => table.at(s![..;2]).set(table.get(-1)),
        18 => Array::concatenate(&[table.clone(), table.cos()], axis).get(s![..64, ..64]),
        19 => table.reshape([table.shape()[1], rows]),
        20 => table.take_along_axis(&positions(), axis),
        21 => table.at(picks()).mode(OutOfBounds::Wrap).get(),
        22 => table.at(picks()).add(table.sin()).tanh(),
        23 => table.at(picks()).set(table.flip(0)),
        24 => table.at(picks()).max(table.cos()),
        25 => table.at(picks()).multiply(table.cos()),
        26 => table.cumsum(axis) / len as f64,
        27 => table.sort(axis),
        28 => table.cos().prod_axis(axis),
        29 => {
            scan(table.get(0), table.clone(), |carry, row| {
                ((0.5 * &carry + row).sin() * y.mean().tanh(), carry)
            })
            .1
        }
        30 => {
            let swap = |(a, b): (Array, Array), _| ((b.clone(), (a - 0.5 * b).tanh()), ());
            let ((a, b), ()) = scan_reverse((x.clone(), x.cos()), Array::arange(choice % 4), swap);
            a * b
        }
        31 => cond(&mask.ravel().get(0), || x.sin() * y, || x + 1),
        32 => vmap(|row: Array| &row * row.tanh().mean() + other.mean())(table.clone()),
        33 => table.standardize(0.5),
        34 => {
            let filters = Array::zeros([2, 3, 1, 1]);
            let filters = fitted(other, &filters).broadcast_to(filters.shape());
            table
                .expand_dims(-1)
                .conv2d(&filters, [1 + axis, 1], Padding::Same)
                .squeeze_axis(-1)
                .tanh()
        }
        35 => table.expand_dims(-1).avg_pool([3, 2], [1, 1 + axis], Padding::Same).squeeze_axis(-1),
        _ => (x.square() + 1).power(y.tanh()).erf(),
    }
}
