//! A GPU beside one core of the CPU: `devices DEVICE [PART OF A NAME]`.

mod timing;

use std::error::Error;
use std::time::Instant;

use keyfold::array::{device_name, launches, with_default_device};
use keyfold::prelude::*;
use keyfold::{Config, EnvEntry, Registry};
use serde::{Deserialize, Serialize};
use timing::median_seconds;

/// For how long each workload trains once it builds no more kernels.
const SECONDS: f64 = 2.0;
const FRAME: [usize; 3] = [84, 84, 4];

const SAC: &str = include_str!("../configs/bench/sac-pendulum-256.yaml");
const PPO: &str = include_str!("../configs/bench/ppo-cartpole.yaml");
const PPO_WIDE: &str = "
env: CartPole-v1
algorithm: ppo
num_envs: 512
normalize: {}
network: { hidden: [1024, 1024], init: uniform }
ppo: { rollout_steps: 32 }
";
/// The usual settings for Atari, with the network of Mnih et al. 2015.
const PPO_IMAGES: &str = "
env: Frames-v0
algorithm: ppo
num_envs: 8
normalize: {}
network:
  conv: [{ filters: 32, kernel: 8, stride: 4 }, { filters: 64, kernel: 4, stride: 2 }, { filters: 64 }]
  hidden: [512]
  activation: relu
  init: uniform
ppo: { rollout_steps: 128, epochs: 4, minibatches: 4, clip: 0.1 }
";

/// Images of Atari's size, which cost nothing to draw and hold nothing to learn.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Frames {}

impl Env for Frames {
    type Observation = Vec<u8>;
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::image(FRAME, u8::MAX)
    }

    fn action_space(&self) -> Space {
        Space::Discrete(6)
    }

    fn reset(&mut self, _: Key) -> Result<Vec<u8>, EnvError> {
        Ok((0..FRAME.iter().product()).map(|at: usize| at as u8).collect())
    }

    fn step(&mut self, action: usize, key: Key) -> Result<Step<Vec<u8>>, EnvError> {
        Ok(Step::new(self.reset(key)?, action as f32 / 6.0, Outcome::Running))
    }
}

/// The seconds that went to iterations which built kernels; then the steps a second, and the
/// launches a step, of the others.
fn train(config: &Config, device: Device) -> Result<[f64; 3], Box<dyn Error>> {
    let start = Instant::now();
    let mut trainer = with_default_device(device, || config.trainer(1))?;
    let mut seconds = 0.0;
    let mut steps = 0;
    let mut launched = 0;
    while seconds < SECONDS {
        let began = Instant::now();
        let before = launches();
        let had = trainer.steps();
        trainer.step()?;
        // The first iterations trace, or only fill a buffer.
        if had >= 400 && launches().kernels_built == before.kernels_built {
            seconds += began.elapsed().as_secs_f64();
            steps += trainer.steps() - had;
            launched += launches().count - before.count;
        }
    }
    let steps = steps as f64;
    Ok([start.elapsed().as_secs_f64() - seconds, steps / seconds, launched as f64 / steps])
}

/// The floating-point operations a second of a product of `[batch, m, k, n]`.
fn multiply([batch, m, k, n]: [usize; 4], device: Device) -> f64 {
    const CALLS: usize = 20;
    with_default_device(device, || {
        let factors =
            [[batch, m, k], [batch, k, n]].map(|shape| random::normal(Key::new(0), shape));
        let product = jit(|[x, y]: [Array; 2]| x.matmul(&y));
        let seconds = median_seconds(|| {
            (1..CALLS).for_each(|_| _ = product(factors.clone()));
            _ = product(factors.clone()).block_until_ready();
        });
        (2 * CALLS * batch * m * k * n) as f64 / seconds
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let device: Device = arguments.next().ok_or("name a device, such as cuda")?.parse()?;
    let wanted = arguments.next().unwrap_or_default();
    println!("{device} is {}", device_name(device)?);

    let frames = EnvEntry::new("Frames-v0", |_: &Frames| Ok(Frames {})).with_max_episode_steps(100);
    let workloads = [
        ("sac-pendulum-256", SAC),
        ("ppo-cartpole", PPO),
        ("ppo-cartpole-1024", PPO_WIDE),
        ("ppo-images", PPO_IMAGES),
    ];
    let mut registry = Registry::new().env(frames);
    for (name, yaml) in workloads.into_iter().filter(|workload| workload.0.contains(&wanted)) {
        registry = registry.preset(name, yaml);
        let config = registry.load(name, &["total_steps=1e9"])?;
        let [start, ours, launches] = train(&config, device)?;
        let [_, theirs, _] = train(&config, Device::default())?;
        println!(
            "{name:18} {ours:7.0} steps/s, {:5.2} times the CPU's {theirs:6.0}; {launches:5.2} \
             launches a step; {start:4.1} s to start",
            ours / theirs
        );
    }
    if "products".contains(&wanted) {
        for sizes in
            [[2048, 128, 64, 64], [2048, 4, 64, 64], [1, 1024, 1024, 1024], [1, 4096, 4096, 4096]]
        {
            println!("product of {sizes:?}: {:.1} TFLOP/s", multiply(sizes, device) / 1e12);
        }
    }
    Ok(())
}
