use keyfold_array::prelude::*;
use keyfold_array::random::Replacement;
use keyfold_array::random::rand_core::Rng;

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
fn a_stream_goes_on_past_32_bits() {
    let stream = Key::new(0).into_stream();
    assert_ne!(stream.get(1 << 32), stream.get(0));
    assert_eq!(stream.get(u32::MAX.into()), Key::new(0).fold_in(u32::MAX));
}

#[test]
fn a_generator_gives_the_bits_of_its_key() {
    let (mut words, mut doubles) = (Key::new(9).into_rng(), Key::new(9).into_rng());
    assert_eq!(Array::from([words.next_u32(), words.next_u32()]), random::bits(Key::new(9), [2]));
    assert_eq!(
        Array::from([doubles.next_u64(), doubles.next_u64()]),
        random::bits_as(Key::new(9), [2], DType::U64)
    );
}

#[test]
fn a_normal_draw_has_gradients_for_its_mean_and_deviation() {
    let total = |(mean, deviation): (Array, Array)| {
        random::normal_with(Key::new(0), [3], mean, deviation).sum()
    };
    let gradients = grad(total)((Array::from(1.0), Array::full([3], 2.0)));
    assert_eq!(gradients, (Array::from(3.0), random::normal(Key::new(0), [3])));
}

#[test]
fn normal_draws_of_every_float_type_are_finite_and_standard() {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let x = random::normal_like(Key::new(1), &Array::zeros_as([40_000], dtype));
        assert_eq!(x.dtype(), dtype);
        // Four standard errors, and the bias of a grid of 128 values.
        let [mean, deviation] = [x.mean(), x.std(0)].map(|moment| moment.item::<f64>());
        assert!(
            mean.abs() < 0.02 + 0.02 && (deviation - 1.0).abs() < 0.015 + 0.01,
            "{dtype}: {mean}, {deviation}"
        );
    }
}
