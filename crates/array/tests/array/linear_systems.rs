//! Factors and solutions at sizes that are cut into several blocks.

use keyfold_array::prelude::*;
use keyfold_array::{Triangle, make_graph, without_jit};

use crate::assert_close;

/// One block, a block and a column, full blocks, and uneven halves at several depths.
const SIZES: [usize; 4] = [16, 17, 64, 100];

fn normal(seed: u64, shape: &[usize]) -> Array {
    random::normal(Key::new(seed), shape).astype(DType::F64)
}

fn identity(n: usize) -> Array {
    Array::eye_as(n, n, 0, DType::F64)
}

/// Two well-conditioned lower triangular matrices with positive diagonals.
fn lower(n: usize) -> Array {
    normal(0, &[2, n, n]).tril(-1) / n + identity(n) * (normal(1, &[n]).abs() + 1)
}

fn gram(x: &Array) -> Array {
    x.matmul(&x.swapaxes(-1, -2).conj())
}

fn parts(z: &Array) -> [Array; 2] {
    [z.real(), z.imag()]
}

#[test]
fn solve_finds_the_x_that_made_the_right_side() {
    for n in SIZES {
        // A zero diagonal cannot be eliminated without pivoting.
        let a = normal(2, &[2, n, n]) * (1 - identity(n));
        let x = normal(3, &[2, n, 3]);
        let system = (a.clone(), a.matmul(&x));
        let solve = |(a, b): (Array, Array)| a.solve(&b);
        assert_close(&jit(solve)(system.clone()), &x, 1e-10);
        assert_close(&solve(system.clone()), &x, 1e-10);
        assert_close(&vmap(solve)(system.clone()), &x, 1e-10);
        assert_close(&without_jit(|| solve(system)), &x, 1e-10);
    }
}

#[test]
fn a_solution_in_f32_leaves_a_residual_of_the_size_of_rounding() {
    let n = 300;
    let a = random::normal(Key::new(0), [n, n]);
    let b = random::normal(Key::new(1), [n]);
    let x = jit(|(a, b): (Array, Array)| a.solve(&b))((a.clone(), b.clone()));
    let [a, b, x] = [a, b, x].map(|array| array.astype(DType::F64));
    let residual = (a.matmul(&x) - b).abs().max();
    let scale = a.abs().sum_axis(1).max() * x.abs().max();
    assert!((residual / scale).item::<f64>() < 10.0 * f64::from(f32::EPSILON));
}

#[test]
fn solve_triangular_reads_only_its_triangle() {
    for n in SIZES {
        let x = normal(2, &[2, n, 3]);
        for (a, triangle) in
            [(lower(n), Triangle::Lower), (lower(n).swapaxes(1, 2), Triangle::Upper)]
        {
            let holed = where_(a.equal(0), f64::NAN, &a);
            assert_close(&holed.solve_triangular(&a.matmul(&x), triangle), &x, 1e-12);
        }
    }
}

#[test]
fn cholesky_finds_the_factor_that_made_the_matrix() {
    for n in SIZES {
        let skew = normal(2, &[n, n]) - normal(2, &[n, n]).transpose();
        let a = gram(&lower(n)) + skew;
        assert_close(&a.cholesky(), &lower(n), 1e-12);
        assert_close(&jit(|a: Array| a.cholesky())(a), &lower(n), 1e-12);
    }
}

#[test]
fn a_negative_pivot_in_the_last_block_makes_the_whole_triangle_nan() {
    let n = 40;
    let factors = gram(&lower(n)).at(s![1, -1, -1]).set(-1).cholesky();
    assert_close(&factors.get(0), &lower(n).get(0), 1e-12);
    assert_eq!(factors.get(1).isnan(), Array::ones_as([n, n], DType::Bool).tril(0));
}

#[test]
fn complex_matrices_of_several_blocks_are_factored_and_solved() {
    let n = 40;
    let factor = Array::complex(lower(n), normal(2, &[n, n]).tril(-1) / n);
    assert_close(&parts(&gram(&factor).cholesky()), &parts(&factor), 1e-12);
    let a = Array::complex(normal(3, &[n, n]), normal(4, &[n, n]));
    let x = Array::complex(normal(5, &[n]), normal(6, &[n]));
    assert_close(&parts(&a.solve(&a.matmul(&x))), &parts(&x), 1e-10);
}

#[test]
fn half_precision_is_solved_in_f32_and_keeps_its_type() {
    let [a, b, x] = [Array::from([[4, 2], [2, 10]]), Array::from([8, 22]), Array::from([1, 2])]
        .map(|array| array.astype(DType::BF16));
    assert_eq!(a.solve(&b), x);
    assert_eq!(a.cholesky(), Array::from([[2, 0], [1, 3]]).astype(DType::BF16));
}

#[test]
fn first_and_second_derivatives_agree_with_differences() {
    let n = 40;
    let b = normal(2, &[n, 2]);
    let direction = normal(3, &[n, n]);
    let definite = gram(&lower(n).get(0));
    let functions: [(&dyn Fn(Array) -> Array, Array); 3] = [
        (&|a| a.cholesky(), definite.clone()),
        (&|a| a.solve(&b), definite.roll(23, 0)),
        (&|a| a.solve_triangular(&b, Triangle::Upper), definite),
    ];
    for (function, a) in functions {
        let loss = |a: Array| function(a).sin().sum();
        let slope = |a: Array| (grad(loss)(a) * &direction).sum();
        let curvature = |a: Array| (grad(slope)(a) * &direction).sum();
        let difference = |of: &dyn Fn(Array) -> Array| {
            let step = 1e-6;
            (of(&a + &direction * step) - of(&a - &direction * step)) / (2.0 * step)
        };
        assert_close(&slope(a.clone()), &difference(&loss), 1e-7);
        assert_close(&jit(curvature)(a.clone()), &difference(&slope), 1e-7);
    }
}

#[test]
fn a_matrix_that_many_right_sides_share_is_factored_once() {
    let a = Array::eye(8);
    let broadcast = make_graph(|b: Array| a.solve(&b))(Array::ones([50, 8, 1]));
    let mapped = make_graph(vmap(|b: Array| a.solve(&b)))(Array::ones([50, 8]));
    for graph in [broadcast, mapped] {
        assert!(graph.kernels().contains("argmax f32[1, 1, 8]"), "{}", graph.kernels());
    }
}
