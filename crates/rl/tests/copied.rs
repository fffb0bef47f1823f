//! A user can copy any algorithm's file into another crate, as this one does.

#[path = "../src/algorithms/mod.rs"]
#[expect(dead_code, reason = "the originals are public")]
mod algorithms;

use keyfold_rl::envs::{CartPole, EnvFactory, Pendulum};
// The files import from `crate`.
use keyfold_rl::*;

fn digest(factory: &EnvFactory, config: impl AlgorithmConfig) -> String {
    let mut trainer = Trainer::new(factory, &Setup::new(1100, 2), 0, &config).unwrap();
    while !trainer.is_finished() {
        trainer.step().unwrap();
    }
    trainer.digest()
}

#[test]
fn a_copy_learns_what_its_original_does() {
    use algorithms::*;
    let pole = &EnvFactory::new(|| Ok(CartPole::v1()));
    assert_eq!(digest(pole, a2c::A2cConfig::default()), digest(pole, A2cConfig::default()));
    assert_eq!(digest(pole, dqn::DqnConfig::default()), digest(pole, DqnConfig::default()));
    let pendulum = &EnvFactory::new(|| Ok(Pendulum::v1()));
    assert_eq!(digest(pendulum, ppo::PpoConfig::default()), digest(pendulum, PpoConfig::default()));
    let mut configs = (xqc::XqcConfig::default(), XqcConfig::default());
    (configs.0.value_limit, configs.1.value_limit) = (Some(1000.0), Some(1000.0));
    (configs.0.common.batch_size, configs.1.common.batch_size) = (16, 16);
    assert_eq!(digest(pendulum, configs.0), digest(pendulum, configs.1));
    assert_eq!(
        digest(pendulum, crossq::CrossqConfig::default()),
        digest(pendulum, CrossqConfig::default())
    );
}
