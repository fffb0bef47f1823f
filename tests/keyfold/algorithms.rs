//! What the algorithms do besides learning.

use keyfold::prelude::*;
use keyfold::rl::nn::{Body, Linear};
use keyfold::rl::{
    Actor, DqnConfig, Output, Policy, SacConfig, Td3Config, Trainer, off_policy, td3,
};
use keyfold::{Config, PolicyChoice, Registry, Run};
use serde::{Deserialize, Serialize};

use crate::{finished, state};

fn trainer(yaml: &str) -> Trainer {
    Config::parse(yaml).unwrap().trainer(1).unwrap()
}

#[test]
fn a_pairing_that_cannot_work_names_those_that_would() {
    let refusal = |yaml| Config::parse(yaml).unwrap_err().to_string();
    assert_eq!(
        refusal("env: Pendulum-v1\nalgorithm: dqn"),
        "config:2: `algorithm` cannot be `dqn` here: the environment's actions are Box([1]), and \
         it needs discrete ones; use sac, td3, ppo, a2c or reinforce"
    );
    for yaml in ["env: CartPole-v1\nalgorithm: sac", "env: Taxi-v4\nalgorithm: td3"] {
        assert!(refusal(yaml).ends_with("use dqn, pqn, ppo, a2c or reinforce"));
    }
}

#[test]
fn training_and_target_intervals_are_independent() {
    for (num_envs, steps) in [(1, 5010), (6, 5010), (7, 5012), (32, 5024)] {
        let mut trainer = trainer(&format!(
            "{{ env: CartPole-v1, algorithm: dqn, total_steps: {steps}, num_envs: {num_envs}, \
             network: {{ hidden: [4] }},
               dqn: {{ train_every: 10, target_every: 501, warmup_steps: 0, batch_size: 4 }} }}"
        ));
        let mut copies = 0;
        let targets = |trainer: &Trainer| tree::leaves(&state::<DqnConfig>(trainer).agent.targets);
        while !trainer.is_finished() {
            let before = targets(&trainer);
            trainer.step().unwrap();
            copies += u32::from(targets(&trainer) != before);
        }
        assert_eq!((copies, state::<DqnConfig>(&trainer).updates), (10, steps / 10), "{num_envs}");
    }
}

#[test]
fn a_fresh_target_network_equals_its_source() {
    let [dqn, sac, td3] = [
        "CartPole-v1, algorithm: dqn",
        "Pendulum-v1, algorithm: sac",
        "Pendulum-v1, algorithm: td3",
    ]
    .map(|rest| trainer(&format!("{{ env: {rest} }}")));
    let dqn = &state::<DqnConfig>(&dqn).agent;
    let sac = &state::<SacConfig>(&sac).agent;
    let td3 = &state::<Td3Config>(&td3).agent;
    assert_eq!(tree::leaves(&dqn.targets), tree::leaves(&dqn.params));
    assert_eq!(tree::leaves(&sac.targets), tree::leaves(&sac.params.critics));
    assert_eq!(tree::leaves(&td3.targets), tree::leaves(&td3.params));
    assert_ne!(
        tree::leaves(&sac.params.critics.networks[0]),
        tree::leaves(&sac.params.critics.networks[1])
    );
}

fn linear<const N: usize>(weights: [f32; N]) -> keyfold::rl::nn::Network {
    let nothing = keyfold::rl::nn::Mlp::new(Vec::new(), keyfold::rl::nn::Activation::Relu);
    keyfold::rl::nn::Network::new(
        nothing,
        Linear { weight: Array::from(weights).expand_dims(1), bias: Array::zeros([1]) },
    )
}

#[test]
fn bounds_need_not_be_symmetric() {
    let actor = Actor::new(linear([0.0]), Output::Tanh, &Space::bounded([0.0], [10.0]));
    assert_eq!(
        actor.to_actions(&Array::from([[-1.0], [0.0], [1.0]])).to_vec::<f32>(),
        [0.0, 5.0, 10.0]
    );

    // Critics that value a choice at itself reveal the smoothed ones: 0.2 of the half range 5 is 1.
    let targets = td3::Params::new(
        actor.clone(),
        off_policy::Critics::new(Default::default(), [linear([0.0, 1.0]), linear([0.0, 1.0])]),
    );
    let [features, actions, next_features] = [(); 3].map(|()| Array::zeros([3, 1]));
    let [rewards, discounts] = [Array::zeros([3]), Array::ones([3])];
    let [inputs, next_inputs] = [&features, &next_features].map(Into::into);
    let batch = off_policy::Batch::new(inputs, actions, rewards, next_inputs, discounts);
    let smoothed = td3::critic_targets(
        &Td3Config::default(),
        &targets,
        &batch,
        &Array::from([[1.0], [-1.0], [9.0]]),
        &0.0.into(),
    );
    assert_eq!(actor.to_actions(&smoothed.expand_dims(1)).to_vec::<f32>(), [6.0, 4.0, 7.5]);
}

#[test]
fn a_saturated_squash_has_its_exact_density() {
    let gaussian =
        keyfold::rl::distributions::Gaussian::new(&Array::from([20.0]), &Array::zeros([1]));
    let before = gaussian.log_prob(&Array::from([20.0]));
    let (_, after) = gaussian.squashed().shift_with_log_prob(&Array::zeros([1]));
    assert!(((before - after).item::<f32>() + 38.614).abs() < 1e-3);
}

#[test]
fn state_dependent_noise_has_the_deviation_that_its_density_assumes() {
    let actor = Actor::new(linear([0.0, 0.0]), Output::Means, &Space::unbounded([1])).with_sde(0.0);
    let features = Array::from([3.0, 4.0]).broadcast_to([10_000, 2]);
    let weights = actor.draw_sde(Key::new(0), 10_000);
    let draw = |seed| actor.forward(&features).sample(Key::new(seed), weights.as_ref());
    assert_eq!(draw(1), draw(2), "held weights decide the noise");
    assert!((draw(1).std(1).item::<f32>() - 5.0).abs() < 0.15);
    assert!((actor.forward(&features).gaussian().std().mean().item::<f32>() - 5.0).abs() < 1e-3);
}

#[test]
fn a_target_kl_stops_an_iterations_updates() {
    let run = |settings: &str| {
        let mut trainer = finished(trainer(&format!(
            "{{ env: CartPole-v1, algorithm: ppo, total_steps: 512, ppo: {{ {settings} }} }}"
        )));
        (trainer.digest(), trainer.take_metrics().get("train/minibatches_seen").copied())
    };
    assert_eq!(run("target_kl: 1e6"), (run("").0, Some(16.0)));
    // The first update starts from the rollout's own policy, so it is always made.
    let (one_update, _) = run("epochs: 1, minibatches: 1, learning_rate: 0.01");
    assert_eq!(
        run("epochs: 5, minibatches: 1, learning_rate: 0.01, target_kl: 1e-6"),
        (one_update, Some(2.0))
    );
}

#[test]
fn rows_that_fill_no_minibatch_make_a_smaller_one() {
    let run = |settings: &str| {
        let mut trainer = finished(trainer(&format!(
            "{{ env: CartPole-v1, algorithm: ppo, total_steps: 512, ppo: {{ {settings} }} }}"
        )));
        (trainer.digest(), trainer.take_metrics()["train/minibatches_seen"])
    };
    assert_eq!(run("minibatch_size: 128"), run("minibatches: 4"));
    assert_eq!(run("minibatch_size: 9999"), run("minibatches: 1"));
    assert_eq!(run("minibatch_size: 100").1, 4.0 * 6.0);
}

#[test]
fn elu_and_silu_have_their_values_and_slopes_even_far_from_0() {
    use keyfold::rl::nn::Activation::{Elu, Silu};
    let ln = 3f64.ln();
    let x = Array::from([-200.0, -ln, 0.0, ln, 200.0]);
    // The sigmoid of ln 3 is 3/4, and its slope 3/16.
    for (activation, values, slopes) in [
        (Elu, [-1.0, -2.0 / 3.0, 0.0, ln, 200.0], [0.0, 1.0 / 3.0, 1.0, 1.0, 1.0]),
        (
            Silu,
            [0.0, -ln / 4.0, 0.0, 0.75 * ln, 200.0],
            [0.0, 0.25 - ln * 3.0 / 16.0, 0.5, 0.75 + ln * 3.0 / 16.0, 1.0],
        ),
    ] {
        let found =
            [activation.apply(&x), jit(grad(|x: Array| activation.apply(&x).sum()))(x.clone())];
        for (found, expected) in found.into_iter().zip([values, slopes]) {
            assert!(
                (&found - Array::from(expected)).abs().less(1e-6).all().item::<bool>(),
                "{activation:?}: {found}"
            );
        }
    }
}

#[test]
fn a_unit_that_never_fires_leaves_batch_renormalisation_its_gradient() {
    let mut renorm = keyfold::rl::nn::BatchRenorm::new(2, 0.1, 0);
    let x = Array::from([[0.0, 1.0], [0.0, 2.0], [0.0, 4.0]]);
    _ = renorm.train(&(&x + 1));
    let gradient = grad(|x: Array| renorm.clone().train(&x).square().sum())(x);
    assert!(gradient.isfinite().all().item::<bool>(), "{gradient}");
}

#[test]
fn crossqs_policy_acts_as_its_networks_infer() {
    let trainer = finished(trainer(
        "{ env: Pendulum-v1, algorithm: crossq, normalize: {}, total_steps: 400, crossq: { critics: 3, batch_size: 16 } }",
    ));
    let params = &state::<keyfold::rl::CrossqConfig>(&trainer).agent.params;
    let seen = random::normal(Key::new(0), [9, 3]);
    let choices = params.actor.forward(&seen).greedy();
    let policy = trainer.policy();
    assert!((policy.act(&seen) - 2 * &choices).abs().max().item::<f32>() < 1e-4);
    assert!(
        (policy.value(&seen).unwrap() - params.critics.least(&seen, &choices))
            .abs()
            .max()
            .item::<f32>()
            < 1e-3
    );
}

#[derive(Tree)]
struct Waves(Linear);

impl Body for Waves {
    fn features(&self, x: &Array) -> Array {
        self.0.forward(x).sin()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct WaveOptions {
    count: usize,
}

#[test]
fn a_registered_network_trains_and_its_policy_opens_again() {
    let registry = Registry::new().network("waves", |options: &WaveOptions, key, spec| {
        Waves(Linear::orthogonal(key, spec.inputs, options.count, 4.0))
    });
    let overrides =
        ["network={kind: waves, count: 32}", "total_steps=30_000", "ppo.learning_rate=3e-3"];
    let config = registry.load("ppo_cartpole", &overrides).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("run");
    assert!(keyfold::train(&config, &folder).unwrap().eval_return > 100.0);

    let policy = Run::open(&registry, &folder).unwrap().policy(PolicyChoice::Latest).unwrap();
    assert_eq!(tree::leaves(&policy), tree::leaves(&finished(config.trainer(1).unwrap()).policy()));
    let without_code = Policy::load(folder.join("policy.safetensors")).unwrap();
    assert_eq!(tree::leaves(&without_code), tree::leaves(&policy));
    assert!(
        config
            .with(&["network.hidden=[8]"])
            .unwrap_err()
            .to_string()
            .contains("the keys here are: kind, count, shared")
    );
}

#[test]
fn the_critic_can_have_widths_of_its_own() {
    let trainer = trainer(
        "{ env: Pendulum-v1, algorithm: td3, network: { hidden: [5], critic_hidden: [6, 7] } }",
    );
    let params = &state::<Td3Config>(&trainer).agent.params;
    assert_eq!(
        [&params.actor.network, &params.critics.networks[1]]
            .map(|network| network.head.weight.size()),
        [5, 7]
    );
}

#[test]
fn xqc_keeps_unit_weights_and_scales_its_largest_return_into_its_atoms() {
    let yaml = "{ env: Pendulum-v1, algorithm: xqc, total_steps: 600, num_envs: 1,
                  xqc: { batch_size: 16, gamma: 0.9, learning_rate: 0.05, value_limit: 2 } }";
    let trainer = crate::finished(keyfold::Config::parse(yaml).unwrap().trainer(1).unwrap());
    let state = state::<keyfold::rl::XqcConfig>(&trainer);
    let leaves = tree::named_leaves(&state.agent.params);
    let weights = Vec::from_iter(leaves.iter().filter(|(name, _)| name.ends_with(".weight")));
    assert_eq!(weights.len(), 3 * 3);
    for (name, weight) in weights {
        assert!((weight.square().sum_axis(0) - 1).abs().max().item::<f32>() < 1e-5, "{name}");
    }

    // Pendulum never terminates, so the discounted sum runs on through its time limits.
    let rewards =
        crate::buffer(state).steps(&Vec::from_iter(0..600)).unwrap().reward.to_vec::<f32>();
    let sums = rewards.into_iter().scan(0.0, |sum, reward| {
        *sum = 0.9 * *sum + f64::from(reward);
        Some(sum.abs())
    });
    let scale = trainer.policy().critic.reward_scale.unwrap().to_vec::<f32>()[0];
    assert!((f64::from(scale) * sums.fold(0.0, f64::max) - 0.8 * 2.0).abs() < 1e-5);

    let raw =
        keyfold::Config::parse("{ env: Pendulum-v1, algorithm: xqc, normalize: {} }").unwrap_err();
    assert!(raw.problem.contains("`xqc.value_limit` is needed"), "{raw}");
}

#[test]
fn muon_maps_each_singular_value_by_its_polynomial_and_leaves_vectors_to_adam() {
    use keyfold::rl::optim::{MuonConfig, Optimizer, OptimizerConfig};

    // A diagonal gradient's singular values are its entries.
    let values = Vec::from_iter((1..=16).map(f64::from));
    let length = values.iter().map(|value| value * value).sum::<f64>().sqrt();
    let step = |x: f64| 3.4445 * x - 4.775 * x.powi(3) + 2.0315 * x.powi(5);
    let mapped = values.iter().map(|value| (0..5).fold(value / length, |x, _| step(x)));
    let diagonal = |entries: Vec<f64>| {
        Array::arange(16).one_hot(25) * Array::from(entries).astype(DType::F32).expand_dims(1)
    };
    let gradient = diagonal(values.clone());
    let expected = diagonal(mapped.collect()) * (-0.5 * 0.2 * 25f64.sqrt());

    let gradients =
        [gradient.clone(), gradient.transpose().reshape([5, 5, 1, 16]), Array::from([3.0, -7.0])];
    let params = tree::map(&gradients, Array::zeros_like);
    let muon = Optimizer::new(OptimizerConfig::Muon(MuonConfig::default()), &params);
    let ([wide, filters, vector], _) = muon.update(&params, &gradients, &0.5.into());
    for (got, expected) in [
        (wide, expected.clone()),
        (filters.reshape([25, 16]).transpose(), expected),
        (vector, Array::from([-0.5, 0.5])),
    ] {
        assert!((got - expected).abs().max().item::<f32>() < 1e-4);
    }
}
