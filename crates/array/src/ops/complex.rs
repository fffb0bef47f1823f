//! The parts of complex numbers, and polar coordinates.

use keyfold_backend::{Binary, DType};

use super::arithmetic::primitive;
use crate::axes::broadcast_shapes;
use crate::dispatch::return_from_one_plan;
use crate::operand::{convert, inexact, result_type};
use crate::primitives::{Imaginary, Pair, bind};
use crate::{Array, Operand, stop_gradient, where_};

impl Array {
    /// Complex numbers of these parts, which broadcast. They are `complex128` if a part has 64 bits.
    ///
    /// ```
    /// # use keyfold_array::{Complex, prelude::*};
    /// let z = Array::complex(Array::from([3.0, 0.0]), 4);
    /// assert_eq!((z.real(), z.abs()), (Array::from([3.0, 0.0]), Array::from([5.0, 4.0])));
    /// assert_eq!((z * Complex::new(0.0, 1.0)).to_vec::<Complex<f32>>()[0], Complex::new(-4.0, 3.0));
    /// ```
    #[track_caller]
    pub fn complex(real: impl Into<Operand>, imaginary: impl Into<Operand>) -> Self {
        let parts = [real.into(), imaginary.into()];
        let dtype = inexact(result_type(&parts)).promote(DType::F32);
        let parts = convert(&"complex", parts, dtype);
        match broadcast_shapes(&[parts[0].shape(), parts[1].shape()]) {
            Ok(shape) => bind(Pair, parts.map(|part| part.broadcast_to(&shape))),
            Err(problem) => panic!("complex: {problem}"),
        }
    }

    /// The real parts.
    #[track_caller]
    pub fn real(&self) -> Self {
        self.astype(self.dtype().real())
    }

    /// The imaginary parts, which are zeros for a real array.
    #[track_caller]
    pub fn imag(&self) -> Self {
        if self.dtype().is_complex() { bind(Imaginary, [self.clone()]) } else { self.zeros_like() }
    }

    /// The complex conjugates.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::complex(1, 2).conj().imag(), Array::from(-2.0));
    /// ```
    #[track_caller]
    pub fn conj(&self) -> Self {
        if !self.dtype().is_complex() {
            return self.clone();
        }
        return_from_one_plan!(Self::conj, [self]);
        Self::complex(self.real(), -self.imag())
    }

    /// The angle from the positive real axis, from -pi to pi.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::complex(0, 2).angle(), Array::from(std::f32::consts::FRAC_PI_2));
    /// ```
    #[track_caller]
    pub fn angle(&self) -> Self {
        return_from_one_plan!(Self::angle, [self]);
        self.imag().arctan2(self.real())
    }

    /// The angle of each point `(x, self)`, from -pi to pi. The operands broadcast.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from(0).arctan2(-1), Array::from(std::f32::consts::PI));
    /// ```
    #[track_caller]
    pub fn arctan2(&self, x: impl Into<Operand>) -> Self {
        let operands = [self.into(), x.into()];
        let dtype = inexact(result_type(&operands));
        primitive(Binary::Arctan2, convert(&"arctan2", operands, dtype))
    }

    /// `sqrt(self^2 + other^2)` of floats, with no overflow. Its gradient at 0 is 0.
    #[doc(hidden)]
    pub fn hypot(&self, other: &Self) -> Self {
        let larger = stop_gradient(&self.abs().maximum(other.abs()));
        let is_zero = larger.equal(0);
        let scale = where_(larger.isfinite() & !&is_zero, larger, 1);
        let squares = (self / &scale).square() + (other / &scale).square();
        let length = where_(&is_zero, 0, where_(&is_zero, 1, squares).sqrt() * scale);
        where_(self.isinf() | other.isinf(), f64::INFINITY, length)
    }
}
