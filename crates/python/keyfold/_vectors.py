"""Gymnasium's vector environments as batches."""

import contextlib
import json
import pickle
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
from keyfold._batches import EnvBatch, EnvList, Frame, ResetResult, StepResult, to_frame
from keyfold._calls import Reply, Request, reply_with
from keyfold._codec import Codec
from keyfold._env_settings import EnvSettings
from keyfold._identity import Description, describe, recording_arguments, with_wrappers
from keyfold._layers import (
    SAVE,
    LastingState,
    StepListener,
    check_layers,
    enable_rendering,
    is_gymnasiums,
    is_one_of,
    layers_of,
    rows_of,
    stacked_frames,
)
from keyfold._managed import ManagedEnv
from keyfold._masks import MASK, other_mask_source
from keyfold._native import ConfigError
from keyfold._points import mapped
from keyfold._pool import Pool
from keyfold._scores import (
    EARNED,
    has_running_scale,
    reward_layers_of,
    scored_layers,
    unscored_notes,
)
from keyfold._signals import ignoring_ctrl_c
from keyfold.envs import BuiltInVectorEnv

AnyVector = VectorEnv[Any, Any, Any]
_PATCHING = threading.RLock()


def infos_of(info: Any, count: int) -> list[dict[Any, Any]]:
    """Splits a vector's `info` into each environment's `info`."""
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


class VectorAdapter:
    """A vector environment with its results split by environment, and its wrappers managed."""

    def __init__(self, envs: AnyVector, settings: EnvSettings) -> None:
        self.envs = envs
        self.count = envs.num_envs
        self.layers = layers_of(envs)
        base, *wrappers = self.layers
        self._masks = check_layers(self.layers, settings)
        #: Whether the first reset is still to show if masks come under another name.
        self._seeks_masks = not settings.skips_checks_after_reset
        for layer in wrappers:
            if is_gymnasiums(layer) and is_one_of(layer, ["NormalizeObservation"]):
                # This wrapper refuses to reset one environment, although that is safe when frozen.
                layer.reset = partial(VectorObservationWrapper.reset, layer)
        self.lasting = LastingState(self.layers)
        if isinstance(base, SyncVectorEnv):
            base.envs[:] = [ManagedEnv(env, settings) for env in base.envs]
        self.is_managed = isinstance(base, SyncVectorEnv | AsyncVectorEnv) and all(
            base.call("has_wrapper_attr", "keyfold_saved")
        )
        if settings.is_rendered:
            enable_rendering(base)
        self._add_listener(settings)
        self.stacked_frames = stacked_frames(self.layers)
        self.reward_layers = reward_layers_of(wrappers)
        if self.is_managed:
            self.stacked_frames *= base.call("keyfold_frames")[0]
            self.time_limit = base.call("keyfold_limit")[0]
            is_here = isinstance(base, SyncVectorEnv)
            self.reward_layers[:0] = (
                base.envs[0].reward_layers if is_here else base.call("keyfold_reward_layers")[0]
            )
        else:
            self.time_limit = getattr(base.spec, "max_episode_steps", None)

    def _add_listener(self, settings: EnvSettings) -> None:
        """Listens to the layer whose rewards are scored, unless it is the outermost layer."""
        base = self.layers[0]
        scored = scored_layers(self.layers, settings)
        clips_inside = getattr(getattr(base, MARK, base), "clips", False)
        is_marked_below = base.call("keyfold_marks_task")[0] if self.is_managed else clips_inside
        at = 0 if is_marked_below else scored.rewards
        self.listener = StepListener(self.layers[at]) if self.layers[at + 1 :] else None
        #: Whether the listener's rewards replace the scores that the environments report.
        self._overrules = at > 0
        self._pays_the_score = settings.is_evaluation and has_running_scale(self.layers)

    def describe(self) -> Description:
        base, *wrappers = self.layers
        if self.is_managed:
            return with_wrappers(base.call("keyfold_describe")[0], wrappers)
        return describe(self.layers)

    def notes(self) -> list[str]:
        inner = self.layers[0].call("keyfold_notes")[0] if self.is_managed else []
        return [*inner, *unscored_notes(self.layers)]

    def _split(self, observations: Any, info: Any) -> tuple[list[Any], list[dict[Any, Any]]]:
        infos = infos_of(info, self.count)
        if self._seeks_masks and not self._masks and isinstance(info, Mapping):
            self._masks = other_mask_source(self.layers, observations, info)
        self._seeks_masks = False
        masks = self._masks(observations, info) if self._masks else None
        for own, mask in zip(infos, () if masks is None else masks, strict=False):
            own.setdefault(MASK, mask)
        return list(iterate(self.envs.observation_space, observations)), infos

    def reset(self, seed: int) -> list[tuple[Any, Any]]:
        return list(zip(*self._split(*self.envs.reset(seed=seed)), strict=True))

    def reset_one(self, env: int, seed: int) -> tuple[Any, Any]:
        chosen = np.arange(self.count) == env
        wrappers = self.layers[1:]
        seeds: Any = [seed if is_chosen else None for is_chosen in chosen]
        before = [rows_of(layer) for layer in wrappers]
        observations, infos = self._split(
            *self.envs.reset(seed=seeds, options={"reset_mask": chosen})
        )
        # Most wrappers treat any reset as a reset of all environments, and forget their episodes.
        for layer, rows in zip(wrappers, before, strict=True):
            for name, now in rows_of(layer).items():
                if name in rows and rows[name].shape == now.shape:
                    now[~chosen] = rows[name][~chosen]
                    if not np.array_equal(now, getattr(layer, name)):
                        setattr(layer, name, now)
        return observations[env], infos[env]

    def step(self, actions: Any) -> list[tuple[Any, float, bool, bool, dict[Any, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(actions)
        points, infos = self._split(observations, info)
        if np.size(rewards) != self.count:
            raise ValueError(
                f"`step` gave rewards of shape {np.shape(rewards)}, but must give one number for "
                f"each of its {self.count} environments"
            )
        lasts = [own.get("final_info", own) for own in infos]
        if self.listener and (earned := self.listener.take()) is not None:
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


class VectorBatch(EnvBatch):
    """A vector environment. Its autoreset, in any mode, never counts as a step."""

    def __init__(self, vector: VectorAdapter, settings: EnvSettings) -> None:
        self.vector = vector
        self.base = vector.layers[0]
        envs = vector.envs
        self.codec = Codec(envs.single_observation_space, envs.single_action_space, settings)
        self.time_limit = vector.time_limit
        self.reward_layers = vector.reward_layers
        self.stacked_frames = vector.stacked_frames
        self.has_goal_rule = vector.is_managed and self.base.call("keyfold_has_rule")[0]
        self.restarts_itself = restarts_itself(envs)
        self.can_reset_one = can_reset_one(envs)
        # A replay runs below the vector's wrappers, so it cannot check them.
        self.can_replay = vector.is_managed and all(
            is_gymnasiums(layer) or hasattr(layer, SAVE) for layer in vector.layers
        )
        #: The first observations of episodes that have begun already, or `None` before any reset.
        self.waiting: dict[int, ResetResult] | None = None
        self._first = vector.lasting.save()
        self._has_stepped = False

    def describe(self) -> Description:
        return self.vector.describe()

    def call_first(self, method: str, *arguments: Any) -> Any:
        return self.base.call(method, *arguments)[0]

    def call_each(self, request: Request) -> list[Reply]:
        if self.vector.is_managed:
            return list(self.base.call("keyfold_call", request))
        # This kind of vector has no separate environments, so the vector itself is called.
        return [reply_with(lambda: pickle.loads(request).on(self.vector.layers))]

    def notes(self) -> list[str]:
        return self.vector.notes()

    def reset(self, env: int, seed: int) -> ResetResult:
        # A full reset of a pool would start a new game, where a lost life should not.
        is_alone = self.vector.count == 1 and not isinstance(self.base, Pool)
        is_of_all = is_alone or not (self.can_reset_one or self._has_stepped)
        if self.waiting is None or (is_of_all and not self.waiting):
            self.waiting = dict(enumerate(self.vector.reset(seed)))
        if env in self.waiting:
            return self.waiting.pop(env)
        if not self.can_reset_one:
            raise ValueError(
                f"{self.vector.envs} cannot reset one environment alone; give it a time limit"
            )
        return self.vector.reset_one(env, seed)

    def step(self, actions: Any) -> list[StepResult]:
        results = self.vector.step(actions)
        steps: list[StepResult] = []
        self.waiting = {}
        self._has_stepped = True
        for env, (observation, reward, terminated, truncated, info) in enumerate(results):
            if self.restarts_itself and (terminated or truncated):
                self.waiting[env] = observation, info
                observation = info["final_obs"]
                info = info.get("final_info", info)
            steps.append((observation, reward, terminated, truncated, info))
        return steps

    def save(self, has_failed: bool) -> tuple[str, bool]:
        saved = self.base.call("keyfold_save", has_failed) if self.vector.is_managed else ()
        has_episodes = self.can_replay and all(own["episode"] for own in saved)
        return json.dumps([saved, self.vector.lasting.save()]), has_episodes

    def restore(self, text: str, has_episodes: bool) -> bool:
        saved, lasting = json.loads(text)
        has_episodes = has_episodes and self.can_replay
        if saved and self.vector.is_managed:
            forgotten = {} if has_episodes else {"episode": None}
            self.base.set_attr("keyfold_saved", [own | forgotten for own in saved])
            restored = self.base.call("keyfold_restore")
            has_episodes = all(has_repeated for has_repeated, _ in restored)
            self.unrestored = list(dict.fromkeys(name for _, own in restored for name in own))
        self.vector.lasting.restore(lasting)
        self.waiting = {} if has_episodes else None
        return has_episodes

    def rewind(self) -> bool:
        is_as_new = not self.vector.is_managed or all(self.base.call("keyfold_rewind"))
        self.vector.lasting.restore(self._first)
        self.waiting = None
        return is_as_new and not isinstance(self.base, Pool)

    def render(self, env: int) -> Frame:
        pictures = self.vector.envs.render()
        return to_frame(None if pictures is None else pictures[env], self.vector.envs.metadata)

    def close_envs(self) -> None:
        self.vector.envs.close()


class VectorOfOne(Env[Any, Any]):
    """A vector of one environment, for a kind of vector that cannot reset an environment alone."""

    def __init__(self, vector: VectorAdapter) -> None:
        self.vector = vector
        envs = vector.envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.metadata = envs.metadata
        self.keyfold_description = vector.describe()
        self.keyfold_layers_to_call = vector.layers

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        return self.vector.reset(seed)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        return self.vector.step(mapped(lambda it: np.asarray(it)[None], action))[0]

    def save_lasting_state(self) -> Any:
        return json.dumps(self.vector.lasting.save())

    def restore_lasting_state(self, state: str) -> None:
        self.vector.lasting.restore(json.loads(state))

    def render(self) -> Any:
        pictures = self.vector.envs.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self.vector.envs.close()


def restarts_itself(envs: AnyVector) -> bool:
    mode = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(mode) == AutoresetMode.SAME_STEP


def can_reset_one(envs: AnyVector) -> bool:
    return isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv | BuiltInVectorEnv | Pool)


def _managed(make: Callable[[], Env[Any, Any]], settings: EnvSettings) -> ManagedEnv:
    return ManagedEnv(recording_arguments(make), settings)


@contextlib.contextmanager
def _constructing(kind: Any, start: Callable[..., None]) -> Iterator[None]:
    """Makes this thread call `start` in place of `kind.__init__`, which `start` gets first."""
    thread = threading.current_thread()

    def patched(*arguments: Any, **keywords: Any) -> None:
        own = partial(start, usual) if threading.current_thread() is thread else usual
        own(*arguments, **keywords)

    with _PATCHING:
        usual = kind.__init__
        kind.__init__ = patched
        try:
            yield
        finally:
            kind.__init__ = usual


def _construct(make: Callable[[int], AnyVector], settings: EnvSettings, count: int) -> AnyVector:
    """Calls `make` with patched constructors, since some vectors cannot be changed later."""

    def start_managed(
        usual: Any, envs: Any, env_fns: Any, *arguments: Any, **keywords: Any
    ) -> None:
        usual(envs, [partial(_managed, own, settings) for own in env_fns], *arguments, **keywords)

    atari = getattr(sys.modules.get("ale_py.vector_env"), "AtariVectorEnv", None)
    with contextlib.ExitStack() as patches:
        patches.enter_context(_constructing(AsyncVectorEnv, start_managed))
        patches.enter_context(ignoring_ctrl_c())
        if atari and not settings.scores_innermost_env:
            patches.enter_context(_constructing(atari, start_without_aids))
        envs = make(count)
    if atari is None and is_one_of(envs.unwrapped, ["AtariVectorEnv"]):
        # This call imported the class, so its constructor was not patched.
        envs.close()
        return _construct(make, settings, count)
    return envs


def vector_batch(
    make: Callable[[int], AnyVector], count: int, settings: EnvSettings
) -> VectorBatch | EnvList:
    made = partial(_construct, make, settings)
    with contextlib.ExitStack() as cleanup:
        envs = made(count)
        cleanup.callback(envs.close)
        vector = VectorAdapter(envs, settings)
        if restarts_itself(envs) or can_reset_one(envs):
            batch = VectorBatch(vector, settings)
            cleanup.pop_all()
            return batch
        if has_running_scale(vector.layers) and not settings.skips_wrapper_checks:
            raise ConfigError(
                f"{envs.unwrapped} has to be made once for each environment, so `NormalizeReward` "
                "would not see them all; leave it out, and set `normalize.rewards: true`"
            )
    separate = EnvList(lambda: VectorOfOne(VectorAdapter(made(1), settings)), count, settings)
    separate.time_limit = vector.time_limit
    separate.stacked_frames = vector.stacked_frames
    separate.reward_layers = vector.reward_layers
    return separate
