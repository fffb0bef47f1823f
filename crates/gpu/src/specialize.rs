//! Rewrites a task's code for its own sizes.
//!
//! With literal sizes, a GPU's compiler divides by multiplying and unrolls loops. The ranges of the
//! steps also show which tests always pass, and which indices need no check.

use crate::code::{Area, Argument, Function, Kernel, Kind, Step, Term, Value};
use crate::ranges::{Setting, ranges};
use crate::task::Task;

/// `task` with literals for its sizes. `words_of` gives the length of a slot.
pub(crate) fn specialize(task: &Task, setting: Setting, words_of: impl Fn(usize) -> usize) -> Task {
    let ranges = ranges(task, setting);
    Task::new(task.cubes, |kernel: &Kernel| {
        kernel.share(task.code.shared);
        let buffers: Vec<usize> = task.accesses.iter().map(|&it| kernel.buffer(it)).collect();
        let mut values: Vec<Value> = Vec::new();
        let mut ids = Vec::new();
        let mut are_blocks_kept = Vec::new();
        let zero = 0.of(kernel);
        for (&(step, kind), range) in task.code.steps.iter().zip(&ranges) {
            let copy = |step: Step| kernel.push(step.renumbered(&ids, &buffers), kind);
            let is_literal = |id: usize| values[id].literal().is_some();
            let proved = |area| match area {
                Area::Buffer(at) if (range.most as usize) < words_of(task.accesses[at].slot) => {
                    Area::UncheckedBuffer(at)
                }
                other => other,
            };
            let value = match step {
                Step::Argument(at) => match task.arguments[at] {
                    Argument::Size(word) => word.of(kernel),
                    other => kernel.take_argument(other),
                },
                // WGSL refuses arithmetic on literals that wraps around.
                Step::Combine(_, x, y) if kind == Kind::Word && is_literal(x) && is_literal(y) => {
                    range.word().map_or_else(|| copy(step), |word| word.of(kernel))
                }
                Step::Apply(Function::Reinterpret, x) if kind == Kind::Float => values[x].float(),
                Step::Select(flag, x, y) => match ranges[flag].word() {
                    Some(0) if !is_literal(y) => values[y],
                    Some(1) if !is_literal(x) => values[x],
                    _ => copy(step),
                },
                Step::Load(area, index) => copy(Step::Load(proved(area), index)),
                Step::Store(area, index, word) => copy(Step::Store(proved(area), index, word)),
                Step::If(times) | Step::Repeat(times) if ranges[times].word() == Some(1) => {
                    are_blocks_kept.push(false);
                    zero
                }
                Step::If(_) | Step::Repeat(_) => {
                    are_blocks_kept.push(true);
                    copy(step)
                }
                Step::End if are_blocks_kept.pop() == Some(false) => zero,
                _ => copy(step),
            };
            values.push(value);
            ids.push(value.id);
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::Access;
    use crate::ranges::Range;

    /// Copies `count` words of slot 0, from every `stride`-th word on, to slot 1. Both have 1,024.
    fn strided_copy(count: usize, stride: usize) -> Vec<Step> {
        let task = Task::on_threads(count, |kernel, position| {
            let [source, target] =
                [Access::reading(0), Access::writing(1)].map(|it| Area::Buffer(kernel.buffer(it)));
            kernel.store(target, position, kernel.load(source, position * kernel.count(stride)));
        });
        let setting = Setting { cubes: Range::below(task.cubes), units: Range::UNITS, loops: &[] };
        specialize(&task, setting, |_| 1024).code.steps.iter().map(|step| step.0).collect()
    }

    #[test]
    fn only_indices_that_cannot_leave_their_slot_lose_their_check() {
        let is_unchecked = |step: &Step| matches!(step, Step::Load(Area::UncheckedBuffer(_), _));
        // The last indices are 341 * 3 = 1,023 and 342 * 3 = 1,026.
        assert!(strided_copy(342, 3).iter().any(is_unchecked));
        assert!(!strided_copy(343, 3).iter().any(is_unchecked));
        assert!(!strided_copy(2, usize::MAX).iter().any(is_unchecked));
    }

    #[test]
    fn only_a_task_with_spare_threads_keeps_its_test() {
        let has_test = |count| strided_copy(count, 1).iter().any(|it| matches!(it, Step::If(_)));
        assert!(!has_test(512) && has_test(511));
    }
}
