//! Networks. A network is a tree of its parameters: a [`Torso`], which is a list of [`Layer`]s, and
//! a linear head. Several networks may [share](Shared) a torso that their inputs go through first.
//!
//! ```
//! # use keyfold_rl::{array::prelude::*, nn::*};
//! let actor = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 4), 2);
//! assert_eq!(actor.forward(&Array::ones([32, 4])).shape(), [32, 2]);
//! ```

mod architecture;
mod attention;
mod batch_norm;
mod body;
mod build;
mod cnn;
mod config;
mod costs;
mod dense;
mod embedding;
mod encoder;
mod encoding;
mod graph_body;
mod inputs;
mod layer;
mod network;
mod noisy;
mod parts;
mod plan;
mod recurrent;
mod renorm;
mod sharing;
mod torso;

pub use self::architecture::{Architecture, BodySpec, Role};
pub use self::attention::{Attention, AttentionConfig};
pub use self::batch_norm::BatchNorm;
pub use self::body::{AnyBody, Body};
pub use self::cnn::{Cnn, Conv, ConvConfig, Pooling, Sides};
pub use self::config::{LayerConfig, NetworkConfig, Precision, Shared};
pub use self::dense::{Activation, Init, LayerNorm, Linear, Mlp, Residual};
pub use self::embedding::Embedding;
pub use self::encoder::Encoder;
pub(crate) use self::encoder::Routing;
pub use self::encoding::{Encoding, Part};
pub use self::graph_body::GraphBody;
pub use self::inputs::{Inputs, Memory};
pub use self::layer::Layer;
pub use self::network::Network;
pub use self::noisy::Noisy;
pub use self::parts::{Tower, Towers};
pub(crate) use self::plan::Plan;
pub use self::recurrent::{Gru, Lstm};
pub use self::renorm::BatchRenorm;
pub use self::sharing::NetworkBuilder;
pub use self::torso::Torso;
pub(crate) use self::torso::{Arithmetic, Description};
