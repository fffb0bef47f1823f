//! The Rust types of observations and actions, to and from the bytes of arrays.

use keyfold_array::DType;

use self::sealed::Sealed;
use crate::{EnvError, Space};

mod sealed {
    use super::Space;

    pub trait Sealed: Sized {
        /// Appends the point as its space's array holds it, or says why it is not a point of `space`.
        fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String>;

        /// The point that `bytes` hold, or why this type cannot hold it.
        fn read(space: &Space, _bytes: &[u8]) -> Result<Self, String> {
            Err(cannot_hold::<Self>(space))
        }
    }

    pub fn cannot_hold<P>(space: &Space) -> String {
        let name = std::any::type_name::<P>().replace("alloc::vec::", "");
        format!("a `{name}` cannot hold a point of {space}")
    }
}

/// A Rust type for the points of a space. Sequences are arrays or `Vec`s, in row-major order.
///
/// | Space | Type |
/// | --- | --- |
/// | [`Space::Discrete`] | `usize` |
/// | [`Space::MultiDiscrete`] | A sequence of `usize` |
/// | [`Space::Box`] | A sequence of `f32` |
/// | [`Space::Image`] | A sequence of `u8` |
/// | [`Space::Dict`] | A tuple of up to eight of these, in the order of its parts |
/// | Any | [`AnyPoint`] |
pub trait Point: Sealed {}

impl<P: Sealed> Point for P {}

/// Appends an observation to `bytes`.
#[inline(always)]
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

/// A point of a space that is known only at run time: the bytes of an array of its
/// [shape](Space::shape) and [type](Space::dtype), or of each of its parts in order.
///
/// ```
/// # use keyfold_envs::{*, array::Key};
/// let AnyPoint(bytes) = FrameStack::new(CartPole::v1(), 3).reset(Key::new(0))?;
/// assert_eq!(bytes.len(), 3 * 4 * size_of::<f32>());
/// # Ok::<(), EnvError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnyPoint(pub Vec<u8>);

impl Sealed for AnyPoint {
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        PointBytes(&self.0).write(space, bytes)
    }

    fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
        check_bytes(space, bytes).map(|()| Self(bytes.to_vec()))
    }
}

/// An observation's bytes, where another language has written them.
pub(crate) struct PointBytes<'a>(pub &'a [u8]);

impl Sealed for PointBytes<'_> {
    #[inline]
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        check_bytes(space, self.0).map(|()| bytes.extend_from_slice(self.0))
    }
}

pub(crate) fn check_bytes(space: &Space, bytes: &[u8]) -> Result<(), String> {
    ensure!(bytes.len() == space.bytes(), "{} bytes do not fit {space}", bytes.len());
    space.split(bytes).try_for_each(|(name, part, bytes)| {
        let words = bytes.as_chunks().0.iter().copied();
        within(
            name,
            match part.dtype() {
                DType::F32 => check_finite(words.map(f32::from_ne_bytes)),
                DType::I32 => {
                    check_classes(words.map(|word| i32::from_ne_bytes(word).into()), part)
                }
                _ => Ok(()),
            },
        )
    })
}

fn within<T>(name: &str, result: Result<T, String>) -> Result<T, String> {
    result.map_err(
        |problem| if name.is_empty() { problem } else { format!("in `{name}`, {problem}") },
    )
}

/// The bounds are not enforced, since many environments overstep theirs on the last step.
#[inline]
fn check_finite(values: impl Iterator<Item = f32>) -> Result<(), String> {
    match values.enumerate().find(|(_, value)| !value.is_finite()) {
        Some((at, value)) => Err(format!("element {at} is {value}")),
        None => Ok(()),
    }
}

#[inline]
fn check_classes(values: impl Iterator<Item = i128>, space: &Space) -> Result<(), String> {
    let mut pairs = values.zip(space.classes());
    match pairs.find(|&(value, &count)| !(0..count as i128).contains(&value)) {
        Some((value, _)) => Err(format!("{value} is not in {space}")),
        None => Ok(()),
    }
}

/// What a sequence can be made of.
pub trait Element: Copy + Default {
    fn write_all(values: &[Self], space: &Space, bytes: &mut Vec<u8>) -> Result<(), String>;

    /// Fills `values`, if their number and type fit a point of `space`.
    fn read_all(values: &mut [Self], space: &Space, bytes: &[u8]) -> Option<Result<(), String>>;
}

impl Element for f32 {
    #[inline(always)]
    fn write_all(values: &[Self], space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        let fits = matches!(space, Space::Box(bounds) if bounds.low().len() == values.len());
        ensure!(fits, "{} floats do not fit {space}", values.len());
        check_finite(values.iter().copied())?;
        bytes.extend_from_slice(bytemuck::cast_slice(values));
        Ok(())
    }

    #[inline]
    fn read_all(values: &mut [Self], space: &Space, bytes: &[u8]) -> Option<Result<(), String>> {
        let fits = matches!(space, Space::Box(_)) && bytes.len() == size_of_val(values);
        fits.then(|| bytemuck::cast_slice_mut(values).copy_from_slice(bytes)).map(Ok)
    }
}

impl Element for usize {
    #[inline]
    fn write_all(values: &[Self], space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        ensure!(
            values.len() == space.classes().len(),
            "the integers {values:?} do not fit {space}"
        );
        check_classes(values.iter().map(|&value| value as i128), space)?;
        values.iter().for_each(|&value| bytes.extend((value as i32).to_ne_bytes()));
        Ok(())
    }

    #[inline]
    fn read_all(values: &mut [Self], space: &Space, bytes: &[u8]) -> Option<Result<(), String>> {
        let given = || bytes.as_chunks().0.iter().copied().map(i32::from_ne_bytes);
        (values.len() == space.classes().len() && !values.is_empty()).then(|| {
            values.iter_mut().zip(given()).for_each(|(value, given)| *value = given as Self);
            check_classes(given().map(i128::from), space)
        })
    }
}

impl Element for u8 {
    #[inline]
    fn write_all(values: &[Self], space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        let fits = matches!(space, Space::Image { .. }) && values.len() == space.bytes();
        ensure!(fits, "{} bytes do not fit {space}", values.len());
        bytes.extend_from_slice(values);
        Ok(())
    }

    fn read_all(_: &mut [Self], _: &Space, _: &[u8]) -> Option<Result<(), String>> {
        None
    }
}

/// Fills `point`, whose elements `view` gives.
#[inline]
fn filled<P, E: Element>(
    mut point: P,
    view: impl FnOnce(&mut P) -> &mut [E],
    space: &Space,
    bytes: &[u8],
) -> Result<P, String> {
    let read = E::read_all(view(&mut point), space, bytes);
    read.unwrap_or_else(|| Err(sealed::cannot_hold::<P>(space))).map(|()| point)
}

impl Sealed for usize {
    #[inline]
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        Self::write_all(&[*self], space, bytes)
    }

    #[inline]
    fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
        filled(0, std::slice::from_mut, space, bytes)
    }
}

impl<E: Element, const N: usize> Sealed for [E; N] {
    #[inline(always)]
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        E::write_all(self, space, bytes)
    }

    #[inline]
    fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
        filled([E::default(); N], |point| point, space, bytes)
    }
}

impl<E: Element> Sealed for Vec<E> {
    fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
        E::write_all(self, space, bytes)
    }

    fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
        filled(vec![E::default(); bytes.len() / 4], |point| point, space, bytes)
    }
}

fn next_part<'a, P: Point>(
    space: &Space,
    parts: &mut impl Iterator<Item = (&'a str, &'a Space, &'a [u8])>,
) -> Result<P, String> {
    let (name, part, bytes) =
        parts.next().ok_or_else(|| format!("the tuple is longer than {space}"))?;
    within(name, P::read(part, bytes))
}

/// Implements [`Point`] for the tuple of these types, and then for each shorter tuple.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        #[allow(non_snake_case, reason = "each value is named after its type")]
        impl<$first: Point, $($rest: Point),*> Sealed for ($first, $($rest),*) {
            fn write(&self, space: &Space, bytes: &mut Vec<u8>) -> Result<(), String> {
                let ($first, $($rest),*) = self;
                let writers: &[&dyn Fn(&Space, &mut Vec<u8>) -> Result<(), String>] =
                    &[&|part, bytes| $first.write(part, bytes), $(&|part, bytes| $rest.write(part, bytes)),*];
                ensure!(space.parts().count() == writers.len(), "a tuple of {} does not fit {space}", writers.len());
                let mut parts = space.parts().zip(writers);
                parts.try_for_each(|((name, part), write)| within(name, write(part, bytes)))
            }

            fn read(space: &Space, bytes: &[u8]) -> Result<Self, String> {
                let mut parts = space.split(bytes);
                let point = (next_part::<$first>(space, &mut parts)?, $(next_part::<$rest>(space, &mut parts)?),*);
                parts.next().map_or(Ok(point), |_| Err(sealed::cannot_hold::<Self>(space)))
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H);
