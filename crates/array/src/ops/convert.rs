//! Arrays from and to other containers and types.

use keyfold_backend::{Buffer, Complex, DType, Element, Elementwise, TensorData, bf16, f16};

use crate::Array;
use crate::operand::{check_fits, integer_range};
use crate::primitives::bind;
use crate::types::{Type, check_size};

mod sealed {
    pub trait Sealed {
        type Element: super::Element;
        const DEFAULT_TYPE: super::DType;

        /// Appends the lengths of `sample`. Without a sample, it appends the lengths that the type
        /// fixes.
        fn measure(sample: Option<&Self>, shape: &mut Vec<usize>);

        /// Appends the elements, and returns whether they are of `shape`.
        fn flatten(&self, shape: &[usize], elements: &mut Vec<Self::Element>) -> bool;
    }
}

use sealed::Sealed;

/// What `Array::from` takes: a scalar, or arrays, slices and vectors of scalars, nested to any
/// depth.
///
/// Rust reads a float literal as `f64`, so `f64` gives the default `f32` here, and `usize` gives
/// `i32`. [`Array::from_nested_as`] and [`Array::from_slice`] keep all 64 bits.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(Array::from([[1.0, 2.0], [3.0, 4.0]]).dtype(), DType::F32);
/// assert_eq!(Array::from(vec![[1u8, 2, 3]]).shape(), [1, 3]);
/// ```
pub trait Nested: Sealed {}

impl<N: Sealed> Nested for N {}

macro_rules! scalars {
    ($($scalar:ty, $element:ty, $default:ident);*) => {$(
        impl Sealed for $scalar {
            type Element = $element;
            const DEFAULT_TYPE: DType = DType::$default;

            fn measure(_: Option<&Self>, _: &mut Vec<usize>) {}

            #[inline]
            fn flatten(&self, _: &[usize], elements: &mut Vec<$element>) -> bool {
                elements.push(*self as $element);
                true
            }
        }
    )*};
}

scalars!(
    bool, bool, Bool; u8, u8, U8; u16, u16, U16; u32, u32, U32; u64, u64, U64; usize, u64, I32;
    i8, i8, I8; i16, i16, I16; i32, i32, I32; i64, i64, I64;
    f16, f16, F16; bf16, bf16, BF16; f32, f32, F32; f64, f64, F32;
    Complex<f32>, Complex<f32>, Complex64; Complex<f64>, Complex<f64>, Complex64
);

macro_rules! sequences {
    ($([$($generics:tt)*] $sequence:ty, $known_len:expr;)*) => {$(
        impl<$($generics)*> Sealed for $sequence {
            type Element = N::Element;
            const DEFAULT_TYPE: DType = N::DEFAULT_TYPE;

            fn measure(sample: Option<&Self>, shape: &mut Vec<usize>) {
                shape.push(sample.map_or($known_len, |sample| sample.len()));
                N::measure(sample.and_then(|sample| sample.first()), shape);
            }

            fn flatten(&self, shape: &[usize], elements: &mut Vec<N::Element>) -> bool {
                self.len() == shape[0] && self.iter().all(|item| item.flatten(&shape[1..], elements))
            }
        }
    )*};
}

sequences! {
    [N: Sealed, const LEN: usize] [N; LEN], LEN;
    [N: Sealed, const LEN: usize] &[N; LEN], LEN;
    [N: Sealed] Vec<N>, 0;
    [N: Sealed] &Vec<N>, 0;
    [N: Sealed] &[N], 0;
}

impl<N: Nested> From<N> for Array {
    #[track_caller]
    fn from(nested: N) -> Self {
        Self::from_nested_as(nested, N::DEFAULT_TYPE)
    }
}

impl Array {
    /// Like `Array::from`, with elements of `dtype`. Panics if the rows differ in length or an
    /// integer does not fit.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from_nested_as([0.1, 0.2], DType::F64).to_vec::<f64>(), [0.1, 0.2]);
    /// ```
    #[track_caller]
    pub fn from_nested_as<N: Nested>(nested: N, dtype: DType) -> Self {
        let mut shape = Vec::new();
        let mut elements = Vec::new();
        N::measure(Some(&nested), &mut shape);
        assert!(
            nested.flatten(&shape, &mut elements),
            "array: the rows differ in length; the first ones have shape {shape:?}"
        );
        if dtype == N::Element::DTYPE {
            return Self::from_slice(&elements, shape);
        }
        for element in &elements {
            check_fits("array", element.to_scalar(), dtype);
        }
        let values = Buffer::from_fn(dtype, elements.len(), |at| elements[at].to_scalar());
        Self::typed(Type::new(dtype, &shape), values)
    }

    /// A copy of row-major `elements`, of their own type.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from_slice(&[1, 2, 3, 4], [2, 2]), Array::from([[1, 2], [3, 4]]));
    /// ```
    #[inline]
    #[track_caller]
    pub fn from_slice<T: Element>(elements: &[T], shape: impl AsRef<[usize]>) -> Self {
        Self::from_bytes(bytemuck::cast_slice(elements), shape, T::DTYPE)
    }

    /// A copy of row-major elements of `dtype`, in this machine's byte order.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([1.5, 2.5]);
    /// assert_eq!(Array::from_bytes(x.as_bytes(), x.shape(), x.dtype()), x);
    /// ```
    #[inline]
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        let ty = Type::new(dtype, shape.as_ref());
        check_size(&"array", &ty);
        assert!(
            bytes.len() == ty.size() * dtype.size(),
            "array: {ty} has {} elements, but there is data for {}",
            ty.size(),
            bytes.len() as f64 / dtype.size() as f64
        );
        Self::typed(ty, Buffer::from_bytes(dtype, bytes))
    }

    /// An array whose bytes `fill` writes, in the layout of [`Self::from_bytes`]. The bytes start
    /// as zeros.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from_fill([2], DType::Bool, |bytes| bytes[1] = 7), Array::from([false, true]));
    /// ```
    #[track_caller]
    pub fn from_fill(
        shape: impl AsRef<[usize]>,
        dtype: DType,
        fill: impl FnOnce(&mut [u8]),
    ) -> Self {
        let ty = Type::new(dtype, shape.as_ref());
        check_size(&"array", &ty);
        let values = Buffer::from_fill(dtype, ty.size(), fill);
        Self::typed(ty, values)
    }

    /// The elements in row-major order, without a copy. `T` must be their type.
    #[inline]
    #[track_caller]
    pub fn as_slice<T: Element>(&self) -> &[T] {
        assert!(self.dtype() == T::DTYPE, "as_slice: the array is {}, not {}", self.ty, T::DTYPE);
        self.values("as_slice").as_slice()
    }

    /// The elements' bytes, in row-major order and this machine's byte order.
    #[inline]
    #[track_caller]
    pub fn as_bytes(&self) -> &[u8] {
        self.values("as_bytes").bytes()
    }

    /// The elements in row-major order. `T` must be their type, or one that it promotes to.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let values: Vec<f32> = Array::from([[1.0], [2.0]]).to_vec();
    /// assert_eq!(values, [1.0, 2.0]);
    /// assert_eq!(Array::from([3]).item::<i64>(), 3);
    /// ```
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        let values = self.values_for::<T>("to_vec");
        match self.dtype() == T::DTYPE {
            true => values.as_slice().to_vec(),
            false => {
                (0..self.size()).map(|at| T::from_scalar(values.get_as(self.dtype(), at))).collect()
            }
        }
    }

    /// The array's only element. `T` must be as for [`Self::to_vec`].
    #[track_caller]
    pub fn item<T: Element>(&self) -> T {
        assert!(self.size() == 1, "item: {} has {} elements, not one", self.ty, self.size());
        T::from_scalar(self.values_for::<T>("item").get_as(self.dtype(), 0))
    }

    /// A copy as an array of the `ndarray` crate. `T` must be as for [`Self::to_vec`].
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(Array::from(x.to_ndarray::<i32>().t()), x.transpose());
    /// ```
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> ndarray::ArrayD<T> {
        ndarray::ArrayD::from_shape_vec(self.shape(), self.to_vec()).expect("the sizes agree")
    }

    #[track_caller]
    fn values_for<T: Element>(&self, operation: &str) -> &Buffer {
        let loses_sign = self.dtype().is_unsigned()
            && T::DTYPE.is_integer()
            && T::DTYPE.size() == self.dtype().size();
        assert!(
            self.dtype() == T::DTYPE || (self.dtype().promote(T::DTYPE) == T::DTYPE && !loses_sign),
            "{operation}: {} does not fit {}; convert with `astype` first",
            self.ty,
            T::DTYPE
        );
        self.values(operation)
    }

    /// Converts to `dtype` as Rust's `as` does: floats truncate and saturate, NaN gives 0, and
    /// integers wrap. A complex number gives its real part.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([65536, -1]).astype(DType::I8), Array::from([0i8, -1]));
    /// assert_eq!(Array::from([65536, -1]).saturate_cast(DType::I8), Array::from([127i8, -1]));
    /// ```
    #[track_caller]
    pub fn astype(&self, dtype: DType) -> Self {
        if dtype == self.dtype() {
            self.clone()
        } else {
            bind(Elementwise::Cast(dtype), [self.clone()])
        }
    }

    /// Like [`Self::astype`], but a value out of range becomes the nearest finite value of `dtype`.
    #[track_caller]
    pub fn saturate_cast(&self, dtype: DType) -> Self {
        let own = self.dtype();
        if own.is_integer() && dtype.is_integer() && own != dtype {
            let ours = integer_range(own);
            let theirs = integer_range(dtype);
            return self
                .clip(ours.0.max(theirs.0) as i64, ours.1.min(theirs.1) as u64)
                .astype(dtype);
        }
        let largest = match dtype {
            _ if own == dtype => return self.clone(),
            DType::F16 => f16::MAX.to_f64(),
            DType::BF16 => bf16::MAX.to_f64(),
            DType::F32 if own == DType::F64 => f32::MAX.into(),
            _ => return self.astype(dtype),
        };
        self.astype(dtype).clip(-largest, largest)
    }
}

impl<S: ndarray::Data<Elem: Element>, D: ndarray::Dimension> From<ndarray::ArrayBase<S, D>>
    for Array
{
    /// A copy, of the elements' own type.
    #[track_caller]
    fn from(array: ndarray::ArrayBase<S, D>) -> Self {
        Self::from_slice(&array.iter().copied().collect::<Vec<_>>(), array.shape())
    }
}

impl From<TensorData> for Array {
    /// A copy, of the data's own type. Panics if the data is quantised.
    #[track_caller]
    fn from(data: TensorData) -> Self {
        let Some((values, shape)) = keyfold_backend::from_tensor_data(&data) else {
            panic!("array: Burn's quantised tensors do not convert; dequantise it first")
        };
        check_size(&"array", &Type::new(values.dtype(), &shape));
        Self::from_buffer(values, &shape)
    }
}

impl From<&Array> for TensorData {
    /// A copy, for `Tensor::from_data` on any Burn backend. Panics if the array is complex.
    #[track_caller]
    fn from(array: &Array) -> Self {
        assert!(!array.dtype().is_complex(), "TensorData::from: Burn has no {}", array.dtype());
        keyfold_backend::to_tensor_data(array.values("TensorData::from"), array.shape())
    }
}

impl From<Array> for TensorData {
    #[track_caller]
    fn from(array: Array) -> Self {
        Self::from(&array)
    }
}
