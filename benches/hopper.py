#!/usr/bin/env python3
"""Time runs on Gymnasium's Hopper, and kill some to see that they resume exactly.

It needs the Python package, `mujoco`, and two idle cores.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

import keyfold
from keyfold._batches import EnvList

HOPPER: dict[str, Any] = {
    "env": "gymnasium:Hopper-v5",
    "num_envs": 1,
    "normalize": {},
    "eval": {"episodes": 2},
}
ROLLOUT = 2048
SB3 = {"learning_rate": 3e-4, "rollout_steps": ROLLOUT, "epochs": 10, "minibatch_size": 64}
PPO = HOPPER | {"algorithm": "ppo", "total_steps": 102_400, "ppo": SB3 | {"entropy_coef": 0}}
WRAPPERS = [{"ClipReward": {"min_reward": -5, "max_reward": 0}}, "NormalizeReward"]
KILLED: dict[str, Any] = {
    "PPO on Hopper": PPO | {"total_steps": 51_200},
    "SAC on Hopper": HOPPER | {"algorithm": "sac", "total_steps": 20_000},
    "PPO on a wrapped Pendulum": PPO | {"env": "gymnasium:Pendulum-v1", "wrappers": WRAPPERS},
}
COMMAND = [sys.executable, "-m", "keyfold"]


def steps(rounds: int) -> None:
    """After each rollout, bare loops take the same steps, so all meet the same machine."""
    bare, script, clock = gymnasium.make("Hopper-v5"), list[Any](), list[float]()
    usual, now = (EnvList.step, EnvList.reset), time.perf_counter
    layers = [np.ones(shape, np.float32) for shape in [(11, 64), (64, 64), (64, 3)]]
    ratios: dict[str, list[float]] = {"alone": [], "between a NumPy network's actions": []}

    def timed(step: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
        clock.append(now())
        # This goes on once the results have been read.
        yield from step(*arguments)
        clock.append(now())

    def step(batch: EnvList, actions: Any) -> Any:
        script.append(actions)
        return timed(usual[0], batch, actions)

    def reset(batch: EnvList, env: int, seed: int) -> Any:
        script.append(seed)
        return [*timed(lambda: iter([usual[1](batch, env, seed)]))][0]

    def seconds() -> float:
        total = sum(clock[1::2]) - sum(clock[::2])
        clock.clear()
        return total

    def compare(_: keyfold.Progress) -> None:
        ours = seconds()
        for network, own in zip([[], layers], ratios.values(), strict=True):
            for entry in script:
                if isinstance(entry, int):
                    list(timed(lambda seed: iter([bare.reset(seed=seed)]), entry))
                else:
                    reduce(lambda x, weights: np.tanh(x @ weights), network, layers[0][:, 0])
                    list(timed(map, bare.step, [entry[0]]))
            own.append(ours / seconds())
        script.clear()

    with mock.patch.multiple(EnvList, step=step, reset=reset):
        overrides = {"total_steps": 15 * rounds * ROLLOUT, "eval.episodes": 0}
        keyfold.train(PPO, overrides=overrides, callback=compare, progress=False)
    for name, own in ratios.items():
        print(f"Time in steps and resets, over a bare loop's {name}: {statistics.median(own):.3f}")


def seeds(rounds: int) -> None:
    Path("ppo.yaml").write_text(json.dumps(PPO))

    def seconds(chosen: str) -> float:
        start = time.perf_counter()
        subprocess.run([*COMMAND, "train", "ppo.yaml", chosen], check=True, capture_output=True)
        return time.perf_counter() - start

    ratios = [
        seconds("--seeds=0..2") / max(seconds("--seed=0"), seconds("--seed=1"))
        for _ in range(rounds)
    ]
    print(f"Two seeds over the slower alone: {', '.join(f'{it:.2f}' for it in ratios)}")


def kills(_: int) -> None:
    rng = random.Random(0)
    for at, (name, config) in enumerate(KILLED.items()):
        config = config | {"checkpoint": {"every": config["total_steps"] // 12}}
        Path("task.yaml").write_text(json.dumps(config))
        arguments, log = ["train", "task.yaml", f"--out={at}"], Path(f"{at}/seed-0")
        for _ in range(5):
            before = set(log.glob("checkpoint-*"))
            with subprocess.Popen([*COMMAND, *arguments]) as child:
                while set(log.glob("checkpoint-*")) <= before and child.poll() is None:
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 0.3))
                if child.poll() is not None:
                    sys.exit(f"{name} ended before it was killed")
                child.kill()
            arguments = ["resume", str(at)]
        resumed = json.loads(subprocess.check_output([*COMMAND, *arguments, "--json"]))["digest"]
        is_exact = resumed == keyfold.train(config, progress=False).digest
        print(f"{name}, killed five times: {'the same' if is_exact else 'ANOTHER'} digest")


def main() -> None:
    parts = {part.__name__: part for part in (steps, seeds, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in arguments.parts:
            parts[name](arguments.rounds)


if __name__ == "__main__":
    main()
