"""The optimisers of `keyfold.array.optim`, against optax's recorded results and arithmetic."""

import json

import numpy as np
import pytest
from test_array_reference import REFERENCE, check, evaluate

import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold.array import optim

CASES = [json.loads(line) for line in (REFERENCE / "rl/optimizers.jsonl").read_text().splitlines()]


def optimize(wrap, params, grads, optimizer, learning_rate, options, max_norm, anneal_steps):
    rate = (
        optim.linear_schedule(learning_rate, 0.0, anneal_steps) if anneal_steps else learning_rate
    )
    clipping = [optim.clip_by_global_norm(max_norm)] if max_norm else []
    rule = optim.chain(*clipping, getattr(optim, optimizer)(rate, **options))
    update = wrap(rule.update)
    params = evaluate(params)
    state = rule.init(params)
    for gradients in evaluate(grads):
        updates, state = update(gradients, state, params)
        params = optim.apply_updates(params, updates)
        yield {"grad_norm": optim.global_norm(gradients), "params": params}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_case_gives_optaxs_result(case):
    given = case["kwargs"]
    if case["op"] == "polyak":
        moved = optim.incremental_update(
            *evaluate([given["online"], given["target"]]), given["tau"]
        )
        check(moved, case["expect"], case["tol"])
        return
    for wrap in (lambda update: update, jax.jit):
        check(list(optimize(wrap, **given)), case["expect"], case["tol"])


def test_a_schedule_waits_then_moves_and_then_stays():
    schedule = optim.linear_schedule(1.0, 0.5, transition_steps=4, transition_begin=2)
    assert [schedule(count).item() for count in (0, 2, 3, 6, 9)] == [1, 1, 0.875, 0.5, 0.5]


def test_learning_rates_can_be_mapped_and_parameters_keep_their_type():
    def step(rate):
        params = {"x": jnp.ones((), jnp.float16)}
        adam = optim.adam(rate)
        updates, _ = adam.update({"x": jnp.float16(300)}, adam.init(params))
        return optim.apply_updates(params, updates)["x"]

    # Adam's first step has the length of the learning rate.
    np.testing.assert_array_equal(
        jax.vmap(step)(jnp.array([0.25, 0.5])), np.float16([0.75, 0.5]), strict=True
    )
