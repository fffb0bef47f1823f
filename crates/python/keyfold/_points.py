"""Observations and actions, whose parts may be in dictionaries and tuples."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyfold._masks import allowed
from keyfold._spaces import Notation, Part


def nested(items: Sequence[tuple[Sequence[Any], Any]]) -> Any:
    """Each value at its path. Positions make a tuple, and other keys a dictionary."""
    if not items[0][0]:
        return items[0][1]
    inner = {
        key: nested([(path[1:], value) for path, value in items if path[0] == key])
        for key in dict.fromkeys(path[0] for path, _ in items)
    }
    return tuple(inner.values()) if list(inner) == list(range(len(inner))) else inner


def mapped(change: Callable[[Any], Any], point: Any) -> Any:
    # The test for a `Mapping` is slow, so the usual case comes first.
    if isinstance(point, np.ndarray):
        return change(point)
    if isinstance(point, Mapping):
        return {key: mapped(change, part) for key, part in point.items()}
    return tuple(mapped(change, it) for it in point) if isinstance(point, tuple) else change(point)


def from_bytes(parts: Sequence[Part], packed: bytes, count: int) -> Any:
    """The bytes of `count` points as one Gymnasium value with a leading axis."""
    rows = np.frombuffer(packed, np.uint8).reshape(count, -1)
    items = []
    end = 0
    for part in parts:
        start = end
        end = end + math.prod(part.shape) * part.dtype.itemsize
        own = np.ascontiguousarray(rows[:, start:end]).view(part.dtype)
        items.append((part.own.path, part.unpack(own, (count,))))
    return nested(items)


def to_bytes(parts: Sequence[Part], points: Any, name: str) -> list[bytes]:
    """The bytes of each point in a Gymnasium value with a leading axis."""
    arrays = [np.ascontiguousarray(part.pack(points, name)) for part in parts]
    rows = np.concatenate([it.reshape(len(it), -1).view(np.uint8) for it in arrays], 1)
    return [row.tobytes() for row in rows]


class Mixed:
    """Translates actions that are a `Dict` or a `Tuple`, as a `Part` does other actions.

    Keyfold's actions are vectors of floats: the integers of all the parts, and then the rest.
    """

    def __init__(self, parts: list[Part]) -> None:
        self.parts = parts
        self._in_order = sorted(parts, key=lambda part: not part.own.classes)

    def pack(self, actions: Any, name: str) -> NDArray[Any]:
        columns = []
        for part in self._in_order:
            own = part.pack(actions, name)
            columns.append(own.reshape(*own.shape[: own.ndim - len(part.own.layout)], -1))
        return np.concatenate(columns, -1, dtype=np.float32)

    def unpack(self, actions: NDArray[Any], batch: tuple[int, ...]) -> Any:
        ends = np.cumsum([math.prod(part.shape) for part in self._in_order])
        own = dict(zip(self._in_order, np.split(actions, ends[:-1], -1), strict=True))
        return nested(
            [(it.own.path, it.unpack(own[it].astype(it.dtype), batch)) for it in self.parts]
        )

    def flags(self, mask: Any) -> NDArray[np.bool_]:
        """From one array for all the discrete parts, or a mask for each as `sample` takes them."""
        is_in_parts = isinstance(mask, list) and any(it is None or np.ndim(it) for it in mask)
        if not (is_in_parts or isinstance(mask, Mapping | tuple)):
            return allowed(mask)
        known = {part.own.path[0] for part in self.parts}
        if isinstance(mask, Mapping) and not known.issuperset(mask):
            raise ValueError(
                f"the action mask has the keys {list(mask)}, but the actions have {known}"
            )
        each = []
        for part in (part for part in self.parts if part.own.classes):
            own: Any = mask
            for key in part.own.path:
                own = own.get(key) if isinstance(own, Mapping) else own and own[key]
            each.append(np.ones(sum(part.own.classes), bool) if own is None else part.flags(own))
        batch = np.broadcast_shapes(*(flags.shape[:-1] for flags in each))
        return np.concatenate([np.broadcast_to(it, (*batch, it.shape[-1])) for it in each], -1)


class Interface:
    """What the JSON of Rust's `Interface` says."""

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.observations = [Part(Notation(**part)) for part in described["observations"]]
        parts = [Part(Notation(**part)) for part in described.get("action_parts", ())]
        #: Each part of an action, or else the action itself.
        self.actions = parts or [Part(Notation(**described["action"]))]
        self.action: Part | Mixed = Mixed(parts) if parts else self.actions[0]
        self.action_axes = len(described["action"]["layout"])
        self.frame_stack: int = described["frame_stack"]
        last_step = described.get("last_step", {})
        self.last_action: bool = last_step.get("action", False)
        self.last_reward: bool = last_step.get("reward", False)
        #: Whether the environment's own observation is the part `observation`.
        self.is_renamed: bool = described.get("is_renamed", False)
