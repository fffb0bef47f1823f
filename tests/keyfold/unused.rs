//! No setting is accepted and then ignored.

use keyfold::envs::CartPole;
use keyfold::prelude::*;
use keyfold::rl::on_policy::OnPolicy;
use keyfold::rl::{AlgorithmConfig, Metrics, PpoConfig, SettingError, Setup, Task, Trainer};
use keyfold::{Config, Registry};
use serde::{Deserialize, Serialize};

fn refusal(preset: &str, overrides: &[&str]) -> String {
    Config::load(preset, overrides).unwrap().for_new_run().unwrap_err().to_string()
}

#[test]
fn a_run_that_could_make_no_update_is_refused() {
    let steps = "total_steps=10000";
    assert!(refusal("dqn_cartpole", &[steps, "dqn.warmup_steps=50000"]).contains("warmup_steps"));
    assert!(refusal("sac_pendulum", &[steps, "sac.warmup_steps=10000"]).contains("warmup_steps"));
    let just = Config::load("sac_pendulum", &[steps, "sac.warmup_steps=9999"]).unwrap();
    just.for_new_run().unwrap();
}

#[test]
fn a_key_that_has_no_effect_is_refused_with_the_reason() {
    for (preset, key, reason) in [
        ("dqn_cartpole", "dqn.priority_alpha=0.3", "`dqn.prioritized` is false"),
        ("sac_pendulum", "sac.sde_hold=3", "`sac.sde` is false"),
        ("ppo_cartpole", "network.shared=conv", "`network.conv` is []"),
        ("dqn_cartpole", "network.shared=all", "`dqn.dueling` is false"),
        ("dqn_cartpole", "dqn.noisy_std=0.1", "`dqn.noisy` is false"),
        ("pqn_breakout", "network.shared=conv", "`algorithm` is `pqn`"),
        ("ppo_cartpole", "ppo.log_std_init=-1", "`env` is `CartPole-v1`"),
    ] {
        let message = refusal(preset, &[key]);
        assert!(message.contains("has no effect") && message.contains(reason), "{message}");
    }
}

#[test]
fn no_preset_has_such_a_key() {
    assert!(crate::presets().len() > 20);
    for (preset, _) in crate::presets().into_iter().filter(|(_, is_pythons)| !is_pythons) {
        let config = Registry::new().load(&preset, &[]).unwrap();
        assert_eq!(config.for_new_run().unwrap(), config, "{preset}");
    }
}

#[test]
fn target_kl_holds_for_a_loss_that_reports_nothing() {
    #[derive(Clone, Debug, Default, Serialize, Deserialize)]
    struct Quiet(PpoConfig);
    impl AlgorithmConfig for Quiet {
        type Algorithm = OnPolicy;

        fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
            let config = self.0;
            config.build_with(task, move |terms| (terms.loss(&config).0, Metrics::new()))
        }
    }
    let factory = EnvFactory::new(|| Ok(CartPole::v1()));
    let setup = Setup::new(1024, 4);
    let digests = [None, Some(1e-7)].map(|limit| {
        let mut config = PpoConfig::default();
        config.target_kl = limit;
        let own = crate::finished(Trainer::new(&factory, &setup, 0, &config).unwrap());
        let quiet = crate::finished(Trainer::new(&factory, &setup, 0, &Quiet(config)).unwrap());
        assert_eq!(own.digest(), quiet.digest());
        own.digest()
    });
    assert_ne!(digests[0], digests[1]);
}
