//! Threads that each call a compiled function, and share one `vmap` for it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keyfold_backend::{Device, panic_message};

use super::jit;
use super::stacked::{Call, Prepared, Stacker, Stacks};
use crate::array::Data;
use crate::mirror::Mirror;
use crate::passes::retrace;
use crate::trace::is_tracing;
use crate::transform::{runs_in_rust, types_of};
use crate::types::Type;
use crate::{Array, Tree, device_get, device_put, tree, with_default_device};

/// One of several threads whose calls of [`jit_on`] functions wait for each other. Functions that
/// differ at most in their constants are then one `vmap`. On a CPU each has the bits that it has alone.
///
/// ```
/// # use keyfold_array::{Lockstep, jit_on, prelude::*};
/// let threads = Lockstep::group(3).into_iter().zip(1..).map(|(member, factor)| {
///     let scale = move || jit_on(Device::Cpu(0), |x: Array| x * factor)(Array::from(10));
///     std::thread::spawn(move || member.run(scale).item::<i32>())
/// });
/// let results = Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap());
/// assert_eq!(Vec::from_iter(results), [10, 20, 30]);
/// ```
pub struct Lockstep {
    room: Arc<Mutex<Room>>,
    number: usize,
}

/// All results and a call's row in them, or the message of a panic.
type Answer = Result<(Stacks, usize), String>;

#[derive(Default)]
struct Room {
    members: usize,
    /// By the members' numbers.
    waiting: BTreeMap<usize, (Call, Sender<Answer>)>,
    stacker: Stacker,
}

thread_local! {
    static MEMBER: RefCell<Option<Rc<Lockstep>>> = const { RefCell::new(None) };
}

impl Lockstep {
    /// The members of a new group. Until one is dropped, the others wait for it.
    pub fn group(members: usize) -> Vec<Self> {
        let room = Arc::new(Mutex::new(Room { members, ..Room::default() }));
        (0..members).map(|number| Self { room: room.clone(), number }).collect()
    }

    /// Runs `body` as this member, and then leaves the group.
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        let outer = MEMBER.replace(Some(self.into()));
        let result = catch_unwind(AssertUnwindSafe(body));
        drop(MEMBER.replace(outer));
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn room(&self) -> MutexGuard<'_, Room> {
        self.room.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn call(&self, call: Call) -> (Stacks, usize) {
        let ((sender, answer), mut room) = (channel(), self.room());
        room.waiting.insert(self.number, (call, sender));
        room.serve_if_full();
        drop(room);
        let answer = answer.recv().expect("every call is answered");
        answer.unwrap_or_else(|message| resume_unwind(Box::new(message)))
    }
}

impl Room {
    fn serve_if_full(&mut self) {
        if self.waiting.len() < self.members {
            return;
        }
        let mut families = BTreeMap::<usize, (Vec<Call>, Vec<Sender<Answer>>)>::new();
        for waiting in std::mem::take(&mut self.waiting).into_values() {
            families.entry(waiting.0.function.family).or_default().extend([waiting]);
        }
        for (calls, senders) in families.into_values() {
            let stacks = catch_unwind(AssertUnwindSafe(|| self.stacker.run(calls)));
            let stacks = stacks.map_err(|panic| panic_message(&*panic).to_owned());
            for (row, sender) in senders.iter().enumerate() {
                _ = sender.send(stacks.clone().map(|stacks| (stacks, row)));
            }
        }
    }
}

impl Drop for Lockstep {
    fn drop(&mut self) {
        let mut room = self.room();
        room.members -= 1;
        room.serve_if_full();
    }
}

impl std::fmt::Debug for Lockstep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lockstep").field("number", &self.number).finish_non_exhaustive()
    }
}

/// A function as it was traced for one kind of argument.
struct Traced<T, U> {
    argument: T,
    types: Vec<Type>,
    result: U,
    function: Arc<Prepared>,
}

/// As [`jit`], but it computes on `device` while its argument and result count as the CPU's. A result
/// is copied back only when it is read, and not at all to be passed in again. [`Lockstep`] has an
/// example. Whether it is in one is settled here, and not at its calls.
pub fn jit_on<T: Tree, U: Tree>(device: Device, function: impl Fn(T) -> U) -> impl Fn(T) -> U {
    let alone = || (!device.is_cpu()).then(|| Lockstep::group(1).swap_remove(0).into());
    let member: Option<Rc<Lockstep>> = MEMBER.with_borrow(Clone::clone).or_else(alone);
    let (function, known) = (Rc::new(function), RefCell::new(Vec::<Traced<T, U>>::new()));
    let shared = function.clone();
    let plain = jit(move |argument| shared(argument));
    move |argument: T| {
        let Some(member) = member.as_ref().filter(|_| !is_tracing()) else {
            return plain(argument);
        };
        if runs_in_rust() {
            return device_get(&with_default_device(device, || {
                function(device_put(&argument, device))
            }));
        }
        let (inputs, mut known) = (tree::leaves(&argument), known.borrow_mut());
        let types = types_of(&inputs);
        let at =
            known.iter().position(|it| it.types == types && it.argument.same_structure(&argument));
        let at = at.unwrap_or_else(|| {
            let (mut hollow, mut result) = (None, None);
            let graph = with_default_device(device, || {
                retrace(types.clone(), |traced| {
                    hollow = Some(tree::with_leaves(&argument, traced.clone()));
                    tree::leaves(result.insert(function(tree::with_leaves(&argument, traced))))
                })
            });
            let (argument, result) = hollow.zip(result).expect("the function ran");
            known.push(Traced {
                argument,
                types,
                result,
                function: member.room().stacker.prepare(graph, device),
            });
            known.len() - 1
        });
        drop(argument);
        let (stacks, row) = member.call(Call { function: known[at].function.clone(), inputs });
        let mut stacks = stacks.iter();
        tree::map(&known[at].result, |leaf| Array {
            ty: leaf.ty.clone(),
            device: Device::default(),
            data: Data::Mirrored(Mirror::of_row(
                stacks.next().expect("each leaf has a stack"),
                row,
            )),
        })
    }
}
