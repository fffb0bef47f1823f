//! Self-attention over a set of entities, some of which may be absent.

use keyfold_array::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::build::Builder;
use super::plan::{Size, WIDEST_LAYER, count};
use super::{Body, Linear, Mlp, Residual};
use crate::SettingError;

const MOST_BLOCKS: usize = 16;
/// The score of an absent entity. It is finite so that a set with no entities has a softmax.
const ABSENT_SCORE: f64 = -1e30;

/// The options of an `attention` layer. [`Attention`] has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct AttentionConfig {
    /// The length of each entity's vector, and of the output.
    pub width: usize,
    /// The number of heads, which must divide `width`.
    pub heads: usize,
    /// How many times the entities attend to each other.
    pub blocks: usize,
    /// The part of the observation with a flag for each entity, which is above 0 if the entity is
    /// present. Without it, all entities are present.
    pub present: Option<String>,
}

impl Default for AttentionConfig {
    fn default() -> Self {
        Self { width: 64, heads: 2, blocks: 1, present: None }
    }
}

impl AttentionConfig {
    /// The layer's size and the shape of its output, for an input of `[entities, features]`.
    pub(super) fn fit(
        &self,
        entities: usize,
        features: usize,
    ) -> Result<(Size, Vec<usize>), SettingError> {
        let Self { width, heads, blocks, .. } = *self;
        SettingError::check("width", width, 1..=WIDEST_LAYER)?;
        SettingError::check("heads", heads, 1..=width)?;
        SettingError::check_divides("heads", heads, width, "values of `width`")?;
        SettingError::check("blocks", blocks, 1..=MOST_BLOCKS)?;
        // A block has six square layers, and each head scores and weighs every pair of entities.
        let weights = count(&[features + 6 * blocks * width, width]);
        let values = count(&[1 + 8 * blocks, entities, width])
            + count(&[2 * blocks, heads, entities, entities]);
        Ok((Size { weights, values }, vec![width]))
    }
}

/// A summary of a set of entities that does not depend on their order.
///
/// Each entity goes through a dense layer. In each block, it then adds what it gathers from the
/// present entities by multi-head attention, and goes through a [`Residual`] block. The output is
/// the mean over the present entities, or zeros if there are none.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let config = NetworkConfig::with_layers([LayerConfig::Attention(AttentionConfig::default())]);
/// let spec = BodySpec::of(Role::Actor, &Encoding::Flatten(vec![3, 5]));
/// let torso = Architecture::from(config).build(Key::new(0), spec, 2).torso;
/// let entities = random::normal(Key::new(1), [3, 5]);
/// let summary = |entities: &Array| torso.forward(entities.ravel()).features;
/// assert!((summary(&entities) - summary(&entities.flip(0))).abs().max().item::<f32>() < 1e-5);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Attention {
    input: Mlp,
    blocks: Vec<Block>,
}

#[derive(Clone, Debug, Tree)]
struct Block {
    query: Heads,
    key: Heads,
    value: Heads,
    output: Linear,
    feed_forward: Residual,
}

/// A linear layer whose outputs are divided among the heads. Its shapes show the number of heads,
/// so a checkpoint does not fit a network with another number.
#[derive(Clone, Debug, Tree)]
struct Heads {
    /// `[width, heads, width / heads]`.
    weight: Array,
    /// `[heads, width / heads]`.
    bias: Array,
}

impl Heads {
    fn new(width: usize, heads: usize, builder: &mut Builder) -> Self {
        let Linear { weight, bias } = builder.linear(width, width);
        Self {
            weight: weight.reshape([width, heads, width / heads]),
            bias: bias.reshape([heads, width / heads]),
        }
    }

    /// `[..., entities, width]` to `[..., heads, entities, width / heads]`.
    fn forward(&self, x: &Array) -> Array {
        let width = self.bias.size();
        let outputs = x.matmul(&self.weight.reshape([width, width])) + self.bias.ravel();
        outputs.reshape([&x.shape()[..x.ndim() - 1], self.bias.shape()].concat()).swapaxes(-2, -3)
    }
}

impl Block {
    fn forward(&self, x: &Array, present: Option<&Array>) -> Array {
        let queries = self.query.forward(x);
        let scale = (self.query.bias.shape()[1] as f64).sqrt().recip();
        let mut scores = queries.matmul(&self.key.forward(x).swapaxes(-1, -2)) * scale;
        if let Some(present) = present {
            scores = where_(present.expand_dims(-2).expand_dims(-2), scores, ABSENT_SCORE);
        }
        let gathered = scores.softmax(-1).matmul(&self.value.forward(x));
        let attended = x + self.output.forward(&gathered.swapaxes(-2, -3).reshape(x.shape()));
        self.feed_forward.features(&attended)
    }
}

impl Attention {
    pub(super) fn new(config: &AttentionConfig, features: usize, builder: &mut Builder) -> Self {
        let AttentionConfig { width, heads, blocks, .. } = *config;
        let input = builder.mlp(features, [width]);
        let block = |_| Block {
            query: Heads::new(width, heads, builder),
            key: Heads::new(width, heads, builder),
            value: Heads::new(width, heads, builder),
            output: builder.linear(width, width),
            feed_forward: builder.residual(width, width),
        };
        Self { input, blocks: (0..blocks).map(block).collect() }
    }

    /// `[..., entities, features]` to `[..., width]`. `present` is `bool[..., entities]`.
    #[track_caller]
    pub fn forward(&self, entities: &Array, present: Option<&Array>) -> Array {
        let embedded = self.input.features(entities);
        let x = self.blocks.iter().fold(embedded, |x, block| block.forward(&x, present));
        let Some(present) = present.map(|present| present.expand_dims(-1)) else {
            return x.mean_axis(-2);
        };
        where_(&present, x, 0).sum_axis(-2) / present.astype(DType::F32).sum_axis(-2).maximum(1)
    }
}
