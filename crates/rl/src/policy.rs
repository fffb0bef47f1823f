//! A trained policy, and its file.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use keyfold_array::{Array, DType, Tree, jit, tree};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use crate::digest::digest;
use crate::nn::{Activation, Encoding, Linear, Mlp};

const FORMAT_VERSION: u32 = 1;
/// Safetensors keeps its metadata in no order, so all of ours is one entry of JSON.
const METADATA_KEY: &str = "keyfold";

/// A map from observations to actions, with all that it needs to act the same anywhere.
///
/// ```no_run
/// # use keyfold_rl::{Policy, array::Array};
/// let policy = Policy::load("runs/ppo_cartpole-1/seed-0/policy.safetensors")?;
/// let action: i32 = policy.act(&Array::from([0.0, 0.1, 0.0, -0.2])).item();
/// # Ok::<(), keyfold_rl::PolicyFileError>(())
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Policy {
    #[tree(static)]
    encoding: Encoding,
    actor: Mlp,
}

/// A policy file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
#[non_exhaustive]
pub struct PolicyFileError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Box<dyn std::error::Error + Send + Sync>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format_version: u32,
    encoding: Encoding,
    activation: Activation,
    layers: usize,
    head: Head,
    /// The SHA-256 of the tensors' bytes, layer by layer.
    sha256: String,
}

/// What the network's outputs mean.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Head {
    /// A score for each action, the best of which is taken.
    Argmax,
}

impl Policy {
    /// The policy that takes the action which `actor` scores highest.
    pub fn argmax(encoding: Encoding, actor: Mlp) -> Self {
        Self { encoding, actor }
    }

    /// The greedy actions, `i32[...]`, for observations with any leading axes `[...]`.
    #[track_caller]
    pub fn act(&self, observations: &Array) -> Array {
        if let Encoding::Flatten(shape) = &self.encoding {
            let given = observations.shape();
            assert!(
                given.ends_with(shape),
                "act: observations of shape {given:?} do not end in {shape:?}"
            );
        }
        type Act = Box<dyn Fn((Policy, Array)) -> Array + Send + Sync>;
        static ACT: LazyLock<Act> = LazyLock::new(|| {
            Box::new(jit(|(policy, observations): (Policy, Array)| {
                policy.actor.forward(&policy.encoding.apply(&observations)).argmax_axis(-1)
            }))
        });
        ACT((self.clone(), observations.clone()))
    }

    /// Writes a safetensors file, which replaces `path` only once it is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), PolicyFileError> {
        let path = path.as_ref();
        let write = || {
            keyfold_backend::write_atomically(path, |file| {
                file.write_all(&self.to_bytes().map_err(io::Error::other)?)
            })
        };
        write().map_err(|cause| PolicyFileError { path: path.to_owned(), cause: cause.into() })
    }

    /// Reads what [`Self::save`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, PolicyFileError> {
        let path = path.as_ref();
        let read = || Self::from_bytes(&std::fs::read(path)?);
        read().map_err(|cause| PolicyFileError { path: path.to_owned(), cause })
    }

    fn to_bytes(&self) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let header = Header {
            format_version: FORMAT_VERSION,
            encoding: self.encoding.clone(),
            activation: self.actor.activation,
            layers: self.actor.layers.len(),
            head: Head::Argmax,
            sha256: digest(self),
        };
        let leaves = tree::named_leaves(self);
        let mut tensors = Vec::new();
        for (name, leaf) in &leaves {
            if leaf.dtype() != DType::F32 {
                return Err(
                    format!("`{name}` is {}, but a policy file holds f32", leaf.dtype()).into()
                );
            }
            tensors
                .push((name, TensorView::new(Dtype::F32, leaf.shape().to_vec(), leaf.as_bytes())?));
        }
        let metadata = HashMap::from([(METADATA_KEY.to_owned(), serde_json::to_string(&header)?)]);
        Ok(safetensors::serialize(tensors, Some(metadata))?)
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let damaged = |error| format!("it is not a whole safetensors file ({error})");
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let header = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
        let header: serde_json::Value =
            serde_json::from_str(header.ok_or("it is not a keyfold policy")?)?;
        if header["format_version"] != FORMAT_VERSION {
            let found = &header["format_version"];
            return Err(format!("its format is version {found}, and this keyfold reads {FORMAT_VERSION}; upgrade keyfold").into());
        }
        let Header { encoding, activation, layers, head: Head::Argmax, sha256, .. } =
            serde_json::from_value(header)?;

        let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?;
        let read = |name: String, leading: &[usize], rank: usize| {
            let tensor = tensors.tensor(&name).map_err(|_| format!("`{name}` is missing"))?;
            let shape = tensor.shape();
            match tensor.dtype() == Dtype::F32
                && shape.len() == rank
                && shape.starts_with(leading)
                && !shape.contains(&0)
            {
                true => Ok(Array::from_bytes(tensor.data(), shape, DType::F32)),
                false => Err(format!(
                    "`{name}` is {}{shape:?}, which does not fit the layer before",
                    tensor.dtype()
                )),
            }
        };
        let (mut width, mut actor) = (encoding.width(), Mlp::new(Vec::new(), activation));
        for layer in 0..layers.max(1) {
            let weight = read(format!("actor.layers.{layer}.weight"), &[width], 2)?;
            width = weight.shape()[1];
            actor.layers.push(Linear {
                weight,
                bias: read(format!("actor.layers.{layer}.bias"), &[width], 1)?,
            });
        }
        let policy = Self { encoding, actor };
        if digest(&policy) == sha256 {
            Ok(policy)
        } else {
            Err("its weights do not match its checksum".into())
        }
    }
}
