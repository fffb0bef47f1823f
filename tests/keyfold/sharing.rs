//! Networks with a torso in common.

use keyfold::envs::VecEnv;
use keyfold::prelude::*;
use keyfold::rl::nn::{Body, Linear};
use keyfold::rl::{Player, Policy, SacConfig, Td3Config, Trainer};
use keyfold::{Config, EnvEntry, Registry};

use crate::{finished, state};

/// Shows a bright pixel on the left or on the right, and pays for pushing that way.
struct Lamp<A>(usize, std::marker::PhantomData<A>);

trait Push: keyfold::envs::Point + 'static {
    fn space() -> Space;
    fn is_right(&self) -> bool;
}

impl Push for usize {
    fn space() -> Space {
        Space::Discrete(2)
    }

    fn is_right(&self) -> bool {
        *self == 1
    }
}

impl Push for [f32; 1] {
    fn space() -> Space {
        Space::symmetric([1.0])
    }

    fn is_right(&self) -> bool {
        self[0] > 0.0
    }
}

impl<A: Push> Env for Lamp<A> {
    type Observation = [u8; 6];
    type Action = A;

    fn observation_space(&self) -> Space {
        Space::image([2, 3, 1], 255)
    }

    fn action_space(&self) -> Space {
        A::space()
    }

    fn reset(&mut self, key: Key) -> Result<[u8; 6], EnvError> {
        self.0 = key.into_rng().below(2);
        Ok(std::array::from_fn(|pixel| 255 * u8::from(pixel == 2 * self.0)))
    }

    fn step(&mut self, action: A, _: Key) -> Result<Step<[u8; 6]>, EnvError> {
        Ok(Step::new([0; 6], f32::from(action.is_right() == (self.0 == 1)), Outcome::Terminated))
    }
}

const LEARNERS: [&str; 4] = [
    "env: switch, algorithm: ppo, ppo: { rollout_steps: 16, learning_rate: 0.01 }",
    "env: switch, algorithm: dqn, dqn: { dueling: true, warmup_steps: 100, batch_size: 16, learning_rate: 0.01 }",
    "env: dial, algorithm: sac, sac: { batch_size: 16, train_every: 2, learning_rate: 0.01, temperature: 0.1 }",
    "env: dial, algorithm: td3, td3: { batch_size: 16, train_every: 2, warmup_steps: 600, learning_rate: 0.003, noise: { gaussian: { std: 0.5 } } }",
];

fn config(learner: &str, overrides: &[&str]) -> Config {
    let registry = Registry::new()
        .env(EnvEntry::new("switch", |()| Ok(Lamp::<usize>(0, Default::default()))))
        .env(EnvEntry::new("dial", |()| Ok(Lamp::<[f32; 1]>(0, Default::default()))));
    let yaml = format!(
        "{{ {learner}, total_steps: 2000, network: {{ conv: [{{ filters: 4, kernel: 2 }}], hidden: [9] }} }}"
    );
    registry.parse_with(&yaml, overrides).unwrap()
}

fn trainer(learner: &str, overrides: &[&str]) -> Trainer {
    config(learner, overrides).trainer(1).unwrap()
}

#[test]
fn what_is_shared_is_there_once() {
    // The convolution leaves 2 pixels of 4 channels. SAC's actor gives a mean and a deviation.
    let layer = |inputs: usize, outputs: usize| (inputs + 1) * outputs;
    let conv = layer(4, 4);
    let dense = layer(8, 9);
    let heads = layer(9, 2) + layer(9, 1);
    let discrete = [2 * (conv + dense) + heads, conv + 2 * dense + heads, conv + dense + heads];
    let critics = |features: usize| 2 * (layer(features + 1, 9) + layer(9, 1));
    let continuous = |head| {
        [3 * conv + critics(8), conv + critics(8), conv + critics(9)].map(|it| it + dense + head)
    };
    let expected = [discrete, discrete, continuous(layer(9, 2) + 1), continuous(layer(9, 1))];

    for ((learner, expected), usually) in LEARNERS.into_iter().zip(expected).zip([1, 1, 0, 0]) {
        let count = |shared: &str| -> usize {
            trainer(learner, &[&format!("network.shared={shared}")])
                .parameters()
                .iter()
                .map(Array::size)
                .sum()
        };
        assert_eq!(["none", "conv", "all"].map(count), expected, "{learner}");
        assert_eq!(count("null"), expected[usually], "{learner}");
        assert_eq!(count("None"), expected[0], "{learner}");
    }
}

#[test]
fn each_learner_learns_through_it_and_its_policy_is_saved_whole() {
    let recurrent = [(LEARNERS[0], "network.gru=5")];
    for (learner, more) in
        LEARNERS.map(|learner| (learner, "network.gru=null")).into_iter().chain(recurrent)
    {
        for shared in ["network.shared=conv", "network.shared=all"] {
            let config = config(learner, &[shared, more]);
            let trained = finished(config.trainer(1).unwrap());
            assert_eq!(
                trained.evaluate(40).unwrap().mean_return(),
                1.0,
                "{learner}, {shared}, {more}"
            );

            let file = tempfile::NamedTempFile::new().unwrap();
            trained.policy().save(file.path()).unwrap();
            let loaded = Policy::load(file.path()).unwrap();
            let mut heir = config.trainer(1).unwrap();
            heir.init_from_policy(&loaded).unwrap();

            let envs = VecEnv::new(&config.env_factory(), 9, Key::new(0)).unwrap();
            let act = |policy| Player::new(policy).act(envs.observations(), envs.starts());
            assert_eq!(
                loaded.value(envs.observations()).unwrap(),
                trained.policy().value(envs.observations()).unwrap()
            );
            assert_eq!([act(loaded), act(heir.policy())], [(); 2].map(|()| act(trained.policy())));
        }
    }
}

#[test]
fn a_policy_can_start_a_run_that_shares_more_or_less() {
    let seen = random::bits(Key::new(0), [5, 2, 3, 1]).astype(DType::U8);
    let start = |shared: &str, more| {
        trainer(LEARNERS[0], &[&format!("network.shared={shared}"), "network.gru=5", more])
    };
    let chances = |policy: Policy| policy.log_prob(&seen, &Array::from([0, 1, 1, 0, 1])).unwrap();
    for (from, to) in [("none", "conv"), ("conv", "all"), ("all", "none")] {
        let policy = start(from, "seed=1").policy();
        let mut heir = start(to, "seed=2");
        heir.init_from_policy(&policy).unwrap();
        assert!(start(to, "network.activation=relu").init_from_policy(&policy).is_err());
        assert_eq!(chances(heir.policy()), chances(policy));
    }
}

/// Two actors that differ can only have left the same torso if they did not train it.
#[test]
fn only_the_critics_train_what_sac_and_td3_share() {
    let after_one_update = |learner: &str, setting: &str| {
        let name = if learner == LEARNERS[2] { "sac" } else { "td3" };
        let [warmup, setting] = ["warmup_steps=98", setting].map(|it| format!("{name}.{it}"));
        let mut trainer = trainer(learner, &["network.shared=all", &warmup, &setting]);
        let before = tree::leaves(&trainer.policy().shared);
        trainer.step().unwrap();
        assert_eq!(trainer.metrics()["train/n_updates"], 1.0);
        let Policy { shared, actor, .. } = trainer.policy();
        assert_ne!(tree::leaves(&shared), before);
        (tree::leaves(&shared), tree::leaves(&actor))
    };
    // Every step terminates, so the temperature is in the actor's loss alone.
    for (learner, settings) in [
        (LEARNERS[2], ["temperature=0.01", "temperature=100"]),
        (LEARNERS[3], ["policy_delay=1", "policy_delay=2"]),
    ] {
        let [first, second] = settings.map(|setting| after_one_update(learner, setting));
        assert!(first.0 == second.0 && first.1 != second.1, "{learner}");
    }
}

#[test]
fn targets_start_from_a_given_policys_torso() {
    let start = |learner| {
        let config = config(learner, &["network.shared=conv"]);
        let policy = config.with_seed(1).trainer(1).unwrap().policy();
        let mut heir = config.trainer(1).unwrap();
        heir.init_from_policy(&policy).unwrap();
        (heir, tree::leaves(&policy.shared))
    };
    let (sac, given) = start(LEARNERS[2]);
    assert_eq!(tree::leaves(&state::<SacConfig>(&sac).agent.targets.shared), given);
    let (td3, given) = start(LEARNERS[3]);
    assert_eq!(tree::leaves(&state::<Td3Config>(&td3).agent.targets.critics.shared), given);
}

#[derive(Tree)]
struct Plain(Linear);

impl Body for Plain {
    fn features(&self, x: &Array) -> Array {
        self.0.forward(x)
    }
}

#[test]
fn a_custom_body_is_shared_unless_the_key_is_its_own() {
    #[derive(Default, serde::Serialize, serde::Deserialize)]
    struct Own {
        shared: bool,
    }
    let body = |key, inputs| Plain(Linear::uniform(key, inputs, 3));
    let registry = Registry::new()
        .network("plain", move |(), key, spec| body(key, spec.inputs))
        .network("own", move |_: &Own, key, spec| body(key, spec.inputs));
    let leaves = |network| {
        registry.load("ppo_cartpole", &[network]).unwrap().trainer(1).unwrap().parameters().len()
    };
    assert_eq!(leaves("network={kind: plain}"), 8);
    assert_eq!(leaves("network={kind: plain, shared: all}"), 6);
    assert_eq!(leaves("network={kind: own, shared: true}"), 8);
}
