//! Observations that lie outside their space.

use std::fmt;

use crate::{Agents, Space};

/// One value of an observation that is outside its bounds.
#[derive(Clone, Debug)]
pub(crate) struct Outlier {
    agent: Option<String>,
    part: String,
    element: usize,
    value: f32,
    low: f32,
    high: f32,
}

impl Outlier {
    /// The first outlier in the bytes of `observation`. With a `margin`, a value counts only if it
    /// is outside by `margin` times the size of its bounds.
    pub fn find(space: &Space, observation: &[u8], margin: f32) -> Option<Self> {
        let is_outside = |(value, low, high): &(f32, f32, f32)| {
            let finite =
                [high - low, low.abs(), high.abs()].into_iter().filter(|it| it.is_finite());
            let room = margin * finite.fold(0.0, f32::max);
            // Bounds such as 0 to infinity have no size to measure a margin by.
            (margin == 0.0 || room > 0.0) && !(low - room..=high + room).contains(value)
        };
        space.split(observation).find_map(|(name, part, bytes)| {
            let (element, (value, low, high)) = match part {
                Space::Box(bounds) => {
                    let values = bytes.as_chunks().0.iter().map(|&word| f32::from_ne_bytes(word));
                    let limits = bounds.low().iter().zip(bounds.high());
                    let elements =
                        values.zip(limits).map(|(value, (&low, &high))| (value, low, high));
                    elements.enumerate().find(|(_, element)| is_outside(element))?
                }
                &Space::Image { high, .. } if high < u8::MAX => {
                    let elements = bytes.iter().enumerate().filter(|(_, value)| **value > high);
                    let mut elements =
                        elements.map(|(at, &value)| (at, (value.into(), 0.0, high.into())));
                    elements.find(|(_, element)| is_outside(element))?
                }
                _ => return None,
            };
            Some(Self { agent: None, part: name.to_owned(), element, value, low, high })
        })
    }

    /// As [`Self::find`], in a joint observation if there are several `agents`.
    pub fn among(
        agents: Option<&Agents>,
        space: &Space,
        observation: &[u8],
        margin: f32,
    ) -> Option<Self> {
        match agents {
            Some(agents) => agents.outlier(observation, margin),
            None => Self::find(space, observation, margin),
        }
    }

    pub fn of_agent(self, name: &str) -> Self {
        Self { agent: Some(name.into()), ..self }
    }
}

impl fmt::Display for Outlier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { agent, part, element, value, low, high } = self;
        let whose = if part.is_empty() { "the observation".into() } else { format!("`{part}`") };
        let agent = agent.as_ref().map(|name| format!(" of `{name}`")).unwrap_or_default();
        write!(
            f,
            "element {element} of {whose}{agent} is {value}, but its space is from {low} to {high}"
        )
    }
}
