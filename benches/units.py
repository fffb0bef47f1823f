"""Whether the defaults learn as well in other units: `python benches/units.py [ALGORITHM...]`.

Each row trains with nothing set but the environment, the algorithm and the steps. Scores are in the
task's original units. It needs the Python package, and for `minigrid` that package too.
"""

import sys
import tempfile
from typing import Any

import gymnasium
import numpy as np

import keyfold

#: For each algorithm, its environment and its steps.
TASKS = {
    "ppo": ("CartPole-v1", 100_000),
    "dqn": ("CartPole-v1", 100_000),
    "sac": ("Pendulum-v1", 15_000),
    "td3": ("Pendulum-v1", 15_000),
}
#: The scale and the shift of the observations, and the scale of the rewards.
UNITS = [(1.0, 0.0, 1.0), (0.01, 5.0, 1000.0), (1000.0, -3000.0, 0.0001)]
SEEDS = range(1000, 1005)


class InOtherUnits(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, id: str, scale: float, shift: float, reward_scale: float) -> None:
        super().__init__(gymnasium.make(f"keyfold/{id}"))
        self.scale, self.shift, self.reward_scale = scale, shift, reward_scale
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.observation_space.shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        observation, info = self.env.reset(seed=seed)
        return observation * self.scale + self.shift, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        scaled = float(reward) * self.reward_scale
        return observation * self.scale + self.shift, scaled, terminated, truncated, info


def scores(config: dict[str, Any], env: Any) -> list[float]:
    with tempfile.TemporaryDirectory() as out:
        runs = keyfold.train(config, env, seeds=SEEDS, out=out, progress=False)
        return [run.eval_return for run in runs]


def show(name: str, returns: list[float]) -> None:
    each = ", ".join(f"{score:.4g}" for score in returns)
    print(f"{name}: mean {np.mean(returns):.4g} ({each})", flush=True)


def main() -> None:
    for name in sys.argv[1:] or [*TASKS, "minigrid"]:
        if name == "minigrid":
            wrappers = ["minigrid.wrappers:ImgObsWrapper"]
            config = {"algorithm": "ppo", "total_steps": 150_000, "wrappers": wrappers}
            show("ppo on DoorKey-5x5", scores(config, "minigrid:MiniGrid-DoorKey-5x5-v0"))
            continue
        id, steps = TASKS[name]
        config = {"algorithm": name, "total_steps": steps}
        show(f"{name}, not normalised", scores(config | {"normalize": {}}, f"keyfold/{id}"))
        for units in UNITS:
            found = scores(config, lambda id=id, units=units: InOtherUnits(id, *units))
            show(f"{name} in units {units}", [score / units[2] for score in found])


if __name__ == "__main__":
    main()
