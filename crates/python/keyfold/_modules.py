"""A worker imports the program's own modules afresh, so it is told what was set in them since."""

import contextlib
import inspect
import os
import pickle
import site
import sys
import sysconfig
import time
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from keyfold._native import ConfigError

_STARTED = time.time()
_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    os.path.dirname(__file__),
)


def is_installed(file: str) -> bool:
    """Whether a module's file belongs to Python or to a package, and not to the user's program."""
    return file.startswith(_INSTALLED)


class State(NamedTuple):
    #: The module's globals and its classes' attributes, by the class's name and their own.
    values: dict[tuple[str, str], bytes]
    #: What its functions do, if its file has been written while the program ran.
    code: dict[tuple[str, str], Any] | None


def _members(module: ModuleType) -> Iterator[tuple[tuple[str, str], Any]]:
    own = list(vars(module).items())
    classes = [
        (name, it) for name, it in own if isinstance(it, type) and it.__module__ == module.__name__
    ]
    for owner, members in [("", own), *((name, list(vars(it).items())) for name, it in classes)]:
        yield from (((owner, name), value) for name, value in members)


def _values(module: ModuleType) -> dict[tuple[str, str], bytes]:
    values = {}
    for place, value in _members(module):
        is_code = inspect.isroutine(value) or isinstance(value, type | ModuleType)
        if not (is_code or place[1].startswith("__")):
            # What cannot be sent, such as a connection, stays as the worker imported it.
            with contextlib.suppress(Exception):
                values[place] = pickle.dumps(value)
    return values


def _code(module: ModuleType) -> dict[tuple[str, str], Any]:
    codes = ((place, it.__code__) for place, it in _members(module) if inspect.isfunction(it))
    return {
        place: (
            code.co_code,
            code.co_names,
            [it for it in code.co_consts if isinstance(it, int | float | str)],
        )
        for place, code in codes
    }


def snapshot() -> dict[str, State]:
    states = {}
    for name, module in list(sys.modules.items()):
        loader = getattr(module, "__dict__", {}).get("__loader__")
        path = getattr(module, "__dict__", {}).get("__file__")
        if loader and path and name != "__main__" and not is_installed(path):
            is_written = os.path.exists(path) and os.path.getmtime(path) > _STARTED
            is_plain = type(loader) is SourceFileLoader
            states[name] = State(
                _values(module), _code(module) if is_written and is_plain else None
            )
    return states


def adopt(states: dict[str, State]) -> None:
    """Gives each module in `states` its state when it is imported."""

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            values, code = states[self.name]
            fresh = _values(module)
            if code is not None and any(code.get(at, it) != it for at, it in _code(module).items()):
                raise ConfigError(
                    f"{self.path} has changed since it was imported, so a worker would train on "
                    "other code; reload it, or train one `seed` at a time"
                )
            for (owner, name), value in values.items():
                if fresh.get((owner, name)) != value:
                    with contextlib.suppress(Exception):
                        setattr(
                            getattr(module, owner) if owner else module, name, pickle.loads(value)
                        )

    class Finder:
        def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec = PathFinder.find_spec(name, path) if name in states else None
            if spec and type(spec.loader) is SourceFileLoader:
                spec.loader = Loader(name, spec.loader.path)
            return spec

    sys.meta_path.insert(0, Finder())
