//! Reductions, and the functions that normalise along an axis.

use keyfold_backend::{DType, Reduction};

use crate::axes::{around, resolve_axis};
use crate::dispatch::{compiled, return_from_one_plan};
use crate::operand::inexact;
use crate::primitives::{ArgReduce, Cumsum, Reduce, Standardize, bind};
use crate::types::Shape;
use crate::{Array, Axes, Length, keepdims, scan, stop_gradient, where_};

/// The axes of a reduction, checked and in rising order.
struct Along {
    axes: Shape,
    /// How many elements go into each result.
    count: usize,
    result_shape: Shape,
}

impl Along {
    #[track_caller]
    fn new(operation: &str, axes: impl Into<Axes>, shape: &[usize]) -> Self {
        let given = axes.into();
        let mut axes = given.resolve(operation, shape.len(), shape);
        axes.sort_unstable();
        let kept = |(axis, &len): (usize, &usize)| match axes.contains(&axis) {
            true => given.keepdims.then_some(1),
            false => Some(len),
        };
        let result_shape = shape.iter().enumerate().filter_map(kept).collect();
        Self { count: axes.iter().map(|&axis| shape[axis]).product(), axes, result_shape }
    }

    #[track_caller]
    fn nonempty(operation: &str, axes: impl Into<Axes>, shape: &[usize]) -> Self {
        let along = Self::new(operation, axes, shape);
        assert!(
            along.count > 0,
            "{operation}: there are no elements along axes {:?} of {shape:?}",
            along.axes
        );
        along
    }

    fn keeping(&self) -> Axes {
        keepdims(&self.axes[..])
    }

    /// `array` with the reduced axes merged into one, and the position of the merged axis.
    fn merged(&self, array: &Array) -> (Array, usize) {
        let shape = array.shape();
        let count = self.axes.len();
        let first = self.axes.first().copied().unwrap_or(0);
        if count == 0 || self.axes[count - 1] == first + count - 1 {
            return (
                array.reshape([&shape[..first], &[self.count], &shape[first + count..]].concat()),
                first,
            );
        }
        let others = (0..shape.len()).filter(|axis| !self.axes.contains(axis));
        let moved = array.permute_dims(others.chain(self.axes.iter().copied()).collect::<Vec<_>>());
        (moved.reshape(&around(moved.shape(), shape.len() - count..shape.len())[..2]), 1)
    }

    #[track_caller]
    fn reduce(&self, op: Reduction, array: &Array) -> Array {
        if self.count == 1 {
            return array.reshape(&self.result_shape);
        }
        let (merged, axis) = self.merged(array);
        bind(Reduce { op, axis, lanes: None }, [merged]).reshape(&self.result_shape)
    }
}

macro_rules! over_all_axes {
    ($($name:ident $with_axes:ident $input:literal $output:literal;)*) => {$(
        #[doc = concat!("[`Self::", stringify!($with_axes), "`] over all elements, which gives a scalar.")]
        ///
        /// ```
        /// # use keyfold_array::prelude::*;
        #[doc = concat!("assert_eq!(Array::from(", $input, ").", stringify!($name), "(), Array::from(", $output, "));")]
        /// ```
        #[track_caller]
        pub fn $name(&self) -> Self {
            self.$with_axes(Axes::all(self.ndim()))
        }
    )*};
}

impl Array {
    over_all_axes! {
        sum sum_axis "[[1, 2], [3, 4]]" "10";
        prod prod_axis "[[1, 2], [3, 4]]" "24";
        mean mean_axis "[[1, 2], [3, 4]]" "2.5";
        max max_axis "[[1, 2], [3, 4]]" "4";
        min min_axis "[[1, 2], [3, 4]]" "1";
        argmax argmax_axis "[[1, 2], [4, 3]]" "2";
        argmin argmin_axis "[[2, 1], [1, 4]]" "1";
        any any_axis "[false, true]" "true";
        all all_axis "[false, true]" "false";
        logsumexp logsumexp_axis "[1000.0, 0.0]" "1000.0";
    }

    /// The sum along `axes`. `bool` and narrow integers are widened to 32 bits.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.sum_axis(0), Array::from([4, 6]));
    /// assert_eq!(x.sum_axis(keepdims(-1)), Array::from([[3], [7]]));
    /// ```
    #[track_caller]
    pub fn sum_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::sum_axis, [self], axes);
        self.accumulate(Reduction::Sum, &Along::new("sum", axes, self.shape()))
    }

    /// The product along `axes`, in the type of a sum.
    #[track_caller]
    pub fn prod_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::prod_axis, [self], axes);
        self.accumulate(Reduction::Prod, &Along::new("prod", axes, self.shape()))
    }

    #[track_caller]
    fn accumulate(&self, op: Reduction, along: &Along) -> Self {
        match self.dtype() {
            dtype if dtype.is_inexact() => along.reduce(op, &self.widened()).astype(dtype),
            dtype if dtype.is_unsigned() => {
                along.reduce(op, &self.astype(dtype.promote(DType::U32)))
            }
            dtype => along.reduce(op, &self.astype(dtype.promote(DType::I32))),
        }
    }

    /// The array as floats of at least 32 bits, since half precision is summed in `f32`.
    #[track_caller]
    pub(crate) fn widened(&self) -> Self {
        self.astype(inexact(self.dtype()).promote(DType::F32))
    }

    /// The mean along `axes`, as a float.
    #[track_caller]
    pub fn mean_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::mean_axis, [self], axes);
        let along = Along::new("mean", axes, self.shape());
        (along.reduce(Reduction::Sum, &self.widened()) / along.count).astype(inexact(self.dtype()))
    }

    /// The variance along `axes`: the sum of the squared differences from the mean, divided by
    /// `n - ddof`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1.0, 3.0], [2.0, 6.0]]);
    /// assert_eq!(x.var_axis(1, 0), Array::from([1.0, 4.0]));
    /// assert_eq!(Array::from([1.0, 3.0, 5.0]).std(1), Array::from(2.0));
    /// ```
    #[track_caller]
    pub fn var_axis(&self, axes: impl Into<Axes>, ddof: usize) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::var_axis, [self], axes, ddof);
        let along = Along::new("var", axes, self.shape());
        let x = self.widened();
        let centred = &x - x.mean_axis(along.keeping());
        let squares = along.reduce(Reduction::Sum, &(&centred * centred.conj()).real());
        let divisor = if along.count > ddof { (along.count - ddof) as f64 } else { f64::NAN };
        (squares / divisor).astype(inexact(self.dtype()).real())
    }

    /// [`Self::var_axis`] over all elements.
    #[track_caller]
    pub fn var(&self, ddof: usize) -> Self {
        self.var_axis(Axes::all(self.ndim()), ddof)
    }

    /// The square root of [`Self::var_axis`].
    #[track_caller]
    pub fn std_axis(&self, axes: impl Into<Axes>, ddof: usize) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::std_axis, [self], axes, ddof);
        self.var_axis(axes, ddof).sqrt()
    }

    /// [`Self::std_axis`] over all elements.
    #[track_caller]
    pub fn std(&self, ddof: usize) -> Self {
        self.std_axis(Axes::all(self.ndim()), ddof)
    }

    /// The greatest element along `axes`, or NaN if any element is NaN. Ties share the gradient.
    #[track_caller]
    pub fn max_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::max_axis, [self], axes);
        Along::nonempty("max", axes, self.shape()).reduce(Reduction::Max, self)
    }

    /// The least element along `axes`, or NaN if any element is NaN. Ties share the gradient.
    #[track_caller]
    pub fn min_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::min_axis, [self], axes);
        Along::nonempty("min", axes, self.shape()).reduce(Reduction::Min, self)
    }

    /// The `i32` position of the first greatest element, or of the first NaN. Several axes count
    /// as one, in row-major order.
    #[track_caller]
    pub fn argmax_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::argmax_axis, [self], axes);
        self.first_position(Reduction::Max, &Along::nonempty("argmax", axes, self.shape()))
    }

    /// Like [`Self::argmax_axis`], for the least element.
    #[track_caller]
    pub fn argmin_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::argmin_axis, [self], axes);
        self.first_position(Reduction::Min, &Along::nonempty("argmin", axes, self.shape()))
    }

    #[track_caller]
    fn first_position(&self, op: Reduction, along: &Along) -> Self {
        let (merged, axis) = along.merged(self);
        bind(ArgReduce(op), [merged.moveaxis(axis, -1)]).reshape(&along.result_shape)
    }

    /// Whether any element along `axes` is not zero.
    #[track_caller]
    pub fn any_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::any_axis, [self], axes);
        Along::new("any", axes, self.shape()).reduce(Reduction::Max, &self.astype(DType::Bool))
    }

    /// Whether no element along `axes` is zero.
    #[track_caller]
    pub fn all_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::all_axis, [self], axes);
        Along::new("all", axes, self.shape()).reduce(Reduction::Min, &self.astype(DType::Bool))
    }

    /// `log(sum(exp(x)))` along `axes`, with no overflow.
    #[track_caller]
    pub fn logsumexp_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::logsumexp_axis, [self], axes);
        let along = Along::new("logsumexp", axes, self.shape());
        let x = self.to_float();
        let peak = x.peak("logsumexp", along.keeping());
        let shift = where_(peak.isfinite(), peak, 0);
        ((x - &shift).exp().sum_axis(along.keeping()).log() + shift).reshape(&along.result_shape)
    }

    /// `exp(x)`, scaled to sum to 1 along `axes`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let logits = Array::from([[1000.0, 1000.0], [0.0, f64::NEG_INFINITY]]);
    /// assert_eq!(logits.softmax(-1), Array::from([[0.5, 0.5], [1.0, 0.0]]));
    /// ```
    #[track_caller]
    pub fn softmax(&self, axes: impl Into<Axes>) -> Self {
        let axes = keepdims(axes);
        return_from_one_plan!(Self::softmax, [self], axes);
        let x = self.to_float();
        let weights = (&x - x.peak("softmax", axes.clone())).exp();
        &weights / weights.sum_axis(axes)
    }

    /// The logarithm of [`Self::softmax`], which stays accurate for tiny probabilities.
    #[track_caller]
    pub fn log_softmax(&self, axes: impl Into<Axes>) -> Self {
        let axes = keepdims(axes);
        return_from_one_plan!(Self::log_softmax, [self], axes);
        let x = self.to_float();
        let shifted = &x - x.peak("log_softmax", axes.clone());
        &shifted - shifted.exp().sum_axis(axes).log()
    }

    /// The maximum as a constant, to subtract before `exp`. It is -inf where there are no elements.
    #[track_caller]
    fn peak(&self, operation: &str, axes: Axes) -> Self {
        Along::new(operation, axes, self.shape()).reduce(Reduction::Max, &stop_gradient(self))
    }

    /// `(x - mean) / sqrt(variance + epsilon)` along the last axis: layer normalisation without its
    /// learnt scale and bias.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([[1.0, 5.0]]).standardize(0.0), Array::from([[-1.0, 1.0]]));
    /// ```
    #[track_caller]
    pub fn standardize(&self, epsilon: f64) -> Self {
        let Some((&width, batch)) = self.shape().split_last() else {
            panic!("standardize: a scalar has no last axis")
        };
        let x = self.to_float();
        let wide = x.widened();
        if wide.dtype() != DType::F32 {
            let centred = &wide - wide.mean_axis(keepdims(-1));
            return &centred / (wide.var_axis(keepdims(-1), 0) + epsilon).sqrt();
        }
        let primitive = Standardize { epsilon_bits: (epsilon as f32).to_bits() };
        let rows = wide.reshape([batch.iter().product(), width]);
        bind(primitive, [rows]).reshape(self.shape()).astype(x.dtype())
    }

    /// The running sums along `axis`. Only `bool` is widened.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([1, 2, 3]);
    /// assert_eq!((x.cumsum(0), x.cumprod(0)), (Array::from([1, 3, 6]), Array::from([1, 2, 6])));
    /// ```
    #[track_caller]
    pub fn cumsum(&self, axis: impl Length) -> Self {
        let axis = resolve_axis("cumsum", axis, self.shape());
        return_from_one_plan!(Self::cumsum, [self], axis);
        match self.dtype() {
            dtype if dtype.is_inexact() => bind(Cumsum(axis), [self.widened()]).astype(dtype),
            _ => bind(Cumsum(axis), [self.counted()]),
        }
    }

    /// The running products along `axis`. Only `bool` is widened.
    #[track_caller]
    pub fn cumprod(&self, axis: impl Length) -> Self {
        let axis = resolve_axis("cumprod", axis, self.shape());
        compiled("cumprod", [self.counted()], axis, |operands, &axis| {
            let rows = operands[0].moveaxis(axis, 0);
            let ones = Self::ones_as(&rows.shape()[1..], rows.dtype());
            scan(ones, rows, |product, row| (&product * &row, product * row)).1.moveaxis(0, axis)
        })
    }

    #[track_caller]
    fn counted(&self) -> Self {
        if self.dtype() == DType::Bool { self.astype(DType::I32) } else { self.clone() }
    }
}
