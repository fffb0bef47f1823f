//! A graph as an ONNX model, for a batch of any size.

mod elementwise;
mod int8;
mod messages;
mod model;

use keyfold_backend::{Buffer, DType, Elementwise, Reduction, Scalar, Span, Unary};
use keyfold_kernels::Convolved;

use self::elementwise::working;
use self::messages::Attribute;
use self::model::{Model, Value};
use super::cpu::fold;
use super::export::ExportError;
use crate::graph::{Graph, Node};
use crate::passes::{decompose, simplify};
use crate::primitives::{Constant, Primitive};
use crate::types::Type;

impl Graph {
    /// The bytes of an ONNX model (opset 17) that applies the function to each row of a batch, as
    /// `vmap` would. The argument's and the result's leaves get these names, and a first axis
    /// `batch`. What the function captured becomes constants.
    ///
    /// ```
    /// # use keyfold_array::{make_graph, prelude::*};
    /// let weights = random::normal(Key::new(0), [4, 8]);
    /// let graph = make_graph(|x: Array| x.matmul(&weights).tanh())(Array::ones([4]));
    /// let model: Vec<u8> = graph.to_onnx(&["x"], &["y"])?;
    /// # Ok::<(), keyfold_array::ExportError>(())
    /// ```
    pub fn to_onnx(&self, inputs: &[&str], outputs: &[&str]) -> Result<Vec<u8>, ExportError> {
        self.check_names(inputs, outputs)?;
        let real = self.in_real_numbers();
        let mut model = Model::default();
        let graph = simplify(&decompose(&real, &lacks), fold);
        if graph.types.iter().any(|ty| ty.dtype == DType::BF16) {
            return Err(ExportError::Lacks {
                target: "ONNX",
                operation: "an array".into(),
                dtype: DType::BF16,
            });
        }
        let mut given: Vec<Value> = inputs
            .iter()
            .zip(graph.input_types())
            .map(|(name, ty)| model.input(name, &ty))
            .collect();
        given.extend(real.captures()?.into_iter().map(Value::from));

        let mut refusal = None;
        let values = graph.interpret(given, |node, operands| {
            let results = &graph.types[node.outputs.clone()];
            if let [ty] = results
                && let Some(result) = model.apply(&node.primitive, &operands, ty)
            {
                return vec![result];
            }
            refusal.get_or_insert_with(|| ExportError::lacks("ONNX", &graph, node));
            results.iter().map(|ty| Value::named(String::new(), ty, &ty.shape, false)).collect()
        });
        outputs.iter().zip(values.get(&graph.outputs)).for_each(|(name, x)| model.output(name, &x));
        refusal.map_or_else(|| Ok(model.into_bytes()), Err)
    }
}

/// Whether a node must be decomposed. Rows may take different branches, so every branch runs.
fn lacks(_: &Graph, node: &Node) -> bool {
    use Primitive::*;
    match &node.primitive {
        UpdateSlice(_)
        | Patches(_)
        | Overlay(_)
        | Standardize(_)
        | StandardizeGradient(_)
        | CustomGradient(_)
        | Scan(_)
        | Switch(_) => true,
        Elementwise(op) => matches!(
            op,
            self::Elementwise::MulAdd | self::Elementwise::Unary(Unary::Expm1 | Unary::Log1p)
        ),
        Convolution(convolution) => convolution.result != Convolved::Features,
        _ => false,
    }
}

fn axis_attribute(axis: usize) -> Attribute {
    Attribute::integer("axis", axis as i64)
}

impl Model {
    /// Adds the nodes for a primitive. Returns `None` if ONNX lacks it.
    fn apply(&mut self, primitive: &Primitive, x: &[Value], ty: &Type) -> Option<Value> {
        use Primitive::*;
        let made = |value: &dyn Fn(usize) -> usize| {
            let values =
                Buffer::from_fn(ty.dtype, ty.size(), |at| Scalar::Unsigned(value(at) as u64));
            self::Constant { values, ty: ty.clone() }.into()
        };
        Some(match primitive {
            Constant(constant) => constant.clone().into(),
            Iota(_) => made(&|at| at),
            // In ONNX's shapes a length of 0 means "keep", so no node gets an empty array.
            _ if ty.size() == 0 => made(&|_| 0),
            Concatenate(axis) => {
                let parts: Vec<Value> =
                    x.iter().filter(|part| part.ty.size() > 0).cloned().collect();
                match &parts[..] {
                    [only] => only.clone(),
                    _ => self.on("Concat", &parts, ty, |_, lead| {
                        (vec![], vec![axis_attribute(lead + axis.0)])
                    }),
                }
            }
            _ if x.iter().any(|it| it.ty.size() == 0) => return None,
            Elementwise(op) => self.elementwise(*op, x, ty)?,
            Reshape(_) | StopGradient(_) => x[0].reshaped(&ty.shape),
            Transpose(axes) => self.on("Transpose", x, ty, |_, lead| {
                let order: Vec<usize> =
                    (0..lead).chain(axes.0.iter().map(|axis| axis + lead)).collect();
                (vec![], vec![Attribute::integers("perm", &order)])
            }),
            Broadcast(_) => self.broadcast(&x[0], &ty.shape),
            Slice(spans) => self.slice(&x[0], &spans.0),
            Gather(_) => self.gather(&x[0], &x[1], ty),
            Scatter(op) => self.scatter(op.0, x)?,
            Reduce(reduce) => self.reduce(reduce.op, reduce.axis, &x[0], ty)?,
            ArgReduce(op) => self.position_of(op.0, &x[0], ty)?,
            CpuOnly(_) => unreachable!("only the CPU's compiler makes it"),
            Argsort(_) => self.positions("TopK", &x[0], ty, |model| {
                (
                    vec![model.shape(None, &ty.shape[ty.shape.len() - 1..])],
                    vec![Attribute::integer("largest", 0)],
                )
            })?,
            Cumsum(axis) => self.in_working_type(x, ty, |model, x, ty| {
                model.on("CumSum", x, ty, |model, lead| {
                    (
                        vec![model.shaped(&Value::scalar((lead + axis.0) as f64, DType::I64), &[])],
                        vec![],
                    )
                })
            })?,
            MatMul(_) => match (&x[0].bytes, &x[1].bytes) {
                (Some(left), Some(right)) if left.ty.dtype == right.ty.dtype => {
                    match left.ty.dtype {
                        DType::I8 => self.int8_product(left, right, ty),
                        _ => self.product("MatMulInteger", left, right, ty),
                    }
                }
                _ => self.in_working_type(x, ty, |model, x, ty| {
                    model.product("MatMul", &x[0], &x[1], ty)
                })?,
            },
            Convolution(convolution) if !x[1].is_batched() => {
                self.convolve(&x[0], &x[1], convolution.windows.stride, ty)
            }
            Convolution(_) | Threefry(_) | Scan(_) | While(_) | Switch(_) | DebugPrint(_) => {
                return None;
            }
            UpdateSlice(_)
            | Patches(_)
            | Overlay(_)
            | Standardize(_)
            | StandardizeGradient(_)
            | CustomGradient(_)
            | Imaginary(_)
            | Pair(_) => {
                unreachable!("it has been decomposed")
            }
        })
    }

    /// Adds an operator on `x` in their own shapes. `rest` is given the number of batch axes, and
    /// returns the operator's other inputs and its attributes.
    fn on(
        &mut self,
        operator: &str,
        x: &[Value],
        ty: &Type,
        rest: impl FnOnce(&mut Self, usize) -> (Vec<String>, Vec<Attribute>),
    ) -> Value {
        let (inputs, is_batched) = self.batched_alike(x);
        let (more, attributes) = rest(self, is_batched.into());
        Value::named(
            self.node(operator, [inputs, more].concat(), attributes),
            ty,
            &ty.shape,
            is_batched,
        )
    }

    /// Does `work` in the [working] type.
    fn in_working_type(
        &mut self,
        x: &[Value],
        ty: &Type,
        work: impl FnOnce(&mut Self, &[Value], &Type) -> Value,
    ) -> Option<Value> {
        let wide = Type::new(working(ty.dtype)?, &ty.shape);
        let x: Vec<Value> = x.iter().map(|it| self.cast(it, wide.dtype)).collect();
        let result = work(self, &x, &wide);
        Some(self.cast(&result, ty.dtype))
    }

    fn reduce(&mut self, op: Reduction, axis: usize, x: &Value, ty: &Type) -> Option<Value> {
        // Runtimes saturate a sum of 32-bit integers, while our sums wrap.
        let is_ordering = matches!(op, Reduction::Max | Reduction::Min);
        let dtype = working(ty.dtype)
            .map(|it| if it.is_float() || is_ordering { it } else { DType::I64 })?;
        let wide = Type::new(dtype, &ty.shape);
        let x = self.cast(x, dtype);
        let mut result =
            self.on(&format!("Reduce{op:?}"), std::slice::from_ref(&x), &wide, |model, lead| {
                let drops = Attribute::integer("keepdims", 0);
                match op {
                    Reduction::Sum => (vec![model.integers([(lead + axis) as i64])], vec![drops]),
                    _ => (vec![], vec![Attribute::integers("axes", &[lead + axis]), drops]),
                }
            });
        if is_ordering && dtype.is_float() {
            let choices = [self.nans(&x, axis, ty)?.1, Value::scalar(f64::NAN, dtype), result];
            result = self.map("Where", &choices, [], dtype);
        }
        Some(self.cast(&result, ty.dtype))
    }

    fn position_of(&mut self, op: Reduction, x: &Value, ty: &Type) -> Option<Value> {
        let best = self.positions(&format!("Arg{op:?}"), x, ty, |_| {
            (vec![], vec![Attribute::integer("axis", -1), Attribute::integer("keepdims", 0)])
        })?;
        if !x.ty.dtype.is_float() {
            return Some(best);
        }
        let (is_nan, has_nan) = self.nans(x, ty.shape.len(), ty)?;
        let choices = [has_nan, self.position_of(Reduction::Max, &is_nan, ty)?, best];
        Some(self.map("Where", &choices, [], ty.dtype))
    }

    /// Which elements are NaN, and which lines along `axis` have a NaN. Runtimes skip NaN in a
    /// maximum.
    fn nans(&mut self, x: &Value, axis: usize, lines: &Type) -> Option<(Value, Value)> {
        let is_nan = self.map("IsNaN", std::slice::from_ref(x), [], DType::Bool);
        let has_nan =
            self.reduce(Reduction::Max, axis, &is_nan, &Type::new(DType::Bool, &lines.shape))?;
        Some((is_nan, has_nan))
    }

    /// Adds an operator that gives positions, which have 64 bits in ONNX.
    fn positions(
        &mut self,
        operator: &str,
        x: &Value,
        ty: &Type,
        rest: impl FnOnce(&mut Self) -> (Vec<String>, Vec<Attribute>),
    ) -> Option<Value> {
        let wide = self.cast(x, working(x.ty.dtype)?);
        let positions =
            self.on(operator, &[wide], &Type::new(DType::I64, &ty.shape), |model, _| rest(model));
        Some(self.cast(&positions, ty.dtype))
    }

    fn broadcast(&mut self, x: &Value, shape: &[usize]) -> Value {
        let own = [&vec![1; shape.len() - x.ty.shape.len()], &x.ty.shape[..]].concat();
        let ty = Type::new(x.ty.dtype, shape);
        self.on("Expand", &[x.reshaped(&own)], &ty, |model, _| {
            (vec![model.shape(None, shape)], vec![])
        })
    }

    fn slice(&mut self, x: &Value, spans: &[Span]) -> Value {
        let ty = Type { dtype: x.ty.dtype, shape: spans.iter().map(|span| span.len).collect() };
        let step = |span: &Span| if span.len > 1 { span.step as i64 } else { 1 };
        let end = |span: &Span| match span.start as i64 + span.len as i64 * step(span) {
            ..0 => i64::MIN,
            end => end,
        };
        self.on("Slice", std::slice::from_ref(x), &ty, |model, lead| {
            let inputs = vec![
                model.integers(spans.iter().map(|span| span.start as i64)),
                model.integers(spans.iter().map(end)),
                model.integers((lead as i64..).take(spans.len())),
                model.integers(spans.iter().map(step)),
            ];
            (inputs, vec![])
        })
    }

    fn gather(&mut self, table: &Value, indices: &Value, ty: &Type) -> Value {
        let [batch, rows, width] = table.ty.shape[..] else {
            unreachable!("a table has three axes")
        };
        let inside = self.clip(indices, [0.0, rows as f64 - 1.0]);
        // A table that all rows of the batch share is not repeated.
        if batch == 1 && !table.is_batched() {
            let inputs =
                [self.shaped(table, &[rows, width]), self.shaped(&inside, &ty.shape[1..2])];
            return Value::named(
                self.node("Gather", inputs, []),
                ty,
                &ty.shape[1..],
                inside.is_batched(),
            );
        }
        let x = [table.clone(), self.cast(&inside, DType::I64).reshaped(&[batch, ty.shape[1], 1])];
        self.on("GatherND", &x, ty, |_, lead| {
            (vec![], vec![Attribute::integer("batch_dims", lead as i64 + 1)])
        })
    }

    /// An index out of range writes to an extra row, which is then dropped.
    fn scatter(&mut self, op: Option<Reduction>, x: &[Value]) -> Option<Value> {
        let reduction = match op {
            None => "none",
            Some(Reduction::Sum) => "add",
            Some(Reduction::Prod) => "mul",
            Some(_) => return None,
        };
        let [batch, rows, width] = <[usize; 3]>::try_from(&x[0].ty.shape[..]).ok()?;
        let count = x[1].ty.shape[1];
        // ONNX counts -1 from the end, which is the extra row too.
        let indices = self.clip(&x[1], [-1.0, rows as f64]).reshaped(&[batch, count, 1]);
        let indices = self.broadcast(&indices, &[batch, count, width]);
        self.in_working_type(&[x[0].clone(), x[2].clone()], &x[0].ty, |model, x, ty| {
            let longer = Type::new(ty.dtype, &[batch, rows + 1, width]);
            let parts =
                [x[0].clone(), model.broadcast(&Value::scalar(0.0, ty.dtype), &[batch, 1, width])];
            let table = model
                .on("Concat", &parts, &longer, |_, lead| (vec![], vec![axis_attribute(lead + 1)]));
            let written =
                model.on("ScatterElements", &[table, indices, x[1].clone()], &longer, |_, lead| {
                    (
                        vec![],
                        vec![axis_attribute(lead + 1), Attribute::text("reduction", reduction)],
                    )
                });
            model.slice(&written, &[batch, rows, width].map(|len| Span::range(0, len)))
        })
    }

    /// Adds a matrix product. A batch of single rows is multiplied as one matrix.
    fn product(&mut self, operator: &str, left: &Value, right: &Value, ty: &Type) -> Value {
        let is_row = left.ty.shape.len() == 2 && left.ty.shape[0] == 1 && !right.is_batched();
        let skipped = usize::from(is_row && left.is_batched());
        let inputs =
            [self.shaped(left, &left.ty.shape[skipped..]), self.shaped(right, &right.ty.shape)];
        let is_batched = left.is_batched() || right.is_batched();
        Value::named(self.node(operator, inputs, []), ty, &ty.shape[skipped..], is_batched)
    }

    /// Adds a convolution between transposes, since ONNX's images have their channels first.
    fn convolve(
        &mut self,
        images: &Value,
        filters: &Value,
        stride: [usize; 2],
        ty: &Type,
    ) -> Value {
        let transposed = |model: &mut Self, x, order: [usize; 4]| {
            model.node("Transpose", [x], [Attribute::integers("perm", &order)])
        };
        let is_one_each = images.is_batched() && ty.shape[0] == 1;
        let mut x = self.shaped(images, &images.ty.shape[usize::from(is_one_each)..]);
        let is_nested = images.is_batched() && !is_one_each;
        if is_nested {
            let shape = self.shape(Some(-1), &images.ty.shape[1..]);
            x = self.node("Reshape", [x, shape], []);
        }
        let filters = self.shaped(filters, &filters.ty.shape);
        let inputs = [transposed(self, x, [0, 3, 1, 2]), transposed(self, filters, [3, 2, 0, 1])];
        x = self.node("Conv", inputs, [Attribute::integers("strides", &stride)]);
        x = transposed(self, x, [0, 2, 3, 1]);
        if is_nested {
            let shape = self.shape(Some(-1), &ty.shape);
            x = self.node("Reshape", [x, shape], []);
        }
        Value::named(x, ty, &ty.shape[usize::from(is_one_each)..], images.is_batched())
    }
}
