//! Functions of `keyfold.array.numpy` as methods of arrays.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::Value;

type Object<'py> = Bound<'py, PyAny>;

/// A function of `keyfold.array.numpy` as a method. A native function does not bind by itself.
#[pyclass(frozen, module = "keyfold.array._core")]
struct Method(Py<PyAny>);

#[pymethods]
impl Method {
    fn __get__<'py>(&self, array: &Object<'py>, _class: &Object<'py>) -> PyResult<Object<'py>> {
        bind_method(self.0.bind(array.py()), array)
    }
}

/// What `__get__` gives for a method: `function` bound to `instance`, unless that is `None`.
pub fn bind_method<'py>(function: &Object<'py>, instance: &Object<'py>) -> PyResult<Object<'py>> {
    static BIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if instance.is_none() {
        return Ok(function.clone());
    }
    BIND.import(instance.py(), "types", "MethodType")?.call1((function, instance))
}

/// Makes functions of `numpy` into methods of arrays. Binding costs about 0.1 microseconds, so the
/// quickest operations are methods of the class itself.
pub fn add_methods(numpy: &Bound<'_, PyModule>) -> PyResult<()> {
    let names = "all any argsort clip conj copy cumprod cumsum diagonal dot max mean min nonzero \
                 prod repeat round searchsorted sort squeeze std sum swapaxes take trace var";
    let class = numpy.py().get_type::<Value>();
    names.split(' ').try_for_each(|name| class.setattr(name, Method(numpy.getattr(name)?.unbind())))
}
