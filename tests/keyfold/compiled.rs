//! Array environments, and iterations that are compiled.

use std::collections::VecDeque;

use keyfold::envs::{ArrayEnv, ArrayEnvs, ArrayStep, check_env};
use keyfold::prelude::*;
use keyfold::rl::normalize::Normalizer;
use keyfold::rl::replay::ArrayBuffer;
use keyfold::rl::{Setup, Task, Trainer, TrainerStack};
use keyfold::{Config, EnvEntry, Registry};
use proptest::prelude::*;

use crate::{finished, varied};

/// Each algorithm that acts, with as many options as go together, for [`compiled`].
const COMPILED: [&str; 11] = [
    "env: 'array:Acrobot-v1', algorithm: reinforce, reinforce: { rollout_steps: 20 }",
    "env: 'array:Pendulum-v1', algorithm: a2c, a2c: { rollout_steps: 20, sde: true, sde_hold: 3 }",
    "env: 'array:Pendulum-v1', algorithm: ppo, ppo: { rollout_steps: 20, target_kl: 1e-4, clip: { from: 0.2, to: 0 } }",
    "env: 'array:MountainCar-v0', algorithm: ppo, network: { hidden: [5], gru: 9 }, ppo: { rollout_steps: 20, minibatch_size: 40, epochs: 1 }",
    "env: 'array:MinAtar/Breakout-v1', algorithm: pqn, pqn: { rollout_steps: 20 },
     network: { conv: [{ filters: 3, stride: 2, padding: 1, pool: 2 }], hidden: [21], layer_norm: true }",
    "env: 'array:CartPole-v1', algorithm: dqn, dqn: { double: true, noisy: true, target_every: 52, UNIFORM }",
    "env: 'array:MountainCarContinuous-v0', algorithm: sac, sac: { sde: true, sde_hold: 7, UNIFORM }",
    "env: 'array:Pendulum-v1', algorithm: td3, td3: { noise: ornstein_uhlenbeck, policy_delay: 3, UNIFORM }",
    "env: 'array:Pendulum-v1', algorithm: tqc, tqc: { critics: 3, quantiles: 5, UNIFORM }",
    "env: 'array:Pendulum-v1', algorithm: crossq, crossq: { renorm_warmup: 40, UNIFORM }",
    "env: 'array:Pendulum-v1', algorithm: xqc, xqc: { atoms: 11, UNIFORM }",
];

fn compiled(entries: &str) -> Config {
    let uniform = "n_step: 3, buffer_size: 333, warmup_steps: 52, batch_size: 19, train_every: 15, gradient_steps: 2";
    varied(&entries.replace("UNIFORM", uniform)).with(&["total_steps=710"]).unwrap()
}

/// The digests of `configs`, trained as one stack.
fn stacked(configs: Vec<Config>) -> Vec<String> {
    let mut stack = TrainerStack::new(configs.iter().map(|it| it.trainer(1).unwrap()).collect());
    while !stack.is_finished() {
        assert!(stack.step().is_empty());
    }
    stack.trainers().iter().map(Trainer::digest).collect()
}

fn alone(config: &Config) -> String {
    finished(config.trainer(1).unwrap()).digest()
}

#[test]
fn each_algorithm_has_its_own_bits_in_a_stack_and_after_a_snapshot() {
    for entries in COMPILED {
        let configs = Vec::from_iter((0..3).map(|seed| compiled(entries).with_seed(seed)));
        let digests = Vec::from_iter(configs.iter().map(alone));
        assert_ne!(digests[0], digests[1], "{entries}");

        let [mut first, mut second] = [(); 2].map(|()| configs[0].trainer(1).unwrap());
        assert!(first.is_compiled(), "{entries}");
        while first.steps() < 400 {
            first.step().unwrap();
        }
        assert!(second.restore(&first.snapshot().unwrap()).unwrap());
        assert_eq!(finished(second).digest(), digests[0], "{entries}");
        assert_eq!(stacked(configs), digests, "{entries}");
    }
}

#[test]
fn a_stack_takes_runs_of_other_settings_shapes_and_lengths() {
    let changes = [
        "ppo.gamma=0.9",
        "ppo.gamma=0.95",
        "ppo.learning_rate=0.01",
        "env_options.g=3",
        "total_steps=300",
        "network.hidden=[7]",
    ];
    let configs = Vec::from(changes.map(|change| compiled(COMPILED[2]).with(&[change]).unwrap()));
    assert_eq!(Vec::from_iter(configs.iter().map(alone)), stacked(configs));
}

#[test]
fn array_environments_work_wherever_others_do() {
    let registry = Registry::new();
    let entries = Vec::from_iter(registry.envs().filter(|entry| entry.id().starts_with("array:")));
    assert_eq!(entries.len(), 7);
    entries.iter().for_each(|entry| check_env(&entry.factory().unwrap()).unwrap());
    for change in ["frame_stack=2", "sac.prioritized=true", "sac.train_every=7"] {
        let trainer = finished(compiled(COMPILED[6]).with(&[change]).unwrap().trainer(1).unwrap());
        assert!(!trainer.is_compiled() && trainer.metrics()["train/n_updates"] > 0.0);
    }
}

#[test]
fn bursts_come_at_each_interval_after_the_warm_up() {
    for (every, total, updates) in [(15, 710, 44), (5, 710, 132), (1, 500, 448), (200, 710, 3)] {
        let changes = [format!("sac.train_every={every}"), format!("total_steps={total}")];
        let trainer = finished(
            compiled(COMPILED[6]).with(&[&changes[0], &changes[1]]).unwrap().trainer(1).unwrap(),
        );
        // Each multiple of `every` after step 52 has a burst of two updates.
        assert_eq!(
            (trainer.steps(), trainer.metrics()["train/n_updates"]),
            (total, 2.0 * updates as f64)
        );
    }
}

#[test]
fn a_longer_run_takes_over_the_buffer() {
    let config =
        compiled(COMPILED[7]).with(&["td3.buffer_size=10000", "td3.learning_rate=1e-3"]).unwrap();
    let mut short = finished(config.with(&["total_steps=420"]).unwrap().trainer(1).unwrap());
    let mut long = config.trainer(1).unwrap();
    long.restore(&short.snapshot().unwrap()).unwrap();
    assert_eq!(finished(long).digest(), alone(&config));
}

#[test]
fn a_run_starts_from_one_in_the_scalar_twin() {
    let config = compiled(COMPILED[2]);
    let mut scalar = finished(config.with(&["env=Pendulum-v1"]).unwrap().trainer(1).unwrap());
    let [mut from_run, mut from_policy] = [(); 2].map(|()| config.trainer(1).unwrap());
    from_run.init_from(&scalar.snapshot().unwrap()).unwrap();
    from_policy.init_from_policy(&scalar.policy()).unwrap();
    let seen = random::normal(Key::new(0), [9, 3]);
    let act = |trainer: &Trainer| trainer.policy().act(&seen);
    for trainer in [from_run, from_policy] {
        assert!((act(&trainer) - act(&scalar)).abs().max().item::<f32>() < 1e-5);
        finished(trainer);
    }
}

/// Pays its count of steps, and ends after three. Its state may change its type.
struct Count(DType);

impl ArrayEnv for Count {
    type State = Array;

    fn observation_space(&self) -> Space {
        Space::unbounded([1])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn reset(&self, _: Key) -> Array {
        Array::zeros([1])
    }

    fn step(&self, count: Array, _: &Array, _: Key) -> ArrayStep<Array> {
        let next = count + 1;
        ArrayStep::new(next.astype(self.0), next.get(0), next.get(0).equal(3))
    }

    fn observe(&self, count: &Array) -> Observations {
        count.clone().into()
    }
}

#[test]
fn episodes_end_restart_and_are_scored() {
    for (limit, next, scores, is_cut) in [
        (9, [1.0, 2.0, 3.0, 1.0], [0.0, 0.0, 6.0, 0.0], false),
        (3, [1.0, 2.0, 3.0, 1.0], [0.0, 0.0, 6.0, 0.0], false),
        (2, [1.0, 2.0, 1.0, 2.0], [0.0, 3.0, 0.0, 3.0], true),
    ] {
        let envs = ArrayEnvs::new(Count(DType::F32)).unwrap().time_limit(limit);
        let step = |states, key| {
            let (states, results, scores) = envs.step(states, &Array::from([0]), key);
            (states, (results, scores))
        };
        let (results, ended) = scan(envs.reset(Key::new(0), 1), Key::new(1).split_batch(4), step).1;
        assert_eq!(
            [results.next_observations.array().ravel(), ended.returns.ravel()],
            [next, scores].map(Array::from)
        );
        assert_eq!(
            [results.truncated.any().item::<bool>(), results.terminated.any().item()],
            [is_cut, !is_cut]
        );
    }
}

#[test]
fn a_run_counts_its_episodes_and_a_broken_environment_is_named() {
    let config = |dtype| {
        Registry::new()
            .env(EnvEntry::of_arrays("Count", move |()| Ok(Count(dtype))))
            .parse("{ env: Count, algorithm: a2c, total_steps: 400 }")
    };
    let metrics = finished(config(DType::F32).unwrap().trainer(1).unwrap()).metrics();
    assert_eq!([metrics["rollout/ep_rew_mean"], metrics["rollout/ep_len_mean"]], [6.0, 3.0]);
    let error = config(DType::I32).unwrap_err().to_string();
    assert!(error.contains("the state after a step is i32[1], but must be f32[1]"), "{error}");
}

#[test]
fn a_compiled_run_that_diverges_says_so() {
    let config =
        compiled(COMPILED[1]).with(&["a2c.learning_rate=1e30", "a2c.optimizer=sgd"]).unwrap();
    let mut trainer = config.trainer(1).unwrap();
    let error = (0..7).find_map(|_| trainer.step().err()).unwrap();
    assert!(matches!(error, keyfold::rl::TrainError::Diverged { .. }), "{error}");
}

#[test]
fn statistics_in_f32_follow_those_in_f64() {
    let mut setup = Setup::new(1000, 4);
    setup.normalize.observations = true;
    setup.normalize.rewards = true;
    let task = Task::new(&Space::unbounded([3]), &Space::Discrete(2), &setup).unwrap();
    let mut wide = Normalizer::new(&task, 0.9);
    let mut narrow = wide.in_f32();
    for key in Key::new(0).split_vec(20) {
        let [a, b, c] = key.split();
        let seen = Observations::from(100 + random::normal(a, [5, 4, 3]));
        let ended = random::bernoulli(b, [5, 4], 0.2);
        let results = keyfold::envs::VecStep::new(
            random::normal(c, [5, 4]),
            seen.clone(),
            ended.clone(),
            ended,
        );
        wide.observe(&seen, &results);
        narrow = jit(|(mut narrow, seen, results): (Normalizer, _, _)| {
            narrow.observe(&seen, &results);
            narrow
        })((narrow, seen, results));
    }
    for (narrow, wide) in tree::leaves(&narrow).iter().zip(tree::leaves(&wide.in_f32())) {
        assert!(
            ((narrow - &wide).abs() / (1 + wide.abs())).max().item::<f32>() < 1e-4,
            "{narrow} {wide}"
        );
    }
}

#[test]
fn statistics_in_f32_do_not_drift_over_two_million_rows() {
    let mut setup = Setup::new(1000, 4);
    setup.normalize.observations = true;
    let task = Task::new(&Space::unbounded([1]), &Space::Discrete(2), &setup).unwrap();
    let steps = 1 + random::normal(Key::new(0), [1 << 19, 4, 1]);
    let observe = |mut normalizer: Normalizer, seen: Array| {
        let never = Array::full([4], false);
        let results =
            keyfold::envs::VecStep::new(Array::zeros([4]), seen.clone(), never.clone(), never);
        normalizer.observe(&seen.into(), &results);
        (normalizer, ())
    };
    let first = Normalizer::new(&task, 0.9).in_f32();
    let last = jit(|(first, steps)| scan(first, steps, observe).0)((first, steps.clone()));

    let values = Vec::from_iter(steps.as_slice::<f32>().iter().map(|&value| f64::from(value)));
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let variance =
        values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64;
    for (found, expected) in [(&last.moments[0].mean, mean), (&last.moments[0].variance, variance)]
    {
        assert!(
            (f64::from(found.as_slice::<f32>()[0]) - expected).abs() < 1e-4,
            "{found} {expected}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn an_array_buffers_windows_are_a_naive_models(envs in 1..4usize, spare in 0..12usize, n_step in 1..5usize, ends in prop::collection::vec(0..6u8, 3..40)) {
        let capacity = envs + spare;
        let turns = ends.len() / envs;
        // Each step's observation and reward are its number.
        let numbers = Array::arange(turns * envs).astype(DType::F32).reshape([turns, envs]);
        let kinds = Array::from_slice(&ends[..turns * envs], [turns, envs]);
        let steps = Transition { observation: numbers.clone(), action: numbers.clone(), next_observation: &numbers + 0.5, reward: numbers, terminated: kinds.equal(0), truncated: kinds.equal(1) };
        let sample = |key| {
            let empty = ArrayBuffer::new(&tree::map(&steps, |leaf| leaf.get(0).get(0)), capacity);
            let full = scan(empty, steps.clone(), |buffer, turn| (buffer.add_batch(&turn), ())).0;
            full.sample_windows(key, 200, (n_step, 0.5), envs)
        };
        let (batch, discounts) = jit(vmap(sample))(Key::new(0).split_batch(2));

        let mut kept = VecDeque::from_iter(0..turns * envs);
        kept.drain(..kept.len().saturating_sub(capacity));
        let window = |first: usize| {
            let mut last = first;
            let mut sum = first as f32;
            let mut discount = 0.5;
            for _ in 1..n_step {
                if ends[last] > 1 && kept.contains(&(last + envs)) {
                    last += envs;
                    sum += discount * last as f32;
                    discount *= 0.5;
                }
            }
            [first as f32, sum, last as f32 + 0.5, if ends[last] == 0 { 0.0 } else { discount }]
        };
        let drawn = Array::stack(&[batch.observation, batch.reward, batch.next_observation, discounts], -1);
        let mut drawn = drawn.as_slice::<f32>().as_chunks::<4>().0.to_vec();
        drawn.sort_by(|a, b| a.partial_cmp(b).unwrap());
        drawn.dedup();
        prop_assert_eq!(drawn, Vec::from_iter(kept.iter().copied().map(window)));
    }
}
