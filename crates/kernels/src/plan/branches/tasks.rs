//! A plan's steps as a graph: what each step costs, and which steps must come before it.

use std::collections::HashMap;

use crate::plan::place::Usage;
use crate::plan::{Home, Plan, Port};
use crate::view::Slot;

pub(super) struct Task {
    /// A rough estimate of the step's cost.
    pub cycles: usize,
    /// The earlier steps that this step depends on, each with the bytes of memory that both touch.
    pub after: Vec<(usize, usize)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Memory {
    Result(Slot),
    Port(Port),
}

/// Reuse of the arena makes no dependency, since branches place their results anew. Reuse of a port
/// does.
pub(super) fn tasks(plan: &Plan) -> Vec<Task> {
    let memory = |slot: Slot| match plan.homes[slot.0] {
        Home::Port(port) => Memory::Port(plan.holder_of(port)),
        _ => Memory::Result(slot),
    };
    // For each piece of memory, the step that last wrote it, and the steps that have read it since.
    let mut users: HashMap<Memory, (Option<usize>, Vec<usize>)> = HashMap::new();
    let task = |(step, Usage { reads, writes, .. }): (usize, &Usage)| {
        let mut after = Vec::new();
        for &slot in reads {
            let (writer, readers) = users.entry(memory(slot)).or_default();
            after.extend(writer.map(|writer| (writer, plan.slots[slot.0].bytes())));
            readers.push(step);
        }
        for &slot in writes {
            let (writer, readers) = users.entry(memory(slot)).or_default();
            let earlier = writer.replace(step).into_iter().chain(readers.drain(..));
            after.extend(earlier.map(|earlier| (earlier, plan.slots[slot.0].bytes())));
        }
        after.retain(|&(earlier, _)| earlier != step);
        after.sort_unstable_by(|a, b| b.cmp(a));
        after.dedup_by_key(|&mut (earlier, _)| earlier);
        Task { cycles: cycles(plan, step), after }
    };
    plan.usages.iter().enumerate().map(task).collect()
}

pub(super) fn cycles(plan: &Plan, step: usize) -> usize {
    const TO_START: usize = 30;
    let usage = &plan.usages[step];
    let written = || usage.writes.iter().map(|slot| plan.slots[slot.0].len).sum::<usize>();
    let work = match &plan.steps[step].work {
        Some(work) => work.cycles(),
        None if usage.is_plain_copy => 0,
        None => 2 * written(),
    };
    TO_START + work
}
