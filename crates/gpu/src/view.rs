//! An array while a program is recorded.

use std::rc::Rc;

use keyfold_backend::{Buffer, DType, Span};

use crate::program::{Program, Role, Slot};
use crate::tensor::append_words;

/// A strided window on one of a program's slots. Changing a view moves no data.
#[derive(Clone)]
pub struct View {
    pub(crate) program: Program,
    pub(crate) storage: Storage,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// The offset and the strides count elements. An axis of length 1 has stride 0.
    pub(crate) offset: usize,
    pub(crate) strides: Vec<isize>,
    /// For each loop that moves the view: its depth, and how far the offset moves in an iteration.
    pub(crate) loop_strides: Vec<(usize, isize)>,
}

#[derive(Clone)]
pub(crate) enum Storage {
    /// Every element is this word, which kernels get as an argument. Empty views are uniform too.
    Uniform(u32),
    /// A slot's index. A view that is the only holder of this `Rc` may update the slot in place.
    Slot(Rc<usize>),
}

fn row_major(shape: &[usize]) -> Vec<isize> {
    let stride = |axis: usize| {
        if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product::<usize>() as isize }
    };
    (0..shape.len()).map(stride).collect()
}

impl Program {
    /// Adds an input.
    pub fn input(&self, dtype: DType, shape: &[usize]) -> View {
        self.new_slot(Role::Input(self.0.inputs.replace(self.0.inputs.get() + 1)), dtype, shape)
    }

    /// Values that are sent once, with the plan. The GPU must [hold](crate::holds) their type.
    pub fn constant(&self, values: &Buffer, shape: &[usize]) -> View {
        let mut constants = self.0.constants.borrow_mut();
        let offset = constants.len();
        append_words(values, &mut constants);
        match values.len() {
            1 => self.uniform(constants.remove(offset), values.dtype()).broadcast(shape),
            _ => self.new_slot(Role::Constant(offset), values.dtype(), shape),
        }
    }

    /// A scalar, which kernels get as an argument and not as a part of their code.
    pub(crate) fn uniform(&self, word: u32, dtype: DType) -> View {
        View::over(self, Storage::Uniform(word), dtype, &[])
    }

    /// Row-major memory, which kernels have yet to fill.
    pub fn empty(&self, dtype: DType, shape: &[usize]) -> View {
        self.new_slot(Role::Result, dtype, shape)
    }

    fn new_slot(&self, role: Role, dtype: DType, shape: &[usize]) -> View {
        let mut slots = self.0.slots.borrow_mut();
        let storage = match shape.iter().product() {
            0 => Storage::Uniform(0),
            words => {
                slots.push(Slot { words, role, alias: None });
                Storage::Slot((slots.len() - 1).into())
            }
        };
        View::over(self, storage, dtype, shape)
    }
}

impl View {
    fn over(program: &Program, storage: Storage, dtype: DType, shape: &[usize]) -> Self {
        let strides =
            if let Storage::Uniform(_) = storage { vec![0; shape.len()] } else { row_major(shape) };
        let program = program.clone();
        let shape = shape.to_vec();
        Self { program, storage, dtype, shape, offset: 0, strides, loop_strides: Vec::new() }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn with_axes(&self, axes: impl Iterator<Item = (usize, isize)>) -> Self {
        let (shape, strides) =
            axes.map(|(len, stride)| (len, if len == 1 { 0 } else { stride })).unzip();
        Self { shape, strides, ..self.clone() }
    }

    /// The view with its axes in the order `axes`.
    pub fn transpose(&self, axes: &[usize]) -> Self {
        self.with_axes(axes.iter().map(|&axis| (self.shape[axis], self.strides[axis])))
    }

    /// The view repeated to fill `shape`, by NumPy's rule.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let added = std::iter::repeat_n(0, shape.len() - self.shape.len());
        self.with_axes(shape.iter().copied().zip(added.chain(self.strides.iter().copied())))
    }

    /// The part of the view that has one span of each axis.
    pub fn slice(&self, spans: &[Span]) -> Self {
        let axes = || spans.iter().zip(&self.strides);
        let start: isize = axes().map(|(span, stride)| span.start as isize * stride).sum();
        let window =
            self.with_axes(axes().map(|(span, stride)| (span.len, stride.wrapping_mul(span.step))));
        Self { offset: self.offset.wrapping_add_signed(start), ..window }
    }

    /// `len` positions of `axis`, from `start` on.
    pub(crate) fn along(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut spans: Vec<Span> = self.shape.iter().map(|&len| Span::range(0, len)).collect();
        spans[axis] = Span::range(start, len);
        self.slice(&spans)
    }

    /// The row of the first axis for the current iteration of the loop at `depth`.
    pub(crate) fn row_of_iteration(&self, depth: usize, reverse: bool) -> Self {
        let (first, step) = if reverse { (self.shape[0] - 1, -1) } else { (0, 1) };
        let mut row = self.along(0, first, 1).reshape(&self.shape[1..]);
        row.loop_strides.push((depth, step * self.strides[0]));
        row
    }

    /// The same elements in the same order, copied only if strides cannot express the new shape.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        self.reshape_in_place(shape).unwrap_or_else(|| self.copy().reshape(shape))
    }

    /// The same elements in the same order, if strides can express the new shape.
    pub(crate) fn reshape_in_place(&self, shape: &[usize]) -> Option<Self> {
        let mut strides = vec![0; shape.len()];
        if self.len() > 0 {
            let old_axes = self.shape.iter().copied().zip(self.strides.iter().copied());
            let mut old_axes = old_axes.filter(|axis| axis.0 != 1).rev();
            // These are the evenly spaced elements that no new axis has taken yet.
            let (mut len, mut stride) = (1, 0);
            for (axis, &wanted) in shape.iter().enumerate().rev() {
                while len % wanted != 0 {
                    let (more, next_stride) = old_axes.next()?;
                    if len == 1 {
                        stride = next_stride;
                    } else if next_stride != stride * len as isize {
                        return None;
                    }
                    len *= more;
                }
                strides[axis] = stride;
                len /= wanted;
                stride *= wanted as isize;
            }
        }
        Some(self.with_axes(shape.iter().copied().zip(strides)))
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.strides == row_major(&self.shape)
    }

    pub(crate) fn slot(&self) -> Option<usize> {
        match &self.storage {
            Storage::Uniform(_) => None,
            Storage::Slot(slot) => Some(self.program.resolve(**slot)),
        }
    }

    /// The view's slot, if the view covers all of it in row-major order.
    pub(crate) fn covered_slot(&self) -> Option<usize> {
        let is_plain = self.is_contiguous() && self.loop_strides.is_empty();
        self.slot().filter(|&slot| is_plain && self.program.slot(slot).words == self.len())
    }

    /// The view itself if it covers a slot that kernels or a call fill, and otherwise a copy.
    pub(crate) fn compact(&self) -> Self {
        match self.covered_slot().map(|slot| self.program.slot(slot).role) {
            Some(Role::Input(_) | Role::Result) => self.clone(),
            Some(Role::Constant(_)) | None => self.copy(),
        }
    }

    /// The same elements, ready to be overwritten. They are copied if another view shares them.
    pub(crate) fn writable(&self) -> Self {
        match &self.storage {
            Storage::Slot(slot) if Rc::strong_count(slot) == 1 => self.compact().as_sole_holder(),
            _ => self.copy(),
        }
    }

    /// The view with a new `Rc`, so that it counts as its slot's only holder even if there are
    /// others.
    pub(crate) fn as_sole_holder(&self) -> Self {
        let storage = self.slot().map_or(self.storage.clone(), |slot| Storage::Slot(slot.into()));
        Self { storage, ..self.clone() }
    }
}
