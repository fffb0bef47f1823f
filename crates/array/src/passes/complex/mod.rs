//! Rewrites complex numbers as pairs of floats, so that no target needs a complex type.

mod functions;

use std::borrow::Cow;

use keyfold_backend::{Binary, DType, Elementwise, Reduction, Span, Unary};

use self::functions::Parts;
use super::rewrite::retrace;
use crate::graph::{Graph, Node};
use crate::primitives::{
    Broadcast, Constant, CpuOnly, Gather, Primitive, Reduce, Reshape, Scatter, Slice, Transpose,
    UpdateSlice, bind, bind_all,
};
use crate::types::Type;
use crate::{Array, scan};

/// Replaces each complex array by floats with a last axis of 2, which have the same bytes.
pub(crate) fn without_complex(graph: &Graph) -> Cow<'_, Graph> {
    rewrite(graph, false)
}

/// Like [`without_complex`], with the CPU's kernel for products of pairs.
pub(crate) fn without_complex_for_the_cpu(graph: &Graph) -> Cow<'_, Graph> {
    rewrite(graph, true)
}

fn rewrite(graph: &Graph, is_for_the_cpu: bool) -> Cow<'_, Graph> {
    let has_complex = |graph: &Graph| graph.types.iter().any(|ty| ty.dtype.is_complex());
    if !has_complex(graph) && !graph.has_node(&|graph, _| has_complex(graph)) {
        return Cow::Borrowed(graph);
    }
    let types = graph.input_types();
    let real = retrace(types.iter().map(paired).collect(), |inputs| {
        let inputs = inputs.into_iter().zip(&types).map(Value::of).collect();
        let values =
            graph.interpret(inputs, |node, operands| apply(graph, node, operands, is_for_the_cpu));
        values.get(&graph.outputs).into_iter().map(|value| value.array).collect()
    });
    Cow::Owned(real)
}

fn paired(ty: &Type) -> Type {
    let mut paired = Type::new(ty.dtype.real(), &ty.shape);
    paired.shape.extend(ty.dtype.is_complex().then_some(2));
    paired
}

/// A variable's value. A complex value is kept in both forms, and a later pass drops any unread
/// form.
#[derive(Clone)]
struct Value {
    array: Array,
    parts: Option<Parts>,
    /// Whether the parts are views of the array, and not what it is made from.
    is_paired: bool,
}

impl Value {
    fn of((array, ty): (Array, &Type)) -> Self {
        Self {
            parts: ty.dtype.is_complex().then(|| Parts::of(&array)),
            array,
            is_paired: ty.dtype.is_complex(),
        }
    }
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        Self { array, parts: None, is_paired: false }
    }
}

impl From<Parts> for Value {
    fn from(parts: Parts) -> Self {
        Self { array: parts.paired(), parts: Some(parts), is_paired: false }
    }
}

fn apply(graph: &Graph, node: &Node, operands: Vec<Value>, is_for_the_cpu: bool) -> Vec<Value> {
    let primitive = &node.primitive;
    let results = &graph.types[node.outputs.clone()];
    let arrays: Vec<Array> = operands.iter().map(|it| it.array.clone()).collect();
    let z: Vec<&Parts> = operands.iter().filter_map(|it| it.parts.as_ref()).collect();
    let are_paired = !z.is_empty() && operands.iter().all(|it| it.is_paired || it.parts.is_none());
    let of_arrays = |primitive| {
        bind_all(primitive, arrays.clone()).into_iter().zip(results).map(Value::of).collect()
    };
    if are_paired && let Some(primitive) = on_pairs(primitive) {
        return of_arrays(primitive);
    }
    vec![match primitive {
        Primitive::Constant(Constant { values, ty }) => {
            return of_arrays(Constant { values: values.clone(), ty: paired(ty) }.into());
        }
        Primitive::Pair(_) => Parts(arrays[0].clone(), arrays[1].clone()).into(),
        &Primitive::Elementwise(Elementwise::Cast(dtype)) if z.is_empty() && dtype.is_complex() => {
            Parts::real(arrays[0].astype(dtype.real())).into()
        }
        _ if z.is_empty() || !primitive.graphs().is_empty() || results.is_empty() => {
            return of_arrays(
                primitive.with_graphs(|body| rewrite(body, is_for_the_cpu).into_owned()),
            );
        }
        Primitive::Gather(_) if are_paired => {
            let [batch, rows, width, _] = *arrays[0].shape() else { unreachable!() };
            let table = arrays[0].reshape([batch, rows, 2 * width]);
            let picked = bind(Gather, [table, arrays[1].clone()]);
            Value::of((picked.reshape(paired(&results[0]).shape), &results[0]))
        }
        // Every target gets pairs here, since the layout decides the order of any later sum.
        Primitive::Elementwise(Elementwise::Binary(Binary::Multiply)) if are_paired => {
            let factors = [0, 1].map(|at| arrays[at].broadcast_to(paired(&results[0]).shape));
            let product = match is_for_the_cpu {
                true => bind(CpuOnly::MultiplyPairs, factors),
                false => z[0].times(z[1]).paired(),
            };
            Value::of((product, &results[0]))
        }
        Primitive::Imaginary(_) => z[0].1.clone().into(),
        Primitive::Elementwise(Elementwise::Unary(op)) => z[0].unary(*op).into(),
        Primitive::Elementwise(Elementwise::Binary(op)) => z[0].binary(*op, z[1]).into(),
        Primitive::Elementwise(Elementwise::Compare(op)) => z[0].compare(*op, z[1]).into(),
        Primitive::Elementwise(Elementwise::MulAdd) => z[0].times(z[1]).plus(z[2]).into(),
        &Primitive::Elementwise(Elementwise::Cast(dtype)) => match dtype {
            _ if dtype.is_complex() => z[0].map(|part| part.astype(dtype.real())).into(),
            DType::Bool => (z[0].0.not_equal(0) | z[0].1.not_equal(0)).into(),
            _ => z[0].0.astype(dtype).into(),
        },
        Primitive::MatMul(_) => z[0].product(z[1], Array::matmul).into(),
        &Primitive::Reduce(Reduce { op: Reduction::Prod, axis, .. }) => product(z[0], axis).into(),
        Primitive::Scatter(Scatter(Some(Reduction::Prod))) => {
            multiply_at(z[0], &arrays[1], z[1]).into()
        }
        // The remaining primitives are linear, so they apply to each part separately.
        _ => {
            let part = |pick: fn(&Parts) -> &Array| {
                let own =
                    operands.iter().map(|it| it.parts.as_ref().map_or(&it.array, pick).clone());
                bind_all(primitive.clone(), own.collect()).swap_remove(0)
            };
            Parts(part(|z| &z.0), part(|z| &z.1)).into()
        }
    }]
}

/// What does to pairs what `primitive` does to complex numbers, if it treats both parts alike.
fn on_pairs(primitive: &Primitive) -> Option<Primitive> {
    let with = |axes: &[usize], last: usize| axes.iter().copied().chain([last]).collect();
    let with_both = |spans: &[Span]| [spans, &[Span::range(0, 2)]].concat();
    Some(match primitive {
        Primitive::Elementwise(
            Elementwise::Unary(Unary::Negative)
            | Elementwise::Binary(Binary::Add | Binary::Subtract),
        )
        | Primitive::Concatenate(_) => primitive.clone(),
        Primitive::Reshape(Reshape(shape)) => Reshape(with(shape, 2)).into(),
        Primitive::Broadcast(Broadcast(shape)) => Broadcast(with(shape, 2)).into(),
        Primitive::Transpose(Transpose(axes)) => Transpose(with(axes, axes.len())).into(),
        Primitive::Slice(Slice(spans)) => Slice(with_both(spans)).into(),
        Primitive::UpdateSlice(UpdateSlice(spans)) => UpdateSlice(with_both(spans)).into(),
        _ => return None,
    })
}

fn product(factors: &Parts, axis: usize) -> Parts {
    let rows = factors.map(|part| part.moveaxis(axis, 0));
    let one = Parts::real(Array::ones_as(&rows.0.shape()[1..], rows.0.dtype()));
    scan(one, rows, |product, row| (product.times(&row), ())).0
}

/// Multiplies the rows one after another, since an index may repeat.
fn multiply_at(table: &Parts, indices: &Array, factors: &Parts) -> Parts {
    let rows_first = |array: &Array| array.moveaxis(1, 0).expand_dims(2);
    let write = |table: Parts, (index, factor): (Array, Parts)| {
        let rows = table.map(|part| bind(Gather, [part.clone(), index.clone()])).times(&factor);
        let put = |part, rows| bind(Scatter(None), [part, index.clone(), rows]);
        (Parts(put(table.0, rows.0), put(table.1, rows.1)), ())
    };
    scan(table.clone(), (rows_first(indices), factors.map(rows_first)), write).0
}
