"""What a run from Python keeps when its environment fails or a signal comes."""

import multiprocessing
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import pytest
from toy_envs import Counter

import keyfold

SMALL = {
    "algorithm": "a2c",
    "total_steps": 160,
    "num_envs": 1,
    "eval": {"episodes": 3},
    "a2c": {"rollout_steps": 16},
}


def test_an_exception_leaves_the_last_whole_iteration():
    steps = iter(range(1, 10**6))

    class Crash(gymnasium.Wrapper):
        def step(self, action):
            if next(steps) == 100:
                raise RuntimeError("the simulator died")
            return super().step(action)

    with pytest.raises(RuntimeError, match="simulator died"):
        keyfold.train(SMALL, lambda: Crash(Counter()), out=".")
    run, seen = keyfold.Run("seed-0", env=Counter), []
    assert (run.end.how, run.end.step) == ("failed", 96)
    with pytest.raises(keyfold.RunError, match=r"failed: .*simulator died"):
        _ = run.eval_return
    with (
        pytest.warns(UserWarning, match="`wrappers.0` was Crash and is absent"),
        pytest.warns(UserWarning, match="step 96 starts new episodes"),
    ):
        run.resume(callback=lambda progress: seen.append(progress.steps))
    assert seen == [112, 128, 144, 160] and run.is_finished


def test_an_environment_that_cannot_exist_thrice_still_leaves_a_policy():
    live = set()

    class Port(Counter):
        def __init__(self):
            if len(live) == 2:
                raise OSError("port in use")
            live.add(self)
            super().__init__()

        def close(self):
            live.discard(self)

    with pytest.raises(OSError, match="port in use") as raised:
        keyfold.train(SMALL, Port, overrides={"eval.num_envs": 3}, out=".")
    assert "in the evaluation at step 160" in raised.value.__notes__[0]
    assert keyfold.Run("seed-0", env=Counter).policy().act([0.0]) == 0


def test_a_time_limit_of_any_length_ends_an_evaluation_and_a_cut_is_counted():
    class Endless(Counter):
        def step(self, action):
            return self.observation_space.low, 1.0, False, False, {}

    def make():
        return gymnasium.wrappers.TimeLimit(Endless(), 100_001)

    run = keyfold.train(SMALL, make, overrides={"eval.episodes": 1})
    assert (run.eval_return, run.cut_episodes) == (100_001, 0)
    with pytest.warns(UserWarning, match="3 of an evaluation's 3 episodes were cut off"):
        run = keyfold.train(SMALL, make, overrides={"eval.max_steps": 7})
    assert (run.eval_return, run.cut_episodes) == (7, 3)


def test_a_finished_run_can_be_extended():
    run = keyfold.train(SMALL | {"env": "CartPole-v1"})
    assert run.resume(overrides={"total_steps": 320}).steps == run.config["total_steps"] == 320
    with pytest.raises(keyfold.ConfigError, match="only `total_steps`"):
        run.resume(overrides={"a2c.gamma": 0.5})
    with pytest.raises((OSError, ValueError), match="its own file"):
        run.policy().export_onnx(run.path / "manifest.json")


def wait_for_progress():
    log, deadline = Path("seed-0/metrics.jsonl"), time.monotonic() + 120
    size = log.stat().st_size if log.exists() else 0
    while not log.exists() or log.stat().st_size < size + 4000:
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize("nohup", [[], ["nohup"]])
def test_sigterm_saves_though_it_comes_twice_and_nohup_is_heeded(nohup):
    overrides = {"total_steps": 10**12, "log.every": 1, "checkpoint.every": 0, "eval.every": 0}
    script = f"import keyfold; keyfold.train('ppo_cartpole', overrides={overrides}, out='.')"
    with subprocess.Popen([*nohup, sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        try:
            wait_for_progress()
            if nohup:
                child.send_signal(signal.SIGHUP)
                wait_for_progress()
            child.terminate()
            child.terminate()
            assert child.wait(120) in (128 + signal.SIGTERM, -signal.SIGTERM)
        finally:
            child.kill()
    assert keyfold.Run("seed-0").end is None and list(Path("seed-0").glob("checkpoint-*"))


def test_a_process_that_was_forked_in_training_does_not_keep_the_run_locked():
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))

    def fork_once(_):
        if child.pid is None:
            child.start()

    try:
        run = keyfold.train(SMALL, Counter, callback=fork_once)
        assert run.resume(overrides={"total_steps": 320}).steps == 320
    finally:
        child.kill()
