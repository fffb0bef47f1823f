use keyfold_array::device_put;
use keyfold_array::prelude::*;

use super::{Linear, Memory};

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
    /// A new one, whose orthogonal weights have gain 1.
    pub fn new(mut key: Key, init: super::Init, inputs: usize, units: usize) -> Self {
        let mut layers = |inputs| [(); 3].map(|()| init.linear(key.fresh(), inputs, units, 1.0));
        let (input, [reset, update, candidate]) = (layers(inputs), layers(units));
        let recurrent = [reset.weight, update.weight, candidate.weight];
        Self { input, recurrent, candidate_bias: candidate.bias }
    }

    /// The length of its state.
    pub fn units(&self) -> usize {
        self.candidate_bias.size()
    }

    /// `[...batch, units]` of zeros.
    pub fn first_state(&self, batch: &[usize]) -> Array {
        device_put(&Array::zeros([batch, &[self.units()]].concat()), self.candidate_bias.device())
    }

    /// The state after each step, `[..., units]`, for `x` of `[..., inputs]`. The leading axes are
    /// those of `memory.starts`.
    #[track_caller]
    pub fn forward(&self, x: &Array, Memory { state, starts }: &Memory) -> Array {
        let batch = state.shape().strip_suffix(&[self.units()]);
        assert!(
            batch.is_some_and(
                |batch| starts.shape() == batch || starts.shape().get(1..) == Some(batch)
            ) && x.shape().split_last().is_some_and(|(_, steps)| steps == starts.shape()),
            "Gru: inputs of {:?} and starts of {:?} do not fit a state of {:?}, with {} units",
            x.shape(),
            starts.shape(),
            state.shape(),
            self.units()
        );
        // The input's share needs no state, so all steps make it in one product.
        let steps = (self.input.each_ref().map(|layer| layer.forward(x)), starts.clone());
        if starts.ndim() < state.ndim() {
            return self.advance(state, steps);
        }
        let step = |state: Array, step| {
            let next = self.advance(&state, step);
            (next.clone(), next)
        };
        scan(state.clone(), steps, step).1
    }

    fn advance(&self, state: &Array, (from_input, starts): ([Array; 3], Array)) -> Array {
        let state = where_(starts.expand_dims(-1), 0, state);
        let from_state = self.recurrent.each_ref().map(|weight| state.matmul(weight));
        let [reset, update] = [0, 1].map(|gate| (&from_input[gate] + &from_state[gate]).sigmoid());
        let candidate = (&from_input[2] + reset * (&from_state[2] + &self.candidate_bias)).tanh();
        &candidate + update * (state - &candidate)
    }
}
