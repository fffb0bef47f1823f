//! A graph as a plan of a GPU's kernels.

mod record;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use keyfold_backend::Buffer;
use keyfold_gpu::{Gpu, Plan, Program};

use self::record::Recording;
use super::CACHED_PLANS;
use super::cpu::fold;
use crate::array::Data;
use crate::graph::{Graph, Var};
use crate::mirror::Mirror;
use crate::passes::{simplify, without_complex, without_convolutions};
use crate::primitives::Primitive;
use crate::types::Type;
use crate::{Array, Device, transfer};

pub(crate) struct GpuPlan {
    gpu: &'static Gpu,
    plan: Plan,
    outputs: Vec<(Source, Type)>,
}

/// Where an output comes from. An input or a constant is returned as it is, with no transfer.
enum Source {
    Input(usize),
    Constant(Buffer),
    Plan,
}

impl GpuPlan {
    /// Compiles `graph`. Panics if it has a type that a GPU does not hold.
    pub fn new(graph: &Graph, gpu: &'static Gpu) -> Self {
        let types = graph.output_types();
        let program = Program::new(gpu);
        let graph = simplify(&without_convolutions(&without_complex(graph)), fold);
        let input = |&var: &Var| program.input(graph.types[var].dtype, &graph.types[var].shape);
        let recording = Recording::of(&graph, &program, graph.inputs.iter().map(input).collect());

        let producers = graph.producers();
        let mut computed = Vec::new();
        let output = |(&var, ty): (&Var, Type)| {
            let origin = recording.schedule.origins[var];
            let source = match producers[origin].map(|node| &graph.nodes[node].primitive) {
                None => Source::Input(graph.inputs.iter().take_while(|&&it| it != origin).count()),
                Some(Primitive::Constant(constant)) => Source::Constant(constant.values.clone()),
                Some(_) => {
                    computed.push(recording.view(var));
                    Source::Plan
                }
            };
            (source, ty)
        };
        let outputs = graph.outputs.iter().zip(types).map(output).collect();
        Self { gpu, plan: Plan::new(program, &computed), outputs }
    }

    pub fn cached(graph: &Graph, gpu: &'static Gpu) -> Arc<Self> {
        thread_local! {
            static PLANS: RefCell<HashMap<Device, HashMap<Graph, Arc<GpuPlan>>>> = RefCell::default();
        }
        PLANS.with_borrow_mut(|plans| {
            let plans = plans.entry(gpu.device).or_default();
            if let Some(plan) = plans.get(graph) {
                return plan.clone();
            }
            if plans.len() >= CACHED_PLANS {
                plans.clear();
            }
            plans.entry(graph.clone()).or_insert(Self::new(graph, gpu).into()).clone()
        })
    }

    /// Runs the plan. An input that nothing shares may be updated in place.
    pub fn call(&self, inputs: Vec<Array>) -> Vec<Array> {
        let read: Vec<&Array> = self.plan.inputs().map(|index| &inputs[index]).collect();
        let tensors = transfer::tensors(self.gpu, &read);
        let ready = |(source, ty): &(Source, Type)| match source {
            Source::Input(index) => Some(Array { ty: ty.clone(), ..inputs[*index].clone() }),
            Source::Constant(values) => {
                Some(Array::placed(ty.clone(), values.clone(), self.gpu.device))
            }
            Source::Plan => None,
        };
        let ready: Vec<Option<Array>> = self.outputs.iter().map(ready).collect();
        drop(inputs);

        let mut computed = self.plan.call(tensors).into_iter();
        let output = |(array, (_, ty)): (Option<Array>, &(Source, Type))| {
            array.unwrap_or_else(|| {
                let tensor = computed.next().expect("the plan gives all others");
                let data = Data::Mirrored(Mirror::of_device(tensor));
                Array { ty: ty.clone(), device: self.gpu.device, data }
            })
        };
        ready.into_iter().zip(&self.outputs).map(output).collect()
    }
}
