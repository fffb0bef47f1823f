//! The policies that a run with several agents has learnt.

use keyfold_array::Key;
use keyfold_envs::{VecEnv, VecEnvError};

use super::{Contest, PolicyGroup, TeamPlayer};
use crate::metrics::named_for;
use crate::{Evaluation, EvaluationPlan, Fault, Policy};

/// A policy for each group of an environment's agents. Each takes one agent's own observations.
/// [`MultiAgentConfig`](super::MultiAgentConfig) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Team {
    /// The groups.
    pub groups: Vec<PolicyGroup>,
    /// Each group's policy.
    pub policies: Vec<Policy>,
    /// Whether the agents are rivals that have learnt by self-play.
    pub is_self_play: bool,
    /// The past policies of each group, for each member of the self-play pool.
    pub(super) pool: Vec<Vec<Policy>>,
}

impl Team {
    /// The team in which each of the `policies` acts for one of the `groups`.
    pub fn new(groups: Vec<PolicyGroup>, policies: Vec<Policy>, is_self_play: bool) -> Self {
        assert_eq!(groups.len(), policies.len(), "Team: each group needs one policy");
        Self { groups, policies, is_self_play, pool: Vec::new() }
    }

    /// The policy of the agent or the group of this `name`.
    pub fn policy(&self, name: &str) -> Option<&Policy> {
        PolicyGroup::choose(&self.groups, Some(name)).ok().map(|at| &self.policies[at])
    }

    /// A greedy player for all agents of `envs`, or why the policies do not fit those agents.
    pub fn player(&self, envs: &VecEnv) -> Result<TeamPlayer, Fault> {
        let agents = envs
            .agents()
            .ok_or("its policies are for several agents, but the environment has one")?;
        TeamPlayer::new(agents, &self.groups, self.policies.clone())
    }

    /// Plays the episodes of `plan` in `envs`, unless `continues` returns false at some step. `key`
    /// decides any random actions. Panics if the team does not [fit](Self::player) the agents.
    ///
    /// A team's return is the mean of its agents' returns. After self-play it is the return of one
    /// agent, in each seat in turn, against uniformly random legal moves.
    #[track_caller]
    pub fn evaluate(
        &self,
        plan: EvaluationPlan,
        envs: &mut VecEnv,
        key: Key,
        mut continues: impl FnMut() -> bool,
    ) -> Result<Option<Evaluation>, VecEnvError> {
        let [own_key, opponent_key, pool_key] = key.split();
        let greedy = self.player(envs).expect("Team: it must fit the agents");
        let mut player =
            if plan.is_sampled { greedy.clone().sampling(own_key) } else { greedy.clone() };
        if !self.is_self_play {
            let played =
                plan.play_in(envs, |seen, starts| continues().then(|| player.act(seen, starts)))?;
            return Ok(played.map(|played| self.with_scores_of_policies(played, &greedy)));
        }
        let random = TeamPlayer::random(greedy.agents(), opponent_key);
        let Some(mut played) = Contest::new(player, random).play(plan, envs, &mut continues)?
        else {
            return Ok(None);
        };
        if !self.pool.is_empty() {
            let Some(rating) = self.rating(&greedy, plan, envs, pool_key, continues)? else {
                return Ok(None);
            };
            played.metrics.insert("rating".into(), rating);
        }
        Ok(Some(played))
    }

    fn with_scores_of_policies(&self, mut played: Evaluation, player: &TeamPlayer) -> Evaluation {
        for (group, members) in
            self.groups.iter().zip(player.members()).filter(|_| self.groups.len() > 1)
        {
            let returns =
                played.agent_returns.iter().flat_map(|all| members.iter().map(|&agent| all[agent]));
            let mean = returns.sum::<f64>() / (members.len() * played.episodes.len()) as f64;
            played.metrics.insert(named_for("mean_reward", &group.name), mean);
        }
        played
    }

    /// The Elo rating of `player`, if the pool's is 0. Both sides draw their actions, since greedy
    /// players would repeat one game.
    fn rating(
        &self,
        player: &TeamPlayer,
        plan: EvaluationPlan,
        envs: &mut VecEnv,
        mut key: Key,
        mut continues: impl FnMut() -> bool,
    ) -> Result<Option<f64>, VecEnvError> {
        let episodes =
            plan.episodes.div_ceil(self.pool.len()).next_multiple_of(player.agents().count());
        let mut points = 0.0;
        for past in &self.pool {
            envs.cut_off(0)?;
            let opponent = player.with_policies(past.clone()).sampling(key.fresh());
            let contest = Contest::new(player.clone().sampling(key.fresh()), opponent);
            let Some(played) =
                contest.play(EvaluationPlan { episodes, ..plan }, envs, &mut continues)?
            else {
                return Ok(None);
            };
            points += Contest::points(&played) * episodes as f64;
        }
        // One imagined draw keeps the rating finite when every game is won or lost.
        Ok(Some(Contest::elo((points + 0.5) / (episodes * self.pool.len() + 1) as f64)))
    }
}
