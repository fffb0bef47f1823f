"""`keyfold.train`, runs, policies and the command."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from PIL import Image
from toy_envs import Counter, Repeat, Shifted, command

import keyfold

SHORT = {"total_steps": 2048, "eval.episodes": 2}
QUICK_PPO = {
    "algorithm": "ppo",
    "total_steps": 4000,
    "eval": {"episodes": 40},
    "ppo": {"rollout_steps": 16, "learning_rate": 3e-3},
}


def test_a_preset_a_file_a_dict_and_the_command_give_the_binarys_digest(programs):
    flags = ["train", "ppo_cartpole", "--seed=3", "--json", "--set=total_steps=2048"]
    expected = json.loads(subprocess.check_output([programs["keyfold"], *flags]))["digest"]
    run = keyfold.train("ppo_cartpole", seed=3, overrides={"total_steps": np.int64(2048)})
    assert (run.path, run.digest, run.steps) == (Path("runs/ppo_cartpole-2/seed-3"), expected, 2048)
    assert run.metrics[-1]["eval/mean_reward"] == run.eval_return
    for config in (run.path / "config.yaml", run.config):
        assert keyfold.train(config).digest == expected
    assert json.loads(command(*flags).stdout)["digest"] == expected


def test_a_gymnasium_environment_is_learnt_and_its_seeds_come_from_the_runs():
    run = keyfold.train("ppo_cartpole", "CartPole-v1", overrides={"total_steps": 25_000})
    env, policy = gymnasium.make("CartPole-v1", max_episode_steps=100), run.policy()
    (seen, _), terminated, truncated = env.reset(seed=0), False, False
    while not (terminated or truncated):
        seen, _, terminated, truncated, _ = env.step(policy.act(seen))
    assert truncated and policy.act(np.zeros((5, 2, 4))).shape == (5, 2)

    def digest(seed):
        return keyfold.train("ppo_pendulum", "Pendulum-v1", seed=seed, overrides=longer).digest

    longer = SHORT | {"total_steps": 4096, "env_options": {"g": 9}}
    assert digest(0) == digest(0) != digest(1)


def test_a_discrete_space_may_start_anywhere():
    run = keyfold.train(QUICK_PPO, Shifted)
    assert run.eval_return == 1 and run.policy().act([5, 6, 7]).tolist() == [-2, -1, 0]
    with pytest.raises(ValueError, match="is 8, but must be from 5 to 7"):
        run.policy().act(8)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_dictionaries_images_multi_discrete_actions_and_masks(mode):
    def vector(count):
        return SyncVectorEnv([Repeat] * count, autoreset_mode=mode)

    source = {"env": Repeat} if mode is None else {"vector_env": vector}
    # Once every reward is 1, normalised advantages are loud noise, which unlearns the task.
    calm = {"rollout_steps": 16, "learning_rate": 1e-3, "entropy_coef": 0.05}
    settings = {
        "network": {"conv": [{"kernel": 2}], "gru": 8},
        "ppo": calm | {"normalize_advantages": False},
        "total_steps": 6000,
    }
    run, env = keyfold.train(QUICK_PPO | settings, **source), Repeat()
    assert run.eval_return == 1
    player = keyfold.Player(run.policy())
    for seed in range(10):
        seen, info = env.reset(seed=seed)
        assert env.step(player.act(seen, starts=True, mask=info["action_mask"]))[1] == 1
    with pytest.raises(ValueError, match="learnt with action masks"):
        player.act(seen)


def stored_steps(run):
    """The observation, successor, reward and cut-off of each step in a DQN run's buffer."""
    raw = max(run.path.glob("checkpoint-*")).read_bytes()
    size = int.from_bytes(raw[:8], "little")
    start, end = json.loads(raw[8 : 8 + size])["state.buffer"]["data_offsets"]
    row = np.dtype("f4, i4, f4, f4, ?, ?")
    # The rows are the last thing in a buffer's file before its checksum.
    rows = np.frombuffer(raw[8 + size :][start:end][-32 - run.steps * row.itemsize : -32], row)
    return [(seen, after, reward, cut) for seen, _, reward, after, _, cut in rows.tolist()]


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv, "apart"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_successor_is_the_final_observation_and_a_reset_is_no_step(kind, mode):
    class Opaque(gymnasium.vector.VectorWrapper):
        """Hides that it could reset one environment alone."""

        unwrapped = None

    def vector(count):
        maker = SyncVectorEnv if kind == "apart" else kind
        envs = maker([partial(Counter, uneven=True)] * count, autoreset_mode=mode)
        return Opaque(envs) if kind == "apart" else envs

    config = {"algorithm": "dqn", "total_steps": 90, "num_envs": 3, "eval": {"episodes": 3}}
    run = keyfold.train(config | {"dqn": {"warmup_steps": 80}}, vector_env=vector)
    steps = stored_steps(run)
    assert len(steps) == 90 and set(steps) == {(0, 1, 1, 0), (1, 2, 1, 0), (2, 3, 1, 1)}


def test_an_environments_exception_comes_with_its_traceback():
    with pytest.raises(LookupError, match="jammed") as raised:
        keyfold.train(QUICK_PPO, lambda: Counter(fails_at=2))
    assert traceback.extract_tb(raised.tb)[-1].filename.endswith("toy_envs.py")
    assert "environment 0 failed at its step 2" in raised.value.__notes__[0]
    with pytest.raises(gymnasium.error.NameNotFound):
        keyfold.train(QUICK_PPO, "CartPol-v1", out="never")
    assert not Path("never").exists()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"config": "ppo_cartpol"}, keyfold.ConfigError, "did you mean `ppo_cartpole`"),
        ({"overrides": {"ppo.cilp": 1}}, keyfold.ConfigError, "did you mean `clip`"),
        ({"overrides": {"ppo.clip": float("nan")}}, keyfold.ConfigError, "nan|range"),
        ({"env": Counter, "overrides": {"env": "CartPole-v1"}}, keyfold.ConfigError, "not be used"),
        ({"seed": -1}, keyfold.ConfigError, "from 0 to"),
        ({"device": "tpu"}, keyfold.ConfigError, "is no device"),
        ({"env": Counter()}, TypeError, "env=lambda"),
        ({"env": lambda: SyncVectorEnv([Counter])}, TypeError, "goes in `vector_env`"),
        ({"vector_env": lambda _: SyncVectorEnv([Counter] * 7)}, TypeError, "VectorEnv of 1"),
    ],
)
def test_bad_input_says_what_would_work_and_writes_nothing(arguments, error, message):
    with pytest.raises(error, match=message):
        keyfold.train(**({"config": "ppo_cartpole"} | arguments))
    assert not Path("runs").exists()


def test_ctrl_c_saves_the_run_and_other_threads_run_meanwhile():
    steps = {"total_steps": 1_000_000}

    def interrupt():
        while not Path("seed-0/metrics.jsonl").exists():
            time.sleep(0.001)
        # Training has begun, and this thread gets on only if that lets go of the GIL.
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt, match="saved"):
        keyfold.train("a2c_cartpole", overrides=steps, out=".")
    run = keyfold.Run("seed-0")
    assert run.end is None and list(run.path.glob("checkpoint-*"))
    with pytest.raises(keyfold.RunError, match="has not finished"):
        _ = run.digest
    assert run.resume().digest == keyfold.train("a2c_cartpole", overrides=steps).digest


def test_a_callback_can_stop_a_run_that_then_resumes():
    run = keyfold.train(QUICK_PPO, Counter, callback=lambda progress: progress.steps >= 128)
    assert (run.end, run.eval_return) == (keyfold.End("stopped", 128, None), 3)
    assert not run.is_finished
    assert run.resume().eval_return == 3


def test_the_command_takes_any_gymnasium_environment(programs):
    flags = ["train", "ppo_cartpole", "--set=total_steps=2048", "--set=eval.episodes=1", "--json"]
    flags += ["--set=env=gymnasium:CartPole-v1", "--set=env_options.max_episode_steps=5"]
    trained = command(*flags, "--seeds=0..2", "--out=.")
    assert [json.loads(line)["eval_return"] for line in trained.stdout.splitlines()] == [5, 5]
    for arguments in (["reproduce", "seed-1"], ["render", "seed-0"], ["report", "."]):
        assert command(*arguments).returncode == 0
    with Image.open("seed-0/episode.gif") as gif:
        assert (gif.n_frames, gif.size) == (6, (600, 400)) and len(gif.getcolors()) > 2

    jammed = command(
        *flags[:-2], "--set=env=gymnasium:toy_envs:Counter-v0", "--set=env_options.fails_at=1"
    )
    assert jammed.returncode == 1 and 'toy_envs.py", line' in jammed.stderr
    plain = subprocess.run([programs["keyfold"], *flags], capture_output=True, text=True)
    assert plain.returncode == 2 and "needs Python; `pip install`" in plain.stderr


def test_the_stub_describes_the_native_module():
    Path("allowed").write_text("keyfold._native.__all__")
    argv = [sys.executable, "-m", "mypy.stubtest", "keyfold._native", "--allowlist=allowed"]
    subprocess.run(argv, check=True)


class Strict(gymnasium.Env):
    """Checks each action against its space and its mask."""

    observation_space = gymnasium.spaces.Box(0, 1, (2, 5, 4))

    def __init__(self, actions, mask=None):
        self.action_space, self.info = actions, {} if mask is None else {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        return np.ones((2, 5, 4), np.float32), self.info

    def step(self, action):
        assert self.action_space.contains(action) and (not self.info or list(action[:2]) == [0, 1])
        return self.reset()[0], 0.0, True, False, self.info


@pytest.mark.parametrize(
    "arguments",
    [
        (gymnasium.spaces.Box(-0.1, 0.1, (2,), np.float64),),
        (gymnasium.spaces.Box(-1, 1, (2,), np.int64),),
        (gymnasium.spaces.MultiBinary(3), np.array([0, 1, 2], np.int8)),
    ],
)
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_actions_are_in_their_space_and_mask_whatever_the_form_of_info(arguments, mode):
    def vector(count):
        envs = SyncVectorEnv([partial(Strict, *arguments)] * count, autoreset_mode=mode)
        return gymnasium.wrappers.vector.DictInfoToList(envs)

    # A filter of this size fits only if the first axis is taken for the channels.
    config = QUICK_PPO | {"total_steps": 64, "network": {"conv": [{"kernel": 4}]}}
    policy = keyfold.train(config, vector_env=vector).policy()
    with pytest.raises(ValueError, match="has NaN, but must be finite"):
        policy.act(np.full((2, 5, 4), np.nan))
