"""Printing from compiled code, as in `jax.debug`."""

import string
from typing import Any

from keyfold._native import Key
from keyfold.array import _core, tree

__all__ = ["print"]

#: Stands for an array while the rest of a message is formatted.
_MARK = "\0"


class _Formatter(string.Formatter):
    """Formats a message with a mark in the place of each array, and collects the arrays."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []

    def format_field(self, value: Any, format_spec: str) -> str:
        leaves, structure = tree.flatten(value)
        if not any(isinstance(leaf, _core.Array | Key) for leaf in leaves):
            return format(value, format_spec)
        if format_spec:
            raise ValueError(f"`debug.print` cannot apply the format {format_spec!r} to an array")
        return str(structure.unflatten(map(self._marked, leaves)))

    def _marked(self, leaf: Any) -> Any:
        if not isinstance(leaf, _core.Array | Key):
            return leaf
        self.arrays.append(leaf)
        return _Mark()


class _Mark:
    def __repr__(self) -> str:
        return _MARK


def print(fmt: str, /, *args: Any, **kwargs: Any) -> None:
    """Prints `fmt.format(*args, **kwargs)` to standard error whenever the program gets here.

    It works in compiled code too, and under `vmap` it prints entire batches. The message needs at
    least one array.

    >>> jax.debug.print("loss {} at step {step}", loss, step=step)
    """
    formatter = _Formatter()
    *befores, last = formatter.vformat(fmt, args, kwargs).split(_MARK)
    if not formatter.arrays:
        raise ValueError("`debug.print` needs an array to print, as in `debug.print('x: {}', x)`")
    afters = [""] * (len(befores) - 1) + [last + "\n"]
    _core.debug_print(formatter.arrays, list(zip(befores, afters, strict=True)))
