use std::fmt;
use std::sync::Arc;

use keyfold_array::{Array, Device, Key, with_default_device};
use keyfold_envs::{Interface, Space};

use super::build::Builder;
use super::costs::{check_costs, check_limits};
use super::encoder::Routing;
use super::graph_body::trace_torso;
use super::{
    Activation, Arithmetic, Body, Description, Encoder, Encoding, GraphBody, Init, Layer,
    LayerConfig, Network, NetworkConfig, Part, Plan, Precision, Shared, Torso,
};
use crate::{Fault, SettingError};

/// What a network is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It chooses actions.
    Actor,
    /// It estimates a value.
    Critic,
}

impl Role {
    /// The gain of the head. An actor's small first outputs make its first policy nearly uniform.
    fn gain(self) -> f64 {
        if self == Self::Actor { 0.01 } else { 1.0 }
    }
}

/// The body that an architecture is asked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BodySpec {
    /// The length of the input vectors.
    pub inputs: usize,
    /// Where the observation's parts are in the inputs. A critic's inputs may end with an action.
    pub parts: Vec<Part>,
    /// What the network is for.
    pub role: Role,
}

impl BodySpec {
    /// The spec for plain vectors of this length.
    pub fn new(role: Role, inputs: usize) -> Self {
        Self::of(role, &Encoding::Flatten(vec![inputs]))
    }

    /// The spec for the features that `encoding` gives.
    pub fn of(role: Role, encoding: &Encoding) -> Self {
        Self::after(role, &Encoder::new(encoding.clone()))
    }

    /// The spec for the features that `encoder` gives.
    pub fn after(role: Role, encoder: &Encoder) -> Self {
        let parts = encoder.layout();
        Self { inputs: parts.last().map_or(0, Part::end), parts, role }
    }
}

/// A recipe for networks: a [`NetworkConfig`], or a function that makes a custom body.
#[derive(Clone)]
pub struct Architecture {
    /// The layers, which follow the custom body if there is one.
    config: NetworkConfig,
    custom: Option<Custom>,
}

#[derive(Clone)]
struct Custom {
    name: String,
    make: Make,
}

type MakeGraph = dyn Fn(Key, &BodySpec) -> Result<GraphBody, Fault> + Send + Sync;

#[derive(Clone)]
enum Make {
    Body(Arc<dyn Fn(Key, BodySpec) -> Torso + Send + Sync>),
    Graph { make: Arc<MakeGraph>, is_recurrent: bool },
}

/// The widths of the layers that combine a graph's features with a critic's action, by default.
const AFTER_AN_ACTION: [usize; 2] = [64, 64];

impl Architecture {
    /// Networks whose bodies `make` gives. A saved policy records `name`.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, nn::*};
    /// #[derive(Tree)]
    /// struct Waves(Linear);
    ///
    /// impl Body for Waves {
    ///     fn features(&self, x: &Array) -> Array {
    ///         self.0.forward(x).sin()
    ///     }
    /// }
    ///
    /// let waves = Architecture::custom("waves", |key, spec| Waves(Linear::uniform(key, spec.inputs, 16)));
    /// let critic = waves.build(Key::new(0), BodySpec::new(Role::Critic, 3), 1);
    /// assert_eq!(critic.head.weight.shape(), [16, 1]);
    /// ```
    pub fn custom<B: Body>(
        name: &str,
        make: impl Fn(Key, BodySpec) -> B + Send + Sync + 'static,
    ) -> Self {
        let make = Make::Body(Arc::new(move |key, spec| Torso::new(make(key, spec))));
        Self {
            config: NetworkConfig::with_hidden([]),
            custom: Some(Custom { name: name.into(), make }),
        }
    }

    /// Networks whose bodies `make` gives as graphs, which take the observation's parts. An error
    /// from `make` refuses the run. All bodies are recurrent or none is, as `is_recurrent` says.
    ///
    /// A critic passes the features through ReLU layers of the widths in `critic_hidden`. If it
    /// takes an action, the action joins the features there, and the default is two layers of 64.
    ///
    /// ```
    /// # use keyfold_rl::{array::{TracedFunction, prelude::*}, nn::*};
    /// let waves = Architecture::of_graphs("waves", false, None, |_, spec| {
    ///     let inputs = [Array::zeros([spec.parts[0].end()])];
    ///     GraphBody::new(Vec::new(), TracedFunction::new(&inputs, |x| vec![x[0].sin()]))
    /// });
    /// assert_eq!(waves.build(Key::new(0), BodySpec::new(Role::Actor, 3), 2).head.weight.shape(), [3, 2]);
    /// ```
    pub fn of_graphs(
        name: &str,
        is_recurrent: bool,
        critic_hidden: Option<Vec<usize>>,
        make: impl Fn(Key, &BodySpec) -> Result<GraphBody, Fault> + Send + Sync + 'static,
    ) -> Self {
        let make = Make::Graph { make: Arc::new(make), is_recurrent };
        let activation = Activation::Relu;
        Self {
            config: NetworkConfig { critic_hidden, activation, ..NetworkConfig::with_hidden([]) },
            custom: Some(Custom { name: name.into(), make }),
        }
    }

    /// The networks whose only body is `body`, to be filled from a policy's file.
    pub(crate) fn of_stored(name: &str, body: GraphBody) -> Self {
        let is_recurrent = body.state_len() > 0;
        let mut stored =
            Self::of_graphs(name, is_recurrent, Some(Vec::new()), move |_, _| Ok(body.clone()));
        stored.config.init = Init::Uniform;
        stored
    }

    /// With a [`Gru`](super::Gru) of this many units as the last layer. It replaces a config's `gru`,
    /// and is added to a config's `layers`.
    #[must_use]
    pub fn with_gru(mut self, units: impl Into<Option<usize>>) -> Self {
        match &mut self.config.layers {
            Some(layers) => layers.extend(units.into().map(LayerConfig::Gru)),
            None => self.config.gru = units.into(),
        }
        self
    }

    /// With this much in common between an algorithm's networks, or with the algorithm's choice.
    #[must_use]
    pub fn with_shared(mut self, shared: impl Into<Option<Shared>>) -> Self {
        self.config.shared = shared.into();
        self
    }

    /// With this arithmetic for the networks' products and convolutions.
    #[must_use]
    pub fn with_precision(mut self, precision: Precision) -> Self {
        self.config.precision = precision;
        self
    }

    /// With these parts of the observation for critics alone, as in [`NetworkConfig::critic_only`].
    /// The spec of an actor's [graph](Self::of_graphs) lacks them. Panics for a [custom](Self::custom)
    /// body, which takes all inputs.
    #[must_use]
    #[track_caller]
    pub fn with_critic_only(mut self, parts: Vec<String>) -> Self {
        let takes_all = matches!(self.custom, Some(Custom { make: Make::Body(_), .. }));
        assert!(!takes_all, "with_critic_only: a custom body takes all of the observation");
        self.config.critic_only = parts;
        self
    }

    /// Adds the `parts` of a central critic to [`NetworkConfig::critic_only`].
    pub(crate) fn hide_from_actor<'a>(
        &mut self,
        parts: impl Iterator<Item = &'a str>,
    ) -> Result<(), SettingError> {
        for part in parts {
            if matches!(self.custom, Some(Custom { make: Make::Body(_), .. })) {
                let problem = "is `central`, but a custom body takes all of the observation, so its actor would see the state too";
                return Err(SettingError::new("agents.critic", problem));
            }
            self.config.critic_only.push(part.into());
        }
        Ok(())
    }

    /// What the networks ask of the encoder, in an environment of this `space` and `interface`.
    pub(crate) fn routing(&self, space: &Space, interface: Option<&Interface>) -> Routing {
        Routing::new(&self.config, space, interface)
    }

    /// `spec` with only the parts that its role sees.
    fn seen(&self, spec: &BodySpec) -> BodySpec {
        let mut seen = spec.clone();
        seen.parts.retain(|part| self.config.shows(spec.role, &part.name));
        if spec.role == Role::Actor {
            seen.inputs = seen.parts.last().map_or(0, Part::end);
        }
        seen
    }

    /// What [`Self::with_shared`] or the config chose.
    pub fn shared(&self) -> Option<Shared> {
        self.config.shared
    }

    /// Whether the networks have a recurrent layer.
    pub fn is_recurrent(&self) -> bool {
        self.recurrent_key().is_some()
    }

    /// Whether the networks have a built-in 2-D convolution.
    pub fn convolves_images(&self) -> bool {
        let NetworkConfig { conv, parts, layers, .. } = &self.config;
        let mut layers = parts.values().chain(layers).flatten();
        !conv.is_empty() || layers.any(|layer| matches!(layer, LayerConfig::Conv(_)))
    }

    /// The key of the first recurrent layer, within `network`.
    pub(crate) fn recurrent_key(&self) -> Option<String> {
        if let Some(Custom { make: Make::Graph { is_recurrent: true, .. }, .. }) = self.custom {
            return Some("kind".into());
        }
        let mut entries = self.config.layers_after_parts(Role::Actor).into_iter();
        entries.find(|entry| entry.layer.is_recurrent()).map(|entry| entry.key)
    }

    /// The config, unless the architecture is custom.
    pub(crate) fn config(&self) -> Option<&NetworkConfig> {
        self.custom.is_none().then_some(&self.config)
    }

    /// The layers of networks that follow a shared torso. After a custom body they are the defaults.
    pub(super) fn config_for_sharing(&self) -> NetworkConfig {
        match &self.custom {
            None => self.config.clone(),
            Some(Custom { make: Make::Body(_), .. }) => {
                NetworkConfig { precision: self.config.precision, ..NetworkConfig::default() }
            }
            Some(_) => NetworkConfig { hidden: AFTER_AN_ACTION.into(), ..self.config.clone() },
        }
    }

    /// Whether the architecture has the Rust code of the custom body `name`.
    pub(crate) fn has_code_of(&self, name: &str) -> bool {
        matches!(&self.custom, Some(Custom { name: own, make: Make::Body(_) }) if own == name)
    }

    /// Bytes that change if a custom network for `spec` computes anything else, as in
    /// [`TracedFunction::fingerprint`](keyfold_array::TracedFunction::fingerprint). A config
    /// describes any other network.
    pub fn fingerprint(&self, spec: BodySpec) -> Option<Vec<u8>> {
        self.custom.as_ref()?;
        let inputs = spec.inputs;
        let (torso, _) =
            with_default_device(Device::default(), || self.torso(&mut Key::new(0), spec));
        Some(trace_torso(&torso, inputs).fingerprint())
    }

    fn name(&self) -> Option<&str> {
        self.custom.as_ref().map(|custom| custom.name.as_str())
    }

    /// A new network. An orthogonal head has gain 0.01 in an actor and 1 in a critic.
    /// Panics if the layers do not fit the parts of `spec`.
    #[track_caller]
    pub fn build(&self, mut key: Key, spec: BodySpec, outputs: usize) -> Network {
        let gain = spec.role.gain();
        let (torso, width) = self.torso(&mut key, spec);
        Network { torso, head: self.config.init.linear(key.fresh(), width, outputs, gain) }
    }

    /// A new torso, and the number of its features.
    #[track_caller]
    pub(super) fn torso(&self, key: &mut Key, spec: BodySpec) -> (Torso, usize) {
        let (mut torso, features) = self.torso_in_full_precision(key, spec);
        if self.config.precision == Precision::Fast {
            torso.arithmetic = Arithmetic::FastAfterInputs;
        }
        (torso, features)
    }

    #[track_caller]
    fn torso_in_full_precision(&self, key: &mut Key, spec: BodySpec) -> (Torso, usize) {
        let config = &self.config;
        let Some(Custom { name, make }) = &self.custom else {
            return Builder { config, key }.torso(&spec);
        };
        let mut config = NetworkConfig { critic_only: Vec::new(), ..config.clone() };
        let (body, features) = match make {
            Make::Body(make) => {
                let body = make(key.fresh(), spec.clone());
                let features = body.forward(Array::zeros([1, spec.inputs])).features.size();
                (body, features)
            }
            Make::Graph { make, .. } => {
                let seen = self.seen(&spec);
                let mut body =
                    make(key.fresh(), &seen).unwrap_or_else(|error| panic!("`{name}`: {error}"));
                if spec.role == Role::Actor {
                    body = body.ignoring_further_inputs();
                }
                let action = seen.inputs - body.inputs();
                if action > 0 {
                    config.critic_hidden.get_or_insert(AFTER_AN_ACTION.into());
                }
                let features = body.features() + action;
                (
                    Torso::of_layers([Layer::Graph(body)], Description::Custom(name.clone())),
                    features,
                )
            }
        };
        let (rest, width) =
            Builder { config: &config, key }.torso(&BodySpec::new(spec.role, features));
        let layers = [body.layers(), rest.layers()].concat();
        (Torso::of_layers(layers, Description::Custom(name.clone())), width)
    }

    /// Refuses networks that do not fit `spec`, or that do not fit in memory with a batch of `rows`.
    /// The setting `rows_key` decides the number of rows.
    pub(crate) fn check(
        &self,
        spec: &BodySpec,
        rows: usize,
        rows_key: &str,
    ) -> Result<(), SettingError> {
        let config = &self.config;
        if !config.critic_only.is_empty() && config.shared.is_some_and(|it| it != Shared::None) {
            let problem =
                "would let the actor see the parts in `network.critic_only`; set it to `none`";
            return Err(SettingError::new("network.shared", problem));
        }
        let within = |error: SettingError| error.within("network");
        let plan = Plan::new(config, spec).map_err(within)?;
        if let Some(Custom { name, make: Make::Graph { make, .. } }) = &self.custom {
            with_default_device(Device::default(), || make(Key::new(0), &self.seen(spec)))
                .map_err(|error| {
                    SettingError::new("network.kind", format!("is `{name}`, which failed: {error}"))
                })?;
        }
        check_limits(&plan).map_err(within)?;
        // Each key's memory counts once, and a critic's adds to the actor's only if it differs.
        let is_other = spec.role == Role::Critic && config.critic_hidden.is_some();
        let memory_key = if is_other { "network.critic_hidden" } else { "network" };
        check_costs(&plan, spec, rows, rows_key, memory_key)
    }
}

impl Default for Architecture {
    fn default() -> Self {
        NetworkConfig::default().into()
    }
}

impl From<NetworkConfig> for Architecture {
    fn from(config: NetworkConfig) -> Self {
        Self { config, custom: None }
    }
}

impl fmt::Debug for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => name.fmt(f),
            None => self.config.fmt(f),
        }
    }
}
