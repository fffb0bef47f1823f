//! Handing a traced function to a target, once for each signature.

mod bind;
mod idle;
mod stack;
mod stackable;
mod stacker;
mod stepwise;

use std::sync::{Arc, OnceLock};

use keyfold_kernels::{Plan, Runner};

pub use self::bind::Bindable;
use self::idle::IdleRunners;
pub use self::stack::{Call, CallResult};
pub use self::stackable::{Stackable, jit_on};
pub use self::stacker::{Answer, Stacker};
pub use self::stepwise::{Stepwise, StepwiseLoop};
use crate::array::Data;
use crate::device::open_gpu;
use crate::graph::Graph;
use crate::targets::cpu::compile;
use crate::targets::gpu::GpuPlan;
use crate::trace::is_tracing;
use crate::transform::{Traced, runs_in_rust, trace_tree, types_of};
use crate::types::Type;
use crate::{Array, Device, Tree, default_device, tree};

/// Compiles `function`, once for each structure, shapes and types of its argument.
///
/// The Rust code runs only while it is traced, so what it captures is fixed then. Several
/// arguments go in a tuple. An argument that nothing else shares lends its memory to the results,
/// so `state = step(state)` updates in place. Compiled code gives the same bits on every CPU.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let layer = jit(|(x, weights): (Array, Array)| x.matmul(&weights).relu());
/// assert_eq!(layer((Array::ones([1, 3]), Array::ones([3, 2]))), Array::from([[3.0, 3.0]]));
/// ```
pub fn jit<T: Tree, U: Tree>(function: impl Fn(T) -> U) -> impl Fn(T) -> U {
    let first = Link::default();
    move |argument| {
        if runs_in_rust() || is_tracing() {
            return function(argument);
        }
        Compiled::find(&first, &function, &argument).run(argument)
    }
}

/// The signatures seen so far form a list that only grows, so a call finds its own without a lock.
type Link<T, U> = OnceLock<Box<Compiled<T, U>>>;

enum Target {
    Cpu(Arc<Plan>),
    Gpu(Box<GpuPlan>),
}

struct Compiled<T, U> {
    /// The argument and the result as they were traced, for their structures.
    argument: T,
    result: U,
    types: Vec<Type>,
    captures: Vec<Array>,
    device: Device,
    plan: Target,
    /// The runners that no call is using. There is one for each thread that has been in the function
    /// at the same time.
    idle: IdleRunners,
    next: Link<T, U>,
}

impl<T: Tree, U: Tree> Compiled<T, U> {
    #[inline]
    fn find<'a>(mut link: &'a Link<T, U>, function: &impl Fn(T) -> U, argument: &T) -> &'a Self {
        loop {
            let mut is_new = false;
            let compiled = link.get_or_init(|| {
                is_new = true;
                Box::new(Self::new(function, argument, |graph| graph))
            });
            if is_new || compiled.takes(argument) {
                return compiled;
            }
            link = &compiled.next;
        }
    }

    /// Traces `function`, and compiles what `change` makes of its graph.
    fn new(function: &impl Fn(T) -> U, argument: &T, change: impl FnOnce(Graph) -> Graph) -> Self {
        let types = types_of(&tree::leaves(argument));
        let mut hollow = None;
        let Traced { graph, captures, result, device } =
            trace_tree("jit", argument, types.clone(), |traced| {
                hollow = Some(tree::map(&traced, Array::clone));
                function(traced)
            });
        let graph = change(graph);
        Self {
            argument: hollow.expect("the function ran"),
            result,
            types,
            captures,
            device,
            plan: match device.is_cpu() {
                true => Target::Cpu(compile(&graph).into()),
                false => Target::Gpu(GpuPlan::new(&graph, open_gpu(device)).into()),
            },
            idle: IdleRunners::default(),
            next: Link::new(),
        }
    }

    fn takes(&self, argument: &T) -> bool {
        let is_placed = !self.types.is_empty() || !self.captures.is_empty();
        self.takes_part(&self.argument, 0, argument)
            && (is_placed || self.device == default_device())
    }

    /// Whether `part` is like the `traced` part of the argument, which starts at the `first` leaf.
    fn takes_part<X: Tree>(&self, traced: &X, first: usize, part: &X) -> bool {
        let mut fits = traced.same_structure(part);
        let mut types = self.types[first..].iter();
        tree::for_each(part, |leaf| {
            fits &= types
                .next()
                .is_some_and(|ty| ty.dtype == leaf.dtype() && ty.shape.iter().eq(leaf.shape()))
                && leaf.device == self.device
                && !leaf.is_traced();
        });
        fits
    }

    fn run(&self, argument: T) -> U {
        let plan = match &self.plan {
            Target::Cpu(plan) => plan,
            Target::Gpu(plan) => {
                let mut inputs = tree::leaves(&argument);
                inputs.extend_from_slice(&self.captures);
                drop(argument);
                return tree::with_leaves(&self.result, plan.call(inputs));
            }
        };
        let mut runner = self.runner(plan);
        let result = self.run_on(&mut runner, argument, &self.result);
        self.put_back(runner);
        result
    }

    fn runner(&self, plan: &Arc<Plan>) -> Box<Runner> {
        self.idle.take().unwrap_or_else(|| Runner::emitting(plan.clone()).into())
    }

    fn put_back(&self, runner: Box<Runner>) {
        self.idle.put_back(runner);
    }

    /// Calls `runner` with the `rest` of the argument, after the leaves that the runner keeps. The
    /// part of the result that the runner returns has the structure of `like`.
    #[inline]
    fn run_on<R: Tree>(&self, runner: &mut Runner, rest: impl Tree, like: &R) -> R {
        supply(runner, &rest);
        supply(runner, &self.captures);
        // The runner now holds the only reference to what the caller gave away.
        drop(rest);
        let mut outputs = runner.run();
        tree::map(like, |leaf| Array {
            ty: leaf.ty.clone(),
            device: self.device,
            data: Data::Values(outputs.next().expect("there is an output for each leaf")),
        })
    }
}

#[inline]
fn supply(runner: &mut Runner, inputs: &impl Tree) {
    tree::for_each(inputs, |leaf| runner.push(leaf.values("jit").clone()));
}
