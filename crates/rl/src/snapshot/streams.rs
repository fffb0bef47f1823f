//! Bytes that grow at one end and expire at the other, such as a buffer's steps or a log.
//!
//! Each byte is written once, to [parts](super::parts) beside the checkpoints, and a checkpoint
//! lists the parts that it needs. `docs/formats.md` describes the format.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::Snapshot;
use super::parts::{Part, Writer};
use crate::{Fault, FileError};

/// The name of an entry that is an [`PartList`] ends in this.
const INDEX: &str = ".$streams";
/// Fewer bytes are not worth a file of their own.
const LEAST_STREAMED: u64 = 1 << 14;
/// A part is full once it has this share of the kept bytes. That bounds both the number of parts
/// and their expired bytes.
const PARTS: u64 = 8;
const SHORTEST_PART: u64 = 1 << 20;

/// What is kept of a stream. No byte at a position ever changes.
#[derive(Debug)]
pub struct Stream<'a> {
    /// The position of the first byte.
    pub start: u64,
    /// All kept bytes, in order.
    pub pieces: Vec<&'a [u8]>,
}

impl Stream<'_> {
    pub(crate) fn range(&self) -> Range<u64> {
        let len: usize = self.pieces.iter().map(|piece| piece.len()).sum();
        self.start..self.start.saturating_add(len as u64)
    }

    /// Its bytes at these positions.
    pub(super) fn within(&self, range: Range<u64>) -> impl Iterator<Item = &[u8]> {
        let mut start = self.start;
        self.pieces.iter().map(move |piece| {
            let [from, to] =
                [range.start, range.end].map(|at| at.saturating_sub(start).min(piece.len() as u64));
            start += piece.len() as u64;
            &piece[from as usize..to as usize]
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct PartList {
    /// The positions of each stream that are kept.
    kept: Vec<Range<u64>>,
    parts: Vec<Part>,
}

/// Which bytes of its owner's streams are on the disk, and in which folder. A clone of the owner
/// changes independently, so a clone of this starts empty.
#[derive(Debug, Default)]
pub struct WrittenParts(Mutex<Option<(PathBuf, PartList)>>);

impl Clone for WrittenParts {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartList {
    /// Writes the bytes of `streams` that the parts lack, and forgets the parts that have expired.
    fn update(&mut self, folder: &Path, streams: &[Stream]) -> Result<(), FileError> {
        self.kept = streams.iter().map(Stream::range).collect();
        let Self { kept, parts } = self;
        parts.retain(|part| {
            part.ranges
                .iter()
                .zip(&*kept)
                .any(|(own, kept)| !own.is_empty() && own.end > kept.start)
        });
        let total: u64 = kept.iter().map(|range| range.end - range.start).sum();
        let lacking = |(at, kept): (usize, &Range<u64>)| {
            parts.iter().map(|part| part.ranges[at].end).fold(kept.start, u64::max)..kept.end
        };
        let lacking: Vec<Range<u64>> = kept.iter().enumerate().map(lacking).collect();
        let mut writer =
            Writer::new(folder, parts, streams.len(), SHORTEST_PART.max(total / PARTS));
        for (at, (stream, range)) in streams.iter().zip(lacking).enumerate() {
            writer.append(at, stream, range)?;
        }
        writer.close()
    }
}

#[doc(hidden)]
impl Snapshot {
    pub(crate) fn streaming_to(folder: &Path) -> Self {
        Self { folder: Some(folder.to_owned()), ..Self::default() }
    }

    /// Writes what is new in `streams` since they were last `written`. Returns false if the caller
    /// must store the bytes itself. A failed write is reported when the snapshot is saved.
    pub fn stream(&mut self, name: &str, written: &WrittenParts, streams: &[Stream]) -> bool {
        let total: u64 = streams.iter().map(Stream::range).map(|it| it.end - it.start).sum();
        let Some(folder) = self.folder.clone().filter(|_| total >= LEAST_STREAMED) else {
            return false;
        };
        let mut written = written.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut index = written
            .take()
            .filter(|(own, index)| *own == folder && index.kept.len() == streams.len())
            .unwrap_or_default()
            .1;
        match index.update(&folder, streams) {
            Ok(()) => {
                self.put_data(&format!("{name}{INDEX}"), &index);
                *written = Some((folder, index));
            }
            Err(FileError { path, cause }) => self.failure = Some((path, cause.to_string())),
        }
        true
    }

    /// The kept positions of the streams under `name`, if there are any streams of that name.
    pub fn streams(&self, name: &str) -> Result<Option<Vec<Range<u64>>>, Fault> {
        self.check_written()?;
        let name = format!("{name}{INDEX}");
        self.entries.contains_key(&name).then(|| Ok(self.data::<PartList>(&name)?.kept)).transpose()
    }

    /// Hands `take` each stream's index, a position and the bytes from there, in their order.
    pub fn read_streams(
        &self,
        name: &str,
        mut take: impl FnMut(usize, u64, &[u8]),
    ) -> Result<WrittenParts, Fault> {
        let index = self.data::<PartList>(&format!("{name}{INDEX}"))?;
        let folder = self.folder();
        let mut wanted = index.kept.clone();
        for part in &index.parts {
            part.read(folder, &mut wanted, &mut take)?;
        }
        match wanted.iter().all(|range| range.start == range.end) {
            true => Ok(WrittenParts(Some((folder.to_owned(), index)).into())),
            false => Err(format!("its parts do not have all of its `{name}`").into()),
        }
    }

    /// Reads all of the snapshot's parts, to check that they are intact.
    pub fn verify(&self) -> Result<(), Fault> {
        self.streamed().try_for_each(|name| self.read_streams(name, |_, _, _| {}).map(drop))
    }

    /// The numbers of the parts that it needs.
    pub fn part_numbers(&self) -> Result<BTreeSet<u64>, Fault> {
        Ok(self.parts()?.iter().map(|part| part.number).collect())
    }

    pub(super) fn check_parts_beside(&self, path: &Path) -> Result<(), FileError> {
        self.check_written()?;
        let parts = self.parts().map_err(|cause| FileError::new(path, cause))?;
        match parts.iter().all(|part| part.path(path.parent().unwrap_or(path)).exists()) {
            true => Ok(()),
            false => Err(FileError::new(
                path,
                format!("it must be beside its parts, in {}", self.folder().display()),
            )),
        }
    }

    fn check_written(&self) -> Result<(), FileError> {
        self.failure.clone().map_or(Ok(()), |(path, cause)| Err(FileError::new(path, cause)))
    }

    fn folder(&self) -> &Path {
        self.folder.as_deref().unwrap_or(Path::new(""))
    }

    fn streamed(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().filter_map(|name| name.strip_suffix(INDEX))
    }

    fn parts(&self) -> Result<Vec<Part>, Fault> {
        let of = |name| Ok(self.data::<PartList>(&format!("{name}{INDEX}"))?.parts);
        Ok(self.streamed().map(of).collect::<Result<Vec<_>, Fault>>()?.concat())
    }
}
