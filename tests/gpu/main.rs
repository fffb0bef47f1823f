//! A GPU against the CPU. The reference cases run on it too, from `tests/reference`.
#![cfg(any(feature = "cuda", feature = "wgpu"))]

mod kernels;
mod plans;
#[path = "../../crates/array/tests/array/programs.rs"]
mod programs;
#[path = "../support/gpu.rs"]
mod support;
mod training;

use keyfold::array::{device_get, device_put, with_default_device};
use keyfold::prelude::*;
use support::gpu;

/// `function` of `inputs`, compiled, on the GPU and on the CPU.
fn both<T: Tree, U: Tree>(inputs: T, function: impl Fn(T) -> U) -> [U; 2] {
    let on_gpu = with_default_device(gpu(), || jit(&function)(device_put(&inputs, gpu())));
    tree::for_each(&on_gpu, |leaf| assert_eq!(leaf.block_until_ready().device(), gpu()));
    [device_get(&on_gpu), jit(&function)(inputs)]
}

fn normal<const N: usize>(seed: u64, shape: [usize; N]) -> Array {
    random::normal(Key::new(seed), shape)
}

/// Small whole numbers, whose sums and products are exact in any order.
fn whole(seed: u64, shape: &[usize]) -> Array {
    random::randint(Key::new(seed), shape, -4, 5).astype(DType::F32)
}
