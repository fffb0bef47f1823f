use std::f64::consts::PI;

use keyfold::Registry;
use keyfold::envs::tabular::{
    CliffWalking, CliffWalkingOptions, FrozenLake, FrozenLakeMap, FrozenLakeOptions, Model, Taxi,
};
use keyfold::envs::{
    Acrobot, CartPole, MountainCar, MountainCarContinuous, Pendulum, TimeLimit, VecEnv,
};
use keyfold::prelude::*;

use super::value::Value;
use super::{Family, Plan};

pub const FAMILY: Family = Family { plan: |_| Plan::Once, evaluate };

fn evaluate(call: &Value) -> Value {
    let id = call["args"].list()[0].text();
    let is_slippery = call["kwargs"]["is_slippery"].given().map(Value::flag);
    let index = |action: &Array| action.item::<i32>() as usize;
    let force = |action: &Array| [action.to_vec()[0]];
    match id {
        "CartPole-v1" => control(call, CartPole::v1(), index, |env| &mut env.state[..]),
        "Acrobot-v1" => control(call, Acrobot::v1(), index, |env| &mut env.state[..]),
        "Pendulum-v1" => control(call, Pendulum::v1(), force, |env| &mut env.state[..]),
        "MountainCar-v0" => control(call, MountainCar::v0(), index, |env| &mut env.state[..]),
        "MountainCarContinuous-v0" => {
            control(call, MountainCarContinuous::v0(), force, |env| &mut env.state[..])
        }
        "Taxi-v4" => tabular(
            call,
            &Taxi::default(),
            Taxi::default().rows().map(Value::Text).collect::<Vec<_>>().into(),
        ),
        "CliffWalking-v1" | "CliffWalkingSlippery-v1" => {
            let mut options = CliffWalkingOptions::default();
            options.is_slippery = id.contains("Slippery");
            tabular(call, &CliffWalking::new(&options), Value::Null)
        }
        _ => {
            let mut options = FrozenLakeOptions::on(if id.contains("8x8") {
                FrozenLakeMap::Large
            } else {
                FrozenLakeMap::Small
            });
            options.is_slippery = is_slippery.unwrap_or(options.is_slippery);
            let lake = FrozenLake::new(&options).unwrap();
            tabular(call, &lake, lake.rows().map(Value::Text).collect::<Vec<_>>().into())
        }
    }
}

/// What a config that names the environment gets, with `more`.
pub fn facts<const N: usize>(id: &str, more: [(&str, Value); N]) -> Value {
    let registry = Registry::new();
    let entry = registry.envs().find(|env| env.id() == id).unwrap();
    let envs = VecEnv::new(&entry.factory().unwrap(), 1, Key::new(0)).unwrap();
    let describe = |space: &Space| match space {
        Space::Box(bounds) => {
            Value::map([("low", Array::from(bounds.low())), ("high", bounds.high().into())])
        }
        Space::Discrete(count) => Value::map([("n", Value::Integer(*count as i128))]),
        _ => unreachable!(),
    };
    Value::map(more.into_iter().chain([
        ("observation_space", describe(envs.observation_space())),
        ("action_space", describe(envs.action_space())),
        (
            "time_limit",
            entry.max_episode_steps().map_or(Value::Null, |steps| Value::Integer(steps.into())),
        ),
        ("reward_threshold", entry.reward_threshold().map_or(Value::Null, Value::Float)),
    ]))
}

/// That of many `starts`, to three decimals.
pub fn range_of(starts: &Array) -> Value {
    let snap = |ends: Array| {
        where_((ends.abs() - PI).abs().less(1e-3), ends.sign() * PI, ends.round_to(3))
    };
    let starts = starts.astype(DType::F64);
    Value::map([("low", snap(starts.min_axis(0))), ("high", snap(starts.max_axis(0)))])
}

fn control<const N: usize, F: keyfold::array::Element, E: Env<Observation = [f32; N]>>(
    call: &Value,
    mut env: TimeLimit<E>,
    action: fn(&Array) -> E::Action,
    state: fn(&mut E) -> &mut [F],
) -> Value {
    let kwargs = &call["kwargs"];
    let state_of = |env: &mut TimeLimit<E>| {
        let state = state(env.inner_mut());
        Array::from_slice(state, [state.len()])
    };
    if call["op"].text() == "facts" {
        let start = |key| env.reset(key).map(|_| state_of(&mut env)).unwrap();
        let starts = Array::stack(
            &Key::new(0).split_vec(20_000).into_iter().map(start).collect::<Vec<_>>(),
            0,
        );
        return facts(call["args"].list()[0].text(), [("reset", range_of(&starts))]);
    }
    let mut step = |from: &Array, taken: &Array| {
        state(env.inner_mut()).copy_from_slice(from.as_slice());
        let step = env.step(action(taken), Key::new(0)).unwrap();
        Value::map([
            ("state", state_of(&mut env)),
            ("observation", step.observation.into()),
            ("reward", Array::from(step.reward).astype(DType::F64)),
            ("terminated", (step.outcome == Outcome::Terminated).into()),
            ("truncated", (step.outcome == Outcome::Truncated).into()),
        ])
    };
    let mut from = kwargs["state"].array();
    if call["op"].text() == "step" {
        return step(&from, &kwargs["action"].array());
    }
    // Rounding errors grow along an episode, so each step starts from the recorded state.
    let recorded = call["expect"]["state"].array();
    let actions = kwargs["actions"].array();
    let play = |at: usize| step(&std::mem::replace(&mut from, recorded.get(at)), &actions.get(at));
    let steps: Vec<Value> = (0..actions.shape()[0]).map(play).collect();
    let column = |name: &str| {
        Array::stack(&steps.iter().map(|step| step[name].array()).collect::<Vec<_>>(), 0)
    };
    Value::map(
        ["state", "observation", "reward", "terminated", "truncated"]
            .map(|name| (name, column(name))),
    )
}

fn tabular(call: &Value, model: &impl Model, map: Value) -> Value {
    let kwargs = &call["kwargs"];
    let starts = model.starts();
    let pairs = (0..model.states())
        .flat_map(|state| (0..model.actions()).map(move |action| (state, action)));
    let table: Vec<_> =
        pairs.map(|(state, action)| (state, action, model.branches(state, action))).collect();
    match call["op"].text() {
        "facts" => {
            let starts: Vec<Value> =
                starts.iter().map(|&state| Value::Integer(state as i128)).collect();
            facts(call["args"].list()[0].text(), [("start_states", starts.into()), ("map", map)])
        }
        "transitions" => {
            let rows = table.iter().flat_map(|(state, action, branches)| {
                branches.iter().map(|to| {
                    [
                        *state as f64,
                        *action as f64,
                        to.state as f64,
                        to.probability,
                        to.reward.into(),
                        to.terminated.into(),
                    ]
                })
            });
            let rows = Array::from_nested_as(rows.collect::<Vec<_>>(), DType::F64);
            let names = ["state", "action", "next_state", "probability", "reward", "terminated"];
            let dtypes = [DType::I32, DType::I32, DType::I32, DType::F64, DType::F64, DType::Bool];
            Value::map((0..6).map(|at| (names[at], rows.get(s![.., at]).astype(dtypes[at]))))
        }
        _ => {
            let gamma = kwargs["gamma"].number();
            let mut values = vec![0.0; model.states()];
            for _ in 0..kwargs["horizon"].given().map_or(4000, Value::integer::<usize>) {
                let mut best = vec![f64::MIN; values.len()];
                for (state, _, branches) in &table {
                    let worth = branches.iter().map(|to| {
                        to.probability
                            * (f64::from(to.reward)
                                + gamma * f64::from(!to.terminated) * values[to.state])
                    });
                    best[*state] = best[*state].max(worth.sum());
                }
                values = best;
            }
            let start_value =
                starts.iter().map(|&state| values[state]).sum::<f64>() / starts.len() as f64;
            Value::map([
                ("values", Array::from_nested_as(values, DType::F64).into()),
                ("start_value", Value::Float(start_value)),
            ])
        }
    }
}
