//! The reader of a custom network's graph, which a policy's file holds.

use keyfold::array::{Padding, TracedFunction};
use keyfold::prelude::*;

/// A graph within the limits may take gigabytes and ten seconds, so only small ones are called.
const MOST_CALLED: usize = 64;

/// The input is the JSON, a zero byte and the constants, so that a fuzzer need not fit a length.
pub fn graph(input: &[u8]) -> bool {
    let end = input.iter().position(|&byte| byte == 0).unwrap_or(input.len());
    let constants = input.get(end + 1..).unwrap_or_default();
    let bytes = [&(end as u64).to_le_bytes(), &input[..end], constants].concat();
    let Ok(function) = TracedFunction::from_bytes(&bytes) else { return false };
    assert!(function.to_bytes().is_ok());
    let numbers = input[..end].split(|byte| !byte.is_ascii_digit());
    let numbers = numbers.filter_map(|digits| str::from_utf8(digits).ok()?.parse::<usize>().ok());
    // The only larger number in a sample is the bits of an epsilon.
    if numbers.into_iter().all(|number| number <= MOST_CALLED || number > 1 << 28) {
        let zeros = |(dtype, shape): (DType, &[usize])| Array::zeros_as(shape, dtype);
        jit(|arguments| function.call(arguments))(
            function.arguments().into_iter().map(zeros).collect(),
        );
    }
    true
}

pub fn samples() -> Vec<Vec<u8>> {
    let functions: [fn(&Array) -> Array; 6] = [
        |x| x.matmul(&x.transpose()).tanh().get(s![..;-2, 1..]).cumsum(1).max_axis(0),
        |x| x.at(s![1..3, ..;2]).set(7).sort(1).at(x.argmin_axis(1)).add(x),
        |x| grad(|x: Array| Array::concatenate(&[&x, &x], 1).standardize(1e-5).sum())(x.clone()),
        |x| {
            let features = |x: Array| {
                x.reshape([1, 4, 3, 2]).conv2d(&x.reshape([2, 2, 2, 3]), [1, 1], Padding::Valid)
            };
            grad(|x| features(x).max_pool([2, 1], [1, 1], Padding::Valid).sum())(x.clone())
        },
        |x| {
            let step =
                |sum: Array, row: Array| (cond(&row.sum().less(0), || &sum + &row, || -&sum), ());
            scan(x.get(0), x.clone(), step).0
        },
        |x| {
            Array::complex(x.clone(), random::uniform(Key::new(0).fold_in(x.argmax()), [4, 6]))
                .exp()
                .imag()
        },
    ];
    let sample = |function: fn(&Array) -> Array| {
        let traced = TracedFunction::new(&[Array::zeros([4, 6])], |x| vec![function(&x[0])]);
        let bytes = traced.to_bytes().unwrap();
        let (len, rest) = bytes.split_first_chunk().unwrap();
        let (json, constants) = rest.split_at(u64::from_le_bytes(*len) as usize);
        [json, &[0], constants].concat()
    };
    functions.map(sample).into()
}
