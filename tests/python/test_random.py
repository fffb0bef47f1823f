"""The samplers, against JAX's results."""

import json
from pathlib import Path

import numpy as np
import pytest

from keyfold import Key, random

REFERENCE = Path(__file__).parents[1] / "reference/random"
#: Our keywords, by JAX's.
NAMES = {"minval": "low", "lower": "low", "maxval": "high", "upper": "high"}
NAMES |= {"replace": "replacement", "independent": "independently"}


def value_of(given):
    if isinstance(given, dict):
        return np.array(given["data"], given["dtype"]).reshape(given["shape"])
    return float(given) if given in ("inf", "-inf") else given


def sampler_of(case):
    """Its name, unless the case is of types that only Rust offers."""
    name, dtype = case["op"].removeprefix("init."), case["kwargs"].get("dtype")
    if "data" in case.get("expect", {}) and not case.get("x64") and not case.get("optional"):
        is_shuffle = name == "permutation" and isinstance(case["args"][1], dict)
        if dtype is None or (name, dtype) == ("bits", "uint32"):
            return "shuffle" if is_shuffle else name


@pytest.mark.parametrize("name", random.__all__)
def test_a_sampler_draws_what_jaxs_does(name):
    lines = (line for file in REFERENCE.iterdir() for line in file.read_text().splitlines())
    cases = [
        case for case in map(json.loads, lines) if "kwargs" in case and sampler_of(case) == name
    ]
    assert cases
    for case in cases:
        (words, *arguments), expected = map(value_of, case["args"]), value_of(case["expect"])
        names = NAMES | {"p": "weights" if name == "choice" else "probability"}
        keywords = {names.get(key, key): value_of(it) for key, it in case["kwargs"].items()}
        keywords.pop("dtype", None)
        if name == "choice":
            keywords["population"] = arguments.pop()
        if name == "bernoulli":
            keywords.setdefault("shape", expected.shape)
        drawn = getattr(random, name)(Key(words), *arguments, **keywords)
        tolerance = {"rtol": 0} if case["tol"] == "exact" else case["tol"]
        np.testing.assert_allclose(drawn, expected, **tolerance, strict=True)


def test_bounds_may_be_arrays_and_a_key_comes_back_from_its_words():
    key = Key(7).fold_in(1)
    unit = random.uniform(Key(key.words), (50, 2))
    drawn = random.uniform(key, (50, 2), [0, 10], [1, 30])
    np.testing.assert_allclose(drawn, unit * [1, 20] + [0, 10], 1e-6)
    assert (random.randint(Key(0), (50, 2), [0, 7], [1, 8]) == [0, 7]).all()
    assert (random.normal(Key(0), 2, [3, 4], 0) == [3, 4]).all()
