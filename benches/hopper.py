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
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

import keyfold
from keyfold._batches import Singles

HOPPER: dict[str, Any] = {"env": "gymnasium:Hopper-v5", "num_envs": 1, "eval": {"episodes": 2}}
ROLLOUT = 2048
SB3 = {"learning_rate": 3e-4, "rollout_steps": ROLLOUT, "epochs": 10, "minibatch_size": 64}
PPO = HOPPER | {"algorithm": "ppo", "total_steps": 204_800, "ppo": SB3 | {"entropy_coef": 0}}
WRAPPERS = [{"ClipReward": {"min_reward": -5, "max_reward": 0}}, "NormalizeReward"]
KILLED: dict[str, Any] = {
    "PPO on Hopper": PPO | {"total_steps": 51_200},
    "SAC on Hopper": HOPPER | {"algorithm": "sac", "total_steps": 20_000},
    "PPO on a wrapped Pendulum": PPO | {"env": "gymnasium:Pendulum-v1", "wrappers": WRAPPERS},
}
COMMAND = [sys.executable, "-m", "keyfold"]


def steps(rounds: int) -> None:
    """After each rollout, a bare loop takes the same steps, so both meet the same machine."""
    bare, script, clock = gymnasium.make("Hopper-v5"), list[Any](), list[float]()
    inside, whole, usual = list[float](), list[float](), (Singles.step, Singles.reset)

    def step(batch: Singles, packed: bytes) -> Any:
        script.append(packed)
        clock.append(time.perf_counter())
        results = usual[0](batch, packed)
        clock.append(time.perf_counter())
        return results

    def reset(batch: Singles, env: int, seed: int) -> Any:
        script.append(seed)
        clock.append(time.perf_counter())
        results = usual[1](batch, env, seed)
        clock.append(time.perf_counter())
        return results

    def compare(_: keyfold.Progress) -> None:
        entries = [it if isinstance(it, int) else np.frombuffer(it, np.float32) for it in script]
        start = time.perf_counter()
        for entry in entries:
            _result = bare.reset(seed=entry) if isinstance(entry, int) else bare.step(entry)
        seconds = time.perf_counter() - start
        inside.append((sum(clock[1::2]) - sum(clock[::2])) / seconds)
        whole.append((clock[-1] - clock[0]) / seconds)
        script.clear()
        clock.clear()

    with mock.patch.multiple(Singles, step=step, reset=reset):
        overrides = {"total_steps": 20 * rounds * ROLLOUT, "eval.episodes": 0}
        keyfold.train(PPO, overrides=overrides, callback=compare, progress=False)
    print(f"Steps and resets over a bare loop's: {statistics.median(inside):.3f}")
    print(f"Whole rollouts, with acting, over that loop: {statistics.median(whole):.3f}")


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
