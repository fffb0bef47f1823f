//! Named values in a checksummed file: the container of policies and checkpoints.

mod migration;
mod parts;
mod streams;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use keyfold_array::tree::Kind;
use keyfold_array::{Array, DType, Device, Tree, device_put, read_back, tree, with_default_device};
use safetensors::{Dtype, SafeTensors, View};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::parts::part_number;
pub use self::streams::{Stream, WrittenParts};
use crate::{Fault, FileError};

/// Safetensors keeps its metadata in no order, so all of keyfold's metadata is one entry of JSON.
const METADATA_KEY: &str = "keyfold";
/// The entry of a checkpoint that lists its parameters, targets and running statistics.
const LEARNT: &str = "learnt";

const DTYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// What a checkpoint can hold: any [`Tree`], a replay buffer, or a struct that saves its fields.
///
/// ```
/// # use keyfold_rl::{*, array::Array};
/// let (mut snapshot, mut weights) = (Snapshot::default(), vec![Array::ones([2])]);
/// vec![Array::zeros([2])].save_in(&mut snapshot, "weights");
/// weights.restore_from(&snapshot, "weights")?;
/// assert_eq!(weights, [Array::zeros([2])]);
/// # Ok::<(), Fault>(())
/// ```
pub trait Saved {
    /// Adds itself to `snapshot`, under `name` or under names that start with it and a dot.
    fn save_in(&self, snapshot: &mut Snapshot, name: &str);

    /// Becomes what a value of the same structure saved.
    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault>;

    /// The [`Trained`](tree::Trained) leaves, in order. A run's digest covers these leaves.
    fn parameters(&self) -> Vec<Array> {
        Vec::new()
    }
}

fn joined(name: &str, path: &str) -> String {
    [name, path].join(if name.is_empty() || path.is_empty() { "" } else { "." })
}

/// Complex numbers are stored as pairs of floats, which have the same bytes.
fn stored_form(leaf: &Array) -> (DType, Vec<usize>) {
    let pair = leaf.dtype().is_complex().then_some(2);
    (leaf.dtype().real(), leaf.shape().iter().copied().chain(pair).collect())
}

impl<T: Tree> Saved for T {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        read_back(self);
        for ((path, leaf), kind) in tree::named_leaves(self).into_iter().zip(tree::kinds(self)) {
            let name = joined(name, &path);
            if matches!(kind, Some(Kind::Trained | Kind::Target | Kind::Running)) {
                snapshot.learnt.insert(name.clone());
            }
            let (dtype, shape) = stored_form(&leaf);
            let bytes = leaf.as_bytes().to_vec();
            snapshot.entries.insert(name, Entry { dtype, shape, bytes });
        }
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        let read = |(path, leaf): (String, Array)| {
            let name = joined(name, &path);
            let entry = snapshot.entry(&name)?;
            let (dtype, shape) = stored_form(&leaf);
            entry.check(&name, dtype, &shape)?;
            Ok(device_put(
                &Array::from_bytes(&entry.bytes, leaf.shape(), leaf.dtype()),
                leaf.device(),
            ))
        };
        let leaves: Result<Vec<_>, Fault> =
            tree::named_leaves(self).into_iter().map(read).collect();
        *self = tree::with_leaves(self, leaves?);
        Ok(())
    }

    fn parameters(&self) -> Vec<Array> {
        tree::leaves_of(self, Kind::Trained)
    }
}

/// Arrays, bytes and plain data by name. [`Saved`] has an example.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    entries: BTreeMap<String, Entry>,
    /// The names of the entries that another run may start from.
    learnt: BTreeSet<String>,
    /// Plain data that the file's metadata shows.
    pub(crate) about: serde_json::Value,
    /// The folder of the parts that hold the snapshot's streams, if it may have streams.
    folder: Option<PathBuf>,
    /// A part that could not be written, and why.
    failure: Option<(PathBuf, String)>,
}

#[derive(Clone, Debug)]
struct Entry {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Entry {
    fn check(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<(), Fault> {
        match self.dtype == dtype && self.shape == shape {
            true => Ok(()),
            false => Err(format!(
                "its `{name}` is {}{:?}, but must be {dtype}{shape:?}",
                self.dtype, self.shape
            )
            .into()),
        }
    }
}

impl View for &Entry {
    fn dtype(&self) -> Dtype {
        DTYPES.iter().find(|pair| pair.0 == self.dtype).expect("every type is listed").1
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.bytes)
    }

    fn data_len(&self) -> usize {
        self.bytes.len()
    }
}

/// A kind of file, and the version of it that is written.
#[derive(Clone, Copy)]
pub(crate) struct Format(pub &'static str, pub u32);

/// Version 1 is migrated as it is read. Versions 1 and 2 lack some plain data, which has defaults.
const CHECKPOINT: Format = Format("checkpoint", 3);

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    format_version: u32,
    #[serde(default)]
    about: serde_json::Value,
    #[serde(default)]
    sha256: String,
}

impl Snapshot {
    /// Stores `bytes`.
    pub fn put_bytes(&mut self, name: &str, bytes: Vec<u8>) {
        self.entries
            .insert(name.to_owned(), Entry { dtype: DType::U8, shape: vec![bytes.len()], bytes });
    }

    /// What [`Self::put_bytes`] stored.
    pub fn bytes(&self, name: &str) -> Result<&[u8], Fault> {
        Ok(&self.entry(name)?.bytes)
    }

    /// Stores `value` as JSON. Panics if it has no such form.
    pub fn put_data(&mut self, name: &str, value: &impl Serialize) {
        self.put_bytes(name, serde_json::to_vec(value).expect("put_data: the value is plain data"));
    }

    /// What [`Self::put_data`] stored.
    pub fn data<T: DeserializeOwned>(&self, name: &str) -> Result<T, Fault> {
        Ok(serde_json::from_slice(self.bytes(name)?)
            .map_err(|error| format!("in its `{name}`, {error}"))?)
    }

    /// Writes a checkpoint, which replaces `path` only once it is complete and on the disk.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.check_parts_beside(path.as_ref())?;
        self.write(path.as_ref(), CHECKPOINT)
    }

    /// Reads what [`Self::save`] wrote. The parts that it names are read only as they are restored.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        let folder = path.as_ref().parent().map(Path::to_owned);
        Ok(Self { folder, ..Self::read(path.as_ref(), CHECKPOINT)? })
    }

    fn entry(&self, name: &str) -> Result<&Entry, Fault> {
        Ok(self.entries.get(name).ok_or_else(|| format!("it has no `{name}`"))?)
    }

    pub(crate) fn shape(&self, name: &str) -> Option<&[usize]> {
        self.entries.get(name).map(|entry| &entry.shape[..])
    }

    /// How many values its arrays have in all.
    pub(crate) fn elements(&self) -> usize {
        self.entries.values().map(|entry| entry.bytes.len() / entry.dtype.size()).sum()
    }

    /// Adds the list of the learnt entries. They must all be there.
    pub(crate) fn list_learnt(&mut self) {
        self.put_data(LEARNT, &self.learnt.clone());
    }

    /// Replaces the learnt entries by the entries that `other` lists as learnt.
    pub(crate) fn adopt(&mut self, other: &Self) -> Result<(), Fault> {
        let theirs: BTreeSet<String> = other.data(LEARNT)?;
        if let Some(extra) = theirs.iter().find(|name| !self.entries.contains_key(*name)) {
            return Err(format!("it has a `{extra}`, for which this run has no place").into());
        }
        for (name, own) in self.entries.iter_mut().filter(|(name, _)| self.learnt.contains(*name)) {
            let mut entry = other.entry(name)?.clone();
            // Running statistics are narrower for array environments.
            if [entry.dtype, own.dtype].iter().all(|it| matches!(it, DType::F32 | DType::F64)) {
                let convert = || {
                    Array::from_bytes(&entry.bytes, &entry.shape[..], entry.dtype).astype(own.dtype)
                };
                entry.bytes = with_default_device(Device::default(), convert).as_bytes().into();
                entry.dtype = own.dtype;
            }
            entry.check(name, own.dtype, &own.shape)?;
            *own = entry;
        }
        Ok(())
    }

    fn checksum(&self) -> String {
        let mut hasher = Sha256::new_with_prefix(self.about.to_string());
        for (name, Entry { dtype, shape, bytes }) in &self.entries {
            hasher.update(format!("\n{name} {dtype} {shape:?}\n"));
            hasher.update(bytes);
        }
        format!("{:x}", hasher.finalize())
    }

    pub(crate) fn write(
        &self,
        path: &Path,
        Format(format, format_version): Format,
    ) -> Result<(), FileError> {
        let header = Header {
            format: format.into(),
            format_version,
            about: self.about.clone(),
            sha256: self.checksum(),
        };
        let written = keyfold_backend::write_atomically(path, |file| {
            let metadata =
                HashMap::from([(METADATA_KEY.to_owned(), serde_json::to_string(&header)?)]);
            file.write_all(
                &safetensors::serialize(&self.entries, Some(metadata)).map_err(io::Error::other)?,
            )
        });
        written.map_err(|cause| FileError::new(path, cause))
    }

    pub(crate) fn read(path: &Path, format: Format) -> Result<Self, FileError> {
        let read = || Self::parse(&std::fs::read(path)?, format);
        read().map_err(|cause| FileError::new(path, cause))
    }

    fn parse(bytes: &[u8], Format(format, version): Format) -> Result<Self, Fault> {
        if bytes.starts_with(b"PK\x03\x04") {
            return Err(format!(
                "it is a zip archive, and not a keyfold {format}. If it is a model of \
                 Stable-Baselines3, load it there, and convert it in Python with \
                 `keyfold.Policy.from_sb3(model).save(\"policy.safetensors\")`"
            )
            .into());
        }
        let damaged = |error| {
            format!("it is cut off or damaged: it is not a complete safetensors file ({error})")
        };
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let header = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
        let header = header.and_then(|text| serde_json::from_str::<Header>(text).ok());
        let Header { format_version, about, sha256, .. } = header
            .filter(|header| header.format == format)
            .ok_or_else(|| format!("it is not a keyfold {format}, or is damaged"))?;
        if !(1..=version).contains(&format_version) {
            return Err(format!(
                "its format is version {format_version}, and this keyfold reads up to {version}; \
                 upgrade keyfold"
            )
            .into());
        }
        let mut snapshot = Self { about, ..Self::default() };
        for (name, tensor) in SafeTensors::deserialize(bytes).map_err(damaged)?.iter() {
            let known = DTYPES.iter().find(|pair| pair.1 == tensor.dtype());
            let dtype = known.ok_or_else(|| format!("its `{name}` is of an unknown type"))?.0;
            let entry =
                Entry { dtype, shape: tensor.shape().to_vec(), bytes: tensor.data().to_vec() };
            snapshot.entries.insert(name.to_owned(), entry);
        }
        match snapshot.checksum() == sha256 {
            true if (format, format_version) == (CHECKPOINT.0, 1) => Ok(snapshot.migrated()),
            true => Ok(snapshot),
            false => Err("it is damaged: its checksum does not match".into()),
        }
    }
}
