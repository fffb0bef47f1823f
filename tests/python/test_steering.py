"""Schedules, a callback's calls to the environments, and sweeps from Python."""

import json
import math
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import keyfold

TINY = {
    "algorithm": "ppo",
    "total_steps": 256,
    "num_envs": 4,
    "ppo": {"rollout_steps": 8, "epochs": 1},
    "network": {"hidden": [4]},
    "eval": {"every": 0, "episodes": 1},
    "log": {"every": 32},
}


class Dial(gymnasium.Env):
    """Pays its level at each step, less the squared distance of `aim` from 0.3."""

    observation_space = spaces.Box(0, 100, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, aim=0.3, level=0):
        self.aim = aim
        self.level = level

    def raise_level(self, by, *, limit=50):
        self.level = min(self.level + by, limit)
        return self.level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0, self.level]), {}

    def step(self, action):
        self.steps += 1
        reward = self.level - (self.aim - 0.3) ** 2
        return np.float32([self.steps, self.level]), reward, self.steps == 21, False, {}


def rates_of(rate):
    run = keyfold.train(TINY, "CartPole-v1", overrides={"ppo.learning_rate": rate}, progress=False)
    return [line["train/learning_rate"] for line in run.metrics]


@pytest.mark.parametrize(
    ("function", "tolerance"),
    [
        (lambda done: 0.5, 1e-6),
        (lambda done: 1 - done, 1e-6),
        (lambda done: 0.1**done, 1e-6),
        (lambda done: 0.5 + 0.5 * math.cos(math.pi * done), 1e-6),
        (lambda done: 0.5 ** int(done * 3), 1e-6),
        (lambda done: min(done / 0.25, (1 - done) / 0.75), 1e-6),
        (lambda done: (1 - done) ** 2, 1e-3),
    ],
)
def test_a_function_becomes_a_schedule_with_its_values(function, tolerance):
    rates = rates_of(keyfold.schedule(lambda done: 1e-3 * function(done)))
    expected = [function(iteration / 8) for iteration in range(8)]
    assert np.multiply(rates, 1e3) == pytest.approx(expected, abs=tolerance)


def test_a_function_that_cannot_be_a_schedule_is_refused():
    with pytest.raises(keyfold.ConfigError, match="changes too often"):
        keyfold.schedule(lambda done: math.sin(300 * done))
    with pytest.raises(keyfold.ConfigError, match="gives nan at 0.5"):
        keyfold.schedule(lambda done: math.nan if done >= 0.5 else 1)
    with pytest.raises(keyfold.ConfigError, match="ppo.learning_rate.*keyfold.schedule"):
        rates_of(lambda left: left)


def steer(progress):
    iterations = progress.steps // 32
    levels = progress.call_envs("raise_level", 2, limit=9)
    assert levels == progress.call_envs("level") == [min(2 * iterations, 9)] * 4
    with pytest.raises(AttributeError, match="no_such"):
        progress.call_envs("no_such")


@pytest.mark.parametrize(
    "keywords",
    [
        {"env": Dial, "overrides": {"env_workers": 3}},
        {"env": Dial, "seeds": [0]},
        {"env": Dial, "seeds": [0], "overrides": {"env_workers": 2}},
        {"env": lambda: gymnasium.wrappers.TimeLimit(Dial(), 50)},
    ],
)
def test_a_callback_reaches_the_environments_wherever_they_are(keywords):
    here = keyfold.train(TINY, Dial, callback=steer, progress=False)
    assert here.digest != keyfold.train(TINY, Dial, progress=False).digest
    there = keyfold.train(TINY, callback=steer, progress=False, **keywords)
    assert (there[0] if "seeds" in keywords else there).digest == here.digest
    # The evaluation's environments stay at level 0.
    assert here.eval_return == 0


@pytest.mark.parametrize("kind", [gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv])
def test_a_callback_reaches_the_environments_of_a_vector(kind):
    run = keyfold.train(
        TINY, vector_env=lambda count: kind([Dial] * count), callback=steer, progress=False
    )
    assert run.is_finished


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stop", [32, 96, 128])
def test_a_resume_repeats_the_calls_that_came_in_the_middle_of_an_episode(stop):
    def steer_and_stop(progress):
        steer(progress)
        return progress.steps == stop

    run = keyfold.train(TINY, Dial, callback=steer_and_stop, progress=False)
    run.resume(callback=steer, progress=False)
    assert run.digest == keyfold.train(TINY, Dial, callback=steer, progress=False).digest


def test_a_run_that_is_killed_in_its_callback_gets_that_call_again():
    def steer_or_die(progress):
        if progress.steps == 96:
            # The folder is now as a kill would leave it.
            shutil.copytree("whole/seed-0", "killed")
        steer(progress)

    config = TINY | {"checkpoint": {"every": 32}, "log": {"every": 0}}
    whole = keyfold.train(config, Dial, callback=steer_or_die, out="whole", progress=False)
    assert keyfold.Run("killed").resume(callback=steer, progress=False).digest == whole.digest


def test_calls_are_refused_after_the_callback_and_for_built_in_environments():
    kept = []
    keyfold.train(TINY, Dial, callback=kept.append, progress=False)
    with pytest.raises(RuntimeError, match="only inside the callback"):
        kept[0].call_envs("level")
    with pytest.raises(ValueError, match="written in Python"):
        keyfold.train(TINY | {"env": "CartPole-v1"}, callback=steer, progress=False)


def sweep_of(**keys):
    return {"base": TINY | {"total_steps": 32}, "seeds": 1, "fresh_seeds": 1} | keys


def test_a_sweep_takes_a_dictionary_and_a_function_and_tells_functions_apart():
    plan = sweep_of(space={"env_options.aim": np.array([0.0, 0.25, 1.0])})
    seen = []
    result = keyfold.sweep(
        plan, env=lambda aim=0.0: Dial(aim), callback=seen.append, progress=False
    )
    assert result["trials"][0]["settings"] == ["env_options.aim=0.25"]
    assert result["fresh"]["value"] == pytest.approx(-21 * 0.05**2)
    assert len(seen) == 4
    assert keyfold.sweep(plan, env=lambda aim=0.0: Dial(aim), progress=False) == result
    other = keyfold.sweep(plan, env=lambda aim=0.0: Dial(aim, level=1), progress=False)
    assert other["fresh"]["value"] == pytest.approx(21 - 21 * 0.05**2)
    assert [Path(it["config"]).parent.name for it in (result, other)] == ["sweep-1", "sweep-2"]


def test_a_sweeps_mistakes_are_named():
    space = {"ppo.clip": [0.1]}
    with pytest.raises(keyfold.ConfigError, match="^sweep: .*did you mean `trials`"):
        keyfold.sweep(sweep_of(space=space, trails=3), env=Dial)
    with pytest.raises(keyfold.ConfigError, match="`env` is also given from Python"):
        keyfold.sweep(sweep_of(space={"env": ["CartPole-v1"]}), env=Dial)
    with pytest.raises(TypeError, match="as `env=`"):
        keyfold.sweep(sweep_of(space=space), Dial)


def test_a_report_takes_the_figures_options():
    plan = sweep_of(space={"ppo.clip": [0.1, 0.2]}, set={"env": "CartPole-v1", "total_steps": 256})
    keyfold.sweep(plan, "sweep", progress=False)
    keyfold.report("sweep", out="report", ylabel="Steps <upright>", ylim=(0, 40), size=(3.5, 2.5))
    curves = Path("report/curves.svg").read_text()
    assert 'width="3.50in"' in curves and "Steps &lt;upright&gt;" in curves
    assert "ppo.clip" in Path("report/settings.svg").read_text()
    assert json.dumps(keyfold.report("sweep"))
    with pytest.raises(keyfold.RunError, match="`ylim` is 1 to 1"):
        keyfold.report("sweep", out="report", ylim=(1, 1))


@pytest.mark.parametrize(("callback", "advice"), [([print], "any"), (object(), "from-sb3.md")])
def test_a_callback_that_is_no_function_is_refused_before_the_run_is_made(callback, advice):
    with pytest.raises(TypeError, match=advice):
        keyfold.train("ppo_cartpole", callback=callback)
    assert not Path("runs").exists()


def test_the_summary_says_that_the_callback_stopped_the_run(capsys):
    config = {"env": "CartPole-v1", "algorithm": "ppo", "total_steps": 1024}
    keyfold.train(config, callback=lambda progress: True)
    assert "the callback stopped it before step 1,024" in capsys.readouterr().err
    keyfold.train(config, callback=lambda progress: progress.steps == 1024)
    assert "stopped" not in capsys.readouterr().err
