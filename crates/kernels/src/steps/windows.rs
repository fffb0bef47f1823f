//! Copies out each position of a sliding window, and adds these patches back together.

use std::marker::PhantomData;

use keyfold_backend::{Binary, Windows, with_element};

use crate::number::{Number, with_word};
use crate::plan::{Context, Kernel};
use crate::strided::{Axis, copy_line};
use crate::view::Address;
use crate::{Program, View};

impl Program {
    /// `[batch, height, width, channels]` to `[batch, down, across, rows, columns, channels]`.
    pub fn patches(&mut self, images: &View, windows: Windows) -> View {
        let [batch, channels] = batch_and_channels(images);
        let images = self.contiguous(images);
        let patches = self.allocate(images.dtype, &windows.patches_shape(batch, channels));
        let kernel = Patches(Runs::new(&images, &patches, windows), images.dtype.size());
        let label = format!("patches {}{:?}", patches.dtype, patches.shape());
        self.record(label, [&images], [&patches], kernel);
        patches
    }

    /// The transpose of [`Self::patches`]. A pixel sums its terms in the order of the window's
    /// positions.
    pub fn overlay(&mut self, patches: &View, windows: Windows) -> View {
        let [batch, channels] = batch_and_channels(patches);
        let patches = self.contiguous(patches);
        let images = self.allocate(patches.dtype, &windows.image_shape(batch, channels));
        let runs = Runs::new(&images, &patches, windows);
        let label = format!("overlay {}{:?}", patches.dtype, patches.shape());
        with_element!(patches.dtype, T => {
            self.record(label, [&patches], [&images], Overlay::<T>(runs, PhantomData));
        });
        images
    }
}

fn batch_and_channels(view: &View) -> [usize; 2] {
    [view.dims[0].len, view.dims[view.dims.len() - 1].len]
}

/// The rows of all windows. Each row is a contiguous run, both in the images and in the patches.
struct Runs {
    images: Address,
    patches: Address,
    windows: Windows,
    batch: usize,
    channels: usize,
}

impl Runs {
    fn new(images: &View, patches: &View, windows: Windows) -> Self {
        let [batch, channels] = batch_and_channels(images);
        assert!((0..2).all(|axis| windows.size[axis] <= windows.image[axis]));
        assert_eq!(images.shape()[..], windows.image_shape(batch, channels));
        assert_eq!(patches.shape()[..], windows.patches_shape(batch, channels));
        Self { images: images.address(), patches: patches.address(), windows, batch, channels }
    }

    /// Visits each run's start in the images and in the patches, with its length.
    #[inline(always)]
    fn for_each<T>(&self, context: &Context, mut visit: impl FnMut(*mut T, *mut T, usize)) {
        let Windows { image: [height, width], size: [rows, columns], stride } = self.windows;
        let [down, across] = self.windows.places();
        let line = width * self.channels;
        let images = context.pointers.at::<T>(self.images);
        let len = columns * self.channels;
        let mut patches = context.pointers.at::<T>(self.patches);
        for image in 0..self.batch {
            for top in 0..down {
                let corner = images.wrapping_add((image * height + top * stride[0]) * line);
                for left in 0..across {
                    let corner = corner.wrapping_add(left * stride[1] * self.channels);
                    for row in 0..rows {
                        visit(corner.wrapping_add(row * line), patches, len);
                        patches = patches.wrapping_add(len);
                    }
                }
            }
        }
    }
}

/// The runs to copy, and the size of an element in bytes.
struct Patches(Runs, usize);

impl Kernel for Patches {
    unsafe fn run(&self, context: &mut Context) {
        let bytes = self.0.windows.size[1] * self.0.channels * self.1;
        // SAFETY: the window fits in the image, and the two views are in different slots.
        with_word!(self.1, T => context.level.vectorize(#[inline(always)] || unsafe {
            // A short run is copied by two moves that may overlap, since a loop would cost more.
            macro_rules! by_size {
                ($($half:literal)*) => {
                    match bytes {
                        $(_ if ($half..=2 * $half).contains(&bytes) => {
                            self.0.for_each::<T>(context, #[inline(always)] |pixels, patch, _| {
                                for start in [0, bytes - $half] {
                                    *patch.byte_add(start).cast::<[u8; $half]>() = *pixels.byte_add(start).cast();
                                }
                            })
                        })*
                        _ => self.0.for_each::<T>(context, #[inline(always)] |pixels, patch, len| {
                            copy_line(pixels, patch, Axis { len, from: 1, to: 1 });
                        }),
                    }
                };
            }
            by_size!(8 16 32 64);
        }));
    }
}

struct Overlay<T>(Runs, PhantomData<T>);

impl<T: Number> Kernel for Overlay<T> {
    unsafe fn run(&self, context: &mut Context) {
        let Runs { images, windows, batch, channels, .. } = self.0;
        let size = windows.image_shape(batch, channels).iter().product();
        // SAFETY: the result has that many elements, and zero bytes are 0 in every type.
        unsafe { context.pointers.at::<T>(images).write_bytes(0, size) };
        let add = |pixels: *mut T, patch: *mut T, len| {
            // SAFETY: the window fits in the image, and the two views are in different slots.
            let (sums, terms) = unsafe {
                (
                    std::slice::from_raw_parts_mut(pixels, len),
                    std::slice::from_raw_parts(patch, len),
                )
            };
            for (sum, &term) in sums.iter_mut().zip(terms) {
                *sum = T::binary(Binary::Add, *sum, term);
            }
        };
        context.level.vectorize(
            #[inline(always)]
            || self.0.for_each(context, add),
        );
    }
}
