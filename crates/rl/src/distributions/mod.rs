//! Distributions over actions.

mod categorical;
mod epsilon_greedy;
mod gaussian;
mod mixed;
mod multi_categorical;

use keyfold_array::tree::Path;
use keyfold_array::{Array, Key, Tree};

pub use self::categorical::Categorical;
pub use self::epsilon_greedy::epsilon_greedy;
pub use self::gaussian::{Gaussian, Squashed};
pub use self::mixed::Mixed;
pub use self::multi_categorical::MultiCategorical;

/// The distribution that suits an action space, for each of a batch `[...]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Distribution {
    /// The distribution of discrete actions, which are `i32[...]`.
    Categorical(Categorical),
    /// The distribution of multi-discrete actions, which are `i32[..., k]`.
    MultiCategorical(MultiCategorical),
    /// The distribution of continuous actions, which are `f32[..., width]`.
    Gaussian(Gaussian),
    /// The distribution of mixed actions, which are [flat](keyfold_envs::Space::flat).
    Mixed(Mixed),
}

/// Evaluates `$body` with `$inner` bound to whichever distribution it is.
macro_rules! either {
    ($distribution:expr, $inner:ident => $body:expr) => {
        match $distribution {
            Distribution::Categorical($inner) => $body,
            Distribution::MultiCategorical($inner) => $body,
            Distribution::Gaussian($inner) => $body,
            Distribution::Mixed($inner) => $body,
        }
    };
}

impl Distribution {
    /// One draw each.
    pub fn sample(&self, key: Key) -> Array {
        either!(self, inner => inner.sample(key))
    }

    /// The likeliest actions.
    pub fn mode(&self) -> Array {
        either!(self, inner => inner.mode())
    }

    /// `[...]`: the log-probability or log-density of `actions`.
    #[track_caller]
    pub fn log_prob(&self, actions: &Array) -> Array {
        either!(self, inner => inner.log_prob(actions))
    }

    /// `[...]`, in nats.
    pub fn entropy(&self) -> Array {
        either!(self, inner => inner.entropy())
    }
}

impl Tree for Distribution {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        either!(self, inner => inner.visit_leaves(path, visit));
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        match self {
            Self::Categorical(inner) => Self::Categorical(inner.map_leaves(map)),
            Self::MultiCategorical(inner) => Self::MultiCategorical(inner.map_leaves(map)),
            Self::Gaussian(inner) => Self::Gaussian(inner.map_leaves(map)),
            Self::Mixed(inner) => Self::Mixed(inner.map_leaves(map)),
        }
    }

    fn same_structure(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::MultiCategorical(ours), Self::MultiCategorical(theirs)) => {
                ours.same_structure(theirs)
            }
            (Self::Mixed(ours), Self::Mixed(theirs)) => ours.same_structure(theirs),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}
