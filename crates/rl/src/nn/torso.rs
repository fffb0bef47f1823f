//! A list of layers, from inputs and a recurrent state to features and the next state.

use std::sync::Arc;

use keyfold_array::tree::Path;
use keyfold_array::{
    Array, Tree, device_put, in_fast_precision, in_fast_precision_after_inputs, tree,
};
use serde::{Deserialize, Serialize};

use super::{Body, Inputs, Layer, Memory, NetworkConfig, Shared};

/// The layers before a head. The default torso has none.
///
/// A pass through `&self` infers, and a pass through `&mut self` [trains](Body::train). The
/// recurrent state is one array, in which the recurrent layers' states follow each other.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let torso = Torso::new(Mlp::new(vec![Linear::uniform(Key::new(0), 3, 8)], Activation::Relu));
/// assert_eq!(torso.forward(&Array::ones([5, 3])).features.shape(), [5, 8]);
/// ```
#[derive(Clone, Debug)]
pub struct Torso {
    /// Clones share the list, since a driver clones its networks at every step.
    pub(super) layers: Arc<[Layer]>,
    pub(crate) description: Arc<Description>,
    pub(crate) arithmetic: Arithmetic,
}

/// Which of a torso's products may go through integers. A policy's file does not record it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Full,
    /// The inputs may hold observations in any units, so their first products stay in `f32`.
    FastAfterInputs,
    /// The inputs are the features of earlier layers.
    Fast,
}

impl Arithmetic {
    /// `function` of `inputs`, in this arithmetic.
    pub fn apply<U: Tree>(self, inputs: &Array, function: impl Fn(Array) -> U) -> U {
        match self {
            Self::Full => function(inputs.clone()),
            Self::FastAfterInputs => in_fast_precision_after_inputs(function)(inputs.clone()),
            Self::Fast => in_fast_precision(function)(inputs.clone()),
        }
    }
}

/// What a policy's file records of a torso, so that the torso can be built again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Description {
    Standard(NetworkConfig),
    /// The name of a custom architecture. It is empty for a body that came from none.
    Custom(String),
}

impl Default for Torso {
    fn default() -> Self {
        Self::of_layers([], Description::Standard(NetworkConfig::with_layers([])))
    }
}

impl Torso {
    /// The torso that consists of `body`.
    pub fn new(body: impl Body) -> Self {
        body.into_torso()
    }

    pub(super) fn of_layers(
        layers: impl IntoIterator<Item = Layer>,
        description: Description,
    ) -> Self {
        Self {
            layers: layers.into_iter().collect(),
            description: description.into(),
            arithmetic: Arithmetic::Full,
        }
    }

    /// The arithmetic of whatever follows the torso.
    pub(super) fn arithmetic_after(&self) -> Arithmetic {
        match self.arithmetic {
            Arithmetic::FastAfterInputs if self.layers.iter().any(Layer::mixes_inputs) => {
                Arithmetic::Fast
            }
            same => same,
        }
    }

    fn in_full_precision(&self) -> Self {
        Self { arithmetic: Arithmetic::Full, ..self.clone() }
    }

    /// The layers, from the input on.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// Whether the torso has no layers.
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// The length of the recurrent state, which is 0 unless a layer is recurrent.
    pub fn state_len(&self) -> usize {
        self.layers.iter().map(Layer::state_len).sum()
    }

    /// `[...batch, state_len]` of zeros, if a layer is recurrent.
    pub fn first_state(&self, batch: &[usize]) -> Option<Array> {
        self.layers.iter().find(|layer| layer.state_len() > 0)?;
        let zeros = Array::zeros([batch, &[self.state_len()]].concat());
        Some(device_put(&zeros, tree::leaves(self).first().unwrap_or(&zeros).device()))
    }

    /// `inputs` with the torso's `[..., hidden]` features. A recurrent torso also replaces their
    /// `memory` by its state after each step, and panics if they have none.
    #[track_caller]
    pub fn forward(&self, inputs: impl Into<Inputs>) -> Inputs {
        let inputs = inputs.into();
        if self.arithmetic != Arithmetic::Full && !self.is_empty() {
            let forward =
                |features| self.in_full_precision().forward(Inputs { features, ..inputs.clone() });
            return self.arithmetic.apply(&inputs.features, forward);
        }
        let memories = self.memory_of_each_recurrent_layer(&inputs);
        pass(self.layers.iter(), inputs, &memories, |layer, x, memory| layer.apply(x, None, memory))
    }

    /// As [`Self::forward`], in training.
    #[track_caller]
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> Inputs {
        let inputs = inputs.into();
        if self.arithmetic != Arithmetic::Full && !self.is_empty() {
            let (outputs, trained) = self.arithmetic.apply(&inputs.features, |features| {
                let mut torso = self.in_full_precision();
                (torso.train(Inputs { features, ..inputs.clone() }), torso)
            });
            self.layers = trained.layers;
            return outputs;
        }
        let memories = self.memory_of_each_recurrent_layer(&inputs);
        pass(Arc::make_mut(&mut self.layers).iter_mut(), inputs, &memories, Layer::train)
    }

    #[track_caller]
    fn memory_of_each_recurrent_layer(&self, inputs: &Inputs) -> Vec<Memory> {
        let first_of_sequences = || {
            let steps = &inputs.positions.as_ref().and(Some(&inputs.features))?.shape()[..2];
            let starts = device_put(&Array::full(steps, false), inputs.features.device());
            Some(Memory::new(self.first_state(&steps[1..])?, starts))
        };
        let Some(Memory { state, starts }) = inputs.memory.clone().or_else(first_of_sequences)
        else {
            return Vec::new();
        };
        let mut ends = Vec::new();
        for len in self.layers.iter().map(Layer::state_len).filter(|&len| len > 0) {
            ends.push(ends.last().unwrap_or(&0) + len);
        }
        // The last layer gets all that is left, so that it notices a state of the wrong length.
        let Some((_, borders)) = ends.split_last() else { return Vec::new() };
        let states = state.split_at(borders, -1);
        states.into_iter().map(|state| Memory::new(state, starts.clone())).collect()
    }

    /// The torso that has these layers and then the layers of `next`, if [`Self::split`] can undo that.
    pub(crate) fn followed_by(&self, next: &Self) -> Option<Self> {
        if self.is_empty() || next.is_empty() {
            return Some(if self.is_empty() { next } else { self }.clone());
        }
        let (Description::Standard(front), Description::Standard(back)) =
            (&*self.description, &*next.description)
        else {
            return None;
        };
        let joined = match self.layers() {
            [Layer::Towers(_)] => NetworkConfig { parts: front.parts.clone(), ..back.clone() },
            [.., last] if last.state_len() > 0 && next.state_len() == 0 => {
                let layers = [front, back].map(|it| it.layers.as_deref().unwrap_or_default());
                NetworkConfig { layers: Some(layers.concat()), ..front.clone() }
            }
            _ => return None,
        };
        Some(Self::of_layers(
            [self.layers(), next.layers()].concat(),
            Description::Standard(joined),
        ))
    }

    /// The layers before a final GRU, and that GRU's units if there is one.
    pub(crate) fn before_final_gru(&self) -> (Self, Option<usize>) {
        match self.layers() {
            [front @ .., Layer::Gru(gru)] => {
                (Self { layers: front.into(), ..self.clone() }, Some(gru.units()))
            }
            _ => (self.clone(), None),
        }
    }

    /// The layers that are `shared` and the remaining layers, if the torso can be split there.
    pub(crate) fn split(&self, shared: Shared) -> Option<(Self, Self)> {
        match (shared, self.layers(), &*self.description) {
            (Shared::None, ..) => Some((Self::default(), self.clone())),
            (Shared::All, ..) => Some((self.clone(), Self::default())),
            (
                Shared::Conv,
                [towers @ Layer::Towers(_), rest @ ..],
                Description::Standard(config),
            ) => {
                let (front, back) = config.split_after_parts();
                let front = Self::of_layers([towers.clone()], Description::Standard(front));
                Some((front, Self::of_layers(rest.to_vec(), Description::Standard(back))))
            }
            (Shared::Recurrent, layers, Description::Standard(config)) => {
                let (front, back) = config.split_after_recurrent()?;
                let (shared, own) =
                    layers.split_at(layers.iter().rposition(|it| it.state_len() > 0)? + 1);
                let part = |layers: &[Layer], config| {
                    Self::of_layers(layers.to_vec(), Description::Standard(config))
                };
                Some((part(shared, front), part(own, back)))
            }
            (Shared::Conv | Shared::Recurrent, ..) => None,
        }
    }
}

/// Takes `inputs` through `layers`. Each recurrent layer gets the next of `memories`.
#[track_caller]
fn pass<L>(
    layers: impl Iterator<Item = L>,
    mut inputs: Inputs,
    memories: &[Memory],
    apply: impl Fn(L, &Array, Option<&Memory>) -> (Array, Option<Array>),
) -> Inputs {
    let mut states = Vec::new();
    for layer in layers {
        let (features, state) = apply(layer, &inputs.features, memories.get(states.len()));
        inputs.features = features;
        states.extend(state);
        // The layers after the last recurrent one need only the steps that are asked for.
        let has_all_states = !states.is_empty() && states.len() == memories.len();
        if let Some(positions) = inputs.positions.take_if(|_| has_all_states) {
            let width = inputs.features.shape()[2];
            inputs.features = inputs.features.reshape([-1, width as isize]).get(&positions);
        }
    }
    if let Some(memory) = inputs.memory.as_mut().filter(|_| !states.is_empty()) {
        memory.state = Array::concatenate(&states, -1);
    }
    inputs
}

impl Tree for Torso {
    /// Policies and checkpoints store the leaves under these names, which `docs/formats.md` lists.
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        let body = path.field("body");
        for (at, layer) in self.layers.iter().enumerate() {
            let place = match (&self.layers[..at], layer) {
                (_, Layer::Gru(_)) if at + 1 == self.layers.len() => path.field("gru"),
                ([], _) => body,
                ([Layer::Towers(_)], Layer::Dense(_)) => body.field("mlp"),
                _ => body.index(at),
            };
            layer.visit_leaves(&place, visit);
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        let layers = self.layers.iter().map(|layer| layer.map_leaves(map)).collect();
        Self { layers, description: self.description.clone(), arithmetic: self.arithmetic }
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.description == other.description
            && self.arithmetic == other.arithmetic
            && self.layers.len() == other.layers.len()
            && self
                .layers
                .iter()
                .zip(other.layers())
                .all(|(ours, theirs)| ours.same_structure(theirs))
    }
}
