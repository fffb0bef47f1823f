//! Random programs of chains, reductions, products, convolutions and copies, on views of every kind.

use keyfold_backend::{
    Binary, Buffer, Comparison, DType, Elementwise, Reduction, Scalar, Span, Unary, Windows,
};

use crate::{
    Convolved, Decoding, Epilogue, Instruction, Keep, Operand, Plan, Program, SimdLevel, View,
    convolution_gains_from_rounding, gains_from_packing, threefry,
};

const DTYPES: [DType; 8] = {
    use DType::*;
    [F32, F32, F32, F32, I32, U32, Bool, U8]
};

const SPECIAL: [f64; 14] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.5,
    0.9999,
    1e-40,
    88.9,
    -103.0,
    2_147_483_648.0,
    3e38,
    f64::INFINITY,
    f64::NAN,
];

struct Generator {
    seed: u32,
    draws: u32,
    program: Program,
    inputs: Vec<Buffer>,
    results: Vec<View>,
    /// Whether floats may be infinite or NaN. If they always could, little else would be left to
    /// compare.
    has_special_values: bool,
}

/// A plan and its inputs, which depend on the seed alone.
pub fn random_program(seed: u32, level: SimdLevel) -> (Plan, Vec<Buffer>) {
    let program = Program::new(level);
    let mut generator = Generator {
        seed,
        draws: 0,
        program,
        inputs: Vec::new(),
        results: Vec::new(),
        has_special_values: seed.is_multiple_of(3),
    };
    for _ in 0..1 + generator.below(5) {
        match generator.below(12) {
            0..4 => generator.chain(),
            4..6 => generator.reduction(),
            6..9 => generator.product(),
            9..11 => generator.convolution(),
            _ => generator.copies(),
        }
    }
    let mut outputs = generator.results.clone();
    let last = outputs.split_off(outputs.len() - 1);
    outputs.retain(|_| generator.below(2) == 0);
    (generator.program.finish(&[outputs, last].concat()), generator.inputs)
}

impl Generator {
    fn word(&mut self) -> u32 {
        self.draws += 1;
        threefry([self.seed, 0], self.draws.into())[0]
    }

    fn below(&mut self, end: usize) -> usize {
        self.word() as usize % end
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn len(&mut self, most: usize) -> usize {
        let end = self.pick(&[4, 4, 20, 20, 70, 70, 600]).min(most);
        let len = 1 + self.below(end);
        if self.below(5) == 0 { len.next_power_of_two().min(most) } else { len }
    }

    fn shape(&mut self) -> Vec<usize> {
        let mut room = 20_000;
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 3, 4]);
        let axis = |_| {
            let len = self.len(room);
            room /= len;
            len
        };
        (0..rank).map(axis).collect()
    }

    fn values(&mut self, dtype: DType, len: usize) -> Buffer {
        let stream = self.word();
        let has_special_values = self.has_special_values;
        Buffer::from_fn(dtype, len, |at| {
            let [word, choice] = threefry([stream, 1], at as u64);
            match (dtype, choice % 8) {
                (DType::F32, 0) if has_special_values => {
                    Scalar::Float(SPECIAL[word as usize % SPECIAL.len()])
                }
                (DType::F32, 1) if has_special_values => Scalar::Float(f32::from_bits(word).into()),
                (DType::F32, _) => Scalar::Float(f64::from(word as i32) / 1.5e9),
                (DType::Bool, _) => Scalar::Bool(word % 2 == 0),
                (_, 0..3) => Scalar::Unsigned(word.into()),
                _ => Scalar::Signed(i64::from(word % 44) - 4),
            }
        })
    }

    /// A recent result, or a window on a new input or constant.
    fn operand(&mut self, dtype: DType, shape: &[usize]) -> View {
        let fits = |view: &&View| view.dtype == dtype && view.shape()[..] == *shape;
        if let Some(result) = self.results.iter().rev().find(fits).cloned()
            && self.below(3) > 0
        {
            return result;
        }
        let style = self.below(8);
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if style < 2 && shape.len() > 1 {
            let [first, second] = [(); 2].map(|()| self.below(shape.len()));
            order.swap(first, if first == second { (first + 1) % shape.len() } else { second });
        }
        let mut stored_shape = Vec::new();
        let mut spans = Vec::new();
        for &axis in &order {
            let len =
                if style == 2 || (style == 3 && self.below(2) == 0) { 1 } else { shape[axis] };
            let (margin, step) = if style == 4 {
                (self.below(3), self.pick(&[1isize, 1, 2, 3, -1]))
            } else {
                (0, 1)
            };
            stored_shape.push(margin + len * step.unsigned_abs());
            spans.push(Span { start: if step < 0 { len - 1 } else { margin }, len, step });
        }
        let values = self.values(dtype, stored_shape.iter().product());
        let view = if self.below(4) == 0 {
            self.program.constant(&values, &stored_shape)
        } else {
            self.inputs.push(values);
            self.program.input(dtype, &stored_shape)
        };
        view.slice(&spans).untranspose(&order).broadcast(shape)
    }

    /// Usually the type of the last result, so that steps can be fused.
    fn next_type(&mut self) -> (DType, Vec<usize>) {
        match self.results.last().cloned().filter(|_| self.below(4) > 0) {
            Some(last) => (last.dtype, last.shape().to_vec()),
            None => (self.pick(&DTYPES), self.shape()),
        }
    }

    /// An operation, and the types of its operands.
    fn operation(&mut self, dtype: DType) -> (Elementwise, Vec<DType>) {
        use {Binary::*, Comparison::*, Unary::*};
        loop {
            let (op, operands) = match self.below(12) {
                0..3 => {
                    let op = self.pick(&[
                        Negative, Abs, Not, Floor, Ceil, Round, Sqrt, Exp, Log, Log1p, Tanh, Relu,
                        Erfinv,
                    ]);
                    (Elementwise::Unary(op), vec![dtype])
                }
                3..8 => {
                    let divides = if dtype == DType::F32 { Divide } else { Add };
                    let op = self.pick(&[
                        Add, Subtract, Multiply, divides, Maximum, Minimum, And, Or, Xor,
                        ShiftLeft, ShiftRight,
                    ]);
                    (Elementwise::Binary(op), vec![dtype; 2])
                }
                8 => (
                    Elementwise::Compare(self.pick(&[Equal, NotEqual, Less, LessEqual])),
                    vec![dtype; 2],
                ),
                9 => (Elementwise::Select, vec![DType::Bool, dtype, dtype]),
                10 => (Elementwise::MulAdd, vec![dtype; 3]),
                _ => (Elementwise::Cast(self.pick(&DTYPES)), vec![dtype]),
            };
            if op.result(&operands).is_some() {
                return (op, operands);
            }
        }
    }

    fn chain(&mut self) {
        let (mut dtype, shape) = self.next_type();
        let mut chain = Vec::<Instruction>::new();
        let mut dtypes = Vec::new();
        let mut seen: Vec<View> = Vec::new();
        let len = self.pick(&[1, 2, 3, 6, 12, 60]);
        for position in 0..len {
            let (op, types) = self.operation(dtype);
            let mut operands = Vec::new();
            for &dtype in &types {
                let earlier: Vec<usize> = (0..position).filter(|&at| dtypes[at] == dtype).collect();
                let old =
                    seen.iter().filter(|view| view.dtype == dtype).nth(self.below(3)).cloned();
                operands.push(match (self.below(6), earlier.last(), old) {
                    (0..2, Some(&last), _) => Operand::Result(last),
                    (2..4, Some(_), _) => Operand::Result(self.pick(&earlier)),
                    (_, _, Some(view)) if seen.len() > 5 || self.below(2) == 0 => {
                        Operand::View(view)
                    }
                    _ => {
                        seen.push(self.operand(dtype, &shape));
                        Operand::View(seen[seen.len() - 1].clone())
                    }
                });
            }
            dtypes.push(op.result(&types).unwrap());
            dtype = self.pick(&[dtypes[position], dtypes[position / 2], dtype]);
            let is_kept = position + 1 == len || self.below(4) == 0;
            let keep = if is_kept { self.pick(&[Keep::Yes, Keep::RowMajor]) } else { Keep::No };
            chain.push(Instruction { op, operands, keep });
        }
        let results = self.program.map(&shape, chain);
        self.results.extend(results);
    }

    fn reduction(&mut self) {
        let (dtype, mut shape) = self.next_type();
        shape.resize(shape.len().max(1), 9000);
        let dtype = if self.below(8) == 0 { DType::I32 } else { dtype };
        let view = self.operand(dtype, &shape);
        let axis = self.below(shape.len());
        let op = self.pick(&[
            Reduction::Sum,
            Reduction::Sum,
            Reduction::Prod,
            Reduction::Max,
            Reduction::Min,
        ]);
        let result = self.program.reduce(op, &view, axis);
        self.results.push(result);
    }

    fn product(&mut self) {
        let m = self.len(600);
        let k = self.len(600) * self.pick(&[1, 1, 1, 3]);
        let n = self.len((1_000_000 / (m * k)).clamp(1, 200)) + self.pick(&[0, 0, 15]);
        let batch = if self.below(6) == 0 { vec![1 + self.below(3)] } else { Vec::new() };
        let mut matrix = |shape: &[usize]| self.operand(DType::F32, &[&batch, shape].concat());
        let a = matrix(&[m, k]);
        let b = matrix(&[k, n]);
        let y = matrix(&[m, n]);
        let bias = self.operand(DType::F32, &[n]);
        let then = match self.below(if n >= Epilogue::LEAST_COLUMNS { 6 } else { 3 }) {
            0..2 => None,
            2 => Some((Epilogue::Bias, &bias)),
            3 => Some((Epilogue::BiasRelu, &bias)),
            _ => Some((self.pick(&[Epilogue::ReluGradient, Epilogue::TanhGradient]), &y)),
        };
        let result = match self.below(4) {
            0 | 1 if k >= 16 && n >= 16 => self.program.matmul_rounded(&a, &b, then),
            2 if gains_from_packing([m, k, n]) => {
                let a = self.operand(DType::I32, &a.shape());
                let b = self.operand(DType::I32, &b.shape());
                self.program.matmul_packed(&a, &b)
            }
            _ => self.program.matmul(&a, &b, then),
        };
        self.results.push(result);
    }

    fn convolution(&mut self) {
        let [size, stride] = [4, 3].map(|most| [(); 2].map(|()| 1 + self.below(most)));
        // Only convolutions of some size go through integers.
        let is_large = self.below(2) == 0;
        let extra = |amount: usize| if is_large { amount } else { 0 };
        let image = [0, 1].map(|axis| size[axis] + self.len(16) - 1 + extra(3 * stride[axis]));
        let windows = Windows { image, size, stride };
        let batch = self.len(4);
        let channels = self.len(40) + extra(self.pick(&[0, 15, 15]));
        let [down, across] = windows.places();
        let count = self.len(2000 / channels.max(25)) + extra(self.pick(&[15, 31]));
        let decoding = (self.below(2) == 0).then(|| Decoding {
            op: self.pick(&[Binary::Multiply, Binary::Divide]),
            bits: self.pick(&[1.0, 255.0f32]).to_bits(),
        });
        let bytes = self.pick(&[DType::U8, DType::U8, DType::Bool]);
        let images = self
            .operand(decoding.map_or(DType::F32, |_| bytes), &windows.image_shape(batch, channels));
        let filters = self.operand(DType::F32, &[size[0], size[1], channels, count]);
        let features = self.operand(DType::F32, &[batch, down, across, count]);
        let (result, operands, decoding) = match self.below(3) {
            0 => (Convolved::Features, [&images, &filters], decoding),
            1 => (Convolved::Filters, [&images, &features], decoding),
            _ => (Convolved::Images, [&features, &filters], None),
        };
        let result = match convolution_gains_from_rounding(
            result,
            windows,
            [channels, count],
            decoding.is_some(),
        ) {
            true => self.program.convolve_rounded(result, windows, operands, decoding),
            false => self.program.convolve(result, windows, operands, decoding),
        };
        self.results.push(result);
    }

    fn copies(&mut self) {
        let (dtype, mut shape) = self.next_type();
        shape.resize(shape.len().max(1), 3);
        let parts = [(); 2].map(|()| self.operand(dtype, &shape));
        let result = match self.below(2 * shape.len()) {
            axis if axis < shape.len() && parts[0].len() < 20_000 => {
                self.program.concatenate(&parts, axis)
            }
            _ => self.program.copy(&parts[0]),
        };
        self.results.push(result);
    }
}
