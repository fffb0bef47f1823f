//! Migrating a checkpoint of version 1 as it is read.

use super::Snapshot;

/// Version 1 told what was learnt by the names of the fields around it.
const LEARNT_FIELDS: [&str; 3] = ["params", "targets", "moments"];

/// SAC and TD3 kept their exploration noise in the agent. A user's copy of them may still do so.
const MOVED: [(&str, &str); 3] = [
    ("state.agent.sde.0", "state.exploration.sde.weights"),
    ("state.agent.sde.1", "state.exploration.sde.key"),
    ("state.agent.noise", "state.exploration.noise"),
];

impl Snapshot {
    pub(super) fn migrated(mut self) -> Self {
        let is_learnt = |name: &&String| name.split('.').any(|part| LEARNT_FIELDS.contains(&part));
        self.learnt = self.entries.keys().filter(is_learnt).cloned().collect();
        self.list_learnt();
        for (old, new) in MOVED {
            let entry = self.entries.get(old).cloned();
            self.entries.extend(entry.map(|entry| (new.to_owned(), entry)));
        }
        self
    }
}
