//! Networks. A network is a tree of its parameters: a [`Torso`] and a linear head. Several may
//! follow one more torso, which they [share](Shared).
//!
//! ```
//! # use keyfold_rl::{array::prelude::*, nn::*};
//! let actor = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 4), 2);
//! assert_eq!(actor.forward(&Array::ones([32, 4])).shape(), [32, 2]);
//! ```

mod architecture;
mod body;
mod cnn;
mod config;
mod costs;
mod encoding;
mod gru;
mod inputs;
mod layers;
mod network;
mod noisy;
mod renorm;
mod sharing;

pub use self::architecture::{Architecture, BodySpec, Role};
pub use self::body::{AnyBody, Body};
pub use self::cnn::{Cnn, Conv, ConvConfig, Pooling, Tower};
pub use self::config::{NetworkConfig, Shared};
pub use self::encoding::{Encoder, Encoding, Part};
pub use self::gru::Gru;
pub use self::inputs::{Inputs, Memory};
pub use self::layers::{Activation, Init, LayerNorm, Linear, Mlp};
pub use self::network::{Network, Torso};
pub use self::noisy::Noisy;
pub use self::renorm::BatchRenorm;
pub use self::sharing::NetworkBuilder;
