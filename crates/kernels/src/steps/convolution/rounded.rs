//! Convolutions and their gradients through 16-bit integers. No patches are gathered, so each pixel
//! is rounded once.
//!
//! | Result | A word holds | There is a unit for each |
//! | --- | --- | --- |
//! | Features | Two channels | Image, and filter |
//! | Filters | Two images | Channel, and filter, of each pair of images |
//! | Images | Two filters | Position in the features, and position and channel in the window |
//!
//! Images of bytes are integers already. Their unit is the factor that decodes them.

use keyfold_backend::{Binary, Buffer, DType, Span, Windows};

use super::{Decoding, Pixels, backwards, describe, label, placed, windowed};
use crate::steps::integer::{Axes, WordSums};
use crate::work::convolution::{ACROSS, CHANNEL, COLUMN, DOWN, FILTER, IMAGE, PIXEL, ROW};
use crate::work::{Convolved, Work};
use crate::{Program, View};

/// With more terms than this, a sum of bytes times integers could leave an `i32`.
const MOST_TERMS: usize = 1 << 16;

/// Whether a convolution with `[channels, filters]` gains from integers. The number of images has no
/// part in this, so an image gets the same features in any batch.
pub fn convolution_gains_from_rounding(
    result: Convolved,
    windows: Windows,
    [channels, filters]: [usize; 2],
    is_of_bytes: bool,
) -> bool {
    let terms = windows.size[0] * windows.size[1] * channels;
    let places = windows.places()[0] * windows.places()[1];
    let suits_result = match result {
        Convolved::Features => channels.is_multiple_of(2),
        Convolved::Filters => !is_of_bytes || 2 * places <= MOST_TERMS,
        Convolved::Images => filters >= 32,
    };
    suits_result
        && (is_of_bytes || channels >= 16)
        && filters >= 16
        && places >= 16
        && (32..=MOST_TERMS).contains(&terms)
}

/// Images as words, or as bytes that become words.
struct PixelWords {
    /// `[images, height, width, channels]` words, or the first byte of each word.
    view: View,
    second_byte: Option<usize>,
    /// `[images, 1, 1, channels]`, where any axis may be broadcast.
    units: View,
}

impl Program {
    /// Like [`Self::convolve`], through integers. [`convolution_gains_from_rounding`] must hold.
    pub fn convolve_rounded(
        &mut self,
        result: Convolved,
        windows: Windows,
        [x, y]: [&View; 2],
        decoding: Option<Decoding>,
    ) -> View {
        let shapes = super::checked_shapes(result, windows, [x, y], decoding);
        let label = label(result, "i16", &shapes);
        let byte_unit = decoding.map(|Decoding { op, bits }| {
            let by = f32::from_bits(bits);
            let unit = if op == Binary::Divide { 1.0 / by } else { by };
            self.constant(&Buffer::from_slice(&[unit]), &[1; 4])
        });
        match result {
            Convolved::Features => {
                let pixels = self.channels_in_pairs(x, windows, byte_unit);
                let (filters, units) = self.filters_with_channels_in_pairs(y);
                let sums = self.allocate(DType::I32, &shapes[2]);
                let views = [&pixels.view, &filters, &sums];
                self.record_word_sums(label, result, windows, views, pixels.second_byte, None);
                self.scale(&sums, [pixels.units, units], None)
            }
            Convolved::Filters => {
                let [images, features] = [x, y].map(|view| self.padded_to_even(view, 0));
                let pixels = self.images_in_pairs(&images, byte_unit);
                let features = self.images_in_pairs(&features, None);
                let units = [
                    placed(&pixels.units, [IMAGE, ROW, COLUMN, CHANNEL]),
                    placed(&features.units, [IMAGE, DOWN, ACROSS, FILTER]),
                ];
                let filters = self.allocate(DType::F32, &shapes[1]);
                let views = [&pixels.view, &filters, &features.view];
                self.record_word_sums(
                    label,
                    result,
                    windows,
                    views,
                    pixels.second_byte,
                    Some(units),
                );
                filters
            }
            Convolved::Images => {
                let [features, features_units] = self.filters_in_pairs(x);
                let [filters, filters_units] = self.filters_in_pairs(y);
                // The vectors of this gradient run along the channels.
                let filters =
                    self.contiguous(&filters.transpose(&[0, 1, 3, 2])).transpose(&[0, 1, 3, 2]);
                let units = [
                    placed(&features_units, [IMAGE, DOWN, ACROSS, FILTER]),
                    backwards(&placed(&filters_units, [ROW, COLUMN, CHANNEL, FILTER])),
                ];
                let images = self.allocate(DType::F32, &shapes[0]);
                self.record_word_sums(
                    label,
                    result,
                    windows,
                    [&images, &filters, &features],
                    None,
                    Some(units),
                );
                images
            }
        }
    }

    /// Pairs each channel in the first half with its counterpart in the second.
    fn channels_in_pairs(
        &mut self,
        images: &View,
        windows: Windows,
        byte_unit: Option<View>,
    ) -> PixelWords {
        let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| images.dims[axis].len);
        if let Some(units) = byte_unit {
            let planes = self.contiguous(&images.transpose(&[0, 3, 1, 2]));
            let view = planes.part(1, 0..channels / 2).transpose(&[0, 2, 3, 1]);
            return PixelWords { view, second_byte: Some(channels / 2 * height * width), units };
        }
        let pixels = self.reshape(images, &[batch, height * width, channels]);
        let rounded = self.round_pixels(&pixels, windows.size[0] * windows.size[1]);
        PixelWords {
            view: self.reshape(&rounded.words, &[batch, height, width, channels / 2]),
            second_byte: None,
            units: self.reshape(&rounded.units, &[batch, 1, 1, 1]),
        }
    }

    /// The filters' words for [`Self::channels_in_pairs`], and the unit of each filter.
    fn filters_with_channels_in_pairs(&mut self, filters: &View) -> (View, View) {
        let [rows, columns, channels, count] = [0, 1, 2, 3].map(|axis| filters.dims[axis].len);
        let halves = self.reshape(filters, &[rows * columns, 2, channels / 2, count]);
        let halves = self.contiguous(&halves.transpose(&[1, 0, 2, 3]));
        let lines = self.reshape(&halves, &[1, rows * columns * channels, count]);
        let rounded = self.round_lines(&lines.transpose(&[0, 2, 1]));
        let words = rounded.words.transpose(&[0, 2, 1]);
        let words = self.reshape(&words, &[rows, columns, channels / 2, count]);
        (words, self.reshape(&rounded.units, &[count]))
    }

    /// Pairs each image at an even position with the next image.
    fn images_in_pairs(&mut self, images: &View, byte_unit: Option<View>) -> PixelWords {
        let [batch, height, width, channels] = [0, 1, 2, 3].map(|axis| images.dims[axis].len);
        if let Some(units) = byte_unit {
            let images = self.dense_images(images);
            let mut spans = [batch, height, width, channels].map(|len| Span::range(0, len));
            spans[0] = Span { start: 0, step: 2, len: batch / 2 };
            return PixelWords {
                view: images.slice(&spans),
                second_byte: Some(height * width * channels),
                units,
            };
        }
        let images = self.contiguous(images);
        let lines = self.reshape(&images, &[batch / 2, 2 * height * width, channels]);
        let rounded = self.round_lines(&lines.transpose(&[0, 2, 1]));
        let words = rounded.words.transpose(&[0, 2, 1]);
        PixelWords {
            view: self.reshape(&words, &[batch / 2, height, width, channels]),
            second_byte: None,
            units: self.reshape(&rounded.units, &[batch / 2, 1, 1, channels]),
        }
    }

    /// The words and the units of the lines along the last of four axes.
    fn filters_in_pairs(&mut self, view: &View) -> [View; 2] {
        let shape = view.shape();
        let lines = self.reshape(view, &[1, shape[..3].iter().product(), shape[3]]);
        let rounded = self.round_lines(&lines);
        [rounded.words, rounded.units].map(|view| {
            let view = self.contiguous(&view);
            self.reshape(&view, &[shape[0], shape[1], shape[2], view.dims[2].len])
        })
    }

    /// Records the sums that give `result` from the other two of the images, filters and features.
    fn record_word_sums(
        &mut self,
        label: String,
        result: Convolved,
        windows: Windows,
        views @ [images, filters, features]: [&View; 3],
        second_byte: Option<usize>,
        units: Option<[View; 2]>,
    ) {
        let pixels = second_byte.map_or(Pixels::InPlace, Pixels::PairsOfBytes);
        let work = describe(result, windows, views, pixels, units.as_ref());
        let lens = work.lens.to_vec();
        let axes = |outer: &[usize], rows: &[usize], depth: &[usize], columns| Axes {
            lens,
            outer: outer.into(),
            rows: rows.into(),
            depth: depth.into(),
            columns,
        };
        let seen = windowed(images, windows);
        let (axes, [left, right, sums], written) = match result {
            Convolved::Features => (
                axes(&[], &[IMAGE, DOWN, ACROSS], &[ROW, COLUMN, CHANNEL], FILTER),
                [&seen, &work.filters, &work.features],
                features,
            ),
            Convolved::Filters => (
                axes(&[IMAGE], &[ROW, COLUMN, CHANNEL], &[DOWN, ACROSS], FILTER),
                [&seen, &work.features, &work.filters],
                filters,
            ),
            Convolved::Images => (
                axes(&[IMAGE, ROW, COLUMN], &[DOWN, ACROSS], &[FILTER], CHANNEL),
                [&work.features, &work.filters, &work.pixels],
                images,
            ),
        };
        let kernel = WordSums {
            axes,
            left: left.clone(),
            right: right.clone(),
            result: sums.clone(),
            result_len: written.len(),
            units: units.clone(),
            second_byte,
            divides_outer: result == Convolved::Images,
        };
        // The second bytes are read too, so they must be inside the slot.
        let second =
            second_byte.map(|apart| View { offset: images.offset + apart, ..images.clone() });
        self.reserve_scratch(second_byte.map_or(0, |_| work.lens[PIXEL] * size_of::<i32>()));
        let reads = [left, right].into_iter().chain(units.iter().flatten()).chain(&second);
        self.record(label, reads, [written], kernel);
        self.describe(Work::Convolution(work.into()));
    }
}
