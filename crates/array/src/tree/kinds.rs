//! Wrappers that give the leaves inside them a role in learning.

use std::ops::{Deref, DerefMut};

use super::{Path, Tree};
use crate::Array;

/// A leaf's role in learning. The outermost wrapper decides, unless it is [`Trained`]: a network
/// may keep [`Running`] statistics among its parameters.
///
/// [`grad`](crate::grad) differentiates trained and unmarked leaves, and treats the rest as
/// constants.
///
/// ```
/// # use keyfold_array::{prelude::*, tree::{Kind, Running, Trained}};
/// let layer = Trained((Array::from(3.0), Running(Array::from(2.0))));
/// assert_eq!(tree::kinds(&layer), [Some(Kind::Trained), Some(Kind::Running)]);
///
/// let product = |(weight, scale): (Array, Running<Array>)| weight * scale.0;
/// assert_eq!(tree::leaves(&grad(product)(layer.0)), [Array::from(2.0), Array::from(0.0)]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The leaf is inside a [`Trained`].
    Trained,
    /// The leaf is inside a [`Target`].
    Target,
    /// The leaf is inside a [`Running`].
    Running,
    /// The leaf is inside an [`OptimizerState`].
    OptimizerState,
}

/// The kind of each leaf, in order, with `None` for an unmarked leaf. [`Kind`] has an example.
pub fn kinds<T: Tree>(tree: &T) -> Vec<Option<Kind>> {
    let mut kinds = Vec::new();
    tree.visit_leaves(&Path::default(), &mut |path, _| kinds.push(path.kind()));
    kinds
}

/// The leaves of one kind, in order.
///
/// ```
/// # use keyfold_array::{prelude::*, tree::{Kind, Target, Trained}};
/// let agent = (Trained(Array::from(1.0)), Target(Array::from(2.0)));
/// assert_eq!(tree::leaves_of(&agent, Kind::Target), [Array::from(2.0)]);
/// ```
pub fn leaves_of<T: Tree>(tree: &T, kind: Kind) -> Vec<Array> {
    let mut leaves = Vec::new();
    tree.visit_leaves(&Path::default(), &mut |path, leaf| {
        leaves.extend((path.kind() == Some(kind)).then(|| leaf.clone()));
    });
    leaves
}

macro_rules! wrappers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        /// The wrapper dereferences to its content, and is not part of a leaf's path. [`Kind`] has
        /// an example.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name<T>(pub T);

        impl<T> Deref for $name<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        impl<T> DerefMut for $name<T> {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.0
            }
        }

        impl<T: Tree> Tree for $name<T> {
            fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
                self.0.visit_leaves(&path.marked(Kind::$name), visit);
            }

            fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
                Self(self.0.map_leaves(map))
            }

            fn same_structure(&self, other: &Self) -> bool {
                self.0.same_structure(&other.0)
            }
        }
    )*};
}

wrappers! {
    /// Parameters that gradients train.
    Trained;
    /// A copy of parameters that lags behind them.
    Target;
    /// Statistics that follow the data, such as a normaliser's.
    Running;
    /// An optimiser's state, such as Adam's moments.
    OptimizerState;
}
