//! The Rust types of observations and actions, to and from the bytes of arrays.

use keyfold_array::DType;

use crate::{EnvError, Space};

mod sealed {
    use super::Space;

    pub trait Sealed: Sized {
        /// Appends the point as its space's array holds it, or says why it is no point of `space`.
        fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String>;

        /// The point that `bytes` hold, or why this type has none for them.
        fn read(space: &Space, bytes: &[u8]) -> Result<Self, String>;
    }
}

/// A Rust type for the points of a space: `usize` for [`Space::Discrete`], and `[f32; N]` or
/// `Vec<f32>`, in row-major order, for [`Space::Box`].
pub trait Point: sealed::Sealed {}

impl<P: sealed::Sealed> Point for P {}

/// Appends an observation to `bytes`.
#[inline]
pub(crate) fn encode(
    point: &impl Point,
    space: &Space,
    bytes: &mut Vec<u8>,
) -> Result<(), EnvError> {
    point.write(space, bytes).map_err(|problem| format!("in the observation, {problem}").into())
}

/// The action that `bytes` hold.
#[inline]
pub(crate) fn decode<P: Point>(space: &Space, bytes: &[u8]) -> Result<P, EnvError> {
    P::read(space, bytes).map_err(|problem| format!("in the action, {problem}").into())
}

/// A point of any space, as its array's bytes. The environment that it comes from or goes to checks it.
#[derive(Clone, PartialEq)]
pub(crate) struct Raw(pub Vec<u8>);

impl sealed::Sealed for Raw {
    fn write(&self, _: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        bytes.extend_from_slice(&self.0);
        Ok(())
    }

    fn read(_: &Space, bytes: &[u8]) -> Result<Self, String> {
        Ok(Self(bytes.to_vec()))
    }
}

impl sealed::Sealed for usize {
    #[inline]
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        match (space, i32::try_from(*self)) {
            (Space::Discrete(count), Ok(value)) if self < count => {
                bytes.extend(value.to_ne_bytes())
            }
            _ => return Err(format!("{self} is not in {space}")),
        }
        Ok(())
    }

    #[inline]
    fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
        let (Space::Discrete(count), Ok(word)) = (space, bytes.try_into()) else {
            return Err(format!("a `usize` cannot hold a point of {space}"));
        };
        let value = i32::from_ne_bytes(word);
        usize::try_from(value)
            .ok()
            .filter(|value| value < count)
            .ok_or_else(|| format!("{value} is not in {space}"))
    }
}

impl<const N: usize> sealed::Sealed for [f32; N] {
    #[inline]
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        write_floats(self, space, bytes)
    }

    #[inline]
    fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
        match <&[[u8; 4]; N]>::try_from(bytes.as_chunks().0) {
            Ok(words) if space.dtype() == DType::F32 => Ok(words.map(f32::from_ne_bytes)),
            _ => Err(format!("an `[f32; {N}]` cannot hold a point of {space}")),
        }
    }
}

impl sealed::Sealed for Vec<f32> {
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        write_floats(self, space, bytes)
    }

    fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
        match space.dtype() {
            DType::F32 => Ok(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()),
            _ => Err(format!("a `Vec<f32>` cannot hold a point of {space}")),
        }
    }
}

/// The bounds are not enforced, since many environments overstep theirs on the last step.
#[inline]
fn write_floats(values: &[f32], space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
    if !matches!(space, Space::Box(bounds) if bounds.low().len() == values.len()) {
        return Err(format!("{} floats are no point of {space}", values.len()));
    }
    if let Some(at) = values.iter().position(|value| !value.is_finite()) {
        return Err(format!("element {at} is {}", values[at]));
    }
    values.iter().for_each(|value| bytes.extend(value.to_ne_bytes()));
    Ok(())
}
