//! Machine code for a plan's steps, made for their exact shapes, with the portable kernels' bits.
//!
//! | File | Job |
//! | --- | --- |
//! | `chain`, `fold`, `product`, `dots`, `convolution` | The loops for each kind of work |
//! | `tile`, `panel` | Sums of products in registers, and their operand in the cache |
//! | `walk` | Loops over views, and the addresses inside them |
//! | `block`, `arithmetic` | Straight-line vector code, on values that have no registers yet |
//! | `allocate` | Gives them registers |
//! | `assembler`, `lanes`, `opcodes` | Instructions, for AVX2 and AVX-512 |
//! | `memory` | Pages that are written first, and can only be executed afterwards |
//!
//! A step with a type or an operation that the emitter lacks runs on its portable kernels.

mod allocate;
mod arithmetic;
mod assembler;
mod block;
mod chain;
mod convolution;
mod dots;
mod fold;
mod lanes;
mod memory;
mod opcodes;
mod panel;
mod product;
mod tile;
mod walk;

use self::assembler::{Assembler, Splat, Width};
use self::memory::Executable;
use crate::SimdLevel;
use crate::simd::Isa;
use crate::work::Work;

/// The function for a run of steps. It takes the table of slots and the constants.
type Function = unsafe extern "sysv64" fn(*const *mut u8, *const Splat);

pub(crate) struct Code {
    memory: Executable,
    constants: Vec<Splat>,
    /// For each step that starts a run: the offset of its function, and the step after the run.
    runs: Vec<Option<(usize, usize)>>,
}

impl Code {
    /// Makes code for steps that do `works`. A run ends at each step for which `is_last` holds.
    /// Returns `None` for a level without vectors, or where executable memory is refused.
    pub fn new<'a>(
        level: SimdLevel,
        works: impl Iterator<Item = Option<&'a Work>>,
        is_last: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let widest = match level.0 {
            Isa::Scalar => return None,
            Isa::Avx2(_) => Width::Ymm,
            Isa::Avx512(_) => Width::Zmm,
        };
        let mut assembler = Assembler::new();
        let mut runs = Vec::new();
        let mut open = None;
        for (step, work) in works.enumerate() {
            runs.push(None);
            let before = assembler.len();
            let start = open.unwrap_or_else(|| (step, assembler.begin_function()));
            let is_made = work.and_then(|work| emit(&mut assembler, widest, work)).is_some();
            if is_made {
                runs[start.0] = Some((start.1, step + 1));
                open = Some(start);
            } else {
                assembler.truncate(before);
            }
            if (is_last(step) || !is_made) && open.take().is_some() {
                assembler.end_function();
            }
        }
        if open.is_some() {
            assembler.end_function();
        }
        let (bytes, constants) = assembler.finish();
        Some(Self { memory: Executable::new(&bytes)?, constants, runs })
    }

    /// Whether a run of steps starts at `step`.
    pub fn has(&self, step: usize) -> bool {
        self.runs[step].is_some()
    }

    /// Executes the run that starts at `step`, if there is one, and returns the step after it.
    ///
    /// # Safety
    /// As for the kernels of the steps in the run.
    #[inline]
    pub unsafe fn run_from(&self, step: usize, slots: &[*mut u8]) -> Option<usize> {
        let (offset, next) = self.runs[step]?;
        // SAFETY: a function starts there, and it touches only the views of its steps, the scratch
        // memory that their kernels reserved, the constants and its own stack frame.
        unsafe {
            let function = std::mem::transmute::<*const u8, Function>(self.memory.at(offset));
            function(slots.as_ptr(), self.constants.as_ptr());
        }
        Some(next)
    }
}

fn emit(assembler: &mut Assembler, widest: Width, work: &Work) -> Option<()> {
    match work {
        Work::Chain(chain) => chain::emit(assembler, widest, chain),
        Work::Fold(fold) => fold::emit(assembler, widest, fold),
        Work::Product(product) if product.as_dots => dots::emit(assembler, product),
        Work::Product(product) => product::emit(assembler, widest, product),
        Work::Convolution(work) => convolution::emit(assembler, widest, work),
    }
}
