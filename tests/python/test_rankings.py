"""Seeds, trials and reports when processes die, and when environments or data differ."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import pytest
from toy_envs import BRIEF, Crashing, Wage, command

import keyfold


def write_sweep(ways):
    base = BRIEF | {"env": "python:toy_envs:Crashing"}
    sweep = {"base": base, "space": {"env_options.by": ways}, "seeds": 1, "fresh_seeds": 1}
    Path("sweep.yaml").write_text(json.dumps(sweep))


def test_a_trial_that_segfaults_ranks_last():
    write_sweep(["segfault", "nothing"])
    done = command("sweep", "sweep.yaml", "--out", "out", "--json", "--threads", "1")
    result = json.loads(done.stdout)
    assert result["winner"] == 1 and result["trials"][1]["diverged_or_failed"] == 1
    end = keyfold.Run("out/trial-0/seed-0").end
    assert end.how == "failed" and "SIGSEGV" in end.cause


@pytest.mark.parametrize("way", ["memory", "SIGKILL"])
def test_a_trial_that_the_machine_ends_gets_no_score(way):
    write_sweep([way, "nothing"])
    assert command("sweep", "sweep.yaml", "--out", "out").returncode == 1
    assert keyfold.Run("out/trial-0/seed-0").end is None and not Path("out/rung-1.json").exists()
    if way == "memory":
        Path("enough memory").touch()
        assert [it["score"] for it in keyfold.sweep("sweep.yaml", "out")["trials"]] == [50, 50]


@pytest.mark.parametrize(("way", "said"), [("SIGTERM", "a signal"), ("exit", "SystemExit")])
def test_a_worker_that_is_ended_is_an_error_of_the_program(way, said):
    with pytest.raises(keyfold.RunError, match=said):
        keyfold.train(BRIEF | {"env_options": {"by": way}}, Crashing, seeds=[0])


def test_a_worker_that_holds_the_gil_does_not_outlive_its_parent():
    config = BRIEF | {"env": "python:toy_envs:Crashing", "env_options": {"by": "hang"}}
    program = f"import keyfold; keyfold.train({config}, seeds=[0])"
    with subprocess.Popen([sys.executable, "-c", program]) as parent:
        while not (Path("worker").exists() and Path("worker").read_text()):
            assert parent.poll() is None
            time.sleep(0.05)
        parent.kill()
    state = Path(f"/proc/{Path('worker').read_text()}/cmdline")
    deadline = time.monotonic() + 30
    while state.exists() and state.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_seeds_that_take_turns_share_no_state():
    pool = []

    class Rival(Wage):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, action * len(pool), *rest

    def digests(seeds):
        pool.clear()
        with pytest.warns(UserWarning) as caught:
            runs = keyfold.train(BRIEF, Rival, seeds=seeds, threads=1, callback=grow)
        assert any("has its own copy" in str(warning.message) for warning in caught)
        return [run.digest for run in runs]

    def grow(_):
        pool.append(os.getpid())

    assert digests([0, 1])[1:] == digests([1])


def test_a_range_of_a_python_option_is_of_integers_if_it_is_written_so():
    base = BRIEF | {"env": "python:toy_envs:Spaced", "env_options": {"size": 60}}
    space = {f"env_options.{name}": {"range": [50, 200]} for name in ("size", "pay")}
    sweep = {"base": base, "space": space, "search": "random", "trials": 1}
    Path("sweep.yaml").write_text(json.dumps(sweep | {"seeds": 1, "fresh_seeds": 1}))
    size, pay = keyfold.sweep("sweep.yaml")["trials"][0]["settings"]
    assert size.split("=")[1].isdigit() and not pay.split("=")[1].isdigit()


def with_gravity(g):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    env.unwrapped.g = g
    return env


def paying(wage):
    class Closed(Wage):
        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, wage, *rest

    return Closed()


def weighing(mass):
    env = gymnasium.make("InvertedPendulum-v5", max_episode_steps=5)
    env.unwrapped.model.body_mass[1] = mass
    return env


@pytest.mark.parametrize("make", [with_gravity, paying, weighing])
def test_environments_that_differ_after_their_constructors_are_not_pooled(make):
    runs = [
        keyfold.train(BRIEF, lambda value=value: make(value), seed=seed)
        for seed, value in enumerate([2, 2, 20, 20])
    ]
    groups = keyfold.report(runs)["groups"]
    assert [[run["seed"] for run in group["runs"]] for group in groups] == [[0, 1], [2, 3]]
    assert "attributes." in groups[1]["name"] and groups[0]["name"] != groups[1]["name"]


class Priced(Wage):
    def step(self, action):
        TOTALS["steps"] += 1
        return super().step(action)


TOTALS = {"steps": 0}


def priced(**attributes):
    env = Priced()
    vars(env).update(attributes)
    return env


@pytest.mark.parametrize(
    ("name", "count"), [("task_id", 2), ("time_penalty", 2), ("wind_dir", 2), ("log_path", 1)]
)
def test_a_task_splits_groups_and_a_log_does_not(name, count):
    runs = [
        keyfold.train(BRIEF, lambda seed=seed: priced(**{name: seed}), seed=seed) for seed in (0, 1)
    ]
    assert len(keyfold.report(runs)["groups"]) == count


def test_a_runs_files_hold_no_credential():
    class Broker(Wage):
        def __init__(self, api_key, settings):
            super().__init__()
            self.login = api_key

    run = keyfold.train(BRIEF, lambda: Broker("opensesame", {"db": {"password": "opensesame"}}))
    assert not any(b"opensesame" in path.read_bytes() for path in run.path.iterdir())
