"""Seeds and sweeps on a Ray cluster: `pip install "keyfold[ray]"`.

Each run is a Ray task. The run's folder is sent to the task, and each checkpoint is sent back, so
no shared file system is needed. Call `ray.init` first. Otherwise Ray starts on the local machine.
"""

import json
import os
import queue
import shutil
import tempfile
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray

from keyfold._native import RunError
from keyfold._network import NetworkSource
from keyfold._progress import Counts, View, Watcher
from keyfold._run import Place, Run
from keyfold._source import FAMILIES, EnvSource, Loss, Source, VectorSource
from keyfold._spread import work_of
from keyfold._studies import search
from keyfold._training import Config, create
from keyfold._workers import Job, Parcel, delegate

__all__ = ["resume", "sweep", "train"]

Files = dict[str, bytes]
#: A write that was cut short leaves a file with such a name, which is cleared away.
DRAFT = ".keyfold-draft-"
#: Ray's options for each task, unless they are overridden.
TASK_OPTIONS = {"num_cpus": 1, "max_retries": 5}
#: A run that has lost this many workers trains in a child of the next, which can tell a crash of
#: its environment from a fault of the machine.
SUSPECT_LOSSES = 2


class Update(NamedTuple):
    """What has changed in a run's folder."""

    files: Files
    #: The names of all the files that it has now.
    names: list[str]
    #: The traceback, if the run has ended in an error.
    failure: str | None = None


def _paths(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")]


def _read(folder: Path) -> Files:
    return {path.name: path.read_bytes() for path in _paths(folder)}


def _write(folder: Path, update: Update) -> None:
    """Replaces one file at a time: parts before their checkpoints, and last the manifest."""
    files = update.files
    for name in sorted(files, key=lambda name: (name == "manifest.json", "-part-" not in name)):
        with tempfile.NamedTemporaryFile(dir=folder, prefix=DRAFT, delete=False) as draft:
            draft.write(files[name])
            draft.flush()
            os.fsync(draft.fileno())
        shutil.copymode(folder / "config.yaml", draft.name)
        os.replace(draft.name, folder / name)
    for stale in folder.glob("checkpoint-*"):
        if stale.name not in update.names:
            stale.unlink()


class _Courier(Watcher):
    """Sends a run's folder off after each checkpoint. The run waits, so nothing is missing."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.updates: queue.Queue[Update | None] = queue.Queue(1)
        self._folder = folder
        self._sent = self._versions()

    def _versions(self) -> dict[str, tuple[int, int]]:
        stats = {path.name: path.stat() for path in _paths(self._folder)}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def watch(self, counts: Counts, view: View | None) -> tuple[bool, dict[str, float]]:
        now = self._versions()
        if any(
            name.startswith("checkpoint-") and now[name] != self._sent.get(name) for name in now
        ):
            self.send()
        return False, {}

    def send(self, failure: str | None = None) -> None:
        now = self._versions()
        changed = [name for name in now if now[name] != self._sent.get(name)]
        files = {name: (self._folder / name).read_bytes() for name in changed}
        self.updates.put(Update(files, list(now), failure))
        self._sent = now


def _advance(
    files: Files, until: int | None, source: Source, device: str | None, is_apart: bool
) -> Iterator[Update]:
    """The folder comes back after an error too, with what was learnt and how the run ended."""
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            Path(folder, name).write_bytes(contents)
        courier = _Courier(Path(folder))

        def work() -> None:
            failure = None
            try:
                with source.raising():
                    job = Job(folder, work_of(until), device, 1)
                    if is_apart:
                        delegate(Parcel.of(source), source, job, Watcher())
                    else:
                        source.registry().work(*job, courier)
            except BaseException:
                failure = traceback.format_exc()
            try:
                courier.send(failure)
            finally:
                courier.updates.put(None)

        # A task can hand results back only from its own thread, so another thread trains.
        threading.Thread(target=work, daemon=True).start()
        while (update := courier.updates.get()) is not None:
            yield update


class _Task(NamedTuple):
    folder: Path
    until: int | None
    source: Source
    #: How often the run's worker has been lost.
    losses: int = 0


def _spread(
    due: Iterable[tuple[Path, int | None, Source]],
    device: str | None,
    ray_options: Mapping[str, Any] | None,
) -> None:
    """A run that fails does not stop the rest."""
    options: dict[str, Any] = TASK_OPTIONS | dict(ray_options or {})
    # Ray's own retries would start again from the folder as it was first sent.
    retries = options["max_retries"]
    options["max_retries"] = 0
    # A process keeps its GPU's memory and its Python state until it ends.
    once: dict[str, Any] = {"max_calls": 1} | options
    shared = ray.remote(**options)(_advance)
    fresh = ray.remote(**once)(_advance)
    pending: dict[Any, _Task] = {}

    def start(task: _Task) -> None:
        env = json.loads(task.source.registry().config_of(task.folder).to_json())["env"]
        can_share = device in (None, "cpu") and not env.startswith(FAMILIES)
        arguments = _read(task.folder), task.until, replace(task.source), device
        is_apart = task.losses == SUSPECT_LOSSES
        pending[(shared if can_share else fresh).remote(*arguments, is_apart)] = task

    failures: dict[Path, Exception] = {}
    try:
        for run in due:
            start(_Task(*run))
        while pending:
            stream: Any = ray.wait(list(pending))[0][0]
            task = pending[stream]
            try:
                update: Any = ray.get(next(stream))
            except StopIteration:
                del pending[stream]
                continue
            except ray.exceptions.RayError as error:
                del pending[stream]
                is_lost = not isinstance(error, ray.exceptions.RayTaskError)
                if is_lost and task.losses != retries:
                    start(task._replace(losses=task.losses + 1))
                else:
                    failures[task.folder] = error
                continue
            _write(task.folder, update)
            if update.failure:
                failures[task.folder] = RunError(update.failure)
    finally:
        for unfinished in pending:
            ray.cancel(unfinished, force=True)
    if failures:
        names = ", ".join(map(str, failures))
        raise RunError(f"these runs failed: {names}") from next(iter(failures.values()))


def train(
    config: Config,
    env: EnvSource = None,
    *,
    seeds: Iterable[int],
    vector_env: VectorSource = None,
    eval_env: EnvSource = None,
    network: NetworkSource = None,
    loss: Loss = None,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
    label: str | None = None,
    device: str | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> list[Run]:
    """Like `keyfold.train`, but trains each of `seeds` on the cluster.

    `ray_options`, such as `{"num_gpus": 1}`, are passed to Ray.
    """
    source = Source(env, vector_env, eval_env, network, loss)
    folders = create(config, source, seeds, overrides, out, label)
    _spread(((folder, None, source) for folder in folders), device, ray_options)
    return [Run._of(folder, source) for folder in folders]


def resume(
    out: Place,
    env: EnvSource = None,
    *,
    vector_env: VectorSource = None,
    eval_env: EnvSource = None,
    network: NetworkSource = None,
    loss: Loss = None,
    device: str | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> list[Run]:
    """Finishes the runs that `train` began in `out`."""
    source = Source(env, vector_env, eval_env, network, loss)
    for manifest in list(Path(out).glob("seed-*/manifest.json")):
        with source.raising():
            source.registry().create_unmade(manifest.parent)
    folders = sorted(Path(out).glob("seed-*"), key=lambda path: (len(path.name), path.name))
    if not folders:
        raise FileNotFoundError(f"{out} has no seed-N folders")
    runs = [Run._of(folder, source) for folder in folders]
    due = ((run.path, None, run._source_to_resume()) for run in runs if not run.is_finished)
    _spread(due, device, ray_options)
    return runs


def sweep(
    file: Place | Mapping[str, Any],
    out: Place,
    *,
    env: EnvSource = None,
    device: str | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Runs `keyfold.sweep` on the cluster. After an interruption, the same call continues it."""
    source = Source(env)
    return search(
        file, source, out, lambda due: _spread([(*run, source) for run in due], device, ray_options)
    )
