"""`jit` and `vmap`, and tracing a function without running it."""

import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast, overload

from keyfold.array import _core, tree
from keyfold.array import numpy as jnp
from keyfold.array.typing import DTypeLike

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")


def check_callable(transform: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{transform} takes a function, not {function!r:.80}")


@overload
def jit(
    fun: _Function,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
) -> _Function: ...
@overload
def jit(
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
) -> Callable[[_Function], _Function]: ...
def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
) -> Any:
    """Compiles `fun`, once for each structure, shapes and types of its arguments.

    The Python code runs only while it is traced, so what it captures is fixed then. A static
    argument is passed as it is, must be hashable, and gets a compilation for each of its values. To
    compile a method of a class that is no tree, make `self` static with `static_argnums=0`.
    """
    if fun is None:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames
        )
    check_callable("jit", fun)
    positions = [static_argnums] if isinstance(static_argnums, int) else list(static_argnums or ())
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames or ())
    return _compiled(fun, *_static_parameters(fun, positions, names))


def _compiled(function: Callable[..., Any], positions: list[int], names: list[str]) -> Any:
    return functools.update_wrapper(
        _core.Compiled(function, positions, names), function, updated=()
    )


def _static_parameters(
    function: Callable[..., Any], positions: list[int], names: list[str]
) -> tuple[list[int], list[str]]:
    """The positions and names, each completed from the other, since a call may use either."""
    if not positions and not names:
        return positions, names
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return positions, names
    kinds = {parameter.kind for parameter in parameters}
    Parameter = inspect.Parameter
    ordered = [it for it in parameters if it.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    keywords = [
        it.name for it in parameters if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)
    ]
    for position in positions:
        if not -len(ordered) <= position < len(ordered) and Parameter.VAR_POSITIONAL not in kinds:
            raise ValueError(
                f"`static_argnums` has {position}, but the function takes {len(ordered)} "
                "positional arguments"
            )
    for name in names:
        if name not in keywords and Parameter.VAR_KEYWORD not in kinds:
            raise ValueError(f"`static_argnames` has {name!r}, but the keywords are {keywords}")
    if Parameter.VAR_POSITIONAL not in kinds:
        positions = [position % len(ordered) for position in positions]
    either = [
        (position, parameter.name)
        for position, parameter in enumerate(ordered)
        if parameter.name in keywords and (position in positions or parameter.name in names)
    ]
    return (
        sorted({*positions, *(position for position, _ in either)}),
        sorted({*names, *(name for _, name in either)}),
    )


def reduce_compiled(
    compiled: Any, function: Callable[..., Any], positions: list[int], names: list[str]
) -> Any:
    """Pickles a compiled function by its name if it can be imported, and otherwise by its parts."""
    with contextlib.suppress(AttributeError, KeyError):
        found = operator.attrgetter(compiled.__qualname__)(sys.modules[compiled.__module__])
        if found is compiled and compiled.__module__ != "__main__":
            return compiled.__qualname__
    return _compiled, (function, positions, names)


@contextlib.contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Inside this context nothing is compiled on this thread, and loops and branches are Python's.

    Arrays can then be printed and read at every step, except inside `grad` and `vmap`.
    """
    before = _core.set_jit_enabled(not disable)
    try:
        yield
    finally:
        _core.set_jit_enabled(before)


def vmap(
    fun: Callable[..., _Result], in_axes: Any = 0, out_axes: Any = 0
) -> Callable[..., _Result]:
    """Applies `fun` to each row of its arguments, all at once, and stacks the results.

    `in_axes` is the mapped axis, or `None` for an argument that all rows share. It is one value for
    all arguments, or a tuple with a value or a tree of values for each. Keyword arguments are
    mapped along their first axis. `out_axes` says the same of the result.
    """
    check_callable("vmap", fun)
    axes = (tuple(in_axes) if isinstance(in_axes, list) else in_axes, 0)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Result:
        return fun(*args, **kwargs)

    @functools.wraps(fun, updated=())
    def mapped(*args: Any, **kwargs: Any) -> _Result:
        if kwargs:
            return cast(_Result, _core.vmap(call, (args, kwargs), axes, out_axes))
        return cast(_Result, _core.vmap(fun, args, axes[0], out_axes))

    return mapped


class ShapeDtypeStruct:
    """The shape and the type of an array, without its values."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(shape)
        self.dtype = jnp.result_type(dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype})"


def _dry_run(
    native: Callable[..., _Result], function: Callable[..., Any], *arguments: Any
) -> _Result:
    """Has `native` trace `function`. `arguments` are the `args` and `kwargs` of the call."""

    def stand_in(leaf: Any) -> Any:
        return jnp.zeros(leaf.shape, leaf.dtype) if isinstance(leaf, ShapeDtypeStruct) else leaf

    return native(lambda args, kwargs: function(*args, **kwargs), tree.map(stand_in, arguments))


def eval_shape(fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The result of `fun` with a `ShapeDtypeStruct` for each array, without computing it.

    The arguments may hold a `ShapeDtypeStruct` in place of an array.
    """

    def describe(leaf: Any) -> Any:
        return ShapeDtypeStruct(leaf.shape, leaf.dtype) if isinstance(leaf, _core.Array) else leaf

    return tree.map(describe, _dry_run(_core.eval_shape, fun, args, kwargs))


def make_jaxpr(fun: Callable[..., Any]) -> Callable[..., str]:
    """A function that returns the text of the graph of `fun` for its arguments."""
    check_callable("make_jaxpr", fun)
    return lambda *args, **kwargs: _dry_run(_core.graph_text, fun, args, kwargs)
