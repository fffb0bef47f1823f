//! Rewrites convolutions into the forms that targets need.

use std::borrow::Cow;

use keyfold_backend::{Binary, DType, Elementwise};
use keyfold_kernels::{Convolved, Decoding};

use super::lookup::Lookup;
use super::rewrite::decompose;
use super::simplify::drop_unused;
use crate::graph::{Graph, Node, Var};
use crate::primitives::{Convolution, Integers, Primitive, Reshape};
use crate::types::Type;

/// Replaces each convolution by a product of patches.
pub(crate) fn without_convolutions(graph: &Graph) -> Cow<'_, Graph> {
    decompose(graph, &is_convolution)
}

fn is_convolution(_: &Graph, node: &Node) -> bool {
    matches!(node.primitive, Primitive::Convolution(_))
}

/// Makes a convolution read bytes directly if its images are bytes that were cast and perhaps
/// scaled.
pub(crate) fn decode_in_convolutions(graph: Graph) -> Graph {
    decode_where(graph, |_| true)
}

/// Like [`decode_in_convolutions`], in loops too, but only where bytes may be multiplied as integers.
/// That changes the bits, so it must be settled before a batch axis is added.
pub(crate) fn decode_for_integers(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    for node in &mut graph.nodes {
        node.primitive = node.primitive.with_graphs(decode_for_integers);
    }
    decode_where(graph, |it| matches!(it.integers, Integers::OfBytes | Integers::Allowed))
}

fn decode_where(old: Graph, is_wanted: fn(&Convolution) -> bool) -> Graph {
    if !old.has_node(&is_convolution) {
        return old;
    }
    let lookup = Lookup::new(&old);
    let mut graph = Graph { nodes: Vec::new(), ..old.clone() };
    for node in &old.nodes {
        let mut node = node.clone();
        if let Node { primitive: Primitive::Convolution(convolution), inputs, .. } = &mut node
            && convolution.result != Convolved::Images
            && is_wanted(convolution)
            && let Some((bytes, decoding)) = bytes_behind(&lookup, inputs[0])
        {
            let ty = Type::new(old.types[bytes].dtype, &old.types[inputs[0]].shape);
            inputs[0] = graph.add_node(Reshape(ty.shape.clone()).into(), vec![bytes], [ty]).start;
            *convolution = Convolution { decoding: Some(decoding), ..*convolution };
        }
        graph.nodes.push(node);
    }
    drop_unused(graph)
}

fn bytes_behind(lookup: &Lookup, images: Var) -> Option<(Var, Decoding)> {
    let images = lookup.unshaped(images);
    let scaled = |(op, is_swapped): (Binary, bool)| {
        let [x, y] = lookup.operands(images, Elementwise::Binary(op))?;
        let [values, by] = if is_swapped { [y, x] } else { [x, y] };
        Some((lookup.unshaped(values), Decoding { op, bits: lookup.constant(by)? }))
    };
    let ways = [(Binary::Multiply, false), (Binary::Multiply, true), (Binary::Divide, false)];
    let plain = (images, Decoding { op: Binary::Multiply, bits: 1f32.to_bits() });
    let (floats, decoding) = ways.into_iter().find_map(scaled).unwrap_or(plain);
    let [bytes] = lookup.operands(floats, Elementwise::Cast(DType::F32))?;
    matches!(lookup.graph.types[bytes].dtype, DType::U8 | DType::Bool)
        .then(|| (lookup.unshaped(bytes), decoding))
}
