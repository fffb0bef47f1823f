//! Giving each caller a row in a stack, and making all calls of a stack at once.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use keyfold_backend::panic_message;

use super::stack::{Call, CallResult, Stack};
use crate::read_back;

/// Computes the calls of many [`Stackable`](super::Stackable) functions as one `vmap`.
///
/// Callers whose first calls differ at most in their constants form a stack, and each keeps its row
/// for good. A stack keeps its size when callers leave. On a CPU, every call has the bits that it
/// has alone.
///
/// ```
/// # use keyfold_array::{Stackable, Stacker, prelude::*};
/// let scales = [1, 2, 3].map(|factor| Stackable::new(Device::Cpu(0), move |x: Array| x * factor));
/// let calls = scales.iter().map(|scale| scale.begin(Array::from(10)));
/// for (caller, answer) in Stacker::default().run(calls.enumerate().collect()) {
///     let scaled = scales[caller].finish(&answer.result.unwrap());
///     assert_eq!(scaled.item::<i32>(), [10, 20, 30][caller]);
/// }
/// ```
#[derive(Default)]
pub struct Stacker {
    stacks: Vec<Stack>,
    /// By the callers' numbers.
    places: BTreeMap<usize, Place>,
}

#[derive(Clone, Copy)]
struct Place {
    stack: usize,
    row: usize,
}

/// What a [`Stacker`] made of a call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// The result, or the message of a panic in the call's stack, as when memory has run out.
    pub result: Result<CallResult, String>,
    /// The number of rows in the call's stack.
    pub stack_size: usize,
}

impl Stacker {
    /// Answers `calls`. Each comes with its caller's number, and the answers are in order of those.
    ///
    /// The last leaf of each result is copied to the host at once, so a GPU's failure shows here.
    /// That leaf should hold whatever the host reads after every call.
    pub fn run(&mut self, calls: Vec<(usize, Call)>) -> Vec<(usize, Answer)> {
        self.place_new_callers(&calls);
        // The callers of a stack can go on to other graphs, as when a warm-up ends sooner for some.
        let mut groups = BTreeMap::<_, (Vec<usize>, Vec<(usize, Call)>)>::new();
        for (caller, call) in calls {
            let Place { stack, row } = self.places[&caller];
            groups.entry((stack, call.family())).or_default().extend([(caller, (row, call))]);
        }
        let mut answers = Vec::new();
        for ((stack, _), (callers, calls)) in groups {
            let stack = &mut self.stacks[stack];
            let results = catch_unwind(AssertUnwindSafe(|| {
                let results = stack.run(calls);
                results[0].outputs.last().inspect(|last| read_back(&***last));
                results
            }));
            for (at, caller) in callers.into_iter().enumerate() {
                let result = match &results {
                    Ok(results) => Ok(results[at].clone()),
                    Err(panic) => Err(panic_message(&**panic).to_owned()),
                };
                answers.push((caller, Answer { result, stack_size: stack.size }));
            }
        }
        answers.sort_by_key(|(caller, _)| *caller);
        answers
    }

    /// Keeps a GPU busy while the callers read their answers. If the callers of a stack have just
    /// repeated a call on its own results, as a training loop does, this queues that call once more.
    /// The next [`Self::run`] uses the result if the calls are the expected ones, and otherwise drops
    /// it. No answer changes, and on a CPU nothing happens.
    pub fn run_ahead(&mut self) {
        // A failure recurs in the call itself, whose answers then report it.
        self.stacks.iter_mut().for_each(|it| _ = catch_unwind(AssertUnwindSafe(|| it.run_ahead())));
    }

    fn place_new_callers(&mut self, calls: &[(usize, Call)]) {
        let mut groups = BTreeMap::<_, Vec<usize>>::new();
        for (caller, call) in calls.iter().filter(|(caller, _)| !self.places.contains_key(caller)) {
            groups.entry((call.stack_size, call.family())).or_default().push(*caller);
        }
        for ((size, _), callers) in groups {
            let size = size.unwrap_or(callers.len());
            for callers in callers.chunks(size) {
                let place = |(row, &caller)| (caller, Place { stack: self.stacks.len(), row });
                self.places.extend(callers.iter().enumerate().map(place));
                self.stacks.push(Stack::new(size));
            }
        }
    }
}

impl std::fmt::Debug for Stacker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stacker").field("callers", &self.places.len()).finish_non_exhaustive()
    }
}
