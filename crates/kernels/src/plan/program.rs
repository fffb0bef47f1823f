use std::collections::HashMap;

use keyfold_backend::{Buffer, DType};

use super::fuse::fuse;
use super::place::{Placement, Usage};
use super::team::LARGE_CALL;
use super::{Extent, Home, Kernel, LoopBody, Plan, Port, Step};
use crate::steps::integer::Rounded;
use crate::view::Slot;
use crate::work::Work;
use crate::{SimdLevel, View};

/// A list of kernel calls under construction. Each method records calls, and returns views of their
/// results.
pub struct Program {
    pub(crate) level: SimdLevel,
    extents: Vec<Extent>,
    /// `None` for a result that has no place yet.
    homes: Vec<Option<Home>>,
    inputs: Vec<Slot>,
    constants: HashMap<Buffer, Slot>,
    /// The views that have been rounded to integers, each with its words and its units.
    pub(crate) rounded: Vec<(View, Rounded)>,
    steps: Vec<Step>,
    usages: Vec<Usage>,
}

impl Program {
    /// An empty program whose kernels will use `level`.
    pub fn new(level: SimdLevel) -> Self {
        Self {
            level,
            extents: vec![Extent { dtype: DType::U8, len: 0 }],
            homes: vec![Some(Home::Arena(0))],
            inputs: Vec::new(),
            constants: HashMap::new(),
            rounded: Vec::new(),
            steps: Vec::new(),
            usages: Vec::new(),
        }
    }

    /// Adds an input, which is stored in row-major order.
    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> View {
        let view = self.allocate(dtype, shape);
        self.homes[view.slot.0] = Some(Home::Port(Port::Input(self.inputs.len())));
        self.inputs.push(view.slot);
        view
    }

    /// Adds a constant array, which the plan keeps.
    pub fn constant(&mut self, values: &Buffer, shape: &[usize]) -> View {
        if !self.constants.contains_key(values) {
            let slot = self.allocate(values.dtype(), &[values.len()]).slot;
            self.homes[slot.0] = Some(Home::Constant(values.clone()));
            self.constants.insert(values.clone(), slot);
        }
        View::row_major(self.constants[values], values.dtype(), shape)
    }

    pub(crate) fn constant_of(&self, view: &View) -> Option<&Buffer> {
        match &self.homes[view.slot.0] {
            Some(Home::Constant(values)) => Some(values),
            _ => None,
        }
    }

    /// A new row-major result. The caller must record steps that write all of it.
    pub(crate) fn allocate(&mut self, dtype: DType, shape: &[usize]) -> View {
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &len| bytes.checked_mul(len));
        assert!(bytes.is_some_and(|bytes| bytes < 1 << 48), "{dtype}{shape:?} is too large");
        self.extents.push(Extent { dtype, len: shape.iter().product() });
        self.homes.push(None);
        View::row_major(Slot(self.extents.len() - 1), dtype, shape)
    }

    pub(crate) fn reserve_scratch(&mut self, bytes: usize) {
        let scratch = &mut self.extents[Slot::SCRATCH.0];
        scratch.len = scratch.len.max(bytes);
    }

    /// Whether `view` covers all of its slot, in row-major order.
    pub(crate) fn covers_slot(&self, view: &View) -> bool {
        view.is_contiguous() && view.len() == self.extents[view.slot.0].len
    }

    /// Adds a call that touches nothing but these views and the scratch memory.
    pub(crate) fn record<'a>(
        &mut self,
        label: String,
        reads: impl IntoIterator<Item = &'a View>,
        writes: impl IntoIterator<Item = &'a View>,
        kernel: impl Kernel + 'static,
    ) -> &mut Usage {
        let checked = |view: &View| {
            let extent = self.extents[view.slot.0];
            assert!(
                view.dtype == extent.dtype && view.fits(extent.len),
                "{view:?} is out of bounds"
            );
            view.slot
        };
        let reads = reads.into_iter().map(checked).collect();
        let writes = writes.into_iter().map(checked).collect();
        self.steps.push(Step { label, kernels: vec![Box::new(kernel)], work: None });
        self.usages.push(Usage { reads, writes, ..Usage::default() });
        self.usages.last_mut().expect("one was just added")
    }

    /// Describes what the last call computes, so that machine code can replace it.
    pub(crate) fn describe(&mut self, work: Work) {
        self.steps.last_mut().expect("a call has been recorded").work = Some(work);
    }

    /// The plan that computes `outputs`, each in row-major order.
    pub fn finish(self, outputs: &[View]) -> Plan {
        self.finish_loop(outputs, 0).plan
    }

    /// Like [`Self::finish`], but the first `carries` outputs replace the first `carries` inputs.
    pub fn finish_loop(mut self, outputs: &[View], carries: usize) -> LoopBody {
        let mut results: Vec<View> = Vec::new();
        for view in outputs {
            let taken = results.iter().any(|earlier| earlier.slot == view.slot);
            let own = self.covers_slot(view) && self.homes[view.slot.0].is_none() && !taken;
            results.push(if own { view.clone() } else { self.copy(view) });
        }
        let slots: Vec<Slot> = results.iter().map(|view| view.slot).collect();
        if self.level.has_emitter() {
            let steps = self.steps.drain(..).zip(self.usages.drain(..)).collect();
            (self.steps, self.usages) = fuse(steps, &slots, self.extents.len()).into_iter().unzip();
        }
        // If a carry is computed while its old value is still needed, it is copied into place at
        // the end.
        let placement = Placement::new(&self.extents, self.homes.clone(), &self.usages, &slots);
        let waits: Vec<usize> =
            (0..carries).filter(|&at| !placement.can_replace(self.inputs[at], slots[at])).collect();
        for carry in waits {
            results[carry] = self.copy(&results[carry]);
        }

        let slots: Vec<Slot> = results.iter().map(|view| view.slot).collect();
        let extents = |slots: &[Slot]| slots.iter().map(|slot| self.extents[slot.0]).collect();
        let inputs: Vec<_> = extents(&self.inputs);
        let outputs: Vec<_> = extents(&slots);
        assert_eq!(inputs[..carries], outputs[..carries]);
        let mut placement = Placement::new(&self.extents, self.homes, &self.usages, &slots);
        let donors = placement.place_outputs(&self.inputs, &slots, carries);
        let (homes, arena_bytes) = placement.place_the_rest(0);
        let ports = homes.iter().enumerate().filter_map(|(slot, home)| match home {
            Home::Port(port) => Some((Slot(slot), *port)),
            _ => None,
        });
        let level = self.level;
        let steps = self.steps;
        let ports = ports.collect();
        let plan = Plan {
            is_large: steps
                .iter()
                .flat_map(|step| &step.kernels)
                .any(|it| it.cycles() >= LARGE_CALL),
            scratch_bytes: self.extents[Slot::SCRATCH.0].len,
            code: Default::default(),
            branches: Default::default(),
            usages: self.usages,
            slots: self.extents,
            level,
            steps,
            homes,
            ports,
            arena_bytes,
            inputs,
            outputs,
            donors,
        };
        LoopBody { plan, carries }
    }
}
