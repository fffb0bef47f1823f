"""NumPy's functions for immutable arrays, as in `jax.numpy`. The default types have 32 bits.

>>> x = jnp.arange(6.0).reshape(2, 3)
>>> x.at[0, 1:].add(10).sum(axis=0)
Array([ 3., 15., 17.], dtype=float32)
"""

from keyfold.array._native_modules import define
from keyfold.array.numpy import _types, linalg
from keyfold.array.numpy._types import *  # noqa: F403

__all__ = ["linalg", *_types.__all__]
define(
    __name__,
    absolute="abs",
    acos="arccos",
    amax="max",
    amin="min",
    around="round",
    asin="arcsin",
    atan="arctan",
    atan2="arctan2",
    atanh="arctanh",
    bitwise_not="invert",
    concat="concatenate",
    conjugate="conj",
    degrees="rad2deg",
    empty="zeros",
    empty_like="zeros_like",
    mod="remainder",
    permute_dims="transpose",
    pow="power",
    radians="deg2rad",
    true_divide="divide",
)
