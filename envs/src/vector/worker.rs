//! A thread that makes and keeps a group of environments, which therefore need not be `Send`.

use std::ops::Range;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use super::VecEnvError;
use super::group::Group;

type Job = Box<dyn FnOnce(&mut Group) + Send>;

pub(super) struct Worker {
    /// The indices of its environments.
    pub envs: Range<usize>,
    /// `None` only while it is dropped.
    running: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl Worker {
    pub fn spawn(envs: Range<usize>) -> Result<Self, VecEnvError> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let serve = move || {
            let mut group = Group::default();
            inbox.into_iter().for_each(|job| job(&mut group));
        };
        let thread = thread::Builder::new().name(format!("environments {envs:?}")).spawn(serve);
        let thread = thread.map_err(|cause| VecEnvError::new(envs.start, 0, cause))?;
        Ok(Self { envs, running: Some((jobs, thread)) })
    }

    /// Sets `job` going, and returns a function that waits for its result.
    pub fn start<R: Send + 'static, J>(
        &self,
        turn: u64,
        job: J,
    ) -> impl FnOnce() -> Result<R, VecEnvError> + use<R, J>
    where
        J: FnOnce(&mut Group) -> Result<R, VecEnvError> + Send + 'static,
    {
        let ((reply, result), envs) = (mpsc::sync_channel(1), self.envs.clone());
        if let Some((jobs, _)) = &self.running {
            // A thread that has died drops `reply`, which is noticed below.
            _ = jobs.send(Box::new(move |group| _ = reply.send(job(group))));
        }
        move || {
            result.recv().unwrap_or_else(|_| {
                let cause = format!("it, or another up to {}, panicked", envs.end - 1);
                Err(VecEnvError::new(envs.start, turn, cause))
            })
        }
    }
}

impl Drop for Worker {
    /// Waits, so that the environments have shut down when their runner is gone.
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.running.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}
