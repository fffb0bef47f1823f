"""The few functions of `jax.scipy` that keyfold has."""

from keyfold.array.scipy import linalg, special

__all__ = ["linalg", "special"]
