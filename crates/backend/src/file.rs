use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// How the name of a file starts until it is whole.
pub const DRAFT: &str = ".keyfold-draft-";
/// The most links that lead to one file, as on Linux.
const MOST_LINKS: usize = 40;

/// Where `path` leads if it is a symbolic link, whether or not there is a file yet.
pub fn follow_links(path: &Path) -> PathBuf {
    let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS).last().unwrap_or_default()
}

/// Has `write` fill a new file, which replaces `path`, or what that links to, only once it is whole
/// and on the disk. A pipe or a device is written to as it is.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|there| !there.is_file()) {
        let stream = File::options().write(true).open(path)?;
        let mut writer = BufWriter::new(&stream);
        return write(&mut writer).and_then(|()| writer.flush());
    }
    let path = follow_links(path);
    let folder = path.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
    // Made by `File` itself, to have the permissions of any other new file.
    let draft =
        tempfile::Builder::new().prefix(DRAFT).make_in(folder, |path| File::create_new(path))?;
    let mut writer = BufWriter::new(draft.as_file());
    write(&mut writer)?;
    writer.flush()?;
    drop(writer);
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    #[cfg(unix)]
    File::open(folder)?.sync_all()?;
    Ok(())
}
