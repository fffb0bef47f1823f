"""A model's weights as a policy."""

import copy
import warnings
from typing import Any, NoReturn

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from keyfold import _native
from keyfold._policy import Policy
from keyfold._source import Source
from keyfold._values import to_yaml
from keyfold.sb3._model import LIMIT, Model, Part, refuse
from keyfold.sb3._networks import array_of, networks_of
from keyfold.sb3._settings import policy_settings

#: The number of random observations on which an imported policy is compared with its model.
CHECKS = 16


class Spaces(gymnasium.Env[Any, Any]):
    """Stands in for the model's environment while a policy is laid out."""

    def __init__(self, own: Model) -> None:
        self.observation_space = copy.deepcopy(own.observation_space)
        self.action_space = own.model.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> NoReturn:
        raise NotImplementedError


def policy_of(own: Model) -> _native.Policy:
    networks = networks_of(own)
    config = policy_settings(own)
    config |= {"network": networks.config, "num_envs": 1, "env_workers": 0}
    if not own.is_on_policy:
        # No step is taken, so a large buffer would only have to fit in memory.
        config[own.algorithm] |= {"buffer_size": 1024}
    source = Source(lambda: Spaces(own))
    with source.raising():
        text = to_yaml(config | source.overrides())
        blank = source.registry().parse(text, []).first_policy()
    shapes = {name: leaf.shape for name, leaf in blank.leaves()}
    arrays = networks.arrays
    critics = [name for name in arrays if name.startswith("critic.")]
    if own.algorithm == "td3" and len(critics) != 2:
        arrays = {name: it for name, it in arrays.items() if name not in critics}
        networks.without_critics = "TD3 has two critics, so the model's critics are left out"
        critics = []
    if networks.without_critics:
        warnings.warn(f"in keyfold, {networks.without_critics}", stacklevel=3)
    values: dict[str, NDArray[Any]] = {}
    for start, own_arrays in arrays.items():
        names = [name for name in shapes if name.startswith(f"{start}.")]
        values |= {n: it.reshape(shapes[n]) for n, it in zip(names, own_arrays, strict=True)}
    if "actor.log_std" in shapes:
        log_std = array_of((own.policy if own.is_on_policy else own.policy.actor).log_std)
        values["actor.log_std"] = np.broadcast_to(log_std, shapes["actor.log_std"])
    for at, (mean, scale) in enumerate(it.statistics for it in own.parts if it.statistics):
        name = f"encoder.standardizers.{at}"
        values |= {f"{name}.mean": mean, f"{name}.scale": scale}
    if own.normalizes_rewards and (critics or own.algorithm == "dqn"):
        variance = own.normalizer.ret_rms.var + own.normalizer.epsilon
        values["critic.reward_scale"] = np.array([variance**-0.5])
    policy = blank.with_leaves({name: it.astype(np.float32) for name, it in values.items()})
    _check(own, Policy._of(policy))
    return policy


def _sample(part: Part, generator: np.random.Generator) -> NDArray[Any]:
    """Raw observations in the model's space, which are typical where statistics tell."""
    space = copy.deepcopy(part.space)
    space.seed(0)
    if part.statistics is None:
        return np.array([space.sample() for _ in range(CHECKS)])
    mean, scale = (it[np.argsort(part.order)].reshape(space.shape) for it in part.statistics)
    draws = generator.normal(size=(CHECKS, *space.shape)) / (scale * part.factor)
    return np.asarray(mean + draws, np.float32)


def _as_keyfold_sees(own: Model, part: Part, observations: NDArray[Any]) -> NDArray[Any]:
    if own.frame_stack > 1 and not part.is_image:
        return observations.reshape(CHECKS, own.frame_stack, -1)
    has_channels_last = part.is_transposed or (part.is_image and own.frame_stack > 1)
    return observations.transpose(0, 2, 3, 1) if has_channels_last else observations


def _check(own: Model, policy: Policy) -> None:
    """Refuses a model whose own code changes how it acts, which its layers do not show."""
    generator = np.random.default_rng(0)
    raw = {part.name: _sample(part, generator) for part in own.parts}
    ours = {part.name: _as_keyfold_sees(own, part, raw[part.name]) for part in own.parts}
    for part in own.parts:
        if part.statistics:
            mean, scale = (it[np.argsort(part.order)] for it in part.statistics)
            flat = raw[part.name].reshape(CHECKS, -1)
            normalized = np.clip((flat - mean) * scale, -LIMIT, LIMIT) * part.factor
            raw[part.name] = normalized.reshape(raw[part.name].shape)
    was_training = own.policy.training
    expected = own.model.predict(raw.get("", raw), deterministic=True)[0]
    own.policy.train(was_training)
    found = policy.act(ours.get("", ours))
    space = own.model.action_space
    span = np.clip(space.high - space.low, 1, 1e6) if isinstance(space, spaces.Box) else 1
    agrees = (abs(found - expected) <= 1e-2 * span).reshape(CHECKS, -1).all(1)
    # Rounding may decide between two discrete actions that are almost equally good.
    if agrees.sum() < CHECKS - 2:
        refuse(
            f"how `{type(own.policy).__name__}` acts",
            f"with the same weights, {CHECKS - agrees.sum()} of {CHECKS} actions differ",
        )
