//! Python's trees of arrays and keys as Rust's [`Tree`], and calls of Python inside a trace.

use std::sync::Arc;

use keyfold::array::tree::Path;
use keyfold::array::{self, Array, DType, Device, Tree, default_device, with_default_device};
use pyo3::IntoPyObjectExt;
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::Value;
use super::convert::to_array;
use super::errors::{guarded, type_error};
use super::structure::Structure;
use crate::errors::raise;
use crate::key_uses::{Snapshot, Uses, tentatively};
use crate::keys::Key;

type Object<'py> = Bound<'py, PyAny>;

/// A Python tree whose leaves are arrays or keys. A key's leaf is its words, `u32[..., 2]`.
///
/// It is `Send`. Only its conversions need the GIL, and `same_structure` takes the GIL for two
/// trees that were read separately.
#[derive(Clone)]
pub struct PyTree {
    outline: Arc<Outline>,
    pub leaves: Vec<Array>,
}

struct Outline {
    structure: Structure,
    paths: Vec<String>,
    /// There is an entry for each leaf.
    keys: Vec<Option<KeyLeaf>>,
}

struct KeyLeaf {
    /// The record of the Python key that the leaf came from.
    origin: Uses,
    /// What that record said when the tree was read.
    uses: Snapshot,
}

/// A leaf's array, and the record of its uses if it is a key.
#[inline]
pub fn read_leaf(leaf: &Object<'_>) -> PyResult<(Array, Option<Uses>)> {
    match leaf.cast_exact::<Key>() {
        Ok(key) => {
            let key = key.try_borrow()?;
            Ok((key.words.clone(), Some(key.uses.clone())))
        }
        Err(_) => Ok((to_array(leaf)?, None)),
    }
}

/// The device of the first of our arrays among `leaves`, or else the default device. Numbers and
/// NumPy's arrays have no device of their own, so they follow it.
#[inline]
pub fn device_among<'a, 'py: 'a>(leaves: impl IntoIterator<Item = &'a Object<'py>>) -> Device {
    let first = leaves.into_iter().find_map(|leaf| leaf.cast_exact::<Value>().ok());
    first.map_or_else(default_device, |array| array.get().0.device())
}

/// Runs `work` with [`device_among`] the leaves of `tree` as the default device.
pub fn on_device_of<R>(tree: &Object<'_>, work: impl FnOnce() -> PyResult<R>) -> PyResult<R> {
    with_default_device(device_among(&Structure::flatten(tree, None)?.1), work)
}

impl PyTree {
    /// Reads `tree`. Its leaves are converted by [`to_array`], on the [`device_among`] them. Its
    /// keys are not used up.
    pub fn new(tree: &Object<'_>) -> PyResult<Self> {
        let py = tree.py();
        let (structure, objects) = Structure::flatten(tree, None)?;
        let paths = structure.paths(py)?;
        let mut leaves = Vec::new();
        let mut keys = Vec::new();
        let device = device_among(&objects);
        for (object, path) in objects.iter().zip(&paths) {
            let read = with_default_device(device, || read_leaf(object));
            let (leaf, uses) = read.map_err(|error| at_leaf(py, path, error))?;
            leaves.push(leaf);
            keys.push(uses.map(|origin| KeyLeaf { uses: origin.snapshot(), origin }));
        }
        Ok(Self { outline: Arc::new(Outline { structure, paths, keys }), leaves })
    }

    /// The Python tree. A key is a new object, which counts as used if the key that was read did.
    pub fn to_python<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.build(py, |count, key| Uses::inherited(count, &key.uses))
    }

    fn build<'py>(
        &self,
        py: Python<'py>,
        mut uses: impl FnMut(usize, &KeyLeaf) -> Uses,
    ) -> PyResult<Object<'py>> {
        self.outline.structure.build(py, |index| {
            let leaf = self.leaves[index].clone();
            let has_words = leaf.dtype() == DType::U32 && leaf.shape().last() == Some(&2);
            match self.outline.keys[index].as_ref().filter(|_| has_words) {
                Some(key) => {
                    Key { uses: uses(leaf.size() / 2, key), words: leaf }.into_bound_py_any(py)
                }
                None => Value(leaf).into_bound_py_any(py),
            }
        })
    }

    /// Gives `work` the Python tree with unused keys, and returns what it did with each of them.
    pub fn lend_untracked<'py, R>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(Object<'py>) -> PyResult<R>,
    ) -> PyResult<(R, Vec<Snapshot>)> {
        let mut lent = Vec::new();
        let tree = self.build(py, |count, _| {
            lent.push(Uses::unused(count));
            lent[lent.len() - 1].clone()
        })?;
        let result = work(tree)?;
        Ok((result, lent.iter().map(Uses::snapshot).collect()))
    }

    /// Gives `work` the Python tree. What it does with a key counts for the key that was read.
    pub fn lend<'py, R>(
        &self,
        py: Python<'py>,
        work: impl FnOnce(Object<'py>) -> PyResult<R>,
    ) -> PyResult<R> {
        let (result, uses) = self.lend_untracked(py, work)?;
        self.mark_keys(&uses)?;
        Ok(result)
    }

    /// Records `uses` from [`Self::lend_untracked`] for the keys that were read.
    pub fn mark_keys(&self, uses: &[Snapshot]) -> PyResult<()> {
        let keys = self.outline.keys.iter().flatten();
        keys.zip(uses).try_for_each(|(key, uses)| key.origin.mark(uses))
    }

    pub fn structure(&self) -> &Structure {
        &self.outline.structure
    }

    /// The path of each leaf, as in `layers.0.weight`. A tree that is one leaf has an empty path.
    pub fn paths(&self) -> &[String] {
        &self.outline.paths
    }

    pub fn is_key(&self, leaf: usize) -> bool {
        self.outline.keys[leaf].is_some()
    }

    /// The path of a key that had been used up when the tree was read.
    pub fn spent_key(&self) -> Option<&str> {
        let is_spent = |key: &KeyLeaf| key.uses.contains(&crate::key_uses::Use::Spent);
        let leaf = self.outline.keys.iter().position(|key| key.as_ref().is_some_and(is_spent))?;
        Some(&self.paths()[leaf])
    }

    /// The same structure with other `leaves`.
    pub fn with(&self, leaves: Vec<Array>) -> Self {
        assert_eq!(leaves.len(), self.leaves.len(), "a tree keeps its number of leaves");
        Self { outline: self.outline.clone(), leaves }
    }
}

fn at_leaf(py: Python<'_>, path: &str, error: PyErr) -> PyErr {
    if !error.get_type(py).is(py.get_type::<PyTypeError>()) {
        return error;
    }
    let place = if path.is_empty() { String::new() } else { format!("at `{path}` of the tree, ") };
    type_error(format!(
        "{place}{}; pass such a value through `static_argnums`, a closure, or a dataclass field \
         with `metadata={{\"static\": True}}`",
        error.value(py)
    ))
}

impl Tree for PyTree {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        for (name, leaf) in self.paths().iter().zip(&self.leaves) {
            if name.is_empty() { visit(path, leaf) } else { visit(&path.field(name), leaf) }
        }
    }

    #[inline]
    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        Self { outline: self.outline.clone(), leaves: self.leaves.iter().map(map).collect() }
    }

    fn same_structure(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.outline, &other.outline)
            || Python::attach(|py| self.structure().equals(py, other.structure()))
                .unwrap_or_else(raise)
    }
}

impl std::fmt::Debug for PyTree {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.paths().iter().zip(&self.leaves)).finish()
    }
}

impl FromPyObject<'_, '_> for PyTree {
    type Error = PyErr;

    fn extract(tree: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Self::new(&tree)
    }
}

impl<'py> IntoPyObject<'py> for PyTree {
    type Target = PyAny;
    type Output = Object<'py>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.to_python(py)
    }
}

/// Calls `function` from a closure that the array core runs, and converts what it returns. An
/// exception unwinds through the core, which ends its traces, and [`guarded`] returns it intact.
pub fn call_in_trace<'py, R: FromPyObjectOwned<'py>>(
    function: &Object<'py>,
    arguments: impl PyCallArgs<'py>,
) -> R {
    let result = function.call1(arguments).and_then(|it| it.extract().map_err(Into::into));
    result.unwrap_or_else(raise)
}

/// Like [`call_in_trace`] for a tree that is a tuple of arguments, whose keys the call may use up.
pub fn call_with<'py, R: FromPyObjectOwned<'py>>(function: &Object<'py>, arguments: &PyTree) -> R {
    let call = |arguments: Object<'py>| Ok(call_in_trace(function, arguments.cast::<PyTuple>()?));
    arguments.lend(function.py(), call).unwrap_or_else(raise)
}

/// `tree` with every leaf as an array, except for its keys, which stay the same objects.
pub fn with_arrays<'py>(tree: &Object<'py>) -> PyResult<Object<'py>> {
    let py = tree.py();
    let converted = PyTree::new(tree)?;
    let objects = converted.structure().parts_of(tree)?;
    converted.structure().build(py, |index| match converted.is_key(index) {
        true => Ok(objects[index].clone()),
        false => Value(converted.leaves[index].clone()).into_bound_py_any(py),
    })
}

/// Zeros in the structure of what `function` returns for `arguments`. It uses no key up.
#[pyfunction]
fn eval_shape(function: &Object<'_>, arguments: PyTree) -> PyResult<PyTree> {
    let shapes = array::eval_shape(|arguments| call_with(function, &arguments));
    guarded(|| tentatively(|| shapes(arguments)).0)
}

/// The text of the graph of `function` for `arguments`. It uses no key up.
#[pyfunction]
fn graph_text(function: &Object<'_>, arguments: PyTree) -> PyResult<String> {
    let graph = array::make_graph(|arguments| call_with::<PyTree>(function, &arguments));
    guarded(|| tentatively(|| graph(arguments)).0.to_string())
}

/// Prints each of `values` between its two `texts`, when the program reaches this point.
#[pyfunction]
fn debug_print(values: &Bound<'_, PyList>, texts: Vec<(String, String)>) -> PyResult<()> {
    for (value, (before, after)) in values.iter().zip(texts) {
        let value = to_array(&value)?;
        guarded(|| value.debug_print_between(&before, &after))?;
    }
    Ok(())
}

export!(eval_shape, graph_text, debug_print);
