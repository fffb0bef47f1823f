//! The plans of eager operations, which each thread keeps by signature.

use std::any::{Any, TypeId};
use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use keyfold_backend::{Buffer, Device};
use keyfold_kernels::{Plan, Runner};
use rustc_hash::{FxHashMap, FxHasher};

use super::compile;
use crate::Array;
use crate::array::{Data, Results};
use crate::graph::Graph;
use crate::targets::CACHED_PLANS;
use crate::types::Type;

/// The most bytes of intermediate results that a thread's idle runners hold together.
const IDLE_BYTES: usize = 64 << 20;

#[derive(Default)]
struct Cache {
    /// The plans by the hashes of their signatures.
    plans: FxHashMap<u64, Rc<CachedPlan>>,
    idle_bytes: usize,
}

thread_local! {
    static CACHE: RefCell<Cache> = RefCell::default();
}

/// What decides a plan: an operation with all its settings, and the types of its operands.
pub(crate) struct Signature<'a, K, A> {
    pub operation: &'a K,
    pub operands: &'a [A],
}

impl<K: Hash + Eq + Clone + 'static, A: Borrow<Array>> Signature<'_, K, A> {
    #[inline]
    pub fn types(&self) -> impl Iterator<Item = &Type> {
        self.operands.iter().map(|operand| &operand.borrow().ty)
    }

    /// The operands' values, which stay shared with the caller.
    #[inline]
    pub fn values(&self) -> impl Iterator<Item = Buffer> {
        self.operands.iter().map(|operand| operand.borrow().values("run").clone())
    }

    #[inline]
    fn hash(&self) -> u64 {
        let mut hasher = FxHasher::default();
        (TypeId::of::<K>(), self.operation).hash(&mut hasher);
        for ty in self.types() {
            hasher.write_usize(ty.dtype as usize | ty.shape.len() << 8);
            ty.shape.iter().for_each(|&len| hasher.write_usize(len));
        }
        hasher.finish()
    }

    /// The plan, if this thread has compiled it.
    #[inline]
    pub fn find(&self) -> Option<Rc<CachedPlan>> {
        let hash = self.hash();
        let plan = CACHE.with_borrow(|cache| cache.plans.get(&hash).cloned())?;
        let is_same = |(ours, theirs): (&Type, &Type)| {
            ours.dtype == theirs.dtype && ours.shape.iter().eq(&theirs.shape)
        };
        let matches = plan.operation.downcast_ref() == Some(self.operation)
            && plan.operands.len() == self.operands.len()
            && self.types().zip(&plan.operands).all(is_same);
        matches.then_some(plan)
    }

    /// Compiles and keeps the plan of `graph`, which takes the operands and then `captures`.
    pub fn compile(&self, graph: &Graph, captures: &[Array]) -> Rc<CachedPlan> {
        let operation = Box::new(self.operation.clone());
        CachedPlan::keep(self.hash(), operation, self.types().cloned().collect(), graph, captures)
    }
}

pub(crate) struct CachedPlan {
    operation: Box<dyn Any>,
    operands: Vec<Type>,
    results: Vec<Type>,
    captures: Vec<Buffer>,
    plan: Arc<Plan>,
    has_run: Cell<bool>,
    /// A call takes the runner out, since a debug print inside the plan may call it again.
    idle: Cell<Option<Box<Runner>>>,
}

impl CachedPlan {
    fn keep(
        hash: u64,
        operation: Box<dyn Any>,
        operands: Vec<Type>,
        graph: &Graph,
        captures: &[Array],
    ) -> Rc<Self> {
        let plan = Rc::new(Self {
            operation,
            operands,
            results: graph.output_types(),
            captures: captures.iter().map(|capture| capture.values("run").clone()).collect(),
            plan: compile(graph).into(),
            has_run: Cell::new(false),
            idle: Cell::new(None),
        });
        CACHE.with_borrow_mut(|cache| {
            if cache.plans.len() >= CACHED_PLANS {
                *cache = Cache::default();
            }
            cache.plans.insert(hash, plan.clone());
        });
        plan
    }

    /// Runs the plan. An operand that nothing shares may be updated in place.
    #[inline]
    pub fn run(&self, operands: impl IntoIterator<Item = Buffer>, device: Device) -> Results {
        let (mut runner, is_kept) = match self.idle.take() {
            Some(runner) => (runner, true),
            None => self.new_runner(),
        };
        operands.into_iter().for_each(|operand| runner.push(operand));
        let results = self.finish(&mut runner, device);
        self.idle.set(is_kept.then_some(runner));
        results
    }

    fn finish(&self, runner: &mut Runner, device: Device) -> Results {
        self.captures.iter().for_each(|capture| runner.push(capture.clone()));
        let mut results = Results::new();
        for (values, ty) in runner.run().zip(&self.results) {
            results.push(Array { ty: ty.clone(), device, data: Data::Values(values) });
        }
        results
    }

    /// A runner, and whether to keep it. The first call runs on the portable kernels, which give the
    /// same bits, since machine code pays only for a signature that comes again.
    #[cold]
    fn new_runner(&self) -> (Box<Runner>, bool) {
        if !self.has_run.replace(true) {
            return (Runner::new(self.plan.clone()).into(), false);
        }
        let bytes = self.plan.frame_bytes();
        let is_kept = bytes <= IDLE_BYTES;
        if is_kept {
            CACHE.with_borrow_mut(|cache| cache.make_room(bytes));
        }
        (Runner::emitting(self.plan.clone()).into(), is_kept)
    }
}

impl Cache {
    fn make_room(&mut self, bytes: usize) {
        if self.idle_bytes + bytes > IDLE_BYTES {
            self.plans.values().for_each(|plan| plan.idle.set(None));
            self.idle_bytes = 0;
        }
        self.idle_bytes += bytes;
    }
}
