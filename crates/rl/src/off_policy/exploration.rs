//! The ways to act while learning.

use keyfold_array::prelude::*;

use crate::distributions::epsilon_greedy;
use crate::nn::Inputs;
use crate::{ActionNoise, Actor, Metrics, Networks, Schedule, Task};

/// A way to explore, with any noise that it keeps. The driver compiles its functions.
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, off_policy::*};
/// /// Each action by the softmax of the scores.
/// #[derive(Tree)]
/// struct Boltzmann;
///
/// impl Exploration for Boltzmann {
///     fn choose(&mut self, networks: &Networks, turn: Turn) -> Array {
///         distributions::Categorical::new(&networks.act(turn.inputs).scores()).sample(turn.key)
///     }
/// }
/// ```
pub trait Exploration: Tree + 'static {
    /// The [choices](Actor) of the `N` environments, once the warm-up is over.
    fn choose(&mut self, networks: &Networks, turn: Turn) -> Array;

    /// The steps of the run between calls of [`Self::renew`], if there are any.
    fn renew_every(&self) -> Option<u64> {
        None
    }

    /// Draws new noise.
    fn renew(&mut self) {}

    /// Adds to the metrics of an iteration, when the share `progress` of the run is done.
    fn report(&self, _progress: f64, metrics: Metrics) -> Metrics {
        metrics
    }
}

/// What an [`Exploration`] is given to choose one step's actions in the `N` environments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Turn {
    /// The encoded observations, with any masks.
    pub inputs: Inputs,
    /// `bool[N]`: whether each environment has just begun an episode.
    pub starts: Array,
    /// The share of the run that is done, for [`Schedule::trace`].
    pub progress: Array,
    /// The key for the exploration's noise.
    pub key: Key,
}

/// Takes the action with the best score, or with this probability a random action.
#[derive(Clone, Debug, Tree)]
pub struct EpsilonGreedy(#[tree(static)] pub Schedule);

impl Exploration for EpsilonGreedy {
    fn choose(&mut self, networks: &Networks, turn: Turn) -> Array {
        epsilon_greedy(turn.key, &networks.act(turn.inputs).scores(), &self.0.trace(&turn.progress))
    }

    fn report(&self, progress: f64, metrics: Metrics) -> Metrics {
        metrics.with("rollout/exploration_rate", self.0.at(progress))
    }
}

/// A draw from the actor's own distribution. The default holds no noise.
#[derive(Clone, Debug, Default, Tree)]
pub struct Sampling {
    sde: Option<HeldNoise>,
}

#[derive(Clone, Debug, Tree)]
struct HeldNoise {
    weights: Array,
    /// The key for the next weights.
    key: Key,
    #[tree(static)]
    steps: u64,
}

impl Sampling {
    /// Sampling that holds any state-dependent noise of `actor` for this many `steps` of the run.
    pub fn holding_sde(actor: &Actor, mut key: Key, task: &Task, steps: u64) -> Self {
        let weights = actor.draw_sde(key.fresh(), task.setup.num_envs);
        Self { sde: weights.map(|weights| HeldNoise { weights, key, steps }) }
    }
}

impl Exploration for Sampling {
    fn choose(&mut self, networks: &Networks, turn: Turn) -> Array {
        let weights = self.sde.as_ref().map(|sde| &sde.weights);
        let choices = networks.act(turn.inputs).sample(turn.key, weights);
        if networks.actor.output.is_clipped() { choices.clip(-1, 1) } else { choices }
    }

    fn renew_every(&self) -> Option<u64> {
        self.sde.as_ref().map(|sde| sde.steps)
    }

    fn renew(&mut self) {
        if let Some(HeldNoise { weights, key, .. }) = &mut self.sde {
            *weights = random::normal_like(key.fresh(), weights);
        }
    }
}

/// The greedy continuous choice, plus noise that starts again with each episode.
#[derive(Clone, Debug, Tree)]
pub struct AddedNoise {
    /// `[N, width]`: the noise of the latest step.
    noise: Array,
    #[tree(static)]
    kind: ActionNoise,
}

impl AddedNoise {
    /// Noise of this `kind`, for the actions of `task`.
    pub fn new(kind: ActionNoise, task: &Task) -> Self {
        Self { noise: Array::zeros([task.setup.num_envs, task.action_width()]), kind }
    }
}

impl Exploration for AddedNoise {
    fn choose(&mut self, networks: &Networks, turn: Turn) -> Array {
        let previous = where_(turn.starts.expand_dims(1), 0, &self.noise);
        self.noise = self.kind.next(&previous, &turn.progress, turn.key);
        (networks.act(turn.inputs).greedy() + &self.noise).clip(-1, 1)
    }
}
