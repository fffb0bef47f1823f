"""Functions of trees, as in `jax.tree`.

A tree is made of dictionaries, lists, tuples, named tuples and dataclasses. `None` is a tree with
no leaves, and anything else is a leaf. A dictionary's leaves come in the order of its sorted keys.

>>> params = tree.map(lambda param, grad: param - 0.1 * grad, params, grads)
"""

import builtins
import functools
from collections.abc import Callable, Iterable
from typing import Any

from keyfold.array._core import PyTreeDef, flatten

__all__ = ["all", "flatten", "leaves", "map", "reduce", "structure", "unflatten"]

_IsLeaf = Callable[[Any], bool] | None


def unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The tree of the structure `treedef` with these `leaves`."""
    return treedef.unflatten(leaves)


def leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of `tree`, in order."""
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: _IsLeaf = None) -> PyTreeDef:
    """The structure of `tree`, which can be compared and filled with other leaves."""
    return flatten(tree, is_leaf)[1]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """`tree` with `f` applied to each leaf, and to the same part of each tree in `rest`."""
    first, treedef = flatten(tree, is_leaf)
    others = [treedef.flatten_up_to(other) for other in rest]
    return treedef.unflatten([f(*parts) for parts in zip(first, *others, strict=True)])


def reduce(
    function: Callable[[Any, Any], Any], tree: Any, initializer: Any = ..., is_leaf: _IsLeaf = None
) -> Any:
    """The leaves combined from left to right, starting with `initializer` if it is given."""
    start = () if initializer is ... else (initializer,)
    return functools.reduce(function, leaves(tree, is_leaf), *start)


def all(tree: Any, *, is_leaf: _IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(leaves(tree, is_leaf))
