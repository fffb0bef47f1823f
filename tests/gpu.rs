//! A GPU against the CPU. The reference cases run on it too, from `tests/reference`.
#![cfg(any(feature = "cuda", feature = "wgpu"))]

#[path = "support/gpu.rs"]
mod support;

use std::ops::ControlFlow;
use std::path::Path;
use std::process::Command;

use keyfold::array::{device_get, device_put, devices, read_back, transfers, with_default_device};
use keyfold::prelude::*;
use keyfold::rl::Trainer;
use keyfold::{Config, Run, RunOptions};
use serde_json::Value;
use support::gpu;

/// `function` of `inputs` on the GPU and on the CPU.
fn both<const N: usize>(inputs: [Array; N], function: impl Fn([Array; N]) -> Array) -> [Array; 2] {
    let on_gpu = with_default_device(gpu(), || jit(&function)(device_put(&inputs, gpu())));
    assert_eq!(on_gpu.block_until_ready().device(), gpu());
    [device_get(&on_gpu), jit(&function)(inputs)]
}

fn normal<const N: usize>(seed: u64, shape: [usize; N]) -> Array {
    random::normal(Key::new(seed), shape)
}

#[test]
fn long_axes_give_the_cpus_results() {
    let numbers = || [random::randint(Key::new(0), [2, 70_001], -50, 50)];
    let functions: [fn([Array; 1]) -> Array; 7] = [
        |[x]| x.sum_axis(1),
        |[x]| x.cumsum(1),
        |[x]| x.argsort(1),
        |[x]| x.argmax_axis(1),
        |[x]| Array::zeros_as([40], DType::I32).at(x.ravel()).add(x.ravel()),
        |[x]| x.matmul(&x.transpose()),
        // More elements than wgpu has cubes for along one axis.
        |[x]| (x.expand_dims(0) * Array::arange(33).reshape([33, 1, 1])).max_axis(2),
    ];
    for (at, function) in functions.into_iter().enumerate() {
        let [ours, theirs] = both(numbers(), function);
        assert_eq!(ours, theirs, "function {at}");
    }
}

#[test]
fn a_chain_with_many_operands_and_control_flow_give_the_cpus_results() {
    let terms: [Array; 70] = std::array::from_fn(|at| Array::arange(20) * at as i32);
    let [ours, theirs] =
        both(terms, |terms| terms.iter().fold(terms[1].clone(), |sum, term| sum * 3 - term));
    assert_eq!(ours, theirs);

    let [ours, theirs] = both([Array::from([27, 6, 1])], |[starts]| {
        let next = |(x, count): (Array, Array)| {
            (cond(&(&x % 2).equal(0), || x.floor_divide(2), || &x * 3 + 1), count + 1)
        };
        let length = |(), x: Array| {
            ((), while_loop((x.clone(), x.zeros_like()), |(x, _)| x.greater(1), next).1)
        };
        scan_reverse((), starts, length).1
    });
    assert!(ours == theirs && ours == Array::from([111, 8, 0]));
}

#[test]
fn a_multiply_add_rounds_once() {
    let spread = |seed| normal(seed, [50_000]) * (8 * normal(seed + 9, [50_000])).exp();
    let (x, y) = (spread(0), spread(1));
    for z in [spread(2), -(&x * &y), -(&x * &y) * (1 + 1e-4 * normal(3, [50_000]))] {
        let [ours, theirs] = both([x.clone(), y.clone(), z], |[x, y, z]| x.mul_add(y, z));
        // A GPU may flush what is too small to be normal.
        assert!((ours.equal(&theirs) | theirs.abs().less(1e-37)).all().item::<bool>());
    }
}

#[test]
fn a_large_product_agrees_with_the_cpus() {
    let inputs = [normal(0, [300, 257]), normal(1, [270, 257]), normal(2, [270])];
    let [ours, theirs] = both(inputs, |[x, weights, bias]| x.matmul(&weights.transpose()) + bias);
    // CUDA's tensor cores keep 10 bits of each factor, and the sums have a deviation of 16.
    let tolerance = if gpu().kind() == "cuda" { 0.1 } else { 1e-4 };
    assert!((ours - theirs).abs().max().item::<f64>() < tolerance);
}

#[test]
fn arrays_move_only_when_they_have_to() {
    assert!(devices().contains(&gpu()));
    let moved = |since: keyfold::array::Transfers| {
        (transfers().uploads - since.uploads, transfers().downloads - since.downloads)
    };
    let start = transfers();
    let (x, y) = device_put(&(Array::ones([100]), Array::arange(100)), gpu());
    let results = (0..10).fold((x, y), |(x, y), _| (x * 2, y + 1));
    assert_eq!(moved(start), (1, 0));
    read_back(&results);
    assert_eq!(
        (results.0.as_slice::<f32>()[0], results.1.as_slice::<i32>()[0], moved(start)),
        (1024.0, 10, (1, 1))
    );
}

#[test]
#[should_panic(expected = "`exp` has f64[9], but a GPU holds only f32")]
fn a_type_that_the_gpu_lacks_is_refused_by_name() {
    _ = device_put(&Array::ones_as([9], DType::F64), gpu()).exp();
}

/// Each makes one update, or TD3 two so that its actor moves. With plain gradient descent at rate
/// 1, the change of the parameters is the gradient.
const ONE_UPDATE: [&str; 8] = [
    "env: CartPole-v1, algorithm: reinforce, reinforce: { rollout_steps: 16, SGD }",
    "env: Pendulum-v1, algorithm: a2c, a2c: { rollout_steps: 16, sde: true, SGD }",
    "env: Acrobot-v1, algorithm: ppo, ppo: { rollout_steps: 16, epochs: 1, minibatches: 1, target_kl: 1, SGD }",
    "env: CartPole-v1, algorithm: dqn, dqn: { train_every: 64, double: true, dueling: true, prioritized: true, REPLAY, SGD }",
    "env: Pendulum-v1, algorithm: sac, sac: { train_every: 64, REPLAY, SGD }",
    "env: Pendulum-v1, algorithm: td3, td3: { train_every: 32, REPLAY, SGD }",
    "env: MinAtar/SpaceInvaders-v1, algorithm: pqn, pqn: { rollout_steps: 16, epochs: 1, minibatches: 1, SGD },
     network: { conv: [{ filters: 4, padding: 1, pool: 2 }, { filters: 5, stride: 2 }], hidden: [16], layer_norm: true }",
    "env: Taxi-v4, algorithm: a2c, a2c: { rollout_steps: 16, SGD }, network: { hidden: [16], gru: 8 }",
];

fn config(entries: &str, steps: u64) -> Config {
    let entries = entries
        .replace("SGD", "optimizer: sgd, learning_rate: 1, max_grad_norm: 1")
        .replace("REPLAY", "warmup_steps: 0, batch_size: 32, n_step: 2");
    let usual = "network: { hidden: [16] }, normalize: { observations: true, rewards: true },";
    let usual = if entries.contains("network") { "" } else { usual };
    let short = "env_options: { max_episode_steps: 10 }, eval: { episodes: 1 }";
    Config::parse(&format!("{{ {entries}, {usual} {short}, total_steps: {steps} }}")).unwrap()
}

fn on_gpu(config: &Config) -> Trainer {
    with_default_device(gpu(), || config.trainer(1).unwrap())
}

fn parameters(trainer: &Trainer) -> Array {
    Array::concatenate(
        &device_get(&trainer.parameters()).iter().map(Array::ravel).collect::<Vec<_>>(),
        0,
    )
}

#[test]
fn one_update_of_each_algorithm_agrees_with_the_cpus() {
    for entries in ONE_UPDATE {
        let config = config(entries, 64);
        let [ours, theirs] = [on_gpu(&config), config.trainer(1).unwrap()].map(|mut trainer| {
            let before = parameters(&trainer);
            trainer.step().unwrap();
            assert!(trainer.is_finished());
            parameters(&trainer) - before
        });
        let [error, change] = [ours - &theirs, theirs].map(|x| x.abs().max().item::<f64>());
        assert!(change > 0.01 && error < 1e-4, "{entries}: {error} of {change}");
    }
}

#[test]
fn a_step_and_an_update_each_make_one_transfer_each_way() {
    // An iteration is 25 steps of the four environments, and ends by reading whether it diverged.
    for (entries, updates) in [
        (
            "env: CartPole-v1, algorithm: dqn, dqn: { train_every: 10, prioritized: true, REPLAY }",
            10,
        ),
        ("env: Pendulum-v1, algorithm: sac, sac: { train_every: 20, REPLAY }", 5),
        ("env: CartPole-v1, algorithm: ppo, ppo: { rollout_steps: 25 }", 1),
    ] {
        let mut trainer = on_gpu(&config(entries, 1000));
        (0..2).for_each(|_| trainer.step().unwrap());
        let before = transfers();
        trainer.step().unwrap();
        let moved =
            (transfers().uploads - before.uploads, transfers().downloads - before.downloads);
        assert_eq!(moved, (25 + updates, 25 + updates + u64::from(updates > 1)), "{entries}");
    }
}

fn keyfold(folder: &Path, arguments: &str) -> (Option<i32>, String, String) {
    let mut command = Command::new(
        std::env::var_os("KEYFOLD_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_keyfold").into()),
    );
    let output = command
        .current_dir(folder)
        .args(arguments.replace("GPU", &gpu().to_string()).split(' '))
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn result(folder: &Path, arguments: &str) -> Value {
    let (code, printed, said) = keyfold(folder, arguments);
    assert_eq!(code, Some(0), "{said}");
    serde_json::from_str(&printed).unwrap()
}

#[test]
fn it_learns_cartpole_and_repeats() {
    let folder = tempfile::tempdir().unwrap();
    let short = "--set=total_steps=12288 --set=network.hidden=[32] --set=eval.episodes=8 --set=ppo.epochs=4 --set=ppo.minibatches=2 --set=ppo.learning_rate=1e-2";
    let trained =
        result(folder.path(), &format!("train ppo_cartpole --device GPU --out . --json {short}"));
    // Acting at random earns about 22.
    assert!(trained["eval_return"].as_f64().unwrap() > 150.0, "{trained}");
    assert_eq!(result(folder.path(), "reproduce seed-0 --json")["digest"], trained["digest"]);
    let [ours, theirs] = ["GPU", "cpu"].map(|device| {
        result(folder.path(), &format!("eval seed-0 --json --episodes 8 --set=env_options.max_episode_steps=50 --device {device}"))
    });
    assert_eq!(ours, theirs);
}

#[test]
fn a_checkpoint_opens_on_another_device_and_resumes_exactly_on_its_own() {
    for entries in [ONE_UPDATE[1], ONE_UPDATE[3], ONE_UPDATE[5]] {
        let (config, folder) =
            (config(&entries.replace(", SGD", ""), 256), tempfile::tempdir().unwrap());
        let digest = |name: &str, devices: &[Device]| {
            let mut run =
                Run::create(&config, folder.path().join(name), &RunOptions::default()).unwrap();
            for &device in &devices[..devices.len() - 1] {
                run.move_to(device);
                run.train(1, &mut |_| ControlFlow::Break(())).unwrap_err();
            }
            let last = format!("resume {name} --json --device {}", devices[devices.len() - 1]);
            (
                result(folder.path(), &last)["digest"].take(),
                device_get(&tree::leaves(
                    &Run::open(&keyfold::Registry::new(), run.path())
                        .unwrap()
                        .policy(keyfold::PolicyChoice::Latest)
                        .unwrap(),
                )),
            )
        };
        let (whole, cpu) = (digest("whole", &[gpu()]), Device::default());
        assert_eq!(digest("stopped", &[gpu(), gpu()]), whole, "{entries}");
        for (ours, theirs) in digest("moved", &[cpu, gpu(), cpu]).1.iter().zip(&whole.1) {
            assert!(
                ((ours - theirs).abs() / (theirs.abs() + 1)).max().item::<f64>() < 1e-3,
                "{entries}"
            );
        }
    }
}

#[test]
fn an_array_too_large_for_the_gpu_is_a_message() {
    // Both backends limit one array to a fraction of their memory, which only a very large GPU
    // puts above these 8 GB.
    let huge = with_default_device(gpu(), || {
        std::panic::catch_unwind(|| Array::arange(2_000_000_000).max().item::<i32>())
    });
    match huge {
        Ok(largest) => assert_eq!(largest, 1_999_999_999),
        Err(panic) => assert!(
            panic.downcast_ref::<String>().unwrap().contains("use a smaller batch or network")
        ),
    }
}
