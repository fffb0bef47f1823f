"""PettingZoo's environments as Gymnasium's, with joint observations and actions.

The rest of the package can then seed, replay and divide them among workers as it does any other.
"""

import contextlib
import dataclasses
import numbers
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from keyfold._codec import Codec
from keyfold._env_settings import EnvSettings
from keyfold._layers import reset_of
from keyfold._masks import MASK, MASKS, mask_in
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


def users_layers(layers: list[Any]) -> list[Any]:
    """The layers that hold the environment's own state: for a `JointEnv`, those inside it."""
    if not isinstance(layers[0], JointEnv):
        return layers
    found = [layers[0].game]
    while inner := [
        it
        for it in map(vars(found[0]).get, ("env", "aec_env"))
        if isinstance(it, pettingzoo_types())
    ]:
        found.insert(0, inner[0])
    return found


def _seen(observation: Any, info: Any) -> tuple[Any, Any]:
    """An agent's observation and `info`, with any mask under its usual name."""
    info = info or {}
    holders = [it for it in (info, observation) if isinstance(it, Mapping) and MASKS in it]
    if holders and MASK not in info and mask_in(observation) is None:
        return observation, {MASK: holders[0][MASKS]}
    return observation, info


def _reward(agent: Any, reward: Any) -> float:
    if isinstance(reward, Mapping | str) or np.size(reward) != 1 or reward is None:
        raise ValueError(f"the reward of {agent!r} is {reward!r}, but must be one number")
    return float(np.ravel(reward)[0] if isinstance(reward, np.ndarray | list) else reward)


def _by_agent(method: str, results: Any, names: list[str]) -> list[Mapping[Any, Any]]:
    """The `results` of a parallel environment's `method`, after checking their form."""
    if not isinstance(results, tuple | list) or len(results) != len(names):
        raise ValueError(f"`{method}` must give {len(names)} dictionaries: {', '.join(names)}")
    for name, result in zip(names, results, strict=True):
        if not isinstance(result, Mapping):
            raise ValueError(
                f"`{method}` gave {result!r} as its {name}, but must give a dictionary with an "
                "entry for each agent"
            )
    return list(results)


def _end_of(terminated: Any, truncated: Any) -> Status | None:
    return Status.TERMINATED if terminated else Status.TRUNCATED if truncated else None


def _mean_info(infos: Iterable[Any]) -> dict[str, float]:
    """The mean of each number that agents have reported. A success must be every agent's."""
    values = defaultdict(list)
    for info in infos:
        for key, value in info.items() if isinstance(info, Mapping) else ():
            if isinstance(value, numbers.Real | np.bool_):
                values[key].append(float(value))
    successes = {key: float(all(values[key])) for key in ("is_success", "success") if key in values}
    return {key: sum(own) / len(own) for key, own in values.items()} | successes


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
        first = {agent: seen for agent, (_, _, seen) in self._start(0, None).items() if seen}
        masked = [agent for agent, (_, info) in first.items() if MASK in info]
        state_space = self._state_space() if settings.has_central_critic else None
        self._has_state = state_space is not None
        self._observes_all = settings.has_central_critic and not self._has_state

        def describe(agent: Any) -> tuple[str, Codec, bool]:
            seen = game.observation_space(agent)
            actions = game.action_space(agent)
            # An agent that has yet to act is taken to be like the others that have its actions.
            like = (
                [agent]
                if agent in first
                else [it for it in first if game.action_space(it) == actions]
            )
            is_declared = isinstance(seen, spaces.Dict) and not {MASK, MASKS}.isdisjoint(
                seen.spaces
            )
            is_masked = is_declared or any(it in masked for it in like)
            return str(agent), Codec(seen, actions, settings), is_masked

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
            # Some environments keep an attribute of their own under this name.
            state = self.game.state() if callable(self.game.unwrapped.state) else None
        except NotImplementedError:
            return None
        declared: spaces.Space[Any] | None = getattr(self.game, "state_space", None)
        if state is None or declared is not None:
            return None if state is None else declared
        if isinstance(state, Mapping):
            raise ConfigError("its `state` gives a dictionary, so it needs a `state_space`")
        return spaces.Box(-np.inf, np.inf, np.shape(state))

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
        try:
            return self.game.render()
        except NotImplementedError:
            raise ConfigError("it cannot draw itself, since it has no `render`") from None

    def close(self) -> None:
        self.game.close()


class ParallelEnv(JointEnv):
    """All the agents that are in the episode act in each step."""

    takes_turns = False
    #: The agents that act in the next step.
    _acting: Sequence[Any] = ()

    def _start(self, seed: int | None, options: Any) -> dict[Any, Entry]:
        results = reset_of(self.game.reset, seed, options)
        observations, infos = _by_agent("reset", results, ["observations", "infos"])
        return self._entries(observations, {}, {}, {}, infos)

    def _advance(self, joint_action: Any) -> tuple[dict[Any, Entry], Iterable[Any]]:
        results = self.game.step({it: self._action(joint_action, it) for it in self.game.agents})
        names = ["observations", "rewards", "terminations", "truncations", "infos"]
        results = _by_agent("step", results, names)
        return self._entries(*results), results[-1].values()

    def _entries(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> dict[Any, Entry]:
        entries: dict[Any, Entry] = {}
        for agent in dict.fromkeys([*self.game.agents, *rewards, *terminated, *truncated]):
            status = _end_of(terminated.get(agent), truncated.get(agent))
            status = status or (Status.ACTING if agent in self.game.agents else Status.ABSENT)
            seen = None
            if agent in observations and status in (Status.ACTING, Status.TRUNCATED):
                seen = _seen(observations[agent], infos.get(agent))
            elif status == Status.ACTING or (status == Status.TRUNCATED and agent in self._acting):
                raise ValueError(f"the agent {agent!r} has no observation, but has not terminated")
            entries[agent] = status, _reward(agent, rewards.get(agent, 0.0)), seen
        self._acting = [agent for agent, entry in entries.items() if entry[0] == Status.ACTING]
        ended = [agent for agent in self.game.agents if agent not in self._acting]
        if ended and self._acting:
            raise ValueError(
                f"the agent {ended[0]!r} has ended, but is still in `agents`; remove it, and add "
                "it again in a later step if it is to return"
            )
        return entries


class TurnEnv(JointEnv):
    """One agent acts in each step. The steps in which agents only leave are taken at once.

    An agent is paid when it is about to act or has ended, and it gets what `last` would then give.
    """

    takes_turns = True
    _observes_all = False

    def _start(self, seed: int | None, options: Any) -> dict[Any, Entry]:
        reset_of(self.game.reset, seed, options)
        #: What each agent has been paid since it ended, until it leaves.
        self._paid: dict[Any, float] = {}
        return self._entries()

    def _advance(self, joint_action: Any) -> tuple[dict[Any, Entry], Iterable[Any]]:
        agent = self.game.agent_selection
        self.game.step(self._action(joint_action, agent))
        info = self.game.infos.get(agent)
        return self._entries(), [info]

    def _observe(self, agent: Any) -> tuple[Any, Any]:
        return _seen(self.game.observe(agent), self.game.infos.get(agent))

    def _owed(self, agent: Any) -> float:
        return _reward(agent, self.game._cumulative_rewards[agent])

    def _note_ends(self, entries: dict[Any, Entry]) -> None:
        """Gives each agent that has ended its entry, with all that it has earned so far."""
        for agent in self.game.agents:
            if end := _end_of(self.game.terminations[agent], self.game.truncations[agent]):
                if agent not in entries:
                    entries[agent] = (
                        end,
                        0.0,
                        self._observe(agent) if end == Status.TRUNCATED else None,
                    )
                _, reward, seen = entries[agent]
                owed = self._owed(agent)
                entries[agent] = end, reward + owed - self._paid.get(agent, 0.0), seen
                self._paid[agent] = owed

    def _entries(self) -> dict[Any, Entry]:
        game = self.game
        entries: dict[Any, Entry] = {}
        self._note_ends(entries)
        while (leaving := game.agent_selection) in entries and leaving in game.agents:
            game.step(None)
            if leaving in game.agents:
                raise ValueError(f"{leaving!r} has ended, but `step(None)` leaves it in `agents`")
            del self._paid[leaving]
            self._note_ends(entries)
        if game.agents and game.agent_selection not in game.agents:
            raise ValueError(
                f"`agent_selection` is {game.agent_selection!r}, which is not in `agents`"
            )
        for agent in game.agents:
            if agent == game.agent_selection:
                entries[agent] = Status.ACTING, self._owed(agent), self._observe(agent)
            elif agent not in entries:
                entries[agent] = (
                    Status.WAITING,
                    0.0,
                    self._observe(agent) if self._observes_all else None,
                )
        return entries
