use std::io;
use std::path::PathBuf;

use crate::SettingError;

/// Why a buffer refused a call. The buffer is then as it was before.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// A setting cannot work.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// The system would not provide the memory.
    #[error(
        "room for {count} records of {record_bytes} bytes is more memory than there is; ask for \
         fewer"
    )]
    #[non_exhaustive]
    OutOfMemory {
        /// The capacity or batch size asked for.
        count: usize,
        /// The size of one record.
        record_bytes: usize,
    },
    /// What was passed does not fit the buffer's records.
    #[error("{0}")]
    Mismatch(String),
    /// There is too little to draw from.
    #[error(
        "the sample needs at least {needed} of the buffer's steps to be ready, but {available} of \
         {stored} are; add more first, or ask `can_sample`"
    )]
    #[non_exhaustive]
    TooFew {
        /// 1, or the batch size if there is no replacement.
        needed: usize,
        /// The complete windows whose priority is not 0.
        available: usize,
        /// The steps in the buffer.
        stored: usize,
    },
    /// A priority is NaN, infinite or negative.
    #[error(
        "priority {position} is {value}, but must be finite and at least 0; use the error's \
         magnitude"
    )]
    #[non_exhaustive]
    Priority {
        /// Its position in the call.
        position: usize,
        /// Its value.
        value: f32,
    },
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong. For a fault in the contents, its kind is `InvalidData`.
        cause: io::Error,
    },
}
