//! Parts are the files that streams are written to. A part only grows, so no write harms a
//! checkpoint.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crc32c::crc32c_append;
use serde::{Deserialize, Serialize};

use super::Stream;
use crate::{Fault, FileError};

const BLOCK: usize = 1 << 18;
const DAMAGED: &str = "it is cut off or damaged";

/// The valid start of a part's file. Each record in it is a stream's index, a position, a length
/// and then the bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Part {
    pub number: u64,
    len: u64,
    crc32c: u32,
    /// For each stream, the range from the first to the last position that the part has.
    pub ranges: Vec<Range<u64>>,
}

/// The number of the part at `path`, if `path` names a part.
pub fn part_number(path: &Path) -> Option<u64> {
    let name = path.file_name()?.to_str()?;
    name.strip_prefix("checkpoint-part-")?.strip_suffix(".bin")?.parse().ok()
}

impl Part {
    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("checkpoint-part-{}.bin", self.number))
    }

    /// Hands `take` the part's bytes from the start of each `wanted` range on, and shortens the
    /// ranges.
    pub fn read(
        &self,
        folder: &Path,
        wanted: &mut [Range<u64>],
        take: &mut impl FnMut(usize, u64, &[u8]),
    ) -> Result<(), Fault> {
        let mut read = || -> Result<(), Fault> {
            let mut file = BufReader::new(File::open(self.path(folder))?).take(self.len);
            let mut crc32c = 0;
            let mut block = vec![0; BLOCK];
            let mut fill = |file: &mut io::Take<_>, bytes: &mut [u8]| {
                Read::read_exact(file, bytes)
                    .map_err(|_| DAMAGED)
                    .map(|()| crc32c = crc32c_append(crc32c, bytes))
            };
            while file.limit() > 0 {
                let mut header = [0u64; 3];
                fill(&mut file, bytemuck::cast_slice_mut(&mut header))?;
                let [stream, start, len] = header;
                let end = start.checked_add(len).filter(|_| len <= file.limit()).ok_or(DAMAGED)?;
                let wanted = wanted.get_mut(stream as usize).ok_or(DAMAGED)?;
                for at in (start..end).step_by(BLOCK) {
                    let bytes = &mut block[..BLOCK.min((end - at) as usize)];
                    fill(&mut file, bytes)?;
                    let last = wanted.end.min(at + bytes.len() as u64);
                    if (at..last).contains(&wanted.start) {
                        let own = &bytes[(wanted.start - at) as usize..(last - at) as usize];
                        take(stream as usize, std::mem::replace(&mut wanted.start, last), own);
                    }
                }
            }
            let is_intact = crc32c == self.crc32c && self.ranges.len() == wanted.len();
            Ok(is_intact.then_some(()).ok_or(DAMAGED)?)
        };
        Ok(read()
            .map_err(|cause| format!("its part {}: {cause}", self.path(Path::new("")).display()))?)
    }
}

/// Appends to the last part, and starts a new part whenever the last has grown to a `limit`.
pub(super) struct Writer<'a> {
    folder: &'a Path,
    parts: &'a mut Vec<Part>,
    streams: usize,
    limit: u64,
    /// The file of the last part, once it has been opened.
    file: Option<BufWriter<File>>,
}

impl<'a> Writer<'a> {
    pub fn new(folder: &'a Path, parts: &'a mut Vec<Part>, streams: usize, limit: u64) -> Self {
        Self { folder, parts, streams, limit, file: None }
    }

    /// Writes a `range` of the stream with this `index`.
    pub fn append(
        &mut self,
        index: usize,
        stream: &Stream,
        mut range: Range<u64>,
    ) -> Result<(), FileError> {
        while !range.is_empty() {
            range.start = self
                .append_some(index, stream, range.clone())
                .map_err(|cause| self.blame(cause))?;
        }
        Ok(())
    }

    /// Flushes everything to the disk.
    pub fn close(mut self) -> Result<(), FileError> {
        self.sync().map_err(|cause| self.blame(cause))
    }

    /// Returns up to which position the part had room.
    fn append_some(&mut self, index: usize, stream: &Stream, range: Range<u64>) -> io::Result<u64> {
        self.open()?;
        let (Some(part), Some(file)) = (self.parts.last_mut(), &mut self.file) else {
            unreachable!("one has just been opened")
        };
        let start = range.start;
        let end = range.end.min(range.start + self.limit - part.len);
        let header = [index as u64, start, end - start];
        for bytes in [bytemuck::cast_slice(&header)].into_iter().chain(stream.within(start..end)) {
            file.write_all(bytes)?;
            part.len += bytes.len() as u64;
            part.crc32c = crc32c_append(part.crc32c, bytes);
        }
        let own = &mut part.ranges[index];
        *own = if own.is_empty() { start } else { own.start }..end;
        Ok(end)
    }

    fn open(&mut self) -> io::Result<()> {
        if let Some(part) = self.parts.last().filter(|part| part.len < self.limit) {
            if self.file.is_some() {
                return Ok(());
            }
            // Any bytes that a kill has left after the part's end stay there.
            let file = File::options().append(true).open(part.path(self.folder))?;
            if file.metadata()?.len() == part.len {
                self.file = Some(BufWriter::with_capacity(BLOCK, file));
                return Ok(());
            }
        }
        self.sync()?;
        let entries = fs::read_dir(Path::new(".").join(self.folder))?;
        let last = entries.filter_map(|entry| part_number(&entry.ok()?.path())).max();
        let number = last.map_or(0, |last| last.saturating_add(1));
        self.parts.push(Part { number, len: 0, crc32c: 0, ranges: vec![0..0; self.streams] });
        let file = File::create_new(self.parts[self.parts.len() - 1].path(self.folder))?;
        self.file = Some(BufWriter::with_capacity(BLOCK, file));
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.take().map_or(Ok(()), |file| keyfold_backend::sync_to_disk(&file.into_inner()?))
    }

    fn blame(&self, cause: io::Error) -> FileError {
        FileError::new(
            self.parts.last().map_or(self.folder.into(), |it| it.path(self.folder)),
            cause,
        )
    }
}
