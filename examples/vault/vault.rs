//! A lamp is lit for the first step alone. Its row and column are the setting of two dials that
//! opens a vault at the last step. Until then, one position of each dial is jammed.

use keyfold::prelude::*;
use keyfold::{EnvEntry, Registry};

const PRESET: &str = "
env: Vault-v0
algorithm: ppo
total_steps: 40_000
num_envs: 16
network: { conv: [{ filters: 4, kernel: 2 }], hidden: [32], gru: 16, layer_norm: true }
normalize: { observations: true }
ppo: { learning_rate: { from: 1e-2, to: 0 }, rollout_steps: 10, minibatches: 2 }
";

const DIALS: [usize; 2] = [2, 3];
const STEPS: u8 = 3;

#[derive(Default)]
struct Vault {
    secret: [u8; 2],
    jammed: [u8; 2],
    time: u8,
}

/// The parts of the dictionary, in order.
type Observation = ([u8; 16], [f32; 1], usize);

fn setting(key: Key) -> [u8; 2] {
    let mut rng = key.into_rng();
    DIALS.map(|positions| rng.uniform(0.0, positions as f32) as u8)
}

impl Vault {
    fn observe(&self) -> Observation {
        let mut screen = [0; 16];
        screen[usize::from(4 * self.secret[0] + self.secret[1])] =
            if self.time == 0 { 255 } else { 0 };
        (screen, [100.0 * f32::from(self.time)], usize::from(self.time + 1 == STEPS))
    }

    fn is_free(&self, dial: usize, position: usize) -> bool {
        self.time + 1 == STEPS || position != usize::from(self.jammed[dial])
    }
}

impl Env for Vault {
    type Observation = Observation;
    type Action = [usize; 2];

    fn observation_space(&self) -> Space {
        Space::dict([
            ("screen", Space::image([4, 4, 1], 255)),
            ("clock", Space::bounded([0.0], [300.0])),
            ("is_last", Space::Discrete(2)),
        ])
    }

    fn action_space(&self) -> Space {
        Space::MultiDiscrete(DIALS.into())
    }

    fn reset(&mut self, key: Key) -> Result<Observation, EnvError> {
        let [secret, jammed] = key.split().map(setting);
        *self = Self { secret, jammed, time: 0 };
        Ok(self.observe())
    }

    fn step(&mut self, dials: [usize; 2], key: Key) -> Result<Step<Observation>, EnvError> {
        if !(0..2).all(|dial| self.is_free(dial, dials[dial])) {
            return Err(format!("{dials:?} forces a jammed dial").into());
        }
        (self.time, self.jammed) = (self.time + 1, setting(key));
        let (ends, is_right) = (self.time == STEPS, dials == self.secret.map(usize::from));
        Ok(Step::new(self.observe(), f32::from(ends && is_right), Outcome::from_flags(ends, false)))
    }

    // The flags of the first dial's positions, and then of the second's.
    fn action_mask(&self) -> Option<Vec<bool>> {
        let flags = |dial| (0..DIALS[dial]).map(move |position| self.is_free(dial, position));
        Some(flags(0).chain(flags(1)).collect())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some([&self.secret[..], &self.jammed, &[self.time]].concat())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        let [row, column, first, second, time] = saved.try_into()?;
        *self = Self { secret: [row, column], jammed: [first, second], time };
        Ok(())
    }
}

pub fn registry() -> Registry {
    Registry::new()
        .env(EnvEntry::new("Vault-v0", |()| Ok(Vault::default())))
        .preset("ppo_vault", PRESET)
}
