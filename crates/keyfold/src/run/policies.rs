//! A run's policy files: their names, and writing and reading them.

use std::fs;
use std::path::{Path, PathBuf};

use keyfold_rl::agents::{PolicyGroup, Team};
use keyfold_rl::{Policy, Trainer};

use super::{Manifest, Run, RunError, read_error, sha256};

/// One of a run's two policies, or with several agents one of its two teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyChoice {
    /// The last policy that the run saved.
    Latest,
    /// The policy that scored highest in the run's evaluations.
    Best,
}

impl PolicyChoice {
    pub(super) const ALL: [Self; 2] = [Self::Latest, Self::Best];

    /// The name of a policy's file. A policy has a `name` only if its run has several.
    pub(super) fn file(self, name: Option<&str>) -> String {
        let stem = if self == Self::Best { "best_policy" } else { "policy" };
        format!("{stem}{}.safetensors", name.map(|name| format!("-{name}")).unwrap_or_default())
    }

    /// The name of each file, for a run whose agents have these `groups`.
    fn files(self, groups: &[PolicyGroup]) -> Vec<String> {
        match groups {
            [] | [_] => vec![self.file(None)],
            groups => groups.iter().map(|group| self.file(Some(&group.name))).collect(),
        }
    }
}

/// The names of all the policy files that a run in `folder` may write.
pub(super) fn policy_files_in(folder: &Path) -> Vec<String> {
    let groups = Manifest::read(folder).map(|manifest| manifest.policies).unwrap_or_default();
    PolicyChoice::ALL.map(|which| which.files(&groups)).concat()
}

/// The policies of a trainer at one moment, each with its name if there are several.
pub(super) struct Policies(Vec<(Option<String>, Policy)>);

impl Policies {
    pub fn of(trainer: &Trainer) -> Self {
        match trainer.team().filter(|team| team.groups.len() > 1) {
            Some(team) => Self(
                team.groups.into_iter().map(|group| Some(group.name)).zip(team.policies).collect(),
            ),
            None => Self(vec![(None, trainer.policy())]),
        }
    }

    /// Each policy, with the name of its file.
    pub fn files(&self, which: PolicyChoice) -> impl Iterator<Item = (String, &Policy)> {
        self.0.iter().map(move |(name, policy)| (which.file(name.as_deref()), policy))
    }

    pub fn save(&self, folder: &Path, which: PolicyChoice) -> Result<(), RunError> {
        self.files(which)
            .try_for_each(|(file, policy)| policy.save(folder.join(file)))
            .map_err(RunError::Write)
    }
}

impl Run {
    /// Records which agents each of the trainer's policies is for, so that the policies can be found
    /// without an environment.
    pub(super) fn record_policies(&mut self, trainer: &Trainer) -> Result<(), RunError> {
        let groups = trainer.team().map(|team| team.groups).unwrap_or_default();
        if groups == self.manifest.policies {
            return Ok(());
        }
        self.manifest.policies = groups;
        self.manifest.write(&self.path)
    }

    /// The run's latest or best policy. It is an error if the run has several policies.
    pub fn policy(&self, which: PolicyChoice) -> Result<Policy, RunError> {
        self.policy_of(which, None)
    }

    /// As [`Self::policy`], for the agent or the policy of this `name`.
    ///
    /// ```
    /// # use keyfold::*;
    /// # let scratch = tempfile::tempdir()?;
    /// let config = Config::parse("{ env: Spread-v0, algorithm: a2c, total_steps: 20, agents: { policies: separate } }")?;
    /// let mut run = Run::create(&config, scratch.path().join("run"), &RunOptions::default())?;
    /// run.train(1, &mut ())?;
    /// assert!(run.policy(PolicyChoice::Latest).is_err());
    /// assert!(run.policy_of(PolicyChoice::Latest, Some("agent_1")).is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn policy_of(&self, which: PolicyChoice, name: Option<&str>) -> Result<Policy, RunError> {
        // A run that has not begun has not recorded its agents either.
        self.policy_file(which, 0)?;
        let position =
            PolicyGroup::choose(&self.manifest.policies, name).map_err(read_error(&self.path))?;
        self.load_policy(which, position)
    }

    /// The run's latest or best policies, if it has several agents.
    pub fn team(&self, which: PolicyChoice) -> Result<Option<Team>, RunError> {
        let groups = &self.manifest.policies;
        let policies = (0..groups.len())
            .map(|position| self.load_policy(which, position))
            .collect::<Result<_, _>>()?;
        let is_self_play = self.config.settings.self_play.is_some();
        Ok((!groups.is_empty()).then(|| Team::new(groups.clone(), policies, is_self_play)))
    }

    /// The name of each policy's file.
    pub(super) fn policy_files(&self, which: PolicyChoice) -> Vec<String> {
        which.files(&self.manifest.policies)
    }

    fn load_policy(&self, which: PolicyChoice, position: usize) -> Result<Policy, RunError> {
        self.config.load_policy(&self.policy_file(which, position)?).map_err(RunError::Read)
    }

    /// The path of a policy's file, after checking that the file exists and is the run's own.
    fn policy_file(&self, which: PolicyChoice, position: usize) -> Result<PathBuf, RunError> {
        if which == PolicyChoice::Best && self.config.settings.eval.episodes == 0 {
            return Err(read_error(&self.path)(
                "its `eval.episodes` is 0, so no policy is the best",
            ));
        }
        let outcome = self.manifest.outcome(&self.path)?;
        // A run that stops early does not update the best policy's file, since resuming needs that
        // file as it was.
        let which = if outcome.is_some_and(|it| it.is_best) { PolicyChoice::Latest } else { which };
        let file = self.policy_files(which).swap_remove(position);
        let path = self.path.join(&file);
        let remedy = if which == PolicyChoice::Latest {
            "`resume` makes it again"
        } else {
            "the latest policy may do"
        };
        let recorded = outcome.and_then(|outcome| outcome.policies.get(&file));
        match fs::read(&path) {
            Err(_) if outcome.is_none() && !path.exists() => {
                Err(read_error(path)("the run has not got as far as saving it; `resume` the run"))
            }
            Err(cause) => Err(read_error(path)(format!("{cause}; {remedy}"))),
            Ok(bytes) if recorded.is_some_and(|own| *own != sha256(&bytes)) => {
                Err(read_error(path)(format!(
                    "it is damaged, or is another run's; if you move it away, {remedy}"
                )))
            }
            Ok(_) => Ok(path),
        }
    }
}
