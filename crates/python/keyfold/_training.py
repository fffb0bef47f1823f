"""From a config to new runs."""

# `help` then shows the short names of the types.
from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

from keyfold import _native
from keyfold._network import NetworkSource
from keyfold._policy import Policy
from keyfold._progress import Callback, check_callback
from keyfold._run import Place, Run
from keyfold._source import EnvSource, Loss, Source, VectorSource
from keyfold._spread import Due, check_stack, spread
from keyfold._values import assignments, to_yaml

Config = Place | Mapping[str, Any]


class Keywords(TypedDict, total=False):
    vector_env: VectorSource
    eval_env: EnvSource
    network: NetworkSource
    loss: Loss
    overrides: Mapping[str, Any] | None
    out: Place | None
    label: str | None
    init_from: Place | None
    callback: Callback | None
    device: str | None
    threads: int | None
    stack: int | None
    progress: bool


def create(
    config: Config,
    source: Source,
    seeds: Iterable[int] | None,
    overrides: Mapping[str, Any] | None,
    out: Place | None,
    label: str | None = None,
    init_from: Place | None = None,
    stack: int | None = None,
) -> list[Path]:
    """Makes a run's folder for each seed, or for the config's own."""
    if isinstance(init_from, Policy | Run):
        remedy = "pass its `path`" if isinstance(init_from, Run) else "`save` it, and pass the file"
        raise TypeError(
            f"`init_from` is a {type(init_from).__name__}, but must be a path; {remedy}"
        )
    changes = {**source.overrides(), **(overrides or {})}
    with source.raising():
        if isinstance(config, Mapping):
            name: Place = "config"
            checked = source.registry().parse(to_yaml(config), assignments(changes))
        else:
            name = config
            checked = source.registry().load(config, assignments(changes))
        settings = json.loads(checked.to_json())
        source.check_use(settings)
        if stack is not None and stack > 1:
            checked.check_stackable()
        seeds = [settings["seed"]] if seeds is None else list(seeds)
        if not seeds:
            raise _native.ConfigError("`seeds` is empty")
        if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**64 for seed in seeds):
            raise _native.ConfigError(f"seeds must differ, and be from 0 to 2**64 - 1: {seeds}")
        description = source.description()
        out = _native.next_folder(name) if out is None else out
        created = checked.create(out, seeds, label, init_from, description)
    for note in dict.fromkeys(note for _, notes in created for note in notes):
        warnings.warn(note, stacklevel=3)
    return [folder for folder, _ in created]


@overload
def train(
    config: Config, env: EnvSource = None, *, seed: int | None = None, **keywords: Unpack[Keywords]
) -> Run: ...
@overload
def train(
    config: Config, env: EnvSource = None, *, seeds: Iterable[int], **keywords: Unpack[Keywords]
) -> list[Run]: ...
def train(
    config: Config,
    env: EnvSource = None,
    *,
    vector_env: VectorSource = None,
    eval_env: EnvSource = None,
    network: NetworkSource = None,
    loss: Loss = None,
    seed: int | None = None,
    seeds: Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
    label: str | None = None,
    init_from: Place | None = None,
    callback: Callback | None = None,
    device: str | None = None,
    threads: int | None = None,
    stack: int | None = None,
    progress: bool = True,
) -> Run | list[Run]:
    """Trains an agent, and returns its `Run`. With `seeds`, it returns a list of runs.

    Other Python threads can run during training.

    Args:
        config: A preset's name, a YAML file or a dictionary.
        env: Replaces the config's `env`. It is a Gymnasium id, an `Env` or `ArrayEnv` class, or a
            function that makes a new environment at each call. It gets `env_options` as keywords.
        vector_env: An alternative to `env`: a function that takes a number of environments, and
            returns a vector environment. Any autoreset mode works.
        eval_env: The environment for evaluations, in any form that `env` takes. Its keywords come
            from `eval.env_options` alone.
        network: Replaces the config's layers. It is a `Network`, or a subclass of `Network`. The
            config's `shared`, `critic_hidden`, `critic_only` and `precision` still apply.
        loss: Replaces PPO's loss. It is a function that takes the `Terms`, and returns a scalar, or
            a scalar and a dictionary of metrics.
        seed: Replaces the config's seed.
        seeds: An alternative to `seed`: several seeds, which train in parallel. With a Python
            environment, each seed has its own process.
        overrides: Settings to change, such as `{"ppo.clip": 0.1}`.
        out: The run goes in `out/seed-N`. The default is the next free `runs/<config>-<n>`.
        label: Any text that helps you recognise the run.
        init_from: A run's folder or a policy's file. The new run starts with the networks and
            normalisers from there, which may come from another algorithm.
        callback: A function that gets the `Progress` after each iteration. If it returns true, the
            run is saved, evaluated and returned, and can be resumed.
        device: `"cpu"`, or `"cuda"` or `"wgpu"` if the package was built with that back end.
        threads: The number of threads. They are used for parallel seeds and for large networks.
            They also step a costly environment if the config names it, but not if you pass it as
            a function or a class. The default is 1 for a single seed, and all cores for several
            seeds.
        stack: In an array environment, the greatest number of seeds that train as one `vmap`. The
            default is 2,048 on a GPU, and 1 on a CPU.
        progress: Whether to print the progress and the result. Progress is a bar on a terminal, and
            otherwise a line every 30 s.

    Raises:
        ConfigError: If the config cannot be used. Nothing has been written at that point.
        RunError: If training diverges, or a file cannot be written.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.
        SystemExit: After SIGTERM or SIGHUP, once the run is saved. The exit code is 128 plus the
            signal's number.

    If an environment raises an exception, the run is saved. The same exception is then raised
    again, with a note that gives the step.
    """
    if seed is not None and seeds is not None:
        raise TypeError("give `seed` or `seeds`, not both")
    if isinstance(seeds, int):
        raise TypeError(f"`seeds` names each one; write `seeds=range({seeds})`")
    _native.check_device(device)
    check_stack(stack)
    check_callback(callback)
    source = Source(env, vector_env, eval_env, network, loss)
    chosen = seeds if seed is None else [seed]
    folders = create(config, source, chosen, overrides, out, label, init_from, stack)
    due: list[Due] = [(folder, None) for folder in folders]
    spread(
        due, source, callback, device, threads, progress, in_workers=seeds is not None, stack=stack
    )
    runs = [Run._of(folder, source) for folder in folders]
    return runs[0] if seeds is None else runs
