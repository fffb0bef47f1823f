//! Epilogues and threads change no bit of a product, or of what surrounds it.

use std::thread;

use keyfold_array::prelude::*;
use keyfold_array::{make_graph, with_threads};

/// Rows, inputs and outputs: ragged, thin, tall, wide and deeper than a block.
const LAYERS: [[usize; 3]; 8] = [
    [1, 5, 16],
    [7, 3, 17],
    [33, 300, 50],
    [300, 64, 100],
    [9, 700, 1000],
    [2001, 600, 3],
    [257, 256, 129],
    [40, 0, 20],
];

fn bits(arrays: Vec<Array>) -> Vec<Vec<u8>> {
    arrays.iter().map(|array| array.as_bytes().to_vec()).collect()
}

fn normals<const N: usize>(shapes: [&[usize]; N]) -> [Array; N] {
    let mut key = Key::new(0);
    shapes.map(|shape| random::normal(key.fresh(), shape))
}

#[test]
fn an_epilogue_gives_the_bits_of_separate_operations() {
    type Finish = fn(Array, &Array) -> Array;
    let epilogues: [(&str, Finish); 3] = [
        ("bias, relu", |sums, y| (sums + y.get(0)).relu()),
        ("relu's gradient", |sums, y| where_(y.greater(0), sums, 0)),
        ("tanh's gradient", |sums, y| sums * (1 - y * y)),
    ];
    for ([m, k, n], (label, finish)) in LAYERS.into_iter().flat_map(|it| epilogues.map(|e| (it, e)))
    {
        let [x, w, y] = normals([&[m, k], &[k, n], &[m, n]]);
        let y = y.at(s![0, ..3]).set(Array::from([f32::NAN, -0.0, 0.0]));
        let fused = |[x, w, y]: [Array; 3]| finish(x.matmul(&w), &y);
        let kernels = make_graph(fused)([x.clone(), w.clone(), y.clone()]).kernels();
        assert_eq!(kernels.contains(label), n >= 16, "{kernels}");

        let sums = jit(|[x, w]: [Array; 2]| x.matmul(&w))([x.clone(), w.clone()]);
        let apart = jit(|[sums, y]: [Array; 2]| finish(sums, &y))([sums, y.clone()]);
        assert!(bits(vec![jit(fused)([x, w, y])]) == bits(vec![apart]), "{label} of {m} {k} {n}");
    }
}

#[test]
fn a_product_that_is_also_read_elsewhere_keeps_its_value() {
    let both = jit(|x: Array| {
        let sums = x.matmul(&x) + Array::full([16], -20.0);
        [sums.relu(), sums]
    });
    assert_eq!(both(Array::ones([16, 16])), [0.0, -4.0].map(|value| Array::full([16, 16], value)));
}

fn layer_and_gradients([x, w, bias]: [Array; 3]) -> Vec<Array> {
    let layer = |[x, w, bias]: &[Array; 3]| (x.matmul(w) + bias).relu().standardize(1e-5).tanh();
    let gradients = grad(|all: [Array; 3]| layer(&all).square().sum());
    let all = [x, w, bias];
    [&[layer(&all), layer(&all).max_axis(-1)][..], &gradients(all)].concat()
}

#[test]
fn any_number_of_threads_gives_the_bits_of_one() {
    for [m, k, n] in LAYERS {
        for batch in [&[][..], &[3]] {
            let operands = normals([&[batch, &[m, k]].concat(), &[batch, &[k, n]].concat(), &[n]]);
            let compiled = jit(layer_and_gradients);
            let alone = bits(compiled(operands.clone()));
            for threads in [0, 2, 3, 7] {
                let shared = with_threads(threads, || compiled(operands.clone()));
                assert!(bits(shared) == alone, "{threads} threads on {batch:?} of {m} {k} {n}");
            }
        }
    }
}

#[test]
fn each_thread_can_have_workers_of_its_own() {
    let square = jit(|x: Array| x.matmul(&x));
    thread::scope(|scope| {
        for value in [1.0, 2.0, 3.0] {
            let square = &square;
            let expected = Array::full([200, 200], 200.0 * value * value);
            scope.spawn(move || {
                for _ in 0..20 {
                    assert_eq!(
                        with_threads(2, || square(Array::full([200, 200], value))),
                        expected
                    );
                }
            });
        }
    });
}

#[test]
fn products_of_other_types_are_exact_on_small_integers_across_tiles() {
    for [m, k, n] in [
        [1, 0, 3],
        [1, 1, 1],
        [4, 128, 8],
        [5, 129, 9],
        [11, 300, 23],
        [2, 70, 19],
        [19, 70, 2],
        [75, 9, 1030],
    ] {
        let a = random::randint(Key::new(0), [m, k], -9, 10);
        let b = random::randint(Key::new(1), [n, k], -9, 10);
        let left = a.as_slice::<i32>();
        let right = b.as_slice::<i32>();
        let sum = |at: usize| (0..k).map(|i| left[at / n * k + i] * right[at % n * k + i]).sum();
        let expected: Vec<i32> = (0..m * n).map(sum).collect();
        for dtype in [DType::I32, DType::F64] {
            let product = jit(|[a, b]: [Array; 2]| a.matmul(&b.transpose()).astype(DType::I32));
            assert_eq!(product([a.astype(dtype), b.astype(dtype)]).as_slice::<i32>(), expected);
            let plain = a.astype(dtype).matmul(&b.transpose().astype(dtype));
            assert_eq!(plain.astype(DType::I32).as_slice::<i32>(), expected);
        }
    }
}

/// `Q` of a QR decomposition is the only matrix with orthonormal columns for which `R` is upper
/// triangular with a positive diagonal.
#[test]
fn wide_orthogonal_weights_are_the_q_of_their_normal_draws() {
    for [inputs, outputs] in [[65, 65], [300, 200], [257, 257]] {
        let q = random::orthogonal(Key::new(3), [inputs, outputs], 1.0).transpose();
        let r = q.matmul(&random::normal(Key::new(3), [inputs, outputs]));
        assert!((q.matmul(&q.transpose()) - Array::eye(outputs)).abs().max().item::<f32>() < 2e-6);
        for (row, entries) in r.as_slice::<f32>().chunks(outputs).enumerate() {
            assert!(entries[..row].iter().all(|entry| entry.abs() < 1e-5) && entries[row] > 0.0);
        }
    }
}
