//! A graph as StableHLO, the input of XLA.

mod control;
mod elementwise;
mod text;

use keyfold_backend::{DType, Elementwise, Reduction, Span, Windows};
use keyfold_kernels::Convolved;

use self::text::{Text, Value, declared, indented, integers, listed, tensor};
use super::export::ExportError;
use crate::graph::{Graph, Node};
use crate::passes::{decompose, drop_unused};
use crate::primitives::{Convolution, Primitive};
use crate::types::Type;

/// Asks for full precision, since a TPU would otherwise multiply in `bf16`.
const FULL_PRECISION: &str =
    "precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";

impl Graph {
    /// The text of a StableHLO module, whose `main` takes the argument's leaves and gives the
    /// result's. What the function captured becomes constants. Only `debug_print` is refused.
    ///
    /// ```
    /// # use keyfold_array::{make_graph, prelude::*};
    /// let text = make_graph(grad(|x: Array| x.sin().sum()))(Array::ones([3])).to_stablehlo()?;
    /// assert!(text.contains("stablehlo.cosine"));
    /// # Ok::<(), keyfold_array::ExportError>(())
    /// ```
    pub fn to_stablehlo(&self) -> Result<String, ExportError> {
        check(self)?;
        let captures = self.captures()?;
        let mut text = Text::default();
        let graph = drop_unused(decompose(self, &lacks).into_owned());
        let (given, captured) = graph.inputs.split_at(graph.inputs.len() - captures.len());
        let arguments: Vec<Value> =
            given.iter().map(|&var| text.argument(graph.types[var].clone())).collect();
        let mut inputs = arguments.clone();
        for (var, capture) in captured.iter().zip(captures) {
            let is_read =
                graph.outputs.contains(var) || graph.nodes.iter().any(|it| it.inputs.contains(var));
            inputs.push(if is_read {
                text.constant(&capture.values, &capture.ty)
            } else {
                text.argument(capture.ty)
            });
        }
        let results = text.graph(&graph, inputs);
        text.push("func.return", &results, &[], "", &[]);
        let main = format!(
            "func.func public @main({}) -> ({}) {{\n{}}}",
            declared(&arguments),
            listed(results.iter().map(|it| tensor(&it.ty))),
            indented(&text.lines)
        );
        Ok(format!("module @keyfold {{\n{}}}\n", indented(&main)))
    }
}

fn check(graph: &Graph) -> Result<(), ExportError> {
    graph.nodes.iter().try_for_each(|node| match node.primitive {
        Primitive::DebugPrint(_) => Err(ExportError::lacks("StableHLO", graph, node)),
        _ => node.primitive.bodies().iter().try_for_each(|body| check(body)),
    })
}

fn lacks(graph: &Graph, node: &Node) -> bool {
    use Primitive::*;
    match &node.primitive {
        Threefry(_)
        | ArgReduce(_)
        | Patches(_)
        | Overlay(_)
        | Standardize(_)
        | StandardizeGradient(_)
        | CustomGradient(_) => true,
        Elementwise(op) => *op == self::Elementwise::MulAdd,
        UpdateSlice(window) => window.is_strided(),
        MatMul(_) => graph.types[node.outputs.start].dtype == DType::Bool,
        Scan(scan) => scan.length == 0,
        _ => false,
    }
}

impl Text {
    fn graph(&mut self, graph: &Graph, inputs: Vec<Value>) -> Vec<Value> {
        let values = graph.interpret(inputs, |node, operands| {
            self.node(&node.primitive, operands, &graph.types[node.outputs.clone()])
        });
        values.get(&graph.outputs)
    }

    fn node(&mut self, primitive: &Primitive, x: Vec<Value>, results: &[Type]) -> Vec<Value> {
        use Primitive::*;
        if results.iter().all(|ty| ty.size() == 0) {
            return results.iter().map(|ty| self.full(0.0, ty)).collect();
        }
        let ty = &results[0];
        vec![match primitive {
            Constant(constant) => self.constant(&constant.values, ty),
            Iota(_) => self.iota(0, &ty.shape),
            Elementwise(op) => self.elementwise(*op, x, ty),
            Reshape(_) => self.op("reshape", &x, "", ty),
            Transpose(axes) => {
                self.op("transpose", &x, &format!("permutation = {}", integers(&axes.0)), ty)
            }
            Broadcast(_) => self.broadcast(x[0].clone(), &ty.shape),
            Slice(spans) => self.slice(x[0].clone(), &spans.0, ty),
            UpdateSlice(_) | Scatter(_) if x[x.len() - 1].ty.size() == 0 => x[0].clone(),
            UpdateSlice(spans) => {
                let starts: Vec<Value> =
                    spans.0.iter().map(|span| self.index(span.start)).collect();
                self.op("dynamic_update_slice", &[x, starts].concat(), "", ty)
            }
            Concatenate(axis) => {
                self.op("concatenate", &x, &format!("dimension = {} : i64", axis.0), ty)
            }
            Gather(_) => self.gather(&x),
            Scatter(op) => self.scatter(op.0, x),
            Reduce(reduce) => self.reduce(reduce.op, x[0].clone(), reduce.axis),
            Cumsum(axis) => self.cumsum(x[0].clone(), axis.0),
            CpuOnly(_) => unreachable!("only the CPU's compiler makes it"),
            Argsort(_) => self.argsort(x[0].clone()),
            MatMul(_) => {
                let batch = ty.shape.len() - 2;
                let batching = if batch > 0 {
                    "lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], "
                } else {
                    ""
                };
                let axes = format!(
                    "{batching}lhs_contracting_dimensions = [{}], rhs_contracting_dimensions = [{batch}]",
                    batch + 1
                );
                self.op(
                    "dot_general",
                    &x,
                    &format!("dot_dimension_numbers = #stablehlo.dot<{axes}>, {FULL_PRECISION}"),
                    ty,
                )
            }
            Convolution(convolution) => self.convolve(convolution, x, ty),
            Imaginary(_) => self.op("imag", &x, "", ty),
            Pair(_) => self.op("complex", &x, "", ty),
            Scan(scan) => return self.scan(scan, &x, results),
            While(looping) => return self.while_loop(looping, &x),
            Switch(switch) => return self.switch(switch, &x, results),
            StopGradient(_) => x[0].clone(),
            Threefry(_)
            | ArgReduce(_)
            | Patches(_)
            | Overlay(_)
            | Standardize(_)
            | StandardizeGradient(_)
            | CustomGradient(_)
            | DebugPrint(_) => {
                unreachable!("it has been decomposed or refused")
            }
        }]
    }

    fn iota(&mut self, axis: usize, shape: &[usize]) -> Value {
        self.op(
            "iota",
            &[],
            &format!("iota_dimension = {axis} : i64"),
            &Type::new(DType::I32, shape),
        )
    }

    fn reverse(&mut self, x: Value, axes: impl IntoIterator<Item = usize>) -> Value {
        let ty = x.ty.clone();
        self.op("reverse", &[x], &format!("dimensions = {}", integers(axes)), &ty)
    }

    fn slice(&mut self, x: Value, spans: &[Span], ty: &Type) -> Value {
        let step = |span: &Span| if span.len > 1 { span.step.unsigned_abs() } else { 1 };
        let reach = |span: &Span| (span.len - 1) * step(span);
        let first = |span: &Span| span.start - if span.step < 0 { reach(span) } else { 0 };
        let attributes = format!(
            "start_indices = {}, limit_indices = {}, strides = {}",
            integers(spans.iter().map(first)),
            integers(spans.iter().map(|span| first(span) + reach(span) + 1)),
            integers(spans.iter().map(step))
        );
        let rising = self.op("slice", &[x], &attributes, ty);
        let falling: Vec<usize> = (0..spans.len()).filter(|&axis| spans[axis].step < 0).collect();
        if falling.is_empty() { rising } else { self.reverse(rising, falling) }
    }

    fn gather(&mut self, table_and_indices: &[Value]) -> Value {
        let [table, indices] = [0, 1].map(|at| &table_and_indices[at].ty);
        let attributes = format!(
            "dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [1], \
             operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], \
             index_vector_dim = 2>, slice_sizes = {}",
            integers([1, 1, table.shape[2]])
        );
        let ty = Type::new(table.dtype, &[table.shape[0], indices.shape[1], table.shape[2]]);
        self.op("gather", table_and_indices, &attributes, &ty)
    }

    fn scatter(&mut self, op: Option<Reduction>, mut operands: Vec<Value>) -> Value {
        const AXES: &str = "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [2], \
            inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0], \
            scatter_dims_to_operand_dims = [1], index_vector_dim = 2>";
        let ty = operands[0].ty.clone();
        if op.is_none() {
            operands[1] = self.only_the_last(operands[1].clone(), ty.shape[1]);
        }
        let combine = self.combining(op, ty.dtype);
        self.with_regions("scatter", &operands, &[combine], AXES, &ty)
    }

    /// Replaces by -1 each index that occurs again later, since a device may write in any order.
    fn only_the_last(&mut self, indices: Value, rows: usize) -> Value {
        let [batch, count] = indices.ty.shape[..] else { unreachable!("indices have two axes") };
        let order = self.iota(1, &[batch, count]);
        let none = self.full(-1.0, &indices.ty);
        let last = if count * count <= rows {
            let pairs = Type::new(DType::I32, &[batch, count, count]);
            let [own, other] = [[batch, count, 1], [batch, 1, count]].map(|shape| {
                let line = self.reshape(indices.clone(), &shape);
                self.broadcast(line, &pairs.shape)
            });
            let choice = [
                self.compare("EQ", &own, &other),
                self.iota(2, &pairs.shape),
                self.full(-1.0, &pairs),
            ];
            let rivals = self.like("select", &choice);
            self.reduce(Reduction::Max, rivals, 2)
        } else {
            let table = self.full(-1.0, &Type::new(DType::I32, &[batch, rows, 1]));
            let marks = self.reshape(order.clone(), &[batch, count, 1]);
            let table = self.scatter(Some(Reduction::Max), vec![table, indices.clone(), marks]);
            let last = self.gather(&[table, indices.clone()]);
            self.reshape(last, &[batch, count])
        };
        let is_last = self.compare("EQ", &last, &order);
        self.like("select", &[is_last, indices, none])
    }

    /// The region that combines two scalars by `op`. Without an `op` it keeps the second scalar.
    fn combining(&mut self, op: Option<Reduction>, dtype: DType) -> String {
        let scalar = Type::new(dtype, &[]);
        self.region(&[scalar.clone(), scalar.clone()], |text, mut pair| {
            vec![match op {
                Some(op) => text.elementwise(Elementwise::Binary(op.into()), pair, &scalar),
                None => pair.swap_remove(1),
            }]
        })
    }

    fn reduce(&mut self, op: Reduction, x: Value, axis: usize) -> Value {
        let mut ty = x.ty.clone();
        ty.shape.remove(axis);
        let first = self.full(op.identity(ty.dtype), &Type::new(ty.dtype, &[]));
        let combine = self.combining(Some(op), ty.dtype);
        let axes = integers([axis]);
        self.with_regions("reduce", &[x, first], &[combine], &format!("dimensions = {axes}"), &ty)
    }

    fn cumsum(&mut self, x: Value, axis: usize) -> Value {
        let ty = x.ty.clone();
        let window =
            || (0..ty.shape.len()).map(|other| if other == axis { ty.shape[axis] } else { 1 });
        let attributes = format!(
            "window_dimensions = {}, padding = dense<[{}]> : tensor<{}x2xi64>",
            integers(window()),
            listed(window().map(|len| format!("[{}, 0]", len - 1))),
            ty.shape.len()
        );
        let zero = self.full(0.0, &Type::new(ty.dtype, &[]));
        let add = self.combining(Some(Reduction::Sum), ty.dtype);
        self.with_regions("reduce_window", &[x, zero], &[add], &attributes, &ty)
    }

    fn argsort(&mut self, x: Value) -> Value {
        let axis = x.ty.shape.len() - 1;
        let operands = [x.clone(), self.iota(axis, &x.ty.shape)];
        let scalars = [x.ty.dtype, x.ty.dtype, DType::I32, DType::I32].map(|it| Type::new(it, &[]));
        let precedes = self.region(&scalars, |text, x| {
            let sides = [text.compare("EQ", &x[0], &x[0]), text.compare("NE", &x[1], &x[1])];
            let reasons = [text.compare("LT", &x[0], &x[1]), text.like("and", &sides)];
            vec![text.like("or", &reasons)]
        });
        let attributes = format!("dimension = {axis} : i64, is_stable = true");
        let results = operands.each_ref().map(|it| it.ty.clone());
        self.push("stablehlo.sort", &operands, &[precedes], &attributes, &results).swap_remove(1)
    }

    fn convolve(&mut self, convolution: &Convolution, mut x: Vec<Value>, ty: &Type) -> Value {
        let Windows { image, size, stride } = convolution.windows;
        // The number of pixels after the window's last position.
        let unseen = |axis: usize| ((image[axis] - size[axis]) % stride[axis]) as isize;
        let (axes, spaced, padding) = match convolution.result {
            Convolved::Features => {
                ("[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "window_strides", [[0; 2]; 2])
            }
            Convolved::Filters => (
                "[f, 0, 1, b]x[i, 0, 1, o]->[0, 1, b, f]",
                "rhs_dilation",
                [0, 1].map(|axis| [0, -unseen(axis)]),
            ),
            Convolved::Images => {
                x[1] = self.reverse(x[1].clone(), [0, 1]);
                let padding =
                    [0, 1].map(|axis| [0, unseen(axis)].map(|more| size[axis] as isize - 1 + more));
                ("[b, 0, 1, f]x[0, 1, o, i]->[b, 0, 1, f]", "lhs_dilation", padding)
            }
        };
        let attributes = format!(
            "dimension_numbers = #stablehlo.conv<{axes}>, {spaced} = {}, padding = dense<{padding:?}> : \
             tensor<2x2xi64>, batch_group_count = 1 : i64, feature_group_count = 1 : i64, \
             {FULL_PRECISION}",
            integers(stride)
        );
        self.op("convolution", &x, &attributes, ty)
    }
}
