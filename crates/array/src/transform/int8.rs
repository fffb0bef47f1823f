//! Running a function with its weights in eight bits.

use keyfold_backend::DType;
use keyfold_kernels::Convolved;

use super::{Traced, trace_tree, types_of};
use crate::graph::Node;
use crate::primitives::{Primitive, bind, bind_all};
use crate::trace::outside;
use crate::{Array, Tree, tree, with_default_device};

/// Converts `function` to use `i8` for the `f32` weights of its products and convolutions.
///
/// The weights are the right operands that come from what the function captures. Each column or
/// filter has its own scale. A product also quantises each row of its left operand, and is then
/// exact. Loops and branches stay as they are.
///
/// ```
/// # use keyfold_array::{in_int8, prelude::*};
/// let weights = random::normal(Key::new(0), [16, 4]);
/// let layer = |x: Array| x.matmul(&weights);
/// let x = Array::ones([16]);
/// assert!((in_int8(layer)(x.clone()) - layer(x)).abs().max().item::<f32>() < 0.1);
/// ```
pub fn in_int8<T: Tree, U: Tree>(function: impl Fn(T) -> U) -> impl Fn(T) -> U {
    move |argument| {
        let given = tree::leaves(&argument);
        let Traced { graph, captures, result, device } =
            trace_tree("in_int8", &argument, types_of(&given), &function);
        let captures = captures
            .into_iter()
            .map(|array| Value { known: (!array.is_traced()).then(|| array.clone()), array });
        let inputs = given.into_iter().map(|array| Value { array, known: None }).chain(captures);
        let values = with_default_device(device, || graph.interpret(inputs.collect(), apply));
        tree::with_leaves(&result, values.get(&graph.outputs).into_iter().map(|it| it.array))
    }
}

#[derive(Clone)]
struct Value {
    array: Array,
    /// The values of `array`, if they do not depend on the argument. They are known even while it
    /// is traced.
    known: Option<Array>,
}

fn apply(Node { primitive, .. }: &Node, operands: Vec<Value>) -> Vec<Value> {
    if let [Value { array: x, known: None }, Value { known: Some(weights), .. }] = &operands[..]
        && let Some(array) = with_weights(primitive, x, weights)
    {
        return vec![Value { array, known: None }];
    }
    let known: Option<Vec<Array>> = operands.iter().map(|it| it.known.clone()).collect();
    let known = known
        .filter(|_| !primitive.has_effect())
        .map(|known| outside(|| bind_all(primitive.clone(), known)));
    let arrays = bind_all(primitive.clone(), operands.into_iter().map(|it| it.array).collect());
    let mut known = known.into_iter().flatten();
    arrays.into_iter().map(|array| Value { array, known: known.next() }).collect()
}

fn with_weights(primitive: &Primitive, x: &Array, weights: &Array) -> Option<Array> {
    let quantized = || outside(|| weights.quantize_symmetric(DType::I8, -1));
    match primitive {
        _ if weights.dtype() != DType::F32 || weights.size() == 0 => None,
        Primitive::MatMul(_) if weights.ndim() == 2 => {
            let rows = x.quantize_symmetric(DType::I8, 0);
            let weights = quantized();
            let sums = rows.values.matmul_integer(&weights.values).astype(DType::F32);
            Some(sums * rows.scale.expand_dims(1) * weights.scale)
        }
        Primitive::Convolution(convolution) if convolution.result == Convolved::Features => {
            let filters = quantized();
            Some(bind(*convolution, [x.clone(), filters.values.astype(DType::F32)]) * filters.scale)
        }
        _ => None,
    }
}
