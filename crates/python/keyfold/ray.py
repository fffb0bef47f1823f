"""Seeds and sweeps on a Ray cluster: `pip install "keyfold[ray]"`.

Each run is a task. Its folder travels there and back, so no file system has to be shared, and the
run of a lost worker starts again from what was sent. Call `ray.init` first, or Ray starts locally.
"""

import json
import os
import shutil
import tempfile
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from keyfold._native import RunError
from keyfold._progress import Watcher
from keyfold._run import Place, Run
from keyfold._source import EnvSource, Source, VectorSource
from keyfold._spread import work_of
from keyfold._training import Config, create

__all__ = ["resume", "sweep", "train"]

Files = dict[str, bytes]
#: Files named so are those of a write that was cut short, and are cleared away.
DRAFT = ".keyfold-draft-"
#: Ray's options for each task, unless they are overridden.
TASK_OPTIONS = {"num_cpus": 1, "max_retries": 5}


def _read(folder: Path) -> Files:
    files = (path for path in folder.iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in files if not path.name.startswith(".")}


def _write(folder: Path, files: Files) -> None:
    """Replaces one file at a time: parts before their checkpoints, and last the manifest."""
    for name in sorted(files, key=lambda name: (name == "manifest.json", "-part-" not in name)):
        with tempfile.NamedTemporaryFile(dir=folder, prefix=DRAFT, delete=False) as draft:
            draft.write(files[name])
            draft.flush()
            os.fsync(draft.fileno())
        shutil.copymode(folder / "config.yaml", draft.name)
        os.replace(draft.name, folder / name)
    for stale in folder.glob("checkpoint-*"):
        if stale.name not in files:
            stale.unlink()


def _advance(
    files: Files, until: int | None, source: Source, device: str | None
) -> tuple[Files, str | None]:
    """The folder comes back after an error too, with what was learnt and how the run ended."""
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            Path(folder, name).write_bytes(contents)
        try:
            with source.raising():
                source.registry().work(folder, work_of(until), device, 1, Watcher())
        except Exception:
            return _read(Path(folder)), traceback.format_exc()
        return _read(Path(folder)), None


def _spread(
    due: Iterable[tuple[Path, int | None, Source]],
    device: str | None,
    ray_options: Mapping[str, Any] | None,
) -> None:
    """A run that fails does not stop the rest."""
    # A process keeps its GPU's memory until it ends, so such a worker takes one task.
    lifetime = {} if device in (None, "cpu") else {"max_calls": 1}
    options: dict[str, Any] = TASK_OPTIONS | lifetime | dict(ray_options or {})
    task = ray.remote(**options)(_advance)
    pending = {
        task.remote(_read(run), until, replace(source), device): run for run, until, source in due
    }
    failures: dict[Path, Exception] = {}
    try:
        while pending:
            [done], _ = ray.wait(list(pending))
            folder = pending.pop(done)
            try:
                files, failure = ray.get(done)
            except ray.exceptions.RayError as error:
                failures[folder] = error
                continue
            _write(folder, files)
            if failure:
                failures[folder] = RunError(failure)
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
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
    label: str | None = None,
    device: str | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> list[Run]:
    """As `keyfold.train`, for each of `seeds`. Ray gets `ray_options`, e.g. `{"num_gpus": 1}`."""
    source = Source(env, vector_env, eval_env)
    folders = create(config, source, seeds, overrides, out, label)
    _spread(((folder, None, source) for folder in folders), device, ray_options)
    return [Run(folder, env=env, vector_env=vector_env, eval_env=eval_env) for folder in folders]


def resume(
    out: Place,
    env: EnvSource = None,
    *,
    vector_env: VectorSource = None,
    eval_env: EnvSource = None,
    device: str | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> list[Run]:
    """Finishes the runs that `train` began in `out`."""
    source = Source(env, vector_env, eval_env)
    for manifest in list(Path(out).glob("seed-*/manifest.json")):
        with source.raising():
            source.registry().create_unmade(manifest.parent)
    folders = sorted(Path(out).glob("seed-*"), key=lambda path: (len(path.name), path.name))
    if not folders:
        raise FileNotFoundError(f"{out} has no seed-N folders")
    runs = [Run(folder, env=env, vector_env=vector_env, eval_env=eval_env) for folder in folders]
    due = ((run.path, None, run._source_to_resume()) for run in runs if not run.is_finished)
    _spread(due, device, ray_options)
    return runs


def sweep(
    file: Place,
    out: Place,
    *,
    device: str | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """As `keyfold sweep FILE --out OUT --json`. Calling it again goes on after an interruption."""
    source = Source()
    with source.raising():
        result = source.registry().sweep(
            file, out, lambda due: _spread([(*run, source) for run in due], device, ray_options)
        )
    return dict(json.loads(result))
