"""Work on several runs at once."""

import contextlib
import dataclasses
import json
import os
import sys
import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from keyfold import _native
from keyfold._progress import Callback, Progress, Watcher
from keyfold._signals import deferring_signals
from keyfold._source import FAMILIES, Source
from keyfold._workers import Job, Parcel, delegate

#: A run's folder, and the steps to reach if it is a sweep's trial.
Due = tuple[Path, int | None]


def work_of(until: int | None) -> str:
    return json.dumps("train" if until is None else {"trial": until})


def spread(
    due: Sequence[Due],
    source: Source,
    callback: Callback | None,
    device: str | None,
    threads: int | None,
    progress: bool,
    *,
    in_workers: bool,
) -> None:
    """A run that fails does not stop the rest. The first failure is raised at the end.

    With `in_workers`, each run in Python's environments has a process of its own.
    """
    if threads is None:
        threads = _native.cores() if len(due) > 1 else 1
    at_once, note = _native.runs_at_once([folder for folder, _ in due], threads)
    if note and progress:
        print(f"note: {note}", file=sys.stderr)
    turns = threading.Lock()
    configs = [json.loads(source.registry().config_of(folder).to_json()) for folder, _ in due]
    steps = (
        until or config["total_steps"] for (_, until), config in zip(due, configs, strict=True)
    )
    bar = _native.Bar(min(sum(steps), 2**64 - 1)) if progress else None

    in_a_worker = [in_workers and config["env"].startswith(FAMILIES) for config in configs]
    # It is packed once, so that no run starts from what another's callback has changed.
    parcel = Parcel.of(source) if any(in_a_worker) else None

    def in_turn(news: Progress) -> bool | None:
        with turns:
            return callback(news) if callback else None

    watchers = [
        Watcher(callback and in_turn, config["seed"], bar and bar.lane(os.fspath(folder)))
        for (folder, _), config in zip(due, configs, strict=True)
    ]

    def attend(at: int) -> Exception | None:
        (folder, until), watcher, own = due[at], watchers[at], dataclasses.replace(source)
        job = Job(folder, work_of(until), device, threads // at_once)
        if watcher.is_interrupted():
            return None
        try:
            with own.raising():
                if parcel and in_a_worker[at]:
                    summary, _ = delegate(parcel, own, job, watcher)
                else:
                    summary, _ = own.registry().work(*job, watcher)
        except Exception as failure:
            if len(due) > 1:
                failure.add_note(f"keyfold: in {folder}")
            return failure
        if bar and summary:
            bar.around(lambda: print(summary[1], file=sys.stderr))
        return None

    def interrupt() -> None:
        for watcher in watchers:
            watcher.interrupt()

    with deferring_signals(interrupt), contextlib.ExitStack() as stack:
        if bar:
            stack.callback(bar.close)
        pool = stack.enter_context(ThreadPoolExecutor(at_once)) if at_once > 1 else None
        # Whatever ends the wait also ends the runs.
        stack.callback(interrupt)
        failures = list((pool.map if pool else map)(attend, range(len(due))))
    for failure in filter(None, failures):
        raise failure
    if parcel and callback and parcel.is_outdated(source):
        warnings.warn(
            "the callback has changed values that the environments use, but each seed's worker "
            "process has its own copy of those; to share them, train one `seed` at a time",
            stacklevel=3,
        )
