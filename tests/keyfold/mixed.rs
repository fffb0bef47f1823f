//! Actions with discrete and continuous parts.

use std::f32::consts::TAU;

use keyfold::prelude::*;
use keyfold::rl::Policy;
use keyfold::{Config, EnvEntry, Registry};

use crate::finished;

/// Pays only for the right one of three levers, pulled about as far as it shows. The lever after
/// the right one is masked.
#[derive(Default)]
struct Levers {
    right: usize,
    depth: f32,
}

fn actions() -> Space {
    Space::dict([("pull", Space::bounded([10.0], [20.0])), ("lever", Space::Discrete(3))])
}

impl Env for Levers {
    type Observation = (usize, [f32; 1]);
    type Action = ([f32; 1], usize);

    fn observation_space(&self) -> Space {
        Space::dict([("right", Space::Discrete(3)), ("depth", Space::symmetric([1.0]))])
    }

    fn action_space(&self) -> Space {
        actions()
    }

    fn reset(&mut self, key: Key) -> Result<Self::Observation, EnvError> {
        let mut rng = key.into_rng();
        self.right = rng.below(3);
        self.depth = rng.uniform(-1.0, 1.0);
        Ok((self.right, [self.depth]))
    }

    fn step(
        &mut self,
        ([pull], lever): Self::Action,
        _: Key,
    ) -> Result<Step<Self::Observation>, EnvError> {
        assert!(lever != (self.right + 1) % 3 && (10.0..=20.0).contains(&pull));
        let is_right = lever == self.right && (pull - (15.0 + 4.0 * self.depth)).abs() < 1.0;
        Ok(Step::new((self.right, [self.depth]), is_right.into(), Outcome::Terminated))
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        Some((0..3).map(|lever| lever != (self.right + 1) % 3).collect())
    }
}

fn config(rest: &str) -> Result<Config, keyfold::ConfigError> {
    let registry = Registry::new().env(EnvEntry::new("levers", |()| Ok(Levers::default())));
    registry.parse(&format!("{{ env: levers, {rest} }}"))
}

fn seen() -> Observations {
    Observations::dict([("right", Array::from([0, 2])), ("depth", Array::from([[-0.5], [0.5]]))])
        .with_mask(Array::from([[true, false, true], [false, true, true]]))
}

#[test]
fn ppo_solves_a_task_that_needs_both_parts() {
    for seed in 0..3 {
        let yaml = format!(
            "seed: {seed}, algorithm: ppo, total_steps: 40_000, ppo: {{ learning_rate: {{ from: 3e-3, to: 0 }} }}"
        );
        let trainer = finished(config(&yaml).unwrap().trainer(1).unwrap());
        // With only the lever right, the best pull would earn 0.25, and with only the pull 0.5.
        let score = trainer.evaluate(200).unwrap().mean_return();
        assert!(score > 0.95, "{score}");
    }
}

#[test]
fn every_on_policy_option_takes_them_and_its_policy_opens_again() {
    for rest in [
        "algorithm: a2c",
        "algorithm: reinforce, reinforce: { rollout_steps: 16 }, normalize: { actions: false }",
        "algorithm: ppo, ppo: { sde: true }, network: { shared: all }",
        "algorithm: ppo, network: { gru: 5 }",
    ] {
        let policy =
            finished(config(&format!("total_steps: 1024, {rest}")).unwrap().trainer(1).unwrap())
                .policy();
        let file = tempfile::NamedTempFile::new().unwrap();
        policy.save(file.path()).unwrap();
        let opened = Policy::load(file.path()).unwrap();
        assert_eq!(opened.actor.action_space(), &actions());
        let act = |policy| {
            keyfold::rl::Player::new(policy)
                .sampling(Key::new(0))
                .act(seen(), &Array::full([2], true))
        };
        assert_eq!(act(opened), act(policy), "{rest}");
    }
}

#[test]
fn the_density_of_an_action_is_the_product_of_its_parts() {
    let mut policy = config("algorithm: ppo").unwrap().trainer(1).unwrap().policy();
    let head = &mut policy.actor.network.head;
    head.weight = head.weight.zeros_like();
    head.bias = Array::from([0.0, 0.0, 3f32.ln(), 0.2]);
    let greedy = policy.act(seen());
    assert_eq!(
        actions().parts_of(&greedy),
        [("pull", Array::from([[16.0], [16.0]])), ("lever", Array::from([2, 2]))]
    );

    // The deviation is half the range, and the two levers that are allowed have odds of 1 to 3.
    let peak = -(5.0 * TAU.sqrt()).ln();
    let found = policy.log_prob(seen(), &Array::from([[2.0, 16.0], [1.0, 11.0]])).unwrap();
    let expected = Array::from([peak + 0.75f32.ln(), peak - 0.5 + 0.25f32.ln()]);
    assert!((&found - expected).abs().max().item::<f32>() < 1e-5, "{found}");
    let entropy = 0.5 - peak - 0.75 * 0.75f32.ln() - 0.25 * 0.25f32.ln();
    assert!((policy.entropy(seen()).unwrap() - entropy).abs().max().item::<f32>() < 1e-5);
    assert!(policy.log_prob(seen(), &Array::from([[3.0, 16.0], [1.0, 11.0]])).is_err());
}

#[test]
fn a_policy_in_other_units_starts_a_run_that_acts_alike() {
    let given = finished(
        config("algorithm: a2c, normalize: {}, total_steps: 400").unwrap().trainer(1).unwrap(),
    )
    .policy();
    let mut trainer =
        config("algorithm: ppo, normalize: { actions: false }").unwrap().trainer(1).unwrap();
    trainer.init_from_policy(&given).unwrap();
    assert!((trainer.policy().act(seen()) - given.act(seen())).abs().max().item::<f32>() < 1e-5);
}

#[test]
fn the_other_algorithms_refuse_them_and_random_ones_keep_to_the_mask() {
    for algorithm in ["dqn", "pqn", "sac", "tqc", "crossq", "xqc", "bc", "iql"] {
        let error = config(&format!("algorithm: {algorithm}")).unwrap_err().to_string();
        assert!(error.ends_with("use ppo, a2c or reinforce"), "{error}");
    }
    keyfold::envs::check_env(&EnvFactory::new(|| Ok(Levers::default()))).unwrap();
}
