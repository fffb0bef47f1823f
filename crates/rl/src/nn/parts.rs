//! The layers that parts of an observation go through on their own.

use std::ops::Range;

use keyfold_array::prelude::*;
use keyfold_array::tree::Path;

use super::encoding::size;
use super::{Layer, Part};

/// The first layer of a torso that treats the observation's parts differently.
///
/// A part with a [`Tower`] is replaced by the tower's output. Presence flags and the parts that the
/// network must not see are dropped. All other inputs pass through.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let conv = NetworkConfig::with_layers([LayerConfig::Conv1d(ConvConfig::default())]);
/// let network = Architecture::from(conv).build(Key::new(0), BodySpec::new(Role::Actor, 10), 2);
/// let Layer::Towers(towers) = &network.torso.layers()[0] else { panic!() };
/// // 16 filters of length 3 fit in 8 places.
/// assert_eq!(towers.forward(&Array::ones([5, 10])).shape(), [5, 8 * 16]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Towers {
    /// A tower for each part that has layers, in the order of the inputs.
    pub towers: Vec<Tower>,
    /// The ranges of the inputs that pass through.
    #[tree(static)]
    pub flat: Vec<Range<usize>>,
    /// The number of outputs.
    #[tree(static)]
    pub width: usize,
}

impl Towers {
    /// `[..., inputs]` to `[..., width]`. Inputs that are dropped from the end may be left out.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        let encoded = self.towers.iter().map(|tower| (tower.part.start, tower.forward(x)));
        let flat = self.flat.iter().map(|range| (range.start, x.get(s![..., range.clone()])));
        let mut pieces = Vec::from_iter(encoded.chain(flat));
        pieces.sort_by_key(|(start, _)| *start);
        Array::concatenate(&Vec::from_iter(pieces.into_iter().map(|(_, piece)| piece)), -1)
    }
}

/// The layers of one part of the observation. [`Towers`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tower {
    /// Where the part is among the inputs.
    pub part: Part,
    /// Where the flags are that say which of the part's entities are present.
    pub present: Option<Part>,
    /// The layers, from the part on.
    pub layers: Vec<Layer>,
    /// The shape that each layer takes, for one observation.
    pub(super) input_shapes: Vec<Vec<usize>>,
}

impl Tower {
    /// From all of a network's `[..., inputs]` to this part's `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, inputs: &Array) -> Array {
        let batch = &inputs.shape()[..inputs.ndim() - 1];
        let arranged = |x: &Array, shape: &[usize]| x.reshape([batch, shape].concat());
        let mut x = self.part.of(inputs);
        let present =
            self.present.as_ref().map(|flags| inputs.get(s![..., flags.range()]).greater(0));
        if let Some(present) = &present {
            // Padding can be so large that it overflows, and its gradient would then be NaN.
            let entities = arranged(&x, &[self.part.shape[0], size(&self.part.shape[1..])]);
            x = where_(present.expand_dims(-1), entities, 0);
        }
        for (layer, shape) in self.layers.iter().zip(&self.input_shapes) {
            (x, _) = layer.apply(&arranged(&x, shape), present.as_ref(), None);
        }
        arranged(&x, &[size(&x.shape()[batch.len()..])])
    }
}

impl Tree for Tower {
    /// As in a torso, the first layer's leaves are named without its position.
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        for (at, layer) in self.layers.iter().enumerate() {
            layer.visit_leaves(&if at == 0 { *path } else { path.index(at) }, visit);
        }
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        Self {
            part: self.part.clone(),
            present: self.present.clone(),
            layers: self.layers.map_leaves(map),
            input_shapes: self.input_shapes.clone(),
        }
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.part == other.part
            && self.present == other.present
            && self.input_shapes == other.input_shapes
            && self.layers.same_structure(&other.layers)
    }
}
