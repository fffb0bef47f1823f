"""Gymnasium's environments as batches that step together, and in which each resets alone."""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Env

from keyfold._codec import Codec
from keyfold._generators import GLOBAL_DRAWS
from keyfold._goals import Judged
from keyfold._identity import Description
from keyfold._native import ConfigError
from keyfold._points import mapped
from keyfold._request import Request
from keyfold._scores import Payer
from keyfold._tracked import Tracked

#: As Gymnasium's `reset` and `step` give them.
Start = tuple[Any, Mapping[str, Any]]
Step = tuple[Any, float, bool, bool, Mapping[str, Any]]
Picture = tuple[int, int, bytes, float]


def picture(pixels: Any, metadata: Mapping[str, Any], steps: int = 1) -> Picture:
    if not isinstance(pixels, np.ndarray):
        raise ConfigError('its `render` gave no picture; it needs `render_mode="rgb_array"`')
    seconds = steps / (metadata.get("render_fps") or 25)
    return pixels.shape[0], pixels.shape[1], pixels[..., :3].astype(np.uint8).tobytes(), seconds


class Batch(ABC):
    """What the native code calls."""

    codec: Codec
    #: The steps at which the environments cut their own episodes off, if they say.
    time_limit: int | None
    stacked_frames: int
    #: The wrappers that change the environments' rewards, the innermost first.
    payers: list[Payer]
    has_goal_rule = False
    #: The names of what the latest `restore` could not bring back.
    unrestored: Sequence[str] = ()
    #: Makes a batch of one more environment, unless the simulator can be open only once.
    make_spare: Callable[[], "Batch"] | None = None
    _spare: "Batch | None" = None

    @abstractmethod
    def describe(self) -> Description: ...

    @abstractmethod
    def reset(self, env: int, seed: int) -> Start: ...

    @abstractmethod
    def ask_first(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the first environment's `Tracked`."""

    @abstractmethod
    def close_envs(self) -> None: ...

    def judge(self, achieved: bytes, desired: bytes, count: int) -> Judged:
        """A spare environment judges, since some draw a new goal whenever they find one met."""
        if self.make_spare:
            make, self.make_spare = self.make_spare, None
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
        attributes = self.ask_first("keyfold_attributes") if self._spare else {}
        judged: Judged = (self._spare or self).ask_first("keyfold_judge", *goals, attributes)
        return judged

    def close(self) -> None:
        if self._spare:
            self._spare.close()
        self.close_envs()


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
        self.time_limit, self.payers = first.keyfold_limit, first.payers
        self.stacked_frames, self._drawn = first.keyfold_frames, 0
        self.has_goal_rule = first.keyfold_has_rule

    def describe(self) -> Description:
        return self.envs[0].keyfold_describe()

    def ask_first(self, method: str, *arguments: Any) -> Any:
        return getattr(self.envs[0], method)(*arguments)

    def notes(self) -> list[str]:
        return self.envs[0].keyfold_notes()

    def reset(self, env: int, seed: int) -> Start:
        return self.envs[env].reset(seed=seed)

    def step(self, actions: Any) -> Iterator[Step]:
        """Each steps only once the last has been read, since they may share their arrays."""
        if type(actions) is not np.ndarray:
            actions = [mapped(itemgetter(env), actions) for env in range(len(self.envs))]
        return map(Tracked.step, self.envs, actions)

    def save(self, has_failed: bool) -> tuple[str, bool]:
        saved = [env.keyfold_save(has_failed) for env in self.envs]
        return json.dumps(saved), all(own["episode"] for own in saved)

    def restore(self, text: str, has_episodes: bool) -> bool:
        unrestored: list[str] = []
        for env, saved in zip(self.envs, json.loads(text), strict=True):
            # Once one episode has differed they all start anew, so no other needs to be repeated.
            env.keyfold_saved = saved if has_episodes else saved | {"episode": None}
            if any(other.has_refused_replay for other in self.envs):
                env.keyfold_saved["attributes"] = None
            has_episodes, own = env.keyfold_restore()
            unrestored += own
        self.unrestored = list(dict.fromkeys(unrestored))
        return has_episodes

    def rewind(self) -> bool:
        return all(env.keyfold_rewind() for env in self.envs)

    def render(self, env: int) -> Picture:
        own, before = self.envs[env], self._drawn
        # Under a wrapper that skips frames, a picture stands for several of the task's steps.
        self._drawn = own.tap.steps if own.tap else 0
        return picture(own.render(), own.metadata, max(self._drawn - before, 1) if before else 1)

    def close_envs(self) -> None:
        for env in self.envs:
            env.close()
