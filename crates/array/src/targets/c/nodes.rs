//! The loops for each primitive.

use keyfold_backend::{Comparison, DType, Elementwise, Reduction, Span};
use keyfold_kernels::{Convolved, Words};

use super::code::{Code, View, has_type};
use super::sums::patches_of;
use crate::graph::Graph;
use crate::primitives::{Primitive, Scan, Switch, Threefry, While};
use crate::targets::export::ExportError;
use crate::types::Type;

type Views = Result<Vec<View>, ExportError>;

impl Code {
    /// Writes the loops of a graph whose orders of summation the CPU has
    /// [settled](crate::targets::cpu::settled).
    pub(super) fn graph(&mut self, graph: &Graph, inputs: Vec<View>) -> Views {
        let mut last_reads = vec![0; graph.types.len()];
        for (at, node) in graph.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|&var| last_reads[var] = at);
        }
        graph.outputs.iter().for_each(|&var| last_reads[var] = usize::MAX);
        let mut views: Vec<Option<View>> = vec![None; graph.types.len()];
        graph.inputs.iter().zip(inputs).for_each(|(&var, view)| views[var] = Some(view));

        for (at, node) in graph.nodes.iter().enumerate() {
            let mut types = node
                .inputs
                .iter()
                .copied()
                .chain(node.outputs.clone())
                .map(|var| graph.types[var].dtype);
            if let Some(dtype) = types.find(|&dtype| !has_type(dtype)) {
                return Err(ExportError::Lacks {
                    target: "C",
                    operation: node.primitive.to_string(),
                    dtype,
                });
            }
            let x: Vec<View> = node.inputs.iter().flat_map(|&var| views[var].clone()).collect();
            let types = &graph.types[node.outputs.clone()];
            let results = match &node.primitive {
                Primitive::Scan(scan) => self.scan(scan, &x, types)?,
                Primitive::While(looping) => self.while_loop(looping, &x)?,
                Primitive::Switch(switch) => self.switch(switch, &x, types)?,
                other => self
                    .node(other, &x, types)
                    .ok_or_else(|| ExportError::lacks("C", graph, node))?,
            };
            node.outputs.clone().zip(results).for_each(|(var, view)| views[var] = Some(view));
            node.inputs.iter().for_each(|&var| _ = views[var].take_if(|_| last_reads[var] == at));
        }
        Ok(graph.outputs.iter().flat_map(|&var| views[var].clone()).collect())
    }

    /// Writes the loops of one node. Returns `None` if C lacks the primitive.
    fn node(&mut self, primitive: &Primitive, x: &[View], results: &[Type]) -> Option<Vec<View>> {
        use Primitive::*;
        let ty = results.first()?;
        Some(vec![match primitive {
            Constant(constant) => self.constant(&constant.values, ty),
            Iota(_) => self.filled(ty, |at| at[0].clone()),
            Threefry(blocks) => self.threefry(blocks, &x[0], &x[1], ty),
            Elementwise(op) => self.elementwise(*op, x, ty)?,
            CustomGradient(_) => unreachable!("it has been simplified away"),
            Reshape(_) | StopGradient(_) => self.reshape(&x[0], &ty.shape),
            Transpose(axes) => x[0].transposed(&axes.0),
            Broadcast(_) => x[0].broadcast(&ty.shape),
            Slice(spans) => x[0].sliced(&spans.0),
            UpdateSlice(spans) => {
                let result = self.copy(&x[0]);
                self.write(&result.sliced(&spans.0), &x[1]);
                result
            }
            Concatenate(axis) => self.concatenate(x, axis.0, ty),
            Gather(_) => self.filled(ty, |at| {
                let index = x[1].at(&at[..2]);
                let last = x[0].ty.shape[1] as isize - 1;
                x[0].at(&[
                    &at[0],
                    &format!("({index} < 0 ? 0 : {index} > {last} ? {last} : {index})"),
                    &at[2],
                ])
            }),
            Scatter(op) => self.scatter(op.0, x),
            Reduce(reduce) => {
                self.reduce(reduce.op, &x[0].along(reduce.axis), ty, reduce.lanes == Some(true))
            }
            ArgReduce(op) => self.position_of(op.0, &x[0], ty),
            Cumsum(axis) => self.cumsum(&x[0], axis.0),
            CpuOnly(_) => unreachable!("only the CPU's compiler makes it"),
            Argsort(_) => self.argsort(&x[0], ty),
            MatMul(it) => self.matmul(it.epilogue, x, ty, it.lanes == Some(true)),
            Convolution(it) if it.result == Convolved::Features => {
                self.convolve(&patches_of(&x[0], it.windows), &x[1], ty)
            }
            Patches(windows) => patches_of(&x[0], windows.0),
            Standardize(it) => {
                return Some(self.standardize(&x[0], f32::from_bits(it.epsilon_bits), results));
            }
            Convolution(_) | Overlay(_) | StandardizeGradient(_) | DebugPrint(_) => return None,
            Imaginary(_) | Pair(_) | Scan(_) | While(_) | Switch(_) => {
                unreachable!("the caller has handled it")
            }
        }])
    }

    fn filled(&mut self, ty: &Type, value: impl Fn(&[String]) -> String) -> View {
        let result = self.allocate(ty);
        self.fill(&result, value);
        result
    }

    fn elementwise(&mut self, op: Elementwise, x: &[View], ty: &Type) -> Option<View> {
        let dtype = x[x.len() - 1].ty.dtype;
        // Narrow weights are not copied, but widened as they are read.
        if matches!(op, Elementwise::Cast(DType::I32 | DType::F32))
            && dtype.size() < 4
            && !x[0].is_cast()
        {
            let mut widened = x[0].clone();
            widened.ty = ty.clone();
            return Some(widened);
        }
        let result = self.allocate(ty);
        let mut is_known = true;
        self.each(&ty.shape, &mut |code, at| {
            let operands: Vec<String> = x.iter().map(|it| it.broadcast(&ty.shape).at(at)).collect();
            match code.functions.apply(op, dtype, &operands) {
                Some(value) => code.line(format!("{} = {value};", result.at(at))),
                None => is_known = false,
            }
        });
        is_known.then_some(result)
    }

    fn threefry(&mut self, blocks: &Threefry, keys: &View, starts: &View, ty: &Type) -> View {
        let result = self.allocate(ty);
        let function = self.functions.threefry();
        let rank = starts.strides.len();
        self.each(&starts.ty.shape, &mut |code, at| {
            let with = |more: &[&str]| {
                at[..rank]
                    .iter()
                    .map(String::as_str)
                    .chain(more.iter().copied())
                    .map(String::from)
                    .collect::<Vec<_>>()
            };
            code.count(blocks.count, |code, i| {
                let [first, second] = ["0", "1"].map(|word| keys.at(&with(&[word])));
                code.line("uint32_t block[2];");
                code.line(format!(
                    "{function}({first}, {second}, {} + (uint32_t){i}, block);",
                    starts.at(at)
                ));
                if blocks.words == Words::Mixed {
                    return code.line(format!("{} = block[0] ^ block[1];", result.at(&with(&[i]))));
                }
                ["0", "1"].iter().for_each(|word| {
                    code.line(format!("{} = block[{word}];", result.at(&with(&[i, word]))))
                });
            });
        });
        result
    }

    fn concatenate(&mut self, parts: &[View], axis: usize, ty: &Type) -> View {
        let result = self.allocate(ty);
        let mut spans: Vec<Span> = ty.shape.iter().map(|&len| Span::range(0, len)).collect();
        for part in parts {
            spans[axis].len = part.ty.shape[axis];
            self.write(&result.sliced(&spans), part);
            spans[axis].start += spans[axis].len;
        }
        result
    }

    fn scatter(&mut self, op: Option<Reduction>, x: &[View]) -> View {
        let result = self.copy(&x[0]);
        let updates = &x[2];
        self.each(&updates.ty.shape, &mut |code, at| {
            let index = x[1].at(&at[..2]);
            code.block(&format!("if ({index} >= 0 && {index} < {})", result.ty.shape[1]), |code| {
                let target = result.at(&[&at[0], &index, &at[2]]);
                match op {
                    Some(op) => code.absorb(op, result.ty.dtype, &target, updates.at(at)),
                    None => code.line(format!("{target} = {};", updates.at(at))),
                }
            });
        });
        result
    }

    fn cumsum(&mut self, x: &View, axis: usize) -> View {
        let result = self.allocate(&x.ty);
        let terms = x.along(axis);
        let sums = result.along(axis);
        self.each(&terms.ty.shape, &mut |code, at| {
            let (last, line) = at.split_last().expect("there is an axis");
            let before = if last == "0" {
                "0".into()
            } else {
                format!("{last} == 0 ? 0 : {}", sums.at(&[line, &[format!("{last} - 1")]].concat()))
            };
            code.line(format!("{} = {before};", sums.at(at)));
            code.absorb(Reduction::Sum, x.ty.dtype, &sums.at(at), terms.at(at));
        });
        result
    }

    /// The condition that `x < y`, or that `odd` is NaN and `other` is not.
    fn is_below(
        &mut self,
        dtype: DType,
        [x, y]: [&String; 2],
        [odd, other]: [&String; 2],
    ) -> String {
        let mut compare = |op, x: &String, y: &String| {
            self.functions
                .apply(Elementwise::Compare(op), dtype, &[x.clone(), y.clone()])
                .expect("C compares every type")
        };
        let is_nan = compare(Comparison::NotEqual, odd, odd);
        let is_number = compare(Comparison::Equal, other, other);
        format!("({} || ({is_nan} && {is_number}))", compare(Comparison::Less, x, y))
    }

    fn position_of(&mut self, op: Reduction, x: &View, ty: &Type) -> View {
        let result = self.filled(ty, |_| "0".into());
        self.each(&x.ty.shape, &mut |code, at| {
            let (position, line) = at.split_last().expect("there is an axis");
            let value = &x.at(at);
            let best = &x.at(&[line, &[result.at(line)]].concat());
            let sides = if op == Reduction::Max { [best, value] } else { [value, best] };
            let wins = code.is_below(x.ty.dtype, sides, [value, best]);
            code.line(format!("if {wins} {} = {position};", result.at(line)));
        });
        result
    }

    /// Sorts by Shell's method, which needs no more memory. Ties go by position, so the sort is
    /// stable.
    fn argsort(&mut self, x: &View, ty: &Type) -> View {
        let result = self.allocate(ty);
        let (&len, lines) = ty.shape.split_last().expect("there is an axis");
        self.each(lines, &mut |code, line| {
            let [x, order] = [x, &result].map(|view| view.part(line));
            code.fill(&order, |at| at[0].clone());
            let slot = order.at(&["at"]);
            let before = order.at(&["at - gap"]);
            let own = &x.at(&["moved"]);
            let other = &x.at(&[&before]);
            let is_less = code.is_below(x.ty.dtype, [own, other], [other, own]);
            let is_more = code.is_below(x.ty.dtype, [other, own], [own, other]);
            let precedes = format!("({is_less} || (!{is_more} && moved < {before}))");
            let widest = (3usize.pow((2 * len + 1).ilog(3)) - 1) / 2;
            code.block(&format!("for (int32_t gap = {widest}; gap > 0; gap /= 3)"), |code| {
                code.block(&format!("for (int32_t next = gap; next < {len}; next++)"), |code| {
                    code.line(format!("int32_t at = next, moved = {slot};"));
                    code.line(format!(
                        "for (; at >= gap && {precedes}; at -= gap) {slot} = {before};"
                    ));
                    code.line(format!("{slot} = moved;"));
                });
            });
        });
        result
    }

    /// Assigns the carries through copies, since a carry's next value may be a view of another
    /// carry.
    fn assign_carries(&mut self, carries: &[View], next: &[View]) {
        let copies: Vec<View> = next.iter().map(|it| self.copy(it)).collect();
        carries.iter().zip(&copies).for_each(|(carry, copy)| self.write(carry, copy));
    }

    fn scan(&mut self, scan: &Scan, operands: &[View], results: &[Type]) -> Views {
        let [carries, sliced, shared] = scan.parts(operands);
        let carries: Vec<View> = carries.iter().map(|it| self.copy(it)).collect();
        let stacks: Vec<View> =
            results[scan.carries..].iter().map(|ty| self.allocate(ty)).collect();
        self.count(scan.length, |code, step| {
            let row = if scan.reverse {
                format!("{} - {step}", scan.length as isize - 1)
            } else {
                step.into()
            };
            let rows: Vec<View> = sliced.iter().map(|it| it.row(&row)).collect();
            let next = code.graph(&scan.body, [&carries, &rows, shared].concat())?;
            stacks
                .iter()
                .zip(&next[scan.carries..])
                .for_each(|(stack, own)| code.write(&stack.row(&row), own));
            code.assign_carries(&carries, &next[..scan.carries]);
            Ok(())
        })?;
        Ok([carries, stacks].concat())
    }

    fn while_loop(&mut self, While { graphs: [test, body] }: &While, operands: &[View]) -> Views {
        let (carries, shared) = operands.split_at(body.outputs.len());
        let carries: Vec<View> = carries.iter().map(|it| self.copy(it)).collect();
        self.block("for (;;)", |code| {
            let continues = code.graph(test, [&carries, shared].concat())?[0].at(&[""; 0]);
            code.line(format!("if (!{continues}) break;"));
            let next = code.graph(body, [&carries, shared].concat())?;
            code.assign_carries(&carries, &next);
            Ok(())
        })?;
        Ok(carries)
    }

    fn switch(&mut self, switch: &Switch, operands: &[View], results: &[Type]) -> Views {
        let results: Vec<View> = results.iter().map(|ty| self.allocate(ty)).collect();
        let index = operands[0].at(&[""; 0]);
        for (at, branch) in switch.branches.iter().enumerate() {
            let test = if at + 1 < switch.branches.len() {
                format!("if ({index} <= {at})")
            } else {
                String::new()
            };
            self.block(format!("{} {test}", if at > 0 { "else" } else { "" }).trim(), |code| {
                let own = code.graph(branch, operands[1..].to_vec())?;
                results.iter().zip(&own).for_each(|(result, own)| code.write(result, own));
                Ok(())
            })?;
        }
        Ok(results)
    }
}
