//! A custom network's graph in its policy, and the runs of such networks in other programs.

use std::ops::ControlFlow;

use keyfold::envs::VecEnv;
use keyfold::prelude::*;
use keyfold::rl::nn::{Body, Layer, Linear};
use keyfold::rl::{Player, Policy};
use keyfold::{Registry, Run, RunOptions, export};

use crate::formats::fixture;
use crate::{exit, keyfold};

#[derive(Tree)]
struct Waves {
    layer: Linear,
    #[tree(static)]
    frequency: i32,
}

impl Body for Waves {
    fn features(&self, x: &Array) -> Array {
        (self.layer.forward(x) * self.frequency).sin()
    }
}

fn registry(frequency: i32) -> Registry {
    Registry::new().network("waves", move |(), key, spec| Waves {
        layer: Linear::uniform(key, spec.inputs, 24),
        frequency,
    })
}

#[test]
fn a_custom_policy_opens_without_its_code_and_has_the_same_bits() {
    let off_policy = "{ warmup_steps: 8, batch_size: 8 }";
    for entries in [
        "env: CartPole-v1, algorithm: ppo, network: { kind: waves }".to_owned(),
        "env: Pendulum-v1, algorithm: a2c, network: { kind: waves, shared: all }".to_owned(),
        format!("env: CartPole-v1, algorithm: dqn, dqn: {off_policy}, network: {{ kind: waves }}"),
        format!("env: Pendulum-v1, algorithm: sac, sac: {off_policy}, network: {{ kind: waves }}"),
    ] {
        let config = registry(3).parse(&format!("{{ {entries}, total_steps: 2048 }}")).unwrap();
        let mut trainer = config.trainer(1).unwrap();
        trainer.step().unwrap();
        let own = trainer.policy();
        let folder = tempfile::tempdir().unwrap();
        let [path, again] = ["policy", "again"].map(|name| folder.path().join(name));
        own.save(&path).unwrap();
        let loaded = Policy::load(&path).unwrap();

        let envs = VecEnv::new(&config.env_factory(), 5, Key::new(1)).unwrap();
        let outputs = |policy: &Policy| {
            let seen = envs.observations();
            let inputs = policy.shared.forward(policy.encoder.apply(seen));
            (
                policy.actor.network.forward(inputs),
                policy.sample(seen, Key::new(2)),
                policy.value(seen).unwrap(),
            )
        };
        assert_eq!(outputs(&loaded), outputs(&own), "{entries}");
        export::to_c(&loaded, "policy").unwrap();
        export::to_onnx(&loaded).unwrap();

        loaded.save(&again).unwrap();
        assert_eq!(std::fs::read(&again).unwrap(), std::fs::read(&path).unwrap(), "{entries}");
        let with_code = Policy::load_with(&path, &config.setup().network).unwrap();
        let torso = if with_code.shared.is_empty() {
            &with_code.actor.network.torso
        } else {
            &with_code.shared
        };
        assert!(
            matches!(torso.layers(), [Layer::Custom(body)] if body.downcast_ref::<Waves>().is_some())
        );
    }
}

#[test]
fn a_custom_body_before_a_gru_opens_without_its_code() {
    let config = registry(1)
        .parse("{ env: CartPole-v1, algorithm: a2c, network: { kind: waves } }")
        .unwrap();
    let mut setup = config.setup();
    setup.network = setup.network.with_gru(5);
    let algorithm = keyfold::rl::A2cConfig::default();
    let own =
        keyfold::rl::Trainer::new(&config.env_factory(), &setup, 0, &algorithm).unwrap().policy();
    let file = tempfile::NamedTempFile::new().unwrap();
    own.save(&file).unwrap();
    let play = |policy: Policy| {
        let mut player = Player::new(policy).sampling(Key::new(0));
        let step =
            |seed| player.act(random::normal(Key::new(seed), [9, 4]), &Array::full([9], seed == 0));
        Vec::from_iter((0..5).map(step))
    };
    assert_eq!(play(Policy::load(&file).unwrap()), play(own));
}

#[test]
fn the_plain_binary_scores_and_exports_a_custom_run_but_no_other_network_continues_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let config =
        registry(3).load("ppo_cartpole", &["network={kind: waves}", "total_steps=2048"]).unwrap();
    let mut run = Run::create(&config, &path, &RunOptions::default()).unwrap();
    assert!(run.train(1, &mut |_| ControlFlow::Break(())).is_err());

    exit(keyfold(folder.path()).args(["eval", "run", "--episodes=2"]), 0);
    exit(keyfold(folder.path()).args(["export", "run", "--format=c", "--out=policy.c"]), 0);
    let said = exit(keyfold(folder.path()).args(["resume", "run"]), 2);
    assert!(said.contains("`waves`, which this program lacks"), "{said}");

    let resume = |frequency| Run::open(&registry(frequency), &path).unwrap().train(1, &mut ());
    let changed = resume(4).unwrap_err().to_string();
    assert!(changed.contains("its `network` has changed since the run began"), "{changed}");
    assert_eq!(resume(3).unwrap().digest, crate::finished(config.trainer(1).unwrap()).digest());
}

/// The fixture's network is `sin(3 * (x @ weight + bias))`, which is written out again here.
#[test]
fn a_policy_with_a_graph_of_version_3_opens() {
    let policy = Policy::load(fixture("graph-policy-v3.safetensors")).unwrap();
    let network = &policy.actor.network;
    let [weight, bias] = &tree::leaves(&network.torso)[..] else { panic!("it has one layer") };
    let x = random::normal(Key::new(0), [7, 4]);
    assert_eq!(network.forward(&x), network.head.forward(&((x.matmul(weight) + bias) * 3).sin()));
}
