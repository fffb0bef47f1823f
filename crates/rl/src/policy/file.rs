//! A policy's file. `docs/formats.md` describes the format.

use std::path::Path;

use keyfold_array::{Array, Key};
use keyfold_envs::{Interface, Space};
use serde::{Deserialize, Serialize};

use super::graphs::{load_graph, save_graph};
use super::{Critic, Policy};
use crate::nn::{
    Architecture, BodySpec, Description, Encoder, Encoding, Init, Layer, Network, NetworkConfig,
    Plan, Role, Routing, Shared, Torso,
};
use crate::normalize::Standardizer;
use crate::snapshot::Format;
use crate::{Actor, Fault, FileError, Output, Saved, Snapshot};

/// Version 1 has no critic, shares nothing and has no interface. Version 2 has no statistics of images,
/// no graphs and no categorical critics.
const FORMAT: Format = Format("policy", 3);
const MISFIT: &str = "its tensors do not fit the network that it describes";
const CRITICS: [&str; 2] = ["critic.networks", "critic.action_networks"];
const BOUNDS: [&str; 2] = ["actions.low", "actions.high"];

#[derive(Serialize, Deserialize)]
struct About {
    observations: Encoding,
    #[serde(default)]
    routing: Routing,
    takes_masks: bool,
    body: Description,
    /// The units of a GRU that follows what `body` describes.
    gru: Option<usize>,
    /// The counts of multi-discrete actions.
    classes: Option<Vec<usize>>,
    /// The parts of mixed actions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<(String, Encoding)>,
    output: Output,
    expln: bool,
    #[serde(default)]
    critics: Vec<Description>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    action_critics: Vec<Description>,
    #[serde(default)]
    interface: Option<Interface>,
    /// Which of the actor's layers the critics follow. The file has all the actor's layers together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shared: Option<Shared>,
}

impl Policy {
    /// Writes a safetensors file, which replaces `path` only once it is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let own = &self.actor.network.torso;
        let shared = match (self.shared.is_empty(), own.is_empty()) {
            (true, _) => None,
            (false, true) => Some(Shared::All),
            (false, false) if self.shared.state_len() > 0 => Some(Shared::Recurrent),
            (false, false) => Some(Shared::Conv),
        };
        let unknown = "its networks share layers that no value of `network.shared` describes";
        let torso =
            self.shared.followed_by(own).ok_or_else(|| FileError::new(path.as_ref(), unknown))?;
        let describe = |torso: &Torso| Description::clone(&torso.description);
        let is_custom = matches!(*torso.description, Description::Custom(_));
        let about = About {
            observations: Encoding::clone(&self.encoder.encoding),
            routing: Routing::clone(&self.encoder.routing),
            takes_masks: self.encoder.takes_masks,
            body: describe(&torso),
            gru: torso.before_final_gru().1.filter(|_| is_custom),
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
            critics: self.critic.networks.iter().map(|critic| describe(&critic.torso)).collect(),
            action_critics: self
                .critic
                .action_networks
                .iter()
                .map(|it| describe(&it.torso))
                .collect(),
            interface: self.interface.as_deref().cloned(),
            shared,
        };
        let mut snapshot = Snapshot::default();
        snapshot.about = serde_json::to_value(about).expect("it is plain data");
        let inputs_after = |encoder| BodySpec::after(Role::Actor, encoder).inputs;
        let actors_encoder = self.encoder.for_actor();
        save_graph(&mut snapshot, "actor.network", &torso, inputs_after(&actors_encoder));
        let widths = critics_action_widths(self.actor.output, self.actor.action_space());
        let critics = [&self.critic.networks, &self.critic.action_networks];
        for ((name, critics), width) in CRITICS.into_iter().zip(critics).zip(widths) {
            for (at, critic) in critics.iter().enumerate() {
                let inputs = inputs_after(&self.encoder) + width;
                save_graph(&mut snapshot, &format!("{name}.{at}"), &critic.torso, inputs);
            }
        }
        let mut joined = Self { shared: Torso::default(), ..self.clone() };
        joined.actor.network.torso = torso;
        joined.save_in(&mut snapshot, "");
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

    /// Reads what [`Self::save`] wrote. A custom network is read as a [`GraphBody`](crate::nn::GraphBody).
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::load_with(path, &Architecture::default())
    }

    /// As [`Self::load`], but a custom network that came from `architecture` gets its own
    /// [`Body`](crate::nn::Body) back. A file without graphs, as from version 0.2, needs this.
    pub fn load_with(
        path: impl AsRef<Path>,
        architecture: &Architecture,
    ) -> Result<Self, FileError> {
        let snapshot = Snapshot::read(path.as_ref(), FORMAT)?;
        rebuild(&snapshot, architecture).map_err(|cause| FileError::new(path.as_ref(), cause))
    }
}

/// Lays out a policy whose parts fit each other, and fills it from the file.
fn rebuild(snapshot: &Snapshot, architecture: &Architecture) -> Result<Policy, Fault> {
    let about: About = serde_json::from_value(snapshot.about.clone())?;
    let About {
        observations,
        routing,
        takes_masks,
        body,
        gru,
        classes,
        parts,
        output,
        expln,
        critics,
        action_critics,
        interface,
        shared,
    } = about;
    let is_plain = |part: &Encoding| {
        part.width() > 0 && !matches!(part, Encoding::Dict(_) | Encoding::Image(_, 0))
    };
    if !(1..1 << 30).contains(&observations.width())
        || !observations.parts().iter().all(|it| is_plain(it.1))
        || !routing.fits(&observations)
    {
        return Err("its observations are of no space that a policy can have".into());
    }
    let mut encoder =
        Encoder { takes_masks, routing: routing.into(), ..Encoder::new(observations) };
    encoder.standardizers = standardizers(snapshot, "standardizers", encoder.boxes())?;
    encoder.image_standardizers = standardizers(snapshot, "image_standardizers", encoder.images())?;

    let spec = BodySpec::after(Role::Actor, &encoder);
    let (actors_spec, hidden_parts) = match &body {
        Description::Standard(config) => (spec.clone(), &config.critic_only[..]),
        Description::Custom(kind) if architecture.has_code_of(kind) => (spec.clone(), &[][..]),
        Description::Custom(_) => {
            (BodySpec::after(Role::Actor, &encoder.for_actor()), encoder.critic_only())
        }
    };
    let network = lay_out(snapshot, "actor.network", (&body, gru), actors_spec, architecture)?;
    if hidden_parts != encoder.critic_only() || (shared.is_some() && !hidden_parts.is_empty()) {
        return Err("its actor takes parts that only critics see".into());
    }
    let shared = shared.unwrap_or(Shared::None);
    let spec = match (shared, network.torso.layers()) {
        (Shared::Conv, [Layer::Towers(towers), ..]) => BodySpec::new(Role::Actor, towers.width),
        (Shared::All, [_, ..]) => BodySpec::new(Role::Actor, network.head.weight.shape()[0]),
        (Shared::Recurrent, layers) => match layers.iter().rfind(|it| it.state_len() > 0) {
            Some(Layer::Gru(gru)) => BodySpec::new(Role::Actor, gru.units()),
            Some(Layer::Lstm(lstm)) => BodySpec::new(Role::Actor, lstm.units()),
            _ => return Err(MISFIT.into()),
        },
        _ => spec,
    };
    let critics_gru = gru.filter(|_| shared != Shared::All);
    let outputs = network.head.bias.size();
    let log_std = snapshot.shape("actor.log_std");
    let discrete = classes.map_or(Space::Discrete(outputs), Space::MultiDiscrete);
    let fits = discrete.choices() == outputs && !discrete.classes().contains(&0);
    let actions = match (output, log_std) {
        (Output::Logits, None)
        | (Output::Means | Output::ScaledMeans | Output::TanhMeans, Some(_))
            if !parts.is_empty() =>
        {
            mixed(snapshot, parts, outputs, log_std.is_some())?
        }
        (Output::Logits | Output::Scores, None) if fits => discrete,
        (Output::Squashed(_), None) if outputs % 2 == 0 => bounds(snapshot, outputs / 2)?,
        (
            Output::Means | Output::ScaledMeans | Output::TanhMeans | Output::Squashed(_),
            Some(_),
        )
        | (Output::Tanh, None) => bounds(snapshot, outputs)?,
        _ => return Err(format!("its tensors do not fit its output, {output:?}").into()),
    };
    let mut actor = Actor::new(network, output, &actions);
    actor.sde_expln = expln;
    if let Some(shape) = log_std {
        actor = if shape.len() == 2 { actor.with_sde(0.0) } else { actor.with_log_std(0.0) };
    }
    let widths = critics_action_widths(output, &actions);
    let support = snapshot.shape("critic.support").map(|shape| shape.iter().product::<usize>());
    let critics_of = |kind: usize, bodies: &[Description]| {
        let spec =
            BodySpec { role: Role::Critic, inputs: spec.inputs + widths[kind], ..spec.clone() };
        let critic = |(at, body)| {
            let name = format!("{}.{at}", CRITICS[kind]);
            let network =
                lay_out(snapshot, &name, (body, critics_gru), spec.clone(), architecture)?;
            (network.head.bias.size() == support.unwrap_or(1))
                .then_some(network)
                .ok_or("its critic has no one value".into())
        };
        bodies.iter().enumerate().map(critic).collect::<Result<_, Fault>>()
    };
    let critic = Critic {
        networks: critics_of(0, &critics)?,
        action_networks: critics_of(1, &action_critics)?,
        support: support.map(|atoms| Array::zeros([atoms])),
        reward_scale: snapshot.shape("critic.reward_scale").map(|_| Array::zeros([1])),
    };
    // An agent's interface does not describe the parts that a central critic adds.
    let fits = |it: &Interface| {
        [&encoder, &encoder.for_actor()].iter().any(|seen| is_between(it, &seen.encoding, &actions))
    };
    if !interface.as_ref().is_none_or(fits) {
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

/// How many inputs are an action, for each list of networks in [`CRITICS`].
fn critics_action_widths(output: Output, actions: &Space) -> [usize; 2] {
    let width = Encoding::of(actions).width();
    [if Critic::takes_actions(output) { width } else { 0 }, width]
}

fn is_between(interface: &Interface, observations: &Encoding, actions: &Space) -> bool {
    let parts = observations.parts();
    let notations = &interface.observations;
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
    (body, gru): (&Description, Option<usize>),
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
        // Uniform weights are the quickest to draw, and the file's replace them all.
        Description::Standard(config) => {
            NetworkConfig { init: Init::Uniform, ..config.clone() }.into()
        }
        Description::Custom(kind) if custom.has_code_of(kind) => custom.clone(),
        Description::Custom(kind) => {
            let remedy = "open it with the program that has that, or `Policy::load_with`";
            let graph = load_graph(snapshot, name)?
                .ok_or_else(|| format!("its network is the custom `{kind}`; {remedy}"))?;
            let next = if gru.is_some() { "gru.input.0" } else { "head" };
            let next_inputs = snapshot.shape(&format!("{name}.{next}.weight"));
            let next_outputs = gru.unwrap_or(outputs);
            if graph.inputs() != spec.inputs
                || next_inputs != Some(&[graph.features(), next_outputs])
            {
                return Err(MISFIT.into());
            }
            Architecture::of_stored(kind, graph)
        }
    };
    let architecture = architecture.with_gru(gru);
    if let Some(config) = architecture.config() {
        let plan = Plan::new(config, &spec)?;
        if plan.size().weights + plan.outputs as f64 * outputs as f64 > snapshot.elements() as f64 {
            return Err(MISFIT.into());
        }
    }
    Ok(architecture.build(Key::new(0), spec, outputs))
}

fn bounds(snapshot: &Snapshot, width: usize) -> Result<Space, Fault> {
    let shape = snapshot.shape(BOUNDS[0]).filter(|shape| shape.iter().product::<usize>() == width);
    let shape = shape.ok_or("its actions' bounds do not fit its outputs")?;
    let mut low = Array::zeros(shape);
    let mut high = Array::zeros(shape);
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
    let boxes = parts.iter().filter(|(_, part)| matches!(part, Encoding::Flatten(_)));
    let width = boxes.map(|(_, part)| part.width()).fold(0, usize::saturating_add);
    if Encoding::Dict(parts.clone()).width() != outputs || has_floats != (width > 0) {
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

/// Blank statistics for `parts`, if the file has any under `name`. They cover some of a part's last axes.
fn standardizers<'a>(
    snapshot: &Snapshot,
    name: &str,
    parts: impl Iterator<Item = (&'a str, &'a [usize])>,
) -> Result<Vec<Standardizer>, Fault> {
    let mut all = Vec::new();
    for (at, (_, axes)) in parts.enumerate() {
        let covers =
            |width| (0..=axes.len()).any(|first| axes[first..].iter().product::<usize>() == width);
        match snapshot.shape(&format!("encoder.{name}.{at}.mean")) {
            Some(shape @ &[width]) if covers(width) => {
                all.push(Standardizer::new(Array::zeros(shape), Array::zeros(shape)));
            }
            None if all.is_empty() => break,
            _ => return Err("its statistics do not fit its observations".into()),
        }
    }
    Ok(all)
}
