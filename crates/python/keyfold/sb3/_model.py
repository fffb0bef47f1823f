"""What kind of model has been given, and how its observations relate to keyfold's."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from keyfold._channels import order_of
from keyfold._env_settings import EnvSettings
from keyfold._layers import is_one_of
from keyfold._native import ConfigError

ALGORITHMS = ("PPO", "A2C", "DQN", "SAC", "TD3")
#: Keyfold clips a normalised observation to this many standard deviations.
LIMIT = 10.0


def refuse(what: str, remedy: str = "") -> NoReturn:
    raise ConfigError(f"keyfold has no counterpart to {what}{remedy and '; '}{remedy}")


@dataclass
class Part:
    """An observation, or one part of a dictionary."""

    #: The dictionary's key, or else empty.
    name: str
    #: The model's space, after any stacking of frames and any transposing.
    space: Any
    #: The environment's own space.
    env_space: Any
    #: Whether Stable-Baselines3 takes the part for an image, whose channels it puts first.
    is_image: bool
    #: Whether it has moved the image's channels to put them first.
    is_transposed: bool
    #: For each of keyfold's features, its position among the model's features.
    order: NDArray[np.intp]
    #: What keyfold's features are multiplied by to give the model's.
    factor: float = 1.0
    #: The mean and the reciprocal of the standard deviation, in keyfold's order, if it has them.
    statistics: tuple[NDArray[Any], NDArray[Any]] | None = None

    @property
    def offset(self) -> NDArray[Any]:
        """What keyfold's features lack, because a policy stores the means as float32."""
        if self.statistics is None:
            return np.zeros(len(self.order))
        mean, scale = self.statistics
        return np.asarray((mean.astype(np.float32) - mean) * scale)

    @property
    def is_bytes(self) -> bool:
        """Whether keyfold takes the part for an image."""
        is_small = isinstance(self.space, spaces.Box) and self.space.dtype in (np.uint8, bool)
        return is_small and len(self.space.shape) in (2, 3)

    @property
    def is_floats(self) -> bool:
        """Whether keyfold would normalise the part under `normalize.observations`."""
        return isinstance(self.space, spaces.Box | spaces.MultiBinary) and not self.is_bytes


def _by_name(space: Any) -> dict[str, Any]:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


class Model:
    """A model of Stable-Baselines3, with the environment and the statistics that it acts with."""

    def __init__(self, model: Any, vec_normalize: Any, env: gymnasium.Env[Any, Any] | None) -> None:
        self.algorithm = _algorithm_of(model)
        self.is_on_policy = self.algorithm in ("ppo", "a2c")
        self.model = model
        self.policy = model.policy
        if vec_normalize is not None and not is_one_of(vec_normalize, ["VecNormalize"]):
            raise TypeError(
                f"`vec_normalize` is {vec_normalize!r}, but must be a `VecNormalize`, such as "
                "`VecNormalize.load(path, env)`"
            )
        self.normalizer = model.get_vec_normalize_env() if vec_normalize is None else vec_normalize
        # An on-policy model keeps an original observation only if it had a normaliser.
        if not self.normalizer and self.is_on_policy and model._last_original_obs is not None:
            warnings.warn(
                "the model was trained with a `VecNormalize`; unless you pass that as "
                "`vec_normalize`, the result will not act as the model did",
                stacklevel=3,
            )
        self.normalizes_observations = bool(self.normalizer and self.normalizer.norm_obs)
        self.normalizes_rewards = bool(self.normalizer and self.normalizer.norm_reward)
        self.observation_space = self._env_space(env)
        own, given = map(_by_name, [model.observation_space, self.observation_space])
        if own.keys() != given.keys():
            self._refuse_space()
        first = next(iter(own))
        self.frame_stack = max(_size(own[first]) // _size(given[first]), 1)
        self.parts = [self._part(name, space, given[name]) for name, space in own.items()]
        self.channels = self._channels()
        for part in self.parts:
            self._arrange(part)
            if self.normalizes_observations:
                self._normalize(part)

    def _env_space(self, env: gymnasium.Env[Any, Any] | None) -> Any:
        """The space of observations below any `VecFrameStack` and `VecTransposeImage`."""
        if env is not None:
            return env.observation_space
        vector = self.model.get_env()
        space = self.model.observation_space
        while vector is not None:
            if is_one_of(vector, ["VecFrameStack", "VecTransposeImage"]):
                space = vector.venv.observation_space
            vector = vars(vector).get("venv")
        return space

    def _refuse_space(self) -> NoReturn:
        raise ConfigError(
            f"the environment's observations are {self.observation_space}, but the model's are "
            f"{self.model.observation_space}; pass the environment that it was trained on as `env`"
        )

    def _part(self, name: str, space: Any, env_space: Any) -> Part:
        from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space

        is_image = is_image_space(space)
        shape = env_space.shape
        frames = self.frame_stack
        if frames > 1 and not (is_image or len(shape) == 1):
            refuse(f"a `VecFrameStack` of {env_space}, which is neither an image nor a vector")
        is_as_given = space.shape == (shape and (frames * shape[0], *shape[1:]))
        is_transposed = is_image and space.shape == (frames * shape[-1], *shape[:-1])
        if type(space) is not type(env_space) or not (is_as_given or is_transposed):
            self._refuse_space()
        order = np.arange(get_flattened_obs_dim(space))
        return Part(name, space, env_space, is_image, is_transposed and not is_as_given, order)

    def _channels(self) -> Any:
        """The config's `channels`, if any part has the axes of an image."""
        if images := [part for part in self.parts if part.is_image]:
            return "last" if images[0].is_transposed else "first"
        has_axes = any(len(part.space.shape) in (3, 4) for part in self.parts)
        return "first" if has_axes else None

    def _arrange(self, part: Part) -> None:
        """Finds the order and the scale of keyfold's features."""
        shape = part.space.shape
        settings = EnvSettings(channels="first" if part.is_image else self.channels)
        if isinstance(part.space, spaces.Box) and (axes := order_of(shape, settings)):
            part.order = part.order.reshape(shape).transpose(axes).ravel()
        if part.is_bytes:
            is_divided = part.is_image and self.policy.normalize_images
            part.factor = float(part.space.high.max()) / (255 if is_divided else 1)

    def _normalize(self, part: Part) -> None:
        """Keyfold's limit is fixed, so another limit becomes a change of scale."""
        label = f"`{part.name}`" if part.name else "the observation"
        moments = self.normalizer.obs_rms
        moments = moments.get(part.name) if isinstance(moments, dict) else moments
        if not part.is_floats:
            if moments is not None:
                refuse(f"a `VecNormalize` of {label}, which is an image")
            return
        size = len(part.order)
        if moments is None:
            bounds = [abs(getattr(part.space, end, np.ones(1))).max() for end in ("low", "high")]
            limit = max(*map(float, bounds), LIMIT)
            mean = np.zeros(size)
            scale = np.ones(size)
            what = f"`norm_obs_keys` without {label}, whose space has no near bounds"
        else:
            limit = self.normalizer.clip_obs
            # A `VecNormalize` below a `VecFrameStack` has the statistics of one frame.
            mean, variance = (np.resize(it, size) for it in (moments.mean, moments.var))
            if moments.mean.size not in (size, size // self.frame_stack):
                raise ConfigError(
                    f"`vec_normalize` has statistics of shape {moments.mean.shape} for {label}, "
                    f"but the model observes {part.space}; pass the one that it was trained with"
                )
            scale = (variance + self.normalizer.epsilon) ** -0.5
            what = f"`clip_obs={limit}`"
        if not 0 < limit <= 1e6:
            refuse(what, "it clips every normalised value")
        part.factor = limit / LIMIT
        part.statistics = mean[part.order], scale[part.order] / part.factor


def _size(space: Any) -> int:
    return math.prod(space.shape or ())


def _algorithm_of(model: Any) -> str:
    if not is_one_of(model, ["BaseAlgorithm"]):
        raise TypeError(
            f"the model is {model!r}, but must be a loaded model of Stable-Baselines3, such as "
            '`PPO.load("model.zip")`'
        )
    for kind in type(model).__mro__:
        if kind.__name__ in ALGORITHMS and kind.__module__.startswith("stable_baselines3."):
            return str(kind.__name__.lower())
    refuse(f"`{type(model).__name__}`", f"it imports {', '.join(ALGORITHMS)}")
