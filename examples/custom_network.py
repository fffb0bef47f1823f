"""A network with two inputs: `python examples/custom_network.py`.

The agent sees a window of prices, and a flag that says whether to bet on the trend or against it.
A convolution reads the prices, and the flag scales what the convolution has found.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import keyfold
import keyfold.array as jax
from keyfold.array import Array, layers

WINDOW = 16


class Trend(gymnasium.Env[dict[str, Any], Any]):
    """Pays 1 for guessing the drift of a random walk, or its opposite if `contrary` is set."""

    observation_space = spaces.Dict(
        {"prices": spaces.Box(-np.inf, np.inf, (WINDOW, 1)), "contrary": spaces.Discrete(2)}
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rises, contrary = self.np_random.integers(2, size=2)
        changes = self.np_random.normal(rises - 0.5, 0.5, (WINDOW, 1))
        self.answer = int(rises != contrary)
        self.seen = {"prices": changes.cumsum(axis=0, dtype=np.float32), "contrary": contrary}
        return self.seen, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.seen, float(action == self.answer), True, False, {}


class Gated(keyfold.Network):
    def __init__(self, width: int = 32) -> None:
        self.width = width

    def init(self, key: keyfold.Key, observation: dict[str, Array]) -> dict[str, Any]:
        reader_key, gate_key = jax.random.split(key)
        reader: list[dict[str, Any]] = [
            {"conv1d": {"filters": 8, "kernel": 5}},
            {"dense": self.width},
        ]
        return {
            "reader": layers.init(reader_key, observation["prices"], reader),
            "gate": jax.random.normal(gate_key, (2, self.width)),
        }

    def apply(self, params: dict[str, Any], observation: dict[str, Array]) -> Array:
        found: Array = params["reader"](observation["prices"])
        # An integer arrives as a one-hot vector, so this product picks a row of the gate.
        return found * (observation["contrary"] @ params["gate"])


if __name__ == "__main__":
    config = {"algorithm": "ppo", "total_steps": 20_000, "ppo": {"learning_rate": 1e-3}}
    run = keyfold.train(config, Trend, network=Gated())

    # The policy's file holds the network's graph, so it opens without the class.
    policy = keyfold.Policy(run.path / "policy.safetensors")
    rising = np.arange(WINDOW, dtype=np.float32).reshape(WINDOW, 1) / 2
    print([int(policy.act({"prices": rising, "contrary": flag})) for flag in (0, 1)])
