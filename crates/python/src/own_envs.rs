//! The built-in environments, for `keyfold/envs.py` to offer as Gymnasium's.

use keyfold::Registry;
use keyfold::array::{Array, DType, Key};
use keyfold::envs::{AnyEnv, AnyPoint, Env, EnvError, EnvFactory, Outcome};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arrays::{Given, view};
use crate::errors::{config_error, value_error};
use crate::package::pixels;
use crate::spaces::{Part, to_parts};

/// The id, the time limit and the reward threshold of each environment that Gymnasium can describe.
#[pyfunction]
pub fn list_envs() -> Vec<(String, Option<u64>, Option<f64>)> {
    Registry::new()
        .envs()
        .filter(|env| !env.has_several_agents())
        .map(|env| (env.id().into(), env.max_episode_steps(), env.reward_threshold()))
        .collect()
}

struct KeyedEnv {
    env: AnyEnv,
    key: Key,
    /// `None` until the first reset.
    observation: Option<AnyPoint>,
}

impl KeyedEnv {
    fn reset(&mut self) -> PyResult<()> {
        self.observation = Some(self.env.reset(self.key.fresh()).map_err(value_error)?);
        Ok(())
    }
}

/// Environments that reset only when they are told to.
#[pyclass(unsendable, module = "keyfold._native")]
pub struct Envs {
    envs: Vec<KeyedEnv>,
    factory: EnvFactory,
}

/// An environment's state, its key and its observation.
type Saved = (Vec<u8>, [u32; 2], Option<Vec<u8>>);
type Arrays<'py, const N: usize> = PyResult<[Bound<'py, PyAny>; N]>;

#[pymethods]
impl Envs {
    /// `config` is YAML that names the environment and its options.
    #[new]
    fn new(config: &str, count: usize) -> PyResult<Self> {
        let factory = keyfold::Config::parse(config).map_err(config_error)?.env_factory();
        let entry = |_| Ok(KeyedEnv { env: factory.make()?, key: Key::new(0), observation: None });
        let envs = (0..count.max(1)).map(entry).collect::<Result<_, EnvError>>();
        Ok(Self { envs: envs.map_err(value_error)?, factory })
    }

    fn spaces(&self) -> [Vec<Part>; 2] {
        [self.envs[0].env.observation_space(), self.envs[0].env.action_space()]
            .map(|space| to_parts(&space))
    }

    /// Resets each environment that has a seed. With `anew` the environment is made again, so that
    /// it keeps nothing from earlier episodes, such as a sticky action.
    fn reset(&mut self, seeds: Vec<Option<u64>>, anew: bool) -> PyResult<()> {
        for (entry, seed) in self.envs.iter_mut().zip(seeds) {
            if let Some(seed) = seed {
                if anew {
                    entry.env = self.factory.make().map_err(value_error)?;
                }
                entry.key = Key::new(seed);
                entry.reset()?;
            }
        }
        Ok(())
    }

    /// Starts the next episode of each environment that is `chosen`, from its own key.
    fn restart(&mut self, chosen: Vec<usize>) -> PyResult<()> {
        for at in chosen {
            let missing = || value_error(format!("there is no environment {at}"));
            self.envs.get_mut(at).ok_or_else(missing)?.reset()?;
        }
        Ok(())
    }

    /// Steps every environment that is not `skipped`, and returns the rewards and the two flags.
    fn step<'py>(
        &mut self,
        actions: &Bound<'py, PyAny>,
        skipped: &Bound<'py, PyAny>,
    ) -> Arrays<'py, 3> {
        let py = actions.py();
        let space = self.envs[0].env.action_space();
        let count = self.envs.len();
        let skipped = Given::new("skipped", skipped, Some(DType::Bool))?.copy()?;
        let actions = Given::new("action", actions, Some(space.dtype()))?.copy()?;
        if actions.shape().split_first() != Some((&count, &space.shape()))
            || skipped.size() != count
        {
            let given = actions.shape();
            return Err(value_error(format!(
                "{count} actions of {space} cannot have the shape {given:?}"
            )));
        }
        let mut rewards = vec![0.0; count];
        let mut outcomes = vec![Outcome::Running; count];
        let size = actions.as_bytes().len() / count;
        for at in (0..count).filter(|&at| !skipped.as_slice::<bool>()[at]) {
            let entry = &mut self.envs[at];
            let action = &actions.as_bytes()[at * size..][..size];
            entry.observation.as_ref().ok_or_else(|| value_error("call `reset` before `step`"))?;
            let step =
                entry.env.step(AnyPoint(action.into()), entry.key.fresh()).map_err(value_error)?;
            entry.observation = Some(step.observation);
            rewards[at] = f64::from(step.reward);
            outcomes[at] = step.outcome;
        }
        let flags = |wanted| {
            Array::from(outcomes.iter().map(|&outcome| outcome == wanted).collect::<Vec<_>>())
        };
        let rewards = Array::from_slice(&rewards, [count]);
        Ok([
            view(py, rewards)?,
            view(py, flags(Outcome::Terminated))?,
            view(py, flags(Outcome::Truncated))?,
        ])
    }

    /// The bytes of all observations, and of all masks if there are any.
    fn observe<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyBytes>, Option<Bound<'py, PyBytes>>)> {
        let rows: Option<Vec<&[u8]>> =
            self.envs.iter().map(|entry| Some(&entry.observation.as_ref()?.0[..])).collect();
        let rows =
            rows.ok_or_else(|| value_error("the first `reset` must be of every environment"))?;
        let masks: Option<Vec<Vec<bool>>> =
            self.envs.iter().map(|entry| entry.env.action_mask()).collect();
        let masks =
            masks.map(|masks| masks.into_iter().flatten().map(u8::from).collect::<Vec<_>>());
        Ok((PyBytes::new(py, &rows.concat()), masks.map(|masks| PyBytes::new(py, &masks))))
    }

    /// The rewards for rows of goals, and whether each ends an episode.
    fn judge<'py>(
        &self,
        achieved: &Bound<'py, PyAny>,
        desired: &Bound<'py, PyAny>,
    ) -> Arrays<'py, 2> {
        let rule = self.envs[0].env.goal_rule().ok_or_else(|| value_error("it has no goals"))?;
        let goals = |name, given| Given::new(name, given, Some(DType::F32))?.copy();
        let (rewards, ends) = rule
            .judge(&goals("achieved_goal", achieved)?, &goals("desired_goal", desired)?)
            .map_err(value_error)?;
        Ok([view(achieved.py(), rewards)?, view(achieved.py(), ends)?])
    }

    fn save(&self) -> PyResult<Vec<Saved>> {
        let saved = |KeyedEnv { env, key, observation }: &KeyedEnv| {
            let state = env.save().ok_or_else(|| value_error("it cannot save its state"))?;
            Ok((state, key.to_words(), observation.clone().map(|observation| observation.0)))
        };
        self.envs.iter().map(saved).collect()
    }

    fn restore(&mut self, saved: Vec<Saved>) -> PyResult<()> {
        for (entry, (state, words, observation)) in self.envs.iter_mut().zip(saved) {
            entry.env.restore(&state).map_err(value_error)?;
            entry.key = Key::from_words(words);
            entry.observation = observation.map(AnyPoint);
        }
        Ok(())
    }

    /// Each environment's picture.
    fn render<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let picture = |entry: &KeyedEnv| {
            pixels(py, &entry.env.render().ok_or_else(|| value_error("it cannot draw itself"))?)
        };
        self.envs.iter().map(picture).collect()
    }
}
