//! Python's environments in worker processes. `keyfold/_env_workers.py` decides how many there are.
//!
//! Each process has a consecutive share of the environments, as the same [`Envs`] that one process
//! would have. So the results and the saved state do not depend on the number of processes.

mod link;
mod messages;
mod process;
mod serve;

use std::ffi::OsString;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use keyfold::array::Key;
use keyfold::envs::{
    Agents, BatchEnv, BatchSpec, EnvError, GoalRule, Interface, SavedBatch, Space, StepBuffers,
    VecEnvError,
};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCFunction};
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use self::messages::{Failure, Request};
use self::process::Process;
pub use self::serve::serve_envs;
use crate::errors::RunError;
use crate::python_envs::{PythonBatch, Start, Stepped, Traits, call, goal_rule, seed_of};

const MODULE: &str = "keyfold._env_workers";

fn pickled(value: &Bound<'_, PyAny>) -> PyResult<ByteBuf> {
    let bytes = value.py().import("pickle")?.call_method1("dumps", (value,))?;
    Ok(bytes.cast::<PyBytes>()?.as_bytes().to_vec().into())
}

fn unpickled<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    py.import("pickle")?.call_method1("loads", (PyBytes::new(py, bytes),))
}

/// A `Plan` of `keyfold/_env_workers.py`.
#[derive(FromPyObject)]
pub struct Plan {
    workers: usize,
    /// Whether this process steps the first share itself.
    has_own_share: bool,
    argv: Vec<OsString>,
    parcel: Vec<u8>,
}

#[derive(Clone)]
struct Worker {
    /// A goal rule shares the first worker with the batch.
    process: Arc<Mutex<Process>>,
    source: Arc<Py<PyAny>>,
    envs: Range<usize>,
}

impl Worker {
    fn process(&self) -> MutexGuard<'_, Process> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The reply to the latest request. An exception is kept as if it had been raised here.
    fn receive<T: DeserializeOwned>(&self) -> Result<T, VecEnvError> {
        // A second Ctrl-C must end the wait for an environment that hangs.
        let check = || call(&self.source, |source| source.py().check_signals());
        let reply = self
            .process()
            .receive(check)
            .map_err(|death| VecEnvError::new(self.envs.start, 0, death))?;
        reply.or_else(|Failure { env, pickled, traceback }| {
            let raised = call(&self.source, |source| {
                let packed = (PyBytes::new(source.py(), &pickled), traceback);
                Err(PyErr::from_value(
                    source.py().import(MODULE)?.call_method1("unpack_exception", packed)?,
                ))
            });
            raised.map_err(|cause| VecEnvError::new(self.envs.start + env, 0, cause))
        })
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, EnvError> {
        self.process().send(request);
        self.receive().map_err(|error| error.cause)
    }

    /// A function for `Source.call_envs`, which passes a pickled call to the worker's `call_each`.
    fn caller<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCFunction>> {
        let worker = self.clone();
        PyCFunction::new_closure(py, None, None, move |arguments, _| {
            let (request,): (Vec<u8>,) = arguments.extract()?;
            let replies = worker.call::<Vec<Vec<u8>>>("call_each", (request,));
            replies.map_err(|error| RunError::new_err(error.to_string()))
        })
    }

    /// Calls a method of the worker's Python batch.
    fn call<R: for<'a, 'py> FromPyObject<'a, 'py>>(
        &self,
        method: &str,
        arguments: impl for<'py> PyCallArgs<'py>,
    ) -> Result<R, EnvError> {
        let arguments = call(&self.source, |source| {
            pickled(&source.py().import(MODULE)?.call_method1("as_tuple", arguments)?)
        })?;
        let result: ByteBuf = self.ask(&Request::Call { method: method.into(), arguments })?;
        call(&self.source, |source| unpickled(source.py(), &result)?.extract().map_err(Into::into))
    }
}

pub struct WorkerBatch {
    source: Arc<Py<PyAny>>,
    traits: Traits,
    own: Option<PythonBatch>,
    workers: Vec<Worker>,
    /// Whether each environment's latest reset left the task's episode running.
    continues: Vec<bool>,
    unrestored: Vec<String>,
}

impl WorkerBatch {
    pub fn new(
        source: &Arc<Py<PyAny>>,
        settings: &str,
        spec: BatchSpec,
        plan: Plan,
    ) -> Result<Self, EnvError> {
        let shares = plan.workers + usize::from(plan.has_own_share);
        let share = |at: usize| at * spec.num_envs / shares..(at + 1) * spec.num_envs / shares;
        let is_crowded = shares > crate::runs::cores();
        let mut workers = Vec::new();
        for at in shares - plan.workers..shares {
            let process = Arc::new(Mutex::new(Process::spawn(&plan.argv, is_crowded)?));
            workers.push(Worker { process, source: source.clone(), envs: share(at) });
        }
        let make = |worker: &Worker| {
            let count = worker.envs.len();
            worker.process().send(&Request::Make {
                parcel: plan.parcel.clone(),
                settings: settings.into(),
                count,
            });
        };
        // Without a share here, a spare environment shows the spaces. It is closed before the workers
        // make theirs, since it may hold a port or a file that one of them needs.
        let own_count = if plan.has_own_share { share(0).len() } else { 1 };
        workers.iter().filter(|_| plan.has_own_share).for_each(make);
        let own = PythonBatch::new(source, settings, own_count, false, spec.seed)?;
        let traits = own.traits().clone();
        let own = plan.has_own_share.then_some(own);
        workers.iter().filter(|_| !plan.has_own_share).for_each(make);
        workers.iter().try_for_each(Worker::receive::<()>)?;
        call(source, |source| {
            let callers = workers.iter().map(|worker| worker.caller(source.py()));
            source.setattr("worker_shares", callers.collect::<PyResult<Vec<_>>>()?)
        })?;
        let continues = vec![false; spec.num_envs];
        Ok(Self { source: source.clone(), traits, own, workers, continues, unrestored: Vec::new() })
    }

    fn saved(&mut self, has_failed: bool) -> Result<Option<SavedBatch>, EnvError> {
        let mut shares: Vec<(String, bool)> = Vec::new();
        if let Some(own) = &self.own {
            shares.push(own.call("save", (has_failed,))?);
        }
        for worker in &self.workers {
            shares.push(worker.call("save", (has_failed,))?);
        }
        let (state, has_episodes) = call(&self.source, |source| {
            source.py().import(MODULE)?.call_method1("join_saved", (shares,))?.extract()
        })?;
        Ok(Some(SavedBatch { state, has_episodes }))
    }
}

impl BatchEnv for WorkerBatch {
    fn observation_space(&self) -> Space {
        self.traits.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.traits.actions.clone()
    }

    fn agents(&self) -> Option<Arc<Agents>> {
        self.traits.agents.clone()
    }

    fn reset_into(&mut self, env: usize, key: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
        let seed = seed_of(key);
        let start: Start = match self.workers.iter().find(|worker| worker.envs.contains(&env)) {
            Some(worker) => worker.ask(&Request::Reset { env: env - worker.envs.start, seed })?,
            None => self.own.as_ref().expect("the first share is here").start(env, seed)?,
        };
        self.continues[env] = start.continues;
        start.write(out)
    }

    fn step_into(
        &mut self,
        actions: &[u8],
        keys: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        let size = actions.len() / self.continues.len();
        for worker in &self.workers {
            let own = &actions[worker.envs.start * size..worker.envs.end * size];
            worker.process().send(&Request::Step(own.to_vec()));
        }
        let own_actions = &actions[..self.workers[0].envs.start * size];
        let mut result =
            self.own.as_mut().map_or(Ok(()), |own| own.step_into(own_actions, keys, out));
        // Every reply is taken even after a failure, so that the workers can still save.
        for worker in &self.workers {
            let steps = worker.receive::<Vec<Stepped>>();
            result = result.and_then(|()| steps?.into_iter().try_for_each(|step| step.write(out)));
        }
        result
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.traits.time_limit
    }

    fn stacked_frames(&self) -> usize {
        self.traits.stacked_frames
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        if let Some(own) = &self.own {
            return own.goal_rule();
        }
        let first = self.workers[0].clone();
        self.traits.has_goal_rule.then(|| goal_rule(move |goals| first.call("judge", goals)))
    }

    fn continues_episode(&self, env: usize) -> bool {
        self.continues[env]
    }

    fn interface(&self) -> Option<Interface> {
        Some(self.traits.interface.clone())
    }

    fn save(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.saved(false)
    }

    fn save_after_failure(&mut self) -> Result<Option<SavedBatch>, EnvError> {
        self.saved(true)
    }

    fn restore(&mut self, saved: &SavedBatch) -> Result<bool, EnvError> {
        let part = |envs: &Range<usize>| -> Result<String, EnvError> {
            let arguments = (&saved.state, envs.start, envs.end);
            call(&self.source, |source| {
                source.py().import(MODULE)?.call_method1("part_of_saved", arguments)?.extract()
            })
        };
        let mut has_episodes = saved.has_episodes;
        self.unrestored.clear();
        if let Some(own) = &self.own {
            has_episodes =
                own.call("restore", (part(&(0..self.workers[0].envs.start))?, has_episodes))?;
            self.unrestored = own.unrestored();
        }
        for worker in &self.workers {
            has_episodes = worker.call("restore", (part(&worker.envs)?, has_episodes))?;
            let mut names: Vec<String> = worker.call("__getattribute__", ("unrestored",))?;
            names.retain(|name| !self.unrestored.contains(name));
            self.unrestored.extend(names);
        }
        Ok(has_episodes)
    }

    fn unrestored(&self) -> Vec<String> {
        self.unrestored.clone()
    }

    fn notes(&mut self) -> Vec<String> {
        match &mut self.own {
            Some(own) => own.notes(),
            None => self.workers[0].call("notes", ()).unwrap_or_default(),
        }
    }
}

impl Drop for WorkerBatch {
    /// All workers close their environments at once.
    fn drop(&mut self) {
        Python::try_attach(|py| self.source.setattr(py, "worker_shares", ()));
        self.workers.iter().for_each(|worker| worker.process().dismiss());
        self.own = None;
        self.workers.iter().for_each(|worker| _ = worker.process().end());
    }
}
