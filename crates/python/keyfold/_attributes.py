"""Saving the attributes that an environment changes as it runs, such as counters and generators.

An attribute is restored if it is plain data that only the environment holds. Any other variable
that has changed is compared with its checksum instead, so that a resume knows when it is not exact.
"""

import contextlib
import copy
import functools
import re
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keyfold._bytecode import assignments_of, write_only_attributes
from keyfold._generators import GENERATORS, is_unseeded, set_state
from keyfold._native import ConfigError
from keyfold._values import decode, encode
from keyfold._variables import (
    HANDLE,
    SCALARS,
    NotPlain,
    Variable,
    checksum,
    plain_copy,
    size_of,
    variables_of,
)

#: The most items of a value that is copied before every reset, once it is known to change. A longer
#: list is usually a history, whose copies would take ever longer.
MOST_COPIED = {np.ndarray: 100_000, dict: 20_000, set: 20_000, object: 2_000}
#: A saved value of these types can be restored over a value of another type.
REBUILT = (*SCALARS, list, tuple, dict, np.ndarray)
#: The most items of a value that a checkpoint holds.
MOST_SAVED = 1_000_000
#: Copies of attributes, by the paths of their objects and then by their names.
Copies = dict[str, dict[str, Any]]


class _Baseline(NamedTuple):
    checksum: int | None
    kind: type
    #: The value itself, if it may be changed in place.
    private_value: Any


def _checksum(value: Any) -> int | None:
    try:
        return checksum(value)
    except Exception:
        # A dictionary may have keys that cannot be pickled.
        return None


def _is_immutable(value: Any) -> bool:
    return type(value) in SCALARS or type(value) is tuple


def _is_small(value: Any) -> bool:
    most = next(most for kind, most in MOST_COPIED.items() if isinstance(value, kind))
    return size_of(value, most) <= most


def _reference(owner: Any) -> Callable[[], Any]:
    """The object may hold a resource, which has to be freed when the environment drops it."""
    try:
        return weakref.ref(owner)
    except TypeError:
        return lambda: owner


class Attributes:
    """The variables of one environment and its wrappers."""

    def __init__(self, layers: list[Any]) -> None:
        self._layers = layers
        self._resets = 0
        self._baseline: dict[str, _Baseline] = {}
        #: The objects whose attributes may be written, by their paths.
        self._owners: dict[str, Callable[[], Any]] = {}
        #: The paths of the attributes that are copied before each reset, besides the scalars.
        self._copied: set[str] = set()
        self._assignments = assignments_of(layers)
        self._take_baseline(has_checksums=False)

    def _take_baseline(self, has_checksums: bool) -> None:
        # A reference held here would make a value look shared.
        self._baseline.clear()
        self._owners.clear()
        for path, value, owner, is_owned, is_private in variables_of(self._layers):
            self._baseline[path] = _Baseline(
                _checksum(value) if has_checksums else None,
                type(value),
                value if is_private else None,
            )
            if is_owned:
                self._owners[path.rpartition(".")[0]] = _reference(owner)
                if isinstance(value, GENERATORS) and not path.endswith("._np_random"):
                    self._copied.add(path)

    def after_reset(self) -> None:
        self._resets += 1
        if self._resets == 1:
            # A resumed environment has had a first reset too, and keeps what that reset sets up.
            self._take_baseline(has_checksums=True)
        elif self._resets.bit_count() == 1:
            # Checks at doubling intervals find what has to be copied, and cost little in total.
            self._changed(lambda it: self._is_writable(it) and _is_small(it.value))

    def _changed(self, is_wanted: Callable[[Variable], bool] | None = None) -> list[Variable]:
        changed = []
        for variable in filter(is_wanted, variables_of(self._layers)):
            baseline = self._baseline.get(variable.path)
            if baseline is None or baseline.checksum != _checksum(variable.value):
                changed.append(variable)
                if type(variable.value) not in SCALARS and self._is_writable(variable):
                    self._copied.add(variable.path)
        return changed

    def _place(self, path: str) -> tuple[dict[str, Any], str]:
        """The attributes of the object that has `path`, or else an empty dictionary, and a name."""
        above, _, name = path.rpartition(".")
        owner = self._owners[above]() if above in self._owners else None
        return ({} if owner is None else vars(owner)), name

    def _is_writable(self, variable: Variable) -> bool:
        attributes, name = self._place(variable.path)
        if variable.owner is None or attributes is not vars(variable.owner):
            return False
        # ManagedEnv restores `np_random` itself.
        is_barred = name == "_np_random" or self._is_a_handle(name, variable.value)
        return not is_barred and self._may_change(variable)

    def _is_a_handle(self, name: str, value: Any) -> bool:
        """Whether the value may stand for a resource, whose number differs between processes."""
        return bool(HANDLE.search(name)) or (
            type(value) is int and name in self._assignments.results
        )

    def _may_change(self, variable: Variable) -> bool:
        """A value that the environment shares with the program must not be changed."""
        return _is_immutable(variable.value) or self._is_in_place(variable) or variable.is_private

    def _is_in_place(self, variable: Variable) -> bool:
        baseline = self._baseline.get(variable.path)
        is_mutable = not _is_immutable(variable.value)
        return is_mutable and baseline is not None and baseline.private_value is variable.value

    def copies(self) -> Copies:
        """The attributes as they are now. This is quick, since it comes before every reset."""
        found: Copies = {}
        for above, owner in self._owners.items():
            own = getattr(owner(), "__dict__", {}).items()
            found[above] = {name: value for name, value in own if type(value) in SCALARS}
        for path in self._copied:
            attributes, name = self._place(path)
            if name in attributes and _is_small(attributes[name]):
                with contextlib.suppress(NotPlain):
                    found[path.rpartition(".")[0]][name] = plain_copy(attributes[name])
        return found

    def save(self, copies: Copies) -> dict[str, Any]:
        """What has changed, as JSON. The `copies` are from before the current episode."""
        at_reset = _by_path(copies)
        saved: dict[str, Any] = {"at_reset": {}, "now": {}, "checksums": {}}
        changed = {variable.path: variable for variable in self._changed()}
        for path, variable in changed.items():
            try:
                if not self._can_be_saved(variable):
                    raise NotPlain
                is_in_place = self._is_in_place(variable)
                saved["now"][path] = [encode(plain_copy(variable.value), path), is_in_place]
                if path in at_reset:
                    saved["at_reset"][path] = [encode(at_reset[path], path), is_in_place]
            except (NotPlain, ConfigError):
                saved["checksums"][path] = _checksum(variable.value)
        # A scalar may have gone back to its first value in the course of this episode.
        for path, value in at_reset.items():
            if type(value) not in SCALARS or self._is_a_handle(path.rpartition(".")[2], value):
                continue
            baseline = self._baseline.get(path)
            if path not in changed and baseline and baseline.checksum != _checksum(value):
                saved["at_reset"][path] = [encode(value, path), False]
        return saved

    def _can_be_saved(self, variable: Variable) -> bool:
        kind = type(variable.value)
        baseline = self._baseline.get(variable.path)
        has_its_type = kind in REBUILT or (baseline is not None and baseline.kind is kind)
        is_small = size_of(variable.value, MOST_SAVED) <= MOST_SAVED
        return has_its_type and is_small and self._is_writable(variable)

    def restore(self, values: dict[str, Any]) -> Callable[[], None]:
        """Restores the saved `at_reset` or `now`, and returns a function that undoes it."""
        before = {}
        for path, (value, is_in_place) in values.items():
            attributes, name = self._place(path)
            with contextlib.suppress(NotPlain, KeyError):
                before[path] = plain_copy(attributes[name]), is_in_place
            self._write(path, decode(value), is_in_place)

        def undo() -> None:
            for path, (value, is_in_place) in before.items():
                self._write(path, value, is_in_place)

        return undo

    def adopt(self, copies: Copies) -> None:
        """Takes the values that another environment of the same kind has."""
        for path, value in _by_path(copies).items():
            attributes, name = self._place(path)
            is_same = type(value) in SCALARS and attributes.get(name) is value
            if not (is_same or self._is_a_handle(name, value)):
                self._write(path, value, is_in_place=False)

    @functools.cached_property
    def _harmless(self) -> set[str]:
        """The names of the attributes that the layers set afresh, or never consult."""
        return self._assignments.replaced | write_only_attributes(self._layers)

    def have_accumulated(self) -> bool:
        """Whether an attribute that no method sets afresh has changed, and may be consulted."""

        def outlives_episodes(variable: Variable) -> bool:
            if variable.owner is None or variable.path not in self._baseline:
                return False
            replaced = self._harmless | assignments_of([variable.owner]).replaced
            names = re.findall(r"\w+", variable.path)[1:]
            return replaced.isdisjoint(names) and not names[-1].startswith("_np_random")

        return bool(self._changed(outlives_episodes))

    def _write(self, path: str, value: Any, is_in_place: bool) -> None:
        attributes, name = self._place(path)
        current = attributes.get(name)
        if name in attributes and _checksum(current) == _checksum(value):
            return
        # Whatever cannot be written shows up in `differences`.
        with contextlib.suppress(Exception):
            if isinstance(current, np.ndarray) and is_in_place:
                current[...] = value
            elif isinstance(current, GENERATORS) and value is not None:
                attributes[name] = current if is_in_place else copy.deepcopy(current)
                set_state(attributes[name], value)
            elif hasattr(current, "clear") and isinstance(value, list | dict):
                # The copy keeps a `defaultdict`'s factory, and a `deque`'s greatest length.
                attributes[name] = _refilled(current if is_in_place else copy.copy(current), value)
            elif not is_in_place:
                attributes[name] = value

    def differences(self, saved: dict[str, Any]) -> list[str]:
        """The paths of the variables that are not as they were when they were `saved`."""
        if not (saved["now"] or saved["checksums"]):
            return []
        now = {variable.path: variable.value for variable in variables_of(self._layers)}
        expected = dict(saved["checksums"])
        for path, (value, _) in saved["now"].items():
            is_a_set = isinstance(now.get(path), set)
            expected[path] = _checksum(set(decode(value)) if is_a_set else decode(value))
        return [path for path in expected if _checksum(now.get(path)) != expected[path]]

    def unseeded(self) -> list[str]:
        """The paths of the generators that have been drawn from, and that were given no seed."""
        return [variable.path for variable in self._changed(lambda it: is_unseeded(it.value))]


def _by_path(copies: Copies) -> dict[str, Any]:
    return {f"{above}.{name}": it for above, own in copies.items() for name, it in own.items()}


def _refilled(container: Any, items: Any) -> Any:
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():
            container[key] = item
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)
    return container
