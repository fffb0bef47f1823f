//! Traced functions as bytes, and bytes that are no function.

use std::panic::{AssertUnwindSafe, catch_unwind};

use keyfold_array::prelude::*;
use keyfold_array::{Padding, TracedFunction};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::programs::programs;

type Code = fn(&Array) -> Vec<Array>;

/// Functions of `f32[4, 6]` that have every kind of operation among them.
const FUNCTIONS: [Code; 9] = [
    |x| vec![x.matmul(&x.transpose()).tanh().sum_axis(0), x.get(s![..;-2, 1..4]).cumsum(1)],
    |x| vec![x.at(s![1..3, ..;2]).set(7), Array::concatenate(&[x, &x.exp()], 0).max_axis(1)],
    |x| vec![x.sort(1), x.argmin_axis(0), x.at(Array::from([0, 0, 3])).add(x.get(0))],
    |x| vec![x.standardize(1e-5), grad(|x: Array| x.standardize(1e-5).sin().sum())(x.clone())],
    |x| {
        let images = x.reshape([1, 4, 3, 2]);
        let loss = |(images, filters): (Array, Array)| {
            let features = images.conv2d(&filters, [1, 1], Padding::Valid);
            features.square().max_pool([2, 1], [1, 1], Padding::Valid).sum()
        };
        let filters = Array::concatenate(&[x, &x.sin()], 0).reshape([2, 2, 2, 6]);
        tree::leaves(&value_and_grad(loss)((images, filters)))
    },
    |x| {
        let key = Key::new(0).fold_in(x.argmax());
        vec![random::uniform(key, [3]) * Array::arange(3), x.get(0).broadcast_to([2, 6])]
    },
    |x| {
        let step = |sum: Array, row: Array| (&sum + &row * x.get(0), sum.min());
        tree::leaves(&scan_reverse(Array::zeros([6]), x.clone(), step))
    },
    |x| vec![cond(&x.sum().greater(0), || x.floor(), || x.astype(DType::I8).astype(DType::F32))],
    |x| vec![(Array::complex(x.clone(), x.cos()) * x).imag(), stop_gradient(x).mul_add(x, 1)],
];

fn example() -> Array {
    random::normal(Key::new(0), [4, 6])
}

fn stored(code: impl Fn(&Array) -> Vec<Array>) -> Vec<u8> {
    TracedFunction::new(&[example()], |x| code(&x[0])).to_bytes().unwrap()
}

fn with_json(json: &str, constants: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json.as_bytes(), constants].concat()
}

fn split(bytes: &[u8]) -> (&str, &[u8]) {
    let (len, rest) = bytes.split_first_chunk().unwrap();
    let (json, constants) = rest.split_at(u64::from_le_bytes(*len) as usize);
    (str::from_utf8(json).unwrap(), constants)
}

fn refusal(json: &str) -> String {
    TracedFunction::from_bytes(&with_json(json, &[])).unwrap_err().to_string()
}

#[test]
fn every_kind_of_operation_comes_back_with_the_same_bits() {
    let mut all_json = String::new();
    for (at, code) in FUNCTIONS.into_iter().enumerate() {
        let bytes = stored(code);
        let loaded = TracedFunction::from_bytes(&bytes).unwrap();
        let compiled = jit(|x: Array| loaded.call(vec![x]));
        assert_eq!(compiled(example()), jit(|x: Array| code(&x))(example()), "function {at}");
        all_json += split(&bytes).0;
    }
    let names = "constant iota threefry elementwise reshape transpose broadcast slice update_slice \
                 concatenate gather scatter reduce arg_reduce cumsum argsort matmul convolution patches \
                 overlay standardize standardize_gradient imaginary pair scan switch";
    for name in names.split(' ') {
        assert!(all_json.contains(&format!("\"{name}\"")), "no function has `{name}`");
    }
}

#[test]
fn a_function_that_was_written_by_hand_computes_what_it_says() {
    let json = r#"{"inputs": [["f32", [2]]], "outputs": [3], "nodes": [
        [{"constant": ["f32", []]}, []],
        [{"elementwise": "multiply"}, [0, 1]],
        [{"reduce": ["sum", 0]}, [2]]]}"#;
    let function = TracedFunction::from_bytes(&with_json(json, &2.5f32.to_le_bytes())).unwrap();
    assert_eq!(function.call(vec![Array::from([1.0, 3.0])]), [Array::from(10.0)]);
}

#[test]
fn a_custom_gradient_counts_in_a_trace_and_its_fingerprint_but_is_not_stored() {
    let with_slope = |slope: f64| {
        let round =
            custom_vjp(|x: Array| (x.round(), ()), move |(), cotangent: Array| cotangent * slope);
        TracedFunction::new(&[example()], |x| vec![round(x[0].clone())])
    };
    let [two, three] = [2.0, 3.0].map(with_slope);
    let slopes = grad(|x: Array| two.call(vec![x])[0].sum())(example());
    assert_eq!(slopes, Array::full([4, 6], 2.0));
    assert_ne!(two.fingerprint(), three.fingerprint());
    assert_eq!(two.to_bytes().unwrap(), stored(|x| vec![x.round()]));
}

#[test]
fn a_fingerprint_ignores_prints_and_unused_work() {
    let of = |code: Code| TracedFunction::new(&[example()], |x| code(&x[0])).fingerprint();
    let noisy: Code = |x| {
        x.exp().debug_print("unused");
        vec![x * 2]
    };
    assert_eq!(of(noisy), of(|x| vec![x * 2]));
    assert_ne!(of(|x| vec![x.standardize(1e-5)]), of(|x| vec![x.standardize(1e-6)]));
}

#[test]
fn a_function_past_a_limit_is_refused_by_that_limit() {
    let halving = |x: Vec<Array>| vec![while_loop(x[0].sum(), |x| x.greater(1), |x| x / 2)];
    let endless = TracedFunction::new(&[example()], halving).to_bytes().unwrap_err();
    assert!(endless.to_string().contains("use a `scan`"), "{endless}");

    let graph = |nodes: &str| format!(r#"{{"inputs": [], "nodes": [{nodes}], "outputs": []}}"#);
    let looped = |body: &str, length: u64| {
        let settings =
            format!(r#""carries": 0, "sliced": 0, "length": {length}, "reverse": false"#);
        graph(&format!(r#"[{{"scan": {{"body": {body}, {settings}}}}}, []]"#))
    };
    let nested = (0..17).fold(graph(""), |body, _| looped(&body, 1));
    let many = vec![r#"[{"iota": 1}, []]"#; (1 << 17) + 1].join(",");
    for (json, expected) in [
        (graph(r#"[{"iota": 268435457}, []]"#), "2^28 elements is the most"),
        (looped(&graph(r#"[{"iota": 1000000}, []]"#), 1_000_000), "past 2^36"),
        (looped(&graph(""), u64::MAX), "past 2^36"),
        (nested, "nested over 16 deep"),
        (graph(&many), "over 131072 operations"),
        (graph(r#"[{"cumsum": 0}, [0]]"#), "reads a value that comes after it"),
        (
            graph(r#"[{"iota": 3}, []], [{"slice": [[1, 1, 3]]}, [0]]"#),
            "does not fit its operands (i32[3])",
        ),
        (graph(r#"[{"elementwise": "gamma"}, []]"#), "`gamma` is no elementwise operation"),
        (graph(r#"[{"constant": ["f32", [9]]}, []]"#), "cut off"),
    ] {
        assert!(refusal(&json).contains(expected), "{}", refusal(&json));
    }
}

/// Each number and each element type in `json`, with other values in its place.
fn variants(json: &str) -> Vec<String> {
    let mut all = Vec::new();
    let mut rest = json;
    while let Some(start) = rest.find(|it: char| it.is_ascii_digit()) {
        let len = rest[start..].find(|it: char| !it.is_ascii_digit()).unwrap();
        let before = &json[..json.len() - rest.len() + start];
        let number: u64 = rest[start..start + len].parse().unwrap();
        rest = &rest[start + len..];
        let others = [0, number.saturating_sub(1), number + 1, 2 * number, u64::MAX];
        all.extend(others.map(|other| format!("{before}{other}{rest}")));
    }
    let types = ["bool", "u8", "i32", "u32", "f16", "f64", "complex64"];
    all.extend(types.map(|dtype| json.replacen("f32", dtype, 1)));
    all.sort();
    all.dedup();
    all
}

#[test]
fn a_damaged_function_is_refused_or_else_runs() {
    let mut accepted = 0;
    for code in FUNCTIONS {
        let bytes = stored(code);
        let (json, constants) = split(&bytes);
        for variant in variants(json) {
            let Ok(function) = TracedFunction::from_bytes(&with_json(&variant, constants)) else {
                continue;
            };
            let (dtype, shape) = function.arguments()[0];
            let rows = Array::ones_as([&[2], shape].concat(), dtype);
            let run = || jit(vmap(|x: Array| function.call(vec![x])))(rows);
            assert!(catch_unwind(AssertUnwindSafe(run)).is_ok(), "{variant}");
            accepted += 1;
        }
    }
    assert!(accepted > 100, "only {accepted} variants were accepted");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn random_programs_and_their_gradients_come_back_with_the_same_bits(program in programs(8, 9, 9)) {
        let inputs = program.inputs(0, DType::F32);
        let code = |inputs: Vec<Array>| [program.run(inputs.clone()), grad(|it| program.loss(it))(inputs)].concat();
        let loaded = TracedFunction::from_bytes(&TracedFunction::new(&inputs, code).to_bytes()?)?;
        let bytes = |arrays: Vec<Array>| Vec::from_iter(arrays.iter().map(|it| it.as_bytes().to_vec()));
        prop_assert_eq!(bytes(jit(|it| loaded.call(it))(inputs.clone())), bytes(jit(code)(inputs)));
    }
}
