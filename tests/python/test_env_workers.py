"""Python's environments in worker processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import keyfold
from keyfold import ConfigError, Run, RunError

needs_two_cores = pytest.mark.skipif(
    keyfold._native.cores() < 2, reason="`auto` needs a spare core"
)


class Walk(gymnasium.Env):
    """A walk with masks and metrics. It leaves a file for each process that takes a later step."""

    action_space = spaces.Discrete(3)

    def __init__(self, seconds=0.0, width=2, fails=None):
        self.observation_space = spaces.Box(-50, 50, (width,))
        self.seconds = seconds
        self.fails = fails

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.place = self.np_random.normal(size=self.observation_space.shape).astype(np.float32)
        return self.place, {"action_mask": np.array([1, 1, 0], np.int8)}

    def step(self, action):
        self.steps += 1
        if self.steps == 7:
            Path(f"pid-{os.getpid()}").touch()
            if self.fails and Path("armed").exists():
                self.fail()
        if self.seconds:
            time.sleep(self.seconds)
        self.place = self.place + np.float32(action - 1 + self.noise())
        info = {"action_mask": np.array([1, self.steps % 2, 1], np.int8), "far": self.place[0]}
        return self.place, -abs(self.place[0]), abs(self.place[0]) > 6, self.steps == 20, info

    def noise(self):
        return self.np_random.normal() / 4

    def fail(self):
        if self.fails == "raising":
            raise ArithmeticError("the walk is lost")
        if self.fails == "hanging":
            time.sleep(600)
        os.kill(os.getpid(), getattr(signal, self.fails))


class Global(Walk):
    def noise(self):
        return np.random.normal() / 4


class Counted(Walk):
    count = 0

    def __init__(self, **options):
        super().__init__(**options)
        Counted.count += 1


def config_of(name="Walk", total_steps=400, options=None, **keys):
    return {
        "env": f"python:test_env_workers:{name}",
        "env_options": options or {},
        "algorithm": "ppo",
        "num_envs": 5,
        "total_steps": total_steps,
        "network": {"hidden": [8]},
        "eval": {"episodes": 0},
        "log": {"every": 100},
        "ppo": {"rollout_steps": 16, "epochs": 1},
    } | keys


def train(config, *arguments, **keywords):
    for file in Path().glob("pid-*"):
        file.unlink()
    return keyfold.train(config, *arguments, progress=False, **keywords)


def pids():
    return {int(file.name[4:]) for file in Path().glob("pid-*")}


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def lines_of(run):
    return [{key: it for key, it in line.items() if "time" not in key} for line in run.metrics]


@pytest.mark.parametrize("workers", [1, 2, 16])
def test_any_number_of_workers_gives_the_run_of_one_process(workers):
    alone = train(config_of(env_workers=0))
    assert pids() == {os.getpid()}
    run = train(config_of(env_workers=workers))
    assert len(pids() - {os.getpid()}) == len(pids()) == min(workers, 5)
    assert not any(map(is_running, pids()))
    assert run.digest == alone.digest
    assert lines_of(run) == lines_of(alone) and "env/far" in lines_of(run)[-1]


def test_observations_that_do_not_fit_the_shared_memory_arrive_too():
    config = config_of(total_steps=80, options={"width": 60_000})
    assert train(config | {"env_workers": 1}).digest == train(config).digest


def test_a_function_and_a_goal_rule_work_in_workers():
    def make():
        return gymnasium.make("keyfold/BitFlip-v0", bits=4)

    options = {"hindsight": {}, "warmup_steps": 40, "batch_size": 8}
    config = {"algorithm": "dqn", "dqn": options, "num_envs": 2, "total_steps": 120}
    config["eval"] = {"episodes": 0}
    assert train(config | {"env_workers": 2}, make).digest == train(config, make).digest


def test_a_run_in_workers_resumes_exactly():
    config = config_of(env_workers=2)
    stopped = train(config, callback=lambda progress: progress.steps >= 160)
    assert Run(stopped.path).resume(progress=False).digest == train(config_of()).digest


def arm(progress):
    if progress.steps >= 160:
        Path("armed").touch()


def steps_of_resuming():
    steps = []
    Run("out/seed-0").resume(progress=False, callback=lambda it: steps.append(it.steps))
    return steps


def test_a_workers_exception_is_raised_as_it_is_and_the_run_is_saved():
    config = config_of(options={"fails": "raising"}, env_workers=2)
    with pytest.raises(ArithmeticError, match="the walk is lost") as raised:
        train(config, callback=arm, out="out")
    notes = "\n".join(raised.value.__notes__)
    assert "failed at its step" in notes and 'test_env_workers.py", line' in notes
    assert not any(map(is_running, pids()))
    Path("armed").unlink()
    assert steps_of_resuming() == [240, 320, 400]


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGKILL"])
def test_a_workers_death_is_reported_and_the_run_is_saved(name):
    with pytest.raises(RunError, match=f"its worker process ended with .*{name}"):
        train(config_of(options={"fails": name}, env_workers=2), callback=arm, out="out")
    assert not any(map(is_running, pids()))
    Path("armed").unlink()
    assert steps_of_resuming() == [240, 320, 400]


def started(config):
    Path("config.yaml").write_text(json.dumps(config))
    argv = [sys.executable, "-m", "keyfold", "train", "config.yaml", "--out=out"]
    process = subprocess.Popen(argv, start_new_session=True)
    while len(pids()) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    return process


def wait_for_the_workers_to_end():
    deadline = time.monotonic() + 30
    while any(map(is_running, pids())):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_no_worker_outlives_a_killed_parent():
    process = started(config_of(total_steps=10**6, options={"seconds": 0.01}, env_workers=2))
    process.kill()
    process.wait()
    wait_for_the_workers_to_end()


def test_a_repeated_ctrl_c_ends_a_run_whose_workers_hang():
    Path("armed").touch()
    process = started(config_of(options={"fails": "hanging"}, env_workers=2))
    for _ in range(30):
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1.2)
    assert process.poll() is not None
    wait_for_the_workers_to_end()


def test_a_signal_to_every_process_saves_the_episodes_in_the_workers():
    config = config_of(total_steps=1600, options={"seconds": 0.002}, env_workers=2)
    process = started(config)
    for pid in [*pids(), process.pid]:
        os.kill(pid, signal.SIGTERM)
    process.wait()
    assert 0 < len(steps_of_resuming()) < 20
    assert Run("out/seed-0").digest == train(config_of(total_steps=1600)).digest


def processes_under_auto(name="Walk", seconds=0.004, env=None, callback=None, threads=2):
    """The run is long enough for workers, but an error ends it after a few steps."""
    config = config_of(name, total_steps=10**6, options={"seconds": seconds, "fails": "raising"})
    Path("armed").touch()
    with pytest.raises(ArithmeticError):
        train(config, env, threads=threads, callback=callback)
    return len(pids() - {os.getpid()})


@needs_two_cores
def test_auto_gives_spare_threads_to_costly_environments_that_the_config_names():
    assert processes_under_auto() == 1
    assert processes_under_auto(threads=1) == 0
    assert processes_under_auto(env=Walk) == 0


@needs_two_cores
def test_auto_keeps_environments_together_if_they_may_share_anything():
    assert processes_under_auto("Global") == 0
    assert processes_under_auto("Counted") == 0
    assert processes_under_auto(callback=lambda _: None) == 0


@needs_two_cores
def test_a_run_moves_between_one_process_and_two_with_the_same_digest():
    config = config_of(total_steps=1040, options={"seconds": 0.004})
    stopped = train(config, callback=lambda progress: progress.steps >= 160)
    resumed = Run(stopped.path).resume(progress=False, threads=2)
    assert len(pids()) == 2
    assert resumed.digest == train(config_of(total_steps=1040)).digest


def test_workers_are_refused_where_they_cannot_be_used():
    for change, message in [
        ({"env": "CartPole-v1"}, "`env_workers` is for Python's environments"),
        ({"env": "envpool:CartPole-v1"}, "envpool has threads of its own"),
        ({"eval": {"take_turns": True}}, "can be open only once"),
        ({"env_workers": -1}, "must be `auto`, or a number of processes"),
        ({"env_workers": "many"}, "must be `auto`, or a number of processes"),
    ]:
        with pytest.raises(ConfigError, match=message):
            train(config_of(env_workers=2) | change)
    with pytest.raises(ConfigError, match="a `vector_env` steps its own"):
        train(config_of(env_workers=2), vector_env=lambda n: gymnasium.make_vec("CartPole-v1", n))
