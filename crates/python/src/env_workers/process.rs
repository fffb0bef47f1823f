//! A worker process, as its parent sees it.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use keyfold::envs::EnvError;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use super::link::{Link, Side, new_mailbox};
use super::messages::{Reply, Request};

/// How long a worker may take to close its environments before it is killed.
const TIME_TO_CLOSE: Duration = Duration::from_secs(10);
const SIGKILL: i32 = 9;

pub struct Process {
    child: Child,
    link: Link,
    /// The worker deletes this file, unless it fails to start.
    _mailbox: NamedTempFile,
}

impl Process {
    /// Starts the program `argv`, with the path of its mailbox in `KEYFOLD_MAILBOX`.
    pub fn spawn(argv: &[std::ffi::OsString], is_crowded: bool) -> io::Result<Self> {
        let mailbox = new_mailbox()?;
        let (ours, theirs) = UnixStream::pair()?;
        let link = Link::new(mailbox.as_file(), ours, Side::Parent)?;
        link.set_crowded(is_crowded);
        let mut command = Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .env("KEYFOLD_MAILBOX", mailbox.path())
            .stdin(OwnedFd::from(theirs));
        // In a group of its own, the worker survives Ctrl-C until the run has saved its environments.
        let child = command.process_group(0).spawn()?;
        Ok(Self { child, link, _mailbox: mailbox })
    }

    /// Sends a request. If the worker is gone, [`Self::receive`] says so.
    pub fn send(&mut self, request: &Request) {
        _ = self.link.send(request);
    }

    /// The reply to the latest request. The outer error is the worker's death, or that of `check`, which
    /// is called now and then while the worker is slow.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        check: impl Fn() -> Result<(), EnvError>,
    ) -> Result<Reply<T>, EnvError> {
        let Self { child, link, .. } = self;
        let mut checked = Ok(());
        let reply = link.receive(|| {
            checked = check();
            checked.is_ok() && matches!(child.try_wait(), Ok(None))
        });
        checked.inspect_err(|_| _ = child.kill())?;
        reply.map_err(|_| {
            let status = self.end();
            let how =
                status.map_or_else(|| "an unknown status".to_owned(), |status| status.to_string());
            let problem = format!("its worker process ended with {how}");
            // The system sends this signal when memory runs out, which is no fault of the task.
            match status.and_then(|status| status.signal()) {
                Some(SIGKILL) => io::Error::new(ErrorKind::OutOfMemory, problem).into(),
                _ => problem.into(),
            }
        })
    }

    /// Tells the worker to close its environments, without waiting for it.
    pub fn dismiss(&self) {
        self.link.hang_up();
    }

    pub fn end(&mut self) -> Option<ExitStatus> {
        self.dismiss();
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < TIME_TO_CLOSE {
            std::thread::sleep(Duration::from_millis(2));
        }
        _ = self.child.kill();
        self.child.wait().ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
