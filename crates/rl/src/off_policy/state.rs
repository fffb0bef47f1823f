use std::any::Any;

use keyfold_array::{Array, Key, Tree};
use keyfold_envs::arrays::EnvStates;

use super::{Learner, Source};
use crate::normalize::Normalizer;
use crate::{Fault, Saved, Snapshot};

/// Everything that changes while an off-policy algorithm trains.
#[non_exhaustive]
pub struct State<L: Learner> {
    /// What is learnt.
    pub agent: L::Agent,
    /// The noise that the agent acts with.
    pub exploration: L::Exploration,
    /// `[N, length]`: a recurrent actor's state in each environment.
    pub actor_state: Option<Array>,
    /// The steps that the agent learns from.
    pub source: Box<dyn Source>,
    /// The running statistics.
    pub normalizer: Normalizer,
    /// The key for actions, batches and updates.
    pub key: Key,
    /// The updates so far.
    pub updates: u64,
    /// Whether the source has been given the run's dataset.
    pub(super) has_dataset: bool,
    pub(super) arrays: Option<ArrayRunState>,
}

/// The extra state of a run whose iterations are compiled.
#[derive(Clone, Tree)]
pub(super) struct ArrayRunState {
    pub envs: EnvStates,
    /// `i32[]`: the updates since the latest delayed update.
    #[tree(rename = "undelayed")]
    pub updates_since_delayed: Array,
}

impl<L: Learner> std::fmt::Debug for State<L> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("State").field("updates", &self.updates).finish_non_exhaustive()
    }
}

impl<L: Learner> State<L> {
    /// The source, if it is an `S`, such as a [`Replay`](super::Replay).
    pub fn source_as<S: Source>(&self) -> Option<&S> {
        (&*self.source as &dyn Any).downcast_ref()
    }
}

impl<L: Learner> Saved for State<L> {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        self.agent.save_in(snapshot, &format!("{name}.agent"));
        self.exploration.save_in(snapshot, &format!("{name}.exploration"));
        self.actor_state.save_in(snapshot, &format!("{name}.actor_state"));
        self.source.save_in(snapshot, &format!("{name}.buffer"));
        self.normalizer.save_in(snapshot, &format!("{name}.normalizer"));
        self.key.save_in(snapshot, &format!("{name}.key"));
        self.arrays.save_in(snapshot, name);
        snapshot.put_data(&format!("{name}.updates"), &self.updates);
        if self.has_dataset {
            snapshot.put_data(&format!("{name}.has_dataset"), &true);
        }
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        self.agent.restore_from(snapshot, &format!("{name}.agent"))?;
        self.exploration.restore_from(snapshot, &format!("{name}.exploration"))?;
        self.actor_state.restore_from(snapshot, &format!("{name}.actor_state"))?;
        self.source.restore_from(snapshot, &format!("{name}.buffer"))?;
        self.normalizer.restore_from(snapshot, &format!("{name}.normalizer"))?;
        self.key.restore_from(snapshot, &format!("{name}.key"))?;
        self.arrays.restore_from(snapshot, name)?;
        self.has_dataset = snapshot.data(&format!("{name}.has_dataset")).unwrap_or(false);
        snapshot.data(&format!("{name}.updates")).map(|updates| self.updates = updates)
    }

    fn parameters(&self) -> Vec<Array> {
        self.agent.parameters()
    }
}
