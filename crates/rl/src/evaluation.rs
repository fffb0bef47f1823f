use keyfold_array::{Array, Key};
use keyfold_envs::{EnvFactory, Episode, VecEnv, VecEnvError};

const MOST_ENVS: usize = 32;
const LONGEST_EPISODE: u64 = 1_000_000;

/// The episodes of an evaluation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// In the order in which they ended.
    pub episodes: Vec<Episode>,
}

impl Evaluation {
    /// The mean sum of rewards.
    pub fn mean_return(&self) -> f64 {
        self.mean(|episode| episode.total_reward)
    }

    /// The mean number of steps.
    pub fn mean_length(&self) -> f64 {
        self.mean(|episode| episode.length as f64)
    }

    fn mean(&self, value: impl Fn(&Episode) -> f64) -> f64 {
        self.episodes.iter().map(value).sum::<f64>() / self.episodes.len() as f64
    }
}

/// Plays `episodes` episodes in new environments. `act` maps observations `[N, ...]` to actions.
///
/// Each environment owes a fixed number of episodes, so short ones are not favoured. An episode
/// that lasts a million steps is an error.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, envs::*, evaluate};
/// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
/// let follow_the_pole = |seen: &Array| seen.get(s![.., 3]).greater(0).astype(DType::I32);
/// assert!(evaluate(&factory, 5, Key::new(0), follow_the_pole)?.mean_return() > 50.0);
/// # Ok::<(), VecEnvError>(())
/// ```
pub fn evaluate(
    factory: &EnvFactory,
    episodes: usize,
    key: Key,
    mut act: impl FnMut(&Array) -> Array,
) -> Result<Evaluation, VecEnvError> {
    let count = episodes.clamp(1, MOST_ENVS);
    let mut envs = VecEnv::new(factory, count, key)?;
    let mut owed: Vec<usize> = (0..count).map(|env| (episodes + count - 1 - env) / count).collect();
    let (mut played, mut step, mut last_end) = (Vec::new(), 0, 0);
    while let Some(env) = owed.iter().position(|&left| left > 0) {
        if step - last_end == LONGEST_EPISODE {
            let cause =
                "an evaluation episode has not ended in a million steps; give it a time limit";
            return Err(VecEnvError::new(env, step, cause));
        }
        envs.step(&act(envs.observations()))?;
        step += 1;
        for episode in envs.take_episodes() {
            if owed[episode.env] > 0 {
                owed[episode.env] -= 1;
                played.push(episode);
                last_end = step;
            }
        }
    }
    Ok(Evaluation { episodes: played })
}
