"""First weights, as in `jax.nn.initializers`. A shape is `(..., inputs, outputs)`.

>>> weights = initializers.orthogonal(2**0.5)(key, (64, 64))
"""

from collections.abc import Callable
from typing import Literal, Protocol

from keyfold.array import _core, random
from keyfold.array import numpy as jnp
from keyfold.array._core import Array
from keyfold.array.typing import ArrayLike, DTypeLike, KeyLike, Shape

__all__ = [
    "Initializer",
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]


class Initializer(Protocol):
    """A function that gives weights of `shape`. Random weights are drawn as `float32`."""

    def __call__(self, key: KeyLike, shape: Shape, dtype: DTypeLike = "float32") -> Array: ...


def _initializer(draw: Callable[[KeyLike, Shape], Array]) -> Initializer:
    def initialize(key: KeyLike, shape: Shape, dtype: DTypeLike = "float32") -> Array:
        return draw(key, shape).astype(dtype)

    return initialize


def zeros(key: KeyLike, shape: Shape, dtype: DTypeLike = "float32") -> Array:
    """Zeros. The key is not used."""
    return jnp.zeros(shape, dtype)


def ones(key: KeyLike, shape: Shape, dtype: DTypeLike = "float32") -> Array:
    """Ones. The key is not used."""
    return jnp.ones(shape, dtype)


def constant(value: ArrayLike) -> Initializer:
    """Weights that all have `value`."""
    return _initializer(lambda key, shape: jnp.full(shape, value))


def uniform(scale: float = 0.01) -> Initializer:
    """Uniform weights from 0 up to `scale`."""
    return _initializer(lambda key, shape: random.uniform(key, shape) * scale)


def normal(stddev: float = 0.01) -> Initializer:
    """Normal weights with the standard deviation `stddev`."""
    return _initializer(lambda key, shape: random.normal(key, shape) * stddev)


def orthogonal(scale: float = 1.0) -> Initializer:
    """Weights whose rows or columns, whichever are fewer, are orthogonal and of length `scale`."""
    return _initializer(lambda key, shape: _core.orthogonal_weights(key, shape, scale))


def variance_scaling(
    scale: float,
    mode: Literal["fan_in", "fan_out", "fan_avg"],
    distribution: Literal["uniform", "normal", "truncated_normal"],
) -> Initializer:
    """Weights whose variance is `scale` over the number of inputs, of outputs, or their mean."""
    return _initializer(
        lambda key, shape: _core.scaled_weights(key, shape, scale, mode, distribution)
    )


def glorot_uniform() -> Initializer:
    """Uniform weights of variance `2 / (inputs + outputs)`."""
    return variance_scaling(1.0, "fan_avg", "uniform")


def glorot_normal() -> Initializer:
    """Truncated normal weights of variance `2 / (inputs + outputs)`."""
    return variance_scaling(1.0, "fan_avg", "truncated_normal")


def he_uniform() -> Initializer:
    """Uniform weights of variance `2 / inputs`."""
    return variance_scaling(2.0, "fan_in", "uniform")


def he_normal() -> Initializer:
    """Truncated normal weights of variance `2 / inputs`."""
    return variance_scaling(2.0, "fan_in", "truncated_normal")


def lecun_uniform() -> Initializer:
    """Uniform weights of variance `1 / inputs`."""
    return variance_scaling(1.0, "fan_in", "uniform")


def lecun_normal() -> Initializer:
    """Truncated normal weights of variance `1 / inputs`."""
    return variance_scaling(1.0, "fan_in", "truncated_normal")


xavier_uniform = glorot_uniform
xavier_normal = glorot_normal
kaiming_uniform = he_uniform
kaiming_normal = he_normal
