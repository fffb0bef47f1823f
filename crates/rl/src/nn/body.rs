use std::any::Any;
use std::fmt;
use std::sync::Arc;

use keyfold_array::tree::Path;
use keyfold_array::{Array, Tree, tree};

use super::{Description, Layer, Torso};

/// All of a network but its last layer, which the algorithm adds.
/// [`Architecture::custom`](super::Architecture::custom) has an example.
pub trait Body: Tree + Send + Sync + 'static {
    /// `f32[..., inputs]` to `f32[..., features]`.
    fn features(&self, x: &Array) -> Array;

    /// The features of a batch that is learnt from. A body overrides this if it differs in training,
    /// or keeps [`Running`](tree::Running) statistics. Changes to any other leaf are dropped.
    ///
    /// ```
    /// # use keyfold_rl::{array::{prelude::*, tree::Running}, nn::*};
    /// #[derive(Tree)]
    /// struct Centred { mean: Running<Array> }
    ///
    /// impl Body for Centred {
    ///     fn features(&self, x: &Array) -> Array {
    ///         x - &*self.mean
    ///     }
    ///
    ///     fn train(&mut self, x: &Array) -> Array {
    ///         let mean = x.mean_axis(0);
    ///         *self.mean = 0.99 * &*self.mean + 0.01 * &mean;
    ///         x - mean
    ///     }
    /// }
    /// ```
    fn train(&mut self, x: &Array) -> Array {
        self.features(x)
    }

    /// The torso that consists of this body. Only [`Mlp`](super::Mlp) overrides it.
    #[doc(hidden)]
    fn into_torso(self) -> Torso {
        Torso::of_layers(
            [Layer::Custom(AnyBody(Arc::new(self)))],
            Description::Custom(String::new()),
        )
    }
}

/// A [`Body`] whose type is chosen at run time.
#[derive(Clone)]
pub struct AnyBody(Arc<dyn Erased>);

impl AnyBody {
    /// As [`Body::features`].
    pub fn features(&self, x: &Array) -> Array {
        self.0.apply(x)
    }

    /// As [`Body::train`].
    pub fn train(&mut self, x: &Array) -> Array {
        let features;
        (features, self.0) = self.0.trained_on(x);
        features
    }

    /// The body, if it is a `B`. This is how a program gets its own trained body back.
    pub fn downcast_ref<B: Body>(&self) -> Option<&B> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl Tree for AnyBody {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        self.0.visit(path, visit);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        Self(self.0.map(map))
    }

    fn same_structure(&self, other: &Self) -> bool {
        self.0.is_like(other)
    }
}

impl fmt::Debug for AnyBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(tree::named_leaves(self)).finish()
    }
}

trait Erased: Any + Send + Sync {
    fn apply(&self, x: &Array) -> Array;
    fn trained_on(&self, x: &Array) -> (Array, Arc<dyn Erased>);
    fn visit(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array));
    fn map(&self, map: &mut dyn FnMut(&Array) -> Array) -> Arc<dyn Erased>;
    fn is_like(&self, other: &AnyBody) -> bool;
}

impl<B: Body> Erased for B {
    fn apply(&self, x: &Array) -> Array {
        self.features(x)
    }

    fn trained_on(&self, x: &Array) -> (Array, Arc<dyn Erased>) {
        let mut body = tree::map(self, Array::clone);
        (body.train(x), Arc::new(body))
    }

    fn visit(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        self.visit_leaves(path, visit);
    }

    fn map(&self, map: &mut dyn FnMut(&Array) -> Array) -> Arc<dyn Erased> {
        Arc::new(self.map_leaves(map))
    }

    fn is_like(&self, other: &AnyBody) -> bool {
        other.downcast_ref().is_some_and(|other| self.same_structure(other))
    }
}
