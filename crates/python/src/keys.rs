//! Keys that can be used once.

use keyfold::array;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::{KeyReuseError, value_error};

const MOST_KEYS: usize = 1 << 24;

/// A source of random numbers, with the bits of JAX's. Drawing from it or splitting it uses it up.
#[pyclass(module = "keyfold")]
pub struct Key(Option<array::Key>);

impl Key {
    fn alive(&mut self) -> PyResult<&mut array::Key> {
        let problem = "this key has been used; `split` it first, or draw with `key.fresh()`";
        self.0.as_mut().ok_or_else(|| KeyReuseError::new_err(problem))
    }

    /// Uses the key up, unless `draw` fails.
    pub fn spend<R>(&mut self, draw: impl FnOnce(array::Key) -> PyResult<R>) -> PyResult<R> {
        let result = draw(self.alive()?.clone())?;
        self.0 = None;
        Ok(result)
    }
}

#[pymethods]
impl Key {
    /// A key from a seed, or from another key's `words`.
    #[new]
    fn new(seed: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Some(match seed.len() {
            Ok(_) => array::Key::from_words(seed.extract()?),
            Err(_) => array::Key::new(seed.extract()?),
        })))
    }

    /// `count` new keys in place of this key.
    #[pyo3(signature = (count = 2))]
    fn split(&mut self, count: usize) -> PyResult<Vec<Self>> {
        if count > MOST_KEYS {
            return Err(value_error(format!("split: {count} keys are more than {MOST_KEYS}")));
        }
        self.spend(|key| Ok(key.split_vec(count).into_iter().map(|key| Self(Some(key))).collect()))
    }

    /// The key for `index`, in place of this key.
    fn fold_in(&mut self, index: u32) -> PyResult<Self> {
        self.spend(|key| Ok(Self(Some(key.into_stream().get(index.into())))))
    }

    /// A new key. This key moves on, and can still be used.
    fn fresh(&mut self) -> PyResult<Self> {
        Ok(Self(Some(self.alive()?.fresh())))
    }

    /// Its two 32-bit words, as in `jax.random.key_data`.
    #[getter]
    fn words(&mut self) -> PyResult<(u32, u32)> {
        Ok(self.alive()?.to_words().into())
    }

    fn __reduce__<'py>(mut this: PyRefMut<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let (high, low) = this.words()?;
        let py = this.py();
        (py.get_type::<Self>(), (u64::from(high) << 32 | u64::from(low),)).into_pyobject(py)
    }

    fn __repr__(&mut self) -> String {
        self.words().map_or("Key(used)".into(), |words| format!("Key(words={words:?})"))
    }
}
