"""What the environment is that a function made, since its config cannot say."""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keyfold._layers import is_gymnasiums, is_one_of

Description = dict[str, str]
#: The value of what differs from one call of the function to the next.
VARIES = "?"
#: Options that do not change the task.
INCIDENTAL = {
    *("env", "seed", "render_mode", "vectorization_mode", "vector_kwargs", "autoreset_mode"),
    *("num_envs", "batch_size", "num_threads", "thread_affinity_offset", "env_seed", "base_path"),
}
BYSTANDERS = ("OrderEnforcing", "PassiveEnvChecker", "RecordVideo", "HumanRendering")


def _plain(value: Any, depth: int = 0) -> Any:
    """As JSON that is the same in every process."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if depth < 4 and isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value[:100]]
    if depth < 4 and isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item, depth + 1) for key, item in value.items()}
    if depth < 4 and inspect.isfunction(value):
        # A lambda has no name, so what it mentions stands for it.
        code, outer = value.__code__, inspect.getclosurevars(value).nonlocals
        numbers = [it for it in (*code.co_consts, *outer.values()) if isinstance(it, int | float)]
        return [value.__name__, *code.co_names, *numbers]
    return value.__name__ if isinstance(value, type) else type(value).__name__


def _options(layer: Any) -> dict[str, Any]:
    """What a new layer was made with, as far as it shows."""
    own = vars(layer)
    given = own.get("_saved_kwargs")
    if given is None and is_gymnasiums(layer) and hasattr(layer, "env"):
        given = {}
    if given is None:
        parameters = inspect.signature(type(layer).__init__).parameters if own else {}
        names = [name for name in list(parameters)[1:] if name not in INCIDENTAL]
        given = {name: own[key] for name in names for key in (f"_{name}", name) if key in own}
        if len(given) < len(names):
            # Some went under other names.
            numbers = (it for it in own.items() if isinstance(it[1], int | float | np.number))
            given = {name: it for name, it in numbers if not name.startswith("_")} | given
    return {name: _plain(value) for name, value in given.items() if name not in INCIDENTAL}


def describe_wrappers(wrappers: list[Any]) -> Iterator[Any]:
    for layer in wrappers:
        if not is_one_of(layer, BYSTANDERS):
            name, options = type(layer).__name__, _options(layer)
            yield {name: options} if options else name


def describe(layers: list[Any]) -> Description:
    base, *wrappers = layers
    if hasattr(base, "keyfold_description"):
        return with_wrappers(base.keyfold_description, wrappers)
    if spec := getattr(base, "spec", None):
        name, section, options = f"gymnasium:{spec.id}", "env_options", spec.kwargs
    else:
        name, section, options = type(base).__name__, "attributes", _options(base)
    return with_wrappers(named(name, section, options), wrappers)


def named(name: str, section: str, options: Mapping[str, Any]) -> Description:
    kept = (item for item in options.items() if item[0] not in INCIDENTAL)
    return {"env": name} | {f"{section}.{key}": json.dumps(_plain(it)) for key, it in kept}


def with_wrappers(inner: Description, wrappers: list[Any]) -> Description:
    first = sum(key.startswith("wrappers.") for key in inner)
    outer = enumerate(describe_wrappers(wrappers), first)
    return inner | {f"wrappers.{at}": json.dumps(wrapper) for at, wrapper in outer}


def common(first: Description, second: Description) -> Description:
    return {
        key: it if first.get(key) == second.get(key) else VARIES
        for key, it in (first | second).items()
    }


def differences(then: Description, now: Description) -> Iterator[str]:
    for key in then | now:
        if then.get(key) not in (VARIES, now.get(key)):
            yield f"`{key}` was {then.get(key, 'absent')} and is {now.get(key, 'absent')}"
