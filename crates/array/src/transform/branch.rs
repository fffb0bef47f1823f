//! Branching on the value of an array.

use super::mode::runs_in_rust;
use super::{check_alike, share_captures};
use crate::array::Data;
use crate::graph::Graph;
use crate::primitives::{Switch, bind_all};
use crate::trace::trace;
use crate::{Array, DType, Tree, tree, where_};

/// Runs `if_true` or `if_false`, as a scalar `bool` array says. Both functions are traced.
///
/// Under [`vmap`](crate::vmap), both branches run if the predicate depends on the row.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let root = jit(|x: Array| cond(&x.greater(0), || x.sqrt(), || x.zeros_like()));
/// assert_eq!(root(Array::from(9.0)), Array::from(3.0));
/// ```
///
/// # Panics
/// If the branches differ in their results' structure, shapes or types.
#[track_caller]
pub fn cond<T: Tree>(
    predicate: &Array,
    if_true: impl FnOnce() -> T,
    if_false: impl FnOnce() -> T,
) -> T {
    check_predicate("cond", predicate);
    let mut if_true = Some(if_true);
    let mut if_false = Some(if_false);
    choose("cond", &predicate.astype(DType::I32), 2, |branch| match branch {
        0 => if_false.take().expect("a branch runs once")(),
        _ => if_true.take().expect("a branch runs once")(),
    })
}

/// Runs the branch at `index`, an integer scalar that is clamped to a valid branch.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = Array::from(4.0);
/// assert_eq!(switch(&Array::from(1), &[&|| x.sqrt(), &|| x.square(), &|| -&x]), Array::from(16.0));
/// ```
#[track_caller]
pub fn switch<T: Tree>(index: &Array, branches: &[&dyn Fn() -> T]) -> T {
    assert!(!branches.is_empty(), "switch: there are no branches");
    assert!(
        index.ndim() == 0 && index.dtype().is_integer(),
        "switch: the index must be an integer scalar, not {}",
        index.ty
    );
    choose("switch", &index.saturate_cast(DType::I32), branches.len(), |branch| branches[branch]())
}

/// Runs the branch of the first predicate that holds, or `default` if none does.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = Array::from(0.5);
/// let clipped = case(
///     &[(x.less(0), &|| x.zeros_like()), (x.greater(1), &|| x.ones_like())],
///     || x.clone(),
/// );
/// assert_eq!(clipped, x);
/// ```
#[track_caller]
pub fn case<T: Tree>(cases: &[(Array, &dyn Fn() -> T)], default: impl Fn() -> T) -> T {
    let Some((first, _)) = cases.first() else { return default() };
    let mut index = first.scalar_as(cases.len(), DType::I32);
    for (position, (predicate, _)) in cases.iter().enumerate().rev() {
        check_predicate("case", predicate);
        index = where_(predicate, position, index);
    }
    let run = |branch: usize| cases.get(branch).map_or_else(&default, |(_, branch)| branch());
    choose("case", &index, cases.len() + 1, run)
}

#[track_caller]
pub(super) fn check_predicate(operation: &str, predicate: &Array) {
    assert!(
        predicate.ndim() == 0 && predicate.dtype() == DType::Bool,
        "{operation}: the predicate must be a bool scalar, not {}; `where_` chooses by element",
        predicate.ty
    );
}

#[track_caller]
fn choose<T: Tree>(
    operation: &str,
    index: &Array,
    count: usize,
    mut run: impl FnMut(usize) -> T,
) -> T {
    if runs_in_rust() {
        return run((index.item::<i32>().max(0) as usize).min(count - 1));
    }
    let mut results = Vec::new();
    let mut branches = trace_each(count, |branch| {
        results.push(run(branch));
        tree::leaves(&results[branch])
    });
    for other in &results[1..] {
        check_alike(
            &format!("{operation}: the branches give different results"),
            &results[0],
            other,
        );
    }
    // An array that every branch returns unchanged need not be copied through the branches.
    let leaves: Vec<Vec<Array>> = results.iter().map(tree::leaves).collect();
    let is_passed_on = |at: usize| {
        leaves.iter().all(|other| {
            matches!((&leaves[0][at].data, &other[at].data), (Data::Traced(x), Data::Traced(y)) if x == y)
        }) && count > 1
    };
    for (graph, _) in &mut branches {
        let mut positions = 0..;
        graph.outputs.retain(|_| !positions.next().is_some_and(is_passed_on));
    }
    let mut chosen = bind_switch(index, branches).into_iter();
    let result =
        |at: usize| if is_passed_on(at) { Some(leaves[0][at].clone()) } else { chosen.next() };
    tree::with_leaves(&results[0], (0..leaves[0].len()).filter_map(result))
}

/// The arrays that `run` gives for the branch at `index`, among `count`.
pub(crate) fn switch_among(
    index: &Array,
    count: usize,
    run: impl FnMut(usize) -> Vec<Array>,
) -> Vec<Array> {
    bind_switch(index, trace_each(count, run))
}

fn trace_each(count: usize, mut run: impl FnMut(usize) -> Vec<Array>) -> Vec<(Graph, Vec<Array>)> {
    (0..count).map(|branch| trace([], |_| run(branch))).collect()
}

#[track_caller]
fn bind_switch(index: &Array, branches: Vec<(Graph, Vec<Array>)>) -> Vec<Array> {
    let (branches, mut operands) = share_captures(branches);
    operands.insert(0, index.clone());
    bind_all(Switch { branches }.into(), operands)
}
