//! Loops and branches.

use std::collections::HashSet;

use keyfold_backend::{Buffer, DType};

use super::map::each;
use crate::code::{self, Access, LONGEST_LOOP};
use crate::math::SIGN;
use crate::program::{Control, Recorded, Step};
use crate::task::{FIRST_ITERATION, Task};
use crate::tensor::from_words;
use crate::{Program, View};

/// A branch of up to this many steps is launched whether it is taken or not, and its kernels test
/// the flag. For a longer branch, the host waits for the flag.
const LONGEST_GUARDED: usize = 1 << 13;

impl Program {
    /// Runs `body` `iterations` times. It gets the carries and a row of each of `sliced`, and gives
    /// the next carries and a row for each of `stacked`, which are [empty](Self::empty). Returns
    /// the last carries.
    pub fn scan(
        &self,
        [carries, sliced, stacked]: [&[View]; 3],
        iterations: usize,
        reverse: bool,
        body: impl FnOnce(Vec<View>) -> Vec<View>,
    ) -> Vec<View> {
        if iterations == 0 {
            return carries.to_vec();
        }
        let carries: Vec<View> = carries.iter().map(View::writable).collect();
        let depth = self.0.depth.replace(self.0.depth.get() + 1);
        let steps = self.block(|| {
            self.record_iteration(&carries, |mut operands| {
                operands.extend(sliced.iter().map(|all| all.row_of_iteration(depth, reverse)));
                let mut next = body(operands);
                for (row, all) in next.drain(carries.len()..).zip(stacked) {
                    row.write_to(&all.row_of_iteration(depth, reverse));
                }
                next
            });
        });
        self.0.depth.set(depth);
        self.push(match self.as_one_task(&steps, iterations, depth) {
            Some(task) => Step::Kernels(vec![task]),
            None => Step::Block(Control::Times(iterations), steps),
        });
        carries
    }

    /// Applies `body` to the carries while `test` gives true, and returns the last carries.
    pub fn while_loop(
        &self,
        carries: &[View],
        test: impl Fn(Vec<View>) -> View,
        body: impl FnOnce(Vec<View>) -> Vec<View>,
    ) -> Vec<View> {
        let carries: Vec<View> = carries.iter().map(View::writable).collect();
        let flag = test(carries.clone()).copy();
        let steps = self.block(|| {
            self.record_iteration(&carries, body);
            test(carries.clone()).write_to(&flag);
        });
        self.push(Step::Block(Control::While(flag.slot().expect("it is a scalar")), steps));
        carries
    }

    /// Fills `results`, which are [empty](Self::empty), with what `branch` gives for the `i32` in
    /// `index`, clamped to `0..count`.
    pub fn switch(
        &self,
        index: &View,
        count: usize,
        results: &[View],
        branch: impl Fn(usize) -> Vec<View>,
    ) {
        for number in 0..count {
            let flag = self.empty(DType::Bool, &index.shape);
            each(&[index], &[&flag], |index| {
                let [last, own] = [count - 1, number].map(|it| index[0].kernel.count(it));
                vec![index[0].less(SIGN).select(index[0].min(last), 0).equal(own).word()]
            });
            let steps = self.block(|| {
                branch(number).iter().zip(results).for_each(|(own, result)| own.write_to(result));
            });
            match self.guarded_length(&steps) {
                Some(..=LONGEST_GUARDED) => {
                    steps.into_iter().for_each(|it| self.push(guarded(it, &flag)))
                }
                _ => {
                    self.push(Step::Block(Control::If(flag.slot().expect("it is a scalar")), steps))
                }
            }
        }
    }

    /// Makes the host wait for the elements of `view`, and hand them to `inspect`.
    pub fn inspect(&self, view: &View, inspect: impl Fn(Buffer) + Send + Sync + 'static) {
        let dtype = view.dtype;
        let inspector = Box::new(move |words: &[u32]| inspect(from_words(dtype, words)));
        self.push(Step::Inspect(view.compact().slot(), inspector));
    }

    /// Records one iteration: `body` of `carries`, whose results then replace them.
    fn record_iteration(&self, carries: &[View], body: impl FnOnce(Vec<View>) -> Vec<View>) {
        let first_new = self.0.slots.borrow().len();
        let next = body(carries.iter().map(View::as_sole_holder).collect());
        // A result that is an old carry is copied before any carry is overwritten.
        let changed = next.into_iter().zip(carries).filter_map(|(next, carry)| {
            let is_a_carry =
                carries.iter().any(|it| it.slot().is_some() && it.slot() == next.slot());
            (next.covered_slot() != carry.slot() || next.slot().is_none())
                .then(|| (if is_a_carry { next.copy() } else { next }, carry))
        });
        let changed: Vec<(View, &View)> = changed.collect();

        let accesses: Vec<(Vec<Access>, bool)> = (self.0.steps.borrow().iter())
            .map(|step| (self.accesses(step), only_mapping(step).is_some()))
            .collect();
        for (next, carry) in changed {
            match (next.covered_slot(), carry.slot()) {
                (Some(new), Some(old)) if new >= first_new && can_replace(&accesses, new, old) => {
                    self.0.slots.borrow_mut()[new].alias = Some(old);
                }
                _ => next.write_to(carry),
            }
        }
    }

    /// The entire loop as one task, if no thread needs what another thread writes.
    fn as_one_task(&self, steps: &[Recorded], iterations: usize, depth: usize) -> Option<Task> {
        let tasks: Vec<&Task> = steps.iter().map(only_mapping).collect::<Option<_>>()?;
        let accesses: Vec<Access> = steps.iter().flat_map(|step| self.accesses(step)).collect();
        let slots = |test: fn(&Access) -> bool| -> HashSet<usize> {
            accesses.iter().filter(|it| test(it)).map(|access| access.slot).collect()
        };
        let read = slots(|it| it.is_read);
        let written = slots(|it| it.is_written);
        let is_apart =
            |it: &Access| it.is_own || !(read.contains(&it.slot) && written.contains(&it.slot));
        let is_straight = |task: &&Task| {
            task.mapped == tasks[0].mapped
                && !task.code.steps.iter().any(|step| matches!(step.0, code::Step::Repeat(_)))
        };
        let fits = iterations <= LONGEST_LOOP && (&read | &written).len() <= self.most_slots();
        let cubes = tasks.first()?.cubes;
        (fits && tasks.iter().all(is_straight) && accesses.iter().all(is_apart)).then(|| {
            Task::new(cubes, |kernel| {
                kernel.repeat(kernel.count(iterations), |iteration| {
                    let own_iteration = code::Step::Parameter(FIRST_ITERATION + depth);
                    for task in &tasks {
                        kernel.inline(task, |step| (step == own_iteration).then_some(iteration));
                    }
                });
            })
        })
    }

    /// How many steps `steps` run in all, if they are all kernels that have room for one more flag.
    fn guarded_length(&self, steps: &[Recorded]) -> Option<usize> {
        let length = |step: &Recorded| match step {
            Step::Kernels(tasks) => {
                tasks.iter().all(|task| task.accesses.len() < self.most_slots()).then_some(1)
            }
            Step::Block(Control::Times(iterations), body) => {
                self.guarded_length(body)?.checked_mul(*iterations)
            }
            _ => None,
        };
        steps.iter().try_fold(0usize, |sum, step| sum.checked_add(length(step)?))
    }
}

/// The step's task, if it has only one and that task maps elements.
fn only_mapping(step: &Recorded) -> Option<&Task> {
    match step {
        Step::Kernels(tasks) if tasks.len() == 1 => {
            Some(&tasks[0]).filter(|it| it.mapped.is_some())
        }
        _ => None,
    }
}

/// Whether the slot `new` can be computed in the memory of `old`, given each step's accesses and
/// whether it is a mapping. Every step that needs `old` must come first.
fn can_replace(steps: &[(Vec<Access>, bool)], new: usize, old: usize) -> bool {
    let uses = |accesses: &[Access], slot| accesses.iter().any(|access| access.slot == slot);
    let Some(first) = steps.iter().position(|step| uses(&step.0, new)) else { return false };
    let (accesses, is_mapping) = &steps[first];
    let is_in_step =
        *is_mapping && accesses.iter().all(|it| it.is_own || ![new, old].contains(&it.slot));
    (is_in_step || !uses(accesses, old))
        && !steps[first + 1..].iter().any(|step| uses(&step.0, old))
}

/// A version of `step` that does nothing unless `flag` is set.
fn guarded(step: Recorded, flag: &View) -> Recorded {
    let guard = |task: &Task| {
        let guarded = Task::new(task.cubes, |kernel| {
            kernel.when(!kernel.read(flag, &[]).equal(0), || kernel.inline(task, |_| None));
        });
        Task { threads: task.threads, ..guarded }
    };
    match step {
        Step::Kernels(tasks) => Step::Kernels(tasks.iter().map(guard).collect()),
        Step::Block(control, body) => {
            Step::Block(control, body.into_iter().map(|step| guarded(step, flag)).collect())
        }
        _ => unreachable!("it has been checked"),
    }
}
