use keyfold_array::prelude::*;
use keyfold_array::{
    PadMode, Side, Triangle, default_device, device_get, device_put, with_default_device,
};

use crate::errors::panic_message;

const OTHER: Device = Device::Cpu(1);

#[test]
fn results_stay_on_the_device_of_their_operands() {
    let x = device_put(&Array::from([[3.0, 1.0], [2.0, 4.0]]), OTHER);
    let results = [
        2.0 * &x + 1,
        x.argmax_axis(0).one_hot(2),
        x.sort(1).cumprod(0),
        x.at(s![5, 0]).add(1).masked_select(&x.greater(2)),
        x.scatter_add(0, &x.argsort(0), &x),
        grad(|x: Array| x.at(x.argmin_axis(0)).set(0).softmax(0).max())(x.clone()),
        vmap(|row: Array| row.dot(&Array::ones([2])))(x.clone()),
        jit(|x: Array| x + Array::eye(2))(x.clone()),
        Array::einsum("ii,ij->ij", &[&x, &x]).tril(0).triu(0),
        x.pad([(1, 2)], 0).pad_with([(9, 0)], PadMode::Reflect),
        x.top_k(0).1,
        x.ravel().tile([300]).top_k(5).1,
        x.ravel().tile([300]).top_k(40).0,
        x.ravel().sort(0).searchsorted(2, Side::Left),
        x.quantile(0.3) + x.median_axis(0),
        x.cholesky().solve_triangular(&x, Triangle::Lower),
        x.solve(&x.get(s![.., ..0])),
        (x.tile([9, 9]).triu(0)).solve(&x.ravel().pad([(0, 14)], 1)),
        jacobian(|x: Array| x.solve(&x.cholesky()))(x.clone()),
        grad(|x: Array| vmap(|row: Array| x.solve(&row))(x.clone()).sum())(x.clone()),
        random::normal_with(device_put(&Key::new(0), OTHER).fresh(), [2, 2], &x, 1.0),
    ];
    for (at, result) in results.iter().enumerate() {
        assert_eq!(result.block_until_ready().device(), OTHER, "result {at}");
    }
    assert_eq!(device_get(&x).device(), Device::Cpu(0));
}

#[test]
fn mixing_devices_names_both() {
    let here = Array::ones([20]);
    let there = with_default_device(OTHER, || Array::ones([20]));
    assert!(panic_message(|| &here + &there).contains("add: the operands are on cpu:0 and cpu:1"));
    assert!(panic_message(|| jit(|x: Array| x + &there)(here.clone())).contains("cpu:0 and cpu:1"));
    assert!(panic_message(|| here.at(..).set(&there)).contains("cpu:0 and cpu:1"));
}

#[test]
fn the_default_comes_back_after_a_panic() {
    panic_message(|| with_default_device(OTHER, || Array::ones([2]).reshape([3])));
    assert_eq!(default_device(), Device::Cpu(0));
}
