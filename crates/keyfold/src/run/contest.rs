//! `keyfold match`: two runs' policies play against each other.

use std::collections::BTreeMap;
use std::fmt;

use keyfold_array::device_put;
use keyfold_rl::TrainError;
use keyfold_rl::agents::Contest;
use serde::Serialize;

use super::play::{PLAYED, Players, patiently};
use super::{PlayOptions, Run, RunError, Watcher};
use crate::ConfigError;

/// What `keyfold match` prints. All results are the first run's.
#[derive(Debug, Serialize)]
pub struct MatchResult {
    runs: [String; 2],
    games: usize,
    wins: usize,
    draws: usize,
    losses: usize,
    /// As [`Contest::points`].
    points: f64,
    interval: [f64; 2],
    mean_return: f64,
    /// The mean return in each seat.
    seats: BTreeMap<String, f64>,
}

impl fmt::Display for MatchResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs: [first, second], games, wins, draws, losses, points, interval, .. } = self;
        writeln!(
            f,
            "{first} against {second}: {wins} won, {draws} drawn and {losses} lost of {games} games"
        )?;
        let [low, high] = interval;
        let [elo, elo_low, elo_high] = [*points, *low, *high].map(Contest::elo);
        write!(
            f,
            "  share of the points {points:.3} (95% interval {low:.3} to {high:.3}), Elo {elo:+.0} ({elo_low:+.0} to {elo_high:+.0})"
        )?;
        self.seats
            .iter()
            .try_for_each(|(seat, mean)| write!(f, "\n  as {seat}: mean return {mean:.2}"))
    }
}

/// Wilson's 95% interval of a `share` of `games`. Draws vary less than wins and losses, so with draws
/// the interval is a little too wide.
fn wilson_interval(share: f64, games: usize) -> [f64; 2] {
    let pull = 1.96 * 1.96 / games as f64;
    let radius = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt();
    [-radius, radius].map(|offset| ((share + pull / 2.0 + offset) / (1.0 + pull)).clamp(0.0, 1.0))
}

impl Run {
    /// As `keyfold match`. The games are in this run's environment, and their number is rounded up
    /// so that this run takes each seat equally often.
    #[doc(hidden)]
    pub fn play_against(
        &self,
        other: &Self,
        games: usize,
        options: &PlayOptions,
        watcher: &mut dyn Watcher,
    ) -> Result<MatchResult, RunError> {
        let refusal = |run: &Self, problem: String| ConfigError {
            place: run.path.display().to_string(),
            problem,
        };
        let of_one_agent =
            |run| refusal(run, "it has a single agent, and a match needs runs with several".into());
        let can_change = [&PLAYED[..], &["eval.max_steps", "eval.num_envs"]].concat();
        // A policy without a distribution acts greedily, and is not refused.
        let greedy = PlayOptions { is_sampled: Some(false), ..options.clone() };
        let (config, env_key, Players::Team { team, key, .. }) =
            self.prepare(&greedy, &can_change, watcher)?
        else {
            return Err(of_one_agent(self).into());
        };
        let Some(mut rivals) = other.team(options.policy)? else {
            return Err(other
                .policy(options.policy)
                .map_or_else(|error| error, |_| of_one_agent(other).into()));
        };
        other.caveat().inspect(|caveat| {
            watcher.note(&format!("its opponent is {}; {caveat}", other.path.display()))
        });
        rivals.policies = device_put(&rivals.policies, options.device);

        let mut plan = config.evaluation_plan();
        let seats = team.groups.iter().map(|group| group.agents.len()).sum();
        plan.episodes = games.next_multiple_of(seats);
        plan.longest_seen = self.longest_episode();
        let mut envs =
            plan.open(&config.evaluation_factory(), env_key).map_err(TrainError::from)?;
        let mut first = team.player(&envs).expect("`prepare` has checked the agents");
        let mut second =
            rivals.player(&envs).map_err(|problem| refusal(other, problem.to_string()))?;
        let is_sampled = options.is_sampled.unwrap_or(true);
        if is_sampled {
            let [first_key, second_key] = key.split();
            (first, second) = (first.sampling(first_key), second.sampling(second_key));
        }
        let played = Contest::new(first, second).play(plan, &mut envs, patiently(watcher));
        let played = played.map_err(TrainError::from)?.ok_or(RunError::Stopped(0))?;

        let mut endings =
            Vec::from_iter(played.episodes.iter().map(|it| (it.length, it.total_reward.to_bits())));
        endings.sort_unstable();
        endings.dedup();
        let is_random = is_sampled
            && team.policies.iter().chain(&rivals.policies).any(|it| it.actor.is_stochastic());
        if !is_random && endings.len() <= seats && plan.episodes > seats {
            watcher.note("both sides act greedily and seem to repeat their games, so the interval is too narrow");
        }
        let [wins, draws, losses] = ["win_rate", "draw_rate", "loss_rate"]
            .map(|name| (played.metrics[name] * plan.episodes as f64).round() as usize);
        let of_seat = |(name, &mean): (&String, &f64)| {
            Some((name.strip_prefix("mean_reward/")?.to_owned(), mean))
        };
        let points = Contest::points(&played);
        Ok(MatchResult {
            runs: [self, other].map(|run| run.path.display().to_string()),
            games: plan.episodes,
            wins,
            draws,
            losses,
            points,
            interval: wilson_interval(points, plan.episodes),
            mean_return: played.mean_return(),
            seats: played.metrics.iter().filter_map(of_seat).collect(),
        })
    }
}
