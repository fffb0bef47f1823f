"""Passes a dataset's rewards through the environment's reward wrappers."""

import json
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from keyfold._layers import AIDS
from keyfold._scores import RewardLayer

#: In a dataset's metadata: the names of the wrappers that its rewards have been through.
APPLIED = "reward_wrappers"
#: The names of the wrappers that may have changed the rewards in a `step` of their own.
OTHERS = "step_wrappers"
CLIPS = ("ClipReward", "ClipRewardEnv")


def recorded_under(reward_layers: list[RewardLayer]) -> dict[str, list[str]]:
    """The metadata of a recording. Under `NormalizeReward`, its rewards are from before any aid."""
    names = [layer.name for layer in reward_layers]
    if "NormalizeReward" in names:
        reward_layers = reward_layers[: min(at for at, name in enumerate(names) if name in AIDS)]
    return {
        APPLIED: [layer.name for layer in reward_layers if layer.is_certain],
        OTHERS: [layer.name for layer in reward_layers if not layer.is_certain],
    }


def _spec_wrappers(metadata: Mapping[str, Any]) -> list[str]:
    wrappers = json.loads(metadata.get("env_spec", "{}")).get("additional_wrappers", ())
    return [wrapper["name"] for wrapper in wrappers]


def _applied(metadata: Mapping[str, Any], names: list[str]) -> list[str] | None:
    """The wrappers that the dataset's rewards have been through, if its metadata tells."""
    if APPLIED in metadata:
        return list(metadata[APPLIED])
    if "env_spec" in metadata:
        known = (*names, *AIDS, "TransformReward")
        return [name for name in _spec_wrappers(metadata) if name in known]
    # Earlier releases recorded what came out of the wrappers, and did not name them.
    return names if "played by a policy of keyfold" in metadata.get("description", "") else None


def reward_rule(
    metadata: Mapping[str, Any], reward_layers: list[RewardLayer]
) -> Callable[[float], float]:
    """A function from one of the dataset's rewards to what the environment would have paid."""
    for name, _, is_certain in reward_layers:
        if not (is_certain or name in [*metadata.get(OTHERS, ()), *_spec_wrappers(metadata)]):
            warnings.warn(
                f"the dataset does not say that it was recorded under `{name}`. If that changes "
                "rewards, make it a `RewardWrapper`, which is applied to the dataset's too",
                stacklevel=2,
            )
    reward_layers = [layer for layer in reward_layers if layer.is_certain]
    names = [layer.name for layer in reward_layers]
    applied = _applied(metadata, names)
    remedy = (
        f"list the wrappers that its rewards have been through under `{APPLIED}` in its "
        f'metadata.json, as in "{APPLIED}": {json.dumps(names)}'
    )
    # Clipping twice is the same as clipping once.
    if applied is None and any(name not in CLIPS for name in names):
        raise ValueError(
            f"the environment pays through {names}, and the dataset does not say whether its "
            f"rewards have been through them; {remedy}"
        )
    applied = applied or []
    if applied != names[: len(applied)]:
        raise ValueError(
            f"its rewards have been through {applied}, but the environment's go through {names}; "
            f"use the same wrappers, or {remedy}"
        )
    steps = []
    for name, pay, _ in reward_layers[len(applied) :]:
        if pay is None:
            raise ValueError(
                f"the environment pays through `{name}`, which cannot be applied to a dataset, "
                "since it depends on more than the reward; record the dataset under it, or leave "
                "it out"
            )
        steps.append(pay)

    def paid(reward: float) -> float:
        for pay in steps:
            reward = float(pay(reward))
        return reward

    return paid
