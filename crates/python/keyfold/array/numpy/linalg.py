"""Norms and square systems, as in `jax.numpy.linalg`."""

from keyfold.array._native_modules import define

define(__name__)
