//! Eager calls, which keep a plan for each signature.

use keyfold_array::prelude::*;
use keyfold_array::{OutOfBounds, profile, without_jit};

/// The labels of the kernel calls that `body` makes.
fn kernels_of(body: impl FnOnce() -> Array) -> Vec<String> {
    profile(body).1.kernels.into_iter().map(|kernel| kernel.label).collect()
}

#[test]
fn a_composed_function_gives_the_bits_of_jit_at_every_call() {
    let functions: [fn(Array) -> Array; 8] = [
        |x| x.softmax(0),
        |x| x.logsumexp_axis(1),
        |x| x.std_axis(0, 1),
        |x| x.sigmoid(),
        |x| x.power(5),
        |x| x % 0.3,
        |x| x.cumsum(0),
        |x| x.matmul(&x.transpose()),
    ];
    for (at, function) in functions.into_iter().enumerate() {
        for seed in 0..3 {
            let x = random::normal(Key::new(seed), [300, 37]);
            assert_eq!(function(x.clone()), jit(function)(x), "function {at}");
        }
    }
}

#[test]
fn a_composed_function_is_one_plan_and_without_jit_runs_on_burn() {
    let x = Array::ones([40, 40]);
    assert_eq!(kernels_of(|| x.clip(-1, 1)), ["map [40, 40]: maximum, minimum"]);
    assert!(kernels_of(|| without_jit(|| (&x + &x).exp().matmul(&x))).is_empty());
}

#[test]
fn a_kept_plan_serves_only_its_own_settings_values_and_device() {
    let x = Array::from([[1, 5, 9], [4, 2, 0]]);
    let far = Array::from([7]);
    for _ in 0..3 {
        assert_eq!(x.max_axis(0), Array::from([4, 5, 9]));
        assert_eq!(x.max_axis(1), Array::from([9, 4]));
        assert_eq!(x.max_axis(keepdims(1)), Array::from([[9], [4]]));
        assert_eq!(x.min_axis(1), Array::from([1, 0]));
        assert_eq!(x.clip(2, 4), Array::from([[2, 4, 4], [4, 2, 2]]));
        assert_eq!(x.clip(1, 5), Array::from([[1, 5, 5], [4, 2, 1]]));
        assert_eq!(x.get(s![0, &far]), Array::from([9]));
        assert_eq!(x.get(s![1, &far]), Array::from([0]));
        assert_eq!(x.at(s![0, &far]).mode(OutOfBounds::Wrap).get(), Array::from([5]));
        assert_eq!(
            x.at(s![0, &far]).mode(OutOfBounds::Clip).add(2).get(0),
            Array::from([1, 5, 11])
        );
        assert_eq!(x.at(s![0, &far]).mode(OutOfBounds::Clip).set(2).get(0), Array::from([1, 5, 2]));
        let elsewhere = keyfold_array::device_put(&x, Device::Cpu(1));
        assert_eq!(elsewhere.max_axis(0).device(), Device::Cpu(1));
        assert_eq!(random::truncated_normal(Key::new(0), [9], 1.0, 2.0).floor(), Array::ones([9]));
        assert_eq!(random::truncated_normal(Key::new(0), [9], 0.0, 1.0).floor(), Array::zeros([9]));
    }
}

#[test]
#[should_panic = "the operands are on cpu:0 and cpu:1"]
fn a_kept_plan_still_refuses_two_devices() {
    let x = Array::ones([3]);
    assert_eq!(x.outer(&x).sum(), Array::from(9.0));
    _ = x.outer(&keyfold_array::device_put(&x, Device::Cpu(1)));
}

#[test]
fn more_signatures_than_are_kept_still_give_their_results() {
    for len in (1..700).chain(1..20) {
        assert_eq!(Array::arange(len).sum().item::<i32>(), len * (len - 1) / 2);
    }
}

#[test]
fn recycled_memory_shows_nothing_of_its_last_array() {
    let kept = Array::full([5000], 7.0);
    let address = {
        let dropped = &kept + 1.0;
        drop(kept.clone());
        dropped.as_bytes().as_ptr()
    };
    let zeros = Array::from_fill([5000], DType::F32, |_| {});
    assert_eq!(zeros.as_bytes().as_ptr(), address);
    assert_eq!((zeros.abs().max(), kept.min()), (Array::from(0.0), Array::from(7.0)));
}
