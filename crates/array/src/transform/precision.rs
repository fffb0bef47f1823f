//! Choosing the precision of a function's products and convolutions.

use keyfold_backend::DType;

use super::{Traced, replay, runs_in_rust, trace_tree, types_of};
use crate::graph::Graph;
use crate::primitives::{Integers, Primitive};
use crate::{Tree, tree, with_default_device};

/// Converts `function` to compute its `f32` products and convolutions, and their gradients, through
/// 16-bit integers. On Zen 3, a large product is then about 1.5 times as fast.
///
/// Each row of a left operand and each column of a right operand is scaled and rounded. The error
/// of an element of the result is about 0.0002 of a typical element, as with TF32. A small value is
/// lost beside a value that is 100,000 times as large in the same row or column.
///
/// The bits are the same on every processor. Shapes alone decide which products use integers, and
/// narrow ones do not. GPUs, exports, stored graphs and [`without_jit`](crate::without_jit) compute
/// in `f32`.
///
/// ```
/// # use keyfold_array::{in_fast_precision, prelude::*};
/// let [x, weights] = Key::new(0).split().map(|key| random::normal(key, [64, 64]));
/// let layer = |x: Array| x.matmul(&weights);
/// let error = jit(in_fast_precision(layer))(x.clone()) - layer(x);
/// assert!(error.abs().max().item::<f32>() < 0.01);
/// ```
pub fn in_fast_precision<T: Tree, U: Tree>(function: impl Fn(T) -> U) -> impl Fn(T) -> U {
    in_precision("in_fast_precision", function, |_| Integers::Allowed)
}

/// Like [`in_fast_precision`], but the first products that the argument's floats reach stay in
/// `f32`. That suits a network whose inputs have different units. Images that were bytes are exact
/// as integers, so their convolution is fast too.
///
/// ```
/// # use keyfold_array::{in_fast_precision_after_inputs, prelude::*};
/// let [x, weights] = Key::new(0).split().map(|key| random::normal(key, [64, 64]));
/// let layer = |x: Array| x.matmul(&weights);
/// assert_eq!(in_fast_precision_after_inputs(layer)(x.clone()), layer(x));
/// ```
pub fn in_fast_precision_after_inputs<T: Tree, U: Tree>(
    function: impl Fn(T) -> U,
) -> impl Fn(T) -> U {
    let choose = |is_raw| if is_raw { Integers::OfBytes } else { Integers::Allowed };
    in_precision("in_fast_precision_after_inputs", function, choose)
}

/// Keeps the products and convolutions of `function` in `f32`, even inside [`in_fast_precision`].
///
/// ```
/// # use keyfold_array::{in_fast_precision, in_full_precision, prelude::*};
/// let x = random::normal(Key::new(0), [64, 64]);
/// let square = |x: Array| x.matmul(&x);
/// assert_eq!(in_fast_precision(in_full_precision(square))(x.clone()), square(x));
/// ```
pub fn in_full_precision<T: Tree, U: Tree>(function: impl Fn(T) -> U) -> impl Fn(T) -> U {
    in_precision("in_full_precision", function, |_| Integers::Never)
}

/// What a product may do, given whether an operand is *raw*: floats that come from the argument
/// without passing through a product.
type Choose = fn(bool) -> Integers;

fn in_precision<T: Tree, U: Tree>(
    operation: &'static str,
    function: impl Fn(T) -> U,
    choose: Choose,
) -> impl Fn(T) -> U {
    move |argument| {
        if runs_in_rust() {
            return function(argument);
        }
        let given = tree::leaves(&argument);
        let Traced { mut graph, captures, result, device } =
            trace_tree(operation, &argument, types_of(&given), &function);
        if device.is_cpu() {
            let are_raw = Vec::from_iter((0..graph.inputs.len()).map(|at| at < given.len()));
            (graph, _) = marked(&graph, choose, &are_raw);
        }
        let outputs = with_default_device(device, || replay(&graph, [given, captures].concat()));
        tree::with_leaves(&result, outputs)
    }
}

/// `graph` with a choice for each product that has none yet, and which of its outputs are raw.
fn marked(graph: &Graph, choose: Choose, raw_inputs: &[bool]) -> (Graph, Vec<bool>) {
    let mut graph = graph.clone();
    let mut is_raw = vec![false; graph.types.len()];
    graph.inputs.iter().zip(raw_inputs).for_each(|(&var, &raw)| is_raw[var] = raw);
    for node in &mut graph.nodes {
        let mut operands = Vec::from_iter(node.inputs.iter().map(|&var| is_raw[var]));
        let has_raw = operands.contains(&true);
        let is_f32 = node.outputs.clone().all(|var| graph.types[var].dtype == DType::F32);
        let mark = |integers: &mut Integers| {
            if *integers == Integers::Unasked {
                *integers = choose(has_raw);
            }
            vec![false]
        };
        let results = match &mut node.primitive {
            Primitive::MatMul(product) if is_f32 => mark(&mut product.integers),
            Primitive::Convolution(convolution) => mark(&mut convolution.integers),
            // A carry that becomes raw in one step is raw in the next.
            Primitive::Scan(scan) => loop {
                let (body, results) = marked(&scan.body, choose, &operands);
                match (0..scan.carries).find(|&at| results[at] && !operands[at]) {
                    Some(carry) => operands[carry] = true,
                    None => {
                        scan.body = body.into();
                        break results;
                    }
                }
            },
            other => {
                let inner =
                    |body: &Graph| marked(body, choose, &vec![has_raw; body.inputs.len()]).0;
                *other = other.with_graphs(inner);
                vec![has_raw; node.outputs.len()]
            }
        };
        for (var, raw) in node.outputs.clone().zip(results) {
            is_raw[var] = raw && graph.types[var].dtype.is_float();
        }
    }
    let raw_outputs = graph.outputs.iter().map(|&var| is_raw[var]).collect();
    (graph, raw_outputs)
}
