"""Testing an environment before training on it."""

import copy
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium

from keyfold._pettingzoo import pettingzoo_types
from keyfold._source import EnvSource, Source, VectorSource
from keyfold._values import assignments, to_yaml


@dataclass(frozen=True)
class Checkup:
    """What `check_env` found.

    Attributes:
        observations: The space of observations, as text.
        actions: The space of actions, as text.
        has_masks: Whether the environment gives action masks.
        steps: The number of random steps that were taken.
        episodes: The number of episodes that ended in those steps.
        mean_return: The mean return of those episodes, if there were any.
        steps_per_second: The speed of one environment, including its resets.
        resumes_exactly: Whether a resumed run would continue the same episodes.
        faults: Mistakes in the environment.
        notes: Behaviour that may be intended, but that can keep a run from learning.
        agents: Each agent's spaces, if there are several agents.
    """

    observations: str
    actions: str
    has_masks: bool
    steps: int
    episodes: int
    mean_return: float | None
    steps_per_second: float
    resumes_exactly: bool
    faults: list[str]
    notes: list[str]
    agents: str | None = None


def check_env(
    env: EnvSource | gymnasium.Env[Any, Any] = None,
    *,
    vector_env: VectorSource = None,
    overrides: Mapping[str, Any] | None = None,
    steps: int = 2000,
) -> Checkup:
    """Tests an environment with random actions and times it, as `keyfold check` does.

    >>> keyfold.check_env("CartPole-v1").faults
    []

    Args:
        env: As for `train`. It may also be an environment object, and copies of it are then tested.
        vector_env: As for `train`.
        overrides: Settings such as `env_options` and `wrappers`.
        steps: The most steps to take. The check also stops after ten seconds.

    Each fault and each note is also issued as a warning. Some problems would keep `train` from
    starting or continuing, such as a reward that is not a number. Those problems raise the same
    exception as they do in `train`.
    """
    if not 1 <= steps <= 1_000_000:
        raise ValueError(f"`steps` is {steps}, but must be from 1 to 1,000,000")
    given: Any = env
    is_made = isinstance(given, (gymnasium.Env, *pettingzoo_types()))
    source = Source((lambda: copy.deepcopy(given)) if is_made else given, vector_env)
    if source.name() is None:
        raise TypeError("give `env` or `vector_env`")
    # PPO takes every kind of space.
    config = to_yaml({"env": source.name(), "algorithm": "ppo"})
    with source.raising():
        checkup = Checkup(
            **json.loads(source.registry().parse(config, assignments(overrides)).check_env(steps))
        )
    for text in checkup.faults + checkup.notes:
        warnings.warn(text, stacklevel=2)
    return checkup
