"""What the native buffer calls for nested records and for indices."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np


def outline_of(example: Any, name: str = "") -> Any:
    """A record with each array replaced by its name, which has dots."""
    prefix = name and f"{name}."
    if isinstance(example, Mapping):
        return {key: outline_of(it, f"{prefix}{key}") for key, it in example.items()}
    if isinstance(example, tuple):
        inner = tuple(outline_of(it, f"{prefix}{at}") for at, it in enumerate(example))
        is_flat = all(isinstance(it, str) for it in inner)
        if not (is_flat and len({np.shape(it) for it in example}) < 2):
            return inner
    return name


def flatten(outline: Any, record: Any, name: str = "the record") -> dict[str, Any]:
    if isinstance(outline, str):
        return {outline: record}
    keys = list(outline if isinstance(outline, dict) else range(len(outline)))
    count = len(record) if isinstance(record, tuple | list) else 0
    given = list(record if isinstance(record, Mapping) else range(count))
    if set(given) != set(keys):
        raise TypeError(f"the fields of {name} are {given}, but must be {keys}")
    fields: dict[str, Any] = {}
    for key in keys:
        inner = flatten(outline[key], record[key], f"`{key}`")
        if twice := fields.keys() & inner.keys():
            raise ValueError(f"two fields are named `{twice.pop()}`")
        fields |= inner
    return fields


def nest(outline: Any, fields: Mapping[str, Any]) -> Any:
    if isinstance(outline, dict):
        return {key: nest(inner, fields) for key, inner in outline.items()}
    return (
        fields[outline] if isinstance(outline, str) else tuple(nest(it, fields) for it in outline)
    )


def positions(index: Any, length: int) -> tuple[list[int], bool]:
    """The positions that `index` selects, and whether it is one integer."""
    if isinstance(index, slice):
        return list(range(length)[index]), False
    if np.ndim(index):
        return np.arange(length)[index].ravel().tolist(), False
    if not -length <= operator.index(index) < length:
        raise IndexError(f"there is no step {index} among {length}")
    return [int(index) % length], True
