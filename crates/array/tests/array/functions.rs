//! `einsum` and order statistics, at sizes that the reference cases do not reach.

use keyfold_array::prelude::*;
use keyfold_array::{PadMode, Side, Triangle, make_graph};

use crate::assert_close;

#[test]
fn einsum_multiplies_a_chain_from_its_vector_and_never_forms_a_large_matrix() {
    let shapes = [&[300, 2][..], &[2, 300], &[300]];
    let operands = shapes.map(|shape| random::normal(Key::new(0), shape));
    let chain = |operands: [Array; 3]| Array::einsum("ij,jk,k->i", &operands);
    let graph = make_graph(chain)(operands.clone()).to_string();
    assert_eq!(graph.matches("matmul").count(), 2, "{graph}");
    assert!(!graph.contains("300, 300"), "{graph}");
    let [a, b, v] = &operands;
    assert_close(&chain(operands.clone()), &a.matmul(&b.matmul(v)), 1e-5);
}

#[test]
fn einsum_avoids_an_outer_product_that_no_array_could_hold() {
    let long = Array::ones([100_000]);
    assert_eq!(Array::einsum("i,j,i,j->", &[&long; 4]), Array::from(1e10));
}

#[test]
fn top_k_agrees_with_a_stable_sort_in_total_order() {
    let special = Array::from([f32::NAN, f32::INFINITY, 0.0, -0.0, f32::NEG_INFINITY]);
    for (seed, len) in (0..).zip([1, 9, 128, 1000, 4099]) {
        let [numbers, kinds] = Key::new(seed).split();
        // The rows hold few, many and only special values.
        let spread = Array::from([[len as i32 + 5], [30], [5]]);
        let kinds = random::randint(kinds, [3, len], 0, 1 << 20) % spread;
        let numbers = (random::normal(numbers, [3, len]) * 20).round();
        let x = where_(kinds.less(5), special.take(&kinds, 0), numbers);
        for k in [1, 2, 5, 32, 33, 200, len].into_iter().filter(|&k| k <= len) {
            let expected =
                x.to_vec::<f32>().chunks(len).flat_map(|row| greatest(row, k)).collect::<Vec<_>>();
            let expected = Array::from_slice(&expected, [3, k]);
            let (values, positions) = jit(|x: Array| x.top_k(k))(x.clone());
            assert_eq!(positions, expected, "{k} of {len}");
            assert_eq!(values.as_bytes(), x.take_along_axis(&expected, 1).as_bytes());
            assert_eq!(x.top_k(k).1, expected, "{k} of {len}, eagerly");
        }
    }
}

fn greatest(row: &[f32], k: usize) -> Vec<i32> {
    let mut positions: Vec<i32> = (0..row.len() as i32).collect();
    positions.sort_by(|&left, &right| row[right as usize].total_cmp(&row[left as usize]));
    positions[..k].to_vec()
}

#[test]
fn a_nan_with_its_sign_bit_set_is_also_greatest() {
    assert_eq!(Array::from([1.0, -f32::NAN, f32::INFINITY]).top_k(2).1, Array::from([1, 2]));
}

#[test]
fn searchsorted_counts_the_elements_before_each_value() {
    for len in (0..18).chain([1000, 1024]) {
        let sorted = random::randint(Key::new(len as u64), [len], 0, 40).sort(0);
        let values = Array::arange(43) - 1;
        let column = values.expand_dims(1);
        assert_eq!(sorted.searchsorted(&values, Side::Left), sorted.less(&column).sum_axis(1));
        assert_eq!(
            sorted.searchsorted(&values, Side::Right),
            sorted.less_equal(&column).sum_axis(1)
        );
    }
}

#[test]
fn searchsorted_reads_a_logarithmic_number_of_elements() {
    let graph = make_graph(|sorted: Array| sorted.searchsorted(0.5, Side::Left));
    assert_eq!(graph(Array::zeros([1023])).to_string().matches("gather").count(), 10);
}

#[test]
fn a_batch_of_no_rows_gives_no_rows_of_results_or_gradients() {
    type Function = fn(Array) -> Array;
    let functions: [(Function, &[usize]); 8] = [
        (|x| Array::einsum("ii,ij->j", &[&x, &x]), &[0, 20]),
        (|x| x.pad([(1, 0)], 0).pad_with([(0, 2)], PadMode::Wrap).tril(0), &[0, 23, 23]),
        (|x| x.ravel().top_k(5).0, &[0, 5]),
        (|x| x.ravel().searchsorted(&x, Side::Left) * x, &[0, 20, 20]),
        (|x| x.quantile_axis(0.3, 0) + x.median(), &[0, 20]),
        (|x| x.cholesky(), &[0, 20, 20]),
        (|x| x.solve(&x), &[0, 20, 20]),
        (|x| x.solve_triangular(&x, Triangle::Upper), &[0, 20, 20]),
    ];
    let none = || Array::zeros([0, 20, 20]);
    for (function, shape) in functions {
        assert_eq!(vmap(function)(none()).shape(), shape);
        assert_eq!(jit(grad(|x| vmap(function)(x).sum()))(none()), none());
    }
}

#[test]
fn the_quantiles_of_a_shuffled_range_are_evenly_spaced() {
    let shuffled = (Array::arange(1001) * 10) % 1001;
    let q = Array::from([0.0, 0.0625, 0.5, 1.0]);
    assert_eq!(shuffled.quantile(&q), Array::from([0.0, 62.5, 500.0, 1000.0]));
    assert_eq!(shuffled.median(), Array::from(500.0));
}
