"""Python's values as JSON and back. What JSON lacks is a mapping with one key, such as $tuple."""

import base64
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keyfold._native import ConfigError

#: The values below these keys of a config reach an environment as they were given.
AS_GIVEN = ("env_options.", "wrappers.", "eval.env_options.", "eval.wrappers.")
#: An array of more values is written as its bytes, which are shorter and far quicker to read.
MOST_LISTED = 256
#: The limits of a config's reader, with room for the defaults that a run spells out.
MOST_BYTES = 15 << 20
MOST_VALUES = 90_000


def encode(value: Any, path: str, is_config: bool = False) -> Any:
    """`path` names the value in an error. Keyfold's own keys take tuples and arrays as lists."""
    is_exact = not is_config or path.lower().startswith(AS_GIVEN)

    def inner(key: Any, item: Any) -> Any:
        return encode(item, f"{path}.{key}" if path else str(key), is_config)

    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "buif":
        if is_exact and value.size > MOST_LISTED:
            packed = inner("bytes", value.astype(value.dtype.newbyteorder("<")).tobytes())
            return {"$array": [value.dtype.name, list(value.shape), packed]}
        is_plain = np.isfinite(value).all()
        items = value.tolist() if is_plain else encode(value.tolist(), path)
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return {"$array": [value.dtype.name, shape, items]} if is_exact else items
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return {"$path": os.fspath(value)} if is_exact else os.fspath(value)
    if isinstance(value, bytes) and is_exact:
        return {"$bytes": base64.b64encode(value).decode()}
    if not is_config and (hasattr(value, "__missing__") or hasattr(value, "_fields")):
        raise ConfigError(
            f"`{path}` is a {type(value).__name__}, and would come back as a plain dict or tuple; "
            "return one of those, and make it again on restoring"
        )
    if isinstance(value, list | tuple):
        items = [inner(*item) for item in enumerate(value)]
        return {"$tuple": items} if isinstance(value, tuple) and is_exact else items
    if callable(value) and not is_exact:
        raise ConfigError(
            f"`{path}` is {value!r}, but a config holds only plain values. For a schedule, pass "
            "`keyfold.schedule(function)`, whose function gets the share of the run that is done"
        )
    if not isinstance(value, Mapping):
        raise ConfigError(
            f"`{path}` is {value!r}, but must be made of numbers, text, paths, lists, tuples, "
            "dicts and NumPy arrays of numbers"
        )
    if all(isinstance(key, str) and not key.startswith("$") for key in value):
        return {key: inner(key, item) for key, item in value.items()}
    return {"$dict": [[inner(key, key), inner(key, item)] for key, item in value.items()]}


def decode(value: Any) -> Any:
    match value:
        case list():
            return [decode(item) for item in value]
        case {"$float": str(text), **rest} if not rest:
            return float(text)
        case {"$path": str(text), **rest} if not rest:
            return Path(text)
        case {"$bytes": str(text), **rest} if not rest:
            return base64.b64decode(text)
        case {"$tuple": list(items), **rest} if not rest:
            return tuple(decode(items))
        case {"$dict": list(pairs), **rest} if not rest:
            return dict(decode(pairs))
        case {"$array": [dtype, shape, items], **rest} if not rest:
            items = decode(items)
            if isinstance(items, bytes):
                items = np.frombuffer(items, np.dtype(dtype).newbyteorder("<"))
            array = np.array(items, dtype)
            return array[()] if shape is None else array.reshape(shape)
        case dict():
            return {key: decode(item) for key, item in value.items()}
    return value


def to_yaml(value: Any, path: str = "") -> str:
    encoded = encode(value, path, is_config=True)
    text = json.dumps(encoded, ensure_ascii=False)
    if len(text) > MOST_BYTES or text.count(",") > MOST_VALUES:
        raise ConfigError(
            f"`{_largest(encoded, path)}` is too large for a config, which holds "
            f"{MOST_BYTES >> 20} MiB, and {MOST_VALUES:,} values outside NumPy's arrays; pass the "
            "path of a file instead"
        )
    return text


def sweep_to_yaml(sweep: Mapping[str, Any]) -> str:
    """A sweep's settings are encoded as they would be at their own places in a config."""

    def values(key: str, axis: Any) -> Any:
        if isinstance(axis, list | tuple | range | np.ndarray):
            listed = axis.tolist() if isinstance(axis, np.ndarray) else axis
            return [encode(choice, key, is_config=True) for choice in listed]
        return encode(axis, f"space.{key}", is_config=True)

    def section(name: str, value: Any) -> Any:
        if name == "space" and isinstance(value, Mapping):
            return {key: values(key, axis) for key, axis in value.items()}
        return encode(value, "" if name in ("base", "set") else name, is_config=True)

    return json.dumps({name: section(name, it) for name, it in sweep.items()}, ensure_ascii=False)


def _largest(encoded: Any, path: str) -> str:
    """The path of the value that takes up most of the text."""
    if not isinstance(encoded, dict) or not encoded or next(iter(encoded)).startswith("$"):
        return path
    key = max(encoded, key=lambda key: len(json.dumps(encoded[key])))
    return _largest(encoded[key], f"{path}.{key}" if path else key)


def assignments(overrides: Mapping[str, Any] | None) -> list[str]:
    return [f"{key}={to_yaml(value, key)}" for key, value in (overrides or {}).items()]
