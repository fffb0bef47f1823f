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
        // A custom architecture has no convolutions of ours, and leaves the rest to the default.
        let config = architecture.config().unwrap_or_default();
        let mut rest = NetworkConfig { conv: Vec::new(), ..config.clone() };
        let mut rest_with_action = rest.clone();
        let common = match architecture.shared().unwrap_or(usually) {
            Shared::Conv if !config.conv.is_empty() => {
                NetworkConfig { hidden: Vec::new(), gru: None, ..config }.into()
            }
            Shared::All => {
                rest.hidden.clear();
                rest.gru = None;
                rest_with_action.gru = None;
                architecture.clone()
            }
            Shared::None | Shared::Conv => return Self::sharing_nothing(architecture, spec),
        };
        let (shared, width) = common.torso(&mut key, BodySpec { role: Role::Actor, ..spec });
        let spec = BodySpec::new(Role::Actor, width);
        Self { shared, spec, rest: rest.into(), rest_with_action: rest_with_action.into() }
    }

    fn sharing_nothing(architecture: &Architecture, spec: BodySpec) -> Self {
        let rest = architecture.clone();
        Self { shared: Torso::default(), spec, rest_with_action: rest.clone(), rest }
    }

    /// A new network from the shared features to `outputs` values.
    #[track_caller]
    pub fn network(&self, key: Key, role: Role, outputs: usize) -> Network {
        self.rest.build(key, BodySpec { role, ..self.spec.clone() }, outputs)
    }

    /// A new network from the shared features, and then `width` values of an action, to `outputs`.
    #[track_caller]
    pub fn action_critic(&self, key: Key, width: usize, outputs: usize) -> Network {
        let inputs = self.spec.inputs + width;
        self.rest_with_action.build(
            key,
            BodySpec { role: Role::Critic, inputs, ..self.spec.clone() },
            outputs,
        )
    }
}
