#!/usr/bin/env python3
"""Times whole processes of another build against this one, in `full` and `fast` precision.

    python3 benches/releases.py OLD_COMMAND NEW_COMMAND [WORKLOAD ...]

The Pong workloads need commands that come with the Python package. The runs take turns on one core.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

CONFIGS = Path(__file__).resolve().parent.parent / "configs"
PONG = ["env=gymnasium:ALE/Pong-v5", "eval.episodes=0"]
#: Each workload's config, and its overrides.
WORKLOADS: dict[str, tuple[str, list[str]]] = {
    **{path.stem: (f"bench/{path.name}", []) for path in sorted(CONFIGS.glob("bench/*.yaml"))},
    "sac-pendulum-256": ("bench/sac-pendulum-256.yaml", ["total_steps=1000"]),
    "ppo-breakout": ("bench/ppo-breakout.yaml", ["total_steps=32768"]),
    "ppo-pong": ("../examples/atari/ppo.yaml", [*PONG, "total_steps=3072"]),
    "dqn-pong": ("../examples/atari/dqn.yaml", [*PONG, "total_steps=1500", "dqn.warmup_steps=100"]),
}


def run(command: str, config: str, overrides: list[str]) -> tuple[float, str]:
    """The seconds of one process, and its digest."""
    with tempfile.TemporaryDirectory() as out:
        argv = ["taskset", "-c", "0", *shlex.split(command), "train", str(CONFIGS / config)]
        argv += ["--json", "--threads=1", f"--out={out}", *(f"--set={it}" for it in overrides)]
        start = time.perf_counter()
        result = subprocess.check_output(argv, stderr=subprocess.DEVNULL)
        return time.perf_counter() - start, json.loads(result)["digest"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Workload | Old seconds | `full` | `fast` | `full` has the old digest |")
    for name in arguments.workloads:
        config, overrides = WORKLOADS[name]
        contenders = [
            (arguments.old, overrides),
            (arguments.new, overrides),
            (arguments.new, [*overrides, "network.precision=fast"]),
        ]
        rounds = [
            [run(command, config, changes) for command, changes in contenders]
            for _ in range(arguments.rounds)
        ]
        old, full, fast = (statistics.median(it[at][0] for it in rounds) for at in range(3))
        is_same = rounds[0][0][1] == rounds[0][1][1]
        cells = [f"`{name}`", f"{old:.2f}", f"{old / full:.2f}", f"{old / fast:.2f}", str(is_same)]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
