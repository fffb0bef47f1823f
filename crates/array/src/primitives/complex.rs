//! Taking complex numbers apart and putting them together. A cast gives the real part.
//!
//! As in JAX, a cotangent is not conjugated, so every holomorphic function keeps its real rule.

use keyfold_backend::DType;

use super::{Backward, Batched, Rules, bind};
use crate::Array;
use crate::types::Type;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Imaginary;

impl Rules for Imaginary {
    fn name(&self) -> String {
        "imag".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![Type::new(inputs[0].dtype.real(), &inputs[0].shape)])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|_, cotangent| Array::complex(0, -cotangent))
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        vec![inputs[0].array.imag()]
    }
}

/// Makes complex numbers from real and imaginary parts of one shape and type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pair;

impl Rules for Pair {
    fn name(&self) -> String {
        "complex".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        super::check_real(inputs[0])?;
        Ok(vec![Type::new(inputs[0].dtype.promote(DType::Complex64), &inputs[0].shape)])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward
            .each(|index, cotangent| if index == 0 { cotangent.real() } else { -cotangent.imag() })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        vec![bind(Self, [inputs[0].mapped(size), inputs[1].mapped(size)])]
    }
}
