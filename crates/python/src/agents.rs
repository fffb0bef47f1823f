//! Joint observations and actions, to and from the values of a PettingZoo environment's agents.

use std::sync::Arc;

use keyfold::envs::{AgentSpec, Agents, AnyPoint, JointRow, Outcome, Space, Status};
use numpy::prelude::*;
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::codec::Codec;
use crate::errors::value_error;

/// An agent's status, its reward, and any observation with its `info`.
type Entry<'py> = (u8, f32, Option<(Bound<'py, PyAny>, Bound<'py, PyAny>)>);

/// What `keyfold/_pettingzoo.py` converts with.
#[pyclass(frozen, module = "keyfold._native")]
pub struct JointCodec {
    pub agents: Arc<Agents>,
    codecs: Vec<Codec>,
    state: Option<Codec>,
}

#[pymethods]
impl JointCodec {
    /// Each of `agents` is a name, a `Codec`, and whether the agent has masks.
    #[new]
    fn new(
        agents: Vec<(String, Bound<'_, PyAny>, bool)>,
        take_turns: bool,
        state: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let mut specs = Vec::new();
        let mut codecs = Vec::new();
        for (name, codec, has_masks) in agents {
            let codec = Codec::new(codec)?;
            let mut spec = AgentSpec::new(name, codec.observations.clone(), codec.actions.clone());
            spec.has_masks = has_masks && codec.actions.choices() > 0;
            spec.interface = Some(codec.interface.clone().into());
            specs.push(spec);
            codecs.push(codec);
        }
        let state = state.map(Codec::new).transpose()?;
        let mut agents = Agents::new(specs);
        if take_turns {
            agents = agents.taking_turns();
        }
        if let Some(state) = &state {
            agents = agents.with_state(state.observations.clone());
        }
        agents.check().map_err(value_error)?;
        Ok(Self { agents: agents.into(), codecs, state })
    }

    /// The bytes of a joint observation, and the floats of a joint action.
    #[getter]
    fn sizes(&self) -> [usize; 2] {
        [self.agents.observation_space(), self.agents.action_space()]
            .map(|space: Space| space.shape().iter().product())
    }

    /// The joint observation, the reward, `terminated` and `truncated`, from each agent's entry.
    fn step<'py>(
        &self,
        py: Python<'py>,
        entries: Vec<Entry<'py>>,
        state: &Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, f32, bool, bool)> {
        let mut row = JointRow::new(&self.agents);
        for (agent, ((status, reward, seen), spec)) in
            entries.into_iter().zip(self.agents.specs()).enumerate()
        {
            let name = &spec.name;
            row.set_status(
                agent,
                Status::from_code(status).ok_or_else(|| value_error("no such status"))?,
                reward,
            );
            let Some((observation, info)) = seen else { continue };
            let (point, mask) =
                self.codecs[agent].observation(&observation, &info).inspect_err(|error| {
                    _ = error.add_note(py, format!("This is about the observation of `{name}`."));
                })?;
            let mask = match (spec.has_masks, mask) {
                (true, None) if status == Status::Acting as u8 => {
                    return Err(value_error(format!(
                        "`{name}` has no action mask now, but it or an agent like it had one at the first reset; give one always"
                    )));
                }
                (true, mask) => mask,
                (false, Some(_)) if spec.action_space.choices() > 0 => {
                    return Err(value_error(format!(
                        "`{name}` has an action mask now, but the first reset showed none for it; give one \
                         always, as the part `action_mask` of its observation space"
                    )));
                }
                (false, _) => None,
            };
            row.set_observation(agent, &point, mask.as_deref()).map_err(value_error)?;
        }
        if let Some(codec) = &self.state {
            row.set_state(&codec.observation(state, &PyDict::new(py))?.0).map_err(value_error)?;
        }
        let step = row.into_step();
        let AnyPoint(bytes) = step.observation;
        let observation = PyArray1::from_vec(py, bytes).reshape([1, self.sizes()[0]])?.into_any();
        Ok((
            observation,
            step.reward,
            step.outcome == Outcome::Terminated,
            step.outcome == Outcome::Truncated,
        ))
    }

    /// One agent's part of a `joint` action, as a batch of one of Gymnasium's actions.
    fn action<'py>(
        &self,
        joint: PyReadonlyArray1<'py, f32>,
        agent: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        if joint.len() != self.sizes()[1] || agent >= self.codecs.len() {
            return Err(value_error("the joint action is of other agents"));
        }
        let bytes = Vec::from_iter(joint.as_array().iter().flat_map(|value| value.to_ne_bytes()));
        let mut point = Vec::new();
        self.agents.append_action(&bytes, agent, &mut point);
        self.codecs[agent].actions(joint.py(), &point, 1)
    }
}
