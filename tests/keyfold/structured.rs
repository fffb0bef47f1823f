//! Images, dictionaries, memory and masks.

#[path = "../../examples/vault/vault.rs"]
mod vault;

use std::ops::ControlFlow;

use keyfold::envs::tabular::Taxi;
use keyfold::envs::{AnyPoint, VecEnv, check_env};
use keyfold::prelude::*;
use keyfold::rl::distributions::Categorical;
use keyfold::rl::nn::{Activation, Inputs, Linear, Mlp, Network};
use keyfold::rl::{AlgorithmConfig, SettingError, on_policy::OnPolicy};
use keyfold::rl::{DqnConfig, Player, PpoConfig, Setup, Task, Trainer, dqn, evaluate, off_policy};
use keyfold::{Config, EnvEntry, PolicyChoice, Progress, Registry, Run, RunOptions};

use crate::finished;

fn vault(overrides: &[&str]) -> Config {
    vault::registry().load("ppo_vault", overrides).unwrap()
}

#[test]
fn an_image_in_a_dictionary_a_gru_and_a_mask_train_together_and_resume_exactly() {
    let config = vault(&["checkpoint.every=5000"]);
    let folder = tempfile::tempdir().unwrap();
    check_env(&config.env_factory()).unwrap();
    check_env(&config.env_factory().frame_stack(3)).unwrap();
    let whole = keyfold::train(&config, folder.path().join("whole")).unwrap();

    let path = folder.path().join("stopped");
    Run::create(&config, &path, &RunOptions::default()).unwrap();
    let open = || Run::open(&vault::registry(), &path).unwrap();
    // Ten steps are no whole number of episodes, so these stops fall inside some.
    for stop in [160, 10_000, 25_000] {
        let mut watch = |now: Progress| {
            if now.steps < stop { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        open().train(1, &mut watch).unwrap_err();
    }
    assert_eq!(open().train(1, &mut |_| ControlFlow::Continue(())).unwrap().digest, whole.digest);

    let mut player = Player::new(open().policy(PolicyChoice::Latest).unwrap());
    let played =
        evaluate(&config.env_factory(), 200, Key::new(5), |seen, starts| player.act(seen, starts));
    assert_eq!(played.unwrap().mean_return(), 1.0);
}

#[test]
fn the_vault_takes_memory_or_a_stack_of_frames() {
    let score =
        |config: Config| finished(config.trainer(1).unwrap()).evaluate(600).unwrap().mean_return();
    // A guess is right once in six.
    assert!(score(vault(&["network.gru=null", "total_steps=10000"])) < 0.25);
    assert_eq!(score(vault(&["network.gru=null", "frame_stack=3"])), 1.0);
    let a2c = "{ env: Vault-v0, algorithm: a2c, total_steps: 100_000, num_envs: 16, network: { hidden: [32], gru: 16 },
                 normalize: { observations: true }, a2c: { optimizer: adam, learning_rate: 5e-3, entropy_coef: 0.02 } }";
    assert_eq!(score(vault::registry().parse(a2c).unwrap()), 1.0);
}

/// Shows -1 or 1, then 0 twice, and pays for the action that goes with what it first showed.
struct Recall {
    cue: usize,
    steps: usize,
}

impl Env for Recall {
    type Observation = [f32; 1];
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::symmetric([1.0])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 1], EnvError> {
        *self = Self { cue: key.into_rng().below(2), steps: 0 };
        Ok([2.0 * self.cue as f32 - 1.0])
    }

    fn step(&mut self, action: usize, _: Key) -> Result<Step<[f32; 1]>, EnvError> {
        self.steps += 1;
        Ok(match self.steps {
            3 => Step::new([0.0], f32::from(action == self.cue), Outcome::Terminated),
            _ => Step::new([0.0], 0.0, Outcome::Running),
        })
    }
}

#[test]
fn pqn_remembers_and_discounts_across_rollouts() {
    let registry =
        Registry::new().env(EnvEntry::new("recall", |()| Ok(Recall { cue: 0, steps: 0 })));
    // Rollouts of 4 steps end inside episodes of 3.
    let yaml = "{ env: recall, algorithm: pqn, total_steps: 30_000, num_envs: 16, network: { hidden: [16], gru: 16 },
                  pqn: { rollout_steps: 4, gamma: 0.5, lambda: 0, learning_rate: { from: 5e-3, to: 0 } } }";
    for overrides in [&[][..], &["network.layers=[{ dense: 16 }, { lstm: 16 }]"]] {
        let trainer = finished(registry.parse_with(yaml, overrides).unwrap().trainer(1).unwrap());
        assert_eq!(trainer.evaluate(100).unwrap().mean_return(), 1.0);
        let values = trainer.policy().value(Array::from([[1.0], [0.0], [0.0]])).unwrap();
        let errors = &values - Array::from([0.25, 0.5, 1.0]);
        assert!(errors.abs().max().item::<f32>() < 0.05, "{overrides:?}: {values}");
    }
}

/// PPO that does not learn, and reports how far its ratios are from 1.
struct Ratios;

impl AlgorithmConfig for Ratios {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let mut config = PpoConfig::default();
        config.common.rollout_steps = 10;
        config.epochs = 1;
        config.minibatches = 2;
        config.common.learning_rate = keyfold::rl::Schedule::constant(0.0);
        config.build_with(task, move |terms| {
            let (loss, metrics) = terms.loss(&config);
            (loss, metrics.with("farthest", terms.log_ratio.expm1().abs().max()))
        })
    }
}

#[test]
fn recurrent_state_resets_on_the_right_step_and_masks_apply_when_learning() {
    let cut_short = "{ env: PendulumNoVel-v1, algorithm: ppo, env_options: { max_episode_steps: 7 }, network: { gru: 8 } }";
    for config in [
        vault(&["network.init=uniform"]),
        Config::parse(cut_short).unwrap().with(&["network.init=uniform"]).unwrap(),
    ] {
        let mut trainer = Trainer::new(&config.env_factory(), &config.setup(), 0, &Ratios).unwrap();
        for _ in 0..4 {
            trainer.step().unwrap();
            assert!(trainer.take_metrics()["farthest"] < 1e-5);
        }
    }
}

#[test]
fn a_player_forgets_at_the_start_of_an_episode_and_only_then() {
    let config =
        Config::parse("{ env: Pendulum-v1, algorithm: a2c, network: { gru: 8, init: uniform } }")
            .unwrap();
    let mut player = Player::new(config.trainer(1).unwrap().policy());
    let mut act =
        |starts: [bool; 2]| player.act(Array::ones([2, 3]), &starts.into()).to_vec::<f32>();
    let first = act([true, true]);
    let second = act([true, false]);
    assert!(second[0] == first[0] && second[1] != first[1]);
}

#[test]
fn a_masked_action_has_no_chance_no_entropy_and_no_gradient() {
    let policy = |logits: &Array| {
        let mut inputs = Inputs::from(logits);
        inputs.mask = Some(Array::from([true, false, true]));
        Categorical::new(&inputs.masked(logits))
    };
    let logits = Array::zeros([3]);
    assert_eq!(policy(&logits).probs(), Array::from([0.5, 0.0, 0.5]));
    assert_eq!(policy(&logits).entropy(), Array::from(2f32.ln()));
    let objective =
        |logits: Array| policy(&logits).log_prob(&Array::from(0)) + policy(&logits).entropy();
    assert_eq!(grad(objective)(logits), Array::from([0.5, 0.0, -0.5]));
}

#[test]
fn a_q_target_takes_only_actions_that_will_be_allowed() {
    let head = Linear { weight: Array::zeros([1, 3]), bias: Array::from([1.0, 9.0, 2.0]) };
    let network = dqn::QNetwork::new(
        Default::default(),
        Network::new(Mlp::new(Vec::new(), Activation::Relu), head),
        None,
    );
    let [inputs, mut next_inputs] = [(); 2].map(|()| Inputs::from(&Array::zeros([1, 1])));
    next_inputs.mask = Some(Array::from([[true, false, true]]));
    let [rewards, discounts] = [0.0, 1.0].map(|value| Array::from([value]));
    let batch = off_policy::Batch::new(inputs, Array::from([0]), rewards, next_inputs, discounts);
    for double in [false, true] {
        let mut config = DqnConfig::default();
        config.double = double;
        assert_eq!(
            dqn::loss(&config, &mut network.clone(), &network, &batch).1,
            Array::from([2.0 - 1.0])
        );
    }
}

/// Shows its count as a picture, and fails on an action that its function's mask rules out.
struct Strict(u8, fn(u8) -> Option<Vec<bool>>);

impl Env for Strict {
    type Observation = [u8; 4];
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::image([2, 1, 2], 9)
    }

    fn action_space(&self) -> Space {
        Space::Discrete(3)
    }

    fn reset(&mut self, _: Key) -> Result<[u8; 4], EnvError> {
        self.0 = 0;
        Ok([0, 1, 2, 3])
    }

    fn step(&mut self, action: usize, _: Key) -> Result<Step<[u8; 4]>, EnvError> {
        if self.action_mask().is_some_and(|mask| !mask[action]) {
            return Err("that is not allowed".into());
        }
        self.0 += 1;
        let outcome = Outcome::from_flags(self.0 == 5, false);
        Ok(Step::new([0, 1, 2, 3].map(|pixel| pixel + self.0), 1.0, outcome))
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        self.1(self.0)
    }
}

/// All but one action, and none once the episode is over.
fn rotating(count: u8) -> Option<Vec<bool>> {
    Some((0..3).map(|action| action != count % 3 && count < 5).collect())
}

#[test]
fn no_algorithm_ever_takes_a_masked_action() {
    let registry = Registry::new().env(EnvEntry::new("strict", |()| Ok(Strict(0, rotating))));
    for algorithm in ["reinforce", "a2c", "ppo", "dqn", "pqn"] {
        let yaml = format!(
            "{{ env: strict, algorithm: {algorithm}, total_steps: 2100, network: {{ conv: [{{ kernel: 1 }}] }} }}"
        );
        let config = registry.parse(&yaml).unwrap();
        assert_eq!(finished(config.trainer(1).unwrap()).evaluate(3).unwrap().mean_return(), 5.0);
        let mut unmasked = config.with(&["action_masks=false"]).unwrap().trainer(1).unwrap();
        assert!(unmasked.step().unwrap_err().to_string().ends_with("that is not allowed"));
    }
}

#[test]
fn a_mask_that_cannot_be_used_is_a_clear_error() {
    let fault =
        |mask| check_env(&EnvFactory::new(move || Ok(Strict(0, mask)))).unwrap_err().to_string();
    assert_eq!(
        fault(|count| Some(vec![count < 2; 3])),
        "at step 1, the action mask allows no action; allow at least one"
    );
    assert_eq!(
        fault(|_| Some(vec![true; 2])),
        "at step 0, the action mask has 2 flags, but Discrete(3) has 3 choices"
    );
    assert!(fault(|count| rotating(count).filter(|_| count != 1)).contains("at some steps only"));

    let policy = Config::load("dqn_taxi", &[]).unwrap().trainer(1).unwrap().policy();
    let refusal = |mask: Option<Array>| {
        policy.check(&Observations::from(Array::from(0)).with_mask(mask)).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(Some(Array::full([6], false))),
        "the action mask allows no action; allow at least one"
    );
    assert_eq!(
        refusal(Some(Array::ones([6]))),
        "the action mask is f32[6], but Discrete(6) takes bool[6]"
    );
    assert!(refusal(None).starts_with("the policy learnt with action masks"));
}

#[test]
fn taxi_allows_what_the_map_does() {
    let mut taxi = Taxi::v4();
    // In the top left corner with the passenger waiting there; then aboard, left of a wall at the bottom.
    for (state, allowed) in [(1, [1, 0, 1, 0, 1, 0]), (417, [0, 1, 0, 0, 0, 1])] {
        taxi.inner_mut().state = state;
        assert_eq!(taxi.action_mask().unwrap(), allowed.map(|flag| flag == 1));
    }
}

#[test]
fn images_stay_bytes_and_stack_along_their_channels() {
    let factory = EnvFactory::new(|| Ok(Strict(0, |_| None)));
    let mut envs = VecEnv::new(&factory.frame_stack(2), 1, Key::new(0)).unwrap();
    let seen = envs.step(&Array::from([0])).unwrap().next_observations;
    assert_eq!(seen.array(), &Array::from_slice(&[0u8, 1, 1, 2, 2, 3, 3, 4], [1, 2, 1, 4]));

    let mut trainer =
        Trainer::new(&factory, &Setup::new(100, 1), 0, &DqnConfig::default()).unwrap();
    trainer.step().unwrap();
    let batch = crate::buffer(trainer.state()).sample(Key::new(0), 50).unwrap().batch;
    assert_eq!(batch.observation.array().dtype(), DType::U8);
    assert_eq!(batch.next_observation.array(), &(batch.observation.array() + 1));
}

#[test]
fn settings_that_do_not_go_together_say_what_would() {
    let refusal = |yaml: &str| vault::registry().parse(yaml).unwrap_err().problem;
    for (yaml, expected) in [
        (
            "{ env: Vault-v0, algorithm: dqn }",
            "it needs a single integer; use ppo, a2c or reinforce",
        ),
        (
            "{ env: Taxi-v4, algorithm: ppo, num_envs: 6, network: { gru: 4 } }",
            "does not divide the 6 sequences",
        ),
        (
            "{ env: Taxi-v4, algorithm: ppo, network: { gru: 4 }, ppo: { minibatch_size: 64 } }",
            "try 128",
        ),
        (
            "{ env: CartPole-v1, algorithm: ppo, network: { conv: [{}] } }",
            "no observation is [height, width, channels]",
        ),
        (
            "{ env: Vault-v0, algorithm: ppo, network: { conv: [{}, {}] } }",
            "`network.conv.1.kernel` is 3, but must be from 1 to 2",
        ),
        (
            "{ env: Vault-v0, algorithm: ppo, network: { conv: [{ pool: 0 }] } }",
            "`network.conv.0.pool` is 0",
        ),
        ("{ env: Vault-v0, algorithm: ppo, network: { conv: [{ filter: 3 }] } }", "filters"),
        (
            "{ env: MinAtar/Asterix-v1, algorithm: ppo, env_options: { sticky_action_prob: 2 } }",
            "from 0 to 1",
        ),
    ] {
        assert!(refusal(yaml).contains(expected), "{yaml}: {}", refusal(yaml));
    }
}

/// Always observes the same bytes.
struct Fixed(Space, Vec<u8>);

impl Env for Fixed {
    type Observation = AnyPoint;
    type Action = AnyPoint;

    fn observation_space(&self) -> Space {
        self.0.clone()
    }

    fn action_space(&self) -> Space {
        Space::symmetric([1.0])
    }

    fn reset(&mut self, _: Key) -> Result<AnyPoint, EnvError> {
        Ok(AnyPoint(self.1.clone()))
    }

    fn step(&mut self, _: AnyPoint, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        Ok(Step::new(self.reset(key)?, 0.0, Outcome::Truncated))
    }
}

#[test]
fn a_grid_of_floats_stacks_along_a_last_axis() {
    let space = Space::bounded([0.0; 2], [1.0, 2.0]).with_shape([1, 2]);
    let bytes = Array::from([0.5, 1.5]).as_bytes().to_vec();
    let factory = EnvFactory::new(move || Ok(Fixed(space.clone(), bytes.clone()))).frame_stack(2);
    check_env(&factory).unwrap();
    let envs = VecEnv::new(&factory, 1, Key::new(0)).unwrap();
    assert_eq!(envs.observations().array().get(0), Array::from([[[0.5, 0.5], [1.5, 1.5]]]));
}

#[test]
fn a_dictionary_is_checked_part_by_part_and_suits_continuous_control() {
    let pixel = || Space::image([1, 1, 1], 4);
    let space = move || Space::dict([("z", Space::MultiDiscrete(vec![2, 3])), ("a", pixel())]);
    let bytes = |second: i32| [&1i32.to_ne_bytes()[..], &second.to_ne_bytes(), &[1]].concat();
    let fault = |space: Space, bytes: Vec<u8>| {
        check_env(&EnvFactory::new(move || Ok(Fixed(space.clone(), bytes.clone()))))
            .unwrap_err()
            .cause
            .to_string()
    };
    assert_eq!(
        fault(space(), bytes(3)),
        "in the observation, in `z`, 3 is not in MultiDiscrete([2, 3])"
    );
    assert!(fault(space(), vec![0]).contains("1 bytes do not fit Dict("));
    assert!(
        fault(Space::dict([("inner", space())]), bytes(0)).contains("a dictionary in a dictionary")
    );
    assert!(
        fault(Space::dict([("a", pixel()), ("a", pixel())]), vec![0; 2])
            .contains("cannot be named \"a\"")
    );

    let registry =
        Registry::new().env(EnvEntry::new("fixed", move |()| Ok(Fixed(space(), bytes(2)))));
    for algorithm in ["sac", "td3"] {
        let yaml = format!(
            "{{ env: fixed, algorithm: {algorithm}, total_steps: 120, normalize: {{}}, network: {{ conv: [{{ kernel: 1 }}] }} }}"
        );
        let config = registry.parse(&yaml).unwrap();
        let policy = finished(config.trainer(1).unwrap()).policy();
        let envs = VecEnv::new(&config.env_factory(), 1, Key::new(0)).unwrap();
        assert_eq!(
            policy.encoder.apply(envs.observations()).features,
            Array::from([[0.0, 1.0, 0.0, 0.0, 1.0, 0.25]])
        );
    }
}
