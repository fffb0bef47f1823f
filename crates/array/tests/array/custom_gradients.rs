//! `custom_vjp` and `jacobian` where the reference cases cannot go: trees, loops and recursion.

use keyfold_array::prelude::*;
use keyfold_array::tree::Target;
use keyfold_array::{make_graph, scan_in_bulk, without_jit};

use crate::assert_close;
use crate::errors::panic_message;

/// The identity, with ten times its gradient.
fn amplified(x: Array) -> Array {
    custom_vjp(|x: Array| (x, ()), |(), cotangent: Array| cotangent * 10)(x)
}

#[test]
fn the_rule_applies_however_the_function_is_run() {
    let x = || Array::from([1.0, -2.0]);
    let losses: [&dyn Fn(Array) -> Array; 5] = [
        &|x| amplified(x).square().sum(),
        &|x| jit(amplified)(x).square().sum(),
        &|x| vmap(amplified)(x).square().sum(),
        &|x| scan_in_bulk((), x, |(), row| ((), amplified(row).square())).1.sum(),
        &|x| {
            vmap(|x: Array| cond(&x.not_equal(0), || amplified(x.clone()), || x.clone()))(x)
                .square()
                .sum()
        },
    ];
    for loss in losses {
        let expected = (Array::from(5.0), Array::from([20.0, -40.0]));
        assert_eq!(loss(x()), expected.0);
        assert_eq!(jit(loss)(x()), expected.0);
        assert_eq!(value_and_grad(loss)(x()), expected);
        assert_eq!(jit(value_and_grad(loss))(x()), expected);
        assert_eq!(without_jit(|| value_and_grad(loss)(x())), expected);
    }
}

#[test]
fn the_rule_sees_all_cotangents_at_once_with_zeros_for_unused_and_integer_results() {
    type Results = (Array, Array, Array, Array);
    let forward = |(x, count): (Array, Array)| ((x.clone(), x.clone(), x, &count + 1), count);
    let backward =
        |count: Array, (a, b, unused, integer): Results| (a * b * &count + unused + integer, count);
    let loss = |x: Array| {
        let (a, b, _, count) = custom_vjp(forward, backward)((x, Array::from(7)));
        2 * a + 3 * b + count
    };
    let expected = (Array::from(2.0 + 3.0 + 8.0), Array::from(2.0 * 3.0 * 7.0));
    assert_eq!(value_and_grad(loss)(Array::from(1.0)), expected);
    assert_eq!(jit(value_and_grad(loss))(Array::from(1.0)), expected);
}

#[test]
fn a_while_loop_with_a_rule_has_first_and_second_derivatives() {
    let newton = |x: Array| {
        let is_far = |root: &Array| (root.square() - &x).abs().greater(1e-5);
        let root = while_loop(x.clone(), is_far, |root| (&x / &root + root) / 2);
        (root.clone(), root)
    };
    let sqrt = custom_vjp(newton, |root: Array, cotangent: Array| cotangent / (2 * root));
    let x = || Array::from([4.0, 16.0]);
    assert_close(&vmap(grad(&sqrt))(x()), &Array::from([0.25, 0.125]), 1e-6);
    assert_close(&vmap(grad(grad(&sqrt)))(x()), &Array::from([-1.0 / 32.0, -1.0 / 256.0]), 1e-6);
}

#[test]
fn a_residual_that_is_the_argument_has_its_ordinary_gradient() {
    let forward = |x: Array| (x.clone(), x);
    let function = custom_vjp(forward, |x: Array, cotangent: Array| cotangent * x.square());
    assert_eq!(grad(grad(function))(Array::from(3.0)), Array::from(6.0));
}

#[test]
fn a_rule_may_call_its_own_function_up_to_the_fourth_derivative() {
    // The value is 1, and each derivative is twice the one before.
    fn doubling(x: Array) -> Array {
        let backward = |x: Array, cotangent: Array| 2 * doubling(x) * cotangent;
        custom_vjp(|x: Array| (x.ones_like(), x), backward)(x)
    }
    let fourth = grad(grad(grad(grad(doubling))));
    assert_eq!(fourth(Array::from(0.0)), Array::from(16.0));
    assert!(panic_message(|| grad(fourth)(Array::from(0.0))).contains("only up to order 4"));
}

#[test]
fn captures_may_be_constant_traced_or_mapped() {
    let weights = Array::arange(20.0);
    let slopes = |scale: Array| {
        let forward = |x: Array| (x * &scale + &weights, ());
        let function = custom_vjp(forward, |(), cotangent: Array| cotangent * &weights * &scale);
        grad(|x: Array| function(x).sum())(Array::ones([20]))
    };
    assert_eq!(slopes(Array::from(3.0)), &weights * 3);
    let scales = Array::from([2.0, 3.0]);
    assert_eq!(jit(vmap(slopes))(scales.clone()), scales.outer(&weights));
}

#[test]
fn compiled_code_has_no_residuals_and_prints_only_where_the_rule_runs() {
    let forward = |x: Array| (x.sin(), x.cos());
    let backward = |slope: Array, cotangent: Array| {
        cotangent.debug_print("cotangent");
        slope * cotangent
    };
    let sine = custom_vjp(forward, backward);
    let x = || Array::ones([64]);
    assert_eq!(make_graph(&sine)(x()).kernels(), "map [64]: sin\n");
    assert!(make_graph(&sine)(x()).to_stablehlo().is_ok());
    let looped = |x: Array| scan((), x, |(), row| ((), sine(row))).1.sum();
    assert!(make_graph(grad(looped))(x()).to_stablehlo().is_err(), "the print must remain");
}

#[test]
fn a_jacobian_has_zeros_for_leaves_that_grad_does_not_differentiate() {
    let argument = (Array::from([1.0, 2.0]), Target(Array::from([3.0, 4.0])));
    let (of_x, Target(of_target)) =
        jacobian(|(x, Target(y)): (Array, Target<Array>)| x * y)(argument);
    assert_eq!(of_x, Array::from([[3.0, 0.0], [0.0, 4.0]]));
    assert_eq!(of_target, Array::zeros([2, 2]));
}
