//! Convolution and pooling, on images of `[..., height, width, channels]`.

use keyfold_backend::{Span, Windows};
use keyfold_kernels::Convolved;

use crate::dispatch::return_from_one_plan;
use crate::operand::promote;
use crate::primitives::{Convolution, Patches, bind, taps};
use crate::{Array, DType, Operand, custom_vjp, grad, keepdims, stop_gradient, where_};

/// What is added around an image before a window slides over it.
///
/// ```
/// # use keyfold_array::{Padding, prelude::*};
/// let image = Array::ones([5, 5, 1]);
/// let filters = Array::ones([3, 3, 1, 1]);
/// assert_eq!(image.conv2d(&filters, [1, 1], Padding::Valid).shape(), [3, 3, 1]);
/// assert_eq!(image.conv2d(&filters, [1, 1], Padding::Same).shape(), [5, 5, 1]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Padding {
    /// No padding.
    Valid,
    /// Enough padding that the result's size is the image's size divided by the stride, rounded up.
    /// An odd pixel goes at the end.
    Same,
    /// This many pixels: `[[top, bottom], [left, right]]`.
    Explicit([[usize; 2]; 2]),
}

impl Padding {
    fn amounts(self, Windows { image, size, stride }: Windows) -> [[usize; 2]; 2] {
        match self {
            Self::Valid => [[0; 2]; 2],
            Self::Explicit(amounts) => amounts,
            Self::Same => [0, 1].map(|axis| {
                let last = image[axis].saturating_sub(1) / stride[axis] * stride[axis];
                let total = last.saturating_add(size[axis]).saturating_sub(image[axis]);
                [total / 2, total - total / 2]
            }),
        }
    }
}

impl Array {
    /// Slides `filters` of `[rows, columns, channels, features]` over `[..., height, width,
    /// channels]`, without flipping them, and gives `[..., down, across, features]`.
    ///
    /// ```
    /// # use keyfold_array::{Padding, prelude::*};
    /// let image = Array::from([[1.0, 2.0, 4.0]]).expand_dims(-1);
    /// let slope = Array::from([-1.0, 1.0]).reshape([1, 2, 1, 1]);
    /// assert_eq!(image.conv2d(&slope, [1, 1], Padding::Valid).ravel(), Array::from([1.0, 2.0]));
    /// ```
    #[track_caller]
    pub fn conv2d(&self, filters: &Self, stride: [usize; 2], padding: Padding) -> Self {
        return_from_one_plan!(Self::conv2d, [self, filters], stride, padding);
        let (&[rows, columns, channels, features], Some(own)) =
            (filters.shape(), self.shape().last())
        else {
            panic!(
                "conv2d: images of {:?} take filters of [rows, columns, channels, features], not \
                 {:?}",
                self.shape(),
                filters.shape()
            )
        };
        assert!(
            *own == channels,
            "conv2d: images of {:?} have {own} channels, but filters of {:?} take {channels}",
            self.shape(),
            filters.shape()
        );
        let (images, windows) = self.padded("conv2d", [rows, columns], stride, padding, 0.into());
        let [images, filters] = promote(&"conv2d", [images.into(), filters.into()]);
        let convolution = Convolution::new(Convolved::Features, windows);
        // A very narrow convolution runs as a product, whose order of summation suits it better.
        let result =
            match images.dtype() == DType::F32 && features.min(rows * columns * channels) > 4 {
                true => bind(convolution, [images, filters]),
                false => convolution.by_patches(&images, &filters),
            };
        self.with_batch_axes(&result)
    }

    /// Each channel's maximum in a window of `size` that slides over
    /// `[..., height, width, channels]`. In a tie, the first element gets the gradient. The result
    /// is a float.
    ///
    /// ```
    /// # use keyfold_array::{Padding, prelude::*};
    /// let image = Array::from([[1.0, 5.0, 2.0, 3.0]]).expand_dims(-1);
    /// assert_eq!(image.max_pool([1, 2], [1, 2], Padding::Valid).ravel(), Array::from([5.0, 3.0]));
    /// ```
    #[track_caller]
    pub fn max_pool(&self, size: [usize; 2], stride: [usize; 2], padding: Padding) -> Self {
        return_from_one_plan!(Self::max_pool, [self], size, stride, padding);
        let fill = f64::NEG_INFINITY.into();
        let (images, windows) = self.to_float().padded("max_pool", size, stride, padding, fill);
        // Only the gradient needs to know where each maximum is, which costs more than its value.
        let forward = |images: Self| (maxima(&images, windows), images);
        let backward = |images: Self, cotangent: Self| {
            grad(|images: Self| (first_maxima(&images, windows) * &cotangent).sum())(images)
        };
        self.with_batch_axes(&custom_vjp(forward, backward)(images))
    }

    /// Like [`Self::max_pool`], for the mean. Padding counts as zeros.
    ///
    /// ```
    /// # use keyfold_array::{Padding, prelude::*};
    /// let image = Array::from([[1.0, 5.0, 2.0, 3.0]]).expand_dims(-1);
    /// assert_eq!(image.avg_pool([1, 2], [1, 2], Padding::Valid).ravel(), Array::from([3.0, 2.5]));
    /// ```
    #[track_caller]
    pub fn avg_pool(&self, size: [usize; 2], stride: [usize; 2], padding: Padding) -> Self {
        return_from_one_plan!(Self::avg_pool, [self], size, stride, padding);
        let (images, windows) = self.to_float().padded("avg_pool", size, stride, padding, 0.into());
        self.with_batch_axes(&patches(&images, windows).mean_axis(3))
    }

    /// `result`, which has a single batch axis, with the batch axes of these images.
    #[track_caller]
    fn with_batch_axes(&self, result: &Self) -> Self {
        result.reshape([&self.shape()[..self.ndim() - 3], &result.shape()[1..]].concat())
    }

    /// The images with a single batch axis and `fill` around them, and the window that slides over
    /// them.
    #[track_caller]
    fn padded(
        &self,
        operation: &str,
        size: [usize; 2],
        stride: [usize; 2],
        padding: Padding,
        fill: Operand,
    ) -> (Self, Windows) {
        let Some((batch, &[height, width, channels])) = self.shape().split_last_chunk() else {
            panic!("{operation}: images are [..., height, width, channels], not {:?}", self.shape())
        };
        assert!(
            !size.contains(&0) && !stride.contains(&0),
            "{operation}: the window, {size:?}, and the stride, {stride:?}, must be at least 1"
        );
        let mut windows = Windows { image: [height, width], size, stride };
        let [[top, bottom], [left, right]] = padding.amounts(windows);
        windows.image = [[height, top, bottom], [width, left, right]]
            .map(|lengths| lengths.into_iter().fold(0, usize::saturating_add));
        assert!(
            size[0] <= windows.image[0] && size[1] <= windows.image[1],
            "{operation}: a window of {size:?} does not fit in {:?} pixels, padding included",
            windows.image
        );
        // A stride longer than the image is never taken, and could overflow an offset.
        windows.stride = [0, 1].map(|axis| stride[axis].min(windows.image[axis]));

        let count = batch.iter().product();
        let mut images = self.reshape([count, height, width, channels]);
        if windows.image != [height, width] {
            let inside = [(0, count), (top, height), (left, width), (0, channels)];
            let frame = self.scalar_as(fill, self.dtype());
            images = frame
                .broadcast_to(windows.image_shape(count, channels))
                .with_window(&inside.map(|(start, len)| Span::range(start, len)), &images);
        }
        (images, windows)
    }
}

/// `[batch, down, across, rows * columns, channels]`.
#[track_caller]
fn patches(images: &Array, windows: Windows) -> Array {
    let &[batch, .., channels] = images.shape() else { unreachable!() };
    let [down, across] = windows.places();
    let pixels = windows.size[0] * windows.size[1];
    bind(Patches(windows), [images.clone()]).reshape([batch, down, across, pixels, channels])
}

/// Each window's maximum. A small window is read where it lies, one pixel of it after another.
fn maxima(images: &Array, windows: Windows) -> Array {
    if windows.size[0] * windows.size[1] > 16 {
        return patches(images, windows).max_axis(3);
    }
    let &[batch, .., channels] = images.shape() else { unreachable!() };
    let pixels = taps(windows, batch, channels).map(|spans| images.window(&spans));
    pixels.reduce(|greatest, pixel| greatest.maximum(pixel)).expect("a window has a pixel")
}

/// Like [`maxima`], in a form whose gradient goes to the first of equal elements.
fn first_maxima(images: &Array, windows: Windows) -> Array {
    let patches = patches(images, windows);
    let values = stop_gradient(&patches);
    let positions = patches.positions(3);
    let wins = values.equal(values.max_axis(keepdims(3))) | values.isnan();
    let first = where_(wins, &positions, i32::MAX).min_axis(keepdims(3));
    where_(positions.equal(first), patches, 0).sum_axis(3)
}
