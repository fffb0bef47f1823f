use keyfold_array::{Tree, tree};
use sha2::{Digest, Sha256};

/// The SHA-256 of the bytes of a tree's leaves, in hexadecimal.
pub(crate) fn digest<T: Tree>(arrays: &T) -> String {
    let mut hasher = Sha256::new();
    tree::for_each(arrays, |leaf| hasher.update(leaf.as_bytes()));
    format!("{:x}", hasher.finalize())
}
