use keyfold_array::prelude::*;
use keyfold_envs::Space;

use super::{Actor, Output};
use crate::distributions::{Categorical, Distribution, Gaussian, Mixed, MultiCategorical};
use crate::nn::Inputs;

/// Keeps the standard deviation of state-dependent noise above 0 where no feature is active.
const LEAST_VARIANCE: f64 = 1e-6;

/// What an [`Actor`] has made of `[...]` inputs.
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, envs::Space, nn::*};
/// let network = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 3), 2);
/// let actor = Actor::new(network, Output::Logits, &Space::Discrete(2));
/// let pass = actor.forward(&Array::ones([5, 3]));
/// assert_eq!(pass.distribution().log_prob(&pass.greedy()).shape(), [5]);
/// ```
#[derive(Debug)]
pub struct ActorPass<'a> {
    actor: &'a Actor,
    hidden: Inputs,
    outputs: Array,
}

impl<'a> ActorPass<'a> {
    #[track_caller]
    pub(super) fn new(actor: &'a Actor, hidden: Inputs) -> Self {
        Self { actor, outputs: actor.network.apply_head(&hidden.features), hidden }
    }

    /// The best of the choices that any mask allows.
    pub fn greedy(&self) -> Array {
        match self.actor.output {
            _ if self.is_mixed() => self.mixed().mode(),
            Output::Logits | Output::Scores => self.categorical().mode(),
            Output::Means | Output::ScaledMeans => self.outputs.clone(),
            Output::Squashed(_) => self.gaussian().squashed().mode(),
            Output::Tanh | Output::TanhMeans => self.outputs.tanh(),
        }
    }

    /// `[..., choices]`: the logits or scores of discrete actions, and -inf where they are masked.
    pub fn scores(&self) -> Array {
        self.hidden.masked(&self.half(0))
    }

    /// The distribution of choices, before any squashing. Panics unless the actor is stochastic.
    #[track_caller]
    pub fn distribution(&self) -> Distribution {
        match self.actor.output {
            _ if self.is_mixed() => Distribution::Mixed(self.mixed()),
            Output::Logits => self.categorical(),
            _ => Distribution::Gaussian(self.gaussian()),
        }
    }

    /// As [`Self::distribution`], of the continuous choices. Panics if there are none.
    #[track_caller]
    pub fn gaussian(&self) -> Gaussian {
        let hidden = &self.hidden.features;
        match (self.actor.output, &self.actor.log_std) {
            (output, Some(log_std)) if output.is_clipped() => {
                let means =
                    if output.squashes_means() { self.half(1).tanh() } else { self.half(1) };
                Gaussian::new(&means, &self.spread(log_std, &stop_gradient(hidden)))
            }
            (Output::Squashed(_), Some(log_std)) => {
                let limit = Actor::SDE_MEAN_LIMIT;
                Gaussian::new(&self.outputs.clip(-limit, limit), &self.spread(log_std, hidden))
            }
            (Output::Squashed([least, most]), None) => {
                let halves = self.outputs.split(2, -1);
                Gaussian::new(&halves[0], &halves[1].clip(least, most))
            }
            (output, _) => panic!("gaussian: an actor of {output:?} with this `log_std` has none"),
        }
    }

    /// Random choices, from weights that [`Actor::draw_sde`] gave, or else from `key`. An actor that
    /// is not stochastic is greedy.
    #[track_caller]
    pub fn sample(&self, key: Key, sde: Option<&Array>) -> Array {
        let raw = match (sde, &self.actor.log_std) {
            _ if !self.actor.is_stochastic() => return self.greedy(),
            (Some(weights), Some(log_std)) => {
                let hidden = self.hidden.features.expand_dims(-1);
                let noise = (hidden * self.deviations(log_std) * weights).sum_axis(-2);
                match self.is_mixed() {
                    true => self.mixed().joined(|it| it.sample(key), |it| it.mode() + noise),
                    false => self.gaussian().mode() + noise,
                }
            }
            _ => self.distribution().sample(key),
        };
        if matches!(self.actor.output, Output::Squashed(_)) { raw.tanh() } else { raw }
    }

    /// `[..., length]`: the recurrent state after each step, if the inputs had a state.
    pub fn next_state(&self) -> Option<Array> {
        self.hidden.memory.as_ref().map(|memory| memory.state.clone())
    }

    fn is_mixed(&self) -> bool {
        matches!(self.actor.action_space(), Space::Dict(_))
    }

    /// The logits (0) or the means (1) of mixed actions. For other actions, all the outputs.
    fn half(&self, which: usize) -> Array {
        match self.is_mixed() {
            true => {
                self.outputs.split_at([self.actor.action_space().choices()], -1).swap_remove(which)
            }
            false => self.outputs.clone(),
        }
    }

    fn mixed(&self) -> Mixed {
        let classes: Vec<usize> = self.actor.action_space().integers().collect();
        let discrete =
            (!classes.is_empty()).then(|| MultiCategorical::new(&self.scores(), &classes));
        Mixed::new(discrete, (self.actor.output != Output::Logits).then(|| self.gaussian()))
    }

    fn categorical(&self) -> Distribution {
        match self.actor.action_space() {
            Space::MultiDiscrete(classes) => {
                Distribution::MultiCategorical(MultiCategorical::new(&self.scores(), classes))
            }
            _ => Distribution::Categorical(Categorical::new(&self.scores())),
        }
    }

    /// The logarithms of the choices' standard deviations.
    fn spread(&self, log_std: &Array, hidden: &Array) -> Array {
        if !self.actor.has_sde() {
            return log_std.clone();
        }
        let variance = hidden.square().matmul(&self.deviations(log_std).square());
        0.5 * (variance + LEAST_VARIANCE).log()
    }

    /// The standard deviations of the weights of state-dependent noise.
    fn deviations(&self, log_std: &Array) -> Array {
        match self.actor.sde_expln {
            true => where_(log_std.greater(0), 1 + log_std.relu().log1p(), log_std.exp()),
            false => log_std.exp(),
        }
    }
}
