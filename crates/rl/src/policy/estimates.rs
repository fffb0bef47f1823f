//! What a policy knows besides its actions.

use keyfold_array::prelude::*;
use keyfold_array::{Operand, device_put};
use keyfold_envs::Observations;

use super::Policy;
use crate::actor::{nonzero, to_choices};
use crate::nn::{BodySpec, Encoder, Inputs, Memory, Network, Role, Torso};
use crate::{ActorPass, Fault, Output};

/// The networks that estimate a policy's values. Their meaning depends on the actor's [`Output`].
///
/// | Output | Each network gives |
/// | --- | --- |
/// | `Logits`, `Means`, `ScaledMeans`, `TanhMeans` | The value of a state |
/// | `Scores` | The value of a state, and the scores are advantages. With no network the scores are Q-values. |
/// | `Squashed`, `Tanh` | The value of a state and a choice, of which the least counts |
#[derive(Clone, Debug, Default, Tree)]
#[non_exhaustive]
pub struct Critic {
    /// Each network has one output, or a logit for each atom of the `support`.
    pub networks: Vec<Network>,
    /// The values of a state and a continuous choice, if `networks` are for states and the policy
    /// learnt both, as IQL does.
    pub action_networks: Vec<Network>,
    /// `f32[atoms]`: the returns that a categorical critic gives probabilities for.
    pub support: Option<Array>,
    /// `f32[1]`: what rewards were multiplied by, if they were normalised.
    pub reward_scale: Option<Array>,
}

impl Critic {
    /// Whether the networks of an actor with this `output` take a choice after the features.
    pub(crate) fn takes_actions(output: Output) -> bool {
        matches!(output, Output::Squashed(_) | Output::Tanh)
    }

    fn least(&self, networks: &[Network], inputs: &Inputs) -> Result<Array, Fault> {
        let values = networks.iter().map(|network| {
            let outputs = network.forward(from_first_state(&network.torso, inputs));
            match &self.support {
                Some(support) => (outputs.softmax(-1) * support).sum_axis(-1),
                None => outputs.squeeze_axis(-1),
            }
        });
        let lack = "the policy has no critic: it learnt or was imported without one, or its file is \
                    of format version 1";
        Ok(values.reduce(|least, values| least.minimum(values)).ok_or(lack)?)
    }

    fn in_task_units(&self, values: Array) -> Array {
        self.reward_scale.iter().fold(values, |values, scale| values / scale.get(0))
    }
}

/// `inputs` with the first state of a recurrent `torso`. Their first axis is then time.
fn from_first_state(torso: &Torso, inputs: &Inputs) -> Inputs {
    let batch = &inputs.features.shape()[..inputs.features.ndim() - 1];
    let state = torso.first_state(batch.get(1..).unwrap_or_default());
    let starts = device_put(&Array::full(batch, false), inputs.features.device());
    inputs.clone().with_memory(state.map(|state| Memory::new(state, starts)))
}

/// These methods take raw observations with any leading axes `[...]`, and actions as [`Policy::act`]
/// gives them. For a recurrent policy the first axis is time, from the start of an episode. Values
/// also need the parts of the observation that only critics see.
impl Policy {
    /// `[...]`: the discounted return that it expects, in the units of the learner's rewards before
    /// any normalising.
    ///
    /// ```
    /// # use keyfold_rl::{*, array::Array, envs::*};
    /// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
    /// let policy = Trainer::new(&factory, &Setup::new(1000, 4), 0, &A2cConfig::default())?.policy();
    /// let seen = Array::zeros([5, 4]);
    /// assert_eq!(policy.value(&seen)?.shape(), [5]);
    /// assert_eq!(policy.log_prob(&seen, &policy.act(&seen))?, -policy.entropy(&seen)?);
    /// # Ok::<(), Fault>(())
    /// ```
    pub fn value(&self, observations: impl Into<Observations>) -> Result<Array, Fault> {
        let inputs = self.inputs(observations.into())?;
        let values = match self.actor.output {
            Output::Scores => self.scores(&inputs)?.max_axis(-1),
            output if Critic::takes_actions(output) => {
                self.worth(&inputs, &self.pass(&inputs).greedy())?
            }
            _ => self.critic.least(self.state_critics(), &inputs)?,
        };
        Ok(self.critic.in_task_units(values))
    }

    /// `[...]`: the values of `actions`. Without them, `[..., choices]`: the value of each discrete
    /// action, and -inf where it is masked.
    pub fn q_values(
        &self,
        observations: impl Into<Observations>,
        actions: Option<&Array>,
    ) -> Result<Array, Fault> {
        let inputs = self.inputs(observations.into())?;
        let choices = actions.map(|actions| self.choices(&inputs, actions)).transpose()?;
        let has_q_values =
            Critic::takes_actions(self.actor.output) || !self.action_critics().is_empty();
        let values = match (self.actor.output, choices) {
            (Output::Scores, None) => self.scores(&inputs)?,
            (Output::Scores, Some(choices)) => {
                let is_chosen = choices.one_hot(self.actor.action_space().choices()).greater(0);
                where_(is_chosen, self.scores(&inputs)?, 0).sum_axis(-1)
            }
            (_, Some(choices)) if has_q_values => self.worth(&inputs, &choices)?,
            (_, None) if has_q_values => {
                return Err("the actions are continuous, so give those to be valued".into());
            }
            _ => return Err("the policy learnt no Q-values; use `value`".into()),
        };
        Ok(self.critic.in_task_units(values))
    }

    /// `[...]`: the logarithm of the probability of `actions`, or of their density in the environment's
    /// units before any clipping.
    pub fn log_prob(
        &self,
        observations: impl Into<Observations>,
        actions: &Array,
    ) -> Result<Array, Fault> {
        let inputs = self.inputs_to_draw(observations.into())?;
        let choices = self.choices(&inputs, actions)?;
        let log_probs = match self.actor.output {
            Output::Squashed(_) => {
                // A draw may round to a bound, where the density has no logarithm.
                let inside = f64::from(1f32.next_down());
                let log_probs = self
                    .pass(&inputs)
                    .gaussian()
                    .squashed()
                    .log_prob(&choices.clip(-inside, inside));
                where_(
                    choices.abs().less_equal(1.0 + 1e-5).all_axis(-1),
                    log_probs,
                    f64::NEG_INFINITY,
                )
            }
            _ => self.pass(&inputs).distribution().log_prob(&choices),
        };
        Ok(log_probs - self.log_volume())
    }

    /// `[...]`: the entropy of the distribution that [`Self::log_prob`] describes, in nats.
    pub fn entropy(&self, observations: impl Into<Observations>) -> Result<Array, Fault> {
        let inputs = self.inputs_to_draw(observations.into())?;
        let entropy = match self.actor.output {
            Output::Squashed(_) => self.pass(&inputs).gaussian().squashed().entropy(),
            _ => self.pass(&inputs).distribution().entropy(),
        };
        Ok(entropy + self.log_volume())
    }

    /// The networks that give the value of a state.
    pub(crate) fn state_critics(&self) -> &[Network] {
        if Critic::takes_actions(self.actor.output) { &[] } else { &self.critic.networks }
    }

    /// The networks that give the value of a state and a choice.
    pub(crate) fn action_critics(&self) -> &[Network] {
        let Critic { networks, action_networks, .. } = &self.critic;
        if Critic::takes_actions(self.actor.output) { networks } else { action_networks }
    }

    /// The rough size of the values of states, in scaled rewards. It is their root mean square for
    /// features that are standard normal, as normalised observations nearly are.
    pub(crate) fn typical_value(&self) -> Option<Array> {
        let width = BodySpec::after(Role::Actor, &self.encoder).inputs;
        let features = random::normal(Key::new(0), [64, width]).into();
        let shared = self.shared.forward(from_first_state(&self.shared, &features));
        Some(self.critic.least(self.state_critics(), &shared).ok()?.square().mean().sqrt())
    }

    /// The shared features of all the parts.
    fn inputs(&self, observations: Observations) -> Result<Inputs, Fault> {
        self.check(&observations)?;
        if let Err(problem) = self.encoder.encoding.batch_of(&observations, &[]) {
            return Err(format!("{problem}; values need the parts in `network.critic_only`").into());
        }
        Ok(self.shared_features(&self.encoder, observations))
    }

    fn shared_features(&self, encoder: &Encoder, observations: Observations) -> Inputs {
        let observations = device_put(&observations, self.actor.network.head.bias.device());
        self.shared.forward(from_first_state(&self.shared, &encoder.apply(observations)))
    }

    fn pass(&self, inputs: &Inputs) -> ActorPass<'_> {
        self.actor.forward(from_first_state(&self.actor.network.torso, inputs))
    }

    fn inputs_to_draw(&self, observations: Observations) -> Result<Inputs, Fault> {
        if !self.actor.is_stochastic() {
            return Err("the policy has no distribution of actions; use `q_values`".into());
        }
        self.check(&observations)?;
        Ok(self.shared_features(&self.encoder.for_actor(), observations))
    }

    /// The choices that `actions` stand for, one for each of `inputs`.
    fn choices(&self, inputs: &Inputs, actions: &Array) -> Result<Array, Fault> {
        let space = self.actor.action_space();
        let features = &inputs.features;
        let batch = &features.shape()[..features.ndim() - 1];
        let dtype = space.flat().dtype();
        let shape = [batch, &space.flat().shape()].concat();
        if actions.dtype() != dtype || actions.shape() != shape {
            let given = format!("{}{:?}", actions.dtype(), actions.shape());
            return Err(format!("the actions are {given}, but must be {dtype}{shape:?}").into());
        }
        let actions = device_put(actions, features.device());
        for ((_, part), (_, given)) in space.parts().zip(space.parts_of(&actions)) {
            let integers = if part.choices() > 0 { given.as_slice::<i32>() } else { &[] };
            let mut pairs = integers.iter().zip(part.classes().iter().cycle());
            if !pairs.all(|(&class, &count)| (0..count).contains(&(class as usize))) {
                return Err(format!("an action is not in {space}").into());
            }
        }
        Ok(to_choices(&actions, space, self.actor.output))
    }

    /// The logarithm of the volume of the actions that a unit cube of choices stands for.
    fn log_volume(&self) -> Operand {
        self.actor.units().map_or(0.into(), |[_, half]| nonzero(&half).log().sum().into())
    }

    fn scores(&self, inputs: &Inputs) -> Result<Array, Fault> {
        let scores =
            self.actor.network.forward(from_first_state(&self.actor.network.torso, inputs));
        if self.critic.networks.is_empty() {
            return Ok(inputs.masked(&scores));
        }
        let state = self.critic.least(self.state_critics(), inputs)?.expand_dims(-1);
        Ok(inputs.masked(&(state + &scores - scores.mean_axis(keepdims(-1)))))
    }

    fn worth(&self, inputs: &Inputs, choices: &Array) -> Result<Array, Fault> {
        self.critic.least(
            self.action_critics(),
            &(&Array::concatenate(&[&inputs.features, choices], -1)).into(),
        )
    }
}
