"""Keyfold's optimisers, in the form of optax's.

>>> optimizer = optim.chain(optim.clip_by_global_norm(0.5), optim.adam(3e-4))
>>> state = optimizer.init(params)
>>> updates, state = optimizer.update(grads, state, params)
>>> params = optim.apply_updates(params, updates)
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from keyfold.array import _core, tree
from keyfold.array import numpy as jnp
from keyfold.array._core import Array, global_norm
from keyfold.array.typing import ArrayLike

__all__ = [
    "GradientTransformation",
    "OptimizerState",
    "Schedule",
    "adam",
    "adamw",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "global_norm",
    "incremental_update",
    "linear_schedule",
    "rmsprop",
    "sgd",
]

_Tree = TypeVar("_Tree")

#: A function from the number of updates so far to a learning rate.
Schedule = Callable[[Array], ArrayLike]


class _Update(Protocol):
    def __call__(self, updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]: ...


class GradientTransformation(NamedTuple):
    """An optimiser, or one stage of an optimiser."""

    #: `init(params)` gives the first state, which is a tree of arrays.
    init: Callable[[Any], Any]
    #: `update(gradients, state, params)` gives what to add to the parameters, and the next state.
    update: _Update


class OptimizerState(NamedTuple):
    """The state of `adam`, `adamw`, `rmsprop` or `sgd`."""

    #: The number of updates so far.
    count: Array  # type: ignore[assignment]
    #: The rule's running means.
    means: list[Array]


def _optimizer(
    learning_rate: ArrayLike | Schedule, config: dict[str, Any]
) -> GradientTransformation:
    rule = _core.Rule(json.dumps(config, default=float))

    def init(params: Any) -> OptimizerState:
        return OptimizerState(*rule.init(params))

    def update(updates: Any, state: OptimizerState, params: Any = None) -> tuple[Any, Any]:
        rate = learning_rate(state.count) if callable(learning_rate) else learning_rate
        updates, means = rule.update(updates, state.means, rate, params)
        return updates, OptimizerState(state.count + 1, means)

    return GradientTransformation(init, update)


def adam(
    learning_rate: ArrayLike | Schedule, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
) -> GradientTransformation:
    """Adam (Kingma and Ba 2015, arXiv:1412.6980)."""
    return adamw(learning_rate, b1, b2, eps, weight_decay=0.0)


def adamw(
    learning_rate: ArrayLike | Schedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    *,
    weight_decay: float = 1e-4,
) -> GradientTransformation:
    """Adam, where each step also takes `learning_rate * weight_decay` of each parameter away."""
    constants = {"beta1": b1, "beta2": b2, "epsilon": eps, "weight_decay": weight_decay}
    return _optimizer(learning_rate, {"adam": constants})


def rmsprop(
    learning_rate: ArrayLike | Schedule,
    decay: float = 0.9,
    eps: float = 1e-8,
    *,
    eps_in_sqrt: bool = True,
    centered: bool = False,
) -> GradientTransformation:
    """RMSprop (Tieleman and Hinton 2012). PyTorch's rule is `eps_in_sqrt=False`."""
    constants = {
        "decay": decay,
        "epsilon": eps,
        "epsilon_in_root": eps_in_sqrt,
        "centered": centered,
    }
    return _optimizer(learning_rate, {"rmsprop": constants})


def sgd(
    learning_rate: ArrayLike | Schedule, momentum: float | None = None, nesterov: bool = False
) -> GradientTransformation:
    """Stochastic gradient descent."""
    if nesterov and not momentum:
        raise ValueError("`nesterov` has no effect without `momentum`; give that too")
    return _optimizer(learning_rate, {"sgd": {"momentum": momentum or 0.0, "nesterov": nesterov}})


def clip_by_global_norm(max_norm: float) -> GradientTransformation:
    """A stage that scales the gradients down together, to a `global_norm` of at most `max_norm`."""
    if not max_norm > 0:
        raise ValueError(f"`max_norm` is {max_norm}, but must be above 0")

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        return _core.clip_by_global_norm(updates, max_norm), state

    return GradientTransformation(lambda params: (), update)


def chain(*stages: GradientTransformation) -> GradientTransformation:
    """The optimiser in which each stage takes the updates of the stage before it."""

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        states = []
        for stage, own in zip(stages, state, strict=True):
            updates, own = stage.update(updates, own, params)
            states.append(own)
        return updates, tuple(states)

    return GradientTransformation(lambda params: tuple(it.init(params) for it in stages), update)


def apply_updates(params: _Tree, updates: Any) -> _Tree:
    """The parameters with the updates added. Each parameter keeps its type."""

    def add(param: ArrayLike, update: ArrayLike) -> Array:
        return jnp.add(param, update).astype(jnp.result_type(param))

    return tree.map(add, params, updates)


def incremental_update(new_tensors: _Tree, old_tensors: _Tree, step_size: float) -> _Tree:
    """`old_tensors`, moved the share `step_size` of the way to `new_tensors`, as for a target."""
    return _core.polyak(old_tensors, new_tensors, step_size)


def linear_schedule(
    init_value: float, end_value: float, transition_steps: int, transition_begin: int = 0
) -> Callable[[ArrayLike], Array]:
    """A schedule that moves from `init_value` to `end_value`, starting at `transition_begin`."""
    if transition_steps <= 0:
        raise ValueError(f"`transition_steps` is {transition_steps}, but must be at least 1")
    steps = [transition_begin, transition_begin + transition_steps]
    return lambda count: jnp.interp(count, steps, [init_value, end_value])
