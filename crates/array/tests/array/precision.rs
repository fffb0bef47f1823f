//! Products and convolutions through 16-bit integers. The expected values are products in `f64`.

use keyfold_array::prelude::*;
use keyfold_array::{
    Padding, in_fast_precision, in_fast_precision_after_inputs, in_full_precision, make_graph,
    with_threads, without_jit,
};

type Pair = (Array, Array);

/// Rows, inputs and outputs: ragged, odd, tall, wide, and in several pieces.
const PRODUCTS: [[usize; 3]; 7] = [
    [128, 64, 64],
    [67, 301, 51],
    [300, 47, 100],
    [130, 1500, 37],
    [41, 33, 1100],
    [257, 256, 129],
    [60, 40_000, 56],
];

fn normals(shapes: [&[usize]; 2]) -> Pair {
    let [x, y] = Key::new(0).split();
    (random::normal(x, shapes[0]), random::normal(y, shapes[1]))
}

fn product((x, y): Pair) -> Array {
    x.matmul(&y)
}

fn in_f64((x, y): &Pair) -> Pair {
    (x.astype(DType::F64), y.astype(DType::F64))
}

/// The length of the error over the length of `exact`.
fn relative_error(found: &Array, exact: &Array) -> f64 {
    let squares = |x: Array| x.square().sum().item::<f64>();
    (squares(found.astype(DType::F64) - exact) / squares(exact.clone())).sqrt()
}

/// Rounding a line of `len` normal values to a length of 32,000 leaves this relative error. Each
/// value is off by `1 / sqrt(12)` of a unit, and both operands are rounded.
fn error_of_rounding(len: usize) -> f64 {
    (2.0 * len as f64 / 12.0).sqrt() / 32_000.0
}

fn integer_steps<T: Tree, U: Tree>(function: impl Fn(T) -> U, argument: T) -> usize {
    make_graph(function)(argument).kernels().matches(" i16[").count()
}

#[test]
fn a_product_has_the_error_that_rounding_predicts() {
    for [m, k, n] in PRODUCTS {
        let pair = normals([&[m, k], &[k, n]]);
        let error =
            relative_error(&jit(in_fast_precision(product))(pair.clone()), &product(in_f64(&pair)));
        let piece = k / k.div_ceil(512).min(64);
        let ratio = error / error_of_rounding(piece);
        assert!((0.9..1.1).contains(&ratio), "{m} {k} {n}: {error}");
    }
}

#[test]
fn no_layout_thread_or_batch_changes_a_bit() {
    for [m, k, n] in PRODUCTS {
        let (x, y) = normals([&[m, k], &[k, n]]);
        let expected = jit(in_fast_precision(product))((x.clone(), y.clone()));
        let turned = in_fast_precision(|(x, y): Pair| x.transpose().matmul(&y.transpose()));
        assert_eq!(jit(turned)((x.transpose(), y.transpose())), expected);
        let pair = || (x.clone(), y.clone());
        assert_eq!(in_fast_precision(product)(pair()), expected);
        assert_eq!(with_threads(3, || jit(in_fast_precision(product))(pair())), expected);
        let both = (Array::stack(&[&(&x * 3), &x], 0), Array::stack(&[&(&y + 1), &y], 0));
        assert_eq!(jit(vmap(in_fast_precision(product)))(both).get(1), expected);
    }
}

#[test]
fn each_row_and_column_has_its_own_scale_over_all_of_f32() {
    let (x, y) = normals([&[64, 72], &[72, 64]]);
    assert_eq!(integer_steps(in_fast_precision(product), (x.clone(), y.clone())), 1);
    let scales = |exponents: Array| Array::from(10.0).power(exponents.astype(DType::F32));
    for (row_scale, column_scale) in [
        (scales(Array::arange(64) / 2 - 16), scales(Array::arange(64) / 4 - 8)),
        (Array::full([64], 1e37), Array::full([64], 1e-30)),
        (Array::full([64], 1e-30), Array::full([64], 1e25)),
    ] {
        let pair = (&x * row_scale.expand_dims(1), &y * &column_scale);
        let (rows, columns) = in_f64(&(row_scale.expand_dims(1), column_scale));
        let found =
            jit(in_fast_precision(product))(pair.clone()).astype(DType::F64) / &rows / &columns;
        let error = relative_error(&found, &(product(in_f64(&pair)) / rows / columns));
        assert!(error < 1.1 * error_of_rounding(72), "{error}");
    }
}

#[test]
fn zeros_infinities_and_nan_come_out_as_in_f32() {
    let (x, y) = normals([&[64, 72], &[72, 64]]);
    assert_eq!(integer_steps(in_fast_precision(product), (x.clone(), y.clone())), 1);
    // No element is so small that it is rounded to 0, which an infinity would turn into NaN.
    let [x, y] = [x, y].map(|it| it.sign() + it);
    let x = x.at(0).set(0).at(s![1, 5]).set(f32::NAN).at(s![2, 71]).set(f32::INFINITY);
    let x = x.at(s![3, 0]).set(f32::NEG_INFINITY).at(4).multiply(5e37);
    let y = y.at(s![.., 0]).set(0).at(s![7, 1]).set(f32::NAN).at(s![.., 2]).set(1e30);
    let x = x.at(4).set(x.get(4).abs());
    let kinds = |sums: Array| {
        let sums = sums.at(s![4, 3..]).set(0);
        (sums.isnan(), sums.equal(f32::INFINITY), sums.equal(f32::NEG_INFINITY), sums.equal(0))
    };
    for pair in [(x.clone(), y.clone()), (y.transpose(), x.transpose())] {
        let turn =
            |sums: Array| if pair.0.get(s![1, 5]).isnan().item() { sums } else { sums.transpose() };
        let found = turn(jit(in_fast_precision(product))(pair.clone()));
        let expected = turn(product(pair.clone()));
        // In column 2, a sum of 72 integers may be 0 by chance.
        assert_eq!(kinds(found.at(s![5.., 2]).set(0)), kinds(expected.at(s![5.., 2]).set(0)));
    }
}

#[test]
fn the_greatest_sums_do_not_overflow() {
    for k in [16, 17, 512, 40_000] {
        let one_large = Array::zeros([256, k]).at(s![.., 0]).set(-1);
        for x in [Array::ones([256, k]), one_large] {
            let x = if k > 512 { x.get(s![..60]) } else { x };
            let pair = (x.clone(), x.transpose());
            assert!(integer_steps(in_fast_precision(product), pair.clone()) > 0);
            let found = jit(in_fast_precision(product))(pair.clone());
            assert!(relative_error(&found, &product(in_f64(&pair))) < 1e-3, "{k}");
        }
    }
}

fn two_layers((x, weights): Pair) -> Array {
    x.matmul(&weights).tanh().matmul(&weights).square().sum()
}

#[test]
fn gradients_use_integers_and_round_each_operand_once() {
    let pair = normals([&[128, 64], &[64, 64]]);
    let pair = (pair.0, pair.1 / 8);
    let fast = grad(in_fast_precision(two_layers));
    assert_eq!(integer_steps(&fast, pair.clone()), 6);
    // The weights are rounded by rows and by columns, and so are the inputs and the cotangent of each
    // layer.
    assert_eq!(make_graph(&fast)(pair.clone()).kernels().matches("round ").count(), 2 + 2 * 4);
    let [found, exact] = [jit(fast)(pair.clone()), grad(two_layers)(in_f64(&pair))];
    assert!(relative_error(&found.0, &exact.0).max(relative_error(&found.1, &exact.1)) < 3e-4);
}

#[test]
fn only_products_that_are_asked_for_and_gain_use_integers() {
    for [m, k, n] in
        [[4, 64, 64], [325, 24, 24], [128, 4, 64], [128, 64, 2], [0, 64, 64], [128, 0, 64]]
    {
        let pair = normals([&[m, k], &[k, n]]);
        assert_eq!(jit(in_fast_precision(product))(pair.clone()), product(pair));
    }
    let pair = normals([&[128, 64], &[64, 64]]);
    assert_eq!(integer_steps(two_layers, pair.clone()), 0);
    assert_eq!(integer_steps(in_fast_precision(two_layers), in_f64(&pair)), 0);
    assert_eq!(integer_steps(in_fast_precision(in_full_precision(two_layers)), pair.clone()), 0);
    let uncompiled = |function: &dyn Fn(Pair) -> Array| without_jit(|| function(pair.clone()));
    assert_eq!(uncompiled(&in_fast_precision(product)), uncompiled(&product));
}

#[test]
fn raw_inputs_are_never_rounded_even_inside_a_loop() {
    let (x, weights) = normals([&[3, 128, 64], &[64, 64]]);
    let layers = |x: Array| (x * 2).matmul(&weights).tanh().matmul(&weights);
    assert_eq!(integer_steps(in_fast_precision_after_inputs(layers), x.clone()), 1);
    let skipping = |x: Array| (x.matmul(&weights) + x).matmul(&weights);
    assert_eq!(integer_steps(in_fast_precision_after_inputs(skipping), x.clone()), 0);
    let recurrent = |x: Array| {
        scan(Array::zeros([128, 64]), x, |state, x| {
            (state.matmul(&weights) + x.matmul(&weights), ())
        })
        .0
    };
    assert_eq!(integer_steps(in_fast_precision_after_inputs(recurrent), x.clone()), 1);
    let delayed =
        |x: Array| scan(Array::zeros([128, 64]), x, |earlier, x| (x, earlier.matmul(&weights))).1;
    assert_eq!(integer_steps(in_fast_precision_after_inputs(delayed), x), 0);
}

#[test]
fn a_convolution_and_its_gradients_are_close_to_those_in_f64() {
    // Images, filters and strides. The odd batches end in a pair with an image of zeros.
    let cases = [
        ([6, 20, 20, 32], [4, 4, 32, 64], [2, 2]),
        ([3, 9, 11, 18], [3, 2, 18, 37], [1, 1]),
        ([1, 12, 7, 48], [1, 1, 48, 32], [2, 1]),
    ];
    for (images, filters, stride) in cases {
        let pair = normals([&images, &filters]);
        let pair =
            (pair.0.relu() * (Array::arange(images[0]) * 100 + 1).reshape([-1, 1, 1, 1]), pair.1);
        let convolve = move |(x, w): Pair| x.conv2d(&w, stride, Padding::Valid);
        let loss = move |pair: Pair| convolve(pair).square().sum();
        let fast = grad(in_fast_precision(loss));
        assert_eq!(integer_steps(&fast, pair.clone()), 3);
        let features = jit(in_fast_precision(convolve))(pair.clone());
        let exact = convolve(in_f64(&pair));
        for image in 0..images[0] {
            assert!(relative_error(&features.get(image), &exact.get(image)) < 3e-4);
        }
        let found = jit(fast)(pair.clone());
        let exact = grad(loss)(in_f64(&pair));
        assert!(relative_error(&found.0, &exact.0).max(relative_error(&found.1, &exact.1)) < 4e-4);
        let twice = tree::map(&pair, |it| Array::stack(&[it, it], 0));
        assert_eq!(jit(vmap(in_fast_precision(convolve)))(twice).get(1), features);
    }
}

#[test]
fn a_first_convolution_uses_integers_only_if_its_images_were_bytes() {
    let filters = normals([&[], &[8, 8, 4, 32]]).1;
    let bytes = (random::uniform(Key::new(1), [5, 44, 40, 4]) * 256).astype(DType::U8);
    let loss = |(pixels, filters): Pair| {
        let convolve = |x: Array| x.conv2d(&filters, [4, 4], Padding::Valid);
        in_fast_precision_after_inputs(convolve)(pixels.astype(filters.dtype()) / 255)
            .square()
            .sum()
    };
    let of_filters =
        |(pixels, filters): Pair| grad(|filters| loss((pixels.clone(), filters)))(filters);
    assert_eq!(integer_steps(of_filters, (bytes.astype(DType::F32), filters.clone())), 0);
    assert_eq!(integer_steps(of_filters, (bytes.clone(), filters.clone())), 2);
    let exact = of_filters((bytes.clone(), filters.astype(DType::F64)));
    assert!(relative_error(&jit(of_filters)((bytes, filters)), &exact) < 3e-4);
}

#[test]
fn an_eight_bit_product_is_exact() {
    for [m, k, n] in [[4, 9, 16], [33, 301, 50], [64, 1024, 100]] {
        let (x, y) = normals([&[m, k], &[k, n]]);
        for (x, y) in [
            ((&x * 99).astype(DType::I8), (&y * 99).astype(DType::I8)),
            ((x.abs() * 200).astype(DType::U8), Array::full_as([k, n], -128, DType::I8)),
        ] {
            let pair = (x, y);
            let multiply = |(x, y): Pair| x.matmul_integer(&y);
            assert_eq!(integer_steps(multiply, pair.clone()), 1);
            let exact = product(in_f64(&pair)).astype(DType::I32);
            assert_eq!([multiply(pair.clone()), jit(multiply)(pair)], [exact.clone(), exact]);
        }
    }
}
