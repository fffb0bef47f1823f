//! Convolutions of `f32`, and their gradients.
//!
//! Each result has the bits of a product with the matrix of all patches, which is never built. A
//! pixel's gradient sums its terms in the order of the window's positions.

mod blocks;
mod rounded;

use std::fmt::Display;

use keyfold_backend::{Binary, DType, Elementwise, Span, Windows};

use self::blocks::Blocks;
pub use self::rounded::convolution_gains_from_rounding;
use crate::view::{Dim, Slot};
use crate::work::convolution::{ACROSS, CHANNEL, COLUMN, DOWN, FILTER, IMAGE, PIXEL, ROW};
use crate::work::{Chain, Convolution, Convolved, Kind, Work};
use crate::{Program, View};

/// How bytes become pixels: each byte is cast to `f32`, and multiplied or divided by a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decoding {
    /// `Multiply` or `Divide`.
    pub op: Binary,
    /// The bits of the `f32` constant.
    pub bits: u32,
}

impl Program {
    /// Computes `result` from the other two arrays. With a `decoding`, the images are bytes.
    pub fn convolve(
        &mut self,
        result: Convolved,
        windows: Windows,
        [x, y]: [&View; 2],
        decoding: Option<Decoding>,
    ) -> View {
        let shapes = checked_shapes(result, windows, [x, y], decoding);
        let [images, filters, features] = match result {
            Convolved::Features => {
                [self.dense_images(x), self.contiguous(y), self.allocate(DType::F32, &shapes[2])]
            }
            Convolved::Filters => {
                [self.dense_images(x), self.allocate(DType::F32, &shapes[1]), self.contiguous(y)]
            }
            // The vectors of this gradient run along the channels.
            Convolved::Images => [
                self.allocate(DType::F32, &shapes[0]),
                self.contiguous(&y.transpose(&[0, 1, 3, 2])).transpose(&[0, 1, 3, 2]),
                self.contiguous(x),
            ],
        };
        let (reads, written) = match result {
            Convolved::Features => ([&images, &filters], &features),
            Convolved::Filters => ([&images, &features], &filters),
            Convolved::Images => ([&filters, &features], &images),
        };
        let label = label(result, images.dtype, &shapes);

        let pixels = decoding.map_or(Pixels::InPlace, Pixels::Decoded);
        let work = describe(result, windows, [&images, &filters, &features], pixels, None);
        let kernel = Blocks::new(&work, &windowed(&images, windows), decoding);
        let decoded = if decoding.is_some() { work.lens[PIXEL] } else { 0 };
        self.reserve_scratch(kernel.scratch_bytes().max(decoded * size_of::<f32>()));
        self.record(label, reads, [written], kernel);
        self.describe(Work::Convolution(work.into()));
        written.clone()
    }

    /// Makes each image contiguous. An image of bytes may have its axes in any order.
    fn dense_images(&mut self, images: &View) -> View {
        let mut order = [0, 1, 2, 3];
        order[1..].sort_by_key(|&axis| -images.dims[axis].stride);
        match images.dtype != DType::F32 && images.transpose(&order).is_contiguous() {
            true => images.clone(),
            false => self.contiguous(images),
        }
    }
}

/// The shapes of the images, the filters and the features. Panics unless the operands have them.
fn checked_shapes(
    result: Convolved,
    windows: Windows,
    [x, y]: [&View; 2],
    decoding: Option<Decoding>,
) -> [[usize; 4]; 3] {
    let last = |view: &View| view.dims[3].len;
    let batch = x.dims[0].len;
    let [down, across] = windows.places();
    let [rows, columns] = windows.size;
    let [channels, count] =
        if result == Convolved::Images { [y.dims[2].len, last(x)] } else { [last(x), last(y)] };
    let shapes = [
        windows.image_shape(batch, channels),
        [rows, columns, channels, count],
        [batch, down, across, count],
    ];
    let roles = match result {
        Convolved::Features => [0, 1],
        Convolved::Filters => [0, 2],
        Convolved::Images => [2, 1],
    };
    for (view, role) in [x, y].into_iter().zip(roles) {
        let is_bytes = role == 0 && decoding.is_some();
        assert!(view.shape()[..] == shapes[role] && (view.dtype == DType::F32) != is_bytes);
        assert!(!is_bytes || matches!(view.dtype, DType::U8 | DType::Bool));
    }
    shapes
}

fn label(result: Convolved, dtype: impl Display, [images, filters, _]: &[[usize; 4]; 3]) -> String {
    let name = match result {
        Convolved::Features => "convolution",
        Convolved::Filters => "convolution's gradient of the filters",
        Convolved::Images => "convolution's gradient of the images",
    };
    format!("{name} {dtype}{images:?} x {filters:?}")
}

/// Gives a view of four `axes` all eight axes of a convolution.
fn placed(view: &View, axes: [usize; 4]) -> View {
    over(view, [0, 1, 2, 3].map(|at| (axes[at], view.dims[at])))
}

/// Gives a view of some `axes` all eight axes of a convolution.
fn over<const N: usize>(view: &View, axes: [(usize, Dim); N]) -> View {
    let mut dims = [Dim::new(1, 0); 8];
    axes.into_iter().for_each(|(axis, dim)| dims[axis] = dim);
    View { dims: dims[..].into(), ..*view }
}

/// The view of `images` that has a window at each position.
fn windowed(images: &View, windows: Windows) -> View {
    let [batch, line, pixel, channels] = [0, 1, 2, 3].map(|axis| images.dims[axis]);
    let place = |axis: usize, along: Dim| {
        Dim::new(windows.places()[axis], along.stride * windows.stride[axis] as isize)
    };
    let inside = |axis: usize, along: Dim| Dim::new(windows.size[axis], along.stride);
    let axes = [
        (IMAGE, batch),
        (DOWN, place(0, line)),
        (ACROSS, place(1, pixel)),
        (ROW, inside(0, line)),
        (COLUMN, inside(1, pixel)),
        (CHANNEL, channels),
    ];
    over(images, axes)
}

/// How machine code gets an image's pixels.
#[derive(Clone, Copy)]
enum Pixels {
    InPlace,
    Decoded(Decoding),
    /// A word is made of each byte and the byte that comes this far after it.
    PairsOfBytes(usize),
}

/// With the `units` of both operands, integer sums are scaled and added to a result of floats.
fn describe(
    result: Convolved,
    windows: Windows,
    [images, filters, features]: [&View; 3],
    source: Pixels,
    units: Option<&[View; 2]>,
) -> Convolution {
    let mut pixels = windowed(images, windows);
    let mut filters = placed(filters, [ROW, COLUMN, CHANNEL, FILTER]);
    let features = placed(features, [IMAGE, DOWN, ACROSS, FILTER]);
    let image = Dim::new(images.shape()[1..].iter().product(), 1);
    let all_pixels = over(images, [(IMAGE, images.dims[0]), (PIXEL, image)]);
    let mut lens: [usize; 8] = pixels.shape()[..].try_into().expect("it has all axes");
    lens[FILTER] = filters.dims[FILTER].len;
    lens[PIXEL] = image.len;

    let mut prologue = Chain::new(&all_pixels.shape());
    let pixel = match source {
        Pixels::InPlace => None,
        Pixels::Decoded(Decoding { op, bits }) => {
            let byte = prologue.read(&all_pixels);
            let operands = [
                prologue.apply(Elementwise::Cast(DType::F32), &[byte]),
                prologue.push(Kind::Constant(bits), DType::F32),
            ];
            Some(prologue.apply(Elementwise::Binary(op), &operands))
        }
        Pixels::PairsOfBytes(apart) => {
            let [low, high] = [0, apart].map(|by| {
                let byte =
                    prologue.read(&View { offset: all_pixels.offset + by, ..all_pixels.clone() });
                prologue.apply(Elementwise::Cast(DType::I32), &[byte])
            });
            let shift = prologue.push(Kind::Constant(16), DType::I32);
            let high = prologue.apply(Elementwise::Binary(Binary::ShiftLeft), &[high, shift]);
            Some(prologue.apply(Elementwise::Binary(Binary::Or), &[low, high]))
        }
    };
    if let Some(pixel) = pixel {
        let dtype = prologue.nodes[pixel].dtype;
        let in_scratch = |view: &View| {
            let mut staged = View { slot: Slot::SCRATCH, dtype, offset: 0, ..view.clone() };
            staged.dims[IMAGE].stride = 0;
            staged
        };
        prologue.nodes[pixel].target = Some(in_scratch(&all_pixels));
        pixels = in_scratch(&pixels);
    }
    let epilogue = match result {
        Convolved::Features => Chain::storing_sums(&features),
        Convolved::Filters if units.is_none() => Chain::storing_sums(&filters),
        Convolved::Filters => adding_sums(&filters, units),
        Convolved::Images => {
            let zero = prologue.push(Kind::Constant(0), DType::F32);
            prologue.nodes[zero].target = Some(all_pixels);
            [pixels, filters] = [&pixels, &filters].map(backwards);
            adding_sums(&pixels, units)
        }
    };
    let prologue = Some(prologue).filter(|chain| !chain.nodes.is_empty());
    Convolution { result, lens, pixels, filters, features, prologue, epilogue }
}

/// The epilogue that adds the sums to `target`. Sums of integers are scaled by their `units`.
fn adding_sums(target: &View, units: Option<&[View; 2]>) -> Chain {
    let mut chain = Chain::new(&target.shape());
    let earlier = chain.read(target);
    let total = match units {
        None => {
            let sums = chain.push(Kind::Sums, DType::F32);
            chain.apply(Elementwise::Binary(Binary::Add), &[earlier, sums])
        }
        Some(units) => {
            let sums = chain.push(Kind::Sums, DType::I32);
            let sums = chain.apply(Elementwise::Cast(DType::F32), &[sums]);
            let units = units.each_ref().map(|view| chain.read(view));
            let unit = chain.apply(Elementwise::Binary(Binary::Multiply), &units);
            chain.apply(Elementwise::MulAdd, &[sums, unit, earlier])
        }
    };
    chain.nodes[total].target = Some(target.clone());
    chain
}

/// Reverses the window's axes. As the window advances, a pixel moves backwards through it, so this
/// adds a pixel's terms in the order of the window's positions.
fn backwards(view: &View) -> View {
    let span = |(axis, &Dim { len, .. }): (usize, &Dim)| match axis {
        ROW | COLUMN => Span { start: len - 1, len, step: -1 },
        _ => Span::range(0, len),
    };
    view.slice(&view.dims.iter().enumerate().map(span).collect::<Vec<_>>())
}
