//! The `env-cartpole` workload: steps a second of many CartPoles, on actions drawn beforehand.

mod timing;

use keyfold::envs::{CartPole, EnvFactory, VecEnv};
use keyfold::prelude::*;
use timing::median_seconds;

fn main() {
    const ENVS: usize = 1024;
    const TURNS: usize = 2000;
    let [mut key, action_key] = Key::new(0).split();
    let factory = EnvFactory::new(|| Ok(CartPole::v1()));
    let draw = |key| random::randint(key, [ENVS], 0, 2);
    let actions: Vec<Array> = action_key.split_vec(TURNS).into_iter().map(draw).collect();
    let seconds = median_seconds(|| {
        let mut envs = VecEnv::new(&factory, ENVS, key.fresh()).expect("CartPole can be made");
        let step = |actions| {
            let results = envs.step(actions).expect("the actions are valid");
            envs.take_episodes();
            results.rewards.as_slice::<f32>().iter().sum::<f32>()
        };
        actions.iter().map(step).sum::<f32>()
    });
    println!("{}", serde_json::json!({ "steps_per_s": (ENVS * TURNS) as f64 / seconds }));
}
