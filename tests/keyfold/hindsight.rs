//! Replaying steps with goals that their episodes achieved.

use std::collections::BTreeSet;

use keyfold::Config;
use keyfold::envs::GoalRule;
use keyfold::prelude::*;
use keyfold::rl::off_policy::{GoalStrategy, Hindsight, HindsightConfig, OffPolicyConfig, Source};
use keyfold::rl::{Saved, Setup, Snapshot, Task};
use proptest::prelude::*;

use crate::finished;

const ENVS: usize = 3;

/// What an episode's step led to. Each achieves its own number.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    None,
    Met,
    Fell,
    CutOff,
    Abandoned,
}

fn source(strategy: GoalStrategy, capacity: usize, paid: f32) -> Hindsight {
    let goal = Space::unbounded([1]);
    let space = Space::dict([(GoalRule::ACHIEVED, goal.clone()), (GoalRule::DESIRED, goal)]);
    let mut task = Task::new(&space, &Space::Discrete(2), &Setup::new(1000, ENVS)).unwrap();
    task.goal_rule = Some(GoalRule::new(move |is, goal| (paid * (is[0] - goal[0]), is == goal)));
    let mut config = OffPolicyConfig::default();
    let mut hindsight = HindsightConfig::default();
    hindsight.strategy = strategy;
    config.hindsight = Some(hindsight);
    config.buffer_size = ENVS * capacity;
    config.gamma = 0.5;
    Hindsight::new(&config, &task).unwrap()
}

fn add(source: &mut Hindsight, turn: usize, ends: [End; ENVS]) {
    let numbers = Array::arange(ENVS).astype(DType::F32) + (ENVS * turn) as f64;
    let desired = where_(Array::from(ends.map(|end| end == End::Met)), &numbers, -1);
    let seen = |achieved: Array| {
        Observations::dict([
            (GoalRule::ACHIEVED, achieved.expand_dims(1)),
            (GoalRule::DESIRED, desired.expand_dims(1)),
        ])
    };
    let steps = Transition {
        observation: seen(&numbers - ENVS as f64),
        action: Array::from([0; ENVS]),
        reward: &numbers - &desired,
        next_observation: seen(numbers),
        terminated: ends.map(|end| matches!(end, End::Met | End::Fell)).into(),
        truncated: ends.map(|end| end == End::CutOff).into(),
    };
    source.add(&steps).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_step_gets_just_the_goals_that_its_strategy_allows(
        draws in prop::collection::vec((prop::array::uniform3(0..12), 0..15), 1..30),
        capacity in 1..9usize,
        strategy in prop::sample::select(vec![GoalStrategy::Future, GoalStrategy::Final, GoalStrategy::Episode]),
    ) {
        let mut first = source(strategy, capacity, 1.0);
        let mut history = Vec::new();
        for (turn, (draws, abandon)) in draws.into_iter().enumerate() {
            let ends = draws.map(|draw| *[End::Met, End::Fell, End::CutOff].get(draw as usize).unwrap_or(&End::None));
            add(&mut first, turn, ends);
            if abandon == 0 {
                first.abandon_episodes();
            }
            history.extend(ends.map(|end| if abandon == 0 && end == End::None { End::Abandoned } else { end }));
        }
        let mut source = source(strategy, capacity, 1.0);
        let mut snapshot = Snapshot::default();
        first.save_in(&mut snapshot, "buffer");
        source.restore_from(&snapshot, "buffer").unwrap();

        let stored = history.len().saturating_sub(ENVS * capacity)..history.len();
        let mut allowed = BTreeSet::new();
        for step in stored.clone() {
            let together = |other: &usize| {
                (step.min(*other)..step.max(*other)).step_by(ENVS).all(|at| history[at] == End::None)
            };
            let episode = Vec::from_iter(stored.clone().filter(|other| other % ENVS == step % ENVS).filter(together));
            let goals = episode.iter().filter(|&&other| match strategy {
                GoalStrategy::Future => other >= step,
                GoalStrategy::Final => Some(&other) == episode.last(),
                _ => true,
            });
            allowed.extend(goals.map(|&goal| (step, goal as i64)));
            allowed.insert((step, if history[step] == End::Met { step as i64 } else { -1 }));
        }

        let batch = source.sample(Key::new(0), 20_000, 0.0).unwrap();
        let [steps, goals] = [GoalRule::ACHIEVED, GoalRule::DESIRED].map(|name| batch.steps.next_observation[name].to_vec::<f32>());
        prop_assert_eq!(&batch.steps.observation[GoalRule::DESIRED].to_vec::<f32>(), &goals);
        let pairs = Vec::from_iter(steps.iter().zip(&goals).map(|(&step, &goal)| (step as usize, goal as i64)));
        prop_assert_eq!(BTreeSet::from_iter(pairs.iter().copied()), allowed);
        for (row, &(step, goal)) in pairs.iter().enumerate() {
            let ends = step as i64 == goal || history[step] == End::Fell;
            prop_assert_eq!(batch.steps.reward.as_slice::<f32>()[row], steps[row] - goals[row]);
            prop_assert_eq!(batch.discounts.as_slice::<f32>()[row], if ends { 0.0 } else { 0.5 });
        }
    }
}

#[test]
fn four_steps_in_five_get_another_goal() {
    let mut source = source(GoalStrategy::Future, 8, 1.0);
    (0..8).for_each(|turn| add(&mut source, turn, [End::None; ENVS]));
    let batch = source.sample(Key::new(0), 10_000, 0.0).unwrap();
    // The standard error is 0.004.
    let share = batch.steps.observation[GoalRule::DESIRED].greater_equal(0).mean().item::<f32>();
    assert!((share - 0.8).abs() < 0.016, "{share}");
}

#[test]
fn a_rule_that_did_not_give_the_steps_rewards_is_refused() {
    let mut source = source(GoalStrategy::Future, 8, 10.0);
    add(&mut source, 0, [End::None; ENVS]);
    let error = source.sample(Key::new(0), 32, 0.0).unwrap_err().to_string();
    assert!(error.contains("its own `compute_reward`"), "{error}");
}

#[test]
fn what_it_cannot_go_with_is_refused_by_name() {
    for (preset, setting, cause) in [
        ("dqn_bit_flip", "dqn.n_step=3", "`dqn.n_step` is 3, but `hindsight` replays single steps"),
        ("dqn_bit_flip", "frame_stack=2", "`frame_stack` would stack the goals"),
        ("dqn_bit_flip", "dqn.hindsight.goals=0", "`dqn.hindsight.goals` is 0"),
        ("dqn_bit_flip", "dqn.hindsight.strategy=past", "future"),
        ("dqn_bit_flip", "dqn.hindsight=true", "{ goals: 4, strategy: future }"),
        (
            "sac_pendulum",
            "sac.hindsight={}",
            "`sac.hindsight` needs observations with an `achieved_goal`",
        ),
    ] {
        let error = Config::load(preset, &[setting]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn dqn_flips_ten_bits_with_it_and_not_without() {
    let rate = |hindsight: &str| {
        let settings = [
            "env_options={ bits: 10, max_episode_steps: 10 }",
            "total_steps=30_000",
            "network.hidden=[64]",
            "dqn.target_every=300",
            hindsight,
        ];
        let trainer =
            finished(Config::load("dqn_bit_flip", &settings).unwrap().trainer(1).unwrap());
        trainer.evaluate(100).unwrap().success_rate().unwrap()
    };
    let rates = ["dqn.hindsight.strategy=Future", "dqn.hindsight=null"].map(rate);
    assert!(rates[0] > 0.9 && rates[1] < 0.2, "{rates:?}");
}
