//! Moving elements without changing them.

use keyfold_backend::Span;

use crate::number::with_word;
use crate::plan::{Context, Kernel};
use crate::strided::{Axis, copy_plane, offsets, paired_axes};
use crate::view::Address;
use crate::work::{Chain, Work};
use crate::{Program, View};

/// Machine code copies up to this many elements, even if they turn out to be in place already.
const SHORT_BLOCK: usize = 64;
/// Machine code copies up to this many elements of a window. The kernels' transposes are faster for
/// more.
const SHORT_WINDOW: usize = 4096;

impl Program {
    /// The same elements in the same order under another shape, copied only if necessary.
    pub fn reshape(&mut self, view: &View, shape: &[usize]) -> View {
        let copied = || self.copy(view).reshape(shape).expect("a copy is contiguous");
        view.reshape(shape).unwrap_or_else(copied)
    }

    /// Joins the parts along `axis`.
    pub fn concatenate(&mut self, parts: &[View], axis: usize) -> View {
        let mut shape = parts[0].shape();
        shape[axis] = parts.iter().map(|part| part.dims[axis].len).sum();
        let joined = self.allocate(parts[0].dtype, &shape);
        let mut spans: Vec<Span> = shape.iter().map(|&len| Span::range(0, len)).collect();
        for part in parts {
            spans[axis].len = part.dims[axis].len;
            self.write(part, &joined.slice(&spans));
            spans[axis].start += spans[axis].len;
        }
        joined
    }

    /// A copy of `target` with `values` in the window `spans`.
    pub fn update_slice(&mut self, target: &View, spans: &[Span], values: &View) -> View {
        let updated = self.copy(target);
        self.write(values, &updated.slice(spans));
        updated
    }

    pub(crate) fn contiguous(&mut self, view: &View) -> View {
        if view.is_contiguous() { view.clone() } else { self.copy(view) }
    }

    /// A row-major copy. It costs nothing if the original is all of a slot that is not read again.
    pub(crate) fn copy(&mut self, view: &View) -> View {
        let copy = self.allocate(view.dtype, &view.shape());
        self.write(view, &copy);
        copy
    }

    fn write(&mut self, from: &View, to: &View) {
        assert_eq!((from.dtype, from.shape()), (to.dtype, to.shape()));
        let is_plain = self.covers_slot(from) && self.covers_slot(to);
        let is_partial = !self.covers_slot(to);
        let label = format!("copy {}{:?}", from.dtype, from.shape());
        let size = from.dtype.size();
        let ends = [from.address(), to.address()];
        let usage = match from.is_contiguous() && to.is_contiguous() {
            true => self.record(label, [from], [to], BlockCopy { ends, bytes: from.len() * size }),
            false => {
                let axes = paired_axes(from, to);
                self.record(label, [from], [to], StridedCopy { ends, size, axes })
            }
        };
        if is_plain {
            usage.in_place.push((from.slot, to.slot));
            usage.is_plain_copy = true;
        }
        usage.is_partial = is_partial;
        if from.len() <= if is_plain { SHORT_BLOCK } else { SHORT_WINDOW } {
            let mut chain = Chain::new(&from.shape());
            let node = chain.read(from);
            chain.nodes[node].target = Some(to.clone());
            self.describe(Work::Chain(chain));
        }
    }
}

struct BlockCopy {
    ends: [Address; 2],
    bytes: usize,
}

impl Kernel for BlockCopy {
    unsafe fn run(&self, context: &mut Context) {
        let [from, to] = self.ends.map(|end| context.pointers.at::<u8>(end));
        if from != to {
            // SAFETY: both views are contiguous and of this size.
            unsafe { std::ptr::copy(from, to, self.bytes) };
        }
    }
}

struct StridedCopy {
    ends: [Address; 2],
    size: usize,
    axes: Vec<Axis>,
}

impl Kernel for StridedCopy {
    unsafe fn run(&self, context: &mut Context) {
        let (outer, &[rows, columns]) = self.axes.split_last_chunk().expect("there are two axes");
        with_word!(self.size, T => {
            let [from, to] = self.ends.map(|end| context.pointers.at::<T>(end));
            context.level.vectorize(#[inline(always)] || {
                for plane in 0..outer.iter().map(|axis| axis.len).product() {
                    let (source, target) = offsets(outer, plane);
                    // SAFETY: the axes walk the two recorded views, which are in different slots.
                    unsafe { copy_plane(from.offset(source), to.offset(target), rows, columns) };
                }
            });
        });
    }
}
