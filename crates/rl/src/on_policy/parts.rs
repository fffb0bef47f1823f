//! What an iteration is made of, whether the host or a `scan` collects.

use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_envs::ArrayEnvs;

use super::batch::Memories;
use super::collector::Notes;
use super::frames::Frames;
use super::{Agent, Collector, Iteration, Learner, State};
use crate::phases::Phase;
use crate::whole::News;
use crate::{Compiled, LearningConfig, Metrics, Networks, Policy, Rollout, Task};

/// What the compiled part of an iteration gives.
#[derive(Tree)]
pub(super) struct Updated<P> {
    pub agent: Agent<P>,
    pub metrics: Metrics,
    /// That of the values after the rollout, if they are recurrent.
    pub critic_state: Option<Array>,
}

pub(super) struct Parts<P> {
    pub collector: Collector,
    pub learner: Rc<dyn Learner<Params = P>>,
    pub config: LearningConfig,
    pub task: Task,
    pub update: Compiled<(Agent<P>, Iteration), Updated<P>>,
}

impl<P: Tree + 'static> Parts<P> {
    pub fn networks(&self, agent: &Agent<P>) -> Networks {
        self.learner.networks(&agent.params, &self.task)
    }

    pub fn policy(&self, state: &State<P>) -> Policy {
        state.normalizer.policy(self.networks(&state.agent))
    }

    /// Learns from what `policy` has collected, which left its memory at `actor_state`.
    pub fn learn(
        &self,
        State { agent, mut normalizer, mut key, memories, envs }: State<P>,
        (policy, actor_state): (Policy, Option<Array>),
        (rollout, frames): (Rollout<Notes>, Frames),
        [progress, learning_rate]: [Array; 2],
    ) -> (State<P>, Metrics) {
        normalizer.observe(&rollout.observations, &rollout.results);
        // The learner gets the actor's own encoder, so that it sees the same features.
        let scaling = normalizer.scaling(policy.encoder.clone());
        // As their only owner, the learner updates the parameters where they lie.
        drop(policy);

        let iteration = Iteration {
            rollout,
            frames,
            scaling,
            memories,
            networks: None,
            progress,
            learning_rate,
            key: key.fresh(),
        };
        let Updated { agent, metrics, critic_state } =
            Phase::Learning.run(|| (self.update)((agent, iteration)));
        let memories = Memories { actor: actor_state, critic: critic_state };
        (State { agent, normalizer, key, memories, envs }, metrics)
    }

    /// A whole iteration, as array code.
    pub fn iterate(&self, mut state: State<P>, envs: &ArrayEnvs) -> (State<P>, News) {
        let (policy, mut actor_state) = (self.policy(&state), state.memories.actor.clone());
        let states = state.envs.as_mut().expect("`init` has reset them");
        let progress = self.task.setup.traced_progress(&states.turns);
        let (rollout, scores) = self.collector.scan(
            (envs, states),
            &policy,
            &mut actor_state,
            &mut state.key,
            &progress,
        );
        let rates = [progress.clone(), self.config.learning_rate.trace(&progress)];
        let (state, metrics) =
            self.learn(state, (policy, actor_state), (rollout, Frames::default()), rates);
        (state, News { metrics, scores })
    }
}
