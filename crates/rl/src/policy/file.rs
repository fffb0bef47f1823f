//! A policy's file. `docs/runs.md` describes the format.

use std::path::Path;

use keyfold_array::{Array, Key};
use keyfold_envs::{Interface, Space};
use serde::{Deserialize, Serialize};

use super::{Critic, Policy};
use crate::nn::{
    Architecture, BodySpec, Encoder, Encoding, Gru, Init, Mlp, Network, NetworkConfig, Role,
    Shared, Torso,
};
use crate::normalize::Standardizer;
use crate::snapshot::Format;
use crate::{Actor, Fault, FileError, Output, Saved, Snapshot};

/// Version 1 has no critic, shares nothing and has no interface. Version 2 has no statistics of images.
const FORMAT: Format = Format("policy", 3);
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
    /// The parts of mixed ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<(String, Encoding)>,
    output: Output,
    expln: bool,
    #[serde(default)]
    critics: Vec<BodyKind>,
    #[serde(default)]
    interface: Option<Interface>,
    /// Which of the actor's layers the critics follow. The file has the actor whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shared: Option<Shared>,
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
        let own = &self.actor.network.torso;
        let shared = (!self.shared.is_empty()).then_some(if own.is_empty() {
            Shared::All
        } else {
            Shared::Conv
        });
        let unknown = "its networks share other layers than the convolutions or the whole torso";
        let mut whole = Self { shared: Torso::default(), ..self.clone() };
        whole.actor.network.torso =
            self.shared.followed_by(own).ok_or_else(|| FileError::new(path.as_ref(), unknown))?;
        let about = About {
            observations: Encoding::clone(&self.encoder.encoding),
            takes_masks: self.encoder.takes_masks,
            body: BodyKind::of(&whole.actor.network.torso),
            gru: self.gru().map(Gru::units),
            classes: match self.actor.action_space() {
                Space::MultiDiscrete(classes) => Some(classes.clone()),
                _ => None,
            },
            parts: match Encoding::of(self.actor.action_space()) {
                Encoding::Dict(parts) => parts,
                _ => Vec::new(),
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
            shared,
        };
        let mut snapshot = Snapshot::default();
        snapshot.about = serde_json::to_value(about).expect("it is plain data");
        whole.save_in(&mut snapshot, "");
        let actions = self.actor.action_space();
        let boxes =
            if let Space::Dict(_) = actions { actions.floats() } else { Some(actions.clone()) };
        if let Some(space @ Space::Box(bounds)) = &boxes {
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
        parts,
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
    let network = lay_out(snapshot, "actor.network", (&body, gru), spec.clone(), architecture)?;
    let shared = shared.unwrap_or(Shared::None);
    let (common, own) = network.torso.split(shared).ok_or(MISFIT)?;
    let critics_gru = gru.filter(|_| own.gru.is_some());
    if !common.is_empty() {
        let first = own.body.downcast_ref().and_then(|mlp: &Mlp| mlp.layers.first());
        let first = first.or(own.gru.as_ref().map(|gru| &gru.input[0])).unwrap_or(&network.head);
        spec = BodySpec::new(Role::Actor, first.weight.shape()[0]);
    }
    let (outputs, log_std) = (network.head.bias.size(), snapshot.shape("actor.log_std"));
    let discrete = classes.map_or(Space::Discrete(outputs), Space::MultiDiscrete);
    let fits = discrete.choices() == outputs && !discrete.classes().contains(&0);
    let actions = match (output, log_std) {
        (Output::Logits, None) | (Output::Means | Output::ScaledMeans, Some(_))
            if !parts.is_empty() =>
        {
            mixed(snapshot, parts, outputs, log_std.is_some())?
        }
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
    let boxes = encoder.encoding.boxes().map(|(_, width)| [width; 2]);
    encoder.standardizers = standardizers(snapshot, "standardizers", boxes)?;
    let images = encoder
        .encoding
        .images()
        .map(|(_, shape)| [shape[2], shape.into_iter().fold(1, usize::saturating_mul)]);
    encoder.image_standardizers = standardizers(snapshot, "image_standardizers", images)?;
    let taken = if Critic::takes_actions(output) { Encoding::of(&actions).width() } else { 0 };
    let spec = BodySpec { role: Role::Critic, inputs: spec.inputs + taken, ..spec };
    let critic = |(at, body)| {
        let name = format!("critic.networks.{at}");
        let network = lay_out(snapshot, &name, (body, critics_gru), spec.clone(), architecture)?;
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
    let mut policy = Policy {
        encoder,
        shared: Torso::default(),
        actor,
        critic,
        interface: interface.map(Into::into),
    };
    policy.restore_from(snapshot, "")?;
    let torso = &mut policy.actor.network.torso;
    (policy.shared, *torso) = torso.split(shared).ok_or(MISFIT)?;
    Ok(policy)
}

fn is_between(interface: &Interface, observations: &Encoding, actions: &Space) -> bool {
    let (parts, notations) = (observations.parts(), &interface.observations);
    let mut pairs = notations.iter().zip(&parts);
    let named = Vec::from_iter(actions.parts().filter(|part| !part.0.is_empty()));
    interface.action.describes(&actions.flat().shape())
        && interface.action_parts.len() == named.len()
        && interface.action_parts.iter().zip(named).all(|(its, own)| its.describes(&own.1.shape()))
        && notations.len() == parts.len()
        && (interface.frame_stack > 1 || pairs.all(|(its, own)| its.describes(&own.1.shape())))
}

/// The network under `name`. The file's tensors vouch for each size, before anything of that size
/// is made.
fn lay_out(
    snapshot: &Snapshot,
    name: &str,
    (body, gru): (&BodyKind, Option<usize>),
    spec: BodySpec,
    custom: &Architecture,
) -> Result<Network, Fault> {
    let Some(&[width @ (1..), outputs @ (1..)]) = snapshot.shape(&format!("{name}.head.weight"))
    else {
        return Err("its `head` is missing".into());
    };
    let recurrent = snapshot.shape(&format!("{name}.gru.recurrent.0"));
    if gru.is_some_and(|units| units != width || recurrent != Some(&[units, units])) {
        return Err(MISFIT.into());
    }
    let architecture = match body {
        BodyKind::Standard(config) => {
            let size = config.size(&spec)?;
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
    Ok(architecture.with_gru(gru).build(Key::new(0), spec, outputs))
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

/// The dictionary of these `parts`, which take `outputs` in all.
fn mixed(
    snapshot: &Snapshot,
    parts: Vec<(String, Encoding)>,
    outputs: usize,
    has_floats: bool,
) -> Result<Space, Fault> {
    const UNFIT: &str = "the parts of its actions do not fit its outputs";
    let whole = Encoding::Dict(parts.clone());
    let width = whole.boxes().map(|part| part.1).fold(0, usize::saturating_add);
    if whole.width() != outputs || has_floats != (width > 0) {
        return Err(UNFIT.into());
    }
    let floats = has_floats.then(|| bounds(snapshot, width)).transpose()?;
    let mut ends = match &floats {
        Some(Space::Box(bounds)) => [bounds.low(), bounds.high()],
        _ => [&[][..]; 2],
    };
    let part = |(name, part): (String, Encoding)| {
        let space = match (part.width(), part) {
            (count @ 1.., Encoding::OneHot(_)) => Space::Discrete(count),
            (1.., Encoding::OneHots(counts)) if !counts.contains(&0) => {
                Space::MultiDiscrete(counts)
            }
            (len @ 1.., Encoding::Flatten(shape)) => {
                let [low, high] =
                    ends.each_mut().map(|ends| ends.split_off(..len).unwrap_or_default());
                Space::bounded(low, high).with_shape(shape)
            }
            _ => return Err(UNFIT.into()),
        };
        Ok((name, space))
    };
    parts.into_iter().map(part).collect::<Result<_, Fault>>().map(Space::Dict)
}

/// Blank statistics for `parts`, each of which may have either of two widths, if the file has any under `name`.
fn standardizers(
    snapshot: &Snapshot,
    name: &str,
    parts: impl Iterator<Item = [usize; 2]>,
) -> Result<Vec<Standardizer>, Fault> {
    let mut all = Vec::new();
    for (at, widths) in parts.enumerate() {
        match snapshot.shape(&format!("encoder.{name}.{at}.mean")) {
            Some(shape @ [width]) if widths.contains(width) => {
                all.push(Standardizer::new(Array::zeros(shape), Array::zeros(shape)));
            }
            None if all.is_empty() => break,
            _ => return Err("its statistics do not fit its observations".into()),
        }
    }
    Ok(all)
}
