//! Compiling kernels with NVRTC, apart from their launches.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use cubecl::Compiler;
use cubecl::cuda::{CudaCompiler, install};
use cubecl::server::ExecutionMode;
use cudarc::driver::result::{DriverError, ctx, device, module, primary_ctx};
use cudarc::nvrtc::{CompileError, CompileOptions, Ptx, compile_ptx_with_opts};

use super::cuda::check_toolkit;
use super::translate::{WORD, translate};
use crate::code::Code;
use crate::runtime::Built;

/// Compiles `code` as a launch on CUDA would. It needs NVRTC and the headers, but no GPU.
pub fn check(code: &Code, architecture: &str) -> Result<(), String> {
    check_toolkit(false)?;
    // Optimising finds no further fault, and takes most of the time.
    compile(code, architecture, "--Ofast-compile=max").map(drop)
}

/// Compiles and loads `kernels` on all cores, and drops the results.
///
/// CubeCL compiles each kernel at its first launch, one after another. NVRTC and the driver both
/// cache their results on disk, so CubeCL then finds the work done. `card` is the architecture of
/// the GPU with this `index`, such as 90. An error here recurs at the launch, which reports it.
pub fn fill_caches(kernels: &[Arc<Built>], index: u8, card: i32) {
    // The caches are keyed by the options, so these must be CubeCL's.
    let architecture = format!("sm_{card}{}", if card >= 90 { "a" } else { "" });
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some(kernel) = kernels.get(next.fetch_add(1, Ordering::Relaxed)) {
            _ = compile(&kernel.code, &architecture, "-lineinfo").map(|ptx| load(&ptx, index));
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(kernels.len());
    if threads > 1 {
        thread::scope(|scope| {
            (0..threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
        });
    }
}

fn compile(code: &Code, architecture: &str, option: &str) -> Result<Ptx, String> {
    let mut features = <CudaCompiler as Compiler>::CompilationOptions::default();
    features.supports_features.grid_constants = true;
    let kernel =
        CudaCompiler::default().compile(translate(code), &features, ExecutionMode::Checked, WORD);
    let source = kernel.map_err(|error| error.to_string())?.to_string();
    let include = |path: std::path::PathBuf| format!("--include-path={}", path.display());
    let mut options = vec![
        format!("--gpu-architecture={architecture}"),
        include(install::include_path()),
        option.to_owned(),
    ];
    options.extend(Some(install::cccl_include_path()).filter(|path| path.exists()).map(include));
    let options = CompileOptions { options, ..CompileOptions::default() };
    compile_ptx_with_opts(&source, options).map_err(|error| match error {
        CompileError::CompileError { log, .. } => format!("{}\n{source}", log.to_string_lossy()),
        other => other.to_string(),
    })
}

/// Has the driver translate `ptx` for the GPU with this `index`.
#[allow(unsafe_code)]
fn load(ptx: &Ptx, index: u8) -> Result<(), DriverError> {
    let text = ptx.as_bytes().expect("NVRTC has made it");
    let card = device::get(index.into())?;
    // SAFETY: the driver has just given us `card`, NVRTC ends its text with a zero, and nothing else
    // uses the module. CubeCL holds the same context, so releasing it here does not end it.
    unsafe {
        let loaded = ctx::set_current(primary_ctx::retain(card)?)
            .and_then(|()| module::load_data(text.as_ptr().cast()))
            .and_then(|loaded| module::unload(loaded));
        primary_ctx::release(card).and(loaded)
    }
}
