"""Environments that are written in Python's array code."""

import abc
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from keyfold import _native
from keyfold._native import Key
from keyfold._spaces import Layout
from keyfold.array import Array


class ArrayEnv(abc.ABC):
    """An environment whose steps are pure functions of arrays, so that training compiles them.

    >>> class Sign(keyfold.ArrayEnv):
    ...     observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    ...     action_space = gymnasium.spaces.Discrete(2)
    ...
    ...     def reset(self, key):
    ...         return jax.random.uniform(key, (1,), minval=-1)
    ...
    ...     def step(self, state, action, key):
    ...         return state, (state[0] > 0) == action, True
    ...
    ...     def observe(self, state):
    ...         return state
    >>> keyfold.train("ppo_cartpole", Sign)

    The methods are for one environment, and are traced once. Keyfold adds the batch, the resets
    and the time limit. The constructor gets the config's `env_options` as keywords.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    #: The steps after which an episode is truncated. `env_options` may have this key too.
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def reset(self, key: Key) -> Any:
        """The first state of an episode: a tree of arrays."""

    @abc.abstractmethod
    def step(self, state: Any, action: Array, key: Key) -> tuple[Any, Any, Any]:
        """Returns the next state, the reward, and whether the episode terminated.

        The next state must have the same shapes and types as `state`.
        """

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """What the agent sees: an array, or a dictionary of them if the space is a `Dict`."""

    def action_mask(self, state: Any) -> Any:
        """A flag for each discrete action, true if it is legal. `None` allows all actions."""
        return None


def trace_env(env: ArrayEnv, limit: Any) -> _native.TracedEnv:
    """Traces `env`, whose episodes last at most `limit` steps."""
    if limit is not None and not (isinstance(limit, int | np.integer) and 0 < limit < 2**64):
        raise ValueError(f"'max_episode_steps' is {limit!r}, but must be at least 1, or None")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), Space):
            raise TypeError(f"{type(env).__name__} needs one of Gymnasium's spaces as its `{name}`")
    actions = [_layout("", env.action_space, is_observed=False)]
    steps = None if limit is None else int(limit)
    return _native.TracedEnv(env, list(_parts(env.observation_space)), actions, steps)


def _parts(space: Space[Any]) -> Iterator[Layout]:
    parts = space.spaces.items() if isinstance(space, spaces.Dict) else [("", space)]
    return (_layout(name, part, is_observed=True) for name, part in parts)


def _layout(name: str, space: Space[Any], is_observed: bool) -> Layout:
    """Array code sees keyfold's own points, so a space that needs translating is refused."""
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Layout(name, "discrete", [int(space.n)], [], [])
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1 and not space.start.any():
        return Layout(name, "multi_discrete", space.nvec.tolist(), [], [])
    if isinstance(space, spaces.MultiBinary) and is_observed:
        space = spaces.Box(0, 1, space.shape)
    if isinstance(space, spaces.Box) and (is_observed or space.dtype.kind == "f"):
        shape = list(space.shape)
        if space.dtype in (np.uint8, np.bool_) and len(shape) == 3:
            return Layout(name, "image", shape, [0.0], [float(space.high.max())])
        return Layout(name, "box", shape, space.low.ravel().tolist(), space.high.ravel().tolist())
    allowed = "`Box`, `MultiBinary` or a `Dict` of those" if is_observed else "a `Box` of floats"
    raise TypeError(
        f"an ArrayEnv cannot have the {'observation' if is_observed else 'action'} space {space}; "
        f"it takes `Discrete` and a flat `MultiDiscrete` that start at 0, and {allowed}"
    )
