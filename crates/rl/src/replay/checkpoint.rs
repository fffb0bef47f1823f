//! A buffer in a checkpoint. It is stored as its file, but the steps of a large buffer go to
//! streams.
//!
//! Each ring has a stream of its rows, a stream of all successors except the newest, and a stream
//! for each reel of frames.

use std::io;

use keyfold_array::Tree;

use super::ReplayBuffer;
use super::file::{Bulk, INCONSISTENT};
use super::storage::{Ring, Storage};
use crate::{Fault, Saved, Snapshot, Stream};

impl<R: Tree> Saved for ReplayBuffer<R> {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        let is_streamed = snapshot.stream(name, &self.written, &self.storage.streams());
        let mut bytes = Vec::new();
        self.write(&mut bytes, if is_streamed { Bulk::Elsewhere } else { Bulk::Inside })
            .expect("writing to memory does not fail");
        snapshot.put_bytes(name, bytes);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        let file = io::Cursor::new(snapshot.bytes(name)?);
        let Some(ranges) = snapshot.streams(name)? else {
            *self = Self::read_from(file, &self.example, Bulk::Inside)?;
            return Ok(());
        };
        let mut buffer = Self::read_from(file, &self.example, Bulk::Elsewhere)?;
        let storage = &mut buffer.storage;
        let each = 2 + storage.layout.stackings.len();
        let size = storage.layout.successor_bytes as u64;
        if ranges.len() != each * storage.rings.len() {
            return Err(INCONSISTENT.into());
        }
        let mut newest = Vec::new();
        for (ring, ranges) in storage.rings.iter_mut().zip(ranges.chunks(each)) {
            newest.push(std::mem::take(&mut ring.successors.bytes));
            ring.successors.dropped = ranges[1].start.checked_div(size).unwrap_or(0);
            for (reel, range) in ring.reels.iter_mut().zip(&ranges[2..]) {
                reel.first = range.start / reel.stacking.frame_bytes as u64;
            }
        }
        let take = |stream: usize, at: u64, bytes: &[u8]| {
            storage.take(stream / each, stream % each, at, bytes)
        };
        buffer.written = snapshot.read_streams(name, take)?;
        for (ring, newest) in storage.rings.iter_mut().zip(newest) {
            ring.successors.bytes.extend(newest);
        }
        let is_intact = |ring: &Ring| {
            ring.successors.bytes.len() as u64 == ring.successors.steps.len() as u64 * size
        };
        if !storage.rings.iter().all(is_intact)
            || !storage.streams().iter().map(Stream::range).eq(ranges)
        {
            return Err(INCONSISTENT.into());
        }
        buffer.check_frames()?;
        *self = buffer;
        Ok(())
    }
}

impl Storage {
    fn streams(&self) -> Vec<Stream<'_>> {
        let size = self.layout.row_bytes;
        let mut streams = Vec::new();
        for (index, ring) in self.rings.iter().enumerate() {
            let rows = &self.rows[index * self.ring_len * size..][..self.stored(index) * size];
            let (newer, older) = rows.split_at(ring.cursor * size);
            let first = ring.written - self.stored(index) as u64;
            streams.push(Stream {
                start: first.saturating_mul(size as u64),
                pieces: vec![older, newer],
            });

            let size = self.layout.successor_bytes;
            let bytes = &ring.successors.bytes;
            let settled = &bytes[..bytes.len().saturating_sub(size)];
            streams.push(Stream {
                start: ring.successors.dropped * size as u64,
                pieces: vec![settled],
            });
            streams.extend(ring.reels.iter().map(|reel| Stream {
                start: reel.first.saturating_mul(reel.stacking.frame_bytes as u64),
                pieces: reel.frames.iter().map(|frame| &**frame).collect(),
            }));
        }
        streams
    }

    /// Takes in the next `bytes` of one of a ring's streams, which start `at` this position.
    fn take(&mut self, ring: usize, stream: usize, mut at: u64, mut bytes: &[u8]) {
        let ring_bytes = self.ring_len * self.layout.row_bytes;
        while !bytes.is_empty() {
            let room = match stream {
                0 => {
                    &mut self.rows[ring * ring_bytes..][..ring_bytes]
                        [(at % ring_bytes as u64) as usize..]
                }
                1 => return self.rings[ring].successors.bytes.extend_from_slice(bytes),
                _ => {
                    let reel = &mut self.rings[ring].reels[stream - 2];
                    let offset = (at % reel.stacking.frame_bytes as u64) as usize;
                    if offset == 0 || reel.frames.is_empty() {
                        reel.frames.push_back(vec![0; reel.stacking.frame_bytes].into());
                    }
                    &mut reel.frames.back_mut().expect("there is one")[offset..]
                }
            };
            let (now, later) = bytes.split_at(room.len().min(bytes.len()));
            room[..now.len()].copy_from_slice(now);
            at += now.len() as u64;
            bytes = later;
        }
    }
}
