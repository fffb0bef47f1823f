"""Reports and sweeps."""

# `help` then shows the short names of the types.
from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from keyfold import _native
from keyfold._network import NetworkSource
from keyfold._progress import Callback, Progress, check_callback
from keyfold._run import Place, Run
from keyfold._source import EnvSource, Loss, Source, VectorSource
from keyfold._spread import check_stack, spread
from keyfold._values import assignments, sweep_to_yaml

Runs = Place | Run | Iterable["Runs"] | Mapping[str, "Runs"]


def _folders(runs: Any, name: str | None) -> Iterator[tuple[str | None, Place]]:
    if isinstance(runs, str | PathLike | Run):
        yield name, runs.path if isinstance(runs, Run) else runs
    else:
        groups = runs.items() if isinstance(runs, Mapping) else ((name, own) for own in runs)
        for inner, own in groups:
            yield from _folders(own, inner)


def report(
    *runs: Runs,
    metric: str | None = None,
    goal: Literal["max", "min"] | None = None,
    scales: Mapping[str, tuple[float, float]] | None = None,
    out: Place | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    size: tuple[float, float] | None = None,
) -> dict[str, Any]:
    """Compares groups of runs, and returns what `keyfold report --json` prints.

    >>> keyfold.report({"ours": runs, "baseline": "runs/ppo-1"}, out="report")["groups"]

    Args:
        runs: Runs, folders that contain runs, lists of runs or folders, or a dictionary of named
            groups.
        metric: The metric that scores the runs. The default is `eval/mean_reward`.
        goal: `max` if higher values of the metric are better, as for a return. `min` if lower
            values are better, as for a loss.
        scales: For each environment, the scores that count as 0 and as 1.
        out: A folder for the HTML page, the figures and the tables.
        title: A title above the learning curves.
        xlabel: The label of the learning curves' x axis.
        ylabel: The label of their y axis.
        xlim: The limits of their x axis.
        ylim: The limits of their y axis.
        size: The width and the height of each figure, in inches.
    """
    pairs = {"xlim": xlim, "ylim": ylim, "size": size}
    figure: dict[str, Any] = {"title": title, "xlabel": xlabel, "ylabel": ylabel}
    figure |= {name: None if it is None else list(map(float, it)) for name, it in pairs.items()}
    if out is None and (given := [name for name, it in figure.items() if it is not None]):
        raise ValueError(f"`{given[0]}` changes the figures, so it needs a folder as `out`")
    ends = [(env, low, high) for env, (low, high) in (scales or {}).items()]
    folders = list(_folders(runs, None))
    text = _native.report(folders, metric, goal, ends, out, json.dumps(figure, allow_nan=False))
    return dict(json.loads(text))


def search(
    file: Place | Mapping[str, Any],
    source: Source,
    out: Place | None,
    train: Callable[[list[tuple[Path, int]]], None],
) -> dict[str, Any]:
    """Runs a sweep, whose runs `train` takes to the given steps."""
    name, text = ("sweep", sweep_to_yaml(file)) if isinstance(file, Mapping) else (file, None)
    described = name, text, assignments(source.overrides())
    with source.raising():
        return dict(json.loads(source.registry().sweep(described, out, source.description, train)))


def sweep(
    file: Place | Mapping[str, Any],
    out: Place | None = None,
    *,
    env: EnvSource = None,
    vector_env: VectorSource = None,
    eval_env: EnvSource = None,
    network: NetworkSource = None,
    loss: Loss = None,
    callback: Callback | None = None,
    device: str | None = None,
    threads: int | None = None,
    stack: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Searches for good settings, and returns what `keyfold sweep --json` prints.

    >>> space = {"ppo.learning_rate": {"log_range": [1e-4, 1e-2]}}
    >>> plan = {"base": {"algorithm": "ppo"}, "search": "tpe", "space": space}
    >>> keyfold.sweep(plan, "runs/rates", env=MyEnv)["config"]

    After an interruption, the same call continues the sweep.

    Args:
        file: A sweep's YAML file, or a dictionary with the same keys.
        out: The sweep's folder. The default is under `runs`.

    The other keywords are those of `train`, and apply to every trial. A callback can log metrics
    and call the environments, but it cannot stop a trial.
    """
    if not (out is None or isinstance(out, str | PathLike)):
        raise TypeError(f"`out` is {out!r}, but must be a folder; pass an environment as `env=`")
    _native.check_device(device)
    check_stack(stack)
    check_callback(callback)
    source = Source(env, vector_env, eval_env, network, loss)

    def watch(progress: Progress) -> None:
        if callback and callback(progress):
            raise ValueError("the callback returned true, but only `halving` can stop a trial")

    def train(due: list[tuple[Path, int]]) -> None:
        spread(
            due, source, callback and watch, device, threads, progress, in_workers=True, stack=stack
        )

    return search(file, source, out, train)
