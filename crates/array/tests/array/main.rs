//! The array crate, through its public interface. Its agreement with JAX is tested in
//! `tests/reference` at the top of the repository.

mod control_flow;
mod custom_gradients;
mod devices;
mod display;
mod eager;
mod errors;
mod files;
mod functions;
mod jit;
mod keys;
mod large;
mod layers;
mod linear_systems;
mod numbers;
mod precision;
mod products;
mod programs;
mod properties;
mod stored;

use keyfold_array::prelude::*;

/// Asserts equal shapes and types, and values within `tolerance` of the largest of each leaf.
#[track_caller]
fn assert_close<T: Tree>(got: &T, want: &T, tolerance: f64) {
    assert!(got.same_structure(want));
    for (got, want) in tree::leaves(got).iter().zip(tree::leaves(want)) {
        assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()));
        let [got, want] = [got, &want].map(|leaf| leaf.astype(DType::F64).to_vec::<f64>());
        let scale = want.iter().fold(1.0, |scale, value| value.abs().max(scale));
        for (at, (got, want)) in got.iter().zip(&want).enumerate() {
            assert!((got - want).abs() <= tolerance * scale, "element {at} is {got}, not {want}");
        }
    }
}
