//! PPO with one term of its loss changed and one more key: the dual clip of Ye et al. 2020
//! (arXiv:1912.09729), which also limits how much a bad action that has become likelier can cost.
//!
//! ```sh
//! cargo run --release --example ppo_variant -- train dual_cartpole --set dual_ppo.dual_clip=2
//! ```

use std::process::ExitCode;

use keyfold::Registry;
use keyfold::prelude::*;
use keyfold::rl::on_policy::OnPolicy;
use keyfold::rl::{AlgorithmConfig, PpoConfig, SettingError, Task};
use serde::{Deserialize, Serialize};

const PRESET: &str = "
env: CartPole-v1
algorithm: dual_ppo
total_steps: 150_000
num_envs: 16
normalize: {}
dual_ppo: { learning_rate: { from: 1.0e-3, to: 0 }, rollout_steps: 32, epochs: 8 }
";

/// The `dual_ppo` section: all of PPO's keys, and one more.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct DualPpo {
    #[serde(flatten)]
    ppo: PpoConfig,
    /// The ratio above which a negative advantage counts no further.
    dual_clip: f64,
}

impl Default for DualPpo {
    fn default() -> Self {
        Self { ppo: PpoConfig::default(), dual_clip: 3.0 }
    }
}

impl AlgorithmConfig for DualPpo {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let Self { ppo, dual_clip } = *self;
        SettingError::check("dual_clip", dual_clip, 1.0..=f64::MAX)?;
        ppo.build_with(task, move |mut terms| {
            let floor = dual_clip * &terms.advantages;
            let is_floored = terms.advantages.less(0) & terms.surrogate.less(&floor);
            terms.surrogate = where_(&is_floored, floor, &terms.surrogate);
            let (loss, metrics) = terms.loss(&ppo);
            (loss, metrics.with("train/dual_clip_fraction", is_floored))
        })
    }
}

fn registry() -> Registry {
    Registry::new().algorithm::<DualPpo>("dual_ppo").preset("dual_cartpole", PRESET)
}

fn main() -> ExitCode {
    keyfold::cli::main(registry())
}

#[test]
fn the_new_key_changes_what_is_learnt_only_where_it_binds() {
    let digest = |config: keyfold::Config| {
        let mut trainer = config.trainer(1).unwrap();
        (0..3).for_each(|_| trainer.step().unwrap());
        trainer.digest()
    };
    let dual = |clip: &str| digest(registry().load("dual_cartpole", &[clip]).unwrap());
    let plain = digest(registry().parse(&PRESET.replace("dual_ppo", "ppo")).unwrap());
    assert_eq!(dual("dual_ppo.dual_clip=1e6"), plain);
    assert_ne!(dual("dual_ppo.dual_clip=1.01"), plain);
}
