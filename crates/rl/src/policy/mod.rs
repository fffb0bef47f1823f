//! A trained policy.

mod file;

use std::sync::LazyLock;

use keyfold_array::{Array, Key, Tree, device_put, jit};
use keyfold_envs::Space;

use crate::Actor;
use crate::nn::{Encoder, Encoding};

/// A map from an environment's observations to its actions, with all that it needs to act the same
/// anywhere. Acting never changes it.
///
/// ```no_run
/// # use keyfold_rl::{Policy, array::Array};
/// let policy = Policy::load("runs/ppo_cartpole-1/seed-0/policy.safetensors")?;
/// let action: i32 = policy.act(&Array::from([0.0, 0.1, 0.0, -0.2])).item();
/// # Ok::<(), keyfold_rl::FileError>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Policy {
    /// From observations to features.
    pub encoder: Encoder,
    /// From features to actions.
    pub actor: Actor,
}

type Decide = Box<dyn Fn((Policy, Array, Option<Key>)) -> Array + Send + Sync>;

/// Shared, so that each evaluation of a run does not compile anew.
static DECIDE: LazyLock<Decide> = LazyLock::new(|| {
    Box::new(jit(|(Policy { encoder, actor }, observations, key): (Policy, Array, Option<Key>)| {
        let features = encoder.apply(&observations);
        actor.to_actions(&match key {
            Some(key) => actor.sample(&features, key, None),
            None => actor.greedy(&features),
        })
    }))
});

impl Policy {
    /// A policy of these parts.
    pub fn new(encoder: Encoder, actor: Actor) -> Self {
        Self { encoder, actor }
    }

    /// Whether it was made for these spaces.
    pub fn fits(&self, observations: &Space, actions: &Space) -> bool {
        self.encoder.encoding == Encoding::of(observations) && self.actor.action_space() == actions
    }

    /// The greedy actions for raw observations with any leading axes. Panics on other shapes.
    #[track_caller]
    pub fn act(&self, observations: &Array) -> Array {
        self.decide(observations, None)
    }

    /// As [`Self::act`], but drawn from the actor's distribution if it has one.
    #[track_caller]
    pub fn sample(&self, observations: &Array, key: Key) -> Array {
        self.decide(observations, Some(key))
    }

    #[track_caller]
    fn decide(&self, observations: &Array, key: Option<Key>) -> Array {
        if let Encoding::Flatten(shape) = &self.encoder.encoding {
            let given = observations.shape();
            assert!(
                given.ends_with(shape),
                "act: observations of shape {given:?} do not end in {shape:?}"
            );
        }
        let (observations, key) =
            device_put(&(observations.clone(), key), self.actor.network.head.bias.device());
        DECIDE((self.clone(), observations, key))
    }
}
