use std::f64::consts::SQRT_2;
use std::fmt;
use std::sync::Arc;

use keyfold_array::{Array, Key};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Activation, AnyBody, Body, Init, Linear, Mlp, Network};
use crate::SettingError;

const MOST_LAYERS: usize = 64;
const WIDEST_LAYER: usize = 2048;

/// The `network` section of a config, for the built-in [`Mlp`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NetworkConfig {
    /// The width of each hidden layer.
    pub hidden: Vec<usize>,
    /// The critic's widths, if they differ.
    pub critic_hidden: Option<Vec<usize>>,
    /// What follows each hidden layer.
    pub activation: Activation,
    /// How the first parameters are drawn.
    pub init: Init,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self::with_hidden([64, 64])
    }
}

impl NetworkConfig {
    /// The default network with other widths.
    pub fn with_hidden(hidden: impl Into<Vec<usize>>) -> Self {
        let (activation, init) = (Activation::Tanh, Init::Orthogonal);
        Self { hidden: hidden.into(), critic_hidden: None, activation, init }
    }

    fn build(&self, mut key: Key, spec: BodySpec, outputs: usize) -> Network {
        let own = self.critic_hidden.as_ref().filter(|_| spec.role == Role::Critic);
        let mut width = spec.inputs;
        let mut layer = |outputs, gain| {
            let inputs = std::mem::replace(&mut width, outputs);
            match self.init {
                Init::Orthogonal => Linear::orthogonal(key.fresh(), inputs, outputs, gain),
                Init::Uniform => Linear::uniform(key.fresh(), inputs, outputs),
            }
        };
        let hidden =
            own.unwrap_or(&self.hidden).iter().map(|&units| layer(units, SQRT_2)).collect();
        Network::new(Mlp::new(hidden, self.activation), layer(outputs, spec.role.gain()))
    }
}

fn check_widths(
    key: &str,
    widths: &[usize],
    inputs: usize,
    rows: usize,
) -> Result<(), SettingError> {
    if widths.len() > MOST_LAYERS {
        let problem = format!("has {} layers, but {MOST_LAYERS} is the most", widths.len());
        return Err(SettingError::new(key, problem));
    }
    for (layer, &width) in widths.iter().enumerate() {
        SettingError::check(&format!("{key}.{layer}"), width, 1..=WIDEST_LAYER)?;
    }
    let values = (inputs + widths.iter().sum::<usize>()).saturating_mul(rows);
    if values > 1 << 28 {
        let problem = format!(
            "needs more than 2^28 values for {rows} rows at once; use fewer units or a smaller batch"
        );
        return Err(SettingError::new(key, problem));
    }
    let weights: usize = [inputs].iter().chain(widths).zip(widths).map(|(a, b)| a * b).sum();
    // Up to three networks, each with a target, a gradient and the optimiser's two means.
    SettingError::check_memory(key, 4.0 * (15.0 * weights as f64 + 4.0 * values as f64))
}

/// What a network is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// It chooses actions.
    Actor,
    /// It estimates a value, and is not needed once training is over.
    Critic,
}

impl Role {
    /// Small first outputs start a policy out nearly uniform.
    fn gain(self) -> f64 {
        if self == Self::Actor { 0.01 } else { 1.0 }
    }
}

/// The body that a custom architecture is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BodySpec {
    /// The length of its input vectors.
    pub inputs: usize,
    /// What its network is for.
    pub role: Role,
}

/// A recipe for networks: a [`NetworkConfig`], or a function of one's own.
#[derive(Clone)]
pub struct Architecture(Recipe);

#[derive(Clone)]
enum Recipe {
    Mlp(NetworkConfig),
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
    /// assert_eq!(waves.build(Key::new(0), Role::Critic, 3, 1).head.weight.shape(), [16, 1]);
    /// ```
    pub fn custom<B: Body>(
        name: &str,
        make: impl Fn(Key, BodySpec) -> B + Send + Sync + 'static,
    ) -> Self {
        Self(Recipe::Custom(name.into(), Arc::new(move |key, spec| AnyBody::new(make(key, spec)))))
    }

    pub(crate) fn name(&self) -> Option<&str> {
        if let Recipe::Custom(name, _) = &self.0 { Some(name) } else { None }
    }

    /// A new network. An orthogonal head has gain 0.01 in an actor and 1 in a critic.
    pub fn build(&self, key: Key, role: Role, inputs: usize, outputs: usize) -> Network {
        let spec = BodySpec { inputs, role };
        match &self.0 {
            Recipe::Mlp(config) => config.build(key, spec, outputs),
            Recipe::Custom(name, make) => {
                let [body_key, head_key] = key.split();
                let mut body = make(body_key, spec);
                body.architecture = Some(name.clone());
                let features = body.features(&Array::zeros([1, inputs])).size();
                Network { body, head: Linear::orthogonal(head_key, features, outputs, role.gain()) }
            }
        }
    }

    pub(crate) fn check(&self, inputs: usize, rows: usize) -> Result<(), SettingError> {
        let Recipe::Mlp(config) = &self.0 else {
            return check_widths("network", &[], inputs, rows);
        };
        check_widths("network.hidden", &config.hidden, inputs, rows)?;
        let critic = config.critic_hidden.as_deref().unwrap_or_default();
        check_widths("network.critic_hidden", critic, inputs, rows)
    }
}

impl Default for Architecture {
    fn default() -> Self {
        NetworkConfig::default().into()
    }
}

impl From<NetworkConfig> for Architecture {
    fn from(config: NetworkConfig) -> Self {
        Self(Recipe::Mlp(config))
    }
}

impl fmt::Debug for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Recipe::Mlp(config) => config.fmt(f),
            Recipe::Custom(name, _) => name.fmt(f),
        }
    }
}
