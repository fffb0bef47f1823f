//! Emits loops over the axes of some views, and tracks the addresses of their elements.

use iced_x86::Register;
use smallvec::SmallVec;

use super::arithmetic::has_lanes;
use super::assembler::{Assembler, COUNTERS, Width};
use super::lanes::{Base, Lanes};
use crate::View;
use crate::view::Slot;

/// A position along each axis.
pub(super) type Point = SmallVec<[usize; 4]>;

/// The points of a vector's lanes, relative to the walk's current position.
pub(super) type Points = Vec<Point>;

const REGISTERS: [Register; 12] = {
    use Register::*;
    [R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RDX, RCX]
};

/// Offsets are limited so that, in bytes, they fit an instruction's displacement.
const MAX_OFFSET: usize = 1 << 27;

pub(super) struct Walk<'a> {
    pub assembler: &'a mut Assembler,
    /// For each pattern of strides, the register that counts the elements that open loops have
    /// passed.
    cursors: Vec<(SmallVec<[isize; 4]>, Register)>,
    bases: Vec<(Slot, Register)>,
    /// Registers that the caller may use as it likes.
    pub own: Vec<Register>,
    /// The part of the current position that is known while emitting. Open loops add to it at run
    /// time.
    position: Point,
    depth: usize,
}

fn strides(view: &View) -> SmallVec<[isize; 4]> {
    view.dims.iter().map(|dim| dim.stride).collect()
}

impl<'a> Walk<'a> {
    /// Starts a step whose `views` all have `rank` axes, and reserves `own` registers for the
    /// caller. Returns `None` if the views are too large, have too many patterns of strides, or are
    /// of a type without lanes.
    pub fn new<'v>(
        assembler: &'a mut Assembler,
        width: Width,
        (rank, views): (usize, impl IntoIterator<Item = &'v View>),
        own: usize,
    ) -> Option<Self> {
        assembler.width = width;
        let mut free = REGISTERS.to_vec();
        let own = free.drain(..own).collect();
        let views: Vec<&View> = views.into_iter().collect();
        let mut cursors: Vec<(SmallVec<_>, _)> = Vec::new();
        for view in &views {
            let reach =
                view.dims.iter().map(|dim| dim.stride.unsigned_abs().saturating_mul(dim.len));
            (has_lanes(view.dtype) && reach.fold(view.offset, usize::saturating_add) < MAX_OFFSET)
                .then_some(())?;
            if !view.is_uniform() && cursors.iter().all(|cursor| cursor.0 != strides(view)) {
                cursors.push((strides(view), free.pop()?));
                assembler.set(cursors[cursors.len() - 1].1, 0);
            }
        }
        // Moving views are read in every iteration, so they get registers before scalars do.
        let (moving, uniform): (Vec<&View>, Vec<&View>) =
            views.iter().partition(|view| !view.is_uniform());
        let mut bases: Vec<(Slot, Register)> = Vec::new();
        for view in moving.into_iter().chain(uniform) {
            if bases.iter().all(|base| base.0 != view.slot)
                && let Some(register) = free.pop()
            {
                assembler.load_pointer(register, view.slot);
                bases.push((view.slot, register));
            }
        }
        Some(Self { assembler, cursors, bases, own, position: Point::from_elem(0, rank), depth: 0 })
    }

    pub fn lanes(&self) -> usize {
        self.assembler.width.lanes()
    }

    /// The point that is the given number of steps along each of some axes.
    pub fn point(&self, steps: &[(usize, usize)]) -> Point {
        let mut point = Point::from_elem(0, self.position.len());
        steps.iter().for_each(|&(axis, steps)| point[axis] += steps);
        point
    }

    /// The `len` points from `start` on along `axis`, a vector at a time.
    pub fn line(&self, start: &Point, axis: usize, len: usize) -> Vec<Points> {
        let point = |step: usize| {
            let mut point = start.clone();
            point[axis] += step;
            point
        };
        let vector = |first: usize| (first..len.min(first + self.lanes())).map(point).collect();
        (0..len).step_by(self.lanes()).map(vector).collect()
    }

    /// The addresses of these points in `view`, which must be one of the walk's views.
    pub fn locate(&self, view: &View, points: &[Point]) -> Lanes {
        let offset = |point: &Point| {
            let steps = point.iter().zip(&self.position).zip(&view.dims);
            let along: isize =
                steps.map(|((own, common), dim)| (own + common) as isize * dim.stride).sum();
            (view.offset as isize + along) as i32
        };
        let base = self.bases.iter().find(|base| base.0 == view.slot);
        let has_same_strides = |cursor: &&(SmallVec<[isize; 4]>, _)| {
            cursor.0.iter().eq(view.dims.iter().map(|dim| &dim.stride))
        };
        Lanes {
            base: base.map_or(Base::Slot(view.slot), |base| Base::Register(base.1)),
            cursor: self
                .cursors
                .iter()
                .find(has_same_strides)
                .map_or(Register::None, |cursor| cursor.1),
            size: view.dtype.size(),
            offsets: points.iter().map(offset).collect(),
        }
    }

    /// `len` words, from `offset` words after where `pointer` points.
    pub fn words_at(&self, pointer: Register, offset: isize, len: usize) -> Lanes {
        let offsets = (offset as i32..).take(len).collect();
        Lanes { base: Base::Register(pointer), cursor: Register::None, size: 4, offsets }
    }

    /// Emits a loop that runs `body` `count` times, at least once, without moving the walk.
    pub fn times(
        &mut self,
        count: usize,
        body: &mut dyn FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        (self.depth < COUNTERS && count < MAX_OFFSET).then_some(())?;
        let top = self.assembler.begin_loop(self.depth, count);
        self.depth += 1;
        body(self)?;
        self.depth -= 1;
        self.assembler.end_loop(self.depth, top);
        Some(())
    }

    /// Emits a loop that runs `body` `count` times along `axis`, from `start` on and `step` apart.
    pub fn repeat(
        &mut self,
        axis: usize,
        [start, count, step]: [usize; 3],
        body: &mut dyn FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.position[axis] += start;
        if count == 1 {
            body(self)?;
        } else if count > 1 {
            self.times(count, &mut |walk| body(walk).map(|()| walk.advance(axis, step as i64)))?;
            self.advance(axis, -((count * step) as i64));
        }
        self.position[axis] -= start;
        Some(())
    }

    /// Covers `len` positions of `axis` in pieces of `step`, and then a shorter piece if any is
    /// left.
    pub fn pieces(
        &mut self,
        axis: usize,
        [len, step]: [usize; 2],
        body: &mut dyn FnMut(&mut Self, usize) -> Option<()>,
    ) -> Option<()> {
        let rest = len % step;
        self.repeat(axis, [0, len / step, step], &mut |walk| body(walk, step))?;
        self.repeat(axis, [len - rest, usize::from(rest > 0), 0], &mut |walk| body(walk, rest))
    }

    fn advance(&mut self, axis: usize, steps: i64) {
        for (strides, register) in &self.cursors {
            self.assembler.add(*register, steps * strides[axis] as i64);
        }
    }
}
