//! The kinds of layer that a torso is a list of.

use keyfold_array::tree::Path;
use keyfold_array::{Array, Tree};

use super::{
    AnyBody, Attention, Body, Cnn, Embedding, GraphBody, Gru, Lstm, Memory, Mlp, Residual, Towers,
};

/// One layer with its parameters. The large kinds are boxed, since compiled calls rebuild the list.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let lstm = Layer::Lstm(Lstm::new(Key::new(0), Init::Orthogonal, 3, 8).into());
/// let memory = Memory::new(Array::zeros([5, lstm.state_len()]), Array::full([5], true));
/// let (features, state) = lstm.apply(&Array::ones([5, 3]), None, Some(&memory));
/// assert_eq!((features.shape(), state.unwrap().shape()), (&[5, 8][..], &[5, 16][..]));
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Layer {
    /// The layers of the observation's parts, side by side.
    Towers(Towers),
    /// Consecutive dense layers.
    Dense(Mlp),
    /// A residual block.
    Residual(Box<Residual>),
    /// Consecutive convolutions.
    Conv(Cnn),
    /// An embedding of integer codes.
    Embedding(Box<Embedding>),
    /// Attention over a set of entities.
    Attention(Box<Attention>),
    /// A gated recurrent unit.
    Gru(Box<Gru>),
    /// A long short-term memory.
    Lstm(Box<Lstm>),
    /// A user's own [`Body`].
    Custom(AnyBody),
    /// A user's own network, as a graph.
    Graph(GraphBody),
}

impl Layer {
    /// The length of the layer's recurrent state, which is 0 unless the layer is recurrent.
    pub fn state_len(&self) -> usize {
        match self {
            Self::Gru(gru) => gru.units(),
            Self::Lstm(lstm) => 2 * lstm.units(),
            Self::Graph(body) => body.state_len(),
            _ => 0,
        }
    }

    /// Whether all outputs are sure to come from products, so that none has an input's own units.
    pub(super) fn mixes_inputs(&self) -> bool {
        match self {
            Self::Towers(Towers { towers, flat, .. }) => {
                flat.is_empty() && towers.iter().all(|it| it.layers.iter().any(Self::mixes_inputs))
            }
            Self::Dense(mlp) => !mlp.layers.is_empty(),
            Self::Residual(block) => block.projection.is_some(),
            Self::Conv(_) | Self::Embedding(_) | Self::Gru(_) | Self::Lstm(_) => true,
            Self::Attention(_) | Self::Custom(_) | Self::Graph(_) => false,
        }
    }

    /// The layer's output for `x`, and a recurrent layer's state after each step.
    ///
    /// Attention reads `present`, which is `bool[..., entities]`. A recurrent layer reads `memory`,
    /// and panics without it.
    #[track_caller]
    pub fn apply(
        &self,
        x: &Array,
        present: Option<&Array>,
        memory: Option<&Memory>,
    ) -> (Array, Option<Array>) {
        const NO_STATE: &str = "Network: it is recurrent, so its inputs need a `memory`";
        match self {
            Self::Towers(towers) => (towers.forward(x), None),
            Self::Dense(mlp) => (mlp.features(x), None),
            Self::Residual(block) => (block.features(x), None),
            Self::Conv(cnn) => (cnn.forward(x), None),
            Self::Embedding(embedding) => (embedding.forward(x), None),
            Self::Attention(attention) => (attention.forward(x, present), None),
            Self::Custom(body) => (body.features(x), None),
            Self::Graph(body) => body.apply(x, memory),
            Self::Gru(gru) => {
                let state = gru.forward(x, memory.expect(NO_STATE));
                (state.clone(), Some(state))
            }
            Self::Lstm(lstm) => {
                let halves = lstm.outputs_and_cells(x, memory.expect(NO_STATE));
                (halves[0].clone(), Some(Array::concatenate(&halves, -1)))
            }
        }
    }

    /// As [`Self::apply`], in [training](Body::train).
    #[track_caller]
    pub(super) fn train(&mut self, x: &Array, memory: Option<&Memory>) -> (Array, Option<Array>) {
        match self {
            Self::Dense(mlp) => (mlp.train(x), None),
            Self::Residual(block) => (block.train(x), None),
            Self::Custom(body) => (body.train(x), None),
            _ => self.apply(x, None, memory),
        }
    }
}

/// Implements [`Tree`] for [`Layer`] by passing each call to the variant's own tree.
macro_rules! tree_of_variants {
    ($($variant:ident),*) => {
        impl Tree for Layer {
            fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
                match self {
                    $(Self::$variant(layer) => layer.visit_leaves(path, visit),)*
                }
            }

            fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
                match self {
                    $(Self::$variant(layer) => Self::$variant(layer.map_leaves(map)),)*
                }
            }

            fn same_structure(&self, other: &Self) -> bool {
                match (self, other) {
                    $((Self::$variant(ours), Self::$variant(theirs)) => ours.same_structure(theirs),)*
                    _ => false,
                }
            }
        }
    };
}

tree_of_variants!(Towers, Dense, Residual, Conv, Embedding, Attention, Gru, Lstm, Custom, Graph);
