use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Goals;
use crate::{Env, EnvError, Frame, GoalRule, Outcome, Space, Step};

/// Move a point in a cube from -1 to 1, by up to 0.1 a step along each axis, and hold it within 0.2
/// of the goal.
///
/// ```
/// # use keyfold_envs::{*, goals::PointGoal};
/// check_env(&EnvFactory::new(|| PointGoal::new(&Default::default())))?;
/// # Ok::<(), CheckError>(())
/// ```
#[derive(Clone, Debug)]
pub struct PointGoal(Goals);

/// The `env_options` of `PointGoal-v0`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PointGoalOptions {
    /// The number of the cube's axes.
    pub dimensions: usize,
}

impl Default for PointGoalOptions {
    fn default() -> Self {
        Self { dimensions: 6 }
    }
}

impl PointGoal {
    /// The time limit of `PointGoal-v0`, in steps.
    pub const TIME_LIMIT: u64 = 50;

    /// The task with no time limit.
    pub fn new(options: &PointGoalOptions) -> Result<Self, EnvError> {
        let zeros = vec![0.0; super::check_len("dimensions", options.dimensions)?];
        Ok(Self((zeros.clone(), zeros)))
    }
}

const REACH: f32 = 0.2;

fn judge(achieved: &[f32], desired: &[f32]) -> (f32, bool) {
    let squares = achieved.iter().zip(desired).map(|(here, there)| (here - there) * (here - there));
    (f32::from(squares.sum::<f32>() <= REACH * REACH) - 1.0, false)
}

impl Env for PointGoal {
    type Observation = Goals;
    type Action = Vec<f32>;

    fn observation_space(&self) -> Space {
        super::space(self.0.0.len(), -1.0)
    }

    fn action_space(&self) -> Space {
        Space::symmetric(vec![1.0; self.0.0.len()])
    }

    fn reset(&mut self, key: Key) -> Result<Goals, EnvError> {
        let mut rng = key.into_rng();
        let (achieved, desired) = &mut self.0;
        achieved.iter_mut().chain(desired).for_each(|value| *value = rng.uniform(-1.0, 1.0));
        Ok(self.0.clone())
    }

    fn step(&mut self, action: Vec<f32>, _: Key) -> Result<Step<Goals>, EnvError> {
        for (value, push) in self.0.0.iter_mut().zip(action) {
            *value = (*value + 0.1 * push.clamp(-1.0, 1.0)).clamp(-1.0, 1.0);
        }
        let (reward, _) = judge(&self.0.0, &self.0.1);
        Ok(Step::new(self.0.clone(), reward, Outcome::Running).with_success(reward == 0.0))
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
        Some(super::render(&self.0, -1.0))
    }
}
