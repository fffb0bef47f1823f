"""Choosing the precision of a function's products."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from keyfold.array import _core
from keyfold.array._transforms import check_callable

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def in_fast_precision(fun: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`fun` with its large float32 products, and their gradients, through 16-bit integers.

    The error is about 0.0002 of a typical element, and the bits are the same on every CPU. Use it
    under `jit`, since `fun` is traced at each call.

    >>> layer = jax.jit(jax.in_fast_precision(lambda x, weights: x @ weights))
    """
    check_callable("in_fast_precision", fun)
    return _in_precision(fun, is_fast=True)


def in_full_precision(fun: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """`fun` with its products in float32, even inside `in_fast_precision` or a fast network."""
    check_callable("in_full_precision", fun)
    return _in_precision(fun, is_fast=False)


def _in_precision(
    fun: Callable[_Arguments, _Result], is_fast: bool
) -> Callable[_Arguments, _Result]:
    @functools.wraps(fun, updated=())
    def converted(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        return cast(_Result, _core.call_in_precision(lambda: fun(*args, **kwargs), is_fast))

    return converted
