//! The expected texts are what NumPy 2.4 prints.

use keyfold_array::prelude::*;

#[test]
fn arrays_print_as_in_numpy() {
    let cases = [
        (Array::from(1.0), "1.0"),
        (Array::from(true), "True"),
        (Array::zeros([2, 0]), "[]"),
        (Array::from([true, false]), "[ True False]"),
        (Array::from([-1, 20]), "[-1 20]"),
        (Array::from([0.1, -2.25, f64::NAN, f64::NEG_INFINITY]), "[ 0.1  -2.25   nan  -inf]"),
        (Array::from([1.0]) / 3, "[0.33333334]"),
        (Array::from([1e-5, 1.5]), "[1.0e-05 1.5e+00]"),
        (Array::arange(8).reshape([2, 2, 2]), "[[[0 1]\n  [2 3]]\n\n [[4 5]\n  [6 7]]]"),
        (
            Array::arange(26),
            "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25]",
        ),
        (
            Array::arange(1400).reshape([700, 2]),
            "[[   0    1]\n [   2    3]\n [   4    5]\n ...\n [1394 1395]\n [1396 1397]\n [1398 1399]]",
        ),
    ];
    for (array, text) in cases {
        assert_eq!(array.to_string(), text);
    }
    assert_eq!(format!("{:.2}", Array::from([1.0, 2.0]) / 3), "[0.33 0.67]");
}

#[test]
fn debug_output_starts_with_the_type() {
    assert_eq!(format!("{:?}", Array::from([1u8, 2])), "u8[2] [1 2]");
}
