"""Functions with a gradient rule of the user's own."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any

from keyfold.array import _core, tree
from keyfold.array import numpy as jnp
from keyfold.array._derivatives import pick


class custom_vjp:
    """A function whose gradient you define with `defvjp`.

    >>> @jax.custom_vjp
    ... def clip_gradient(x):
    ...     return x
    >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent.clip(-1, 1),))

    The arguments at `nondiff_argnums` may be any Python values, and have no gradient.
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._function = fun
        self._constant_positions = sorted(nondiff_argnums)
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None
        #: The threads that are inside the forward rule, which usually calls this function again.
        self._threads_inside: set[int] = set()

    def defvjp(self, fwd: Callable[..., tuple[Any, Any]], bwd: Callable[..., Any]) -> None:
        """Sets the rules.

        `fwd` takes the function's arguments and returns `(result, residuals)`. `bwd` takes the
        arguments at `nondiff_argnums`, the residuals and the result's cotangent. It returns a tuple
        with a cotangent for each other argument, where `None` stands for zeros.
        """
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._rules is None:
            raise TypeError("this `custom_vjp` has no rules yet; call its `defvjp` first")
        if not _core.is_tracing() or threading.get_ident() in self._threads_inside:
            return self._function(*args, **kwargs)
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise TypeError(
                f"a `custom_vjp` has no keyword-only arguments, such as {[*bound.kwargs]}"
            )
        return self._call_with_rules(*self._rules, bound.args)

    def _call_with_rules(
        self, fwd: Callable[..., Any], bwd: Callable[..., Any], args: tuple[Any, ...]
    ) -> Any:
        positions = [at for at in range(len(args)) if at not in self._constant_positions]
        of_picked, picked = pick(fwd, positions, args, {})

        def forward(*picked: Any) -> tuple[Any, Any]:
            self._threads_inside.add(threading.get_ident())
            try:
                result, residuals = of_picked(*picked)
            finally:
                self._threads_inside.remove(threading.get_ident())
            return result, residuals

        def zeros_for_none(given: Any, argument: Any) -> Any:
            return tree.map(jnp.zeros_like, argument) if given is None else given

        def backward(residuals: Any, cotangent: Any) -> Any:
            given = bwd(*(args[at] for at in self._constant_positions), residuals, cotangent)
            if not isinstance(given, tuple) or len(given) != len(picked):
                raise TypeError(
                    f"the backward rule must return a tuple of {len(picked)} cotangents, one for "
                    f"each argument, not {given!r:.80}"
                )
            return tree.map(zeros_for_none, given, picked, is_leaf=lambda part: part is None)

        return _core.custom_vjp(forward, backward, picked)
