//! Gives each element of a narrow type a word of its own. Large images are widened on the GPU, so
//! that only their bytes travel there.

use std::sync::Arc;

use keyfold_backend::DType;

use crate::Gpu;
use crate::code::{Access, Area, CUBE_THREADS, Code, Kernel};
use crate::elements::narrow;
use crate::runtime::{Call, Launch, Memory};
use crate::tensor::Elements;

/// Queues the widening of the `len` elements of `dtype` that are side by side in `packed`.
pub(crate) fn widen(gpu: &Gpu, packed: &Memory, dtype: DType, len: usize) -> Elements {
    let memory = gpu.runtime.allocate(len);
    let call = Arc::<Call>::default();
    gpu.launch(Launch {
        kernel: &gpu.build(code(dtype)),
        memories: &[packed, &memory],
        parameters: &[len as u32],
        cubes: len.div_ceil(CUBE_THREADS),
        call: &call,
    });
    Elements::Stored { memory, offset: 0, health: call.of_outputs.clone() }
}

/// The kernel's parameter is the number of elements.
fn code(dtype: DType) -> Code {
    let kernel = Kernel::default();
    let [packed, wide] =
        [Access::reading(0), Access::writing(1)].map(|it| Area::Buffer(kernel.buffer(it)));
    let [cube, unit] = kernel.cube_and_unit();
    let position = cube * CUBE_THREADS as u32 + unit;
    let size = dtype.size() as u32;
    kernel.when(position.less(kernel.parameter(0)), || {
        let word = kernel.load(packed, position / (4 / size));
        kernel.store(wide, position, narrow(dtype, word >> (position % (4 / size) * (8 * size))));
    });
    kernel.code.take()
}
