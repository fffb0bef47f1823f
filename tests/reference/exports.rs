//! Graphs in jaxlib, ONNX Runtime and C. These need Python, so `tests/python/test_graphs.py` runs
//! them.

use std::cell::Cell;
use std::rc::Rc;

use keyfold::array::{Complex, Padding, in_int8, without_jit};
use keyfold::envs::{CartPole, EnvFactory, Pendulum};
use keyfold::export::{to_c, to_onnx, to_stablehlo};
use keyfold::prelude::*;
use keyfold::rl::nn::{Architecture, Body, Linear};
use keyfold::rl::on_policy::{Agent, Iteration, Loss, Minibatches, OnPolicy};
use keyfold::rl::ppo::Terms;
use keyfold::rl::{
    AlgorithmConfig, Metrics, PpoConfig, SettingError, Setup, Task, Trainer, returns,
};

use crate::harness::exported::{Runner, Target, bits, run_family};
use crate::harness::{array, random as samplers};

const TARGETS: [Target; 3] = [Target::StableHlo, Target::Onnx, Target::C];

fn reference_cases_pass(target: Target) {
    run_family("array", array::FAMILY, target);
    run_family("numbers", array::FAMILY, target);
    run_family("functions", array::FAMILY, target);
    // ONNX has no operators for the bits of keys.
    if target != Target::Onnx {
        run_family("random", samplers::FAMILY, target);
    }
}

#[test]
#[ignore = "it needs Python"]
fn reference_cases_pass_in_jaxlib() {
    reference_cases_pass(Target::StableHlo);
}

#[test]
#[ignore = "it needs Python"]
fn reference_cases_pass_in_onnxruntime() {
    reference_cases_pass(Target::Onnx);
}

#[test]
#[ignore = "it needs Python"]
fn reference_cases_pass_in_c() {
    reference_cases_pass(Target::C);
}

/// To the bit in C, and elsewhere within `tolerance` of each leaf's largest value.
#[track_caller]
fn assert_agree<T: Tree>(target: Target, theirs: &T, ours: &T, tolerance: f64) {
    for (at, (theirs, ours)) in tree::leaves(theirs).iter().zip(tree::leaves(ours)).enumerate() {
        let [x, y] = [theirs, &ours].map(|it| it.astype(DType::Complex128));
        let allowed = if ours.dtype().is_inexact() { tolerance } else { 0.0 };
        let agrees = match target {
            Target::C => bits(theirs) == bits(&ours),
            _ => {
                ours.size() == 0 || (x - &y).abs().less_equal(y.abs().max() * allowed).all().item()
            }
        };
        assert!(agrees, "leaf {at} is {theirs:?} in {target:?}, not {ours:?}");
    }
}

#[track_caller]
fn check<T: Tree, U: Tree>(
    runner: &Runner,
    targets: &[Target],
    function: impl Fn(T) -> U,
    argument: T,
) {
    let ours = jit(&function)(tree::map(&argument, Array::clone));
    for &target in targets {
        assert_agree(target, &runner.call(target, &function, &argument).unwrap(), &ours, 2e-5);
    }
}

fn normal(seed: u64, shape: &[usize]) -> Array {
    random::normal(Key::new(seed), shape)
}

#[test]
#[ignore = "it needs Python"]
fn division_by_a_constant_is_exported() {
    let both = |x: Array| (x.floor_divide(4), x % 3);
    check(&Runner::new(), &TARGETS, both, Array::from([i32::MIN, -9, -8, -1, 0, 7, i32::MAX]));
}

#[test]
#[ignore = "it needs Python"]
fn loops_branches_maps_and_keys_are_exported() {
    let runner = &Runner::new();
    let weights = normal(1, &[5, 5]);
    let turn = |(a, b): (Array, Array), row: Array| {
        ((b.clone(), (a.matmul(&weights) + row).tanh()), b.sum())
    };
    let start = || (Array::zeros([5]), Array::ones([5]));
    for rows in [0, 1, 7] {
        check(
            runner,
            &TARGETS,
            |x: Array| (scan(start(), x.clone(), turn), scan_reverse(start(), x, turn)),
            normal(2, &[rows, 5]),
        );
    }
    check(
        runner,
        &TARGETS,
        grad(|x: Array| scan(start(), x, turn).1.square().sum()),
        normal(2, &[4, 5]),
    );
    let branch = |(index, x): (Array, Array)| {
        switch(&index, &[&|| x.sin(), &|| &x * 2, &|| x.matmul(&weights)])
    };
    for index in [-3, 0, 1, 2, 9] {
        check(runner, &TARGETS, branch, (index.into(), normal(3, &[5])));
    }
    check(runner, &TARGETS, vmap(branch), (Array::from([2, -1, 1]), normal(3, &[3, 5])));

    let walk = |key: Key| {
        let goes_on = |(_, x): &(Key, Array)| x.abs().less(5);
        while_loop((key, Array::from(0.0)), goes_on, |(mut key, x)| {
            let step = random::normal(key.fresh(), []);
            (key, x + step)
        })
    };
    check(runner, &[Target::StableHlo, Target::C], vmap(walk), Key::new(4).split_batch(6));
    let refusal = runner.call(Target::Onnx, walk, &Key::new(4)).unwrap_err();
    assert!(refusal.to_string().starts_with("ONNX lacks `while_loop` of "), "{refusal}");
}

#[test]
#[ignore = "it needs Python"]
fn convolutions_pools_and_their_gradients_are_exported() {
    let runner = &Runner::new();
    for (count, stride, padding) in
        [(7, [1, 1], Padding::Same), (6, [2, 3], Padding::Valid), (3, [2, 1], Padding::Same)]
    {
        let layers = |(images, filters): (Array, Array)| {
            let x = images.conv2d(&filters, stride, padding).standardize(1e-5);
            x.max_pool([2, 2], [1, 1], Padding::Valid) + x.avg_pool([2, 2], [1, 1], Padding::Valid)
        };
        let images = normal(0, &[2, 9, 10, 3]);
        let filters = normal(1, &[2, 3, 3, count]);
        check(runner, &TARGETS, |x: Array| layers((x, filters.clone())), images.clone());
        check(
            runner,
            &[Target::StableHlo],
            grad(|both| layers(both).sin().sum()),
            (images.clone(), filters.clone()),
        );
        check(runner, &TARGETS, in_int8(|x: Array| x.conv2d(&filters, stride, padding)), images);
    }
}

#[test]
#[ignore = "it needs Python"]
fn a_product_of_bytes_is_exact_beyond_the_integers_that_a_float_holds() {
    let runner = Runner::new();
    let row = Array::full([1, 2501], 127).astype(DType::I8);
    let weights = Array::full([2501, 2], -127).astype(DType::I8);
    for target in TARGETS {
        let product = runner.call(target, |x: Array| x.matmul_integer(&weights), &row).unwrap();
        // This is odd and beyond 2^25.
        assert_eq!(product, Array::full([1, 2], -2501 * 127 * 127), "{target:?}");
    }
}

#[test]
#[ignore = "it needs Python"]
fn complex_functions_agree_with_xlas_own() {
    let z =
        Array::complex(normal(0, &[3, 20]) * 2, normal(1, &[3, 20]) * 2).astype(DType::Complex128);
    let functions = |z: Array| {
        let w = z.flip(1) + Complex::new(0.5, -1.0);
        let unary = [
            Array::sin,
            Array::cos,
            Array::tanh,
            Array::expm1,
            Array::log1p,
            Array::round,
            Array::sqrt,
        ];
        let more = [
            z.power(&w),
            z.prod_axis(0),
            z.maximum(&w),
            z.round().less(w.round()),
            z.at(Array::from([0, 2, 0])).multiply(&w),
        ];
        (unary.map(|function| function(&z)), more)
    };
    check(&Runner::new(), &[Target::StableHlo], functions, z);
}

#[test]
#[ignore = "it needs Python"]
fn c_gives_the_bits_of_every_function_and_of_sums_of_any_shape() {
    let runner = &Runner::new();
    let edges = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, f32::INFINITY, f32::NEG_INFINITY, f32::MAX];
    let spread = Array::from(
        (0..=u32::MAX).step_by(200_003).map(f32::from_bits).chain(edges).collect::<Vec<_>>(),
    );
    let functions = |x: Array| {
        let unary = [
            Array::exp,
            Array::expm1,
            Array::log,
            Array::log1p,
            Array::tanh,
            Array::erf,
            Array::erfinv,
            Array::sin,
            Array::cos,
            Array::floor,
            Array::ceil,
            Array::round,
        ];
        (
            unary.map(|function| function(&x)),
            &x % x.flip(0),
            x.astype(DType::I32),
            x.astype(DType::U64),
        )
    };
    check(runner, &[Target::C], functions, spread.append(normal(0, &[5000]) * 2));

    for (seed, [m, k, n]) in
        (0..).zip([[1, 3, 64], [1, 67, 2], [40, 19, 3], [300, 9, 5], [3, 9000, 4], [17, 33, 20]])
    {
        let sums = |(x, w): (Array, Array)| {
            let y = (x.matmul(&w) + w.get(0)).relu();
            let turned = x.transpose().matmul(&y);
            [
                y.sum_axis(0),
                y.tanh().sum_axis(1),
                x.sum_axis(1),
                x.sum(),
                x.standardize(1e-5),
                x.cumsum(1),
                turned,
                y,
            ]
        };
        let weights = normal(seed + 9, &[k, n]);
        check(runner, &[Target::C], in_int8(|x: Array| x.matmul(&weights)), normal(seed, &[m, k]));
        check(runner, &[Target::C], sums, (normal(seed, &[m, k]), normal(seed + 9, &[k, n])));
    }
}

/// PPO from its public parts, which keeps what its last update was given.
struct Spied(PpoConfig, Rc<Cell<Option<(Agent, Iteration)>>>);

fn update(
    config: &PpoConfig,
    task: &Task,
    (agent, iteration): (Agent, Iteration),
) -> (Agent, Metrics) {
    let minibatches = Minibatches::new(
        task,
        config.common.rollout_steps,
        config.epochs,
        config.minibatches,
        None,
    )
    .unwrap();
    let batch = iteration
        .batch(|steps| returns::gae(steps, config.common.gamma, config.gae_lambda.at(0.0)));
    minibatches.descend(agent, &batch, &iteration, |params, minibatch| {
        Loss::from(Terms::new(config, params, minibatch, &iteration.progress).loss(config))
    })
}

impl AlgorithmConfig for Spied {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let seen = self.1.clone();
        OnPolicy::new(&self.0.common, task, self.0.minibatches, move |agent, iteration| {
            seen.set(Some((agent.clone(), iteration)));
            (agent, Metrics::new())
        })
    }
}

#[test]
#[ignore = "it needs Python"]
fn a_whole_ppo_update_agrees_in_jaxlib() {
    let factory = EnvFactory::new(|| Ok(CartPole::v1()));
    let setup = Setup::new(4096, 4);
    let spied = Spied(PpoConfig::default(), Rc::default());
    without_jit(|| Trainer::new(&factory, &setup, 0, &spied).unwrap().step().unwrap());
    let task = Task::new(&Space::unbounded([4]), &Space::Discrete(2), &setup).unwrap();
    let (given, update) = (spied.1.take().unwrap(), |given| update(&spied.0, &task, given));

    // The steps are small beside the parameters, so it is they that are compared.
    let steps = |(agent, metrics): (Agent, Metrics)| {
        (tree::zip_map(&agent, &given.0, |new, old| new - old), metrics)
    };
    let theirs = steps(Runner::new().call(Target::StableHlo, update, &given).unwrap());
    let ours = steps(jit(update)(given.clone()));
    assert!(tree::leaves(&ours.0).iter().all(|leaf| leaf.any().item()));
    assert_agree(Target::StableHlo, &theirs, &ours, 1e-3);
}

/// Fourier features, a GELU and a residual connection.
#[derive(Tree)]
struct Waves([Linear; 2]);

impl Body for Waves {
    fn features(&self, x: &Array) -> Array {
        let phases = self.0[0].forward(x);
        let waves = Array::concatenate(&[phases.sin(), phases.cos()], -1);
        let y = self.0[1].forward(&waves);
        0.5 * &y * (1 + (&y / 2f64.sqrt()).erf()) + waves.softmax(-1)
    }
}

#[test]
#[ignore = "it needs Python"]
fn a_custom_network_is_exported_to_every_target() {
    let mut setup = Setup::new(4096, 4);
    setup.network = Architecture::custom("waves", |mut key, spec| {
        Waves(
            [(spec.inputs, 20), (40, 40)]
                .map(|(inputs, outputs)| Linear::uniform(key.fresh(), inputs, outputs)),
        )
    });
    let mut trainer =
        Trainer::new(&EnvFactory::new(|| Ok(Pendulum::v1())), &setup, 0, &PpoConfig::default())
            .unwrap();
    trainer.step().unwrap();
    let policy = trainer.policy();
    let runner = Runner::new();
    let models = [
        to_stablehlo(&policy, 1).unwrap().into(),
        to_onnx(&policy).unwrap(),
        to_c(&policy, "policy").unwrap().source.into(),
    ];
    for (target, model) in TARGETS.into_iter().zip(models) {
        for seed in 0..4 {
            let seen = normal(seed, if target == Target::StableHlo { &[1, 3] } else { &[3] }) * 3;
            let ours = policy.act(&seen);
            assert_agree(target, &runner.run(target, &model, &seen, &ours), &ours, 1e-4);
        }
    }
}
