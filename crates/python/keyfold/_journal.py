"""An episode so far, as what is needed to repeat it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from struct import Struct
from typing import Any

import numpy as np

#: The most numbers in the actions of an episode that can be replayed.
MOST_NUMBERS = 4_000_000
OUTCOME = Struct("<d??")


def checksum(observation: Any, before: int) -> int:
    if type(observation) is np.ndarray:
        return zlib.crc32(observation.tobytes(), before)
    if isinstance(observation, Mapping):
        observation = tuple(observation[key] for key in sorted(observation, key=str))
    if not isinstance(observation, tuple):
        return checksum(np.asarray(observation), before)
    for part in observation:
        before = checksum(part, before)
    return before


@dataclass
class Journal:
    #: The generator's state and the lasting state, before its first reset.
    start: list[Any]
    #: The step, seed and options of each reset. A later one leaves the task's episode running.
    resets: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    #: Of every observation, reward and flag.
    crc: int = 0

    def add_reset(self, seed: int | None, options: Any, observation: Any) -> None:
        self.resets.append([len(self.actions), seed, options])
        self.crc = checksum(observation, self.crc)

    def add_step(self, action: Any, observation: Any, *outcome: Any) -> bool:
        """Returns whether it has room for more."""
        self.actions.append(action)
        self.crc = checksum(observation, zlib.crc32(OUTCOME.pack(*outcome), self.crc))
        return bool(len(self.actions) * action.size < MOST_NUMBERS)
