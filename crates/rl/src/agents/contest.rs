//! Games between two players, in which the first takes each seat in turn.

use keyfold_array::{Array, where_};
use keyfold_envs::{VecEnv, VecEnvError};

use super::TeamPlayer;
use crate::metrics::named_for;
use crate::{Evaluation, EvaluationPlan};

/// Games in which one agent, the *seat*, is played by a first player and all others by a second.
///
/// ```
/// # use keyfold_rl::{*, agents::*, array::Key, envs::*};
/// let mut envs = VecEnv::new(&EnvFactory::of_agents(|| Ok(games::InARow::tic_tac_toe())), 8, Key::new(0))?;
/// let [first, second] = Key::new(1).split().map(|key| TeamPlayer::random(envs.agents().unwrap(), key));
/// let played = Contest::new(first, second).play(EvaluationPlan::new(200), &mut envs, || true)?.unwrap();
/// assert!(played.metrics["mean_reward/player_1"] > played.metrics["mean_reward/player_2"]);
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Debug)]
pub struct Contest {
    first: TeamPlayer,
    second: TeamPlayer,
}

impl Contest {
    /// The contest between these players, which are for the same agents.
    pub fn new(first: TeamPlayer, second: TeamPlayer) -> Self {
        Self { first, second }
    }

    /// Plays the episodes of `plan`, unless `continues` returns false at some step.
    ///
    /// An episode's return is the first player's. It wins if that is above every other agent's, and
    /// draws if it equals the best of them. The metrics have `win_rate`, `draw_rate`, `loss_rate`,
    /// [`points`](Self::points), and `mean_reward/NAME` for each seat.
    pub fn play(
        mut self,
        plan: EvaluationPlan,
        envs: &mut VecEnv,
        mut continues: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, VecEnvError> {
        let agents = self.first.agents().clone();
        let num_envs = envs.num_envs();
        // The evaluation deals its episodes out to the environments in turn.
        let seat = |env: usize, episode: usize| (env + episode * num_envs) % agents.count();
        let mut begun = vec![0; num_envs];
        let played = plan.play_in(envs, |seen, starts| {
            begun
                .iter_mut()
                .zip(starts.as_slice::<bool>())
                .for_each(|(count, &starts)| *count += usize::from(starts));
            let is_firsts: Array =
                agents.actions_of(|env, agent| agent == seat(env, begun[env] - 1), num_envs);
            continues().then(|| {
                where_(is_firsts, self.first.act(seen, starts), self.second.act(seen, starts))
            })
        })?;
        let Some(mut played) = played else { return Ok(None) };

        let mut ended = vec![0; num_envs];
        let mut returns_by_seat = vec![Vec::new(); agents.count()];
        let mut margins = Vec::new();
        let mut points = 0.0;
        for (episode, returns) in played.episodes.iter_mut().zip(&played.agent_returns) {
            let own = seat(episode.env, ended[episode.env]);
            ended[episode.env] += 1;
            episode.total_reward = returns[own];
            returns_by_seat[own].push(returns[own]);
            let others = returns[..own].iter().chain(&returns[own + 1..]);
            let against = |other: &f64| {
                (f64::from(returns[own] > *other) + f64::from(returns[own] >= *other)) / 2.0
            };
            points += others.clone().map(against).sum::<f64>() / (returns.len() - 1).max(1) as f64;
            margins.push(returns[own] - others.copied().fold(f64::NEG_INFINITY, f64::max));
        }
        for (name, returns) in
            agents.names().zip(returns_by_seat).filter(|(_, returns)| !returns.is_empty())
        {
            played.metrics.insert(
                named_for("mean_reward", name),
                returns.iter().sum::<f64>() / returns.len() as f64,
            );
        }
        let share = |counts: fn(f64) -> bool| {
            margins.iter().filter(|&&margin| counts(margin)).count() as f64 / margins.len() as f64
        };
        played.metrics.insert("win_rate".into(), share(|margin| margin > 0.0));
        played.metrics.insert("draw_rate".into(), share(|margin| margin == 0.0));
        played.metrics.insert("loss_rate".into(), share(|margin| margin < 0.0));
        played.metrics.insert("points".into(), points / margins.len() as f64);
        Ok(Some(played))
    }

    /// The first player's share of the points in what [`Self::play`] gave. It gets a point for each
    /// agent whose return is below its own, and half a point for an equal return. So equal players
    /// share the points evenly, however many agents there are.
    pub fn points(played: &Evaluation) -> f64 {
        played.metrics["points"]
    }

    /// The difference in Elo rating at which a player expects this share of the points.
    ///
    /// ```
    /// # use keyfold_rl::agents::Contest;
    /// assert_eq!(Contest::elo(10.0 / 11.0).round(), 400.0);
    /// ```
    pub fn elo(points: f64) -> f64 {
        400.0 * libm::log10(points / (1.0 - points))
    }
}
