//! A buffer's file. `docs/formats.md` describes the format.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use keyfold_array::Tree;
use keyfold_backend::write_atomically;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::storage::Successors;
use super::{ReplayBuffer, ReplayConfig, ReplayError};

const MAGIC: &str = "keyfold replay buffer ";
/// Version 1 has no frames, and versions 1 and 2 have no sequences, and no `gamma` without
/// `n_step`.
const FORMAT_VERSION: u32 = 3;
const CHECKSUM_BYTES: u64 = 32;
const LONGEST_HEADER: u64 = 1 << 26;

#[derive(Serialize, Deserialize)]
struct Header {
    config: ReplayConfig,
    record: String,
    top_mass: f32,
    /// Each ring that has abandoned episodes, with its [breaks](super::storage::Ring::breaks).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    breaks: Vec<(usize, Vec<u64>)>,
}

/// Whether a file has the bulk of the steps: rows, frames, and all successors except the newest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bulk {
    Inside,
    Elsewhere,
}

pub(super) fn invalid<T>(problem: impl Into<String>) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidData, problem.into()))
}

impl<R: Tree> ReplayBuffer<R> {
    /// Writes the settings, steps and priorities to a file, which replaces `path` only once it is
    /// complete.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("buffer");
    /// let example = Array::zeros([2]);
    /// let mut buffer = ReplayConfig::new(100).build(&example)?;
    /// buffer.add_batch(&random::normal(Key::new(0), [50, 2]))?;
    /// buffer.save(&path)?;
    /// let loaded = ReplayBuffer::load(&path, &example)?;
    /// assert_eq!(loaded.sample(Key::new(1), 8)?, buffer.sample(Key::new(1), 8)?);
    /// # Ok::<(), ReplayError>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), ReplayError> {
        let path = path.as_ref();
        write_atomically(path, |file| self.write(file, Bulk::Inside))
            .map_err(|cause| ReplayError::File { path: path.into(), cause })
    }

    /// Reads what [`Self::save`] wrote, for records like `example`.
    pub fn load(path: impl AsRef<Path>, example: &R) -> Result<Self, ReplayError> {
        let path = path.as_ref();
        let read = || Self::read_from(BufReader::new(File::open(path)?), example, Bulk::Inside);
        read().map_err(|cause| ReplayError::File { path: path.into(), cause })
    }

    pub(super) fn write(&self, file: &mut impl Write, bulk: Bulk) -> io::Result<()> {
        let mut checksum = Sha256::new();
        let mut put = |bytes: &[u8]| {
            checksum.update(bytes);
            file.write_all(bytes)
        };
        let storage = &self.storage;
        let breaks = storage.rings.iter().map(|ring| ring.breaks.clone()).enumerate();
        let header = Header {
            breaks: breaks.filter(|(_, steps)| !steps.is_empty()).collect(),
            config: self.config.clone(),
            record: storage.layout.describe(),
            top_mass: self.top_mass,
        };
        put(format!("{MAGIC}{FORMAT_VERSION}\n{}\n", serde_json::to_string(&header)?).as_bytes())?;
        for (index, ring) in storage.rings.iter().enumerate() {
            let first = index * storage.ring_len;
            let stored = storage.stored(index);
            let size = storage.layout.row_bytes;
            put(cast_slice(&[ring.written, ring.running, ring.successors.steps.len() as u64]))?;
            let Successors { steps, bytes, .. } = &ring.successors;
            let newest = bytes.len().saturating_sub(storage.layout.successor_bytes);
            if bulk == Bulk::Inside {
                put(&storage.rows[first * size..][..stored * size])?;
            }
            put(cast_slice(steps))?;
            put(&bytes[if bulk == Bulk::Inside { 0 } else { newest }..])?;
            if let Some(tree) = &self.tree {
                put(cast_slice(&tree.masses()[first..][..stored]))?;
            }
            for reel in ring.reels.iter().filter(|_| bulk == Bulk::Inside) {
                put(cast_slice(&[reel.first, reel.frames.len() as u64]))?;
                reel.frames.iter().try_for_each(|frame| put(frame))?;
            }
        }
        file.write_all(&checksum.finalize())
    }

    pub(super) fn read_from(
        mut file: impl BufRead + Seek,
        example: &R,
        bulk: Bulk,
    ) -> io::Result<Self> {
        let mut contents = verified(&mut file)?;
        let header: Header = serde_json::from_slice(&line(&mut contents)?)?;
        let mut buffer = Self::new(header.config, example).map_err(io::Error::other)?;
        let record = buffer.storage.layout.describe();
        if header.record != record {
            return invalid(format!(
                "its records are {}, but the example is {record}",
                header.record
            ));
        }
        buffer.top_mass = header.top_mass;
        for ring in 0..buffer.storage.rings.len() {
            buffer.read_ring(ring, &mut contents, bulk)?;
        }
        for (ring, steps) in header.breaks {
            match buffer.storage.rings.get_mut(ring) {
                Some(ring) if steps.is_sorted() => ring.breaks = steps,
                _ => return invalid(INCONSISTENT),
            }
        }
        if contents.limit() > 0 || !(1.0..f32::INFINITY).contains(&header.top_mass) {
            return invalid(INCONSISTENT);
        }
        if bulk == Bulk::Inside {
            buffer.check_frames()?;
        }
        Ok(buffer)
    }

    fn read_ring(
        &mut self,
        index: usize,
        contents: &mut io::Take<impl Read>,
        bulk: Bulk,
    ) -> io::Result<()> {
        let storage = &mut self.storage;
        let counts = values::<u64>(contents, 3)?;
        let written = counts[0];
        let running = counts[1];
        let successors = counts[2];
        if written >= 1 << 62 || running > written {
            return invalid(INCONSISTENT);
        }
        let ring = &mut storage.rings[index];
        ring.written = written;
        ring.running = running;
        ring.cursor = (written % storage.ring_len as u64) as usize;

        let first = index * storage.ring_len;
        let stored = storage.stored(index);
        let size = storage.layout.row_bytes;
        if bulk == Bulk::Inside {
            contents.read_exact(&mut storage.rows[first * size..][..stored * size])?;
        }
        let kept = &mut storage.rings[index].successors;
        kept.steps = values(contents, successors)?;
        let inside = if bulk == Bulk::Inside { successors } else { successors.min(1) };
        kept.bytes =
            values(contents, inside.saturating_mul(storage.layout.successor_bytes as u64))?;
        if !kept.steps.iter().chain([&written]).is_sorted_by(|earlier, later| earlier < later) {
            return invalid(INCONSISTENT);
        }
        if let Some(tree) = &mut self.tree {
            for (slot, mass) in (first..).zip(values::<f32>(contents, stored as u64)?) {
                if !(0.0..f32::INFINITY).contains(&mass) {
                    return invalid(INCONSISTENT);
                }
                tree.set(slot, (mass.to_bits() != 0).then_some(mass));
            }
        }
        for reel in storage.rings[index].reels.iter_mut().filter(|_| bulk == Bulk::Inside) {
            let numbers = values::<u64>(contents, 2)?;
            reel.first = numbers[0].min(1 << 62);
            for _ in 0..numbers[1] {
                reel.frames.push_back(values(contents, reel.stacking.frame_bytes as u64)?.into());
            }
        }
        Ok(())
    }

    /// Refuses a row that refers to a frame which is missing, or which would be dropped before the
    /// row.
    pub(super) fn check_frames(&self) -> io::Result<()> {
        let storage = &self.storage;
        for (index, ring) in storage.rings.iter().enumerate() {
            let steps = ring.written - storage.stored(index) as u64..ring.written;
            for (at, reel) in ring.reels.iter().enumerate() {
                let mut kept = reel.numbers();
                for place in steps.clone().filter_map(|step| storage.find(index, step)) {
                    let own =
                        storage.layout.columns.iter().filter(|column| column.reel == Some(at));
                    let numbers = own.flat_map(|column| storage.numbers(column, at, place));
                    let numbers = numbers.map(|&number| u64::from_le_bytes(number));
                    if !numbers.clone().all(|number| kept.contains(&number)) {
                        return invalid(INCONSISTENT);
                    }
                    kept.start = kept.start.max(reel.oldest_after(numbers.min().unwrap_or(0)));
                }
            }
        }
        Ok(())
    }
}

pub(super) const INCONSISTENT: &str = "its parts do not agree with each other";

/// What follows the first line, once the version and the checksum have been found good.
fn verified<F: BufRead + Seek>(file: &mut F) -> io::Result<io::Take<&mut F>> {
    let size = file.seek(io::SeekFrom::End(0))?;
    file.rewind()?;
    let first = line(file)?;
    let Some(version) = first.strip_prefix(MAGIC.as_bytes()).map(String::from_utf8_lossy) else {
        return invalid("it is not a keyfold replay buffer");
    };
    if !(1..=FORMAT_VERSION).any(|known| version.trim() == known.to_string()) {
        return invalid(format!(
            "its format is version {:.10}, and this keyfold reads up to {FORMAT_VERSION}; upgrade \
             keyfold",
            version.trim()
        ));
    }
    let len = size.saturating_sub(CHECKSUM_BYTES + first.len() as u64);
    let mut checksum = Sha256::new_with_prefix(&first);
    let mut stated = Vec::new();
    io::copy(&mut file.take(len), &mut checksum)?;
    file.take(CHECKSUM_BYTES).read_to_end(&mut stated)?;
    if stated != checksum.finalize()[..] {
        return invalid("it is cut off or damaged: its checksum does not match");
    }
    file.seek(io::SeekFrom::Start(first.len() as u64))?;
    Ok(file.take(len))
}

fn line(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(LONGEST_HEADER).read_until(b'\n', &mut line)?;
    Ok(line)
}

/// Reads `count` values, and allocates no more than the file holds.
fn values<T: Pod>(contents: &mut io::Take<impl Read>, count: u64) -> io::Result<Vec<T>> {
    if count > contents.limit() / size_of::<T>() as u64 {
        return invalid(INCONSISTENT);
    }
    let mut values = vec![T::zeroed(); count as usize];
    contents.read_exact(cast_slice_mut(&mut values))?;
    Ok(values)
}
