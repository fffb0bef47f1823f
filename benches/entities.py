"""Attention against flat networks, on a varying number of entities: `python benches/entities.py`.

It needs the Python package. Each row is PPO with its defaults, except for the network.
"""

import tempfile
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import keyfold

SLOTS = 12
STEPS = 100_000
SEEDS = range(1000, 1005)
NETWORKS = {
    "flat, [64, 64]": {},
    "flat, [256, 256]": {"hidden": [256, 256]},
    "attention": {"parts": {"cars": [{"attention": {"width": 32, "present": "cars_present"}}]}},
}


class Nearest(gymnasium.Env[Any, Any]):
    """Shows 1 to 12 cars in random slots, and pays 1 for naming the quadrant of the nearest car."""

    observation_space = spaces.Dict(
        cars=spaces.Box(-1, 1, (SLOTS, 2)), cars_present=spaces.MultiBinary(SLOTS)
    )
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        present = self.np_random.permutation(SLOTS) < self.np_random.integers(1, SLOTS + 1)
        cars = self.np_random.uniform(-1, 1, (SLOTS, 2)).astype(np.float32) * present[:, None]
        x, y = cars[np.where(present, np.square(cars).sum(1), np.inf).argmin()]
        self.quadrant = 2 * int(x > 0) + int(y > 0)
        self.seen = {"cars": cars, "cars_present": present.astype(np.int8)}
        return self.seen, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        return self.seen, float(action == self.quadrant), True, False, {}


def main() -> None:
    for name, network in NETWORKS.items():
        config = {
            "algorithm": "ppo",
            "total_steps": STEPS,
            "network": network,
            "eval": {"every": 0, "episodes": 2000},
        }
        with tempfile.TemporaryDirectory() as out:
            runs = keyfold.train(config, Nearest, seeds=SEEDS, out=out, threads=1, progress=False)
            scores = [run.eval_return for run in runs]
        each = ", ".join(f"{score:.3f}" for score in scores)
        print(f"{name}: mean {np.mean(scores):.3f} ({each})", flush=True)


if __name__ == "__main__":
    main()
