//! The runtime that Burn's CUDA and wgpu backends share.

#[cfg(feature = "cuda")]
pub mod cuda;
mod translate;
#[cfg(feature = "wgpu")]
pub mod wgpu;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use burn_backend::DType;
use burn_cubecl::CubeRuntime;
use burn_cubecl::kernel::matmul::{MatmulStrategy, matmul};
use burn_cubecl::tensor::CubeTensor;
use cubecl::future::block_on;
use cubecl::prelude::{ArrayArg, ComputeClient, CubeCount, KernelLauncher};
use cubecl::server::Handle;

use self::translate::{CUBE_THREADS, Translated, WORD, settings};
use crate::code::Code;
use crate::gpu::{Memory, Runtime};

struct Cube<R: CubeRuntime> {
    client: ComputeClient<R>,
    device: R::Device,
}

/// CubeCL reports some failures by panicking.
fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let literal = panic.downcast_ref::<&str>().map(|text| text.to_string());
        Err(literal.or_else(|| panic.downcast_ref::<String>().cloned()).unwrap_or_default())
    })
}

fn start<R: CubeRuntime>(device: R::Device) -> Result<Box<dyn Runtime>, String> {
    let client = guarded(|| Ok(R::client(&device)))
        .map_err(|cause| format!("its driver would not start it ({cause})"))?;
    Ok(Box::new(Cube::<R> { client, device }))
}

fn handle(memory: &Memory) -> Handle {
    memory.downcast_ref::<Handle>().expect("a runtime gets only its own memory").clone()
}

impl<R: CubeRuntime> Runtime for Cube<R> {
    fn allocate(&self, words: usize) -> Memory {
        Arc::new(self.client.empty(4 * words))
    }

    fn write(&self, words: &[u32]) -> Memory {
        Arc::new(self.client.create_from_slice(bytemuck::cast_slice(words)))
    }

    fn read(&self, memories: &[Memory]) -> Result<Vec<Vec<u32>>, String> {
        let read = || block_on(self.client.read_async(memories.iter().map(handle).collect()));
        let all = guarded(|| read().map_err(|error| error.to_string()))?;
        Ok(all.iter().map(|bytes| bytemuck::pod_collect_to_vec(&bytes[..])).collect())
    }

    fn wait(&self) -> Result<(), String> {
        guarded(|| block_on(self.client.sync()).map_err(|error| error.to_string()))
    }

    #[allow(unsafe_code)]
    fn launch(&self, code: Code, memories: &[Memory], arguments: &[u32], threads: usize) {
        let mut launcher = KernelLauncher::<R>::new(settings());
        for handle in memories.iter().map(handle) {
            let words = handle.size_in_used() as usize / 4;
            // SAFETY: the length is the allocation's own, and the launch checks indices against it.
            launcher
                .register_array(unsafe { ArrayArg::from_raw_parts(handle, words) }, WORD.into());
        }
        arguments.iter().for_each(|&word| launcher.register_scalar(word));
        // wgpu allows 65,535 cubes along one axis.
        let cubes = (threads as u32).div_ceil(CUBE_THREADS);
        let rows = cubes.div_ceil(u16::MAX.into());
        launcher.launch(
            CubeCount::Static(cubes.div_ceil(rows), rows, 1),
            Translated(Arc::new(code)),
            &self.client,
        );
    }

    fn matmul(&self, [left, right, result]: [&Memory; 3], [batch, m, k, n]: [usize; 4]) -> bool {
        let tensor = |memory, rows, columns| {
            let shape = [batch, rows, columns].into();
            CubeTensor::<R>::new_contiguous(
                self.client.clone(),
                self.device.clone(),
                shape,
                handle(memory),
                DType::F32,
            )
        };
        matmul(
            tensor(left, m, k),
            tensor(right, k, n),
            Some(tensor(result, m, n)),
            MatmulStrategy::Cube,
            DType::F32,
        )
        .is_ok()
    }

    fn most_words(&self) -> usize {
        // Kernels count in 32 bits, and the largest GPUs would allow more.
        (self.client.properties().memory.max_page_size / 4).min(i32::MAX as u64) as usize
    }

    fn most_buffers(&self) -> usize {
        // More would also pass CUDA's limit on the size of a kernel's arguments.
        self.client.properties().hardware.max_bindings.min(32) as usize
    }
}
