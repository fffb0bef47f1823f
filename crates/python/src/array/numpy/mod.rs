//! `keyfold.array.numpy`. A function that the core lacks is composed here from those that it has.

pub mod binary;
mod create;
mod join;
pub mod linalg;
mod order;
mod products;
pub mod reduce;
mod select;
mod shape;
mod unary;

use pyo3::prelude::*;

pub fn define(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let parts = [
        binary::define,
        create::define,
        join::define,
        order::define,
        products::define,
        reduce::define,
        select::define,
        shape::define,
        unary::define,
    ];
    parts.into_iter().try_for_each(|define| define(module))
}
