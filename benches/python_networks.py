"""Times a network and an environment that are written in Python against the built-in ones.

    python benches/python_networks.py

It needs a release build of the Python package. The process is pinned to one core. The contenders
take turns on whole calls of `keyfold.train`, and each figure is a median.
"""

import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keyfold
import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold.array import Array

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/array_env.py"
ROUNDS = 5

FIRST_UPDATE = f"""
import os, runpy, keyfold
CartPole = runpy.run_path({str(EXAMPLE)!r})["CartPole"]
keyfold.train("ppo_cartpole", CartPole, callback=lambda progress: os._exit(0), progress=False)
"""


class Mlp(keyfold.Network):
    """What `network.hidden` makes with two widths, in plain array code."""

    def __init__(self, width: int) -> None:
        self.width = width

    def init(self, key: keyfold.Key, observation: Array) -> list[tuple[Array, Array]]:
        draw = jax.nn.initializers.orthogonal(2**0.5)
        inputs = (observation.size, self.width)
        return [
            (draw(key, (size, self.width)), jnp.zeros(self.width))
            for key, size in zip(jax.random.split(key), inputs, strict=True)
        ]

    def apply(self, params: list[tuple[Array, Array]], observation: Array) -> Array:
        for weight, bias in params:
            observation = jnp.tanh(observation @ weight + bias)
        return observation


def seconds(overrides: dict[str, Any], **own: Any) -> float:
    config = ROOT / "configs/bench/ppo-cartpole.yaml"
    start = time.perf_counter()
    keyfold.train(config, overrides=overrides | {"eval.episodes": 0}, progress=False, **own)
    return time.perf_counter() - start


def compare(name: str, overrides: dict[str, Any], built_in: dict[str, Any], **own: Any) -> None:
    pairs = [(seconds(overrides | built_in), seconds(overrides, **own)) for _ in range(ROUNDS)]
    ours, pythons = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(python / built for built, python in pairs)
    print(f"{name:36} built in {ours:.2f} s  in Python {pythons:.2f} s  ratio {ratio:.2f}")


def first_update() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_UPDATE], check=True)
    return time.perf_counter() - start


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for width, steps in [(64, 250_000), (200, 40_000)]:
        hidden = {"network.hidden": [width, width]}
        compare(f"An MLP, {width} wide", {"total_steps": steps}, hidden, network=Mlp(width))
    cartpole = runpy.run_path(str(EXAMPLE))["CartPole"]
    for envs in (4, 96):
        overrides = {"total_steps": 250_000, "num_envs": envs}
        compare(f"CartPole, {envs} at once", overrides, {"env": "array:CartPole-v1"}, env=cartpole)
    waits = [first_update() for _ in range(ROUNDS)]
    print(f"From starting Python to the first update: {statistics.median(waits):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
