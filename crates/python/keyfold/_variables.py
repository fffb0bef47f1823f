"""Finds an environment's variables: its attributes, and what its code shares with the program."""

import contextlib
import inspect
import itertools
import pickle
import re
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Env, Space

from keyfold._bytecode import KNOWN_PACKAGES, assignments_of, methods_of, names_read, package_of
from keyfold._generators import GENERATORS, state_of
from keyfold._modules import is_installed

SCALARS = {type(None), bool, int, float, str, bytes, np.bool_, np.float32, np.float64} | {
    np.dtype(f"{sign}int{bits}").type for sign in ("", "u") for bits in (8, 16, 32, 64)
}
CONTAINERS = (list, tuple, dict, set, deque)
#: Names of numbers that may stand for a resource of one process, such as a body in a simulator.
HANDLE = re.compile(r"(^|_)(ids?|uid|pid|fd|port|handle|pointer|ptr|client)$", re.IGNORECASE)
#: How far below a layer, and how far into a list of objects, variables are looked for.
MOST_DEPTH = 3
MOST_OBJECTS = 200
#: The most items of a container of containers that is read in full. A longer container is
#: usually a table of data, and would take seconds.
MOST_NESTED = 2_000


class NotPlain(Exception):
    """A value holds something other than numbers, text, arrays and containers of them."""


class Variable(NamedTuple):
    #: Such as `Corridor.curriculum.level`.
    path: str
    value: Any
    #: The object that has the attribute, or `None` for a global, class or closure variable.
    owner: Any = None
    #: Whether nothing but the environment refers to that object.
    is_owned: bool = False
    #: Whether nothing but that object refers to the value, so that it can be changed in place.
    is_private: bool = False


def plain_copy(value: Any, is_nested: bool = False) -> Any:
    """A copy as numbers, text, arrays, lists, tuples and dicts. A generator gives its state."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is np.ndarray and value.dtype.kind in "buif":
        return value.copy()
    if isinstance(value, GENERATORS) and not is_nested:
        return state_of(value)
    is_rebuilt = kind in (list, tuple, dict)
    if not is_rebuilt and (is_nested or not isinstance(value, list | dict | set | deque)):
        raise NotPlain
    items = list(value.values() if isinstance(value, dict) else value)
    if not SCALARS.issuperset(map(type, items)):
        if len(items) > MOST_NESTED:
            raise NotPlain
        items = [plain_copy(item, is_nested=True) for item in items]
    if isinstance(value, dict):
        return dict(zip(value, items, strict=True))
    return tuple(items) if kind is tuple else items


def size_of(value: Any, most: int) -> int:
    """The number of scalars in a plain value, or any number above `most` if it has more."""
    if isinstance(value, np.ndarray):
        return value.size
    if not isinstance(value, CONTAINERS):
        return 1
    items = value.values() if isinstance(value, dict) else value
    if len(items) > most or SCALARS.issuperset(map(type, items)):
        return len(items)
    return sum(size_of(item, most) for item in items)


def checksum(value: Any) -> int:
    """The checksum of a variable's value, which is the same in every process."""
    if isinstance(value, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(value).data if value.size else b"")
    if isinstance(value, Enum):
        value = value.name
    elif isinstance(value, Iterator):
        value = _position(value)
    elif isinstance(value, set):
        value = sorted(map(repr, value))
    sink = _Crc()
    pickler = pickle.Pickler(sink, protocol=4)
    # Without its memo, pickle gives equal values equal bytes.
    pickler.fast = True
    pickler.dump(plain_copy(value))
    return sink.crc


class _Crc:
    crc = 0

    def write(self, data: Any, /) -> None:
        self.crc = zlib.crc32(data, self.crc)


def _position(iterator: Any) -> Any:
    if inspect.isgenerator(iterator):
        own = inspect.getgeneratorlocals(iterator).items()
        return [value for _, value in own if type(value) in SCALARS]
    if isinstance(iterator, itertools.count):
        return repr(iterator)
    return iterator.__length_hint__() if hasattr(iterator, "__length_hint__") else None


def _is_a_value(value: Any) -> bool:
    if type(value) in SCALARS or isinstance(value, (*GENERATORS, Enum, Iterator)):
        return True
    if isinstance(value, np.ndarray):
        return type(value) is np.ndarray and value.dtype.kind in "buif"
    try:
        plain_copy(value)
    except (NotPlain, RecursionError):
        return False
    return True


def _references(attributes: dict[str, Any], name: str) -> int:
    return sys.getrefcount(attributes[name])


_ONE_REFERENCE = _references({"": []}, "")


def variables_of(layers: list[Any], with_known: bool = False) -> Iterator[Variable]:
    """The variables of an environment and its wrappers. Gymnasium's own need `with_known`."""
    packages = {package_of(type(layer)) for layer in layers} - set(KNOWN_PACKAGES)
    visited = {id(layer) for layer in layers}

    def below(variable: Variable, depth: int) -> Iterator[Variable]:
        path = variable.path
        value = variable.value
        if _is_a_value(value):
            yield variable
            return
        if isinstance(value, Env) and value.unwrapped is not value:
            value = value.unwrapped
        if depth > MOST_DEPTH or id(value) in visited or isinstance(value, type):
            return
        visited.add(id(value))
        if isinstance(value, Space):
            yield from below(Variable(f"{path}.np_random", vars(value).get("_np_random")), depth)
        elif type(value).__name__ == "MjModel":
            # MuJoCo keeps masses, friction and gravity here, and people change them in place.
            yield Variable(path, pickle.dumps(value))
        elif inspect.isfunction(value):
            functions = [value] if _is_the_users(value, packages) else []
            for name, shared in _shared_by(functions).items():
                yield from below(Variable(f"{path}.{name}", shared), depth + 1)
        elif isinstance(value, CONTAINERS):
            yield Variable(f"len({path})", len(value))
            items = value.values() if isinstance(value, dict) else value
            # A set of objects has another order in each process.
            for at, item in enumerate([] if isinstance(value, set) else list(items)[:MOST_OBJECTS]):
                yield from below(Variable(f"{path}[{at}]", item), depth + 1)
        elif _is_the_users(type(value), packages):
            if hasattr(value, "__dict__"):
                is_owned = variable.is_owned and variable.is_private
                yield from attributes(path, value, is_owned, depth + 1)
            for name, slot in inspect.getmembers(type(value), inspect.ismemberdescriptor):
                if not name.startswith("__") and hasattr(value, name):
                    yield from below(Variable(f"{path}.{name}", slot.__get__(value)), depth + 1)

    def attributes(
        path: str, owner: Any, is_owned: bool, depth: int, only: set[str] | None = None
    ) -> Iterator[Variable]:
        own = vars(owner)
        wanted = [name for name in own if only is None or name in only]
        for name in [name for name in wanted if not str(name).lstrip("_").startswith("keyfold")]:
            is_private = _references(own, name) == _ONE_REFERENCE
            yield from below(
                Variable(f"{path}.{name}", own[name], owner, is_owned, is_private), depth
            )

    names = [type(layer).__name__ for layer in layers]
    for at, (layer, name) in enumerate(zip(layers, names, strict=True)):
        path = f"{name}{at}" if name in names[:at] else name
        shared = _shared_by(methods_of(type(layer)), type(layer))
        shared = {name: value for name, value in shared.items() if name not in vars(layer)}
        if with_known or package_of(type(layer)) in packages:
            yield from attributes(path, layer, True, 0)
        else:
            # A wrapper of the user's may assign to an attribute of `self.unwrapped`.
            yield from attributes(path, layer, True, 0, assignments_of(layers[at + 1 :]).changed)
            # A wrapper such as `TransformReward` holds a function of the user's.
            shared |= {name: it for name, it in vars(layer).items() if inspect.isfunction(it)}
        for name, value in shared.items():
            yield from below(Variable(f"{path}.{name}", value), 1)


def _is_the_users(kind: Any, packages: set[str]) -> bool:
    """Whether a class or a function is from the program itself, or from one of `packages`."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_local = kind.__module__ == "__main__" or (file is not None and not is_installed(file))
    return kind is SimpleNamespace or package_of(kind) in packages or is_local


def _is_a_namespace(value: Any) -> bool:
    """Whether `value` is the user's own module or class, whose attributes may be variables."""
    if isinstance(value, ModuleType):
        file = getattr(value, "__file__", None)
        return file is not None and not is_installed(file)
    return isinstance(value, type) and _is_the_users(value, set())


def _shared_by(functions: list[Any], kind: type | None = None) -> dict[str, Any]:
    """The globals, closure variables and attributes of `kind` that `functions` read."""
    found = {}
    for function in functions:
        if package_of(function) in KNOWN_PACKAGES:
            continue
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for operation, name in names_read(function.__code__):
            if operation == "LOAD_GLOBAL" and name in function.__globals__:
                found[name] = function.__globals__[name]
            elif operation == "LOAD_DEREF" and name in cells:
                # A cell is empty until the enclosing function has assigned to it.
                with contextlib.suppress(ValueError):
                    found[name] = cells[name].cell_contents
            elif operation == "LOAD_ATTR" and kind is not None:
                value = inspect.getattr_static(kind, name, None)
                found |= {} if value is None or callable(value) else {name: value}
        read = {name for _, name in names_read(function.__code__) if isinstance(name, str)}
        for name, holder in list(found.items()):
            if name in read and _is_a_namespace(holder):
                own = ((key, it) for key, it in vars(holder).items() if key in read)
                found |= {f"{name}.{key}": it for key, it in own if not callable(it)}
    return found
