//! What lies between an environment and a learner.

use keyfold::envs::{FrameStack, Pendulum, VecEnv, VecStep, check_env};
use keyfold::prelude::*;
use keyfold::rl::normalize::{Normalizer, RunningMoments};
use keyfold::rl::{Setup, Task, collect, evaluate};
use keyfold::{Config, Registry};

use crate::environments::counter;

fn counters(limit: u64) -> EnvFactory {
    EnvFactory::new(move || Ok(counter(limit, |_| 1.0)))
}

fn normalizer(envs: &VecEnv) -> Normalizer {
    let mut setup = Setup::new(100, 1);
    setup.normalize.observations = true;
    setup.normalize.rewards = true;
    Normalizer::new(
        &Task::new(envs.observation_space(), envs.action_space(), &setup).unwrap(),
        0.99,
    )
}

#[test]
fn the_final_observation_passes_through_the_normaliser() {
    let mut envs = VecEnv::new(&counters(14), 1, Key::new(0)).unwrap();
    let mut normalizer = normalizer(&envs);
    let mut frozen = RunningMoments::new(1, 0.0);
    frozen.update(&[8.0f32, 12.0]);
    *normalizer.moments = vec![frozen];
    let rollout = collect(&mut envs, 15, |_, _| (Array::from([0]), ())).unwrap();
    let critic = |seen: &Observations| normalizer.encoder().apply(seen).features.squeeze_axis(-1);
    assert_eq!(
        rollout.next_values(&critic(&rollout.observations), (), |next, ()| critic(next)).get(13),
        Array::from([2.0])
    );
}

#[test]
fn a_stack_of_frames_ends_on_the_final_observation_and_starts_anew() {
    let mut envs = VecEnv::new(&counters(3).frame_stack(2), 1, Key::new(0)).unwrap();
    let rollout = collect(&mut envs, 3, |_, _| (Array::from([0]), ())).unwrap();
    assert_eq!(
        rollout.results.next_observations.array().to_vec::<f32>(),
        [0.0, 1.0, 1.0, 2.0, 2.0, 3.0]
    );
    assert_eq!(envs.observations().array(), &Array::zeros([1, 2, 1]));

    let mut lake = FrameStack::new(keyfold::envs::tabular::FrozenLake::v1(), 2);
    assert_eq!(lake.reset(Key::new(0)).unwrap().0, Array::from([0, 0]).one_hot(16).as_bytes());
}

#[test]
fn a_truncated_episode_has_finished() {
    let mut steps = 0;
    let played = evaluate(&EnvFactory::new(|| Ok(Pendulum::v1())), 3, Key::new(0), |_, starts| {
        steps += starts.size();
        Array::zeros([starts.size(), 1])
    });
    assert_eq!((played.unwrap().episodes.len(), steps), (3, 600));
}

#[test]
fn the_reward_normaliser_restarts_with_the_episode() {
    let mut envs = VecEnv::new(&counters(2), 1, Key::new(0)).unwrap();
    let mut normalizer = normalizer(&envs);
    let mut sum = 0.0;
    for expected in [1.0, 1.99, 1.0] {
        normalizer.observe(&envs.observations().clone(), &envs.step(&Array::from([0])).unwrap());
        let moments = &normalizer.rewards.as_ref().unwrap().moments;
        let total = moments.mean.to_vec::<f64>()[0] * moments.count.item::<f64>();
        assert!((total - std::mem::replace(&mut sum, total) - expected).abs() < 1e-9);
    }
}

#[test]
fn every_built_in_environment_passes_the_check_and_draws() {
    for env in Registry::new().envs() {
        let factory = env.factory().unwrap();
        check_env(&factory).unwrap_or_else(|fault| panic!("{}: {fault}", env.id()));
        let envs = VecEnv::new(&factory, 1, Key::new(0)).unwrap();
        if envs.agents().is_none() {
            check_env(&factory.frame_stack(2))
                .unwrap_or_else(|fault| panic!("{}: {fault}", env.id()));
        }
        let act = |seen: &Observations, _: &Array| match envs.agents() {
            Some(agents) => agents.random_actions(Key::new(1), seen),
            None => envs.action_space().sample(Key::new(1), 1),
        };
        let frames = factory.film(Key::new(0), 2, act).unwrap();
        assert!(keyfold::export::to_gif(&frames).unwrap().starts_with(b"GIF89a"));
    }
}

#[test]
fn slippery_ice_slips_as_often_as_its_table_says() {
    let config =
        Config::parse("{ env: FrozenLake-v1, algorithm: dqn, env_options: { success_rate: 0.6 } }")
            .unwrap();
    let mut envs = VecEnv::new(&config.env_factory(), 20_000, Key::new(0)).unwrap();
    let shares = envs
        .step(&Array::full([20_000], 1))
        .unwrap()
        .next_observations
        .array()
        .one_hot(5)
        .mean_axis(0);
    assert!((shares - Array::from([0.2, 0.2, 0.0, 0.0, 0.6])).abs().max().item::<f32>() < 0.015);
}

/// Observes whatever its function makes of the number of steps.
struct Scripted(u8, fn(u8) -> f32);

impl Env for Scripted {
    type Observation = [f32; 1];
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::bounded([0.0], [1e6])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(1)
    }

    fn reset(&mut self, _: Key) -> Result<[f32; 1], EnvError> {
        self.0 = 0;
        Ok([0.0])
    }

    fn step(&mut self, _: usize, key: Key) -> Result<Step<[f32; 1]>, EnvError> {
        self.0 += 1;
        let noise = key.into_rng().uniform(0.0, 1.0);
        Ok(Step::new(
            [self.1(self.0)],
            noise,
            Outcome::from_flags(noise < 0.1 || self.0 == 20, false),
        )
        .with_metric("noise", noise.into()))
    }

    /// It forgets the count.
    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn restore(&mut self, _: &[u8]) -> Result<(), EnvError> {
        Ok(())
    }
}

#[test]
fn the_check_finds_the_usual_mistakes() {
    static CALLS: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let fault = |script| {
        check_env(&EnvFactory::new(move || Ok(Scripted(0, script)))).unwrap_err().to_string()
    };
    assert_eq!(
        fault(|_| -1.0),
        "at step 0, element 0 of the observation is -1, but its space is from 0 to 1000000"
    );
    assert_eq!(fault(|_| f32::NAN), "at step 0, in the observation, element 0 is NaN");
    assert!(
        fault(|_| CALLS.fetch_add(1, std::sync::atomic::Ordering::Relaxed).into())
            .contains("randomness from the key")
    );
    assert!(fault(f32::from).contains("`save` must hold all"));
}

fn slowly(count: u8) -> f32 {
    std::thread::sleep(std::time::Duration::from_micros(300));
    count.into()
}

#[test]
fn costly_environments_step_on_several_threads_with_the_same_results() {
    let play = |threads| {
        let mut envs = VecEnv::new(
            &EnvFactory::new(|| Ok(Scripted(0, slowly))).with_threads(threads),
            7,
            Key::new(0),
        )
        .unwrap();
        assert_eq!(envs.threads(), threads);
        let rollout = collect(&mut envs, 30, |_, _| (Array::full([7], 0), ())).unwrap();
        (tree::leaves(&rollout), envs.save().unwrap(), envs.take_episodes(), envs.take_metrics())
    };
    assert!(play(1) == play(2) && play(1) == play(3));
}

#[test]
fn a_failure_on_another_thread_names_its_environment() {
    let mut envs =
        VecEnv::new(&EnvFactory::new(|| Ok(Scripted(0, slowly))).with_threads(2), 4, Key::new(0))
            .unwrap();
    let error = envs.step(&Array::from([0, 0, 0, 5])).unwrap_err();
    assert_eq!(
        error.to_string(),
        "environment 3 failed at its step 0: in the action, 5 is not in Discrete(1)"
    );
}

#[test]
#[should_panic(expected = "an episode has at least 1 step")]
fn a_time_limit_of_zero_is_refused() {
    counter(0, |_| 1.0);
}

#[test]
fn a_step_that_ends_in_both_ways_counts_as_terminated() {
    let flags = |flags: [bool; 3]| Array::from(flags);
    let terminated = flags([true, false, false]);
    let truncated = flags([true, true, false]);
    let step = VecStep::new(Array::zeros([3]), Array::zeros([3, 1]), terminated, truncated);
    assert_eq!(step.truncated.to_vec::<bool>(), [false, true, false]);
    assert_eq!(step.ended().to_vec::<bool>(), [true, true, false]);
}

#[test]
fn the_last_action_and_reward_are_parts_that_start_each_episode_at_zero() {
    let shown = keyfold::envs::LastStep { action: true, reward: true };
    let factory = EnvFactory::new(|| Ok(keyfold::envs::Pendulum::v1())).time_limit(2);
    let mut envs = VecEnv::new(&factory.with_last_step(shown), 2, Key::new(0)).unwrap();
    let mut plain = VecEnv::new(&factory, 2, Key::new(0)).unwrap();
    let parts = |seen: &Observations| {
        ["observation", "last_action", "last_reward"].map(|it| seen[it].clone())
    };
    let at_start = |plain: &VecEnv| {
        [plain.observations().array().clone(), Array::zeros([2, 1]), Array::zeros([2, 1])]
    };
    assert_eq!(parts(envs.observations()), at_start(&plain));
    for actions in [Array::from([[0.5], [-1.0]]), Array::from([[2.0], [0.25]])] {
        let [found, step] = [&mut envs, &mut plain].map(|envs| envs.step(&actions).unwrap());
        let expected =
            [step.next_observations.array().clone(), actions, step.rewards.expand_dims(1)];
        assert_eq!(parts(&found.next_observations), expected);
    }
    assert_eq!(parts(envs.observations()), at_start(&plain));
}
