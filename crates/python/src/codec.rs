//! Converts the observations and actions of Python's environments. Plain arrays are converted here,
//! and everything else by the `Codec` of `keyfold/_codec.py`.

use keyfold::envs::{AnyPoint, Interface, Space};
use numpy::prelude::*;
use numpy::{PyArray1, PyUntypedArray};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arrays::Given;
use crate::errors::value_error;
use crate::spaces::from_parts;

pub struct Codec {
    python_codec: Py<PyAny>,
    pub observations: Space,
    pub actions: Space,
    pub interface: Interface,
    /// The shape of an observation, if that is one array with its axes in our order.
    plain_shape: Option<Vec<usize>>,
    /// Whether an action is an `f32` array.
    has_plain_actions: bool,
    /// Whether an action is one `i64` that counts from 0.
    has_index_actions: bool,
}

impl Codec {
    pub fn new(codec: Bound<'_, PyAny>) -> PyResult<Self> {
        let (observations, actions) = codec.getattr("layouts")?.extract()?;
        let interface: String = codec.call_method0("interface")?.extract()?;
        Ok(Self {
            observations: from_parts(observations)?,
            actions: from_parts(actions)?,
            interface: serde_json::from_str(&interface).map_err(value_error)?,
            plain_shape: codec.getattr("plain_shape")?.extract()?,
            has_plain_actions: codec.getattr("has_plain_actions")?.extract()?,
            has_index_actions: codec.getattr("has_index_actions")?.extract()?,
            python_codec: codec.unbind(),
        })
    }

    /// A new array of `count` of Gymnasium's actions.
    pub fn actions<'py>(
        &self,
        py: Python<'py>,
        bytes: &[u8],
        count: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        if self.has_index_actions {
            let indices = bytes.as_chunks().0.iter().map(|&word| i32::from_ne_bytes(word).into());
            return Ok(PyArray1::<i64>::from_slice(py, &Vec::from_iter(indices)).into_any());
        }
        if !self.has_plain_actions {
            return self
                .python_codec
                .bind(py)
                .call_method1(intern!(py, "actions"), (PyBytes::new(py, bytes), count));
        }
        let values: Vec<f32> =
            bytes.as_chunks().0.iter().map(|&word| f32::from_ne_bytes(word)).collect();
        let shape = [&[count], &self.interface.action.shape[..]].concat();
        Ok(PyArray1::from_slice(py, &values).reshape(shape)?.into_any())
    }

    /// An observation, and any mask.
    pub fn observation(
        &self,
        observation: &Bound<'_, PyAny>,
        info: &Bound<'_, PyAny>,
    ) -> PyResult<(AnyPoint, Option<Vec<bool>>)> {
        let py = info.py();
        if !info.contains(intern!(py, "action_mask"))?
            && let Some(bytes) = self.plain(observation)?
        {
            return Ok((AnyPoint(bytes), None));
        }
        let packed = self
            .python_codec
            .bind(py)
            .call_method1(intern!(py, "observation"), (observation, info))?;
        let (bytes, mask): (Bound<PyBytes>, Option<Bound<PyBytes>>) = packed.extract()?;
        let flags = mask.map(|mask| mask.as_bytes().iter().map(|&flag| flag != 0).collect());
        Ok((AnyPoint(bytes.as_bytes().to_vec()), flags))
    }

    fn plain(&self, observation: &Bound<'_, PyAny>) -> PyResult<Option<Vec<u8>>> {
        let array = observation.cast_exact::<PyUntypedArray>().ok();
        if array.is_none_or(|array| Some(array.shape()) != self.plain_shape.as_deref()) {
            return Ok(None);
        }
        Ok(Given::new("observation", observation, None)?.rounded_to(self.observations.dtype()))
    }
}
