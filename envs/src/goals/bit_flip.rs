use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Goals;
use crate::{Env, EnvError, Frame, GoalRule, Outcome, Space, Step};

/// Flip one bit at a time until they all match the goal's, which ends the episode (Andrychowicz et
/// al. 2017, arXiv:1707.01495, section 3.1).
///
/// ```
/// # use keyfold_envs::{*, goals::BitFlip};
/// check_env(&EnvFactory::new(|| BitFlip::new(&Default::default())))?;
/// # Ok::<(), CheckError>(())
/// ```
#[derive(Clone, Debug)]
pub struct BitFlip(Goals);

/// The `env_options` of `BitFlip-v0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct BitFlipOptions {
    /// The number of bits.
    pub bits: usize,
}

impl Default for BitFlipOptions {
    fn default() -> Self {
        Self { bits: 15 }
    }
}

impl BitFlip {
    /// The time limit of `BitFlip-v0`, in steps.
    pub const TIME_LIMIT: u64 = 15;

    /// The task with no time limit.
    pub fn new(options: &BitFlipOptions) -> Result<Self, EnvError> {
        let zeros = vec![0.0; super::check_len("bits", options.bits)?];
        Ok(Self((zeros.clone(), zeros)))
    }
}

fn judge(achieved: &[f32], desired: &[f32]) -> (f32, bool) {
    (f32::from(achieved == desired) - 1.0, achieved == desired)
}

impl Env for BitFlip {
    type Observation = Goals;
    type Action = usize;

    fn observation_space(&self) -> Space {
        super::space(self.0.0.len(), 0.0)
    }

    fn action_space(&self) -> Space {
        Space::Discrete(self.0.0.len())
    }

    fn reset(&mut self, key: Key) -> Result<Goals, EnvError> {
        let mut rng = key.into_rng();
        let (achieved, desired) = &mut self.0;
        achieved.iter_mut().chain(desired).for_each(|value| *value = rng.below(2) as f32);
        Ok(self.0.clone())
    }

    fn step(&mut self, action: usize, _: Key) -> Result<Step<Goals>, EnvError> {
        let bit = self.0.0.get_mut(action).ok_or_else(|| format!("there is no bit {action}"))?;
        *bit = 1.0 - *bit;
        let (reward, is_met) = judge(&self.0.0, &self.0.1);
        Ok(Step::new(self.0.clone(), reward, Outcome::from_flags(is_met, false))
            .with_success(is_met))
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        Some(GoalRule::new(judge))
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(super::save(&self.0))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        super::restore(&mut self.0, saved)
    }

    fn render(&self) -> Option<Frame> {
        Some(super::render(&self.0, 0.0))
    }
}
