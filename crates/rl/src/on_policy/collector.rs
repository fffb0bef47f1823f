use keyfold_array::prelude::*;
use keyfold_array::{Stepwise, scan_in_bulk};
use keyfold_envs::arrays::{EnvStates, Scores};
use keyfold_envs::{ArrayEnvs, Observations, VecEnv, VecEnvError};

use super::frames::{Frames, Numbering};
use crate::distributions::{Distribution, epsilon_greedy};
use crate::nn::{Encoder, Memory};
use crate::rollout::collect_as;
use crate::task::stacked_frames;
use crate::{Metrics, Networks, Output, Policy, Rollout, Schedule, SettingError};

/// What an actor noted as it acted.
#[derive(Clone, Debug, Tree)]
pub(super) struct Notes {
    /// Continuous choices before they were clipped. Discrete ones are the actions themselves.
    pub unclipped: Option<Array>,
    /// If it is stochastic.
    pub policy: Option<Distribution>,
    /// If they cost little more: its best scores, or those of a critic that is only a head.
    pub values: Option<Array>,
    /// Whether its episode had just begun, if it is recurrent.
    pub starts: Option<Array>,
}

/// What stays the same throughout a rollout.
#[derive(Clone, Tree)]
struct Behaviour {
    encoder: Encoder,
    networks: Networks,
    epsilon: Option<Array>,
}

impl Behaviour {
    fn of(policy: &Policy, epsilon: Option<Array>) -> Self {
        let Policy { encoder, shared, actor, critic, .. } = policy.clone();
        Self { encoder, networks: Networks::new(shared, actor, critic.networks), epsilon }
    }
}

/// All else that one step of the environments is decided from.
#[derive(Tree)]
struct Request {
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

fn decide(
    Behaviour { encoder, networks, epsilon }: Behaviour,
    key: Key,
    Request { observations, memory, sde }: Request,
) -> (Decision, Notes) {
    let starts = memory.as_ref().map(|memory| memory.starts.clone());
    let shared = networks.shared.forward(encoder.apply(observations).with_memory(memory));
    let pass = networks.actor.forward(&shared);
    let choices = match epsilon {
        Some(epsilon) => epsilon_greedy(key, &pass.scores(), &epsilon),
        None => pass.sample(key, sde.as_ref()),
    };
    let actor = &networks.actor;
    let notes = Notes {
        unclipped: actor.output.is_clipped().then(|| choices.clone()),
        policy: actor.is_stochastic().then(|| pass.distribution()),
        values: match networks.critics.first() {
            None => (actor.output == Output::Scores).then(|| pass.scores().max_axis(-1)),
            Some(critic) => {
                (critic.torso.is_empty() && starts.is_none()).then(|| critic.value(&shared))
            }
        },
        starts,
    };
    (Decision { actions: actor.to_actions(&choices), next_state: pass.next_state() }, notes)
}

/// Acts for a rollout at a time, with a recurrent network's memory.
///
/// ```
/// # use keyfold_rl::{Schedule, on_policy::Collector};
/// assert!(Collector::epsilon_greedy(32, Schedule::linear(1.0, 0.05)).is_ok());
/// ```
pub struct Collector {
    steps: usize,
    epsilon: Option<Schedule>,
    sde_hold: u64,
    decide: Stepwise<Behaviour, Key, Request, Decision, Notes>,
}

impl std::fmt::Debug for Collector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Collector").field("steps", &self.steps).finish_non_exhaustive()
    }
}

impl Collector {
    /// It draws `steps` actions from the actor in each environment. Any state-dependent noise is
    /// held for `sde_hold` of them, or with 0 for all.
    pub fn sampling(steps: usize, sde_hold: u64) -> Self {
        Self { steps, epsilon: None, sde_hold, decide: Stepwise::new(decide) }
    }

    /// It takes the actions with the best scores, or with the chance `epsilon` any.
    pub fn epsilon_greedy(steps: usize, epsilon: Schedule) -> Result<Self, SettingError> {
        epsilon.check("epsilon", 0.0..=1.0)?;
        Ok(Self { epsilon: Some(epsilon), ..Self::sampling(steps, 0) })
    }

    pub(super) fn steps(&self) -> usize {
        self.steps
    }

    /// A rollout of `policy`, which takes its `state` along if it is recurrent, and the frames
    /// that its observations number. Stacked images are shown to `see_stacks` as they come.
    pub(super) fn collect(
        &self,
        envs: &mut VecEnv,
        policy: &Policy,
        state: &mut Option<Array>,
        key: &mut Key,
        progress: f64,
        mut see_stacks: impl FnMut(&Observations),
    ) -> Result<(Rollout<Notes>, Frames), VecEnvError> {
        let behaviour =
            Behaviour::of(policy, self.epsilon.map(|epsilon| epsilon.at(progress).into()));
        let keys_of = |step: u64| {
            let renews_sde = policy.actor.has_sde() && step.is_multiple_of(self.sde_hold);
            (renews_sde.then(|| key.fresh()), key.fresh())
        };
        let (sde_keys, keys): (Vec<_>, Vec<_>) = (0..self.steps as u64).map(keys_of).unzip();
        let mut turns = self.decide.start(behaviour, keys);
        let (num_envs, mut sde_keys, mut sde) = (envs.num_envs(), sde_keys.into_iter(), None);
        let has_stacks = stacked_frames(envs) > 1;
        let act = |observations: &Observations, starts: &Array| {
            if has_stacks {
                see_stacks(observations);
            }
            if let Some(Some(key)) = sde_keys.next() {
                sde = policy.actor.draw_sde(key, num_envs);
            }
            let Decision { actions, next_state } = turns.take(Request {
                observations: observations.clone(),
                memory: state.take().map(|state| Memory::new(state, starts.clone())),
                sde: sde.clone(),
            });
            *state = next_state;
            (actions, ())
        };
        let mut numbering = Numbering::new(envs);
        let Rollout { observations, actions, results, .. } =
            collect_as(envs, self.steps, act, |observations| numbering.number(observations))?;
        let rollout = Rollout { observations, actions, extras: turns.finish(), results };
        Ok((rollout, numbering.finish(self.steps)))
    }

    /// The same as a `scan` that takes `states` along, with the `[T, N]` scores of its steps.
    pub(super) fn scan(
        &self,
        (envs, states): (&ArrayEnvs, &mut EnvStates),
        policy: &Policy,
        state: &mut Option<Array>,
        key: &mut Key,
        progress: &Array,
    ) -> (Rollout<Notes>, Scores) {
        let behaviour = Behaviour::of(policy, self.epsilon.map(|epsilon| epsilon.trace(progress)));
        let hold =
            if self.sde_hold == 0 { self.steps } else { self.steps.min(self.sde_hold as usize) };
        let draw_sde = |key| policy.actor.draw_sde(key, states.scores.lengths.size());
        let held = vmap(draw_sde)(key.fresh().split_batch(self.steps.div_ceil(hold)));
        let turn = |(states, state): (EnvStates, Option<Array>), (key, noise): (Key, Array)| {
            let ([for_acting, for_envs], observations) = (key.split(), envs.observe(&states));
            let request = Request {
                observations: observations.clone(),
                memory: state.map(|state| Memory::new(state, states.starts())),
                sde: held.as_ref().map(|held| held.get(&noise)),
            };
            let (Decision { actions, next_state }, extras) =
                decide(behaviour.clone(), for_acting, request);
            let (states, results, scores) = envs.step(states, &actions, for_envs);
            ((states, next_state), (Rollout { observations, actions, extras, results }, scores))
        };
        let noises = Array::from(Vec::from_iter((0..self.steps).map(|step| (step / hold) as i32)));
        let rows = (key.fresh().split_batch(self.steps), noises);
        let collected;
        ((*states, *state), collected) = scan_in_bulk((states.clone(), state.take()), rows, turn);
        collected
    }

    /// `metrics`, with how it explored when the share `progress` of the run was done.
    pub(super) fn report(&self, progress: f64, metrics: Metrics) -> Metrics {
        match self.epsilon {
            Some(epsilon) => metrics.with("rollout/exploration_rate", epsilon.at(progress)),
            None => metrics,
        }
    }
}
