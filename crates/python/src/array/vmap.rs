//! `vmap` with JAX's `in_axes` and `out_axes`.

use std::cell::OnceCell;

use keyfold::array::{Array, resolve_axis, vmap_axes};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::errors::guarded;
use super::structure::Structure;
use super::tree::{PyTree, call_in_trace};
use crate::errors::{raise, value_error};

type Object<'py> = Bound<'py, PyAny>;

/// An axis for each leaf of `tree`. `axes` is the top of the tree, with an integer or `None` in the
/// place of each part.
fn axes_of_leaves(name: &str, axes: &Object<'_>, tree: &Object<'_>) -> PyResult<Vec<Option<i64>>> {
    let (top, axes) = Structure::flatten(axes, Some(&|part| Ok(part.is_none())))?;
    let parts = top.parts_of(tree).map_err(|error| {
        value_error(format!("vmap: `{name}` does not fit, since {}", error.value(tree.py())))
    })?;
    let mut of_leaves = Vec::new();
    for (axis, part) in axes.iter().zip(&parts) {
        let count = Structure::flatten(part, None)?.1.len();
        of_leaves.extend(std::iter::repeat_n(axis.extract::<Option<i64>>()?, count));
    }
    Ok(of_leaves)
}

/// The position of `axis` in a leaf of `tree`. The axis of a key's words does not count.
fn position_of(axis: i64, tree: &PyTree, leaf: usize, array: &Array) -> usize {
    resolve_axis("vmap", axis, &array.shape()[..array.ndim() - usize::from(tree.is_key(leaf))])
}

/// `function(*arguments)`, mapped over `in_axes`. A leaf without an axis is passed as it is.
#[pyfunction]
fn vmap<'py>(
    function: &Object<'py>,
    arguments: &Bound<'py, PyTuple>,
    in_axes: &Object<'py>,
    out_axes: &Object<'py>,
) -> PyResult<PyTree> {
    let py = function.py();
    let (structure, objects) = Structure::flatten(arguments, None)?;
    let in_axes = axes_of_leaves("in_axes", in_axes, arguments)?;
    let mapped = objects.iter().zip(&in_axes).filter_map(|(leaf, axis)| axis.map(|_| leaf));
    let mapped = PyTree::new(PyList::new(py, Vec::from_iter(mapped))?.as_any())?;

    let returned = OnceCell::new();
    let call = |rows: Object<'py>| {
        let mut rows = rows.try_iter()?;
        let arguments = structure.build(py, |leaf| match in_axes[leaf] {
            Some(_) => rows.next().expect("each mapped leaf has a row"),
            None => Ok(objects[leaf].clone()),
        })?;
        let result: Object = call_in_trace(function, arguments.cast::<PyTuple>()?);
        Ok((PyTree::new(&result)?, axes_of_leaves("out_axes", out_axes, &result)?))
    };
    let of_row = |rows: PyTree| {
        let (result, axes) = returned.get_or_init(|| rows.lend(py, call).unwrap_or_else(raise));
        let pick = |has_axis: bool| {
            let leaves = result.leaves.iter().zip(axes).filter(|it| it.1.is_some() == has_axis);
            Vec::from_iter(leaves.map(|it| it.0.clone()))
        };
        (pick(true), pick(false))
    };
    guarded(|| {
        let to_front = |((leaf, array), &axis): ((usize, &Array), &i64)| {
            array.moveaxis(position_of(axis, &mapped, leaf, array), 0)
        };
        let rows = mapped.leaves.iter().enumerate().zip(in_axes.iter().flatten()).map(to_front);
        let (stacked, shared) = vmap_axes(of_row, 0, (0, None))(mapped.with(rows.collect()));
        let (result, axes) = returned.get().expect("the function has been traced");
        let [mut stacked, mut shared] = [stacked, shared].map(Vec::into_iter);
        let to_place = |(leaf, axis): (usize, &Option<i64>)| match axis {
            Some(axis) => {
                stacked.next().map(|it| it.moveaxis(0, position_of(*axis, result, leaf, &it)))
            }
            None => shared.next(),
        };
        result.with(axes.iter().enumerate().filter_map(to_place).collect())
    })
}

export!(vmap);
