"""Random numbers from keys, as read-only arrays. The numbers match JAX's bit for bit.

>>> key, subkey = keyfold.Key(42).split()
>>> rows = keyfold.random.normal(subkey, (100, 8))
>>> batch, key = keyfold.sample_experience(key, rows, 32)
"""

from collections.abc import Mapping
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyfold._native import (
    Key,
    bernoulli,
    bits,
    categorical,
    choice,
    exponential,
    gumbel,
    he_uniform,
    lecun_normal,
    normal,
    orthogonal,
    permutation,
    randint,
    shuffle,
    truncated_normal,
    uniform,
)

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "choice",
    "exponential",
    "gumbel",
    "he_uniform",
    "lecun_normal",
    "normal",
    "orthogonal",
    "permutation",
    "randint",
    "shuffle",
    "truncated_normal",
    "uniform",
]


@overload
def sample_experience(
    key: Key, buffer: Mapping[str, ArrayLike], batch_size: int
) -> tuple[dict[str, NDArray[Any]], Key]: ...
@overload
def sample_experience(key: Key, buffer: ArrayLike, batch_size: int) -> tuple[NDArray[Any], Key]: ...
def sample_experience(key: Key, buffer: Any, batch_size: int) -> tuple[Any, Key]:
    """Returns `batch_size` random rows of `buffer`, and the next key.

    `buffer` is an array, or a dictionary of arrays. Rust's `sample_experience` draws the same rows.
    Only the sampled rows are copied.
    """
    named = buffer if isinstance(buffer, Mapping) else {"": buffer}
    arrays = {name: np.asarray(array) for name, array in named.items()}
    lengths = {len(array) if array.ndim else 0 for array in arrays.values()}
    if len(lengths) != 1 or 0 in lengths:
        shapes = [array.shape for array in arrays.values()]
        raise ValueError(f"each array must have the same rows, and at least one, not {shapes}")
    key, subkey = key.split()
    rows = randint(subkey, batch_size, 0, lengths.pop())
    batch = {name: array[rows] for name, array in arrays.items()}
    for array in batch.values():
        array.flags.writeable = False
    return (batch if named is buffer else batch[""]), key
