//! Loops whose body is traced once.

use super::branch::check_predicate;
use super::mode::runs_in_rust;
use super::{call_on_rows, check_alike, share_captures, types_of};
use crate::graph::Graph;
use crate::passes::hoist;
use crate::primitives::{Scan, While, bind_all};
use crate::trace::trace;
use crate::{Array, Tree, tree};

/// Carries a state over the rows of `rows`, and returns the last state and the stacked outputs.
///
/// `body` takes the state and one row of every leaf, and returns the next state and an output.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let add = |total: Array, x: Array| (&total + &x, total + x);
/// let (total, running) = scan(Array::from(0), Array::from([1, 2, 3]), add);
/// assert_eq!((total, running), (Array::from(6), Array::from([1, 3, 6])));
/// ```
///
/// # Panics
/// If the leaves of `rows` differ in length, or `body` changes the state's shapes or types.
#[track_caller]
pub fn scan<C: Tree, X: Tree, Y: Tree>(
    initial: C,
    rows: X,
    body: impl Fn(C, X) -> (C, Y),
) -> (C, Y) {
    scan_as(Order::Forwards, initial, rows, body)
}

/// Like [`scan`], with the same bits. Whatever depends only on the rows, such as noise from keys,
/// is computed for all steps at once. That is faster when each step is small, and takes more
/// memory.
///
/// ```
/// # use keyfold_array::{prelude::*, scan_in_bulk};
/// let walk = |at: Array, key| (at + random::normal(key, []), ());
/// let start = Array::from(0.0);
/// let keys = Key::new(0).split_batch(100);
/// assert_eq!(scan_in_bulk(start.clone(), keys.clone(), walk), scan(start, keys, walk));
/// ```
#[track_caller]
pub fn scan_in_bulk<C: Tree, X: Tree, Y: Tree>(
    initial: C,
    rows: X,
    body: impl Fn(C, X) -> (C, Y),
) -> (C, Y) {
    scan_as(Order::InBulk, initial, rows, body)
}

/// Like [`scan`], from the last row to the first. Each output has the same index as its row.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let discount = |later: Array, reward: Array| (&reward + 0.5 * &later, reward + 0.5 * later);
/// let (_, returns) = scan_reverse(Array::from(0.0), Array::ones([3]), discount);
/// assert_eq!(returns, Array::from([1.75, 1.5, 1.0]));
/// ```
#[track_caller]
pub fn scan_reverse<C: Tree, X: Tree, Y: Tree>(
    initial: C,
    rows: X,
    body: impl Fn(C, X) -> (C, Y),
) -> (C, Y) {
    scan_as(Order::Backwards, initial, rows, body)
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Forwards,
    Backwards,
    InBulk,
}

#[track_caller]
fn scan_as<C: Tree, X: Tree, Y: Tree>(
    order: Order,
    initial: C,
    rows: X,
    body: impl Fn(C, X) -> (C, Y),
) -> (C, Y) {
    const CHANGED: &str = "scan: the state must keep its structure, shapes and types";
    let mut stacked = tree::leaves(&rows);
    let reverse = order == Order::Backwards;
    let lengths: Vec<Option<&usize>> = stacked.iter().map(|leaf| leaf.shape().first()).collect();
    let length = match lengths.first() {
        Some(&Some(&length)) if lengths.iter().all(|&other| other == Some(&length)) => length,
        _ => panic!(
            "scan: the rows must be arrays with first axes of one length, not {}; to loop n \
             times, scan `Array::arange(n)`",
            tree::describe(&rows)
        ),
    };
    if runs_in_rust() && length > 0 {
        let mut state = tree::map(&initial, Array::clone);
        let mut outputs = Vec::new();
        for step in 0..length {
            let row = if reverse { length - 1 - step } else { step };
            let (next, output) = body(state, tree::map(&rows, |leaf| leaf.get(row)));
            check_alike(CHANGED, &initial, &next);
            state = next;
            outputs.push(output);
        }
        if reverse {
            outputs.reverse();
        }
        return (state, tree::stack(&outputs));
    }

    let carries = tree::leaves(&initial);
    let mut result = None;
    let mut traced = trace_step(&carries, &stacked, |carried, row| {
        let (next, output) = result
            .insert(body(tree::with_leaves(&initial, carried), tree::with_leaves(&rows, row)));
        (tree::leaves(next), tree::leaves(output))
    });
    let result = result.expect("the body ran");
    check_alike(CHANGED, &initial, &result.0);
    drop(initial);
    if order == Order::InBulk {
        let [early, late] = hoist(&traced.0, carries.len()..carries.len() + stacked.len());
        stacked = call_on_rows(&early, stacked, length);
        traced.0 = late;
    }
    tree::with_leaves(&result, bind_scan(traced, carries, stacked, length, reverse))
}

/// [`scan`] over lists of arrays, for a body that keeps the carries' types.
pub(crate) fn scan_over(
    carries: Vec<Array>,
    stacked: Vec<Array>,
    length: usize,
    reverse: bool,
    body: impl FnOnce(Vec<Array>, Vec<Array>) -> (Vec<Array>, Vec<Array>),
) -> (Vec<Array>, Vec<Array>) {
    let traced = trace_step(&carries, &stacked, body);
    let count = carries.len();
    let mut last = bind_scan(traced, carries, stacked, length, reverse);
    let outputs = last.split_off(count);
    (last, outputs)
}

fn trace_step(
    carries: &[Array],
    stacked: &[Array],
    body: impl FnOnce(Vec<Array>, Vec<Array>) -> (Vec<Array>, Vec<Array>),
) -> (Graph, Vec<Array>) {
    trace(
        types_of(carries).into_iter().chain(stacked.iter().map(|array| array.ty.row())),
        |mut carried| {
            let row = carried.split_off(carries.len());
            let (next, outputs) = body(carried, row);
            [next, outputs].concat()
        },
    )
}

#[track_caller]
fn bind_scan(
    (body, captures): (Graph, Vec<Array>),
    carries: Vec<Array>,
    stacked: Vec<Array>,
    length: usize,
    reverse: bool,
) -> Vec<Array> {
    let scan =
        Scan { body: body.into(), carries: carries.len(), sliced: stacked.len(), length, reverse };
    bind_all(scan.into(), carries.into_iter().chain(stacked).chain(captures).collect())
}

/// Applies `body` to a state for as long as `test` gives a true scalar.
///
/// The loop has no gradient, since its number of steps is not known: differentiate a [`scan`]
/// instead.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let power = while_loop(Array::from(1), |x| x.less(100), |x| x * 2);
/// assert_eq!(power, Array::from(128));
/// ```
#[track_caller]
pub fn while_loop<C: Tree>(initial: C, test: impl Fn(&C) -> Array, body: impl Fn(C) -> C) -> C {
    const CHANGED: &str = "while_loop: the state must keep its structure, shapes and types";
    if runs_in_rust() {
        let mut state = tree::map(&initial, Array::clone);
        loop {
            let condition = test(&state);
            check_predicate("while_loop", &condition);
            if !condition.item::<bool>() {
                return state;
            }
            state = body(state);
            check_alike(CHANGED, &initial, &state);
        }
    }
    let carries = tree::leaves(&initial);
    let mut condition = None;
    let mut next = None;
    let traced = trace_while(
        &carries,
        |carried| condition.insert(test(&tree::with_leaves(&initial, carried))).clone(),
        |carried| tree::leaves(next.insert(body(tree::with_leaves(&initial, carried)))),
    );
    let next = next.expect("the body ran");
    check_predicate("while_loop", &condition.expect("the test ran"));
    check_alike(CHANGED, &initial, &next);
    drop(initial);
    tree::with_leaves(&next, bind_while(traced, carries))
}

/// [`while_loop`] over a list of arrays, for a body that keeps their types.
pub(crate) fn while_over(
    carries: Vec<Array>,
    test: impl FnOnce(Vec<Array>) -> Array,
    body: impl FnOnce(Vec<Array>) -> Vec<Array>,
) -> Vec<Array> {
    bind_while(trace_while(&carries, test, body), carries)
}

fn trace_while(
    carries: &[Array],
    test: impl FnOnce(Vec<Array>) -> Array,
    body: impl FnOnce(Vec<Array>) -> Vec<Array>,
) -> Vec<(Graph, Vec<Array>)> {
    vec![trace(types_of(carries), |carried| vec![test(carried)]), trace(types_of(carries), body)]
}

#[track_caller]
fn bind_while(traced: Vec<(Graph, Vec<Array>)>, mut operands: Vec<Array>) -> Vec<Array> {
    let (graphs, captures) = share_captures(traced);
    operands.extend(captures);
    bind_all(While { graphs: graphs.try_into().expect("there are two") }.into(), operands)
}
