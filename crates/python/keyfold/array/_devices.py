"""Placing arrays on devices."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from keyfold.array import _core, tree
from keyfold.array._core import Array, Device

_Tree = TypeVar("_Tree")


def devices(backend: str | None = None) -> list[Device]:
    """The devices that this build can use, the CPU first.

    `backend` keeps only one kind: "cpu", "gpu", "cuda" or "wgpu".
    """
    if backend == "cpu":
        return [Device("cpu")]
    usable = _core.devices()
    found = [it for it in usable if backend in (None, it.platform, str(it).partition(":")[0])]
    if not found:
        raise RuntimeError(f"there is no device of the kind {backend!r}; the devices are {usable}")
    return found


def _named(device: Device | str) -> Device:
    if isinstance(device, str):
        return devices(device)[0] if device == "gpu" else Device(device)
    return device


def device_put(x: Any, device: Device | str | None = None) -> Any:
    """The tree `x` with each leaf as an array on `device`, which may be a name such as "cuda".

    Without a device, our own arrays stay where they are, and other leaves go to the default device.
    """
    return _core.device_put(x, None if device is None else _named(device))


def device_get(x: Any) -> Any:
    """The tree `x` with each array as a read-only NumPy array."""
    _core.read_back([leaf for leaf in tree.leaves(x) if isinstance(leaf, Array)])
    return tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, Array) else leaf, x)


def block_until_ready(x: _Tree) -> _Tree:
    """Waits until every array of the tree `x` has been computed, and returns the tree."""
    for leaf in tree.leaves(x):
        if isinstance(leaf, Array):
            leaf.block_until_ready()
    return x


@contextlib.contextmanager
def default_device(device: Device | str) -> Iterator[None]:
    """Inside this context, this thread makes new arrays on `device`."""
    before = _core.set_default_device(_named(device))
    try:
        yield
    finally:
        _core.set_default_device(before)
