use std::fs;

use keyfold::array::random::Replacement;
use keyfold::envs::VecEnv;
use keyfold::prelude::*;
use keyfold::rl::replay::{Draws, Handle};

use crate::environments::counter;
use crate::formats::fixture;

fn example() -> Transition {
    Transition::like(Array::zeros([1]), Array::from(0))
}

/// A buffer with the steps of a counter: each earns its reward and ends as its outcome says.
fn counting(config: ReplayConfig, steps: &[(f32, Outcome)]) -> ReplayBuffer {
    let mut buffer = config.build(&example()).unwrap();
    let mut count = 0f32;
    for &(reward, outcome) in steps {
        let [terminated, truncated] =
            [Outcome::Terminated, Outcome::Truncated].map(|end| outcome == end);
        buffer
            .add(Transition {
                observation: count,
                action: 0,
                reward,
                next_observation: count + 1.0,
                terminated,
                truncated,
            })
            .unwrap();
        count = if outcome == Outcome::Running { count + 1.0 } else { 0.0 };
    }
    buffer
}

fn everything(buffer: &ReplayBuffer) -> Sample<Transition> {
    buffer.get(&buffer.handles().collect::<Vec<_>>()).unwrap()
}

/// A buffer of the numbers below `priorities.len()`, with those priorities.
fn numbered(config: ReplayConfig, priorities: &[f32]) -> (ReplayBuffer<Array>, Vec<Handle>) {
    let mut buffer = config.build(&Array::from(0)).unwrap();
    buffer.add_batch(&Array::arange(priorities.len())).unwrap();
    let handles: Vec<Handle> = buffer.handles().collect();
    buffer.update_priorities(&handles, priorities).unwrap();
    (buffer, handles)
}

#[test]
fn the_contract_runs_as_written() {
    let x = Array::arange(10);
    let y = x.at(0).set(10);
    let z = Array::ones([5, 6]).at(s![..;2, 3..]).add(7.0);
    let y = y.into_at(1).set(20);

    let [key, subkey] = Key::new(42).split();
    let buffer = random::normal(subkey, [100, 8]);
    let (batch, key) = sample_experience(key, &buffer, 32);
    let values: Vec<f32> = batch.to_vec();

    assert_eq!((x.get(..3), y.get(..3)), (Array::from([0, 1, 2]), Array::from([10, 20, 2])));
    assert_eq!((z.sum().item::<f32>(), values.len()), (30.0 + 9.0 * 7.0, 32 * 8));
    assert_ne!(key, Key::new(42));
}

/// The rows come from JAX 0.10.2: `key, subkey = split(key)`, then `randint(subkey, (6,), 0,
/// 1000)`.
#[test]
fn sample_experience_draws_the_rows_that_jax_draws() {
    let expected =
        [[85, 72, 304, 172, 435, 204], [237, 89, 198, 43, 118, 727], [70, 202, 280, 400, 828, 962]];
    let buffer = (Array::arange(1000), Array::arange(2000).reshape([1000, 2]).astype(DType::U16));
    let eager = |key| sample_experience(key, &buffer, 6);
    for sample in [&eager as &dyn Fn(Key) -> _, &jit(eager)] {
        let mut key = Key::new(42);
        for rows in expected {
            let batch;
            (batch, key) = sample(key);
            assert_eq!(
                (batch.0, batch.1.get(s![.., 0])),
                (Array::from(rows), (Array::from(rows) * 2).astype(DType::U16))
            );
        }
    }
}

#[test]
fn the_successor_is_the_final_observation_and_a_reset_is_no_step() {
    for config in [ReplayConfig::new(9), ReplayConfig::new(9).observations_once()] {
        let mut envs =
            VecEnv::new(&EnvFactory::new(|| Ok(counter(3, |_| 1.0))), 1, Key::new(0)).unwrap();
        let mut buffer = config.build(&example()).unwrap();
        for _ in 0..5 {
            let observation = envs.observations().array().clone();
            let action = Array::from([0]);
            let step = envs.step(&action).unwrap();
            buffer
                .add_batch((
                    observation,
                    action,
                    step.rewards,
                    step.next_observations.array(),
                    step.terminated,
                    step.truncated,
                ))
                .unwrap();
        }
        let batch = everything(&buffer).batch;
        assert_eq!(batch.observation.to_vec::<f32>(), [0.0, 1.0, 2.0, 0.0, 1.0]);
        assert_eq!(batch.next_observation.to_vec::<f32>(), [1.0, 2.0, 3.0, 1.0, 2.0]);
    }
}

#[test]
fn an_n_step_sum_stays_in_its_episode_and_its_discount_follows_the_window() {
    use Outcome::*;
    let first = |steps: &[(f32, Outcome)]| {
        let Sample { batch, discounts, .. } =
            everything(&counting(ReplayConfig::new(9).n_step(3, 0.9), steps));
        [batch.reward, discounts, batch.next_observation].map(|field| field.to_vec::<f32>()[0])
    };
    assert_eq!(first(&[(1.0, Running), (2.0, Running), (3.0, Running)]), [5.23, 0.729, 3.0]);
    assert_eq!(first(&[(1.0, Running), (2.0, Truncated), (100.0, Running)]), [2.8, 0.81, 2.0]);
    assert_eq!(first(&[(1.0, Running), (2.0, Terminated), (100.0, Running)]), [2.8, 0.0, 2.0]);
}

#[test]
fn only_a_buffer_with_a_gamma_has_discounts() {
    use Outcome::*;
    let steps = [(1.0, Running), (1.0, Truncated), (1.0, Terminated)];
    let discounts = |config| everything(&counting(config, &steps)).discounts;
    assert_eq!(discounts(ReplayConfig::new(9).gamma(0.9)), Array::from([0.9, 0.9, 0.0]));
    assert_eq!(discounts(ReplayConfig::new(9)).shape(), [0]);
    assert_eq!(discounts(ReplayConfig::new(9).trajectories(2)).shape(), [0]);
}

#[test]
#[should_panic(expected = "build it with `ReplayConfig::gamma`")]
fn the_discounts_of_draws_from_a_buffer_without_a_gamma_cannot_be_read() {
    let mut buffer = ReplayConfig::new(1).build(&(Array::from(0.0), Array::from(0))).unwrap();
    buffer.add((1.0, 2)).unwrap();
    let mut draws = Draws::new(1);
    buffer.sample_into(Key::new(0), (&mut [0f32], &mut [0i32]), &mut draws).unwrap();
    draws.discounts();
}

#[test]
fn no_window_crosses_the_write_position() {
    let buffer = counting(ReplayConfig::new(4).trajectories(3), &[(0.0, Outcome::Running); 6]);
    assert_eq!(
        everything(&buffer).batch.observation.squeeze(),
        Array::from([[2.0, 3.0, 4.0], [3.0, 4.0, 5.0]])
    );
    let starts = buffer.sample(Key::new(0), 100).unwrap().batch.observation.get(s![.., 0]);
    assert_eq!((starts.min(), starts.max()), (Array::from(2.0), Array::from(3.0)));
}

#[test]
fn a_new_item_gets_the_top_priority_once() {
    for (alpha, top, mass) in [(0.5, 16.0, 4.0), (1.0, 2.7, 2.7f32)] {
        let (mut buffer, _) = numbered(ReplayConfig::new(9).prioritized(alpha, 1.0), &[1.0, top]);
        buffer.add((2,)).unwrap();
        let newest = buffer.handles().last().unwrap();
        assert_eq!(
            buffer.probability(newest),
            Some(f64::from(mass) / (1.0 + 2.0 * f64::from(mass)))
        );
    }
}

#[test]
fn a_late_priority_update_misses_an_overwritten_slot() {
    let (mut buffer, old) = numbered(ReplayConfig::new(2).prioritized(1.0, 1.0), &[1.0]);
    buffer.add_batch(([1, 2],)).unwrap();
    buffer.update_priorities(&old, &[100.0]).unwrap();
    assert!(buffer.handles().all(|handle| buffer.probability(handle) == Some(0.5)));
    assert!(buffer.probability(old[0]).is_none() && buffer.get(&old).is_err());
}

#[test]
fn weights_come_from_probabilities() {
    for (alpha, chances, weights) in
        [(1.0, [0.25, 0.75], [1.0, 1.0 / 3.0]), (0.0, [0.5, 0.5], [1.0, 1.0])]
    {
        let (mut buffer, handles) =
            numbered(ReplayConfig::new(9).prioritized(alpha, 0.2), &[1.0, 3.0]);
        buffer.set_beta(1.0).unwrap();
        assert_eq!([0, 1].map(|at| buffer.probability(handles[at]).unwrap()), chances);
        assert_eq!(buffer.get(&handles).unwrap().weights, Array::from(weights));
    }
}

/// Fails if Pearson's statistic is more than four deviations above its mean, by the cube-root
/// approximation of Wilson and Hilferty.
#[track_caller]
fn assert_frequencies(draws: impl IntoIterator<Item = i32>, masses: &[f64]) {
    let mut counts = vec![0.0; masses.len()];
    draws.into_iter().for_each(|draw| counts[draw as usize] += 1.0);
    let scale = counts.iter().sum::<f64>() / masses.iter().sum::<f64>();
    let term =
        |(count, mass): (&f64, &f64)| (count - mass * scale).powi(2) / (mass * scale).max(1e-300);
    let freedom = masses.iter().filter(|&&mass| mass > 0.0).count() as f64 - 1.0;
    let limit =
        freedom * (1.0 - 2.0 / (9.0 * freedom) + 4.0 * (2.0 / (9.0 * freedom)).sqrt()).powi(3);
    let statistic: f64 = counts.iter().zip(masses).map(term).sum();
    assert!(statistic < limit, "{statistic} is above {limit}");
}

#[test]
fn sampling_frequencies_pass_a_chi_square_test() {
    let mut key = Key::new(0);
    let mut uniform = ReplayConfig::new(300).build(&Array::from(0)).unwrap();
    uniform.add_batch(&(Array::arange(1000) % 300)).unwrap();
    assert_frequencies(uniform.sample(key.fresh(), 100_000).unwrap().batch.to_vec(), &[1.0; 300]);

    let priorities: Vec<f32> = (0..3000).map(|at| (at % 17) as f32).collect();
    let (prioritized, _) = numbered(ReplayConfig::new(3001).prioritized(0.5, 1.0), &priorities);
    let masses: Vec<f64> = priorities.iter().map(|&priority| f64::from(priority).sqrt()).collect();
    assert_frequencies(prioritized.sample(key.fresh(), 300_000).unwrap().batch.to_vec(), &masses);

    let steps =
        [[(0.0, Outcome::Running); 9].as_slice(), &[(0.0, Outcome::Terminated)]].concat().repeat(7);
    let starts = counting(ReplayConfig::new(50).trajectories(4), &steps)
        .sample(key.fresh(), 20_000)
        .unwrap()
        .batch
        .observation;
    assert_frequencies(starts.get(s![.., 0]).astype(DType::I32).to_vec(), &[1.0; 7]);
}

#[test]
fn without_replacement_each_draw_is_in_proportion_among_what_is_left() {
    let config = ReplayConfig::new(9).prioritized(1.0, 1.0).replacement(Replacement::Without);
    // The first dwarfs the rest, so redrawing repeats would never end.
    let (skewed, _) = numbered(config.clone(), &[1e30, 1.0, 2.0, 5.0, 0.0]);
    let (mild, _) = numbered(config, &[1.0, 1.0, 2.0]);
    let second = |buffer: &ReplayBuffer<Array>| -> Vec<i32> {
        Key::new(0)
            .split_vec(5000)
            .into_iter()
            .map(|key| buffer.sample(key, 2).unwrap().batch.as_slice()[1])
            .collect()
    };
    assert_frequencies(second(&skewed), &[0.0, 1.0, 2.0, 5.0, 0.0]);
    let light = 1.0 / 4.0 * (1.0 / 3.0) + 2.0 / 4.0 * (1.0 / 2.0);
    assert_frequencies(second(&mild), &[light, light, 1.0 - 2.0 * light]);
}

#[test]
fn a_record_of_ones_own_keeps_its_types_and_folds_by_its_names() {
    #[derive(Debug, PartialEq, Tree)]
    struct Seen {
        image: Array,
        speed: Array,
    }
    #[derive(Debug, PartialEq, Tree)]
    struct Frame {
        observation: Seen,
        next_observation: Seen,
        next_mask: Array,
        reward: Array,
        terminated: Array,
    }
    let seen = |at: u8| Seen {
        image: Array::from([[at; 3]; 2]),
        speed: Array::from([f64::from(at)]).astype(DType::F64),
    };
    let frame = |from: u8, to: u8, reward: f32| Frame {
        observation: seen(from),
        next_observation: seen(to),
        next_mask: Array::from([to == 1, to == 2]),
        reward: reward.into(),
        terminated: false.into(),
    };
    let mut buffer =
        ReplayConfig::new(9).n_step(2, 0.5).observations_once().build(&frame(0, 0, 0.0)).unwrap();
    (0..2).for_each(|at| buffer.add(&frame(at, at + 1, 1.0)).unwrap());
    let batch =
        std::thread::scope(|scope| scope.spawn(|| buffer.sample(Key::new(0), 1)).join().unwrap())
            .unwrap()
            .batch;
    assert_eq!(batch, tree::stack(&[frame(0, 2, 1.5)]));
}

#[test]
fn a_wide_scalar_fits_a_narrow_field() {
    let example = (Array::from(0), Array::from(0), Array::from(0.0));
    let mut buffer = ReplayConfig::new(1).build(&example).unwrap();
    buffer.add((-3i64, 4usize, 0.5f64)).unwrap();
    let batch = buffer.sample(Key::new(0), 1).unwrap().batch;
    assert_eq!(batch, (Array::from([-3]), Array::from([4]), Array::from([0.5])));
}

#[test]
fn bad_input_is_named_and_leaves_the_buffer_as_it_was() {
    let config = ReplayConfig::new(4).num_envs(2).n_step(2, 0.9).prioritized(0.6, 0.4);
    let mut buffer = config.clone().build(&example()).unwrap();
    let empty = buffer.sample(Key::new(0), 1).map(drop);
    (0..2).for_each(|_| buffer.add_to(1, (0.0, 0, 1.0, 1.0, true, false)).unwrap());
    let before = everything(&buffer);
    let handles = buffer.handles().collect::<Vec<_>>();
    let build = |config: ReplayConfig| config.build(&example()).map(drop);
    for (result, message) in [
        (empty, "steps to be ready, but 0 of 0 are"),
        (
            buffer.add_to(1, (9.0, 9, 9.0, [1f32, 2.0], true, false)),
            "`next_observation` is 2 values of f32, but must be f32[1]",
        ),
        (
            buffer.add_to(1, (Array::ones([1, 1]), 9, 9.0, 9.0, true, false)),
            "`observation` is f32[1, 1], but must be f32[1]",
        ),
        (
            buffer.add_to(1, (9.0, 0.5, 9.0, 9.0, true, false)),
            "`action` is one f64, but must be i32[]",
        ),
        (buffer.add_to(1, (9.0, 1i64 << 31, 9.0, 9.0, true, false)), "`action` is one i64"),
        (buffer.add_to(1, (9.0, 9)), "there are 2 fields"),
        (buffer.add_to(2, example()), "no environment 2 among 2"),
        (buffer.add(example()), "use `add_to` or `add_batch`"),
        (buffer.add_batch(tree::stack(&[example()])), "must be f32[2, 1]"),
        (buffer.update_priorities(&handles, &[5.0, f32::NAN]), "priority 1 is NaN"),
        (buffer.update_priorities(&handles, &[5.0, -1.0]), "priority 1 is -1"),
        (buffer.update_priorities(&handles, &[5.0]), "2 handles but 1 priorities"),
        (buffer.sample(Key::new(0), usize::MAX).map(drop), "must be from 0 to 16777216"),
        (build(ReplayConfig::new(1 << 55)), "more memory than there is"),
        (build(ReplayConfig::new(0)), "`capacity` is 0"),
        (build(config.clone().n_step(3, 0.9)), "`n_step` is 3, but must be from 1 to 2"),
        (build(ReplayConfig::new(4).gamma(1.5)), "`gamma` is 1.5, but must be from 0 to 1"),
        (build(config.clone().gamma(0.5)), "`gamma` is 0.5, but `n_step` was given 0.9"),
        (
            ReplayConfig::new(4).gamma(0.5).build(&Array::zeros([])).map(drop),
            "need a field `terminated`",
        ),
        (build(config.clone().prioritized(f64::NAN, 0.4)), "`alpha` is NaN"),
        (config.build(&Array::zeros([])).map(drop), "need a field `reward` that is one f32"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(everything(&buffer), before);
}

/// What `tests/fixtures/replay-v1` holds.
fn stored_buffer() -> ReplayBuffer {
    use Outcome::*;
    let steps = [(9.0, Running), (1.0, Running), (2.0, Truncated), (4.0, Running), (8.0, Running)];
    let mut buffer = counting(
        ReplayConfig::new(4).n_step(2, 0.5).prioritized(1.0, 1.0).observations_once(),
        &steps,
    );
    buffer.update_priorities(&buffer.handles().collect::<Vec<_>>(), &[1.0, 2.0, 4.0]).unwrap();
    buffer
}

#[test]
fn a_version_1_buffer_opens_whole() {
    let sample = everything(&ReplayBuffer::load(fixture("replay-v1"), &example()).unwrap());
    assert_eq!(
        (&sample.batch.reward, &sample.weights),
        (&Array::from([2.0, 2.0, 8.0]), &Array::from([1.0, 0.5, 0.25]))
    );
    assert_eq!(sample, everything(&stored_buffer()));
}

#[test]
fn a_damaged_newer_or_foreign_file_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    stored_buffer().save(file.path()).unwrap();
    let whole = fs::read(file.path()).unwrap();
    let refusal = |bytes: &[u8], example: Transition| {
        fs::write(file.path(), bytes).unwrap();
        ReplayBuffer::load(file.path(), &example).unwrap_err().to_string()
    };
    for at in 0..whole.len() {
        refusal(&whole[..at], example());
        refusal(
            &[&whole[..at], &[whole[at] ^ 1 << (at % 8)], &whole[at + 1..]].concat(),
            example(),
        );
    }
    assert!(refusal(b"keyfold replay buffer 9\n", example()).contains("its format is version 9"));
    assert!(
        refusal(&whole, Transition::like(Array::zeros([3]), Array::from(0)))
            .contains("its records are { observation: f32[1]")
    );
}
