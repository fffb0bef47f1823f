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
        [40, 50, 3, 37],
        [9, 128, 1, 64],
        [3, 5, 9000, 40],
        [1, 2, 150_000, 3],
        [1, 70_001, 5, 4],
        [32, 128, 64, 64],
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
    for [batch, m, k, n] in [
        [1, 50, 5, 24],
        [1, 50, 40, 24],
        [1, 20, 1500, 24],
        [50, 4, 40, 24],
        [3, 70, 900, 2],
        [130, 33, 4, 24],
    ] {
        let shapes = [[batch, m, k], [batch, k, n], [batch, 1, n], [batch, m, n]];
        let inputs = [0, 1, 2, 3].map(|at| whole(at, &shapes[at as usize]));
        let [ours, theirs] = both(inputs, |[x, weights, bias, y]| {
            // Equal products would be shared, and then take no epilogue.
            let product = |shift: i32| (&x + shift).matmul(&weights);
            let [reread, twice] = [4, 5].map(product);
            [
                product(0) + &bias,
                (product(1) + &bias).relu(),
                where_(y.greater(0), product(2), 0),
                product(3) * (1 - &y * &y),
                (&reread + 1).sum_axis(1) * reread.max_axis(1),
                (&twice * &twice).greater(product(6)),
                product(7).reshape([-1, 2]) + y.get(s![0, 0, ..2]),
                product(8).expand_dims(0) + Array::arange(2).reshape([2, 1, 1, 1]),
                product(9).swapaxes(1, 2) - y.swapaxes(1, 2),
            ]
        });
        assert_eq!(ours, theirs, "{:?}", [batch, m, k, n]);
    }
}

#[test]
fn threads_that_compute_several_elements_stop_at_the_last_one() {
    for rows in [512, 513, 1031] {
        let inputs = (whole(0, &[rows, 512]), random::randint(Key::new(1), [rows], 0, 500));
        let [ours, theirs] = both(inputs, |(x, order)| {
            let repeated = scan(x.clone(), Array::arange(3), |x, step| (x * 2 + step, ())).0;
            [
                x.transpose() + x.get(s![.., 0]),
                x.flip(1).ravel().get(s![3..]),
                x.get(&order),
                repeated,
            ]
        });
        assert!(ours == theirs, "{rows} rows");
    }
}

#[test]
fn a_reshape_of_a_strided_view_keeps_the_order_of_its_elements() {
    let [ours, theirs] = both(Array::arange(720).reshape([6, 10, 12]), |x| {
        let repeated = x.get(s![.., ..1]).broadcast_to([6, 5, 12]);
        let views = [x.get(s![.., ..5]), x.get(s![.., ..;2]), x.get(s![..3]).flip(2), repeated];
        let shapes = [vec![30, 12], vec![6, 60], vec![2, 3, 5, 4, 3], vec![6, 1, 15, 4], vec![360]];
        views.map(|view| shapes.clone().map(|shape| view.reshape(shape) + 1))
    });
    assert_eq!(ours, theirs);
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
