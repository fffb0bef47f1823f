//! Collectors, sources and learners in other combinations than the built-in ones.

use std::cell::Cell;
use std::rc::Rc;

use keyfold::array::tree::{Running, Target, Trained};
use keyfold::envs::{CartPole, TimeLimit, VecEnv};
use keyfold::prelude::*;
use keyfold::rl::nn::{Body, Network, Role, Torso};
use keyfold::rl::off_policy::{
    EpsilonGreedy, Learner, OffPolicy, OffPolicyConfig, Replay, Source, Update, Updated,
};
use keyfold::rl::{
    Actor, Algorithm, AlgorithmConfig, DqnConfig, Metrics, Networks, Output, Schedule,
    SettingError, Setup, Task, Td3Config, TrainError, Trainer,
};

use crate::finished;

fn pole() -> EnvFactory {
    EnvFactory::new(|| Ok(CartPole::v1()))
}

/// Learns nothing, and counts what it is asked to do. No field has a name that could mean anything.
#[derive(Clone, Default)]
struct Counting {
    config: OffPolicyConfig,
    traces: Rc<Cell<u32>>,
    /// What its loss is divided by.
    divisor: f64,
}

#[derive(Tree)]
struct Counts {
    a: Trained<Network>,
    b: Target<Array>,
    params: Array,
}

impl Learner for Counting {
    type Agent = Counts;
    type Exploration = EpsilonGreedy;

    fn init(&self, key: Key, task: &Task) -> (Counts, EpsilonGreedy) {
        let a = Trained(task.network(key, Role::Actor, 2));
        (
            Counts { a, b: Target(0.into()), params: 0.into() },
            EpsilonGreedy(Schedule::constant(1.0)),
        )
    }

    fn networks(&self, agent: &Counts, task: &Task) -> Networks {
        let actor = Actor::new(agent.a.0.clone(), Output::Scores, &task.action_space);
        Networks::new(Torso::default(), actor, [])
    }

    fn update(&self, mut agent: Counts, update: Update) -> Updated<Counts> {
        self.traces.set(self.traces.get() + 1);
        agent.params += 1;
        let metrics = Metrics::new()
            .with("count", agent.params.clone())
            .with("loss_ratio", f64::NAN)
            .with_loss("cost", 1.0 / self.divisor);
        Updated::new(agent, update.batch.rewards, metrics)
    }

    fn delay(&self) -> Option<u64> {
        Some(3)
    }

    fn delayed_update(&self, mut agent: Counts, _: Update) -> (Counts, Metrics) {
        *agent.b += 1;
        let metrics = Metrics::new().with("delayed", agent.params.clone());
        (agent, metrics)
    }
}

impl AlgorithmConfig for Counting {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        OffPolicy::new(&self.config, task, self.clone())
    }
}

/// With one burst of 10 updates, at step 100.
fn counting(prioritized: bool) -> Counting {
    let mut config = OffPolicyConfig::default();
    config.warmup_steps = 0;
    config.train_every = 100;
    config.gradient_steps = 10;
    config.prioritized = prioritized;
    Counting { config, divisor: 1.0, ..Counting::default() }
}

fn one_burst(learner: &Counting) -> Result<Trainer<OffPolicy<Counting>>, TrainError> {
    let mut trainer = Trainer::new(&pole(), &Setup::new(100, 1), 0, learner)?;
    trainer.step().map(|()| trainer)
}

#[test]
fn a_burst_reports_the_means_of_its_updates() {
    for (prioritized, traces) in [(false, 1), (true, 2)] {
        let learner = counting(prioritized);
        let trainer = one_burst(&learner).unwrap();
        let metrics = trainer.metrics();
        assert_eq!([metrics["count"], metrics["delayed"]], [5.5, (3.0 + 6.0 + 9.0) / 3.0]);
        assert_eq!((trainer.state().agent.b.item::<i32>(), learner.traces.get()), (3, traces));
    }
}

#[test]
fn a_learner_that_does_not_ask_for_sequences_refuses_a_recurrent_network() {
    let mut setup = Setup::new(100, 1);
    setup.network = setup.network.with_gru(4);
    let error = Trainer::new(&pole(), &setup, 0, &counting(false)).unwrap_err().to_string();
    assert!(
        error.contains("`network.gru` makes the network recurrent, but this algorithm has no"),
        "{error}"
    );
}

#[test]
fn a_burst_too_large_for_one_call_has_the_same_means() {
    // Each batch takes 12.5 MiB, so the calls are of 5, 5 and 1.
    let mut learner = counting(false);
    learner.config.batch_size = 1 << 18;
    learner.config.gradient_steps = 11;
    let metrics = one_burst(&learner).unwrap().metrics();
    assert_eq!([metrics["count"], metrics["delayed"]], [6.0, 6.0]);
    assert!(learner.traces.get() > 1);
}

#[test]
fn a_burst_gives_the_bits_of_its_updates_one_by_one() {
    let space = Space::symmetric([1.0; 3]);
    let task = Task::new(&space, &space, &Setup::new(100, 1)).unwrap();
    let mut config = Td3Config::default();
    config.common.batch_size = 17;
    config.policy_delay = 3;
    let td3 = config.build(&task).unwrap().with_source(|config, task| {
        let [observation, action, next] =
            Key::new(1).split().map(|key| random::normal(key, [50, 3]));
        let [terminated, truncated] = [(); 2].map(|()| Array::full([50], false));
        let reward = action.sum_axis(1);
        let [observation, next_observation] = [observation, next].map(Observations::from);
        let mut replay = Replay::new(config, task)?;
        replay.add(&Transition {
            observation,
            action,
            reward,
            next_observation,
            terminated,
            truncated,
        })?;
        Ok(replay)
    });
    let after = |bursts: &[u64]| {
        let learn = |state, &count: &u64| td3.learn(state, count, 0).unwrap().0;
        tree::leaves(&bursts.iter().fold(td3.init(Key::new(0)).unwrap(), learn).agent)
    };
    assert_eq!([after(&[8]), after(&[2, 6])], [(); 2].map(|()| after(&[1; 8])));
}

#[test]
fn a_loss_is_what_is_reported_as_one_whatever_its_name() {
    let error = one_burst(&Counting { divisor: 0.0, ..counting(false) }).unwrap_err();
    assert!(error.to_string().contains("`cost` is inf"), "{error}");
}

#[test]
fn types_and_not_names_say_what_is_digested_and_taken_over() {
    let mut first = one_burst(&counting(false)).unwrap();
    assert_eq!(first.parameters(), tree::leaves(&first.state().agent.a));

    let mut second = Trainer::new(&pole(), &Setup::new(100, 1), 1, &counting(false)).unwrap();
    second.init_from(&first.snapshot().unwrap()).unwrap();
    let Counts { b, params, .. } = &second.state().agent;
    assert_eq!((second.digest(), b.item::<i32>(), params.item::<i32>()), (first.digest(), 3, 0));
}

/// Its running statistic counts the passes that are made in training.
#[derive(Tree)]
struct Passes(Running<Array>);

impl Body for Passes {
    fn features(&self, x: &Array) -> Array {
        x + 0.001 * &*self.0
    }

    fn train(&mut self, x: &Array) -> Array {
        *self.0 += 1;
        self.features(x)
    }
}

#[test]
fn running_statistics_change_in_training_passes_and_in_no_other_way() {
    let registry =
        keyfold::Registry::new().network("passes", |(), _, _| Passes(Running(0.0.into())));
    let decay = "optimizer: { adam: { weight_decay: 0.5 } }";
    // The actor's updates and the critic's: 2 x 4 x 4 minibatches, or one for every 10 of 100 steps.
    let off_policy = "warmup_steps: 156, train_every: 10, batch_size: 8";
    for (env, algorithm, settings, expected) in [
        ("CartPole-v1", "ppo", "rollout_steps: 32", vec![32.0, 32.0]),
        ("CartPole-v1", "pqn", "epochs: 4", vec![32.0]),
        (
            "CartPole-v1",
            "dqn",
            &format!("dueling: true, double: true, {off_policy}"),
            vec![10.0; 2],
        ),
        ("Pendulum-v1", "sac", off_policy, vec![10.0; 3]),
        ("Pendulum-v1", "td3", off_policy, vec![5.0, 10.0, 10.0]),
    ] {
        let yaml = format!(
            "{{ env: {env}, algorithm: {algorithm}, total_steps: 256, network: {{ kind: passes }},
                {algorithm}: {{ {decay}, {settings} }} }}"
        );
        let trainer = finished(registry.parse(&yaml).unwrap().trainer(1).unwrap());
        trainer.evaluate(1).unwrap();
        let counts = tree::leaves_of(&trainer.policy(), tree::Kind::Running);
        assert_eq!(counts.iter().map(Array::item).collect::<Vec<f32>>(), expected, "{algorithm}");
    }
}

/// Has CartPole's spaces, and must not be stepped.
struct Untouchable(TimeLimit<CartPole>);

impl Env for Untouchable {
    type Observation = [f32; 4];
    type Action = usize;

    fn observation_space(&self) -> Space {
        self.0.observation_space()
    }

    fn action_space(&self) -> Space {
        self.0.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<[f32; 4], EnvError> {
        self.0.reset(key)
    }

    fn step(&mut self, _: usize, _: Key) -> Result<Step<[f32; 4]>, EnvError> {
        Err("it was stepped".into())
    }
}

/// DQN on two steps that end their episodes, in which action 0 earns 2 and action 1 earns -1.
struct OfflineDqn;

impl AlgorithmConfig for OfflineDqn {
    type Algorithm = OffPolicy<DqnConfig>;

    fn build(&self, task: &Task) -> Result<OffPolicy<DqnConfig>, SettingError> {
        let mut config = DqnConfig::default();
        config.common.gradient_steps = 7;
        config.common.batch_size = 8;
        config.common.learning_rate = Schedule::linear(0.02, 0.0);
        let dataset = |config: &OffPolicyConfig, task: &Task| {
            let mut replay = Replay::new(config, task)?;
            replay.add(&Transition {
                observation: Array::ones([2, 4]).into(),
                action: Array::from([0, 1]),
                reward: Array::from([2.0, -1.0]),
                next_observation: Array::ones([2, 4]).into(),
                terminated: Array::from([true; 2]),
                truncated: Array::from([false; 2]),
            })?;
            Ok(replay)
        };
        config.build(task)?.with_source(dataset).offline()
    }
}

#[test]
fn a_run_with_no_collector_counts_its_updates_and_resumes() {
    let factory = EnvFactory::new(|| Ok(Untouchable(CartPole::v1())));
    let start = || Trainer::new(&factory, &Setup::new(400, 1), 0, &OfflineDqn).unwrap();
    let mut first = start();
    let mut second = start();
    first.step().unwrap();
    second.restore(&first.snapshot().unwrap()).unwrap();
    assert_eq!([first.steps(), second.steps()], [15 * 7; 2]);

    let [first, second] = [first, second].map(finished);
    assert_eq!((first.steps(), first.digest()), (400, second.digest()));
    let values = first.policy().q_values(Array::ones([4]), None).unwrap();
    assert!((&values - Array::from([2.0, -1.0])).abs().max().item::<f32>() < 0.01, "{values}");
}

/// A state in which nothing is marked.
struct Unmarked;

impl Algorithm for Unmarked {
    type State = Array;

    fn init(&self, _: Key) -> Result<Array, TrainError> {
        Ok(Array::ones([3]))
    }

    fn step(&self, _: Array, _: &mut VecEnv) -> keyfold::rl::Stepped<Array> {
        unreachable!()
    }

    fn planned_steps(&self) -> u64 {
        1
    }

    fn policy(&self, _: &Array) -> keyfold::rl::Policy {
        unreachable!()
    }
}

impl AlgorithmConfig for Unmarked {
    type Algorithm = Self;

    fn build(&self, _: &Task) -> Result<Self, SettingError> {
        Ok(Self)
    }
}

#[test]
fn an_algorithm_whose_digest_would_cover_nothing_is_refused() {
    let error = Trainer::new(&pole(), &Setup::new(1, 1), 0, &Unmarked).unwrap_err();
    assert!(error.to_string().contains("wrap them in `tree::Trained`"), "{error}");
}
