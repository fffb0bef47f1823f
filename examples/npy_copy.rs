//! Reads a NumPy file and writes it again: `npy_copy FROM TO`, both `.npy` or both `.npz`.

use keyfold::array::npy;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, from, to] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: npy_copy FROM TO".into());
    };
    if !from.ends_with(".npz") {
        return Ok(npy::save(to, &npy::load(from)?)?);
    }
    let arrays = npy::load_npz(from)?;
    for (name, array) in &arrays {
        println!("{name}: {array:?}");
    }
    Ok(npy::save_npz_compressed(to, arrays)?)
}
