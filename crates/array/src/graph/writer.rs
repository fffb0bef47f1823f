//! From a graph to its [stored](super::stored) bytes.

use keyfold_backend::{Span, Windows};
use keyfold_kernels::Words;

use super::Graph;
use super::stored::{Named, Operation, StoredGraph, StoredSpan, StoredType, StoredWindows};
use crate::passes::drop_unused;
use crate::primitives::Primitive;
use crate::types::Type;

pub(super) fn write(graph: &Graph) -> Result<Vec<u8>, String> {
    let mut constants = Vec::new();
    let stored = store(&graph.silenced(), &mut constants)?;
    let json = serde_json::to_vec(&stored).expect("it is plain data");
    Ok([&(json.len() as u64).to_le_bytes()[..], &json, &constants].concat())
}

/// Appends the values of the graph's constants to `constants`.
fn store(graph: &Graph, constants: &mut Vec<u8>) -> Result<StoredGraph, String> {
    let graph = drop_unused(without_gradient_rules(graph));
    let mut numbers = vec![0; graph.types.len()];
    let results = graph.nodes.iter().flat_map(|node| node.outputs.clone());
    for (number, var) in graph.inputs.iter().copied().chain(results).enumerate() {
        numbers[var] = number;
    }
    let numbered = |vars: &[usize]| vars.iter().map(|&var| numbers[var]).collect();
    let mut nodes = Vec::new();
    for node in &graph.nodes {
        nodes.push((operation(&node.primitive, constants)?, numbered(&node.inputs)));
    }
    let inputs = graph.input_types().iter().map(stored_type).collect();
    Ok(StoredGraph { inputs, nodes, outputs: numbered(&graph.outputs) })
}

/// The graph without the nodes that only pass their first operands on.
fn without_gradient_rules(graph: &Graph) -> Graph {
    let mut origins = Vec::from_iter(0..graph.types.len());
    let mut plain = graph.clone();
    plain.nodes.retain_mut(|node| {
        node.inputs.iter_mut().for_each(|var| *var = origins[*var]);
        let is_a_rule =
            matches!(node.primitive, Primitive::StopGradient(_) | Primitive::CustomGradient(_));
        if is_a_rule {
            node.outputs.clone().zip(&node.inputs).for_each(|(var, &origin)| origins[var] = origin);
        }
        !is_a_rule
    });
    plain.outputs.iter_mut().for_each(|var| *var = origins[*var]);
    plain
}

fn operation(primitive: &Primitive, constants: &mut Vec<u8>) -> Result<Operation, String> {
    use Primitive::*;
    Ok(match primitive {
        Constant(constant) => {
            constants.extend_from_slice(constant.values.bytes());
            Operation::Constant(stored_type(&constant.ty))
        }
        Iota(iota) => Operation::Iota(iota.len),
        Threefry(it) => {
            Operation::Threefry { count: it.count, keeps_both_words: it.words == Words::Both }
        }
        Elementwise(op) => Operation::Elementwise(Named::name(*op)),
        Reshape(shape) => Operation::Reshape(shape.0.to_vec()),
        Transpose(axes) => Operation::Transpose(axes.0.to_vec()),
        Broadcast(shape) => Operation::Broadcast(shape.0.to_vec()),
        Slice(spans) => Operation::Slice(spans.0.iter().map(stored_span).collect()),
        UpdateSlice(spans) => Operation::UpdateSlice(spans.0.iter().map(stored_span).collect()),
        Concatenate(axis) => Operation::Concatenate(axis.0),
        Gather(_) => Operation::Gather,
        Scatter(op) => Operation::Scatter(op.0.map(Named::name)),
        Reduce(reduce) => Operation::Reduce(reduce.op.name(), reduce.axis),
        ArgReduce(op) => Operation::ArgReduce(op.0.name()),
        Cumsum(axis) => Operation::Cumsum(axis.0),
        Argsort(_) => Operation::Argsort,
        MatMul(_) => Operation::Matmul,
        Convolution(it) => Operation::Convolution(it.result.name(), stored_windows(it.windows)),
        Patches(windows) => Operation::Patches(stored_windows(windows.0)),
        Overlay(windows) => Operation::Overlay(stored_windows(windows.0)),
        Standardize(it) => Operation::Standardize { epsilon_bits: it.epsilon_bits },
        StandardizeGradient(_) => Operation::StandardizeGradient,
        Imaginary(_) => Operation::Imaginary,
        Pair(_) => Operation::Pair,
        Scan(scan) => Operation::Scan {
            body: store(&scan.body, constants)?,
            carries: scan.carries,
            sliced: scan.sliced,
            length: scan.length,
            reverse: scan.reverse,
        },
        Switch(switch) => {
            let branches = switch.branches.iter().map(|branch| store(branch, constants));
            Operation::Switch(branches.collect::<Result<_, _>>()?)
        }
        While(_) => {
            return Err(
                "it has a `while_loop`, which may never end; use a `scan` of a fixed length".into(),
            );
        }
        StopGradient(_) | CustomGradient(_) | DebugPrint(_) => unreachable!("it has been removed"),
        CpuOnly(_) => unreachable!("only the CPU's compiler makes it"),
    })
}

fn stored_type(ty: &Type) -> StoredType {
    (Named::name(ty.dtype), ty.shape.to_vec())
}

/// A start or a step that selects nothing may be any number, so it is stored as 0 or 1.
fn stored_span(&Span { start, step, len }: &Span) -> StoredSpan {
    (if len == 0 { 0 } else { start }, if len <= 1 { 1 } else { step }, len)
}

fn stored_windows(Windows { image, size, stride }: Windows) -> StoredWindows {
    // A stride past the image's side gives one window, whatever its size.
    [image, size, [0, 1].map(|axis| stride[axis].min(image[axis]))]
}
