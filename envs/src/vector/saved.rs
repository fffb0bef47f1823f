//! A runner's state as plain data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Episode, VecEnv, VecEnvError};
use crate::Env;

/// All of a [`VecEnv`] that changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedEnvs {
    turns: u64,
    finished: Vec<Episode>,
    /// The sums are bits, since JSON has no NaN.
    metrics: BTreeMap<String, (u64, u64)>,
    /// `None` unless every environment can save its state.
    members: Option<Vec<SavedMember>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SavedMember {
    state: Vec<u8>,
    observation: Vec<u8>,
    episode: Episode,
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
        let states = match self.failed {
            Some(_) => vec![(None, Episode::default())],
            None => self.for_each(|member| Ok((member.env.save(), member.episode)))?,
        };
        let seen = &self.batch.observations;
        let size = seen.len() / states.len();
        let member = |(state, episode): (Option<Vec<u8>>, Episode)| {
            let observation = seen[episode.env * size..][..size].to_vec();
            Some(SavedMember { state: state?, observation, episode })
        };
        let metrics = self.metrics.iter();
        Ok(SavedEnvs {
            turns: self.turns,
            finished: self.batch.finished.clone(),
            metrics: metrics
                .map(|(name, (sum, n))| (name.to_string(), (sum.to_bits(), *n)))
                .collect(),
            members: states.into_iter().map(member).collect(),
        })
    }

    /// After an environment's error, forgets the steps past `steps`, from which nothing was learnt.
    pub fn forget_since(&mut self, steps: u64) {
        assert!(self.failed.is_some(), "forget_since: no environment has failed");
        self.turns = self.turns.min(steps / self.num_envs() as u64);
        self.batch.finished.clear();
    }

    /// Goes back to what a runner with the same factory, count and key saved. Unless that
    /// [is exact](SavedEnvs::is_exact), each environment starts a new episode.
    pub fn restore(&mut self, saved: SavedEnvs) -> Result<(), VecEnvError> {
        let SavedEnvs { turns, finished, metrics, members } = saved;
        (self.turns, self.batch.finished) = (turns, finished);
        let metrics = metrics.into_iter();
        self.metrics =
            metrics.map(|(name, (sum, n))| (name.into(), (f64::from_bits(sum), n))).collect();
        let Some(members) = members else { return self.reset() };

        let seen: Vec<u8> =
            members.iter().flat_map(|member| &member.observation).copied().collect();
        if members.len() != self.num_envs() || seen.len() != self.batch.observations.len() {
            return Err(VecEnvError::new(0, turns, "the saved state is of other environments"));
        }
        let starts: Vec<bool> = members.iter().map(|member| member.episode.length == 0).collect();
        self.show(seen, &starts);
        let restored = self.for_each(move |member| {
            let saved = &members[member.episode.env];
            member.episode = Episode { env: member.episode.env, ..saved.episode };
            member.env.restore(&saved.state)
        });
        restored.map(drop)
    }
}
