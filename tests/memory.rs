//! What allocates and what does not.

#[path = "support/allocations.rs"]
mod allocations;

use allocations::{bytes_allocated, bytes_held};
use keyfold::prelude::*;
use keyfold::rl::optim::{Optimizer, OptimizerConfig, clip_by_global_norm};

#[test]
fn a_warm_plan_allocates_nothing() {
    type Weights = [Array; 3];
    let [data_key, first, second, key] = Key::new(0).split();
    let data = random::normal(data_key, [200, 9]);
    let loss = |[hidden, bias, output]: Weights, rows: &Array| {
        let logits = (data.get(rows).matmul(&hidden) + bias).tanh().matmul(&output);
        -logits.log_softmax(-1).get(s![.., 0]).mean()
    };
    let epoch = jit(|(weights, adam, mut key): (Weights, Optimizer<Weights>, Key)| {
        let update = |(weights, adam): (Weights, Optimizer<Weights>), rows: Array| {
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
        epoch((weights.clone(), Optimizer::new(OptimizerConfig::default(), &weights), key));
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

#[test]
fn adding_and_sampling_into_slices_allocate_nothing() {
    let plain = ReplayConfig::new(1000).num_envs(2);
    let distinct = plain.clone().trajectories(1).replacement(random::Replacement::Without);
    for config in
        [plain.clone(), plain.n_step(3, 0.9).prioritized(0.6, 0.4).observations_once(), distinct]
    {
        let mut buffer =
            config.build(&Transition::like(Array::zeros([3]), Array::from(0))).unwrap();
        let mut key = Key::new(0);
        let mut draws = keyfold::rl::replay::Draws::new(8);
        let mut iterate = |steps: std::ops::Range<usize>| {
            for step in steps {
                let [observation, next_observation] = [step, step + 1].map(|at| [at as f32; 6]);
                let [terminated, truncated] = [[step % 50 == 0; 2], [false; 2]];
                buffer
                    .add_batch(Transition {
                        observation,
                        action: [0, 1],
                        reward: [1f32; 2],
                        next_observation,
                        terminated,
                        truncated,
                    })
                    .unwrap();
                if step > 10 {
                    let targets =
                        ([0f32; 24], [0; 8], [0f32; 8], [0f32; 24], [false; 8], [false; 8]);
                    buffer.sample_into(key.fresh(), targets, &mut draws).unwrap();
                }
            }
        };
        iterate(0..20);
        assert_eq!(bytes_allocated(|| iterate(20..5000)).0, 0);
    }
}

#[test]
fn a_buffer_takes_little_more_than_its_data() {
    let example = Transition::like(Array::zeros_as([100], DType::U8), Array::from(0));
    let bytes_per_step =
        |config: ReplayConfig| bytes_allocated(|| config.build(&example)).0 as f64 / 1e5;
    let config = ReplayConfig::new(100_000);
    let record = 100.0 + 4.0 + 4.0 + 100.0 + 2.0;
    assert!(bytes_per_step(config.clone()) < record + 0.1);
    assert!(bytes_per_step(config.clone().observations_once()) < record - 100.0 + 0.1);
    assert!(bytes_per_step(config.prioritized(0.6, 0.4)) < record + 5.0);
}

#[test]
fn memory_is_flat_over_many_actions_and_updates() {
    let off_policy =
        "train_every: 10, batch_size: 4, buffer_size: 1000, n_step: 3, prioritized: true";
    for (env, algorithm, settings) in [
        ("CartPole-v1", "reinforce", "rollout_steps: 10"),
        ("Pendulum-v1", "a2c", "rollout_steps: 10"),
        ("CartPole-v1", "ppo", "rollout_steps: 40, epochs: 1"),
        ("CartPole-v1", "dqn", off_policy),
        ("Pendulum-v1", "sac", off_policy),
        ("Pendulum-v1", "td3", off_policy),
    ] {
        let config = keyfold::Config::parse(&format!(
            "{{ env: {env}, env_options: {{ max_episode_steps: 20 }}, num_envs: 1, network: {{ \
             hidden: [4] }},
               normalize: {{ observations: true, rewards: true }}, algorithm: {algorithm}, \
             {algorithm}: {{ {settings} }} }}"
        ));
        let mut trainer = config.unwrap().trainer(1).unwrap();
        let [early, late] = [5_000, 105_000].map(|steps| {
            while trainer.steps() < steps {
                trainer.step().unwrap();
            }
            bytes_held()
        });
        assert!(late - early < 1000, "{algorithm} grew from {early} to {late} bytes");
    }
}
