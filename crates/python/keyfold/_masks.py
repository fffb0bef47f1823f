"""Action masks: where an environment gives them, and the forms that they come in."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MASK = "action_mask"
#: MaskablePPO's name for the method, which people also use for the key.
MASKS = "action_masks"
#: A function from an observation and its info to the mask.
MaskSource = Callable[[Any, Any], Any]


def mask_in(observation: Any) -> Any:
    return observation.get(MASK) if isinstance(observation, Mapping) else None


def other_mask_source(layers: list[Any], observation: Any, info: Any) -> MaskSource | None:
    """Finds a mask under a name that is close to the usual ones, from the first reset's results."""
    if MASK in info or mask_in(observation) is not None:
        return None
    if MASKS in info:
        return lambda _, info: info.get(MASKS)
    if isinstance(observation, Mapping) and MASKS in observation:
        return lambda observation, _: observation[MASKS]
    for layer in reversed(layers):
        if inspect.getattr_static(layer, MASKS, None) is not None:
            return lambda *_: getattr(layer, MASKS)  # noqa: B023
        method = inspect.getattr_static(layer, MASK, None)
        if inspect.isfunction(method) and method.__code__.co_argcount == 1:
            return lambda *_: getattr(layer, MASK)()  # noqa: B023
    return None


def allowed(mask: Any) -> NDArray[np.bool_]:
    """A mask of bools, or of ones and zeros, as bools."""
    given = np.asarray(mask)
    if given.dtype == np.bool_:
        return given
    flags = np.asarray(given == 1)
    if given.dtype.kind not in "uif" or np.count_nonzero(given) != np.count_nonzero(flags):
        raise ValueError(
            f"the action mask is {mask!r}, but must have a flag for each choice: 1 or True if it "
            "is allowed, and 0 or False if not. Indices and masks to add to logits are not read"
        )
    return flags


def switch_flags(mask: NDArray[Any]) -> NDArray[np.bool_]:
    """`[..., 2]`: whether each switch of a `MultiBinary` may be off, and whether it may be on."""
    if mask.dtype == np.bool_:
        return np.stack([np.ones_like(mask), mask], -1)
    # As `MultiBinary.sample` has it, 0 and 1 fix a switch, and 2 leaves it free.
    if mask.dtype != np.int8 or mask.min() < 0 or mask.max() > 2:
        raise ValueError(
            f"the action mask is {mask!r}, which is ambiguous for a MultiBinary space. Give bools, "
            "where False keeps a switch off and True leaves it free; or int8 as `sample` takes it, "
            "where 0 and 1 fix a switch and 2 leaves it free"
        )
    return np.stack([mask != 1, mask != 0], -1)
