//! Sparing a simulator that is slow to open, or that can be open only once.

use keyfold_array::Key;

use super::group::guarded;
use super::{VecEnv, VecEnvError};
use crate::EnvFactory;

impl VecEnv {
    /// Starts again as a new runner with `key` would, in the same environments. It returns false
    /// unless they are a batch that [can](crate::BatchEnv::rewind), and should then be dropped.
    pub fn restart(&mut self, key: Key) -> Result<bool, VecEnvError> {
        let rewound = match self.own.shared().filter(|_| self.failed.is_none()) {
            Some(mut shared) => guarded(|| shared.batch.rewind()),
            None => Ok(false),
        };
        if !rewound.map_err(|cause| VecEnvError::new(0, self.turns, cause))? {
            return Ok(false);
        }
        let (members, keys) = (std::mem::take(&mut self.own).members, key.clone().into_stream());
        let keys = (0..members.len()).map(|env| keys.get(env as u64)).collect();
        self.own.seat(members.into_iter().map(|member| member.env).collect(), 0, keys);
        (self.key, self.turns, self.batch, self.metrics) =
            (key, 0, Default::default(), Default::default());
        self.reset()?;
        Ok(!self.own.members.iter().any(|member| member.continues_episode()))
    }

    /// Saves the environments and drops them. It can take no step until it is [reopened](Self::reopen).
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
        (self.own, self.workers) = Default::default();
        Ok(())
    }

    /// Whether it has been closed, and not reopened.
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
