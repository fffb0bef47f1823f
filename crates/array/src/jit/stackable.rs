//! Functions whose calls are handed to a [`Stacker`](super::Stacker) instead of being made at once.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use keyfold_backend::Device;

use super::jit;
use super::stack::{Call, CallResult, Function, Stack};
use crate::passes::retrace;
use crate::trace::is_tracing;
use crate::transform::{runs_in_rust, types_of};
use crate::types::Type;
use crate::{Array, Tree, device_get, device_put, tree, with_default_device};

/// A function whose call is made in two halves, so that a [`Stacker`](super::Stacker) can compute
/// many calls as one `vmap` in between. That page has an example.
///
/// The function computes on its device, while its argument and result count as the CPU's. A result
/// is copied to the host only when it is read, and not at all if it is only passed in again.
pub struct Stackable<T, U> {
    device: Device,
    function: Box<dyn Fn(T) -> U>,
    signatures: RefCell<Vec<Signature<T, U>>>,
    latest_result: Cell<Option<CallResult>>,
}

/// The function as it was traced for one structure, shapes and types of its argument.
struct Signature<T, U> {
    argument: T,
    types: Vec<Type>,
    result: U,
    function: Arc<Function>,
}

impl<T: Tree, U: Tree> Stackable<T, U> {
    /// Wraps `function`, which is traced once for each structure, shapes and types of its argument.
    pub fn new(device: Device, function: impl Fn(T) -> U + 'static) -> Self {
        Self {
            device,
            function: Box::new(function),
            signatures: RefCell::default(),
            latest_result: Cell::new(None),
        }
    }

    /// The call of the function with `argument`. A call can be sent to another thread.
    pub fn begin(&self, argument: T) -> Call {
        let inputs = tree::leaves(&argument);
        let mut signatures = self.signatures.borrow_mut();
        let known = signatures.iter().position(|signature| {
            signature.types.iter().eq(inputs.iter().map(|input| &input.ty))
                && signature.argument.same_structure(&argument)
        });
        let signature = known.unwrap_or_else(|| {
            signatures.push(self.trace(&argument, types_of(&inputs)));
            signatures.len() - 1
        });
        let function = signatures[signature].function.clone();
        let continues = self.latest_result.take().filter(|result| result.starts_with(&inputs));
        let inputs = if continues.is_some() { Vec::new() } else { inputs };
        Call { function, inputs, continues, signature, stack_size: None }
    }

    /// What the function returns for the call that `result` answers.
    pub fn finish(&self, result: &CallResult) -> U {
        self.latest_result.set(Some(result.clone()));
        let mut rows = result.rows();
        tree::map(&self.signatures.borrow()[result.signature].result, |leaf| {
            let data = rows.next().expect("the result is of a call of this function");
            Array { ty: leaf.ty.clone(), device: Device::default(), data }
        })
    }

    fn trace(&self, argument: &T, types: Vec<Type>) -> Signature<T, U> {
        let mut traced = None;
        let graph = with_default_device(self.device, || {
            retrace(types.clone(), |leaves| {
                let result = (self.function)(tree::with_leaves(argument, leaves.clone()));
                let outputs = tree::leaves(&result);
                traced = Some((tree::with_leaves(argument, leaves), result));
                outputs
            })
        });
        let (argument, result) = traced.expect("the function ran");
        Signature { argument, types, result, function: Function::of(graph, self.device) }
    }
}

impl<T, U> fmt::Debug for Stackable<T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stackable").field("device", &self.device).finish_non_exhaustive()
    }
}

/// As [`jit`], but the function computes on `device` while its argument and result count as the
/// CPU's. A result is copied to the host only when it is read.
///
/// ```
/// # use keyfold_array::{jit_on, prelude::*};
/// assert_eq!(jit_on(Device::Cpu(0), |x: Array| x * 2)(Array::from(10)), Array::from(20));
/// ```
pub fn jit_on<T: Tree, U: Tree>(
    device: Device,
    function: impl Fn(T) -> U + 'static,
) -> impl Fn(T) -> U {
    let function = Rc::new(function);
    let [for_cpu, for_gpu] = [function.clone(), function.clone()];
    let on_cpu = jit(move |argument| for_cpu(argument));
    let on_gpu = Stackable::new(device, move |argument| for_gpu(argument));
    let stack = RefCell::new(Stack::new(1));
    move |argument: T| {
        if device.is_cpu() || is_tracing() {
            return on_cpu(argument);
        }
        if runs_in_rust() {
            let eagerly = || function(device_put(&argument, device));
            return device_get(&with_default_device(device, eagerly));
        }
        let call = on_gpu.begin(argument);
        on_gpu.finish(&stack.borrow_mut().run(vec![(0, call)])[0])
    }
}
