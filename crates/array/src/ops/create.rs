//! Constructors: constants, ranges and identity matrices.

use keyfold_backend::{Buffer, DType, Scalar};

use crate::dispatch::{device_for_a_plan, return_from_one_plan};
use crate::operand::{Strength, check_fits, result_type};
use crate::primitives::{Iota, bind};
use crate::types::{Type, check_size};
use crate::{Array, Operand, default_device, where_, with_default_device};

impl Array {
    /// `f32` zeros.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::zeros([2]), Array::from([0.0, 0.0]));
    /// assert_eq!(Array::zeros_as([2], DType::U8), Array::from([0u8, 0]));
    /// assert_eq!(Array::from([7, 8]).zeros_like(), Array::from([0, 0]));
    /// ```
    #[track_caller]
    pub fn zeros(shape: impl AsRef<[usize]>) -> Self {
        Self::zeros_as(shape, DType::F32)
    }

    /// Zeros of `dtype`.
    #[track_caller]
    pub fn zeros_as(shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        if device_for_a_plan(&[] as &[Self]).is_some() {
            return Self::from_fill(shape, dtype, |_| ());
        }
        Self::full_as(shape, 0, dtype)
    }

    /// Zeros of this array's shape, type and device.
    pub fn zeros_like(&self) -> Self {
        self.full_like(0)
    }

    /// `f32` ones.
    #[track_caller]
    pub fn ones(shape: impl AsRef<[usize]>) -> Self {
        Self::ones_as(shape, DType::F32)
    }

    /// Ones of `dtype`.
    #[track_caller]
    pub fn ones_as(shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        Self::full_as(shape, 1, dtype)
    }

    /// Ones of this array's shape, type and device.
    pub fn ones_like(&self) -> Self {
        self.full_like(1)
    }

    /// The same as [`Self::zeros`], as in JAX: an immutable array cannot be filled in later.
    #[track_caller]
    pub fn empty(shape: impl AsRef<[usize]>) -> Self {
        Self::zeros(shape)
    }

    /// The same as [`Self::zeros_like`].
    pub fn empty_like(&self) -> Self {
        self.zeros_like()
    }

    /// `value` broadcast to `shape`. A scalar gives `bool`, `i32` or `f32`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::full([2], 7), Array::from([7, 7]));
    /// assert_eq!(Array::full_as([1], 0.1, DType::F64).item::<f64>(), 0.1);
    /// ```
    #[track_caller]
    pub fn full(shape: impl AsRef<[usize]>, value: impl Into<Operand>) -> Self {
        let value = [value.into()];
        let dtype = result_type(&value);
        let [value] = value;
        Self::full_as(shape, value, dtype)
    }

    /// `value` converted to `dtype` and broadcast to `shape`.
    #[track_caller]
    pub fn full_as(shape: impl AsRef<[usize]>, value: impl Into<Operand>, dtype: DType) -> Self {
        value.into().into_array("full", dtype, default_device()).broadcast_to(shape)
    }

    /// `value` in this array's shape, type and device.
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Operand>) -> Self {
        self.scalar_as(value, self.dtype()).broadcast_to(self.shape())
    }

    /// The `f32` identity matrix, `[n, n]`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::eye(2), Array::from([[1.0, 0.0], [0.0, 1.0]]));
    /// assert_eq!(Array::eye_as(1, 3, 1, DType::I32), Array::from([[0, 1, 0]]));
    /// ```
    #[track_caller]
    pub fn eye(n: usize) -> Self {
        Self::eye_as(n, n, 0, DType::F32)
    }

    /// `[rows, columns]` with ones on the diagonal that is `offset` above the main diagonal.
    #[track_caller]
    pub fn eye_as(rows: usize, columns: usize, offset: i32, dtype: DType) -> Self {
        check_size(&"eye", &Type::new(dtype, &[rows, columns]));
        let [rows, columns] = [rows, columns].map(|len| bind(Iota { len }, []));
        (columns - rows.expand_dims(1)).equal(offset).astype(dtype)
    }

    /// 0, 1, ... up to but not including `stop`: `i32` for an integer and `f32` for a float.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::arange(3), Array::from([0, 1, 2]));
    /// assert_eq!(Array::arange_by(1, 0, -0.5), Array::from([1.0, 0.5]));
    /// ```
    #[track_caller]
    pub fn arange(stop: impl Into<Operand>) -> Self {
        Self::arange_by(0, stop, 1)
    }

    /// From `start` in steps of `step`, up to but not including `stop`. All are scalars.
    #[track_caller]
    pub fn arange_by(
        start: impl Into<Operand>,
        stop: impl Into<Operand>,
        step: impl Into<Operand>,
    ) -> Self {
        let bounds = [start.into(), stop.into(), step.into()];
        let dtype = result_type(&bounds);
        let [start, stop, step] = bounds;
        Self::arange_as(start, stop, step, dtype)
    }

    /// Like [`Self::arange_by`], of `dtype`.
    #[track_caller]
    pub fn arange_as(
        start: impl Into<Operand>,
        stop: impl Into<Operand>,
        step: impl Into<Operand>,
        dtype: DType,
    ) -> Self {
        let bounds =
            [known_scalar(start.into()), known_scalar(stop.into()), known_scalar(step.into())];
        let [start, stop, step] = bounds.map(<f64 as crate::Element>::from_scalar);
        let count = ((stop - start) / step).ceil();
        assert!(
            count.is_finite(),
            "arange: there is no end from {start} to {stop} in steps of {step}"
        );
        let integers = bounds.map(|bound| Operand(Strength::Weak(bound)).integer());
        let [Some(start), Some(stop), Some(step)] = integers else {
            return tabulate("arange", count as usize, dtype, |at| {
                Scalar::Float(start + at as f64 * step)
            });
        };
        let count =
            ((stop - start + step - step.signum()) / step).clamp(0, i64::MAX.into()) as usize;
        let value = |at: usize| match start + at as i128 * step {
            value @ ..0 => Scalar::Signed(value as i64),
            value => Scalar::Unsigned(value as u64),
        };
        if count > 0 {
            check_fits("arange", value(0), dtype);
            check_fits("arange", value(count - 1), dtype);
        }
        if let (Ok(start), Ok(step), Ok(_)) =
            (i64::try_from(start), i64::try_from(step), i64::try_from(stop))
        {
            // The narrower arithmetic is several times as fast.
            let value =
                |at: usize| Scalar::Signed(start.wrapping_add(step.wrapping_mul(at as i64)));
            return tabulate("arange", count, dtype, value);
        }
        tabulate("arange", count, dtype, value)
    }

    /// `count` evenly spaced `f32` values from `start` to `stop`, both included.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::linspace(0.0, 1.0, 3), Array::from([0.0, 0.5, 1.0]));
    /// assert_eq!(Array::linspace_as(0.0, 1.0, 2, false, DType::F32), Array::from([0.0, 0.5]));
    /// ```
    #[track_caller]
    pub fn linspace(start: f64, stop: f64, count: usize) -> Self {
        Self::linspace_as(start, stop, count, true, DType::F32)
    }

    /// Like [`Self::linspace`], of `dtype`, and one step short of `stop` unless `endpoint`.
    #[track_caller]
    pub fn linspace_as(start: f64, stop: f64, count: usize, endpoint: bool, dtype: DType) -> Self {
        let steps = count.saturating_sub(endpoint.into()).max(1);
        // Positions fit an `i32`, which converts to a float with vectors.
        let value = |at: usize| {
            let between = start + f64::from(at as i32) * (stop - start) / steps as f64;
            if at == steps { stop } else { between }
        };
        match dtype.is_inexact() {
            true => tabulate("linspace", count, dtype, |at| Scalar::Float(value(at))),
            false => tabulate("linspace", count, dtype, |at| Scalar::Float(value(at).floor())),
        }
    }

    /// One-hot `f32` vectors, `[..., classes]`, for class indices of `[...]`. An index out of range
    /// gives zeros.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([1, 5]).one_hot(2), Array::from([[0.0, 1.0], [0.0, 0.0]]));
    /// ```
    #[track_caller]
    pub fn one_hot(&self, classes: usize) -> Self {
        return_from_one_plan!(Self::one_hot, [self], classes);
        where_(self.expand_dims(-1).equal(self.iota(classes)), 1.0, 0.0)
    }

    /// `value` as `dtype`, on this array's device.
    #[track_caller]
    pub(crate) fn scalar_as(&self, value: impl Into<Operand>, dtype: DType) -> Self {
        value.into().into_array("full", dtype, self.device)
    }

    /// `0..len`, on this array's device.
    pub(crate) fn iota(&self, len: usize) -> Self {
        with_default_device(self.device, || bind(Iota { len }, []))
    }

    /// Each element's position along `axis`, in a shape that broadcasts to this array's.
    pub(crate) fn positions(&self, axis: usize) -> Self {
        let mut shape = vec![1; self.ndim()];
        shape[axis] = self.shape()[axis];
        self.iota(shape[axis]).reshape(shape)
    }
}

#[track_caller]
fn known_scalar(bound: Operand) -> Scalar {
    match bound.0 {
        Strength::Weak(value) => value,
        Strength::Strong(array) => {
            assert!(
                array.ndim() == 0 && !array.dtype().is_complex(),
                "arange: a bound must be a real scalar, not {}",
                array.ty
            );
            array.values("arange").get(0)
        }
    }
}

#[track_caller]
fn tabulate(operation: &str, count: usize, dtype: DType, value: impl Fn(usize) -> Scalar) -> Array {
    check_size(&operation, &Type::new(dtype, &[count]));
    Array::typed(Type::new(dtype, &[count]), Buffer::from_fn(dtype, count, value))
}
