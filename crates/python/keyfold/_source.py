"""The user's code for a run: the environments that it makes, and any network and loss."""

import contextlib
import copy
import errno
import inspect
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from keyfold import _native
from keyfold._array_code import ArrayCode, array_env_name, is_array_env, network_name
from keyfold._array_env import ArrayEnv
from keyfold._batches import EnvBatch, EnvList
from keyfold._calls import Reply, Request
from keyfold._classes import env_class_named, maker_in_module, maker_of_id, name_of, wrappers_of
from keyfold._env_settings import EnvSettings
from keyfold._generators import GLOBAL_DRAWS
from keyfold._identity import ATTRIBUTES, Description, common, differences, recording_arguments
from keyfold._layers import layers_of
from keyfold._network import Network, NetworkCode, NetworkSource
from keyfold._pettingzoo import joint_env, pettingzoo_types, users_layers
from keyfold._pool import pool_of_id, reseeded
from keyfold._scores import RewardLayer
from keyfold._vectors import VectorBatch, vector_batch
from keyfold.array import Array

#: A function may give one of Gymnasium's environments, or one of PettingZoo's.
EnvSource = str | Callable[..., Any] | ArrayEnv | type[ArrayEnv] | None
VectorSource = Callable[..., VectorEnv[Any, Any, Any]] | None
#: From PPO's terms to a scalar, or to a scalar and metrics by name.
Loss = Callable[[_native.Terms], Array | tuple[Array, Mapping[str, Any]]] | None
FAMILIES = ("gymnasium:", "python:", "envpool:", "pettingzoo:")
EVAL = "eval_env"
#: The system's errors for memory, space or files that have run out.
EXHAUSTED = (errno.ENOMEM, errno.ENOSPC, errno.EMFILE, errno.ENFILE)


def _name(source: Any) -> str:
    if isinstance(source, str):
        return source if source.startswith((*FAMILIES, "array:", "c:")) else f"gymnasium:{source}"
    if is_array_env(source):
        return array_env_name(source)
    return "python:" + (name_of(source) or getattr(source, "__name__", type(source).__name__))


def _is_machine_failure(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_exhausted = isinstance(error, OSError) and error.errno in EXHAUSTED
    # PyTorch has a class of its own.
    is_of_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return is_exhausted or is_of_memory or _is_machine_failure(error.__cause__)


@dataclass
class Source:
    env: EnvSource = None
    vector_env: VectorSource = None
    eval_env: EnvSource = None
    network: NetworkSource = None
    loss: Loss = None
    #: Whether a run must continue in the array environment that it began in.
    checks_env: bool = True
    #: Whether the run has a callback, which may change what the environments use.
    has_callback: bool = False
    array_code: ArrayCode = field(default_factory=ArrayCode)
    #: What the functions made when the run began, if they have to make it again.
    expected: Description = field(default_factory=dict)
    #: Whether anything except the environment's id or class may differ, as after a repair.
    is_lenient: bool = False
    #: For training and for evaluation: the latest settings, and what a function made for them.
    _made: dict[bool, tuple[str, Description]] = field(default_factory=dict, init=False)
    #: The wrappers that change the rewards of the latest training environments, if a dataset's
    #: rewards have to agree with them, and the same wrappers of the latest evaluation environments.
    training_reward_layers: list[RewardLayer] | None = field(default_factory=list, init=False)
    evaluation_reward_layers: list[RewardLayer] = field(default_factory=list, init=False)
    #: The modules that define the latest plain environments and their wrappers.
    env_modules: set[str] = field(default_factory=set, init=False)
    #: Whether the latest environments were a vector, which cannot be divided among workers.
    steps_its_own_envs: bool = field(default=False, init=False)
    #: The training environments that have been made in this process, and for each worker process
    #: a function that calls the worker's environments.
    _training_batches: list[EnvBatch] = field(default_factory=list, init=False)
    worker_shares: Sequence[Callable[[Request], list[Reply]]] = field(default=(), init=False)
    #: The environments' latest exceptions, each with the text that an error would quote.
    _errors: deque[tuple[str, BaseException]] = field(
        default_factory=lambda: deque(maxlen=64), init=False
    )

    def __post_init__(self) -> None:
        if self.env is not None and self.vector_env is not None:
            raise TypeError("give `env` or `vector_env`, not both")
        kind = self.network if isinstance(self.network, type) else type(self.network)
        if self.network is not None and not issubclass(kind, Network):
            raise TypeError(
                f"`network` is {self.network!r}, but must be a `keyfold.Network`; to change the "
                'built-in network, pass `overrides={"network.hidden": [...]}`'
            )
        if self.loss is not None and not callable(self.loss):
            raise TypeError(f"`loss` is {self.loss!r}, but must be a function of PPO's terms")
        if is_array_env(self.vector_env) or is_array_env(self.eval_env):
            raise TypeError(
                "an ArrayEnv goes in `env`; `eval.env_options` changes it for evaluations"
            )
        for given in (None if is_array_env(self.env) else self.env, self.vector_env, self.eval_env):
            is_id = isinstance(given, str) and given is not self.vector_env
            if not (given is None or callable(given) or is_id):
                raise TypeError(
                    f"{given} is no id or function; keyfold makes several environments, so pass "
                    "a function such as `env=lambda: gymnasium.make(...)`, or "
                    "`vector_env=lambda count: ...`"
                )

    def name(self) -> str | None:
        """The value of the config's `env`, if this replaces it."""
        given = self.env or self.vector_env
        return _name(given) if given else None

    def overrides(self) -> dict[str, str]:
        """The settings that name this source's environment and network in a config."""
        kind = None if self.network is None else network_name(self.network)
        return {key: it for key, it in {"env": self.name(), "network.kind": kind}.items() if it}

    def check_use(self, config: Mapping[str, Any]) -> None:
        """Refuses a config that would leave this source's environment or network unused."""
        kind = config["network"]["kind"]
        if self.network is not None and not kind.startswith("python:"):
            raise _native.ConfigError(
                f"the config's `network.kind` is `{kind}`, so `network` would not be used"
            )
        env = config["env"]
        own = self.name()
        if is_array_env(self.env):
            is_in_its_place = env.startswith("array:") and env.count(":") > 1
        elif own and own.startswith("c:"):
            # The config has the library's absolute path.
            is_in_its_place = env.startswith("c:") and Path(env).name == Path(own[2:]).name
        else:
            is_in_its_place = callable(self.env or self.vector_env) and env.startswith("python:")
        if own and own != env and not is_in_its_place:
            raise _native.ConfigError(
                f"the config's `env` is `{env}`, so `{own}` would not be used"
            )

    def registry(self) -> _native.Registry:
        return _native.Registry(self)

    def network_code(self, settings: str) -> NetworkCode:
        return self.array_code.network(settings, self.network)

    def traced_env(self, settings: str) -> _native.TracedEnv:
        return self.array_code.env(settings, self.env)

    def make(self, text: str, count: int, is_rendered: bool, seed: int) -> EnvList | VectorBatch:
        settings = EnvSettings.parse(text, is_rendered)
        is_other = settings.is_evaluation and self.eval_env is not None
        name = _name(self.eval_env) if is_other else settings.env
        own: Any = self.eval_env if is_other else self.env or self.vector_env
        function = own if callable(own) and name.startswith("python:") else None
        is_vector = function is not None and not is_other and own is self.vector_env
        with GLOBAL_DRAWS.ignored():
            batch = _batch(name, function, is_vector, settings, count, seed)
        self.steps_its_own_envs = not isinstance(batch, EnvList)
        if isinstance(batch, EnvList):
            layers = users_layers(layers_of(batch.envs[0].env))
            self.env_modules = {type(it).__module__ for it in layers}
        if not settings.takes_turns:
            batch.make_spare = partial(_batch, name, function, is_vector, settings, 1, seed)
        if settings.is_evaluation:
            self.evaluation_reward_layers = batch.reward_layers
        else:
            self.training_reward_layers = (
                None if settings.scores_innermost_env else batch.reward_layers
            )
        if is_other or (function and not settings.is_evaluation):
            try:
                self._note(text, is_other, batch.describe())
            except _native.ConfigError:
                batch.close()
                raise
        if not settings.is_evaluation:
            batch.on_close = self._training_batches.remove
            self._training_batches.append(batch)
        return batch

    def call_envs(self, request: Request) -> list[Reply]:
        """The reply of each training environment. This process has the first share of them."""
        shares = [*(batch.call_each for batch in self._training_batches), *self.worker_shares]
        if not shares:
            raise ValueError(
                "`call_envs` needs environments that are written in Python, and this run's are "
                "built in or compiled"
            )
        return [reply for share in shares for reply in share(request)]

    def _note(self, text: str, is_other: bool, made: Description) -> None:
        if is_other:
            made = {EVAL if key == "env" else f"{EVAL}.{key}": it for key, it in made.items()}
        is_first = is_other not in self._made
        self._made[is_other] = text, made if is_first else common(self._made[is_other][1], made)
        then = {key: it for key, it in self.expected.items() if key.startswith(EVAL) == is_other}
        if not (then and is_first and (found := list(differences(then, made)))):
            return
        problem = f"this is not the environment that the run began with: {', '.join(found)}"
        # Unlike an argument, a variable may differ for reasons that are not part of the task.
        is_doubtful = all(ATTRIBUTES in text.partition(" ")[0] for text in found)
        if is_doubtful or (self.is_lenient and then.get("env") == made.get("env")):
            warnings.warn(problem, stacklevel=2)
        else:
            raise _native.ConfigError(f"{problem}. If that is meant, pass `check_env=False`")

    def description(self) -> Description:
        """Describes what the functions make, once a config has been checked against them."""
        for text, made in list(self._made.values()):
            # A second call shows what is not part of the task, such as a port.
            if len(made) > 1:
                self.make(text, 1, False, 0).close()
        return {key: it for _, made in self._made.values() for key, it in made.items()}

    def evaluation_name(self) -> str | None:
        """The name of `eval_env` as a config's `env` would have it, if there is one."""
        return None if self.eval_env is None else _name(self.eval_env)

    def keep(self, text: str, error: BaseException) -> bool:
        """Keeps an environment's exception, and returns whether it is the machine's fault."""
        self._errors.append((text, error))
        return _is_machine_failure(error)

    def cause_of(self, failure: str | None = None) -> BaseException | None:
        """The exception that an error quotes, or else the latest."""
        quoted = (error for text, error in reversed(self._errors) if text in (failure or text))
        return next(quoted, None)

    def _without_repeats(self, failure: str) -> str:
        """`failure` without the exception's own text, or an override that the user never wrote."""
        for text, _ in self._errors:
            failure = failure.replace(text, "the exception above")
        for key, name in self.overrides().items():
            failure = failure.removeprefix(f'overrides["{key}"] = "{name}": ')
        return failure

    @contextlib.contextmanager
    def raising(self) -> Iterator[None]:
        """Puts an environment's own exception in the place of the error that it caused."""
        try:
            yield
        except (_native.ConfigError, _native.RunError) as failure:
            error = self.cause_of(str(failure))
            if error is None:
                raise
            if not isinstance(error, _native.ConfigError):
                error.add_note(f"keyfold: {self._without_repeats(str(failure))}")
            if isinstance(error, TypeError) and "`env_options`" in str(failure):
                error.add_note('To leave those out, pass `overrides={"env_options": {}}`.')
            raise error from error.__cause__
        finally:
            self._errors.clear()


def _batch(
    name: str, function: Any, is_vector: bool, settings: EnvSettings, count: int, seed: int
) -> EnvList | VectorBatch:
    family, _, id = name.partition(":")
    # Only the first environment is described, since recording its arguments slows it down.
    is_to_describe = function is not None
    if family == "gymnasium":
        function = maker_of_id(id, settings.folder)
    elif family == "pettingzoo":
        function = maker_in_module(id, settings.folder)
    elif family == "dataset" and settings.dataset:
        # Minari is an extra, which other runs do not import.
        from keyfold._dataset_spaces import DatasetSpaces

        function = partial(DatasetSpaces, settings.dataset)
    elif family == "python" and function is None:
        if ":" not in id:
            raise _native.ConfigError(
                f"`{name}` was made by a function; pass that as `env` or `vector_env`, from "
                "Python. The command can evaluate with `--set env=gymnasium:ID`, and a config can "
                "name a class as `python:MODULE:CLASS`"
            )
        function = env_class_named(id, settings.folder)
    is_vector_class = isinstance(function, type) and issubclass(function, VectorEnv)
    subject = "a `vector_env`" if is_vector else f"`{name}`"
    is_vector = is_vector or is_vector_class or family == "envpool"
    if is_vector and settings.workers not in ("auto", 0):
        raise _native.ConfigError(
            f"`env_workers` asks for worker processes, but {subject} steps its own environments; "
            "leave it out"
        )
    wrappers_for = cache(partial(wrappers_of, settings))
    is_plain_class = isinstance(function, type) and issubclass(function, gymnasium.Env)
    if not is_vector and (family == "gymnasium" or is_plain_class):
        # The kind of environment is known, so a wrong wrapper is refused before one is made.
        wrappers_for("plain")
    options = settings.options
    if settings.is_rendered and (
        family != "python" or "render_mode" in inspect.signature(function).parameters
    ):
        options = options | {"render_mode": "rgb_array"}

    def call(*arguments: int) -> Any:
        nonlocal is_to_describe
        make = partial(function, *arguments, **copy.deepcopy(options))
        is_first = is_to_describe
        is_to_describe = False
        return recording_arguments(make) if is_first else make()

    def single() -> Any:
        env = call()
        if isinstance(env, pettingzoo_types()):
            return joint_env(wrappers_for("pettingzoo")(env), settings)
        if not isinstance(env, gymnasium.Env) or isinstance(env, VectorEnv):
            raise TypeError(f"`env` gave {env}, not an Env; a VectorEnv goes in `vector_env`")
        return wrappers_for("plain")(env)

    def vector(size: int) -> Any:
        wrap = wrappers_for("vector")
        if family == "envpool":
            return wrap(pool_of_id(id, size, seed, options))
        envs = call(size)
        if not isinstance(envs, VectorEnv) or envs.num_envs != size:
            raise TypeError(f"`vector_env({size})` must give a VectorEnv of {size}, not {envs}")
        return wrap(reseeded(envs, seed))

    if is_vector:
        return vector_batch(vector, count, settings)
    return EnvList(single, count, settings)
