"""Activations and functions of logits, as in `jax.nn`."""

from keyfold.array._native_modules import define
from keyfold.array.nn import initializers

__all__ = ["initializers"]
define(__name__, swish="silu")
