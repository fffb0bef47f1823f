//! Sequences from a replay buffer, and the recurrent off-policy agents that learn from them.

use keyfold::prelude::*;
use keyfold::rl::nn::{Architecture, BodySpec, Inputs, LayerConfig, Memory, NetworkConfig, Role};
use keyfold::rl::replay::{SequenceConfig, Sequences};
use keyfold::rl::{BcConfig, Dataset, IqlConfig, Player, Policy, Schedule, Trainer, evaluate};
use keyfold::{Config, EnvEntry, Registry};
use proptest::prelude::*;

use crate::finished;

/// A buffer of two environments, whose episodes have these `lengths` in turn. An observation is its
/// environment, its episode and its step in that episode. Episodes end by termination, by
/// truncation and by being abandoned.
fn filled(config: ReplayConfig, lengths: &[usize]) -> ReplayBuffer {
    let example = Transition::like(Array::zeros([3]), Array::from(0));
    let mut buffer = config.num_envs(2).build(&example).unwrap();
    for (episode, &length) in lengths.iter().enumerate() {
        for (step, env) in (0..length).flat_map(|step| [(step, 0), (step, 1)]) {
            let seen = |step: usize| [env as f32, episode as f32, step as f32];
            let ends = step + 1 == length;
            let transition = Transition {
                observation: seen(step),
                action: 0,
                reward: 1.0,
                next_observation: seen(step + 1),
                terminated: ends && episode % 3 == 0,
                truncated: ends && episode % 3 == 1,
            };
            buffer.add_to(env, transition).unwrap();
        }
        if episode % 3 == 2 {
            buffer.abandon_episodes();
        }
    }
    buffer
}

fn triples(array: &Array) -> Vec<[f32; 3]> {
    array.to_vec::<f32>().as_chunks().0.to_vec()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn a_sequence_is_consecutive_steps_of_one_episode_and_holds_its_windows(
        lengths in proptest::collection::vec(1..12usize, 1..8),
        (burn_in, length, n_step) in (0..4usize, 1..6usize, 1..4usize),
        capacity in 8..90usize,
        batch_size in 1..20usize,
    ) {
        let config = ReplayConfig::new(capacity).n_step(n_step, 0.5).sequences(SequenceConfig::new(burn_in, length));
        let buffer = filled(config, &lengths);
        prop_assume!(buffer.can_sample(1));
        let file = tempfile::NamedTempFile::new().unwrap();
        buffer.save(file.path()).unwrap();
        let loaded = ReplayBuffer::load(file.path(), &Transition::like(Array::zeros([3]), Array::from(0))).unwrap();
        let sample = buffer.sample_sequences(Key::new(0), batch_size).unwrap();
        prop_assert_eq!(&loaded.sample_sequences(Key::new(0), batch_size).unwrap(), &sample);

        let Sequences { windows, steps, firsts, lasts, .. } = sample;
        let count = batch_size.div_ceil(length);
        prop_assert_eq!(steps.reward.shape(), [burn_in + length + n_step - 1, count]);
        let seen = triples(&steps.observation);
        for (earlier, later) in seen.iter().zip(&seen[count..]) {
            prop_assert_eq!(&earlier[..2], &later[..2]);
            prop_assert!([0.0, 1.0].contains(&(later[2] - earlier[2])));
        }
        prop_assert_eq!(&buffer.get(&windows.handles).unwrap().batch, &windows.batch);
        prop_assert_eq!(steps.observation.reshape([-1, 3]).get(&firsts), windows.batch.observation);
        prop_assert_eq!(steps.next_observation.reshape([-1, 3]).get(&lasts), windows.batch.next_observation);

        // Unless the buffer has lost them, a window has its burn-in or its episode's first step.
        for first in firsts.to_vec::<i32>().into_iter().map(|first| first as usize) {
            let earlier = (seen[first][2] - seen[first % count][2]) as usize;
            prop_assert_eq!(earlier, first / count);
            let has_wrapped = 2 * lengths.iter().sum::<usize>() > capacity;
            prop_assert!(has_wrapped || earlier >= burn_in.min(seen[first][2] as usize));
        }
    }
}

#[test]
fn every_step_is_as_likely_as_any_other_and_importance_weights_undo_priorities() {
    let lengths = [1, 9, 3, 2, 14];
    let plain = ReplayConfig::new(100).sequences(SequenceConfig::new(2, 4));
    let mut prioritized = filled(plain.clone().prioritized(1.0, 1.0), &lengths);
    let handles = Vec::from_iter(prioritized.handles());
    let priorities = Vec::from_iter((0..handles.len()).map(|at| 1.0 + (at % 3) as f32));
    prioritized.update_priorities(&handles, &priorities).unwrap();
    for buffer in [filled(plain, &lengths), prioritized] {
        let windows = buffer.sample_sequences(Key::new(0), 1 << 20).unwrap().windows;
        let mut totals = std::collections::BTreeMap::new();
        for (handle, weight) in windows.handles.iter().zip(windows.weights.to_vec::<f32>()) {
            *totals.entry(handle).or_insert(0.0) += f64::from(weight);
        }
        let mean = totals.values().sum::<f64>() / 58.0;
        // A total comes from at least 4,500 draws, so its standard error is under 2%.
        assert!(
            totals.len() == 58 && totals.values().all(|it| (it / mean - 1.0).abs() < 0.07),
            "{totals:?}"
        );
    }
}

#[test]
fn a_network_gives_at_each_position_what_it_gives_in_time_order() {
    let layers =
        [LayerConfig::Dense(5), LayerConfig::Lstm(3), LayerConfig::Gru(4), LayerConfig::Dense(6)];
    let architecture = Architecture::from(NetworkConfig::with_layers(layers));
    let network = architecture.build(Key::new(0), BodySpec::new(Role::Actor, 2), 3);
    let sequences = Inputs::from(random::normal(Key::new(1), [7, 2, 2]));
    let memory = Memory::new(Array::zeros([2, 10]), Array::full([7, 2], false));
    let all = network.forward(sequences.clone().with_memory(memory)).reshape([14, 3]);
    let positions = Array::from([13, 0, 4, 4, 9]);
    let mut inputs = sequences;
    inputs.positions = Some(positions.clone());
    assert_eq!(network.forward(inputs), all.get(&positions));
}

/// Shows a cue of -1 or 1, and then zeros. At its fourth and last step it pays for the cue's sign.
struct Recall<A> {
    cue: f32,
    steps: u8,
    actions: Space,
    /// An action as a number from -1 to 1.
    guess: fn(A) -> f32,
}

impl<A: keyfold::envs::Point> Env for Recall<A> {
    type Observation = [f32; 2];
    type Action = A;

    fn observation_space(&self) -> Space {
        Space::symmetric([1.0, 3.0])
    }

    fn action_space(&self) -> Space {
        self.actions.clone()
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 2], EnvError> {
        self.cue = key.into_rng().uniform(-1.0, 1.0).signum();
        self.steps = 0;
        Ok([self.cue, 0.0])
    }

    fn step(&mut self, action: A, _: Key) -> Result<Step<[f32; 2]>, EnvError> {
        self.steps += 1;
        let ends = self.steps == 4;
        let reward = if ends { self.cue * (self.guess)(action) } else { 0.0 };
        Ok(Step::new([0.0, self.steps.into()], reward, Outcome::from_flags(ends, false)))
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(vec![self.steps, u8::from(self.cue > 0.0)])
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.steps = saved[0];
        self.cue = 2.0 * f32::from(saved[1]) - 1.0;
        Ok(())
    }
}

fn recall(algorithm: &str, overrides: &[&str]) -> Result<Config, keyfold::ConfigError> {
    let discrete = EnvEntry::new("discrete", |&()| {
        let guess = |action| 2.0 * action as f32 - 1.0;
        Ok(Recall::<usize> { cue: 0.0, steps: 0, actions: Space::Discrete(2), guess })
    });
    let continuous = EnvEntry::new("continuous", |&()| {
        Ok(Recall {
            cue: 0.0,
            steps: 0,
            actions: Space::symmetric([1.0]),
            guess: |[it]: [f32; 1]| it,
        })
    });
    let env = if algorithm == "dqn" { "discrete" } else { "continuous" };
    let yaml = format!(
        "{{ env: {env}, algorithm: {algorithm}, total_steps: 4000, num_envs: 3, network: {{ hidden: [16], gru: 12 }},
            {algorithm}: {{ learning_rate: 3e-3, batch_size: 32, warmup_steps: 300, train_every: 6,
                            sequences: {{ burn_in: 3, length: 2 }} }} }}"
    );
    Registry::new().env(discrete).env(continuous).parse_with(&yaml, overrides)
}

#[test]
fn every_agent_recalls_a_cue_resumes_exactly_and_acts_the_same_from_its_file() {
    let cases: [(&str, &[&str]); 8] = [
        ("dqn", &["dqn.target_every=100"]),
        (
            "dqn",
            &[
                "dqn={ target_every: 100, double: true, dueling: true, n_step: 2, prioritized: true }",
                "network.shared=recurrent",
            ],
        ),
        ("sac", &["sac.temperature=0.05"]),
        (
            "sac",
            &["sac.temperature=0.05", "network.shared=all", "last_action=true", "last_reward=true"],
        ),
        ("td3", &["td3.n_step=3", "network.layers=[{ lstm: 12 }, { dense: 16 }]"]),
        ("tqc", &["tqc={ temperature: 0.05, quantiles: 5 }"]),
        ("crossq", &["crossq.temperature=0.05"]),
        ("xqc", &["xqc.atoms=21"]),
    ];
    for (algorithm, overrides) in cases {
        let config = recall(algorithm, overrides).unwrap();
        let mut first = config.trainer(1).unwrap();
        // Each environment is then in the middle of an episode.
        while first.steps() < 3700 {
            first.step().unwrap();
        }
        let mut second = config.trainer(1).unwrap();
        assert!(second.restore(&first.snapshot().unwrap()).unwrap());
        let first = finished(first);
        assert_eq!(finished(second).digest(), first.digest(), "{algorithm}");

        let file = tempfile::NamedTempFile::new().unwrap();
        first.policy().save(file.path()).unwrap();
        let loaded = Policy::load(file.path()).unwrap();
        assert_eq!(tree::leaves(&loaded), tree::leaves(&first.policy()), "{algorithm}");
        let mut player = Player::new(loaded);
        let played = evaluate(&config.env_factory(), 32, Key::new(0), |seen, starts| {
            player.act(seen, starts)
        });
        // Without the cue, any policy averages 0.
        let score = played.unwrap().mean_return();
        assert!(score > 0.6, "{algorithm} {overrides:?}: {score}");
    }
}

#[test]
fn the_offline_algorithms_learn_to_recall_the_cue_from_a_teacher() {
    let config = recall("dqn", &[]).unwrap();
    let factory = config.env_factory();
    let (sender, recorded) = std::sync::mpsc::channel();
    let mut cues = None;
    let teacher = |seen: &Observations, _: &Array| {
        let cues = cues.get_or_insert_with(|| seen.array().get(s![.., 0]).greater(0));
        (&*cues & seen.array().get(s![.., 1]).equal(3)).astype(DType::I32)
    };
    let watched = factory.recording(move |episode| Ok(sender.send(episode)?));
    assert_eq!(evaluate(&watched, 16, Key::new(0), teacher).unwrap().mean_return(), 1.0);
    let mut setup = config.setup();
    setup.total_steps = 500;
    setup.dataset = Some(Dataset::of(recorded.try_iter().collect()));
    let mut bc = BcConfig::default();
    bc.learning_rate = Schedule::constant(1e-2);
    bc.batch_size = 32;
    let mut iql = IqlConfig::default();
    iql.learning_rate = bc.learning_rate;
    iql.batch_size = 32;
    let scores = [
        finished(Trainer::new(&factory, &setup, 0, &bc).unwrap()).evaluate(32),
        finished(Trainer::new(&factory, &setup, 0, &iql).unwrap()).evaluate(32),
    ];
    assert_eq!(scores.map(|it| it.unwrap().mean_return()), [1.0; 2]);
}

#[test]
fn what_cannot_go_with_sequences_is_refused_by_name() {
    for (algorithm, change, expected) in [
        ("sac", "network.shared=none", "`network.shared` must be `recurrent` or `all`"),
        ("dqn", "dqn.sequences.length=0", "`dqn.sequences.length` is 0"),
        ("dqn", "dqn.sequences={ lenght: 3 }", "did you mean `length`"),
    ] {
        let error = recall(algorithm, &[change]).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let hindsight = "{ env: BitFlip-v0, algorithm: dqn, dqn: { hindsight: {} } }";
    for (change, expected) in [
        ("network.gru=4", "the network is recurrent"),
        ("last_reward=true", "`last_reward` would show"),
    ] {
        let error = Registry::new().parse_with(hindsight, &[change]).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let idle = Config::load("dqn_cartpole", &["dqn.sequences.length=5"]).unwrap().for_new_run();
    assert!(idle.unwrap_err().problem.contains("`dqn.sequences` has no effect"));
}
