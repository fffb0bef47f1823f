//! From [stored](super::stored) bytes to a graph, within limits.

use std::sync::Arc;

use keyfold_backend::{Buffer, DType, Span, Windows};
use keyfold_kernels::Words;

use super::Graph;
use super::operands::fits;
use super::stored::{Named, Operation, StoredGraph, StoredSpan, StoredType, StoredWindows};
use crate::primitives::{self, Primitive};
use crate::types::Type;

/// The most operations, with those of all loops and branches.
const MOST_NODES: usize = 1 << 17;
/// How deeply loops and branches may be nested.
const MOST_DEPTH: usize = 16;
const MOST_AXES: usize = 32;
/// The most elements in one array. No number in an operation is greater either.
const MOST_ELEMENTS: usize = 1 << 28;
/// The most elements and multiply-adds that one call computes, which is about ten seconds' work.
const MOST_WORK: f64 = (1u64 << 36) as f64;
/// Even an operation on a scalar takes as long as this many elements do.
const LEAST_WORK: f64 = 64.0;

pub(super) fn read(bytes: &[u8]) -> Result<Graph, String> {
    let parts = bytes.split_first_chunk().and_then(|(len, rest)| {
        rest.split_at_checked(usize::try_from(u64::from_le_bytes(*len)).ok()?)
    });
    let (json, constants) = parts.ok_or("it is cut off")?;
    let stored =
        serde_json::from_slice(json).map_err(|error| format!("it is damaged ({error})"))?;
    let mut reader = Reader { constants, nodes: 0, work: 0.0 };
    let graph = reader.graph(stored, Place { depth: 0, repeats: 1.0 })?;
    match reader.constants {
        [] => Ok(graph),
        rest => Err(format!("it has {} bytes after its last constant", rest.len())),
    }
}

struct Reader<'a> {
    /// The values of the constants that have yet to be read.
    constants: &'a [u8],
    nodes: usize,
    work: f64,
}

/// Where a graph is among loops and branches.
#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    /// How often the loops around the graph run it.
    repeats: f64,
}

impl Reader<'_> {
    fn graph(&mut self, stored: StoredGraph, place: Place) -> Result<Graph, String> {
        self.nodes += stored.nodes.len();
        if self.nodes > MOST_NODES {
            return Err(format!(
                "it has over {MOST_NODES} operations; write repeated steps as a `scan`"
            ));
        }
        if place.depth > MOST_DEPTH {
            return Err(format!("its loops and branches are nested over {MOST_DEPTH} deep"));
        }
        let mut graph = Graph::default();
        for input in stored.inputs {
            graph.add_input(type_of(input)?);
        }
        for (at, (operation, inputs)) in stored.nodes.into_iter().enumerate() {
            let primitive = self.primitive(operation, place)?;
            self.add(&mut graph, &primitive, inputs, place)
                .map_err(|problem| format!("its operation {at}, `{primitive}`, {problem}"))?;
        }
        if stored.outputs.iter().any(|&var| var >= graph.types.len()) {
            return Err("it returns a value that it does not have".into());
        }
        Ok(Graph { outputs: stored.outputs, ..graph })
    }

    fn add(
        &mut self,
        graph: &mut Graph,
        primitive: &Primitive,
        inputs: Vec<usize>,
        place: Place,
    ) -> Result<(), String> {
        let operands: Option<Vec<&Type>> = inputs.iter().map(|&var| graph.types.get(var)).collect();
        let operands = operands.ok_or("reads a value that comes after it")?;
        let results = fits(primitive, &operands).then(|| primitive.rules().types(&operands).ok());
        let results = results.flatten().ok_or_else(|| {
            let listed = Vec::from_iter(operands.iter().take(8).map(ToString::to_string));
            format!("does not fit its operands ({})", listed.join(", "))
        })?;
        for result in &results {
            check_size(&result.shape)?;
        }
        self.work += place.repeats * work(primitive, &operands, &results).max(LEAST_WORK);
        if self.work > MOST_WORK {
            return Err("takes one call past 2^36 elements and multiply-adds".into());
        }
        graph.add_node(primitive.clone(), inputs, results);
        Ok(())
    }

    fn primitive(&mut self, operation: Operation, place: Place) -> Result<Primitive, String> {
        use primitives::*;
        let mut inner = |graph, repeats: usize| {
            let place =
                Place { depth: place.depth + 1, repeats: place.repeats * repeats.max(1) as f64 };
            // A loop takes time even if its body is empty.
            self.work += place.repeats * LEAST_WORK;
            self.graph(graph, place).map(Arc::new)
        };
        Ok(match operation {
            Operation::Constant(ty) => {
                let ty = type_of(ty)?;
                let bytes = self.constants.split_off(..ty.size() * ty.dtype.size());
                let values = Buffer::from_bytes(ty.dtype, bytes.ok_or("it is cut off")?);
                Constant { values, ty }.into()
            }
            Operation::Iota(len) => Iota { len }.into(),
            Operation::Threefry { count, keeps_both_words } => {
                let words = if keeps_both_words { Words::Both } else { Words::Mixed };
                Threefry { count, words }.into()
            }
            Operation::Elementwise(name) => Primitive::Elementwise(Named::named(&name)?),
            Operation::Reshape(shape) => Reshape(shape.into()).into(),
            Operation::Transpose(axes) => Transpose(axes.into()).into(),
            Operation::Broadcast(shape) => Broadcast(shape.into()).into(),
            Operation::Slice(spans) => Slice(spans_of(spans)?).into(),
            Operation::UpdateSlice(spans) => UpdateSlice(spans_of(spans)?).into(),
            Operation::Concatenate(axis) => Concatenate(axis).into(),
            Operation::Gather => Gather.into(),
            Operation::Scatter(op) => Scatter(op.as_deref().map(Named::named).transpose()?).into(),
            Operation::Reduce(op, axis) => {
                Reduce { op: Named::named(&op)?, axis, lanes: None }.into()
            }
            Operation::ArgReduce(op) => ArgReduce(Named::named(&op)?).into(),
            Operation::Cumsum(axis) => Cumsum(axis).into(),
            Operation::Argsort => Argsort.into(),
            Operation::Matmul => MatMul::default().into(),
            Operation::Convolution(result, windows) => {
                let result = Named::named(&result)?;
                Convolution::new(result, windows_of(windows)?).into()
            }
            Operation::Patches(windows) => Patches(windows_of(windows)?).into(),
            Operation::Overlay(windows) => Overlay(windows_of(windows)?).into(),
            Operation::Standardize { epsilon_bits } => Standardize { epsilon_bits }.into(),
            Operation::StandardizeGradient => StandardizeGradient.into(),
            Operation::Imaginary => Imaginary.into(),
            Operation::Pair => Pair.into(),
            Operation::Scan { body, carries, sliced, length, reverse } => {
                Scan { body: inner(body, length)?, carries, sliced, length, reverse }.into()
            }
            Operation::Switch(branches) => {
                let branches = branches.into_iter().map(|branch| inner(branch, 1));
                Switch { branches: branches.collect::<Result<_, _>>()? }.into()
            }
        })
    }
}

/// The elements that an operation reads and writes, or the multiply-adds of a product.
fn work(primitive: &Primitive, operands: &[&Type], results: &[Type]) -> f64 {
    let size = |ty: &Type| ty.size() as f64;
    let last_axis = |ty: &Type| ty.shape[ty.shape.len() - 1] as f64;
    let elements: f64 = operands.iter().copied().chain(results).map(size).sum();
    match primitive {
        Primitive::MatMul(_) => elements + size(&results[0]) * last_axis(operands[0]),
        Primitive::Convolution(convolution) => {
            let [images, filters, features] =
                convolution.roles([operands[0], operands[1], &results[0]]);
            let window = convolution.windows.size.map(|len| len as f64);
            size(images)
                + size(filters)
                + size(features) * window[0] * window[1] * last_axis(images)
        }
        // These copy nothing, or no more than their results.
        Primitive::Reshape(_) | Primitive::Slice(_) | Primitive::Gather(_) => size(&results[0]),
        _ => elements,
    }
}

fn check_size(shape: &[usize]) -> Result<(), String> {
    let size = shape.iter().fold(1usize, |size, &len| size.saturating_mul(len.max(1)));
    match shape.len() {
        axes if axes > MOST_AXES => {
            Err(format!("has an array of {axes} axes, but {MOST_AXES} is the most"))
        }
        _ if size > MOST_ELEMENTS => {
            Err(format!("has an array of {shape:?}, but 2^28 elements is the most"))
        }
        _ => Ok(()),
    }
}

fn type_of((dtype, shape): StoredType) -> Result<Type, String> {
    check_size(&shape).map_err(|problem| format!("it {problem}"))?;
    Ok(Type::new(DType::named(&dtype)?, &shape))
}

fn spans_of(spans: Vec<StoredSpan>) -> Result<Vec<Span>, String> {
    let span = |(start, step, len): StoredSpan| {
        let is_small = start.max(step.unsigned_abs()).max(len) <= MOST_ELEMENTS;
        let problem = || format!("it has a slice of {len} elements from {start} by {step}");
        (is_small && step != 0).then_some(Span { start, step, len }).ok_or_else(problem)
    };
    spans.into_iter().map(span).collect()
}

fn windows_of([image, size, stride]: StoredWindows) -> Result<Windows, String> {
    let fits = |axis: usize| {
        image[axis] <= MOST_ELEMENTS
            && [size[axis], stride[axis]].iter().all(|len| (1..=image[axis]).contains(len))
    };
    let problem = || format!("it has windows of {size:?} by {stride:?} on an image of {image:?}");
    (fits(0) && fits(1)).then_some(Windows { image, size, stride }).ok_or_else(problem)
}
