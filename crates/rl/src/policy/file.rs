//! A policy's file. `docs/runs.md` describes the format.

use std::path::Path;

use keyfold_array::{Array, Key};
use keyfold_envs::Space;
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::nn::{Activation, Architecture, Encoder, Encoding, Linear, Mlp, Network, Role};
use crate::normalize::Standardizer;
use crate::snapshot::Format;
use crate::{Actor, Fault, FileError, Output, Saved, Snapshot};

const FORMAT: Format = Format("policy", 1);
const BOUNDS: [&str; 2] = ["actions.low", "actions.high"];

#[derive(Serialize, Deserialize)]
struct About {
    observations: Encoding,
    body: BodyKind,
    output: Output,
    expln: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BodyKind {
    Mlp(Activation),
    Custom(String),
}

impl Policy {
    /// Writes a safetensors file, which replaces `path` only once it is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let body = &self.actor.network.body;
        let body = match (body.architecture.as_deref(), body.downcast_ref::<Mlp>()) {
            (None, Some(mlp)) => BodyKind::Mlp(mlp.activation),
            (name, _) => BodyKind::Custom(name.unwrap_or_default().to_owned()),
        };
        let about = About {
            observations: self.encoder.encoding.clone(),
            body,
            output: self.actor.output,
            expln: self.actor.expln,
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
    let About { observations, body, output, expln } =
        serde_json::from_value(snapshot.about.clone())?;
    let inputs = observations.width();
    // The first layer vouches for the width, before anything of that size is made.
    let linear = |name: &str, inputs: Option<usize>| match snapshot
        .shape(&format!("actor.network.{name}.weight"))
    {
        Some(&[rows @ (1..), columns @ (1..)]) if inputs.is_none_or(|inputs| inputs == rows) => {
            Ok(Linear { weight: Array::zeros([rows, columns]), bias: Array::zeros([columns]) })
        }
        _ => Err(format!("its `{name}` is missing, or does not fit what comes before")),
    };
    let network = match body {
        BodyKind::Mlp(activation) => {
            let (mut layers, mut width) = (Vec::new(), inputs);
            while snapshot
                .shape(&format!("actor.network.body.layers.{}.bias", layers.len()))
                .is_some()
            {
                let layer = linear(&format!("body.layers.{}", layers.len()), Some(width))?;
                width = layer.bias.size();
                layers.push(layer);
            }
            Network::new(Mlp::new(layers, activation), linear("head", Some(width))?)
        }
        BodyKind::Custom(name) => {
            if architecture.name() != Some(&name) {
                return Err(format!(
                    "its network is the custom `{name}`; open it with the program that has that, or `Policy::load_with`"
                )
                .into());
            }
            architecture.build(Key::new(0), Role::Actor, inputs, linear("head", None)?.bias.size())
        }
    };

    let (outputs, log_std) = (network.head.bias.size(), snapshot.shape("actor.log_std"));
    let actions = match (output, log_std) {
        (Output::Logits | Output::Scores, None) => Space::Discrete(outputs),
        (Output::Squashed(_), None) if outputs % 2 == 0 => bounds(snapshot, outputs / 2)?,
        (Output::Means | Output::Squashed(_), Some(_)) | (Output::Tanh, None) => {
            bounds(snapshot, outputs)?
        }
        _ => return Err(format!("its tensors do not fit its output, {output:?}").into()),
    };
    let mut actor = Actor::new(network, output, &actions);
    actor.expln = expln;
    if let Some(shape) = log_std {
        actor = actor.with_log_std(0.0, shape.len() == 2);
    }
    let standardizer = snapshot
        .shape("encoder.standardizer.mean")
        .map(|_| Standardizer { mean: Array::zeros([inputs]), scale: Array::zeros([inputs]) });
    let mut policy = Policy::new(Encoder::new(observations, standardizer), actor);
    policy.restore_from(snapshot, "").map(|()| policy)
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
