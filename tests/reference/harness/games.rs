use keyfold::Registry;
use keyfold::envs::games::{InARow, Spread, SpreadOptions};
use keyfold::envs::{AnyPoint, MultiAgentEnv, Status};
use keyfold::prelude::*;

use super::value::Value;
use super::{Family, Plan};

pub const FAMILY: Family = Family { plan: |_| Plan::Once, evaluate };

fn evaluate(call: &Value) -> Value {
    match (call["op"].text(), call["args"].list().first().map(Value::text)) {
        ("spread", _) => spread(&call["kwargs"]),
        (_, Some("tic_tac_toe")) => game(InARow::tic_tac_toe(), &call["kwargs"]),
        _ => game(InARow::connect_four(), &call["kwargs"]),
    }
}

fn texts(texts: impl IntoIterator<Item = impl Into<String>>) -> Value {
    Value::List(texts.into_iter().map(|text| Value::Text(text.into())).collect())
}

fn spread(kwargs: &Value) -> Value {
    let mut options = SpreadOptions::default();
    options.agents = kwargs["N"].integer();
    options.local_ratio = kwargs["local_ratio"].number();
    options.continuous_actions = kwargs["continuous_actions"].flag();
    let mut env = Spread::new(&options).unwrap();
    env.positions = kwargs["positions"].array().as_slice().as_chunks().0.into();
    env.landmarks = kwargs["landmarks"].array().as_slice().as_chunks().0.into();

    let count = options.agents;
    let observe = |env: &Spread| Vec::from_iter((0..count).flat_map(|agent| env.observe(agent)));
    let actions = kwargs["actions"].array();
    let steps = actions.shape()[0];
    let mut observations = observe(&env);
    let mut rewards = vec![0.0; steps * count];
    for (joint, paid) in
        actions.as_bytes().chunks(actions.size() * 4 / steps).zip(rewards.chunks_mut(count))
    {
        let each =
            Vec::from_iter(joint.chunks(joint.len() / count).map(|own| Some(AnyPoint(own.into()))));
        env.step(&each, Key::new(0), paid).unwrap();
        observations.extend(observe(&env));
    }
    let registry = Registry::new();
    let time_limit = registry.envs().find(|it| it.id() == "Spread-v0").unwrap().max_episode_steps();
    Value::map([
        ("agents", texts(env.agents().names())),
        ("observations", Array::from_slice(&observations, [steps + 1, count, 6 * count]).into()),
        ("rewards", Array::from_slice(&rewards, [steps, count]).into()),
        ("time_limit", Value::Integer(time_limit.unwrap().into())),
    ])
}

fn game(mut env: InARow, kwargs: &Value) -> Value {
    let agents = env.agents();
    let moves: Vec<usize> = kwargs["moves"].integers();
    let mut players = Vec::new();
    let mut boards = Vec::new();
    let mut masks = Vec::new();
    let mut rewards = vec![0.0; 2 * moves.len()];
    for (&action, paid) in moves.iter().zip(rewards.chunks_mut(2)) {
        let player =
            (0..2).find(|&it| env.status(it) == Status::Acting).expect("the game ended early");
        players.push(&agents.specs()[player].name[..]);
        boards.extend(env.observe(player).0);
        masks.extend(env.action_mask(player).unwrap());
        env.step(&[0, 1].map(|it| (it == player).then_some(action)), Key::new(0), paid).unwrap();
    }
    assert_eq!([0, 1].map(|it| env.status(it)), [Status::Terminated; 2]);
    let board = agents.specs()[0].observation_space.parts().next().unwrap().1.shape();
    Value::map([
        ("players", texts(players)),
        (
            "observations",
            Array::from_slice(&boards, [&[moves.len()], &board[..]].concat())
                .astype(DType::U8)
                .into(),
        ),
        ("masks", Array::from_slice(&masks, [moves.len(), masks.len() / moves.len()]).into()),
        ("rewards", Array::from_slice(&rewards, [moves.len(), 2]).into()),
    ])
}
