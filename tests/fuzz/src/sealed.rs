//! Checkpoints and policies in a form that survives mutation. Their files have offsets and a
//! checksum, which would turn nearly every change away at the door.
//!
//! The loose form is `about` and then the tensors, each after a [`MARK`]: a line of JSON with its
//! name, type and shape, and its bytes.

use std::collections::{BTreeMap, HashMap};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

const MARK: &[u8] = b"\n@@@";
const MOST_BYTES: usize = 1 << 16;

pub fn loosen(file: &[u8]) -> Vec<u8> {
    let (_, metadata) = SafeTensors::read_metadata(file).unwrap();
    let header: Json =
        serde_json::from_str(&metadata.metadata().as_ref().unwrap()["keyfold"]).unwrap();
    let tensors = SafeTensors::deserialize(file).unwrap();
    let piece = |(name, tensor): (&str, TensorView)| {
        let line = json!([name, tensor.dtype(), tensor.shape()]).to_string();
        [MARK, line.as_bytes(), b"\n", tensor.data()].concat()
    };
    let pieces = tensors.iter().collect::<BTreeMap<_, _>>().into_iter().flat_map(piece);
    header["about"].to_string().bytes().chain(pieces).collect()
}

/// The file for the `loose` form, with the right offsets and checksum.
pub fn seal(format: &str, mut loose: &[u8]) -> Option<Vec<u8>> {
    let mut pieces = Vec::new();
    while let Some(at) = loose.windows(MARK.len()).position(|window| window == MARK) {
        pieces.push(&loose[..at]);
        loose = &loose[at + MARK.len()..];
    }
    pieces.push(loose);
    let about: Json = serde_json::from_slice(pieces[0]).ok()?;
    let tensors: BTreeMap<_, _> = pieces[1..].iter().copied().map(tensor).collect::<Option<_>>()?;

    let mut checksum = Sha256::new_with_prefix(about.to_string());
    let mut views = Vec::new();
    for (name, (dtype, shape, bytes)) in &tensors {
        checksum.update(format!("\n{name} {} {shape:?}\n", dtype.to_string().to_lowercase()));
        checksum.update(bytes);
        views.push((name, TensorView::new(*dtype, shape.clone(), bytes).ok()?));
    }
    let sha256 = format!("{:x}", checksum.finalize());
    let header = json!({ "format": format, "format_version": 1, "about": about, "sha256": sha256 });
    let metadata = HashMap::from([("keyfold".to_owned(), header.to_string())]);
    safetensors::serialize(views, Some(metadata)).ok()
}

type Tensor = (Dtype, Vec<usize>, Vec<u8>);

/// A row of bytes takes its length from them, and other bytes are fitted to the shape.
fn tensor(piece: &[u8]) -> Option<(String, Tensor)> {
    let (line, bytes) = piece.split_at(piece.iter().position(|&byte| byte == b'\n')? + 1);
    let (name, dtype, mut shape): (String, Dtype, Vec<usize>) =
        serde_json::from_slice(line).ok()?;
    if let (Dtype::U8, [length]) = (dtype, &mut shape[..]) {
        *length = bytes.len();
    }
    let size = shape.iter().try_fold(dtype.bitsize() / 8, |size, &axis| size.checked_mul(axis));
    let mut bytes = bytes.to_vec();
    bytes.resize(size.filter(|&size| size <= MOST_BYTES)?, 0);
    Some((name, (dtype, shape, bytes)))
}
