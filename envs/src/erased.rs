//! An environment without its types.

use std::borrow::Cow;
use std::sync::Arc;

use keyfold_array::{Array, Key};

use crate::batch::Seat;
use crate::point::{decode, encode};
use crate::{AnyPoint, Env, EnvError, Frame, GoalRule, Interface, Outcome, Space, Step};

pub(crate) type Metrics = Vec<(Cow<'static, str>, f64)>;

/// What is left of a [`Step`] once its observation and metrics have been handed on.
#[derive(Clone, Copy)]
pub(crate) struct Earned {
    pub reward: f32,
    /// The reward that counts for the score.
    pub score: f32,
    pub outcome: Outcome,
    pub is_success: Option<bool>,
}

/// An [`Env`] whose type is chosen at run time, as [`EnvFactory::make`](crate::EnvFactory::make)
/// gives it. Its observations, actions and rewards are checked.
pub struct AnyEnv {
    pub(crate) observations: Space,
    pub(crate) actions: Space,
    pub(crate) ignores_masks: bool,
    /// Its place in a batch.
    pub(crate) seat: Option<Seat>,
    pub(crate) interface: Option<Arc<Interface>>,
    /// Whether it gave a mask when it was first asked.
    has_masks: Option<bool>,
    env: Box<dyn Erased>,
}

impl std::fmt::Debug for AnyEnv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnyEnv").field("actions", &self.actions).finish_non_exhaustive()
    }
}

impl AnyEnv {
    pub(crate) fn new(env: impl Env + 'static) -> Result<Self, EnvError> {
        let (observations, actions) = (env.observation_space(), env.action_space());
        Space::check(&observations, &actions)?;
        let is_mixed = matches!(actions, Space::Dict(_));
        Ok(Self {
            interface: is_mixed.then(|| Interface::of(&observations, &actions).into()),
            observations,
            actions,
            ignores_masks: false,
            seat: None,
            has_masks: None,
            env: Box::new(env),
        })
    }

    /// Appends any mask to `seen`. An episode that has ended may have none, and then allows all.
    #[inline(always)]
    pub(crate) fn mask_into(
        &mut self,
        outcome: Outcome,
        seen: &mut Vec<u8>,
    ) -> Result<(), EnvError> {
        match self.action_mask() {
            None if self.has_masks == Some(false) => Ok(()),
            mask => self.append_mask(mask, outcome, seen),
        }
    }

    fn append_mask(
        &mut self,
        mask: Option<Vec<bool>>,
        outcome: Outcome,
        seen: &mut Vec<u8>,
    ) -> Result<(), EnvError> {
        let has_ended = outcome != Outcome::Running;
        match (*self.has_masks.get_or_insert(mask.is_some()), mask) {
            (false, None) => {}
            (true, Some(mask)) if !has_ended || self.actions.check_mask(&mask).is_ok() => {
                self.actions.check_mask(&mask)?;
                seen.extend(mask.into_iter().map(u8::from));
            }
            (true, _) if has_ended => seen.resize(seen.len() + self.actions.choices(), 1),
            _ => return Err("it has an action mask at some steps only; give one always".into()),
        }
        Ok(())
    }

    /// Resets, and appends the observation to `seen`.
    pub(crate) fn reset_into(&mut self, key: Key, seen: &mut Vec<u8>) -> Result<(), EnvError> {
        self.env.reset_into(key, &self.observations, seen)
    }

    /// Steps with the key of these words, and appends the observation to `seen`.
    #[inline]
    pub(crate) fn step_into(
        &mut self,
        action: &[u8],
        key: [u32; 2],
        seen: &mut Vec<u8>,
        metrics: &mut Metrics,
    ) -> Result<Earned, EnvError> {
        let spaces = [&self.observations, &self.actions];
        match self.env.step_into(action, key, spaces, seen, metrics)? {
            Earned { reward, .. } | Earned { score: reward, .. } if !reward.is_finite() => {
                Err(format!("the reward is {reward}").into())
            }
            earned => Ok(earned),
        }
    }

    pub(crate) fn random_action(&self, key: Key) -> AnyPoint {
        let action = match self.action_mask().filter(|mask| self.actions.check_mask(mask).is_ok()) {
            Some(mask) => {
                self.actions.sample_allowed(key, &Array::from_slice(&mask, [1, mask.len()]))
            }
            None => self.actions.sample(key, 1),
        };
        AnyPoint(self.actions.to_points(&action).into())
    }
}

impl Env for AnyEnv {
    type Observation = AnyPoint;
    type Action = AnyPoint;

    fn observation_space(&self) -> Space {
        self.observations.clone()
    }

    fn action_space(&self) -> Space {
        self.actions.clone()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        let mut seen = Vec::new();
        self.reset_into(key, &mut seen).map(|()| AnyPoint(seen))
    }

    fn step(&mut self, action: AnyPoint, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        let (mut seen, mut metrics) = (Vec::new(), Vec::new());
        let Earned { reward, score, outcome, is_success } =
            self.step_into(&action.0, key.to_words(), &mut seen, &mut metrics)?;
        let task_reward = (score != reward).then_some(score);
        Ok(Step { observation: AnyPoint(seen), reward, outcome, metrics, task_reward, is_success })
    }

    #[inline]
    fn action_mask(&self) -> Option<Vec<bool>> {
        if self.ignores_masks { None } else { self.env.mask_erased() }
    }

    fn stacked_frames(&self) -> usize {
        self.env.frames_erased()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.env.limit_erased()
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        self.env.rule_erased()
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.env.save_erased()
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.env.restore_erased(saved)
    }

    fn render(&self) -> Option<Frame> {
        self.env.render_erased()
    }
}

/// [`Env`] without its types.
trait Erased {
    fn reset_into(&mut self, key: Key, space: &Space, seen: &mut Vec<u8>) -> Result<(), EnvError>;

    fn step_into(
        &mut self,
        action: &[u8],
        key: [u32; 2],
        spaces: [&Space; 2],
        seen: &mut Vec<u8>,
        metrics: &mut Metrics,
    ) -> Result<Earned, EnvError>;

    fn mask_erased(&self) -> Option<Vec<bool>>;

    fn frames_erased(&self) -> usize;

    fn limit_erased(&self) -> Option<u64>;

    fn rule_erased(&self) -> Option<GoalRule>;

    fn save_erased(&self) -> Option<Vec<u8>>;

    fn restore_erased(&mut self, saved: &[u8]) -> Result<(), EnvError>;

    fn render_erased(&self) -> Option<Frame>;
}

impl<E: Env> Erased for E {
    fn reset_into(&mut self, key: Key, space: &Space, seen: &mut Vec<u8>) -> Result<(), EnvError> {
        encode(&self.reset(key)?, space, seen)
    }

    fn step_into(
        &mut self,
        action: &[u8],
        key: [u32; 2],
        [observations, actions]: [&Space; 2],
        seen: &mut Vec<u8>,
        metrics: &mut Metrics,
    ) -> Result<Earned, EnvError> {
        let step = self.step(decode(actions, action)?, Key::from_words(key))?;
        encode(&step.observation, observations, seen)?;
        if !step.metrics.is_empty() {
            metrics.extend(step.metrics);
        }
        let Step { reward, outcome, task_reward, is_success, .. } = step;
        Ok(Earned { reward, score: task_reward.unwrap_or(reward), outcome, is_success })
    }

    fn mask_erased(&self) -> Option<Vec<bool>> {
        self.action_mask()
    }

    fn frames_erased(&self) -> usize {
        self.stacked_frames()
    }

    fn limit_erased(&self) -> Option<u64> {
        self.max_episode_steps()
    }

    fn rule_erased(&self) -> Option<GoalRule> {
        self.goal_rule()
    }

    fn save_erased(&self) -> Option<Vec<u8>> {
        self.save()
    }

    fn restore_erased(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.restore(saved)
    }

    fn render_erased(&self) -> Option<Frame> {
        self.render()
    }
}
