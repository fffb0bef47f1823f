"""Goes from logs of Pendulum to online learning, by each route: `python benches/fine_tuning.py`.

It needs the Python package with its `data` extra. Each figure is a mean over three seeds.
"""

import contextlib
import shutil
import statistics
import tempfile
import warnings
from pathlib import Path
from typing import Any

import keyfold

SEEDS = range(1000, 1003)
EVERY = 2048
NETWORK = {"network": {"activation": "relu"}}
OFFLINE = NETWORK | {"dataset": "logs-v0", "total_steps": 20_000, "eval": {"episodes": 100}}
#: Each offline algorithm's section, and how many of its logs' episodes are random.
SOURCES: dict[str, tuple[dict[str, Any], float]] = {
    "iql": ({"learning_rate": {"from": 3e-3, "to": 0}, "tau": 0.02}, 0.5),
    "bc": ({}, 0.0),
}
ONLINE = NETWORK | {"total_steps": 5 * EVERY, "eval": {"every": EVERY, "episodes": 100}}
HEIRS: dict[str, dict[str, Any]] = {
    "sac": {"algorithm": "sac"},
    "sac, with the dataset": {"algorithm": "sac", "dataset": "logs-v0"},
    "td3": {"algorithm": "td3"},
    "td3, with the dataset": {"algorithm": "td3", "dataset": "logs-v0"},
    "ppo": {"algorithm": "ppo"},
    "iql, with the dataset": {"algorithm": "iql", "dataset": "logs-v0", "iql": {"online": {}}},
}


def train(config: dict[str, Any], seed: int, source: Path | None = None) -> keyfold.Run:
    config = config | {"env": "Pendulum-v1"}
    return keyfold.train(config, seed=seed, init_from=source, progress=False, threads=1)


def scores(config: dict[str, Any], seed: int, source: Path | None) -> list[float]:
    run = train(config, seed, source)
    return [line["eval/mean_reward"] for line in run.metrics if "eval/mean_reward" in line]


def row(name: str, curves: list[list[float]]) -> None:
    means = (f"{statistics.mean(column):,.0f}" for column in zip(*curves, strict=True))
    print("|", name, "|", " | ".join(means), "|", flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    teacher = keyfold.train("sac_pendulum", progress=False, threads=1)
    for algorithm, (section, share) in SOURCES.items():
        shutil.rmtree("logs-v0", ignore_errors=True)
        teacher.record("logs-v0", 100, random=share)
        config = OFFLINE | {"algorithm": algorithm, algorithm: section}
        sources = {seed: train(config, seed) for seed in SEEDS}
        row(algorithm, [[source.eval_return or 0.0] for source in sources.values()])
        for name, heir in HEIRS.items():
            curves = [scores(ONLINE | heir, seed, it.path) for seed, it in sources.items()]
            row(f"{algorithm} to {name}", curves)
    row("sac from nothing", [scores(ONLINE | HEIRS["sac"], seed, None) for seed in SEEDS])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
