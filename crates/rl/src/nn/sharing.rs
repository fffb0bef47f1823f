use keyfold_array::Key;

use super::{Architecture, BodySpec, Network, Role, Shared, Torso};

/// A torso for networks to share, and the recipe for the rest of each.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let [shared_key, critic_key] = Key::new(0).split();
/// let spec = BodySpec::new(Role::Actor, 4);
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
    /// The features that come out of the shared torso.
    spec: BodySpec,
    rest: Architecture,
    /// The recipe for a critic that takes an action, since hidden layers must follow the action.
    rest_with_action: Architecture,
}

impl NetworkBuilder {
    /// A builder of networks that take `spec`. They share `usually`, unless `architecture` has
    /// [its own choice](Architecture::with_shared).
    #[track_caller]
    pub fn new(architecture: &Architecture, mut key: Key, spec: BodySpec, usually: Shared) -> Self {
        let config = architecture.config_for_sharing();
        let (of_parts, mut rest) = config.split_after_parts();
        let mut rest_with_action = rest.clone();
        let common = match architecture.shared().unwrap_or(usually) {
            // Shared features would carry the critics' parts to the actor.
            _ if !config.critic_only.is_empty() => {
                return Self::sharing_nothing(architecture, spec);
            }
            Shared::Conv if config.has_layers_for_parts() => of_parts.into(),
            Shared::Recurrent if architecture.is_recurrent() && architecture.config().is_some() => {
                let (front, back) = config.split_after_recurrent().expect("a layer is recurrent");
                rest = match back.layers_after_parts(Role::Actor).is_empty() {
                    true => rest.without_recurrent_layers(),
                    false => back,
                };
                rest_with_action = rest.clone();
                front.into()
            }
            Shared::Recurrent if !architecture.is_recurrent() => {
                return Self::sharing_nothing(architecture, spec);
            }
            // A custom body cannot be split.
            Shared::All | Shared::Recurrent => {
                rest_with_action = rest.without_recurrent_layers();
                rest.layers = Some(Vec::new());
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
        self.after_shared(self.rest.build(key, BodySpec { role, ..self.spec.clone() }, outputs))
    }

    /// A new network from the shared features, and then `width` values of an action, to `outputs`.
    #[track_caller]
    pub fn action_critic(&self, key: Key, width: usize, outputs: usize) -> Network {
        let inputs = self.spec.inputs + width;
        let spec = BodySpec { role: Role::Critic, inputs, ..self.spec.clone() };
        self.after_shared(self.rest_with_action.build(key, spec, outputs))
    }

    fn after_shared(&self, mut network: Network) -> Network {
        if !self.shared.is_empty() {
            network.torso.arithmetic = self.shared.arithmetic_after();
        }
        network
    }
}
