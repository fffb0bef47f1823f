"""Triangular systems, as in `jax.scipy.linalg`."""

from keyfold.array.numpy.linalg import solve_triangular

__all__ = ["solve_triangular"]
