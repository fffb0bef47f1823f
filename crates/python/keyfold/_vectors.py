"""Gymnasium's vector environments as batches."""

import contextlib
import json
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorEnv,
    VectorObservationWrapper,
)
from gymnasium.vector.utils import iterate

from keyfold._ale import MARK, start_without_aids
from keyfold._batches import Batch, Picture, Singles, Start, Step, picture
from keyfold._codec import Codec
from keyfold._identity import Description, describe, noting_arguments, with_wrappers
from keyfold._layers import (
    SAVE,
    LastingState,
    Tap,
    have_drawn,
    is_gymnasiums,
    is_one_of,
    layers_of,
    method_of,
    refuse_running_observations,
    rows_of,
    stacked_frames,
)
from keyfold._masks import MASK, MASKS, MaskSource, other_mask_source
from keyfold._native import ConfigError
from keyfold._points import mapped
from keyfold._pool import Pool
from keyfold._request import Request
from keyfold._scores import (
    EARNED,
    has_running_scale,
    payers_of,
    scored_layers,
    unscored_notes,
)
from keyfold._signals import ignoring_ctrl_c
from keyfold._tracked import Tracked
from keyfold.envs import BuiltInVectorEnv

AnyVector = VectorEnv[Any, Any, Any]
_PATCHING = threading.RLock()


def infos_of(info: Any, count: int) -> list[dict[Any, Any]]:
    """Each environment's own."""
    if not isinstance(info, Mapping):
        return [dict(own) for own in info]
    infos: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, values in info.items():
        if isinstance(values, Mapping):
            values = infos_of(values, count)
        elif isinstance(values, np.ndarray) and values.ndim < 2:
            values = values.tolist()
        is_flag = isinstance(key, str) and key.startswith("_") and key[1:] in info
        if isinstance(values, list | tuple | np.ndarray) and len(values) == count and not is_flag:
            has = info.get(f"_{key}")
            for env in range(count) if has is None else np.flatnonzero(has).tolist():
                infos[env][key] = values[env]
    return infos


class Opened:
    """A vector environment whose results are taken apart, and whose wrappers are looked after."""

    def __init__(self, envs: AnyVector, request: Request) -> None:
        self.envs, self.count, self.layers = envs, envs.num_envs, layers_of(envs)
        base, *wrappers = self.layers
        self._masks: MaskSource | None = None
        #: Whether the first reset is still to show if masks come under another name.
        self._seeks_masks = request.version > 2
        if request.version > 1:
            refuse_running_observations(self.layers)
            if method := method_of(self.layers, MASKS):
                self._masks = lambda *_: method()
        for layer in wrappers:
            if is_gymnasiums(layer) and is_one_of(layer, ["NormalizeObservation"]):
                # It refuses to reset one environment alone, which is harmless once it is frozen.
                layer.reset = partial(VectorObservationWrapper.reset, layer)
        self.lasting = LastingState(self.layers)
        if isinstance(base, SyncVectorEnv):
            base.envs[:] = [Tracked(env, request) for env in base.envs]
        self.is_tracked = isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(
            base.call("has_wrapper_attr", "keyfold_saved")
        )
        if request.is_filmed:
            have_drawn(base)
        self._listen(request)
        self.stacked_frames = stacked_frames(self.layers)
        self.payers = payers_of(wrappers)
        if self.is_tracked:
            self.stacked_frames *= base.call("keyfold_frames")[0]
            self.time_limit = base.call("keyfold_limit")[0]
            is_here = isinstance(base, SyncVectorEnv)
            self.payers[:0] = base.envs[0].payers if is_here else base.call("keyfold_payers")[0]
        else:
            self.time_limit = getattr(base.spec, "max_episode_steps", None)

    def _listen(self, request: Request) -> None:
        """Taps the layer whose rewards are scored, unless those are the ones that come out."""
        base, scored = self.layers[0], scored_layers(self.layers, request)
        clips_inside = getattr(getattr(base, MARK, base), "clips", False)
        is_marked_below = base.call("keyfold_marks_task")[0] if self.is_tracked else clips_inside
        at = 0 if is_marked_below else scored.rewards
        self.tap = Tap(self.layers[at]) if self.layers[at + 1 :] else None
        #: Whether the rewards at the tap count in place of what the environments below it report.
        self._overrules = at > 0
        self._pays_the_score = request.is_evaluation and has_running_scale(self.layers)

    def describe(self) -> Description:
        base, *wrappers = self.layers
        if self.is_tracked:
            return with_wrappers(base.call("keyfold_describe")[0], wrappers)
        return describe(self.layers)

    def notes(self) -> list[str]:
        inner = self.layers[0].call("keyfold_notes")[0] if self.is_tracked else []
        return [*inner, *unscored_notes(self.layers)]

    def _apart(self, observations: Any, info: Any) -> tuple[list[Any], list[dict[Any, Any]]]:
        infos = infos_of(info, self.count)
        if self._seeks_masks and not self._masks and isinstance(info, Mapping):
            self._masks = other_mask_source(self.layers, observations, info)
        self._seeks_masks = False
        masks = self._masks(observations, info) if self._masks else None
        for own, mask in zip(infos, () if masks is None else masks, strict=False):
            own.setdefault(MASK, mask)
        return list(iterate(self.envs.observation_space, observations)), infos

    def reset(self, seed: int) -> list[tuple[Any, Any]]:
        return list(zip(*self._apart(*self.envs.reset(seed=seed)), strict=True))

    def reset_one(self, env: int, seed: int) -> tuple[Any, Any]:
        chosen, wrappers = np.arange(self.count) == env, self.layers[1:]
        seeds: Any = [seed if is_chosen else None for is_chosen in chosen]
        before = [rows_of(layer) for layer in wrappers]
        observations, infos = self._apart(
            *self.envs.reset(seed=seeds, options={"reset_mask": chosen})
        )
        # Most wrappers take any reset for one of all environments, and forget the others' episodes.
        for layer, rows in zip(wrappers, before, strict=True):
            for name, now in rows_of(layer).items():
                if name in rows and rows[name].shape == now.shape:
                    now[~chosen] = rows[name][~chosen]
                    if not np.array_equal(now, getattr(layer, name)):
                        setattr(layer, name, now)
        return observations[env], infos[env]

    def step(self, actions: Any) -> list[tuple[Any, float, bool, bool, dict[Any, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        points, infos = self._apart(observations, info)
        if np.size(rewards) != self.count:
            raise ValueError(
                f"`step` gave rewards of shape {np.shape(rewards)}, but must give one number for "
                f"each of its {self.count} environments"
            )
        lasts = [own.get("final_info", own) for own in infos]
        if self.tap and (earned := self.tap.take()) is not None:
            for last, score in zip(
                lasts, np.broadcast_to(earned, self.count).tolist(), strict=True
            ):
                last[EARNED] = last.get(EARNED, score) if not self._overrules else score
            if self._pays_the_score:
                rewards = [last[EARNED] for last in lasts]
        elif self._overrules:
            # The outermost layer's rewards are the score.
            for last in lasts:
                last.pop(EARNED, None)
        flags = (np.asarray(flag, bool).tolist() for flag in (terminated, truncated))
        outcomes = np.asarray(rewards, float).ravel().tolist(), *flags
        return list(zip(points, *outcomes, infos, strict=True))


class Vector(Batch):
    """A vector environment. Its own reset, in whichever mode, never passes for a step."""

    def __init__(self, opened: Opened, request: Request) -> None:
        self.opened, self.base, envs = opened, opened.layers[0], opened.envs
        self.codec = Codec(envs.single_observation_space, envs.single_action_space, request)
        self.time_limit, self.payers = opened.time_limit, opened.payers
        self.stacked_frames = opened.stacked_frames
        self.has_goal_rule = opened.is_tracked and self.base.call("keyfold_has_rule")[0]
        self.restarts_itself, self.can_reset_one = restarts_itself(envs), can_reset_one(envs)
        # A replay goes on below the vector's wrappers, so it cannot check them.
        self.can_replay = opened.is_tracked and all(
            is_gymnasiums(layer) or hasattr(layer, SAVE) for layer in opened.layers
        )
        #: The first observations of episodes that have begun already, or `None` before any has.
        self.waiting: dict[int, Start] | None = None
        self._first, self._has_stepped = opened.lasting.save(), False

    def describe(self) -> Description:
        return self.opened.describe()

    def ask_first(self, method: str, *arguments: Any) -> Any:
        return self.base.call(method, *arguments)[0]

    def notes(self) -> list[str]:
        return self.opened.notes()

    def reset(self, env: int, seed: int) -> Start:
        # A full reset of a pool would start a new game, where a lost life should not.
        is_alone = self.opened.count == 1 and not isinstance(self.base, Pool)
        is_of_all = is_alone or not (self.can_reset_one or self._has_stepped)
        if self.waiting is None or (is_of_all and not self.waiting):
            self.waiting = dict(enumerate(self.opened.reset(seed)))
        if env in self.waiting:
            return self.waiting.pop(env)
        if not self.can_reset_one:
            raise ValueError(
                f"{self.opened.envs} cannot reset one environment alone; give it a time limit"
            )
        return self.opened.reset_one(env, seed)

    def step(self, actions: Any) -> list[Step]:
        results = self.opened.step(actions)
        steps: list[Step] = []
        self.waiting, self._has_stepped = {}, True
        for env, (observation, reward, terminated, truncated, info) in enumerate(results):
            if self.restarts_itself and (terminated or truncated):
                self.waiting[env] = observation, info
                observation, info = info["final_obs"], info.get("final_info", info)
            steps.append((observation, reward, terminated, truncated, info))
        return steps

    def save(self, has_failed: bool) -> tuple[str, bool]:
        saved = self.base.call("keyfold_save", has_failed) if self.opened.is_tracked else ()
        has_episodes = self.can_replay and all(own["episode"] for own in saved)
        return json.dumps([saved, self.opened.lasting.save()]), has_episodes

    def restore(self, text: str, has_episodes: bool) -> bool:
        saved, lasting = json.loads(text)
        has_episodes = has_episodes and self.can_replay
        if saved and self.opened.is_tracked:
            forgotten = {} if has_episodes else {"episode": None}
            self.base.set_attr("keyfold_saved", [own | forgotten for own in saved])
            restored = self.base.call("keyfold_restore")
            has_episodes = all(has_repeated for has_repeated, _ in restored)
            self.unrestored = list(dict.fromkeys(name for _, own in restored for name in own))
        self.opened.lasting.restore(lasting)
        self.waiting = {} if has_episodes else None
        return has_episodes

    def rewind(self) -> bool:
        is_as_new = not self.opened.is_tracked or all(self.base.call("keyfold_rewind"))
        self.opened.lasting.restore(self._first)
        self.waiting = None
        return is_as_new and not isinstance(self.base, Pool)

    def render(self, env: int) -> Picture:
        pictures = self.opened.envs.render()
        return picture(None if pictures is None else pictures[env], self.opened.envs.metadata)

    def close_envs(self) -> None:
        self.opened.envs.close()


class Alone(Env[Any, Any]):
    """A vector of one, for a kind that resets an environment only while the rest step."""

    def __init__(self, opened: Opened) -> None:
        self.opened, envs = opened, opened.envs
        self.observation_space = envs.single_observation_space
        self.action_space, self.metadata = envs.single_action_space, envs.metadata
        self.keyfold_description = opened.describe()

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        return self.opened.reset(seed)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        return self.opened.step(mapped(lambda it: np.asarray(it)[None], action))[0]

    def save_lasting_state(self) -> Any:
        return json.dumps(self.opened.lasting.save())

    def restore_lasting_state(self, state: str) -> None:
        self.opened.lasting.restore(json.loads(state))

    def render(self) -> Any:
        pictures = self.opened.envs.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.opened.envs.close()


def restarts_itself(envs: AnyVector) -> bool:
    mode = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(mode) == AutoresetMode.SAME_STEP


def can_reset_one(envs: AnyVector) -> bool:
    return isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv | BuiltInVectorEnv | Pool)


def _tracked(make: Callable[[], Env[Any, Any]], request: Request) -> Tracked:
    return Tracked(noting_arguments(make), request)


@contextlib.contextmanager
def _constructing(kind: Any, start: Callable[..., None]) -> Iterator[None]:
    """Has this thread call `start` for `kind.__init__`, with that as its first argument."""
    thread = threading.current_thread()

    def patched(*arguments: Any, **keywords: Any) -> None:
        own = partial(start, usual) if threading.current_thread() is thread else usual
        own(*arguments, **keywords)

    with _PATCHING:
        usual, kind.__init__ = kind.__init__, patched
        try:
            yield
        finally:
            kind.__init__ = usual


def _made(make: Callable[[int], AnyVector], request: Request, count: int) -> AnyVector:
    """Some vectors can be reached into only while they are constructed."""

    def start_tracked(
        usual: Any, envs: Any, env_fns: Any, *arguments: Any, **keywords: Any
    ) -> None:
        usual(envs, [partial(_tracked, own, request) for own in env_fns], *arguments, **keywords)

    atari = getattr(sys.modules.get("ale_py.vector_env"), "AtariVectorEnv", None)
    with contextlib.ExitStack() as patches:
        patches.enter_context(_constructing(AsyncVectorEnv, start_tracked))
        patches.enter_context(ignoring_ctrl_c())
        if atari and request.version > 2:
            patches.enter_context(_constructing(atari, start_without_aids))
        envs = make(count)
    if atari is None and is_one_of(envs.unwrapped, ["AtariVectorEnv"]):
        # It was this very call that imported the class.
        envs.close()
        return _made(make, request, count)
    return envs


def vector_batch(
    make: Callable[[int], AnyVector], count: int, request: Request
) -> Vector | Singles:
    made = partial(_made, make, request)
    with contextlib.ExitStack() as unless_it_is_used:
        envs = made(count)
        unless_it_is_used.callback(envs.close)
        opened = Opened(envs, request)
        if restarts_itself(envs) or can_reset_one(envs):
            whole = Vector(opened, request)
            unless_it_is_used.pop_all()
            return whole
        if has_running_scale(opened.layers) and request.version > 1:
            raise ConfigError(
                f"{envs.unwrapped} has to be made once for each environment, so `NormalizeReward` "
                "would not see them all; leave it out, and set `normalize.rewards: true`"
            )
    apart = Singles(lambda: Alone(Opened(made(1), request)), count, request)
    apart.time_limit, apart.stacked_frames = opened.time_limit, opened.stacked_frames
    apart.payers = opened.payers
    return apart
