use std::fmt;

use keyfold_array::DType;

/// A set of observations or actions.
///
/// ```
/// # use keyfold_envs::Space;
/// assert_eq!(Space::bounded([-1.0, 0.0], [1.0, f32::INFINITY]).shape(), [2]);
/// assert!(Space::Discrete(3).shape().is_empty());
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Space {
    /// The integers below this one.
    Discrete(usize),
    /// Arrays of `f32` with bounds on each element.
    Box(Bounds),
}

/// The shape and limits of a [`Space::Box`].
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    shape: Vec<usize>,
    low: Vec<f32>,
    high: Vec<f32>,
}

impl Bounds {
    /// The least value of each element, in row-major order.
    pub fn low(&self) -> &[f32] {
        &self.low
    }

    /// The greatest value of each element, in row-major order.
    pub fn high(&self) -> &[f32] {
        &self.high
    }
}

impl Space {
    /// Vectors between `low` and `high`. Panics unless those pair up and are in order.
    #[track_caller]
    pub fn bounded(low: impl Into<Vec<f32>>, high: impl Into<Vec<f32>>) -> Self {
        let (low, high) = (low.into(), high.into());
        assert!(
            low.len() == high.len() && low.iter().zip(&high).all(|(low, high)| low <= high),
            "Space::bounded: {low:?} is not a lower bound for each of {high:?}"
        );
        Self::Box(Bounds { shape: vec![low.len()], low, high })
    }

    /// Arrays of `shape` with no bounds.
    pub fn unbounded(shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        let size = shape.iter().product();
        Self::Box(Bounds {
            shape,
            low: vec![f32::NEG_INFINITY; size],
            high: vec![f32::INFINITY; size],
        })
    }

    /// The shape of one point as an array.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Discrete(_) => &[],
            Self::Box(bounds) => &bounds.shape,
        }
    }

    /// The type of one point as an array: `i32` or `f32`.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Discrete(_) => DType::I32,
            Self::Box(_) => DType::F32,
        }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Discrete(count) => write!(f, "Discrete({count})"),
            Self::Box(bounds) => write!(f, "Box({:?})", bounds.shape),
        }
    }
}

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
    if !matches!(space, Space::Box(bounds) if bounds.low.len() == values.len()) {
        return Err(format!("{} floats are no point of {space}", values.len()));
    }
    if let Some(at) = values.iter().position(|value| !value.is_finite()) {
        return Err(format!("element {at} is {}", values[at]));
    }
    values.iter().for_each(|value| bytes.extend(value.to_ne_bytes()));
    Ok(())
}
