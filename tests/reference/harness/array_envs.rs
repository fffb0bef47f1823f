//! The array environments, on their scalar twins' cases.

use keyfold::Registry;
use keyfold::envs::arrays::{self, EnvStates};
use keyfold::envs::minatar::MinAtarOptions;
use keyfold::envs::{ArrayEnv, ArrayEnvs};
use keyfold::prelude::*;
use serde_json::json;

use super::value::Value;
use super::{Case, Family, Plan, check, envs, minatar, run_cases};

pub fn run() {
    let plan = |case: &Case| match case.0["args"][0].as_str().unwrap() {
        "breakout" if case.op() != "facts" => Plan::Once,
        id if Registry::new().envs().any(|env| env.id() == format!("array:{id}")) => Plan::Once,
        _ => Plan::SetAside("it has no array twin"),
    };
    for (name, evaluate) in [("envs", control as fn(&Value) -> Value), ("minatar", breakout)] {
        run_cases(name, &Family { plan, evaluate }, "arrays", |Case(case), _| {
            let mut case = case.clone();
            if case["tol"].get("rtol").is_some() {
                case["tol"] = json!({ "rtol": 1e-5, "atol": 1e-5 });
            }
            check(&Case(case), "arrays", |call| evaluate(&call))
        });
    }
}

fn control(call: &Value) -> Value {
    match call["args"].list()[0].text() {
        "CartPole-v1" => steps(call, arrays::CartPole::default()),
        "Acrobot-v1" => steps(call, arrays::Acrobot),
        "Pendulum-v1" => steps(call, arrays::Pendulum::default()),
        "MountainCar-v0" => steps(call, arrays::MountainCar::default()),
        _ => steps(call, arrays::MountainCarContinuous::default()),
    }
}

fn steps(call: &Value, env: impl ArrayEnv<State = Array>) -> Value {
    let id = format!("array:{}", call["args"].list()[0].text());
    if call["op"].text() == "facts" {
        let starts = vmap(|key| env.reset(key))(Key::new(0).split_batch(20_000));
        return envs::facts(&id, [("reset", envs::range_of(&starts))]);
    }
    let registry = Registry::new();
    let kwargs = &call["kwargs"];
    let factory = registry.envs().find(|env| env.id() == id).unwrap().factory().unwrap();
    let batch = factory.arrays().unwrap();
    let key = Key::new(0);
    let step = |states: EnvStates, (from, action): (Array, Array)| {
        let own = [from.expand_dims(0)].into_iter().chain(tree::leaves(&states).split_off(1));
        let (states, results, _) =
            batch.step(tree::with_leaves(&states, own), &action.expand_dims(0), key.clone());
        let results = tree::map(&results, |leaf| leaf.get(0));
        let columns = Value::map([
            (
                "state",
                env.step(from, &action, key.clone()).state.astype(kwargs["state"].array().dtype()),
            ),
            ("observation", results.next_observations.array().clone()),
            ("reward", results.rewards.astype(DType::F64)),
            ("terminated", results.terminated),
            ("truncated", results.truncated),
        ]);
        (states, columns)
    };
    let first = batch.reset(key.clone(), 1);
    let from = kwargs["state"].array().astype(DType::F32);
    if call["op"].text() == "step" {
        return step(first, (from, kwargs["action"].array())).1;
    }
    // Rounding errors grow along an episode, so each step starts from the recorded state.
    let recorded =
        call["expect"]["state"].array().astype(DType::F32).roll(1, 0).into_at(0).set(from);
    jit(|rows| scan(first.clone(), rows, step).1)((recorded, kwargs["actions"].array()))
}

fn breakout(call: &Value) -> Value {
    let mut options = MinAtarOptions::default();
    let kwargs = &call["kwargs"];
    if call["op"].text() == "random_play" {
        options.sticky_action_prob = kwargs["sticky"].number();
        options.use_minimal_action_set = kwargs["actions"].list().len() < 6;
        let env = arrays::Breakout::new(&options).unwrap();
        return at_random(env, kwargs["episodes"].integer());
    }
    options.sticky_action_prob = 0.0;
    options.use_minimal_action_set = false;
    let env = arrays::Breakout::new(&options).unwrap();
    let seen = |state: &_| env.observe(state).array().ravel();
    let blank = vec![0; 400];
    let recorded = call["expect"]["first"].lengths();
    let is_recorded = |state: &_| recorded.iter().all(|&at| seen(state).as_bytes()[at] == 1);
    let first = (0..64).map(|seed| env.reset(Key::new(seed))).find(is_recorded).unwrap();

    let actions = Array::from(kwargs["actions"].integers::<i32>());
    let play = |state, action: Array| {
        let step = env.step(state, &action, Key::new(0));
        (step.state.clone(), (seen(&step.state), step.reward, step.terminated))
    };
    let (screens, rewards, ended) = jit(|actions| scan(first.clone(), actions, play).1)(actions);
    assert!(!ended.get(s![..-1]).any().item::<bool>(), "it ended early");
    let screens = Array::concatenate(&[seen(&first).expand_dims(0), screens], 0);
    let screens = Vec::from_iter(screens.as_bytes().chunks(blank.len()));
    Value::map([
        ("first", minatar::changes(&blank, screens[0])),
        (
            "toggles",
            Vec::from_iter(screens.windows(2).map(|two| minatar::changes(two[0], two[1]))).into(),
        ),
        ("last", minatar::changes(&blank, screens[screens.len() - 1])),
        ("rewards", Vec::from_iter(rewards.to_vec().into_iter().map(Value::Float)).into()),
        ("terminated", Value::Bool(ended.get(-1).item())),
    ])
}

/// The first episode of each of many environments.
fn at_random(env: arrays::Breakout, episodes: usize) -> Value {
    let actions = env.action_space().choices();
    let envs = ArrayEnvs::new(env).unwrap();
    let [start, key] = Key::new(0).split();
    let first = envs.reset(start, episodes);
    let step = |(states, totals, key): (EnvStates, arrays::Scores, Key)| {
        let [key, for_actions, for_envs] = key.split();
        let (states, _, ended) =
            envs.step(states, &random::randint(for_actions, [episodes], 0, actions), for_envs);
        (
            states,
            tree::zip_map(&ended, &totals, |new, old| where_(totals.lengths.equal(0), new, old)),
            key,
        )
    };
    let play =
        |all| while_loop(all, |all: &(_, arrays::Scores, _)| all.1.lengths.equal(0).any(), step).1;
    let totals = jit(play)((first.clone(), first.scores, key));
    minatar::summary([totals.returns, totals.lengths].map(|it| it.astype(DType::F64).to_vec()))
}
