//! Acting, one step at a time.

use keyfold_array::prelude::*;
use keyfold_array::{Bindable, read_back};
use keyfold_envs::{Observations, Space, VecEnv, VecEnvError, VecStep};

use super::exploration::{Exploration, Turn};
use crate::actor::to_actions;
use crate::nn::Encoder;
use crate::normalize::Normalizer;
use crate::phases::Phase;
use crate::replay::Transition;
use crate::{Compiled, Networks, Output, Setup, Task};

/// Where choices lie: continuous ones are squashed.
pub(super) fn choice_space(task: &Task) -> Space {
    match &task.action_space {
        discrete if discrete.choices() > 0 => discrete.clone(),
        _ => Space::symmetric(vec![1.0; task.action_width()]),
    }
}

/// A [`Turn`] before its observations are encoded, with the exploration that acts on it.
#[derive(Tree)]
pub(super) struct Request<E> {
    pub exploration: E,
    pub encoder: Encoder,
    pub observations: Observations,
    pub starts: Array,
    pub progress: Array,
    pub key: Key,
}

impl<E: Exploration> Request<E> {
    pub fn decide(self, networks: &Networks, actions: &Space) -> (Decision, E) {
        let Self { mut exploration, encoder, observations, starts, progress, key } = self;
        let turn = Turn { inputs: encoder.apply(observations), starts, progress, key };
        (Decision::of(exploration.choose(networks, turn), actions), exploration)
    }
}

#[derive(Tree)]
pub(super) struct Decision {
    choices: Array,
    /// If they are not the choices themselves.
    actions: Option<Array>,
}

impl Decision {
    pub fn of(choices: Array, actions: &Space) -> Self {
        let actions = (actions.choices() == 0).then(|| to_actions(&choices, actions, Output::Tanh));
        Self { choices, actions }
    }

    pub fn actions(&self) -> &Array {
        self.actions.as_ref().unwrap_or(&self.choices)
    }

    /// The step from `observation` that it made.
    pub fn led_to(self, observation: Observations, results: VecStep) -> Transition<Observations> {
        let VecStep {
            rewards: reward,
            next_observations: next_observation,
            terminated,
            truncated,
            ..
        } = results;
        Transition {
            observation,
            action: self.choices,
            reward,
            next_observation,
            terminated,
            truncated,
        }
    }
}

/// Acts at random during the warm-up, and then as an [`Exploration`] does.
pub(super) struct Collector<E> {
    warmup_steps: u64,
    setup: Setup,
    choices: Space,
    decide_on: Compiled<Array, Decision>,
    explore: Bindable<Networks, Request<E>, (Decision, E)>,
    renew: Compiled<E, E>,
}

impl<E: Exploration> Collector<E> {
    pub fn new(task: &Task, warmup_steps: u64) -> Self {
        let actions = task.action_space.clone();
        let explore = move |networks, request: Request<E>| request.decide(&networks, &actions);
        let renew = |mut exploration: E| {
            exploration.renew();
            exploration
        };
        let actions = task.action_space.clone();
        Self {
            warmup_steps,
            setup: task.setup.clone(),
            choices: choice_space(task),
            decide_on: Box::new(jit(move |choices| Decision::of(choices, &actions))),
            explore: Bindable::new(explore),
            renew: Box::new(jit(renew)),
        }
    }

    /// What [`Self::step`] decides with, for as long as `networks` stay as they are.
    pub fn bind(&self, networks: Networks) -> impl FnMut(Request<E>) -> (Decision, E) {
        self.explore.bind(networks)
    }

    /// Takes a step in each environment, which `normalizer` observes.
    pub fn step(
        &self,
        envs: &mut VecEnv,
        explore: impl FnOnce(Request<E>) -> (Decision, E),
        exploration: &mut E,
        normalizer: &mut Normalizer,
        key: Key,
    ) -> Result<Transition<Observations>, VecEnvError> {
        let before = envs.steps();
        let observation = envs.observations().clone();
        let decision = Phase::Acting.run(|| {
            if before < self.warmup_steps {
                return self.at_random(key, &observation, envs.num_envs());
            }
            let decision;
            (decision, *exploration) = explore(Request {
                exploration: tree::map(exploration, Array::clone),
                encoder: normalizer.encoder(),
                observations: observation.clone(),
                starts: envs.starts().clone(),
                progress: self.setup.progress(before).into(),
                key,
            });
            decision
        });
        read_back(&decision);
        let results = Phase::Environment.run(|| envs.step(decision.actions()))?;
        normalizer.observe(&observation, &results);
        if exploration.renew_every().is_some_and(|every| envs.steps() / every > before / every) {
            *exploration = (self.renew)(tree::map(exploration, Array::clone));
        }
        Ok(decision.led_to(observation, results))
    }

    fn at_random(&self, key: Key, observations: &Observations, envs: usize) -> Decision {
        let choices = match &observations.mask {
            Some(masks) => self.choices.sample_allowed(key, masks),
            None => self.choices.sample(key, envs),
        };
        match self.choices {
            Space::Box(_) => (self.decide_on)(choices),
            _ => Decision { choices, actions: None },
        }
    }
}
