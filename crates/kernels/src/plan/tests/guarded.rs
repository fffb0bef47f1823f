//! Runs a plan with a guard page beside each of its arrays.

use std::collections::HashMap;
use std::{ptr, slice};

use keyfold_backend::Buffer;

use crate::plan::shares::Shares;
use crate::plan::{Extent, Home, Plan, Pointers, Port};

const PAGE: usize = 1 << 14;

/// Bytes between two guard pages. They touch either the first guard or the second.
struct Guarded {
    pages: *mut u8,
    mapped: usize,
    start: *mut u8,
}

impl Guarded {
    fn new(bytes: &[u8], is_at_the_end: bool) -> Self {
        let open = bytes.len().next_multiple_of(PAGE);
        let mapped = open + 2 * PAGE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: every access is inside the new mapping.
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
        // SAFETY: this value owns the pages.
        unsafe { libc::munmap(self.pages.cast(), self.mapped) };
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Place {
    Arena(usize, usize),
    Constant(usize),
    Port(Port),
}

/// Returns the outputs, and how many steps ran as machine code. Each step is cut into at most
/// `shares` parts, and each output takes over an input's memory if it can.
pub fn run(
    plan: &Plan,
    inputs: &[Buffer],
    is_at_the_end: bool,
    shares: usize,
) -> (Vec<Buffer>, usize) {
    let place_of = |port| Place::Port(plan.holder_of(port));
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
            (_, &Place::Port(Port::Input(index))) => inputs[index].bytes(),
            _ => &unwritten,
        };
        memory.entry(place).or_insert_with(|| Guarded::new(bytes, is_at_the_end)).start
    };
    let pointers: Vec<*mut u8> =
        plan.homes.iter().zip(&plan.slots).enumerate().map(pointer).collect();

    let pointers = Pointers(&pointers);
    let mut at = 0;
    let mut emitted = 0;
    let shares = (shares > 1).then(|| Shares::new(plan, |_| shares));
    let code = plan.code(false).filter(|_| shares.is_none());
    while at < plan.steps.len() {
        // SAFETY: each slot has memory of its extent, and no step calls a plan.
        let (next, is_emitted) = unsafe {
            match shares.as_ref().is_some_and(|shares| shares.try_run(plan, at, pointers)) {
                true => (at + 1, true),
                false => (
                    plan.run_from(code, [at; 2], pointers, &mut []),
                    code.is_some_and(|it| it.has(at)),
                ),
            }
        };
        emitted += if is_emitted { next - at } else { 0 };
        at = next;
    }
    let output = |(index, extent): (usize, &Extent)| {
        let start = memory[&place_of(Port::Output(index))].start;
        // SAFETY: the output is of this extent.
        Buffer::from_bytes(extent.dtype, unsafe { slice::from_raw_parts(start, extent.bytes()) })
    };
    (plan.outputs.iter().enumerate().map(output).collect(), emitted)
}
