"""Types for annotations, as in `jax.typing`."""

from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing

from keyfold._native import Key
from keyfold.array._core import Array

__all__ = ["ArrayLike", "Axes", "DTypeLike", "KeyLike", "Shape"]

#: One of our arrays, a NumPy array, a number, or nested lists of these.
ArrayLike: TypeAlias = Array | np.ndarray[Any, Any] | np.generic | complex | Sequence[Any]
DTypeLike: TypeAlias = numpy.typing.DTypeLike
#: A key, or its words as `uint32[2]`.
KeyLike: TypeAlias = Key | Array | np.ndarray[Any, Any]
Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = int | Sequence[int]
