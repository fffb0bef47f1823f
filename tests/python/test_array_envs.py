"""Environments that are written in Python's array code."""

import json
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import keyfold
import keyfold.array as jax
import keyfold.array.numpy as jnp
from keyfold import ConfigError, Run, RunError, train

CartPole = runpy.run_path(Path(__file__).parents[2] / "examples/array_env.py")["CartPole"]


class Countdown(keyfold.ArrayEnv):
    """Lasts `length` steps. It pays `pay` for the only legal action, and -100 for any other."""

    observation_space = spaces.Dict(left=spaces.Discrete(10), noise=spaces.Box(-9, 9, (2,)))
    action_space = spaces.Discrete(3)

    def __init__(self, length=4, pay=1.0):
        self.length = length
        self.pay = pay

    def reset(self, key):
        return {"left": self.length, "noise": jax.random.uniform(key, (2,))}

    def step(self, state, action, key):
        reward = jnp.where(action == state["left"] % 3, self.pay, -100)
        state = {"left": state["left"] - 1, "noise": jax.random.uniform(key, (2,))}
        return state, reward, state["left"] == 0

    def observe(self, state):
        return state

    def action_mask(self, state):
        return jnp.arange(3) == state["left"] % 3


def short(env, config="ppo_cartpole", overrides=None, **keywords):
    overrides = {"total_steps": 2048, "eval.episodes": 3} | (overrides or {})
    return train(config, env, overrides=overrides, progress=False, **keywords)


def test_the_example_takes_gymnasiums_steps():
    theirs = gymnasium.make("CartPole-v1").unwrapped
    theirs.reset(seed=0)
    step = jax.jit(CartPole().step)
    for action in [0, 1] + [1] * 20:
        state, _, has_fallen = step(jnp.float32(theirs.state), action, jax.random.key(0))
        expected, _, terminated, _, _ = theirs.step(action)
        np.testing.assert_allclose(state, expected, atol=1e-5)
        assert bool(has_fallen) == terminated
        if terminated:
            return
    pytest.fail("the pole should have fallen")


def test_the_example_learns():
    # Acting at random earns about 22.
    assert train("ppo_cartpole", CartPole, progress=False).eval_return > 200


def test_rewards_masks_options_and_the_time_limit_reach_training_and_evaluation():
    for options, expected in [
        ({}, 4),
        ({"length": 7, "pay": 2}, 14),
        ({"max_episode_steps": 3}, 3),
    ]:
        run = short(Countdown, overrides={"env_options": options})
        assert run.metrics[-1]["rollout/ep_rew_mean"] == run.eval_return == expected
    run = short(Countdown, overrides={"eval.env_options": {"length": 9}})
    assert (run.metrics[-1]["rollout/ep_rew_mean"], run.eval_return) == (4, 9)
    assert run.evaluate(2, overrides={"env_options.pay": 3}).eval_return == 27
    assert short(Countdown(5), "dqn_cartpole").eval_return == 5


def test_a_stack_traces_it_once_and_gives_each_seed_the_digest_that_it_has_alone():
    calls = []

    class Counted(CartPole):
        def step(self, state, action, key):
            calls.append(state.shape)
            return super().step(state, action, key)

    runs = short(Counted, seeds=range(4), stack=4)
    assert calls == [(4,)]
    assert json.loads((runs[2].path / "manifest.json").read_text())["stack"] == 4
    assert runs[2].digest == short(CartPole, seed=2).digest


def test_it_resumes_exactly_and_only_in_the_same_environment():
    whole = short(CartPole())
    paths = [short(CartPole(), callback=lambda it: it.steps >= 1024).path for _ in range(2)]
    with pytest.raises(RunError, match="`env` has changed.*check_env=False"):
        Run(paths[0], env=CartPole(force=11)).resume(progress=False)
    with pytest.raises(ConfigError, match="pass it again as `env=`"):
        Run(paths[0]).resume(progress=False)
    assert Run(paths[0], env=CartPole()).resume(progress=False).digest == whole.digest
    changed = Run(paths[1], env=CartPole(force=11)).resume(progress=False, check_env=False)
    assert changed.digest != whole.digest


def test_a_config_names_it_and_the_plain_binary_exports_its_policy(keyfold):
    config = {"env": "array:test_array_envs:Countdown", "algorithm": "ppo"}
    run = short(None, config)
    assert run.digest == short(Countdown, config).digest
    keyfold("export", run.path, "--format=onnx", "--out=policy.onnx")
    assert Path("policy.onnx").stat().st_size > 0
    with pytest.raises(ConfigError, match="name it as `array:test_array_envs:Countdown`"):
        short(None, config | {"env": "python:test_array_envs:Countdown"})


def test_a_sweep_over_its_options_stacks_the_trials():
    config = {"env": "array:test_array_envs:Countdown", "algorithm": "ppo", "total_steps": 1024}
    Path("config.yaml").write_text(json.dumps(config))
    Path("sweep.yaml").write_text(
        "{ base: config.yaml, seeds: 1, space: { env_options.pay: [2.5, 5.5, 3.5] } }"
    )
    best = keyfold.sweep("sweep.yaml", "swept", stack=3, progress=False)["config"]
    assert "pay: 5.5" in Path(best).read_text()
    manifests = Path("swept").glob("trial*/**/manifest.json")
    assert {json.loads(path.read_text())["stack"] for path in manifests} == {3}


def test_check_env_takes_it():
    assert keyfold.check_env(Countdown, steps=200).faults == []


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"step": lambda self, s, a, k: (s, 1.0, False, False)}, TypeError, "reward, terminated"),
        ({"step": lambda self, s, a, k: (s[:2], 1.0, False)}, TypeError, r"f32\[2\] after `step`"),
        ({"step": lambda self, s, a, k: (s, s, False)}, ValueError, r"the reward is f32\[4\]"),
        ({"step": lambda self, s, a, k: (s, 1.0 if a else 0.0, False)}, TypeError, "traced"),
        ({"observe": lambda self, s: s[:3]}, ValueError, r"the observation is f32\[3\]"),
        (
            {"reset": lambda self, k: jax.random.normal(k, (4,)) + jax.random.normal(k, (4,))},
            keyfold.KeyReuseError,
            "key",
        ),
        ({"action_space": spaces.Discrete(2, start=1)}, TypeError, "start at 0"),
        ({"action_space": None}, TypeError, "`action_space`"),
        ({"max_episode_steps": 0}, ValueError, "at least 1"),
    ],
)
def test_a_mistake_is_raised_before_anything_is_written(changes, error, message):
    with pytest.raises(error, match=message):
        short(type("Wrong", (CartPole,), changes))
    assert not list(Path().glob("runs/*/*"))
