//! A policy's file. `docs/runs.md` describes the format.

use std::path::Path;

use keyfold_array::{Array, Key};
use keyfold_envs::{Interface, Space};
use serde::{Deserialize, Serialize};

use super::{Critic, Policy};
use crate::nn::{
    Architecture, BodySpec, Encoder, Encoding, Gru, Init, Network, NetworkConfig, Role, Torso,
};
use crate::normalize::Standardizer;
use crate::snapshot::Format;
use crate::{Actor, Fault, FileError, Output, Saved, Snapshot};

/// Version 1 has no critic, no shared torso and no interface.
const FORMAT: Format = Format("policy", 2);
const MISFIT: &str = "its tensors do not fit the network that it describes";
const BOUNDS: [&str; 2] = ["actions.low", "actions.high"];

#[derive(Serialize, Deserialize)]
struct About {
    observations: Encoding,
    takes_masks: bool,
    body: BodyKind,
    gru: Option<usize>,
    /// The counts of multi-discrete actions.
    classes: Option<Vec<usize>>,
    output: Output,
    expln: bool,
    #[serde(default)]
    critics: Vec<BodyKind>,
    #[serde(default)]
    interface: Option<Interface>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shared: Option<TorsoKind>,
}

#[derive(Serialize, Deserialize)]
struct TorsoKind {
    body: BodyKind,
    gru: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BodyKind {
    Standard(NetworkConfig),
    Custom(String),
}

impl BodyKind {
    fn of(Torso { body, .. }: &Torso) -> Self {
        match (body.architecture.as_deref(), NetworkConfig::of(body)) {
            (None, Some(config)) => Self::Standard(config),
            (name, _) => Self::Custom(name.unwrap_or_default().to_owned()),
        }
    }
}

impl Policy {
    /// Writes a safetensors file, which replaces `path` only once it is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let about = About {
            observations: Encoding::clone(&self.encoder.encoding),
            takes_masks: self.encoder.takes_masks,
            body: BodyKind::of(&self.actor.network.torso),
            gru: self.actor.network.torso.gru.as_deref().map(Gru::units),
            classes: match self.actor.action_space() {
                Space::MultiDiscrete(classes) => Some(classes.clone()),
                _ => None,
            },
            output: self.actor.output,
            expln: self.actor.sde_expln,
            critics: self
                .critic
                .networks
                .iter()
                .map(|critic| BodyKind::of(&critic.torso))
                .collect(),
            interface: self.interface.as_deref().cloned(),
            shared: (!self.shared.is_empty()).then(|| TorsoKind {
                body: BodyKind::of(&self.shared),
                gru: self.shared.gru.as_deref().map(Gru::units),
            }),
        };
        let mut snapshot = Snapshot::default();
        snapshot.about = serde_json::to_value(about).expect("it is plain data");
        self.save_in(&mut snapshot, "");
        if let space @ Space::Box(bounds) = self.actor.action_space() {
            for (name, ends) in BOUNDS.into_iter().zip([bounds.low(), bounds.high()]) {
                Array::from_slice(ends, space.shape()).save_in(&mut snapshot, name);
            }
        }
        snapshot.write(path.as_ref(), FORMAT)
    }

    /// Reads what [`Self::save`] wrote, if its network is a built-in one.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::load_with(path, &Architecture::default())
    }

    /// As [`Self::load`], with the `architecture` that a custom network came from.
    pub fn load_with(
        path: impl AsRef<Path>,
        architecture: &Architecture,
    ) -> Result<Self, FileError> {
        let snapshot = Snapshot::read(path.as_ref(), FORMAT)?;
        rebuild(&snapshot, architecture).map_err(|cause| FileError::new(path.as_ref(), cause))
    }
}

/// Lays out a policy whose parts fit each other, and has the file fill it.
fn rebuild(snapshot: &Snapshot, architecture: &Architecture) -> Result<Policy, Fault> {
    let about: About = serde_json::from_value(snapshot.about.clone())?;
    let About {
        observations,
        takes_masks,
        body,
        gru,
        classes,
        output,
        expln,
        critics,
        interface,
        shared,
    } = about;
    let mut spec = BodySpec::of(Role::Actor, &observations);
    let is_plain = |part: &Encoding| {
        part.width() > 0 && !matches!(part, Encoding::Dict(_) | Encoding::Image(_, 0))
    };
    if !(1..1 << 30).contains(&spec.inputs) || !observations.parts().iter().all(|it| is_plain(it.1))
    {
        return Err("its observations are of no space that a policy can have".into());
    }
    let shared = match shared {
        Some(kind) if kind.gru.is_some() && gru.is_some() => return Err(MISFIT.into()),
        Some(TorsoKind { body, gru }) => {
            let recipe = recipe(snapshot, "shared", (&body, gru), (&spec, 0), architecture)?;
            let (torso, width) = recipe.torso(&mut Key::new(0), spec);
            spec = BodySpec::new(Role::Actor, width);
            torso
        }
        None => Torso::default(),
    };
    let network = lay_out(snapshot, "actor.network", (&body, gru), spec.clone(), architecture)?;
    let (outputs, log_std) = (network.head.bias.size(), snapshot.shape("actor.log_std"));
    let discrete = classes.map_or(Space::Discrete(outputs), Space::MultiDiscrete);
    let fits = discrete.choices() == outputs && !discrete.classes().contains(&0);
    let actions = match (output, log_std) {
        (Output::Logits | Output::Scores, None) if fits => discrete,
        (Output::Squashed(_), None) if outputs % 2 == 0 => bounds(snapshot, outputs / 2)?,
        (Output::Means | Output::ScaledMeans | Output::Squashed(_), Some(_))
        | (Output::Tanh, None) => bounds(snapshot, outputs)?,
        _ => return Err(format!("its tensors do not fit its output, {output:?}").into()),
    };
    let mut actor = Actor::new(network, output, &actions);
    actor.sde_expln = expln;
    if let Some(shape) = log_std {
        actor = if shape.len() == 2 { actor.with_sde(0.0) } else { actor.with_log_std(0.0) };
    }
    let mut encoder = Encoder { takes_masks, ..Encoder::new(observations) };
    for (at, (_, width)) in encoder.encoding.boxes().enumerate() {
        match snapshot.shape(&format!("encoder.standardizers.{at}.mean")) {
            Some(shape) if shape == [width] => {
                let zeros = Array::zeros(shape);
                encoder.standardizers.push(Standardizer { mean: zeros.clone(), scale: zeros });
            }
            None if encoder.standardizers.is_empty() => break,
            _ => return Err("its statistics do not fit its observations".into()),
        }
    }
    let taken = if Critic::takes_actions(output) { Encoding::of(&actions).width() } else { 0 };
    let spec = BodySpec { role: Role::Critic, inputs: spec.inputs + taken, ..spec };
    let critic = |(at, body)| {
        let name = format!("critic.networks.{at}");
        let network = lay_out(snapshot, &name, (body, gru), spec.clone(), architecture)?;
        (network.head.bias.size() == 1)
            .then_some(network)
            .ok_or("its critic has no one value".into())
    };
    let critic = Critic {
        networks: critics.iter().enumerate().map(critic).collect::<Result<_, Fault>>()?,
        reward_scale: snapshot.shape("critic.reward_scale").map(|_| Array::zeros([1])),
    };
    if interface.as_ref().is_some_and(|it| !is_between(it, &encoder.encoding, &actions)) {
        return Err("its interface does not fit its observations and actions".into());
    }
    let mut policy =
        Policy { encoder, shared, actor, critic, interface: interface.map(Into::into) };
    policy.restore_from(snapshot, "").map(|()| policy)
}

fn is_between(interface: &Interface, observations: &Encoding, actions: &Space) -> bool {
    let (parts, notations) = (observations.parts(), &interface.observations);
    let mut pairs = notations.iter().zip(&parts);
    interface.action.describes(&actions.shape())
        && notations.len() == parts.len()
        && (interface.frame_stack > 1 || pairs.all(|(its, own)| its.describes(&own.1.shape())))
}

/// The network under `name`.
fn lay_out(
    snapshot: &Snapshot,
    name: &str,
    kind: (&BodyKind, Option<usize>),
    spec: BodySpec,
    custom: &Architecture,
) -> Result<Network, Fault> {
    let Some(&[width @ (1..), outputs @ (1..)]) = snapshot.shape(&format!("{name}.head.weight"))
    else {
        return Err("its `head` is missing".into());
    };
    if kind.1.is_some_and(|units| units != width) {
        return Err(MISFIT.into());
    }
    Ok(recipe(snapshot, name, kind, (&spec, outputs), custom)?.build(Key::new(0), spec, outputs))
}

/// For the torso under `name`, with a head of `outputs`. The file's tensors vouch for each size,
/// before anything of that size is made.
fn recipe(
    snapshot: &Snapshot,
    name: &str,
    (body, gru): (&BodyKind, Option<usize>),
    (spec, outputs): (&BodySpec, usize),
    custom: &Architecture,
) -> Result<Architecture, Fault> {
    let recurrent = snapshot.shape(&format!("{name}.gru.recurrent.0"));
    if gru.is_some_and(|units| units == 0 || recurrent != Some(&[units, units])) {
        return Err(MISFIT.into());
    }
    let architecture = match body {
        BodyKind::Standard(config) => {
            let size = config.size(spec)?;
            let next = gru.unwrap_or(outputs) as f64 * size.outputs;
            if config.hidden.contains(&0) || size.weights + next > snapshot.elements() as f64 {
                return Err(MISFIT.into());
            }
            // These weights are the quickest to draw, and are all replaced.
            NetworkConfig { init: Init::Uniform, ..config.clone() }.into()
        }
        BodyKind::Custom(name) if custom.name() == Some(name) => custom.clone(),
        BodyKind::Custom(name) => {
            let remedy = "open it with the program that has that, or `Policy::load_with`";
            return Err(format!("its network is the custom `{name}`; {remedy}").into());
        }
    };
    Ok(architecture.with_gru(gru))
}

fn bounds(snapshot: &Snapshot, width: usize) -> Result<Space, Fault> {
    let shape = snapshot.shape(BOUNDS[0]).filter(|shape| shape.iter().product::<usize>() == width);
    let shape = shape.ok_or("its actions' bounds do not fit its outputs")?;
    let [mut low, mut high] = [Array::zeros(shape), Array::zeros(shape)];
    low.restore_from(snapshot, BOUNDS[0])?;
    high.restore_from(snapshot, BOUNDS[1])?;
    match low.less_equal(&high).all().item() {
        true => Ok(Space::bounded(low.to_vec(), high.to_vec()).with_shape(shape)),
        false => Err("its actions' bounds are out of order".into()),
    }
}
