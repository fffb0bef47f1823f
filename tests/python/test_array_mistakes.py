"""A mistake in array code raises an ordinary exception, and leaves everything usable."""

import dataclasses
import subprocess
import sys
import traceback

import numpy as np
import pytest

import keyfold
import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold import KeyReuseError
from keyfold.array import lax, optim, random
from keyfold.array.errors import (
    ConcretizationTypeError,
    TracerBoolConversionError,
    UnexpectedTracerError,
)

X = jnp.arange(3.0)


@dataclasses.dataclass
class Named:
    name: str


def assign(x):
    x[0] = 1


def leaked():
    found = []
    jax.jit(found.append)(X)
    return found[0]


def cycle():
    items = []
    items.append(items)
    return items


def with_backward(backward):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), backward)
    return jax.grad(function)(1.0)


def double(x):
    return 2 * x


MISTAKES = [
    (lambda: assign(X), TypeError, r"x\.at\[index\]\.set\(y\)"),
    (lambda: X + jnp.ones(4), ValueError, r"\[3\] and \[4\] do not broadcast"),
    (lambda: X + "1", TypeError, "unsupported operand"),
    (lambda: X + [1, 2, 3], TypeError, "unsupported operand"),
    (lambda: X[0, 0], IndexError, "2 axes are indexed"),
    (lambda: X[0.5], TypeError, "must be integers"),
    (lambda: X[True], TypeError, "a bool is no index"),
    (lambda: list(X.at), TypeError, "not iterable"),
    (lambda: X.at[0].set(1, mode="raise"), ValueError, "clip, wrap, fill or drop"),
    (lambda: X.at[0].get(fill_value=1), ValueError, "no effect without"),
    (lambda: bool(X), ValueError, "`any` or `all`"),
    (lambda: float(X), ValueError, "3 elements"),
    (lambda: hash(X), TypeError, "unhashable"),
    (lambda: X.sum(out=np.zeros(())), TypeError, "`out` must be None"),
    (lambda: jnp.dot(X, X, precision="high"), TypeError, "precision"),
    (lambda: jnp.sum(None), TypeError, "NoneType"),
    (lambda: jnp.array("1.5", float), TypeError, "str"),
    (lambda: jnp.array([1, None], float), TypeError, "no array of bools or numbers"),
    (lambda: jnp.array(cycle()), ValueError, "deep"),
    (lambda: jnp.array(np.array([2**40])), OverflowError, "1099511627776 does not fit 32 bits"),
    (lambda: jax.jit(double)(2**31), OverflowError, "2147483648 does not fit 32 bits"),
    (lambda: jnp.zeros(3, str), TypeError, "bools and numbers"),
    (lambda: jnp.zeros((2**31, 2)), ValueError, "too large"),
    (lambda: jnp.pad(X, 1, "edge", constant_values=1), ValueError, "constant_values"),
    (lambda: jnp.linalg.norm(jnp.eye(2), 2), ValueError, "an order is for vectors"),
    (lambda: jax.jit(lambda x: 1 if x[0] else 0)(X), TracerBoolConversionError, "lax.cond"),
    (lambda: jax.grad(lambda x: max(x, 0.0))(1.0), TracerBoolConversionError, "traced"),
    (lambda: jax.jit(jnp.zeros)(3), ConcretizationTypeError, "static_argnums"),
    (lambda: jax.jit(jnp.arange)(3), ConcretizationTypeError, "traced"),
    (lambda: jax.jit(np.sin)(X), ConcretizationTypeError, "keyfold.array.numpy"),
    (lambda: jax.jit(lambda x: x[x > 0])(X), ConcretizationTypeError, "`where`"),
    (lambda: jax.jit(lambda n: X[:n])(2), ConcretizationTypeError, "dynamic_slice"),
    (lambda: jax.jit(lambda k: keyfold.random.bits(k, 1))(random.key(0)), TypeError, "traced key"),
    (lambda: leaked() + 1, UnexpectedTracerError, "has left the function"),
    (lambda: jax.jit(double)(leaked()), UnexpectedTracerError, "has left the function"),
    (lambda: jax.jit(double)({"a": [Named("b")]}), TypeError, r"a\.0\.name.*static"),
    (lambda: jax.jit(lambda: "text")(), TypeError, "str"),
    (lambda: jax.jit(double)(cycle()), ValueError, "contain itself"),
    (lambda: jax.jit(double)({1: X, "a": X}), TypeError, "sortable"),
    (lambda: jax.jit(double, static_argnums=0)([1]), TypeError, "hashable"),
    (lambda: jax.jit(double, static_argnums=1), ValueError, "takes 1 positional"),
    (lambda: jax.jit(double, static_argnames="y"), ValueError, r"keywords are \['x'\]"),
    (lambda: jax.jit(double, donate_argnums=0), TypeError, "donate_argnums"),
    (lambda: jax.jit(X), TypeError, "takes a function"),
    (lambda: jax.grad(double)(X), TypeError, "^grad: the function must return a float scalar"),
    (lambda: jax.grad(double)(1), TypeError, "only floats"),
    (lambda: jax.grad(double, 1)(1.0), TypeError, "1 positional"),
    (lambda: jax.grad(double, has_aux=True)(1.0), TypeError, "a pair"),
    (lambda: jax.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
    (lambda: jax.grad(lambda x: lax.while_loop(jnp.isnan, double, x))(1.0), ValueError, "scan"),
    (lambda: jax.vmap(jnp.add)(X, jnp.ones(4)), ValueError, r"lengths \[3, 4\]"),
    (lambda: jax.vmap(jnp.add, (0,))(X, X), ValueError, r"`in_axes`.*\(\*,\) and \(\*, \*\)"),
    (lambda: jax.vmap(double, None)(X), ValueError, "no axis is mapped"),
    (lambda: jax.vmap(double, out_axes=None)(X), ValueError, "differs by row"),
    (lambda: jax.vmap(random.normal)(random.key(0)), ValueError, r"out of range for shape \[\]"),
    (lambda: lax.scan(lambda c, x: c, 0.0, X), TypeError, "a pair"),
    (lambda: lax.scan(lambda c, x: (X, x), 0, X), TypeError, "must keep its structure"),
    (lambda: lax.scan(lambda c, x: (c, x), 0, X, length=4), ValueError, "one length"),
    (lambda: lax.scan(lambda c, x: (c, x), 0), ValueError, "`length`"),
    (lambda: lax.cond(True, lambda: 1, lambda: X), TypeError, "different results"),
    (lambda: lax.cond(X > 0, double, double, X), ValueError, "`where` chooses"),
    (lambda: with_backward(lambda _, g: g), TypeError, "a tuple of 1"),
    (lambda: with_backward(lambda _, g: (X,)), TypeError, "a cotangent must have"),
    (lambda: jax.tree.map(jnp.add, {"a": X}, {"b": X}), ValueError, r"\{'a': \*\} and \{'b': \*\}"),
    (lambda: random.normal(0), TypeError, "is no key"),
    (lambda: random.normal(random.split(random.key(0))), ValueError, "batch of keys"),
    (lambda: keyfold.random.normal(random.split(random.key(0)), 1), ValueError, "batch of keys"),
    (lambda: random.split(random.key(0))[2], IndexError, "no key 2 among 2"),
    (lambda: random.gumbel(random.key(0), (), "float16"), ValueError, "draws float32"),
    (lambda: jax.device_put(X, "tpu"), ValueError, "is no device"),
    (lambda: X + jax.device_put(X, "cpu:1"), ValueError, "cpu:0 and cpu:1"),
    (lambda: jax.debug.print("{:.2f}", X), ValueError, "format"),
    (lambda: optim.adam(1e-3, b1=1.5), ValueError, "beta1"),
    (lambda: optim.adam(1.0).update(X, optim.sgd(1.0).init(X)), ValueError, "another optimiser"),
    (lambda: optim.adamw(1.0).update(X, optim.adam(1.0).init(X)), ValueError, "needs `params`"),
]


@pytest.mark.parametrize(("mistake", "kind", "message"), MISTAKES)
def test_a_mistake_raises_and_prints_nothing(mistake, kind, message, capfd):
    with pytest.raises(kind, match=message):
        mistake()
    assert capfd.readouterr() == ("", "")
    assert (X + 1).tolist() == [1, 2, 3]


def test_an_exception_passes_through_every_transformation_with_the_users_line():
    class Own(Exception):
        pass

    error = Own()

    def body(total, x):
        raise error

    def loss(x):
        return lax.cond(x > 0, lambda: lax.scan(body, x, X)[0], lambda: x)

    with pytest.raises(Own) as caught:
        jax.jit(jax.vmap(jax.grad(loss)))(X)
    assert caught.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].line == "raise error"
    assert jax.grad(jnp.square)(3.0).item() == 6


def test_a_function_can_catch_a_mistake_and_go_on_being_traced():
    @jax.jit
    def function(x):
        try:
            return jax.vmap(lambda row: row @ row)(x)
        except ValueError:
            return -x

    assert function(X).tolist() == [0, -1, -2]


def test_a_failed_trace_is_tried_again_at_the_next_call():
    scales = [None, 2.0]
    function = jax.jit(lambda x: x * scales.pop(0))
    with pytest.raises(TypeError):
        function(X)
    assert function(X).tolist() == function(X).tolist() == [0, 2, 4]


def test_a_script_ends_with_a_traceback_and_no_rust_message():
    code = "import keyfold.array.numpy as jnp\njnp.ones((2, 3)) @ jnp.ones((2, 3))"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "line 2" in error and "panick" not in error and ".rs" not in error
    assert error.endswith("ValueError: matmul: inner sizes differ: [2, 3] and [2, 3]\n")


def draw(key):
    return random.normal(key)


def draw_rows(keys):
    return lax.scan(lambda _, key: (None, draw(key)), None, keys)


@pytest.mark.parametrize(
    "use",
    [
        draw,
        random.split,
        keyfold.Key.split,
        lambda key: keyfold.random.normal(key, 1),
        jax.jit(draw),
        jax.jit(lambda key: draw(key.fresh())),
        jax.jit(jax.jit(draw)),
        lambda key: jax.jit(lambda: draw(key))(),
        lambda key: jax.grad(lambda x, key: x * draw(key))(1.0, key),
        lambda key: jax.vmap(lambda x, key: x * draw(key), (0, None))(X, key),
        lambda key: lax.cond(False, draw, lambda key: 0.0, key),
        lambda key: lax.fori_loop(0, 2, lambda _, key: random.split(key)[0], key),
    ],
)
def test_a_key_cannot_be_used_after_any_use(use):
    # The second round finds compiled code.
    for _ in range(2):
        key = random.key(0)
        use(key)
        for again in (use, draw, lambda key: random.fold_in(key, 1)):
            with pytest.raises(KeyReuseError, match="`split` it first"):
                again(key)


@pytest.mark.parametrize("use", [jax.vmap(draw), jax.jit(jax.vmap(draw)), draw_rows])
def test_a_batch_of_keys_and_its_rows_are_the_same_keys(use):
    keys = random.split(random.key(0), 4)
    draw(keys[0])
    use(keys[1:3])
    for again in (lambda: draw(keys[0]), lambda: draw(list(keys)[2]), lambda: use(keys)):
        with pytest.raises(KeyReuseError):
            again()
    assert draw(keys[-1]) == draw(random.fold_in(random.key(0), 3))


def test_reuse_inside_a_traced_function_is_found():
    with pytest.raises(KeyReuseError):
        jax.jit(lambda key: draw(key) + draw(key))(random.key(0))
    with pytest.raises(KeyReuseError):
        jax.jit(lambda a, b: draw(a) + draw(b))(*[random.key(0)] * 2)
    with pytest.raises(KeyReuseError, match="returns a key that it has used, at `key`"):
        lax.scan(lambda state, _: (state, draw(state["key"])), {"key": random.key(0)}, length=2)


def test_a_key_stays_usable_if_nothing_was_drawn_from_it():
    keys = random.split(random.key(0))
    jax.jit(lambda keys: draw(keys[0]))(keys)
    key = keys[1]
    expected = draw(random.clone(key))
    jax.jit(lambda state: state["x"])({"key": key, "x": X})
    jax.eval_shape(draw, key)
    with pytest.raises(ValueError):
        random.uniform(key, (2,), minval=X)
    assert draw(key) == expected


def test_a_folded_key_can_be_folded_again_but_not_split():
    key = random.key(0)
    folded = [random.fold_in(key, step).words for step in range(2)]
    assert folded == [it.words for it in random.split(random.key(0))]
    with pytest.raises(KeyReuseError, match="same keys as `split`"):
        random.split(key)
