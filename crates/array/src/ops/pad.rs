//! Margins around an array.

use keyfold_backend::Span;

use crate::axes::around;
use crate::dispatch::return_from_one_plan;
use crate::primitives::{Gather, bind};
use crate::types::{Shape, Type, check_size};
use crate::{Array, Operand, where_};

/// How [`Array::pad_with`] fills the margins from the array's own elements.
///
/// ```
/// # use keyfold_array::{PadMode, prelude::*};
/// let padded = |mode| Array::from([1, 2, 3]).pad_with([(2, 2)], mode);
/// assert_eq!(padded(PadMode::Edge), Array::from([1, 1, 1, 2, 3, 3, 3]));
/// assert_eq!(padded(PadMode::Reflect), Array::from([3, 2, 1, 2, 3, 2, 1]));
/// assert_eq!(padded(PadMode::Symmetric), Array::from([2, 1, 1, 2, 3, 3, 2]));
/// assert_eq!(padded(PadMode::Wrap), Array::from([2, 3, 1, 2, 3, 1, 2]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PadMode {
    /// Repeats the first and the last element.
    Edge,
    /// Mirrors the array about its first and last element, which are not repeated.
    Reflect,
    /// Mirrors the array about its ends, so that the first and last element are repeated.
    Symmetric,
    /// Repeats the entire array.
    Wrap,
}

impl PadMode {
    /// The position in `0..len` that fills each of `places`, which lie outside that range.
    fn source(self, places: &Array, len: usize) -> Array {
        // A mirrored array repeats every `2 * len` places, which may not fit an `i32`. So the
        // places are cut into runs, and the odd runs go backwards.
        let mirrored = |run: usize| {
            let is_backwards = (places.floor_divide(run) % 2).equal(1);
            let within = places % run;
            where_(is_backwards, (len as i32 - 1) - &within, &within)
        };
        match self {
            Self::Reflect if len > 1 => mirrored(len - 1),
            Self::Edge | Self::Reflect => places.clip(0, len - 1),
            Self::Symmetric => mirrored(len),
            Self::Wrap => places % len,
        }
    }
}

impl Array {
    /// The array with margins of the scalar `value`, which is converted to the array's type.
    ///
    /// `widths` has a pair `(before, after)` for each axis, or one pair for all axes. An axis of
    /// length `n` gets length `before + n + after`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2]]);
    /// assert_eq!(x.pad([(0, 1), (1, 0)], 9), Array::from([[9, 1, 2], [9, 9, 9]]));
    /// assert_eq!(x.pad([(1, 1)], 0).shape(), [3, 4]);
    /// ```
    #[track_caller]
    pub fn pad(&self, widths: impl AsRef<[(usize, usize)]>, value: impl Into<Operand>) -> Self {
        let (widths, shape) = resolve_widths(self, widths.as_ref());
        let value = value.into().into_array("pad", self.dtype(), self.device);
        assert!(
            value.ndim() == 0,
            "pad: the value must be a scalar, not of shape {:?}",
            value.shape()
        );
        let operands = &[self, &value];
        return_from_one_plan!(operands, widths.clone(), |traced| traced[0]
            .pad(&widths, &traced[1]));
        let inside = widths.iter().zip(self.shape());
        let spans: Vec<Span> = inside.map(|(width, &len)| Span::range(width.0, len)).collect();
        value.broadcast_to(shape).with_window(&spans, self)
    }

    /// Like [`Self::pad`], with margins made of the array's own elements. A margin may be wider
    /// than its axis.
    ///
    /// ```
    /// # use keyfold_array::{PadMode, prelude::*};
    /// let x = Array::from([1, 2]);
    /// assert_eq!(x.pad_with([(0, 3)], PadMode::Wrap), Array::from([1, 2, 1, 2, 1]));
    /// ```
    ///
    /// # Panics
    /// If an axis of length 0 gets a margin.
    #[track_caller]
    pub fn pad_with(&self, widths: impl AsRef<[(usize, usize)]>, mode: PadMode) -> Self {
        let (widths, shape) = resolve_widths(self, widths.as_ref());
        return_from_one_plan!(Self::pad_with, [self], widths, mode);
        for (axis, (&len, &padded)) in self.shape().iter().zip(&shape).enumerate() {
            assert!(
                len > 0 || padded == 0,
                "pad: there are no elements along axis {axis} of {:?} to fill a margin with; `pad` \
                 fills it with a constant",
                self.shape()
            );
        }
        if self.size() == 0 {
            return self.reshape(shape);
        }
        // The last axis is the slowest to pad, so it goes first, while the array is smallest.
        let axes = widths.into_iter().enumerate().rev();
        axes.fold(self.clone(), |array, (axis, width)| pad_axis(&array, axis, width, mode))
    }
}

/// A pair of widths for each axis, and the padded shape.
#[track_caller]
fn resolve_widths(array: &Array, widths: &[(usize, usize)]) -> (Vec<(usize, usize)>, Shape) {
    let widths = if let [all] = widths { vec![*all; array.ndim()] } else { widths.to_vec() };
    assert!(
        widths.len() == array.ndim(),
        "pad: {} pairs of widths do not fit shape {:?}; give a pair for each axis, or one for all",
        widths.len(),
        array.shape()
    );
    let padded = |(width, len): (&(usize, usize), &usize)| {
        len.saturating_add(width.0).saturating_add(width.1)
    };
    let shape: Shape = widths.iter().zip(array.shape()).map(padded).collect();
    check_size(&"pad", &Type::new(array.dtype(), &shape));
    (widths, shape)
}

fn pad_axis(array: &Array, axis: usize, (before, after): (usize, usize), mode: PadMode) -> Array {
    let [outer, len, inner] = around(array.shape(), axis..axis + 1);
    let margin = |start: i32, width: usize| {
        let rows = mode.source(&(array.iota(width) + start), len).broadcast_to([outer, width]);
        let mut shape = array.ty.shape.clone();
        shape[axis] = width;
        bind(Gather, [array.reshape([outer, len, inner]), rows]).reshape(shape)
    };
    let parts = [
        (before > 0).then(|| margin(-(before as i32), before)),
        Some(array.clone()),
        (after > 0).then(|| margin(len as i32, after)),
    ];
    Array::concatenate(&parts.into_iter().flatten().collect::<Vec<_>>(), axis)
}
