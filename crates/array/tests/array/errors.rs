use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use keyfold_array::prelude::*;
use keyfold_array::{PadMode, Side, Triangle};

pub fn panic_message<R>(body: impl FnOnce() -> R) -> String {
    let payload = catch_unwind(AssertUnwindSafe(body)).err().expect("there was no panic");
    payload
        .downcast_ref::<String>()
        .cloned()
        .unwrap_or_else(|| payload.downcast_ref::<&str>().unwrap().to_string())
}

macro_rules! assert_refused {
    ($($call:expr => $message:literal,)*) => {$(
        let message = panic_message(|| $call);
        assert!(message.contains($message), "{} says: {message}", stringify!($call));
    )*};
}

#[test]
fn a_mistake_names_the_operation_and_what_it_was_given() {
    let x = Array::ones([64, 4]);
    let bytes = Array::from([1u8, 2]);
    assert_refused! {
        x.matmul(&Array::ones([8, 2])) => "matmul: inner sizes differ: [64, 4] and [8, 2]",
        x.greater(&bytes) => "greater: shapes [64, 4] and [2] do not broadcast",
        x.reshape([-1, 5]) => "reshape: shape [64, 4] does not fit [-1, 5]",
        x.sum_axis(2) => "sum: axis 2 is out of range for shape [64, 4]",
        &x & &x => "and: f32 is not a type that it takes",
        bytes.logical_and(true) => "logical_and: it takes bool, not u8",
        &bytes + 300 => "add: 300 does not fit u8, which holds 0 to 255",
        bytes.at(0).set(0.5) => "at.set: u8[2] cannot hold f32 values",
        x.to_vec::<i32>() => "to_vec: f32[64, 4] does not fit i32",
        x.item::<f32>() => "item: f32[64, 4] has 256 elements",
        Array::from_slice(&[1, 2, 3], [2, 2]) => "i32[2, 2] has 4 elements, but there is data for 3",
        Array::zeros([1 << 40, 1 << 40]) => "is too large",
        random::uniform(Key::new(0).split_batch(3), []) => "uniform: this is a batch of keys, u32[3, 2]",
        random::uniform_between(Key::new(0), [3], &bytes, 9) => "shape [2] does not broadcast to [3]",
    }
}

#[test]
fn what_a_transformation_cannot_do_is_said_clearly() {
    let x = || Array::ones([3]);
    let halve = |x: Array| while_loop(x.sum(), |y| y.greater(1), |y| y / 2);
    assert_refused! {
        jit(|x: Array| Array::from(x.sum().item::<f32>()))(x()) => "item: this f32[] is traced",
        jit(|x: Array| x.get(x.greater(0)))(x()) => "shape depends on the values of this mask",
        grad(halve)(x()) => "a `while_loop` has no gradient",
        grad(|x: Array| cond(&x.any(), || halve(x.clone()), || x.sum()))(x()) => "a `while_loop` has no gradient",
        grad(|x: Array| x)(x()) => "must return a float scalar, not f32[3]",
        vmap(|(a, b): (Array, Array)| a + b)((x(), Array::ones([4]))) => "lengths [3, 4]",
        scan(Array::from(0), x(), |sum, row| (sum + row, ())) => "shapes and types: (i32[]) and (f32[])",
        cond(&x().any(), x, || Array::ones([4])) => "different results: (f32[4]) and (f32[3])",
        cond(&x().greater(0), x, x) => "must be a bool scalar, not bool[3]",
    }
    assert_eq!(x() + 1, Array::full([3], 2.0), "a failed trace must not linger");
}

#[test]
fn a_mistake_in_subscripts_widths_or_a_system_says_what_would_work() {
    let x = Array::ones([2, 3]);
    let square = Array::eye(3);
    assert_refused! {
        Array::einsum("ij,jk", &[&x, &x]) => "`j` has lengths 3 and 2 in shapes [2, 3] and [2, 3]; they must be equal, or 1",
        Array::einsum("...,...", &[&x, &square]) => "an axis of `...` has lengths 2 and 3",
        Array::einsum("ijk", &[&x]) => "einsum: in \"ijk\", \"ijk\" does not fit shape [2, 3]",
        Array::einsum("ii", &[&x]) => "`i` takes a diagonal of shape [2, 3]",
        Array::einsum("ij,jk", &[&x]) => "subscripts for 2 operands, so it takes as many arrays, not 1",
        Array::einsum("i1", &[&x]) => "no place for '1'; an array takes letters",
        Array::einsum("...i...", &[&x]) => "at most one `...`",
        Array::einsum("ij->k", &[&x]) => "the output has `k`, but there is no operand with it",
        Array::einsum("ij->ii", &[&x]) => "a second `i` in the output",
        x.pad([(1, 1); 3], 0) => "pad: 3 pairs of widths do not fit shape [2, 3]",
        x.pad([(1, 1)], &x) => "pad: the value must be a scalar",
        x.pad([(usize::MAX, 1)], 0) => "is too large",
        Array::from([1u8]).pad([(1, 1)], -1) => "pad: -1 does not fit u8",
        Array::ones([0]).pad_with([(1, 0)], PadMode::Wrap) => "pad: there are no elements along axis 0",
        x.ravel().triu(0) => "triu: shape [6] is no matrix",
        x.top_k(4) => "top_k: k is 4, but it can be at most 3",
        Array::complex(&x, 1).top_k(1) => "top_k: complex64 is not a type that it takes",
        x.searchsorted(1, Side::Left) => "searchsorted: it searches a vector, not shape [2, 3]",
        x.quantile(&x) => "quantile: q must be a scalar or a vector",
        Array::ones([2, 0]).median_axis(1) => "median: there are no elements along axes [1] of [2, 0]",
        x.cholesky() => "cholesky: shape [2, 3] is not square",
        square.solve(&x) => "solve: shapes [3, 3] and [2, 3] do not fit; the right side must be [3] or [..., 3, k]",
        square.solve_triangular(&x.sum(), Triangle::Upper) => "solve_triangular: shapes [3, 3] and [] do not fit",
    }
}

#[test]
fn a_mistake_in_a_custom_gradient_or_a_jacobian_says_where_it_was_made() {
    let x = || Array::ones([3]);
    let summed = custom_vjp(|x: Array| (x.sum(), ()), |(), cotangent: Array| cotangent);
    let emptied = custom_vjp(|x: Vec<Array>| (x[0].sum(), ()), |(), _: Array| Vec::new());
    let capturing = |scale: Array| {
        custom_vjp(|x: Array| (x * &scale, ()), |(), cotangent: Array| cotangent)(x()).sum()
    };
    let halve = |x: Array| while_loop(x, |y| y.sum().greater(1), |y| y / 2);
    assert!(panic_message(|| grad(&summed)(x())).contains(concat!("custom_vjp at ", file!())));
    assert!(panic_message(|| jacobian(halve)(x())).contains(concat!("jacobian at ", file!())));
    assert_refused! {
        grad(&summed)(x()) => "`backward` returned (f32[]), but the argument is (f32[3])",
        grad(emptied)(vec![x()]) => "`backward` returned (), but the argument is (0: f32[3])",
        grad(capturing)(x()) => "`forward` captures a f32[3] that is being differentiated",
        jacobian(|x: Array| x.argsort(0))(x()) => "must return floats, not i32[3]",
        jacobian(halve)(x()) => "a `while_loop` has no gradient",
    }
}

#[test]
fn a_traced_array_cannot_be_used_after_its_trace() {
    let leaked = RefCell::new(None);
    jit(|x: Array| _ = leaked.replace(Some(x)))(Array::ones([3]));
    let leaked = leaked.take().unwrap();
    assert_refused! {
        &leaked + 1 => "has left the function",
        jit(|x: Array| x + &leaked)(Array::ones([3])) => "has left the function",
    }
}

#[test]
fn a_failed_assignment_leaves_the_variable_as_it_was() {
    let mut x = Array::ones([3]);
    panic_message(|| x += Array::ones([4]));
    assert_eq!(x, Array::ones([3]));
}

#[test]
fn saturating_casts_stop_at_the_ends_of_the_target() {
    assert_eq!(Array::from([-1, 300]).saturate_cast(DType::U8), Array::from([0u8, 255]));
    assert_eq!(Array::from([u64::MAX]).saturate_cast(DType::I64), Array::from([i64::MAX]));
    assert_eq!(
        Array::from([i64::MIN, i64::MAX]).saturate_cast(DType::U32),
        Array::from([0, u32::MAX])
    );
    assert_eq!(
        Array::from([1e9, -1e9]).saturate_cast(DType::F16).to_vec::<f32>(),
        [65504.0, -65504.0]
    );
    assert_eq!(Array::from([1e9, f64::NAN]).saturate_cast(DType::I16), Array::from([i16::MAX, 0]));
}
