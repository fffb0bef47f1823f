"""From a config to new runs."""

# `help` then shows the short names of the types.
from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack, overload

from keyfold import _native
from keyfold._network import NetworkSource
from keyfold._policy import Policy
from keyfold._progress import Callback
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
        return checked.create(out, seeds, label, init_from, description)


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
    """Trains, and returns the run, or with `seeds` a list. Other threads can use Python meanwhile.

    Args:
        config: A preset's name, a YAML file or a dictionary.
        env: In place of the config's `env`: a Gymnasium id, an `Env` or `ArrayEnv` class, or a
            function that makes a new environment at each call. It gets `env_options` as keywords.
        vector_env: Or a function from a count to a vector environment, in any autoreset mode.
        eval_env: As `env`, for evaluations. It gets `eval.env_options` alone.
        network: In place of the config's layers: a `Network`, or a class of them. The config's
            `shared`, `critic_hidden`, `critic_only` and `precision` still apply.
        loss: In place of PPO's loss: a function from its `Terms` to a scalar, or to a scalar and a
            dictionary of metrics.
        seed: In place of the config's.
        seeds: Or several, which train side by side. With Python's environments, each has a process.
        overrides: Settings to change, such as `{"ppo.clip": 0.1}`.
        out: The run goes in `out/seed-N`. The default is the next free `runs/<config>-<n>`.
        label: Any text to tell it by.
        init_from: A run's folder or a policy's file, whose networks and normalisers it starts with.
            It may be of another algorithm.
        callback: Gets the `Progress` after each iteration. If it returns true, the run is saved,
            evaluated and returned, and can be resumed.
        device: `"cpu"`, or in a build that has them, `"cuda"` or `"wgpu"`.
        threads: For seeds, large networks, and costly environments that the config names. The
            default is one, or for several seeds all cores.
        stack: The most seeds in array environments that train as one `vmap`. The default is 2,048
            on a GPU, and 1 on a CPU.
        progress: Whether to show a bar on a terminal, or else a line every 30 s, and the result.

    Raises:
        ConfigError: Before anything is written.
        RunError: If training diverges, or a file cannot be written.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.
        SystemExit: Likewise after SIGTERM or SIGHUP, with the code 128 plus the signal's number.

    An environment's exception is raised as it is, with a note of the step, once the run is saved.
    """
    if seed is not None and seeds is not None:
        raise TypeError("give `seed` or `seeds`, not both")
    if isinstance(seeds, int):
        raise TypeError(f"`seeds` names each one; write `seeds=range({seeds})`")
    _native.check_device(device)
    check_stack(stack)
    source = Source(env, vector_env, eval_env, network, loss)
    chosen = seeds if seed is None else [seed]
    folders = create(config, source, chosen, overrides, out, label, init_from, stack)
    due: list[Due] = [(folder, None) for folder in folders]
    spread(
        due, source, callback, device, threads, progress, in_workers=seeds is not None, stack=stack
    )
    runs = [Run._of(folder, source) for folder in folders]
    return runs[0] if seeds is None else runs
