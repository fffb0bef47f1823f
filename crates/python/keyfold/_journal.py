"""The record of an episode so far, from which it can be replayed."""

import zlib
from collections.abc import Mapping
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

#: The most numbers in the actions of an episode that can be replayed.
MOST_NUMBERS = 4_000_000
#: The most bytes of observations that wait for a checksum. Most episodes end before a checkpoint.
MOST_WAITING = 1 << 17
OUTCOME = Struct("<d??")


def bytes_of(observation: Any) -> bytes:
    if type(observation) is np.ndarray:
        return observation.tobytes()
    if isinstance(observation, Mapping):
        observation = tuple(observation[key] for key in sorted(observation, key=str))
    if isinstance(observation, tuple):
        return b"".join(map(bytes_of, observation))
    return np.asarray(observation).tobytes()


def _size(action: Any) -> int:
    parts = action.values() if isinstance(action, Mapping) else action
    return action.size if isinstance(action, np.ndarray | np.generic) else sum(map(_size, parts))


class EpisodeStart(NamedTuple):
    """An environment's state before the reset that began an episode."""

    generator: Any
    lasting: list[Any]
    attributes: dict[str, Any]


class Journal:
    def __init__(self, start: EpisodeStart) -> None:
        self.start = start
        #: The step, seed and options of each reset. Later resets continue the task's episode.
        self.resets: list[Any] = []
        self.actions: list[Any] = []
        #: A callback's calls, each with the number of resets and steps that came before it.
        self.calls: list[Any] = []
        #: The checksum of the global generators after the first reset, if resets move them.
        self.global_checksum: int | None = None
        self._waiting: list[tuple[bytes, Any]] = []
        self._checksums: list[int] = []

    def add_reset(self, seed: int | None, options: Any, observation: Any) -> None:
        self.resets.append([len(self.actions), seed, options])
        self._waiting.append((bytes_of(observation), (0.0, False, False)))

    def add_step(self, action: Any, observation: Any, outcome: tuple[float, bool, bool]) -> bool:
        """Returns whether the journal has room for more steps."""
        seen = observation.tobytes() if type(observation) is np.ndarray else bytes_of(observation)
        self.actions.append(action)
        self._waiting.append((seen, outcome))
        if len(self._waiting) * (len(seen) + 128) < MOST_WAITING:
            return True
        self.checksums()
        return bool(len(self.actions) * _size(action) < MOST_NUMBERS)

    def checksums(self) -> list[int]:
        """For each reset and step, the checksum of all observations, rewards and flags so far."""
        crc = self._checksums[-1] if self._checksums else 0
        for seen, outcome in self._waiting:
            crc = zlib.crc32(seen, zlib.crc32(OUTCOME.pack(*outcome), crc))
            self._checksums.append(crc)
        self._waiting.clear()
        return self._checksums
