"""Gymnasium's environments as batches that step together, and in which each resets alone."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Env, Wrapper
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers import TimeLimit

from keyfold._spaces import MASK, Codec, Layout
from keyfold.envs import BuiltInVectorEnv

Seen = tuple[bytes, bytes | None]
Step = tuple[Seen, float, bool, bool]
Picture = tuple[int, int, bytes, float]


def picture(pixels: Any, metadata: Mapping[str, Any]) -> Picture | None:
    if not isinstance(pixels, np.ndarray):
        return None
    seconds = 1 / (metadata.get("render_fps") or 25)
    return pixels.shape[0], pixels.shape[1], pixels[..., :3].astype(np.uint8).tobytes(), seconds


class Batch:
    """What the native code calls."""

    codec: Codec
    #: The environment that is being stepped, for an error to name.
    active = 0

    def spaces(self) -> tuple[list[Layout], list[Layout]]:
        return self.codec.layouts()

    def time_limit(self) -> int | None:
        """The steps at which the environments cut their own episodes off, if they say."""
        raise NotImplementedError


def limit_of(spec: EnvSpec | None) -> int | None:
    return spec.max_episode_steps if spec else None


class Singles(Batch):
    """Plain environments, each of which gets a seed at every reset."""

    def __init__(self, envs: list[Env[Any, Any]]) -> None:
        self.envs, self.codec = envs, Codec(envs[0].observation_space, envs[0].action_space)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError("`env` gave the same environment twice; it must make a new one")

    def reset(self, env: int, seed: int) -> Seen:
        return self.codec.seen(*self.envs[env].reset(seed=seed))

    def step(self, packed: bytes) -> list[Step]:
        steps = []
        for env, action in enumerate(self.codec.actions(packed, len(self.envs))):
            self.active = env
            observation, reward, terminated, truncated, info = self.envs[env].step(action)
            steps.append(step_of(self.codec.seen(observation, info), reward, terminated, truncated))
        return steps

    def time_limit(self) -> int | None:
        env = self.envs[0]
        # Without an id there is no spec, so the wrapper is asked.
        while isinstance(env, Wrapper) and not isinstance(env, TimeLimit):
            env = env.env
        return env._max_episode_steps if isinstance(env, TimeLimit) else limit_of(env.spec)

    def render(self, env: int) -> Picture | None:
        return picture(self.envs[env].render(), self.envs[env].metadata)

    def close(self) -> None:
        for env in self.envs:
            env.close()


def step_of(seen: Seen, reward: Any, terminated: Any, truncated: Any) -> Step:
    number = reward.item() if isinstance(reward, np.ndarray) else reward
    return seen, float(number), bool(terminated), bool(truncated)


class Vector(Batch):
    """A vector environment. Its own reset, in whichever mode, never passes for a step."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        self.envs = envs
        self.codec = Codec(envs.single_observation_space, envs.single_action_space)
        mode = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.restarts_itself = AutoresetMode(mode) == AutoresetMode.SAME_STEP
        kinds = (SyncVectorEnv, AsyncVectorEnv, BuiltInVectorEnv)
        self.can_reset_one = isinstance(envs.unwrapped, kinds)
        #: The first observations of episodes that have begun already, or `None` before any has.
        self.waiting: dict[int, Seen] | None = None

    def _each(self, observations: Any, info: Mapping[str, Any]) -> list[Seen]:
        points = iterate(self.envs.observation_space, observations)
        return [self.codec.seen(point, info_of(info, env)) for env, point in enumerate(points)]

    def reset(self, env: int, seed: int) -> Seen:
        count = self.envs.num_envs
        if self.waiting is None or (count == 1 and not self.waiting):
            self.waiting = dict(enumerate(self._each(*self.envs.reset(seed=seed))))
        if env in self.waiting:
            return self.waiting.pop(env)
        if not self.can_reset_one:
            raise ValueError(
                f"{self.envs} cannot reset one environment alone; give it a time limit"
            )
        seeds: Any = [seed if other == env else None for other in range(count)]
        options = {"reset_mask": np.arange(count) == env}
        observations, info = self.envs.reset(seed=seeds, options=options)
        point = list(iterate(self.envs.observation_space, observations))[env]
        return self.codec.seen(point, info_of(info, env))

    def step(self, packed: bytes) -> list[Step]:
        actions = self.codec.actions(packed, self.envs.num_envs)
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        seen, self.waiting = self._each(observations, info), {}
        for env in np.flatnonzero(terminated | truncated).tolist() if self.restarts_itself else []:
            own = info_of(info, env)
            final = own["final_obs"], own.get("final_info", {})
            self.waiting[env], seen[env] = seen[env], self.codec.seen(*final)
        return list(map(step_of, seen, rewards, terminated, truncated))

    def time_limit(self) -> int | None:
        return limit_of(self.envs.spec)

    def render(self, env: int) -> Picture | None:
        return picture((self.envs.render() or [None] * (env + 1))[env], self.envs.metadata)

    def close(self) -> None:
        self.envs.close()


def info_of(info: Any, env: int) -> Mapping[str, Any]:
    """What we use of one environment's info."""
    if not isinstance(info, Mapping):
        return dict(info[env])
    keys = (key for key in (MASK, "final_obs", "final_info") if key in info)
    return {
        key: info_of(info[key], env) if key == "final_info" else info[key][env]
        for key in keys
        if f"_{key}" not in info or info[f"_{key}"][env]
    }


class Apart(Batch):
    """Vector environments of one each, for a kind that resets one only while the rest step."""

    def __init__(self, vectors: list[Vector]) -> None:
        self.vectors, self.codec = vectors, vectors[0].codec

    def reset(self, env: int, seed: int) -> Seen:
        return self.vectors[env].reset(0, seed)

    def step(self, packed: bytes) -> list[Step]:
        size, steps = len(packed) // len(self.vectors), []
        for env, vector in enumerate(self.vectors):
            self.active = env
            steps += vector.step(packed[env * size : (env + 1) * size])
        return steps

    def time_limit(self) -> int | None:
        return self.vectors[0].time_limit()

    def close(self) -> None:
        for vector in self.vectors:
            vector.close()


@contextlib.contextmanager
def ignoring_ctrl_c() -> Iterator[None]:
    """Processes that start meanwhile go on ignoring it, and so live until the run is saved."""
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGINT, signal.SIG_IGN) if is_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGINT, before)


def vector_batch(make: Callable[[int], VectorEnv[Any, Any, Any]], count: int) -> Vector | Apart:
    def made(size: int) -> Vector:
        with ignoring_ctrl_c():
            envs = make(size)
        if not isinstance(envs, VectorEnv) or envs.num_envs != size:
            raise TypeError(f"`vector_env({size})` must give a VectorEnv of {size}, not {envs}")
        return Vector(envs)

    whole = made(count)
    if whole.restarts_itself or whole.can_reset_one or count == 1:
        return whole
    whole.close()
    return Apart([made(1) for _ in range(count)])
