//! Stacked images, of which buffers and rollouts store each frame once.

use keyfold::envs::{AnyPoint, EnvError, FrameStack};
use keyfold::prelude::*;
use keyfold::rl::nn::NetworkConfig;
use keyfold::rl::replay::Draws;
use keyfold::rl::{AlgorithmConfig, DqnConfig, Setup, Task, memory};
use keyfold::{Config, EnvEntry, Registry};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::finished;
use crate::formats::fixture;

const PIXELS: usize = 6;

/// How one environment's stacks are made.
#[derive(Clone, Copy, Debug)]
struct Stacks {
    depth: usize,
    channels: usize,
    /// As Gymnasium's, and not along the channels.
    is_first: bool,
    /// Whether an episode starts with zeros, and not with copies of its first frame.
    pads_with_zeros: bool,
}

impl Stacks {
    fn config(self, config: ReplayConfig) -> ReplayConfig {
        config.frame_stack(self.depth, if self.is_first { 0 } else { -1 })
    }

    /// Of the latest of an `episode`'s frames, each of which is told by a number.
    fn of(self, episode: &[u8]) -> Array {
        let frame = |back: usize| {
            let number = episode.len().checked_sub(back + 1).map(|at| episode[at]);
            let number = number.unwrap_or(if self.pads_with_zeros { 0 } else { episode[0] });
            let pixels = (1..=PIXELS * self.channels).map(|at| number.wrapping_mul(at as u8));
            Array::from_slice(&pixels.collect::<Vec<_>>(), [2, PIXELS / 2, self.channels])
        };
        let frames: Vec<Array> = (0..self.depth).rev().map(frame).collect();
        if self.is_first { tree::stack(&frames) } else { Array::concatenate(&frames, -1) }
    }

    fn example(self) -> Transition {
        Transition::like(self.of(&[0]), Array::from(0))
    }

    fn step(self, episode: &mut Vec<u8>, frame: u8, ending: u8) -> Transition {
        let observation = self.of(episode);
        episode.push(frame);
        let next_observation = self.of(episode);
        // Now and then the frames jump with no episode's end to explain it.
        if ending < 3 {
            *episode = vec![frame.wrapping_add(100)];
        }
        Transition {
            observation,
            action: i32::from(frame).into(),
            reward: f32::from(ending).into(),
            next_observation,
            terminated: (ending == 0).into(),
            truncated: (ending == 1).into(),
        }
    }
}

/// The environments, each one's capacity, the kind of window and whether observations are kept
/// once; then for each step its environment, its frame and how it ends.
type Case = (Stacks, (usize, usize, usize, bool), Vec<(usize, u8, u8)>);

/// The model is a buffer of whole stacks, which `replay_model` holds against a naive one.
#[test]
fn sampled_stacks_are_those_that_were_added() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let stacks = (1..6usize, 1..3usize, any::<[bool; 2]>()).prop_map(
        |(depth, channels, [is_first, pads_with_zeros])| Stacks {
            depth,
            channels,
            is_first,
            pads_with_zeros,
        },
    );
    // Few numbers, so that frames repeat as a still screen's do.
    let events =
        prop::collection::vec((0..3usize, prop_oneof![0..3u8, any::<u8>()], 0..12u8), 1..90);
    let cases = (stacks, (1..4usize, 3..15usize, 0..3usize, any::<bool>()), events);
    let compare = |(stacks, (envs, share, kind, once), events): Case| {
        let plain = ReplayConfig::new(envs * share).num_envs(envs);
        let plain =
            [plain.clone(), plain.clone().n_step(3, 0.5), plain.trajectories(2)][kind].clone();
        let mut model = plain.clone().observations_once().build(&stacks.example()).unwrap();
        let config = stacks.config(if once { plain.observations_once() } else { plain });
        let mut buffer = config.build(&stacks.example()).unwrap();
        let mut episodes = vec![vec![7]; envs];
        let file = tempfile::NamedTempFile::new().unwrap();
        let reload = events.len() / 2;
        for (at, (env, frame, ending)) in events.into_iter().enumerate() {
            let step = stacks.step(&mut episodes[env % envs], frame, ending);
            [&mut buffer, &mut model]
                .into_iter()
                .for_each(|it| it.add_to(env % envs, &step).unwrap());
            if at == reload {
                buffer.save(&file).unwrap();
                buffer = ReplayBuffer::load(&file, &stacks.example()).unwrap();
            }
            let [ours, theirs] = [&buffer, &model].map(|it| {
                let steps = it.steps(&(0..it.len()).collect::<Vec<_>>()).unwrap();
                (
                    steps,
                    it.get(&it.handles().collect::<Vec<_>>()).unwrap(),
                    it.sample(Key::new(at as u64), 4).ok(),
                )
            });
            prop_assert_eq!(ours, theirs);
        }
        Ok(())
    };
    TestRunner::new(config).run(&cases, compare).unwrap();
}

const FOUR: Stacks = Stacks { depth: 4, channels: 1, is_first: true, pads_with_zeros: false };

/// Episodes of ten steps, whose frames all differ.
fn filled(capacity: usize, steps: u8) -> ReplayBuffer {
    let mut buffer = FOUR.config(ReplayConfig::new(capacity)).build(&FOUR.example()).unwrap();
    let mut episode = vec![200];
    (0..steps).for_each(|at| {
        buffer.add(FOUR.step(&mut episode, at + 1, if at % 10 == 9 { 0 } else { 9 })).unwrap()
    });
    buffer
}

#[test]
fn a_full_buffer_has_a_frame_for_each_step_and_each_episode_and_drops_older_ones() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let size = |steps| {
        filled(20, steps).save(&file).map(|()| std::fs::metadata(&file).unwrap().len()).unwrap()
            as usize
    };
    let row = 2 * 4 * size_of::<u64>() + 4 + 4 + 2;
    assert_eq!(size(20) - size(10), 10 * row + 11 * PIXELS);
    assert_eq!(size(90), size(40));
}

#[test]
fn a_version_2_buffer_opens_whole_and_samples_into_slices() {
    let loaded = ReplayBuffer::load(fixture("replay-v2"), &FOUR.example()).unwrap();
    let mut seen = vec![0u8; 9 * 24];
    let mut next = vec![0u8; 9 * 24];
    let mut draws = Draws::new(9);
    let targets = (&mut seen, vec![0; 9], vec![0f32; 9], &mut next, vec![false; 9], vec![false; 9]);
    loaded.sample_into(Key::new(0), targets, &mut draws).unwrap();
    let expected = filled(8, 25).sample(Key::new(0), 9).unwrap().batch;
    assert_eq!(
        [&seen, &next],
        [expected.observation.as_bytes(), expected.next_observation.as_bytes()]
    );
}

#[test]
fn frames_that_are_not_there_are_refused() {
    for (config, example, message) in [
        (
            ReplayConfig::new(9).frame_stack(4, 1),
            FOUR.example(),
            "`observation` is [4, 2, 3, 1], whose axis 1 does not hold 4",
        ),
        (ReplayConfig::new(9).frame_stack(4, -5), FOUR.example(), "whose axis -5"),
        (ReplayConfig::new(9).frame_stack(0, 0), FOUR.example(), "`frame_stack` is 0"),
        (
            ReplayConfig::new(9).frame_stack(4, 0),
            Transition::like(Array::zeros([4, 3]), 0.into()),
            "needs an `observation` with images",
        ),
    ] {
        let error = config.build(&example).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

/// Random pictures, which pay for their first pixel's parity.
struct Noise {
    shape: [usize; 3],
    parity: usize,
}

impl Noise {
    fn show(&mut self, key: Key) -> AnyPoint {
        let mut rng = key.into_rng();
        let pixels: Vec<u8> =
            (0..self.shape.iter().product()).map(|_| rng.next_u32() as u8).collect();
        self.parity = usize::from(pixels[0] % 2);
        AnyPoint(pixels)
    }
}

impl Env for Noise {
    type Observation = AnyPoint;
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::image(self.shape, 255)
    }

    fn action_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        Ok(self.show(key))
    }

    fn step(&mut self, action: usize, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        let reward = f32::from(action == self.parity);
        let seen = self.show(key);
        let outcome = Outcome::from_flags(seen.0[1] < 40, seen.0[2] < 40);
        Ok(Step::new(seen, reward, outcome))
    }
}

/// Keeps it to itself that its frames are stacked.
struct Silent(FrameStack<Noise>);

impl Env for Silent {
    type Observation = AnyPoint;
    type Action = usize;

    fn observation_space(&self) -> Space {
        self.0.observation_space()
    }

    fn action_space(&self) -> Space {
        self.0.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        self.0.reset(key)
    }

    fn step(&mut self, action: usize, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        self.0.step(action, key)
    }
}

fn on_noise(shape: [usize; 3], entries: &str) -> Result<Config, keyfold::ConfigError> {
    let noise = move || Noise { shape, parity: 0 };
    let registry = Registry::new()
        .env(EnvEntry::new("Noise", move |()| Ok(noise())))
        .env(EnvEntry::new("Silent", move |()| Ok(Silent(FrameStack::new(noise(), 4)))));
    registry.parse(&format!("{{ {entries} }}"))
}

#[test]
fn storing_frames_once_changes_no_run() {
    let conv = "network: { conv: [{ filters: 5, stride: 2 }], hidden: [7]";
    for (channels, learner) in [1, 3].into_iter().flat_map(|channels| {
        [
            format!("algorithm: ppo, ppo: {{ rollout_steps: 20 }}, {conv}, shared: all }}"),
            format!("algorithm: pqn, pqn: {{ rollout_steps: 20, minibatches: 3 }}, {conv}, gru: 4 }}"),
            format!("algorithm: dqn, dqn: {{ n_step: 3, buffer_size: 60, warmup_steps: 20, batch_size: 9 }}, {conv} }}"),
        ]
        .map(|learner| (channels, learner))
    }) {
        let [once, whole] = ["Noise, frame_stack: 4", "Silent"].map(|env| {
            let entries = format!("env: {env}, {learner}, total_steps: 240, num_envs: 3");
            finished(on_noise([7, 6, channels], &entries).unwrap().trainer(1).unwrap()).digest()
        });
        assert_eq!(once, whole, "{channels} channels, {learner}");
    }
}

#[test]
fn ataris_sizes_are_within_the_limits_and_memory_is_counted_by_the_frame() {
    let nature = "conv: [{ filters: 32, kernel: 8, stride: 4 }, { filters: 64, kernel: 4, stride: 2 }, { filters: 64 }]";
    let atari =
        |entries: &str| on_noise([84, 84, 1], &format!("env: Noise, frame_stack: 4, {entries}"));
    atari(&format!("algorithm: ppo, num_envs: 16, ppo: {{ minibatches: 1 }}, network: {{ {nature}, hidden: [4096] }}")).unwrap();

    // A step is a frame of 7,056 bytes with 32 to keep it, and a row of 8 numbers and 15 bytes.
    let mut task =
        Task::new(&Space::image([84, 84, 4], 255), &Space::Discrete(6), &Setup::new(50_000, 1))
            .unwrap();
    task.stacked_frames = 4;
    task.setup.network = NetworkConfig::with_hidden([]).into();
    let needs = |buffer_size| {
        let mut config = DqnConfig::default();
        config.common.buffer_size = buffer_size;
        memory::counting(|| config.build(&task).unwrap()).1
    };
    assert_eq!(needs(30_000) - needs(20_000), 10_000 * (7056 + 32 + 64 + 15));
    assert_eq!(needs(1_000_000), needs(50_000), "a short run fills little of it");
}
