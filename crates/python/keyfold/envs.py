"""The built-in environments as Gymnasium's. Importing `keyfold` registers them.

>>> env = gymnasium.make("keyfold/CartPole-v1")
>>> envs = gymnasium.make_vec("keyfold/MinAtar-Breakout-v1", 64, autoreset_mode="SameStep")

Keywords are a config's `env_options`.
"""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from keyfold import _native
from keyfold._masks import MASK
from keyfold._points import from_bytes, mapped
from keyfold._spaces import Layout, Notation, Part, leaves
from keyfold._values import to_yaml

__all__ = ["BuiltInEnv", "BuiltInGoalEnv", "BuiltInVectorEnv"]


class _Group:
    """Native environments, with arrays that their caller may change."""

    def __init__(self, name: str, count: int, mode: str | None, options: dict[str, Any]) -> None:
        if mode not in (None, "rgb_array") or count < 1:
            raise ValueError(f"there cannot be {count} environments with render_mode {mode!r}")
        self._config = to_yaml({"env": name, "env_options": options, "algorithm": "ppo"})
        self.envs = _native.Envs(self._config, count)
        self.count = count
        seen, [actions] = ([Layout(*part) for part in parts] for parts in self.envs.spaces())
        named = [(part.name, part.to_space()) for part in seen]
        self.observation_space = gymnasium.spaces.Dict(named) if seen[0].name else named[0][1]
        self.action_space = actions.to_space()
        self._parts = [
            Part(replace(Notation.of(space, path, None), kind=layout.kind, bounds=None))
            for layout, (space, path) in zip(seen, leaves(self.observation_space, []), strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"envs": self.envs.save()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, envs=_native.Envs(state["_config"], state["count"]))
        self.envs.restore(state["envs"])

    def observe(self) -> tuple[Any, dict[str, Any]]:
        packed, masks = self.envs.observe()
        info = {MASK: np.frombuffer(masks, np.int8).reshape(self.count, -1).copy()} if masks else {}
        return from_bytes(self._parts, packed, self.count), info

    def pictures(self) -> tuple[NDArray[np.uint8], ...]:
        return tuple(pixels.copy() for pixels in self.envs.render())


def _refuse(options: dict[str, Any] | None, *known: str) -> None:
    if unknown := [name for name in options or {} if name not in known]:
        raise ValueError(f"`reset` has no option {unknown[0]!r} here")


def _seed(generator: np.random.Generator) -> int:
    return int(generator.integers(2**63))


class BuiltInEnv(gymnasium.Env[Any, Any]):
    """The environment that `name` is in a config. It belongs to the thread that made it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}

    def __init__(self, name: str, render_mode: str | None = None, **options: Any) -> None:
        self._group = _Group(name, 1, render_mode, options)
        self.render_mode = render_mode
        self.observation_space = self._group.observation_space
        self.action_space = self._group.action_space

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        observations, info = self._group.observe()
        return mapped(itemgetter(0), observations), mapped(itemgetter(0), info)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        _refuse(options)
        self._group.envs.reset([_seed(self.np_random)], seed is not None)
        return self._observe()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rewards, terminated, truncated = self._group.envs.step(np.asarray(action)[None], [False])
        observation, info = self._observe()
        return observation, rewards.item(), terminated.item(), truncated.item(), info

    def render(self) -> Any:
        return self._group.pictures()[0] if self.render_mode else None


class BuiltInGoalEnv(BuiltInEnv):
    """A built-in environment with goals, and with Gymnasium-Robotics' methods for them."""

    def _judge(self, achieved: Any, desired: Any) -> list[NDArray[Any]]:
        goals = np.broadcast_arrays(achieved, desired)
        rows = (it.reshape(-1, it.shape[-1]) for it in goals)
        return [it.reshape(goals[0].shape[:-1])[()] for it in self._group.envs.judge(*rows)]

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self._judge(achieved_goal, desired_goal)[0]

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return self._judge(achieved_goal, desired_goal)[1]


def _unlimited(name: str, **keywords: Any) -> BuiltInEnv:
    """The environment without a time limit, since `gymnasium.make` adds one."""
    env = BuiltInEnv(name, max_episode_steps=None, **keywords)
    has_goals = isinstance(env.observation_space, gymnasium.spaces.Dict)
    return BuiltInGoalEnv(name, max_episode_steps=None, **keywords) if has_goals else env


class BuiltInVectorEnv(VectorEnv[Any, Any, Any]):
    """`num_envs` built-in environments, which step in one native call."""

    def __init__(
        self,
        name: str,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self._group = group = _Group(name, num_envs, render_mode, options)
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = BuiltInEnv.metadata | {"autoreset_mode": self.autoreset_mode}
        self.single_observation_space = group.observation_space
        self.single_action_space = group.action_space
        self.observation_space = batch_space(group.observation_space, num_envs)
        self.action_space = batch_space(group.action_space, num_envs)
        self._have_ended = np.zeros(num_envs, bool)

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        observations, info = self._group.observe()
        return observations, info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """`seed` may be a list of seeds. `options["reset_mask"]` chooses what to reset."""
        if isinstance(seed, list):
            seeds = seed
            if given := [own for own in seed if own is not None]:
                self.np_random = np.random.default_rng(given)
        else:
            super().reset(seed=seed)
            seeds = [None] * self.num_envs
        _refuse(options, "reset_mask")
        chosen = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs)), bool)
        drawn = [
            None if not is_chosen else _seed(self.np_random) if own is None else own
            for own, is_chosen in zip(seeds, chosen, strict=True)
        ]
        self._group.envs.reset(drawn, seed is not None)
        self._have_ended = self._have_ended & ~chosen
        return self._observe()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        envs = self._group.envs
        skipped = self._have_ended
        final = {}
        if self.autoreset_mode == AutoresetMode.DISABLED and skipped.any():
            raise gymnasium.error.ResetNeeded(f"environments {np.flatnonzero(skipped)} have ended")
        rewards, terminated, truncated = (array.copy() for array in envs.step(actions, skipped))
        self._have_ended = terminated | truncated
        if self.autoreset_mode == AutoresetMode.SAME_STEP and self._have_ended.any():
            skipped = self._have_ended
            self._have_ended = np.zeros(self.num_envs, bool)
            observations, info = self._observe()
            last = np.full(self.num_envs, None, object)
            for env in np.flatnonzero(skipped):
                last[env] = mapped(itemgetter(env), observations)
            final = {"final_obs": last, "final_info": info}
            final |= {f"_{name}": skipped.copy() for name in final}
        envs.restart(np.flatnonzero(skipped).tolist())
        observations, info = self._observe()
        return observations, rewards, terminated, truncated, info | final

    def render(self) -> Any:
        return self._group.pictures() if self.render_mode else None


for _name, _limit, _threshold in _native.list_envs():
    gymnasium.register(
        "keyfold/" + _name.replace("/", "-").replace(":", "-"),
        entry_point="keyfold.envs:_unlimited",
        vector_entry_point="keyfold.envs:BuiltInVectorEnv",
        max_episode_steps=_limit,
        reward_threshold=_threshold,
        kwargs={"name": _name},
    )
