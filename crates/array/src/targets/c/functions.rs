//! The small C functions that an export's loops call. The functions of floats give the kernels'
//! bits: they are translated from the kernels' formulas, or use their coefficients with branches.

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2};

use keyfold_backend::{Binary, Comparison, DType, Elementwise, Unary};
use keyfold_kernels::math::*;

use super::code::{c_type, converted, float};
use crate::operand::integer_range;

/// The name and the text of each function in use. A function comes after the functions that it
/// calls.
#[derive(Default)]
pub(super) struct Functions(Vec<(String, String)>);

/// The expression for a polynomial, by Horner's rule.
fn polynomial(x: &str, coefficients: &[f32]) -> String {
    let terms = coefficients.iter().map(|&it| float(it));
    terms.reduce(|sum, term| format!("fmaf({sum}, {x}, {term})")).unwrap_or_default()
}

impl Functions {
    pub fn text(&self) -> String {
        self.0.iter().map(|(_, text)| &text[..]).collect()
    }

    /// The expression for `op` of `operands`, the last of which is of `dtype`. `None` if C lacks it.
    pub fn apply(&mut self, op: Elementwise, dtype: DType, operands: &[String]) -> Option<String> {
        use Binary::{Add, Divide, Multiply, Subtract};
        let is_float = dtype == DType::F32;
        match (op, operands) {
            (Elementwise::Binary(op @ (Add | Subtract)), [x, y]) if is_float => {
                return Some(format!("{x} {} {y}", symbol(op)));
            }
            // A quotient is rounded too, since a compiler turns a division by a power of two into a
            // product.
            (Elementwise::Binary(op @ (Multiply | Divide)), [x, y]) if is_float => {
                return Some(self.rounded(&format!("{x} {} {y}", symbol(op))));
            }
            (Elementwise::Select, [mask, x, y]) => return Some(format!("{mask} ? {x} : {y}")),
            (Elementwise::MulAdd, _) => return Some(format!("fmaf({})", operands.join(", "))),
            (Elementwise::Unary(Unary::Sqrt), [x]) => return Some(format!("sqrtf({x})")),
            _ => {}
        }
        let name = match op {
            Elementwise::Cast(target) => format!("{target}_of_{dtype}"),
            _ => format!("{op}_{dtype}"),
        };
        let body = match op {
            Elementwise::Compare(op) => {
                let symbol = match op {
                    Comparison::Equal => "==",
                    Comparison::NotEqual => "!=",
                    Comparison::Less => "<",
                    Comparison::LessEqual => "<=",
                };
                format!("return x {symbol} y;")
            }
            Elementwise::Cast(target) => cast(dtype, target),
            Elementwise::Unary(op) if is_float => self.float_unary(op),
            Elementwise::Binary(op) if is_float => self.float_binary(op)?,
            _ => integer(op, dtype),
        };
        let ty = c_type(dtype);
        let return_type = c_type(op.result(&vec![dtype; operands.len()])?);
        let parameters = ["x", "y"].map(|name| format!("{ty} {name}"))[..operands.len()].join(", ");
        self.define(&return_type, &name, &parameters, &body);
        Some(format!("{name}({})", operands.join(", ")))
    }

    fn define(&mut self, return_type: &str, name: &str, parameters: &str, body: &str) {
        if self.0.iter().all(|(known, _)| known != name) {
            let mut depth = 1;
            let indent = |line: &str| {
                let line = line.trim();
                depth -= usize::from(line.starts_with('}'));
                let text = format!("{}{line}\n", "    ".repeat(depth));
                depth += usize::from(line.ends_with('{'));
                text
            };
            let body: String = body.lines().map(indent).collect();
            self.0.push((
                name.into(),
                format!("KEYFOLD_LOCAL {return_type} {name}({parameters}) {{\n{body}}}\n\n"),
            ));
        }
    }

    /// `product`, in a form that a later addition cannot be fused with. Every product that may reach
    /// an addition needs this form, because clang's `-ffp-contract=fast` overrides the preamble's
    /// pragma and cannot be detected.
    pub fn rounded(&mut self, product: &str) -> String {
        let body = "#ifdef __clang__
            /* No option lets a compiler fuse across a volatile variable. */
            volatile
            #endif
            float stored = x;
            return stored;";
        self.define("float", "rounded", "float x", body);
        format!("rounded({product})")
    }

    /// A call of another function of floats.
    fn call(&mut self, op: Unary, x: &str) -> String {
        self.apply(Elementwise::Unary(op), DType::F32, &[x.into()]).expect("C has all of one float")
    }

    fn bits(&mut self, x: &str) -> String {
        let body = "const union { float value; uint32_t bits; } both = {x};\nreturn both.bits;";
        self.define("uint32_t", "bits_of", "float x", body);
        format!("bits_of({x})")
    }

    fn of_bits(&mut self, x: &str) -> String {
        let body = "const union { uint32_t bits; float value; } both = {x};\nreturn both.value;";
        self.define("float", "float_of", "uint32_t x", body);
        format!("float_of({x})")
    }

    /// The expression for `size`, which is not negative, with the sign of `x`.
    fn signed(&mut self, size: &str) -> String {
        let bits = format!("{} | ({} & 0x80000000u)", self.bits(size), self.bits("x"));
        self.of_bits(&bits)
    }

    fn float_unary(&mut self, op: Unary) -> String {
        match op {
            Unary::Negative => "return -x;".into(),
            Unary::Relu => "return 0.0f > x ? 0.0f : x;".into(),
            Unary::Abs => {
                let bits = format!("{} & 0x7fffffffu", self.bits("x"));
                format!("return {};", self.of_bits(&bits))
            }
            Unary::Round => format!(
                "const float size = {}, integer = (size + 8388608.0f) - 8388608.0f;
                return size < 8388608.0f ? {} : x;",
                self.call(Unary::Abs, "x"),
                self.signed("integer")
            ),
            Unary::Floor => format!(
                "const float nearest = {};\nreturn nearest > x ? nearest - 1.0f : nearest;",
                self.call(Unary::Round, "x")
            ),
            Unary::Ceil => format!("return -{};", self.call(Unary::Floor, "-x")),
            Unary::Exp | Unary::Log | Unary::Tanh => {
                self.translate(&formula(op).expect("these functions have formulas"))
            }
            Unary::Expm1 => format!(
                "if (x == 0.0f) return x;\nreturn {} < 0.5f ? fmaf(x * {}, x, x) : {} - 1.0f;",
                self.call(Unary::Abs, "x"),
                polynomial("x", &EXPM1_SERIES),
                self.call(Unary::Exp, "x")
            ),
            Unary::Log1p => format!(
                "if (!({} < {})) return {};
                const float s = x * x, ratio = {} / {};
                return x + fmaf(-0.5f, s, x * s * ratio);",
                self.call(Unary::Abs, "x"),
                float(LOG1P_NEAR),
                self.call(Unary::Log, "1.0f + x"),
                polynomial("x", &LOG1P[0]),
                polynomial("x", &LOG1P[1])
            ),
            Unary::Erf => format!(
                "const float size = {}, s = x * x, t = (4.0f < size ? 4.0f : size) - 1.0f;
                if (size < 1.0f) return fmaf({}, x, x);
                const float outer = 1.0f - {};
                return x < 0.0f ? -outer : outer;",
                self.call(Unary::Abs, "x"),
                polynomial("s", &ERF_NEAR),
                self.call(Unary::Exp, &polynomial("t", &ERF_FAR))
            ),
            Unary::Erfinv => {
                let negated_square = self.rounded("-x * x");
                format!(
                    "if ({} == 1.0f) return x * INFINITY;
                const float w = -{}, t = w < 5.0f ? w - 2.5f : sqrtf(w) - 3.0f;
                if (w < 5.0f) return {};
                return {};",
                    self.call(Unary::Abs, "x"),
                    self.call(Unary::Log1p, &negated_square),
                    self.rounded(&format!("x * {}", polynomial("t", &ERFINV_CENTRE))),
                    self.rounded(&format!("x * {}", polynomial("t", &ERFINV_TAIL)))
                )
            }
            Unary::Sin => format!("return x == 0.0f ? x : {}(x, 0u);", self.shifted_sine()),
            Unary::Cos => format!("return {}(x, 1u);", self.shifted_sine()),
            Unary::Sqrt | Unary::Not => unreachable!("it is no function of ours"),
        }
    }

    /// The body of a function that has a variable for each operation of a formula.
    fn translate(&mut self, ops: &[Op<usize>]) -> String {
        let name = |index: usize| match ops[index] {
            Op::Argument => "x".into(),
            Op::Float(value) => float(value),
            Op::Word(word) => format!("{word}u"),
            _ => format!("v{index}"),
        };
        // Only a product that may reach an addition is rounded, since rounding is slow with clang.
        let summand = |this: &mut Self, index: usize| match ops[index] {
            Op::OfFloats(Binary::Multiply, ..) => this.rounded(&name(index)),
            _ => name(index),
        };
        let mut body = String::new();
        for (index, &op) in ops.iter().enumerate() {
            let value = match op {
                Op::Argument | Op::Float(_) | Op::Word(_) => continue,
                Op::OfFloats(op @ (Binary::Add | Binary::Subtract), x, y) => {
                    format!("{} {} {}", summand(self, x), symbol(op), summand(self, y))
                }
                Op::OfFloats(op, x, y) | Op::OfWords(op, x, y) => {
                    format!("{} {} {}", name(x), symbol(op), name(y))
                }
                Op::MulAdd(x, y, z) => format!("fmaf({}, {}, {})", name(x), name(y), name(z)),
                Op::Negate(x) => format!("-({})", name(x)),
                Op::Abs(x) => self.call(Unary::Abs, &name(x)),
                Op::Sqrt(x) => self.call(Unary::Sqrt, &name(x)),
                Op::Lesser(x, y) => format!("{0} < {1} ? {0} : {1}", name(x), name(y)),
                Op::Greater(x, y) => format!("{0} > {1} ? {0} : {1}", name(x), name(y)),
                Op::IsLess(x, y) => format!("{} < {}", name(x), name(y)),
                Op::IsEqual(x, y) => format!("{} == {}", name(x), name(y)),
                Op::Select(test, x, y) => format!("{} ? {} : {}", name(test), name(x), name(y)),
                Op::ZeroUnless(test, x) => format!("{} ? {} : 0.0f", name(test), name(x)),
                Op::ToBits(x) => self.bits(&name(x)),
                Op::FromBits(x) => self.of_bits(&name(x)),
                Op::FromSigned(x) => format!("(float)(int32_t){}", name(x)),
            };
            let ty = match op {
                Op::IsLess(..) | Op::IsEqual(..) => "bool",
                Op::OfWords(..) | Op::ToBits(_) => "uint32_t",
                _ => "float",
            };
            body += &format!("const {ty} {} = {value};\n", name(index));
        }
        format!("{body}return {};", summand(self, ops.len() - 1))
    }

    fn shifted_sine(&mut self) -> &'static str {
        let [first, second, third] = HALF_PI_PARTS.map(float);
        let rounder = float(ROUNDER);
        let body = format!(
            "static const uint32_t digits[8] = {{{}}};
            const float size = {};
            float r;
            if (!(size < INFINITY)) return NAN;
            if (size < {}) {{
            const float shifted = fmaf(x, {}, {rounder}), back = {rounder} - shifted;
            r = fmaf(back, {third}, fmaf(back, {second}, fmaf(back, {first}, x)));
            quadrants += {};
            }} else {{
            const uint32_t bits = {}, first = (bits >> 23) - 120u;
            uint64_t parts[3];
            for (uint32_t i = 0; i < 3; i++) {{
            const uint64_t both = (uint64_t)digits[first / 32 + i] << 32 | digits[first / 32 + i + 1];
            parts[i] = (both << first % 32 >> 32) * ((bits & 0x7fffffu) | 0x800000u);
            }}
            uint64_t angle = (parts[0] << 32) + parts[1] + (parts[2] >> 32);
            angle = x < 0.0f ? 0u - angle : angle;
            r = (float)(int64_t)(angle << 2) * {};
            quadrants += (uint32_t)((angle + ((uint64_t)1 << 61)) >> 62);
            }}
            const float s = r * r;
            const float result = quadrants & 1u ? fmaf({}, s, 1.0f) : fmaf(s * {}, r, r);
            return quadrants & 2u ? -result : result;",
            TWO_OVER_PI_BITS.map(|word| format!("{word:#x}u")).join(", "),
            self.call(Unary::Abs, "x"),
            float(LARGE_ANGLE),
            float(FRAC_2_PI),
            self.bits("shifted"),
            self.bits("size"),
            float(FRAC_PI_2 / (1u128 << 64) as f32),
            polynomial("s", &CIRCULAR[1]),
            polynomial("s", &CIRCULAR[0])
        );
        self.define("float", "shifted_sine", "float x, uint32_t quadrants", &body);
        "shifted_sine"
    }

    fn float_binary(&mut self, op: Binary) -> Option<String> {
        Some(match op {
            Binary::Maximum => "return x > y || x != x ? x : y;".into(),
            Binary::Minimum => "return x < y || x != x ? x : y;".into(),
            // This is long division, in which each subtraction is exact.
            Binary::Remainder => format!(
                "const float by = {};
                float rest = {}, step = by;
                if (!(rest < INFINITY && by > 0.0f)) return NAN;
                while (step * 2.0f <= rest) step *= 2.0f;
                for (; rest >= by; step *= 0.5f) rest -= rest >= step ? step : 0.0f;
                return {};",
                self.call(Unary::Abs, "y"),
                self.call(Unary::Abs, "x"),
                self.signed("rest")
            ),
            _ => return None,
        })
    }

    /// Defines `void threefry(first, second, counter, uint32_t block[2])`, and returns its name.
    pub fn threefry(&mut self) -> &'static str {
        let body = "static const uint8_t rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
            const uint32_t key[3] = {first, second, first ^ second ^ 0x1bd11bdau};
            uint32_t a = first, b = counter + second;
            for (uint32_t group = 1; group <= 5; group++) {
            for (uint32_t i = 0; i < 4; i++) {
            const int by = rotations[(group - 1) % 2 * 4 + i];
            a += b;
            b = (b << by | b >> (32 - by)) ^ a;
            }
            a += key[group % 3];
            b += key[(group + 1) % 3] + group;
            }
            block[0] = a;
            block[1] = b;";
        self.define(
            "void",
            "threefry",
            "uint32_t first, uint32_t second, uint32_t counter, uint32_t *block",
            body,
        );
        "threefry"
    }
}

fn symbol(op: Binary) -> &'static str {
    match op {
        Binary::Add => "+",
        Binary::Subtract => "-",
        Binary::Multiply => "*",
        Binary::Divide => "/",
        Binary::And => "&",
        Binary::Or => "|",
        Binary::ShiftLeft => "<<",
        Binary::ShiftRight => ">>",
        _ => "^",
    }
}

fn cast(from: DType, to: DType) -> String {
    if to == DType::Bool {
        return "return x != 0;".into();
    }
    if from != DType::F32 {
        return format!("return ({})x;", c_type(to));
    }
    let (low, high) = integer_range(to);
    format!(
        "if (x != x) return 0;\nif (x <= {}) return {};\nreturn x >= {} ? {} : ({})x;",
        float(low as f32),
        converted(f64::NEG_INFINITY, to),
        float(high as f32),
        converted(f64::INFINITY, to),
        c_type(to)
    )
}

/// The body of an integer function. Its arithmetic is unsigned, since only unsigned integers wrap
/// in C.
fn integer(op: Elementwise, dtype: DType) -> String {
    use {Binary::*, Elementwise::Binary as Two, Elementwise::Unary as One};
    let ty = c_type(dtype);
    let word = if dtype.size() == 8 { "uint64_t" } else { "uint32_t" };
    let is_signed = !dtype.is_unsigned();
    let negated = format!("({ty})(0u - ({word})x)");
    let is_beyond = format!("({word})y >= {}u", 8 * dtype.size());
    let value = match op {
        One(_) if dtype == DType::Bool => "!x".into(),
        Two(Add | Maximum | Or) if dtype == DType::Bool => "x || y".into(),
        Two(Multiply | Minimum | And) if dtype == DType::Bool => "x && y".into(),
        One(Unary::Negative) => negated,
        One(Unary::Not) => format!("({ty})~x"),
        One(Unary::Abs) if is_signed => format!("x < 0 ? {negated} : x"),
        One(Unary::Relu) if is_signed => "x < 0 ? 0 : x".into(),
        One(_) => "x".into(),
        Two(Maximum) => "x > y ? x : y".into(),
        Two(Minimum) => "x < y ? x : y".into(),
        Two(Divide) if is_signed => format!("y == 0 ? -1 : y == -1 ? {negated} : ({ty})(x / y)"),
        Two(Divide) => format!("({ty})(y == 0 ? ~({word})0 : ({word})(x / y))"),
        Two(Remainder) if is_signed => format!("y == 0 ? x : y == -1 ? 0 : ({ty})(x % y)"),
        Two(Remainder) => format!("y == 0 ? x : ({ty})(x % y)"),
        Two(ShiftLeft) => format!("{is_beyond} ? 0 : ({ty})(({word})x << y)"),
        Two(ShiftRight) if is_signed => {
            format!("({ty})(x >> ({is_beyond} ? {} : y))", 8 * dtype.size() - 1)
        }
        Two(ShiftRight) => format!("{is_beyond} ? 0 : ({ty})(x >> y)"),
        Two(Power) => {
            let fraction =
                if is_signed { "if (y < 0 && x != 1 && x != -1) return 0;\n" } else { "" };
            return format!(
                "{fraction}{word} power = 1, square = ({word})x;
                for ({word} rest = ({word})y; rest != 0; rest >>= 1, square *= square) {{
                power *= rest & 1u ? square : 1u;
                }}
                return ({ty})power;"
            );
        }
        Two(op) => format!("({ty})(({word})x {} ({word})y)", symbol(op)),
        _ => unreachable!("it is the same for all types"),
    };
    format!("return {value};")
}
