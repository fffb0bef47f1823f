//! The header beside a C export. The user names only the source, so the header may replace a file
//! only if a checksum proves that an export wrote it and that nobody has edited it since.

use std::fs;
use std::path::Path;

use crate::run::sha256;

const CHECKSUM: &str =
    "/* An export replaces this file only while the lines above have the SHA-256 ";

/// `header` with a last line that holds its checksum.
pub(super) fn with_checksum(header: &str) -> String {
    format!("{header}{CHECKSUM}{}. */\n", sha256(header.as_bytes()))
}

/// Whether writing `header` to `path` would lose nothing that a person wrote.
pub(super) fn can_replace(path: &Path, header: &str) -> bool {
    if !path.exists() {
        return true;
    }
    // Reading a pipe would wait for its writer.
    let Some(Ok(old)) = path.is_file().then(|| fs::read_to_string(path)) else { return false };
    // Git may have changed the line endings.
    let old = old.replace("\r\n", "\n");
    old == header || old.split_once(CHECKSUM).is_some_and(|(above, _)| old == with_checksum(above))
}
