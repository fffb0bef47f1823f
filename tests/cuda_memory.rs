//! Filling an NVIDIA GPU, which no other test could run beside. It needs the hardware.
#![cfg(feature = "cuda")]

#[path = "support/gpu.rs"]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};

use keyfold::array::with_default_device;
use keyfold::prelude::*;

/// A gibibyte.
const LEN: usize = 1 << 28;

#[test]
fn exhausted_memory_is_an_error_for_all_that_it_spoils_and_for_nothing_else() {
    let read = |array: &Array| {
        catch_unwind(AssertUnwindSafe(|| array.item::<i32>()))
            .map_err(|panic| *panic.downcast::<String>().unwrap())
    };
    let ran_out = |array: &Array| read(array).is_err_and(|it| it.contains("its memory ran out"));
    assert_eq!(support::gpu().kind(), "cuda", "set KEYFOLD_TEST_DEVICE=cuda");
    with_default_device(support::gpu(), || {
        let numbers = jit(|first: Array| Array::arange(LEN) + first);
        let mut held = Vec::new();
        let (largest, derived) = loop {
            held.push(numbers((held.len() as i32).into()));
            let largest = held[held.len() - 1].max();
            let derived = &largest + 1;
            match read(&largest) {
                Ok(largest) => assert_eq!(largest as usize, LEN - 1 + held.len() - 1),
                Err(_) => break (largest, derived),
            }
        };
        assert!(ran_out(&largest) && ran_out(&derived) && ran_out(&(&derived * 2)));
        println!("{} GiB fitted", held.len() - 1);

        assert_eq!(read(&held[1].min()), Ok(1));
        drop(held);
        // The pages that are idle now must make way for one of another size.
        assert_eq!(read(&Array::arange(3 * LEN).max()), Ok(3 * LEN as i32 - 1));
    });
}
