"""The exceptions that only array code raises. Other mistakes raise Python's own exceptions."""

from keyfold._native import KeyReuseError
from keyfold.array._core import (
    ConcretizationTypeError,
    TracerBoolConversionError,
    UnexpectedTracerError,
)

__all__ = [
    "ConcretizationTypeError",
    "KeyReuseError",
    "TracerBoolConversionError",
    "UnexpectedTracerError",
]
