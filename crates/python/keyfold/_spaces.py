"""Gymnasium's spaces and points, to and from ours."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from keyfold._arrays import convert
from keyfold._channels import order_of
from keyfold._env_settings import EnvSettings
from keyfold._masks import MASK, allowed, switch_flags

DTYPES: dict[str, np.dtype[Any]] = {"box": np.dtype(np.float32), "image": np.dtype(np.uint8)}
CLASSES = np.dtype(np.int32)


class Layout(NamedTuple):
    """One of our spaces that is no dictionary, as the native code takes and gives it."""

    name: str
    kind: str
    sizes: list[int]
    low: list[float]
    high: list[float]

    def to_space(self) -> Space[Any]:
        if self.kind == "discrete":
            return spaces.Discrete(self.sizes[0])
        if self.kind == "multi_discrete":
            return spaces.MultiDiscrete(self.sizes)
        if self.kind == "image":
            return spaces.Box(0, self.high[0], self.sizes, np.uint8)
        low, high = (np.array(ends, np.float32).reshape(self.sizes) for ends in self[-2:])
        return spaces.Box(low, high)


@dataclass
class Notation:
    """How the points of a space that holds no others are written. Its fields are Rust's."""

    path: list[Any]
    kind: str
    shape: list[int]
    dtype: str
    axes: list[int]
    layout: list[int]
    classes: list[int] = field(default_factory=list)
    start: list[int] = field(default_factory=list)
    bounds: list[list[float | None]] | None = None

    @classmethod
    def of(cls, space: Space[Any], path: list[Any], request: EnvSettings | None) -> Self:
        """The notation of an observation's space, or with no `request`, of an action's."""
        shape = [int(length) for length in space.shape or ()]
        size = math.prod(shape)
        own = cls(path, "box", shape, str(space.dtype), list(range(len(shape))), shape)
        if isinstance(space, spaces.Discrete):
            own.kind = "discrete"
            own.classes = [int(space.n)]
            own.start = [int(space.start)]
        elif isinstance(space, spaces.MultiDiscrete):
            own.kind = "multi_discrete"
            own.layout = [size]
            own.classes = space.nvec.ravel().tolist()
            own.start = space.start.ravel().tolist()
        elif isinstance(space, spaces.MultiBinary):
            if request is None:
                own.kind = "multi_binary"
                own.layout = [size]
                own.classes = [2] * size
                own.start = [0] * size
        elif not isinstance(space, spaces.Box):
            raise TypeError(_unusable(space, path, is_seen=request is not None))
        elif request:
            if order := order_of(tuple(shape), request):
                height, width, *channels = (shape[axis] for axis in order)
                own.axes = order
                own.layout = [height, width, math.prod(channels)]
            if own.dtype in ("uint8", "bool") and len(own.layout) in (2, 3):
                own.kind = "image"
                own.layout = [*own.layout, 1][:3]
        elif own.dtype != "float32":
            ends = (bound.ravel().astype(float).tolist() for bound in (space.low, space.high))
            own.bounds = [[end if math.isfinite(end) else None for end in each] for each in ends]
        return own


def _unusable(space: Space[Any], path: list[Any], is_seen: bool) -> str:
    kind = "observation" if is_seen else "action"
    what = f"the {kind}'s part `{'.'.join(map(str, path))}`" if path else f"the {kind} space"
    remedy = "Convert it in a wrapper"
    if path and is_seen:
        remedy += ", or leave it out with the wrapper `FilterObservation: { filter_keys: [...] }`"
    return (
        f"keyfold cannot use {what}, which is {space}; it takes Dict, Tuple, Box, Discrete, "
        f"MultiDiscrete and MultiBinary. {remedy}"
    )


class Part:
    """Translates the points of one notation."""

    def __init__(self, own: Notation) -> None:
        self.own = own
        self.shape = tuple(own.shape)
        self.name = ".".join(map(str, own.path))
        self.dtype = DTYPES.get(own.kind, CLASSES)
        self.start = np.reshape(own.start, self.shape) if any(own.start) else None
        self.is_transposed = own.axes != sorted(own.axes)
        is_moved = self.is_transposed or self.start is not None or tuple(own.layout) != self.shape
        self._is_plain = not (own.path or is_moved)
        self.bounds = [
            np.reshape([far if end is None else end for end in ends], self.shape)
            for ends, far in zip(own.bounds or (), (-np.inf, np.inf), strict=False)
        ]

    def layout(self, space: Space[Any]) -> Layout:
        own = self.own
        if own.classes:
            kind = "discrete" if own.kind == "discrete" else "multi_discrete"
            return Layout(self.name, kind, own.classes, [], [])
        low = getattr(space, "low", 0.0)
        high = getattr(space, "high", 1.0)
        if own.kind == "image":
            return Layout(self.name, "image", own.layout, [0.0], [float(np.max(high))])
        low, high = (np.broadcast_to(ends, self.shape).transpose(own.axes) for ends in (low, high))
        return Layout(self.name, "box", own.layout, low.ravel().tolist(), high.ravel().tolist())

    def is_in(self, point: Any) -> bool:
        try:
            reduce(getitem, self.own.path, point)
        except (LookupError, TypeError):
            return False
        return True

    def _is_ours(self, point: Any) -> bool:
        """Whether `point` is a single array that needs no translation, as most observations are."""
        return (
            self._is_plain
            and type(point) is np.ndarray
            and point.shape == self.shape
            and point.dtype == self.dtype
            and point.flags.c_contiguous
        )

    def pack(self, point: Any, name: str = "observation") -> NDArray[Any]:
        """This part of Gymnasium's points, with any leading axes, as our array."""
        if self._is_ours(point):
            ours: NDArray[Any] = point
            return ours
        try:
            point = reduce(getitem, self.own.path, point)
        except (LookupError, TypeError):
            raise ValueError(
                f"the {name}, a {type(point).__name__}, has no part `{self.name}`; several of "
                "them go in one, with leading axes on each part"
            ) from None
        if self.start is not None:
            given = convert(self.name or name, point, np.dtype(np.int64))
            point = given - self.start
            end = self.start + np.reshape(self.own.classes, self.shape)
            if ((given < self.start) | (given >= end)).any():
                raise ValueError(
                    f"`{self.name or name}` is {given}, but must be from {self.start} to {end - 1}"
                )
        array = convert(self.name or name, point, self.dtype)
        batch = array.shape[: max(array.ndim - len(self.shape), 0)]
        if array.shape != batch + self.shape:
            raise ValueError(
                f"`{self.name or name}` has the shape {array.shape}, but its space has {self.shape}"
            )
        if self.is_transposed:
            array = array.transpose(*range(len(batch)), *(len(batch) + a for a in self.own.axes))
        return array.reshape((*batch, *self.own.layout))

    def unpack(self, points: NDArray[Any], batch: tuple[int, ...]) -> NDArray[Any]:
        """Copies of our points, as Gymnasium writes them."""
        if self.is_transposed:
            ours = points.reshape(*batch, *(self.shape[axis] for axis in self.own.axes))
            points = ours.transpose(*range(len(batch)), *len(batch) + np.argsort(self.own.axes))
        points = points.reshape(batch + self.shape)
        if self.start is not None:
            points = points + self.start
        elif self.bounds:
            # Our bounds are the nearest 32-bit floats, which may lie outside.
            nearest = points if self.own.dtype.startswith("float") else np.rint(points)
            points = np.minimum(np.maximum(nearest, self.bounds[0]), self.bounds[1])
        return np.array(points, self.own.dtype)

    def flags(self, mask: Any) -> NDArray[np.bool_]:
        """One flag for each choice, from an action's mask or a sequence of its parts' masks."""
        parts = self.own.classes
        is_in_parts = isinstance(mask, tuple) or (
            isinstance(mask, list) and len(mask) == len(parts) > 1
        )
        if is_in_parts and [np.shape(it)[-1:] for it in mask] == [(count,) for count in parts]:
            mask = np.concatenate(mask, -1)
        elif isinstance(mask, Mapping | set):
            raise ValueError(f"the action mask is {mask!r}, but must be an array of flags")
        flags = np.asarray(mask)
        if self.own.kind == "multi_binary" and flags.shape[-len(self.shape) :] == self.shape:
            return switch_flags(flags).reshape(*flags.shape[: -len(self.shape)], -1)
        return allowed(flags)


def leaves(space: Space[Any], path: list[Any]) -> Iterator[tuple[Space[Any], list[Any]]]:
    if isinstance(space, spaces.Dict):
        for key, inner in space.spaces.items():
            key = key.item() if isinstance(key, np.generic) else key
            if type(key) not in (str, int):
                raise TypeError(
                    f"a Dict space has the key {key!r}, but keys must be text or integers"
                )
            if path or key != MASK:
                yield from leaves(inner, [*path, key])
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from leaves(inner, [*path, index])
    else:
        yield space, path
