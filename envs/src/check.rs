//! Finding the usual mistakes in an environment.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use keyfold_array::{Array, Key, tree};

use crate::bounds::Outlier;
use crate::{
    EnvError, EnvFactory, Episode, Observations, SavedEnvs, Space, VecEnv, VecEnvError, VecStep,
};

const STEPS: u64 = 2_000;
/// The steps before which the environment is saved, to see whether a new one goes on from there.
const SAVED_AT: [usize; 4] = [5, 42, 301, 1_003];
/// How many steps each of those is followed for.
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
/// - a mask that allows nothing, or is there only at times;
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

/// All that random play shows of an environment.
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
    /// Its observations.
    pub observation_space: Space,
    /// Its actions.
    pub action_space: Space,
    /// Whether it has action masks.
    pub has_masks: bool,
    /// The steps that it took.
    pub steps: u64,
    /// The time that those took, with their resets.
    pub time: Duration,
    /// The episodes that ended in them.
    pub episodes: Vec<Episode>,
    /// Whether a new environment went on exactly from each state that was saved.
    pub resumes_exactly: bool,
    /// Those of [`check_env`]'s faults that do not keep it from stepping.
    pub faults: Vec<CheckError>,
    /// What may be meant, but can keep an agent from learning.
    pub notes: Vec<String>,
}

/// A play through an environment, with a hash of what each action led to.
struct Play {
    first: u64,
    steps: Vec<(Array, u64)>,
    saved: Vec<(usize, SavedEnvs)>,
}

impl Checkup {
    /// Takes up to `steps` random steps, until they have taken `patience`, and repeats them in new
    /// environments. Only one is open at a time. An environment's error ends the check.
    pub fn of(factory: &EnvFactory, steps: u64, patience: Duration) -> Result<Self, CheckError> {
        let (mut checkup, play) = Self::play(factory, steps, patience)?;
        let mut twin = open(factory)?;
        let difference = match hash(twin.observations()) == play.first {
            true => play.first_difference(&mut twin, 0, usize::MAX).map(|step| (step, "step")),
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
            None => checkup.try_resuming(factory, &play)?,
        }
        Ok(checkup)
    }

    fn play(
        factory: &EnvFactory,
        steps: u64,
        patience: Duration,
    ) -> Result<(Self, Play), CheckError> {
        let mut envs = open(factory)?;
        let mut play =
            Play { first: hash(envs.observations()), steps: Vec::new(), saved: Vec::new() };
        let mut outlier = outlier_in(&envs, envs.observations()).map(|it| CheckError::at(0, it));
        let mut key = Key::new(1);
        let mut time = Duration::ZERO;
        while envs.steps() < steps && time < patience {
            let step = play.steps.len();
            if SAVED_AT.contains(&step) {
                play.saved.push((step, envs.save()?));
            }
            let action = match &envs.observations().mask {
                Some(mask) => envs.action_space().sample_allowed(key.fresh(), mask),
                None => envs.action_space().sample(key.fresh(), 1),
            };
            let start = Instant::now();
            let results = envs.step(&action)?;
            time += start.elapsed();
            for (seen, step) in
                [(&results.next_observations, step), (envs.observations(), step + 1)]
            {
                outlier = outlier.or_else(|| Some(CheckError::at(step, outlier_in(&envs, seen)?)));
            }
            play.steps.push((action, outcome(&envs, results)));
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
            steps: envs.steps(),
            time,
            episodes,
            resumes_exactly: false,
            faults: outlier.into_iter().collect(),
            notes,
        };
        Ok((checkup, play))
    }

    fn try_resuming(&mut self, factory: &EnvFactory, play: &Play) -> Result<(), CheckError> {
        for (step, saved) in &play.saved {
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
            if let Some(step) = play.first_difference(&mut envs, *step, FOLLOWED) {
                let cause = "a restored environment differs from the saved one; `save` must hold all \
                             that changes, or in Python `save_lasting_state` all that is not an attribute";
                self.faults.push(CheckError::at(step, cause));
                return Ok(());
            }
        }
        self.resumes_exactly = !play.saved.is_empty();
        Ok(())
    }
}

impl Play {
    /// The first of up to `count` steps from `start` on that goes another way in `envs`.
    fn first_difference(&self, envs: &mut VecEnv, start: usize, count: usize) -> Option<usize> {
        let mut steps = self.steps.iter().enumerate().skip(start).take(count);
        let differs = |(_, (action, expected)): &(usize, &(Array, u64))| {
            !envs.step(action).is_ok_and(|results| outcome(envs, results) == *expected)
        };
        steps.find(differs).map(|(step, _)| step)
    }
}

fn open(factory: &EnvFactory) -> Result<VecEnv, VecEnvError> {
    VecEnv::new(factory, 1, Key::new(0))
}

fn outcome(envs: &VecEnv, results: VecStep) -> u64 {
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
    Outlier::find(space, &bytes, 0.0).as_ref().map(Outlier::to_string)
}
