//! Reading what a library says of its environments.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use crate::{AgentSpec, Agents, EnvError, Space};

/// The most entries in any list of a description, and the most values in a box.
const MOST_ENTRIES: i32 = 1 << 20;
const MOST_VALUES: usize = 1 << 26;

#[repr(C)]
struct Part {
    kind: i32,
    rank: i32,
    sizes: *const i32,
    low: *const f32,
    high: *const f32,
    name: *const c_char,
}

#[repr(C)]
pub(super) struct Agent {
    observation: *const Part,
    observation_parts: i32,
    action: *const Part,
    action_parts: i32,
    has_masks: i32,
    name: *const c_char,
}

#[repr(C)]
pub(super) struct Spec {
    pub agents: *const Agent,
    pub num_agents: i32,
    pub take_turns: i32,
    pub state_size: i32,
    pub max_episode_steps: i64,
}

/// A [`Spec`], checked and in our own types.
pub(super) struct Description {
    /// A lone agent is described here too.
    pub agents: Agents,
    pub state_size: usize,
    /// The time limit, or 0 for none.
    pub max_episode_steps: u64,
}

/// The `count` entries at `start`, which must be valid unless it is null. There must be at least one.
unsafe fn list<'a, T>(start: *const T, count: i32, name: &str) -> Result<&'a [T], String> {
    ensure!(!start.is_null(), "`{name}` is NULL");
    ensure!(
        (1..=MOST_ENTRIES).contains(&count),
        "`{name}` has {count} entries, but may have 1 to {MOST_ENTRIES}"
    );
    // SAFETY: the caller vouches for the entries.
    Ok(unsafe { std::slice::from_raw_parts(start, count as usize) })
}

/// The string at `start`, which must be valid unless it is null.
unsafe fn text(start: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for the string.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

impl Part {
    /// The part's pointers must be null, or valid as the header describes them.
    unsafe fn space(&self) -> Result<Space, String> {
        // SAFETY: the caller vouches for the pointers.
        let given = unsafe { list(self.sizes, self.rank, "sizes") }?;
        ensure!(given.iter().all(|&size| size > 0), "`sizes` are {given:?}, but must be positive");
        let sizes = Vec::from_iter(given.iter().map(|&size| size as usize));
        match (self.kind, &sizes[..]) {
            (0, &[count]) => Ok(Space::Discrete(count)),
            (0, _) => Ok(Space::MultiDiscrete(sizes)),
            (1, _) => {
                let count = sizes.iter().copied().fold(1, usize::saturating_mul);
                ensure!(
                    count <= MOST_VALUES,
                    "a box of {sizes:?} has more than {MOST_VALUES} values"
                );
                let bounds = |start: *const f32, missing| match start.is_null() {
                    true => vec![missing; count],
                    // SAFETY: the header asks for a bound for each value.
                    false => unsafe { std::slice::from_raw_parts(start, count) }.into(),
                };
                let [low, high] =
                    [bounds(self.low, f32::NEG_INFINITY), bounds(self.high, f32::INFINITY)];
                ensure!(
                    low.iter().zip(&high).all(|(low, high)| low <= high),
                    "a value's `low` is not below its `high`"
                );
                Ok(Space::bounded(low, high).with_shape(sizes))
            }
            (2, &[height, width, channels]) => Ok(Space::image([height, width, channels], u8::MAX)),
            (2, _) => Err(format!("an image's `rank` is {}, but must be 3", self.rank)),
            (kind, _) => Err(format!(
                "`kind` is {kind}, but must be KEYFOLD_DISCRETE, KEYFOLD_BOX or KEYFOLD_IMAGE"
            )),
        }
    }
}

/// The space of the `count` parts at `start`, whose pointers must be as for [`Part::space`].
unsafe fn space(start: *const Part, count: i32, what: &str) -> Result<Space, String> {
    let mut parts = Vec::new();
    // SAFETY: the caller vouches for all pointers.
    unsafe {
        for part in list(start, count, what)? {
            let space = part.space().map_err(|problem| format!("in `{what}`, {problem}"))?;
            match text(part.name) {
                None if count == 1 => return Ok(space),
                None => return Err(format!("`{what}` has several parts, so each needs a `name`")),
                Some(name) => parts.push((name, space)),
            }
        }
    }
    Ok(Space::Dict(parts))
}

impl Spec {
    /// All pointers must be null, or valid as the header describes them.
    pub unsafe fn describe(&self) -> Result<Description, EnvError> {
        let Self { num_agents, state_size, max_episode_steps, .. } = *self;
        // SAFETY: the caller vouches for all pointers.
        let read = || unsafe {
            let spec = |(at, agent): (usize, &Agent)| {
                let name = text(agent.name).unwrap_or_else(|| format!("agent_{at}"));
                let observations =
                    space(agent.observation, agent.observation_parts, "observation")?;
                let own = AgentSpec::new(
                    name,
                    observations,
                    space(agent.action, agent.action_parts, "action")?,
                );
                Ok(if agent.has_masks == 0 { own } else { own.with_masks() })
            };
            list(self.agents, num_agents, "agents")?
                .iter()
                .enumerate()
                .map(spec)
                .collect::<Result<Vec<_>, String>>()
        };
        let mut agents =
            Agents::new(read().map_err(|problem| format!("in its `KeyfoldSpec`, {problem}"))?);
        ensure!(
            (0..=MOST_VALUES as i32).contains(&state_size),
            "`state_size` is {state_size}, but must be from 0 to {MOST_VALUES}"
        );
        ensure!(
            state_size == 0 || num_agents > 1,
            "`state_size` is for several agents; give a lone agent's critic a part of the observation"
        );
        ensure!(
            max_episode_steps >= 0,
            "`max_episode_steps` is {max_episode_steps}, but must not be negative"
        );
        if self.take_turns != 0 {
            agents = agents.taking_turns();
        }
        if state_size > 0 {
            agents = agents.with_state(Space::unbounded([state_size as usize]));
        }
        agents.check()?;
        Ok(Description {
            agents,
            state_size: state_size as usize,
            max_episode_steps: max_episode_steps as u64,
        })
    }
}
