"""Gymnasium's environments as batches that step together, and in which each resets alone."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Env

from keyfold._codec import Codec
from keyfold._identity import Description
from keyfold._native import ConfigError
from keyfold._points import mapped
from keyfold._request import Request
from keyfold._tracked import Judged, Tracked

#: As Gymnasium's `reset` and `step` give them.
Start = tuple[Any, Mapping[str, Any]]
Step = tuple[Any, float, bool, bool, Mapping[str, Any]]
Picture = tuple[int, int, bytes, float]


def picture(pixels: Any, metadata: Mapping[str, Any], steps: int = 1) -> Picture:
    if not isinstance(pixels, np.ndarray):
        raise ConfigError('its `render` gave no picture; it needs `render_mode="rgb_array"`')
    seconds = steps / (metadata.get("render_fps") or 25)
    return pixels.shape[0], pixels.shape[1], pixels[..., :3].astype(np.uint8).tobytes(), seconds


class Batch:
    """What the native code calls."""

    codec: Codec
    description: Description
    #: The steps at which the environments cut their own episodes off, if they say.
    time_limit: int | None
    stacked_frames: int
    has_goal_rule = False
    #: As `Tracked.keyfold_judge`, if they have that rule.
    _judge: Callable[[Any, Any], Judged]

    def judge(self, achieved: bytes, desired: bytes, count: int) -> Judged:
        return self._judge(*self.codec.goals([achieved, desired], count))


class Singles(Batch):
    """Plain environments, each of which gets a seed at every reset."""

    def __init__(self, make: Callable[[], Env[Any, Any]], count: int, request: Request) -> None:
        self.envs: list[Tracked] = []
        with contextlib.ExitStack() as unless_all_open:
            for _ in range(count):
                env = make()
                if any(env.unwrapped is other.unwrapped for other in self.envs):
                    raise ValueError(
                        "`env` gave the same environment twice; it must make a new one"
                    )
                unless_all_open.callback(env.close)
                self.envs.append(Tracked(env, request))
            first = self.envs[0]
            self.codec = Codec(first.observation_space, first.action_space, request)
            unless_all_open.pop_all()
        self.description, self.time_limit = first.keyfold_description, first.keyfold_limit
        self.stacked_frames, self._drawn = first.keyfold_frames, 0
        self.has_goal_rule, self._judge = first.keyfold_has_rule, first.keyfold_judge

    def reset(self, env: int, seed: int) -> Start:
        return self.envs[env].reset(seed=seed)

    def step(self, actions: Any) -> Iterator[Step]:
        """Each steps only once the last has been read, since they may share their arrays."""
        if type(actions) is not np.ndarray:
            actions = [mapped(itemgetter(env), actions) for env in range(len(self.envs))]
        return map(Tracked.step, self.envs, actions)

    def save(self) -> tuple[str, bool]:
        saved = [env.keyfold_save() for env in self.envs]
        return json.dumps(saved), all(own["episode"] for own in saved)

    def restore(self, text: str, has_episodes: bool) -> bool:
        for env, saved in zip(self.envs, json.loads(text), strict=True):
            env.keyfold_saved = saved if has_episodes else saved | {"episode": None}
            has_episodes = env.keyfold_restore()
        return has_episodes

    def rewind(self) -> bool:
        for env in self.envs:
            env.keyfold_rewind()
        return True

    def render(self, env: int) -> Picture:
        own, before = self.envs[env], self._drawn
        # Under a wrapper that skips frames, a picture stands for several of the task's steps.
        self._drawn = own.tap.steps if own.tap else 0
        return picture(own.render(), own.metadata, max(self._drawn - before, 1) if before else 1)

    def close(self) -> None:
        for env in self.envs:
            env.close()
