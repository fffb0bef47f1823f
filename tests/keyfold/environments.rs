//! A user's own environments.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use keyfold::envs::{CartPole, TimeLimit, VecEnv};
use keyfold::prelude::*;
use keyfold::rl::on_policy::OnPolicy;
use keyfold::rl::{PpoConfig, Schedule, Setup, Trainer, evaluate};

/// Pays for repeating a cue. Like a simulator's handle, it cannot be cloned, sent or serialised.
struct Echo {
    cue: Rc<Cell<usize>>,
    _connection: Box<dyn FnMut()>,
}

impl Env for Echo {
    type Observation = usize;
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::Discrete(3)
    }

    fn action_space(&self) -> Space {
        Space::Discrete(3)
    }

    fn reset(&mut self, key: Key) -> Result<usize, EnvError> {
        self.cue.set(key.into_rng().uniform(0.0, 3.0) as usize);
        Ok(self.cue.get())
    }

    fn step(&mut self, action: usize, _: Key) -> Result<Step<usize>, EnvError> {
        let is_right = action == self.cue.get();
        Ok(Step::new(0, is_right.into(), Outcome::Terminated).with_metric("right", is_right.into()))
    }
}

/// Observes 0, 1, 2 and so on, and is paid by `reward` of what it observes.
pub struct Counter {
    count: f32,
    reward: fn(f32) -> f32,
}

pub fn counter(limit: u64, reward: fn(f32) -> f32) -> TimeLimit<Counter> {
    TimeLimit::new(Counter { count: 0.0, reward }, limit)
}

impl Env for Counter {
    type Observation = Vec<f32>;
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::unbounded([1])
    }

    fn action_space(&self) -> Space {
        Space::Discrete(1)
    }

    fn reset(&mut self, _: Key) -> Result<Vec<f32>, EnvError> {
        self.count = 0.0;
        Ok(vec![0.0])
    }

    fn step(&mut self, _: usize, _: Key) -> Result<Step<Vec<f32>>, EnvError> {
        self.count += 1.0;
        Ok(Step::new(vec![self.count], (self.reward)(self.count), Outcome::Running))
    }
}

pub fn train(
    factory: &EnvFactory,
    setup: Setup,
    change: impl Fn(&mut PpoConfig),
) -> Trainer<OnPolicy> {
    let mut config = PpoConfig::default();
    config.common.rollout_steps = 16;
    config.common.learning_rate = Schedule::linear(3e-3, 0.0);
    change(&mut config);
    crate::finished(Trainer::new(factory, &setup, 0, &config).unwrap())
}

#[test]
fn an_environment_that_cannot_be_cloned_or_serialised_trains_and_reports() {
    let factory = EnvFactory::new(|| Ok(Echo { cue: Rc::default(), _connection: Box::new(|| ()) }));
    let mut trainer = train(&factory, Setup::new(3000, 4), |_| ());
    assert_eq!(trainer.policy().act(Array::arange(3)), Array::arange(3));
    assert_eq!(trainer.evaluate(50).unwrap().mean_return(), 1.0);
    assert!((0.34..1.0).contains(&trainer.take_metrics()["env/right"]));
}

#[test]
fn the_runner_keeps_the_final_observation_and_counts_no_reset() {
    let mut envs =
        VecEnv::new(&EnvFactory::new(|| Ok(counter(3, |count| count))), 1, Key::new(0)).unwrap();
    let rollout = keyfold::rl::collect(&mut envs, 5, |_, _| (Array::from([0]), ())).unwrap();
    assert_eq!(rollout.observations.array().to_vec::<f32>(), [0.0, 1.0, 2.0, 0.0, 1.0]);
    assert_eq!(
        rollout.results.next_observations.array().to_vec::<f32>(),
        [1.0, 2.0, 3.0, 1.0, 2.0]
    );
    assert_eq!(rollout.results.truncated.to_vec::<bool>(), [false, false, true, false, false]);
    assert_eq!((envs.steps(), envs.take_episodes()[0].total_reward), (5, 6.0));

    let tenfold = |observations: &Observations| observations.array().squeeze_axis(-1) * 10;
    assert_eq!(
        rollout.next_values(&tenfold(&rollout.observations), (), |next, ()| tenfold(next)),
        tenfold(&rollout.results.next_observations)
    );
}

#[test]
fn a_bad_reward_or_action_names_the_environment_and_the_step() {
    let factory = EnvFactory::new(|| Ok(counter(9, |count| (2.0 - count).sqrt())));
    let mut envs = VecEnv::new(&factory, 2, Key::new(0)).unwrap();
    let error = keyfold::rl::collect(&mut envs, 5, |_, _| (Array::from([0, 0]), ())).unwrap_err();
    assert_eq!(error.to_string(), "environment 0 failed at its step 2: the reward is NaN");

    let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 2, Key::new(0)).unwrap();
    let error = envs.step(&Array::from([0, 2])).unwrap_err();
    assert_eq!(
        error.to_string(),
        "environment 1 failed at its step 0: in the action, 2 is not in Discrete(2)"
    );
    assert!(envs.step(&Array::from([0, 1])).is_err(), "environment 0 is a step ahead");
}

#[test]
fn evaluation_does_not_favour_short_episodes() {
    let made = AtomicUsize::new(0);
    let factory = EnvFactory::new(move || {
        Ok(counter([1, 100][made.fetch_add(1, Ordering::Relaxed) % 2], |_| 1.0))
    });
    for episodes in [10, 100] {
        let evaluation = evaluate(&factory, episodes, Key::new(0), |_, starts| {
            Array::zeros_as(starts.shape(), DType::I32)
        })
        .unwrap();
        assert_eq!((evaluation.episodes.len(), evaluation.mean_return()), (episodes, 50.5));
    }
}
