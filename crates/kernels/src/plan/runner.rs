//! Running a plan on buffers.

use std::ptr;
use std::sync::Arc;

use keyfold_backend::{Buffer, DType};

use super::frame::Frame;
use super::{Extent, Plan, Port};

/// A plan together with the memory to run it.
pub struct Runner {
    plan: Arc<Plan>,
    frame: Frame,
    inputs: Vec<Buffer>,
    /// How many of the first inputs stay from run to run.
    kept: usize,
    outputs: Vec<Buffer>,
    /// Each input that an output has taken over, with that output.
    taken: Vec<(usize, usize)>,
    input_pointers: Vec<*mut u8>,
    output_pointers: Vec<*mut u8>,
    rows: Rows,
}

/// The arrays that advance by one row with each run.
#[derive(Default)]
struct Rows {
    /// How many of the last kept inputs advance.
    sliced: usize,
    /// The buffers of the last outputs, which have a row for each run.
    stacked: Vec<Buffer>,
    left: usize,
}

// SAFETY: the pointers lead to memory that the runner owns or keeps alive through its plan, and
// they are followed only during `run`, which takes `&mut self`.
unsafe impl Send for Runner {}

fn start_of(input: &Buffer, extent: Extent, rows: usize) -> *mut u8 {
    assert!(input.dtype() == extent.dtype && input.len() == extent.len * rows);
    input.bytes().as_ptr().cast_mut()
}

impl Runner {
    /// Allocates the plan's arena. This runner uses the portable kernels, which take no time to
    /// prepare.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self::with_frame(Frame::new(&plan, false), plan)
    }

    /// Like [`Self::new`], but makes machine code where it can, which pays for a plan that runs
    /// often.
    pub fn emitting(plan: Arc<Plan>) -> Self {
        Self::with_frame(Frame::new(&plan, true), plan)
    }

    fn with_frame(frame: Frame, plan: Arc<Plan>) -> Self {
        Self {
            frame,
            // A small buffer is stored inline, so pointers to it would dangle if these vectors
            // grew.
            inputs: Vec::with_capacity(plan.inputs.len()),
            kept: 0,
            outputs: Vec::with_capacity(plan.outputs.len()),
            taken: Vec::with_capacity(plan.outputs.len()),
            input_pointers: vec![ptr::null_mut(); plan.inputs.len()],
            output_pointers: vec![ptr::null_mut(); plan.outputs.len()],
            rows: Rows::default(),
            plan,
        }
    }

    /// Supplies the next input. If nothing else shares its memory, an output may reuse that memory.
    #[inline]
    pub fn push(&mut self, input: Buffer) {
        assert!(self.inputs.len() < self.plan.inputs.len());
        self.inputs.push(input);
    }

    /// Keeps the inputs supplied so far as the first inputs of every run, until [`Self::release`].
    pub fn keep(&mut self) {
        self.keep_for(usize::MAX, 0, 0);
    }

    /// Like [`Self::keep`], for a fixed number of `runs`. Each run reads the next row of the last
    /// `sliced` inputs. It writes the next row of the last `stacked` outputs, and does not return
    /// them.
    pub fn keep_for(&mut self, runs: usize, sliced: usize, stacked: usize) {
        let Self { plan, inputs, input_pointers, output_pointers, .. } = self;
        for (at, input) in inputs.iter().enumerate() {
            let rows = if at + sliced < inputs.len() { 1 } else { runs };
            input_pointers[at] = start_of(input, plan.inputs[at], rows);
        }
        let first = plan.outputs.len() - stacked;
        let with_all_rows = |row: &Extent| Buffer::zeros(row.dtype, row.len.strict_mul(runs));
        let mut stacked: Vec<Buffer> = plan.outputs[first..].iter().map(with_all_rows).collect();
        for (pointer, output) in output_pointers[first..].iter_mut().zip(&mut stacked) {
            *pointer = output.bytes_mut().as_mut_ptr();
        }
        self.kept = inputs.len();
        self.rows = Rows { sliced, stacked, left: runs };
    }

    /// Drops all inputs, and returns the stacked outputs.
    pub fn release(&mut self) -> Vec<Buffer> {
        self.inputs.clear();
        self.outputs.clear();
        self.kept = 0;
        std::mem::take(&mut self.rows).stacked
    }

    /// Runs the plan on the inputs supplied. Only an output with no input to replace is allocated.
    pub fn run(&mut self) -> impl Iterator<Item = Buffer> {
        let Self { plan, inputs, outputs, taken, input_pointers, output_pointers, .. } = self;
        let kept = self.kept;
        assert_eq!(inputs.len(), plan.inputs.len());
        for at in kept..inputs.len() {
            input_pointers[at] = start_of(&inputs[at], plan.inputs[at], 1);
        }
        outputs.clear();
        taken.clear();
        let returned = plan.outputs.len() - self.rows.stacked.len();
        for (index, (extent, &donor)) in
            plan.outputs[..returned].iter().zip(&plan.donors).enumerate()
        {
            let donor = donor.filter(|&donor| donor >= kept && inputs[donor].is_unique());
            taken.extend(donor.map(|donor| (donor, index)));
            outputs.push(match donor {
                Some(donor) => std::mem::replace(&mut inputs[donor], Buffer::zeros(DType::U8, 0)),
                None => Buffer::to_overwrite(extent.dtype, extent.len),
            });
        }
        for (pointer, output) in output_pointers.iter_mut().zip(&mut *outputs) {
            *pointer = output.bytes_mut().as_mut_ptr();
        }
        taken.iter().for_each(|&(input, output)| input_pointers[input] = output_pointers[output]);
        // SAFETY: the inputs were checked, and the outputs are unshared memory of the plan's extents.
        unsafe { self.run_on_pointers() };
        self.inputs.truncate(kept);
        self.outputs.drain(..)
    }

    /// Like [`Self::run`], with the bytes of the inputs that are not kept. Nothing is allocated after
    /// the first call, and the outputs last until the next.
    #[inline]
    pub fn run_on_bytes<'a>(&mut self, mut given: impl Iterator<Item = &'a [u8]>) -> &[Buffer] {
        let Self { plan, outputs, input_pointers, output_pointers, .. } = self;
        assert_eq!(self.inputs.len(), self.kept);
        for (pointer, extent) in input_pointers.iter_mut().zip(&plan.inputs).skip(self.kept) {
            let bytes = given.next().expect("each input has bytes");
            let is_aligned =
                bytes.is_empty() || bytes.as_ptr().addr() & (extent.dtype.size() - 1) == 0;
            assert!(bytes.len() == extent.bytes() && is_aligned);
            assert!(extent.dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1));
            *pointer = bytes.as_ptr().cast_mut();
        }
        if outputs.is_empty() {
            let returned = &plan.outputs[..plan.outputs.len() - self.rows.stacked.len()];
            outputs.extend(returned.iter().map(|extent| Buffer::zeros(extent.dtype, extent.len)));
        }
        for (pointer, output) in output_pointers.iter_mut().zip(outputs) {
            *pointer = output.bytes_mut().as_mut_ptr();
        }
        // SAFETY: the inputs were checked, and the outputs are unshared memory of the plan's extents.
        unsafe { self.run_on_pointers() };
        &self.outputs
    }

    /// Runs the plan, and then moves on to the next rows.
    ///
    /// # Safety
    /// The pointers of all inputs that are not kept, and of all outputs that are returned, must be valid.
    #[inline]
    unsafe fn run_on_pointers(&mut self) {
        let Self { plan, frame, input_pointers, output_pointers, .. } = self;
        let kept = self.kept;
        let Rows { sliced, stacked, left } = &mut self.rows;
        let returned = plan.outputs.len() - stacked.len();
        if *sliced + stacked.len() > 0 {
            *left = left.checked_sub(1).expect("a row is left");
        }
        let locate = |port| match port {
            Port::Input(index) => input_pointers[index],
            Port::Output(index) => output_pointers[index],
        };
        // SAFETY: the caller vouches for the pointers, and only a `LoopBody` writes to its inputs.
        unsafe { frame.run(plan, locate) };
        for (pointer, row) in
            input_pointers[..kept].iter_mut().zip(&plan.inputs).skip(kept - *sliced)
        {
            *pointer = pointer.wrapping_add(row.bytes());
        }
        for (pointer, row) in output_pointers.iter_mut().zip(&plan.outputs).skip(returned) {
            *pointer = pointer.wrapping_add(row.bytes());
        }
    }
}
