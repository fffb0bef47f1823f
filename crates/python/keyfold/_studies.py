"""Reports and sweeps."""

# `help` then shows the short names of the types.
from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any, Literal

from keyfold import _native
from keyfold._run import Place, Run
from keyfold._source import Source
from keyfold._spread import check_stack, spread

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
) -> dict[str, Any]:
    """What `keyfold report --json` prints.

    >>> keyfold.report({"ours": runs, "baseline": "runs/ppo-1"}, out="report")["groups"]

    Args:
        runs: Runs, folders with runs below them, lists of those, or a dictionary of named groups.
        metric: What they are scored by, if not `eval/mean_reward`.
        goal: Which way the metric is better. For a return it is `max`, and for a loss `min`.
        scales: For each environment, the scores that count as 0 and as 1.
        out: A folder for the page, plots and tables.
    """
    ends = [(env, low, high) for env, (low, high) in (scales or {}).items()]
    return dict(json.loads(_native.report(list(_folders(runs, None)), metric, goal, ends, out)))


def sweep(
    file: Place,
    out: Place | None = None,
    *,
    device: str | None = None,
    threads: int | None = None,
    stack: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """What `keyfold sweep FILE --json` prints. Calling it again resumes after an interruption.

    >>> keyfold.sweep("rates.yaml", "runs/rates")["config"]

    The keywords are as for `train`.
    """
    _native.check_device(device)
    check_stack(stack)
    source = Source()
    with source.raising():
        result = source.registry().sweep(
            file,
            out,
            lambda due: spread(
                due, source, None, device, threads, progress, in_workers=True, stack=stack
            ),
        )
    return dict(json.loads(result))
