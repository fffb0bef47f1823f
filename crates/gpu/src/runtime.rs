//! What plans need of a backend.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::code::Code;

/// wgpu allows this many cubes along one axis.
pub(crate) const CUBES_IN_A_ROW: usize = 65_535;

/// The columns and rows of a launch of `cubes`. With several rows it may have a few cubes too many.
pub(crate) fn grid(cubes: usize) -> [usize; 2] {
    let rows = cubes.div_ceil(CUBES_IN_A_ROW);
    [cubes.div_ceil(rows), rows]
}

/// An allocation of a [`Runtime`].
pub(crate) type Memory = Arc<dyn Any + Send + Sync>;
/// A range of words of an allocation.
pub(crate) type Part<'a> = (&'a Memory, Range<usize>);
/// Gets each piece of a read: the index of its part, its offset in the allocation, and its words.
pub(crate) type Receive<'a> = &'a mut dyn FnMut(usize, usize, &[u32]);

/// A GPU's backend. All threads share one queue, and only `read` and `wait` wait for the work.
pub(crate) trait Runtime: Send + Sync {
    fn allocate(&self, words: usize) -> Memory;
    /// A new allocation with `bytes`, which are whole words.
    fn write(&self, bytes: &[u8]) -> Memory;
    fn read(&self, parts: &[Part], receive: Receive) -> Result<(), Failure>;
    fn wait(&self) -> Result<(), Failure>;
    /// Lets the backend compile `kernels` side by side, before their first launches.
    fn prepare(&self, kernels: &[Arc<Built>]);
    fn launch(&self, launch: Launch);
    /// Whether TF32 has been asked for, and there is a kernel for a product of `[batch, m, k, n]`.
    fn has_tf32_product(&self, sizes: [usize; 4]) -> bool;
    /// Queues a TF32 product of row-major operands.
    fn tf32_product(&self, left_right_result: [Part; 3], sizes: [usize; 4]);
    /// The most words in one allocation.
    fn most_words(&self) -> usize;
    /// The most allocations that one kernel can use.
    fn most_buffers(&self) -> usize;
}

/// Code that a GPU compiles once, when it is first launched.
#[cfg_attr(not(feature = "cube"), expect(dead_code, reason = "only a backend reads it"))]
pub(crate) struct Built {
    pub code: Code,
    pub parameters: usize,
    pub has_been_launched: AtomicBool,
    /// The kernel's number on its GPU, and a hash for caches that outlive the process.
    pub id: (usize, u64),
}

#[cfg_attr(not(feature = "cube"), expect(dead_code, reason = "only a backend reads it"))]
pub(crate) struct Launch<'a> {
    pub kernel: &'a Arc<Built>,
    pub memories: &'a [&'a Memory],
    /// At least as many parameters as the kernel takes.
    pub parameters: &'a [u32],
    pub cubes: usize,
    /// The call that is marked as failed if the launch does not happen.
    pub call: &'a Arc<Call>,
}

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// An allocation failed. Only what was to be computed in or from it is lost.
    Memory,
    /// The driver failed with this message. Any result may be affected, so all are lost.
    #[cfg_attr(
        not(any(feature = "cube", test)),
        expect(dead_code, reason = "only a backend fails so")
    )]
    Driver(String),
}

/// Whether the launches that give some tensors have all happened, as far as is known yet.
#[derive(Clone, Default)]
pub(crate) struct Health(Arc<AtomicBool>);

impl Health {
    pub fn fail(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.0.load(Ordering::Acquire) { Err(Failure::Memory) } else { Ok(()) }
    }
}

/// One run of a plan, which lasts until the device has taken its last launch off the queue.
#[derive(Default)]
pub(crate) struct Call {
    pub of_inputs: Vec<Health>,
    pub of_outputs: Health,
}

impl Call {
    pub fn check(&self) -> Result<(), Failure> {
        self.of_inputs.iter().chain([&self.of_outputs]).try_for_each(Health::check)
    }
}

/// The calls that made this call's inputs were queued before it, so their health is known by now.
impl Drop for Call {
    fn drop(&mut self) {
        if self.check().is_err() {
            self.of_outputs.fail();
        }
    }
}
