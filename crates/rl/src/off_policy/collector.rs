//! How an off-policy agent takes one step, on the host or inside compiled code.

use keyfold_array::Bindable;
use keyfold_array::prelude::*;
use keyfold_envs::{Observations, Space, VecEnvError};

use super::exploration::{Exploration, Turn};
use crate::actor::to_actions;
use crate::collect::{Environments, collect_step};
use crate::nn::{Encoder, Memory};
use crate::normalize::Normalizer;
use crate::replay::Transition;
use crate::{Compiled, Networks, Output, Setup, Task};

/// The environments' actions. If they are continuous, the choices from -1 to 1 come with them.
type Decision = (Array, Option<Array>);

fn decision(choices: Array, actions: &Space) -> Decision {
    match actions.choices() {
        0 => (to_actions(&choices, actions, Output::Tanh), Some(choices)),
        _ => (choices, None),
    }
}

/// A [`Turn`] before its observations are encoded, with the exploration that acts on it.
#[derive(Tree)]
pub(super) struct ExplorationInput<E> {
    exploration: E,
    actor_state: Option<Array>,
    encoder: Encoder,
    observations: Observations,
    starts: Array,
    progress: Array,
    key: Key,
}

/// A step's decision, with the exploration and any recurrent state after that step.
type Explored<E> = (Decision, (E, Option<Array>));

/// Acts at random during the warm-up, and then as an [`Exploration`] does.
pub(super) struct Collector<E> {
    setup: Setup,
    act_at_random: Compiled<(Key, Option<Array>), Decision>,
    explore: Bindable<Networks, ExplorationInput<E>, Explored<E>>,
    renew: Compiled<E, E>,
}

impl<E: Exploration> Collector<E> {
    pub fn new(task: &Task) -> Self {
        let num_envs = task.setup.num_envs;
        let actions = task.action_space.clone();
        let act_at_random = move |(key, masks): (Key, Option<Array>)| {
            decision(random_choices(key, &actions, masks, num_envs), &actions)
        };
        let actions = task.action_space.clone();
        let explore = move |networks: Networks, input: ExplorationInput<E>| {
            let ExplorationInput { mut exploration, encoder, starts, progress, key, .. } = input;
            let memory = input.actor_state.map(|state| Memory::new(state, starts.clone()));
            let inputs = encoder.apply(input.observations).with_memory(memory);
            // The compiler shares this pass with the exploration's own.
            let next_state =
                inputs.memory.as_ref().and_then(|_| networks.act(&inputs).next_state());
            let choices = exploration.choose(&networks, Turn { inputs, starts, progress, key });
            (decision(choices, &actions), (exploration, next_state))
        };
        let renew = |mut exploration: E| {
            exploration.renew();
            exploration
        };
        Self {
            setup: task.setup.clone(),
            act_at_random: Box::new(jit(act_at_random)),
            explore: Bindable::new(explore),
            renew: Box::new(jit(renew)),
        }
    }

    /// The acting policy for [`Self::step`], which serves for as long as `networks` do not change.
    pub fn bind(&self, networks: Networks) -> impl FnMut(ExplorationInput<E>) -> Explored<E> {
        self.explore.bind(networks)
    }

    /// Takes a step in each environment, which `normalizer` observes. Without a `policy` the actions
    /// are random.
    pub fn step(
        &self,
        envs: &mut impl Environments,
        policy: Option<impl FnOnce(ExplorationInput<E>) -> Explored<E>>,
        (exploration, actor_state): (&mut E, &mut Option<Array>),
        normalizer: &mut Normalizer,
        key: Key,
    ) -> Result<Transition<Observations>, VecEnvError> {
        let progress = envs.progress(&self.setup);
        let step = collect_step(envs, |observations, starts| {
            let Some(policy) = policy else {
                return (self.act_at_random)((key, observations.mask.clone()));
            };
            let decision;
            (decision, (*exploration, *actor_state)) = policy(ExplorationInput {
                exploration: tree::map(exploration, Array::clone),
                actor_state: actor_state.take(),
                encoder: normalizer.encoder(),
                observations: observations.clone(),
                starts: starts.clone(),
                progress,
                key,
            });
            decision
        })?;
        normalizer.observe(&step.observations, &step.results);
        if let Some(every) = exploration.renew_every() {
            let current = tree::map(exploration, Array::clone);
            *exploration = envs.if_due(every, -1..0, current, &self.renew);
        }
        Ok(Transition {
            observation: step.observations,
            // A buffer stores continuous choices from -1 to 1, before they are scaled into actions.
            action: step.extras.unwrap_or(step.actions),
            reward: step.results.rewards,
            next_observation: step.results.next_observations,
            terminated: step.results.terminated,
            truncated: step.results.truncated,
        })
    }
}

/// Uniform choices for `num_envs` environments, among the choices that any `masks` allow.
fn random_choices(key: Key, actions: &Space, masks: Option<Array>, num_envs: usize) -> Array {
    if actions.choices() == 0 {
        return random::uniform_between(key, [num_envs, actions.shape().iter().product()], -1, 1);
    }
    let classes = Vec::from_iter(actions.integers().map(|classes| classes as u32));
    let bits = random::bits(key, [num_envs, classes.len()]);
    let Some(mut masks) = masks else {
        let choices = below(&bits, &Array::from(classes)).astype(DType::I32);
        return choices.reshape([vec![num_envs], actions.shape()].concat());
    };
    let choose = |(part, classes): (usize, usize)| {
        let allowed_so_far = masks.get(s![.., ..classes]).astype(DType::U32).cumsum(1);
        masks = masks.get(s![.., classes..]);
        let rank = below(&bits.get(s![.., part]), &allowed_so_far.get(s![.., -1]));
        allowed_so_far.less_equal(rank.expand_dims(1)).astype(DType::I32).sum_axis(1)
    };
    let choices = Vec::from_iter(actions.integers().enumerate().map(choose));
    Array::stack(&choices, 1).reshape([vec![num_envs], actions.shape()].concat())
}

/// `bits * count / 2^32`, rounded down, which is a uniform integer below `count`. It multiplies 16
/// bits at a time, since a GPU may have no wider integers than `u32`.
fn below(bits: &Array, count: &Array) -> Array {
    let [(bits_high, bits_low), (count_high, count_low)] =
        [bits, count].map(|word| (word >> 16, word & 0xffff));
    let first = &bits_high * &count_low + ((&bits_low * count_low) >> 16);
    let second = bits_low * &count_high + (&first & 0xffff);
    bits_high * count_high + (first >> 16) + (second >> 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_choices_are_the_draws_of_the_space_itself() {
        let key = || Key::new(7);
        let parts = Space::MultiDiscrete(vec![3, 1, 5]);
        for space in [Space::Discrete(1_000_003), parts.clone(), Space::symmetric(vec![1.0; 3])] {
            assert_eq!(random_choices(key(), &space, None, 500), space.sample(key(), 500));
        }
        let always = Array::from([false, true, false, true, false, false, false, false, true]);
        let masks = random::bernoulli(Key::new(8), [500, 9], 0.5) | always;
        let drawn = random_choices(key(), &parts, Some(masks.clone()), 500);
        assert_eq!(drawn, parts.sample_allowed(key(), &masks));
    }
}
