"""`keyfold.array` beside the rest of Python: memory, caching, threads, pickles, types and docs."""

import ast
import concurrent.futures
import copy
import dataclasses
import gc
import importlib
import inspect
import pickle
import pydoc
import runpy
import weakref
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from exported import jax_process

import keyfold
import keyfold.array as jax
import keyfold.array.numpy as jnp

ROOT = Path(__file__).parents[2]


def test_numpy_shares_an_arrays_memory_and_cannot_change_it():
    x = jnp.arange(100.0)
    views = [np.asarray(x), np.from_dlpack(x), jax.device_get({"x": x})["x"]]
    for view in views:
        assert np.shares_memory(view, views[0]) and not view.flags.writeable
    np.array(x)[0] = 5
    assert np.asarray(x, np.float64).dtype == np.float64
    assert np.shares_memory(np.asarray(jnp.asarray(views[0])), views[0])
    assert jnp.asarray(views[0][:50]).shape == (50,)
    del x
    gc.collect()
    np.testing.assert_array_equal(views[1], np.arange(100))


def test_an_array_keeps_its_values_when_its_source_or_its_holder_changes():
    source = np.arange(100, dtype=np.float32)
    arrays = [jnp.asarray(source), jnp.from_dlpack(source), jax.jit(lambda x: x)(source)]
    source[:] = 0
    for array in arrays:
        other = array
        other += 1
        jax.jit(lambda x: x.at[1].set(-1))(array)
        assert array[1] == 1 and other[1] == 2


def add_one_in_jax(array):
    from jax import dlpack

    return jnp.from_dlpack(dlpack.from_dlpack(array) + 1)


def test_dlpack_goes_both_ways_with_jax():
    result = jax_process().submit(add_one_in_jax, jnp.arange(100).reshape(10, 10)).result()
    assert result.shape == (10, 10) and result.ravel().tolist() == list(range(1, 101))


def test_numpys_functions_and_pythons_formats_take_arrays():
    x = jnp.array([[1.0, 2.5], [3.0, 4.0]])
    assert [np.sum(x), np.mean(x), np.max(x), np.argmax(x)] == [10.5, 2.625, 4, 3]
    assert np.reshape(x, 4).shape == (4,) and isinstance(np.floor(x), np.ndarray)
    assert repr(x) == "Array([[1. , 2.5],\n       [3. , 4. ]], dtype=float32)"
    assert f"{x[0]} {x[0, 1]:.2f} {jnp.argmax(x):03d}" == "[1.  2.5] 2.50 003"
    assert ["a", "b"][jnp.array(1)] == "b" and complex(jnp.array(2j)) == 2j
    assert x.dtype == jnp.float32 and jnp.float32 == x.dtype and jnp.bfloat16 != jnp.float16
    assert jnp.issubdtype(jnp.bfloat16, jnp.floating) and not jnp.issubdtype(x.dtype, jnp.integer)
    assert [jnp.finfo(it).eps for it in (float, jnp.bfloat16)] == [2**-23, 2**-7]
    assert jnp.asarray([0.1], jnp.float64).item() == 0.1


def test_the_buffer_takes_our_arrays_and_keys_and_jit_takes_its_samples():
    step = {"observation": jnp.ones(40, jnp.float16), "action": jnp.int32(2), "done": jnp.bool_(0)}
    buffer = keyfold.ReplayBuffer(8, step, prioritized=True)
    buffer.add(**step)
    buffer.add_batch(**jax.tree.map(lambda field: jnp.stack([field, field]), step))
    sample = buffer.sample(jax.random.split(jax.random.key(0))[1], 4)
    assert sample.batch["observation"].dtype == np.float16 and len(buffer) == 3
    errors = jax.jit(lambda batch: batch["observation"].sum(1) * batch["action"])(sample.batch)
    buffer.update_priorities(sample.handles, errors)
    assert errors.tolist() == [80] * 4


def test_jit_traces_once_for_each_signature():
    @dataclasses.dataclass
    class Scaled:
        x: jax.Array
        scale: int = dataclasses.field(default=1, metadata={"static": True})

    traces = []

    @jax.jit(static_argnums=1)
    def function(tree, factor=1, *, shift=0):
        traces.append(factor)
        return sum(jax.tree.leaves(tree)) * factor + shift

    one = jnp.array(1)
    calls = [
        (lambda: function(one), 1),
        (lambda: function(one * 1.0), 1.0),
        (lambda: function(one[None]), [1]),
        (lambda: function(one, 2), 2),
        (lambda: function(one, 2.0), 2.0),
        (lambda: function(one, factor=3), 3),
        (lambda: function(one, shift=4), 5),
        (lambda: function({"a": one, "b": 2}), 3),
        (lambda: function({"a": one, "c": 2}), 3),
        (lambda: function(Scaled(one)), 1),
        (lambda: function(Scaled(one, 2)), 1),
        (lambda: function(jax.device_put(one, "cpu:1")), 1),
    ]
    for call, expected in calls * 2:
        assert repr(call().tolist()) == repr(expected)
    assert function({"b": np.int64(5), "a": 1}) == 6
    assert len(traces) == len(calls)
    function.clear_cache()
    function(one)
    assert len(traces) == len(calls) + 1


def test_a_compiled_function_that_refers_to_itself_is_collected():
    def make():
        function = jax.jit(lambda x: x + bool(function))
        function(1.0)
        return weakref.ref(function)

    reference = make()
    gc.collect()
    assert reference() is None


def test_threads_trace_and_call_one_function_at_the_same_time():
    @jax.jit
    def function(x):
        # Reading a file lets the other threads run in the middle of the trace.
        Path(__file__).read_bytes()
        return jax.grad(lambda x: (x**2).sum())(x).sum()

    def work(length):
        return function(jnp.ones(length % 5 + 1)).item()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [2, 4, 6, 8, 10] * 40


@jax.jit
def importable(x):
    return x + 1


def test_arrays_keys_and_compiled_functions_pickle_and_copy():
    tree = [jnp.ones(2, jnp.bfloat16), jnp.array(0.1, jnp.float64), jnp.zeros((0, 2), bool)]
    for twin in (pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree)):
        assert [(it.dtype, it.tolist()) for it in twin] == [(it.dtype, it.tolist()) for it in tree]
    keys = jax.random.split(jax.random.key(0), 3)
    assert pickle.loads(pickle.dumps(keys))[2].words == keys[2].words
    assert pickle.loads(pickle.dumps(importable)) is importable
    local = jax.jit(lambda x, name: x * len(name), static_argnames="name")
    assert cloudpickle.loads(cloudpickle.dumps(local))(2, "abc") == 6


def test_arrays_are_made_on_the_default_device_and_stay_on_their_own():
    first, other = jax.devices()[0], jax.Device("cpu:1")
    assert (first.platform, [first]) == ("cpu", jax.devices("cpu"))
    ones = jax.jit(lambda: jnp.ones(3))
    with jax.default_device(other):
        x = jnp.arange(3.0) + np.ones(3) * ones()
    assert ones().device == jnp.ones(3).device == jax.device_put(x, first).device == first
    adam = jax.optim.adam(0.1)
    updates, state = jax.jit(adam.update)(x, adam.init(x))
    results = [2 - x, jnp.stack([x[0], 1]), jnp.diag(x), jnp.zeros_like(x), updates, state.count]
    results += [jax.lax.fori_loop(0, 2, lambda i, x: x + i, x), jax.grad(jnp.sum)(x)]
    results += [jax.lax.scan(lambda total, row: (total + row, None), 0.0, x, length=3)[0]]
    results += [np.ones(3) * x, jax.jit(jnp.dot)(np.ones(3), x), jax.lax.cond(True, abs, abs, x)]
    assert {it.device for it in jax.block_until_ready(results)} == {other}


def test_disable_jit_gives_arrays_their_values_until_it_ends():
    function = jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda i, x: x + 1 if i else x, x))
    with jax.disable_jit():
        assert function(0) == 2
    with pytest.raises(jax.errors.TracerBoolConversionError):
        function(0)


def test_eval_shape_and_make_jaxpr_describe_a_function():
    shapes = jax.eval_shape(
        lambda x, y: {"z": x @ y}, jax.ShapeDtypeStruct((5, 3), int), np.ones(3)
    )
    assert shapes == {"z": jax.ShapeDtypeStruct((5,), jnp.float32)}
    assert "v1: f32[3] = sin(v0)" in jax.make_jaxpr(jnp.sin)(np.ones(3))


def test_debug_print_prints_in_order_each_time_compiled_code_reaches_it(capfd):
    def body(total, x):
        jax.debug.print("{name} {} of {tree}.", jnp.square(total), name="sum", tree={"x": x})
        return total + x, None

    function = jax.jit(lambda xs: jax.lax.scan(body, 1, xs))
    function(jnp.array([2, 5]))
    function(jnp.array([3, 4]))
    lines = [f"sum {total} of {{'x': {x}}}." for total, x in [(1, 2), (9, 5), (1, 3), (16, 4)]]
    assert capfd.readouterr().err.splitlines() == lines


NATIVE_MODULES = ["_core", "lax", "nn", "numpy", "numpy.linalg", "random"]


def parameters_of(function):
    """The text of a stub's parameters, without their annotations."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(function.args)


@pytest.mark.parametrize("name", NATIVE_MODULES)
def test_each_native_function_has_a_docstring_and_the_signature_of_its_stub(name):
    module = importlib.import_module(f"keyfold.array.{name}")
    stub = ast.parse(Path(module.__file__).with_suffix(".pyi").read_text())
    stubs = {it.name: it for it in stub.body if isinstance(it, ast.FunctionDef)}
    aliases = {it.targets[0].id: it.value for it in stub.body if isinstance(it, ast.Assign)}
    native = {key: it for key, it in vars(module).items() if inspect.isbuiltin(it)}
    assert set(stubs) <= set(native)
    for key, function in native.items():
        declared = stubs[aliases[key].id if key in aliases else key]
        assert function.__doc__ and function.__name__ == declared.name
        if not declared.decorator_list:
            assert str(inspect.signature(function)) == f"({parameters_of(declared)})"


def test_the_stub_of_array_has_the_classes_public_members():
    stub = ast.parse(Path(jax.__file__).with_name("_core.pyi").read_text())
    [declared] = [it for it in stub.body if getattr(it, "name", None) == "Array"]
    names = {it.name for it in declared.body if isinstance(it, ast.FunctionDef)}
    assert names <= set(dir(jax.Array))
    assert {name for name in dir(jax.Array) if not name.startswith("_")} <= names


def test_help_shows_signatures():
    def text(thing):
        return pydoc.render_doc(thing, renderer=pydoc.plaintext)

    assert "sort(a, axis=-1, *, descending=False)" in text(jnp)
    assert "sum(a, axis=None" in text(jax.Array)
    assert "keyfold._" not in text(keyfold.train).split("Trains")[0].split("train(")[1]
    assert "importable(x)" in text(importable)


def test_the_example_dqn_learns_cartpole():
    example = runpy.run_path(ROOT / "examples/array_dqn.py")
    episodes = list(example["train"](example["Agent"](0), 12_000, seed=0))
    # Random actions last for about 22 steps.
    assert np.mean([episode_return for _, episode_return in episodes[-10:]]) > 150
