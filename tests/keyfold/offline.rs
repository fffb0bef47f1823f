//! Learning from recorded episodes. `tests/python` has Minari's files.

use std::sync::mpsc;

use keyfold::envs::{CartPole, LastStep, Recording};
use keyfold::prelude::*;
use keyfold::rl::nn::NetworkConfig;
use keyfold::rl::{
    Algorithm, AlgorithmConfig, BcConfig, Dataset, DqnConfig, IqlConfig, PpoConfig, Schedule,
    Setup, Trainer, evaluate, iql,
};

use crate::{buffer, finished};

/// Pays its action, from 10 to 20, over 10. Its episodes have two steps, and it shows which is next.
struct Lever(usize);

impl Env for Lever {
    type Observation = usize;
    type Action = [f32; 1];

    fn observation_space(&self) -> Space {
        Space::Discrete(2)
    }

    fn action_space(&self) -> Space {
        Space::bounded([10.0], [20.0])
    }

    fn reset(&mut self, _: Key) -> Result<usize, EnvError> {
        self.0 = 0;
        Ok(0)
    }

    fn step(&mut self, [action]: [f32; 1], _: Key) -> Result<Step<usize>, EnvError> {
        self.0 += 1;
        Ok(Step::new(1, action / 10.0, Outcome::from_flags(self.0 == 2, false)))
    }
}

fn record(
    factory: &EnvFactory,
    episodes: usize,
    mut act: impl FnMut(&Observations, Key) -> Array,
) -> Vec<Recording> {
    let (sender, recorded) = mpsc::channel();
    let mut key = Key::new(1);
    let factory = factory.recording(move |episode| Ok(sender.send(episode)?));
    evaluate(&factory, episodes, Key::new(0), |seen, _| act(seen, key.fresh())).unwrap();
    recorded.try_iter().collect()
}

fn setup(episodes: Vec<Recording>, steps: u64, envs: usize) -> Setup {
    let mut setup = Setup::new(steps, envs);
    setup.dataset = Some(Dataset::of(episodes));
    setup.network = NetworkConfig::with_hidden([32]).into();
    setup
}

fn trained<C: AlgorithmConfig>(
    factory: &EnvFactory,
    setup: &Setup,
    config: C,
) -> Trainer<C::Algorithm> {
    finished(Trainer::new(factory, setup, 0, &config).unwrap())
}

fn poles() -> EnvFactory {
    EnvFactory::new(|| Ok(CartPole::v1()))
}

fn balance(seen: &Observations, _: Key) -> Array {
    (seen.array().get(s![.., 2]) + seen.array().get(s![.., 3])).greater(0).astype(DType::I32)
}

#[test]
fn bc_learns_the_mean_action_and_iql_the_better_one_and_its_expectile() {
    let factory = EnvFactory::new(|| Ok(Lever(0)));
    let either = |seen: &Observations, _| {
        (11 + 8 * (Array::arange(seen.array().size()) % 2)).astype(DType::F32).expand_dims(1)
    };
    let setup = setup(record(&factory, 32, either), 3000, 1);
    let states = Array::from([0, 1]);
    let cloned = trained(&factory, &setup, BcConfig::default()).policy().act(&states);
    assert!((&cloned - 15).abs().max().item::<f32>() < 0.2, "{cloned}");

    let mut config = IqlConfig::default();
    config.learning_rate = Schedule::cosine(3e-3, 0.0);
    config.gamma = 0.5;
    config.tau = 0.05.into();
    let policy = trained(&factory, &setup, config).policy();
    // Rewards of 1.1 and 1.9 have the 0.7 expectile 1.66, and weights in the ratio exp(3 * 0.8).
    let values = policy.value(&states).unwrap();
    let actions = policy.act(&states);
    assert!(
        (&values - Array::from([1.66 * 1.5, 1.66])).abs().max().item::<f32>() < 0.03,
        "{values}"
    );
    let expected = 19.0 - 8.0 / (1.0 + 2.4f64.exp());
    assert!((&actions - expected).abs().max().item::<f32>() < 0.2, "{actions}");
}

#[test]
fn an_expectile_weighs_errors_by_their_sign() {
    let loss = iql::value_loss(&IqlConfig::default(), &Array::from([2.0, -1.0]), &0.0.into());
    assert!((loss.item::<f32>() - (0.7 * 4.0 + 0.3) / 2.0).abs() < 1e-6);
}

#[test]
fn both_learn_discrete_actions_and_take_no_step_of_their_own() {
    let mut setup = setup(record(&poles(), 8, balance), 6000, 2);
    setup.normalize.observations = true;
    let bc = trained(&poles(), &setup, BcConfig::default());
    let iql = trained(&poles(), &setup, IqlConfig::default());
    assert!(bc.recent_return().is_none() && iql.recent_return().is_none());
    let scores = [bc.evaluate(10), iql.evaluate(10)].map(|it| it.unwrap().mean_return());
    assert!(scores.iter().all(|&score| score > 400.0), "{scores:?}");
}

#[test]
fn a_filled_buffer_has_the_steps_that_acting_would_have_given() {
    // The agent sees stacks of frames with the last step, and the recording is made below that.
    let as_seen = |envs: EnvFactory| {
        envs.with_last_step(LastStep { action: true, reward: true }).frame_stack(3)
    };
    let (sender, recorded) = mpsc::channel();
    let short = poles().time_limit(13);
    let watched = as_seen(short.recording(move |episode| Ok(sender.send(episode)?)));
    let mut config = DqnConfig::default();
    config.common.n_step = 3;
    config.common.warmup_steps = 1000;
    let acted = trained(&watched, &Setup::new(200, 1), config);
    let setup = setup(recorded.try_iter().collect(), 1, 1);
    let filled = trained(&as_seen(short), &setup, config);

    let count = setup.dataset.unwrap().steps();
    assert_eq!((count > 180, buffer(filled.state()).len()), (true, count + 1));
    let [acted, filled] = [&acted, &filled].map(|trainer| {
        let buffer = buffer(trainer.state());
        let windows = buffer.get(&Vec::from_iter(buffer.handles().take(count))).unwrap();
        tree::leaves(&(windows.batch, windows.discounts))
    });
    assert_eq!(acted, filled);
}

fn resumes_without_its_dataset<C: AlgorithmConfig<Algorithm: Algorithm>>(config: &C) {
    let mut setup = setup(record(&poles(), 5, balance), 1400, 2);
    setup.normalize.observations = true;
    let mut first = Trainer::new(&poles(), &setup, 0, config).unwrap();
    (0..3).for_each(|_| first.step().unwrap());
    setup.dataset =
        setup.dataset.map(|it| Dataset::new(it.steps(), |_, _| Err("it is gone".into())));
    let mut second = Trainer::new(&poles(), &setup, 0, config).unwrap();
    second.restore(&first.snapshot().unwrap()).unwrap();
    assert_eq!(finished(second).digest(), finished(first).digest());
}

#[test]
fn a_run_resumes_exactly_without_its_dataset() {
    resumes_without_its_dataset(&IqlConfig::default());
    resumes_without_its_dataset(&DqnConfig::default());
}

#[test]
fn what_does_not_fit_is_refused_with_its_place() {
    fn refusal(setup: &Setup, config: impl AlgorithmConfig) -> String {
        Trainer::new(&poles(), setup, 0, &config)
            .and_then(|mut it| it.step())
            .unwrap_err()
            .to_string()
    }
    let good = record(&poles().time_limit(5), 3, balance);
    type Damage = fn(&mut Recording);
    let cases: [(Damage, &str); 5] = [
        (|it| it.rewards[2] = f32::NAN, "in episode 1, at step 2, the reward is NaN"),
        (
            |it| it.actions[4].0[0] = 2,
            "in episode 1, at step 4, in the action, 2 is not in Discrete(2)",
        ),
        (|it| it.observations[3].0.fill(255), "at step 3, in the observation, element 0 is NaN"),
        (|it| it.observations[0].0.truncate(12), "12 bytes do not fit Box([4])"),
        (|it| it.observations.truncate(5), "it has 5 observations"),
    ];
    for (damage, cause) in cases {
        let mut episodes = good.clone();
        damage(&mut episodes[1]);
        let error = refusal(&setup(episodes, 100, 1), BcConfig::default());
        assert!(error.contains(cause), "{error}");
    }
    let setup = setup(good, 2000, 1);
    let mut small = DqnConfig::default();
    small.common.buffer_size = 14;
    assert!(
        refusal(&setup, small)
            .contains("`buffer_size` is 14, but must hold the dataset's 15 steps")
    );
    assert!(refusal(&setup, PpoConfig::default()).contains("learns only from its own steps"));
    assert!(
        refusal(&Setup::new(100, 1), BcConfig::default()).contains("`dataset` must name episodes")
    );
}
