//! A trained policy.

mod estimates;
mod file;
mod graphs;
mod networks;
mod player;

use std::sync::{Arc, LazyLock};

use keyfold_array::{Array, DType, Key, Tree, device_put, jit};
use keyfold_envs::{Interface, Observations, Space, VecEnv};

pub use self::estimates::Critic;
pub use self::networks::Networks;
pub use self::player::Player;
use crate::nn::{Arithmetic, Encoder, Encoding, Memory, Torso};
use crate::{Actor, Fault};

/// A map from an environment's observations to its actions, with all that it needs to act the same
/// anywhere. Acting never changes it. Only its values need the [critics' own](Encoder::critic_only)
/// parts of an observation.
///
/// ```no_run
/// # use keyfold_rl::{Policy, array::Array};
/// let policy = Policy::load("runs/ppo_cartpole-1/seed-0/policy.safetensors")?;
/// let action: i32 = policy.act(&Array::from([0.0, 0.1, 0.0, -0.2])).item();
/// # Ok::<(), keyfold_rl::FileError>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Policy {
    /// From observations to features.
    pub encoder: Encoder,
    /// The layers that the actor and the critic have in common.
    pub shared: Torso,
    /// From features to actions.
    pub actor: Actor,
    /// From features to values.
    pub critic: Critic,
    /// How the environment's own points differ from the policy's, if they do.
    #[tree(static)]
    pub interface: Option<Arc<Interface>>,
}

/// All that [`Policy::step`] computes with.
#[derive(Tree)]
struct Request {
    encoder: Encoder,
    networks: Networks,
    observations: Observations,
    memory: Option<Memory>,
    key: Option<Key>,
}

type Decide = Box<dyn Fn(Request) -> (Array, Option<Array>) + Send + Sync>;

/// All policies share this function, so that each evaluation of a run does not compile anew.
static DECIDE: LazyLock<Decide> = LazyLock::new(|| {
    Box::new(jit(|Request { encoder, networks, observations, memory, key }| {
        let pass = networks.act(encoder.apply(observations).with_memory(memory));
        let choices = key.map_or_else(|| pass.greedy(), |key| pass.sample(key, None));
        (networks.actor.to_actions(&choices), pass.next_state())
    }))
});

impl Policy {
    /// A policy of these parts, with no critic.
    pub fn new(encoder: Encoder, actor: Actor) -> Self {
        Self {
            encoder,
            shared: Torso::default(),
            actor,
            critic: Critic::default(),
            interface: None,
        }
    }

    /// The policy as its file holds it. Its actions then do not depend on the size of their batch.
    pub(crate) fn in_full_precision(mut self) -> Self {
        let critics = self.critic.networks.iter_mut().chain(&mut self.critic.action_networks);
        let networks = critics.chain([&mut self.actor.network]);
        for torso in networks.map(|network| &mut network.torso).chain([&mut self.shared]) {
            torso.arithmetic = Arithmetic::Full;
        }
        self
    }

    /// Whether the policy has a recurrent state.
    pub fn is_recurrent(&self) -> bool {
        self.shared.state_len() + self.actor.network.torso.state_len() > 0
    }

    /// `f32[...batch, length]`: the recurrent state at the start of an episode, if there is a state.
    pub fn first_state(&self, batch: &[usize]) -> Option<Array> {
        self.actor.network.first_state_after(&self.shared, batch)
    }

    /// The networks that it acts with.
    pub fn acting_networks(&self) -> Networks {
        Networks::new(self.shared.clone(), self.actor.clone(), [])
    }

    /// Whether the policy was made for the spaces of `envs`, and for their masks if they have any.
    /// They may lack the parts that only critics see.
    pub fn fits(&self, envs: &VecEnv) -> bool {
        self.fits_spaces(
            envs.observation_space(),
            envs.action_space(),
            envs.observations().mask.is_some(),
        )
    }

    pub(crate) fn fits_spaces(
        &self,
        observations: &Space,
        actions: &Space,
        has_masks: bool,
    ) -> bool {
        let given = Encoding::of(observations);
        (given == *self.encoder.encoding || given == *self.encoder.for_actor().encoding)
            && self.actor.action_space() == actions
            && self.encoder.takes_masks == has_masks
    }

    /// The greedy actions for raw observations with any leading axes. Panics if [`Self::check`]
    /// refuses them, or if it is recurrent; a [`Player`] acts for any policy.
    #[track_caller]
    pub fn act(&self, observations: impl Into<Observations>) -> Array {
        self.step(observations, None, None).0
    }

    /// As [`Self::act`], but drawn from the actor's distribution if it has one.
    #[track_caller]
    pub fn sample(&self, observations: impl Into<Observations>, key: Key) -> Array {
        self.step(observations, None, Some(key)).0
    }

    /// The actions, drawn if there is a `key`, and a recurrent policy's next state. Panics if
    /// [`Self::check`] refuses the observations, or a recurrent policy has no `memory` for them.
    #[track_caller]
    pub fn step(
        &self,
        observations: impl Into<Observations>,
        memory: Option<Memory>,
        key: Option<Key>,
    ) -> (Array, Option<Array>) {
        let observations = observations.into();
        if let Err(problem) = self.check(&observations) {
            panic!("act: {problem}");
        }
        assert!(
            memory.is_some() || !self.is_recurrent(),
            "act: the policy is recurrent, so it needs a state; act through `Player::new(policy)`"
        );
        let memory = memory.filter(|_| self.is_recurrent());
        let device = self.actor.network.head.bias.device();
        let (observations, memory, key) = device_put(&(observations, memory, key), device);
        let networks = self.acting_networks();
        DECIDE(Request { encoder: self.encoder.for_actor(), networks, observations, memory, key })
    }

    /// The leading axes of `observations`, or why it cannot act on them: their parts or shapes are
    /// wrong, or their mask is missing or allows nothing.
    pub fn check<'a>(&self, observations: &'a Observations) -> Result<&'a [usize], Fault> {
        let batch = self.encoder.encoding.batch_of(observations, self.encoder.critic_only())?;
        let actions = self.actor.action_space();
        let Some(mask) = &observations.mask else {
            return match self.encoder.takes_masks {
                true => {
                    Err("the policy learnt with action masks, but the observations have none"
                        .into())
                }
                false => Ok(batch),
            };
        };
        let shape = [batch, &[actions.choices()]].concat();
        if mask.dtype() != DType::Bool || mask.shape() != shape || actions.choices() == 0 {
            let given = format!("{}{:?}", mask.dtype(), mask.shape());
            return Err(
                format!("the action mask is {given}, but {actions} takes bool{shape:?}").into()
            );
        }
        let rows = if mask.is_traced() { &[] } else { mask.as_slice() };
        rows.chunks(actions.choices()).try_for_each(|row| actions.check_mask(row)).map(|()| batch)
    }
}
