//! Whole functions: their waves, memory, loops and branches, and what a call costs.

use keyfold::array::{
    Stackable, Stacker, device_get, device_put, devices, launches, read_back, transfers,
    with_default_device,
};
use keyfold::prelude::*;
use proptest::prelude::ProptestConfig;
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};

use crate::programs::programs;
use crate::{both, gpu, whole};

/// More elements than share an allocation.
const LARGE: usize = 70_000;

/// What `function` gives on the GPU, and the launches and downloads that it takes.
fn counted<T: Tree, U: Tree>(inputs: &T, function: impl Fn(T) -> U) -> (U, u64, u64) {
    let inputs = device_put(inputs, gpu());
    let before = (launches().count, transfers().downloads);
    let result = with_default_device(gpu(), || jit(function)(inputs));
    let after = (launches().count, transfers().downloads);
    (device_get(&result), after.0 - before.0, after.1 - before.1)
}

#[test]
fn random_programs_and_their_gradients_give_the_cpus_results() {
    // `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more cases or other ones.
    let config = ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..ProptestConfig::default()
    };
    let outcome =
        TestRunner::new(contextualize_config(config)).run(&programs(8, 70, 40), |program| {
            let [ours, theirs] = both(program.inputs(0, DType::F32), |inputs| {
                [program.run(inputs.clone()), grad(|inputs| program.loss(inputs))(inputs)].concat()
            });
            for (ours, theirs) in ours.iter().zip(&theirs) {
                let error = (ours - theirs).abs().max() / theirs.abs().max().maximum(1);
                assert!(error.item::<f64>() < 2e-4, "{ours} is not {theirs}");
            }
            Ok(())
        });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn a_chain_with_many_operands_and_control_flow_give_the_cpus_results() {
    let terms: [Array; 70] = std::array::from_fn(|at| Array::arange(20) * at as i32);
    let [ours, theirs] =
        both(terms, |terms| terms.iter().fold(terms[1].clone(), |sum, term| sum * 3 - term));
    assert_eq!(ours, theirs);

    let [ours, theirs] = both([Array::from([27, 6, 1])], |[starts]| {
        let next = |(x, count): (Array, Array)| {
            (cond(&(&x % 2).equal(0), || x.floor_divide(2), || &x * 3 + 1), count + 1)
        };
        let length = |(), x: Array| {
            ((), while_loop((x.clone(), x.zeros_like()), |(x, _)| x.greater(1), next).1)
        };
        scan_reverse((), starts, length).1
    });
    assert!(ours == theirs && ours == Array::from([111, 8, 0]));
}

#[test]
fn a_chain_of_more_allocations_than_a_kernel_can_bind_gives_the_cpus_result() {
    let terms: [Array; 40] = std::array::from_fn(|at| whole(at as u64, &[LARGE]));
    let [ours, theirs] = both(terms, |terms| {
        let doubled: Vec<Array> = terms.iter().map(|term| term * 2).collect();
        (terms.into_iter().sum::<Array>(), doubled)
    });
    assert_eq!(ours, theirs);
}

#[test]
fn carries_can_swap_repeat_and_be_updated_in_nested_loops() {
    for len in [3, LARGE] {
        let start = [0, 1, 2, 3].map(|seed| whole(seed, &[len]));
        let [ours, theirs] = both((start, whole(4, &[3, 2, 2])), |(start, grid)| {
            let inner = |[a, b, c, table]: [Array; 4], row: Array| {
                let sum = &a + b.flip(0);
                let old = table.get(1);
                let table = table.into_at(row.abs().astype(DType::I32) % 3).add(&row);
                ([b, sum.clone(), sum - c, table], old)
            };
            scan(start, grid, |[a, b, c, table], rows| {
                let ([d, e, f, table], olds) = scan_reverse([a.clone(), b, c, table], rows, inner);
                ([e.clone(), e, (d + f + a) % 5, table], olds)
            })
        });
        assert_eq!(ours, theirs, "{len}");
    }
}

#[test]
fn an_update_is_in_place_only_if_nothing_shares_the_array() {
    for len in [9, LARGE] {
        let kept = device_put(&Array::arange(len), gpu());
        let update = jit(|table: Array| table.into_at(s![2..4]).set(-1));
        let changed = update(kept.clone());
        assert_eq!(device_get(&kept), Array::arange(len));

        let before = launches().count;
        let again = update(changed);
        // A small array is first copied into the call's memory.
        assert_eq!(launches().count - before, if len == LARGE { 1 } else { 2 });
        assert_eq!(device_get(&again), Array::arange(len).at(s![2..4]).set(-1));
    }
}

#[test]
fn an_elementwise_loop_is_one_launch_however_long_and_wide() {
    for shape in [[5, 3], [300, 1000]] {
        let returns = |rewards: Array| {
            let step = |later: Array, reward: Array| (&reward - &later, reward - later);
            scan_reverse(rewards.get(0).zeros_like(), rewards, step).1
        };
        let rewards = whole(0, &shape);
        let (ours, launches, _) = counted(&rewards, returns);
        assert_eq!(ours, returns(rewards));
        // The others copy a small input in, and set the carry.
        assert!(launches <= 3, "{launches} for {shape:?}");
    }
}

#[test]
fn independent_operations_share_a_launch() {
    let layers = |count: u64| (0..count).map(|seed| whole(seed, &[40, 40])).collect::<Vec<_>>();
    let squares = |layers: Vec<Array>| tree::map(&layers, |x| x.matmul(x).abs().sum_axis(0));
    let [(_, few, _), (ours, many, _)] = [1, 30].map(|count| counted(&layers(count), squares));
    assert_eq!((ours, many), (squares(layers(30)), few));
}

#[test]
fn a_short_chain_shares_the_launch_of_the_product_before_it() {
    let inputs = [whole(0, &[3, 40, 30]), whole(1, &[3, 30, 20]), whole(2, &[3, 1, 20])];
    let (_, plain, _) = counted(&inputs, |[x, weights, _]| x.matmul(&weights));
    let (_, layer, _) = counted(&inputs, |[x, weights, bias]| (x.matmul(&weights) + bias).tanh());
    assert_eq!(layer, plain);
}

/// One step of a row of 12 numbers, in several waves.
fn stir(row: &Array, weights: &Array) -> Array {
    let turned = row.reshape([3, 4]).transpose().ravel().roll(1, 0);
    let mixed = Array::concatenate(&[&turned, row], 0).matmul(weights) % 5;
    mixed.get(mixed.argsort(0)) - mixed.max() + row.get(mixed.argmin())
}

#[test]
fn the_small_waves_of_a_loop_over_independent_rows_share_a_launch() {
    for rows in [1, 6, 101, 640] {
        let inputs = (whole(0, &[rows, 12]), whole(1, &[rows, 24, 12]));
        let stirred = |steps: usize| {
            vmap(move |(row, weights): (Array, Array)| {
                scan(row, Array::arange(steps), |row, step| (stir(&row, &weights) + step, row))
            })
        };
        let [(_, fewer, _), (ours, more, _)] = [2, 3].map(|steps| counted(&inputs, stirred(steps)));
        assert_eq!(ours, stirred(3)(inputs), "{rows} rows");
        // The product's cubes have 32 sums each, so 101 rows leave it a launch of its own.
        assert!(more - fewer <= 3, "a step of {rows} rows takes {} launches", more - fewer);
    }
}

#[test]
fn rows_that_read_each_other_in_a_loop_wait_for_each_other() {
    let mixes: [fn(&Array) -> Array; 4] = [
        |x| x.roll(1, 0),
        |x| x.flip(0),
        |x| x.max_axis(0) - x,
        |x| x.get(x.get(s![.., 0]).abs().astype(DType::I32) * 97),
    ];
    for (at, mix) in mixes.into_iter().enumerate() {
        let [ours, theirs] = both([whole(0, &[512, 12]), whole(1, &[24, 12])], |[x, weights]| {
            let step = |x: Array, _| (mix(&vmap(|row: Array| stir(&row, &weights))(x)) % 7, ());
            scan(x, Array::arange(4), step).0
        });
        assert_eq!(ours, theirs, "mix {at}");
    }
}

#[test]
fn a_branch_in_a_loop_makes_no_transfer() {
    let walk = |moves: Array| {
        scan(Array::zeros([50]), moves, |x, step: Array| {
            let inner = || cond(&step.less(-2), || x.flip(0) + Array::arange(50), || &x - 1);
            let next = cond(&step.greater(0), || x.cumsum(0) % 7, inner);
            (next, x.sum())
        })
    };
    let moves = whole(0, &[20]);
    let (ours, _, downloads) = counted(&moves, walk);
    assert_eq!((ours, downloads), (walk(moves), 0));
}

#[test]
fn arrays_move_only_when_they_have_to() {
    assert!(devices().contains(&gpu()));
    let moved = |since: keyfold::array::Transfers| {
        (transfers().uploads - since.uploads, transfers().downloads - since.downloads)
    };
    let start = transfers();
    let (x, y) = device_put(&(Array::ones([100]), Array::arange(100)), gpu());
    let results = (0..10).fold((x, y), |(x, y), _| (x * 2, y + 1));
    assert_eq!(moved(start), (1, 0));
    read_back(&results);
    assert_eq!(
        (results.0.as_slice::<f32>()[0], results.1.as_slice::<i32>()[0], moved(start)),
        (1024.0, 10, (1, 1))
    );
}

#[test]
fn large_arrays_of_narrow_types_arrive_as_they_were() {
    let numbers =
        random::randint(Key::new(0), [LARGE + 3], -40_000, 40_000) * (Array::arange(LARGE + 3) % 3);
    for dtype in [DType::Bool, DType::U8, DType::I8, DType::U16, DType::I16] {
        let [ours, theirs] = both(numbers.astype(dtype), |x| [x.astype(DType::I32), x.flip(0)]);
        assert!(ours == theirs, "{dtype}");
    }
}

#[test]
fn a_large_array_of_zeros_makes_no_transfer() {
    let before = transfers().uploads;
    let zeros = device_put(&Array::from_slice(&vec![0.0f32; LARGE], [LARGE]), gpu());
    assert_eq!(transfers().uploads, before);
    assert_eq!(zeros.into_at(5).set(2).sum().item::<f32>(), 2.0);
}

#[test]
fn a_stack_that_runs_ahead_answers_from_the_queued_call_unless_a_caller_changes_course() {
    let doubling = Stackable::new(gpu(), |x: Array| x * 2 + 1);
    let mut stacker = Stacker::default();
    let mut advance = |x: Array| {
        let before = launches().count;
        let (_, answer) = stacker.run(vec![(0, doubling.begin(x))]).remove(0);
        let was_queued = launches().count == before;
        stacker.run_ahead();
        (doubling.finish(&answer.result.unwrap()), was_queued)
    };
    let mut x = Array::from([0, 10]);
    let mut were_queued = Vec::new();
    for _ in 0..4 {
        let was_queued;
        (x, was_queued) = advance(x);
        were_queued.push(was_queued);
    }
    assert_eq!((&x, &were_queued[..]), (&Array::from([15, 175]), &[false, false, true, true][..]));
    assert_eq!(advance(x + 1), (Array::from([33, 353]), false));
}

#[test]
fn arrays_that_are_read_in_several_pieces_come_back_as_they_were() {
    // A piece has 2^23 elements, so the second array is divided and shares pieces with the others.
    let arrays = [1000, (1 << 23) + 77, LARGE].map(|len| Array::arange(len) + len as i32);
    assert!(device_get(&device_put(&arrays, gpu())) == arrays);
}
