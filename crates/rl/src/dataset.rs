//! Recorded episodes to learn from.

use std::fmt;
use std::sync::Arc;

use keyfold_array::prelude::*;
use keyfold_envs::{Interface, Observations, Recording, Space};

use crate::replay::Transition;
use crate::{Fault, SettingError, Task};

/// The episodes of a [`Dataset`], as they are read.
pub type Episodes = Box<dyn Iterator<Item = Result<Recording, Fault>>>;
type Read = dyn Fn(&Interface, [&Space; 2]) -> Result<Episodes, Fault> + Send + Sync;

/// Episodes for a [`Setup`](crate::Setup), with their observations before any frame stack. They
/// are read when a run takes its first step, and its checkpoints have them from then on.
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, envs::*};
/// let (factory, (sender, episodes)) = (EnvFactory::new(|| Ok(CartPole::v1())), std::sync::mpsc::channel());
/// let expert = |seen: &Observations, _: &Array| seen.array().get(s![.., 3]).greater(0).astype(DType::I32);
/// evaluate(&factory.recording(move |it| Ok(sender.send(it)?)), 5, Key::new(0), expert)?;
///
/// let mut setup = Setup::new(100, 1);
/// setup.dataset = Some(Dataset::of(episodes.try_iter().collect()));
/// Trainer::new(&factory, &setup, 0, &BcConfig::default())?.step()?;
/// # Ok::<(), TrainError>(())
/// ```
#[derive(Clone)]
pub struct Dataset {
    steps: usize,
    read: Arc<Read>,
}

impl Dataset {
    /// A dataset of `episodes`.
    pub fn of(episodes: Vec<Recording>) -> Self {
        let steps = episodes.iter().map(|it| it.actions.len()).sum();
        let all = Arc::new(episodes);
        Self::new(steps, move |_, _| {
            let all = all.clone();
            Ok(Box::new((0..all.len()).map(move |at| Ok(all[at].clone()))))
        })
    }

    /// A dataset of `steps` steps in all. `read` gives its episodes for a task's interface and its
    /// spaces of observations and actions.
    pub fn new(
        steps: usize,
        read: impl Fn(&Interface, [&Space; 2]) -> Result<Episodes, Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { steps, read: Arc::new(read) }
    }

    /// The number of steps in all its episodes.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Each episode's `[T, ...]` steps as `task` would give them. An episode's last step ends it.
    pub fn episodes(
        &self,
        task: &Task,
    ) -> Result<impl Iterator<Item = Result<Transition<Observations>, SettingError>>, SettingError>
    {
        let refusal =
            |cause: Fault| SettingError::new("dataset", format!("cannot be used: {cause}"));
        let plain = || Interface::of(&task.observation_space, &task.action_space).into();
        let interface = task.interface.clone().unwrap_or_else(plain);
        let own = interface.without_last_step();
        let observations = match &task.observation_space {
            Space::Dict(parts) => Space::Dict(parts[..own.observations.len()].to_vec()),
            single => single.clone(),
        };
        let episodes = (self.read)(&own, [&observations, &task.action_space]).map_err(refusal)?;
        let declared = self.steps;
        let mut found = 0;
        let steps = move |(at, episode): (usize, Result<Recording, Fault>)| {
            let steps = episode.and_then(|episode| {
                found += episode.actions.len();
                if found > declared {
                    return Err(format!(
                        "there are more than the {declared} steps that it declares"
                    )
                    .into());
                }
                (!episode.actions.is_empty())
                    .then(|| steps_of(episode, &interface, task))
                    .transpose()
            });
            steps.map_err(|cause| refusal(format!("in episode {at}, {cause}").into())).transpose()
        };
        Ok(episodes.enumerate().filter_map(steps))
    }
}

fn steps_of(
    episode: Recording,
    interface: &Interface,
    task: &Task,
) -> Result<Transition<Observations>, Fault> {
    let (seen, action) = episode.to_arrays(interface, &task.action_space, task.has_masks)?;
    let last = episode.actions.len() - 1;
    let truncated = episode.terminated.iter().enumerate().map(|(at, ends)| at == last && !ends);
    Ok(Transition {
        observation: tree::map(&seen, |leaf| leaf.get(s![..-1])),
        next_observation: tree::map(&seen, |leaf| leaf.get(s![1..])),
        truncated: truncated.collect::<Vec<_>>().into(),
        terminated: episode.terminated.into(),
        reward: episode.rewards.into(),
        action,
    })
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({} steps)", self.steps)
    }
}
