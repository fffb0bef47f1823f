//! Faults that users have met in other libraries, each as a small input with the right result.

use keyfold::envs::CartPole;
use keyfold::prelude::*;
use keyfold::rl::distributions::Categorical;
use keyfold::rl::optim::{Optimizer, OptimizerConfig, clip_by_global_norm};
use keyfold::rl::returns::{ValuedSteps, gae};
use keyfold::rl::{Schedule, Setup};

use crate::environments::{counter, train};

#[test]
fn a_time_limit_is_not_a_termination() {
    let steps = ValuedSteps {
        rewards: &Array::ones([1, 3]),
        values: &Array::zeros([1, 3]),
        next_values: &Array::full([1, 3], 5.0),
        terminated: &Array::from([[false, true, true]]),
        truncated: &Array::from([[true, false, true]]),
    };
    assert_eq!(gae(steps, 0.9, 0.95), Array::from([[5.5, 1.0, 1.0]]));
}

#[test]
fn a_time_limit_cuts_the_trace() {
    let steps = ValuedSteps {
        rewards: &Array::from([1.0, 10.0]),
        values: &Array::zeros([2]),
        next_values: &Array::zeros([2]),
        terminated: &Array::from([false, false]),
        truncated: &Array::from([true, false]),
    };
    assert_eq!(gae(steps, 1.0, 1.0), Array::from([1.0, 10.0]));
}

#[test]
fn tiny_or_constant_minibatches_leave_the_parameters_finite() {
    let one_row = train(&EnvFactory::new(|| Ok(CartPole::v1())), Setup::new(64, 1), |ppo| {
        ppo.minibatches = 16
    });
    let equal_advantages =
        train(&EnvFactory::new(|| Ok(counter(1, |_| 1.0))), Setup::new(128, 4), |_| ());
    for trainer in [one_row, equal_advantages] {
        tree::for_each(&trainer.state().agent.params, |leaf| {
            assert!(leaf.isfinite().all().item::<bool>())
        });
    }
}

#[test]
fn an_impossible_action_leaves_the_gradient_finite() {
    let allowed = Array::from([true, false, true]);
    let objective = |logits: Array| {
        let policy = Categorical::new(&where_(&allowed, logits, f64::NEG_INFINITY));
        policy.entropy() + policy.log_prob(&Array::from(0))
    };
    assert_eq!(
        value_and_grad(objective)(Array::zeros([3])),
        (Array::from(0.0), Array::from([0.5, 0.0, -0.5]))
    );
}

#[test]
fn a_class_that_does_not_exist_has_no_chance() {
    let log_probs = Categorical::new(&Array::zeros([2, 1])).log_prob(&Array::from([0, 5]));
    assert_eq!(log_probs, Array::from([0.0, f64::NEG_INFINITY]));
}

#[test]
fn adam_keeps_the_parameters_type() {
    let x = Array::ones_as([2], DType::F16);
    let (x, _) =
        Optimizer::new(OptimizerConfig::default(), &x).update(&x, &(&x * 1e-3), &Array::from(0.25));
    assert_eq!(x, Array::full_as([2], 0.75, DType::F16));
}

#[test]
fn runs_share_no_streams() {
    let mut starts = Vec::new();
    for seed in [0, 1] {
        let yaml = "{ env: CartPole-v1, algorithm: dqn, num_envs: 4, dqn: { warmup_steps: 1000 } }";
        let mut trainer = keyfold::Config::parse(yaml).unwrap().with_seed(seed).trainer(1).unwrap();
        trainer.step().unwrap();
        let buffer = crate::buffer(crate::state::<keyfold::rl::DqnConfig>(&trainer));
        // Each environment's steps are together, the earliest first.
        let handles: Vec<_> = buffer.handles().collect();
        let firsts: Vec<_> = handles.iter().copied().step_by(handles.len() / 4).collect();
        starts.extend(buffer.get(&firsts).unwrap().batch.observation.array().to_vec::<f32>());
    }
    starts.sort_by(f32::total_cmp);
    starts.dedup();
    assert_eq!(starts.len(), 2 * 4 * 4);
}

#[test]
fn schedules_stay_in_range_past_32_bits_and_past_the_end() {
    let setup = Setup::new(1 << 33, 4);
    let rate = Schedule::linear(1.0, 0.0);
    let rates =
        [0, 1 << 31, 1 << 32, 1 << 33, (1 << 33) + 512].map(|steps| rate.at(setup.progress(steps)));
    assert_eq!(rates, [1.0, 0.75, 0.5, 0.0, 0.0]);
    assert_eq!(Schedule::linear(1.0, 0.5).over(0.0).at(0.0), 0.5);
}

#[test]
fn the_gradient_norm_is_global() {
    let clipped = clip_by_global_norm(&[Array::from([3.0]), Array::from([4.0])], 1.0);
    assert_eq!(clipped, [Array::from([0.6]), Array::from([0.8])]);
    assert_eq!(clip_by_global_norm(&Array::zeros([2]), 1.0), Array::zeros([2]));
}

#[test]
fn adams_memory_never_decays_into_subnormals() {
    let x = Array::ones([4]);
    let rate = Array::from(1e-3);
    let mut state = Optimizer::new(OptimizerConfig::default(), &x).update(
        &x,
        &Array::from([1.0, -1.0, 1e-18, 1e-30]),
        &rate,
    );
    let coast = jit(|(x, adam): (Array, Optimizer<Array>)| adam.update(&x, &x.zeros_like(), &rate));
    for _ in 0..2000 {
        state = coast(state);
        tree::for_each(&state, |leaf| {
            assert!(!leaf.as_slice::<f32>().iter().any(|value| value.is_subnormal()))
        });
    }
}
