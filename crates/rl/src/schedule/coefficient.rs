use keyfold_array::{Array, Operand};

/// A [`Schedule`](super::Schedule)'s value at one point of a run, as an operand of array code.
///
/// A constant stays a Rust number, so it is rounded only once and compiled in as a literal.
///
/// ```
/// # use keyfold_rl::{Schedule, array::Array};
/// let tau = Schedule::linear(0.5, 0.0).coefficient(&Array::from(0.5));
/// assert_eq!(Array::from(8.0) * tau.complement(), Array::from(6.0));
/// ```
#[derive(Clone, Debug)]
pub struct Coefficient(Value);

#[derive(Clone, Debug)]
enum Value {
    Constant(f64),
    Traced(Array),
}

impl Coefficient {
    /// The coefficient times `factor`.
    #[must_use]
    pub fn times(&self, factor: f64) -> Self {
        match &self.0 {
            Value::Constant(value) => (value * factor).into(),
            Value::Traced(value) => (value * factor).into(),
        }
    }

    /// One minus the coefficient.
    #[must_use]
    pub fn complement(&self) -> Self {
        match &self.0 {
            Value::Constant(value) => (1.0 - value).into(),
            Value::Traced(value) => (1.0 - value).into(),
        }
    }
}

impl From<f64> for Coefficient {
    fn from(value: f64) -> Self {
        Self(Value::Constant(value))
    }
}

impl From<Array> for Coefficient {
    fn from(value: Array) -> Self {
        Self(Value::Traced(value))
    }
}

impl From<Coefficient> for Operand {
    fn from(coefficient: Coefficient) -> Self {
        match coefficient.0 {
            Value::Constant(value) => value.into(),
            Value::Traced(value) => value.into(),
        }
    }
}
