//! Networks from lists of layers, with layers for parts of the observation and parts for critics.

use std::sync::mpsc;

use keyfold::envs::{ArrayEnv, ArrayEnvs, ArrayStep, VecEnv, VecStep};
use keyfold::export::{to_c, to_onnx, to_stablehlo};
use keyfold::prelude::*;
use keyfold::rl::nn::{Architecture, BodySpec, Inputs, LayerConfig, Memory, NetworkConfig, Role};
use keyfold::rl::normalize::Normalizer;
use keyfold::rl::{BcConfig, Dataset, IqlConfig, Player, Policy, Task, Trainer, evaluate};
use keyfold::{Config, EnvEntry, Registry};

use crate::finished;

/// What the slots of absent cars hold.
const PADDING: f64 = 1000.0;

/// Pays 1 for matching the sign of `lamp`, and adds `true_state`, which no action affects.
struct Road(Space);

impl ArrayEnv for Road {
    type State = Observations;

    fn observation_space(&self) -> Space {
        Space::dict([
            ("true_state", Space::unbounded([1])),
            ("cars", Space::unbounded([5, 2])),
            ("cars_present", Space::MultiDiscrete(vec![2; 5])),
            ("grid", Space::bounded([0.0; 12], [3.0; 12]).with_shape([4, 3])),
            ("prices", Space::unbounded([8, 2])),
            ("lamp", Space::unbounded([1])),
        ])
    }

    fn action_space(&self) -> Space {
        self.0.clone()
    }

    fn reset(&self, mut key: Key) -> Observations {
        let mut normal = |shape: &[usize]| random::normal(key.fresh(), shape);
        let present = normal(&[5]).greater(0);
        Observations::dict([
            ("true_state", normal(&[1])),
            ("cars", where_(present.expand_dims(1), normal(&[5, 2]), PADDING)),
            ("cars_present", present.astype(DType::I32)),
            ("grid", (2 * normal(&[4, 3]).abs()).floor().minimum(3)),
            ("prices", normal(&[8, 2])),
            ("lamp", normal(&[1]).sign()),
        ])
    }

    fn step(&self, seen: Observations, action: &Array, key: Key) -> ArrayStep<Observations> {
        let is_right = seen["lamp"].get(0).greater(0).equal(action.sum().greater(0));
        ArrayStep::new(self.reset(key), seen["true_state"].get(0) + is_right, false)
    }

    fn observe(&self, seen: &Observations) -> Observations {
        seen.clone()
    }
}

/// `switch` has discrete actions and `dial` continuous ones. With `host-` the host steps them.
pub fn registry() -> Registry {
    let tasks = [("switch", Space::Discrete(2)), ("dial", Space::symmetric([1.0]))];
    tasks.into_iter().fold(Registry::new(), |registry, (name, actions)| {
        let factory = EnvFactory::of_arrays(ArrayEnvs::new(Road(actions.clone())).unwrap());
        let compiled = EnvEntry::of_arrays(name, move |()| Ok(Road(actions.clone())));
        let on_the_host = EnvEntry::new(&format!("host-{name}"), move |()| factory.make());
        registry.env(compiled.with_max_episode_steps(5)).env(on_the_host.with_max_episode_steps(5))
    })
}

pub const PARTS: &str = "parts: {
    prices: [{ conv1d: { filters: 3, kernel: 5 } }],
    grid: [{ embed: 2 }, { conv: { filters: 2, kernel: [3, 1] } }],
    cars: [{ attention: { width: 4, heads: 2, present: cars_present } }] }";

fn config(learner: &str, network: &str) -> Config {
    let yaml = format!("{{ {learner}, network: {{ {network} }} }}");
    registry().parse(&yaml).unwrap().for_new_run().unwrap()
}

fn trained(config: &Config) -> Trainer {
    finished(config.trainer(1).unwrap())
}

fn reloaded(policy: &Policy) -> Policy {
    let file = tempfile::NamedTempFile::new().unwrap();
    policy.save(file.path()).unwrap();
    Policy::load(file.path()).unwrap()
}

fn first_observations(config: &Config, count: usize) -> Observations {
    VecEnv::new(&config.env_factory(), count, Key::new(1)).unwrap().observations().clone()
}

/// `seen` with the part `name` replaced, or else left out.
fn with_part(seen: &Observations, name: &str, part: Option<Array>) -> Observations {
    let others = seen.parts().filter(|(own, _)| *own != name).map(|(own, it)| (own, it.clone()));
    Observations::dict(others.chain(part.map(|part| (name, part))))
}

fn distance(first: &Array, second: &Array) -> f32 {
    (first - second).abs().max().item()
}

#[test]
fn conv_hidden_and_gru_are_shorthand_for_a_list_of_layers() {
    let learner = "env: MinAtar/Breakout-v1, algorithm: a2c, total_steps: 60";
    for rest in ["layer_norm: true", "critic_hidden: [3], shared: none", "shared: all"] {
        let [short, long] = [
            "conv: [{ filters: 2 }], hidden: [6, 5], gru: 4",
            "layers: [{ conv: { filters: 2 } }, { dense: 6 }, { dense: 5 }, { gru: 4 }]",
        ]
        .map(|layers| trained(&config(learner, &format!("{layers}, {rest}"))).digest());
        assert_eq!(short, long, "{rest}");
    }
}

#[test]
fn every_layer_trains_resumes_and_transfers_with_each_algorithm() {
    let replay = "warmup_steps: 40, batch_size: 8, train_every: 4";
    let recurrent = "layers: [{ dense: 6 }, { lstm: 3 }, { residual: 5 }, { gru: 2 }]";
    let plain = "layers: [{ dense: 6 }, { residual: 5 }]";
    let hidden = "critic_only: [true_state, grid]";
    let cases = [
        ("switch", "ppo", "rollout_steps: 8, epochs: 1", [recurrent, hidden]),
        ("host-dial", "a2c", "rollout_steps: 8", [recurrent, "shared: all"]),
        ("host-switch", "reinforce", "rollout_steps: 8", [recurrent, "critic_hidden: [4]"]),
        ("switch", "pqn", "rollout_steps: 8", [recurrent, "layer_norm: true"]),
        ("host-switch", "dqn", &format!("{replay}, dueling: true"), [plain, "shared: conv"]),
        ("dial", "sac", replay, [plain, hidden]),
        ("host-dial", "td3", replay, [plain, hidden]),
        ("host-dial", "tqc", replay, [plain, "shared: all"]),
        ("host-dial", "crossq", replay, [plain, hidden]),
        ("host-dial", "xqc", replay, [plain, hidden]),
        ("switch", "dqn", replay, [recurrent, "layer_norm: true"]),
        ("dial", "sac", replay, [recurrent, "critic_hidden: [4]"]),
        ("host-switch", "ppo", "rollout_steps: 8, epochs: 1", [recurrent, "shared: recurrent"]),
    ];
    for (env, name, options, [layers, rest]) in cases {
        let learner =
            format!("env: {env}, algorithm: {name}, total_steps: 128, {name}: {{ {options} }}");
        let config = config(&learner, &format!("{PARTS}, {layers}, {rest}"));
        let mut first = config.trainer(1).unwrap();
        let initial = tree::named_leaves(&first.policy().acting_networks());
        first.step().unwrap();
        let snapshot = first.snapshot().unwrap();
        let mut first = finished(first);
        let policy = first.policy();
        for ((leaf, before), after) in initial.iter().zip(tree::leaves(&policy.acting_networks())) {
            // Softmax cancels the bias of attention's keys.
            assert!(*before != after || leaf.ends_with("key.bias"), "{name}: {leaf}");
        }

        let mut resumed = config.trainer(1).unwrap();
        assert!(resumed.restore(&snapshot).unwrap(), "{name}");
        assert_eq!(finished(resumed).digest(), first.digest(), "{name}");

        let seen = first_observations(&config, 7);
        let act = |policy: Policy| Player::new(policy).act(&seen, &Array::full([7], true));
        let loaded = reloaded(&policy);
        assert_eq!(tree::leaves(&loaded), tree::leaves(&policy), "{name}");
        assert_eq!(loaded.value(&seen).unwrap(), policy.value(&seen).unwrap(), "{name}");
        let mut heir = config.with_seed(1).trainer(1).unwrap();
        // Such a policy has lost the statistics that were folded into its layers.
        match name {
            "crossq" | "xqc" => heir.init_from(&first.snapshot().unwrap()).unwrap(),
            _ => heir.init_from_policy(&loaded).unwrap(),
        }
        assert!(distance(&act(heir.policy()), &act(loaded)) < 1e-5, "{name}");
    }
}

#[test]
fn a_critic_learns_from_its_own_parts_and_the_policy_acts_and_exports_without_them() {
    let ppo =
        "env: switch, algorithm: ppo, total_steps: 8192, ppo: { gamma: 0, learning_rate: 0.01 }";
    let sac = "env: host-dial, algorithm: sac, total_steps: 1500,
               sac: { gamma: 0, learning_rate: 0.01, batch_size: 32, temperature: 0.1 }";
    for learner in [ppo, sac] {
        let config = config(learner, "hidden: [16], critic_only: [true_state, cars, prices]");
        let policy = reloaded(&trained(&config).policy());
        let seen = first_observations(&config, 100);
        let visible = ["true_state", "cars", "prices"]
            .iter()
            .fold(seen.clone(), |seen, name| with_part(&seen, name, None));
        let actions = policy.act(&visible);
        assert_eq!(actions, policy.act(&seen));
        assert_eq!(actions.ravel().greater(0), seen["lamp"].ravel().greater(0), "{learner}");
        assert_eq!(policy.entropy(&visible).unwrap(), policy.entropy(&seen).unwrap());

        // With no discount, the value of a right action is 1 more than `true_state`.
        let errors = policy.value(&seen).unwrap() - 1 - seen["true_state"].ravel();
        assert!(errors.abs().mean().item::<f32>() < 0.3, "{learner}");
        let refusal = policy.value(&visible).unwrap_err().to_string();
        assert!(refusal.contains("no part `true_state`; values need the parts"), "{refusal}");

        let header = to_c(&policy, "drive").unwrap().header;
        let onnx = String::from_utf8_lossy(&to_onnx(&policy).unwrap()).into_owned();
        assert!([header, onnx].iter().all(|it| it.contains("lamp") && !it.contains("true_state")));
        let module = to_stablehlo(&policy, 7).unwrap();
        assert!(module.contains("tensor<7x4x3xf32>") && !module.contains("tensor<7x8x2xf32>"));
    }
}

#[test]
fn the_offline_algorithms_clone_a_policy_through_the_layers_of_its_parts() {
    let config_of = |rest| {
        config("env: host-switch, algorithm: ppo, total_steps: 512", &format!("{PARTS}, {rest}"))
    };
    let factory = config_of("").env_factory();
    let (sender, recorded) = mpsc::channel();
    let recording = factory.recording(move |episode| Ok(sender.send(episode)?));
    let expert = |seen: &Observations| seen["lamp"].ravel().greater(0).astype(DType::I32);
    evaluate(&recording, 100, Key::new(0), |seen, _| expert(seen)).unwrap();
    let dataset = Dataset::of(recorded.try_iter().collect::<Vec<_>>());
    let setup = |rest| {
        let mut setup = config_of(rest).setup();
        setup.dataset = Some(dataset.clone());
        setup
    };

    let mut bc = BcConfig::default();
    bc.batch_size = 32;
    let mut iql = IqlConfig::default();
    iql.batch_size = 32;
    iql.learning_rate = bc.learning_rate;
    let policies = [
        finished(Trainer::new(&factory, &setup(""), 0, &bc).unwrap()).policy(),
        finished(Trainer::new(&factory, &setup("critic_only: [true_state]"), 0, &iql).unwrap())
            .policy(),
    ];
    let seen = first_observations(&config_of(""), 50);
    assert_eq!(policies[0].act(&seen), expert(&seen));
    assert_eq!(policies[1].act(with_part(&seen, "true_state", None)), expert(&seen));
}

#[test]
fn attention_ignores_the_order_of_entities_and_those_that_are_absent() {
    for env in ["dial", "host-dial"] {
        let learner = format!("env: {env}, algorithm: a2c, total_steps: 200");
        let config = config(&learner, &format!("{PARTS}, hidden: [8], init: uniform"));
        let policy = trained(&config).policy();
        let seen = first_observations(&config, 20);
        let act = |cars: Array, flags: Array| {
            policy.act(with_part(
                &with_part(&seen, "cars", Some(cars)),
                "cars_present",
                Some(flags),
            ))
        };
        let cars = &seen["cars"];
        let flags = &seen["cars_present"];
        let usual = policy.act(&seen);

        let order = Array::from([3, 0, 4, 2, 1]);
        assert!(distance(&act(cars.take(&order, 1), flags.take(&order, 1)), &usual) < 1e-6);
        let is_present = flags.greater(0).expand_dims(-1);
        assert_eq!(act(where_(&is_present, cars, -3e38), flags.clone()), usual);
        assert!(distance(&act(where_(&is_present, -cars, cars), flags.clone()), &usual) > 1e-3);
        assert!(act(cars.clone(), flags.zeros_like()).isfinite().all().item::<bool>());
    }
}

#[test]
fn the_normaliser_leaves_codes_and_flags_and_counts_only_present_entities() {
    let config = config("env: switch, algorithm: ppo", PARTS);
    let envs = VecEnv::new(&config.env_factory(), 1, Key::new(0)).unwrap();
    let normalizer = Normalizer::new(&Task::of(&envs, &config.setup()).unwrap(), 0.0);
    let cars = Array::from([[[9e3, 9e3], [1.0, 0.1], [9e3, 9e3], [5.0, 0.1], [9e3, 9e3]]]);
    let with_cars = |flags: [i32; 5]| {
        let seen = with_part(envs.observations(), "cars", Some(cars.clone()));
        with_part(&seen, "cars_present", Some(Array::from([flags])))
    };
    let features = |mut normalizer: Normalizer| {
        for flags in [[0; 5], [0, 1, 0, 1, 0], [0; 5]] {
            let never = Array::full([1], false);
            let results = VecStep::new(Array::zeros([1]), with_cars(flags), never.clone(), never);
            normalizer.rewards = None;
            normalizer.observe(&with_cars(flags), &results);
        }
        normalizer.encoder().apply(with_cars([0, 1, 0, 1, 0])).features.get(0)
    };
    for features in [jit(features)(normalizer.in_f32()), features(normalizer)] {
        // The present cars' first feature has mean 3 and standard deviation 2, and their second is constant.
        let [_, cars, flags, grid, _] = &features.split_at([1, 11, 16, 28], 0)[..] else {
            panic!()
        };
        assert_eq!(*cars, Array::from([10.0, 0.0, -1.0, 0.0, 10.0, 0.0, 1.0, 0.0, 10.0, 0.0]));
        assert_eq!(*flags, Array::from([0.0, 1.0, 0.0, 1.0, 0.0]));
        assert_eq!(*grid, envs.observations()["grid"].ravel());
    }
}

#[test]
fn a_sequence_gives_what_its_steps_give_through_several_recurrent_layers() {
    let layers = [LayerConfig::Lstm(3), LayerConfig::Dense(4), LayerConfig::Lstm(2)];
    let architecture = Architecture::from(NetworkConfig::with_layers(layers));
    let torso = architecture.build(Key::new(0), BodySpec::new(Role::Actor, 5), 1).torso;
    let x = random::normal(Key::new(1), [6, 2, 5]);
    let starts = random::uniform(Key::new(2), [6, 2]).less(0.3);
    let pass = |x: Array, state: Array, starts: Array| {
        torso.forward(Inputs::from(x).with_memory(Memory::new(state, starts)))
    };
    let mut state = torso.first_state(&[2]).unwrap();
    assert_eq!(state.shape(), [2, 2 * 3 + 2 * 2]);
    let sequence = pass(x.clone(), state.clone(), starts.clone()).features;
    for step in 0..6 {
        let outputs = pass(x.get(step), state, starts.get(step));
        assert!(distance(&outputs.features, &sequence.get(step)) < 1e-6);
        state = outputs.memory.unwrap().state;
    }
}

#[test]
fn batch_renormalisation_folds_into_residual_blocks() {
    let layers = [LayerConfig::Dense(4), LayerConfig::Residual(6)];
    let architecture = Architecture::from(NetworkConfig::with_layers(layers));
    let plain = architecture.build(Key::new(0), BodySpec::new(Role::Critic, 3), 1);
    let mut critic = plain.with_batch_renorm(0.5, 0);
    let x = random::normal(Key::new(1), [8, 3]) + 2;
    _ = critic.train(&x);
    // The dense layer, the block's two layers and the head each get five more leaves.
    assert_eq!(tree::leaves(&critic).len(), tree::leaves(&plain).len() + 4 * 5);
    assert!(critic.folded().same_structure(&plain));
    assert!(distance(&critic.folded().forward(&x), &critic.forward(&x)) < 1e-5);
    assert!(distance(&plain.forward(&x), &critic.forward(&x)) > 0.1);
}

#[test]
fn a_transfer_refuses_another_function_of_the_same_size() {
    let start = |network: &str| config("env: switch, algorithm: ppo", network).trainer(1).unwrap();
    let attention = |heads| format!("parts: {{ cars: [{{ attention: {{ heads: {heads} }} }}] }}");
    let mut two_heads = start(&attention(2));
    assert!(start(&attention(4)).init_from(&two_heads.snapshot().unwrap()).is_err());
    assert!(start(&attention(4)).init_from_policy(&two_heads.policy()).is_err());
    let refusal =
        start("critic_only: [lamp]").init_from_policy(&start("critic_only: [true_state]").policy());
    assert_eq!(refusal.unwrap_err().to_string(), "`network.critic_only` must be [true_state]");
}

#[test]
fn a_run_does_not_start_from_a_run_whose_critic_has_other_parts() {
    let folder = tempfile::tempdir().unwrap();
    let with = |part| {
        config("env: switch, algorithm: ppo, total_steps: 512", &format!("critic_only: [{part}]"))
    };
    keyfold::train(&with("lamp"), folder.path().join("first")).unwrap();
    let mut options = keyfold::RunOptions::default();
    options.init_from = Some(folder.path().join("first"));
    let start = |part| keyfold::Run::create(&with(part), folder.path().join(part), &options);
    assert!(start("lamp").is_ok());
    let refusal = start("true_state").unwrap_err().to_string();
    assert!(refusal.contains(r#"its `network.critic_only` is ["lamp"]"#), "{refusal}");
}

#[test]
fn layers_replace_the_shorthand_of_a_preset_but_not_of_the_same_file() {
    let layers = "network.layers=[{ lstm: 8 }]";
    let replaced = Config::load("ppo_cartpole_no_velocity", &[layers]).unwrap();
    assert!(replaced.for_new_run().unwrap().get("network.gru").unwrap().is_null());
    let both = Config::load("ppo_cartpole", &[layers, "network.hidden=[8]"]).unwrap();
    let refusal = both.for_new_run().unwrap_err().problem;
    assert!(
        refusal.starts_with("`network.hidden` has no effect, since `network.layers`"),
        "{refusal}"
    );
}

/// A block without `env` is for an observation with the parts of [`Road`].
#[test]
fn the_manuals_configs_train() {
    let blocks = Vec::from_iter(include_str!("../../docs/networks.md").split("```yaml\n").skip(1));
    assert_eq!(blocks.len(), 4);
    for yaml in blocks.iter().map(|block| block.split("```").next().unwrap()) {
        let start =
            if yaml.starts_with("env:") { "" } else { "env: host-switch\nalgorithm: ppo\n" };
        let config = registry().parse_with(&format!("{start}{yaml}"), &["ppo.rollout_steps=8"]);
        let mut trainer = config.unwrap().for_new_run().unwrap().trainer(1).unwrap();
        let before = trainer.digest();
        trainer.step().unwrap();
        assert_ne!(trainer.digest(), before);
    }
}
