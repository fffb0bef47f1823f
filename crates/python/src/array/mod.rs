//! `keyfold.array`: the array core under JAX's names.
//!
//! Each public function has JAX's signature, and its stub is in `keyfold/array`. Whatever can panic
//! runs inside [`errors::guarded`], so no panic reaches Python.

/// Makes a function that adds these functions to a Python module. Its name is `define` unless one
/// is given. After `;` may come another such function, which it calls too.
macro_rules! export {
    ($($function:ident),* $(; $more:ident)?) => {
        export!(define: $($function),* $(; $more)?);
    };
    ($define:ident: $($function:ident),* $(; $more:ident)?) => {
        pub fn $define(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add_function(wrap_pyfunction!($function, module)?)?;)*
            $($more(module)?;)?
            Ok(())
        }
    };
}

/// Makes a Python function of one array from each expression, and `$define`, which adds them all.
macro_rules! functions_of_one_array {
    ($define:ident: $($(#[$doc:meta])* $name:ident |$x:ident| $result:expr;)*) => {
        $(
            $(#[$doc])*
            #[pyfunction]
            #[pyo3(signature = (x, /))]
            fn $name(x: ArrayLike) -> PyResult<Value> {
                let $x = x.0;
                made(|| $result)
            }
        )*

        export!($define: $($name),*);
    };
}

pub mod arguments;
mod control;
pub mod convert;
mod derivatives;
mod devices;
mod dtypes;
pub mod errors;
pub mod index;
mod jit;
mod lax;
mod layers;
mod methods;
mod nn;
mod numpy;
mod optim;
mod precision;
mod random;
mod structure;
pub mod tree;
mod value;
mod vmap;

use pyo3::prelude::*;

pub use self::value::Value;
use crate::errors::value_error;

/// Adds the native functions and classes of the package's module `name` to that module.
#[pyfunction]
pub fn define(py: Python<'_>, name: &str) -> PyResult<()> {
    let module = &py.import(name)?;
    match name {
        "keyfold.array._core" => define_core(module),
        "keyfold.array.lax" => control::define(module).and_then(|()| lax::define(module)),
        "keyfold.array.nn" => nn::define(module),
        "keyfold.array.numpy" => numpy::define(module).and_then(|()| methods::add_methods(module)),
        "keyfold.array.numpy.linalg" => numpy::linalg::define(module),
        "keyfold.array.random" => random::define(module),
        _ => Err(value_error(format!("the module {name} has no native part"))),
    }
}

/// The classes, and the functions that the package's Python code wraps.
fn define_core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Value>()?;
    module.add_class::<devices::Device>()?;
    module.add_class::<index::At>()?;
    module.add_class::<index::Indexer>()?;
    module.add_class::<jit::Compiled>()?;
    module.add_class::<layers::LayerList>()?;
    module.add_class::<optim::Rule>()?;
    module.add_class::<structure::TreeDef>()?;
    let parts = [
        derivatives::define,
        devices::define,
        errors::define,
        nn::weights::define,
        optim::define,
        structure::define,
        tree::define,
        vmap::define,
        precision::define,
    ];
    parts.into_iter().try_for_each(|define| define(module))
}
