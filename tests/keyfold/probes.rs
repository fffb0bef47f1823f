//! Tiny environments whose true values are known, for every algorithm.

use keyfold::prelude::*;
use keyfold::rl::Trainer;
use keyfold::{EnvEntry, Registry};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// Sees -1, then 1, and is then paid 1 as the episode terminates.
    #[default]
    Delay,
    /// Always sees 1 and is paid 1, until a time limit.
    Endless,
    /// Sees -1 or 1, and is paid for the action that goes with it: 0 or 1, or else -1 or 2.
    Cue,
}

#[derive(Default, Serialize, Deserialize)]
struct Options {
    kind: Kind,
}

struct Probe<A> {
    kind: Kind,
    seen: f32,
    actions: Space,
    /// How well an action suits a cue.
    pay: fn(A, f32) -> f32,
}

impl<A: keyfold::envs::Point> Env for Probe<A> {
    type Observation = [f32; 1];
    type Action = A;

    fn observation_space(&self) -> Space {
        Space::symmetric([1.0])
    }

    fn action_space(&self) -> Space {
        self.actions.clone()
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 1], EnvError> {
        self.seen = match self.kind {
            Kind::Delay => -1.0,
            Kind::Endless => 1.0,
            Kind::Cue => key.into_rng().uniform(-1.0, 1.0).signum(),
        };
        Ok([self.seen])
    }

    fn step(&mut self, action: A, _: Key) -> Result<Step<[f32; 1]>, EnvError> {
        let seen = std::mem::replace(&mut self.seen, 1.0);
        let (reward, ends) = match self.kind {
            Kind::Delay => (f32::from(seen > 0.0), seen > 0.0),
            Kind::Endless => (1.0, false),
            Kind::Cue => ((self.pay)(action, seen), true),
        };
        Ok(Step::new([1.0], reward, Outcome::from_flags(ends, false)))
    }
}

fn registry() -> Registry {
    let discrete = EnvEntry::new("discrete", |&Options { kind }| {
        let pay = |action, cue| f32::from((action == 1) == (cue > 0.0));
        Ok(Probe::<usize> { kind, seen: 0.0, actions: Space::Discrete(2), pay })
    });
    let continuous = EnvEntry::new("continuous", |&Options { kind }| {
        let pay = |[action]: [f32; 1], cue: f32| -((action - (0.5 + 1.5 * cue)) / 3.0).powi(2);
        Ok(Probe { kind, seen: 0.0, actions: Space::bounded([-4.0], [6.0]), pay })
    });
    Registry::new()
        .env(discrete.with_max_episode_steps(3))
        .env(continuous.with_max_episode_steps(3))
}

const ON_POLICY: &str = "rollout_steps: 8, entropy_coef: 0, optimizer: adam,";
const OFF_POLICY: &str = "batch_size: 32, train_every: 4,";

/// The environment, the algorithm and its settings.
const LEARNERS: &[(&str, &str, &str)] = &[
    ("discrete", "reinforce", ""),
    ("continuous", "reinforce", ""),
    ("discrete", "a2c", ""),
    ("continuous", "a2c", ""),
    ("discrete", "ppo", "minibatches: 1, target_kl: 0.05"),
    ("continuous", "ppo", "minibatches: 1"),
    ("continuous", "ppo", "minibatches: 1, sde: true, sde_hold: 1, log_std_init: -1"),
    ("discrete", "pqn", "rollout_steps: 8, minibatches: 1, epsilon: 0.5"),
    ("discrete", "dqn", "target_every: 100, warmup_steps: 100, epsilon: 0.5"),
    (
        "discrete",
        "dqn",
        "target_every: 100, epsilon: 0.5, double: true, dueling: true, n_step: 2, prioritized: true",
    ),
    (
        "continuous",
        "sac",
        "tau: 0.1, temperature: 0.005, learn_temperature: false, warmup_steps: 500",
    ),
    (
        "continuous",
        "sac",
        "tau: 0.1, temperature: 0.005, learn_temperature: false, warmup_steps: 500, sde: true, n_step: 2, prioritized: true",
    ),
    (
        "continuous",
        "tqc",
        "tau: 0.1, temperature: 0.005, learn_temperature: false, warmup_steps: 500, quantiles: 5, dropped_quantiles: 1",
    ),
    (
        "continuous",
        "crossq",
        "temperature: 0.005, learn_temperature: false, warmup_steps: 500, renorm_warmup: 200",
    ),
    ("continuous", "xqc", "tau: 0.1, temperature: 0.001, warmup_steps: 500, gradient_steps: 3"),
    ("continuous", "td3", "tau: 0.1, warmup_steps: 500, noise: { gaussian: { std: 0.3 } }"),
];

fn trained((env, algorithm, settings): (&str, &str, &str), kind: &str) -> Trainer {
    let (common, steps) = match algorithm {
        "reinforce" | "a2c" | "ppo" => (ON_POLICY, 24_000),
        "pqn" => ("", 24_000),
        _ => (OFF_POLICY, 6_000),
    };
    let yaml = format!(
        "{{ env: {env}, env_options: {{ kind: {kind} }}, algorithm: {algorithm}, total_steps: {steps}, network: {{ hidden: [32, 32], activation: relu }},
           {algorithm}: {{ gamma: 0.5, learning_rate: {{ from: 3e-3, to: 0 }}, {common} {settings} }} }}"
    );
    crate::finished(registry().parse(&yaml).unwrap().trainer(1).unwrap())
}

/// What the critic makes of seeing -1 and 1.
fn values(trainer: &Trainer) -> Vec<f32> {
    trainer.policy().value(Array::from([[-1.0], [1.0]])).unwrap().to_vec()
}

#[test]
fn every_critic_discounts_a_later_reward_and_stops_at_termination() {
    for &learner in LEARNERS {
        let values = values(&trained(learner, "delay"));
        assert!(
            (values[0] - 0.5).abs() < 0.05 && (values[1] - 1.0).abs() < 0.05,
            "{learner:?}: {values:?}"
        );
    }
}

#[test]
fn every_critic_bootstraps_through_a_time_limit() {
    // 1 + 1/2 + 1/4 + ..., where stopping at the limit would give less than 1.75.
    for &learner in LEARNERS {
        let value = values(&trained(learner, "endless"))[1];
        assert!((value - 2.0).abs() < 0.05, "{learner:?}: {value}");
    }
}

#[test]
fn every_actor_learns_the_action_that_goes_with_a_cue() {
    for &learner in LEARNERS.iter().chain([&("discrete", "reinforce", "baseline: false")]) {
        let actions = trained(learner, "cue").policy().act(Array::from([[-1.0], [1.0]])).ravel();
        let best = if learner.0 == "discrete" { Array::from([0, 1]) } else { Array::from([-1, 2]) };
        assert!((&actions - best).abs().max().item::<f64>() < 0.5, "{learner:?}: {actions}");
    }
}

#[test]
fn sac_brings_its_entropy_to_the_target() {
    let mut trainer = trained(
        ("continuous", "sac", "target_entropy: -0.5, temperature: 0.3, gradient_steps: 2"),
        "cue",
    );
    let entropy = trainer.take_metrics()["train/entropy"];
    // One batch of 32 measures it, with a standard error of 0.13.
    assert!((entropy + 0.5).abs() < 0.4, "{entropy}");
}
