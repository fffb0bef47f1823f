//! DQN's quantiles and noisy layers, and IMPALA's residual torso.

use keyfold::Config;
use keyfold::array::{Padding, value_and_grad_with_aux};
use keyfold::prelude::*;
use keyfold::rl::nn::{Activation, Inputs, Layer, Linear, Mlp, Network, Noisy};
use keyfold::rl::{DqnConfig, Policy, dqn, off_policy};

use crate::{finished, state};

fn waves<const N: usize>(shape: [usize; N], pace: f64, height: f64) -> Array {
    let values = (0..shape.iter().product())
        .map(|at: usize| (height * (at as f64 * pace + 1.0).sin()) as f32);
    Array::from_slice(&values.collect::<Vec<_>>(), shape)
}

fn assert_near(found: &Array, expected: &Array, tolerance: f32) {
    assert!((found - expected).abs().max().item::<f32>() <= tolerance, "{found} is not {expected}");
}

/// The expected values are from one call of `QRDQN.train` in sb3-contrib 2.9.2, on these arrays.
#[test]
fn the_quantile_loss_and_its_gradient_are_sb3_contribs() {
    let [params, targets] = [0.7, 1.3].map(|pace| {
        let head = Linear { weight: waves([4, 6], pace, 1.0), bias: waves([6], 2.0 * pace, 1.0) };
        let scores = Network::new(Mlp::new(Vec::new(), Activation::Relu), head);
        let mut network = dqn::QNetwork::new(Default::default(), scores, None);
        network.quantiles = Some(3);
        network
    });
    let [inputs, next] = [0.9, 1.7].map(|pace| Inputs::from(waves([5, 4], pace, 1.0)));
    let actions = Array::from([0, 1, 1, 0, 1]);
    let discounts = Array::from([0.9, 0.9, 0.0, 0.9, 0.9]);
    let batch = off_policy::Batch::new(inputs, actions, waves([5], 2.3, 2.0), next, discounts);
    let loss = |mut params| dqn::loss(&DqnConfig::default(), &mut params, &targets, &batch);
    let ((loss, _), gradients) = jit(value_and_grad_with_aux(loss))(params);
    let Linear { weight, bias } = gradients.scores.head;
    assert_near(&loss, &2.289_722_2.into(), 1e-6);
    assert_near(
        &bias,
        &Array::from([-0.056_047_48, 0.376_072_6, -0.2, 0.088_711_23, -0.274_622_9, 0.012_256_18]),
        1e-6,
    );
    assert_near(
        &weight.get(0),
        &Array::from([
            -0.002_070_48,
            0.164_838_52,
            -0.014_794_59,
            0.179_397_31,
            0.024_745_49,
            0.095_528_86,
        ]),
        1e-6,
    );
}

#[test]
fn noise_is_an_outer_product_with_the_variance_of_its_formula() {
    let layer = Linear { weight: Array::zeros([4, 3]), bias: Array::zeros([3]) };
    let noisy = Noisy::new(&layer, 2.0);
    let drawn = vmap(|key: Key| noisy.perturb(&layer, key))(Key::new(0).split_batch(20_000));
    // With deviations of 1, a bias's square is the size of a normal draw, whose mean is this.
    let size = (2.0 / std::f64::consts::PI).sqrt();
    assert_near(&drawn.bias.square().mean(), &size.into(), 0.01);
    assert_near(&drawn.weight.square().mean(), &(size * size).into(), 0.01);
    assert_near(&drawn.weight.mean_axis(0), &Array::zeros([4, 3]), 0.03);
    let ratios = drawn.weight.get(0) / drawn.bias.get(0);
    assert_near(&ratios, &ratios.get(s![.., ..1]), 1e-6);
}

const RAINBOW: &str = "dqn={ double: true, dueling: true, prioritized: true, n_step: 10, quantiles: 11, noisy: true }";

#[test]
fn a_policy_has_the_means_of_the_quantiles_without_noise_and_a_run_resumes_exactly() {
    let config = Config::load(
        "dqn_cartpole",
        &[RAINBOW, "total_steps=1500", "dqn.warmup_steps=100", "network.hidden=[9]"],
    );
    let config = config.unwrap().for_new_run().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| config.trainer(1).unwrap());
    (0..7).for_each(|_| first.step().unwrap());
    second.restore(&first.snapshot().unwrap()).unwrap();
    let [first, mut second] = [first, second].map(finished);
    assert_eq!(first.digest(), second.digest());

    let file = tempfile::NamedTempFile::new().unwrap();
    first.policy().save(&file).unwrap();
    let policy = Policy::load(&file).unwrap();
    let seen = waves([6, 4], 0.4, 0.5);
    let params = &state::<DqnConfig>(&first).agent.params;
    assert_near(&policy.q_values(&seen, None).unwrap(), &params.values(&seen).mean_axis(1), 1e-5);
    let deviations = &params.noise.as_ref().unwrap().deviations;
    assert!(deviations.len() == 4 && deviations[0].weight != Array::full([4, 9], 0.25));
    assert!(
        second
            .init_from_policy(&policy)
            .unwrap_err()
            .to_string()
            .contains("the folder of a run of the same algorithm")
    );
}

#[test]
fn rainbow_explores_by_its_noise_alone_and_learns_to_balance() {
    let config = Config::load(
        "dqn_cartpole",
        &[RAINBOW, "total_steps=60_000", "dqn.learning_rate=1e-3", "network.hidden=[32, 32]"],
    );
    let mut trainer = config.unwrap().for_new_run().unwrap().trainer(1).unwrap();
    // Random play lasts about 22 steps.
    while trainer.recent_return() < Some(80.0) {
        assert!(!trainer.is_finished());
        trainer.step().unwrap();
    }
    assert_eq!(trainer.metrics()["rollout/exploration_rate"], 0.0);
}

#[test]
fn a_residual_entry_is_a_stage_of_impalas_torso() {
    let stage = "{ filters: 6, padding: 1, pool: 3, pool_stride: 2, pool_padding: 1, residual: 2 }";
    let network = format!(
        "network={{ conv: [{stage}, {stage}], hidden: [], layer_norm: false, init: uniform }}"
    );
    let policy = Config::load("pqn_breakout", &[&network]).unwrap().trainer(1).unwrap().policy();
    let Layer::Towers(towers) = &policy.actor.network.torso.layers()[0] else { panic!() };
    let Layer::Conv(cnn) = &towers.towers[0].layers[0] else { panic!() };
    let images = random::normal(Key::new(0), [2, 10, 10, 4]);
    let same = |x: &Array, layer: &keyfold::rl::nn::Conv| {
        x.conv2d(&layer.weight, [1, 1], Padding::Same) + &layer.bias
    };
    let expected = cnn.layers.iter().fold(images.clone(), |x, stage| {
        assert_eq!(stage.blocks.len(), 2);
        let pooled = same(&x, stage).max_pool([3, 3], [2, 2], Padding::Explicit([[1, 1]; 2]));
        stage
            .blocks
            .iter()
            .fold(pooled, |x, [first, second]| same(&same(&x.relu(), first).relu(), second) + x)
    });
    assert_eq!(towers.forward(&images.reshape([2, 400])), expected.relu().reshape([2, 3 * 3 * 6]));
}
