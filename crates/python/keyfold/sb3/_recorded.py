"""Runs a recorded PyTorch network as array code."""

import math
from typing import Any, Self

import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold._native import ConfigError, Key
from keyfold._network import Network
from keyfold.array import Array
from keyfold.sb3._operations import OPERATIONS

Steps = list[dict[str, Any]]


class RecordedNetwork(Network):
    """A PyTorch feature extractor and the dense layers after it, as `config_from_sb3` records them.

    A config names it as `python:keyfold.sb3:RecordedNetwork`. It needs no PyTorch to train or to
    act.

    Args:
        steps: The recorded inputs, parameters, constants and operations, in order.
        critic_steps: The same for the critics, if their layers differ from the actor's.
    """

    def __init__(self, steps: Steps, critic_steps: Steps | None = None, **others: Any) -> None:
        if others:
            raise ConfigError(
                f"the layers are recorded from a PyTorch model, so `network.{next(iter(others))}` "
                "cannot change them; make an SB3 model with the `policy_kwargs` that you want, and "
                "call `config_from_sb3` on it"
            )
        self.steps = steps
        self.critic_steps = critic_steps

    def for_critic(self) -> Self:
        """Returns the network that `critic_steps` describes, or `self` if that is `None`."""
        return self if self.critic_steps is None else type(self)(self.critic_steps)

    def init(self, key: Key, observation: Any) -> list[Array]:
        """Draws new weights as PyTorch's `Linear` does. Biases start at 0, and gains at 1."""

        def first(key: Key, shape: list[int], is_gain: bool) -> Array:
            if len(shape) < 2:
                return jnp.full(shape, float(is_gain))
            bound = math.prod(shape[1:]) ** -0.5
            return jax.random.uniform(key, shape, minval=-bound, maxval=bound)

        parameters = [step["parameter"] for step in self.steps if "parameter" in step]
        return [first(key.fresh(), **parameter) for parameter in parameters]

    def apply(self, params: list[Array], observation: Any) -> Array:
        """The features of one observation."""
        results: list[Array] = []
        remaining = iter(params)

        def value_of(given: Any) -> Any:
            if isinstance(given, list):
                return [value_of(item) for item in given]
            return results[given["step"]] if isinstance(given, dict) else given

        for step in self.steps:
            match step:
                case {"input": {"part": name, "sides": sides, "axes": axes} as form}:
                    part = (observation[name] if name else observation).reshape(-1)
                    if "offset" in form:
                        part = part + jax.lax.stop_gradient(value_of(form["offset"]))
                    part = part.reshape(sides).transpose(axes)
                    results.append(part.reshape(form["shape"]) * form["factor"])
                case {"parameter": _}:
                    results.append(next(remaining))
                case {"constant": values}:
                    results.append(jnp.array(values, jnp.float32))
                case {"call": [name, *arguments]} if name in OPERATIONS:
                    keywords = {key: value_of(it) for key, it in step.get("keywords", {}).items()}
                    results.append(OPERATIONS[name](*value_of(arguments), **keywords))
                case _:
                    raise ValueError(f"`network.steps` has {step}, which is no recorded step")
        return results[-1]
