//! Orders a program's tasks into waves. No task of a wave depends on another task of that wave.

use std::collections::HashMap;

use super::merge::is_large;
use crate::Program;
use crate::code::Access;
use crate::program::{Recorded, Step};
use crate::task::Task;

/// Every step that prints writes this imaginary slot, so that the prints stay in order.
const SCREEN: usize = usize::MAX;

/// The first wave that may read a slot, and the first that may write it.
#[derive(Clone, Copy, Default)]
struct Ready {
    to_read: usize,
    to_write: usize,
}

/// Puts each step in the earliest possible wave. Large steps keep their order, since they gain
/// nothing from sharing a launch, and their results would only wait in memory.
pub(super) fn arrange(program: &Program, steps: Vec<Recorded>) -> Vec<Recorded> {
    let mut ready: HashMap<usize, Ready> = HashMap::new();
    let mut waves = Vec::<(Vec<Task>, Vec<Recorded>)>::new();
    let mut last_large = 0;
    for step in steps {
        let mut accesses = program.accesses(&step);
        let prints = step.any(&|step| matches!(step, Step::Inspect(..)));
        accesses.extend(prints.then(|| Access::writing(SCREEN)));
        let earliest = |access: &Access| {
            let ready = ready.get(&access.slot).copied().unwrap_or_default();
            if access.is_written { ready.to_write } else { ready.to_read }
        };
        let mut wave = accesses.iter().map(earliest).max().unwrap_or(0);
        if step.any(&|step| matches!(step, Step::Kernels(tasks) if tasks.iter().any(is_large))) {
            wave = wave.max(last_large);
            last_large = wave;
        }
        for access in accesses {
            let ready = ready.entry(access.slot).or_default();
            ready.to_write = ready.to_write.max(wave + 1);
            ready.to_read = if access.is_written { wave + 1 } else { ready.to_read };
        }

        waves.resize_with(waves.len().max(wave + 1), Default::default);
        let (tasks, others) = &mut waves[wave];
        match step {
            Step::Kernels(own) => tasks.extend(own),
            Step::Block(control, body) => others.push(Step::Block(control, arrange(program, body))),
            other => others.push(other),
        }
    }
    let in_order = |(tasks, others): (Vec<Task>, _)| {
        (!tasks.is_empty()).then_some(Step::Kernels(tasks)).into_iter().chain(others)
    };
    waves.into_iter().flat_map(in_order).collect()
}
