//! The forms in which records go into and come out of a buffer.

use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use keyfold_array::{Array, DType, Element, Tree, bf16, f16, tree};

use self::sealed::{Data, Form, Room, Source, Sources, Target, Targets};

pub(super) mod sealed {
    use keyfold_array::DType;

    /// One field's elements, for one record or several.
    #[derive(Clone, Copy, Debug)]
    pub struct Data<'a> {
        pub dtype: DType,
        pub bytes: &'a [u8],
        pub form: Form<'a>,
    }

    #[derive(Clone, Copy, Debug)]
    pub enum Form<'a> {
        Scalar,
        Flat,
        Shaped(&'a [usize]),
    }

    /// Memory for one field of a batch. Not every byte is a `bool`, so those stay typed.
    #[derive(Debug)]
    pub enum Room<'a> {
        Bytes(DType, &'a mut [u8]),
        Bools(&'a mut [bool]),
    }

    pub trait Source {
        fn data(&self) -> Data<'_>;
    }

    pub trait Target {
        fn room(&mut self) -> Room<'_>;
    }

    pub trait Sources<R> {
        fn visit(&self, visit: impl FnMut(Data));

        /// Whether the fields match the fields of `example`, as far as can be told.
        fn is_like(&self, _example: &R) -> bool {
            true
        }
    }

    pub trait Targets<R> {
        fn visit(&mut self, visit: impl FnMut(Room));
    }
}

/// One field's values: an [`Array`], a scalar, or a slice, array or vector in row-major order.
///
/// The type must be the field's own, except that a lone `f64` suits `f32` and a `usize` suits
/// `i32`.
pub trait Field: Source {}

impl<F: Source + ?Sized> Field for F {}

/// Room for one field of a batch: a mutable slice, array or vector of the field's type.
pub trait FieldMut: Target {}

impl<F: Target + ?Sized> FieldMut for F {}

/// What a buffer of `R` can add: `&R`, a [`Transition`](super::Transition) or a tuple of
/// [`Field`]s, or a slice of [`RawField`]s. A tuple or a slice has the record's fields in order.
pub trait Fields<R>: Sources<R> {}

impl<R, F: Sources<R>> Fields<R> for F {}

/// What a buffer of `R` can sample into: a [`Transition`](super::Transition) of [`FieldMut`]s, or a
/// tuple with a [`FieldMut`] for each of the record's fields, in order.
pub trait FieldsMut<R>: Targets<R> {}

impl<R, F: Targets<R>> FieldsMut<R> for F {}

/// A [`Field`] whose type is known only at run time, borrowed as [`Array::from_bytes`] takes it.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, replay::*};
/// let mut buffer = ReplayConfig::new(9).build(&vec![Array::zeros_as([2], DType::U8)])?;
/// buffer.add(&[RawField::new(&[7, 8], &[2], DType::U8)][..])?;
/// # Ok::<(), ReplayError>(())
/// ```
#[derive(Clone, Copy)]
pub struct RawField<'a>(Data<'a>);

impl std::fmt::Debug for RawField<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RawField").field("dtype", &self.0.dtype).finish_non_exhaustive()
    }
}

impl<'a> RawField<'a> {
    /// Panics unless there are as many `bytes` as the shape and the type take.
    #[inline]
    #[track_caller]
    pub fn new(bytes: &'a [u8], shape: &'a [usize], dtype: DType) -> Self {
        let size = shape.iter().try_fold(dtype.size(), |size, &len| size.checked_mul(len));
        assert!(
            size == Some(bytes.len()),
            "RawField: {} bytes are no {dtype}{shape:?}",
            bytes.len()
        );
        Self(Data { dtype, bytes, form: Form::Shaped(shape) })
    }
}

impl Source for RawField<'_> {
    #[inline]
    fn data(&self) -> Data<'_> {
        self.0
    }
}

impl<R> Sources<R> for &[RawField<'_>] {
    #[inline]
    fn visit(&self, visit: impl FnMut(Data)) {
        self.iter().map(|field| field.0).for_each(visit);
    }
}

impl Source for Array {
    #[inline]
    fn data(&self) -> Data<'_> {
        Data { dtype: self.dtype(), bytes: self.as_bytes(), form: Form::Shaped(self.shape()) }
    }
}

impl<T: Element> Source for [T] {
    #[inline]
    fn data(&self) -> Data<'_> {
        Data { dtype: T::DTYPE, bytes: cast_slice(self), form: Form::Flat }
    }
}

impl Source for usize {
    #[inline]
    fn data(&self) -> Data<'_> {
        let dtype = if size_of::<usize>() == 8 { DType::U64 } else { DType::U32 };
        Data { dtype, bytes: bytes_of(self), form: Form::Scalar }
    }
}

impl Target for [bool] {
    fn room(&mut self) -> Room<'_> {
        Room::Bools(self)
    }
}

macro_rules! elements {
    ($($element:ty),*; $($number:ty),*) => {
        $(impl Source for $element {
            #[inline]
            fn data(&self) -> Data<'_> {
                Data { dtype: Self::DTYPE, bytes: bytes_of(self), form: Form::Scalar }
            }
        })*

        $(impl Target for [$number] {
            fn room(&mut self) -> Room<'_> {
                Room::Bytes(<$number>::DTYPE, cast_slice_mut(self))
            }
        })*
    };
    ($($number:ty),*) => {
        elements!(bool, $($number),*; $($number),*);
    };
}

elements!(u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64);

macro_rules! containers {
    ($([$($generics:tt)*] $container:ty),*) => {$(
        impl<$($generics)*> Source for $container where [T]: Source {
            #[inline]
            fn data(&self) -> Data<'_> {
                self[..].data()
            }
        }

        impl<$($generics)*> Target for $container where [T]: Target {
            fn room(&mut self) -> Room<'_> {
                self[..].room()
            }
        }
    )*};
}

containers!([T] Vec<T>, [T, const N: usize] [T; N]);

impl<F: Source + ?Sized> Source for &F {
    #[inline]
    fn data(&self) -> Data<'_> {
        F::data(self)
    }
}

impl<F: Target + ?Sized> Target for &mut F {
    fn room(&mut self) -> Room<'_> {
        F::room(self)
    }
}

impl<R: Tree> Sources<R> for &R {
    #[inline]
    fn visit(&self, mut visit: impl FnMut(Data)) {
        tree::for_each(*self, |leaf| visit(leaf.data()));
    }

    fn is_like(&self, example: &R) -> bool {
        R::same_structure(self, example)
    }
}

/// Implements both directions for the tuple of these types, and then for each shorter tuple.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        #[allow(non_snake_case, reason = "each value is named after its type")]
        impl<R, $first: Field, $($rest: Field),*> Sources<R> for ($first, $($rest),*) {
            #[inline(always)]
            fn visit(&self, mut visit: impl FnMut(Data)) {
                let ($first, $($rest),*) = self;
                visit($first.data());
                $(visit($rest.data());)*
            }
        }

        #[allow(non_snake_case, reason = "each value is named after its type")]
        impl<R, $first: FieldMut, $($rest: FieldMut),*> Targets<R> for ($first, $($rest),*) {
            fn visit(&mut self, mut visit: impl FnMut(Room)) {
                let ($first, $($rest),*) = self;
                visit($first.room());
                $(visit($rest.room());)*
            }
        }

        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
