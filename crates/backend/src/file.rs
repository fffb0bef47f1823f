use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The prefix of a file's name until the file is complete.
pub const DRAFT: &str = ".keyfold-draft-";
/// The most symbolic links that are followed to reach one file, as on Linux.
const MOST_LINKS: usize = 40;
/// How often a rename is tried again. The pauses double from a millisecond, to two seconds in all.
const RETRIES: u32 = 11;

/// Where `path` leads if it is a symbolic link, whether or not there is a file yet.
pub fn follow_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS).last().unwrap_or_default()
}

/// Whether `path` is another name for this process's standard output, as `/dev/stdout` is.
pub fn is_standard_output(path: &Path) -> bool {
    standard_output_at(path).is_some()
}

#[cfg(unix)]
fn standard_output_at(path: &Path) -> Option<File> {
    use std::os::fd::AsFd;
    use std::os::unix::fs::MetadataExt;

    // A file's own name means that file, even if the output has been redirected to it.
    if fs::symlink_metadata(path).ok()?.is_file() {
        return None;
    }
    let named = fs::metadata(path).ok()?;
    let output = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
    let open = output.metadata().ok()?;
    (named.dev() == open.dev() && named.ino() == open.ino()).then_some(output)
}

#[cfg(not(unix))]
fn standard_output_at(_: &Path) -> Option<File> {
    None
}

/// Calls `write` to fill a new file, which replaces `path` only once it is complete and on the
/// disk. If `path` is a symbolic link, its target is replaced. A pipe, a device or the standard
/// output is written to directly.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        writer.flush()
    };
    if let Some(output) = standard_output_at(path) {
        return fill(&output);
    }
    if fs::metadata(path).is_ok_and(|there| !there.is_file()) {
        return fill(&File::options().write(true).open(path)?);
    }
    let path = follow_links(path);
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    // `File` itself creates the draft, so that it has the permissions of any other new file.
    let mut draft =
        tempfile::Builder::new().prefix(DRAFT).make_in(folder, |path| File::create_new(path))?;
    fill(draft.as_file())?;
    sync_to_disk(draft.as_file())?;
    rename_with_retries(draft.path(), &path)?;
    draft.disable_cleanup(true);
    #[cfg(unix)]
    sync_to_disk(&File::open(folder)?)?;
    Ok(())
}

/// Like [`fs::rename`]. On Windows a rename fails while a reader or a virus scanner has either path
/// open, so there it is tried again for two seconds.
pub fn rename_with_retries(from: &Path, to: &Path) -> io::Result<()> {
    const ACCESS_DENIED: i32 = 5;
    const SHARING_VIOLATION: i32 = 32;
    let is_held = |error: &io::Error| {
        cfg!(windows) && matches!(error.raw_os_error(), Some(ACCESS_DENIED | SHARING_VIOLATION))
    };
    retry(|| fs::rename(from, to), is_held, std::thread::sleep)
}

fn retry(
    mut attempt: impl FnMut() -> io::Result<()>,
    is_temporary: impl Fn(&io::Error) -> bool,
    mut pause: impl FnMut(Duration),
) -> io::Result<()> {
    for failures in 0..RETRIES {
        match attempt() {
            Err(error) if is_temporary(&error) => pause(Duration::from_millis(1 << failures)),
            outcome => return outcome,
        }
    }
    attempt()
}

/// Waits until `file` is on the disk, as far as its file system can promise that.
///
/// On macOS [`File::sync_all`] is `F_FULLFSYNC`, which SMB shares refuse, so a plain `fsync` is
/// tried next. Some file systems refuse even `fsync` for a folder, and then there is nothing to
/// wait for.
#[cfg(unix)]
#[allow(unsafe_code)]
pub fn sync_to_disk(file: &File) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    // SAFETY: `fsync` takes no pointer, and the descriptor is open while `file` is borrowed.
    let fsync = || match unsafe { libc::fsync(file.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    if_unsupported(file.sync_all(), || if_unsupported(fsync(), || Ok(())))
}

/// Waits until `file` is on the disk.
#[cfg(not(unix))]
pub fn sync_to_disk(file: &File) -> io::Result<()> {
    file.sync_all()
}

/// Returns `outcome`, or the result of `fallback` if the file system lacks the operation.
#[cfg(unix)]
fn if_unsupported(
    outcome: io::Result<()>,
    fallback: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let unsupported = [libc::ENOTSUP, libc::EOPNOTSUPP, libc::ENOTTY, libc::EINVAL];
    match outcome.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(code) if unsupported.contains(&code) => fallback(),
        _ => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether an attempt that fails `failures` times succeeds in the end, and the milliseconds
    /// waited.
    fn retried(mut failures: u32, kind: io::ErrorKind) -> (bool, u128) {
        let attempt = || {
            let Some(fewer) = failures.checked_sub(1) else { return Ok(()) };
            failures = fewer;
            Err(kind.into())
        };
        let is_held = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let mut waited = 0;
        let outcome = retry(attempt, is_held, |pause| waited += pause.as_millis());
        (outcome.is_ok(), waited)
    }

    #[test]
    fn a_rename_waits_up_to_two_seconds_for_a_reader_and_not_at_all_for_other_errors() {
        assert_eq!(retried(3, io::ErrorKind::PermissionDenied), (true, 1 + 2 + 4));
        assert_eq!(retried(99, io::ErrorKind::PermissionDenied), (false, 2047));
        assert_eq!(retried(1, io::ErrorKind::NotFound), (false, 0));
    }

    #[cfg(unix)]
    #[test]
    fn a_sync_that_is_not_supported_is_no_error_but_a_failed_one_is() {
        let (_reader, writer) = io::pipe().unwrap();
        let pipe = File::from(std::os::fd::OwnedFd::from(writer));
        assert!(pipe.sync_all().is_err());
        assert!(sync_to_disk(&pipe).is_ok());

        let error = |code| Err(io::Error::from_raw_os_error(code));
        assert!(if_unsupported(error(libc::ENOTSUP), || Ok(())).is_ok());
        assert!(if_unsupported(error(libc::ENOTSUP), || error(libc::EIO)).is_err());
        assert!(if_unsupported(error(libc::ENOSPC), || Ok(())).is_err());
    }
}
