//! Steps that run other plans, or the caller's code.

use std::slice;

use keyfold_backend::{Buffer, DType};

use crate::plan::{Context, Extent, Kernel, Port};
use crate::view::Address;
use crate::{LoopBody, Plan, Program, View};

fn extent(view: &View) -> Extent {
    Extent { dtype: view.dtype, len: view.len() }
}

fn extents(views: &[View]) -> Vec<Extent> {
    views.iter().map(extent).collect()
}

fn addresses(views: &[View]) -> Vec<Address> {
    views.iter().map(View::address).collect()
}

impl Program {
    /// Runs `body` `length` times, and returns the last carries and then the stacked outputs.
    ///
    /// The operands are the carries, then `sliced` arrays of which each iteration takes one row,
    /// then arrays that every iteration sees in full. `stacked` has the shapes of the stacked
    /// outputs.
    pub fn scan(
        &mut self,
        body: LoopBody,
        operands: &[View],
        sliced: usize,
        stacked: &[&[usize]],
        length: usize,
        reverse: bool,
    ) -> Vec<View> {
        let LoopBody { plan, carries } = body;
        let inputs = self.loop_operands(operands, carries);
        let mut outputs = inputs[..carries].to_vec();
        for (extent, shape) in plan.outputs[carries..].iter().zip(stacked) {
            outputs.push(self.allocate(extent.dtype, shape));
        }
        let cursors = |views: &[View], extents: &[Extent], moving: std::ops::Range<usize>| {
            assert_eq!(views.len(), extents.len());
            let cursor = |(index, (view, each)): (usize, (&View, &Extent))| {
                let rows = if moving.contains(&index) { length } else { 1 };
                assert_eq!(extent(view), Extent { len: each.len * rows, ..*each });
                (view.address(), if moving.contains(&index) { each.bytes() } else { 0 })
            };
            views.iter().zip(extents).enumerate().map(cursor).collect()
        };
        let kernel = Scan {
            inputs: cursors(&inputs, &plan.inputs, carries..carries + sliced),
            outputs: cursors(&outputs, &plan.outputs, carries..outputs.len()),
            body: [plan],
            length,
            reverse,
        };
        self.record(format!("scan {length} times"), &inputs, &outputs, kernel);
        outputs
    }

    /// Runs `body` while `test` gives true, and returns the carries. Both plans take all the
    /// operands.
    pub fn while_loop(&mut self, test: Plan, body: LoopBody, operands: &[View]) -> Vec<View> {
        let LoopBody { plan, carries } = body;
        let inputs = self.loop_operands(operands, carries);
        assert!(test.inputs == extents(&inputs) && plan.inputs == test.inputs);
        assert_eq!(test.outputs, [Extent { dtype: DType::Bool, len: 1 }]);
        assert_eq!(plan.outputs.len(), carries);
        let kernel = While { plans: [test, plan], inputs: addresses(&inputs) };
        self.record("while".to_owned(), &inputs, &inputs[..carries], kernel);
        inputs[..carries].to_vec()
    }

    /// Runs the branch at `index`, an `i32` that is clamped to a valid branch. `shapes` has the
    /// shapes of the results.
    pub fn switch(
        &mut self,
        index: &View,
        branches: Vec<Plan>,
        operands: &[View],
        shapes: &[&[usize]],
    ) -> Vec<View> {
        assert_eq!(extent(index), Extent { dtype: DType::I32, len: 1 });
        let inputs = self.loop_operands(operands, 0);
        let results = branches[0].outputs.iter().zip(shapes);
        let outputs: Vec<View> =
            results.map(|(each, shape)| self.allocate(each.dtype, shape)).collect();
        for branch in &branches {
            assert!(branch.inputs == extents(&inputs) && branch.outputs == extents(&outputs));
        }
        let kernel = Switch {
            index: index.address(),
            branches,
            inputs: addresses(&inputs),
            outputs: addresses(&outputs),
        };
        self.record("switch".to_owned(), inputs.iter().chain([index]), &outputs, kernel);
        outputs
    }

    /// Calls `callback` with a copy of `view` each time that the plan gets here.
    pub fn inspect(&mut self, view: &View, callback: impl Fn(Buffer) + Send + Sync + 'static) {
        let view = self.contiguous(view);
        let kernel = Inspect { source: view.address(), extent: extent(&view), callback };
        self.record("inspect".to_owned(), [&view], [], kernel);
    }

    /// Makes the operands contiguous, and copies the first `carries` so that they can be
    /// overwritten.
    fn loop_operands(&mut self, operands: &[View], carries: usize) -> Vec<View> {
        let prepare =
            |(index, view)| if index < carries { self.copy(view) } else { self.contiguous(view) };
        operands.iter().enumerate().map(prepare).collect()
    }
}

struct Scan {
    body: [Plan; 1],
    /// Where each port starts, and how many bytes it moves with each iteration.
    inputs: Vec<(Address, usize)>,
    outputs: Vec<(Address, usize)>,
    length: usize,
    reverse: bool,
}

impl Kernel for Scan {
    unsafe fn run(&self, context: &mut Context) {
        let pointers = context.pointers;
        for iteration in 0..self.length {
            let row = if self.reverse { self.length - 1 - iteration } else { iteration };
            let locate = |port| {
                let (start, stride) = match port {
                    Port::Input(index) => self.inputs[index],
                    Port::Output(index) => self.outputs[index],
                };
                pointers.at::<u8>(start).wrapping_add(row * stride)
            };
            // SAFETY: each port's extent was checked against the body's when this was recorded.
            unsafe { context.frames[0].run(&self.body[0], locate) };
        }
    }

    fn plans(&self) -> &[Plan] {
        &self.body
    }
}

struct While {
    /// The test and the body.
    plans: [Plan; 2],
    inputs: Vec<Address>,
}

impl Kernel for While {
    unsafe fn run(&self, context: &mut Context) {
        let pointers = context.pointers;
        let mut verdict = 0u8;
        let verdict = &raw mut verdict;
        let locate = |port| match port {
            Port::Input(index) => pointers.at(self.inputs[index]),
            Port::Output(_) => verdict,
        };
        // SAFETY: the extents were checked when this was recorded. The test's one output is a
        // byte, and all of the body's are carries.
        unsafe {
            context.frames[0].run(&self.plans[0], locate);
            while verdict.read() != 0 {
                context.frames[1].run(&self.plans[1], locate);
                context.frames[0].run(&self.plans[0], locate);
            }
        }
    }

    fn plans(&self) -> &[Plan] {
        &self.plans
    }
}

struct Switch {
    index: Address,
    branches: Vec<Plan>,
    inputs: Vec<Address>,
    outputs: Vec<Address>,
}

impl Kernel for Switch {
    unsafe fn run(&self, context: &mut Context) {
        let pointers = context.pointers;
        let locate = |port| match port {
            Port::Input(index) => pointers.at(self.inputs[index]),
            Port::Output(index) => pointers.at(self.outputs[index]),
        };
        // SAFETY: the index and every branch's extents were checked when this was recorded.
        unsafe {
            let index = *pointers.at::<i32>(self.index);
            let index = (index.max(0) as usize).min(self.branches.len() - 1);
            context.frames[index].run(&self.branches[index], locate);
        }
    }

    fn plans(&self) -> &[Plan] {
        &self.branches
    }
}

struct Inspect<F> {
    source: Address,
    extent: Extent,
    callback: F,
}

impl<F: Fn(Buffer) + Send + Sync> Kernel for Inspect<F> {
    unsafe fn run(&self, context: &mut Context) {
        // SAFETY: the view is contiguous and of this extent.
        let bytes =
            unsafe { slice::from_raw_parts(context.pointers.at(self.source), self.extent.bytes()) };
        (self.callback)(Buffer::from_bytes(self.extent.dtype, bytes));
    }
}
