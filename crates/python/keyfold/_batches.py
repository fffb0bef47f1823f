"""Gymnasium's environments as batches that step together, and reset separately."""

import contextlib
import dataclasses
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Env

from keyfold._calls import Reply, Request
from keyfold._codec import Codec
from keyfold._env_settings import EnvSettings
from keyfold._generators import GLOBAL_DRAWS
from keyfold._goals import Judged
from keyfold._identity import Description
from keyfold._managed import ManagedEnv
from keyfold._native import ConfigError, JointCodec
from keyfold._pettingzoo import JointEnv
from keyfold._points import mapped
from keyfold._scores import RewardLayer

#: The results of Gymnasium's `reset` and `step`.
ResetResult = tuple[Any, Mapping[str, Any]]
StepResult = tuple[Any, float, bool, bool, Mapping[str, Any]]
Frame = tuple[int, int, bytes, float]


def to_frame(pixels: Any, metadata: Mapping[str, Any], steps: int = 1) -> Frame:
    if not isinstance(pixels, np.ndarray):
        raise ConfigError('its `render` gave no picture; it needs `render_mode="rgb_array"`')
    seconds = steps / (metadata.get("render_fps") or 25)
    return pixels.shape[0], pixels.shape[1], pixels[..., :3].astype(np.uint8).tobytes(), seconds


class EnvBatch(ABC):
    """The environments that the native `PythonBatch` steps."""

    codec: Codec
    #: The steps at which the environments truncate their own episodes, if it is known.
    time_limit: int | None
    stacked_frames: int
    #: The wrappers that change the environments' rewards, the innermost first.
    reward_layers: list[RewardLayer]
    has_goal_rule = False
    #: What describes the agents, if each environment has several.
    joint_codec: JointCodec | None = None
    #: The names of what the latest `restore` could not bring back.
    unrestored: Sequence[str] = ()
    #: Makes a batch of one more environment, unless the simulator can be open only once.
    make_spare: Callable[[], "EnvBatch"] | None = None
    _spare: "EnvBatch | None" = None
    #: Gets the batch when the batch is closed.
    on_close: Callable[["EnvBatch"], None] | None = None

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def reset(self, env: int, seed: int) -> ResetResult: ...

    @abstractmethod
    def call_first(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the first environment's `ManagedEnv`."""

    @abstractmethod
    def call_each(self, request: Request) -> list[Reply]:
        """Passes a callback's call to every environment."""

    @abstractmethod
    def close_envs(self) -> None: ...

    def judge(self, achieved: bytes, desired: bytes, count: int) -> Judged:
        """Asks a spare environment, since some environments draw a new goal when a goal is met."""
        if self.make_spare:
            make = self.make_spare
            self.make_spare = None
            with GLOBAL_DRAWS.ignored():
                try:
                    self._spare = make()
                    self._spare.reset(0, 0)
                except Exception as error:
                    raise RuntimeError(
                        f"a spare environment could not be opened ({error!r}); if the simulator "
                        "can be open only once, set `eval.take_turns: true`"
                    ) from error
        goals = self.codec.goals([achieved, desired], count)
        attributes = self.call_first("keyfold_attributes") if self._spare else {}
        judged: Judged = (self._spare or self).call_first("keyfold_judge", *goals, attributes)
        return judged

    def close(self) -> None:
        if on_close := self.on_close:
            self.on_close = None
            on_close(self)
        if self._spare:
            self._spare.close()
        self.close_envs()


class EnvList(EnvBatch):
    """Plain environments, each of which gets a seed at every reset."""

    def __init__(
        self, make: Callable[[], Env[Any, Any]], count: int, settings: EnvSettings
    ) -> None:
        self.envs: list[ManagedEnv] = []
        with contextlib.ExitStack() as cleanup:
            for _ in range(count):
                env = make()
                if any(env.unwrapped is other.unwrapped for other in self.envs):
                    raise ValueError(
                        "`env` gave the same environment twice; it must make a new one"
                    )
                cleanup.callback(env.close)
                self.envs.append(ManagedEnv(env, settings))
            first = self.envs[0]
            if isinstance(first.env, JointEnv):
                self.joint_codec = first.env.joint_codec
                # That key describes the agents' images, and not the joint observation.
                settings = dataclasses.replace(settings, channels=None)
            self.codec = Codec(first.observation_space, first.action_space, settings)
            cleanup.pop_all()
        self.time_limit = first.keyfold_limit
        self.reward_layers = first.reward_layers
        self.stacked_frames = first.keyfold_frames
        self._drawn = 0
        self.has_goal_rule = first.keyfold_has_rule

    def describe(self) -> Description:
        return self.envs[0].keyfold_describe()

    def call_first(self, method: str, *arguments: Any) -> Any:
        return getattr(self.envs[0], method)(*arguments)

    def call_each(self, request: Request) -> list[Reply]:
        return [env.keyfold_call(request) for env in self.envs]

    def notes(self) -> list[str]:
        return self.envs[0].keyfold_notes()

    def reset(self, env: int, seed: int) -> ResetResult:
        return self.envs[env].reset(seed=seed)

    def step(self, actions: Any) -> Iterator[StepResult]:
        """Each environment steps only after the previous result is read: they may share arrays."""
        if type(actions) is not np.ndarray:
            actions = [mapped(itemgetter(env), actions) for env in range(len(self.envs))]
        return map(ManagedEnv.step, self.envs, actions)

    def save(self, has_failed: bool) -> tuple[str, bool]:
        saved = [env.keyfold_save(has_failed) for env in self.envs]
        return json.dumps(saved), all(own["episode"] for own in saved)

    def restore(self, text: str, has_episodes: bool) -> bool:
        unrestored: list[str] = []
        for env, saved in zip(self.envs, json.loads(text), strict=True):
            # Once one episode has differed, all episodes restart, so the rest need no replay.
            env.keyfold_saved = saved if has_episodes else saved | {"episode": None}
            if any(other.has_refused_replay for other in self.envs):
                env.keyfold_saved["attributes"] = None
            has_episodes, own = env.keyfold_restore()
            unrestored += own
        self.unrestored = list(dict.fromkeys(unrestored))
        return has_episodes

    def rewind(self) -> bool:
        return all(env.keyfold_rewind() for env in self.envs)

    def render(self, env: int) -> Frame:
        own = self.envs[env]
        before = self._drawn
        # Under a wrapper that skips frames, a video frame stands for several of the task's steps.
        self._drawn = own.listener.steps if own.listener else 0
        return to_frame(own.render(), own.metadata, max(self._drawn - before, 1) if before else 1)

    def close_envs(self) -> None:
        for env in self.envs:
            env.close()
