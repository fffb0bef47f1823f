//! Keys that can be used once.

use keyfold::array::{self, Array, Index};
use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList, PySlice, PyTuple};

use crate::array::arguments::Integers;
use crate::array::errors::{guarded, require_values};
use crate::array::index::parse_index;
use crate::arrays::{export, view};
use crate::errors::value_error;
use crate::key_uses::{Use, Uses};

const MOST_KEYS: usize = 1 << 24;

/// A random key, whose numbers match JAX's bit for bit. Drawing from a key or splitting it consumes
/// the key.
///
/// `keyfold.array.random.split` gives a batch of keys, which can be indexed and unpacked.
#[pyclass(module = "keyfold")]
pub struct Key {
    /// `u32[..., 2]`.
    pub words: Array,
    pub uses: Uses,
}

/// A new, unused key. It may be traced, or a batch.
impl From<array::Key> for Key {
    fn from(key: array::Key) -> Self {
        let words = key.into_array();
        Self { uses: Uses::unused(words.size() / 2), words }
    }
}

impl Key {
    /// Records that `draw` has used the key in this way, unless it fails. The key may be traced, or
    /// a batch.
    pub fn use_as<R>(
        &self,
        wanted: Use,
        draw: impl FnOnce(array::Key) -> PyResult<R>,
    ) -> PyResult<R> {
        self.uses.check(&[wanted])?;
        let result = draw(array::Key::from_array(self.words.clone()))?;
        self.uses.mark(&[wanted])?;
        Ok(result)
    }

    /// Uses the key up, unless `draw` fails. It must be a single key that has values.
    pub fn spend<R>(&self, draw: impl FnOnce(array::Key) -> PyResult<R>) -> PyResult<R> {
        self.check_plain()?;
        self.use_as(Use::Spent, draw)
    }

    fn check_plain(&self) -> PyResult<()> {
        require_values(&self.words, "only `keyfold.array.random` takes a traced key")?;
        match self.batch() {
            [] => Ok(()),
            shape => Err(value_error(format!(
                "this is a batch of keys of shape {shape:?}; take one of them, as in `keys[0]`"
            ))),
        }
    }

    fn batch(&self) -> &[usize] {
        &self.words.shape()[..self.words.ndim() - 1]
    }

    /// `count` keys along the first axis from `start`, which have these `words`.
    fn rows(&self, start: usize, count: usize, words: Array) -> Self {
        let width: usize = self.batch()[1..].iter().product();
        Self { words, uses: self.uses.part(start * width, count * width) }
    }

    fn row(&self, row: usize) -> PyResult<Self> {
        Ok(self.rows(row, 1, guarded(|| self.words.get(row))?))
    }
}

#[pymethods]
impl Key {
    /// A key from a seed, or from another key's `words`.
    #[new]
    fn new(seed: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self::from(match seed.len() {
            Ok(_) => array::Key::from_words(seed.extract()?),
            Err(_) => array::Key::new(seed.extract()?),
        }))
    }

    /// Returns `count` new keys, and consumes this key.
    #[pyo3(signature = (count = 2))]
    fn split(&self, count: usize) -> PyResult<Vec<Self>> {
        if count > MOST_KEYS {
            return Err(value_error(format!("split: {count} keys are more than {MOST_KEYS}")));
        }
        let keys = self.use_as(Use::Spent, |key| guarded(|| key.split_vec(count)))?;
        Ok(keys.into_iter().map(Self::from).collect())
    }

    /// Returns the key that is derived from this key and `index`, and consumes this key.
    fn fold_in(&self, index: u32) -> PyResult<Self> {
        self.use_as(Use::Spent, |key| guarded(|| key.fold_in(index).into()))
    }

    /// Returns a new key. This key advances to a new value, and can still be used.
    fn fresh(&mut self) -> PyResult<Self> {
        let [next, fresh] = self.use_as(Use::Spent, |key| guarded(|| key.split()))?;
        *self = next.into();
        Ok(fresh.into())
    }

    /// The key's two 32-bit words, as in `jax.random.key_data`.
    #[getter]
    fn words(&self) -> PyResult<(u32, u32)> {
        self.check_plain()?;
        self.uses.check(&[Use::Folded])?;
        guarded(|| array::Key::from_array(self.words.clone()).to_words().into())
    }

    /// The shape of a batch of keys, and `()` for a single key.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.batch())
    }

    /// The number of axes of a batch of keys.
    #[getter]
    fn ndim(&self) -> usize {
        self.batch().len()
    }

    /// The same keys in another shape.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let mut shape = Integers::variadic(shape)?.0;
        shape.push(2);
        Ok(Self { words: guarded(|| self.words.reshape(shape))?, uses: self.uses.clone() })
    }

    fn __len__(&self) -> PyResult<usize> {
        let problem = "a single key has no length; `split` gives several";
        self.batch().first().copied().ok_or_else(|| PyTypeError::new_err(problem))
    }

    fn __bool__(&self) -> bool {
        true
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        let rows: PyResult<Vec<Self>> = (0..self.__len__()?).map(|row| self.row(row)).collect();
        PyList::new(py, rows?)?.try_iter()
    }

    /// An integer or a plain slice gives keys that share the record of their use with this batch.
    fn __getitem__(&self, index: &Bound<'_, PyAny>) -> PyResult<Self> {
        let len = self.__len__()?;
        if let Ok(position) = index.extract::<isize>() {
            let row = if position < 0 { position + len as isize } else { position };
            return match usize::try_from(row) {
                Ok(row) if row < len => self.row(row),
                _ => Err(PyIndexError::new_err(format!("there is no key {position} among {len}"))),
            };
        }
        let mut items = parse_index(index)?;
        items.push(Index::from(..));
        let words = guarded(|| self.words.get(items))?;
        match index.cast::<PySlice>().ok().map(|it| it.indices(len as isize)).transpose()? {
            Some(slice) if slice.step == 1 => {
                Ok(self.rows(slice.start as usize, slice.slicelength, words))
            }
            _ => guarded(|| array::Key::from_array(words).into()),
        }
    }

    /// The words, as `uint32[..., 2]`.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        export(py, &self.words, dtype, copy)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        if !self.batch().is_empty() {
            self.uses.check(&[Use::Folded])?;
            let wrap = py.import("keyfold.array.random")?.getattr("wrap_key_data")?;
            return (wrap, (view(py, self.words.clone())?,)).into_pyobject(py);
        }
        let (high, low) = self.words()?;
        (py.get_type::<Self>(), (u64::from(high) << 32 | u64::from(low),)).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        match (self.batch(), self.words()) {
            (_, Ok(words)) => format!("Key(words={words:?})"),
            ([], _) if self.uses.is_spent() => "Key(used)".into(),
            ([], _) => "Key(traced)".into(),
            (shape, _) => format!("Key(shape={shape:?})"),
        }
    }
}
