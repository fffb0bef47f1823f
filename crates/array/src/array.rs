use std::sync::Arc;

use keyfold_backend::{Buffer, DType, Device, with_element};
use smallvec::SmallVec;

use crate::device::default_device;
use crate::mirror::Mirror;
use crate::types::Type;

/// An immutable array of any shape and [`DType`]. A clone is cheap, since it shares the memory.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = Array::from([[1.0, 2.0], [3.0, 4.0]]);
/// let y = x.at(s![0, 0]).set(10.0);
/// assert_eq!((&x + &y).sum_axis(1), Array::from([15.0, 14.0]));
/// assert_eq!(x.get(s![0, 0]).item::<f32>(), 1.0);
/// ```
///
/// An element cannot be assigned to:
///
/// ```compile_fail,E0608
/// # use keyfold_array::prelude::*;
/// let mut x = Array::arange(10);
/// x[0] = 10;
/// ```
///
/// Inside a transformation such as [`jit`](crate::jit), an array is *traced*: it has a shape and a
/// type, but no values to read. `==` compares shapes, types and all values; [`Array::equal`]
/// compares element by element.
#[derive(Clone)]
#[must_use = "arrays are immutable, so an operation's only effect is its result"]
pub struct Array {
    pub(crate) ty: Type,
    pub(crate) device: Device,
    pub(crate) data: Data,
}

#[derive(Clone)]
pub(crate) enum Data {
    /// The elements on the host, in row-major order.
    Values(Buffer),
    /// The elements of an array on a GPU, or of a row of a stack. A very small array on a GPU stays
    /// `Values`, and is sent with each call that reads it.
    Mirrored(Arc<Mirror>),
    Traced(Tracer),
}

/// The results of an operation. Most operations have one, which stays off the heap.
pub(crate) type Results = SmallVec<[Array; 1]>;

/// A variable of one trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tracer {
    pub trace: u64,
    pub var: usize,
}

/// An array of up to this many bytes is written into a graph that captures it, and never mirrored.
pub(crate) const LITERAL_BYTES: usize = 32;

impl Array {
    #[inline]
    pub(crate) fn from_buffer(values: Buffer, shape: &[usize]) -> Self {
        Self::typed(Type::new(values.dtype(), shape), values)
    }

    /// An array of `ty`. A buffer alone could not say that its values are complex.
    #[inline]
    pub(crate) fn typed(ty: Type, values: Buffer) -> Self {
        Self::placed(ty, values, default_device())
    }

    #[inline]
    pub(crate) fn placed(ty: Type, values: Buffer, device: Device) -> Self {
        debug_assert_eq!(ty.size() * ty.dtype.size(), values.bytes().len());
        let is_plain = device.is_cpu() || values.bytes().len() <= LITERAL_BYTES;
        Self {
            ty,
            device,
            data: if is_plain {
                Data::Values(values)
            } else {
                Data::Mirrored(Mirror::of_host(values))
            },
        }
    }

    /// The length of each axis.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::zeros([2, 3]);
    /// assert_eq!((x.shape(), x.ndim(), x.size(), x.dtype()), (&[2, 3][..], 2, 6, DType::F32));
    /// ```
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The number of axes.
    #[inline]
    pub fn ndim(&self) -> usize {
        self.ty.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.ty.size()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The device that holds the array.
    #[inline]
    pub fn device(&self) -> Device {
        self.device
    }

    /// Waits until the array has been computed. On the CPU it returns at once.
    pub fn block_until_ready(&self) -> &Self {
        if let Some(tensor) = self.mirror().and_then(|mirror| mirror.device.get()) {
            tensor.wait();
        }
        self
    }

    /// Whether the array stands for values that a transformation will supply, and so cannot be
    /// read.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert!(jit(|x: Array| Array::from(x.is_traced()))(Array::from(1)).item::<bool>());
    /// ```
    #[inline]
    pub fn is_traced(&self) -> bool {
        matches!(self.data, Data::Traced(_))
    }

    pub(crate) fn mirror(&self) -> Option<&Mirror> {
        if let Data::Mirrored(mirror) = &self.data { Some(mirror) } else { None }
    }

    /// Whether reading the array would wait for a GPU.
    #[inline]
    pub(crate) fn is_remote(&self) -> bool {
        self.mirror().is_some_and(|mirror| mirror.host.get().is_none())
    }

    /// The values, unless the array is traced. They may have to come from a GPU.
    #[inline]
    pub(crate) fn buffer(&self) -> Option<&Buffer> {
        match &self.data {
            Data::Values(values) => Some(values),
            Data::Mirrored(mirror) => Some(mirror.values()),
            Data::Traced(_) => None,
        }
    }

    /// The values. If the array is traced, it panics with a message that names `operation`.
    #[inline]
    #[track_caller]
    pub(crate) fn values(&self, operation: &str) -> &Buffer {
        match self.buffer() {
            Some(values) => values,
            None => panic!(
                "{operation}: this {} is traced, so it has no values; read an array only after \
                 the transformation has returned it, and branch on one with `cond` or `where_`",
                self.ty
            ),
        }
    }
}

impl PartialEq for Array {
    #[track_caller]
    fn eq(&self, other: &Self) -> bool {
        let left = self.values("==");
        let right = other.values("==");
        self.ty == other.ty
            && with_element!(left.dtype(), T => left.as_slice::<T>() == right.as_slice::<T>())
    }
}
