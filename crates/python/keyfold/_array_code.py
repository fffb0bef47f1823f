"""Finds the array code that a config names: a network or an array environment."""

import inspect
import json
import sys
from typing import Any

from keyfold import _native
from keyfold._array_env import ArrayEnv, trace_env
from keyfold._classes import class_named
from keyfold._network import Network, NetworkCode, NetworkSource
from keyfold._values import decode


def is_array_env(given: Any) -> bool:
    is_a_class = isinstance(given, type) and issubclass(given, ArrayEnv)
    return is_a_class or isinstance(given, ArrayEnv)


def _path_of(given: Any) -> str:
    """`MODULE:CLASS`. The module is `_` unless importing the class would give `given` again."""
    kind = given if isinstance(given, type) else type(given)
    is_found = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is given
    return (
        f"{kind.__module__ if is_found and kind.__module__ != '__main__' else '_'}:{kind.__name__}"
    )


def network_name(network: Network | type[Network]) -> str:
    """The value of `network.kind` for `network`."""
    return f"python:{_path_of(network)}"


def array_env_name(env: Any) -> str:
    """The value of `env` for an `ArrayEnv` or a class of them."""
    return f"array:{_path_of(env)}"


class ArrayCode:
    """Keeps what has been traced, so that all seeds of a call share one trace."""

    def __init__(self) -> None:
        self._networks: dict[str, NetworkCode] = {}
        self._envs: dict[str, _native.TracedEnv] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker process traces anew.
        return ArrayCode, ()

    def network(self, text: str, given: NetworkSource) -> NetworkCode:
        """The network for the JSON `text` of a name, options and a folder."""
        if text not in self._networks:
            network = _make(Network, given, "network", **decode(json.loads(text)))
            self._networks.setdefault(text, NetworkCode(network))
        return self._networks[text]

    def env(self, text: str, given: Any) -> _native.TracedEnv:
        """The same for an array environment."""
        if text not in self._envs:
            settings = decode(json.loads(text))
            options = settings["options"]
            has_limit = "max_episode_steps" in options
            limit = options.pop("max_episode_steps", None)
            env = _make(ArrayEnv, given if is_array_env(given) else None, "env", **settings)
            self._envs.setdefault(
                text, trace_env(env, limit if has_limit else env.max_episode_steps)
            )
        return self._envs[text]


def _make(
    base: type[Any],
    given: Any,
    keyword: str,
    name: str,
    options: dict[str, Any],
    folder: str | None,
) -> Any:
    """The instance of `base` that is `given`, or else the one that `name` names."""
    path = name.partition(":")[2]
    if given is None:
        if path.startswith("_:"):
            raise _native.ConfigError(
                f"the run's `{keyword}` is a `{path[2:]}` that was given from Python; pass it "
                f"again as `{keyword}=`, as in `keyfold.Run(path, {keyword}=...)`"
            )
        if ":" not in path:
            raise _native.ConfigError(f"name a class as `{name.partition(':')[0]}:MODULE:CLASS`")
        given = class_named(path, base, folder)
    if not isinstance(given, type):
        if options:
            raise _native.ConfigError(
                f"an instance takes no options such as '{next(iter(options))}'; pass its class"
            )
        return given
    try:
        inspect.signature(given).bind(**options)
    except TypeError as error:
        raise _native.ConfigError(f"{given.__name__}() {error}") from None
    return given(**options)
