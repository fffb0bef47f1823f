use std::cell::{Cell, RefCell};
use std::process::Command;
use std::{env, thread};

use keyfold_array::prelude::*;
use keyfold_array::{Bindable, Stepwise, make_graph};

#[derive(Clone, Tree)]
struct Scaled<T> {
    values: T,
    #[tree(static)]
    power: i32,
}

#[test]
fn a_function_is_traced_once_for_each_signature() {
    let traces = Cell::new(0);
    let raise = jit(|Scaled { values, power }: Scaled<Vec<Array>>| {
        traces.set(traces.get() + 1);
        Array::concatenate(&values, 0).power(power)
    });
    let call = |values: &[Array], power| {
        raise(Scaled { values: values.to_vec(), power }).sum().item::<f64>()
    };
    for _ in 0..2 {
        assert_eq!(call(&[Array::from([2.0])], 2), 4.0);
        assert_eq!(call(&[Array::from([3.0])], 2), 9.0);
        assert_eq!(call(&[Array::from([2.0])], 3), 8.0);
        assert_eq!(call(&[Array::from([2])], 2), 4.0);
        assert_eq!(call(&[Array::from([2.0, 1.0])], 2), 5.0);
        assert_eq!(call(&[Array::from([2.0]), Array::from([1.0])], 2), 5.0);
    }
    assert_eq!(traces.get(), 5);
}

#[test]
fn threads_can_share_a_compiled_function() {
    let total = jit(|x: Array| (x * 2).cumsum(0).get(-1));
    thread::scope(|scope| {
        for value in 0..4 {
            let total = &total;
            scope.spawn(move || {
                (0..200).for_each(|_| {
                    assert_eq!(total(Array::full([500], value)).item::<i32>(), 1000 * value)
                })
            });
        }
    });
}

#[test]
fn an_argument_passed_twice_or_captured_is_not_overwritten() {
    let captured = Array::ones([100]);
    let mix =
        jit(|(a, b): (Array, Array)| (&a + 1, (a * 3 + b.flip(0) + &captured), captured.clone()));
    let x = Array::ones([100]);
    assert_eq!(
        mix((x.clone(), x)),
        (Array::full([100], 2.0), Array::full([100], 5.0), Array::ones([100]))
    );
    assert_eq!(captured, Array::ones([100]));
}

#[test]
fn a_row_gives_the_same_bits_in_any_batch() {
    let [first, second] = Key::new(0).split();
    let rows = random::normal(first, [300, 300]);
    let weights = random::normal(second, [300, 5]);
    let forward = jit(|x: Array| (x.matmul(&weights) + weights.get(0)).tanh().log_softmax(-1));
    let all = forward(rows.clone());
    for count in [1, 2, 7, 16, 33] {
        assert_eq!(forward(rows.get(..count)), all.get(..count));
    }
}

#[test]
fn a_layer_is_a_product_and_a_chain_and_unread_work_is_dropped() {
    let layer = |(x, weights, bias): (Array, Array, Array)| {
        let _unread = x.exp().sum();
        (x.matmul(&weights.transpose()) + bias).tanh() * Array::from(2.0).sqrt()
    };
    let graph =
        make_graph(layer)((Array::ones([4, 8, 5]), Array::ones([32, 5]), Array::ones([32])));
    // They share a line where they become one piece of machine code.
    assert_eq!(
        graph.kernels().replace("; ", "\n"),
        "matmul f32[32, 5] x [5, 32] + bias\nmap [4, 8, 32]: tanh, multiply\n"
    );
}

#[test]
fn a_long_sum_keeps_its_accuracy() {
    let tenths = Array::full([3_000_000], 0.1);
    for total in [tenths.sum(), jit(|x: Array| x.sum())(tenths)] {
        assert!((total.item::<f32>() / 300_000.0 - 1.0).abs() < 1e-5, "{total}");
    }
}

#[test]
fn graphviz_text_keeps_a_label_as_text() {
    let graph = make_graph(|x: Array| scan((), x, |(), row| (row.debug_print("a \"b\" \\"), ())))(
        Array::ones([2]),
    );
    assert!(
        graph.to_dot().contains(r#"[label="debug_print[\"a \\\"b\\\" \\\\\"]"];"#),
        "{}",
        graph.to_dot()
    );
    assert!(graph.to_dot().contains("subgraph cluster_"));
}

/// Standard error cannot be read from inside, so this test runs itself again.
#[test]
fn a_debug_print_fires_once_each_time_compiled_code_reaches_it() {
    if env::var_os("KEYFOLD_TEST_CHILD").is_some() {
        let noisy = |product: Array, x: Array| {
            cond(&x.greater(1), || x.debug_print("big"), || ());
            product.debug_print("so far");
            (product * x, ())
        };
        let gradient = jit(grad(|x: Array| scan(Array::from(1.0), x, noisy).0));
        assert_eq!(gradient(Array::from([2.0, 1.0])), Array::from([1.0, 2.0]));
        assert_eq!(gradient(Array::from([0.5, 3.0])), Array::from([3.0, 0.5]));
        return;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child
        .args(["a_debug_print_fires", "--nocapture"])
        .env("KEYFOLD_TEST_CHILD", "1")
        .output()
        .unwrap();
    let printed = "big: 2.0\nso far: 1.0\nso far: 2.0\nso far: 1.0\nbig: 3.0\nso far: 0.5\n";
    assert_eq!(String::from_utf8(output.stderr).unwrap(), printed);
}

#[test]
fn a_bound_function_keeps_its_parameters_whatever_it_is_given_and_gives_back() {
    let captured = Array::from(10.0);
    let function = Bindable::new(move |scale: Array, x: Array| [&scale + 1, scale * x + &captured]);
    // Small arrays lie inside their buffers, and large ones are shared.
    for len in [1, 100] {
        let [mut double, mut triple] = [2.0, 3.0].map(|it| function.bind(Array::full([len], it)));
        for rows in [1, 1, 1, 5, 5, 1] {
            let expected = |scale: f32| {
                [Array::full([len], scale + 1.0), Array::full([rows, len], 4.0 * scale + 10.0)]
            };
            let x = || Array::full([rows, len], 4.0);
            assert_eq!([double(x()), triple(x())], [expected(2.0), expected(3.0)]);
            assert_eq!(keyfold_array::without_jit(|| double(x())), expected(2.0));
        }
        let double = RefCell::new(double);
        let slope = grad(|x: Array| double.borrow_mut()(x)[1].sum())(Array::ones([1, len]));
        assert_eq!(slope, Array::full([1, len], 2.0));
    }
}

#[test]
fn the_turns_of_a_loop_give_what_separate_calls_do() {
    let turn = |scale: Array, mut key: Key, x: Array| {
        let noise = random::normal_like(key.fresh(), &x);
        let class = random::categorical(key, &(&x * &scale));
        (x + &noise * scale, (class, noise))
    };
    let stepwise = Stepwise::new(turn);
    let alone = jit(|(scale, key, x)| turn(scale, key, x));
    // Other parameters, another length and another shape.
    for (scale, turns, width) in [(0.5, 5, 3), (2.0, 5, 3), (2.0, 1, 3), (2.0, 4, 40)] {
        let keys = || (0..turns).map(Key::new).collect::<Vec<_>>();
        let mut looping = stepwise.start(scale.into(), keys());
        let mut x = Array::ones([2, width]);
        let mut notes = Vec::new();
        for key in keys() {
            let (next, noted) = alone((scale.into(), key, x.clone()));
            x = looping.take(x);
            assert_eq!(x, next);
            notes.push(noted);
        }
        assert_eq!(looping.finish(), tree::stack(&notes));
    }
}

#[test]
fn a_chain_that_nothing_reads_shares_the_loop_of_the_one_that_it_reads() {
    let update = |[weights, gradient, target, x]: [Array; 4]| {
        let weights = weights - gradient;
        (x.matmul(&weights), 0.5 * (target + &weights), weights)
    };
    let kernels = make_graph(update)([(); 4].map(|()| Array::ones([32, 32]))).kernels();
    assert!(kernels.starts_with("map [32, 32]: subtract, add, multiply\n"), "{kernels}");
}

#[test]
fn a_stacked_result_that_is_passed_in_again_keeps_any_new_shape() {
    let sums = keyfold_array::Stackable::new(Device::Cpu(0), |x: Array| x.cumsum(0));
    let mut stacker = keyfold_array::Stacker::default();
    let mut call =
        |x| sums.finish(&stacker.run(vec![(0, sums.begin(x))]).remove(0).1.result.unwrap());
    let once = call(Array::from([1, 1, 1, 1]));
    let twice = call(once);
    assert_eq!(twice, Array::from([1, 3, 6, 10]));
    assert_eq!(call(twice.reshape([2, 2])), Array::from([[1, 3], [7, 13]]));
}
