//! `jit`: a cache of compiled functions, by the structure, types and static values of a call.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use keyfold::array::{
    self, Array, DType, Device, default_device, is_jit_enabled, is_tracing, with_default_device,
};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use super::errors::{guarded, type_error};
use super::methods::bind_method;
use super::structure::Structure;
use super::tree::{PyTree, device_among, read_leaf, with_arrays};
use crate::errors::raise;
use crate::key_uses::{Snapshot, Uses};

type Object<'py> = Bound<'py, PyAny>;

/// A function forgets its compiled forms when it has this many, so that its memory is bounded.
const MOST_SIGNATURES: usize = 1024;

/// The arguments of a call, sorted into the static ones and the tree of the others.
struct Arguments<'py> {
    /// The tuple of positional arguments with `None` for each static one. If there are keywords
    /// that are not static, it is a pair of that tuple and their dictionary.
    traced: Object<'py>,
    has_keywords: bool,
    /// Each static value, after its position or its keyword.
    statics: Vec<(Object<'py>, Object<'py>)>,
}

/// All that decides the compiled code, except the leaves' types.
struct Form {
    structure: Structure,
    has_keywords: bool,
    statics: Vec<(Py<PyAny>, Py<PyAny>)>,
    default_device: Device,
}

/// The arrays of a call, and the positions and records of its keys.
struct Leaves {
    arrays: Vec<Array>,
    keys: SmallVec<[(usize, Uses); 1]>,
}

/// The function, compiled for one signature.
struct Entry {
    form: Form,
    types: Vec<(DType, Device, Vec<usize>)>,
    /// The position of each key among the leaves, and what the function does with it.
    keys: Vec<(usize, Snapshot)>,
    run: Box<dyn Fn(Vec<Array>) -> PyTree + Send + Sync>,
}

impl<'py> Arguments<'py> {
    /// Calls `function` with the static arguments and with `traced` in place of the others.
    fn call(
        function: &Object<'py>,
        traced: Object<'py>,
        has_keywords: bool,
        statics: impl IntoIterator<Item = (Object<'py>, Object<'py>)>,
    ) -> PyResult<Object<'py>> {
        let py = function.py();
        let (mut positional, keywords): (Vec<Object>, Bound<PyDict>) = match has_keywords {
            true => traced.extract()?,
            false => (traced.extract()?, PyDict::new(py)),
        };
        for (place, value) in statics {
            match place.extract::<usize>() {
                Ok(position) => positional[position] = value,
                Err(_) => keywords.set_item(place, value)?,
            }
        }
        function.call(PyTuple::new(py, positional)?, Some(&keywords))
    }

    fn owned_statics(&self) -> Vec<(Py<PyAny>, Py<PyAny>)> {
        self.statics
            .iter()
            .cloned()
            .map(|(place, value)| (place.unbind(), value.unbind()))
            .collect()
    }

    #[inline]
    fn read(&self) -> PyResult<(Form, Leaves)> {
        let (structure, objects) = Structure::flatten(&self.traced, None)?;
        let mut leaves =
            Leaves { arrays: Vec::with_capacity(objects.len()), keys: SmallVec::new() };
        let read = with_default_device(device_among(&objects), || {
            objects.iter().try_for_each(|leaf| {
                let (array, uses) = read_leaf(leaf)?;
                leaves.keys.extend(uses.map(|uses| (leaves.arrays.len(), uses)));
                leaves.arrays.push(array);
                Ok(())
            })
        });
        // Reading the tree with its paths is slower, but its error says which leaf is wrong.
        read.map_err(|error| PyTree::new(&self.traced).err().unwrap_or(error))?;
        let statics = self.owned_statics();
        let default_device = default_device();
        Ok((Form { structure, has_keywords: self.has_keywords, statics, default_device }, leaves))
    }
}

#[inline]
fn hash_of(py: Python<'_>, form: &Form, leaves: &Leaves) -> PyResult<u64> {
    let mut hasher = FxHasher::default();
    form.structure.hash(&mut hasher);
    leaves.arrays.iter().for_each(|leaf| (leaf.dtype(), leaf.shape()).hash(&mut hasher));
    for (place, value) in &form.statics {
        let refusal = |error: PyErr| {
            type_error(format!(
                "jit: the static argument {place} must be hashable, such as a tuple or a frozen \
                 dataclass: {}",
                error.value(py)
            ))
        };
        hasher.write_isize(value.bind(py).hash().map_err(refusal)?);
    }
    Ok(hasher.finish())
}

impl Entry {
    #[inline]
    fn takes(&self, py: Python<'_>, form: &Form, leaves: &Leaves) -> PyResult<bool> {
        let fits = |((dtype, device, shape), leaf): (&(_, _, Vec<usize>), &Array)| {
            *dtype == leaf.dtype() && *device == leaf.device() && shape.iter().eq(leaf.shape())
        };
        let is_alike = self.form.has_keywords == form.has_keywords
            && self.form.default_device == form.default_device
            && self.form.statics.len() == form.statics.len()
            && self.types.iter().zip(&leaves.arrays).all(fits)
            && self.keys.iter().map(|key| key.0).eq(leaves.keys.iter().map(|key| key.0));
        if !is_alike {
            return Ok(false);
        }
        for ((our_place, ours), (place, theirs)) in self.form.statics.iter().zip(&form.statics) {
            let [ours, theirs] = [ours, theirs].map(|value| value.bind(py));
            // 1, 1.0 and True are equal, but give other types in array code.
            let is_equal =
                ours.is(theirs) || (ours.get_type().is(theirs.get_type()) && ours.eq(theirs)?);
            if !is_equal || !our_place.bind(py).eq(place)? {
                return Ok(false);
            }
        }
        self.form.structure.equals(py, &form.structure)
    }

    /// Traces and compiles `function`, and returns the result of its first call too.
    fn compile(
        function: &Object<'_>,
        arguments: &Arguments<'_>,
        form: Form,
        leaves: &Leaves,
    ) -> PyResult<(Self, PyTree)> {
        let statics = arguments.owned_statics();
        // The closure gives these up when it is traced, which happens once. The compiled function
        // then keeps neither the Python function nor the first call's arrays alive.
        let needs =
            Mutex::new(Some((function.clone().unbind(), PyTree::new(&arguments.traced)?, statics)));
        let has_keywords = form.has_keywords;
        let key_uses = Arc::new(OnceLock::new());
        let found = key_uses.clone();
        let run = array::jit(move |leaves: Vec<Array>| {
            let needs = needs.lock().unwrap_or_else(PoisonError::into_inner).take();
            let (function, tree, statics) = needs.expect("an entry is traced once");
            let traced = Python::attach(|py| {
                let statics =
                    statics.into_iter().map(|(at, it)| (at.into_bound(py), it.into_bound(py)));
                tree.with(leaves).lend_untracked(py, |traced| {
                    PyTree::new(&Arguments::call(function.bind(py), traced, has_keywords, statics)?)
                })
            });
            let (result, uses) = traced.unwrap_or_else(raise);
            found.get_or_init(|| uses);
            result
        });
        let result = guarded(|| run(leaves.arrays.clone()))?;
        let uses = key_uses.get().expect("the function has been traced").iter().cloned();
        let type_of = |leaf: &Array| (leaf.dtype(), leaf.device(), leaf.shape().to_vec());
        let entry = Self {
            form,
            types: leaves.arrays.iter().map(type_of).collect(),
            keys: leaves.keys.iter().map(|key| key.0).zip(uses).collect(),
            run: Box::new(run),
        };
        Ok((entry, result))
    }
}

type Cache = FxHashMap<u64, SmallVec<[Arc<Entry>; 1]>>;

/// A function that `jit` has wrapped.
#[pyclass(frozen, dict, weakref, module = "keyfold.array._core")]
pub struct Compiled {
    function: Py<PyAny>,
    /// Negative positions count from the last argument.
    static_positions: Vec<isize>,
    static_names: Vec<String>,
    cache: Mutex<Cache>,
}

impl Compiled {
    /// No Python code may run while the guard lives, since another thread could then wait for it
    /// with the GIL.
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn sort_arguments<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Arguments<'py>> {
        let py = args.py();
        let mut statics = Vec::new();
        let mut positional = args.clone();
        if !self.static_positions.is_empty() {
            let mut others: SmallVec<[Object; 8]> = args.iter().collect();
            for (position, argument) in (0..).zip(&mut others) {
                let names = [position, position - args.len() as isize];
                if self.static_positions.iter().any(|own| names.contains(own)) {
                    let value = std::mem::replace(argument, py.None().into_bound(py));
                    statics.push((position.into_pyobject(py)?.into_any(), value));
                }
            }
            positional = PyTuple::new(py, others)?;
        }
        let keywords = kwargs.map(Bound::copy).transpose()?;
        if let Some(keywords) = &keywords {
            for name in &self.static_names {
                if let Some(value) = keywords.get_item(name)? {
                    keywords.del_item(name)?;
                    statics.push((name.into_pyobject(py)?.into_any(), value));
                }
            }
        }
        Ok(match keywords.filter(|keywords| !keywords.is_empty()) {
            Some(keywords) => {
                let traced = (positional, keywords).into_pyobject(py)?.into_any();
                Arguments { traced, has_keywords: true, statics }
            }
            None => Arguments { traced: positional.into_any(), has_keywords: false, statics },
        })
    }

    #[inline]
    fn find(
        &self,
        py: Python<'_>,
        hash: u64,
        form: &Form,
        leaves: &Leaves,
    ) -> PyResult<Option<Arc<Entry>>> {
        // No trace is under way, so such an array has leaked. Tracing again gives the core's error.
        if leaves.arrays.iter().any(Array::is_traced) {
            return Ok(None);
        }
        let candidates = self.cache().get(&hash).cloned().unwrap_or_default();
        for entry in candidates {
            if entry.takes(py, form, leaves)? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    fn keep(&self, hash: u64, entry: Arc<Entry>) {
        let mut cache = self.cache();
        let is_full = cache.values().map(SmallVec::len).sum::<usize>() >= MOST_SIGNATURES;
        let forgotten = is_full.then(|| std::mem::take(&mut *cache));
        cache.entry(hash).or_default().push(entry);
        // Dropping a static argument may run its Python code.
        drop(cache);
        drop(forgotten);
    }
}

#[pymethods]
impl Compiled {
    #[new]
    fn new(function: Py<PyAny>, static_positions: Vec<isize>, static_names: Vec<String>) -> Self {
        Self { function, static_positions, static_names, cache: Mutex::default() }
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let py = args.py();
        let function = self.function.bind(py);
        let arguments = self.sort_arguments(args, kwargs)?;
        if is_tracing() || !is_jit_enabled() {
            let Arguments { traced, has_keywords, statics } = arguments;
            return with_arrays(&Arguments::call(
                function,
                with_arrays(&traced)?,
                has_keywords,
                statics,
            )?);
        }
        let (form, mut leaves) = arguments.read()?;
        let hash = hash_of(py, &form, &leaves)?;
        let (entry, result) = match self.find(py, hash, &form, &leaves)? {
            Some(entry) => {
                let arrays = std::mem::take(&mut leaves.arrays);
                let result = py.detach(|| guarded(|| (entry.run)(arrays)))?;
                (entry, result)
            }
            None => {
                let (entry, result) = Entry::compile(function, &arguments, form, &leaves)?;
                let entry = Arc::new(entry);
                self.keep(hash, entry.clone());
                (entry, result)
            }
        };
        leaves.keys.iter().zip(&entry.keys).try_for_each(|((_, key), (_, uses))| key.mark(uses))?;
        result.to_python(py)
    }

    /// As a class's attribute, the function binds like a method.
    fn __get__<'py>(
        this: &Bound<'py, Self>,
        instance: &Object<'py>,
        _class: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        bind_method(this, instance)
    }

    /// Forgets the compiled code, so that the next call traces the function again.
    fn clear_cache(&self) {
        let forgotten = std::mem::take(&mut *self.cache());
        drop(forgotten);
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let own = this.get();
        let reduce = this.py().import("keyfold.array._transforms")?.getattr("reduce_compiled")?;
        reduce.call1((this, &own.function, &own.static_positions, &own.static_names))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.function)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("jit({:?})", self.function.bind(py))
    }
}
