"""Runs StableHLO on JAX's default device, which is a TPU or a GPU where JAX has one.

>>> act = keyfold.stablehlo.load("policy.mlir")
>>> [actions] = act(np.zeros((1, 3), np.float32))

It needs the package's `jax` extra.
"""

import json
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

__all__ = ["load", "loads", "train"]


def load(path: str | PathLike[str]) -> Callable[..., list[Any]]:
    """Reads StableHLO text from a file, and compiles it as `loads` does."""
    return loads(Path(path).read_text())


def loads(text: str) -> Callable[..., list[Any]]:
    """Compiles the `main` function of a StableHLO module, and returns it as a Python function.

    That function takes one array for each input, and returns a list of results. The results are
    JAX's arrays, and stay on the device until they are read.
    """
    import jax
    from jax.extend.backend import get_compile_options

    [device] = jax.numpy.zeros(()).devices()
    options = get_compile_options(1, 1, [[device.id]])
    executable = device.client.compile_and_load(text, [device], options)
    [module] = executable.hlo_modules()
    wanted = _parameters(module)

    def call(*arrays: Any) -> list[Any]:
        if len(arrays) != len(wanted):
            raise TypeError(f"it takes {len(wanted)} arrays, not {len(arrays)}")
        # JAX would otherwise narrow what has 64 bits.
        with jax.enable_x64():
            placed = []
            for at, (array, (shape, dtype)) in enumerate(zip(arrays, wanted, strict=True)):
                placed.append(jax.device_put(jax.numpy.asarray(array, dtype), device))
                if placed[-1].shape != shape:
                    raise ValueError(f"input {at} has the shape {placed[-1].shape}, not {shape}")
            return list(executable.execute(placed))

    return call


def train(path: str | PathLike[str]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Runs the training loop that `keyfold export --training` wrote.

    It yields the state and the metrics after each iteration.

    >>> for state, metrics in keyfold.stablehlo.train("ppo.mlir"):
    ...     print(metrics["returns"][metrics["lengths"] > 0])
    """
    text = Path(path).read_text()
    if not text.startswith("// {"):
        raise ValueError(f"{path} is no iteration of training; export one with `--training`")
    about = json.loads(text.partition("\n")[0].removeprefix("//"))
    iterate = loads(text)
    with np.load(Path(path).with_suffix(".state.npz")) as first:
        state = {name: first[name] for name in about["state"]}
    for _ in range(about["iterations"]):
        results = iterate(*state.values())
        state = dict(zip(state, results, strict=False))
        yield state, dict(zip(about["news"], results[len(state) :], strict=True))


def _parameters(module: Any) -> list[tuple[tuple[int, ...], Any]]:
    from jaxlib.xla_client import XlaComputation

    shapes = XlaComputation(module.as_serialized_hlo_module_proto()).program_shape()
    return [(it.dimensions(), it.numpy_dtype()) for it in shapes.parameter_shapes()]
