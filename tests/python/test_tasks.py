"""How a config or a function says what the task is."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from toy_envs import BRIEF, Counter, Spaced, Wage, command

import keyfold

MODULE = """
import pathlib
import gymnasium, toy_envs
pathlib.Path("imported").touch()
class Job(toy_envs.Wage): pass
class Late(gymnasium.Wrapper):
    def __init__(self, env, days):
        super().__init__(gymnasium.wrappers.TimeLimit(env, days))
"""
CONFIG = """
env: python:myenv:Job
wrappers:
  - myenv:Late: { days: 4 }
  - ClipReward: { min_reward: -1, max_reward: 1 }
  - ReshapeObservation: { shape: [1, 1] }
algorithm: ppo
total_steps: 512
eval: { episodes: 2 }
"""


def test_a_config_names_classes_beside_it_and_exports_import_nothing(programs):
    Path("task").mkdir()
    Path("task/myenv.py").write_text(MODULE)
    Path("task/job.yaml").write_text(CONFIG)
    trained = command("train", "task/job.yaml", "--out=out", "--json")
    assert json.loads(trained.stdout)["eval_return"] == 20, trained.stderr
    assert json.loads(command("eval", "out", "--episodes=2", "--json").stdout)["eval_return"] == 20
    Path("imported").unlink()
    for arguments in (["export", "out", "--out=policy.onnx"], ["report", "out"]):
        assert command(*arguments).returncode == 0
        subprocess.run([programs["keyfold"], *arguments], check=True)
    assert keyfold.Run("out/seed-0").policy().act([[1]]) in (0, 1)
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"env": "python:os:mkdir", "env_options": {"path": "x"}},
            "no subclass of `gymnasium.Env`",
        ),
        ({"wrappers": [{"os:mkdir": {"path": "x"}}]}, "no subclass of `gymnasium.Wrapper`"),
        ({"wrappers": ["toy_envs:Wage"]}, "no subclass of `gymnasium.Wrapper`"),
        ({"wrappers": ["ClipRewards"]}, "did you mean `ClipReward`"),
        ({"wrappers": [{"ClipReward": {"most": 1}}]}, "`ClipReward` failed: .*most"),
        ({"wrappers": "ClipAction"}, "must be a list"),
        ({"wrappers": ["absent:Wrapper"]}, "no module `absent`"),
        ({"env": "CartPole-v1", "wrappers": ["ClipAction"]}, "is for Python's environments"),
        ({"env_options": {"a": [1, {"b": len}]}}, "`env_options.a.1.b` is <built-in"),
        ({"channels": "last"}, "`channels` has no effect"),
    ],
)
def test_a_wrong_class_is_refused_before_anything_is_made(keys, message):
    Spaced.made.clear()
    with pytest.raises(keyfold.ConfigError, match=message):
        keyfold.train(BRIEF | {"env": "python:toy_envs:Spaced"} | keys)
    assert not list(Path().iterdir())
    assert not Spaced.made or "subclass" not in message


OPTIONS = {
    "pair": (1, (2.0, "no")),
    "array": np.array([[0.1, np.inf]], np.float32),
    "none": np.zeros((0, 2), np.int8),
    "number": np.float32(0.1),
    "ends": [float("inf"), -float("inf"), 1.0, 1, True, None, 1e-300, 2**63],
    "keys": {1: "a", "1.5": "b", 2.5: "c", False: "d"},
    "cells": {(0, 1): 2, None: 3},
    "words": ["no", "None", "1", "1e3", "true", "", " é\n", "~", "(1, 2)", "0x1", ".inf", "1_0"],
    "dollar": {"$tuple": [1]},
    "z": {"b": 1, "A": 2, "7": 3},
}


def test_options_arrive_as_given_and_again_from_the_runs_own_config():
    Spaced.made.clear()
    run = keyfold.train(BRIEF | {"env_options": OPTIONS}, Spaced)
    keyfold.train(run.path / "config.yaml")
    overrides = {f"env_options.{key}": value for key, value in OPTIONS.items()}
    keyfold.train(BRIEF, Spaced, overrides=overrides)
    assert {repr(it) for it in [*Spaced.made, run.config["env_options"]]} == {repr(OPTIONS)}


def test_yaml_gives_integer_keys_and_tuples_and_refuses_a_word_that_looks_like_a_constant():
    def options(text):
        Path("c.yaml").write_text(f"algorithm: ppo\ntotal_steps: 512\nenv_options:\n  {text}\n")
        return keyfold.train("c.yaml", Spaced, overrides={"eval.episodes": 0}).config["env_options"]

    text = "a: { 1: 'no', '2': !!python/tuple [1, .inf], b: north }"
    assert options(text) == {"a": {1: "no", "2": (1, np.inf), "b": "north"}}
    for word, meant in [("no", "false"), ("On", "true"), ("None", "null"), ("(1, 2)", "tuple")]:
        with pytest.raises(keyfold.ConfigError, match=f"c.yaml:4: `env_options.a` .*{meant}"):
            options(f"a: {word}")


@dataclass
class Place:
    path: Path


def pendulum(g=10, most=1, factor=2):
    env = wrappers.ClipReward(gymnasium.make("Pendulum-v1", g=g), -1, most)
    return wrappers.TransformReward(env, lambda reward: factor * reward)


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        (lambda: gymnasium.make("CartPole-v1"), lambda: gymnasium.make("CartPole-v0"), "`env` was"),
        (pendulum, lambda: pendulum(g=9), "`env_options.g` was 10 and is 9"),
        (pendulum, lambda: pendulum(most=2), "max_reward` was 1"),
        (pendulum, lambda: pendulum(factor=3), "func"),
        (lambda: Counter(), lambda: Counter(uneven=True), "`arguments.uneven` was false"),
        (
            lambda: Spaced(at=Place(Path("a"))),
            lambda: Spaced(at=Place(Path("b"))),
            "`arguments.at`",
        ),
        (
            lambda: wrappers.TransformReward(Wage(), lambda r: r * 9),
            lambda: wrappers.TransformReward(Wage(), lambda r: r / 9),
            "func",
        ),
    ],
)
def test_runs_from_functions_are_told_apart_by_what_they_make(first, second, difference):
    run = keyfold.train(BRIEF, lambda: first(), callback=lambda progress: True)
    with pytest.raises(keyfold.ConfigError, match=difference):
        keyfold.Run(run.path, env=second).resume()
    assert keyfold.Run(run.path, env=first).resume().is_finished
    keyfold.train(BRIEF, lambda: first(), seed=1)
    keyfold.train(BRIEF, lambda: second(), seed=2)
    assert sorted(len(group["runs"]) for group in keyfold.report("runs")["groups"]) == [1, 2]


def test_what_differs_from_call_to_call_is_no_part_of_the_task():
    pays = iter(range(1000))
    run = keyfold.train(BRIEF, lambda: Counter(fails_at=9 + next(pays)), callback=lambda _: True)
    assert run.resume().is_finished
    other = keyfold.Run(run.path, env=lambda: Counter(uneven=True))
    with pytest.warns(UserWarning, match="new episodes"):
        assert other.resume(overrides={"total_steps": 512}, check_env=False).steps == 512


def test_the_command_exports_a_run_from_a_function_and_says_how_to_evaluate_it():
    run = keyfold.train(BRIEF, lambda: gymnasium.make("CartPole-v1"))
    assert command("export", run.path, "--out=policy.onnx").returncode == 0
    said = command("eval", run.path).stderr
    assert "--set env=gymnasium:ID" in said and "Traceback" not in said and "options" not in said
    assert command("eval", run.path, "--set=env=gymnasium:CartPole-v1").returncode == 0


def test_evaluation_has_its_own_options_wrappers_or_function():
    def score(keys, **keywords):
        return keyfold.train(BRIEF, Spaced, overrides=keys, **keywords)

    assert score({"eval.env_options.pay": 3}).eval_return == 12
    assert score({"eval.wrappers": [{"TimeLimit": {"max_episode_steps": 2}}]}).eval_return == 2
    run = score({}, eval_env=lambda: Spaced(pay=5))
    assert (run.eval_return, run.metrics[-1]["rollout/ep_rew_mean"]) == (20, 4)
    assert run.evaluate(2).eval_return == 20
    assert run.evaluate(2, overrides={"env": "python:toy_envs:Spaced"}).eval_return == 4
    with pytest.raises(keyfold.RunError, match="pass that again"):
        keyfold.Run(run.path).evaluate(2)
    with pytest.raises(keyfold.ConfigError, match="a policy needs the spaces"):
        score({}, eval_env=Wage)
    run = score({"eval.episodes": 0})
    assert run.is_finished and not any(name.startswith("eval/") for name in run.metrics[-1])
    assert run.evaluate(3, overrides={"env_options.pay": 2}).eval_return == 8


def limited(most):
    """A class of which only so many can be open, and the lists of the open ones and of all."""
    live, made = [], []

    class Rig(Counter):
        def __init__(self):
            if len(live) == most:
                raise OSError("the rig is in use")
            live.append(self)
            made.append(len(live))
            super().__init__(uneven=True)

        def close(self):
            live.remove(self)

    return Rig, live, made


def test_evaluations_reuse_a_few_environments():
    def opened(every):
        rig, live, made = limited(99)
        keyfold.train(
            BRIEF, rig, overrides={"eval": {"every": every, "episodes": 21, "num_envs": 3}}
        )
        assert not live and max(made) == 2 + 3
        return len(made)

    assert opened(64) == opened(0)


def test_a_simulator_that_can_be_open_once_trains_as_any_other():
    settings = {"num_envs": 1, "eval.every": 64}
    once, freely = (keyfold.train(BRIEF, limited(n)[0], overrides=settings) for n in (1, 99))
    assert (once.digest, once.eval_return) == (freely.digest, freely.eval_return)


@pytest.mark.parametrize(
    ("shape", "channels", "expected"),
    [
        ((17, 8, 8), None, 17),
        ((8, 8, 17), None, 17),
        ((6, 7, 2), None, 2),
        ((3, 21, 16), None, 3),
        ((6, 7, 8), "last", 8),
        ((6, 7, 8), "first", 6),
        ((4, 12, 12, 3), None, 12),
        ((4, 3, 12, 10), None, 12),
        ((6, 7, 8), None, None),
        ((8, 8, 8), None, None),
    ],
)
def test_channels_are_evident_or_said(shape, channels, expected):
    def train():
        settings = {"channels": channels, "network.conv": [{"filters": 5}], "total_steps": 64}
        return keyfold.train(
            BRIEF, lambda: Spaced(spaces.Box(0, 9, shape, np.uint8)), overrides=settings
        )

    if expected is None:
        with pytest.raises(keyfold.ConfigError, match="`channels: first` or `channels: last`"):
            train()
        return
    raw = (train().path / "policy.safetensors").read_bytes()
    header = json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")])
    assert header["actor.network.body.towers.0.layers.0.weight"]["shape"] == [3, 3, expected, 5]


class Doors(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.unlocked = int(self.np_random.integers(4))
        return 0, {}

    def action_masks(self):
        return [door == self.unlocked for door in range(4)]

    def step(self, action):
        assert action == self.unlocked
        self.unlocked = (self.unlocked + 1) % 4
        return 0, 1.0, self.unlocked == 0, False, {}


@pytest.mark.parametrize(
    "kind", [None, gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv]
)
def test_an_action_masks_method_is_heeded_under_wrappers(kind):
    def make():
        return wrappers.TimeLimit(Doors(), 3)

    source = {"vector_env": lambda count: kind([make] * count)} if kind else {"env": make}
    assert keyfold.train(BRIEF, **source).policy().act(0, mask=[0, 0, 1, 0]) == 2


@pytest.mark.parametrize(
    ("low", "high", "middle", "spread"),
    [(5, 35, 20, 15), (-1e-3, 1e-3, 0, 1e-3), (-3e38, 3e38, 0, 1), (-np.inf, np.inf, 0, 1)],
)
def test_actions_are_explored_in_units_of_their_range(low, high, middle, spread):
    tried = []

    class Noting(Spaced):
        def step(self, action):
            tried.append(action[0])
            return super().step(action)

    settings = {"total_steps": 2048, "ppo.rollout_steps": 1024, "eval.episodes": 0}
    config = BRIEF | {"network": {}}
    keyfold.train(config, lambda: Noting(actions=spaces.Box(low, high, (1,))), overrides=settings)
    # The quartiles of a standard normal distribution.
    quartiles = (np.quantile(tried, [0.25, 0.75]) - middle) / spread
    np.testing.assert_allclose(quartiles, [-0.674, 0.674], atol=0.12)


def test_a_reset_needs_no_options_a_mask_may_be_in_parts_and_no_wrapper_shares_its_options():
    class Plain(Spaced):
        def reset(self, seed=None):
            return super().reset(seed=seed)

        def action_masks(self):
            return np.int8([1, 0]), np.int8([0, 0, 1])

        def step(self, action):
            assert list(action) == [0, 2]
            return super().step(action)

    settings = {"wrappers": [{"test_tasks:Greedy": {"levels": [1]}}]}
    keyfold.train(BRIEF, lambda: Plain(actions=spaces.MultiDiscrete([2, 3])), overrides=settings)


class Greedy(gymnasium.Wrapper):
    def __init__(self, env, levels):
        super().__init__(env)
        self.level = levels.pop()
