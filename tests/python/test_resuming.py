"""Gymnasium's environments resume exactly, or say that they do not."""

import json
import runpy
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector
from toy_envs import BRIEF, Counter, LifeLoss, Repeat, Wage, command

import keyfold

EXAMPLE = Path(__file__).parents[2] / "examples/reach"
FIXTURES = Path(__file__).parents[1] / "fixtures"


def pendulum():
    env = wrappers.StickyAction(gymnasium.make("Pendulum-v1", max_episode_steps=23), 0.3)
    return wrappers.NormalizeReward(wrappers.FrameStackObservation(env, 2))


def poles(kind, mode):
    def make(count):
        envs = gymnasium.make_vec("CartPole-v1", count, kind, {"autoreset_mode": mode})
        return vector.NormalizeReward(vector.RecordEpisodeStatistics(envs))

    return make


def timeless(run):
    return [{k: v for k, v in line.items() if not k.startswith("time/")} for line in run.metrics]


@pytest.mark.parametrize(
    "source",
    [
        {"env": pendulum},
        {"env": Repeat},
        {"env": "Taxi-v4"},
        {"env": lambda: LifeLoss(Wage())},
        {"vector_env": lambda count: gymnasium.make_vec("CartPole-v1", count)},
        *(
            {"vector_env": poles(kind, mode)}
            for kind in ("sync", "async")
            for mode in AutoresetMode
        ),
    ],
)
def test_a_run_that_is_interrupted_at_every_iteration_ends_as_an_unbroken_one(source):
    def interrupt(progress):
        raise InterruptedError

    settings = {"frame_stack": 2, "eval.every": 128, "log.every": 64}
    unbroken = keyfold.train(BRIEF, **source, overrides=settings)
    with pytest.raises(InterruptedError):
        keyfold.train(BRIEF, **source, overrides=settings, callback=interrupt, out=".")
    run = keyfold.Run("seed-0", **source)
    for _ in range(2):
        with pytest.raises(InterruptedError):
            run.resume(callback=interrupt)
    assert run.resume().digest == unbroken.digest and timeless(run) == timeless(unbroken)
    assert json.loads((run.path / "manifest.json").read_text())["inexact_resumes"] == []


class Noisy(Wage):
    """Part of each step comes from outside its generator."""

    def __init__(self, part):
        self.part = part

    def step(self, action):
        results = list(super().step(action))
        results[self.part] = results[self.part] + np.float32(time.perf_counter() % 1)
        return tuple(results)


@pytest.mark.parametrize("part", [0, 1])
def test_an_episode_that_does_not_repeat_is_noticed(part):
    run = keyfold.train(BRIEF, lambda: Noisy(part), callback=lambda progress: True)
    with pytest.warns(UserWarning, match="step 64 starts new episodes"):
        assert run.resume().is_finished


def test_without_replay_nothing_moves_twice_and_lasting_state_is_still_kept():
    steps = []

    class Robot(Counter):
        age = 0

        def step(self, action):
            self.age += 1
            steps.append(self.age)
            return super().step(action)

        def save_lasting_state(self):
            return {"age": self.age}

        def restore_lasting_state(self, state):
            self.age = state["age"]

    settings = {"checkpoint.replay": False, "num_envs": 1, "eval.episodes": 0}
    run = keyfold.train(BRIEF, Robot, overrides=settings, callback=lambda progress: True)
    with pytest.warns(UserWarning, match="starts new episodes"):
        run.resume()
    assert steps == list(range(1, 257))


def test_lasting_state_that_cannot_be_kept_is_refused_at_the_start():
    class Half(Counter):
        def save_lasting_state(self):
            return {"recent": {1, 2}}

    class Whole(Half):
        def restore_lasting_state(self, state):
            pass

    for kind, message in [
        (Half, "needs both"),
        (Whole, r"`Whole.save_lasting_state\(\).recent` is"),
    ]:
        with pytest.raises(keyfold.ConfigError, match=message):
            keyfold.train(BRIEF, kind)
    assert not Path("runs").exists()


def test_two_seeds_in_workers_survive_kills_of_the_command():
    clip = {"ClipReward": {"min_reward": -5, "max_reward": 0}}
    task = {"env": "gymnasium:Pendulum-v1", "wrappers": [clip, "NormalizeReward"]}
    config = BRIEF | task | {"total_steps": 6_000, "checkpoint": {"every": 100}}
    Path("task.yaml").write_text(json.dumps(config))
    arguments, saved = ["train", "task.yaml", "--seeds=0..2", "--out=out"], set()
    for _ in range(3):
        with subprocess.Popen(
            [sys.executable, "-m", "keyfold", *arguments, "--threads=2"]
        ) as child:
            deadline = time.monotonic() + 120
            while not (now := set(Path().glob("out/seed-1/checkpoint-*"))) - saved:
                assert child.poll() is None and time.monotonic() < deadline
                time.sleep(0.001)
            child.kill()
        arguments, saved = ["resume", "out"], now | set(Path().glob("out/seed-1/checkpoint-*"))
    resumed = command(*arguments, "--json")
    digests = {run["seed"]: run["digest"] for run in map(json.loads, resumed.stdout.splitlines())}
    for seed in (0, 1):
        assert digests[seed] == keyfold.train(config, seed=seed).digest, resumed.stderr


def test_the_curriculum_example_stops_early_and_resumes_exactly():
    run = runpy.run_path(str(EXAMPLE / "train.py"), run_name="__main__")["run"]
    levels = [line["env/level"] for line in run.metrics]
    assert run.end.how == "stopped" and run.evaluate(200).success_rate > 0.9
    assert levels[0] < levels[-1] and run.metrics[0]["eval/env/level"] == 5

    goal = run.steps + 4096
    unbroken = keyfold.train(EXAMPLE / "reach.yaml", callback=lambda now: now.steps >= goal)
    with warnings.catch_warnings(action="error"):
        again = keyfold.Run(run.path).resume(callback=lambda now: now.steps >= goal)
    assert again.digest == unbroken.digest


def test_a_run_of_version_1_goes_on_as_it_began():
    run = keyfold.Run(shutil.copytree(FIXTURES / "python-v1", "run"))
    assert run.config["env_options"] == {"word": "None", "keys": {"1": "no"}}
    assert run.policy().act(np.zeros((5, 3, 3))) in (4, 5, 6)
    assert keyfold.Policy("run/policy.safetensors").act(np.zeros((5, 3, 3))) in (0, 1, 2)
    with pytest.warns(UserWarning, match="another|step 64 starts new episodes"):
        assert run.resume().steps == 256
    assert run.policy().act(np.zeros((5, 3, 3))) in (4, 5, 6) and run.evaluate(1).eval_return == 4


@pytest.mark.filterwarnings("ignore:.*another")
def test_a_run_of_version_2_replays_its_episodes():
    run = keyfold.Run(shutil.copytree(FIXTURES / "python-v2", "run")).resume()
    assert run.digest == keyfold.train(run.config).digest


@pytest.mark.filterwarnings("ignore:.*another")
def test_an_offline_run_of_version_2_ends_as_its_release_did():
    shutil.copytree(FIXTURES / "iql-v2", ".", dirs_exist_ok=True)
    # This is a pinned digest. The release that wrote the run gave it for all 300 steps.
    whole = "3b938482f9013a006c2792390635659f1ad21158e2364b47a40fa38c5eeae119"
    assert keyfold.Run("run").resume().digest == whole
