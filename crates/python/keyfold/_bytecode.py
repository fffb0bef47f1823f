"""What the methods of an environment read and assign to, as far as their bytecode shows."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

#: The classes of these packages keep nothing between episodes that keyfold does not save.
KNOWN_PACKAGES = ("gymnasium", "ale_py", "keyfold")
#: Methods that play no part in an episode.
OUTSIDE_EPISODES = ("__init__", "__del__", "close", "render")
#: A variable that is only ever used for these calls is a log, which cannot change an episode.
APPENDS = ("append", "add", "extend")
STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
NAMED_LOADS = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF")


def package_of(kind: Any) -> str:
    return str(kind.__module__).partition(".")[0]


def methods_of(kind: type) -> list[Any]:
    return [
        method
        for base in kind.__mro__
        if package_of(base) not in KNOWN_PACKAGES
        for name, method in vars(base).items()
        if inspect.isfunction(method) and name not in OUTSIDE_EPISODES
    ]


def _codes_of(objects: list[Any]) -> list[CodeType]:
    return [method.__code__ for it in objects for method in methods_of(type(it))]


@functools.cache
def names_read(code: CodeType) -> list[tuple[str, str]]:
    """Pairs of an operation, such as `LOAD_GLOBAL`, and the name that it reads."""
    instructions = list(dis.get_instructions(code))
    names = [
        (op.opname, op.argval)
        for op, following in itertools.pairwise(instructions)
        if op.opname.startswith("LOAD_") and following.argval not in APPENDS
    ]
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*names, *itertools.chain.from_iterable(map(names_read, inner))]


class Assignments(NamedTuple):
    """Names of attributes, globals and closures' variables."""

    #: The names that are assigned to, or whose items are.
    changed: set[str]
    #: The names whose new value does not depend on the old value, as in `self.day = 0`.
    replaced: set[str]
    #: The replaced names whose value is the result of a call, as in `self.cube = sim.load()`.
    results: set[str]


def assignments_of(objects: list[Any]) -> Assignments:
    """What the methods of `objects` assign to in the course of an episode."""
    found = Assignments(set(), set(), set())
    for code in _codes_of(objects):
        for names, own in zip(found, _assignments(code), strict=True):
            names.update(own)
    return found


@functools.cache
def _assignments(code: CodeType) -> Assignments:
    found = Assignments(set(), set(), set())
    for *instructions, last in _statements(code):
        read = [op.argval for op in instructions if op.opname in NAMED_LOADS]
        if last.opname in STORES:
            found.changed.add(last.argval)
            if last.argval not in read:
                found.replaced.add(last.argval)
                # The last instruction loads the object that has the attribute.
                if len(instructions) > 1 and instructions[-2].opname.startswith("CALL"):
                    found.results.add(last.argval)
        elif last.opname == "STORE_SUBSCR" and read:
            # The container is loaded first in `a[k] += x`, and just before the key in `a[k] = x`.
            if any(op.opname == "SWAP" for op in instructions):
                found.changed.add(read[0])
            elif len(instructions) > 1 and instructions[-2].opname in NAMED_LOADS:
                found.changed.add(instructions[-2].argval)
    return found


def write_only_attributes(objects: list[Any]) -> set[str]:
    """The attributes that the methods of `objects` only add to, or put into text."""
    uses: dict[str, bool] = {}
    for code in _codes_of(objects):
        for statement in _statements(code):
            for op, following in itertools.pairwise(statement):
                if op.opname == "LOAD_ATTR":
                    is_harmless = (
                        statement[-1].argval == op.argval
                        or following.argval in APPENDS
                        or following.opname.startswith("FORMAT_")
                    )
                    uses[op.argval] = uses.get(op.argval, True) and is_harmless
    return {name for name, is_harmless in uses.items() if is_harmless}


def _statements(code: CodeType) -> Iterator[list[dis.Instruction]]:
    instructions = []
    for op in dis.get_instructions(code):
        instructions.append(op)
        if op.opname.startswith(("STORE_", "POP_", "RETURN_")):
            yield instructions
            instructions = []
