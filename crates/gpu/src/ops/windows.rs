//! The patches of a sliding window.

use keyfold_backend::{Reduction, Windows};

use crate::View;
use crate::elements::combine;

impl View {
    /// `[batch, height, width, channels]` as `[batch, down, across, rows, columns, channels]`. It
    /// is another view of the same memory.
    pub fn patches(&self, windows: Windows) -> Self {
        let [image, row, column, channel] = self.strides[..] else {
            unreachable!("it has four axes")
        };
        let [down, across] = windows.stride.map(|stride| stride as isize);
        let strides = [image, row * down, column * across, row, column, channel];
        self.with_axes(windows.patches_shape(self.shape[0], self.shape[3]).into_iter().zip(strides))
    }

    /// The transpose of [`Self::patches`], with one thread for each value of the images.
    pub fn overlay(&self, windows: Windows) -> Self {
        let shape = windows.image_shape(self.shape[0], self.shape[5]);
        let images = self.program.empty(self.dtype, &shape);
        // Along each axis, a pixel is in at most this many windows.
        let [most_down, most_across] = [0, 1].map(|axis| {
            windows.size[axis].div_ceil(windows.stride[axis]).min(windows.places()[axis])
        });
        self.program.on_threads(images.len(), |kernel, position| {
            let at = kernel.coordinates(position, &shape);
            let iterations = kernel.count(most_down * most_across);
            let [sum] = kernel.fold(iterations, [kernel.argument(0)], |[sum], iteration| {
                let back = kernel.coordinates(iteration, &[most_down, most_across]);
                let [(top, row, is_down), (left, column, is_across)] = [0, 1].map(|axis| {
                    let pixel = at[axis + 1];
                    let stride = kernel.count(windows.stride[axis]);
                    let last = (pixel / stride).min(kernel.count(windows.places()[axis] - 1));
                    let place = last - back[axis];
                    let within = pixel - (last - back[axis]) * stride;
                    let exists =
                        back[axis].less_equal(last) & within.less(kernel.count(windows.size[axis]));
                    (exists.select(place, 0), exists.select(within, 0), exists)
                });
                let term = kernel.read(self, &[at[0], top, left, row, column, at[3]]);
                [(is_down & is_across).select(combine(Reduction::Sum, self.dtype, sum, term), sum)]
            });
            kernel.write(&images, &at, sum);
        });
        images
    }
}
