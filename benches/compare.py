#!/usr/bin/env python3
"""Run keyfold and its peers in turn on one core, and print the ratios.

The peers live in a virtual environment, which this sets up the first time (about 8 GB).
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEERS_FOLDER = ROOT / "benches/peers"
CONFIGS = ROOT / "configs/bench"

Result = dict[str, Any]
#: Our own contenders, each with a function that runs it once.
Ours = dict[str, Callable[[], Result]]

FAST = "keyfold, fast"

TRAINING_PEERS = {
    "RLtools": ["rltools"],
    "rejax": ["rejax"],
    "rejax, JAX 0.6": ["rejax", "--set", "jax=0.6"],
}
# RLtools has no DQN and no MinAtar.
ONLY_REJAX = {"dqn-cartpole", "ppo-breakout"}
# For the workloads that are no training run: our benchmark's name, and the peers.
LIBRARY_WORKLOADS = {
    "replay": (
        "replay",
        {"Flashbax": ["flashbax"], "Flashbax, 0.6": ["flashbax", "--set", "jax=0.6"]},
    ),
    "env-cartpole": (
        "env",
        {
            "gymnax": ["gymnax"],
            "gymnax, 0.6": ["gymnax", "--set", "jax=0.6"],
            "envpool": ["envpool"],
            "Gymnasium": ["gymnasium"],
        },
    ),
    "arrays": ("operations", {"NumPy": ["numpy"], "JAX": ["jax"]}),
    "rng-small": (
        "rng",
        {"NumPy": ["numpy"], "JAX": ["jax"], "JAX 0.6": ["jax", "--set", "jax=0.6"]},
    ),
}
ON_ATARI = {"SB3": ["sb3"], "SB3, envpool": ["sb3", "--set", "env=envpool"]}
# For our Python package: the workload, and the peers.
PYTHON_WORKLOADS = {
    "python-lunarlander": ("ppo-lunarlander", {"SB3": ["sb3"]}),
    "ppo-pong": ("ppo-pong", ON_ATARI),
    "dqn-pong": ("dqn-pong", ON_ATARI),
    "python-replay": ("replay", {"cpprb": ["cpprb"]} | LIBRARY_WORKLOADS["replay"][1]),
}


def build(*command: str) -> str:
    """Build with cargo, and return the path of the executable."""
    argv = ["cargo", *command, "--message-format=json-render-diagnostics"]
    lines = subprocess.run(argv, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    artifacts = [json.loads(line) for line in lines]
    kind = "bench" if command[0] == "bench" else "bin"
    return next(
        str(artifact["executable"])
        for artifact in artifacts
        if artifact.get("executable") and kind in artifact["target"]["kind"]
    )


def run_ours(argv: list[str]) -> Result:
    """One process on the core that the peers get, with its time and memory as a whole."""
    core = min(os.sched_getaffinity(0))
    start = time.perf_counter()
    with subprocess.Popen(
        argv, stdout=subprocess.PIPE, preexec_fn=lambda: os.sched_setaffinity(0, [core])
    ) as child:
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{argv[0]} failed")
    result: Result = json.loads(output)
    # The peak counts this script's own pages from before the exec, so it is an upper bound.
    return result | {"wall_s": time.perf_counter() - start, "peak_rss_mb": usage.ru_maxrss / 1024}


def train_ours(executable: str, workload: str, precision: str) -> Result:
    with tempfile.TemporaryDirectory() as out:
        config = str(CONFIGS / f"{workload}.yaml")
        options = [f"--out={out}", "--threads=1", "--json", f"--set=network.precision={precision}"]
        result = run_ours([executable, "train", config, *options])
    return result | {"steps_per_s": result["steps"] / result["wall_s"]}


def run_peer(venv: Path, peer: list[str], workload: str) -> Result:
    """The peer's figures, of which there are none if it crashes."""
    argv = [str(venv / "bin/python"), str(PEERS_FOLDER / "run.py"), peer[0], workload, *peer[1:]]
    child = subprocess.run(argv, stdout=subprocess.PIPE)
    if child.returncode:
        print(f"{' '.join(peer)} failed on {workload}, and is left out", flush=True)
        return {}
    result: Result = json.loads(child.stdout)
    return result


def contest(venv: Path, workload: str) -> tuple[Ours, str, dict[str, list[str]]]:
    """Builds our side, and returns how to run it, the peers' workload and the peers."""
    if workload in PYTHON_WORKLOADS:
        theirs, peers = PYTHON_WORKLOADS[workload]
        install = ["pip", "install", "--quiet", "--no-deps", "--force-reinstall", str(ROOT)]
        subprocess.run([str(venv / "bin/python"), "-m", *install], check=True)
        ours: Ours = {"keyfold": partial(run_peer, venv, ["keyfold"], theirs)}
        if peers is ON_ATARI:
            ours[FAST] = partial(run_peer, venv, ["keyfold", "--set", "precision=fast"], theirs)
        return ours, theirs, peers
    if workload in LIBRARY_WORKLOADS:
        bench, peers = LIBRARY_WORKLOADS[workload]
        executable = build("bench", "--no-run", "-pkeyfold", "-pkeyfold-array", "--bench", bench)
        return {"keyfold": partial(run_ours, [executable])}, workload, peers
    peers = dict(TRAINING_PEERS)
    # Compilers keep to 256 bits unless they are told, and either build may be the faster.
    if "avx512f" in Path("/proc/cpuinfo").read_text():
        peers["RLtools, 512"] = ["rltools", "--set", "vectors=512"]
    if workload in ONLY_REJAX:
        peers = {name: peer for name, peer in peers.items() if "rejax" in peer}
    train = partial(train_ours, build("build", "--release"), workload)
    return {"keyfold": partial(train, "full"), FAST: partial(train, "fast")}, workload, peers


def measure(venv: Path, workload: str, rounds: int, only: str) -> dict[str, list[Result]]:
    """Ours runs before each peer, so that a machine whose speed drifts treats all alike."""
    ours, theirs, peers = contest(venv, workload)
    peers = {name: peer for name, peer in peers.items() if only.lower() in name.lower()}
    if not peers:
        sys.exit(f"no peer of {workload} has {only!r} in its name")
    results: dict[str, list[Result]] = {name: [] for name in [*ours, *peers]}
    for _ in range(rounds):
        for name, peer in peers.items():
            for own, run in ours.items():
                results[own].append(run())
            results[name].append(run_peer(venv, peer, theirs))
    return results


def report(results: dict[str, list[Result]]) -> Iterator[str]:
    """For each figure that both sides give: the medians, and how many times better ours is."""
    for figure in results["keyfold"][0]:
        medians = {
            name: statistics.median(run[figure] for run in runs)
            for name, runs in results.items()
            if figure.endswith(("_s", "_ns", "_mb")) and all(figure in run for run in runs)
        }
        if len(medians) < 2:
            continue
        yield f"  {figure}"
        for name, value in medians.items():
            ours = [own for own in ("keyfold", FAST) if own in medians and "keyfold" not in name]
            ratios = [medians[own] / value for own in ours]
            ratios = ratios if figure.endswith("_per_s") else [1 / ratio for ratio in ratios]
            verdict = "".join(f"  {own}: {it:.2f}" for own, it in zip(ours, ratios, strict=True))
            yield f"    {name:<16}{value:>16,.2f}{verdict}"


def report_arrays(results: dict[str, list[Result]]) -> Iterator[str]:
    """Our speed on each case, and each side's geometric mean and worst case.

    Eager code is compared with NumPy, and compiled code with the fastest peer.
    """

    def median(name: str, figure: str) -> float:
        return float(statistics.median(run[figure] for run in results[name] if run))

    peers = [name for name in results if name != "keyfold" and any(results[name])]
    rivals = {"eager": [name for name in peers if name == "NumPy"], "compiled": peers}
    tables: dict[tuple[str, str], dict[str, float]] = {}
    for figure in results["keyfold"][0]:
        if figure.endswith(tuple(rivals)):
            case, side, mode = figure.split()
            if theirs := [median(name, f"{case} {side}") for name in rivals[mode]]:
                tables.setdefault((mode, side), {})[case] = min(theirs) / median("keyfold", figure)
    yield f"  {'':<20}" + "".join(f"{f'{mode} {side}':>15}" for mode, side in tables)
    for case in next(iter(tables.values()), {}):
        yield f"  {case:<20}" + "".join(f"{ratios[case]:>15.2f}" for ratios in tables.values())
    for (mode, side), ratios in tables.items():
        mean = statistics.geometric_mean(ratios.values())
        worst = min(ratios, key=ratios.__getitem__)
        yield f"  {mode} at {side}: mean {mean:.2f}; the worst is {worst}, {ratios[worst]:.2f}"


def main() -> None:
    known = [
        *sorted(path.stem for path in CONFIGS.glob("*.yaml")),
        *LIBRARY_WORKLOADS,
        *PYTHON_WORKLOADS,
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each peer (default: 3)")
    parser.add_argument("--peers", default="", metavar="TEXT", help="only those named with this")
    parser.add_argument("--venv", type=Path, default=Path.home() / ".cache/keyfold-peers")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(known):
        parser.error(f"there is no workload {unknown.pop()}; there are {', '.join(known)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not (args.venv / "jax-0.6/bin/python").exists():
        subprocess.run(["bash", str(PEERS_FOLDER / "setup.sh"), str(args.venv)], check=True)
    for workload in args.workloads or known:
        results = measure(args.venv, workload, args.rounds, args.peers)
        lines = report_arrays(results) if workload == "arrays" else report(results)
        print(workload, *lines, sep="\n", flush=True)


if __name__ == "__main__":
    main()
