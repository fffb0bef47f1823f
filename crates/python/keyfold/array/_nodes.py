"""How the native code opens a tree's containers, other than tuples, lists and dictionaries."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Rules(NamedTuple):
    """`extra` is what an instance holds besides its children. It is compared with `==`."""

    name: str
    #: The children and the `extra` of an instance.
    flatten: Callable[[Any], tuple[Iterable[Any], Any]]
    #: The instance with this `extra` and these children.
    unflatten: Callable[[Any, tuple[Any, ...]], Any]
    #: The children's names in a leaf's path, given the `extra`. `None` numbers them.
    names: Callable[[Any], Sequence[str] | None] = lambda extra: None


def named_tuple_rules(kind: Any) -> Rules:
    return Rules(
        kind.__name__,
        lambda value: (value, None),
        lambda _, children: kind(*children),
        lambda _: kind._fields,
    )


def dataclass_rules(kind: type, traced: Sequence[str], static: Sequence[str]) -> Rules:
    def flatten(value: Any) -> tuple[list[Any], tuple[Any, ...]]:
        extra = tuple(getattr(value, name) for name in static)
        return [getattr(value, name) for name in traced], extra

    def unflatten(extra: tuple[Any, ...], children: tuple[Any, ...]) -> Any:
        return kind(**dict(zip(names, children + extra, strict=True)))

    names = [*traced, *static]
    return Rules(kind.__name__, flatten, unflatten, lambda _: traced)


def fields_of(kind: type) -> tuple[list[str], list[str]]:
    """The traced and the static fields among those that a dataclass's constructor takes."""
    fields = [field for field in dataclasses.fields(kind) if field.init]
    static = [field.name for field in fields if field.metadata.get("static")]
    return [field.name for field in fields if field.name not in static], static


class _RulesByClass(dict[type, Rules | None]):
    """`None` stands for a class whose instances are leaves."""

    def __missing__(self, kind: type) -> Rules | None:
        rules = None
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            rules = named_tuple_rules(kind)
        elif dataclasses.is_dataclass(kind):
            rules = dataclass_rules(kind, *fields_of(kind))
        return self.setdefault(kind, rules)


RULES = _RulesByClass()
RULES[collections.OrderedDict] = Rules(
    "OrderedDict",
    lambda value: (value.values(), tuple(value)),
    lambda keys, children: collections.OrderedDict(zip(keys, children, strict=True)),
    lambda keys: [str(key) for key in keys],
)
RULES[collections.defaultdict] = Rules(
    "defaultdict",
    lambda value: ([value[key] for key in sorted(value)], (value.default_factory, sorted(value))),
    lambda extra, children: collections.defaultdict(extra[0], zip(extra[1], children, strict=True)),
    lambda extra: [str(key) for key in extra[1]],
)
