//! The runtime that Burn's CUDA and wgpu backends share.

#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "cuda")]
pub mod nvrtc;
mod translate;
#[cfg(feature = "wgpu")]
pub mod wgpu;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use cubecl::future::block_on;
use cubecl::ir::StorageType;
use cubecl::prelude::{
    ArrayArg, ComputeClient, CubeCount, CubeKernel, KernelDefinition, KernelId, KernelLauncher,
    KernelMetadata,
};
use cubecl::server::{Handle, ServerError};
use cubecl::stream_id::StreamId;
use keyfold_backend::panic_message;

use self::translate::{WORD, cube_dim, settings, translate};
use crate::download::{Piece, diagnose, rounds};
use crate::runtime::{Built, Call, Failure, Launch, Memory, Part, Receive, Runtime, grid};

/// An allocation of at least this many bytes gets a page of its own size. A pool's page for it
/// would be up to a quarter of the GPU's memory.
const OWN_PAGE: usize = 1 << 28;
/// How many sizes of dedicated pages are remembered.
const PAGE_SIZES: usize = 16;
/// The most words in one piece of a read, which is 32 MiB. On CUDA a piece goes through a pool of
/// pinned host memory that is never freed, and whose pages grow with the piece to many gigabytes.
const WORDS_IN_A_PIECE: usize = 1 << 23;
/// The most words that are read at once. Each further round waits for all that has been queued since.
const WORDS_IN_A_ROUND: usize = 8 * WORDS_IN_A_PIECE;

/// Runs Burn's product of two factors into a result. Returns false if Burn has no kernel for the
/// sizes.
type Product<R> = fn(&ComputeClient<R>, [Handle; 3], [usize; 4]) -> bool;

type Prepare = Box<dyn Fn(&[Arc<Built>]) + Send + Sync>;

/// What only some backends can do.
struct Extras<R: cubecl::Runtime> {
    tf32_product: Option<Product<R>>,
    prepare: Option<Prepare>,
}

struct Cube<R: cubecl::Runtime> {
    client: ComputeClient<R>,
    extras: Extras<R>,
    /// The latest sizes of dedicated pages.
    page_sizes: Mutex<VecDeque<usize>>,
    /// The first failure is kept, since CubeCL reports it once and then returns whatever is in
    /// memory.
    driver_failure: Mutex<Option<String>>,
}

/// Turns a panic into an error, since CubeCL reports some failures by panicking.
fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| panic_message(&*panic).to_owned())
}

#[allow(unsafe_code)]
fn start<R: cubecl::Runtime>(
    device: &R::Device,
    extras: Extras<R>,
) -> Result<Box<dyn Runtime>, String> {
    let mut client = guarded(|| R::client(device))
        .map_err(|cause| format!("its driver would not start it ({cause})"))?;
    // SAFETY: with one stream for all threads, work runs in the order in which it was queued. So
    // memory that is free or unshared on the host is free or unshared for the next kernel too.
    unsafe { client.set_stream(StreamId::current()) };
    let page_sizes = Mutex::default();
    let driver_failure = Mutex::default();
    Ok(Box::new(Cube { client, extras, page_sizes, driver_failure }))
}

fn handle(memory: &Memory) -> Handle {
    memory.downcast_ref::<Handle>().expect("a runtime gets only its own memory").clone()
}

fn part((memory, words): &Part) -> Handle {
    let allocation = handle(memory);
    let after = allocation.size_in_used() - 4 * words.end as u64;
    allocation.offset_start(4 * words.start as u64).offset_end(after)
}

/// A launch in CubeCL's queue.
struct Queued(Arc<Built>, Arc<Call>);

impl KernelMetadata for Queued {
    fn id(&self) -> KernelId {
        KernelId::new::<Self>().cube_dim(cube_dim()).info(self.0.id)
    }

    fn address_type(&self) -> StorageType {
        WORD
    }
}

impl CubeKernel for Queued {
    fn define(&self) -> KernelDefinition {
        translate(&self.0.code)
    }
}

/// A launch on memory that could not be allocated panics on CubeCL's own thread, which only logs
/// the panic. So the launch marks its outputs as failed while it is dropped.
impl Drop for Queued {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.1.of_outputs.fail();
        }
    }
}

impl<R: cubecl::Runtime> Cube<R> {
    #[allow(unsafe_code)]
    fn reserve(&self, words: usize, allocate: impl FnOnce() -> Handle) -> Memory {
        use cubecl::MemoryAllocationMode::{Auto, Persistent};

        if 4 * words < OWN_PAGE {
            return Arc::new(allocate());
        }
        let mut sizes = self.page_sizes.lock().unwrap_or_else(PoisonError::into_inner);
        if !sizes.contains(&words) {
            // Idle pages of other sizes would be of no use to this allocation.
            self.client.memory_cleanup();
            sizes.truncate(PAGE_SIZES - 1);
            sizes.push_front(words);
        }
        // SAFETY: the lock keeps the two changes of mode together. Either mode suits any allocation.
        unsafe {
            self.client.allocation_mode(Persistent);
            let handle = allocate();
            self.client.allocation_mode(Auto);
            Arc::new(handle)
        }
    }

    fn settle<T>(&self, wait: impl Future<Output = Result<T, ServerError>>) -> Result<T, Failure> {
        let mut known = self.driver_failure.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cause) = &*known {
            return Err(Failure::Driver(cause.clone()));
        }
        let failure = match guarded(|| block_on(wait)) {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(error)) => Failure::Driver(first_cause(&error)),
            Err(message) => diagnose(&message, || {
                guarded(|| block_on(self.client.sync()))?.map_err(|error| first_cause(&error))
            }),
        };
        if let Failure::Driver(cause) = &failure {
            *known = Some(cause.clone());
        }
        Err(failure)
    }
}

fn first_cause(error: &ServerError) -> String {
    match error {
        ServerError::ServerUnhealthy { errors, .. } if !errors.is_empty() => {
            first_cause(&errors[0])
        }
        _ => error.to_string(),
    }
}

impl<R: cubecl::Runtime> Runtime for Cube<R> {
    fn allocate(&self, words: usize) -> Memory {
        self.reserve(words, || self.client.empty(4 * words))
    }

    fn write(&self, bytes: &[u8]) -> Memory {
        self.reserve(bytes.len() / 4, || self.client.create_from_slice(bytes))
    }

    fn read(&self, parts: &[Part], receive: Receive) -> Result<(), Failure> {
        let ranges = parts.iter().map(|part| part.1.clone());
        for round in rounds(ranges, WORDS_IN_A_PIECE, WORDS_IN_A_ROUND) {
            let handle_of = |piece: &Piece| part(&(parts[piece.part].0, piece.words.clone()));
            let handles = round.iter().map(handle_of).collect();
            let contents = self.settle(async { self.client.read_async(handles).await })?;
            for (piece, bytes) in round.iter().zip(&contents) {
                receive(piece.part, piece.words.start, bytemuck::cast_slice(bytes));
            }
        }
        Ok(())
    }

    fn prepare(&self, kernels: &[Arc<Built>]) {
        self.extras.prepare.as_ref().inspect(|prepare| prepare(kernels));
    }

    fn wait(&self) -> Result<(), Failure> {
        self.settle(async { self.client.sync().await })
    }

    #[allow(unsafe_code)]
    fn launch(&self, Launch { kernel, memories, parameters, cubes, call }: Launch) {
        let mut launcher = KernelLauncher::<R>::new(settings());
        for handle in memories.iter().map(|memory| handle(memory)) {
            let words = handle.size_in_used() as usize / 4;
            // SAFETY: the length is the allocation's own, and the launch checks indices against it.
            launcher
                .register_array(unsafe { ArrayArg::from_raw_parts(handle, words) }, WORD.into());
        }
        parameters[..kernel.parameters].iter().for_each(|&word| launcher.register_scalar(word));
        let [columns, rows] = grid(cubes).map(|len| len as u32);
        let count = CubeCount::Static(columns, rows, 1);
        launcher.launch(count, Queued(kernel.clone(), call.clone()), &self.client);
        // CubeCL compiles a kernel on its own thread, at the first launch. NVRTC crashes if the
        // process ends meanwhile, as it may if nobody reads the result, so we wait for that thread.
        if !kernel.has_been_launched.swap(true, Ordering::Relaxed) {
            _ = self.client.exclusive(|| ());
        }
    }

    fn has_tf32_product(&self, sizes @ [count, m, k, n]: [usize; 4]) -> bool {
        // The only way to find out is to try. Without a kernel, Burn may also panic.
        self.extras.tf32_product.is_some_and(|product| {
            let operands = [m * k, k * n, m * n].map(|words| handle(&self.allocate(count * words)));
            guarded(|| product(&self.client, operands, sizes)) == Ok(true)
        })
    }

    fn tf32_product(&self, operands: [Part; 3], sizes: [usize; 4]) {
        let product = self.extras.tf32_product.expect("the plan has asked");
        assert!(product(&self.client, operands.each_ref().map(part), sizes));
    }

    fn most_words(&self) -> usize {
        // Kernels count in 32 bits, and the largest GPUs would allow more.
        (self.client.properties().memory.max_page_size / 4).min(i32::MAX as u64) as usize
    }

    fn most_buffers(&self) -> usize {
        // CubeCL binds one more buffer, for the parameters. Many buffers would pass CUDA's limit on
        // a kernel's parameters.
        self.client.properties().hardware.max_bindings.min(32) as usize - 1
    }
}
