//! The kernels that change their method with an array's size, against plain Rust.

use keyfold_array::prelude::*;
use keyfold_array::with_threads;

fn real_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex())
}

/// Numbers with many ties. With `is_special`, floats include both zeros, infinities and NaNs of both
/// signs.
fn numbers(shape: [usize; 2], dtype: DType, is_special: bool) -> Array {
    let [key, choice_key] = Key::new(shape[1] as u64).split();
    let x = random::normal(key, shape) * 30;
    let special = Array::from([0.0, -0.0, f32::INFINITY, -f32::INFINITY, f32::NAN, -f32::NAN]);
    let choices = random::randint(choice_key, shape, 0, if is_special { 60 } else { 1 });
    let x = where_(choices.less(30), x.round() + 0.0, x);
    where_(choices.greater_equal(54), special.get(choices - 54), x).astype(dtype)
}

fn rows_of(x: &Array) -> Vec<Vec<f64>> {
    x.astype(DType::F64).to_vec().chunks(x.shape()[1]).map(<[_]>::to_vec).collect()
}

/// The positions that sort `row` stably, with NaN last.
fn order_of(row: &[f64]) -> Vec<i32> {
    let mut order: Vec<i32> = (0..row.len() as i32).collect();
    order.sort_by(|&first, &second| {
        let [x, y] = [first, second].map(|at| row[at as usize]);
        x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan()))
    });
    order
}

#[test]
fn sorting_is_stable_to_the_bit_by_each_method() {
    for shape in [[1, 1], [9, 2], [1, 50], [11, 37], [2, 300], [5, 130], [4, 4100], [1, 33_000]] {
        for (dtype, is_special) in real_types().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
            let x = numbers(shape, dtype, is_special);
            let order: Vec<i32> = rows_of(&x).iter().flat_map(|row| order_of(row)).collect();
            assert_eq!(x.argsort(1).as_slice::<i32>(), order, "{dtype}{shape:?}");
            let element = |(at, &position): (usize, &i32)| {
                let start = at / shape[1] * shape[1] + position as usize;
                x.as_bytes()[start * dtype.size()..][..dtype.size()].iter().copied()
            };
            let sorted: Vec<u8> = order.iter().enumerate().flat_map(element).collect();
            assert!(x.sort(1).as_bytes() == sorted, "{dtype}{shape:?}");
            assert!(x.transpose().sort(0).transpose().as_bytes() == sorted, "{dtype}{shape:?}");
        }
    }
}

#[test]
fn threads_that_share_a_long_line_sort_it_stably() {
    let len = 70_001;
    let mostly_zero = numbers([1, len], DType::F32, true).clip(0.0, 0.5).floor();
    let cases = [
        numbers([1, len], DType::F32, true),
        numbers([2, len], DType::F64, true),
        numbers([1, len], DType::U8, false),
        numbers([1, len], DType::I64, false),
        mostly_zero,
        Array::zeros([1, len]),
    ];
    for x in cases {
        let order: Vec<i32> = rows_of(&x).iter().flat_map(|row| order_of(row)).collect();
        let sorted = x.take_along_axis(&Array::from(order.clone()).reshape(x.shape()), 1);
        for threads in [2, 3, 16] {
            let case = format!("{} on {threads} threads", x.dtype());
            assert!(with_threads(threads, || x.argsort(1)).as_slice::<i32>() == order, "{case}");
            assert!(with_threads(threads, || x.sort(1)).as_bytes() == sorted.as_bytes(), "{case}");
        }
    }
}

#[test]
fn sorting_wide_integers_uses_all_their_bits() {
    let x = random::bits_as(Key::new(0), [6, 200], DType::U64);
    let mut expected = x.to_vec::<u64>();
    expected.chunks_mut(200).for_each(<[u64]>::sort_unstable);
    assert_eq!(x.sort(1).as_slice::<u64>(), expected);
    assert_eq!(x.get(0).sort(0).as_slice::<u64>(), &expected[..200]);
    assert_eq!(x.take_along_axis(&x.argsort(1), 1).as_slice::<u64>(), expected);
}

#[test]
fn argmax_finds_the_first_nan_or_else_the_first_extreme() {
    for shape in [[3, 5], [70, 31], [70, 33], [5, 300], [33, 800]] {
        for (dtype, is_special) in real_types().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
            let x = numbers(shape, dtype, is_special);
            let first = |row: &Vec<f64>, pick: fn(f64, f64) -> f64| {
                let extreme = row.iter().copied().reduce(pick).unwrap();
                let nan = row.iter().position(|value| value.is_nan());
                nan.or(row.iter().position(|&value| value == extreme)).unwrap() as i32
            };
            let all =
                |pick| Array::from(Vec::from_iter(rows_of(&x).iter().map(|row| first(row, pick))));
            let expected = [all(f64::max), all(f64::min)];
            assert_eq!([x.argmax_axis(1), x.argmin_axis(1)], expected, "{dtype}{shape:?}");
            let columns = x.transpose();
            assert_eq!(
                [columns.argmax_axis(0), columns.argmin_axis(0)],
                expected,
                "{dtype}{shape:?}"
            );
        }
    }
}

#[test]
fn running_sums_and_truth_follow_either_axis() {
    let x = random::randint(Key::new(0), [37, 70], 0, 3);
    let running =
        |row: &Vec<f64>| Vec::from_iter((1..=row.len()).map(|end| row[..end].iter().sum::<f64>()));
    let expected = Array::from(Vec::from_iter(rows_of(&x).iter().map(running)));
    for dtype in [DType::U8, DType::I32, DType::I64, DType::F32, DType::F64] {
        let x = x.astype(dtype);
        assert_eq!(x.cumsum(1).astype(DType::F32), expected);
        assert_eq!(x.transpose().cumsum(0).transpose().astype(DType::F32), expected);
        assert_eq!(x.transpose().sum_axis(0).astype(DType::F32), expected.get(s![.., -1]));
    }
    let diagonal = Array::eye_as(80, 70, 0, DType::Bool);
    let has_one = Array::arange(80).less(70);
    assert_eq!(
        [diagonal.any_axis(1), diagonal.transpose().any_axis(0)],
        [has_one.clone(), has_one.clone()]
    );
    assert_eq!((!diagonal).all_axis(1), !has_one);
}

#[test]
fn transposes_flips_and_stacks_put_each_element_in_its_place() {
    for dtype in [DType::U8, DType::I16, DType::F32, DType::I64, DType::Complex64] {
        for [planes, rows, columns] in [[1, 16, 16], [1, 67, 130], [3, 17, 40], [18, 5, 33]] {
            let shape = [planes, rows, columns];
            // Each element is a function of its position, which wraps in the narrow types.
            let at = |strides: [usize; 3], shape: [usize; 3]| {
                let value = |at: usize| {
                    let position =
                        [at / shape[2] / shape[1], at / shape[2] % shape[1], at % shape[2]];
                    (0..3).map(|axis| position[axis] * strides[axis]).sum::<usize>() as i32
                };
                let values = Vec::from_iter((0..planes * rows * columns).map(value));
                Array::from_slice(&values, shape).astype(dtype)
            };
            let strides = [rows * columns, columns, 1];
            let x = at(strides, shape);
            for order in [[0, 2, 1], [2, 1, 0], [1, 2, 0], [2, 0, 1], [1, 0, 2]] {
                let expected = at(order.map(|axis| strides[axis]), order.map(|axis| shape[axis]));
                assert_eq!(x.permute_dims(order), expected, "{dtype}{shape:?} by {order:?}");
                let twice = jit(|x: Array| x.permute_dims(order) + x.permute_dims(order));
                assert_eq!(twice(x.clone()), &expected + &expected);
            }
            let backwards = Array::from(Vec::from_iter((0..columns).rev()));
            assert_eq!(x.flip(2), x.take(&backwards, 2));
            for count in 2..=5 {
                let parts = Vec::from_iter((0..count).map(|part| &x + part));
                let stacked = Array::stack(&parts, -1);
                (0..count).for_each(|part| assert_eq!(stacked.get(s![..., part]), &x + part));
            }
        }
    }
}

#[test]
fn wide_columns_are_summed_in_the_order_of_narrow_ones() {
    let x = random::normal(Key::new(0), [603, 2100]);
    let narrow = Vec::from_iter(x.split(21, 1).iter().map(|part| part.sum_axis(0)));
    for _ in 0..2 {
        assert_eq!(x.sum_axis(0), Array::concatenate(&narrow, 0));
    }
}

#[test]
fn taking_many_rows_or_elements_fills_only_those_out_of_range() {
    let x = Array::arange(300 * 200).reshape([300, 200]);
    let positions = random::randint(Key::new(0), [250], -330, 330);
    let expected = |len: i32, element: fn(i32, i32) -> i32, others: i32| {
        let line = |&position: &i32| match (-len..len).contains(&position) {
            true => {
                Vec::from_iter((0..others).map(|other| element(position.rem_euclid(len), other)))
            }
            false => vec![i32::MIN; others as usize],
        };
        Array::from(Vec::from_iter(positions.as_slice().iter().map(line)))
    };
    for _ in 0..2 {
        assert_eq!(x.take(&positions, 0), expected(300, |row, column| 200 * row + column, 200));
        assert_eq!(
            x.take(&positions, 1).transpose(),
            expected(200, |column, row| 200 * row + column, 300)
        );
    }
    let nothing = Array::zeros([0, 0]).take_along_axis(&Array::zeros_as([0, 16], DType::I32), 1);
    assert_eq!(nothing.shape(), [0, 16]);
    let is_even = (Array::arange(300) % 2).equal(0).expand_dims(1);
    assert_eq!(where_(&is_even, &x, 0), &x * &is_even);
    assert_eq!(x.get(s![1, 0]), Array::from(200), "an operand that is shared must not change");
}

#[test]
fn compiled_division_by_a_constant_is_rusts() {
    let ends = Array::from([0, 1, 6, 7, u32::MAX, 1 << 31, (1 << 31) - 1]);
    let words = random::bits(Key::new(0), [500]).append(ends);
    let signed = words.astype(DType::I32);
    for divisor in [1, 2, 3, 7, 10, 641, 1 << 16, (1 << 31) - 1, 1 << 31, u32::MAX - 6, u32::MAX] {
        let both = jit(|x: Array| {
            let divisor = Array::from(divisor).astype(x.dtype());
            [x.floor_divide(&divisor), x % divisor]
        });
        let by_rust = |x: &Array, divisor: i64| {
            let values = x.astype(DType::I64).to_vec::<i64>();
            let floor = |&value: &i64| (value * divisor.signum()).div_euclid(divisor.abs());
            let quotients = Vec::from_iter(values.iter().map(floor));
            let rests = Vec::from_iter(values.iter().map(|value| value - floor(value) * divisor));
            [quotients, rests].map(|it| Array::from(it).astype(x.dtype()))
        };
        assert_eq!(both(words.clone()), by_rust(&words, divisor.into()), "{divisor}");
        assert_eq!(both(signed.clone()), by_rust(&signed, (divisor as i32).into()), "{divisor}");
    }
}

#[test]
fn complex_products_and_sums_are_those_of_their_parts() {
    for dtype in [DType::F32, DType::F64] {
        let [a, b, c, d] = Key::new(0).split().map(|key| random::normal_as(key, [7, 45], dtype));
        let [z, w] = [Array::complex(&a, &b), Array::complex(&c, &d)];
        let product = Array::complex(&a * &c - &b * &d, &a * &d + &b * &c);
        assert_eq!(&z * &w, product);
        assert_eq!((&z * w.get(0)).get(0), product.get(0));
        assert_eq!(jit(|[z, w]: [Array; 2]| z.conj().conj() * w)([z.clone(), w.clone()]), product);
        assert_eq!(z - w, Array::complex(a - c, b - d));
    }
}

#[test]
fn large_operations_give_the_same_bits_on_any_number_of_threads() {
    let functions: [fn(&Array, &Array) -> Array; 16] = [
        |x, _| random::normal(Key::new(2), x.shape()),
        |_, _| vmap(|key| random::uniform(key, [7]))(Key::new(3).split_batch(9001)),
        |x, _| x.sin(),
        |x, _| x.softmax(1),
        |x, _| x.sort(1),
        |x, _| x.argsort(0),
        |x, _| x.argmax_axis(0),
        |x, _| x.argmin_axis(1),
        |x, _| x.cumsum(0),
        |x, _| x.cumsum(1),
        |x, _| x.transpose(),
        |x, cells| x.take_along_axis(cells, 1),
        |x, cells| x.get(cells.get(0)),
        |x, cells| x.at(s![.., cells.get(0)]).add(x),
        |x, _| x.astype(DType::F64).matmul(&x.get(s![.., ..9]).astype(DType::F64)),
        |x, _| x.get(s![..2]).astype(DType::F64).matmul(&x.astype(DType::F64)),
    ];
    let x = random::normal(Key::new(0), [701, 701]);
    let cells = random::randint(Key::new(1), [701, 701], 0, 701);
    for (at, function) in functions.into_iter().enumerate() {
        let alone = function(&x, &cells);
        for threads in [2, 3] {
            assert!(with_threads(threads, || function(&x, &cells)) == alone, "function {at}");
        }
    }
}
