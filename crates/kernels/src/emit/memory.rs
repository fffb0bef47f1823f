use std::ptr;

/// Code in pages of its own, which are never writable and executable at once.
pub(super) struct Executable {
    start: *mut u8,
    len: usize,
}

// SAFETY: nothing changes the pages until they are dropped.
unsafe impl Send for Executable {}
// SAFETY: threads only read and execute the pages.
unsafe impl Sync for Executable {}

impl Executable {
    /// `None` if there is no code, or the system refuses.
    pub fn new(code: &[u8]) -> Option<Self> {
        let len = Some(code.len()).filter(|&len| len > 0)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new and of that length, and only its own pages are changed.
        unsafe {
            let start =
                libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            let pages = (start != libc::MAP_FAILED).then(|| Self { start: start.cast(), len })?;
            ptr::copy_nonoverlapping(code.as_ptr(), pages.start, len);
            (libc::mprotect(start, len, libc::PROT_READ | libc::PROT_EXEC) == 0).then_some(pages)
        }
    }

    pub fn at(&self, offset: usize) -> *const u8 {
        self.start.wrapping_add(offset)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: this value owns the pages, and nothing can be running in them any more.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}
