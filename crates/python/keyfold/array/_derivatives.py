"""`grad` and its relatives, which pick the arguments that the native code differentiates."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from keyfold.array import _core
from keyfold.array._transforms import check_callable


def pick(
    function: Callable[..., Any],
    positions: Sequence[int],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """`function` as a function of only the arguments at `positions`, and these arguments."""
    is_valid = all(-len(args) <= position < len(args) for position in positions)
    if not is_valid or len({position % len(args) for position in positions}) < len(positions):
        raise TypeError(
            f"the arguments {tuple(positions)} are to be differentiated, but each must be another "
            f"one of the call's {len(args)} positional arguments"
        )

    def of_picked(*picked: Any) -> Any:
        everything = list(args)
        for position, argument in zip(positions, picked, strict=True):
            everything[position] = argument
        return function(*everything, **kwargs)

    return of_picked, tuple(args[position] for position in positions)


def _positions(argnums: int | Sequence[int]) -> Sequence[int]:
    return (argnums,) if isinstance(argnums, int) else argnums


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, for a function that returns `(value, gradient)`.

    With `has_aux`, it returns `((value, aux), gradient)`.
    """
    check_callable("grad", fun)

    def with_aux(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        result = fun(*args, **kwargs)
        is_sequence = isinstance(result, tuple | list)
        if has_aux and not (is_sequence and len(result) == 2):
            raise TypeError(f"with `has_aux`, the function must return a pair, not {result!r:.80}")
        if is_sequence and not has_aux:
            raise TypeError(
                f"the function must return a float scalar, not {result!r:.80}; to return more, "
                "pass `has_aux=True`"
            )
        return (result[0], result[1]) if has_aux else (result, None)

    @functools.wraps(fun, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        found, gradients = _core.value_and_grad(*pick(with_aux, _positions(argnums), args, kwargs))
        return found if has_aux else found[0], gradients[0] if isinstance(
            argnums, int
        ) else gradients

    return both


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The gradient of `fun`, which returns a float scalar, with respect to the argument `argnums`.

    The gradient is a tree like that argument, or a tuple of trees for a tuple of `argnums`. With
    `has_aux`, `fun` returns `(value, aux)`, and the new function returns `(gradient, aux)`.
    """
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, gradients = both(*args, **kwargs)
        return (gradients, found[1]) if has_aux else gradients

    return gradient


def jacrev(fun: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The derivative of each element of the result of `fun`, by reverse mode.

    Each leaf of the result becomes a tree like the argument, with the result's axes first.
    """
    check_callable("jacrev", fun)

    @functools.wraps(fun, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        function, picked = pick(fun, _positions(argnums), args, kwargs)
        return _core.jacobian(function, picked, isinstance(argnums, int))

    return derivatives


#: Forward mode would give the same values.
jacfwd = jacobian = jacrev


def hessian(fun: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The second derivatives of `fun`."""
    return jacrev(jacrev(fun, argnums), argnums)
