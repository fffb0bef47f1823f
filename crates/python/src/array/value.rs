//! The class `keyfold.array.Array`.

use keyfold::array::{Array, Complex, DType, with_default_device};
use numpy::PyArrayDescr;
use pyo3::IntoPyObjectExt;
use pyo3::basic::CompareOp;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyIterator, PyList, PyTuple};

use super::arguments::{Integers, Out};
use super::convert::{ArrayLike, Term, is_array_like};
use super::devices::Device;
use super::dtypes::ElementType;
use super::errors::{
    TracerBoolConversionError, guarded, made, made_all, no_values, require_values, type_error,
};
use super::index::{Indexer, parse_index};
use super::numpy::binary::{self, Binary};
use super::numpy::reduce;
use crate::arrays::{descriptor, export, view, view_for_old_dlpack};
use crate::errors::value_error;

type Object<'py> = Bound<'py, PyAny>;

const READ_IT_OUTSIDE: &str =
    "return it and read it outside, or name its argument in `static_argnums` of `jit`";

/// An immutable array. `keyfold.array.numpy` makes arrays, and `x.at[index]` makes changed copies.
#[pyclass(frozen, name = "Array", module = "keyfold.array")]
pub struct Value(pub Array);

impl Value {
    /// `function` of this array and `other`, or `NotImplemented` if `other` is no operand.
    #[inline]
    fn operate<'py>(
        &self,
        other: &Object<'py>,
        function: impl FnOnce(Term, Term) -> Array,
    ) -> PyResult<Object<'py>> {
        let py = other.py();
        if !other.is_exact_instance_of::<Self>() && !is_array_like(other)? {
            return Ok(py.NotImplemented().into_bound(py));
        }
        let other = with_default_device(self.0.device(), || other.extract())?;
        made(|| function(Term::Array(self.0.clone()), other))?.into_bound_py_any(py)
    }

    fn operate_reflected<'py>(
        &self,
        other: &Object<'py>,
        function: Binary,
    ) -> PyResult<Object<'py>> {
        self.operate(other, |this, other| function(other, this))
    }

    fn check_no_modulus(modulus: &Object<'_>) -> PyResult<()> {
        if modulus.is_none() { Ok(()) } else { Err(type_error("`pow` of arrays takes no modulus")) }
    }
}

#[pymethods]
impl Value {
    /// NumPy then leaves `numpy_array + array` to this class.
    #[classattr]
    #[pyo3(name = "__array_priority__")]
    const PRIORITY: u8 = 100;

    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.0.ndim()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    /// The number of bytes that the elements take.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.size() * self.0.dtype().size()
    }

    /// The type of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        descriptor(py, self.0.dtype())
    }

    /// The device that holds the array.
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.device())
    }

    /// The array with its axes reversed.
    #[getter(T)]
    fn transposed(&self) -> PyResult<Self> {
        made(|| self.0.transpose())
    }

    /// The array with its last two axes exchanged.
    #[getter(mT)]
    fn matrices_transposed(&self) -> PyResult<Self> {
        made(|| self.0.swapaxes(-1, -2))
    }

    /// The real parts.
    #[getter]
    fn real(&self) -> PyResult<Self> {
        made(|| self.0.real())
    }

    /// The imaginary parts.
    #[getter]
    fn imag(&self) -> PyResult<Self> {
        made(|| self.0.imag())
    }

    /// Changed copies of the array, as in `x.at[0].set(1)` and `x.at[::2].add(y)`.
    #[getter]
    fn at(&self) -> Indexer {
        Indexer(self.0.clone())
    }

    /// The same elements in another shape. One length may be -1, to be inferred.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, shape: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let shape = Integers::variadic(shape)?;
        made(|| self.0.reshape(shape.0))
    }

    /// The array with its axes in the order `axes`, or reversed.
    #[pyo3(signature = (*axes))]
    fn transpose(&self, axes: &Bound<'_, PyTuple>) -> PyResult<Self> {
        if axes.iter_borrowed().all(|axis| axis.is_none()) {
            return self.transposed();
        }
        let axes = Integers::variadic(axes)?;
        made(|| self.0.permute_dims(axes.axes()))
    }

    /// All elements along one axis.
    fn ravel(&self) -> PyResult<Self> {
        made(|| self.0.ravel())
    }

    /// The same as `ravel`, since an immutable array needs no copy.
    fn flatten(&self) -> PyResult<Self> {
        self.ravel()
    }

    /// The array converted to `dtype`. Floats truncate and saturate, and integers wrap.
    fn astype(&self, dtype: ElementType) -> PyResult<Self> {
        made(|| self.0.astype(dtype.0))
    }

    /// The position of the first greatest element along `axis`, or in the flattened array.
    #[pyo3(signature = (axis = None, out = None, keepdims = false))]
    fn argmax(&self, axis: Option<Integers>, out: Option<Out>, keepdims: bool) -> PyResult<Self> {
        reduce::argmax(ArrayLike(self.0.clone()), axis, out, keepdims)
    }

    /// The position of the first least element along `axis`, or in the flattened array.
    #[pyo3(signature = (axis = None, out = None, keepdims = false))]
    fn argmin(&self, axis: Option<Integers>, out: Option<Out>, keepdims: bool) -> PyResult<Self> {
        reduce::argmin(ArrayLike(self.0.clone()), axis, out, keepdims)
    }

    /// Waits until the array has been computed, and returns it.
    fn block_until_ready(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let array = &this.get().0;
        if !array.device().is_cpu() {
            this.py().detach(|| guarded(|| _ = array.block_until_ready()))?;
        }
        Ok(this)
    }

    /// The only element, as a Python number.
    fn item<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let array = &self.0;
        require_values(array, READ_IT_OUTSIDE)?;
        guarded(|| match array.dtype() {
            DType::Bool => array.item::<bool>().into_bound_py_any(py),
            DType::U64 => array.item::<u64>().into_bound_py_any(py),
            dtype if dtype.is_integer() => array.item::<i64>().into_bound_py_any(py),
            dtype if dtype.is_float() => array.item::<f64>().into_bound_py_any(py),
            _ => {
                let Complex { re, im } = array.item::<Complex<f64>>();
                Ok(PyComplex::from_doubles(py, re, im).into_any())
            }
        })?
    }

    /// The elements as nested lists of Python's numbers.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        require_values(&self.0, READ_IT_OUTSIDE)?;
        view(py, self.0.clone())?.call_method0("tolist")
    }

    fn __getitem__(&self, index: &Object<'_>) -> PyResult<Self> {
        let index = parse_index(index)?;
        made(|| self.0.get(index))
    }

    fn __setitem__(&self, _index: &Object<'_>, _value: &Object<'_>) -> PyResult<()> {
        Err(type_error(
            "arrays are immutable; in place of `x[index] = y`, write `x = x.at[index].set(y)`",
        ))
    }

    fn __len__(&self) -> PyResult<usize> {
        let length = self.0.shape().first().copied();
        length.ok_or_else(|| type_error("an array of shape () has no length and no rows"))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        let length = self.__len__()?;
        PyList::new(py, made_all(|| (0..length).map(|row| self.0.get(row)).collect())?)?.try_iter()
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        if self.0.is_traced() {
            let remedy = "branch on it with `lax.cond` or `where`, and combine with `&` and `|`";
            return Err(TracerBoolConversionError::new_err(no_values(&self.0, remedy)));
        }
        if self.0.size() != 1 {
            return Err(value_error(format!(
                "an array of shape {:?} is neither true nor false; use `any` or `all`",
                self.0.shape()
            )));
        }
        self.item(py)?.is_truthy()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.item(py)?.call_method0(pyo3::intern!(py, "__int__"))
    }

    fn __float__(&self, py: Python<'_>) -> PyResult<f64> {
        self.item(py)?.extract()
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        py.get_type::<PyComplex>().call1((self.item(py)?,))
    }

    fn __index__<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        if self.0.ndim() > 0 || !self.0.dtype().is_integer() {
            return Err(type_error(format!(
                "only an integer scalar can stand for an integer, not {}{:?}",
                self.0.dtype(),
                self.0.shape()
            )));
        }
        self.item(py)
    }

    fn __neg__(&self) -> PyResult<Self> {
        made(|| -&self.0)
    }

    fn __pos__(&self) -> Self {
        Self(self.0.clone())
    }

    fn __abs__(&self) -> PyResult<Self> {
        made(|| self.0.abs())
    }

    fn __invert__(&self) -> PyResult<Self> {
        made(|| !&self.0)
    }

    #[pyo3(signature = (ndigits = None))]
    fn __round__(&self, ndigits: Option<u32>) -> PyResult<Self> {
        made(|| match ndigits {
            Some(decimals) => self.0.round_to(decimals),
            None => self.0.round().astype(DType::I32),
        })
    }

    fn __richcmp__<'py>(&self, other: &Object<'py>, op: CompareOp) -> PyResult<Object<'py>> {
        let compare = match op {
            CompareOp::Lt => binary::less,
            CompareOp::Le => binary::less_equal,
            CompareOp::Eq => binary::equal,
            CompareOp::Ne => binary::not_equal,
            CompareOp::Gt => binary::greater,
            CompareOp::Ge => binary::greater_equal,
        };
        self.operate(other, compare)
    }

    fn __add__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::add)
    }

    fn __radd__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::add)
    }

    fn __sub__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::subtract)
    }

    fn __rsub__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::subtract)
    }

    fn __mul__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::multiply)
    }

    fn __rmul__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::multiply)
    }

    fn __truediv__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::divide)
    }

    fn __rtruediv__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::divide)
    }

    fn __floordiv__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::floor_divide)
    }

    fn __rfloordiv__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::floor_divide)
    }

    fn __mod__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::remainder)
    }

    fn __rmod__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::remainder)
    }

    fn __matmul__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::matmul)
    }

    fn __rmatmul__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::matmul)
    }

    fn __lshift__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::left_shift)
    }

    fn __rlshift__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::left_shift)
    }

    fn __rshift__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::right_shift)
    }

    fn __rrshift__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::right_shift)
    }

    fn __xor__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::bitwise_xor)
    }

    fn __rxor__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::bitwise_xor)
    }

    fn __and__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::bitwise_and)
    }

    fn __rand__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::bitwise_and)
    }

    fn __or__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate(other, binary::bitwise_or)
    }

    fn __ror__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.operate_reflected(other, binary::bitwise_or)
    }

    fn __divmod__<'py>(&self, other: &Object<'py>) -> PyResult<(Object<'py>, Object<'py>)> {
        let this = Bound::new(other.py(), Self(self.0.clone()))?.into_any();
        Ok((this.floor_div(other)?, this.rem(other)?))
    }

    fn __rdivmod__<'py>(&self, other: &Object<'py>) -> PyResult<(Object<'py>, Object<'py>)> {
        Ok((other.floor_div(Self(self.0.clone()))?, other.rem(Self(self.0.clone()))?))
    }

    fn __pow__<'py>(&self, other: &Object<'py>, modulus: &Object<'py>) -> PyResult<Object<'py>> {
        Self::check_no_modulus(modulus)?;
        self.operate(other, binary::power)
    }

    fn __rpow__<'py>(&self, other: &Object<'py>, modulus: &Object<'py>) -> PyResult<Object<'py>> {
        Self::check_no_modulus(modulus)?;
        self.operate_reflected(other, binary::power)
    }

    /// A read-only NumPy array that shares this array's memory.
    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Object<'py>>,
        copy: Option<bool>,
    ) -> PyResult<Object<'py>> {
        export(py, &self.0, dtype, copy)
    }

    /// A DLPack capsule that shares this array's memory on the host. The receiver must not write to
    /// it.
    #[pyo3(signature = (**options))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Object<'py>> {
        let version = options.map(|it| it.get_item("max_version")).transpose()?.flatten();
        let version = version.map(|it| it.extract::<Option<(u32, u32)>>()).transpose()?.flatten();
        let view = match version {
            Some((1.., _)) => view(py, self.0.clone())?,
            _ => view_for_old_dlpack(py, self.0.clone())?,
        };
        view.call_method("__dlpack__", (), options)
    }

    /// DLPack's code for the CPU. An array on a GPU is exported through the host.
    fn __dlpack_device__(&self) -> (u8, u8) {
        (1, 0)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let as_array = py.import("keyfold.array.numpy")?.getattr("asarray")?;
        (as_array, (view(py, self.0.clone())?, self.dtype(py)?)).into_pyobject(py)
    }

    fn __copy__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __deepcopy__(this: Py<Self>, _memo: &Object<'_>) -> Py<Self> {
        this
    }

    fn __format__<'py>(&self, py: Python<'py>, spec: &str) -> PyResult<Object<'py>> {
        match (spec, self.0.ndim()) {
            ("", _) => self.__str__()?.into_bound_py_any(py),
            (_, 0) => self.item(py)?.call_method1("__format__", (spec,)),
            _ => Err(type_error(format!("the format {spec:?} needs an array of shape ()"))),
        }
    }

    fn __str__(&self) -> PyResult<String> {
        guarded(|| self.0.to_string())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        if self.0.is_traced() {
            return Ok(format!("Array({})", self.0));
        }
        let options = PyDict::new(py);
        options.set_item("separator", ", ")?;
        options.set_item("prefix", "Array(")?;
        let values = view(py, self.0.clone())?;
        let text = py.import("numpy")?.call_method("array2string", (values,), Some(&options))?;
        Ok(format!("Array({text}, dtype={})", self.dtype(py)?))
    }
}
