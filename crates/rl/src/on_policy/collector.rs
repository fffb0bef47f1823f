use keyfold_array::Bindable;
use keyfold_array::prelude::*;
use keyfold_envs::{Observations, VecEnv, VecEnvError};

use crate::distributions::{Distribution, epsilon_greedy};
use crate::nn::{Encoder, Memory};
use crate::{Metrics, Networks, Output, Policy, Rollout, Schedule, SettingError, collect};

/// What an actor noted as it acted.
#[derive(Clone, Debug, Tree)]
pub(super) struct Notes {
    /// Continuous choices before they were clipped. Discrete ones are the actions themselves.
    pub unclipped: Option<Array>,
    /// If it is stochastic.
    pub policy: Option<Distribution>,
    /// If its outputs are scores.
    pub best_scores: Option<Array>,
    /// Whether its episode had just begun, if it is recurrent.
    pub starts: Option<Array>,
}

/// What stays the same throughout a rollout.
#[derive(Tree)]
struct Behaviour {
    encoder: Encoder,
    networks: Networks,
    epsilon: Option<Array>,
}

/// All else that one step of the environments is decided from.
#[derive(Tree)]
struct Request {
    observations: Observations,
    memory: Option<Memory>,
    /// The weights of state-dependent noise.
    sde: Option<Array>,
    key: Key,
}

#[derive(Tree)]
struct Decision {
    actions: Array,
    notes: Notes,
    next_state: Option<Array>,
}

fn decide(
    Behaviour { encoder, networks, epsilon }: Behaviour,
    Request { observations, memory, sde, key }: Request,
) -> Decision {
    let starts = memory.as_ref().map(|memory| memory.starts.clone());
    let pass = networks.act(encoder.apply(observations).with_memory(memory));
    let choices = match epsilon {
        Some(epsilon) => epsilon_greedy(key, &pass.scores(), &epsilon),
        None => pass.sample(key, sde.as_ref()),
    };
    let actor = &networks.actor;
    let notes = Notes {
        unclipped: actor.output.is_clipped().then(|| choices.clone()),
        policy: actor.is_stochastic().then(|| pass.distribution()),
        best_scores: (actor.output == Output::Scores).then(|| pass.scores().max_axis(-1)),
        starts,
    };
    Decision { actions: actor.to_actions(&choices), notes, next_state: pass.next_state() }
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
    decide: Bindable<Behaviour, Request, Decision>,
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
        Self { steps, epsilon: None, sde_hold, decide: Bindable::new(decide) }
    }

    /// It takes the actions with the best scores, or with the chance `epsilon` any.
    pub fn epsilon_greedy(steps: usize, epsilon: Schedule) -> Result<Self, SettingError> {
        epsilon.check("epsilon", 0.0..=1.0)?;
        Ok(Self { epsilon: Some(epsilon), ..Self::sampling(steps, 0) })
    }

    pub(super) fn steps(&self) -> usize {
        self.steps
    }

    /// A rollout of `policy`, which takes its `state` along if it is recurrent.
    pub(super) fn collect(
        &self,
        envs: &mut VecEnv,
        policy: &Policy,
        state: &mut Option<Array>,
        key: &mut Key,
        progress: f64,
    ) -> Result<Rollout<Notes>, VecEnvError> {
        let mut decide = self.decide.bind(Behaviour {
            encoder: policy.encoder.clone(),
            networks: policy.acting_networks(),
            epsilon: self.epsilon.map(|epsilon| Array::from(epsilon.at(progress))),
        });
        let num_envs = envs.num_envs();
        let (mut step, mut sde) = (0u64, None);
        collect(envs, self.steps, |observations, starts| {
            if policy.actor.has_sde() && step.is_multiple_of(self.sde_hold) {
                sde = policy.actor.draw_sde(key.fresh(), num_envs);
            }
            step += 1;
            let Decision { actions, notes, next_state } = decide(Request {
                observations: observations.clone(),
                memory: state.take().map(|state| Memory::new(state, starts.clone())),
                sde: sde.clone(),
                key: key.fresh(),
            });
            *state = next_state;
            (actions, notes)
        })
    }

    /// `metrics`, with how it explored when the share `progress` of the run was done.
    pub(super) fn report(&self, progress: f64, metrics: Metrics) -> Metrics {
        match self.epsilon {
            Some(epsilon) => metrics.with("rollout/exploration_rate", epsilon.at(progress)),
            None => metrics,
        }
    }
}
