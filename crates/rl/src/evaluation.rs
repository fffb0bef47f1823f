use keyfold_array::{Array, Key};
use keyfold_envs::{EnvFactory, Episode, Observations, VecEnv, VecEnvError};

const MOST_ENVS: usize = 32;
const LONGEST_EPISODE: u64 = 100_000;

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

    /// The sample deviation of the sums of rewards, which is NaN for one episode.
    pub fn std_return(&self) -> f64 {
        let (mean, count) = (self.mean_return(), self.episodes.len() as f64);
        let variance =
            self.mean(|episode| (episode.total_reward - mean) * (episode.total_reward - mean));
        (variance * count / (count - 1.0)).sqrt()
    }

    /// The mean number of steps.
    pub fn mean_length(&self) -> f64 {
        self.mean(|episode| episode.length as f64)
    }

    fn mean(&self, value: impl Fn(&Episode) -> f64) -> f64 {
        self.episodes.iter().map(value).sum::<f64>() / self.episodes.len() as f64
    }
}

/// Plays `episodes` episodes in new environments. `act` maps observations `[N, ...]`, and whether
/// each [starts](VecEnv::starts) an episode, to actions.
///
/// Each environment owes a fixed number of episodes, so short ones are not favoured. An episode
/// is cut off after 100,000 steps.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, envs::*, evaluate};
/// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
/// let follow_the_pole = |seen: &Observations, _: &Array| {
///     seen.array().get(s![.., 3]).greater(0).astype(DType::I32)
/// };
/// assert!(evaluate(&factory, 5, Key::new(0), follow_the_pole)?.mean_return() > 50.0);
/// # Ok::<(), VecEnvError>(())
/// ```
pub fn evaluate(
    factory: &EnvFactory,
    episodes: usize,
    key: Key,
    mut act: impl FnMut(&Observations, &Array) -> Array,
) -> Result<Evaluation, VecEnvError> {
    let count = episodes.clamp(1, MOST_ENVS);
    let mut envs = VecEnv::new(&factory.time_limit(LONGEST_EPISODE), count, key)?;
    let mut owed: Vec<usize> = (0..count).map(|env| (episodes + count - 1 - env) / count).collect();
    let mut played = Vec::new();
    while played.len() < episodes {
        envs.step(&act(envs.observations(), envs.starts()))?;
        for episode in envs.take_episodes() {
            if owed[episode.env] > 0 {
                owed[episode.env] -= 1;
                played.push(episode);
            }
        }
    }
    Ok(Evaluation { episodes: played })
}
