use keyfold_array::{Array, Tree, where_};

/// What a network is given, with any leading axes `[...]`. An array of features converts to it.
///
/// ```
/// # use keyfold_rl::{array::Array, nn::Inputs};
/// let mut inputs = Inputs::from(&Array::ones([4]));
/// inputs.mask = Some(Array::from([false, true]));
/// assert_eq!(inputs.masked(&Array::from([3.0, 2.0])), Array::from([f64::NEG_INFINITY, 2.0]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Inputs {
    /// `f32[..., width]`: the encoded observations.
    pub features: Array,
    /// `bool[..., choices]`: the actions that are allowed, if not all are.
    pub mask: Option<Array>,
    /// A recurrent network's state.
    pub memory: Option<Memory>,
    /// `i32[B]`: if set, the features are `[T, S, width]` sequences that each start from a state of
    /// zeros. A recurrent torso then gives `[B, hidden]` features, for the steps at these positions
    /// `time * S + sequence`.
    pub positions: Option<Array>,
}

/// A recurrent network's state before one step of `[...]`, or before `[T, ...]` steps in time
/// order.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Memory {
    /// `f32[..., length]`: the states of the recurrent layers, one after another.
    pub state: Array,
    /// `bool[...]` or `bool[T, ...]`: the steps that start an episode, whose state is zeros.
    pub starts: Array,
}

impl Memory {
    /// The `state` before the steps, of which `starts` marks the first of each episode.
    pub fn new(state: Array, starts: Array) -> Self {
        Self { state, starts }
    }
}

impl Inputs {
    /// With this recurrent state, or with none.
    #[must_use]
    pub fn with_memory(self, memory: impl Into<Option<Memory>>) -> Self {
        Self { memory: memory.into(), ..self }
    }

    /// `[..., choices]` logits or values, with -inf for each action that is not allowed.
    #[track_caller]
    pub fn masked(&self, scores: &Array) -> Array {
        match &self.mask {
            Some(mask) => where_(mask, scores, f64::NEG_INFINITY),
            None => scores.clone(),
        }
    }
}

impl From<&Array> for Inputs {
    fn from(features: &Array) -> Self {
        features.clone().into()
    }
}

impl From<Array> for Inputs {
    fn from(features: Array) -> Self {
        Self { features, mask: None, memory: None, positions: None }
    }
}

impl From<&Self> for Inputs {
    fn from(inputs: &Self) -> Self {
        inputs.clone()
    }
}
