"""What lies under an environment's wrappers, single or vector."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import ObservationWrapper, Wrapper
from gymnasium.vector import VectorObservationWrapper, VectorWrapper

from keyfold._env_settings import EnvSettings
from keyfold._masks import MASKS, MaskSource
from keyfold._native import ConfigError
from keyfold._values import decode, encode

#: Wrappers that pass each step on, with its reward.
TRANSPARENT = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker")
#: Wrappers that record episodes. The score is the reward that they see, whatever lies outside them.
RECORDERS = ("RecordEpisodeStatistics", "Monitor")
#: Learning aids: wrappers whose rewards are only ever for the learner.
AIDS = ("ClipReward", "ClipRewardEnv", "NormalizeReward")
SAVE = "save_lasting_state"
RESTORE = "restore_lasting_state"


def layers_of(env: Any) -> list[Any]:
    """The environment itself, and then its wrappers from the innermost."""
    return [*layers_of(env.env), env] if isinstance(env, Wrapper | VectorWrapper) else [env]


def is_one_of(layer: Any, names: Sequence[str]) -> bool:
    return any(kind.__name__ in names for kind in type(layer).__mro__)


def is_gymnasiums(layer: Any) -> bool:
    return type(layer).__module__.startswith("gymnasium.")


def stacked_frames(layers: list[Any]) -> int:
    """How many frames an image shows, if any layer has a `stack_size`, as Gymnasium's does."""
    sizes = (vars(layer).get("stack_size") for layer in reversed(layers))
    return next((int(size) for size in sizes if isinstance(size, int | np.integer)), 1)


def is_transparent(wrappers: list[Any]) -> bool:
    return all(is_gymnasiums(it) and is_one_of(it, TRANSPARENT) for it in wrappers)


def reset_of(reset: Callable[..., Any], seed: Any, options: Any, **others: Any) -> Any:
    """Many environments take no `options`."""
    return reset(seed=seed, **others if options is None else others | {"options": options})


def enable_rendering(base: Any) -> None:
    """Sets `render_mode` late. A function may not take it, and most environments read it lazily."""
    if base.render_mode is None and "rgb_array" in base.metadata.get("render_modes", ()):
        base.render_mode = "rgb_array"


class StepListener:
    """Counts one layer's steps and rewards. It patches the layer, which wrappers may reach into."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        self._step = layer.step
        self._reset = layer.reset
        self._replaced = {name: it for name, it in vars(layer).items() if name in ("step", "reset")}
        layer.step = self.step
        layer.reset = self.reset
        #: The sum of the layer's rewards since `take`, or `None` before the first step.
        self._earned: Any = None
        #: Whether the layer is running, since its calls to its own methods do not count.
        self._is_inside = False
        self.steps = 0
        self.resets = 0
        self.ends = (False, False)

    def step(self, *arguments: Any, **keywords: Any) -> Any:
        was_inside = self._is_inside
        self._is_inside = True
        try:
            result = self._step(*arguments, **keywords)
        finally:
            self._is_inside = was_inside
        if not was_inside:
            earned = 0.0 if self._earned is None else self._earned
            try:
                self._earned = result[1] + earned
            except TypeError:
                # A wrapper may turn a reward of another kind, such as a dictionary, into a number.
                self._earned = None
            self.steps += 1
            self.ends = result[2:4]
        return result

    def reset(self, seed: Any = None, options: Any = None, **others: Any) -> Any:
        was_inside = self._is_inside
        self._is_inside = True
        if not was_inside:
            self.take()
            self.resets += 1
            self.ends = (False, False)
        try:
            return reset_of(self._reset, seed, options, **others)
        finally:
            self._is_inside = was_inside

    def remove(self) -> None:
        """Undoes the patch, whose reference cycle would let any thread collect the environment."""
        del self._layer.step, self._layer.reset
        vars(self._layer).update(self._replaced)

    def has_earned(self) -> bool:
        return bool(np.any(self._earned))

    def take(self) -> Any:
        earned = self._earned
        self._earned = None if earned is None else 0.0
        return earned


def _has_moments(holder: Any) -> bool:
    names = {name.strip("_").removeprefix("running_") for name in getattr(holder, "__dict__", ())}
    return "mean" in names and bool(names & {"count", "n"})


def _refuse_running_observations(layers: list[Any]) -> None:
    for layer in layers[1:]:
        is_of_observations = isinstance(layer, ObservationWrapper | VectorObservationWrapper)
        has_moments = is_of_observations and any(map(_has_moments, [layer, *vars(layer).values()]))
        if (has_moments or "obs_rms" in vars(layer)) and getattr(
            layer, "update_running_mean", True
        ):
            raise ConfigError(
                f"`{type(layer).__name__}` keeps statistics that evaluations and the saved policy "
                "would lack; leave it out, and set `normalize.observations: true`. If they are "
                "frozen, give it `update_running_mean = False`"
            )


def check_layers(layers: list[Any], settings: EnvSettings) -> MaskSource | None:
    """Refuses wrappers with running statistics, and returns any layer's `action_masks` method."""
    if settings.skips_wrapper_checks:
        return None
    _refuse_running_observations(layers)
    method = method_of(layers, MASKS)
    return (lambda *_: method()) if method else None


def method_of(layers: list[Any], name: str) -> Any:
    """The outermost layer's method of that name, if there is any."""
    methods = (getattr(layer, name, None) for layer in reversed(layers))
    return next(filter(callable, methods), None)


def rows_of(layer: Any) -> dict[str, Any]:
    """Copies of a vector wrapper's arrays that have a row for each environment."""
    return {
        name: value.copy()
        for name, value in vars(layer).items()
        if isinstance(value, np.ndarray) and value.shape[:1] == (layer.num_envs,)
    }


class LastingState:
    """What outlives an episode: what layers save themselves, and Gymnasium's statistics."""

    def __init__(self, layers: list[Any]) -> None:
        for layer in layers:
            if hasattr(type(layer), SAVE) != hasattr(type(layer), RESTORE):
                raise ConfigError(f"`{type(layer).__name__}` needs both `{SAVE}` and `{RESTORE}`")
        self._own = [layer for layer in layers if hasattr(type(layer), SAVE)]
        self._known = [
            layer
            for layer in layers[1:]
            if is_one_of(layer, ["NormalizeReward"])
            or (isinstance(layer, VectorWrapper) and is_gymnasiums(layer))
        ]

    def save(self) -> list[Any]:
        names = (f"{type(layer).__name__}.{SAVE}()" for layer in self._own)
        own = [encode(getattr(it, SAVE)(), name) for it, name in zip(self._own, names, strict=True)]
        return [own, [encode(_statistics(layer), "statistics") for layer in self._known]]

    def restore(self, saved: list[Any]) -> None:
        own, known = decode(saved)
        # A run from before the methods were written has no state for them.
        for layer, state in zip(self._own, own, strict=False):
            getattr(layer, RESTORE)(state)
        for layer, (arrays, moments) in zip(self._known, known, strict=False):
            vars(layer).update(arrays)
            if moments:
                vars(layer.return_rms).update(moments)


def _statistics(layer: Any) -> list[dict[str, Any]]:
    moments = vars(layer.return_rms) if "return_rms" in vars(layer) else {}
    if not isinstance(layer, VectorWrapper):
        return [{"discounted_reward": layer.discounted_reward}, moments]
    rows = rows_of(layer) if is_one_of(layer, AIDS + RECORDERS) else {}
    return [{name: row for name, row in rows.items() if "time" not in name}, moments]
