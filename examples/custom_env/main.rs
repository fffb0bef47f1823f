//! The whole command line, with an environment of one's own:
//!
//! ```sh
//! cargo run --release --example custom_env -- train sac_kiln --set env_options.target=1050
//! ```

use std::process::ExitCode;

use keyfold::envs::Frame;
use keyfold::prelude::*;
use keyfold::{EnvEntry, Registry};
use serde::{Deserialize, Serialize};

const PRESET: &str = "
env: Kiln-v0
algorithm: sac
total_steps: 8_000
normalize: { observations: true }
sac: { learning_rate: 3.0e-3, gamma: 0.9, batch_size: 64, warmup_steps: 1_000 }
";

/// The keys of `env_options`.
#[derive(Clone, Serialize, Deserialize)]
struct Options {
    /// The temperature to hold.
    target: f32,
    /// The most that a draught changes it in one step.
    draught: f32,
}

impl Default for Options {
    fn default() -> Self {
        Self { target: 1000.0, draught: 2.0 }
    }
}

/// Hold a kiln at its temperature, with a burner that goes from 0 to 10.
struct Kiln {
    options: Options,
    temperature: f32,
}

impl Env for Kiln {
    type Observation = [f32; 1];
    type Action = [f32; 1];

    fn observation_space(&self) -> Space {
        Space::unbounded([1])
    }

    fn action_space(&self) -> Space {
        Space::bounded([0.0], [10.0])
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 1], EnvError> {
        self.temperature = key.into_rng().uniform(900.0, 1100.0);
        Ok([self.temperature])
    }

    fn step(&mut self, [burner]: [f32; 1], key: Key) -> Result<Step<[f32; 1]>, EnvError> {
        let draught = self.options.draught * key.into_rng().uniform(-1.0, 1.0);
        self.temperature += 4.0 * burner - 0.025 * self.temperature + draught;
        let miss = (self.temperature - self.options.target).abs();
        let step = Step::new([self.temperature], -miss / 100.0, Outcome::Running);
        Ok(step.with_metric("burner", burner.into()))
    }

    // With these two, a run resumes exactly.
    fn save(&self) -> Option<Vec<u8>> {
        Some(self.temperature.to_le_bytes().into())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.temperature = f32::from_le_bytes(saved.try_into()?);
        Ok(())
    }

    // With this, `render` draws it.
    fn render(&self) -> Option<Frame> {
        let [now, wanted] =
            [self.temperature, self.options.target].map(|degrees| 1120.0 - f64::from(degrees));
        let column = Frame::new(100, 240).line([50.0, 240.0], [50.0, now], 30.0, [204, 51, 51]);
        Some(column.line([10.0, wanted], [90.0, wanted], 2.0, [0, 0, 0]))
    }
}

fn registry() -> Registry {
    let kiln = EnvEntry::new("Kiln-v0", |options: &Options| {
        Ok(Kiln { options: options.clone(), temperature: 0.0 })
    });
    Registry::new().env(kiln.with_max_episode_steps(50)).preset("sac_kiln", PRESET)
}

fn main() -> ExitCode {
    keyfold::cli::main(registry())
}

#[test]
fn the_kiln_has_none_of_the_usual_faults() {
    keyfold::envs::check_env(&registry().load("sac_kiln", &[]).unwrap().env_factory()).unwrap();
}
