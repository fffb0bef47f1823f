"""From a config to new runs."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from keyfold import _native
from keyfold._run import Callback, Run
from keyfold._source import EnvSource, Source, VectorSource
from keyfold._yaml import assignments, to_yaml

Place = str | PathLike[str]
Config = Place | Mapping[str, Any]


def create(
    config: Config,
    source: Source,
    seeds: Iterable[int] | None,
    overrides: Mapping[str, Any] | None,
    out: Place | None,
    label: str | None = None,
    init_from: Place | None = None,
) -> list[Path]:
    """Makes a run's folder for each seed, or for the config's own."""
    changes = {**({"env": source.name()} if source.name() else {}), **(overrides or {})}
    with source.raising():
        if isinstance(config, Mapping):
            name: Place = "config"
            checked = source.registry().parse(to_yaml(config), assignments(changes))
        else:
            name, checked = config, source.registry().load(config, assignments(changes))
        settings = json.loads(checked.to_json())
        source.check_use(settings["env"])
        seeds = [settings["seed"]] if seeds is None else list(seeds)
        if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**64 for seed in seeds):
            raise _native.ConfigError(f"seeds must differ, and be from 0 to 2**64 - 1: {seeds}")
        out = _native.next_folder(name) if out is None else out
        return checked.create(out, seeds, label, init_from)


def train(
    config: Config,
    env: EnvSource = None,
    *,
    vector_env: VectorSource = None,
    seed: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    out: Place | None = None,
    label: str | None = None,
    init_from: Place | None = None,
    callback: Callback | None = None,
    device: str | None = None,
    threads: int = 1,
) -> Run:
    """Trains one seed, and returns the run. Other threads can use Python meanwhile.

    Args:
        config: A preset's name, a YAML file or a dictionary.
        env: In place of the config's `env`: a Gymnasium id, or a function that makes a new
            environment at each call. Either gets `env_options` as keywords.
        vector_env: Or a function from a count to a vector environment, in any autoreset mode.
        seed: In place of the config's.
        overrides: Settings to change, such as `{"ppo.clip": 0.1}`.
        out: The run goes in `out/seed-N`. The default is the next free `runs/<config>-<n>`.
        label: Any text to tell it by.
        init_from: A run's folder or a policy's file, whose networks and normalisers it starts with.
        callback: Gets the `Progress` after each iteration. If it returns true, the run is saved,
            evaluated and returned, and can be resumed.
        device: `"cpu"`, or in a build that has them, `"cuda"` or `"wgpu"`.
        threads: For large networks, and built-in environments whose steps are costly.

    Raises:
        ConfigError: Before anything is written.
        RunError: If training diverges, or a file cannot be written.
        KeyboardInterrupt: After Ctrl-C, once the run is saved.
        SystemExit: Likewise after SIGTERM or SIGHUP, with the code 128 plus the signal's number.

    An environment's exception is raised as it is, with a note of the step, once the run is saved.
    """
    seeds = None if seed is None else [seed]
    _native.check_device(device)
    [folder] = create(config, Source(env, vector_env), seeds, overrides, out, label, init_from)
    run = Run(folder, env=env, vector_env=vector_env)
    return run.resume(callback=callback, device=device, threads=threads)
