//! NumPy's `.npy` and `.npz` files.
//!
//! Every type except `bf16`, which NumPy lacks, can be written and read. Files may have either byte
//! order, Fortran order and compression. An existing file is replaced only once the new file is
//! complete.
//!
//! ```
//! # use keyfold_array::{npy, prelude::*};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("weights.npz");
//! let weights = Array::eye(3);
//! npy::save_npz(&path, [("weights", &weights)])?;
//! assert_eq!(npy::load_npz(&path)?["weights"], weights);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use keyfold_backend::write_atomically;
use py_literal::Value;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::types::MAX_SIZE;
use crate::{Array, DType};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
/// NumPy's own limits.
const LONGEST_HEADER: u64 = 10_000;
const MOST_AXES: usize = 64;

/// A file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
#[non_exhaustive]
pub struct NpyError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong. For a fault in the contents, its kind is `InvalidData`.
    pub cause: io::Error,
}

/// Writes one array as `.npy`.
pub fn save(path: impl AsRef<Path>, array: &Array) -> Result<(), NpyError> {
    at(path.as_ref(), |path| write_atomically(path, |file| write_array(file, array)))
}

/// Reads the array of an `.npy` file.
pub fn load(path: impl AsRef<Path>) -> Result<Array, NpyError> {
    at(path.as_ref(), |path| {
        let file = File::open(path)?;
        read_array(file.metadata()?.len(), BufReader::new(file))
    })
}

/// Writes named arrays as `.npz`, as `numpy.savez` does.
pub fn save_npz(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>,
) -> Result<(), NpyError> {
    at(path.as_ref(), |path| write_archive(path, arrays, CompressionMethod::Stored))
}

/// Like [`save_npz`], but deflated, as by `numpy.savez_compressed`.
pub fn save_npz_compressed(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>,
) -> Result<(), NpyError> {
    at(path.as_ref(), |path| write_archive(path, arrays, CompressionMethod::Deflated))
}

/// Reads the arrays of an `.npz` file, by name.
pub fn load_npz(path: impl AsRef<Path>) -> Result<BTreeMap<String, Array>, NpyError> {
    at(path.as_ref(), |path| {
        let damaged = |error| {
            invalid(format!("it is not a complete .npz file ({error}); an .npy file needs `load`"))
        };
        let mut archive = ZipArchive::new(BufReader::new(File::open(path)?)).map_err(damaged)?;
        let mut arrays = BTreeMap::new();
        for index in 0..archive.len() {
            let entry = archive.by_index(index).map_err(damaged)?;
            let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
            let array = read_array(entry.size(), entry)
                .map_err(|error| invalid(format!("in `{name}`, {error}")))?;
            arrays.insert(name, array);
        }
        Ok(arrays)
    })
}

fn at<T>(path: &Path, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, NpyError> {
    work(path).map_err(|cause| NpyError { path: path.to_owned(), cause })
}

fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

/// NumPy's code for a type, without the byte order.
fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_complex() => 'c',
        _ if dtype.is_unsigned() => 'u',
        _ => 'i',
    };
    Some(format!("{kind}{}", dtype.size()))
}

fn write_archive(
    path: &Path,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>,
    method: CompressionMethod,
) -> io::Result<()> {
    write_atomically(path, |file| {
        let mut archive = ZipWriter::new(file);
        for (name, array) in arrays {
            let options = SimpleFileOptions::default().compression_method(method).large_file(true);
            archive.start_file(format!("{}.npy", name.as_ref()), options)?;
            write_array(&mut archive, array.borrow())?;
        }
        archive.finish()?;
        Ok(())
    })
}

fn write_array(out: &mut impl Write, array: &Array) -> io::Result<()> {
    let code = type_code(array.dtype())
        .ok_or_else(|| invalid("NumPy has no bf16; convert to f32 with `astype`"))?;
    if array.ndim() > MOST_AXES {
        return Err(invalid(format!("NumPy takes at most {MOST_AXES} axes, not {}", array.ndim())));
    }
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    let shape: String = array.shape().iter().map(|len| format!("{len},")).collect();
    let fields =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape})}}");
    // The data starts at a multiple of 64 bytes, and 10 bytes precede the header.
    let len = (10 + fields.len() + 1).next_multiple_of(64) - 10;
    out.write_all(&[MAGIC, &[1, 0][..], &(len as u16).to_le_bytes()].concat())?;
    writeln!(out, "{fields:<width$}", width = len - 1)?;
    out.write_all(array.as_bytes())
}

/// `size` is how many bytes `input` claims to have.
fn read_array(size: u64, mut input: impl Read) -> io::Result<Array> {
    let header = Header::read(&mut input)?;
    let wanted = header.shape.iter().product::<usize>() as u64 * header.dtype.size() as u64;
    let mut data = Vec::new();
    // Memory grows only with the bytes that are really there. Reading past the end makes an archive
    // verify its checksum.
    let found = match size.saturating_sub(header.size) {
        claimed if claimed == wanted => input.take(wanted + 1).read_to_end(&mut data)? as u64,
        claimed => claimed,
    };
    if found != wanted {
        let dtype = header.dtype;
        let shape = header.shape;
        return Err(invalid(format!(
            "the header announces {dtype}{shape:?}, which is {wanted} bytes, but {found} follow it"
        )));
    }
    if header.is_swapped {
        data.chunks_mut(header.dtype.real().size()).for_each(<[u8]>::reverse);
    }
    if !header.is_fortran {
        return Ok(Array::from_bytes(&data, header.shape, header.dtype));
    }
    let reversed: Vec<usize> = header.shape.into_iter().rev().collect();
    Ok(Array::from_bytes(&data, reversed, header.dtype).transpose())
}

struct Header {
    dtype: DType,
    shape: Vec<usize>,
    is_swapped: bool,
    is_fortran: bool,
    /// The header's size in bytes, from the start of the file.
    size: u64,
}

impl Header {
    fn read(input: &mut impl Read) -> io::Result<Self> {
        let mut next = |count: u64| {
            let mut bytes = Vec::new();
            match input.by_ref().take(count).read_to_end(&mut bytes)? as u64 == count {
                true => Ok(bytes),
                false => Err(invalid("it ends inside its header")),
            }
        };
        let width = match next(8)?.split_at(MAGIC.len()) {
            (start, _) if start != MAGIC => {
                return Err(invalid("it is not an .npy file; an .npz file needs `load_npz`"));
            }
            (_, [1, _]) => 2,
            (_, [2 | 3, _]) => 4,
            (_, version) => {
                return Err(invalid(format!(
                    "its format is version {}, and 1 to 3 are read",
                    version[0]
                )));
            }
        };
        let len = next(width)?.iter().rev().fold(0, |len, &byte| len << 8 | u64::from(byte));
        if len > LONGEST_HEADER {
            return Err(invalid(format!(
                "its header claims {len} bytes, and {LONGEST_HEADER} are the most"
            )));
        }
        Self::parse(String::from_utf8_lossy(&next(len)?).trim(), 8 + width + len)
    }

    fn parse(text: &str, size: u64) -> io::Result<Self> {
        // Only a record type nests deeper, and the parser's time grows steeply with depth.
        if text.matches(['{', '(', '[']).count() > 2 {
            return Err(invalid("it holds records; save each field as an array of its own"));
        }
        let damaged = || invalid(format!("its header is damaged: {text:.200}"));
        let literal: Value = text.parse().map_err(|_| damaged())?;
        let field = |name: &str| {
            let entry = literal
                .as_dict()?
                .iter()
                .find(|(key, _)| key.as_string().is_some_and(|key| key == name));
            entry.map(|(_, value)| value)
        };
        let (
            Some(Value::String(descr)),
            Some(&Value::Boolean(is_fortran)),
            Some(Value::Tuple(lengths)),
        ) = (field("descr"), field("fortran_order"), field("shape"))
        else {
            return Err(damaged());
        };

        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let Some(&dtype) =
            DType::ALL.iter().find(|&&dtype| type_code(dtype).is_some_and(|own| own == code))
        else {
            return Err(invalid(format!(
                "its type is `{descr}`; only bool, integers, floats of up to 64 bits and complex \
                 numbers of up to 128 bits are read"
            )));
        };
        let length = |length: &Value| length.as_integer()?.try_into().ok();
        let shape: Vec<usize> =
            lengths.iter().map(length).collect::<Option<_>>().ok_or_else(damaged)?;
        if shape.len() > MOST_AXES
            || shape.iter().fold(1usize, |size, &len| size.saturating_mul(len.max(1))) > MAX_SIZE
        {
            return Err(invalid(format!(
                "its shape is {shape:?}, beyond the {MAX_SIZE} elements and {MOST_AXES} axes that \
                 are read"
            )));
        }
        let is_swapped = descr.starts_with(if cfg!(target_endian = "big") { '<' } else { '>' });
        Ok(Self { dtype, shape, is_swapped, is_fortran, size })
    }
}
