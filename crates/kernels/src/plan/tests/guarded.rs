//! Runs a plan with each of its arrays against a page that cannot be touched.

use std::collections::HashMap;
use std::{ptr, slice};

use keyfold_backend::Buffer;

use crate::plan::{Context, Extent, Home, Plan, Pointers, Port};

const PAGE: usize = 1 << 14;

/// Bytes between two guards, and against the one after them or the one before.
struct Guarded {
    pages: *mut u8,
    mapped: usize,
    start: *mut u8,
}

impl Guarded {
    fn new(bytes: &[u8], is_at_the_end: bool) -> Self {
        let open = bytes.len().next_multiple_of(PAGE);
        let (mapped, flags) = (open + 2 * PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: all of this is inside the new mapping.
        unsafe {
            let pages =
                libc::mmap(ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0).cast::<u8>();
            assert_eq!(
                libc::mprotect(pages.add(PAGE).cast(), open, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            let start = pages.add(PAGE + if is_at_the_end { open - bytes.len() } else { 0 });
            ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len());
            Self { pages, mapped, start }
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: they are its own.
        unsafe { libc::munmap(self.pages.cast(), self.mapped) };
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Place {
    Arena(usize, usize),
    Constant(usize),
    Input(usize),
    Output(usize),
}

/// The outputs, and how many steps were machine code. Every output that can takes over an input.
pub fn run(plan: &Plan, inputs: &[Buffer], is_at_the_end: bool) -> (Vec<Buffer>, usize) {
    let place_of = |port| match port {
        Port::Input(index) => Place::Input(index),
        Port::Output(index) => plan.donors[index].map_or(Place::Output(index), Place::Input),
    };
    let mut memory = HashMap::new();
    let pointer = |(slot, (home, extent)): (usize, (&Home, &Extent))| {
        let place = match *home {
            Home::Arena(offset) | Home::Apart(offset, _) => Place::Arena(offset, extent.bytes()),
            Home::Constant(_) => Place::Constant(slot),
            Home::Port(port) => place_of(port),
        };
        let unwritten = vec![1; extent.bytes()];
        let bytes = match (home, &place) {
            (Home::Constant(values), _) => values.bytes(),
            (_, &Place::Input(index)) => inputs[index].bytes(),
            _ => &unwritten,
        };
        memory.entry(place).or_insert_with(|| Guarded::new(bytes, is_at_the_end)).start
    };
    let pointers: Vec<*mut u8> =
        plan.homes.iter().zip(&plan.slots).enumerate().map(pointer).collect();

    let (mut at, mut emitted) = (0, 0);
    while let Some(step) = plan.steps.get(at) {
        let mut context =
            Context { level: plan.level, pointers: Pointers(&pointers), frames: &mut [], plan };
        // SAFETY: each slot has memory of its extent, and no step calls a plan.
        unsafe {
            if let Some(next) = plan.code(false).and_then(|code| code.run_from(at, &pointers)) {
                (at, emitted) = (next, emitted + next - at);
            } else {
                step.kernels.iter().for_each(|kernel| kernel.run(&mut context));
                at += 1;
            }
        }
    }
    let output = |(index, extent): (usize, &Extent)| {
        let start = memory[&place_of(Port::Output(index))].start;
        // SAFETY: the output is of this extent.
        Buffer::from_bytes(extent.dtype, unsafe { slice::from_raw_parts(start, extent.bytes()) })
    };
    (plan.outputs.iter().enumerate().map(output).collect(), emitted)
}
