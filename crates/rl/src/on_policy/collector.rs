use keyfold_array::prelude::*;
use keyfold_array::tree::Stack;
use keyfold_array::{Stepwise, StepwiseLoop, default_device, eval_shape, is_jit_enabled};
use keyfold_envs::arrays::Scores;
use keyfold_envs::{Observations, VecEnv, VecEnvError};

use super::frames::{Frames, Numbering};
use crate::collect::{Environments, TracedEnvs, collect_step, scan_steps};
use crate::distributions::{Distribution, epsilon_greedy};
use crate::nn::{Encoder, Memory};
use crate::phases::Phase;
use crate::task::stacked_frames;
use crate::{Actor, Metrics, Networks, Output, Policy, Rollout, Schedule, SettingError};

/// What an actor gave at a step, besides its action.
#[derive(Clone, Debug, Tree)]
pub(crate) struct ActorOutputs {
    /// Continuous choices before they were clipped. Discrete choices are the actions themselves.
    pub unclipped: Option<Array>,
    /// The distribution of the choices, if the actor is stochastic.
    pub policy: Option<Distribution>,
    /// The values, if they cost little more than acting: the actor's best scores, or the outputs of
    /// a critic that is only a head or that follows the actor's recurrent layers.
    pub values: Option<Array>,
    /// The recurrent state after the step, if the values come from it. The learner then needs no
    /// pass over the sequences to find the values.
    pub value_states: Option<Array>,
    /// Whether each episode had just begun, if the actor is recurrent.
    pub starts: Option<Array>,
}

/// A rollout, with what its learner needs to know of how it was collected.
pub(crate) struct Collected {
    pub rollout: Rollout<ActorOutputs>,
    /// The images that the rollout's observations refer to, if they are stacks of frames.
    pub(super) frames: Frames,
    /// The encoder through which the actor saw the observations.
    pub encoder: Encoder,
    /// A recurrent actor's state after the last step.
    pub actor_state: Option<Array>,
}

impl Collected {
    /// A rollout without frame indices, whose collector keeps any recurrent state itself.
    pub fn of(rollout: Rollout<ActorOutputs>, encoder: Encoder) -> Self {
        Self { rollout, frames: Frames::default(), encoder, actor_state: None }
    }
}

/// The policy that acts throughout a rollout.
#[derive(Clone, Tree)]
struct ActingPolicy {
    encoder: Encoder,
    networks: Networks,
    epsilon: Option<Array>,
}

impl ActingPolicy {
    fn of(policy: &Policy, epsilon: Option<Array>) -> Self {
        let Policy { encoder, shared, actor, critic, .. } = policy.clone();
        Self { encoder, networks: Networks::new(shared, actor, critic.networks), epsilon }
    }
}

/// What the acting policy is given at each step, besides a key.
#[derive(Tree)]
struct StepInput {
    observations: Observations,
    memory: Option<Memory>,
    /// The weights of state-dependent noise.
    sde: Option<Array>,
}

#[derive(Tree)]
struct Decision {
    actions: Array,
    next_state: Option<Array>,
}

/// A policy as it acts through one rollout on the host. It keeps the outputs of all steps, and gives
/// them when it finishes.
pub(crate) struct Acting<'a> {
    decisions: StepwiseLoop<'a, ActingPolicy, Key, StepInput, Decision, ActorOutputs>,
    actor: Actor,
    columns: usize,
    /// For each step, a key if it draws new weights for state-dependent noise.
    sde_keys: std::vec::IntoIter<Option<Key>>,
    sde: Option<Array>,
}

impl Acting<'_> {
    /// The next step's actions, and a recurrent actor's next state.
    pub fn take(
        &mut self,
        observations: Observations,
        memory: Option<Memory>,
    ) -> (Array, Option<Array>) {
        if let Some(key) = self.sde_keys.next().flatten() {
            self.sde = self.actor.draw_sde(key, self.columns);
        }
        let decision =
            self.decisions.take(StepInput { observations, memory, sde: self.sde.clone() });
        (decision.actions, decision.next_state)
    }

    /// The `[T, N, ...]` outputs of all steps.
    pub fn finish(self) -> ActorOutputs {
        self.decisions.finish()
    }
}

/// Takes a step in each environment as `decide` says, and advances a recurrent `actor_state`.
fn take_step<X: Tree>(
    envs: &mut impl Environments,
    actor_state: &mut Option<Array>,
    decide: impl FnOnce(Observations, Option<Memory>) -> ((Array, Option<Array>), X),
) -> Result<Rollout<X>, VecEnvError> {
    collect_step(envs, |observations, starts| {
        let memory = actor_state.take().map(|state| Memory::new(state, starts.clone()));
        let ((actions, next_state), outputs) = decide(observations.clone(), memory);
        *actor_state = next_state;
        (actions, outputs)
    })
}

fn decide(
    ActingPolicy { encoder, networks, epsilon }: ActingPolicy,
    key: Key,
    StepInput { observations, memory, sde }: StepInput,
) -> (Decision, ActorOutputs) {
    let starts = memory.as_ref().map(|memory| memory.starts.clone());
    let shared = networks.shared.forward(encoder.apply(observations).with_memory(memory));
    let pass = networks.actor.forward(&shared);
    let choices = match epsilon {
        Some(epsilon) => epsilon_greedy(key, &pass.scores(), &epsilon),
        None => pass.sample(key, sde.as_ref()),
    };
    let actor = &networks.actor;
    let next_state = pass.next_state();
    let values = match networks.critics.first() {
        None => (actor.output == Output::Scores).then(|| pass.scores().max_axis(-1)),
        Some(critic) => {
            let is_cheap = match next_state {
                Some(_) => critic.torso.state_len() + actor.network.torso.state_len() == 0,
                None => critic.torso.is_empty(),
            };
            is_cheap.then(|| critic.value(&shared))
        }
    };
    let outputs = ActorOutputs {
        unclipped: actor.output.is_clipped().then(|| choices.clone()),
        policy: actor.is_stochastic().then(|| pass.distribution()),
        value_states: next_state.clone().filter(|_| values.is_some()),
        values,
        starts,
    };
    (Decision { actions: actor.to_actions(&choices), next_state }, outputs)
}

/// With more bytes of observations in a step than this, arrays cost nothing beside the network.
const MOST_BYTES: usize = 4096;

/// Whether a step is compiled for the CPU, and its observations are one small array.
fn suits_bytes(envs: &VecEnv) -> bool {
    let is_small = |all: &Array| all.size() * all.dtype().size() <= MOST_BYTES;
    is_jit_enabled()
        && default_device().is_cpu()
        && envs.observations().get("").is_some_and(is_small)
}

/// The steps of [`take_step`] for a policy that needs only its observations, with no arrays between
/// the policy and the environments.
fn collect_in_bytes(
    envs: &mut VecEnv,
    mut decisions: StepwiseLoop<ActingPolicy, Key, StepInput, Decision, ActorOutputs>,
    steps: usize,
) -> Result<Rollout<ActorOutputs>, VecEnvError> {
    let observations = envs.observations().clone();
    let leaves = 1 + usize::from(observations.mask.is_some());
    let first =
        Phase::Acting.run(|| decisions.take(StepInput { observations, memory: None, sde: None }));
    let mut record = envs.record();
    Phase::Environment.run(|| record.step(first.actions.as_bytes()))?;
    for _ in 1..steps {
        let actions = Phase::Acting.run(|| decisions.take_bytes(&record.current()[..leaves]));
        Phase::Environment.run(|| record.step(actions))?;
    }
    let (observations, actions, results) = record.finish();
    Ok(Rollout::new(observations, actions, decisions.finish(), results))
}

/// Collects one rollout at a time, and carries a recurrent network's state from step to step.
///
/// ```
/// # use keyfold_rl::{Schedule, on_policy::Collector};
/// assert!(Collector::epsilon_greedy(32, Schedule::linear(1.0, 0.05)).is_ok());
/// ```
pub struct Collector {
    steps: usize,
    epsilon: Option<Schedule>,
    sde_hold: u64,
    decide: Stepwise<ActingPolicy, Key, StepInput, Decision, ActorOutputs>,
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Collector").field("steps", &self.steps).finish_non_exhaustive()
    }
}

impl Collector {
    /// Samples `steps` actions from the actor in each environment. Any state-dependent noise is
    /// held for `sde_hold` steps, or with 0 for the rollout.
    pub fn sampling(steps: usize, sde_hold: u64) -> Self {
        Self { steps, epsilon: None, sde_hold, decide: Stepwise::new(decide) }
    }

    /// Takes the action with the best score, or with the probability `epsilon` a random action.
    pub fn epsilon_greedy(steps: usize, epsilon: Schedule) -> Result<Self, SettingError> {
        epsilon.check("epsilon", 0.0..=1.0)?;
        Ok(Self { epsilon: Some(epsilon), ..Self::sampling(steps, 0) })
    }

    pub(super) fn steps(&self) -> usize {
        self.steps
    }

    /// Has `policy` begin to act for `columns` agents, when the share `progress` of the run is done.
    pub(crate) fn start(
        &self,
        policy: Policy,
        columns: usize,
        key: &mut Key,
        progress: f64,
    ) -> Acting<'_> {
        let epsilon = self.epsilon.map(|epsilon| epsilon.at(progress).into());
        let keys_of = |step: u64| {
            let renews_sde = policy.actor.has_sde() && step.is_multiple_of(self.sde_hold);
            (renews_sde.then(|| key.fresh()), key.fresh())
        };
        let (sde_keys, keys): (Vec<_>, Vec<_>) = (0..self.steps as u64).map(keys_of).unzip();
        let decisions = self.decide.start(ActingPolicy::of(&policy, epsilon), keys);
        Acting {
            decisions,
            actor: policy.actor,
            columns,
            sde_keys: sde_keys.into_iter(),
            sde: None,
        }
    }

    /// Zeros in the shapes of the actions and the outputs of one step for `columns` agents.
    pub(crate) fn blank_decision(
        &self,
        policy: &Policy,
        observations: &Observations,
        columns: usize,
    ) -> (Array, ActorOutputs) {
        let memory = policy
            .first_state(&[columns])
            .map(|state| Memory::new(state, Array::full([columns], false)));
        let input = StepInput {
            observations: observations.clone(),
            memory,
            sde: policy.actor.draw_sde(Key::new(0), columns),
        };
        let acting = ActingPolicy::of(policy, self.epsilon.map(|_| 0.0.into()));
        let (decision, outputs) =
            eval_shape(|(acting, input)| decide(acting, Key::new(0), input))((acting, input));
        (decision.actions, outputs)
    }

    /// Collects a rollout of `policy` on the host. The rollout stores frame indices in place of
    /// stacked images, so `observe_frame_stacks` is shown those images as they come.
    pub(super) fn collect(
        &self,
        envs: &mut VecEnv,
        policy: Policy,
        mut actor_state: Option<Array>,
        key: &mut Key,
        progress: f64,
        mut observe_frame_stacks: impl FnMut(&Observations),
    ) -> Result<Collected, VecEnvError> {
        let mut acting = self.start(policy.clone(), envs.num_envs(), key, progress);
        let has_frame_stacks = stacked_frames(envs) > 1;
        if actor_state.is_none()
            && !policy.actor.has_sde()
            && !has_frame_stacks
            && suits_bytes(envs)
        {
            let rollout = collect_in_bytes(envs, acting.decisions, self.steps)?;
            return Ok(Collected::of(rollout, policy.encoder));
        }
        let mut numbering = Numbering::new(envs);
        let first_state = actor_state.clone();
        let mut steps = Stack::new(self.steps);
        for _ in 0..self.steps {
            if has_frame_stacks {
                observe_frame_stacks(envs.observations());
            }
            let mut step = take_step(envs, &mut actor_state, |observations, memory| {
                (acting.take(observations, memory), ())
            })?;
            numbering.number(&mut step.observations);
            numbering.number(&mut step.results.next_observations);
            steps.push(step);
        }
        let Rollout { observations, actions, results, .. } = steps.finish();
        let mut rollout = Rollout::new(observations, actions, acting.finish(), results);
        rollout.actor_state = first_state;
        let frames = numbering.finish(self.steps);
        Ok(Collected { rollout, frames, encoder: policy.encoder, actor_state })
    }

    /// As [`Self::collect`], in a `scan`. It also gives the `[T, N]` scores of its steps.
    pub(super) fn scan(
        &self,
        envs: &mut TracedEnvs,
        policy: Policy,
        actor_state: Option<Array>,
        key: &mut Key,
        progress: &Array,
    ) -> (Collected, Scores) {
        let acting = ActingPolicy::of(&policy, self.epsilon.map(|epsilon| epsilon.trace(progress)));
        let hold =
            if self.sde_hold == 0 { self.steps } else { self.steps.min(self.sde_hold as usize) };
        let draw_sde = |key| policy.actor.draw_sde(key, envs.states.scores.lengths.size());
        let all_sde = vmap(draw_sde)(key.fresh().split_batch(self.steps.div_ceil(hold)));
        let sde_indices =
            Array::from(Vec::from_iter((0..self.steps).map(|step| (step / hold) as i32)));
        let [action_keys, env_keys] = vmap(Key::split)(key.fresh().split_batch(self.steps));
        let step = |envs: &mut TracedEnvs, actor_state: &mut _, (key, sde_index): (Key, Array)| {
            let sde = all_sde.as_ref().map(|all| all.get(&sde_index));
            take_step(envs, actor_state, |observations, memory| {
                let (decision, outputs) =
                    decide(acting.clone(), key, StepInput { observations, memory, sde });
                ((decision.actions, decision.next_state), outputs)
            })
        };
        let first_state = actor_state.clone();
        let (actor_state, mut rollout, scores) =
            scan_steps(envs, actor_state, (env_keys, (action_keys, sde_indices)), step);
        rollout.actor_state = first_state;
        let frames = Frames::default();
        (Collected { rollout, frames, encoder: policy.encoder, actor_state }, scores)
    }

    /// Adds the exploration rate to `metrics`, for when the share `progress` of the run was done.
    pub(crate) fn add_metrics(&self, progress: f64, metrics: Metrics) -> Metrics {
        match self.epsilon {
            Some(epsilon) => metrics.with("rollout/exploration_rate", epsilon.at(progress)),
            None => metrics,
        }
    }
}
