"""Random number generators: their states, and whether environments use the global generators."""

import contextlib
import pickle
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return None if isinstance(generator, random.SystemRandom) else generator.getstate()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)


def is_unseeded(generator: Any) -> bool:
    """NumPy takes 128 bits from the system for a generator that was given no seed."""
    sequence = getattr(getattr(generator, "bit_generator", None), "seed_seq", None)
    entropy = getattr(sequence, "entropy", None)
    return isinstance(entropy, int) and entropy >= 2**96


def global_checksum() -> int:
    """A checksum of the states of `np.random` and of the `random` module."""
    return zlib.crc32(pickle.dumps((np.random.get_state(), random.getstate())))


class GlobalDraws:
    """Counts how often the global generators have been found to have moved."""

    def __init__(self) -> None:
        self._checksum = 0
        self._count = 0

    def count(self) -> int:
        checksum = global_checksum()
        self._count += checksum != self._checksum
        self._checksum = checksum
        return self._count

    @contextlib.contextmanager
    def ignored(self) -> Iterator[None]:
        """Leaves out the draws of code that is not an environment's step, such as a callback."""
        self.count()
        try:
            yield
        finally:
            self._checksum = global_checksum()


GLOBAL_DRAWS = GlobalDraws()
