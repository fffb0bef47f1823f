//! Reusing and closing a simulator that is slow to open, or that can be open only once.

use keyfold_array::Key;

use super::group::Group;
use super::{VecEnv, VecEnvError};
use crate::EnvFactory;

impl VecEnv {
    /// Starts again as a new runner with `key` would, in the same environments. The result is false
    /// if the batch cannot [rewind](crate::BatchEnv::rewind), and the runner should then be dropped.
    pub fn restart(&mut self, key: Key) -> Result<bool, VecEnvError> {
        if self.failed.is_some() || !self.with_batch(|batch| batch.rewind())? {
            return Ok(false);
        }
        let stream = key.clone().into_stream();
        let keys = (0..self.num_envs()).map(|env| stream.get(env as u64)).collect();
        self.own = self.own.take().map(|own| Group::of(own.batch, 0, keys));
        self.key = key;
        self.step = 0;
        self.results.finished.clear();
        self.metrics.clear();
        self.reset()?;
        let continues = self.for_each(|group, env| Ok(group.batch.inner.continues_episode(env)))?;
        Ok(!continues.contains(&true))
    }

    /// Saves the environments and drops them. The runner cannot step until it is
    /// [reopened](Self::reopen).
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
    /// let mut envs = VecEnv::new(&factory, 1, Key::new(0))?;
    /// envs.step(&Array::from([1]))?;
    /// envs.close()?;
    /// assert!(envs.reopen(&factory)? && envs.steps() == 1);
    /// # Ok::<(), VecEnvError>(())
    /// ```
    pub fn close(&mut self) -> Result<(), VecEnvError> {
        self.closed = Some(self.save()?);
        self.own = None;
        self.workers.clear();
        Ok(())
    }

    /// Whether the runner has been closed, and not reopened.
    pub fn is_closed(&self) -> bool {
        self.closed.is_some()
    }

    /// Makes the environments again, and returns what [`Self::restore`] does.
    pub fn reopen(&mut self, factory: &EnvFactory) -> Result<bool, VecEnvError> {
        let mut envs = Self::new(factory, self.num_envs(), self.key.clone())?;
        let is_exact = envs.restore(self.save()?)?;
        if let (Some(old), Some(new)) = (&self.goal_rule, &mut envs.goal_rule) {
            old.follow(new);
            *new = old.clone();
        }
        *self = envs;
        Ok(is_exact)
    }
}
