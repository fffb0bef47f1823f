"""Several seeds, callbacks, films, reports and sweeps from Python."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import Image
from toy_envs import BRIEF, Counter, Wage, command

import keyfold

SCRIPT = """
import gymnasium, keyfold, os, toy_envs
class Own(toy_envs.Wage):
    def step(self, action):
        print("an environment may print")
        return *super().step(action)[:4], {"process": os.getpid()}
gymnasium.register("Own-v0", Own)
runs = keyfold.train(toy_envs.BRIEF, "Own-v0", seeds=range(2), threads=2)
assert len({run.metrics[-1]["env/process"] for run in runs} - {os.getpid()}) == 2

pole = "gymnasium.envs.classic_control:CartPoleEnv"
gymnasium.register("MountainCar-v0", pole, max_episode_steps=3)
runs = keyfold.train(toy_envs.BRIEF, "MountainCar-v0", seeds=range(2), threads=2)
assert [run.eval_return for run in runs] == [3, 3]

import paid, pathlib
paid.RATE, paid.Paid.bonus = 2, 1
runs = keyfold.train(toy_envs.BRIEF, paid.Paid, seeds=range(2), threads=2)
assert [run.eval_return for run in runs] == [12, 12]
file = pathlib.Path("paid.py")
file.write_text(file.read_text().replace("RATE +", "RATE  -"))
try:
    keyfold.train(toy_envs.BRIEF, paid.Paid, seeds=range(2), threads=2)
except keyfold.ConfigError as error:
    print(error)
"""
PAID = """
import toy_envs
RATE = 0
class Paid(toy_envs.Spaced):
    bonus = 0
    def __init__(self):
        super().__init__(pay=RATE + self.bonus)
"""


def test_a_script_needs_no_guard_and_its_workers_get_the_task_as_it_has_set_it_up():
    Path("script.py").write_text(SCRIPT)
    Path("paid.py").write_text(PAID)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "paid.py has changed since it was imported" in done.stdout, done.stderr[-2000:]


@pytest.mark.parametrize("env", [None, lambda: gymnasium.make("CartPole-v1")])
def test_seeds_side_by_side_are_those_alone_and_one_callback_hears_all(env, capsys):
    values, config = {}, BRIEF | {"env": "CartPole-v1"}

    def callback(progress):
        values[progress.seed] = progress.policy.value(np.ones(4))
        # The first rollout may finish no episode.
        if "rollout/ep_len_mean" in progress.metrics:
            progress.log("task/twice", 2 * progress.metrics["rollout/ep_len_mean"])
        return progress.seed == 5 and progress.steps == 128

    runs = keyfold.train(config, env, seeds=[3, 5], threads=2, callback=callback)
    assert [(run.end.how, run.steps) for run in runs] == [("finished", 256), ("stopped", 128)]
    assert capsys.readouterr().err.count(": return ") == 2
    for seed, run in zip([3, 5], runs, strict=True):
        assert values[seed] == run.policy().value(np.ones(4))
        assert run.metrics[-1]["task/twice"] == 2 * run.metrics[-1]["rollout/ep_len_mean"]
        alone = keyfold.train(config, env, seed=seed, progress=False)
        assert run.resume(progress=False).digest == alone.digest
    assert not capsys.readouterr().err
    report = keyfold.report({"both": runs}, out="report")
    assert report == json.loads(command("report", f"both={runs[0].path.parent}", "--json").stdout)
    assert Path("report/report.html").exists()


def test_a_workers_exception_death_or_interrupt_reaches_the_program():
    def train(env, **keywords):
        keyfold.train(BRIEF, env, seeds=range(2), threads=2, **keywords)

    class Fatal(Counter):
        def step(self, action):
            os._exit(7)

    with pytest.raises(LookupError, match="jammed") as raised:
        train(lambda: Counter(fails_at=2))
    assert 'toy_envs.py", line' in "".join(raised.value.__notes__)
    with pytest.raises(keyfold.RunError, match="ended with code 7"):
        train(Fatal)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="`seed=` in place of `seeds=`"):
        train(lambda: lock and Counter())

    def interrupt(progress):
        if progress.steps == 64 and progress.seed == 0:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt, match="saved"):
        train(Counter, callback=interrupt, out="out", overrides={"total_steps": 10**9})
    assert keyfold.Run("out/seed-0").end is None and list(Path().glob("out/seed-0/checkpoint-*"))


def test_a_callback_cannot_overwrite_the_runs_own_metrics():
    with pytest.raises(ValueError, match="is not free"):
        keyfold.train(BRIEF, Wage, callback=lambda progress: progress.log("eval/mean_reward", 9))


def test_evaluate_and_sweep_give_what_the_command_does():
    run = keyfold.train(BRIEF, "CartPole-v1")
    printed = command("eval", run.path, "--episodes=7", "--seed=2", "--sampled", "--json").stdout
    score = vars(run.evaluate(7, seed=2, sampled=True)) | {"run": str(run.path)}
    assert json.loads(json.dumps(score)) == json.loads(printed)

    sweep = {"base": run.config, "space": {"ppo.clip": [0.1, 0.2]}, "seeds": 1, "fresh_seeds": 1}
    Path("sweep.yaml").write_text(json.dumps(sweep))
    theirs = json.loads(command("sweep", "sweep.yaml", "--out=a", "--threads=2", "--json").stdout)
    assert keyfold.sweep("sweep.yaml", "b", threads=1) | {"config": 0} == theirs | {"config": 0}


class Landscape(Wage):
    """A blue-grey sky that brightens downwards, over a green floor."""

    metadata, render_mode = {"render_modes": ["rgb_array"], "render_fps": 125}, None

    def step(self, action):
        self.day += 1
        return np.float32([0]), 0.0, self.day == 124, False, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        pixels = np.empty((48, 64, 3), np.uint8)
        pixels[:32] = np.linspace([60, 80, 100], [110, 140, 170], 32)[:, None]
        pixels[32:] = 90, 130 + self.day // 20, 95
        return pixels


def test_films_have_the_environments_colours_and_rate():
    run, env = (
        keyfold.train(BRIEF, lambda: Landscape(), overrides={"eval.episodes": 0}),
        Landscape(),
    )
    env.reset()
    env.render_mode = "rgb_array"
    with Image.open(run.render()) as gif:
        assert np.abs(np.asarray(gif.convert("RGB"), int) - env.render()).max() <= 4
        durations = [gif.seek(at) or gif.info["duration"] for at in range(gif.n_frames)]
    # Browsers slow down a frame of under 20 ms.
    assert min(durations) >= 20 and abs(sum(durations[:-1]) - 1000) <= 30
    with imageio.get_reader(run.render("hop.mp4")) as film:
        assert (film.get_meta_data()["fps"], film.count_frames()) == (125, 125)
        assert np.abs(film.get_data(0).astype(int) - env.render()).mean() < 4
    with pytest.raises(keyfold.ConfigError, match="a .gif or an .mp4"):
        run.render("hop.avi")


def test_a_vector_is_filmed_and_a_failure_to_draw_says_why():
    def vector(count):
        return gymnasium.make_vec("CartPole-v1", count, "sync")

    class Blind(Wage):
        def render(self):
            raise ImportError("install a pencil")

    assert keyfold.train(BRIEF, vector_env=vector).render(steps=1).exists()
    with pytest.raises(ImportError, match="pencil"):
        keyfold.train(BRIEF, Blind).render()


def test_seeds_in_array_environments_are_stacked_and_keep_their_digests(tmp_path):
    overrides = {"env": "array:CartPole-v1", "total_steps": 1024, "eval.episodes": 2}
    heard = set()

    def train(name, **keywords):
        keywords |= {"overrides": overrides, "out": tmp_path / name, "progress": False}
        return keyfold.train("ppo_cartpole", seeds=range(3), threads=2, **keywords)

    stacked = train("stacked", stack=3, callback=lambda progress: heard.add(progress.seed))
    assert [run.digest for run in stacked] == [run.digest for run in train("single")]
    assert json.loads((stacked[0].path / "manifest.json").read_text())["stack"] == 3
    assert heard == {0, 1, 2}
    with pytest.raises(keyfold.ConfigError, match="array:CartPole-v1"):
        keyfold.train("ppo_cartpole", seeds=range(3), stack=3, out=tmp_path / "refused")
    assert keyfold.train("ppo_cartpole", overrides=overrides, threads=0).digest == stacked[0].digest
    with pytest.raises(ValueError, match="from 1 to 4096"):
        train("refused", stack=0)
