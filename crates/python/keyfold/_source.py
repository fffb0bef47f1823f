"""Where the environments come from that a config names as `gymnasium:ID` or `python:NAME`."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from keyfold import _native
from keyfold._batches import Apart, Singles, Vector, vector_batch

EnvSource = str | Callable[..., gymnasium.Env[Any, Any]] | None
VectorSource = Callable[..., VectorEnv[Any, Any, Any]] | None


@dataclass
class Source:
    env: EnvSource = None
    vector_env: VectorSource = None
    #: The first exception from an environment.
    error: BaseException | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.env is not None and self.vector_env is not None:
            raise TypeError("give `env` or `vector_env`, not both")
        given = self.vector_env if self.env is None else self.env
        if not (given is None or callable(given) or isinstance(self.env, str)):
            raise TypeError(
                f"{given} is no id or function; keyfold makes several environments, so pass "
                "`env=lambda: gymnasium.make(...)`, or `vector_env=lambda count: ...`"
            )

    def name(self) -> str | None:
        """The value of the config's `env`, if this replaces it."""
        if isinstance(self.env, str):
            return "gymnasium:" + self.env.removeprefix("gymnasium:")
        make = self.env or self.vector_env
        return make and "python:" + getattr(make, "__name__", type(make).__name__)

    def check_use(self, env: str) -> None:
        """Refuses to be passed over for the `env` of a config."""
        own = self.name()
        if own and own != env and not (own.startswith("python:") and env.startswith("python:")):
            raise _native.ConfigError(
                f"the config's `env` is `{env}`, so `{own}` would not be used"
            )

    def registry(self) -> _native.Registry:
        return _native.Registry(self)

    def make(
        self, name: str, options: str, count: int, is_filmed: bool
    ) -> Singles | Vector | Apart:
        (family, _, id), keywords = name.partition(":"), json.loads(options)
        make: Callable[..., Any]
        if family == "gymnasium":
            make = partial(gymnasium.make, id)
            keywords |= {"render_mode": "rgb_array"} if is_filmed else {}
        elif self.vector_env:
            return vector_batch(partial(self.vector_env, **keywords), count)
        elif callable(self.env):
            make = self.env
        else:
            raise _native.ConfigError(
                f"`{name}` was made by a function; pass that as `env` or `vector_env`, from Python"
            )
        envs = [make(**keywords) for _ in range(count)]
        if not isinstance(envs[0], gymnasium.Env):
            raise TypeError(f"`env` gave {envs[0]}, not an Env; a VectorEnv goes in `vector_env`")
        return Singles(envs)

    def keep(self, error: BaseException) -> None:
        self.error = self.error or error

    @contextlib.contextmanager
    def raising(self) -> Iterator[None]:
        """Puts an environment's own exception in the place of the error that it caused."""
        self.error = None
        try:
            yield
        except (_native.ConfigError, _native.RunError) as failure:
            error, self.error = self.error, None
            if error is None:
                raise
            error.add_note(f"keyfold: {failure}")
            if isinstance(error, TypeError) and "`env_options`" in str(failure):
                error.add_note('To leave those out, pass `overrides={"env_options": {}}`.')
            raise error from error.__cause__
