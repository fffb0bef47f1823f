"""Classes of your own in trees, and the older names of `keyfold.array.tree`'s functions."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from keyfold.array import _nodes
from keyfold.array._core import PyTreeDef
from keyfold.array.tree import all as tree_all
from keyfold.array.tree import flatten as tree_flatten
from keyfold.array.tree import leaves as tree_leaves
from keyfold.array.tree import map as tree_map
from keyfold.array.tree import reduce as tree_reduce
from keyfold.array.tree import structure as tree_structure
from keyfold.array.tree import unflatten as tree_unflatten

__all__ = [
    "PyTreeDef",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "tree_all",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_reduce",
    "tree_structure",
    "tree_unflatten",
]

_Class = TypeVar("_Class", bound=type)


def register_pytree_node(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten_func: Callable[[Any, Any], Any],
) -> None:
    """Makes a class a container of trees.

    `flatten_func(instance)` returns `(children, static)`, and `unflatten_func(static, children)`
    returns an instance. `jit` compiles once for each value of `static`.
    """
    _nodes.RULES[nodetype] = _nodes.Rules(nodetype.__name__, flatten_func, unflatten_func)


def register_pytree_node_class(cls: _Class) -> _Class:
    """Registers a class with a method `tree_flatten` and a class method `tree_unflatten`."""
    members: Any = cls
    register_pytree_node(cls, members.tree_flatten, members.tree_unflatten)
    return cls


def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
) -> _Class:
    """Says which fields of a dataclass are static: `meta_fields`, and not `data_fields`.

    A dataclass is a tree without this call. Its static fields are then those with
    `metadata={"static": True}`.
    """
    traced, static = _nodes.fields_of(nodetype)
    if data_fields is not None or meta_fields is not None:
        fields = sorted([*traced, *static])
        traced, static = list(data_fields or ()), list(meta_fields or ())
        if sorted([*traced, *static]) != fields:
            raise ValueError(
                f"`data_fields` and `meta_fields` are {traced} and {static}, but must name each "
                f"of {fields} once"
            )
    _nodes.RULES[nodetype] = _nodes.dataclass_rules(nodetype, traced, static)
    return nodetype
