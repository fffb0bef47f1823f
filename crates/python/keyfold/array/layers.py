"""The layers of a config's `network.layers`, for your own networks and array code.

>>> encoder = layers.init(key, image, [{"conv": {"filters": 16}}, {"dense": 64}], activation="relu")
>>> encoder(image).shape
(64,)
"""

# `help` then shows the short names of the types.
from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from keyfold._native import Key
from keyfold._values import to_yaml
from keyfold.array._core import Array, LayerList
from keyfold.array.typing import ArrayLike

__all__ = ["Layers", "init"]


@dataclass(frozen=True)
class Layers:
    """Layers with their parameters. This is a tree, so `grad` and the optimisers take it."""

    #: The arrays, by the names that they have in a policy's file.
    parameters: dict[str, Array]
    layers: LayerList = field(repr=False, metadata={"static": True})

    def __call__(self, x: ArrayLike) -> Array:
        """The features of `x`, as a vector. Any leading axes of `x` stay in front of that."""
        return self.layers.apply(self.parameters, x, None)[0]

    def step(self, x: ArrayLike, state: ArrayLike) -> tuple[Array, Array]:
        """The features of `x` and the next state, if there is a `gru` or an `lstm`.

        The state is a vector that starts as zeros. It has one element for each unit of a `gru`,
        and two for each unit of an `lstm`.
        """
        features, next_state = self.layers.apply(self.parameters, x, state)
        assert next_state is not None
        return features, next_state


def init(
    key: Key,
    example: ArrayLike,
    layers: Sequence[Mapping[str, Any]],
    *,
    activation: str = "tanh",
    layer_norm: bool = False,
    init: Literal["orthogonal", "uniform"] = "orthogonal",
) -> Layers:
    """New layers for inputs with the shape of `example`.

    The result is a tree of parameters. Call it to get features, or call its `step` with a state.

    Args:
        example: One input, with no batch axis. Only its shape counts.
        layers: A list of `dense`, `residual`, `conv`, `conv1d`, `attention`, `gru` and `lstm`, as
            in a config. The input is flattened before the first dense or recurrent layer.
        activation: The function after each convolution and dense layer, the last one included.
        layer_norm: Whether layer normalisation comes before each activation.
        init: How the first parameters are drawn.
    """
    if isinstance(example, Mapping):
        raise TypeError("`example` is a dictionary; make layers for each of its parts")
    config = {"layers": layers, "activation": activation, "layer_norm": layer_norm, "init": init}
    made, parameters = LayerList.init(key, np.shape(example), to_yaml(config))
    return Layers(parameters, made)
