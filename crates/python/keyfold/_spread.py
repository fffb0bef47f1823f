"""Work on several runs at once."""

import contextlib
import dataclasses
import functools
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from keyfold import _native
from keyfold._progress import Callback, Progress, Watcher
from keyfold._signals import deferring_signals
from keyfold._source import FAMILIES, Source
from keyfold._workers import Job, Outcome, Parcel, delegate

#: A run's folder, and the steps to reach if it is a sweep's trial.
Due = tuple[Path, int | None]


class Task(NamedTuple):
    """The work on one run, for the native scheduler."""

    registry: _native.Registry
    folder: Path
    work: str
    watcher: Watcher
    #: If the run has a process of its own, a function from its threads to its outcome.
    in_worker: Callable[[int], Outcome] | None


def check_stack(stack: int | None) -> None:
    if stack is not None and not (isinstance(stack, int) and 1 <= stack <= _native.MOST_STACKED):
        raise ValueError(f"`stack` is {stack!r}, but must be from 1 to {_native.MOST_STACKED}")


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
    stack: int | None = None,
) -> None:
    """A run that fails does not stop the rest. The first failure is raised at the end.

    With `in_workers`, each run in Python's environments has a process of its own.
    """
    if threads is None:
        threads = _native.cores() if len(due) > 1 else 1
    configs = [json.loads(source.registry().config_of(folder).to_json()) for folder, _ in due]
    steps = (
        until or config["total_steps"] for (_, until), config in zip(due, configs, strict=True)
    )
    bar = _native.Bar(min(sum(steps), 2**64 - 1)) if progress else None

    in_a_worker = [in_workers and config["env"].startswith(FAMILIES) for config in configs]
    # The parcel is packed once, so that no run starts from what another's callback has changed.
    parcel = Parcel.of(source) if any(in_a_worker) else None

    callback_lock = threading.Lock()

    def one_at_a_time(progress: Progress) -> bool | None:
        with callback_lock:
            return callback(progress) if callback else None

    def show(text: str) -> None:
        if bar:
            bar.around(lambda: print(text, file=sys.stderr))

    def note(text: str) -> None:
        if bar:
            show(f"note: {text}")
        else:
            warnings.warn(text, stacklevel=2)

    def in_worker(at: int, parcel: Parcel, threads: int) -> Outcome:
        job = Job(tasks[at].folder, tasks[at].work, device, threads)
        return delegate(parcel, sources[at], job, tasks[at].watcher)

    # Each run has a source of its own, which keeps the exceptions of that run's environments.
    sources = [dataclasses.replace(source, has_callback=callback is not None) for _ in due]
    tasks: list[Task] = []
    for at, (folder, until) in enumerate(due):
        lane = bar and bar.lane(os.fspath(folder))
        watcher = Watcher(callback and one_at_a_time, configs[at]["seed"], lane, show=show)
        watcher.call_envs = sources[at].call_envs
        worker = functools.partial(in_worker, at, parcel) if parcel and in_a_worker[at] else None
        tasks.append(Task(sources[at].registry(), folder, work_of(until), watcher, worker))

    def interrupt() -> None:
        for task in tasks:
            task.watcher.interrupt()

    def schedule() -> list[BaseException | None]:
        return _native.schedule(tasks, device, threads, stack, note)

    with deferring_signals(interrupt), contextlib.ExitStack() as cleanup:
        if bar:
            cleanup.callback(bar.close)
        # Only the main thread handles signals, so it must not wait in native code.
        pool = cleanup.enter_context(ThreadPoolExecutor(1)) if min(threads, len(due)) > 1 else None
        # Whatever ends the wait also ends the runs.
        cleanup.callback(interrupt)
        failures = pool.submit(schedule).result() if pool else schedule()
    for task, own, failure in zip(tasks, sources, failures, strict=True):
        try:
            with own.raising():
                if failure:
                    raise failure
        except Exception as error:
            if len(due) > 1:
                error.add_note(f"keyfold: in {task.folder}")
            raise
    if parcel and callback and parcel.is_outdated(source):
        warnings.warn(
            "the callback has changed values that the environments use, but each seed's worker "
            "process has its own copy of those; to share them, train one `seed` at a time",
            stacklevel=3,
        )
