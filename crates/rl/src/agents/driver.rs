//! An iteration of several agents: all policies act together, and then each one learns.

use std::sync::Arc;

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_array::tree::Stack;
use keyfold_envs::{AgentGroup, Agents, Observations, Status, VecEnv, VecEnvError, VecStep};

use super::member::{Member, Teammate};
use super::player::AgentMemory;
use super::scores::Scores;
use super::self_play::{Opponent, Pool, Seating};
use super::transitions::{AgentSteps, Moves, OpenTransitions, transitions};
use super::{CriticView, PolicyGroup, SelfPlayConfig, Team, TeamPlayer};
use crate::collect::collect_step;
use crate::nn::Shared;
use crate::on_policy::{Acting, ActorOutputs, Collected};
use crate::phases::Phase;
use crate::{
    Aborted, Algorithm, AlgorithmConfig, Compiled, Fault, Metrics, Policy, Rollout, Saved,
    SettingError, Setup, Snapshot, Stepped, Task, TrainError, Unused,
};

/// An on-policy algorithm's settings, for an environment with several agents. The [`Setup`] says
/// which agents share a policy, and whether they learn by self-play.
///
/// ```
/// # use keyfold_rl::{*, agents::*, array::Key, envs::*};
/// let factory = EnvFactory::of_agents(|| Ok(games::Spread::default())).time_limit(25);
/// let mut setup = Setup::new(1024, 4);
/// setup.agents.policies = Policies::Separate;
/// let mut trainer = Trainer::new(&factory, &setup, 0, &MultiAgentConfig(PpoConfig::default()))?;
/// trainer.step()?;
/// let team = trainer.team().unwrap();
/// assert!(team.policy("agent_2").is_some());
///
/// let mut envs = VecEnv::new(&factory, 2, Key::new(0))?;
/// let mut player = team.player(&envs)?;
/// envs.step(&player.act(envs.observations(), envs.starts()))?;
/// # Ok::<(), Fault>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MultiAgentConfig<C>(pub C);

impl<C: AlgorithmConfig> AlgorithmConfig for MultiAgentConfig<C> {
    type Algorithm = MultiAgent;

    fn build(&self, task: &Task) -> Result<MultiAgent, SettingError> {
        MultiAgent::new(&self.0, std::any::type_name::<C>(), task)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        MultiAgent::unused(&self.0, task)
    }

    fn takes_several_agents(&self) -> bool {
        true
    }
}

/// The agents of one policy, and what they learn with.
struct Group {
    named: PolicyGroup,
    agents: AgentGroup,
    task: Task,
}

impl Group {
    fn all_of(task: &Task) -> Result<Vec<Self>, SettingError> {
        let agents = task.agents.as_ref().ok_or_else(|| {
            SettingError::new("env", "has one agent, but this algorithm is for several")
        })?;
        let config = &task.setup.agents;
        let group = |named: PolicyGroup| {
            let own = AgentGroup::new(
                agents,
                named.members(agents).expect("it was made from these agents"),
            );
            let agents = if config.critic == CriticView::Central { own.with_state() } else { own };
            Ok(Self { named, task: task.of_group(&agents)?, agents })
        };
        config.policies.groups(agents)?.into_iter().map(group).collect()
    }
}

/// The driver of a run with several agents. [`MultiAgentConfig`] has an example.
pub struct MultiAgent {
    agents: Arc<Agents>,
    groups: Vec<Group>,
    /// Each group's algorithm.
    teammates: Vec<Teammate>,
    setup: Setup,
    self_play: Option<(SelfPlayConfig, Seating)>,
    /// The environment steps of an iteration.
    iteration_steps: u64,
    planned_steps: u64,
    transitions: Compiled<(OpenTransitions, AgentSteps), (OpenTransitions, Rollout<ActorOutputs>)>,
}

impl std::fmt::Debug for MultiAgent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MultiAgent").field("agents", &self.agents).finish_non_exhaustive()
    }
}

/// Everything that changes while several agents train.
pub struct State {
    /// Each group's learner, under the group's name.
    members: Vec<(String, Box<dyn Member>)>,
    play: Play,
    scores: Scores,
}

/// The part of the state that belongs to the current episodes, and not to a learner.
#[derive(Tree)]
struct Play {
    /// These two have an entry for each group.
    open: Vec<OpenTransitions>,
    memories: Vec<Option<AgentMemory>>,
    pool: Option<Pool>,
    key: Key,
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}

impl State {
    fn policies(&self) -> Vec<Policy> {
        self.members.iter().map(|(_, member)| member.policy()).collect()
    }
}

impl Saved for State {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        for (group, member) in &self.members {
            member.save_in(snapshot, &format!("{name}.policies.{group}"));
        }
        self.play.save_in(snapshot, &format!("{name}.play"));
        snapshot.put_data(&format!("{name}.scores"), &self.scores);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        for (group, member) in &mut self.members {
            member.restore_from(snapshot, &format!("{name}.policies.{group}"))?;
        }
        self.scores = snapshot.data(&format!("{name}.scores"))?;
        self.play.restore_from(snapshot, &format!("{name}.play"))
    }

    fn parameters(&self) -> Vec<Array> {
        self.members.iter().flat_map(|(_, member)| member.parameters()).collect()
    }
}

/// One group as it acts through a rollout.
struct ActingGroup<'a> {
    agents: &'a AgentGroup,
    acting: Acting<'a>,
    memory: Option<AgentMemory>,
    /// Each step's actions, and any recurrent state before them.
    steps: Stack<(Array, Option<Array>)>,
}

impl ActingGroup<'_> {
    fn act(&mut self, joint: &Observations, starts: &Array) -> Array {
        let state = self.memory.as_ref().map(|memory| memory.state.clone());
        let actions =
            AgentMemory::advance(&mut self.memory, (self.agents, joint, starts), |memory| {
                self.acting.take(self.agents.observations(joint), memory)
            });
        read_back(&actions);
        self.steps.push((actions.clone(), state));
        actions
    }
}

impl MultiAgent {
    /// Builds the algorithm of `config` for each group of the task's agents. An error calls the
    /// algorithm by `name`.
    pub fn new(
        config: &impl AlgorithmConfig,
        name: &str,
        task: &Task,
    ) -> Result<Self, SettingError> {
        let shares = task.setup.network.shared().is_some_and(|shared| shared != Shared::None);
        if shares && task.setup.agents.critic == CriticView::Central {
            let problem = "is `central`, so the actor and the critic can share no layers; set `network.shared: none`";
            return Err(SettingError::new("agents.critic", problem));
        }
        let groups = Group::all_of(task)?;
        let agents = groups[0].agents.agents().clone();
        let setup = task.setup.clone();
        let algorithms: Vec<_> = groups.iter().map(|group| config.build(&group.task)).collect::<Result<_, _>>().map_err(
            |error| match &error.key[..] {
                "network.critic_only" if setup.agents.critic == CriticView::Central => SettingError::new(
                    "agents.critic",
                    format!("is `central`, but `{name}` has no critic apart from its policy; use `own`, or ppo"),
                ),
                _ => error,
            },
        )?;
        let teammates = algorithms.iter().map(Algorithm::teammate).collect::<Option<_>>().ok_or_else(|| {
            let problem = format!("is `{name}`, which cannot train several agents; use an on-policy algorithm: ppo, a2c, reinforce or pqn");
            SettingError::new("algorithm", problem)
        })?;
        let seated = |config| Ok((config, Seating::new(&config, &agents, setup.num_envs)?));
        Ok(Self {
            self_play: setup.self_play.map(seated).transpose()?,
            iteration_steps: algorithms[0].untrained_steps(),
            planned_steps: algorithms[0].planned_steps(),
            transitions: Box::new(jit(transitions)),
            agents,
            groups,
            teammates,
            setup,
        })
    }

    /// The task of each policy, for a `task` with several agents.
    pub fn tasks(task: &Task) -> Result<Vec<Task>, SettingError> {
        Ok(Group::all_of(task)?.into_iter().map(|group| group.task).collect())
    }

    /// The keys of `config` that have no effect on any group of the task's agents.
    pub fn unused(config: &impl AlgorithmConfig, task: &Task) -> Vec<Unused> {
        let of_groups = Self::tasks(task).into_iter().flatten().map(|task| config.unused(&task));
        let in_both = |mut first: Vec<Unused>, second: Vec<Unused>| {
            first.retain(|unused| second.iter().any(|other| other.key == unused.key));
            first
        };
        of_groups.reduce(in_both).unwrap_or_default()
    }

    fn named_groups(&self) -> Vec<PolicyGroup> {
        self.groups.iter().map(|group| group.named.clone()).collect()
    }

    /// Gives the normalisers and the pool what a run starts with, which `--init-from` may have changed.
    fn prepare(&self, state: &mut State, joint: &Observations) {
        for (Group { agents, .. }, (_, member)) in self.groups.iter().zip(&mut state.members) {
            let acts = agents.have_status(joint, &[Status::Acting]);
            let rows = Vec::from_iter(
                (0..).zip(acts.as_slice::<bool>()).filter(|(_, acts)| **acts).map(|(row, _)| row),
            );
            if !rows.is_empty() {
                let rows = Array::from_slice::<i32>(&rows, [rows.len()]);
                member
                    .normalizer()
                    .prime(&tree::map(&agents.observations(joint), |leaf| leaf.get(&rows)));
            }
        }
        let policies = state.policies();
        if let Some(pool) = &mut state.play.pool {
            pool.restart(policies);
        }
    }

    fn draw_opponent(&self, state: &mut State) -> Option<Opponent> {
        let (_, seating) = self.self_play?;
        let player = TeamPlayer::new(&self.agents, &self.named_groups(), state.policies());
        let player = player.expect("the policies were made for these agents");
        Some(state.play.pool.as_ref()?.draw(&player, seating, state.play.key.fresh()))
    }

    /// Takes a rollout's steps. Gives the joint rollout, and each group's `[T, C, ...]` moves.
    fn collect(
        &self,
        state: &mut State,
        envs: &mut VecEnv,
        progress: f64,
    ) -> Result<(Rollout<()>, Vec<Moves>), VecEnvError> {
        let mut opponent = self.draw_opponent(state);
        let steps = self.iteration_steps as usize / self.setup.num_envs;
        let State { members, play, .. } = state;
        let mut groups = Vec::new();
        for ((group, (_, member)), memory) in self.groups.iter().zip(&*members).zip(&play.memories)
        {
            let acting = member.collector().start(
                member.policy(),
                group.task.columns(),
                &mut play.key,
                progress,
            );
            groups.push(ActingGroup {
                agents: &group.agents,
                acting,
                memory: memory.clone(),
                steps: Stack::new(steps),
            });
        }
        let mut joint_steps = Stack::new(steps);
        for _ in 0..steps {
            joint_steps.push(collect_step(envs, |joint, starts| {
                let actions = self.agents.joint_actions(
                    groups.iter_mut().map(|group| (group.agents, group.act(joint, starts))),
                );
                match &mut opponent {
                    Some(opponent) => (opponent.take_over(&actions, joint, starts), ()),
                    None => (actions, ()),
                }
            })?);
        }
        let rollout = joint_steps.finish();
        if let Some((pool, opponent)) = play.pool.as_mut().zip(opponent) {
            pool.remember(opponent);
        }
        let finish = |(group, memory): (ActingGroup, &mut Option<AgentMemory>)| {
            *memory = group.memory;
            let (actions, state) = group.steps.finish();
            let observations = group.agents.observations(&rollout.observations);
            Moves { observations, actions, outputs: group.acting.finish(), state }
        };
        let moves = groups.into_iter().zip(&mut play.memories).map(finish).collect();
        Ok((rollout, moves))
    }

    /// `bool[C]`: which of a group's agents are played by the current policy, and so learn.
    fn learners(&self, group: &AgentGroup) -> Array {
        let learns =
            |env, agent| self.self_play.is_none_or(|(_, seating)| seating.is_current(env, agent));
        let flags = (0..self.setup.num_envs)
            .flat_map(|env| group.members().iter().map(move |&agent| learns(env, agent)));
        Vec::from_iter(flags).into()
    }

    /// Has each group learn from its transitions in the `joint` rollout.
    fn learn(
        &self,
        state: &mut State,
        joint: &Rollout<()>,
        moves: Vec<Moves>,
        progress: f64,
    ) -> Metrics {
        let mut all_metrics = Metrics::new();
        let members = std::mem::take(&mut state.members);
        for (((group, (name, mut member)), moves), open) in
            self.groups.iter().zip(members).zip(moves).zip(&mut state.play.open)
        {
            let agents = &group.agents;
            let steps = AgentSteps::new(
                agents,
                moves,
                &joint.observations,
                &joint.results,
                &self.learners(agents),
            );
            let rollout;
            (*open, rollout) = Phase::Learning.run(|| (self.transitions)((open.clone(), steps)));
            if rollout.exists.as_ref().is_some_and(|exists| exists.any().item()) {
                let rollout = Rollout {
                    agents: agents.members().len(),
                    take_turns: self.agents.take_turns(),
                    ..rollout
                };
                let collected = Collected::of(rollout, member.normalizer().encoder());
                let metrics;
                (member, metrics) = member.learn(collected, progress);
                all_metrics.merge(if self.groups.len() > 1 {
                    metrics.named_for(&name)
                } else {
                    metrics
                });
            }
            state.members.push((name, member));
        }
        all_metrics
    }

    /// The scores of one episode in `env`: the seat's against the pool, or else each policy's if there are several.
    fn scores_of(&self, env: usize, returns: &[f64]) -> Vec<(&str, f64)> {
        if let Some((_, seating)) = self.self_play {
            return Vec::from_iter(seating.seat(env).map(|seat| ("", returns[seat])));
        }
        let groups = self.groups.iter().filter(|_| self.groups.len() > 1);
        let mean = |members: &[usize]| {
            members.iter().map(|&agent| returns[agent]).sum::<f64>() / members.len() as f64
        };
        groups.map(|group| (&group.named.name[..], mean(group.agents.members()))).collect()
    }

    fn score(&self, state: &mut State, results: &VecStep) -> Metrics {
        state.scores.observe(&self.agents, results, |env, returns| self.scores_of(env, returns));
        state.scores.metrics()
    }
}

impl Algorithm for MultiAgent {
    type State = State;

    fn init(&self, mut key: Key) -> Result<State, TrainError> {
        let members = Vec::from_iter(
            self.groups
                .iter()
                .zip(&self.teammates)
                .map(|(group, teammate)| (group.named.name.clone(), teammate.init(key.fresh()))),
        );
        let mut play = Play { open: Vec::new(), memories: Vec::new(), pool: None, key };
        let mut policies = Vec::new();
        for (Group { task, .. }, (_, member)) in self.groups.iter().zip(&members) {
            let policy = member.policy();
            let for_each_column =
                |leaf: &Array| leaf.broadcast_to([&[task.columns()], leaf.shape()].concat());
            let observations = tree::map(&task.blank_observation(), for_each_column);
            let (actions, outputs) =
                member.collector().blank_decision(&policy, &observations, task.columns());
            let state = policy.first_state(&[task.columns()]);
            play.open.push(OpenTransitions::none(Moves { observations, actions, outputs, state }));
            play.memories.push(AgentMemory::first(&policy, task.columns()));
            policies.push(policy);
        }
        let sizes = self.groups.iter().map(|group| group.agents.members().len());
        play.pool =
            self.self_play.map(|(config, seating)| Pool::new(&config, seating, policies, sizes));
        Ok(State { members, play, scores: Scores::new(&self.agents, self.setup.num_envs) })
    }

    fn step(&self, mut state: State, envs: &mut VecEnv) -> Stepped<State> {
        let before = envs.steps();
        let progress = self.setup.progress(before);
        if before == 0 {
            self.prepare(&mut state, envs.observations());
        }
        let (joint, moves) = match self.collect(&mut state, envs, progress) {
            Ok(collected) => collected,
            Err(error) => return Err(Aborted::keeping(error, state, before)),
        };
        let mut metrics = self.learn(&mut state, &joint, moves, progress);
        metrics.merge(self.score(&mut state, &joint.results));
        if let Some(((config, _), mut pool)) = self.self_play.zip(state.play.pool.take()) {
            pool.add_if_due(&config, [before, envs.steps()], || state.policies());
            state.play.pool = Some(pool);
        }
        Ok((state, metrics))
    }

    fn abandon_episodes(&self, state: &mut State) {
        state.members.iter_mut().for_each(|(_, member)| member.normalizer().abandon_episodes());
        state.play.open.iter_mut().for_each(OpenTransitions::abandon);
        state.scores.abandon_episodes();
    }

    fn untrained_steps(&self) -> u64 {
        self.iteration_steps
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &State) -> Policy {
        state.members[0].1.policy()
    }

    fn team(&self, state: &State) -> Option<Team> {
        let in_full = |policies: &[Policy]| {
            Vec::from_iter(policies.iter().cloned().map(Policy::in_full_precision))
        };
        let pool =
            state.play.pool.iter().flat_map(Pool::members).map(|past| in_full(past)).collect();
        Some(Team {
            pool,
            ..Team::new(self.named_groups(), in_full(&state.policies()), self.self_play.is_some())
        })
    }

    fn adopt(&self, state: &mut State, policy: &Policy) -> Result<(), Fault> {
        match &mut state.members[..] {
            [(_, member)] => member.adopt(policy),
            _ => Err(
                "this run has several policies; name the folder of a run that has the same ones"
                    .into(),
            ),
        }
    }
}
