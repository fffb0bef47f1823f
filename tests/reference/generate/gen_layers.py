"""Layers of JAX and Flax, and networks of PyTorch, with their gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen

import torch_networks
from cases import Suite, close

TOLERANCE = close(1e-4, 5e-5)
Tree = dict[str, Any]


def on_images(x: Any, function: Callable[[Any], Any]) -> Any:
    """`function` takes exactly one leading axis."""
    result = function(x.reshape(-1, *x.shape[-3:]))
    return result.reshape(*x.shape[:-3], *result.shape[1:])


def conv2d(inputs: Tree, stride: list[int], padding: Any) -> Any:
    convolve = partial(jax.lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return on_images(inputs["x"], lambda x: convolve(x, inputs["filters"], stride, padding))


def max_pool(inputs: Tree, size: list[int], stride: list[int], padding: Any) -> Any:
    return on_images(inputs["x"], lambda x: linen.max_pool(x, tuple(size), tuple(stride), padding))


def avg_pool(inputs: Tree, size: list[int], stride: list[int], padding: Any) -> Any:
    return on_images(inputs["x"], lambda x: linen.avg_pool(x, tuple(size), tuple(stride), padding))


def layer_norm(inputs: Tree) -> Any:
    layer = linen.LayerNorm(epsilon=1e-5, use_fast_variance=False)
    return layer.apply({"params": {name: inputs[name] for name in ("scale", "bias")}}, inputs["x"])


def gru(inputs: Tree, starts: Any) -> Any:
    cell = linen.GRUCell(inputs["state"].shape[-1])
    params = {name: value for name, value in inputs.items() if isinstance(value, dict)}

    def step(state: Any, given: tuple[Any, Any]) -> Any:
        x, start = given
        return cell.apply({"params": params}, jnp.where(start[..., None], 0, state), x)

    if starts.ndim < inputs["state"].ndim:
        return step(inputs["state"], (inputs["x"], starts))[1]
    return jax.lax.scan(step, inputs["state"], (inputs["x"], starts))[1]


def add(s: Suite, layer: Callable[..., Any], inputs: Tree, **settings: Any) -> None:
    """A case with the layer's output, and the gradients of its sum with random weights."""
    output, pull_back = jax.vjp(partial(layer, **settings), inputs)
    weights = s.floats(*output.shape, digits=1)
    expect = {"output": output, "grads": pull_back(weights)[0]}
    kwargs = {"inputs": inputs, "weights": weights, **settings}
    s.add(layer.__name__, [], kwargs, expect=expect, tol=TOLERANCE)


def windows(s: Suite, style: int) -> tuple[list[int], list[int], Tree]:
    """An image's shape, a window's, and how that slides."""
    size = [s.size(1, 3), s.size(1, 4)]
    image = [*s.pick([], [2], [3], [2, 2]), *(side + s.size(0, 4) for side in size), s.size(1, 4)]
    amounts = tuple((s.size(0, side - 1), s.size(0, side - 1)) for side in size)
    stride = [s.size(1, 3), s.size(1, 3)]
    return image, size, {"stride": stride, "padding": ["VALID", "SAME", amounts][style % 3]}


def gru_inputs(s: Suite, steps: list[int], batch: list[int]) -> Tree:
    width, units = s.size(1, 6), s.pick(1, 5, 8, 17)
    inputs: Tree = {"x": s.floats(*steps, *batch, width), "state": s.floats(*batch, units)}
    for gate in "rzn":
        inputs[f"i{gate}"] = {"kernel": s.floats(width, units, scale=0.5), "bias": s.floats(units)}
        inputs[f"h{gate}"] = {"kernel": s.floats(units, units, scale=0.3)}
    inputs["hn"]["bias"] = s.floats(units)
    return inputs


def main() -> None:
    s = Suite("rl", __doc__)
    s.file = "layers"
    for case in range(12):
        image, size, sliding = windows(s, case)
        filters = s.floats(*size, image[-1], s.pick(1, 3, 5, 16), scale=0.5)
        add(s, conv2d, {"x": s.floats(*image), "filters": filters}, **sliding)
    for case in range(6):
        for pool in (max_pool, avg_pool):
            image, size, sliding = windows(s, case)
            # Whole numbers tie, which shows who gets a maximum's gradient.
            add(s, pool, {"x": s.floats(*image, digits=3 * (case % 2))}, size=size, **sliding)
    for width in (1, 3, 8, 16, 21, 70):
        x = s.floats(*s.pick([], [9], [3, 5], [17]), width, scale=2.0) + np.float32(s.real(-5, 5))
        add(s, layer_norm, {"x": x, "scale": s.floats(width), "bias": s.floats(width)})
    for steps, batch in ([], []), ([], [3]), ([1], [2]), ([6], []), ([7], [3]), ([4], [17]):
        starts = np.asarray(s.rng.random([*steps, *batch]) < 0.25)
        add(s, gru, gru_inputs(s, steps, batch), starts=starts)
    s.file = "networks"
    torch_networks.add_all(s, TOLERANCE)
    s.write()


if __name__ == "__main__":
    main()
