"""One environment's observations and actions, to and from keyfold's."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from keyfold._env_settings import EnvSettings
from keyfold._masks import MASK, mask_in
from keyfold._native import ConfigError
from keyfold._points import Mixed, from_bytes
from keyfold._spaces import Notation, Part, leaves

GOALS = ("achieved_goal", "desired_goal")


class Codec:
    """Converts between Gymnasium's values and the bytes that the native code holds."""

    def __init__(
        self, observations: Space[Any], actions: Space[Any], settings: EnvSettings
    ) -> None:
        seen = list(leaves(observations, []))
        taken = list(leaves(actions, []))
        if not taken:
            raise TypeError(f"the actions are {actions}, which has no parts")
        self.parts = [Part(Notation.of(*leaf, settings)) for leaf in seen]
        self._actions = [Part(Notation.of(*leaf, None)) for leaf in taken]
        for parts in (self.parts, self._actions):
            names = [part.name for part in parts]
            if twice := [name for name in names if names.count(name) > 1]:
                raise TypeError(f"two parts of a space would be named `{twice[0]}`; rename one")
        self.layouts = tuple(
            [part.layout(leaf[0]) for part, leaf in zip(parts, found, strict=True)]
            for parts, found in [(self.parts, seen), (self._actions, taken)]
        )
        self._is_mixed = isinstance(actions, spaces.Dict | spaces.Tuple)
        self._flags = (Mixed(self._actions) if self._is_mixed else self._actions[0]).flags
        if settings.channels and all(len(part.shape) not in (3, 4) for part in self.parts):
            raise ConfigError(f"`channels` has no effect on {observations}; leave it out")
        # The native code converts these itself, since they need only a copy or a cast.
        is_plain = isinstance(observations, spaces.Box) and not self.parts[0].is_transposed
        self.plain_shape = observations.shape if is_plain else None
        self.has_plain_actions = isinstance(actions, spaces.Box) and actions.dtype == np.float32
        self.has_index_actions = (
            isinstance(actions, spaces.Discrete) and actions.dtype == np.int64 and not actions.start
        )

    def interface(self) -> str:
        action = self._actions[0].own
        parts = []
        if self._is_mixed:
            parts = [part.own for part in self._actions]
            size = sum(math.prod(part.shape) for part in parts)
            action = Notation([], "box", [size], "float32", [0], [size])
        own = {"observations": [part.own for part in self.parts], "action": action}
        return json.dumps(own | {"action_parts": parts, "frame_stack": 1}, default=_plain)

    def observation(self, observation: Any, info: Mapping[str, Any]) -> tuple[bytes, bytes | None]:
        """One observation's bytes, and its mask's bytes if it has a mask."""
        packed = b"".join([part.pack(observation).tobytes() for part in self.parts])
        mask = mask_in(observation) if info.get(MASK) is None else info[MASK]
        return packed, None if mask is None else self._flags(mask).tobytes()

    def actions(self, packed: bytes, count: int) -> Any:
        return from_bytes(self._actions, packed, count)

    def goals(self, packed: list[bytes], count: int) -> list[Any]:
        """`count` achieved and desired goals, as Gymnasium has them."""
        parts = {part.name: part for part in self.parts}
        pairs = zip(GOALS, packed, strict=True)
        return [from_bytes([parts[name]], own, count)[name] for name, own in pairs]


def _plain(value: Any) -> Any:
    return vars(value) if isinstance(value, Notation) else getattr(value, "item", value.__str__)()
