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

/// Each one's id, time limit and mark for solving it.
#[pyfunction]
pub fn list_envs() -> Vec<(String, Option<u64>, Option<f64>)> {
    Registry::new()
        .envs()
        .map(|env| (env.id().into(), env.max_episode_steps(), env.reward_threshold()))
        .collect()
}

struct Member {
    env: AnyEnv,
    key: Key,
    /// `None` until it is reset.
    seen: Option<AnyPoint>,
}

/// Environments that reset only when they are told to.
#[pyclass(unsendable, module = "keyfold._native")]
pub struct Envs {
    members: Vec<Member>,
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
        let member = |_| Ok(Member { env: factory.make()?, key: Key::new(0), seen: None });
        let members = (0..count.max(1)).map(member).collect::<Result<_, EnvError>>();
        Ok(Self { members: members.map_err(value_error)?, factory })
    }

    fn spaces(&self) -> [Vec<Part>; 2] {
        [self.members[0].env.observation_space(), self.members[0].env.action_space()]
            .map(|space| to_parts(&space))
    }

    /// Resets each environment that has a seed. Made `anew`, it keeps nothing of earlier episodes,
    /// such as a sticky action.
    fn reset(&mut self, seeds: Vec<Option<u64>>, anew: bool) -> PyResult<()> {
        for (member, seed) in self.members.iter_mut().zip(seeds) {
            if let Some(seed) = seed {
                if anew {
                    member.env = self.factory.make().map_err(value_error)?;
                }
                member.key = Key::new(seed);
                member.seen = Some(member.env.reset(member.key.fresh()).map_err(value_error)?);
            }
        }
        Ok(())
    }

    /// Starts the next episode of each environment that is `chosen`, from its own key.
    fn restart(&mut self, chosen: Vec<usize>) -> PyResult<()> {
        for at in chosen {
            let member = self
                .members
                .get_mut(at)
                .ok_or_else(|| value_error(format!("there is no environment {at}")))?;
            member.seen = Some(member.env.reset(member.key.fresh()).map_err(value_error)?);
        }
        Ok(())
    }

    /// Steps all but those that are `resting`, and returns the rewards and the two flags.
    fn step<'py>(
        &mut self,
        actions: &Bound<'py, PyAny>,
        resting: &Bound<'py, PyAny>,
    ) -> Arrays<'py, 3> {
        let (py, space, count) =
            (actions.py(), self.members[0].env.action_space(), self.members.len());
        let resting = Given::new("resting", resting, Some(DType::Bool))?.copy()?;
        let actions = Given::new("action", actions, Some(space.dtype()))?.copy()?;
        if actions.shape().split_first() != Some((&count, &space.shape()))
            || resting.size() != count
        {
            let given = actions.shape();
            return Err(value_error(format!(
                "{count} actions of {space} cannot have the shape {given:?}"
            )));
        }
        let (mut rewards, mut outcomes) = (vec![0.0; count], vec![Outcome::Running; count]);
        let each = actions
            .as_bytes()
            .chunks(actions.as_bytes().len() / count)
            .zip(resting.as_slice::<bool>());
        for (at, (member, (action, _))) in
            self.members.iter_mut().zip(each).enumerate().filter(|(_, (_, each))| !each.1)
        {
            member.seen.as_ref().ok_or_else(|| value_error("call `reset` before `step`"))?;
            let step = member
                .env
                .step(AnyPoint(action.into()), member.key.fresh())
                .map_err(value_error)?;
            (member.seen, rewards[at], outcomes[at]) =
                (Some(step.observation), f64::from(step.reward), step.outcome);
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
        let seen: Option<Vec<&[u8]>> =
            self.members.iter().map(|member| Some(&member.seen.as_ref()?.0[..])).collect();
        let seen =
            seen.ok_or_else(|| value_error("the first `reset` must be of every environment"))?;
        let masks: Option<Vec<Vec<bool>>> =
            self.members.iter().map(|member| member.env.action_mask()).collect();
        let masks =
            masks.map(|masks| masks.into_iter().flatten().map(u8::from).collect::<Vec<_>>());
        Ok((PyBytes::new(py, &seen.concat()), masks.map(|masks| PyBytes::new(py, &masks))))
    }

    /// The rewards for rows of goals, and whether each ends an episode.
    fn judge<'py>(
        &self,
        achieved: &Bound<'py, PyAny>,
        desired: &Bound<'py, PyAny>,
    ) -> Arrays<'py, 2> {
        let rule = self.members[0].env.goal_rule().ok_or_else(|| value_error("it has no goals"))?;
        let goals = |name, given| Given::new(name, given, Some(DType::F32))?.copy();
        let (rewards, ends) = rule
            .judge(&goals("achieved_goal", achieved)?, &goals("desired_goal", desired)?)
            .map_err(value_error)?;
        Ok([view(achieved.py(), rewards)?, view(achieved.py(), ends)?])
    }

    fn save(&self) -> PyResult<Vec<Saved>> {
        let saved = |Member { env, key, seen }: &Member| {
            let state = env.save().ok_or_else(|| value_error("it cannot save its state"))?;
            Ok((state, key.to_words(), seen.clone().map(|seen| seen.0)))
        };
        self.members.iter().map(saved).collect()
    }

    fn restore(&mut self, saved: Vec<Saved>) -> PyResult<()> {
        for (member, (state, words, seen)) in self.members.iter_mut().zip(saved) {
            member.env.restore(&state).map_err(value_error)?;
            (member.key, member.seen) = (Key::from_words(words), seen.map(AnyPoint));
        }
        Ok(())
    }

    /// Each environment's picture.
    fn render<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let picture = |member: &Member| {
            pixels(py, &member.env.render().ok_or_else(|| value_error("it cannot draw itself"))?)
        };
        self.members.iter().map(picture).collect()
    }
}
