"""PettingZoo's environments as Gymnasium's, with joint observations and actions.

The rest of the package can then seed, replay and divide them among workers as it does any other.
"""

import contextlib
import dataclasses
import numbers
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import IntEnum
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from keyfold._codec import Codec
from keyfold._env_settings import EnvSettings
from keyfold._masks import MASK
from keyfold._native import ConfigError, JointCodec
from keyfold._points import mapped

#: An agent's status, its reward, and any observation with its `info`.
Entry = tuple[int, float, tuple[Any, Any] | None]


class Status(IntEnum):
    """The values of Rust's `Status`."""

    ABSENT = 0
    ACTING = 1
    WAITING = 2
    TERMINATED = 3
    TRUNCATED = 4


def pettingzoo_types() -> tuple[type, ...]:
    """The base classes of PettingZoo's environments. Nothing can have them before their import."""
    package = sys.modules.get("pettingzoo")
    return (package.AECEnv, package.ParallelEnv) if package else ()


def joint_env(env: Any, settings: EnvSettings) -> "JointEnv":
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(env.close)
        kind = TurnEnv if isinstance(env, pettingzoo_types()[0]) else ParallelEnv
        joint = kind(env, settings)
        cleanup.pop_all()
    return joint


def _end_of(terminated: Any, truncated: Any) -> Status | None:
    return Status.TERMINATED if terminated else Status.TRUNCATED if truncated else None


def _mean_info(infos: Iterable[Any]) -> dict[str, float]:
    """The mean of each number that agents have reported."""
    values = defaultdict(list)
    for info in infos:
        for key, value in info.items() if isinstance(info, Mapping) else ():
            if isinstance(value, numbers.Real | np.bool_):
                values[key].append(float(value))
    return {key: sum(own) / len(own) for key, own in values.items()}


class JointEnv(gymnasium.Env[Any, Any]):
    """What the two kinds of PettingZoo environment have in common."""

    takes_turns: bool

    def __init__(self, game: Any, settings: EnvSettings) -> None:
        self.game = game
        self.metadata = getattr(game, "metadata", {})
        if not getattr(game, "possible_agents", None):
            raise ConfigError("it needs `possible_agents`, with every agent that can take part")
        self._agents = tuple(game.possible_agents)
        # Masks and a state may show only once an episode has begun.
        first = self._start(0, None)
        has_masks = any(seen and MASK in seen[1] for _, _, seen in first.values())
        state_space = self._state_space() if settings.has_central_critic else None
        self._has_state = state_space is not None
        self._observes_all = settings.has_central_critic and not self._has_state

        def describe(agent: Any) -> tuple[str, Codec, bool]:
            seen = game.observation_space(agent)
            is_masked = has_masks or (isinstance(seen, spaces.Dict) and MASK in seen.spaces)
            return str(agent), Codec(seen, game.action_space(agent), settings), is_masked

        for_state = dataclasses.replace(settings, channels=None)
        state = None if state_space is None else Codec(state_space, spaces.Discrete(1), for_state)
        self.joint_codec = JointCodec(list(map(describe, self._agents)), self.takes_turns, state)
        observation_bytes, action_floats = self.joint_codec.sizes
        self.observation_space = spaces.Box(0, 255, (1, observation_bytes), np.uint8)
        self.action_space = spaces.Box(-np.inf, np.inf, (action_floats,), np.float32)

    @property
    def render_mode(self) -> Any:
        return getattr(self.game.unwrapped, "render_mode", None)

    @render_mode.setter
    def render_mode(self, mode: Any) -> None:
        self.game.unwrapped.render_mode = mode

    def _state_space(self) -> spaces.Space[Any] | None:
        try:
            state = self.game.state()
        except NotImplementedError:
            return None
        declared: spaces.Space[Any] | None = getattr(self.game, "state_space", None)
        return spaces.Box(-np.inf, np.inf, np.shape(state)) if declared is None else declared

    def _start(self, seed: int | None, options: Any) -> dict[Any, Entry]:
        """Resets the environment, and gives the entries of the agents that are not absent."""
        raise NotImplementedError

    def _advance(self, joint_action: Any) -> tuple[dict[Any, Entry], Iterable[Any]]:
        """Takes a step, and gives those entries, and the `info` of each agent that has acted."""
        raise NotImplementedError

    def _action(self, joint_action: Any, agent: Any) -> Any:
        batch = self.joint_codec.action(joint_action, self._agents.index(agent))
        return mapped(itemgetter(0), batch)

    def _joined(self, entries: dict[Any, Entry]) -> tuple[Any, float, bool, bool]:
        ordered = [entries.pop(agent, (Status.ABSENT, 0.0, None)) for agent in self._agents]
        if entries:
            raise ValueError(f"the agent {next(iter(entries))!r} is not in `possible_agents`")
        return self.joint_codec.step(ordered, self.game.state() if self._has_state else None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        return self._joined(self._start(seed, options))[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        entries, infos = self._advance(action)
        return *self._joined(entries), _mean_info(infos)

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()


class ParallelEnv(JointEnv):
    """All the agents that are in the episode act in each step."""

    takes_turns = False

    def _start(self, seed: int | None, options: Any) -> dict[Any, Entry]:
        observations, infos = self.game.reset(seed=seed, options=options)
        return self._entries(observations, {}, {}, {}, infos)

    def _advance(self, joint_action: Any) -> tuple[dict[Any, Entry], Iterable[Any]]:
        results = self.game.step({it: self._action(joint_action, it) for it in self.game.agents})
        return self._entries(*results), results[-1].values()

    def _entries(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> dict[Any, Entry]:
        entries: dict[Any, Entry] = {}
        for agent in {*self.game.agents, *rewards, *terminated, *truncated}:
            status = _end_of(terminated.get(agent), truncated.get(agent))
            status = status or (Status.ACTING if agent in self.game.agents else Status.ABSENT)
            seen = None
            if agent in observations and status in (Status.ACTING, Status.TRUNCATED):
                seen = observations[agent], infos.get(agent) or {}
            elif status == Status.ACTING:
                raise ValueError(f"the agent {agent!r} is in `agents`, but has no observation")
            entries[agent] = status, rewards.get(agent, 0.0), seen
        return entries


class TurnEnv(JointEnv):
    """One agent acts in each step. The steps in which agents only leave are taken at once."""

    takes_turns = True
    _observes_all = False

    def _start(self, seed: int | None, options: Any) -> dict[Any, Entry]:
        self.game.reset(seed=seed, options=options)
        return self._entries({})

    def _advance(self, joint_action: Any) -> tuple[dict[Any, Entry], Iterable[Any]]:
        agent = self.game.agent_selection
        self.game.step(self._action(joint_action, agent))
        info = self.game.infos.get(agent)
        return self._entries(dict(self.game.rewards)), [info]

    def _seen(self, agent: Any) -> tuple[Any, Any]:
        return self.game.observe(agent), self.game.infos.get(agent) or {}

    def _entries(self, rewards: dict[Any, float]) -> dict[Any, Entry]:
        game = self.game
        found: dict[Any, tuple[Status, Any]] = {}
        while True:
            for agent in game.agents:
                end = _end_of(game.terminations[agent], game.truncations[agent])
                if end and agent not in found:
                    found[agent] = end, self._seen(agent) if end == Status.TRUNCATED else None
            leaving = game.agent_selection
            if leaving not in found or leaving not in game.agents:
                break
            game.step(None)
            if leaving in game.agents and game.agent_selection == leaving:
                raise ValueError(f"{leaving!r} has ended, but `step(None)` leaves it in `agents`")
            for agent, reward in game.rewards.items():
                rewards[agent] = rewards.get(agent, 0.0) + reward
        for agent in game.agents:
            if agent == game.agent_selection:
                found[agent] = Status.ACTING, self._seen(agent)
            elif agent not in found:
                found[agent] = Status.WAITING, self._seen(agent) if self._observes_all else None
        if game.agents and game.agent_selection not in game.agents:
            raise ValueError(
                f"`agent_selection` is {game.agent_selection!r}, which is not in `agents`"
            )
        entries: dict[Any, Entry] = {
            it: (Status.ABSENT, paid, None) for it, paid in rewards.items()
        }
        return entries | {
            it: (own, rewards.get(it, 0.0), seen) for it, (own, seen) in found.items()
        }
