//! Joins neighbouring steps, before their results are placed.

use super::Step;
use super::place::Usage;
use crate::view::Slot;
use crate::work::Fusion;

/// Joins the steps that can be one piece of machine code. The portable kernels of a joined step
/// still run one after another.
pub(super) fn fuse(
    mut steps: Vec<(Step, Usage)>,
    outputs: &[Slot],
    slots: usize,
) -> Vec<(Step, Usage)> {
    for fusion in Fusion::ALL {
        let mut fused: Vec<(Step, Usage)> = Vec::with_capacity(steps.len());
        for (step, usage) in steps {
            let joined = fused.last().filter(|(_, earlier)| may_join(earlier, &usage));
            let work = joined
                .and_then(|(earlier, _)| fusion.of(earlier.work.as_ref()?, step.work.as_ref()?));
            match fused.last_mut().filter(|_| work.is_some()) {
                Some((earlier, earlier_usage)) => {
                    earlier.label = format!("{}; {}", earlier.label, step.label);
                    earlier.kernels.extend(step.kernels);
                    earlier.work = work;
                    earlier_usage.join(usage);
                }
                None => fused.push((step, usage)),
            }
        }
        steps = fused;
    }

    // A value that only passes from one half of a step to the other need not reach memory.
    let mut is_needed = vec![false; slots];
    outputs.iter().for_each(|slot| is_needed[slot.0] = true);
    for (step, usage) in steps.iter_mut().rev() {
        if let Some(work) = &mut step.work {
            work.keep_only(|slot| is_needed[slot.0]);
        }
        // A later step may write only a part of a slot, and keep the rest.
        usage.reads.iter().chain(&usage.writes).for_each(|slot| is_needed[slot.0] = true);
    }
    steps
}

/// Steps stay apart if the later step would no longer work in place, if either is a copy that may
/// cost nothing, or if either writes only a part of its result.
fn may_join(earlier: &Usage, later: &Usage) -> bool {
    let is_in_use = |(source, _): &(Slot, Slot)| {
        earlier.reads.contains(source) && !earlier.writes.contains(source)
    };
    !earlier.is_plain_copy
        && !later.is_plain_copy
        && !later.is_partial
        && !earlier.is_partial
        && !later.in_place.iter().any(is_in_use)
}

impl Usage {
    fn join(&mut self, later: Self) {
        self.in_place.retain(|(source, _)| !later.reads.contains(source));
        // Machine code does not keep to the order in which kernels write a step's own results.
        let is_from_outside = |(source, _): &&(Slot, Slot)| !self.writes.contains(source);
        let in_place: Vec<_> = later.in_place.iter().filter(is_from_outside).copied().collect();
        self.in_place.extend(in_place);
        self.reads.extend(later.reads);
        self.writes.extend(later.writes);
    }
}
