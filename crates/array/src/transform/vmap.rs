//! Mapping a function over an axis.

use std::panic::Location;

use super::{Traced, trace_tree};
use crate::axes::resolve_axis;
use crate::graph::Graph;
use crate::primitives::{Batched, bind_all};
use crate::{Array, Tree, tree, with_default_device};

mod sealed {
    pub trait Sealed<T> {
        /// Appends the axis of each leaf of `tree`.
        fn spread(&self, tree: &T, axes: &mut Vec<Option<i32>>);
    }
}

/// The axis that [`vmap_axes`] maps in each part of a tree `T`: an `i32` for every leaf, `None` for
/// no axis, or a tuple of these choices for a tuple.
pub trait MappedAxes<T>: sealed::Sealed<T> {}

impl<T, A: sealed::Sealed<T>> MappedAxes<T> for A {}

impl<T: Tree> sealed::Sealed<T> for Option<i32> {
    fn spread(&self, tree: &T, axes: &mut Vec<Option<i32>>) {
        tree::for_each(tree, |_| axes.push(*self));
    }
}

impl<T: Tree> sealed::Sealed<T> for i32 {
    fn spread(&self, tree: &T, axes: &mut Vec<Option<i32>>) {
        Some(*self).spread(tree, axes);
    }
}

macro_rules! tuples {
    ($(($($part:ident $axes:ident $index:tt),*))*) => {$(
        impl<$($part, $axes: sealed::Sealed<$part>),*> sealed::Sealed<($($part,)*)> for ($($axes,)*) {
            fn spread(&self, tree: &($($part,)*), axes: &mut Vec<Option<i32>>) {
                $(self.$index.spread(&tree.$index, axes);)*
            }
        }
    )*};
}

tuples! {
    (A P 0) (A P 0, B Q 1) (A P 0, B Q 1, C R 2) (A P 0, B Q 1, C R 2, D S 3)
    (A P 0, B Q 1, C R 2, D S 3, E T 4) (A P 0, B Q 1, C R 2, D S 3, E T 4, F U 5)
    (A P 0, B Q 1, C R 2, D S 3, E T 4, F U 5, G V 6)
    (A P 0, B Q 1, C R 2, D S 3, E T 4, F U 5, G V 6, H W 7)
}

/// Applies `function` to each row of its argument's leaves, all at once, and stacks the results.
///
/// What the function captures is shared by all rows.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let norms = vmap(|row: Array| row.dot(&row).sqrt());
/// assert_eq!(norms(Array::from([[3.0, 4.0], [5.0, 12.0]])), Array::from([5.0, 13.0]));
/// ```
#[track_caller]
pub fn vmap<T: Tree, U: Tree>(function: impl Fn(T) -> U) -> impl Fn(T) -> U {
    vmap_axes(function, 0, 0)
}

/// Like [`vmap`], along `in_axes` of the argument and with the results stacked along `out_axes`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let scale_columns = vmap_axes(|(column, by): (Array, Array)| column * by, (1, None), 1);
/// let scaled = scale_columns((Array::ones([2, 3]), Array::from([1.0, 2.0])));
/// assert_eq!(scaled, Array::from([[1.0, 1.0, 1.0], [2.0, 2.0, 2.0]]));
/// ```
///
/// # Panics
/// If a mapped axis does not exist, if the mapped axes differ in length, or if a result marked
/// `None` depends on them.
#[track_caller]
pub fn vmap_axes<T: Tree, U: Tree>(
    function: impl Fn(T) -> U,
    in_axes: impl MappedAxes<T>,
    out_axes: impl MappedAxes<U>,
) -> impl Fn(T) -> U {
    let caller = Location::caller();
    move |argument| {
        let operation = format!("vmap at {caller}");
        let mut axes = Vec::new();
        in_axes.spread(&argument, &mut axes);
        let to_front = |(leaf, axis): (Array, Option<i32>)| match axis {
            Some(axis) => {
                let axis = resolve_axis(&operation, axis, leaf.shape());
                Batched { array: leaf.moveaxis(axis, 0), is_mapped: true }
            }
            None => Batched { array: leaf, is_mapped: false },
        };
        let mut inputs: Vec<Batched> =
            tree::leaves(&argument).into_iter().zip(axes).map(to_front).collect();
        let sizes: Vec<usize> =
            inputs.iter().filter(|it| it.is_mapped).map(|it| it.array.shape()[0]).collect();
        let size = *sizes.first().unwrap_or_else(|| panic!("{operation}: no axis is mapped"));
        assert!(
            sizes.iter().all(|&other| other == size),
            "{operation}: the mapped axes have lengths {sizes:?} in {}",
            tree::describe(&argument)
        );

        let types = inputs
            .iter()
            .map(|it| if it.is_mapped { it.array.ty.row() } else { it.array.ty.clone() });
        let Traced { graph, captures, result, device } =
            trace_tree("vmap", &argument, types.collect(), &function);
        inputs.extend(captures.into_iter().map(|array| Batched { array, is_mapped: false }));
        let outputs = with_default_device(device, || call_batched(&graph, inputs, size));

        let mut axes = Vec::new();
        out_axes.spread(&result, &mut axes);
        let to_place = |(output, axis): (Batched, Option<i32>)| match axis {
            Some(axis) => {
                let stacked = output.mapped(size);
                stacked.moveaxis(0, resolve_axis(&operation, axis, stacked.shape()))
            }
            None if output.is_mapped => panic!("{operation}: a result with no axis differs by row"),
            None => output.array,
        };
        tree::with_leaves(&result, outputs.into_iter().zip(axes).map(to_place))
    }
}

/// Applies the graph's operations to a batch of `size`.
pub(crate) fn call_batched(graph: &Graph, inputs: Vec<Batched>, size: usize) -> Vec<Batched> {
    let values = graph.interpret(inputs, |node, operands| {
        let is_mapped = operands.iter().any(|operand| operand.is_mapped);
        let results = match is_mapped {
            true => node.primitive.rules().batch(&operands, size),
            false => {
                bind_all(node.primitive.clone(), operands.into_iter().map(|it| it.array).collect())
            }
        };
        results.into_iter().map(|array| Batched { array, is_mapped }).collect()
    });
    values.get(&graph.outputs)
}

/// Which outputs [`call_batched`] would give a batch axis, if the flagged inputs had a batch axis.
pub(crate) fn mapped_outputs(graph: &Graph, inputs: &[bool]) -> Vec<bool> {
    let flags = graph
        .interpret(inputs.to_vec(), |node, flags| vec![flags.contains(&true); node.outputs.len()]);
    flags.get(&graph.outputs)
}

/// The results of `graph` for this many `rows` of each input.
pub(crate) fn call_on_rows(graph: &Graph, inputs: Vec<Array>, rows: usize) -> Vec<Array> {
    let inputs = inputs.into_iter().map(|array| Batched { array, is_mapped: true });
    call_batched(graph, inputs.collect(), rows).iter().map(|it| it.mapped(rows)).collect()
}

/// The graph that [`call_on_rows`] runs.
pub(crate) fn for_all(graph: &Graph, rows: usize) -> Graph {
    let types = graph.inputs.iter().map(|&var| graph.types[var].stacked(rows));
    crate::trace::trace(types, |inputs| call_on_rows(graph, inputs, rows)).0
}
