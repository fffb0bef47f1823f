//! Running a function on arrays that have no values, to record its graph.
//!
//! While a trace is under way on a thread, it records every operation, even on constants. That
//! keeps all of a compiled function's arithmetic on our kernels.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::array::{Data, LITERAL_BYTES, Results, Tracer};
use crate::graph::{Graph, Var};
use crate::primitives::{Constant, Primitive};
use crate::types::Type;
use crate::{Array, default_device};

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Traced(Tracer),
    Memory(usize, Type),
}

struct Trace {
    id: u64,
    graph: Graph,
    captures: Vec<Array>,
    captured: HashMap<Identity, Var>,
}

thread_local! {
    /// The traces under way, the innermost last.
    static TRACES: RefCell<Vec<Trace>> = const { RefCell::new(Vec::new()) };
}

/// Whether this thread is tracing a function.
#[inline]
pub fn is_tracing() -> bool {
    TRACES.with_borrow(|traces| !traces.is_empty())
}

/// The graph of `function` on arrays of `types`, and the outside arrays that it captured. The
/// captures become inputs of the graph, after the arguments.
#[track_caller]
pub(crate) fn trace(
    types: impl IntoIterator<Item = Type>,
    function: impl FnOnce(Vec<Array>) -> Vec<Array>,
) -> (Graph, Vec<Array>) {
    let recording = Recording::begin();
    let inputs = types.into_iter().map(|ty| recording.input(ty)).collect();
    recording.finish(&function(inputs))
}

/// The innermost trace. It ends when this is dropped, also by a panic.
pub(crate) struct Recording(());

impl Recording {
    pub fn begin() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let trace =
            Trace { id, graph: Graph::default(), captures: Vec::new(), captured: HashMap::new() };
        TRACES.with_borrow_mut(|traces| traces.push(trace));
        Self(())
    }

    /// Adds an argument. All arguments must come before the first operation.
    pub fn input(&self, ty: Type) -> Array {
        innermost(|trace| {
            let var = trace.graph.add_input(ty);
            trace.array(var)
        })
    }

    /// The graph that gives `outputs`, and its captures.
    #[track_caller]
    pub fn finish(self, outputs: &[Array]) -> (Graph, Vec<Array>) {
        check_in_scope(&"a transformed function's result", outputs);
        innermost(|trace| {
            trace.graph.outputs = outputs.iter().map(|output| trace.var(output)).collect();
            (std::mem::take(&mut trace.graph), std::mem::take(&mut trace.captures))
        })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        TRACES.with_borrow_mut(Vec::pop);
    }
}

/// Runs `work` eagerly, whatever traces are under way.
pub(crate) fn outside<R>(work: impl FnOnce() -> R) -> R {
    struct Resume(Vec<Trace>);
    impl Drop for Resume {
        fn drop(&mut self) {
            TRACES.set(std::mem::take(&mut self.0));
        }
    }
    let _resume = Resume(TRACES.take());
    work()
}

/// Adds an operation to the innermost trace.
pub(crate) fn record(primitive: Primitive, inputs: &[Array], types: Vec<Type>) -> Results {
    innermost(|trace| {
        let inputs = inputs.iter().map(|input| trace.var(input)).collect();
        trace.graph.add_node(primitive, inputs, types).map(|var| trace.array(var)).collect()
    })
}

/// Refuses an array whose trace has ended or belongs to another thread.
#[track_caller]
pub(crate) fn check_in_scope(operation: &dyn std::fmt::Display, arrays: &[Array]) {
    for array in arrays {
        let Data::Traced(tracer) = array.data else { continue };
        assert!(
            TRACES.with_borrow(|traces| traces.iter().any(|trace| trace.id == tracer.trace)),
            "{operation}: a traced {} has left the function that it was traced in; return it from \
             that function instead of storing it outside",
            array.ty
        );
    }
}

fn innermost<R>(work: impl FnOnce(&mut Trace) -> R) -> R {
    TRACES.with_borrow_mut(|traces| work(traces.last_mut().expect("a trace is under way")))
}

impl Trace {
    fn array(&self, var: Var) -> Array {
        let data = Data::Traced(Tracer { trace: self.id, var });
        Array { ty: self.graph.types[var].clone(), device: default_device(), data }
    }

    fn var(&mut self, array: &Array) -> Var {
        let identity = match &array.data {
            Data::Traced(tracer) if tracer.trace == self.id => return tracer.var,
            Data::Traced(tracer) => Identity::Traced(*tracer),
            Data::Values(values) if values.bytes().len() <= LITERAL_BYTES => {
                let constant = Constant { values: values.clone(), ty: array.ty.clone() };
                return self.graph.add_node(constant.into(), Vec::new(), [array.ty.clone()]).start;
            }
            Data::Mirrored(mirror) => {
                Identity::Memory(Arc::as_ptr(mirror).addr(), array.ty.clone())
            }
            Data::Values(values) => {
                Identity::Memory(values.bytes().as_ptr().addr(), array.ty.clone())
            }
        };
        *self.captured.entry(identity).or_insert_with(|| {
            self.captures.push(array.clone());
            self.graph.add_input(array.ty.clone())
        })
    }
}
