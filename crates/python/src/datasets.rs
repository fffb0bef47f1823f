//! Minari's datasets, behind `keyfold/_datasets.py`.

use std::path::Path;

use keyfold::envs::{AnyPoint, Interface, Recording, Space};
use keyfold::rl::{Episodes, Fault};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use serde_json::{Value as Json, json};

use crate::spaces::to_parts;

/// The bytes of each observation, each mask and each action, the rewards, and the terminations.
type Episode<B> = (Vec<B>, Vec<B>, Vec<B>, Vec<f32>, Vec<bool>);

/// Calls Python. An exception is about the file, so its message is enough.
fn attempt<R>(work: impl FnOnce(Python<'_>) -> PyResult<R>) -> Result<R, Fault> {
    Python::attach(|py| work(py).map_err(|error| error.value(py).to_string().into()))
}

pub fn read(
    source: &Py<PyAny>,
    folder: &Path,
    interface: &Interface,
    spaces: [&Space; 2],
) -> Result<Episodes, Fault> {
    let given = (source, folder, json!(interface).to_string(), spaces.map(to_parts));
    let reader =
        attempt(|py| Ok(py.import("keyfold._datasets")?.call_method1("read", given)?.unbind()))?;
    let next = move |py: Python<'_>| {
        let Some(found) = reader.bind(py).try_iter()?.next() else { return Ok(None) };
        let (observations, masks, actions, rewards, terminated): Episode<Bound<PyBytes>> =
            found?.extract()?;
        let mut episode = Recording::default();
        let point = |bytes: &Bound<PyBytes>| AnyPoint(bytes.as_bytes().into());
        episode.observations = observations.iter().map(point).collect();
        episode.actions = actions.iter().map(point).collect();
        episode.masks =
            masks.iter().map(|it| it.as_bytes().iter().map(|&flag| flag != 0).collect()).collect();
        episode.rewards = rewards;
        episode.terminated = terminated;
        Ok(Some(episode))
    };
    Ok(Box::new(std::iter::from_fn(move || attempt(&next).transpose())))
}

pub fn write(
    source: &Py<PyAny>,
    folder: &Path,
    interface: &Interface,
    spaces: [&Space; 2],
    about: &Json,
) -> Result<impl Fn(Recording) -> Result<(), Fault> + use<>, Fault> {
    let given =
        (source, folder, json!(interface).to_string(), spaces.map(to_parts), about.to_string());
    let writer =
        attempt(|py| Ok(py.import("keyfold._datasets")?.call_method1("Writer", given)?.unbind()))?;
    Ok(move |Recording { observations, masks, actions, rewards, terminated, .. }| {
        let [observations, actions] =
            [observations, actions].map(|all| all.into_iter().map(|it| it.0).collect());
        let masks =
            masks.iter().map(|mask| mask.iter().map(|&flag| u8::from(flag)).collect()).collect();
        let episode: Episode<Vec<u8>> = (observations, masks, actions, rewards, terminated);
        attempt(|py| writer.call_method1(py, "add", episode).map(drop))
    })
}
