use keyfold_array::{Array, Tree};

use super::{Activation, AnyBody, Body, Cnn, Gru, Inputs, Linear, Memory, Mlp, Shared};

/// The layers before a head: a body, and then a memory if it is recurrent. The default has none.
///
/// A pass through `&self` infers, and one through `&mut self` [trains](Body::train).
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let torso = Torso::new(Mlp::new(vec![Linear::uniform(Key::new(0), 3, 8)], Activation::Relu));
/// assert_eq!(torso.forward(&Array::ones([5, 3])).features.shape(), [5, 8]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Torso {
    /// From the inputs to hidden features.
    pub body: AnyBody,
    /// From those, and those of the episode so far, to others. In a box, since networks are moved
    /// at every step.
    pub gru: Option<Box<Gru>>,
}

impl Default for Torso {
    fn default() -> Self {
        Self::new(Mlp::new(Vec::new(), Activation::Tanh))
    }
}

impl Torso {
    /// One with no memory.
    pub fn new(body: impl Body) -> Self {
        Self { body: AnyBody::new(body), gru: None }
    }

    /// Whether it has no layers.
    pub fn is_empty(&self) -> bool {
        self.gru.is_none()
            && self.body.downcast_ref().is_some_and(|mlp: &Mlp| mlp.layers.is_empty())
    }

    /// `inputs` with its `[..., hidden]` features. If it is recurrent, their memory is then its
    /// state after each step. Panics if it is, and they have none.
    #[track_caller]
    pub fn forward(&self, inputs: impl Into<Inputs>) -> Inputs {
        let inputs = inputs.into();
        self.remember(Inputs { features: self.body.features(&inputs.features), ..inputs })
    }

    /// As [`Self::forward`], in training.
    #[track_caller]
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> Inputs {
        let inputs = inputs.into();
        let features = self.body.train(&inputs.features);
        self.remember(Inputs { features, ..inputs })
    }

    /// The one torso that does what it and then `next` do, if a config could describe that.
    pub(crate) fn followed_by(&self, next: &Self) -> Option<Self> {
        if self.is_empty() || next.is_empty() {
            return Some(if self.is_empty() { next } else { self }.clone());
        }
        let is_bare = |cnn: &&Cnn| cnn.mlp.layers.is_empty() && self.gru.is_none();
        let towers = self.body.downcast_ref().filter(is_bare)?.towers.clone();
        let mlp = next.body.downcast_ref::<Mlp>()?.clone();
        Some(Self { gru: next.gru.clone(), ..Self::new(Cnn { towers, mlp }) })
    }

    /// The layers that are `shared` and the rest, if it has such.
    pub(crate) fn split(&self, shared: Shared) -> Option<(Self, Self)> {
        Some(match shared {
            Shared::None => (Self::default(), self.clone()),
            Shared::All => (self.clone(), Self::default()),
            Shared::Conv => {
                let Cnn { towers, mlp } = self.body.downcast_ref::<Cnn>()?.clone();
                let convolutions = Cnn { towers, mlp: Mlp::new(Vec::new(), mlp.activation) };
                (Self::new(convolutions), Self { gru: self.gru.clone(), ..Self::new(mlp) })
            }
        })
    }

    #[track_caller]
    fn remember(&self, inputs: Inputs) -> Inputs {
        let Some(gru) = &self.gru else { return inputs };
        let Some(memory) = inputs.memory else {
            panic!("Network: it is recurrent, so its inputs need a `memory`")
        };
        let features = gru.forward(&inputs.features, &memory);
        Inputs { memory: Some(Memory::new(features.clone(), memory.starts)), features, ..inputs }
    }
}

/// A torso with a head. [The module](super) has an example.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Network {
    /// From the inputs to hidden features.
    #[tree(flatten)]
    pub torso: Torso,
    /// From those to the outputs.
    pub head: Linear,
}

impl Network {
    /// A network of these parts, with no memory.
    pub fn new(body: impl Body, head: Linear) -> Self {
        Self { torso: Torso::new(body), head }
    }

    /// `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, inputs: impl Into<Inputs>) -> Array {
        self.head.forward(&self.torso.forward(inputs).features)
    }

    /// As [`Self::forward`], in [training](Body::train).
    #[track_caller]
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> Array {
        self.head.forward(&self.torso.train(inputs).features)
    }

    /// `[..., inputs]` to `[...]`, for a network with one output.
    #[track_caller]
    pub fn value(&self, inputs: impl Into<Inputs>) -> Array {
        self.forward(inputs).squeeze_axis(-1)
    }

    /// The GRU on the way through `shared` and then itself, if there is one.
    pub fn gru_after<'a>(&'a self, shared: &'a Torso) -> Option<&'a Gru> {
        shared.gru.as_deref().or(self.torso.gru.as_deref())
    }
}
