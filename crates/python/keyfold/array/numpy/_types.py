"""The element types and constants of `keyfold.array.numpy`."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy import (
    complexfloating,
    dtype,
    e,
    floating,
    iinfo,
    inexact,
    inf,
    integer,
    nan,
    newaxis,
    number,
    pi,
    signedinteger,
    unsignedinteger,
)

from keyfold.array._core import Array as ndarray

__all__ = [
    "bfloat16",
    "bool_",
    "complex64",
    "complex128",
    "complexfloating",
    "dtype",
    "e",
    "finfo",
    "float16",
    "float32",
    "float64",
    "floating",
    "iinfo",
    "inexact",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "integer",
    "isscalar",
    "issubdtype",
    "nan",
    "ndarray",
    "newaxis",
    "number",
    "pi",
    "signedinteger",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unsignedinteger",
]


class ScalarType:
    """An element type, such as `float32`. Calling it converts a value to an array of that type."""

    def __init__(self, name: str) -> None:
        self.name = name

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """NumPy reads this attribute, so it takes a `ScalarType` wherever it takes a type."""
        if self.name == "bfloat16":
            return self(0).dtype
        return np.dtype(self.name)

    def __call__(self, value: Any) -> ndarray:
        from keyfold.array.numpy import asarray

        return asarray(value, self.name)

    def __eq__(self, other: object) -> bool:
        return self.dtype == other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return f"keyfold.array.numpy.{self.name}"


bool_ = ScalarType("bool")
uint8 = ScalarType("uint8")
uint16 = ScalarType("uint16")
uint32 = ScalarType("uint32")
uint64 = ScalarType("uint64")
int8 = ScalarType("int8")
int16 = ScalarType("int16")
int32 = ScalarType("int32")
int64 = ScalarType("int64")
float16 = ScalarType("float16")
bfloat16 = ScalarType("bfloat16")
float32 = ScalarType("float32")
float64 = ScalarType("float64")
complex64 = ScalarType("complex64")
complex128 = ScalarType("complex128")


def finfo(dtype: Any) -> "np.finfo[Any]":
    """The limits of a float type, such as `eps` and `max`. Python's `float` means `float32`."""
    dtype = np.dtype(np.float32 if dtype is float else dtype)
    source = importlib.import_module("ml_dtypes") if dtype.name == "bfloat16" else np
    return source.finfo(dtype)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Whether the type `arg1` is `arg2`, or belongs to a category such as `floating`."""
    if getattr(arg1, "name", None) == "bfloat16" and isinstance(arg2, type):
        return issubclass(floating, arg2) or np.issubdtype(arg1, arg2)
    return np.issubdtype(arg1, arg2)


def isscalar(element: Any) -> bool:
    """Whether `element` is a number or an array of shape `()`."""
    return np.isscalar(element) or getattr(element, "shape", None) == ()
