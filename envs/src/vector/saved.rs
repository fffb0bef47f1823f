//! A runner's state as plain data.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Episode, VecEnv, VecEnvError};
use crate::SavedBatch;
use crate::batch::Rows;

/// All of a [`VecEnv`] that changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedEnvs {
    /// The steps that each environment has taken.
    #[serde(rename = "turns")]
    step: u64,
    finished: Vec<Episode>,
    /// The sums are stored as bits, since JSON has no NaN.
    metrics: BTreeMap<String, (u64, u64)>,
    /// `None` unless every environment can save its state.
    #[serde(rename = "members")]
    envs: Option<Vec<SavedEnv>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    batch: Option<SavedBatch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SavedEnv {
    state: Vec<u8>,
    /// The observation's bytes, and then a byte for each flag of any mask.
    observation: Vec<u8>,
    episode: Episode,
    /// Whether the learner's episode starts here, although the task's episode continues.
    #[serde(default)]
    is_restart: bool,
}

impl SavedEnvs {
    /// Whether it holds the environments' own states, so that their episodes can continue.
    pub fn is_exact(&self) -> bool {
        self.envs.is_some()
    }
}

impl VecEnv {
    /// The state between two steps. After an environment's error it is not exact.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 1, Key::new(0))?;
    /// let saved = envs.save()?;
    /// let push = Array::from([1]);
    /// let first = envs.step(&push)?;
    /// envs.restore(saved)?;
    /// assert_eq!(envs.step(&push)?.next_observations, first.next_observations);
    /// # Ok::<(), VecEnvError>(())
    /// ```
    pub fn save(&mut self) -> Result<SavedEnvs, VecEnvError> {
        let (batch, envs) = match &self.closed {
            Some(closed) => (closed.batch.clone(), closed.envs.clone()),
            None if self.failed.is_some() => {
                let batch = self.with_batch(|batch| batch.save_after_failure()).ok().flatten();
                (batch.map(|saved| SavedBatch { has_episodes: false, ..saved }), None)
            }
            None => {
                let batch = self.with_batch(|batch| batch.save())?;
                let envs = self.save_envs(batch.as_ref().is_some_and(|it| it.has_episodes))?;
                (batch, envs)
            }
        };
        let metrics = self.metrics.iter();
        Ok(SavedEnvs {
            step: self.step,
            finished: self.results.finished.clone(),
            metrics: metrics
                .map(|(name, (sum, n))| (name.to_string(), (sum.to_bits(), *n)))
                .collect(),
            envs,
            batch,
        })
    }

    fn save_envs(&mut self, is_in_saved_batch: bool) -> Result<Option<Vec<SavedEnv>>, VecEnvError> {
        let states = self.for_each(move |group, env| {
            Ok((group.batch.save_env(env, is_in_saved_batch), group.episodes[env]))
        })?;
        let rows = &self.results.current;
        let starts = self.starts.as_slice::<bool>();
        let saved = |(state, episode): (Option<Vec<u8>>, Episode)| {
            let mut observation = rows.observation(episode.env).to_vec();
            observation.extend(rows.mask(episode.env).iter().copied().map(u8::from));
            let is_restart = starts[episode.env] && episode.length > 0;
            Some(SavedEnv { state: state?, observation, episode, is_restart })
        };
        Ok(states.into_iter().map(saved).collect())
    }

    /// After an environment's error, forgets the steps past `steps`, from which nothing was learnt.
    pub fn forget_since(&mut self, steps: u64) {
        assert!(self.failed.is_some(), "forget_since: no environment has failed");
        self.step = self.step.min(steps / self.num_envs() as u64);
        self.results.finished.clear();
    }

    /// Restores what a runner with the same factory, count and key saved, and returns whether the
    /// episodes continue. If not, each environment starts a new episode.
    pub fn restore(&mut self, saved: SavedEnvs) -> Result<bool, VecEnvError> {
        let SavedEnvs { step, finished, metrics, envs, batch } = saved;
        self.step = step;
        self.results.finished = finished;
        let metrics = metrics.into_iter();
        self.metrics =
            metrics.map(|(name, (sum, n))| (name.into(), (f64::from_bits(sum), n))).collect();
        let has_episodes =
            batch.map_or(Ok(true), |saved| self.with_batch(|it| it.restore(&saved)))?;
        let Some(envs) = envs.filter(|_| has_episodes) else {
            return self.reset().map(|()| false);
        };

        let size = self.observation_space.bytes();
        let row_size = size + self.results.current.mask(0).len();
        if envs.len() != self.num_envs() || envs.iter().any(|it| it.observation.len() != row_size) {
            return Err(VecEnvError::new(0, step, "the saved state is of other environments"));
        }
        let mut rows = Rows { count: envs.len(), ..Rows::default() };
        for (observation, mask) in envs.iter().map(|saved| saved.observation.split_at(size)) {
            rows.observations.extend(observation);
            rows.masks.extend(mask.iter().map(|&flag| flag != 0));
        }
        let starts = Vec::from_iter(envs.iter().map(|it| it.episode.length == 0 || it.is_restart));
        self.set_observations(rows, &starts);
        let restored = self.for_each(move |group, env| {
            let index = group.episodes[env].env;
            group.episodes[env] = Episode { env: index, ..envs[index].episode };
            group.batch.restore_env(env, &envs[index].state)
        });
        restored.map(|_| true)
    }
}
