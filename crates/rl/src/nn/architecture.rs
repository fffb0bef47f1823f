use std::fmt;
use std::sync::Arc;

use keyfold_array::{Array, Key};

use super::config::WIDEST_LAYER;
use super::costs::Costs;
use super::{AnyBody, Body, Encoding, Gru, Init, Network, NetworkConfig, Part, Shared, Torso};
use crate::SettingError;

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
    /// Small first outputs start a policy out nearly uniform.
    fn gain(self) -> f64 {
        if self == Self::Actor { 0.01 } else { 1.0 }
    }
}

/// The body that an architecture is asked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BodySpec {
    /// The length of its input vectors.
    pub inputs: usize,
    /// Where the observation's parts are in them. A critic's may end with an action.
    pub parts: Vec<Part>,
    /// What its network is for.
    pub role: Role,
}

impl BodySpec {
    /// For plain vectors of this length.
    pub fn new(role: Role, inputs: usize) -> Self {
        Self::of(role, &Encoding::Flatten(vec![inputs]))
    }

    /// For the features that `encoding` gives.
    pub fn of(role: Role, encoding: &Encoding) -> Self {
        Self { inputs: encoding.width(), parts: encoding.layout(), role }
    }
}

/// A recipe for networks: a [`NetworkConfig`], or a function of one's own.
#[derive(Clone)]
pub struct Architecture {
    recipe: Recipe,
    gru: Option<usize>,
    shared: Option<Shared>,
}

#[derive(Clone)]
enum Recipe {
    BuiltIn(NetworkConfig),
    Custom(Arc<str>, Arc<dyn Fn(Key, BodySpec) -> AnyBody + Send + Sync>),
}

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
        let erased = Arc::new(move |key, spec| AnyBody::new(make(key, spec)));
        Self { recipe: Recipe::Custom(name.into(), erased), gru: None, shared: None }
    }

    /// With a [`Gru`] of this many units after the body, or with none.
    #[must_use]
    pub fn with_gru(self, units: impl Into<Option<usize>>) -> Self {
        Self { gru: units.into(), ..self }
    }

    /// With this much in common between an algorithm's networks, or with the algorithm's choice.
    #[must_use]
    pub fn with_shared(self, shared: impl Into<Option<Shared>>) -> Self {
        Self { shared: shared.into(), ..self }
    }

    /// What [`Self::with_shared`] or its config chose.
    pub fn shared(&self) -> Option<Shared> {
        self.shared
    }

    /// Whether its networks have a memory.
    pub fn is_recurrent(&self) -> bool {
        self.gru.is_some()
    }

    /// Its sizes, unless it is custom.
    pub(crate) fn config(&self) -> Option<NetworkConfig> {
        let Recipe::BuiltIn(config) = &self.recipe else { return None };
        Some(NetworkConfig { gru: self.gru, ..config.clone() })
    }

    pub(crate) fn name(&self) -> Option<&str> {
        if let Recipe::Custom(name, _) = &self.recipe { Some(name) } else { None }
    }

    /// A new network. An orthogonal head has gain 0.01 in an actor and 1 in a critic.
    /// Panics if its convolutions do not fit the images of `spec`.
    #[track_caller]
    pub fn build(&self, mut key: Key, spec: BodySpec, outputs: usize) -> Network {
        let gain = spec.role.gain();
        let (torso, width) = self.torso(&mut key, spec);
        Network { torso, head: self.init().linear(key.fresh(), width, outputs, gain) }
    }

    /// A new torso, and the number of its features.
    #[track_caller]
    pub(crate) fn torso(&self, key: &mut Key, spec: BodySpec) -> (Torso, usize) {
        let (body, width) = match &self.recipe {
            Recipe::BuiltIn(config) => config.body(key, &spec),
            Recipe::Custom(name, make) => {
                let example = Array::zeros([1, spec.inputs]);
                let mut body = make(key.fresh(), spec);
                body.architecture = Some(name.clone());
                let width = body.features(&example).size();
                (body, width)
            }
        };
        let gru = self.gru.map(|units| Gru::new(key.fresh(), self.init(), width, units).into());
        (Torso { body, gru }, self.gru.unwrap_or(width))
    }

    fn init(&self) -> Init {
        if let Recipe::BuiltIn(config) = &self.recipe { config.init } else { Init::Orthogonal }
    }

    /// Refuses networks that do not fit `spec`, or the memory with a batch of `rows`, whose number
    /// the setting `rows_key` decides.
    pub(crate) fn check(
        &self,
        spec: &BodySpec,
        rows: usize,
        rows_key: &str,
    ) -> Result<(), SettingError> {
        let bare = NetworkConfig::with_hidden([]);
        let config = if let Recipe::BuiltIn(config) = &self.recipe { config } else { &bare };
        let within = |error: SettingError| error.within("network");
        let widths = config.check_layers(spec.role).map_err(within)?;
        let dense_key =
            if self.name().is_some() { "network".into() } else { format!("network.{widths}") };
        SettingError::check("network.gru", self.gru.unwrap_or(1), 1..=WIDEST_LAYER)?;

        let costs = Costs::of(config, self.gru, spec).map_err(within)?;
        costs.check(rows, rows_key, &dense_key)
    }
}

impl Default for Architecture {
    fn default() -> Self {
        NetworkConfig::default().into()
    }
}

impl From<NetworkConfig> for Architecture {
    fn from(config: NetworkConfig) -> Self {
        Self { gru: config.gru, shared: config.shared, recipe: Recipe::BuiltIn(config) }
    }
}

impl fmt::Debug for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.recipe {
            Recipe::BuiltIn(config) => config.fmt(f),
            Recipe::Custom(name, _) => name.fmt(f),
        }
    }
}
