"""Runs a recorded PyTorch feature extractor as array code."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold._native import Key
from keyfold._network import Network
from keyfold.array import Array
from keyfold.sb3._model import refuse

Sides = Sequence[int]


def _convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sides,
    padding: Sides,
    dilation: Sides,
    is_transposed: bool,
    _output_padding: Sides,
    groups: int,
) -> Array:
    if is_transposed or groups != 1 or max(dilation) > 1 or x.ndim > 4:
        refuse("a convolution that is transposed, grouped, dilated or in three dimensions")
    if x.ndim == 3:
        rows = x[:, :, None], weight[:, :, None], bias
        return _convolution(*rows, [1, *stride], [0, *padding], [1], False, [], 1)[:, :, 0]
    pads = [(side, side) for side in _both(padding)]
    y: Array = jax.lax.conv_general_dilated(x, weight, _both(stride), pads)
    return y if bias is None else y + bias[:, None, None]


def _both(sides: Sides) -> tuple[int, int]:
    return sides[0], sides[-1]


def _windows(x: Array, size: Sides, stride: Sides, padding: Sides, fill: float) -> Iterator[Array]:
    """For each place in a pooling window, that place's value in every window."""
    pads = [(0, 0)] * (x.ndim - 2) + [(side, side) for side in _both(padding)]
    x = jnp.pad(x, pads, constant_values=fill) if any(padding) else x
    axes = zip(x.shape[-2:], _both(size), _both(stride or size), strict=True)
    places = (
        [slice(at, at + length - side + 1, step) for at in range(side)]
        for length, side, step in axes
    )
    return (x[..., rows, columns] for rows, columns in itertools.product(*places))


def _max_pool(
    x: Array,
    size: Sides,
    stride: Sides = (),
    padding: Sides = (0,),
    dilation: Sides = (1,),
    rounds_up: bool = False,
) -> Array:
    if rounds_up or max(dilation) > 1:
        refuse("pooling with `ceil_mode` or `dilation`")
    return functools.reduce(jnp.maximum, _windows(x, size, stride, padding, -math.inf))


def _average_pool(
    x: Array, size: Sides, stride: Sides = (), padding: Sides = (0,), *others: Any
) -> Array:
    if others != (False, True, None)[: len(others)]:
        refuse("average pooling with `ceil_mode`, `count_include_pad` or `divisor_override`")
    total: Array = functools.reduce(jnp.add, _windows(x, size, stride, padding, 0.0))
    return total / math.prod(_both(size))


def _adaptive_average_pool(x: Array, output: Sides) -> Array:
    for axis, count in zip((-2, -1), output, strict=True):
        length = x.shape[axis]
        ends = [(at * length // count, -(-(at + 1) * length // count)) for at in range(count)]
        x = jnp.stack([_slice(x, axis, *pair).mean(axis) for pair in ends], axis)
    return x


def _layer_norm(
    x: Array, shape: Sides, gain: Array | None, bias: Array | None, epsilon: float
) -> Array:
    axes = tuple(range(-len(shape), 0))
    centred = x - x.mean(axes, keepdims=True)
    y: Array = centred / jnp.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)
    y = y if gain is None else y * gain
    return y if bias is None else y + bias


def _slice(
    x: Array, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    within = slice(*slice(start, end, step).indices(x.shape[axis]))
    return x[(slice(None),) * (axis % x.ndim) + (within,)]


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, axes: Sides | None = None, keepdim: bool = False) -> Array:
        return function(x, tuple(axes) if axes else None, keepdims=keepdim)

    return reduce


def _expand(x: Array, shape: Sides) -> Array:
    return jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, tuple(max(n, 1) for n in shape)))


#: PyTorch's core operations, with their arguments in its order.
OPERATIONS: dict[str, Callable[..., Array]] = {
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "_softmax": lambda x, axis, _: jax.nn.softmax(x, axis),
    "abs": jnp.abs,
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "addmm": lambda bias, x, weight: x @ weight + bias,
    "amax": _reduction(jnp.max),
    "avg_pool2d": _average_pool,
    "bmm": jnp.matmul,
    "cat": lambda parts, axis=0: jnp.concatenate(parts, axis),
    "clamp": lambda x, low=None, high=None: jnp.clip(x, low, high),
    "convolution": _convolution,
    "cos": jnp.cos,
    "div": jnp.divide,
    "elu": lambda x, alpha=1, scale=1, input_scale=1: (
        scale * jnp.where(x > 0, x, jax.nn.elu(input_scale * x, alpha))
    ),
    "exp": jnp.exp,
    "expand": _expand,
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate=approximate == "tanh"),
    "hardtanh": lambda x, low=-1, high=1: jnp.clip(x, low, high),
    "leaky_relu": lambda x, slope=0.01: jax.nn.leaky_relu(x, slope),
    "log": jnp.log,
    "log1p": jnp.log1p,
    "max_pool2d_with_indices": _max_pool,
    "mean": _reduction(jnp.mean),
    "mm": jnp.matmul,
    "mul": jnp.multiply,
    "native_layer_norm": _layer_norm,
    "neg": jnp.negative,
    "permute": jnp.transpose,
    "pow": jnp.power,
    "relu": jax.nn.relu,
    "reshape": jnp.reshape,
    "select": lambda x, axis, index: x[(slice(None),) * (axis % x.ndim) + (index,)],
    "sigmoid": jax.nn.sigmoid,
    "sin": jnp.sin,
    "slice": _slice,
    "sqrt": jnp.sqrt,
    "sub": lambda x, y, alpha=1: x - (y if alpha == 1 else alpha * y),
    "sum": _reduction(jnp.sum),
    "tanh": jnp.tanh,
}


class Extractor(Network):
    """A PyTorch feature extractor and the dense layers after it, as `config_from_sb3` records them.

    A config names it as `python:keyfold.sb3:Extractor`. It needs no PyTorch to train or to act.

    Args:
        steps: The recorded inputs, parameters, constants and operations, in order.
    """

    def __init__(self, steps: list[dict[str, Any]]) -> None:
        self.steps = steps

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
                    part = (observation[name] if name else observation).reshape(sides)
                    results.append(part.transpose(axes).reshape(form["shape"]) * form["factor"])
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
