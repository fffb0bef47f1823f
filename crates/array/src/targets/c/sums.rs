//! Reductions and products, which add their terms in the kernels' order.

use keyfold_backend::{Binary, DType, Elementwise, Reduction, Unary, Windows};
use keyfold_kernels::{DOT_LANES, Epilogue, GROUP, LINE_LANES};

use super::code::{Code, View, c_type, converted, float};
use super::functions::Functions;
use crate::types::Type;

impl Code {
    /// Combines `term` into the variable `total`.
    pub(super) fn absorb(&mut self, op: Reduction, dtype: DType, total: &str, term: String) {
        let joined =
            self.functions.apply(Elementwise::Binary(op.into()), dtype, &[total.into(), term]);
        self.line(format!("{total} = {};", joined.expect("C has every reduction")));
    }

    /// Reduces the array `lanes` into its first element, by repeatedly combining its halves.
    fn halve(&mut self, op: Reduction, dtype: DType, lanes: usize) {
        self.block(&format!("for (int32_t half = {}; half > 0; half /= 2)", lanes / 2), |code| {
            code.block("for (int32_t lane = 0; lane < half; lane++)", |code| {
                code.absorb(op, dtype, "lanes[lane]", "lanes[lane + half]".into());
            });
        });
    }

    /// Sets the variable `total` to the reduction of `len` terms, in groups if there are many.
    fn total(
        &mut self,
        op: Reduction,
        dtype: DType,
        total: &str,
        len: usize,
        term: impl Fn(&str) -> String,
    ) {
        let identity = converted(op.identity(dtype), dtype);
        self.line(format!("{total} = {identity};"));
        if len <= GROUP {
            return self.count(len, |code, i| code.absorb(op, dtype, total, term(i)));
        }
        self.block(&format!("for (int32_t first = 0; first < {len}; first += {GROUP})"), |code| {
            code.line(format!("{} group = {identity};", c_type(dtype)));
            code.block(
                &format!("for (int32_t at = first; at < first + {GROUP} && at < {len}; at++)"),
                |code| {
                    code.absorb(op, dtype, "group", term("at"));
                },
            );
            code.absorb(op, dtype, total, "group".into());
        });
    }

    /// Reduces the last axis.
    pub(super) fn reduce(&mut self, op: Reduction, x: &View, ty: &Type, is_in_lanes: bool) -> View {
        let result = self.allocate(ty);
        let dtype = ty.dtype;
        let len = x.ty.shape[ty.shape.len()];
        self.each(&ty.shape, &mut |code, at| {
            let line = x.part(at);
            let total = result.at(at);
            if !is_in_lanes || len < LINE_LANES {
                return code.total(op, dtype, &total, len, |i| line.at(&[i]));
            }
            code.block("", |code| {
                code.line(format!("{} lanes[{LINE_LANES}];", c_type(dtype)));
                code.count(LINE_LANES, |code, lane| {
                    let term = |row: &str| line.at(&[format!("{row} * {LINE_LANES} + {lane}")]);
                    code.total(op, dtype, &format!("lanes[{lane}]"), len / LINE_LANES, term);
                });
                code.halve(op, dtype, LINE_LANES);
                code.line(format!("{total} = lanes[0];"));
            });
            let rest @ 1.. = len % LINE_LANES else { return };
            code.count(rest, |code, i| {
                code.absorb(op, dtype, &total, line.at(&[format!("{} + {i}", len - rest)]))
            });
        });
        result
    }

    /// `sum += x * y`, which floats round once.
    fn add_product(&mut self, dtype: DType, sum: &str, factors: [String; 2]) {
        if dtype == DType::F32 {
            return self.line(format!("{sum} = fmaf({}, {sum});", factors.join(", ")));
        }
        let product = self.functions.apply(Elementwise::Binary(Binary::Multiply), dtype, &factors);
        self.absorb(Reduction::Sum, dtype, sum, product.expect("C has every product"));
    }

    pub(super) fn matmul(
        &mut self,
        epilogue: Option<Epilogue>,
        x: &[View],
        ty: &Type,
        is_in_lanes: bool,
    ) -> View {
        let result = self.allocate(ty);
        let dtype = ty.dtype;
        let (&n, rows) = ty.shape.split_last().expect("it is a matrix");
        let k = x[0].ty.shape[rows.len()];
        let split_len =
            if is_in_lanes && dtype == DType::F32 { k / DOT_LANES * DOT_LANES } else { 0 };
        self.each(rows, &mut |code, at| {
            let left = x[0].part(at);
            let right = x[1].part(&at[..at.len() - 1]);
            let sums = result.part(at);
            let factors =
                |inner: &str, column: &str| [left.at(&[inner]), right.at(&[inner, column])];
            code.count(n, |code, column| {
                if split_len == 0 {
                    return code.line(format!("{} = 0;", sums.at(&[column])));
                }
                code.line(format!("float lanes[{DOT_LANES}] = {{0}};"));
                code.count(split_len, |code, i| {
                    code.add_product(
                        dtype,
                        &format!("lanes[{i} % {DOT_LANES}]"),
                        factors(i, column),
                    )
                });
                code.halve(Reduction::Sum, dtype, DOT_LANES);
                code.line(format!("{} = lanes[0];", sums.at(&[column])));
            });
            if split_len == k {
                return;
            }
            // The weights are read in the order of their memory.
            code.count(k - split_len, |code, i| {
                let inner = if split_len == 0 { i.into() } else { format!("{split_len} + {i}") };
                code.count(n, |code, column| {
                    code.add_product(dtype, &sums.at(&[column]), factors(&inner, column))
                });
            });
        });
        let Some(epilogue) = epilogue else { return result };
        let own = if x[2].ty.size() == n { &ty.shape[rows.len()..] } else { &ty.shape[..] };
        let other = self.reshape(&x[2], own).broadcast(&ty.shape);
        self.each(&ty.shape, &mut |code, at| {
            let sum = result.at(at);
            let y = other.at(at);
            let value = match epilogue {
                Epilogue::Bias => format!("{sum} + {y}"),
                Epilogue::BiasRelu => {
                    let biased = [format!("{sum} + {y}")];
                    code.functions
                        .apply(Elementwise::Unary(Unary::Relu), dtype, &biased)
                        .expect("C has it")
                }
                Epilogue::ReluGradient => format!("0.0f < {y} ? {sum} : 0.0f"),
                Epilogue::TanhGradient => {
                    let square = code.functions.rounded(&format!("{y} * {y}"));
                    code.functions.rounded(&format!("{sum} * (1.0f - {square})"))
                }
            };
            code.line(format!("{sum} = {value};"));
        });
        result
    }

    /// Computes a convolution from a view of all [patches](patches_of).
    pub(super) fn convolve(&mut self, patches: &View, filters: &View, ty: &Type) -> View {
        let result = self.allocate(ty);
        self.each(&ty.shape[..3], &mut |code, place| {
            let patch = patches.part(place);
            let sums = result.part(place);
            code.fill(&sums, |_| "0".into());
            code.each(&filters.ty.shape, &mut |code, at| {
                code.add_product(
                    ty.dtype,
                    &sums.at(&at[3..]),
                    [patch.at(&at[..3]), filters.at(at)],
                );
            });
        });
        result
    }

    /// Sets the variable `mean` to the mean of `width` terms, which are split into eight partial
    /// sums.
    fn mean(&mut self, width: usize, term: impl Fn(&mut Functions, &str) -> String) {
        self.block("", |code| {
            code.line("float s[8] = {0};");
            code.count(width, |code, i| {
                let term = term(&mut code.functions, i);
                code.line(format!("s[{i} % 8] += {term};"));
            });
            let sum = "((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]))";
            let mean = code.functions.rounded(&format!("({sum}) / {}", float(width as f32)));
            code.line(format!("mean = {mean};"));
        });
    }

    pub(super) fn standardize(&mut self, x: &View, epsilon: f32, results: &[Type]) -> Vec<View> {
        let [y, scales] = [0, 1].map(|at| self.allocate(&results[at]));
        let width = x.ty.shape[1];
        self.count(x.ty.shape[0], |code, row| {
            let x = x.row(row);
            let y = y.row(row);
            let scale = scales.at(&[row, "0"]);
            code.line("float mean;");
            code.mean(width, |_, i| x.at(&[i]));
            code.fill(&y, |at| format!("{} - mean", x.at(at)));
            code.mean(width, |functions, i| functions.rounded(&format!("{0} * {0}", y.at(&[i]))));
            code.line(format!("{scale} = 1.0f / sqrtf(mean + {});", float(epsilon)));
            code.each(&y.ty.shape, &mut |code, at| {
                let scaled = code.functions.rounded(&format!("{} * {scale}", y.at(at)));
                code.line(format!("{} = {scaled};", y.at(at)));
            });
        });
        vec![y, scales]
    }
}

/// `[batch, down, across, rows, columns, channels]`, as a view of the images.
pub(super) fn patches_of(images: &View, windows: Windows) -> View {
    let mut patches = images.clone();
    let [batch, row, column, channel] = [0, 1, 2, 3].map(|axis| images.strides[axis]);
    let [down, across] = windows.stride.map(|step| step as isize);
    patches.ty.shape = windows.patches_shape(images.ty.shape[0], images.ty.shape[3])[..].into();
    patches.strides = vec![batch, down * row, across * column, row, column, channel];
    patches
}
