use std::collections::BTreeMap;

use keyfold_array::{Array, Key};
use keyfold_envs::{EnvFactory, Episode, Observations, VecEnv, VecEnvError};

/// An episode that nothing else limits may take at least this many steps.
const LEAST_LIMIT: u64 = 100_000;

/// The episodes of an evaluation.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// In the order in which they ended.
    pub episodes: Vec<Episode>,
    /// How many of them the evaluation cut off, before the environment had ended them.
    pub cut: usize,
    /// The mean of each metric that the environments reported in them.
    pub metrics: BTreeMap<String, f64>,
    /// Each agent's return in each episode, if there are several agents.
    pub agent_returns: Vec<Vec<f64>>,
}

impl Evaluation {
    pub(crate) fn of(episodes: Vec<Episode>) -> Self {
        Self { episodes, cut: 0, metrics: BTreeMap::new(), agent_returns: Vec::new() }
    }

    /// The share of the episodes that met their goal, if any said whether it did.
    pub fn success_rate(&self) -> Option<f64> {
        let has_a_goal = self.episodes.iter().any(|episode| episode.is_success.is_some());
        has_a_goal.then(|| self.mean(|episode| f64::from(episode.is_success == Some(true))))
    }

    /// The mean sum of rewards.
    pub fn mean_return(&self) -> f64 {
        self.mean(|episode| episode.total_reward)
    }

    /// The sample standard deviation of the sums of rewards, which is NaN for one episode.
    pub fn std_return(&self) -> f64 {
        let mean = self.mean_return();
        let count = self.episodes.len() as f64;
        let variance =
            self.mean(|episode| (episode.total_reward - mean) * (episode.total_reward - mean));
        (variance * count / (count - 1.0)).sqrt()
    }

    /// The standard error of the mean return, which is NaN for one episode.
    pub fn standard_error(&self) -> f64 {
        self.std_return() / (self.episodes.len() as f64).sqrt()
    }

    /// The mean sum of the rewards that the learner is paid, before any normalising of ours.
    pub fn mean_learner_return(&self) -> f64 {
        self.mean(|episode| episode.total_reward + episode.shaping)
    }

    /// The mean number of steps.
    pub fn mean_length(&self) -> f64 {
        self.mean(|episode| episode.length as f64)
    }

    fn mean(&self, value: impl Fn(&Episode) -> f64) -> f64 {
        self.episodes.iter().map(value).sum::<f64>() / self.episodes.len() as f64
    }
}

/// How many episodes an evaluation plays, and for how long.
///
/// ```
/// # use keyfold_rl::{EvaluationPlan, array::prelude::*, envs::*};
/// let mut plan = EvaluationPlan::new(3);
/// plan.max_steps = Some(2);
/// let factory = EnvFactory::new(|| Ok(Pendulum::v1()));
/// let played = plan.play(&factory, Key::new(0), |_, _| Some(Array::zeros([3, 1])))?.unwrap();
/// assert_eq!((played.mean_length(), played.cut), (2.0, 3));
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EvaluationPlan {
    /// How many.
    pub episodes: usize,
    /// The most environments that are open at once. At first 32.
    pub num_envs: usize,
    /// The steps at which an episode is cut off. The default is the environment's time limit, or
    /// else twice `longest_seen`, and at least 100,000.
    pub max_steps: Option<u64>,
    /// The steps of the longest episode of training.
    pub longest_seen: u64,
    /// Whether a trainer's policy draws its actions, instead of acting greedily.
    pub is_sampled: bool,
}

impl EvaluationPlan {
    /// `episodes` of them, with no limit of its own.
    pub fn new(episodes: usize) -> Self {
        Self { episodes, num_envs: 32, max_steps: None, longest_seen: 0, is_sampled: false }
    }

    /// As [`evaluate`], but it gives up as soon as `act` has no actions.
    pub fn play(
        self,
        factory: &EnvFactory,
        key: Key,
        act: impl FnMut(&Observations, &Array) -> Option<Array>,
    ) -> Result<Option<Evaluation>, VecEnvError> {
        self.play_in(&mut self.open(factory, key)?, act)
    }

    /// New environments, as many as the plan plays at once.
    pub fn open(self, factory: &EnvFactory, key: Key) -> Result<VecEnv, VecEnvError> {
        VecEnv::new(factory, self.episodes.min(self.num_envs).max(1), key)
    }

    /// As [`Self::play`], in environments that are at the start of their episodes.
    pub fn play_in(
        self,
        envs: &mut VecEnv,
        mut act: impl FnMut(&Observations, &Array) -> Option<Array>,
    ) -> Result<Option<Evaluation>, VecEnvError> {
        let count = envs.num_envs();
        let longest = envs.max_episode_steps().unwrap_or(self.longest_seen.saturating_mul(2));
        let limit = self.max_steps.unwrap_or(longest.max(LEAST_LIMIT));

        let mut owed: Vec<usize> =
            (0..count).map(|env| (self.episodes + count - 1 - env) / count).collect();
        let mut lengths = vec![0; count];
        let agents = envs.agents().cloned();
        let mut agent_returns = vec![vec![0.0; agents.as_ref().map_or(0, |it| it.count())]; count];
        let mut played = Evaluation::of(Vec::new());
        while played.episodes.len() < self.episodes {
            let Some(actions) = act(envs.observations(), envs.starts()) else { return Ok(None) };
            let step = envs.step(&actions)?;
            if let Some(agents) = &agents {
                let joint = step.next_observations.array().as_bytes();
                let rows = joint.chunks(joint.len() / count).zip(&mut agent_returns);
                rows.for_each(|(row, returns)| agents.add_rewards(row, returns));
            }
            lengths.iter_mut().for_each(|length| *length += 1);
            let mut ended = envs.take_episodes();
            ended.iter().for_each(|episode| lengths[episode.env] = 0);
            if lengths.contains(&limit) {
                for episode in envs.cut_off(limit)? {
                    lengths[episode.env] = 0;
                    played.cut += usize::from(owed[episode.env] > 0);
                    ended.push(episode);
                }
                ended.sort_by_key(|episode| episode.env);
            }
            for episode in ended {
                if owed[episode.env] > 0 {
                    owed[episode.env] -= 1;
                    played.episodes.push(episode);
                    played
                        .agent_returns
                        .extend(agents.is_some().then(|| agent_returns[episode.env].clone()));
                    agent_returns[episode.env].fill(0.0);
                    if owed[episode.env] == 0 {
                        envs.mute(episode.env)?;
                    }
                }
            }
        }
        Ok(Some(Evaluation { metrics: envs.take_metrics(), ..played }))
    }
}

/// Plays `episodes` episodes in new environments. `act` maps observations `[N, ...]`, and whether
/// each [starts](VecEnv::starts) an episode, to actions.
///
/// Each environment owes a fixed number of episodes, so short episodes are not favoured. An
/// episode with no time limit is cut off after 100,000 steps; an [`EvaluationPlan`] can change that.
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
    let played =
        EvaluationPlan::new(episodes).play(factory, key, |seen, starts| Some(act(seen, starts)));
    Ok(played?.expect("there were always actions"))
}
