use std::ops::Range;

use keyfold_array::prelude::*;
use keyfold_array::random::Replacement;

fn draws(mut key: Key) -> Vec<Array> {
    vec![
        random::normal(key.fresh(), [3]),
        random::randint(key.fresh(), [2], 0, 1000),
        random::permutation(key.fresh(), 5),
        random::categorical(key.fresh(), &Array::zeros([4, 3])),
        random::orthogonal(key.fresh(), [3, 2], 1.0),
        random::weighted_choice(
            key.fresh(),
            [4],
            3,
            &Array::from([1.0, 2.0, 3.0]),
            Replacement::With,
        ),
        random::uniform(key.fold_in(Array::from(7)), []),
    ]
}

#[test]
fn keys_give_the_same_draws_under_every_transformation() {
    let looped = tree::stack(&Key::new(5).split_vec(4).into_iter().map(draws).collect::<Vec<_>>());
    assert_eq!(vmap(draws)(Key::new(5).split_batch(4)), looped);
    assert_eq!(jit(|key: Key| vmap(draws)(key.split_batch(4)))(Key::new(5)), looped);
    assert_eq!(scan((), Key::new(5).split_batch(4), |(), key| ((), draws(key))).1, looped);
}

#[test]
fn a_stream_continues_past_32_bits() {
    let stream = Key::new(0).into_stream();
    assert_ne!(stream.get(1 << 32), stream.get(0));
    assert_eq!(stream.get(u32::MAX.into()), Key::new(0).fold_in(u32::MAX));
}

#[test]
fn a_generator_gives_the_bits_of_its_key() {
    let mut words = Key::new(9).into_rng();
    let mut doubles = Key::new(9).into_rng();
    assert_eq!(Array::from([words.next_u32(), words.next_u32()]), random::bits(Key::new(9), [2]));
    assert_eq!(
        Array::from([doubles.next_u64(), doubles.next_u64()]),
        random::bits_as(Key::new(9), [2], DType::U64)
    );
}

#[test]
fn a_normal_draw_has_gradients_for_its_mean_and_standard_deviation() {
    let total = |(mean, std_dev): (Array, Array)| {
        random::normal_with(Key::new(0), [3], mean, std_dev).sum()
    };
    let gradients = grad(total)((Array::from(1.0), Array::full([3], 2.0)));
    assert_eq!(gradients, (Array::from(3.0), random::normal(Key::new(0), [3])));
}

#[test]
fn normal_draws_of_every_float_type_are_finite_and_standard() {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let x = random::normal_like(Key::new(1), &Array::zeros_as([40_000], dtype));
        assert_eq!(x.dtype(), dtype);
        // The tolerances are four standard errors, plus the bias of a grid of 128 values.
        let [mean, std_dev] = [x.mean(), x.std(0)].map(|moment| moment.item::<f64>());
        assert!(
            mean.abs() < 0.02 + 0.02 && (std_dev - 1.0).abs() < 0.015 + 0.01,
            "{dtype}: {mean}, {std_dev}"
        );
    }
}

#[test]
fn extreme_bits_give_finite_values_in_range_and_never_an_impossible_class() {
    // A search with JAX found these seeds. A float takes the upper 23 bits.
    for (seed, upper_bits) in [(780_233, 0), (20_192_286, (1 << 23) - 1)] {
        let key = || Key::new(seed);
        assert_eq!(random::bits(key(), []).item::<u32>() >> 9, upper_bits);
        let within = |draw: Array, range: Range<f32>| range.contains(&draw.item());
        assert!(within(random::uniform(key(), []), 0.0..1.0));
        assert!(within(random::uniform_between(key(), [], -3.0, 5.0), -3.0..5.0));
        assert!(within(random::normal(key(), []), -6.0..6.0));
        assert!(within(random::truncated_normal(key(), [], -1.0, 2.0), -1.0..2.0));
        assert!(within(random::truncated_normal(key(), [], 0.0, f32::INFINITY), 0.0..6.0));
        assert!(within(random::exponential(key(), []), 0.0..16.0));
        assert!(within(random::gumbel(key(), []), -5.0..16.0));
        assert_eq!(random::bernoulli(key(), [], 0.0), false.into());
        assert_eq!(random::bernoulli(key(), [], 1.0), true.into());

        for weights in [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]].map(Array::from) {
            let only = weights.argmax();
            assert_eq!(random::categorical(key(), &weights.log()), only);
            for replacement in [Replacement::With, Replacement::Without] {
                assert_eq!(random::weighted_choice(key(), [], 3, &weights, replacement), only);
            }
        }
    }
}
