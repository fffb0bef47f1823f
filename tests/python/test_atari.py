"""Atari's games: their preprocessing, the presets, and the Zoo's entries."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from toy_envs import command

import keyfold
from keyfold.atari import Preprocessing

EXAMPLES = Path(__file__).parents[2] / "examples/atari"
#: A small network on small pictures of a game whose lives are short.
SMALL = {
    "env": "gymnasium:ALE/Breakout-v5",
    "wrappers.0": {"keyfold.atari:Preprocessing": {"screen_size": 20}},
    "network.conv": [{"filters": 8, "kernel": 4, "stride": 4}],
    "network.hidden": [8],
    "num_envs": 2,
    "total_steps": 600,
    "eval.episodes": 1,
    "eval.max_steps": 50,
    "log.every": 100,
}
SECTIONS = {
    "ppo": {"ppo.rollout_steps": 50, "ppo.minibatches": 2},
    "pqn": {"pqn.rollout_steps": 50, "pqn.minibatches": 2},
    "dqn": {"dqn.warmup_steps": 50, "dqn.buffer_size": 300, "dqn.train_every": 20},
}


def game(name="Breakout", sticky=0.0, **options):
    options = {"frameskip": 1, "repeat_action_probability": sticky} | options
    return gymnasium.make(f"ale_py:ALE/{name}-v5", **options)


def play(env, seed, steps=150):
    rng, seen = np.random.default_rng(0), [env.reset(seed=seed)[0]]
    for action in rng.integers(env.action_space.n, size=steps):
        observation, reward, terminated, *_ = env.step(action)
        seen += [observation, np.array(reward)]
        if terminated:
            return seen[:-2]
    return seen


@pytest.mark.parametrize("name", ["Breakout", "Pong", "SpaceInvaders"])
def test_the_pictures_and_rewards_are_those_of_gymnasiums_preprocessing(name):
    ours = Preprocessing(game(name, obs_type="ram"), noop_max=0, lives=False, fire=False)
    pairs = zip(play(ours, 0), play(AtariPreprocessing(game(name), noop_max=0), 0), strict=True)
    assert all(np.array_equal(*pair) for pair in pairs)


@pytest.mark.parametrize("name", ["Breakout", "Seaquest", "MsPacman"])
def test_a_seed_decides_a_game_whatever_came_before_it(name):
    used, new = (Preprocessing(game(name, 0.25), lives=False) for _ in range(2))
    games = [play(used, 1), play(used, 2), play(new, 2)]
    first, second, again = (b"".join(it.tobytes() for it in seen) for seen in games)
    assert first != second == again


def test_an_action_sticks_as_often_as_the_game_says():
    inner, taken = game(sticky=0.25), []
    env = Preprocessing(
        gymnasium.wrappers.TransformAction(inner, lambda it: taken.append(it) or it, None),
        frame_skip=1,
        fire=False,
    )
    env.reset(seed=0)
    for _ in range(2000):
        env.step(5 - taken[-1] if taken[-1] else 2)
    repeats = np.diff(taken[-2000:]) == 0
    assert abs(repeats.mean() - 0.25) < 4 * (0.25 * 0.75 / 2000) ** 0.5
    assert inner.unwrapped.ale.getFloat("repeat_action_probability") == 0


def test_a_lost_life_ends_an_episode_and_the_game_goes_on():
    env, lives = Preprocessing(game()), []
    env.reset(seed=0)
    while len(lives) < 6:
        _, _, terminated, _, info = env.step(0)
        if terminated:
            lives.append(info["lives"])
            env.reset(seed=len(lives))
    assert lives == [4, 3, 2, 1, 0, 4]
    with pytest.raises(ValueError, match="`frameskip` is 4, but must be 1"):
        Preprocessing(game(frameskip=4))


def test_scores_are_of_whole_games_with_their_own_points():
    settings = {
        "env": "gymnasium:ALE/SpaceInvaders-v5",
        "total_steps": 2000,
        "eval.max_steps": None,
    }
    run = keyfold.train(EXAMPLES / "ppo.yaml", overrides=SMALL | SECTIONS["ppo"] | settings)
    # An invader is worth at least 5, and a game of three lives lasts hundreds of steps.
    last = run.metrics[-1]
    assert last["rollout/ep_rew_mean"] > 40 and last["rollout/ep_len_mean"] > 270
    assert run.eval_return % 5 == 0 and last["eval/mean_ep_length"] > 270


@pytest.mark.parametrize(
    ("preset", "algorithm"),
    [("fast_atari", "ppo"), *((EXAMPLES / f"{name}.yaml", name) for name in SECTIONS)],
)
def test_a_config_resumes_exactly_with_sticky_actions(preset, algorithm):
    def interrupt(progress):
        if progress.steps % 200 == 0 and progress.steps < 600:
            raise InterruptedError

    settings = SMALL | SECTIONS[algorithm] | {"env_options.repeat_action_probability": 0.25}
    unbroken = keyfold.train(preset, overrides=settings)
    with pytest.raises(InterruptedError):
        keyfold.train(preset, overrides=settings, callback=interrupt, out=".")
    run = keyfold.Run("seed-0")
    with pytest.raises(InterruptedError):
        run.resume(callback=interrupt)
    assert run.resume().digest == unbroken.digest
    assert json.loads((run.path / "manifest.json").read_text())["inexact_resumes"] == []


@pytest.mark.parametrize("stacker", ["ours", "gymnasium", "vector", "envpool"])
def test_whoever_stacks_the_frames_each_is_stored_once(stacker):
    def stacked():
        return FrameStackObservation(Preprocessing(game("Pong"), screen_size=40), 4)

    source = {
        "ours": {"env": lambda: Preprocessing(game("Pong"), screen_size=40)},
        "gymnasium": {"env": stacked},
        "vector": {"vector_env": lambda count: gymnasium.vector.SyncVectorEnv([stacked] * count)},
        "envpool": {"env": "envpool:Pong-v5"},
    }[stacker]
    config = {
        "algorithm": "dqn",
        "env_options": {"img_height": 40, "img_width": 40} if stacker == "envpool" else {},
        "frame_stack": 4 if stacker == "ours" else 1,
        "total_steps": 400,
        "num_envs": 2,
        "network": {"conv": [{"kernel": 8, "stride": 8}], "hidden": []},
        "eval": {"episodes": 0},
        "dqn": {"warmup_steps": 300, "batch_size": 4},
    }
    parts = keyfold.train(config, **source).path.glob("checkpoint-part-*")
    assert 300 * 1600 < sum(part.stat().st_size for part in parts) < 410 * (1600 + 80)


ENTRY = """
atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper: {{ noop_max: 9 }}
  frame_stack: 4
  policy: 'CnnPolicy'
  n_timesteps: 16
  {}
"""


@pytest.mark.parametrize(
    ("algorithm", "line", "env"),
    [
        ("ppo", "n_steps: 8", "ALE/Pong-v5"),
        ("dqn", "learning_starts: 8", "PongNoFrameskip-v4"),
        (
            "a2c",
            'policy_kwargs: "dict(optimizer_class=RMSpropTFLike, optimizer_kwargs=dict(eps=1e-5))"',
            "BreakoutNoFrameskip-v4",
        ),
    ],
)
def test_the_zoos_atari_entries_import_and_train(algorithm, line, env):
    Path("zoo.yml").write_text(ENTRY.format(line))
    text = command("import-zoo", "zoo.yml", "--algorithm", algorithm, "--env", env).stdout
    config = yaml.safe_load(text)
    preset = yaml.safe_load((EXAMPLES / "ppo.yaml").read_text())
    for ours, theirs in zip(config["network"]["conv"], preset["network"]["conv"], strict=True):
        assert theirs.items() <= ours.items()
    assert config["wrappers"][0]["keyfold.atari:Preprocessing"]["noop_max"] == 9
    assert config["wrappers"][1:] == preset["wrappers"][1:]
    assert config["network"]["shared"] == (None if algorithm == "dqn" else "all")
    if algorithm == "a2c":
        assert config["a2c"]["optimizer"]["rmsprop"]["epsilon_in_root"]
    Path("imported.yaml").write_text(text)
    assert keyfold.train("imported.yaml", overrides={"eval.episodes": 0}).steps >= 15
