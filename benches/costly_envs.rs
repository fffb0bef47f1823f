//! PPO on eight environments that take a millisecond a step, on one thread and on two.

use std::time::{Duration, Instant};

use keyfold::envs::{CartPole, TimeLimit};
use keyfold::prelude::*;
use keyfold::rl::{PpoConfig, Setup, TrainError, Trainer};

/// CartPole, with the processor kept busy as a simulator would keep it.
struct Costly(TimeLimit<CartPole>);

impl Env for Costly {
    type Observation = [f32; 4];
    type Action = usize;

    fn observation_space(&self) -> Space {
        self.0.observation_space()
    }

    fn action_space(&self) -> Space {
        self.0.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 4], EnvError> {
        self.0.reset(key)
    }

    fn step(&mut self, action: usize, key: Key) -> Result<Step<[f32; 4]>, EnvError> {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(1) {}
        self.0.step(action, key)
    }
}

fn train(threads: usize) -> Result<(f64, String), TrainError> {
    let start = Instant::now();
    let factory = EnvFactory::new(|| Ok(Costly(CartPole::v1())));
    let mut trainer = Trainer::new(
        &factory.with_threads(threads),
        &Setup::new(5_120, 8),
        0,
        &PpoConfig::default(),
    )?;
    while !trainer.is_finished() {
        trainer.step()?;
    }
    Ok((start.elapsed().as_secs_f64(), trainer.digest()))
}

fn main() -> Result<(), TrainError> {
    let one = train(1)?;
    let two = train(2)?;
    assert_eq!(one.1, two.1, "the digests differ");
    println!(
        "{:.2} s on one thread, {:.2} s on two: {:.2} times as fast",
        one.0,
        two.0,
        one.0 / two.0
    );
    Ok(())
}
