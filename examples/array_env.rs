//! An environment of one's own as array code, with 64 seeds as one `vmap`:
//!
//! ```sh
//! cargo run --release --example array_env -- train ppo_puck --seeds 0..64 --stack 64
//! ```

use std::process::ExitCode;

use keyfold::envs::{ArrayEnv, ArrayStep};
use keyfold::prelude::*;
use keyfold::{EnvEntry, Registry};
use serde::{Deserialize, Serialize};

const PRESET: &str = "
env: Puck-v0
algorithm: ppo
total_steps: 20_000
ppo: { learning_rate: 3.0e-3, gamma: 0.9 }
";

/// Push a sliding puck to the origin. Its fields are the keys of `env_options`.
#[derive(Clone, Serialize, Deserialize)]
struct Puck {
    /// The share of its velocity that it loses in a step.
    friction: f64,
}

impl Default for Puck {
    fn default() -> Self {
        Self { friction: 0.2 }
    }
}

/// `f32[2]` each.
#[derive(Tree)]
struct Motion {
    position: Array,
    velocity: Array,
}

impl ArrayEnv for Puck {
    type State = Motion;

    fn observation_space(&self) -> Space {
        Space::unbounded([4])
    }

    fn action_space(&self) -> Space {
        Space::symmetric([1.0, 1.0])
    }

    fn reset(&self, key: Key) -> Motion {
        Motion { position: random::uniform_between(key, [2], -1, 1), velocity: Array::zeros([2]) }
    }

    fn step(
        &self,
        Motion { position, velocity }: Motion,
        push: &Array,
        key: Key,
    ) -> ArrayStep<Motion> {
        let velocity =
            (1.0 - self.friction) * velocity + 0.05 * push + 0.002 * random::normal(key, [2]);
        let position = position + &velocity;
        let distance = position.square().sum().sqrt();
        ArrayStep::new(Motion { position, velocity }, -&distance, distance.less(0.1))
    }

    fn observe(&self, Motion { position, velocity }: &Motion) -> Observations {
        Array::concatenate(&[position, velocity], 0).into()
    }
}

fn registry() -> Registry {
    let puck = EnvEntry::of_arrays("Puck-v0", |puck: &Puck| Ok(puck.clone()));
    Registry::new().env(puck.with_max_episode_steps(50)).preset("ppo_puck", PRESET)
}

fn main() -> ExitCode {
    keyfold::cli::main(registry())
}

#[test]
fn the_puck_learns_to_arrive() {
    let mut trainer = registry().load("ppo_puck", &[]).unwrap().trainer(1).unwrap();
    while !trainer.is_finished() {
        trainer.step().unwrap();
    }
    assert!(trainer.evaluate(20).unwrap().mean_length() < 20.0);
}
