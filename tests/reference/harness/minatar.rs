use std::collections::VecDeque;
use std::ops::Range;

use keyfold::envs::minatar::{
    Asterix, Breakout, Button, Dice, Freeway, Game, MinAtar, MinAtarOptions, Seaquest,
    SpaceInvaders,
};
use keyfold::prelude::*;

use super::value::Value;
use super::{Family, Plan};

pub const FAMILY: Family = Family { plan: |_| Plan::Once, evaluate };

fn evaluate(call: &Value) -> Value {
    match call["args"].list()[0].text() {
        "asterix" => of::<Asterix>(call),
        "breakout" => of::<Breakout>(call),
        "freeway" => of::<Freeway>(call),
        "seaquest" => of::<Seaquest>(call),
        "space_invaders" => of::<SpaceInvaders>(call),
        other => unreachable!("there is no game {other}"),
    }
}

fn integers(values: impl IntoIterator<Item = usize>) -> Value {
    Value::List(values.into_iter().map(|value| Value::Integer(value as i128)).collect())
}

fn of<G: Game>(call: &Value) -> Value {
    let mut options = MinAtarOptions::default();
    let kwargs = &call["kwargs"];
    if call["op"].text() == "random_play" {
        options.sticky_action_prob = kwargs["sticky"].number();
        options.use_minimal_action_set = kwargs["actions"].list().len() < Button::ALL.len();
    }
    let env = MinAtar::<G>::new(&options).unwrap();
    let texts = |texts: Vec<String>| Value::List(texts.into_iter().map(Value::Text).collect());
    let name = |button| format!("{button:?}").to_lowercase().replace("none", "noop");
    match call["op"].text() {
        "facts" => Value::map([
            ("shape", integers(env.observation_space().shape())),
            ("channels", texts(G::CHANNELS.iter().map(|&name| name.into()).collect())),
            ("actions", texts(Button::ALL.map(name).into())),
            ("minimal_actions", integers(env.buttons().iter().map(|&button| button as usize))),
            ("sticky", Value::Float(options.sticky_action_prob)),
        ]),
        "episode" => replay(env, kwargs),
        _ => play_at_random(env, kwargs["episodes"].integer()),
    }
}

/// Hands out the recorded draws, each only at its own step and for its own kind of request.
struct Recording<'a> {
    draws: VecDeque<&'a Value>,
    step: i64,
}

impl Recording<'_> {
    fn next(&mut self) -> &Value {
        let draw = self.draws.pop_front().expect("the original made another draw");
        assert_eq!(draw["step"].integer::<i64>(), self.step, "the step of a draw");
        draw
    }
}

impl Dice for Recording<'_> {
    fn unit(&mut self) -> f64 {
        self.next()["uniform"].number()
    }

    fn integer(&mut self, range: Range<i32>) -> i32 {
        let draw = self.next();
        assert_eq!(draw["range"].integers::<i32>(), [range.start, range.end]);
        draw["int"].integer()
    }
}

pub fn changes(old: &[u8], new: &[u8]) -> Value {
    integers((0..new.len()).filter(|&at| old[at] != new[at]))
}

fn replay<G: Game>(mut env: MinAtar<G>, kwargs: &Value) -> Value {
    let mut dice = Recording { draws: kwargs["draws"].list().iter().collect(), step: -1 };
    let first = env.reset_with(&mut dice);
    let mut seen = first.clone();
    let mut toggles = vec![];
    let mut rewards = vec![];
    let mut outcome = Outcome::Running;
    for action in kwargs["actions"].lengths() {
        dice.step += 1;
        assert_eq!(outcome, Outcome::Running, "the outcome before step {}", dice.step);
        let step = env.step_with(Button::ALL[action], &mut dice);
        toggles.push(changes(&seen, &step.observation));
        rewards.push(Value::Float(step.reward.into()));
        seen = step.observation;
        outcome = step.outcome;
    }
    assert!(dice.draws.is_empty(), "the original made more draws");
    let blank = vec![0; first.len()];
    Value::map([
        ("first", changes(&blank, &first)),
        ("toggles", toggles.into()),
        ("last", changes(&blank, &seen)),
        ("rewards", rewards.into()),
        ("terminated", Value::Bool(outcome == Outcome::Terminated)),
    ])
}

fn play_at_random<G: Game>(mut env: MinAtar<G>, episodes: usize) -> Value {
    let [env_key, action_key] = Key::new(0).split();
    let [mut keys, mut player] = [env_key, action_key].map(Key::into_rng);
    let mut totals = [vec![], vec![]];
    for _ in 0..episodes {
        env.reset(Key::from_rng(&mut keys)).unwrap();
        let mut earned = 0.0;
        let mut length = 0.0;
        let mut outcome = Outcome::Running;
        while outcome == Outcome::Running {
            let action = player.integer(0..env.buttons().len() as i32) as usize;
            let step = env.step(action, Key::from_rng(&mut keys)).unwrap();
            earned += f64::from(step.reward);
            length += 1.0;
            outcome = step.outcome;
        }
        totals[0].push(earned);
        totals[1].push(length);
    }
    summary(totals)
}

/// Of the returns and the lengths of some episodes.
pub fn summary(totals: [Vec<f64>; 2]) -> Value {
    let summary = |values: Vec<f64>| {
        let episodes = values.len();
        let values = Array::from_slice(&values, [episodes]);
        let [mean, std] = [values.mean(), values.std(1)].map(|value| value.item::<f64>());
        Value::map([
            ("mean", Value::Float(mean)),
            ("se", Value::Float(std / (episodes as f64).sqrt())),
        ])
    };
    Value::map(["return", "length"].into_iter().zip(totals.map(summary)))
}
