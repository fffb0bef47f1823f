"""Which of an environment's rewards and episodes make its score.

The score is the return of the environment that the user gave. It leaves out what known learning
aids do to the rewards, and whatever lies outside a wrapper that records episodes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from gymnasium import RewardWrapper
from gymnasium.vector import VectorRewardWrapper

from keyfold._bytecode import assignments_of
from keyfold._env_settings import EnvSettings
from keyfold._layers import AIDS, RECORDERS, is_one_of

#: In a step's info: what the step adds to the score, if that is not its reward.
EARNED = "keyfold.reward"
#: In a reset's info: the task's episode continues, as after a lost life.
CONTINUES = "keyfold.continues"


class Scored(NamedTuple):
    """Positions among an environment's layers, which are counted from the innermost."""

    #: The layer whose rewards are scored.
    rewards: int
    #: The layer whose resets begin the episodes that are scored.
    episodes: int
    #: Whether a wrapper says where the task ends, so that the wrappers outside it do not count.
    is_marked: bool


def scored_layers(layers: list[Any], settings: EnvSettings) -> Scored:
    marks = [at for at, layer in enumerate(layers) if is_one_of(layer, AIDS + RECORDERS)]
    if marks and is_one_of(layers[marks[0]], RECORDERS):
        return Scored(marks[0], marks[0], True)
    if settings.scores_innermost_env:
        return Scored(0, 0, bool(marks))
    return Scored(marks[0] - 1 if marks else len(layers) - 1, 0, bool(marks))


class RewardLayer(NamedTuple):
    """A wrapper that changes rewards, or may."""

    name: str
    #: The wrapper's function of a reward, if it can be called outside a step.
    pay: Callable[[Any], Any] | None
    #: Whether it is known to change rewards. Any user's wrapper with its own `step` may do so.
    is_certain: bool = True


def _changes_rewards(layer: Any) -> bool:
    return isinstance(layer, RewardWrapper | VectorRewardWrapper) or is_one_of(layer, AIDS)


def _overrides(layer: Any, method: str) -> bool:
    return not getattr(type(layer), method).__module__.startswith(("gymnasium.", "keyfold."))


def _pays_by_reward_alone(layer: Any) -> bool:
    """Whether the wrapper's `reward` method depends on nothing except the reward."""
    if not isinstance(layer, RewardWrapper) or _overrides(layer, "step"):
        return False
    functions: list[Any] = [layer.reward, vars(layer).get("func")]
    read = {name for it in functions if hasattr(it, "__code__") for name in it.__code__.co_names}
    has_state = not read.isdisjoint(assignments_of([layer]).changed)
    return not has_state and read.isdisjoint(["env", "unwrapped", "get_wrapper_attr"])


def reward_layers_of(wrappers: list[Any]) -> list[RewardLayer]:
    reward_layers = []
    for layer in wrappers:
        name = type(layer).__name__
        if _changes_rewards(layer):
            pay = layer.reward if _pays_by_reward_alone(layer) else None
            reward_layers.append(RewardLayer(name, pay))
        elif _overrides(layer, "step"):
            reward_layers.append(RewardLayer(name, None, is_certain=False))
    return reward_layers


def has_running_scale(layers: list[Any]) -> bool:
    """Whether the rewards that come out depend on statistics of the episodes so far."""
    return any(is_one_of(layer, ["NormalizeReward"]) for layer in layers)


def unscored_notes(layers: list[Any]) -> list[str]:
    """Notes on wrappers that the score leaves out only because of their place."""
    marks = [at for at, layer in enumerate(layers) if is_one_of(layer, AIDS + RECORDERS)]
    if not marks or is_one_of(layers[marks[0]], RECORDERS):
        return []
    aid = type(layers[marks[0]]).__name__
    return [
        f"scores leave out `{type(layer).__name__}`, since it is outside `{aid}`; if its rewards "
        "are the task's, put it inside"
        for layer in layers[marks[0] :]
        if (_changes_rewards(layer) or _overrides(layer, "step")) and not is_one_of(layer, AIDS)
    ]
