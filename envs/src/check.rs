//! Finding the usual mistakes in an environment.

use keyfold_array::Key;

use crate::{AnyEnv, AnyPoint, Env, EnvError, EnvFactory, Outcome, Space};

const STEPS: u64 = 2_000;

/// What [`check_env`] found.
#[derive(Debug, thiserror::Error)]
#[error("at step {step}, {cause}")]
#[non_exhaustive]
pub struct CheckError {
    /// How many steps had been taken.
    pub step: u64,
    /// What is wrong.
    pub cause: EnvError,
}

/// Takes 2,000 random steps, and reports the first of these faults:
///
/// - an error, a value that is not finite, or an observation outside its space;
/// - a mask that allows nothing, or is there only at times;
/// - randomness that does not come from the keys;
/// - a `save` that leaves out some of the state.
///
/// ```
/// # use keyfold_envs::*;
/// check_env(&EnvFactory::new(|| Ok(Pendulum::v1())))?;
/// # Ok::<(), CheckError>(())
/// ```
pub fn check_env(factory: &EnvFactory) -> Result<(), CheckError> {
    let mut step = 0;
    play(factory, &mut step).map_err(|cause| CheckError { step, cause })
}

fn play(factory: &EnvFactory, steps: &mut u64) -> Result<(), EnvError> {
    let (mut env, mut twin, mut key) = (factory.make()?, factory.make()?, Key::new(0));
    let (mut restored, mut is_running) = (None, false);
    while *steps < STEPS {
        if *steps % 37 == 5 {
            restored = env.save().map(|saved| restore(factory, &saved)).transpose()?;
        }
        let action = is_running.then(|| env.random_action(key.fresh()));
        let shared = key.fresh();
        let advance = |env: &mut AnyEnv| {
            let (mut seen, reward, outcome) = match action.clone() {
                None => (env.reset(shared.clone())?, 0.0, Outcome::Running),
                Some(action) => (env.step(action, shared.clone()))
                    .map(|step| (step.observation, step.reward, step.outcome))?,
            };
            env.mask_into(outcome, &mut seen.0).map(|()| (seen, reward, outcome))
        };

        let result = advance(&mut env)?;
        check_bounds(&env.observations, &result.0)?;
        if advance(&mut twin)? != result {
            let method = if is_running { "step" } else { "reset" };
            return Err(format!(
                "two environments with the same keys and actions differ after `{method}`; take \
                 all randomness from the key"
            )
            .into());
        }
        if restored.as_mut().map(advance).transpose()?.is_some_and(|other| other != result) {
            return Err("a restored environment differs from the saved one; `save` must hold all \
                        that changes"
                .into());
        }
        *steps += u64::from(is_running);
        is_running = result.2 == Outcome::Running;
    }
    Ok(())
}

fn restore(factory: &EnvFactory, saved: &[u8]) -> Result<AnyEnv, EnvError> {
    let mut env = factory.make()?;
    env.reset(Key::new(1))?;
    env.restore(saved).map(|()| env)
}

/// The runner has checked all else about the observation.
fn check_bounds(space: &Space, observation: &AnyPoint) -> Result<(), String> {
    for (name, part, bytes) in space.split(&observation.0) {
        let elements: Vec<(f32, f32, f32)> = match part {
            Space::Box(bounds) => {
                let values = bytemuck::pod_collect_to_vec::<u8, f32>(bytes).into_iter();
                let limits = bounds.low().iter().zip(bounds.high());
                values.zip(limits).map(|(value, (&low, &high))| (value, low, high)).collect()
            }
            &Space::Image { high, .. } => {
                bytes.iter().map(|&value| (value.into(), 0.0, high.into())).collect()
            }
            _ => continue,
        };
        let outside = |(value, low, high): &(f32, f32, f32)| !(low..=high).contains(&value);
        if let Some(at) = elements.iter().position(outside) {
            let (value, low, high) = elements[at];
            let whose =
                if name.is_empty() { "the observation".into() } else { format!("`{name}`") };
            return Err(format!(
                "element {at} of {whose} is {value}, but its space is from {low} to {high}"
            ));
        }
    }
    Ok(())
}
