//! What allocates and what does not.

#[path = "support/allocations.rs"]
mod allocations;

use allocations::bytes_allocated;
use keyfold::prelude::*;
use keyfold::rl::optim::{Adam, AdamConfig, clip_by_global_norm};

#[test]
fn a_warm_plan_allocates_nothing() {
    type Weights = [Array; 3];
    let [data_key, first, second, key] = Key::new(0).split();
    let data = random::normal(data_key, [200, 9]);
    let loss = |[hidden, bias, output]: Weights, rows: &Array| {
        let logits = (data.get(rows).matmul(&hidden) + bias).tanh().matmul(&output);
        -logits.log_softmax(-1).get(s![.., 0]).mean()
    };
    let epoch = jit(|(weights, adam, mut key): (Weights, Adam<Weights>, Key)| {
        let update = |(weights, adam): (Weights, Adam<Weights>), rows: Array| {
            let (loss, gradients) = value_and_grad(|weights| loss(weights, &rows))(weights.clone());
            (adam.update(&weights, &clip_by_global_norm(&gradients, 0.5), &Array::from(0.01)), loss)
        };
        let ((weights, adam), losses) =
            scan((weights, adam), random::permutation(key.fresh(), 200).reshape([4, -1]), update);
        ((weights, adam, key), losses.mean())
    });

    let weights =
        [random::normal(first, [9, 33]), Array::zeros([33]), random::normal(second, [33, 3])];
    let (state, first_loss) =
        epoch((weights.clone(), Adam::new(AdamConfig::default(), &weights), key));
    let (bytes, (_, last_loss)) =
        bytes_allocated(|| (0..20).fold((state, first_loss.clone()), |(state, _), _| epoch(state)));
    assert_eq!(bytes, 0);
    assert!(last_loss.item::<f32>() < first_loss.item::<f32>() / 2.0);
}

const LARGE: usize = 1_000_000;

#[test]
fn a_sole_owner_is_updated_where_it_is() {
    let updates: [fn(Array) -> Array; 6] = [
        |x| x.into_at(3).set(7.0),
        |x| x.into_at(s![-1, 2..4]).add(1.0),
        |x| x.into_at(Array::from([1, 5])).multiply(2.0),
        |x| jit(|x: Array| x.into_at(0).set(1.0).into_at(1).max(2.0))(x),
        |mut x| {
            x += 1.0;
            x
        },
        |mut x| {
            x *= Array::arange(10);
            x
        },
    ];
    for (at, update) in updates.into_iter().enumerate() {
        let x = Array::ones([LARGE / 10, 10]);
        let (bytes, updated) = bytes_allocated(|| update(x));
        assert!(bytes < LARGE / 10, "update {at} allocates {bytes} bytes");

        let shared = Array::ones([LARGE / 10, 10]);
        assert_eq!(update(shared.clone()), updated);
        assert_ne!(updated, shared);
        assert_eq!(
            shared,
            Array::ones([LARGE / 10, 10]),
            "update {at} changes another owner's values"
        );
    }
}

#[test]
fn changing_only_the_shape_copies_nothing() {
    let x = Array::ones([LARGE]);
    let (bytes, reshaped) = bytes_allocated(|| x.reshape([-1, 10]).expand_dims(0).squeeze());
    assert_eq!((bytes, reshaped.shape()), (0, &[LARGE / 10, 10][..]));
}
