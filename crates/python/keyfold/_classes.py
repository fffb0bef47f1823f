"""The classes that a config names. Nothing else is ever called."""

import copy
import difflib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from keyfold._array_env import ArrayEnv
from keyfold._env_settings import EnvSettings
from keyfold._native import ConfigError
from keyfold._pettingzoo import pettingzoo_types

#: The folders that have been added to the path.
_ADDED: set[str] = set()


def module_named(name: str, folder: str | None) -> ModuleType:
    """Imports a module that is installed, in `folder` or in the current folder."""
    for place in (folder, os.getcwd()):
        if place and place not in sys.path:
            sys.path.append(place)
            _ADDED.add(place)
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        if name == "ale_py":
            raise ConfigError("Atari needs `pip install ale-py opencv-python-headless`") from None
        raise ConfigError(
            f"there is no module `{name}`; install it, or put it beside the config"
        ) from None
    found = Path(getattr(module, "__file__", None) or "")
    own = Path(folder or "", found.name)
    if str(found.parent) in _ADDED and own.is_file() and own.read_bytes() != found.read_bytes():
        raise ConfigError(f"{found} is in use, so {own} needs a process of its own")
    return module


def class_named(
    name: str, base: type | tuple[type, ...], folder: str | None, home: ModuleType | None = None
) -> Any:
    """`name` is `MODULE:CLASS`, or else a class in `home`."""
    path, _, own = (part.strip() for part in name.rpartition(":"))
    module = module_named(path, folder) if path else home
    found = reduce(lambda outer, inner: getattr(outer, inner, None), own.split("."), module)
    if isinstance(found, type) and issubclass(found, base):
        return found
    if found is not None:
        first = base[0] if isinstance(base, tuple) else base
        if first is gymnasium.Env and isinstance(found, type) and issubclass(found, ArrayEnv):
            raise ConfigError(f"`{name}` is an ArrayEnv, so name it as `array:{name}`")
        package = first.__module__.partition(".")[0]
        raise ConfigError(f"`{name}` is no subclass of `{package}.{first.__name__}`")
    close = difflib.get_close_matches(own, dir(module), 1)
    advice = f"did you mean `{close[0]}`?" if close else "name your own as `MODULE:CLASS`"
    raise ConfigError(f"`{getattr(module, '__name__', '')}` has no class `{own}`; {advice}")


def _env_types() -> tuple[type, ...]:
    return gymnasium.Env, VectorEnv, *pettingzoo_types()


def env_class_named(name: str, folder: str | None) -> Any:
    """The class `MODULE:CLASS` of a plain, a vector or a PettingZoo environment."""
    # PettingZoo's classes are known only once the user's module has imported them.
    if path := name.rpartition(":")[0].strip():
        module_named(path, folder)
    return class_named(name, _env_types(), folder)


def maker_in_module(name: str, folder: str | None) -> Any:
    """The function of a PettingZoo module that makes its environments."""
    module = module_named(name, folder)
    make = getattr(module, "parallel_env", None) or getattr(module, "env", None)
    if not callable(make):
        raise ConfigError(f"the module `{name}` has no function `parallel_env` or `env`")
    return make


def name_of(kind: Any) -> str | None:
    """The name by which `class_named` finds the class, in another process too."""
    if not (isinstance(kind, type) and issubclass(kind, _env_types())):
        return None
    module = sys.modules.get(kind.__module__)
    is_found = kind.__module__ != "__main__" and getattr(module, kind.__name__, None) is kind
    return f"{kind.__module__}:{kind.__name__}" if is_found else None


def maker_of_id(name: str, folder: str | None) -> Callable[..., gymnasium.Env[Any, Any]]:
    """`name` is `ID` or `MODULE:ID`."""
    path, _, id = name.rpartition(":")
    may_be_atari = id.startswith("ALE/") or importlib.util.find_spec("ale_py")
    if path or (id not in gymnasium.registry and may_be_atari):
        module_named(path or "ale_py", folder)
    return partial(gymnasium.make, id)


def wrappers_of(settings: EnvSettings, env_kind: str) -> Callable[[Any], Any]:
    """A function that puts an environment of this kind in the config's wrappers."""
    base: Any
    base, home_name = {
        "plain": (gymnasium.Wrapper, "gymnasium.wrappers"),
        "vector": (VectorWrapper, "gymnasium.wrappers.vector"),
        "pettingzoo": (pettingzoo_types(), "pettingzoo.utils.wrappers"),
    }[env_kind]
    home = importlib.import_module(home_name)
    wrappers = []
    for entry in settings.wrappers:
        [(name, options)] = entry.items() if isinstance(entry, dict) else [(entry, None)]
        kind = class_named(name, base, settings.folder, home)
        wrappers.append((name, kind, _with_tuples(kind, options or {})))

    def wrap(env: Any) -> Any:
        try:
            for name, kind, options in wrappers:
                try:
                    env = kind(env, **copy.deepcopy(options))
                except Exception as error:
                    raise ConfigError(f"the wrapper `{name}` failed: {error!r}") from error
        except ConfigError:
            env.close()
            raise
        return env

    return wrap


def _with_tuples(kind: type, options: dict[str, Any]) -> dict[str, Any]:
    """YAML has lists, and some of Gymnasium's own wrappers insist on tuples."""
    if not kind.__module__.startswith("gymnasium."):
        return options
    hints = {name: str(it.annotation) for name, it in inspect.signature(kind).parameters.items()}
    return {
        name: tuple(value) if isinstance(value, list) and "tuple" in hints.get(name, "") else value
        for name, value in options.items()
    }
