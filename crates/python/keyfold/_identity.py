"""Describes the environment that a function made, since the config cannot."""

import contextlib
import dataclasses
import dis
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv

from keyfold._bytecode import assignments_of
from keyfold._generators import GENERATORS
from keyfold._layers import is_one_of
from keyfold._pettingzoo import pettingzoo_types
from keyfold._variables import SCALARS, checksum, variables_of

Description = dict[str, str]
#: The value of what differs from one call of the function to the next.
VARIES = "?"
#: Options that do not change the task.
INCIDENTAL = {
    *("seed", "env_fns", "render_mode", "vectorization_mode", "vector_kwargs", "autoreset_mode"),
    *("num_envs", "batch_size", "num_threads", "thread_affinity_offset", "env_seed", "base_path"),
}
IGNORED_WRAPPERS = ("OrderEnforcing", "PassiveEnvChecker", "RecordVideo", "HumanRendering")
OPERATORS = ("BINARY_OP", "UNARY_NEGATIVE")
ARGUMENTS = "_keyfold_arguments"
MOST_ITEMS = 100
#: The section of a description that has the values of variables.
ATTRIBUTES = "attributes."
#: Names of variables that say how or when an environment was made, and not what its task is.
CIRCUMSTANCE = re.compile(
    r"seed|render|screen|_saved_kwargs|ezpickle|np_random|(start|last)_time"
    r"|(\b|_)(clock|timestamp|t0|started|pid|fd|port|handle|pointer|ptr|client)(\b|_)"
    r"|(log|out|output|save|tmp|temp|run|work|video)_?(dir|folder|path|file)"
)
#: Names of credentials, which a run's files must not hold.
SECRET = re.compile(r"(api|access|private)_?key|token$|secret|passw", re.IGNORECASE)


def _plain(value: Any, depth: int = 0) -> Any:
    """The value as JSON that is the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.ravel()[:MOST_ITEMS].tolist() if value.ndim else value.item()
    if isinstance(value, Enum | os.PathLike):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    parts = _parts(value) if depth < 5 else None
    if isinstance(parts, Mapping):
        items = [it for it in list(parts.items())[:MOST_ITEMS] if not SECRET.search(str(it[0]))]
        return {str(_plain(key)): _plain(item, depth + 1) for key, item in items}
    if parts is not None:
        return [_plain(item, depth + 1) for item in parts[:MOST_ITEMS]]
    return value.__name__ if isinstance(value, type) else type(value).__name__


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | Mapping):
        return value
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.isfunction(value):
        # A lambda has no name, so what it mentions stands for it.
        code = value.__code__
        outer = inspect.getclosurevars(value).nonlocals
        numbers = [it for it in (*code.co_consts, *outer.values()) if isinstance(it, int | float)]
        steps = dis.get_instructions(code)
        signs = [it.argrepr or it.opname for it in steps if it.opname in OPERATORS]
        return [value.__name__, *code.co_names, *signs, *numbers]
    is_record = dataclasses.is_dataclass(value) or type(value).__name__.endswith("Namespace")
    return getattr(value, "__dict__", None) if is_record and not isinstance(value, type) else None


def recording_arguments(make: Callable[[], Any]) -> Any:
    """Calls `make`, and has each environment and wrapper that it constructs keep its arguments."""

    def on_call(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name == "__init__" and frame.f_code.co_argcount:
            names, rest, keywords, values = inspect.getargvalues(frame)
            layer = values[names[0]]
            if issubclass(
                type(layer), (Env, VectorEnv, *pettingzoo_types())
            ) and ARGUMENTS not in vars(layer):
                given = {name: values[name] for name in [*names[1:], rest] if name in values}
                given |= values[keywords] if keywords else {}
                vars(layer)[ARGUMENTS] = _entries(
                    {key: it for key, it in given.items() if not SECRET.search(key)}
                )

    # A profiler could not be put back. Under a profiler, the arguments stay unknown.
    if sys.getprofile():
        return make()
    sys.setprofile(on_call)
    try:
        return make()
    finally:
        sys.setprofile(None)


def _entries(options: Mapping[Any, Any]) -> Description:
    kept = (item for item in options.items() if item[0] not in INCIDENTAL)
    return {key: json.dumps(_plain(it)) for key, it in kept if not isinstance(it, Env | VectorEnv)}


def _under(section: str, entries: Description) -> Description:
    return {f"{section}.{key}": it for key, it in entries.items()}


def named(name: str, options: Mapping[str, Any]) -> Description:
    return {"env": name} | _under("env_options", _entries(options))


def describe(layers: list[Any]) -> Description:
    base, *wrappers = layers
    if hasattr(base, "keyfold_description"):
        inner = base.keyfold_description
    elif isinstance(base, pettingzoo_types()):
        # PettingZoo's own classes are all named `raw_env`.
        name = f"{type(base).__module__}:{type(base).__name__}".removeprefix("__main__:")
        inner = {"env": name} | _under("arguments", vars(base).get(ARGUMENTS, {}))
    elif spec := getattr(base, "spec", None):
        inner = named(f"gymnasium:{spec.id}", spec.kwargs)
    else:
        inner = {"env": type(base).__name__} | _under("arguments", vars(base).get(ARGUMENTS, {}))
    return with_wrappers(inner, wrappers) | _attributes(layers)


def _attributes(layers: list[Any]) -> Description:
    """What was set after the constructors, or read by them from a file, a closure or a global."""
    assigned = assignments_of(layers).changed
    found = {}
    for path, value, owner, *_ in variables_of(
        [it for it in layers if not is_one_of(it, IGNORED_WRAPPERS)], with_known=True
    ):
        name = path.rpartition(".")[2]
        # A shared variable that episodes assign to is a counter, which earlier runs have moved.
        is_a_counter = owner is None and name in assigned
        if (
            is_a_counter
            or name in INCIDENTAL
            or isinstance(value, GENERATORS)
            or SECRET.search(path)
            or CIRCUMSTANCE.search(path.partition(".")[2])
        ):
            continue
        with contextlib.suppress(Exception):
            # Text may be a credential under any name.
            is_short = type(value) in SCALARS and not isinstance(value, str | bytes)
            text = json.dumps(_plain(value)) if is_short else f"crc32 {checksum(value):08x}"
            found[ATTRIBUTES + path] = text
    return found


def with_wrappers(inner: Description, wrappers: list[Any]) -> Description:
    first = sum(key.rpartition(".")[0] == "wrappers" for key in inner)
    for at, layer in enumerate(
        (it for it in wrappers if not is_one_of(it, IGNORED_WRAPPERS)), first
    ):
        arguments = _under(f"wrappers.{at}.arguments", vars(layer).get(ARGUMENTS, {}))
        inner = inner | {f"wrappers.{at}": type(layer).__name__} | arguments
    return inner


def common(first: Description, second: Description) -> Description:
    both = (first | second).items()
    return {key: it if first.get(key) == second.get(key) else VARIES for key, it in both}


def _without_credentials(text: str) -> str:
    """A run of format 2 has kept the credentials in its arguments' dictionaries."""
    return json.dumps(_plain(json.loads(text))) if text.startswith(("{", "[")) else text


def differences(then: Description, now: Description) -> Iterator[str]:
    then = {key: _without_credentials(text) for key, text in then.items()}
    for key in then | now:
        # A class may gain or lose a parameter.
        is_optional = not {"arguments", "attributes"}.isdisjoint(key.split("."))
        is_unknown = is_optional and not (key in then and key in now)
        if then.get(key) not in (VARIES, now.get(key)) and not is_unknown:
            yield f"`{key}` was {then.get(key, 'absent')} and is {now.get(key, 'absent')}"
