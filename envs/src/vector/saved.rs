//! A runner's state as plain data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::group::guarded;
use super::{Episode, VecEnv, VecEnvError};
use crate::{Env, SavedBatch};

/// All of a [`VecEnv`] that changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedEnvs {
    turns: u64,
    finished: Vec<Episode>,
    /// The sums are bits, since JSON has no NaN.
    metrics: BTreeMap<String, (u64, u64)>,
    /// `None` unless every environment can save its state.
    members: Option<Vec<SavedMember>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    batch: Option<SavedBatch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SavedMember {
    state: Vec<u8>,
    observation: Vec<u8>,
    episode: Episode,
    /// Whether the learner's episode starts here, though the task's goes on.
    #[serde(default)]
    is_restart: bool,
}

impl SavedEnvs {
    /// Whether it holds the environments' own states, so that their episodes can go on.
    pub fn is_exact(&self) -> bool {
        self.members.is_some()
    }
}

impl VecEnv {
    /// The state between two steps. After an environment's error it is not exact.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 1, Key::new(0))?;
    /// let (saved, push) = (envs.save()?, Array::from([1]));
    /// let first = envs.step(&push)?;
    /// envs.restore(saved)?;
    /// assert_eq!(envs.step(&push)?.next_observations, first.next_observations);
    /// # Ok::<(), VecEnvError>(())
    /// ```
    pub fn save(&mut self) -> Result<SavedEnvs, VecEnvError> {
        let (batch, members) = match &self.closed {
            Some(closed) => (closed.batch.clone(), closed.members.clone()),
            None => (self.save_batch()?, self.save_members()?),
        };
        let metrics = self.metrics.iter();
        Ok(SavedEnvs {
            turns: self.turns,
            finished: self.batch.finished.clone(),
            metrics: metrics
                .map(|(name, (sum, n))| (name.to_string(), (sum.to_bits(), *n)))
                .collect(),
            members,
            batch,
        })
    }

    fn save_batch(&mut self) -> Result<Option<SavedBatch>, VecEnvError> {
        let Some(mut shared) = self.own.shared() else { return Ok(None) };
        if self.failed.is_some() {
            let saved = guarded(|| shared.batch.save_after_failure());
            return Ok(saved.ok().flatten().map(|it| SavedBatch { has_episodes: false, ..it }));
        }
        let saved = guarded(|| shared.batch.save())
            .map_err(|cause| VecEnvError::new(0, self.turns, cause))?;
        shared.is_saved = saved.as_ref().is_some_and(|saved| saved.has_episodes);
        Ok(saved)
    }

    fn save_members(&mut self) -> Result<Option<Vec<SavedMember>>, VecEnvError> {
        if self.failed.is_some() {
            return Ok(None);
        }
        let states = self.for_each(|member| Ok((member.env.save(), member.episode)))?;
        let (seen, starts) = (&self.batch.observations, self.starts.as_slice::<bool>());
        let size = seen.len() / states.len();
        let member = |(state, episode): (Option<Vec<u8>>, Episode)| {
            let observation = seen[episode.env * size..][..size].to_vec();
            let is_restart = starts[episode.env] && episode.length > 0;
            Some(SavedMember { state: state?, observation, episode, is_restart })
        };
        Ok(states.into_iter().map(member).collect())
    }

    /// After an environment's error, forgets the steps past `steps`, from which nothing was learnt.
    pub fn forget_since(&mut self, steps: u64) {
        assert!(self.failed.is_some(), "forget_since: no environment has failed");
        self.turns = self.turns.min(steps / self.num_envs() as u64);
        self.batch.finished.clear();
    }

    /// Goes back to what a runner with the same factory, count and key saved, and returns whether
    /// the episodes go on. If not, each environment starts a new one.
    pub fn restore(&mut self, saved: SavedEnvs) -> Result<bool, VecEnvError> {
        let SavedEnvs { turns, finished, metrics, members, batch } = saved;
        (self.turns, self.batch.finished) = (turns, finished);
        let metrics = metrics.into_iter();
        self.metrics =
            metrics.map(|(name, (sum, n))| (name.into(), (f64::from_bits(sum), n))).collect();
        let has_episodes = match (self.own.shared(), batch) {
            (Some(mut shared), Some(saved)) => guarded(|| shared.batch.restore(&saved))
                .map_err(|cause| VecEnvError::new(0, turns, cause))?,
            (shared, _) => shared.is_none(),
        };
        let Some(members) = members.filter(|_| has_episodes) else {
            return self.reset().map(|()| false);
        };

        let seen: Vec<u8> =
            members.iter().flat_map(|member| &member.observation).copied().collect();
        if members.len() != self.num_envs() || seen.len() != self.batch.observations.len() {
            return Err(VecEnvError::new(0, turns, "the saved state is of other environments"));
        }
        let starts: Vec<bool> =
            members.iter().map(|it| it.episode.length == 0 || it.is_restart).collect();
        self.show(seen, &starts);
        let restored = self.for_each(move |member| {
            let saved = &members[member.episode.env];
            member.episode = Episode { env: member.episode.env, ..saved.episode };
            member.env.restore(&saved.state)
        });
        restored.map(|_| true)
    }
}
