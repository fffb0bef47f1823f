"""Worker processes that step a run's training environments.

This module decides how many there are, and starts each one. The native code does the stepping.
"""

import faulthandler
import json
import os
import pickle
import random
import signal
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keyfold import _native
from keyfold._calls import pack_exception, unpack_exception
from keyfold._env_settings import EnvSettings
from keyfold._generators import GLOBAL_DRAWS, global_checksum
from keyfold._modules import is_installed, snapshot
from keyfold._source import Source
from keyfold._workers import Parcel, command_of

__all__ = ["pack_exception", "unpack_exception"]

#: Under `auto`, the seconds that each process's share of a step must take, to repay the messages.
LEAST_SHARE = 100e-6
#: Under `auto`, the seconds that all of a run's steps must take, to repay starting the workers.
LEAST_TOTAL = 4.0
#: A run with fewer steps is not even timed, since its steps would have to be very slow.
FEWEST_STEPS = 1000


class Plan(NamedTuple):
    workers: int
    has_own_share: bool
    argv: list[str]
    parcel: bytes


def plan(
    source: Source, text: str, count: int, threads: int, time_a_step: Callable[[], float]
) -> Plan | None:
    """The workers for `count` environments, or None if they all stay in this process."""
    settings = EnvSettings.parse(text, is_rendered=False)
    is_automatic = settings.workers == "auto"
    if settings.workers == "auto":
        most = min(threads, count, _native.cores())
        workers = _processes_that_pay(source, settings, count, most, time_a_step) - 1
    else:
        workers = min(settings.workers, count)
    if not workers:
        return None
    alone = Source(source.env, checks_env=False)
    parcel = Parcel.of(alone, remedy="with `env_workers: 0`, the environments step in this one")
    return Plan(workers, is_automatic, command_of(__name__), pickle.dumps(parcel))


def _processes_that_pay(
    source: Source, settings: EnvSettings, count: int, most: int, time_a_step: Callable[[], float]
) -> int:
    """How many processes gain time without changing the run, this one included."""
    is_given = callable(source.env) or source.vector_env is not None
    is_vector = settings.env.startswith("envpool:")
    is_short = settings.total_steps < FEWEST_STEPS
    if most < 2 or is_given or is_vector or is_short or settings.takes_turns or settings.dataset:
        return 1
    modules = snapshot()
    generators = np.random.get_state(), random.getstate()
    checksum = global_checksum()
    with GLOBAL_DRAWS.ignored():
        seconds = time_a_step()
        has_drawn = global_checksum() != checksum
        np.random.set_state(generators[0])
        random.setstate(generators[1])
    processes = min(int(seconds * count / LEAST_SHARE), most)
    if source.steps_its_own_envs or processes < 2 or seconds * settings.total_steps < LEAST_TOTAL:
        return 1
    # Environments that share a generator or a module's variables would not share them any longer.
    after = snapshot()
    if has_drawn or any(after.get(name) != state for name, state in modules.items()):
        return 1
    files = [getattr(sys.modules.get(name), "__file__", None) for name in source.env_modules]
    is_users_code = not all(file and is_installed(file) for file in files)
    # A callback may change the variables of the user's own environments.
    if "__main__" in source.env_modules or (is_users_code and source.has_callback):
        return 1
    return processes


def as_tuple(*arguments: Any) -> tuple[Any, ...]:
    return arguments


def join_saved(shares: list[tuple[str, bool]]) -> tuple[str, bool]:
    """What `EnvList.save` gives for all the environments, from what it gave for each share."""
    saved = [env for text, _ in shares for env in json.loads(text)]
    return json.dumps(saved), all(has_episodes for _, has_episodes in shares)


def part_of_saved(text: str, start: int, end: int) -> str:
    return json.dumps(json.loads(text)[start:end])


def unpack(parcel: bytes) -> Source:
    own: Parcel = pickle.loads(parcel)
    return own.open()


def serve() -> None:
    _native.exit_with_parent()
    # A scheduler signals all of a job's processes. The parent then saves, and ends its workers.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    faulthandler.enable()

    def release_input() -> None:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    _native.serve_envs(os.environ.pop("KEYFOLD_MAILBOX"), release_input)
