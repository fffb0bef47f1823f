"""Ordinary JAX programs, which must give the same numbers on JAX and on `keyfold.array`."""

import collections
import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pytest
from exported import jax_process

import keyfold.array

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def creation_maths_and_updates(jax, jnp):
    x = jnp.linspace(-1, 1, 30).reshape(5, 6)
    y = jnp.zeros((5, 6)).at[::2, 3:].add(7.0)
    y += jnp.dot(jnp.eye(5), jnp.sin(x)) * jnp.arange(6)
    return y, y.mean(axis=0), jnp.where(y > 1, y, 0).argmax(), x.at[0].set(jnp.ones(6))[0]


@program
def splitting_keys(jax, jnp):
    key, subkey = jax.random.split(jax.random.PRNGKey(42))
    key, *subkeys = jax.random.split(key, 4)
    draws = [jax.random.normal(it, (2,)) for it in [subkey, *subkeys]]
    by_step = [jax.random.uniform(jax.random.fold_in(key, step)) for step in range(3)]
    by_seed = jax.vmap(lambda seed: jax.random.bits(jax.random.key(seed)))(jnp.arange(3))
    return draws, by_step, by_seed


@program
def a_replay_sampler(jax, jnp):
    @functools.partial(jax.jit, static_argnames="batch_size")
    def sample(key, buffer, size, batch_size):
        key, subkey = jax.random.split(key)
        rows = jax.random.randint(subkey, (batch_size,), 0, size)
        return jax.tree.map(lambda field: field[rows], buffer), key

    buffer = {"observation": np.arange(200.0).reshape(100, 2), "action": np.arange(100)}
    first, key = sample(jax.random.key(0), buffer, 50, 8)
    second, key = sample(key, buffer, size=100, batch_size=4)
    return first, second


def mlp(jax, jnp):
    keys = jax.random.split(jax.random.key(1), 3)
    shapes = [(3, 16), (16, 2)]
    params = [
        {"w": jax.random.normal(key, shape) * 0.3, "b": jnp.zeros(shape[1])}
        for key, shape in zip(keys[:2], shapes, strict=True)
    ]

    def predict(params, x):
        return jnp.tanh(x @ params[0]["w"] + params[0]["b"]) @ params[1]["w"] + params[1]["b"]

    return params, predict, jax.random.normal(keys[2], (8, 3))


@program
def training_an_mlp(jax, jnp):
    params, predict, x = mlp(jax, jnp)

    def loss(params, x, labels):
        logits = jax.nn.log_softmax(jax.vmap(predict, in_axes=(None, 0))(params, x))
        return -jnp.mean(jnp.sum(logits * jax.nn.one_hot(labels, 2), -1)), {"top": logits.max()}

    @jax.jit
    def step(params, x, labels, rate=0.1):
        (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(params, x, labels)
        return jax.tree.map(lambda p, g: p - rate * g, params, grads), (value, aux)

    history = []
    for _ in range(5):
        params, found = step(params, x, np.arange(8) % 2, rate=0.5)
        history.append(found)
    return params, history


@program
def derivatives(jax, jnp):
    params, predict, x = mlp(jax, jnp)

    def total(params, x):
        return predict(params, x).sum()

    def two(x, y):
        return {"product": x * y, "sum": (x**2).sum() + y}

    return (
        jax.vmap(jax.grad(total), (None, 0))(params, x),
        jax.grad(total, argnums=(1, 0))(params, x),
        jax.grad(lambda x: (x**3, x + 1), has_aux=True)(2.0),
        jax.grad(jax.grad(jnp.tanh))(0.5),
        jax.grad(lambda x: x * jax.lax.stop_gradient({"x": x})["x"])(3.0),
        jax.jacfwd(predict, 1)(params, x[0]),
        jax.jacrev(two, (0, 1))(x[0], 2.0),
        jax.hessian(lambda p: (p["a"] ** 3).sum() * p["b"])({"a": x[0], "b": 2.0}),
    )


@program
def mapping_over_axes(jax, jnp):
    cube = jnp.arange(24.0).reshape(2, 3, 4)
    keys = jax.random.split(jax.random.key(0), (2, 3))

    def function(tree, name, *, scale):
        return {"rows": tree["a"] * tree["b"].sum() * scale, "shared": tree["b"] * len(name)}

    in_axes = ({"a": 1, "b": None}, None)
    mapped = jax.vmap(function, in_axes, out_axes={"rows": -1, "shared": None})
    return (
        mapped({"a": cube, "b": cube[0]}, "four", scale=jnp.arange(3)),
        jax.vmap(jax.vmap(jnp.dot, [0, None]), (None, 1), 1)(cube[0], cube[1].T),
        jax.vmap(jax.vmap(jax.random.uniform), -1)(keys),
        jax.vmap(lambda x: 1.0)(cube),
    )


@program
def loops(jax, jnp):
    lax = jax.lax
    rewards = jnp.array([1.0, 0.0, 2.0, 3.0])

    def discount(later, reward):
        return (reward + 0.9 * later,) * 2

    def walk(state, _):
        key, subkey = jax.random.split(state["key"])
        at = state["at"] + jax.random.normal(subkey)
        return {"key": key, "at": at}, at

    start = {"key": jax.random.key(0), "at": 0}
    keys = jax.random.split(jax.random.key(1), 4)
    return (
        lax.scan(discount, 0, rewards, reverse=True),
        lax.scan(walk, start, None, length=5)[1],
        lax.scan(lambda _, row: (None, jax.random.normal(row[0]) * row[1]), None, (keys, rewards)),
        lax.scan(lambda total, _: (total + 1, total), 0, length=0),
        lax.map(lambda x: (x * 2, x > 1), rewards),
        lax.while_loop(lambda s: s[0] < 20, lambda s: (s[0] * 1.5, s[1] + 1), (1, 0)),
        jax.grad(lambda x: lax.fori_loop(1, 4, lambda i, y: y * x + i, x))(2.0),
        jax.jit(lambda n: lax.fori_loop(0, n, lambda i, total: total + rewards[i], 0))(3),
        lax.fori_loop(3, 1, lambda i, total: total + i, 7),
    )


@program
def branches(jax, jnp):
    def act(key, greedy, explores):
        return jax.lax.cond(
            explores,
            lambda key: jax.random.randint(key, (), 0, 100),
            lambda key: greedy + jax.random.bernoulli(key),
            key,
        )

    def chosen(index, x):
        return jax.lax.switch(index, [jnp.sin, jnp.square, lambda x: 3 * x], x)

    keys = jax.random.split(jax.random.key(0), 4)
    return (
        jax.vmap(act)(keys, jnp.arange(4), jnp.array([0, 1, 2, 0])),
        act(jax.random.key(1), jnp.array(5), True),
        jax.vmap(jax.grad(chosen, 1), (0, None))(jnp.arange(-1, 4), 2.0),
    )


@program
def custom_gradients(jax, jnp):
    @functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
    def clipped(limit, x, y=2.0):
        return jnp.exp(x) * y

    def forward(limit, x, y):
        result = clipped(limit, x, y)
        return result, result

    clipped.defvjp(forward, lambda limit, result, g: (jnp.clip(g * result, -limit, limit), None))
    x = jnp.array([-1.0, 3.0])
    return (
        clipped(1.0, x),
        jax.jit(jax.grad(lambda x, y: clipped(1.0, x, y=y).sum(), (0, 1)))(x, x),
        jax.grad(jax.grad(lambda x: clipped(9.0, x)))(0.5),
    )


@program
def classes_as_trees(jax, jnp):
    class Step(NamedTuple):
        reward: Any
        extra: Any = None

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Layer:
        weight: Any
        activation: str = dataclasses.field(metadata={"static": True})

        @jax.jit
        def __call__(self, x):
            return getattr(jax.nn, self.activation)(x * self.weight)

    @jax.tree_util.register_pytree_node_class
    class Pair:
        def __init__(self, *parts):
            self.parts = parts

        def tree_flatten(self):
            return self.parts, None

        @classmethod
        def tree_unflatten(cls, _, parts):
            return cls(*parts)

    class Scaler:
        factor = 3

        @functools.partial(jax.jit, static_argnums=0)
        def scale(self, x):
            return x * self.factor

    x = jnp.array([-1.0, 2.0])
    tree = {"b": Step(x), "a": [Pair(1.0, x), None], "c": collections.OrderedDict(z=2.0, y=3.0)}
    doubled = jax.jit(lambda tree: jax.tree.map(lambda leaf: leaf * 2, tree))(tree)
    leaves, structure = jax.tree.flatten(doubled)
    assert structure == jax.tree.structure(tree) and doubled["b"].extra is None
    return (
        leaves,
        jax.tree.unflatten(structure, leaves[::-1])["a"][0].parts,
        jax.tree.reduce(lambda total, leaf: total + leaf.sum(), doubled, 0),
        [Layer(x, name)(x - 1) for name in ("relu", "sigmoid")],
        jax.grad(lambda layer: layer(x).sum())(Layer(x, "sigmoid")).weight,
        Scaler().scale(x),
    )


@program
def vectorised_rollouts(jax, jnp):
    def step(state, _):
        key, position = state
        key, action_key, reset_key = jax.random.split(key, 3)
        position += jax.random.categorical(action_key, jnp.array([0.0, 1.0, 0.5]))
        done = position > 3
        fresh = jax.random.choice(reset_key, jnp.array([-2, -1]))
        return (key, jax.lax.select(done, fresh, position)), (position, jnp.float32(done))

    def rollout(key):
        return jax.lax.scan(step, (key, jnp.int32(0)), length=8)[1]

    keys = jnp.stack([*jax.random.split(jax.random.key(7), 3)])
    return jax.jit(jax.vmap(rollout))(keys)


def on_jax(run):
    import jax

    return jax.device_get(run(jax, jax.numpy))


def assert_same(got, want):
    want, structure = keyfold.array.tree.flatten(want)
    for position, (ours, theirs) in enumerate(zip(structure.flatten_up_to(got), want, strict=True)):
        assert isinstance(ours, keyfold.array.Array), f"leaf {position}"
        np.testing.assert_allclose(
            ours, theirs, 2e-5, 2e-6, err_msg=f"leaf {position}", strict=True
        )


@pytest.mark.parametrize("run", PROGRAMS)
def test_a_jax_program_gives_jaxs_numbers(run):
    want = jax_process().submit(on_jax, run).result()
    assert_same(run(keyfold.array, keyfold.array.numpy), want)
    assert_same(keyfold.array.jit(lambda: run(keyfold.array, keyfold.array.numpy))(), want)
    with keyfold.array.disable_jit():
        assert_same(run(keyfold.array, keyfold.array.numpy), want)


def test_a_function_in_fast_precision_and_its_gradient_have_the_error_of_rounding():
    jax = keyfold.array
    jnp = keyfold.array.numpy
    x, weights = np.random.default_rng(0).normal(size=(2, 96, 96))

    def error(found, exact):
        return np.linalg.norm(np.asarray(found) - exact) / np.linalg.norm(exact)

    def product(x, weights, *, order):
        return x @ weights if order == "xw" else weights @ x

    arrays = jnp.asarray(x), jnp.asarray(weights)
    fast = jax.in_fast_precision(product)
    # Each of the 96 integers of a line, whose length is 32,000, is off by 1 / sqrt(12).
    expected = pytest.approx(np.sqrt(2 * 96 / 12) / 32_000, rel=0.1)
    assert error(fast(*arrays, order="xw"), x @ weights) == expected
    gradient = jax.jit(jax.grad(lambda x, w: (fast(x, w, order="xw") * w).sum()))(*arrays)
    assert error(gradient, weights @ weights.T) > 2e-5
    assert error(gradient, weights @ weights.T) < 2e-4
    full = jax.in_fast_precision(jax.in_full_precision(product))
    assert error(full(*arrays, order="wx"), weights @ x) < 1e-6
