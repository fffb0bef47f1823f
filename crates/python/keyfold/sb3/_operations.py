"""PyTorch's core operations as array code."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keyfold.array as jax
import keyfold.array.numpy as jnp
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


def _batch_norm(
    x: Array,
    gain: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    _momentum: float,
    epsilon: float,
) -> Array:
    # Broadcasting needs the channels last.
    y: Array = (x.swapaxes(1, -1) - mean) / jnp.sqrt(variance + epsilon)
    y = y if gain is None else y * gain
    return (y if bias is None else y + bias).swapaxes(1, -1)


def _variance(
    x: Array, axes: Sides | None = None, correction: float = 1, keepdim: bool = False
) -> Array:
    return jnp.var(x, tuple(axes) if axes else None, ddof=int(correction), keepdims=keepdim)


def _index(x: Array, indices: Sequence[Array | None]) -> Array:
    return x[tuple(slice(None) if it is None else it.astype(jnp.int32) for it in indices)]


def _slice(
    x: Array, axis: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    within = slice(*slice(start, end, step).indices(x.shape[axis]))
    return x[(slice(None),) * (axis % x.ndim) + (within,)]


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, axes: Sides | int | None = None, keepdim: bool = False) -> Array:
        own = axes if isinstance(axes, int) else tuple(axes or ()) or None
        return function(x, own, keepdims=keepdim)

    return reduce


def _expand(x: Array, shape: Sides) -> Array:
    return jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, tuple(max(n, 1) for n in shape)))


#: PyTorch's core operations, with their arguments in its order.
OPERATIONS: dict[str, Callable[..., Array]] = {
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_safe_softmax": jax.nn.softmax,
    "_softmax": lambda x, axis, _: jax.nn.softmax(x, axis),
    "abs": jnp.abs,
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "addmm": lambda bias, x, weight: x @ weight + bias,
    "amax": _reduction(jnp.max),
    "amin": _reduction(jnp.min),
    "argmax": _reduction(jnp.argmax),
    "argmin": _reduction(jnp.argmin),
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
    "embedding": lambda table, codes: _index(table, [codes]),
    "eq": jnp.equal,
    "exp": jnp.exp,
    "expand": _expand,
    "full": lambda shape, value: jnp.full(shape, value, jnp.float32),
    "ge": jnp.greater_equal,
    "gelu": lambda x, approximate="none": jax.nn.gelu(x, approximate=approximate == "tanh"),
    "gt": jnp.greater,
    "hardtanh": lambda x, low=-1, high=1: jnp.clip(x, low, high),
    "index": _index,
    "le": jnp.less_equal,
    "leaky_relu": lambda x, slope=0.01: jax.nn.leaky_relu(x, slope),
    "log": jnp.log,
    "log1p": jnp.log1p,
    "lt": jnp.less,
    "max": _reduction(jnp.max),
    "max_pool2d_with_indices": _max_pool,
    "maximum": jnp.maximum,
    "mean": _reduction(jnp.mean),
    "min": _reduction(jnp.min),
    "minimum": jnp.minimum,
    "mm": jnp.matmul,
    "mul": jnp.multiply,
    "native_layer_norm": _layer_norm,
    "ne": jnp.not_equal,
    "neg": jnp.negative,
    "permute": jnp.transpose,
    "pow": jnp.power,
    "reciprocal": lambda x: 1 / x,
    "relu": jax.nn.relu,
    "reshape": jnp.reshape,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "scalar_tensor": lambda value: jnp.array(value, jnp.float32),
    "select": lambda x, axis, index: x[(slice(None),) * (axis % x.ndim) + (index,)],
    "sigmoid": jax.nn.sigmoid,
    "sin": jnp.sin,
    "slice": _slice,
    "sqrt": jnp.sqrt,
    "sub": lambda x, y, alpha=1: x - (y if alpha == 1 else alpha * y),
    "sum": _reduction(jnp.sum),
    "tanh": jnp.tanh,
    "to": lambda x, dtype: x.astype(dtype),
    "var": _variance,
    "where": jnp.where,
}
