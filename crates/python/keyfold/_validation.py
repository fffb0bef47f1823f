"""Checks of what an environment declares and returns, with errors that say what would work."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from keyfold._masks import MASK, MASKS
from keyfold._native import ConfigError

SPACES = ("observation_space", "action_space")


class DeclaredSpaces:
    """An environment's spaces as they were before its first reset."""

    def __init__(self, env: Any) -> None:
        self._spaces = {name: _outline(getattr(env, name)) for name in SPACES}

    def check(self, env: Any, observation: Any) -> list[str]:
        """Refuses spaces that the first reset has changed, and returns notes for the user."""
        for name, (before, text) in self._spaces.items():
            now, now_text = _outline(getattr(env, name))
            if now != before:
                raise ConfigError(
                    f"its first `reset` changed `{name}` from {text} to {now_text}; set the spaces "
                    "in `__init__`, or call `reset` once in the function that makes it"
                )
        return [
            f"the observation has `{key}`, which is not in `observation_space`, so the agent does "
            "not see it"
            for key in _undeclared(env.observation_space, observation)
            if key not in (MASK, MASKS)
        ]


def _outline(space: Space[Any]) -> tuple[Any, str]:
    """A snapshot of the space for later comparison, and its text."""
    if isinstance(space, spaces.Dict):
        parts: Any = {key: _outline(inner)[0] for key, inner in space.spaces.items()}
    elif isinstance(space, spaces.Tuple):
        parts = [_outline(inner)[0] for inner in space.spaces]
    else:
        limits = (getattr(space, name, 0) for name in ("n", "nvec", "start", "low", "high"))
        parts = [space.shape, *(np.asarray(limit).tobytes() for limit in limits)]
    return parts, str(space)


def _undeclared(space: Space[Any], point: Any) -> Iterator[str]:
    if isinstance(space, spaces.Dict) and isinstance(point, Mapping):
        for key, part in point.items():
            inner = _undeclared(space.spaces[key], part) if key in space.spaces else [""]
            yield from (f"{key}.{rest}".removesuffix(".") for rest in inner)


def reset_results(results: Any) -> tuple[Any, Any]:
    if not (
        isinstance(results, tuple | list) and len(results) == 2 and isinstance(results[1], Mapping)
    ):
        raise ValueError(
            "`reset` must give the observation and a dictionary `info`, but gave a "
            f"{type(results).__name__}: {results!r:.200}"
        )
    return results[0], results[1]


def outcome_of(reward: Any, terminated: Any, truncated: Any) -> tuple[float, bool, bool]:
    """The reward and the flags as Python's own types, from any scalars or arrays of one value."""
    for name, value in [("reward", reward), ("terminated", terminated), ("truncated", truncated)]:
        array = np.asarray(value, object if isinstance(value, list | tuple) and value[1:] else None)
        if array.size != 1 or not (array.dtype.kind in "buif" or hasattr(value, "__float__")):
            wanted = "one bool"
            if name == "reward":
                wanted = "one number; a wrapper can weigh several objectives into one"
            raise ValueError(f"`step` gave {value!r} for `{name}`, but it must be {wanted}")
    return float(np.asarray(reward).item()), bool(np.any(terminated)), bool(np.any(truncated))
