//! Calls of graphs that differ at most in their constants, as one `vmap` of a fixed size.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use keyfold_backend::{Buffer, Device};

use super::jit;
use crate::array::Data;
use crate::graph::Graph;
use crate::mirror::Mirror;
use crate::passes::{constants, decode_for_integers, hollow, lift, simplify, without_complex};
use crate::primitives::Constant;
use crate::targets::cpu::{fold, settled};
use crate::transform::{call_on_rows, replay};
use crate::types::Type;
use crate::{Array, device_put, read_back, with_default_device};

/// How many compiled programs a stack keeps.
const KEPT_PROGRAMS: usize = 16;

/// A stack runs ahead only if its inputs have at most this many bytes. Its callers still hold the
/// inputs at that time, so the call cannot update them in place and must copy them.
const MOST_BYTES_AHEAD: usize = 1 << 30;

/// A traced function, ready to be stacked. Callers that trace equal graphs share one.
pub(super) struct Function {
    traced: Graph,
    device: Device,
    simplified: Graph,
    constants: Vec<Constant>,
    /// The simplified graph without the values of its constants. Functions that can be stacked
    /// together share this allocation.
    family: Arc<Graph>,
}

impl Function {
    pub fn of(traced: Graph, device: Device) -> Arc<Self> {
        /// The functions that are in use, with the hashes of their traced graphs.
        static KNOWN: Mutex<Vec<(u64, Weak<Function>)>> = Mutex::new(Vec::new());

        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&traced, device));
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|(_, function)| function.strong_count() > 0);
        let mut alike = known.iter().filter(|it| it.0 == hash).filter_map(|it| it.1.upgrade());
        if let Some(same) = alike.find(|it| it.device == device && it.traced == traced) {
            return same;
        }
        // On a CPU, settling the order of each sum gives every row the bits that it has alone.
        let simplified = match device.is_cpu() {
            true => decode_for_integers(&settled(&traced)),
            false => simplify(&without_complex(&traced), fold),
        };
        let family = hollow(&simplified);
        let mut others = known.iter().filter_map(|it| it.1.upgrade());
        let relative = others.find(|it| it.device == device && *it.family == family);
        let family = relative.map_or_else(|| Arc::new(family), |it| it.family.clone());
        let constants = constants(&simplified);
        let function = Arc::new(Self { traced, device, simplified, constants, family });
        known.push((hash, Arc::downgrade(&function)));
        function
    }
}

/// A call that [`Stackable::begin`](super::Stackable::begin) has prepared.
pub struct Call {
    pub(super) function: Arc<Function>,
    pub(super) inputs: Vec<Array>,
    /// If the inputs are exactly the first outputs of an earlier result, as a state's are, that result
    /// takes their place. The stack then need not look at each input of each call.
    pub(super) continues: Option<CallResult>,
    /// Which of its caller's signatures it has.
    pub(super) signature: usize,
    pub(super) stack_size: Option<usize>,
}

impl Call {
    /// If this is its caller's first call, asks for a row in a stack of exactly `size` rows. On a
    /// GPU the order of a sum may depend on the size, so repeating a result takes the same size.
    #[must_use]
    pub fn in_stack_of(self, size: Option<usize>) -> Self {
        Self { stack_size: size.map(|size| size.max(1)), ..self }
    }

    /// Calls can be stacked together if this is equal.
    pub(super) fn family(&self) -> usize {
        Arc::as_ptr(&self.function.family).addr()
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}

/// The answer to a [`Call`], for [`Stackable::finish`](super::Stackable::finish).
#[derive(Clone, Debug)]
pub struct CallResult {
    /// Each output of the whole stack, as `[size, ...]`.
    pub(super) outputs: Arc<[Arc<Array>]>,
    pub(super) row: usize,
    pub(super) signature: usize,
}

impl CallResult {
    /// This call's row of each output.
    pub(super) fn rows(&self) -> impl Iterator<Item = Data> {
        self.outputs.iter().map(|output| Data::Mirrored(Mirror::of_row(output, self.row)))
    }

    /// Whether `leaves` are this call's rows of the first outputs.
    pub(super) fn starts_with(&self, leaves: &[Array]) -> bool {
        let is_row = |(leaf, output)| is_row_of(leaf, output, self.row);
        leaves.len() <= self.outputs.len() && leaves.iter().zip(&*self.outputs).all(is_row)
    }
}

fn is_row_of(leaf: &Array, stacked: &Arc<Array>, row: usize) -> bool {
    let place = leaf.mirror().and_then(|mirror| mirror.row.as_ref());
    // A reshaped row shares its elements with the row, and so has the same place.
    place.is_some_and(|(own, index)| Arc::ptr_eq(own, stacked) && *index == row)
        && leaf.shape() == &stacked.shape()[1..]
        && leaf.dtype() == stacked.dtype()
}

/// A fixed number of rows, and the programs that have been compiled for them.
pub(super) struct Stack {
    pub size: usize,
    programs: Vec<Program>,
    /// The latest call. It is kept only on a GPU.
    latest: Option<Latest>,
}

/// A call of a stack, from which the next call may continue.
struct Latest {
    /// The index of the program.
    program: usize,
    /// The outputs are weakly held, so that a call which continues from them can overwrite them.
    outputs: Weak<[Arc<Array>]>,
    /// Whether the call continued from a call of the same program, as the next one probably will.
    is_repeated: bool,
    /// The outputs of that next call, if the stack has run ahead.
    next_outputs: Option<Vec<Array>>,
}

struct Program {
    /// The function of each row.
    functions: Vec<Arc<Function>>,
    compiled: Box<dyn Fn(Vec<Array>) -> Vec<Array>>,
    /// The constants that have become inputs, as `[size, ...]`.
    constants: Vec<Array>,
}

impl Stack {
    pub fn new(size: usize) -> Self {
        Self { size, programs: Vec::new(), latest: None }
    }

    /// Makes `calls`, which are of one family and each come with their row.
    ///
    /// A row without a call is masked: it is computed too, and nobody gets its result. So a caller
    /// that leaves causes no compilation, and moves no data.
    pub fn run(&mut self, mut calls: Vec<(usize, Call)>) -> Vec<CallResult> {
        let fits = |program: &Program| {
            calls.iter().all(|(row, call)| Arc::ptr_eq(&program.functions[*row], &call.function))
        };
        let known = self.programs.iter().position(fits);
        let at = known.unwrap_or_else(|| {
            self.programs.truncate(KEPT_PROGRAMS - 1);
            let functions = self.by_row(&calls).into_iter().map(|call| call.function.clone());
            self.programs.insert(0, Program::new(functions.collect()));
            0
        });
        let earlier = self.earlier_outputs(&calls);
        let repeated = self.latest.take().filter(|latest| {
            let is_latest = |it: &Arc<[_]>| Weak::ptr_eq(&latest.outputs, &Arc::downgrade(it));
            known == Some(latest.program) && earlier.as_ref().is_some_and(is_latest)
        });
        let inputs = match earlier {
            Some(outputs) => self.programs[at].inputs_among(&outputs),
            None => self.gather(&mut calls),
        };

        // Once the calls are dropped, the stacked inputs can be updated in place.
        let places = Vec::from_iter(calls.into_iter().map(|(row, call)| (row, call.signature)));
        let program = &self.programs[at];
        let is_repeated = repeated.is_some();
        let outputs =
            repeated.and_then(|it| it.next_outputs).unwrap_or_else(|| program.call(inputs));
        let outputs: Arc<[_]> = outputs.into_iter().map(Arc::new).collect();
        self.latest = (!program.functions[0].device.is_cpu()).then(|| Latest {
            program: at,
            outputs: Arc::downgrade(&outputs),
            is_repeated,
            next_outputs: None,
        });
        let result = |(row, signature)| CallResult { outputs: outputs.clone(), row, signature };
        places.into_iter().map(result).collect()
    }

    /// Queues the call that continues from the latest call, if the callers are likely to make it.
    pub fn run_ahead(&mut self) {
        let is_likely = |latest: &&mut Latest| latest.is_repeated && latest.next_outputs.is_none();
        let Some(latest) = self.latest.as_mut().filter(is_likely) else { return };
        let Some(outputs) = latest.outputs.upgrade() else { return };
        let program = &self.programs[latest.program];
        let inputs = program.inputs_among(&outputs);
        let bytes: usize = inputs.iter().map(|it| it.size() * it.dtype().size()).sum();
        let graph = &program.functions[0].simplified;
        if bytes <= MOST_BYTES_AHEAD && !graph.has_node(&|_, node| node.primitive.has_effect()) {
            latest.next_outputs = Some(program.call(inputs));
        }
    }

    /// The call of each row. The first call stands in for the masked rows.
    fn by_row<'a>(&self, calls: &'a [(usize, Call)]) -> Vec<&'a Call> {
        let mut by_row = vec![&calls[0].1; self.size];
        calls.iter().for_each(|(row, call)| by_row[*row] = call);
        by_row
    }

    /// The outputs from which every call continues, each from its own row.
    fn earlier_outputs(&self, calls: &[(usize, Call)]) -> Option<Arc<[Arc<Array>]>> {
        let first = &calls[0].1;
        let outputs = &first.continues.as_ref()?.outputs;
        let is_in_place = |(row, call): &(usize, Call)| {
            call.continues
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(&it.outputs, outputs) && it.row == *row)
        };
        (outputs.first()?.shape()[0] == self.size && calls.iter().all(is_in_place))
            .then(|| outputs.clone())
    }

    /// Stacks the inputs. An input goes through the host unless it is stacked already.
    fn gather(&self, calls: &mut [(usize, Call)]) -> Vec<Array> {
        let function = calls[0].1.function.clone();
        let types = function.traced.input_types();
        for (_, call) in &mut *calls {
            if let Some(earlier) = call.continues.take() {
                let leaf = |(data, ty): (_, &Type)| Array {
                    ty: ty.clone(),
                    device: Device::default(),
                    data,
                };
                call.inputs = earlier.rows().zip(&types).map(leaf).collect();
            }
        }
        let already_stacked = |at: usize| {
            let (stacked, _) = calls[0].1.inputs[at].mirror()?.row.as_ref()?;
            let are_rows =
                calls.iter().all(|(row, call)| is_row_of(&call.inputs[at], stacked, *row));
            (are_rows && stacked.shape()[0] == self.size).then(|| Array::clone(stacked))
        };
        let stacked = Vec::from_iter((0..types.len()).map(already_stacked));
        let by_row = self.by_row(calls);
        let column = |at: usize| by_row.iter().map(move |call| &call.inputs[at]);
        let loose = (0..types.len()).filter(|&at| stacked[at].is_none());
        read_back(&Vec::from_iter(loose.flat_map(column).cloned()));
        let input = |(at, stacked): (usize, Option<Array>)| {
            stacked.unwrap_or_else(|| {
                stack(&types[at], column(at).map(|it| it.values("stack")), function.device)
            })
        };
        stacked.into_iter().enumerate().map(input).collect()
    }
}

/// A process often ends soon after its stack, and should not end in the middle of a launch.
impl Drop for Stack {
    fn drop(&mut self) {
        let unused = self.latest.take().and_then(|latest| latest.next_outputs).unwrap_or_default();
        _ = catch_unwind(AssertUnwindSafe(|| {
            unused.iter().for_each(|it| _ = it.block_until_ready())
        }));
    }
}

impl Program {
    fn new(functions: Vec<Arc<Function>>) -> Self {
        let first = &functions[0];
        let size = functions.len();
        let column = |at: usize| functions.iter().map(move |it| &it.constants[at].values);
        // A GPU may round a constant's arithmetic otherwise than an input's. Every float is an input
        // there, so that a row's bits do not depend on whether its neighbours have the same value.
        let lifts_floats = !first.device.is_cpu() && size > 1;
        let is_lifted = |(at, constant): (usize, &Constant)| {
            (lifts_floats && constant.ty.dtype.is_float())
                || column(at).any(|own| *own != constant.values)
        };
        let are_lifted: Vec<bool> = first.constants.iter().enumerate().map(is_lifted).collect();
        let lifted = first.constants.iter().enumerate().filter(|(at, _)| are_lifted[*at]);
        let constants: Vec<Array> =
            lifted.map(|(at, it)| stack(&it.ty, column(at), Device::default())).collect();
        let constants = device_put(&constants, first.device);
        let graph = lift(&first.simplified, &mut are_lifted.into_iter());
        let compiled = jit(move |inputs: Vec<Array>| match size {
            // Without `vmap`, a branch costs only the side that is taken.
            1 => {
                let results = replay(&graph, inputs.iter().map(|it| it.squeeze_axis(0)).collect());
                results.iter().map(|it| it.expand_dims(0)).collect()
            }
            _ => call_on_rows(&graph, inputs, size),
        });
        Self { functions, compiled: Box::new(compiled), constants }
    }

    /// The inputs of a call that continues from `outputs`.
    fn inputs_among(&self, outputs: &[Arc<Array>]) -> Vec<Array> {
        outputs[..self.functions[0].traced.inputs.len()].iter().map(|it| Array::clone(it)).collect()
    }

    fn call(&self, mut inputs: Vec<Array>) -> Vec<Array> {
        inputs.extend_from_slice(&self.constants);
        with_default_device(self.functions[0].device, || (self.compiled)(inputs))
    }
}

fn stack<'a>(row: &Type, rows: impl ExactSizeIterator<Item = &'a Buffer>, device: Device) -> Array {
    let ty = row.stacked(rows.len());
    let values = Buffer::from_fill(ty.dtype, ty.size(), |mut bytes| {
        for own in rows {
            let target = bytes.split_off_mut(..own.bytes().len()).expect("the rows are alike");
            // The system gives no memory to zeros that are never written, such as an empty buffer's.
            if !own.is_zero() {
                target.copy_from_slice(own.bytes());
            }
        }
    });
    Array::placed(ty, values, device)
}
