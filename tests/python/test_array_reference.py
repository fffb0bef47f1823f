"""The reference cases of arrays, keys and functions, which are JAX's results, in Python."""

import contextlib
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import keyfold.array as jax
import keyfold.array.numpy as jnp

REFERENCE = Path(__file__).parents[1] / "reference"
FILES = [
    *(f"{it.parent.name}/{it.stem}" for it in sorted(REFERENCE.glob("array/*.jsonl"))),
    *(f"{it.parent.name}/{it.stem}" for it in sorted(REFERENCE.glob("random/*.jsonl"))),
    *(f"{it.parent.name}/{it.stem}" for it in sorted(REFERENCE.glob("functions/*.jsonl"))),
    "numbers/complex",
]
#: The exceptions that each rough kind of error may be.
ERRORS = {
    "shape": (ValueError, TypeError),
    "axis": ValueError,
    "index": IndexError,
    "dtype": TypeError,
    "value": (ValueError, OverflowError),
}


def numbers_of(given):
    """The NumPy array that a case writes as its type, its shape and its elements."""
    dtype = np.dtype(getattr(jnp, given["dtype"], given["dtype"]))
    if dtype.kind in "biu":
        return np.array(given["data"], dtype).reshape(given["shape"])
    data = np.array(given["data"], np.float64)
    data = data.view(np.complex128) if dtype.kind == "c" else data
    return data.astype(dtype).reshape(given["shape"])


def evaluate(expression, variables=()):
    if isinstance(expression, list):
        return [evaluate(item, variables) for item in expression]
    if not isinstance(expression, dict):
        return float(expression) if expression in ("nan", "inf", "-inf") else expression
    if "var" in expression:
        return variables[expression["var"]]
    if "slice" in expression:
        return slice(*expression["slice"])
    if "data" in expression:
        return jnp.asarray(numbers_of(expression), expression["dtype"])
    op, args = expression["op"], evaluate(expression["args"], variables)
    if "fn" in expression["kwargs"]:
        return transform(op, args, **expression["kwargs"])
    kwargs = {name: evaluate(it, variables) for name, it in expression["kwargs"].items()}
    if "index" in kwargs:
        index = tuple(... if isinstance(item, str) else item for item in kwargs.pop("index"))
        if op == "getitem":
            return args[0][index]
        return getattr(args[0].at[index], op.removeprefix("at."))(*args[1:], **kwargs)
    return function_named(op)(*args, **kwargs)


def transform(op, args, fn, in_axes=None, backward=None):
    def function(*inputs):
        return evaluate(fn, inputs)

    every = tuple(range(len(args)))
    match op:
        case "value_and_grad":
            value, grads = jax.value_and_grad(function, every)(*args)
            return {"value": value, "grads": grads}
        case "grad":
            return jax.grad(function, every)(*args)
        case "jacobian":
            return jax.jacrev(function, every)(*args)
        case "vmap":
            return jax.vmap(function, in_axes)(*args)
        case "scan":
            return jax.lax.scan(lambda *step: (function(*step), None), *args)[0]

    def forward(*inputs):
        result = custom(*inputs)
        return result, (*inputs, result)

    custom = jax.custom_vjp(function)
    custom.defvjp(forward, lambda saved, cotangent: tuple(evaluate(backward, (*saved, cotangent))))
    return custom(*args)


def split_path(key, path):
    for num, index in path:
        key = jax.random.split(key, num)[index]
    return key


def pad(x, value=None, **options):
    return jnp.pad(x, constant_values=value, **options)


SPECIAL = {
    "item": lambda items, at: items[at],
    "pad": pad,
    "result_type_table": lambda *kinds: [
        [jnp.result_type(p, q).name for q in kinds] for p in kinds
    ],
}


def function_named(op):
    modules = [jnp, jax.nn, jax.lax, jnp.linalg]
    return SPECIAL.get(op) or next(getattr(it, op) for it in modules if hasattr(it, op))


def draw(case):
    op, args = case["op"], evaluate(case["args"])
    kwargs = {name: evaluate(it) for name, it in case["kwargs"].items()}
    if op == "key":
        return jax.random.key_data(jax.random.key(*args))
    key = jax.random.wrap_key_data(args.pop(0))
    if op.startswith("init."):
        shape = kwargs.pop("shape")
        return getattr(jax.nn.initializers, op.removeprefix("init."))(**kwargs)(key, shape)
    sampler = split_path if op == "split_path" else getattr(jax.random, op)
    return jnp.asarray(sampler(key, *args, **kwargs))


def reason_to_set_aside(file, case):
    """Why a case does not apply. `docs/python-arrays.md` lists these differences."""
    inputs = json.dumps([case["args"], case["kwargs"]])
    if case["op"] == "threefry2x32":
        return "no part of jax.random"
    if case["op"] == "key":
        seed = case["args"][0]
        has_one_word = -(2**31) <= seed < 2**32
        is_like_ours = (
            not case.get("x64") if seed < 0 and has_one_word else has_one_word or case.get("x64")
        )
        return None if is_like_ours and "error" not in case else "a seed keeps its 64 bits"
    if case.get("optional") and not file.startswith("random"):
        return "JAX does not promise the result"
    if case.get("x64") and has_64_bits(json.dumps(case["expect"])) and not has_64_bits(inputs):
        return "32-bit inputs give 64 bits only in JAX's other mode"
    if case.get("x64") and case["op"] == "result_type_table":
        return "32-bit inputs give 64 bits only in JAX's other mode"
    return None


def has_64_bits(text):
    return 't64"' in text or 'x128"' in text


def check(got, want, tolerance):
    if isinstance(want, dict) and "dtype" in want:
        check_array(got, want, tolerance)
    elif isinstance(want, dict):
        for name in want:
            check(got[name], want[name], tolerance)
    elif isinstance(want, list):
        for pair in zip(got, want, strict=True):
            check(*pair, tolerance)
    else:
        assert got == want


def check_array(got, want, tolerance):
    assert isinstance(got, jax.Array)
    assert (got.dtype.name, list(got.shape)) == (want["dtype"], want["shape"])
    got = np.asarray(got)
    if "sha256" in want:
        assert hashlib.sha256(got.tobytes()).hexdigest() == want["sha256"]
    elif got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, numbers_of(want))
    else:
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        got, want = got.astype(wide), numbers_of(want).astype(wide)
        np.testing.assert_allclose(
            got, want, **({"rtol": 0} if tolerance == "exact" else tolerance)
        )
        if tolerance == "exact":
            assert (np.signbit(got.real) == np.signbit(want.real))[~np.isnan(want)].all()


def compiled(run):
    """`run` under `jit`. The table of types is no array, so it runs as it is."""
    return lambda case: (
        run(case) if case["op"] == "result_type_table" else jax.jit(lambda: run(case))()
    )


@pytest.mark.parametrize("mode", ["eager", "jit"])
@pytest.mark.parametrize("file", FILES)
def test_the_cases_give_jaxs_results(file, mode):
    cases = [json.loads(line) for line in (REFERENCE / f"{file}.jsonl").read_text().splitlines()]
    kept = [case for case in cases if not reason_to_set_aside(file, case)]
    assert len(kept) > 0.8 * len(cases)
    run = draw if file.startswith("random") else evaluate
    run = compiled(run) if mode == "jit" else run
    failures = []
    for case in kept:
        expected = (
            pytest.raises(ERRORS[case["error"]]) if "error" in case else contextlib.nullcontext()
        )
        try:
            with expected:
                got = run(case)
            if "error" not in case:
                check(got, case["expect"], case["tol"])
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{case['id']}: {error!r:.300}")
    assert not failures, "\n".join(failures)
    print(f"{len(kept)} of {len(cases)} cases pass, and the others are set aside")
