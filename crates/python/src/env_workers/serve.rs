//! The loop of a worker process.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};
use serde::Serialize;
use serde_bytes::ByteBuf;

use super::link::{Link, Side};
use super::messages::{Failure, Reply, Request};
use super::{MODULE, pickled, unpickled};
use crate::python_envs::Envs;

/// Answers the parent's requests until it hangs up. The socket is the standard input, which `release`
/// takes away from the environments.
#[pyfunction]
pub fn serve_envs(py: Python<'_>, mailbox: PathBuf, release: Bound<'_, PyAny>) -> PyResult<()> {
    let mut link = open(&mailbox)?;
    release.call0()?;
    // The environments' own threads may need the GIL while this one waits.
    let next = |link: &mut Link| py.detach(|| link.receive(|| true)).ok();
    let Some(Request::Make { parcel, settings, count }) = next(&mut link) else { return Ok(()) };
    let make = || {
        let source = py.import(MODULE)?.call_method1("unpack", (PyBytes::new(py, &parcel),))?;
        Envs::new(&source, &settings, count, false, 0)
    };
    let envs = match make() {
        Ok(envs) => envs,
        Err(error) => return Ok(reply(py, &mut link, 0, Err::<(), _>(error))?),
    };
    let mut sent = reply(py, &mut link, 0, Ok(()));
    while sent.is_ok() {
        sent = match next(&mut link) {
            Some(Request::Reset { env, seed }) => {
                reply(py, &mut link, env, envs.reset(py, env, seed))
            }
            Some(Request::Step(actions)) => {
                let mut steps = Vec::with_capacity(count);
                let stepped = envs.step(py, &actions, |step| {
                    steps.push(step);
                    true
                });
                reply(py, &mut link, steps.len(), stepped.map(|()| steps))
            }
            Some(Request::Call { method, arguments }) => {
                let call = || {
                    let arguments = unpickled(py, &arguments)?.cast_into::<PyTuple>()?;
                    pickled(&envs.call(py, &method, arguments)?)
                };
                reply(py, &mut link, 0, call())
            }
            Some(Request::Make { .. }) | None => break,
        };
    }
    Ok(())
}

fn open(mailbox: &Path) -> io::Result<Link> {
    let file = File::options().read(true).write(true).open(mailbox)?;
    // The file is deleted at once, so that even a killed run leaves nothing behind.
    std::fs::remove_file(mailbox)?;
    Link::new(&file, io::stdin().as_fd().try_clone_to_owned()?.into(), Side::Worker)
}

/// Sends `result`, in which an exception is that of the environment `env`.
fn reply<T: Serialize>(
    py: Python<'_>,
    link: &mut Link,
    env: usize,
    result: PyResult<T>,
) -> io::Result<()> {
    let failure = |error: PyErr| {
        let pack = |error: &PyErr| {
            let packed = py
                .import(MODULE)?
                .call_method1("pack_exception", (error.clone_ref(py).into_value(py),))?;
            packed.extract::<(Vec<u8>, String)>()
        };
        let (pickled, traceback) =
            pack(&error).unwrap_or_else(|_: PyErr| (Vec::new(), error.to_string()));
        Failure { env, pickled: ByteBuf::from(pickled), traceback }
    };
    let reply: Reply<T> = result.map_err(failure);
    link.send(&reply)
}
