//! Batches of environments, and the wrappers that a factory puts around them.

use keyfold::envs::{
    AnyPoint, BatchEnv, CartPole, FrameStack, StepBuffers, TimeLimit, VecEnv, VecEnvError,
};
use keyfold::prelude::*;
use keyfold::rl::collect;

/// What a scripted batch writes for one environment, given the environment's count of steps.
type Script = fn(usize, f32, &mut StepBuffers) -> Result<(), EnvError>;

/// Each environment counts its steps. A reset allows only the first action.
struct Counters {
    counts: Vec<f32>,
    script: Script,
}

impl BatchEnv for Counters {
    fn observation_space(&self) -> Space {
        Space::unbounded([1])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn reset_into(&mut self, env: usize, _: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
        self.counts[env] = 0.0;
        out.write_reset(&[0.0], Some(&[true, false]))
    }

    fn step_into(
        &mut self,
        _: &[u8],
        _: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        for (env, count) in self.counts.iter_mut().enumerate() {
            *count += 1.0;
            (self.script)(env, *count, out)?;
        }
        Ok(())
    }
}

fn counters(script: Script) -> EnvFactory {
    EnvFactory::batched(move |spec| Ok(Counters { counts: vec![0.0; spec.num_envs], script }))
}

fn write(count: f32, mask: [bool; 2], out: &mut StepBuffers) -> Result<(), EnvError> {
    out.write_step(Step::new([count], count, Outcome::Running), Some(&mask))
}

/// The error of the first two steps of three environments.
fn failure(factory: &EnvFactory) -> Option<VecEnvError> {
    let mut envs = VecEnv::new(factory, 3, Key::new(0)).unwrap();
    (0..2).find_map(|_| envs.step(&Array::from([0, 0, 0])).err())
}

#[test]
fn a_batch_is_limited_and_stacked_and_keeps_its_final_observations() {
    let factory = counters(|_, count, out| write(count, [false, true], out));
    let mut envs = VecEnv::new(&factory.time_limit(2).frame_stack(2), 2, Key::new(0)).unwrap();
    let actions = Array::from([0, 0]);
    envs.step(&actions).unwrap();
    assert_eq!(envs.observations().array().to_vec::<f32>(), [0.0, 1.0, 0.0, 1.0]);

    let step = envs.step(&actions).unwrap();
    assert_eq!(step.truncated.to_vec::<bool>(), [true, true]);
    assert_eq!(step.next_observations.array().to_vec::<f32>(), [1.0, 2.0, 1.0, 2.0]);
    assert_eq!(step.next_observations.mask, Some(Array::from([[false, true]; 2])));
    assert_eq!(envs.observations().array().to_vec::<f32>(), [0.0; 4]);
    assert_eq!(envs.observations().mask, Some(Array::from([[true, false]; 2])));
    assert_eq!(envs.take_episodes()[1].total_reward, 1.0 + 2.0);
}

#[test]
fn a_factorys_wrappers_step_and_save_as_each_environments_own_do() {
    let play = |factory: EnvFactory| {
        let mut envs = VecEnv::new(&factory, 3, Key::new(0)).unwrap();
        let rollout = collect(&mut envs, 12, |_, _| (Array::from([0, 1, 1]), ())).unwrap();
        (tree::leaves(&rollout), envs.save().unwrap())
    };
    let inside = EnvFactory::new(|| Ok(FrameStack::new(TimeLimit::new(CartPole::v1(), 5), 3)));
    let outside = EnvFactory::new(|| Ok(CartPole::v1())).time_limit(5).frame_stack(3);
    assert!(play(inside) == play(outside));
}

#[test]
fn a_batchs_failure_names_the_environment_that_it_was_writing() {
    let message = |script| failure(&counters(script)).unwrap().to_string();
    assert_eq!(
        message(|env, count, out| write(count / (2 - env) as f32, [true; 2], out)),
        "environment 2 failed at its step 0: in the observation, element 0 is inf"
    );
    assert_eq!(
        message(|env, count, out| {
            assert!(env == 0 || count < 2.0, "no licence");
            write(count, [true; 2], out)
        }),
        "environment 1 failed at its step 1: it panicked: no licence"
    );
    let short =
        message(|env, count, out| if env < 2 { write(count, [true; 2], out) } else { Ok(()) });
    assert!(short.ends_with("a batch of 3 gave 2 steps"), "{short}");
}

#[test]
fn a_mask_may_allow_nothing_only_at_an_episodes_end_or_when_masks_are_ignored() {
    let stuck = counters(|env, count, out| write(count, [env != 1 || count < 2.0, false], out));
    let error = failure(&stuck).unwrap();
    assert_eq!((error.env, error.step), (1, 1));
    assert!(error.to_string().contains("allows no action"), "{error}");
    assert!(failure(&stuck.time_limit(2)).is_none());
    assert!(failure(&stuck.without_masks()).is_none());
}

#[test]
fn a_batch_that_implements_no_step_says_so() {
    struct Idle;

    impl BatchEnv for Idle {
        fn observation_space(&self) -> Space {
            Space::Discrete(1)
        }

        fn action_space(&self) -> Space {
            Space::Discrete(1)
        }

        fn reset(&mut self, _: usize, _: Key) -> Result<AnyPoint, EnvError> {
            Ok(AnyPoint(vec![0; 4]))
        }
    }

    let error = failure(&EnvFactory::batched(|_| Ok(Idle))).unwrap();
    assert!(error.to_string().ends_with("must implement `step` or `step_into`"), "{error}");
}
