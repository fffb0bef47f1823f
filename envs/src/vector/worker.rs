//! A thread that makes and keeps a group of environments, which therefore need not be `Send`.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use super::VecEnvError;
use super::group::Group;

type Job = Box<dyn FnOnce(&mut Group) + Send>;
type Reply<R> = Result<R, VecEnvError>;

pub(super) struct Worker {
    /// The indices of its environments.
    pub envs: Range<usize>,
    /// `None` only while the worker is dropped.
    running: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl Worker {
    /// Starts the thread, and waits until `make` has made its group.
    pub fn spawn(
        envs: Range<usize>,
        make: impl FnOnce() -> Reply<Group> + Send + 'static,
    ) -> Reply<Self> {
        let (jobs, inbox) = mpsc::channel::<Job>();
        let (reply, made) = mpsc::sync_channel(1);
        let serve = move || match make() {
            Ok(mut group) => {
                _ = reply.send(Ok(()));
                inbox.into_iter().for_each(|job| job(&mut group));
            }
            Err(error) => _ = reply.send(Err(error)),
        };
        let thread = thread::Builder::new().name(format!("environments {envs:?}")).spawn(serve);
        let thread = thread.map_err(|cause| VecEnvError::new(envs.start, 0, cause))?;
        let worker = Self { envs: envs.clone(), running: Some((jobs, thread)) };
        wait(made, envs, 0).map(|()| worker)
    }

    /// Starts `job`, and returns a function that waits for its result.
    pub fn start<R: Send + 'static, J>(
        &self,
        step: u64,
        job: J,
    ) -> impl FnOnce() -> Reply<R> + use<R, J>
    where
        J: FnOnce(&mut Group) -> Reply<R> + Send + 'static,
    {
        let (reply, result) = mpsc::sync_channel(1);
        if let Some((jobs, _)) = &self.running {
            // A thread that has died drops `reply`, which `wait` notices.
            _ = jobs.send(Box::new(move |group| _ = reply.send(job(group))));
        }
        let envs = self.envs.clone();
        move || wait(result, envs, step)
    }
}

fn wait<R>(result: Receiver<Reply<R>>, envs: Range<usize>, step: u64) -> Reply<R> {
    result.recv().unwrap_or_else(|_| {
        let cause = format!("it, or another up to {}, panicked", envs.end - 1);
        Err(VecEnvError::new(envs.start, step, cause))
    })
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
