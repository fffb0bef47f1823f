//! From the steps of an environment to the transitions of its agents.
//!
//! An agent's transition runs from its move to its next move, or to the end of its episode, and earns
//! all the rewards in between. A transition that is still open when a rollout ends is carried into
//! the next rollout.

use keyfold_array::prelude::*;
use keyfold_envs::{AgentGroup, Observations, Status, VecStep};

use crate::Rollout;
use crate::on_policy::ActorOutputs;

/// What a group's agents saw and did at a step. The leaves are `[C, ...]`, with a column for each
/// agent of each environment.
#[derive(Clone, Debug, Tree)]
pub(super) struct Moves {
    pub observations: Observations,
    pub actions: Array,
    pub outputs: ActorOutputs,
    /// A recurrent actor's state before the move.
    pub state: Option<Array>,
}

/// Each agent's latest move, and what has followed it.
#[derive(Clone, Debug, Tree)]
pub(super) struct OpenTransitions {
    moves: Moves,
    /// `f32[C]`: the rewards since the move.
    rewards: Array,
    /// `bool[C]`: whether the transition has yet to end.
    is_open: Array,
}

impl OpenTransitions {
    /// No transitions. `blank` has the shapes of a step's moves.
    pub fn none(blank: Moves) -> Self {
        let columns = blank.actions.shape()[0];
        Self {
            moves: blank,
            rewards: Array::zeros([columns]),
            is_open: Array::full([columns], false),
        }
    }

    pub fn abandon(&mut self) {
        self.is_open = self.is_open.zeros_like();
    }
}

/// `[T, C, ...]`: the steps of a rollout, as a group's agents saw them.
#[derive(Tree)]
pub(super) struct AgentSteps {
    /// These are arbitrary where an agent has not acted.
    moves: Moves,
    has_acted: Array,
    acts_next: Array,
    results: VecStep,
}

impl AgentSteps {
    /// `joint` are the `[T, N]` joint observations, and `results` are what followed them. Only the
    /// `[C]` agents that `learn` have transitions.
    pub fn new(
        group: &AgentGroup,
        moves: Moves,
        joint: &Observations,
        results: &VecStep,
        learn: &Array,
    ) -> Self {
        let next = &results.next_observations;
        let terminated = group.have_status(next, &[Status::Terminated, Status::Absent]);
        let truncated = group.have_status(next, &[Status::Truncated])
            | group.for_each_agent(&results.truncated);
        Self {
            moves,
            has_acted: group.have_status(joint, &[Status::Acting]) & learn,
            acts_next: group.have_status(next, &[Status::Acting]),
            results: VecStep::new(
                group.rewards(next),
                group.observations(next),
                terminated,
                truncated,
            ),
        }
    }
}

/// The rows of `new` where the `[C]` `flags` are set, and those of `old` elsewhere.
fn replaced<T: Tree>(flags: &Array, new: &T, old: &T) -> T {
    tree::zip_map(new, old, |new, old| {
        where_(flags.reshape([flags.shape(), &vec![1; new.ndim() - 1]].concat()), new, old)
    })
}

/// The transitions that are open after `steps`, and a rollout in which each transition has its row
/// at the step that ends it.
pub(super) fn transitions(
    (open, steps): (OpenTransitions, AgentSteps),
) -> (OpenTransitions, Rollout<ActorOutputs>) {
    let AgentSteps { moves, has_acted, acts_next, mut results } = steps;
    let first_states = tree::map(&moves.state, |states| states.get(0));
    let actor_state = replaced(&open.is_open, &open.moves.state, &first_states);

    let ends = acts_next | results.ended();
    let step = |open: OpenTransitions,
                (moves, has_acted, rewards, ends): (Moves, Array, Array, Array)| {
        let moves = replaced(&has_acted, &moves, &open.moves);
        let rewards = where_(&has_acted, 0.0, &open.rewards) + rewards;
        let is_open = open.is_open | has_acted;
        let exists = &is_open & &ends;
        let row = (moves.clone(), where_(&exists, &rewards, 0.0), exists);
        (OpenTransitions { moves, rewards, is_open: is_open & !ends }, row)
    };
    let (open, (moves, rewards, exists)) =
        scan(open, (moves, has_acted, results.rewards.clone(), ends), step);
    results.rewards = rewards;
    results.terminated &= &exists;
    results.truncated &= &exists;
    let rollout = Rollout::new(moves.observations, moves.actions, moves.outputs, results);
    (open, Rollout { exists: Some(exists), actor_state, ..rollout })
}
