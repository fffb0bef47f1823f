//! Complex arithmetic, in real array code.

use keyfold_backend::{Binary, Comparison, Unary};

use crate::{Array, Tree, s, where_};

/// The real and the imaginary parts, of one shape.
#[derive(Clone, Tree)]
pub(super) struct Parts(pub Array, pub Array);

impl Parts {
    /// Splits floats of `[..., 2]`.
    pub fn of(array: &Array) -> Self {
        Self(array.get(s![..., 0]), array.get(s![..., 1]))
    }

    pub fn paired(&self) -> Array {
        Array::stack(&[&self.0, &self.1], -1)
    }

    pub fn real(x: Array) -> Self {
        let zeros = x.zeros_like();
        Self(x, zeros)
    }

    pub fn map(&self, change: impl Fn(&Array) -> Array) -> Self {
        Self(change(&self.0), change(&self.1))
    }

    fn choose(mask: &Array, chosen: &Self, other: &Self) -> Self {
        Self(where_(mask, &chosen.0, &other.0), where_(mask, &chosen.1, &other.1))
    }

    pub fn plus(&self, Self(c, d): &Self) -> Self {
        Self(&self.0 + c, &self.1 + d)
    }

    pub fn times(&self, other: &Self) -> Self {
        self.product(other, |x, y| x * y)
    }

    pub fn product(&self, Self(c, d): &Self, times: impl Fn(&Array, &Array) -> Array) -> Self {
        let Self(a, b) = self;
        Self(times(a, c) - times(b, d), times(a, d) + times(b, c))
    }

    /// Divides by Smith's method (1962), which squares nothing and so does not overflow.
    fn over(&self, divisor: &Self) -> Self {
        let is_flat = divisor.0.abs().greater_equal(divisor.1.abs());
        let rotated = |z: &Self| Self::choose(&is_flat, z, &Self(z.1.clone(), -&z.0));
        let Self(a, b) = rotated(self);
        let Self(c, d) = rotated(divisor);
        let slope = where_(d.equal(0), 0, &d / &c);
        let scale = c + d * &slope;
        Self((&a + &b * &slope) / &scale, (b - a * slope) / scale)
    }

    fn exp(&self) -> Self {
        let size = self.0.exp();
        let angle = &self.1;
        Self(&size * angle.cos(), where_(angle.equal(0), angle, size * angle.sin()))
    }

    fn log(&self) -> Self {
        Self(self.0.hypot(&self.1).log(), self.1.arctan2(&self.0))
    }

    /// The larger part comes from a sum that does not cancel, and the smaller part from the larger.
    fn sqrt(&self) -> Self {
        let Self(x, y) = self;
        let larger = (0.5 * x.abs() + (0.5 * x).hypot(&(0.5 * y))).sqrt();
        let smaller = where_(y.equal(0), y, 0.5 * y / &larger);
        // The reciprocal distinguishes -0, which lies below the branch cut, from 0.
        let is_below = y.less(0) | (1 / y).less(0);
        let left = Self(smaller.abs(), where_(is_below, -&larger, &larger));
        Self::choose(&x.less(0), &left, &Self(larger, smaller))
    }

    pub fn unary(&self, op: Unary) -> Self {
        let Self(x, y) = self;
        let cosh = |x: &Array| 0.5 * (x.exp() + (-x).exp());
        let sinh = |x: &Array| 0.5 * (x.expm1() - (-x).expm1());
        match op {
            Unary::Negative => self.map(|part| -part),
            Unary::Round => self.map(Array::round),
            Unary::Sqrt => self.sqrt(),
            Unary::Exp => self.exp(),
            Unary::Expm1 => Self(x.expm1() * y.cos() - 2 * (0.5 * y).sin().square(), self.exp().1),
            Unary::Log => self.log(),
            Unary::Log1p => {
                let Self(far, angle) = Self(x + 1, y.clone()).log();
                let near = 0.5 * (x * (x + 2) + y * y).log1p();
                Self(where_(x.abs().maximum(y.abs()).less(0.5), near, far), angle)
            }
            Unary::Sin => Self(x.sin() * cosh(y), x.cos() * sinh(y)),
            Unary::Cos => Self(x.cos() * cosh(y), -x.sin() * sinh(y)),
            Unary::Tanh => {
                // Beyond this bound the real part rounds to 1, and the squares would overflow.
                let x = x.clip(-40, 40);
                let scale = sinh(&x).square() + y.cos().square();
                Self(sinh(&x) * cosh(&x) / &scale, y.sin() * y.cos() / scale)
            }
            _ => unreachable!("it takes no complex numbers"),
        }
    }

    pub fn binary(&self, op: Binary, other: &Self) -> Self {
        let is_nan = || self.0.isnan() | self.1.isnan();
        match op {
            Binary::Add => self.plus(other),
            Binary::Subtract => Self(&self.0 - &other.0, &self.1 - &other.1),
            Binary::Multiply => self.times(other),
            Binary::Divide => self.over(other),
            Binary::Power => {
                let is_zero = |z: &Self| z.0.equal(0) & z.1.equal(0);
                let is_plain = is_zero(other) | (is_zero(self) & other.0.greater(0));
                let plain = Self::real(is_zero(other).astype(self.0.dtype()));
                Self::choose(&is_plain, &plain, &other.times(&self.log()).exp())
            }
            Binary::Maximum => {
                Self::choose(&(other.compare(Comparison::Less, self) | is_nan()), self, other)
            }
            Binary::Minimum => {
                Self::choose(&(self.compare(Comparison::Less, other) | is_nan()), self, other)
            }
            _ => unreachable!("it takes no complex numbers"),
        }
    }

    /// As in NumPy, the imaginary parts settle a tie between the real parts.
    pub fn compare(&self, op: Comparison, Self(c, d): &Self) -> Array {
        let Self(a, b) = self;
        match op {
            Comparison::Equal => a.equal(c) & b.equal(d),
            Comparison::NotEqual => a.not_equal(c) | b.not_equal(d),
            Comparison::Less => a.less(c) | (a.equal(c) & b.less(d)),
            Comparison::LessEqual => a.less(c) | (a.equal(c) & b.less_equal(d)),
        }
    }
}
