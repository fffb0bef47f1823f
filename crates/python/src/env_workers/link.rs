//! Messages between a process and one of its workers, through shared memory.
//!
//! The two sides take turns, so one mailbox serves both. A step takes less time than waking a
//! process, so the receiver first watches the mailbox, and only then sleeps on a socket.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// How long a receiver watches the mailbox. It yields meanwhile, so that it never keeps a core from
/// a process with work to do.
const PATIENCE: Duration = Duration::from_millis(1);
/// How often a sleeping receiver checks that the other side is alive. The socket alone cannot tell,
/// since a process that an environment has forked keeps it open.
const CHECK_EVERY: Duration = Duration::from_millis(200);

/// A longer message, such as a checkpoint's, goes through the socket.
const CAPACITY: usize = 1 << 20;
const CONTENTS_AT: usize = 64;

const EMPTY: u8 = 0;
const FULL: u8 = 1;
const ASLEEP: u8 = 2;

#[repr(C)]
struct Header {
    /// The state of each side's receiver.
    states: [AtomicU8; 2],
    /// Whether there are more processes than cores, so that receivers sleep at once.
    is_crowded: AtomicBool,
    len: AtomicUsize,
}

#[derive(Clone, Copy)]
pub enum Side {
    Parent,
    Worker,
}

pub struct Link {
    memory: MmapRaw,
    socket: UnixStream,
    side: Side,
    /// The bytes of the latest message, whose memory is used again.
    bytes: Vec<u8>,
}

/// A file for the two sides to map. It can be deleted once both have opened it.
pub fn new_mailbox() -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("keyfold-")?;
    // A sparse file would turn a full disk into a crash.
    file.write_all(&vec![0; CONTENTS_AT + CAPACITY])?;
    Ok(file)
}

impl Link {
    /// One side of the link through `mailbox`, which [`new_mailbox`] has made.
    pub fn new(mailbox: &File, socket: UnixStream, side: Side) -> io::Result<Self> {
        let memory = MmapRaw::map_raw(mailbox)?;
        assert_eq!(memory.len(), CONTENTS_AT + CAPACITY);
        socket.set_read_timeout(Some(CHECK_EVERY))?;
        Ok(Self { memory, socket, side, bytes: Vec::new() })
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping starts on a page, and holds only zeros and what these atomics have stored.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    /// Tells both sides whether there are more processes than cores.
    pub fn set_crowded(&self, is_crowded: bool) {
        self.header().is_crowded.store(is_crowded, Relaxed);
    }

    /// Sends a message. It must be this side's turn.
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.bytes.clear();
        bincode::serde::encode_into_std_write(message, &mut self.bytes, bincode::config::legacy())
            .map_err(io::Error::other)?;
        let len = self.bytes.len();
        if len <= CAPACITY {
            // SAFETY: the message fits, and the other side reads it only once it is marked full.
            unsafe {
                self.memory.as_mut_ptr().add(CONTENTS_AT).copy_from(self.bytes.as_ptr(), len)
            };
        }
        self.header().len.store(len, Relaxed);
        if self.header().states[1 - self.side as usize].swap(FULL, AcqRel) == ASLEEP {
            self.socket.write_all(&[0])?;
        }
        if len > CAPACITY { self.socket.write_all(&self.bytes) } else { Ok(()) }
    }

    /// Waits for the next message, for as long as the caller `keeps_waiting`.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        mut keeps_waiting: impl FnMut() -> bool,
    ) -> io::Result<T> {
        let state = &self.header().states[self.side as usize];
        let start = Instant::now();
        let patience =
            if self.header().is_crowded.load(Relaxed) { Duration::ZERO } else { PATIENCE };
        while state.load(Acquire) != FULL && start.elapsed() < patience {
            std::thread::yield_now();
        }
        if state.compare_exchange(EMPTY, ASLEEP, AcqRel, Acquire).is_ok() {
            read_all(&self.socket, &mut [0], &mut keeps_waiting)?;
        }
        // After a failed wait the state is still asleep, and the mailbox holds an old message.
        if state.compare_exchange(FULL, EMPTY, AcqRel, Acquire).is_err() {
            return Err(ErrorKind::NotConnected.into());
        }
        let len = self.header().len.load(Relaxed);
        self.bytes.resize(len, 0);
        if len <= CAPACITY {
            // SAFETY: the other side does not write again until this side has sent a message.
            unsafe {
                self.bytes.as_mut_ptr().copy_from(self.memory.as_ptr().add(CONTENTS_AT), len)
            };
        } else {
            read_all(&self.socket, &mut self.bytes, &mut keeps_waiting)?;
        }
        let decoded = bincode::serde::decode_from_slice(&self.bytes, bincode::config::legacy());
        decoded.map(|(message, _)| message).map_err(io::Error::other)
    }

    /// Makes the other side's next `receive` fail.
    pub fn hang_up(&self) {
        _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}

fn read_all(
    mut socket: &UnixStream,
    mut bytes: &mut [u8],
    keeps_waiting: &mut impl FnMut() -> bool,
) -> io::Result<()> {
    let is_pause =
        |error: &io::Error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted);
    while !bytes.is_empty() {
        match socket.read(bytes) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => bytes = &mut bytes[len..],
            Err(error) if is_pause(&error) && keeps_waiting() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
