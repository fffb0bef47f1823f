//! Reads a step's `info`.

use std::borrow::Cow;

use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyString};
use serde::{Deserialize, Serialize};

/// These keys are defined in `keyfold/_scores.py`.
const EARNED: &str = "keyfold.reward";
const CONTINUES: &str = "keyfold.continues";
/// The keys that the log has anyway, or that are not measurements.
const UNLOGGED: [&str; 6] =
    ["episode", "action_mask", "final_obs", "final_info", "TimeLimit.truncated", CONTINUES];
const MOST_DEPTH: usize = 4;

/// Whether a reset has left the task's own episode running.
pub fn continues(info: &Bound<'_, PyAny>) -> PyResult<bool> {
    let key = intern!(info.py(), CONTINUES);
    Ok(info.contains(key)? && info.get_item(key)?.is_truthy()?)
}

/// The task's own reward, its success and its finite numbers.
#[derive(Default, Serialize, Deserialize)]
pub struct Info {
    pub task_reward: Option<f32>,
    pub is_success: Option<bool>,
    pub metrics: Vec<(Cow<'static, str>, f64)>,
}

pub fn read(info: &Bound<'_, PyAny>) -> Info {
    let mut step = Info::default();
    if let Ok(info) = info.cast::<PyDict>() {
        step.metrics.reserve(info.len());
        read_below("", info, &mut step, 1);
    }
    step
}

fn read_below(prefix: &str, info: &Bound<'_, PyDict>, step: &mut Info, depth: usize) {
    for (key, value) in info {
        let Some(key) = key.cast::<PyString>().ok().and_then(|key| key.to_str().ok()) else {
            continue;
        };
        if depth == 1 && UNLOGGED.contains(&key) {
            continue;
        }
        let name = [prefix, key].concat();
        match (&name[..], number(&value), value.cast::<PyDict>()) {
            (EARNED, earned, _) => step.task_reward = earned.map(|earned| earned as f32),
            (_, Some(value), _) if value.is_finite() => {
                if name == "is_success" || (name == "success" && step.is_success.is_none()) {
                    step.is_success = Some(value != 0.0);
                }
                step.metrics.push((name.into(), value));
            }
            (_, _, Ok(inner)) if depth < MOST_DEPTH => {
                read_below(&(name + "/"), inner, step, depth + 1)
            }
            _ => {}
        }
    }
}

fn number(value: &Bound<'_, PyAny>) -> Option<f64> {
    if let Ok(float) = value.cast::<PyFloat>() {
        return Some(float.value());
    }
    match value.cast::<PyUntypedArray>() {
        Ok(array) if array.len() == 1 => array.call_method0("item").ok()?.extract().ok(),
        Ok(_) => None,
        // A NumPy string would convert to the number that it spells.
        Err(_) if value.is_instance_of::<PyString>() => None,
        Err(_) => value.extract().ok(),
    }
}
