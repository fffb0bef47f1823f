//! Devices, and the settings of a thread.

use keyfold::array::{self, device_name, replace_default_device, replace_jit_enabled};
use pyo3::prelude::*;

use super::errors::guarded;
use super::tree::PyTree;
use crate::errors::value_error;

/// Where an array lives and its operations run. `devices()` lists the devices.
#[pyclass(frozen, eq, hash, module = "keyfold.array")]
#[derive(PartialEq, Hash)]
pub struct Device(pub array::Device);

#[pymethods]
impl Device {
    /// The device named "cpu", "cuda", "cuda:1" or "wgpu". It must be usable.
    #[new]
    fn new(py: Python<'_>, name: &str) -> PyResult<Self> {
        let device = Self(name.parse().map_err(value_error)?);
        device.device_kind(py)?;
        Ok(device)
    }

    /// "cpu" or "gpu".
    #[getter]
    fn platform(&self) -> &'static str {
        if self.0.is_cpu() { "cpu" } else { "gpu" }
    }

    /// The name of the hardware.
    #[getter]
    fn device_kind(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| device_name(self.0).map_err(value_error))
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.__str__(),)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Device('{}')", self.0)
    }
}

/// The devices that this build can use on this machine, the CPU first.
#[pyfunction]
fn devices(py: Python<'_>) -> Vec<Device> {
    py.detach(array::devices).into_iter().map(Device).collect()
}

/// Every leaf of `tree` as an array on `device`.
#[pyfunction]
fn device_put(tree: PyTree, device: Option<&Device>) -> PyResult<PyTree> {
    guarded(|| device.map_or(tree.clone(), |device| array::device_put(&tree, device.0)))
}

/// Copies the arrays of `tree` that only a GPU has to the host, in one transfer.
#[pyfunction]
fn read_back(tree: PyTree) -> PyResult<()> {
    guarded(|| array::read_back(&tree))
}

/// Sets this thread's default device, and returns the previous default.
#[pyfunction]
fn set_default_device(device: &Device) -> Device {
    Device(replace_default_device(device.0))
}

/// Sets whether this thread compiles, and returns the previous setting.
#[pyfunction]
fn set_jit_enabled(is_enabled: bool) -> bool {
    replace_jit_enabled(is_enabled)
}

export!(devices, device_put, read_back, set_default_device, set_jit_enabled);
