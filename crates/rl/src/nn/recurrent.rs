//! Recurrent layers. Each takes one step of `[...]`, or `[T, ...]` steps in time order.

use keyfold_array::prelude::*;

use super::{Init, Linear, Memory};

/// A gated recurrent unit (Cho et al. 2014, arXiv:1406.1078), in the form that Flax and PyTorch
/// use. Its output is its new state.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let gru = Gru::new(Key::new(0), Init::Orthogonal, 3, 8);
/// let memory = Memory::new(Array::zeros([2, 8]), Array::full([5, 2], false));
/// assert_eq!(gru.forward(&Array::ones([5, 2, 3]), &memory).shape(), [5, 2, 8]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Gru {
    /// From the input to the reset gate, the update gate and the candidate.
    pub input: [Linear; 3],
    /// From the state to the same three: `[units, units]` each.
    pub recurrent: [Array; 3],
    /// `[units]`: added to the state's share of the candidate, before the reset gate scales that.
    pub candidate_bias: Array,
}

impl Gru {
    /// A new GRU, whose orthogonal weights have gain 1.
    pub fn new(mut key: Key, init: Init, inputs: usize, units: usize) -> Self {
        let input = gates(&mut key, init, inputs, units);
        let [reset, update, candidate] = gates(&mut key, init, units, units);
        let recurrent = [reset.weight, update.weight, candidate.weight];
        Self { input, recurrent, candidate_bias: candidate.bias }
    }

    /// The length of the state.
    pub fn units(&self) -> usize {
        self.candidate_bias.size()
    }

    /// The state after each step, `[..., units]`, for `x` of `[..., inputs]`. The leading axes are
    /// the axes of `memory.starts`.
    #[track_caller]
    pub fn forward(&self, x: &Array, memory: &Memory) -> Array {
        unroll_gates(&self.input, x, memory, self.units(), Array::clone, |state, from_input| {
            let from_state = self.recurrent.each_ref().map(|weight| state.matmul(weight));
            let [reset, update] =
                [0, 1].map(|gate| (&from_input[gate] + &from_state[gate]).sigmoid());
            let candidate =
                (&from_input[2] + reset * (&from_state[2] + &self.candidate_bias)).tanh();
            &candidate + update * (state - &candidate)
        })
    }
}

/// A long short-term memory, as PyTorch's `LSTMCell` with its two biases added together. Its state
/// is its output followed by its cell.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let lstm = Lstm::new(Key::new(0), Init::Orthogonal, 3, 8);
/// let memory = Memory::new(Array::zeros([2, 16]), Array::full([5, 2], false));
/// assert_eq!(lstm.forward(&Array::ones([5, 2, 3]), &memory).shape(), [5, 2, 16]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Lstm {
    /// From the input to the input gate, the forget gate, the candidate and the output gate.
    pub input: [Linear; 4],
    /// From the previous output to the same four: `[units, units]` each.
    pub recurrent: [Array; 4],
}

impl Lstm {
    /// A new LSTM, whose orthogonal weights have gain 1.
    pub fn new(mut key: Key, init: Init, inputs: usize, units: usize) -> Self {
        let input = gates(&mut key, init, inputs, units);
        Self { input, recurrent: gates(&mut key, init, units, units).map(|layer| layer.weight) }
    }

    /// The length of the output, which is half the length of the state.
    pub fn units(&self) -> usize {
        self.input[0].bias.size()
    }

    /// The state after each step, `[..., 2 * units]`, for `x` of `[..., inputs]`. The leading axes
    /// are the axes of `memory.starts`.
    #[track_caller]
    pub fn forward(&self, x: &Array, memory: &Memory) -> Array {
        Array::concatenate(&self.outputs_and_cells(x, memory), -1)
    }

    /// The two halves of [`Self::forward`]. The steps carry them apart, because joining them would
    /// copy the whole state in each step, and again for its gradient.
    #[track_caller]
    pub(super) fn outputs_and_cells(&self, x: &Array, memory: &Memory) -> [Array; 2] {
        let units = self.units();
        let halves = |state: &Array| [state.get(s![..., ..units]), state.get(s![..., units..])];
        unroll_gates(&self.input, x, memory, 2 * units, halves, |[output, cell], from_input| {
            let [input_gate, forget_gate, candidate, output_gate] =
                [0, 1, 2, 3].map(|gate| &from_input[gate] + output.matmul(&self.recurrent[gate]));
            let cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh();
            [output_gate.sigmoid() * cell.tanh(), cell]
        })
    }
}

fn gates<const N: usize>(key: &mut Key, init: Init, inputs: usize, units: usize) -> [Linear; N] {
    [(); N].map(|()| init.linear(key.fresh(), inputs, units, 1.0))
}

/// The state after each step. `advance` maps a state, and what `input` makes of the step's `x`, to
/// the next state. [`unroll`] describes `unpack`.
#[track_caller]
fn unroll_gates<const N: usize, S: Tree + Clone>(
    input: &[Linear; N],
    x: &Array,
    memory: &Memory,
    state_len: usize,
    unpack: impl Fn(&Array) -> S,
    advance: impl Fn(S, [Array; N]) -> S,
) -> S {
    // The input's share needs no state, so one product serves all steps.
    let from_input = input.each_ref().map(|layer| layer.forward(x));
    unroll(x, from_input, memory, state_len, unpack, |state, own| (advance(state, own), ())).0
}

/// The state and the other results of each step. `steps` has the leading axes of `x`, and `advance`
/// maps a state and a step's share of `steps` to the next state and those results. `unpack` gives
/// the memory's state the form in which the steps carry it.
#[track_caller]
pub(super) fn unroll<S: Tree + Clone, X: Tree, Y: Tree>(
    x: &Array,
    steps: X,
    Memory { state, starts }: &Memory,
    state_len: usize,
    unpack: impl Fn(&Array) -> S,
    advance: impl Fn(S, X) -> (S, Y),
) -> (S, Y) {
    let batch = state.shape().strip_suffix(&[state_len]);
    let is_one_step = batch == Some(starts.shape());
    let is_a_sequence = batch.is_some() && batch == starts.shape().get(1..);
    assert!(
        (is_one_step || is_a_sequence)
            && x.shape().split_last().is_some_and(|(_, steps)| steps == starts.shape()),
        "recurrent layer: inputs of {:?} and starts of {:?} do not fit a state of {:?}, whose last \
         axis must be {state_len}",
        x.shape(),
        starts.shape(),
        state.shape(),
    );
    let steps = (steps, starts.clone());
    let step = |state: S, (own, starts): (X, Array)| {
        let starts = starts.expand_dims(-1);
        let (next, results) = advance(tree::map(&state, |part| where_(&starts, 0, part)), own);
        (next.clone(), (next, results))
    };
    if is_one_step { step(unpack(state), steps).1 } else { scan(unpack(state), steps, step).1 }
}
