//! Calls of like graphs as one `vmap`, whose results stay stacked for the next.

use std::collections::HashMap;
use std::sync::Arc;

use keyfold_backend::{Buffer, Device};

use super::jit;
use crate::graph::Graph;
use crate::passes::{constants, hollow, lift, without_complex};
use crate::primitives::Constant;
use crate::targets::cpu::settled;
use crate::transform::{call_on_rows, replay};
use crate::types::Type;
use crate::{Array, device_put, read_back, with_default_device};

/// How many compiled groups are kept.
const KEPT_PROGRAMS: usize = 16;

/// A graph, as it will be stacked.
pub(super) struct Prepared {
    graph: Graph,
    device: Device,
    constants: Vec<Constant>,
    /// The same for all that differ only in their constants.
    pub family: usize,
}

pub(super) struct Call {
    pub function: Arc<Prepared>,
    pub inputs: Vec<Array>,
}

/// Each result, for all calls.
pub(super) type Stacks = Arc<[Arc<Array>]>;

struct Program {
    function: Box<dyn Fn(Vec<Array>) -> Vec<Array> + Send>,
    /// Those that differ from call to call.
    constants: Vec<Array>,
}

#[derive(Default)]
pub(super) struct Stacker {
    prepared: HashMap<(Graph, Device), Arc<Prepared>>,
    families: HashMap<(Graph, Device), usize>,
    /// By the addresses of their calls' functions.
    programs: HashMap<Vec<usize>, Program>,
}

impl Stacker {
    pub fn prepare(&mut self, graph: Graph, device: Device) -> Arc<Prepared> {
        let prepare = |(graph, _): &(Graph, Device)| {
            // On a CPU each row then has the bits that it would have alone.
            let graph =
                if device.is_cpu() { settled(graph) } else { without_complex(graph).into_owned() };
            let next = self.families.len();
            let family = *self.families.entry((hollow(&graph), device)).or_insert(next);
            Arc::new(Prepared { constants: constants(&graph), graph, device, family })
        };
        self.prepared.entry((graph, device)).or_insert_with_key(prepare).clone()
    }

    /// The calls must be of one family.
    pub fn run(&mut self, calls: Vec<Call>) -> Stacks {
        let key: Vec<usize> = calls.iter().map(|call| Arc::as_ptr(&call.function).addr()).collect();
        if self.programs.len() >= KEPT_PROGRAMS && !self.programs.contains_key(&key) {
            self.programs.clear();
        }
        let (program, first) = (
            self.programs.entry(key).or_insert_with(|| Program::new(&calls)),
            calls[0].function.clone(),
        );
        let column = |at: usize| calls.iter().map(move |call| &call.inputs[at]);
        let mut inputs: Vec<Option<Array>> =
            (0..first.graph.inputs.len()).map(|at| already_stacked(column(at))).collect();
        let loose = (0..inputs.len()).filter(|&at| inputs[at].is_none());
        read_back(&loose.flat_map(column).cloned().collect::<Vec<_>>());
        for (at, ty) in first.graph.input_types().iter().enumerate() {
            inputs[at]
                .get_or_insert_with(|| stack(ty, column(at).map(Array::as_bytes), first.device));
        }
        // With the rows gone, the stacks can be updated in place.
        drop(calls);
        let inputs = inputs.into_iter().flatten().chain(program.constants.clone()).collect();
        with_default_device(first.device, || (program.function)(inputs))
            .into_iter()
            .map(Arc::new)
            .collect()
    }
}

impl Program {
    fn new(calls: &[Call]) -> Self {
        let (first, count) = (&calls[0].function, calls.len());
        let column = |at: usize| calls.iter().map(move |call| &call.function.constants[at].values);
        let differs = |at: usize| column(at).any(|own| *own != first.constants[at].values);
        let differing: Vec<bool> = (0..first.constants.len()).map(differs).collect();
        let lifted = first.constants.iter().enumerate().filter(|(at, _)| differing[*at]);
        let constants: Vec<Array> = lifted
            .map(|(at, it)| stack(&it.ty, column(at).map(Buffer::bytes), Device::default()))
            .collect();
        let graph = lift(&first.graph, &mut differing.into_iter());
        let function = jit(move |inputs: Vec<Array>| match count {
            // Alone, it keeps its branches.
            1 => {
                let results = replay(&graph, inputs.iter().map(|it| it.squeeze_axis(0)).collect());
                results.iter().map(|it| it.expand_dims(0)).collect()
            }
            _ => call_on_rows(&graph, inputs, count),
        });
        Self { function: Box::new(function), constants: device_put(&constants, first.device) }
    }
}

/// The array whose rows they are, in order, if there is one.
fn already_stacked<'a>(rows: impl ExactSizeIterator<Item = &'a Array>) -> Option<Array> {
    let (count, mut whole) = (rows.len(), None);
    for (at, row) in rows.enumerate() {
        let (stack, index) = row.mirror()?.row.as_ref()?;
        if *index != at || !Arc::ptr_eq(whole.get_or_insert(stack), stack) {
            return None;
        }
    }
    whole.filter(|stack| stack.shape()[0] == count).map(|stack| Array::clone(stack))
}

fn stack<'a>(row: &Type, rows: impl ExactSizeIterator<Item = &'a [u8]>, device: Device) -> Array {
    let ty = row.stacked(rows.len());
    let values = Buffer::from_fill(ty.dtype, ty.size(), |mut bytes| {
        for own in rows {
            bytes.split_off_mut(..own.len()).expect("the rows are alike").copy_from_slice(own);
        }
    });
    Array::placed(ty, values, device)
}
