//! Keeping other processes from training a run.

use std::fs::{self, File, TryLockError};

use keyfold_backend::DRAFT;

use super::{Run, RunError, read_error, write_error};

/// The lock on a run's folder. The system releases it when the process ends, however that happens.
pub(super) struct Lock {
    file: Option<File>,
    /// The address of a mapping of the file, which holds the lock once the file is closed.
    #[cfg(target_os = "linux")]
    mapping: Option<*mut libc::c_void>,
}

impl Run {
    pub(super) fn lock(&self) -> Result<Lock, RunError> {
        let path = self.path.join(".lock");
        let file = File::options().read(true).append(true).create(true).open(&path);
        let file = file.map_err(write_error(&path))?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => RunError::Locked(self.path.clone()),
            TryLockError::Error(cause) => write_error(&path)(cause),
        })?;
        // A kill can leave the draft of a file behind.
        for entry in fs::read_dir(&self.path).map_err(read_error(&self.path))?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT.as_bytes()) {
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(Lock {
            file: Some(file),
            #[cfg(target_os = "linux")]
            mapping: None,
        })
    }
}

impl Lock {
    /// Whether [`Self::close_file`] works on this system.
    pub const OUTLIVES_FILE: bool = cfg!(target_os = "linux");

    /// Keeps the lock but frees its descriptor, since a stack may have more runs than a process may
    /// have open files. Linux keeps a lock until the file's last mapping is gone too.
    #[allow(unsafe_code)]
    pub fn close_file(&mut self) {
        #[cfg(target_os = "linux")]
        if let Some(descriptor) = self.file.as_ref().map(std::os::fd::AsRawFd::as_raw_fd) {
            let anywhere = std::ptr::null_mut();
            // SAFETY: the system chooses the address, and the mapping is never read or written.
            let mapping = unsafe {
                libc::mmap(anywhere, 1, libc::PROT_NONE, libc::MAP_PRIVATE, descriptor, 0)
            };
            if mapping != libc::MAP_FAILED {
                // SAFETY: this only keeps the new mapping, and so the lock, out of child processes.
                unsafe { libc::madvise(mapping, 1, libc::MADV_DONTFORK) };
                self.mapping = Some(mapping);
                self.file = None;
            }
        }
    }
}

impl Drop for Lock {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        // Closing the file is not enough, because a forked process holds a copy of its descriptor.
        if let Some(file) = &self.file {
            _ = file.unlock();
        }
        #[cfg(target_os = "linux")]
        if let Some(mapping) = self.mapping {
            // SAFETY: `close_file` made this mapping, and nothing refers to it.
            unsafe { libc::munmap(mapping, 1) };
        }
    }
}
