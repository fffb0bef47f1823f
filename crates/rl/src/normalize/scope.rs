//! Which values of an observation share their statistics. That depends on the layers that read them.

use keyfold_array::Array;
use keyfold_envs::Observations;

use super::RunningMoments;
use crate::nn::{Architecture, Encoder, LayerConfig};

/// The scopes of an observation's boxes and images, in the order of the encoder's statistics.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Scopes {
    pub boxes: Vec<Scope>,
    pub images: Vec<Scope>,
}

/// What the statistics of one part cover.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Scope {
    pub part: String,
    /// The part is rows of this many values: its pixels, its entities, or else one row.
    pub width: usize,
    /// The part that flags the rows which count, if some entities may be absent.
    present: Option<String>,
    /// Whether the part is an image that may be convolved, so that only its brightness is scaled.
    pub is_brightness: bool,
}

impl Scopes {
    pub fn new(encoder: &Encoder, network: &Architecture) -> Self {
        Self {
            boxes: encoder
                .boxes()
                .map(|(name, shape)| Scope::new(name, shape, false, network))
                .collect(),
            images: encoder
                .images()
                .map(|(name, shape)| Scope::new(name, shape, true, network))
                .collect(),
        }
    }
}

impl Scope {
    fn new(part: &str, shape: &[usize], is_image: bool, network: &Architecture) -> Self {
        let entries = network.config().map(|config| config.layers_of_part(part, shape));
        let layers = || entries.iter().flatten().map(|entry| &entry.layer);
        let may_be_convolved = entries.is_none() || layers().any(LayerConfig::is_convolution);
        let has_attention = layers().any(LayerConfig::is_attention);
        let is_brightness = is_image && may_be_convolved;
        let row = match shape {
            [_, _, channels @ ..] if is_brightness => channels,
            [_, features @ ..] if has_attention && !may_be_convolved => features,
            _ => shape,
        };
        let present = layers().find_map(LayerConfig::present).map(String::from);
        Self { part: part.to_owned(), width: row.iter().product(), present, is_brightness }
    }

    /// Adds the `values` of this part to `moments`. Any presence flags are in `observations`.
    pub fn observe(
        &self,
        moments: &mut RunningMoments,
        values: &Array,
        observations: &Observations,
        is_auto: bool,
    ) {
        match &self.present {
            Some(flags) => moments.observe_present(values, &observations[flags]),
            None => moments.observe(values, is_auto),
        }
    }
}
