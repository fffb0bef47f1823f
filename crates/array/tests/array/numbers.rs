//! Complex and quantised numbers, beyond the reference cases.

use keyfold_array::prelude::*;
use keyfold_array::{Complex, Quantized, in_int8, npy};

use crate::assert_close;

fn complexes(seed: u64, shape: &[usize]) -> Array {
    let [real, imaginary] = Key::new(seed).split().map(|key| random::normal(key, shape));
    Array::complex(real, imaginary).astype(DType::Complex128)
}

#[test]
fn complex_types_promote_as_in_jax() {
    use DType::*;
    for (other, expected) in
        [(Bool, Complex64), (I64, Complex64), (F16, Complex64), (F64, Complex128)]
    {
        assert_eq!((Complex64.promote(other), other.promote(Complex64)), (expected, expected));
    }
    let unit = Complex::new(0.0, 1.0);
    for (dtype, expected) in [(I32, Complex64), (F32, Complex64), (F64, Complex128)] {
        assert_eq!((Array::ones_as([2], dtype) * unit).dtype(), expected);
    }
    assert_eq!((Array::from([unit]) * 2.5).item::<Complex<f32>>(), Complex::new(0.0, 2.5));
}

#[test]
fn complex_functions_agree_with_num_complex() {
    type Pair = (fn(&Array) -> Array, fn(Complex<f64>) -> Complex<f64>);
    let z = complexes(0, &[200]) * 2;
    let pairs: [Pair; 8] = [
        (Array::sin, Complex::sin),
        (Array::cos, Complex::cos),
        (Array::tanh, Complex::tanh),
        (Array::sqrt, Complex::sqrt),
        (Array::expm1, |z| z.exp() - 1.0),
        (Array::log1p, |z| (z + 1.0).ln()),
        (Array::sign, |z| z / z.norm()),
        (|z| z.power(z.conj()), |z| z.powc(z.conj())),
    ];
    for (ours, theirs) in pairs {
        for (got, z) in ours(&z).to_vec::<Complex<f64>>().into_iter().zip(z.to_vec()) {
            assert!((got - theirs(z)).norm() < 1e-12 * (1.0 + got.norm()), "{got} at {z}");
        }
    }
}

#[test]
fn complex_gradients_pass_through_loops_branches_and_maps() {
    let rows = complexes(1, &[4, 3]);
    let loss = |z: Array| {
        let body = |z: Array, row: Array| {
            (cond(&row.real().sum().greater(0), || z.sin() * &row, || z.conj() / &row), ())
        };
        vmap(|z: Array| z.angle() + z.abs())(scan(z, rows.clone(), body).0).sum()
    };
    let z = complexes(2, &[3]);
    let step = complexes(3, &[3]) * 1e-6;
    // JAX's gradient is not conjugated, so a change is the real part of a plain product.
    let expected = (loss(&z + &step) - loss(&z - &step)) * 5e5;
    assert_close(&((jit(grad(loss))(z) * step).sum().real() * 1e6), &expected, 1e-6);
    assert_eq!(grad(|z: Array| z.abs())(Array::complex(0, 0)), Array::complex(0, 0));
}

#[test]
fn complex_numbers_print_and_load_as_numpys() {
    let z = Array::complex(Array::from([1.0, -2.5]), Array::from([2.0, -0.25]));
    assert_eq!(z.to_string(), "[ 1. +2.j   -2.5-0.25j]");
    let file = tempfile::NamedTempFile::new().unwrap();
    let header = "{'descr': '>c8', 'fortran_order': False, 'shape': (1,)}\n";
    let parts = [1f32, 2.0].map(f32::to_be_bytes).concat();
    std::fs::write(
        &file,
        [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &parts].concat(),
    )
    .unwrap();
    assert_eq!(npy::load(&file).unwrap(), z.get(s![..1]));
}

#[test]
fn thirty_two_bit_integers_saturate_around_their_zero_point() {
    let scale = Array::from(1.0);
    let zero = Array::from(-7);
    let integers = Array::from([-1e10, 2.5, 1e10]).quantize(&scale, &zero, None);
    assert_eq!(integers.values, Array::from([i32::MIN, -5, i32::MAX - 7]));
    let beyond = Quantized::new(Array::from([i32::MAX, -6]), &scale, &zero, None);
    assert_eq!(beyond.dequantize(), Array::from([2f32.powi(31), 1.0]));
}

#[test]
fn weights_that_eight_bits_hold_exactly_change_nothing() {
    let integers = |seed, shape: [usize; 2]| {
        random::randint(Key::new(seed), shape, -127, 128).astype(DType::F32)
    };
    // Each row of the inputs and each column of the weights reaches 127 of its own steps.
    let x = integers(0, [5, 30]).at(s![.., 0]).set(127)
        * Array::from([1.0, 2.0, 0.25, 8.0, 1.0]).expand_dims(1);
    let transposed =
        integers(1, [3, 30]).at(s![.., 1]).set(-127) * Array::from([[0.5], [1.0], [4.0]]);
    let layer = |x: Array| x.matmul(&transposed.transpose());
    assert_eq!(jit(in_int8(layer))(x.clone()), layer(x.clone()));
    assert_ne!(in_int8(layer)(&x + 0.1), layer(x + 0.1));
}
