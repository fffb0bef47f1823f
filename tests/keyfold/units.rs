//! `normalize: auto` makes learning independent of the units of observations and rewards.

use keyfold::envs::{ArrayEnv, ArrayStep, VecStep};
use keyfold::prelude::*;
use keyfold::rl::nn::NetworkConfig;
use keyfold::rl::normalize::{NormalizeConfig, Normalizer};
use keyfold::rl::{A2cConfig, Policy, Setup, Task};
use keyfold::{Config, EnvEntry, Registry, Run, RunOptions};
use serde::{Deserialize, Serialize};
use tempfile::tempdir;

use crate::finished;

/// A walk along a line, which is paid for staying near 0. Its second value is constant.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Walk {
    seen_as: f32,
    paid_as: f32,
    is_discrete: bool,
}

impl ArrayEnv for Walk {
    type State = Array;

    fn observation_space(&self) -> Space {
        Space::unbounded([2])
    }

    fn action_space(&self) -> Space {
        if self.is_discrete { Space::Discrete(3) } else { Space::symmetric([1.0]) }
    }

    fn reset(&self, key: Key) -> Array {
        random::uniform_between(key, [1], -1, 1)
    }

    fn step(&self, place: Array, action: &Array, _: Key) -> ArrayStep<Array> {
        let push = if self.is_discrete { action.astype(DType::F32) - 1 } else { action.clone() };
        let place = place + 0.1 * push;
        let reward = -place.abs().sum() * f64::from(self.paid_as);
        ArrayStep::new(place, reward, Array::from(false))
    }

    fn observe(&self, place: &Array) -> Observations {
        (Array::concatenate(&[place, &Array::from([0.3])], 0) * f64::from(self.seen_as)).into()
    }
}

fn walk(algorithm: &str, overrides: &[&str]) -> Config {
    let entry = EnvEntry::of_arrays("walk", |walk: &Walk| Ok(walk.clone()));
    let registry =
        Registry::new().env(entry.with_max_episode_steps(20)).algorithm::<A2cConfig>("mine");
    let section = match algorithm {
        "ppo" | "a2c" | "reinforce" | "pqn" | "mine" => "rollout_steps: 16",
        _ => "warmup_steps: 100, batch_size: 16, train_every: 8",
    };
    let is_discrete = ["dqn", "pqn"].contains(&algorithm);
    let yaml = format!(
        "{{ env: walk, env_options: {{ seen_as: 1, paid_as: 1, is_discrete: {is_discrete} }},
            algorithm: {algorithm}, {algorithm}: {{ {section} }}, total_steps: 400,
            network: {{ hidden: [8] }}, eval: {{ episodes: 2 }} }}"
    );
    registry.parse_with(&yaml, overrides).unwrap()
}

/// Multiplying by a power of two is exact, so anything that depended on units would change a bit.
#[test]
fn every_algorithm_learns_the_same_bits_in_units_that_differ_by_powers_of_two() {
    let units = [[1.0, 1.0], [0.0078125, 1024.0], [1024.0, 0.0001220703125]];
    for algorithm in ["ppo", "a2c", "reinforce", "pqn", "dqn", "sac", "td3", "tqc", "crossq", "xqc"]
    {
        // A frame stack has the host take each step, with statistics of its own.
        for frames in ["frame_stack=1", "frame_stack=2"] {
            let digests = units.map(|[seen, paid]: [f64; 2]| {
                let options = format!("env_options={{ seen_as: {seen}, paid_as: {paid} }}");
                finished(walk(algorithm, &[frames, &options]).trainer(1).unwrap()).digest()
            });
            assert!(digests.iter().all(|it| *it == digests[0]), "{algorithm}, {frames}");
        }
    }
}

#[test]
fn an_empty_mapping_and_an_algorithm_of_the_users_normalise_nothing() {
    let statistics =
        |config: Config| config.trainer(1).unwrap().policy().encoder.standardizers.len();
    assert_eq!(walk("a2c", &[]).get("normalize").unwrap(), "auto");
    assert_eq!(statistics(walk("a2c", &[])), 1);
    assert_eq!(statistics(walk("a2c", &["normalize={}"])), 0);
    assert_eq!(statistics(walk("a2c", &["normalize.rewards=true"])), 0);
    assert_eq!(statistics(walk("mine", &[])), 0);
    assert_eq!(statistics(walk("mine", &["normalize.observations=true"])), 1);
    let error = walk("a2c", &[]).with(&["normalize=true"]).unwrap_err();
    assert!(error.problem.contains("must be `auto`, `{}` for none"), "{error}");
    let error = walk("a2c", &[]).with(&["normalize.rewards=false"]).unwrap_err();
    assert!(error.problem.contains("give a whole mapping"), "{error}");
}

#[test]
fn every_preset_and_benchmark_says_what_it_normalises() {
    let configs = concat!(env!("CARGO_MANIFEST_DIR"), "/configs");
    let files =
        [configs.to_owned(), format!("{configs}/bench")].map(|it| std::fs::read_dir(it).unwrap());
    let files = files.into_iter().flatten().map(|file| file.unwrap().path());
    let files = Vec::from_iter(files.filter(|path| path.is_file()));
    assert!(files.len() > 50);
    for file in files {
        assert!(std::fs::read_to_string(&file).unwrap().contains("\nnormalize: {"), "{file:?}");
    }
}

fn normalizer(space: Space) -> Normalizer {
    normalizer_for(space, NetworkConfig::default())
}

fn normalizer_for(space: Space, network: NetworkConfig) -> Normalizer {
    let mut setup = Setup::new(100, 2);
    setup.normalize = NormalizeConfig::auto();
    setup.network = network.into();
    Normalizer::new(&Task::new(&space, &Space::Discrete(2), &setup).unwrap(), 0.0)
}

fn observe(normalizer: &mut Normalizer, seen: &Array, rewards: [f32; 2]) {
    let never = Array::from([false; 2]);
    let results = VecStep::new(rewards.into(), seen.clone(), never.clone(), never);
    normalizer.observe(&seen.clone().into(), &results);
}

#[test]
fn a_shift_is_removed_and_a_constant_reads_zero() {
    let mut normalizer = normalizer(Space::unbounded([2]));
    observe(&mut normalizer, &Array::from([[1000.0, 7.0], [1000.5, 7.0]]), [0.0; 2]);
    let features = normalizer.encoder().apply(Array::from([1000.75, 9.0])).features;
    assert_eq!(features, Array::from([2.0, 0.0]));
}

/// Two images of two pixels, with two channels.
#[test]
fn an_image_is_standardised_byte_by_byte_or_for_convolutions_scaled_by_channel() {
    let images = Array::from_slice(&[0u8, 4, 0, 12, 8, 4, 8, 12], [2, 1, 2, 2]);
    let mut convolved = NetworkConfig::default();
    convolved.conv = vec![Default::default()];
    // The second channel's mean square is 80, and its mean is 8.
    for (network, expected) in
        [(NetworkConfig::default(), [-1.0, 0.0, -1.0, 0.0]), (convolved, [0.0, 0.4, 0.0, 1.2])]
    {
        let features = |(mut normalizer, images): (Normalizer, Array)| {
            observe(&mut normalizer, &images, [0.0; 2]);
            normalizer.encoder().apply(images.get(0)).features
        };
        let new = normalizer_for(Space::image([1, 2, 2], 255), network);
        assert_eq!(jit(features)((new.in_f32(), images.clone())), Array::from(expected));
        assert_eq!(features((new, images.clone())), Array::from(expected));
    }
}

#[test]
fn a_rare_reward_is_scaled_to_ten_and_never_clipped() {
    let mut normalizer = normalizer(Space::unbounded([1]));
    (0..500).for_each(|_| observe(&mut normalizer, &Array::zeros([2, 1]), [0.0; 2]));
    observe(&mut normalizer, &Array::zeros([2, 1]), [0.0, 0.125]);
    let scaled = normalizer.scaling(normalizer.encoder()).rewards(&Array::from([0.125, 0.25]));
    assert_eq!(scaled, Array::from([10.0, 20.0]));
}

#[test]
fn a_policy_with_statistics_of_images_is_saved_and_starts_another_run() {
    let yaml = "{ env: MinAtar/Breakout-v1, algorithm: ppo, total_steps: 1024, frame_stack: 2,
                  network: { conv: [{ filters: 5 }], hidden: [4] } }";
    let config = Config::parse(yaml).unwrap();
    let policy = finished(config.trainer(1).unwrap()).policy();
    let file = tempfile::NamedTempFile::new().unwrap();
    // A lit cell is 1, and the paddle is the first of each frame's four channels.
    let scales = policy.encoder.image_standardizers[0].scale.to_vec::<f32>();
    assert_eq!((scales.len(), scales[0], scales[4]), (8, 1.0, 1.0));
    policy.save(file.path()).unwrap();
    let mut heir = config.with_seed(1).trainer(1).unwrap();
    heir.init_from_policy(&Policy::load(file.path()).unwrap()).unwrap();
    assert_eq!(tree::leaves(&heir.policy().encoder), tree::leaves(&policy.encoder));
}

#[test]
fn a_run_that_starts_from_another_normalises_as_that_did() {
    let folder = tempdir().unwrap();
    for (name, normalize) in [("none", "{}"), ("some", "{ observations: true }"), ("auto", "auto")]
    {
        let config = walk("ppo", &[&format!("normalize={normalize}")]);
        let source = folder.path().join(name);
        keyfold::train(&config, &source).unwrap();
        let mut options = RunOptions::default();
        options.init_from = Some(source);
        let heir =
            Run::create(&walk("ppo", &[]), folder.path().join(format!("{name}-2")), &options);
        assert_eq!(heir.unwrap().config().get("normalize"), config.get("normalize"));
    }
}

/// With a discount of 0, an action's value is its reward: about minus half of `paid_as` here.
#[test]
fn q_values_are_logged_in_the_environments_units() {
    for algorithm in ["dqn", "sac", "td3", "tqc", "crossq", "xqc"] {
        let section = format!("{algorithm}={{ gamma: 0, learning_rate: 0.02, train_every: 4 }}");
        let config = walk(algorithm, &[&section, "env_options.paid_as=1000", "total_steps=1200"]);
        let value = finished(config.trainer(1).unwrap()).metrics()["train/q_value"];
        assert!((-1500.0..-100.0).contains(&value), "{algorithm}: {value}");
    }
}

#[test]
fn a_compiled_iteration_without_a_delayed_update_keeps_the_latest_delayed_metrics() {
    let overrides = ["num_envs=128", "td3.train_every=128", "total_steps=1152"];
    let mut trainer = walk("td3", &overrides).trainer(1).unwrap();
    let mut losses = Vec::new();
    while !trainer.is_finished() {
        trainer.step().unwrap();
        losses.extend(trainer.metrics().get("train/actor_loss").copied());
    }
    // The second update is the first with a delayed one, and the ninth is the last.
    assert!(trainer.is_compiled() && losses.len() == 8);
    assert!(losses.chunks(2).all(|pair| pair[0] == pair[1] && pair[0] != 0.0), "{losses:?}");
}
