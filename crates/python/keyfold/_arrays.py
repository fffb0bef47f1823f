"""What the native code calls for a value that is not yet the array that it needs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def convert(name: str, value: Any, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """A row-major array of `dtype`. Floats may be rounded, but no other value may change."""
    array = np.asarray(value)
    if dtype is None:
        is_plain = not isinstance(value, np.ndarray | np.generic)
        narrow = {"f": np.float32, "i": np.int32}.get(array.dtype.kind) if is_plain else None
        dtype = np.dtype(narrow or array.dtype.newbyteorder("="))
    if array.dtype.kind not in "buif":
        raise TypeError(f"`{name}` is of {array.dtype}, but must be numbers")
    if array.dtype == dtype:
        return array.astype(dtype, order="C", copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype, order="C")
    lost = np.isinf(converted) != np.isinf(array) if dtype.kind == "f" else converted != array
    if lost.any():
        raise ValueError(f"`{name}` has {array[lost][0]}, which {dtype} cannot hold")
    return converted
