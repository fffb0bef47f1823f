use keyfold::envs::{CartPole, CartPoleOptions, TimeLimit};
use keyfold::prelude::*;

use super::value::Value;
use super::{Case, Family, Plan};

pub const FAMILY: Family = Family { plan, evaluate };

fn plan(case: &Case) -> Plan {
    match case.0["args"][0].as_str().unwrap() {
        "CartPole-v1" => Plan::Once,
        other => Plan::NotBuilt(other.to_owned()),
    }
}

fn evaluate(call: &Value) -> Value {
    let (mut env, kwargs) = (CartPole::v1(), &call["kwargs"]);
    if call["op"].text() == "facts" {
        return facts(env);
    }
    let mut state = kwargs["state"].array();
    if call["op"].text() == "step" {
        return step(&mut env, &state, kwargs["action"].array().item());
    }
    // Rounding errors grow along an episode, so each step starts from the recorded state.
    let recorded = call["expect"]["state"].array();
    let play = |(at, action): (usize, i32)| {
        step(&mut env, &std::mem::replace(&mut state, recorded.get(at)), action)
    };
    let steps: Vec<Value> =
        kwargs["actions"].array().to_vec().into_iter().enumerate().map(play).collect();
    let column = |name: &str| {
        Array::stack(&steps.iter().map(|step| step[name].array()).collect::<Vec<_>>(), 0)
    };
    Value::map(
        ["state", "observation", "reward", "terminated", "truncated"]
            .map(|name| (name, column(name))),
    )
}

fn step(env: &mut TimeLimit<CartPole>, state: &Array, action: i32) -> Value {
    env.inner_mut().state = state.to_vec().try_into().unwrap();
    let step = env.step(action as usize, Key::new(0)).unwrap();
    Value::map([
        ("state", Array::from_slice(&env.inner().state, [4])),
        ("observation", step.observation.into()),
        ("reward", Array::from(step.reward).astype(DType::F64)),
        ("terminated", (step.outcome == Outcome::Terminated).into()),
        ("truncated", (step.outcome == Outcome::Truncated).into()),
    ])
}

fn facts(mut env: TimeLimit<CartPole>) -> Value {
    let (Space::Box(bounds), Space::Discrete(actions)) =
        (env.observation_space(), env.action_space())
    else {
        unreachable!()
    };
    // The range of the starts is measured, to three decimals.
    let starts: Vec<[f32; 4]> =
        Key::new(0).split_vec(5000).into_iter().map(|key| env.reset(key).unwrap()).collect();
    let starts = Array::from_nested_as(starts, DType::F64).round_to(3);
    Value::map([
        (
            "observation_space",
            Value::map([("low", Array::from(bounds.low())), ("high", bounds.high().into())]),
        ),
        ("action_space", Value::map([("n", Value::Integer(actions as i128))])),
        ("time_limit", Value::Integer(CartPoleOptions::default().max_episode_steps.get().into())),
        ("reward_threshold", Value::Float(CartPole::REWARD_THRESHOLD)),
        ("reset", Value::map([("low", starts.min_axis(0)), ("high", starts.max_axis(0))])),
    ])
}
