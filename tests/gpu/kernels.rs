//! Single operations, at the sizes where their kernels change.

use keyfold::array::{device_name, device_put, with_default_device};
use keyfold::prelude::*;

use crate::{both, gpu, normal, whole};

#[test]
fn long_axes_give_the_cpus_results() {
    let numbers = || [random::randint(Key::new(0), [2, 70_001], -50, 50)];
    let functions: [fn([Array; 1]) -> Array; 7] = [
        |[x]| x.sum_axis(1),
        |[x]| x.cumsum(1),
        |[x]| x.argsort(1),
        |[x]| x.argmax_axis(1),
        |[x]| Array::zeros_as([40], DType::I32).at(x.ravel()).add(x.ravel()),
        |[x]| x.matmul(&x.transpose()),
        // More elements than wgpu has cubes for along one axis.
        |[x]| (x.expand_dims(0) * Array::arange(33).reshape([33, 1, 1])).max_axis(2),
    ];
    for (at, function) in functions.into_iter().enumerate() {
        let [ours, theirs] = both(numbers(), function);
        assert_eq!(ours, theirs, "function {at}");
    }
}

#[test]
fn a_multiply_add_rounds_once() {
    let spread = |seed| normal(seed, [50_000]) * (8 * normal(seed + 9, [50_000])).exp();
    let x = spread(0);
    let y = spread(1);
    for z in [spread(2), -(&x * &y), -(&x * &y) * (1 + 1e-4 * normal(3, [50_000]))] {
        let [ours, theirs] = both([x.clone(), y.clone(), z], |[x, y, z]| x.mul_add(y, z));
        // A GPU may flush what is too small to be normal.
        assert!((ours.equal(&theirs) | theirs.abs().less(1e-37)).all().item::<bool>());
    }
}

#[test]
#[should_panic(expected = "`exp` has f64[9], but a GPU holds only f32")]
fn a_type_that_the_gpu_lacks_is_refused_by_name() {
    _ = device_put(&Array::ones_as([9], DType::F64), gpu()).exp();
}

#[test]
fn products_of_every_tiling_are_the_cpus() {
    let sizes = [
        [1, 1, 300, 70],
        [1, 37, 17, 1],
        [1, 50, 16, 50],
        [3, 33, 65, 47],
        [130, 4, 64, 64],
        [130, 100, 20, 2],
        [33, 130, 19, 129],
        [70, 60, 33, 100],
        [2, 20, 3000, 9],
        [1, 3, 0, 2],
    ];
    for [batch, m, k, n] in sizes {
        let inputs = [whole(0, &[batch, m, k]), whole(1, &[batch, k, n]), whole(2, &[batch, n, m])];
        let [ours, theirs] = both(inputs, |[x, y, z]| {
            let turned = y.swapaxes(1, 2).matmul(&x.swapaxes(1, 2));
            [x.matmul(&y), turned, y.flip(2).matmul(&z)]
        });
        assert_eq!(ours, theirs, "{:?}", [batch, m, k, n]);
    }
    let signs = [whole(0, &[20, 40]), whole(1, &[40, 30])];
    let [ours, theirs] = both(signs, |pair| {
        let [x, y] = pair.clone().map(|it| it.greater(2));
        let [narrow, other] = pair.map(|it| (it * 9).astype(DType::I8));
        [x.matmul(&y), narrow.matmul(&other)]
    });
    assert_eq!(ours, theirs);
}

#[test]
fn a_product_with_each_epilogue_is_the_cpus() {
    for [m, k] in [[50, 5], [50, 40], [20, 1500]] {
        let inputs = [whole(0, &[m, k]), whole(1, &[k, 24]), whole(2, &[24]), whole(3, &[m, 24])];
        let [ours, theirs] = both(inputs, |[x, weights, bias, y]| {
            // Equal products would be shared, and then take no epilogue.
            let product = |shift: i32| (&x + shift).matmul(&weights);
            [
                product(0) + &bias,
                (product(1) + &bias).relu(),
                where_(y.greater(0), product(2), 0),
                product(3) * (1 - &y * &y),
            ]
        });
        assert_eq!(ours, theirs, "{m} by {k}");
    }
}

#[test]
fn a_large_product_keeps_the_digits_that_were_asked_for() {
    let inputs = [normal(0, [300, 257]), normal(1, [270, 257]), normal(2, [270])];
    let [ours, theirs] = both(inputs, |[x, weights, bias]| x.matmul(&weights.transpose()) + bias);
    let error = (ours - theirs).abs().max().item::<f64>();
    // TF32 keeps 10 bits of each factor, and the sums have a deviation of 16.
    let expected =
        if device_name(gpu()).unwrap().ends_with("TF32") { 1e-3..0.1 } else { 0.0..1e-4 };
    assert!(expected.contains(&error), "{error}");
}

#[test]
fn reductions_along_every_axis_are_the_cpus() {
    for shape in [[1, 33, 1], [3, 32, 70], [40, 129, 5], [2, 9000, 3], [0, 50, 2]] {
        let [ours, theirs] = both(whole(0, &shape), |x| {
            let spoilt = where_(x.equal(4) & x.roll(1, 1).equal(4), f32::NAN, &x);
            let along = |axis| {
                let best =
                    [spoilt.argmax_axis(axis), spoilt.argmin_axis(axis), x.argmin_axis(axis)];
                ([x.sum_axis(axis), x.flip(1).max_axis(axis), x.less(4).all_axis(axis)], best)
            };
            (x.sum_axis(0), along(1), along(2))
        });
        assert_eq!(ours, theirs, "{shape:?}");
    }
}

#[test]
fn an_array_too_large_for_the_gpu_is_a_message() {
    // Both backends limit one array to a fraction of their memory, which only a very large GPU
    // puts above these 8 GB.
    let huge = with_default_device(gpu(), || {
        std::panic::catch_unwind(|| Array::arange(2_000_000_000).max().item::<i32>())
    });
    match huge {
        Ok(largest) => assert_eq!(largest, 1_999_999_999),
        Err(panic) => assert!(
            panic.downcast_ref::<String>().unwrap().contains("use a smaller batch or network")
        ),
    }
}
