"""Gymnasium's spaces and points, to and from ours."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from keyfold._arrays import convert

MASK = "action_mask"
DTYPES = {"discrete": np.int32, "multi_discrete": np.int32, "box": np.float32, "image": np.uint8}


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


class Part:
    """A Gymnasium space that holds no others, and where it is in those around it."""

    def __init__(self, path: tuple[Any, ...], space: Space[Any], is_action: bool = False) -> None:
        self.path, self.space, self.shape = path, space, tuple(space.shape or ())
        self.start: Any = getattr(space, "start", 0)
        self.has_channels_first = False
        self.layout = Layout(".".join(map(str, path)), *self._describe(space, is_action))
        self.dtype = np.dtype(DTYPES[self.layout.kind])
        self.is_shifted = bool(np.any(self.start))

    def _describe(
        self, space: Space[Any], is_action: bool
    ) -> tuple[str, list[int], list[float], list[float]]:
        if isinstance(space, spaces.Discrete):
            return "discrete", [int(space.n)], [], []
        if isinstance(space, spaces.MultiDiscrete):
            return "multi_discrete", space.nvec.ravel().tolist(), [], []
        if isinstance(space, spaces.MultiBinary):
            size = int(np.prod(self.shape))
            if is_action:
                return "multi_discrete", [2] * size, [], []
            return "box", list(self.shape), [0.0] * size, [1.0] * size
        if not isinstance(space, spaces.Box):
            others = "" if is_action else "Dict, Tuple, "
            raise TypeError(
                f"keyfold cannot use {space}; it takes {others}Box, Discrete, MultiDiscrete and "
                "MultiBinary"
            )
        is_image = (
            space.dtype in (np.uint8, np.bool_) and len(self.shape) in (2, 3) and not is_action
        )
        sizes, low, high = (
            [*self.shape, 1][:3] if is_image else list(self.shape),
            space.low,
            space.high,
        )
        self.has_channels_first = len(sizes) == 3 and sizes[0] < min(sizes[1:]) and not is_action
        if self.has_channels_first:
            sizes, low, high = (
                [*sizes[1:], sizes[0]],
                np.moveaxis(low, 0, -1),
                np.moveaxis(high, 0, -1),
            )
        if is_image:
            return "image", sizes, [0.0], [float(high.max())]
        return "box", sizes, low.ravel().tolist(), high.ravel().tolist()

    def pack(self, point: Any) -> NDArray[Any]:
        """Its share of Gymnasium's points, with any leading axes, as our array."""
        for key in self.path:
            point = point[key]
        if self.is_shifted:
            point = np.asarray(point, np.int64) - self.start
        array = convert(self.layout.name or "observation", point, self.dtype)
        batch = array.shape[: max(array.ndim - len(self.shape), 0)]
        if array.shape != batch + self.shape:
            raise ValueError(f"an observation of shape {array.shape} is not in {self.space}")
        if self.has_channels_first:
            return np.moveaxis(array, -3, -1)
        if self.layout.kind == "image":
            return array.reshape(*batch, *self.layout.sizes)
        return array.reshape(*batch, -1) if self.layout.kind == "multi_discrete" else array

    def unpack(self, actions: NDArray[Any], batch: tuple[int, ...]) -> NDArray[Any]:
        """Our actions as new ones of Gymnasium's."""
        actions = actions.reshape(batch + self.shape)
        if not isinstance(self.space, spaces.Box):
            return np.array(actions + self.start, self.space.dtype)
        if self.space.dtype == np.float32:
            return actions.copy()
        # Our bounds are the nearest 32-bit floats, which may lie outside.
        nearest = actions if np.dtype(self.space.dtype).kind == "f" else np.rint(actions)
        return np.array(np.clip(nearest, self.space.low, self.space.high), self.space.dtype)


def parts_of(space: Space[Any], path: tuple[Any, ...] = ()) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for key, inner in space.spaces.items():
            if path or key != MASK:
                yield from parts_of(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from parts_of(inner, (*path, index))
    else:
        yield Part(path, space)


class Codec:
    """Translates for one environment."""

    def __init__(self, observations: Space[Any], actions: Space[Any]) -> None:
        self.parts, self.action = list(parts_of(observations)), Part((), actions, is_action=True)

    def layouts(self) -> tuple[list[Layout], list[Layout]]:
        return [part.layout for part in self.parts], [self.action.layout]

    def seen(self, observation: Any, info: Mapping[str, Any]) -> tuple[bytes, bytes | None]:
        """One observation's bytes, and those of its mask if it has one."""
        packed = b"".join([part.pack(observation).tobytes() for part in self.parts])
        mask = mask_of(observation, info.get(MASK), self.action.space)
        return packed, None if mask is None else mask.tobytes()

    def actions(self, packed: bytes, count: int) -> NDArray[Any]:
        return self.action.unpack(np.frombuffer(packed, self.action.dtype), (count,))


def mask_of(observation: Any, given: Any, actions: Space[Any] | None) -> NDArray[np.bool_] | None:
    """The mask that is given, or else one in the observation, in a form that `sample` takes."""
    if given is None and isinstance(observation, Mapping):
        given = observation.get(MASK)
    if given is None:
        return None
    flags = np.asarray(
        np.concatenate(given, -1) if isinstance(given, tuple) and np.ndim(given[0]) else given
    )
    if (
        isinstance(actions, spaces.MultiBinary)
        and flags.shape[-len(actions.shape) :] == actions.shape
    ):
        pairs = np.stack([flags != 1, flags != 0], -1)
        return pairs.reshape(*flags.shape[: -len(actions.shape)], -1)
    return np.asarray(flags != 0)
