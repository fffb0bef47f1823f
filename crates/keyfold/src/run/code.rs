//! Refusing to continue a run with another network, loss or array environment than it began with.

use super::manifest::Program;
use super::{Run, RunError, Watcher, read_error};
use crate::config::{CodeDigests, LIBRARY};

impl Run {
    /// Compares the digests of the user's code `now` with those in the manifest.
    pub(super) fn check_code(
        &self,
        now: &CodeDigests,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        let then = &self.manifest.code;
        let refuse = |problem: String| Err(read_error(&self.path)(problem));
        match (then.contains_key("loss"), now.contains_key("loss")) {
            (true, false) => {
                return refuse(
                    "it began with a `loss`; open it as `keyfold.Run(path, loss=...)`".into(),
                );
            }
            (false, true) => return refuse("it began with no `loss`; leave that out".into()),
            _ => {}
        }
        let checks_env =
            self.config.registry.python.as_ref().is_none_or(|it| it.checks_array_env());
        // A library's bytes change with every repair and every compiler, so a change is only noted.
        if then.get(LIBRARY).is_some_and(|digest| now.get(LIBRARY) != Some(digest)) {
            watcher
                .note("its C library has changed since the run began, so the run may not repeat");
        }
        let is_changed = |(part, digest): &(&String, &String)| {
            now.get(*part) != Some(digest) && (checks_env || *part != "env") && *part != LIBRARY
        };
        let Some((part, _)) = then.iter().find(is_changed) else { return Ok(()) };
        let began_in = &self.manifest.program.version;
        if *began_in != Program::current().version {
            // Another version may trace the same code to other operations.
            watcher.note(&format!(
                "its `{part}` computes with other operations than in keyfold {began_in}; if its code \
                 has changed, the run continues with the change"
            ));
            return Ok(());
        }
        let remedy = match &part[..] {
            "env" => "if that is meant, resume it from Python with `check_env=False`",
            _ => "restore the code, or start a new run from this one with `init_from`",
        };
        refuse(format!("its `{part}` has changed since the run began; {remedy}"))
    }
}
