//! Our compiled product against the `gemm` crate's, on one thread, in GFLOP/s.

use std::hint::black_box;
use std::time::Instant;

use keyfold_array::prelude::*;

/// A layer's rows, inputs and outputs. The first ones are square, and the rest from the workloads.
const LAYERS: [[usize; 3]; 16] = [
    [64, 64, 64],
    [128, 128, 128],
    [256, 256, 256],
    [500, 500, 500],
    [512, 512, 512],
    [1024, 1024, 1024],
    [128, 64, 64],
    [100, 64, 64],
    [1024, 64, 64],
    [128, 120, 84],
    [125, 50, 50],
    [350, 200, 200],
    [1024, 1024, 128],
    [128, 4, 64],
    [128, 64, 2],
    [4, 64, 64],
];

/// Both sides' best rates, in turn, for `[m, k] x [k, n]` with some operands stored transposed.
fn rates([m, k, n]: [usize; 3], turned: [bool; 2]) -> [f64; 2] {
    let draw = |seed, [rows, columns]: [usize; 2], is_turned: bool| {
        random::normal(Key::new(seed), if is_turned { [columns, rows] } else { [rows, columns] })
    };
    let a = draw(0, [m, k], turned[0]);
    let b = draw(1, [k, n], turned[1]);
    let view = |x: &Array, is_turned| if is_turned { x.swapaxes(0, 1) } else { x.clone() };
    // Inside a run, a product writes to memory that is already there, as `gemm` does.
    let product = jit(|(a, b, _room): (Array, Array, Array)| {
        view(&a, turned[0]).matmul(&view(&b, turned[1]))
    });
    let mut result = Some(Array::zeros([m, n]));
    let mut ours = || result = result.take().map(|room| product((a.clone(), b.clone(), room)));

    let mut c = vec![0f32; m * n];
    let strides = |[rows, columns]: [usize; 2], is_turned| match is_turned {
        true => [1, rows as isize],
        false => [columns as isize, 1],
    };
    let [a_row, a_column] = strides([m, k], turned[0]);
    let [b_row, b_column] = strides([k, n], turned[1]);
    let [left, right] = [&a, &b].map(|x| x.as_slice::<f32>().as_ptr());
    #[allow(unsafe_code, reason = "`gemm` has no safe interface")]
    #[rustfmt::skip]
    // SAFETY: the three matrices have these sizes and strides, and outlive the closure.
    let mut theirs = || unsafe {
        gemm::gemm(
            m, n, k, black_box(c.as_mut_ptr()), 1, n as isize, false, left, a_column, a_row,
            right, b_column, b_row, 0.0, 1.0, false, false, false, gemm::Parallelism::None,
        );
    };

    let operations = 2 * m * k * n;
    let mut best = [0f64; 2];
    let calls = (1usize << 24).div_ceil(operations);
    for _ in 0..((1 << 32) / (calls * operations)).max(8) {
        for (best, side) in best.iter_mut().zip([&mut ours as &mut dyn FnMut(), &mut theirs]) {
            let start = Instant::now();
            (0..calls).for_each(|_| side());
            *best = best.max(1e-9 * (calls * operations) as f64 / start.elapsed().as_secs_f64());
        }
    }
    let difference = result.expect("it was put back") - Array::from_slice(&c, [m, n]);
    assert!(difference.abs().max().item::<f32>() < 1e-3, "the two sides disagree");
    best
}

fn main() {
    println!("{:20}{:>22}{:>22}{:>22}", "ours / gemm", "x w", "g w^T", "x^T g");
    for layer @ [rows, inputs, outputs] in LAYERS {
        let cells = [
            rates([rows, inputs, outputs], [false, false]),
            rates([rows, outputs, inputs], [false, true]),
            rates([inputs, rows, outputs], [true, false]),
        ];
        let cell =
            |[ours, theirs]: [f64; 2]| format!("{ours:7.1} /{theirs:6.1} ={:5.2}", ours / theirs);
        println!("{:20}{}", format!("{layer:?}"), cells.map(cell).concat());
    }
}
