use keyfold_array::prelude::*;
use keyfold_array::without_jit;

use crate::assert_close;

/// Checks `function` compiled, eager, and with Rust's own loops.
#[track_caller]
fn assert_gives<T: Tree + Clone, U: Tree>(function: impl Fn(T) -> U, argument: T, expected: U) {
    assert_close(&jit(&function)(argument.clone()), &expected, 1e-6);
    assert_close(&function(argument.clone()), &expected, 1e-6);
    assert_close(&without_jit(|| function(argument)), &expected, 1e-6);
}

fn collatz_steps(start: Array) -> Array {
    let step = |(x, steps): (Array, Array)| {
        (cond(&(&x % 2).equal(0), || x.floor_divide(2), || 3 * &x + 1), steps + 1)
    };
    while_loop((start, Array::from(0)), |(x, _)| x.greater(1), step).1
}

#[test]
fn a_while_loop_may_branch_and_may_not_run_at_all() {
    assert_gives(collatz_steps, Array::from(27), Array::from(111));
    assert_gives(collatz_steps, Array::from(1), Array::from(0));
}

#[test]
fn members_of_a_mapped_while_loop_stop_at_their_own_times() {
    assert_gives(vmap(collatz_steps), Array::from([1, 6, 27]), Array::from([0, 8, 111]));
    assert_gives(
        vmap(vmap(collatz_steps)),
        Array::from([[2, 3], [4, 5]]),
        Array::from([[1, 7], [2, 5]]),
    );
}

#[test]
fn a_mapped_while_loop_can_share_its_test() {
    let cube = |x: Array| {
        while_loop((Array::from(0), Array::from(1)), |(i, _)| i.less(3), |(i, p)| (i + 1, p * &x)).1
    };
    assert_gives(vmap(cube), Array::from([2, 3]), Array::from([8, 27]));
}

#[test]
fn carries_can_swap_and_repeat() {
    let fibonacci = |n: Array| {
        scan((Array::from(0), Array::from(1)), n, |(a, b), _| ((b.clone(), &a + b), a)).1
    };
    assert_gives(fibonacci, Array::arange(7), Array::from([0, 1, 1, 2, 3, 5, 8]));
    let rotate = |[a, b, c]: [Array; 3]| {
        scan([a, b, c], Array::arange(2), |[a, b, _], _| ([b, a.clone(), a], ())).0
    };
    let rows = |values: [i32; 3]| values.map(|value| Array::full([20], value));
    assert_gives(rotate, rows([1, 2, 3]), rows([1, 2, 2]));
}

#[test]
fn a_scan_over_no_rows_returns_its_state() {
    let total = |rows: Array| scan(Array::ones([2]), rows, |sum, row| (&sum + row, sum));
    assert_gives(total, Array::zeros([0, 2]), (Array::ones([2]), Array::zeros([0, 2])));
}

#[test]
fn a_gradient_passes_through_scan_to_the_state_the_rows_and_what_is_captured() {
    // 2 * 3^2 + 5 * 3 + 7, by Horner's rule.
    let horner = |(lead, rest, x): (Array, Array, Array)| {
        scan(lead, rest, |sum, next| (sum * &x + next, ())).0
    };
    let at = (Array::from(2.0), Array::from([5.0, 7.0]), Array::from(3.0));
    assert_gives(grad(horner), at, (Array::from(9.0), Array::from([3.0, 1.0]), Array::from(17.0)));
}

#[test]
fn the_branch_not_taken_cannot_spoil_a_gradient() {
    let root = |x: Array| cond(&x.greater(0), || x.sqrt(), || 2 * &x);
    assert_gives(grad(root), Array::from(-4.0), Array::from(2.0));
    assert_gives(
        grad(|x: Array| vmap(root)(x).sum()),
        Array::from([-4.0, 4.0]),
        Array::from([2.0, 0.25]),
    );
    assert_gives(vmap(grad(root)), Array::from([-4.0, 4.0]), Array::from([2.0, 0.25]));
}

#[test]
fn switch_clamps_its_index() {
    let pick =
        |index: Array| switch(&index, &[&|| Array::from(10), &|| Array::from(20), &|| &index * 10]);
    assert_gives(vmap(pick), Array::from([-5, 1, 2, 9]), Array::from([10, 20, 20, 90]));
    assert_gives(pick, Array::from(-5), Array::from(10));
    assert_gives(pick, Array::from(9), Array::from(90));
}

#[test]
fn case_takes_the_first_predicate_that_holds() {
    let grade = |x: Array| {
        case(&[(x.less(1), &|| Array::from(0)), (x.less(5), &|| Array::from(1))], || Array::from(2))
    };
    assert_gives(vmap(grade), Array::from([0, 3, 7]), Array::from([0, 1, 2]));
}

#[test]
fn a_while_loop_is_fine_beside_a_gradient_that_avoids_it() {
    let scaled = |x: Array| &x * while_loop(stop_gradient(&x), |y| y.less(10), |y| y * 2);
    assert_gives(grad(scaled), Array::from(3.0), Array::from(12.0));
}

#[test]
fn a_product_has_the_right_derivatives_at_zeros() {
    let product = |x: Array| x.prod();
    assert_eq!(grad(product)(Array::full([2], 1e-30)), Array::full([2], 1e-30));
    assert_gives(grad(product), Array::from([2.0, 0.0, 3.0]), Array::from([0.0, 6.0, 0.0]));
    assert_gives(grad(product), Array::from([0.0, 0.0, 3.0]), Array::zeros([3]));
    assert_gives(
        grad(|x| grad(product)(x).get(0)),
        Array::from([0.0, 0.0, 3.0]),
        Array::from([0.0, 3.0, 0.0]),
    );
}
