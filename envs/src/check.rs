//! Finding the usual mistakes in an environment.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use keyfold_array::{Array, Key, tree};

use crate::bounds::Outlier;
use crate::{
    Agents, EnvError, EnvFactory, Episode, Observations, SavedEnvs, Space, VecEnv, VecEnvError,
    VecStep,
};

const STEPS: u64 = 2_000;
/// The steps before which the environment is saved, to see whether a new environment resumes there.
const SAVED_AT: [usize; 4] = [5, 42, 301, 1_003];
/// How many steps are compared after each resume.
const FOLLOWED: usize = 300;

/// What [`check_env`] found.
#[derive(Debug, thiserror::Error)]
#[error("at step {step}, {cause}")]
#[non_exhaustive]
pub struct CheckError {
    /// How many steps had been taken.
    pub step: u64,
    /// What is wrong.
    pub cause: EnvError,
}

impl CheckError {
    fn at(step: usize, cause: impl Into<EnvError>) -> Self {
        Self { step: step as u64, cause: cause.into() }
    }
}

impl From<VecEnvError> for CheckError {
    fn from(VecEnvError { step, cause, .. }: VecEnvError) -> Self {
        Self { step, cause }
    }
}

/// Takes 2,000 random steps, and reports the first of these faults:
///
/// - an error, a value that is not finite, or an observation outside its space;
/// - a mask that allows nothing, or is there only at some steps;
/// - randomness that does not come from the keys;
/// - a `save` that leaves out some of the state.
///
/// ```
/// # use keyfold_envs::*;
/// check_env(&EnvFactory::new(|| Ok(Pendulum::v1())))?;
/// # Ok::<(), CheckError>(())
/// ```
pub fn check_env(factory: &EnvFactory) -> Result<(), CheckError> {
    Checkup::of(factory, STEPS, Duration::MAX)?.faults.into_iter().next().map_or(Ok(()), Err)
}

/// What random play shows about an environment.
///
/// ```
/// # use keyfold_envs::*;
/// let checkup = Checkup::of(&EnvFactory::new(|| Ok(Pendulum::v1())), 400, std::time::Duration::MAX)?;
/// assert!(checkup.faults.is_empty() && checkup.episodes.len() == 2);
/// # Ok::<(), CheckError>(())
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct Checkup {
    /// The environment's observations.
    pub observation_space: Space,
    /// The environment's actions.
    pub action_space: Space,
    /// Whether the environment has action masks.
    pub has_masks: bool,
    /// The agents, if there are several. The two spaces are then joint ones.
    pub agents: Option<Arc<Agents>>,
    /// The number of steps that were taken.
    pub steps: u64,
    /// The time that the steps took, with their resets.
    pub time: Duration,
    /// The episodes that ended.
    pub episodes: Vec<Episode>,
    /// Whether a new environment resumed exactly from each saved state.
    pub resumes_exactly: bool,
    /// The faults of [`check_env`] that do not stop the environment from stepping.
    pub faults: Vec<CheckError>,
    /// Behaviour that may be intended, but can keep an agent from learning.
    pub notes: Vec<String>,
}

/// The random actions that were played, with a hash of what each action led to.
struct Trace {
    first: u64,
    steps: Vec<(Array, u64)>,
    saved: Vec<(usize, SavedEnvs)>,
}

impl Checkup {
    /// Takes up to `steps` random steps, until they have taken `time_budget`, and repeats them in new
    /// environments. Only one environment is open at a time. Its error ends the check.
    pub fn of(factory: &EnvFactory, steps: u64, time_budget: Duration) -> Result<Self, CheckError> {
        let (mut checkup, trace) = Self::play(factory, steps, time_budget)?;
        let mut twin = open(factory)?;
        let difference = match hash(twin.observations()) == trace.first {
            true => trace.first_difference(&mut twin, 0, usize::MAX).map(|step| (step, "step")),
            false => Some((0, "reset")),
        };
        drop(twin);
        match difference {
            Some((step, method)) => checkup.faults.push(CheckError::at(
                step,
                format!(
                    "two environments with the same keys and actions differ after `{method}`; take \
                     all randomness from the key, or in Python from `self.np_random`, since \
                     unseeded randomness keeps a run from repeating"
                ),
            )),
            None => checkup.try_resuming(factory, &trace)?,
        }
        Ok(checkup)
    }

    fn play(
        factory: &EnvFactory,
        steps: u64,
        time_budget: Duration,
    ) -> Result<(Self, Trace), CheckError> {
        let mut envs = open(factory)?;
        let mut trace =
            Trace { first: hash(envs.observations()), steps: Vec::new(), saved: Vec::new() };
        let mut outlier = outlier_in(&envs, envs.observations()).map(|it| CheckError::at(0, it));
        let mut key = Key::new(1);
        let mut time = Duration::ZERO;
        while envs.steps() < steps && time < time_budget {
            let step = trace.steps.len();
            if SAVED_AT.contains(&step) {
                trace.saved.push((step, envs.save()?));
            }
            let action = envs.random_actions(key.fresh());
            let start = Instant::now();
            let results = envs.step(&action)?;
            time += start.elapsed();
            for (seen, step) in
                [(&results.next_observations, step), (envs.observations(), step + 1)]
            {
                outlier = outlier.or_else(|| Some(CheckError::at(step, outlier_in(&envs, seen)?)));
            }
            trace.steps.push((action, step_hash(&envs, results)));
        }
        let episodes = envs.take_episodes();
        let mut notes = envs.notes_within_bounds(1);
        if episodes.is_empty() && envs.max_episode_steps().is_none() {
            notes.push(
                "no episode ended, and there is no time limit; evaluations may take very long"
                    .into(),
            );
        }
        let checkup = Self {
            observation_space: envs.observation_space().clone(),
            action_space: envs.action_space().clone(),
            has_masks: envs.observations().mask.is_some(),
            agents: envs.agents().cloned(),
            steps: envs.steps(),
            time,
            episodes,
            resumes_exactly: false,
            faults: outlier.into_iter().collect(),
            notes,
        };
        Ok((checkup, trace))
    }

    fn try_resuming(&mut self, factory: &EnvFactory, trace: &Trace) -> Result<(), CheckError> {
        for (step, saved) in &trace.saved {
            if !saved.is_exact() {
                return Ok(());
            }
            let mut envs = open(factory)?;
            if !envs.restore(saved.clone())? {
                self.notes.push("a new environment did not repeat a saved episode, so a resumed run will start new ones".into());
                return Ok(());
            }
            if let names @ [_, ..] = &envs.unrestored()[..] {
                self.notes.push(format!("a resumed run could not restore {}", names.join(", ")));
                return Ok(());
            }
            if let Some(step) = trace.first_difference(&mut envs, *step, FOLLOWED) {
                let cause = "a restored environment differs from the saved one; `save` must hold all \
                             that changes, or in Python `save_lasting_state` all that is not an attribute";
                self.faults.push(CheckError::at(step, cause));
                return Ok(());
            }
        }
        self.resumes_exactly = !trace.saved.is_empty();
        Ok(())
    }
}

impl Trace {
    /// The first of up to `count` steps from `start` on whose results differ in `envs`.
    fn first_difference(&self, envs: &mut VecEnv, start: usize, count: usize) -> Option<usize> {
        let mut steps = self.steps.iter().enumerate().skip(start).take(count);
        let differs = |(_, (action, expected)): &(usize, &(Array, u64))| {
            !envs.step(action).is_ok_and(|results| step_hash(envs, results) == *expected)
        };
        steps.find(differs).map(|(step, _)| step)
    }
}

fn open(factory: &EnvFactory) -> Result<VecEnv, VecEnvError> {
    VecEnv::new(factory, 1, Key::new(0))
}

fn step_hash(envs: &VecEnv, results: VecStep) -> u64 {
    hash(&(results, envs.observations().clone()))
}

fn hash(values: &impl keyfold_array::Tree) -> u64 {
    let mut hasher = DefaultHasher::new();
    tree::for_each(values, |leaf| leaf.as_bytes().hash(&mut hasher));
    hasher.finish()
}

fn outlier_in(envs: &VecEnv, seen: &Observations) -> Option<String> {
    let space = envs.observation_space();
    let bytes = Vec::from_iter(space.parts().flat_map(|(name, _)| seen[name].as_bytes()).copied());
    Outlier::among(envs.agents().map(Arc::as_ref), space, &bytes, 0.0)
        .as_ref()
        .map(Outlier::to_string)
}
