use keyfold_array::Key;

use super::{Architecture, BodySpec, Network, NetworkConfig, Role, Shared, Torso};

/// A torso for networks to share, and the recipe for the rest of each.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let ([shared_key, critic_key], spec) = (Key::new(0).split(), BodySpec::new(Role::Actor, 4));
/// let builder = NetworkBuilder::new(&Architecture::default(), shared_key, spec, Shared::All);
/// let critic = builder.network(critic_key, Role::Critic, 1);
/// assert_eq!(critic.value(builder.shared.forward(&Array::ones([32, 4]))).shape(), [32]);
/// assert!(critic.torso.is_empty());
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct NetworkBuilder {
    /// What the inputs go through first. It is empty if nothing is shared.
    pub shared: Torso,
    /// What comes out of that.
    spec: BodySpec,
    rest: Architecture,
    /// For a critic that takes an action, which needs hidden layers after it.
    rest_with_action: Architecture,
}

impl NetworkBuilder {
    /// For networks that take what `spec` says, and share `usually` unless `architecture` has
    /// [its own choice](Architecture::with_shared).
    #[track_caller]
    pub fn new(architecture: &Architecture, mut key: Key, spec: BodySpec, usually: Shared) -> Self {
        let config = architecture.config().unwrap_or_default();
        let dense = NetworkConfig { conv: Vec::new(), ..config.clone() };
        let [first, rest, rest_with_action] = match architecture.shared().unwrap_or(usually) {
            Shared::Conv if !config.conv.is_empty() => {
                let conv = NetworkConfig { hidden: Vec::new(), gru: None, ..config };
                [conv.into(), dense.clone().into(), dense.into()]
            }
            Shared::All => {
                let dense = NetworkConfig { gru: None, ..dense };
                let bare = NetworkConfig { hidden: Vec::new(), ..dense.clone() };
                [architecture.clone(), bare.into(), dense.into()]
            }
            Shared::None | Shared::Conv => {
                let [rest, rest_with_action] = [architecture.clone(), architecture.clone()];
                return Self { shared: Torso::default(), spec, rest, rest_with_action };
            }
        };
        let (shared, width) = first.torso(&mut key, BodySpec { role: Role::Actor, ..spec });
        Self { shared, spec: BodySpec::new(Role::Actor, width), rest, rest_with_action }
    }

    /// A new network from the shared features to `outputs` values.
    #[track_caller]
    pub fn network(&self, key: Key, role: Role, outputs: usize) -> Network {
        self.rest.build(key, BodySpec { role, ..self.spec.clone() }, outputs)
    }

    /// A new network from the shared features, and then `width` values of an action, to one value.
    #[track_caller]
    pub fn action_critic(&self, key: Key, width: usize) -> Network {
        let inputs = self.spec.inputs + width;
        self.rest_with_action.build(
            key,
            BodySpec { role: Role::Critic, inputs, ..self.spec.clone() },
            1,
        )
    }
}
