//! `tests/numpy_exchange.py` at the top of the repository checks these files against real NumPy.

use std::fs;
use std::path::Path;

use keyfold_array::npy;
use keyfold_array::prelude::*;

fn write_raw(path: &Path, header: &str, data: &[u8]) {
    let start = [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()];
    fs::write(path, [&start.concat(), data].concat()).unwrap();
}

#[test]
fn every_type_and_shape_comes_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::BF16) {
        for shape in [&[][..], &[0, 3], &[5], &[2, 3, 4]] {
            let array = (random::normal(Key::new(0), shape) * 50).astype(dtype);
            npy::save(&path, &array).unwrap();
            assert_eq!(npy::load(&path).unwrap(), array);
            npy::save_npz_compressed(&path, [("layer/0 é", &array)]).unwrap();
            assert_eq!(npy::load_npz(&path).unwrap()["layer/0 é"], array);
        }
    }
}

#[test]
fn big_endian_fortran_data_is_put_in_order() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_raw(
        file.path(),
        "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }\n",
        &[0, 1, 0, 2, 1, 0, 0, 4],
    );
    assert_eq!(npy::load(file.path()).unwrap(), Array::from([[1i16, 256], [2, 4]]));
}

#[test]
fn a_file_cut_off_anywhere_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    let array = Array::arange(20);
    npy::save(&path, &array).unwrap();
    let single = fs::read(&path).unwrap();
    npy::save_npz_compressed(&path, [("x", &array)]).unwrap();
    for complete in [single, fs::read(&path).unwrap()] {
        for len in 0..complete.len() {
            fs::write(&path, &complete[..len]).unwrap();
            assert!(npy::load(&path).is_err() && npy::load_npz(&path).is_err(), "{len} bytes");
        }
    }
}

#[test]
fn a_flipped_bit_in_an_archive_never_changes_the_values() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    let array = Array::arange(20);
    npy::save_npz(&path, [("x", &array)]).unwrap();
    let complete = fs::read(&path).unwrap();
    for at in 0..complete.len() {
        let mut damaged = complete.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&path, damaged).unwrap();
        assert!(
            npy::load_npz(&path)
                .iter()
                .flat_map(|arrays| arrays.values())
                .all(|read| *read == array)
        );
    }
}

#[test]
fn a_header_that_cannot_be_right_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let nested = "(".repeat(5000);
    for (descr, shape, problem) in [
        ("'<f4'", "(1000000000,)", "which is 4000000000 bytes, but 8 follow it"),
        ("'<f4'", "(1,)", "which is 4 bytes, but 8 follow it"),
        ("'<f4'", "(99999999999, 99999999999)", "beyond the 2147483647 elements"),
        ("'<f4'", "(-2,)", "header is damaged"),
        ("'<c32'", "(1,)", "its type is `<c32`"),
        ("'|O'", "(1,)", "its type is `|O`"),
        ("[('a', '<f8')]", "(1,)", "it holds records"),
        ("'<f4'", &nested, "it holds records"),
    ] {
        write_raw(
            file.path(),
            &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"),
            &[0; 8],
        );
        let message = npy::load(file.path()).unwrap_err().to_string();
        assert!(message.contains(problem), "{message}");
    }
}

#[test]
fn a_failed_save_keeps_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    npy::save(&path, &Array::arange(3)).unwrap();
    assert!(
        npy::save(&path, &Array::ones_as([3], DType::BF16))
            .unwrap_err()
            .to_string()
            .contains("no bf16")
    );
    assert_eq!(npy::load(&path).unwrap(), Array::arange(3));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
