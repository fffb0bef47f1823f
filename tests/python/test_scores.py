"""Scores are those of the environment that the user gave, and `info` is logged."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import envpool
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector
from toy_envs import BRIEF, LifeLoss, Spaced, Times, Wage

import keyfold


def scores(run):
    last = run.metrics[-1]
    return last["rollout/ep_rew_mean"], run.eval_return, last["rollout/ep_len_mean"]


def clipped(env):
    return wrappers.ClipReward(env, -1, 1)


@pytest.mark.parametrize(
    "wrap",
    [
        clipped,
        LifeLoss,
        wrappers.NormalizeReward,
        lambda env: clipped(LifeLoss(wrappers.RecordEpisodeStatistics(env))),
        lambda env: wrappers.RecordEpisodeStatistics(clipped(env)),
        lambda env: Times(wrappers.RecordEpisodeStatistics(env), -1),
    ],
)
def test_the_score_leaves_out_learning_aids_and_what_is_outside_a_recorder(wrap):
    assert scores(keyfold.train(BRIEF, lambda: wrap(Wage()))) == (50, 50, 10)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_it_is_in_a_vector_too(kind, mode):
    def inside(count):
        return kind([lambda: clipped(LifeLoss(Wage()))] * count, autoreset_mode=mode)

    def outside(count):
        return vector.ClipReward(kind([Wage] * count, autoreset_mode=mode), -1, 1)

    for make in (inside, outside):
        assert scores(keyfold.train(BRIEF, vector_env=make)) == (50, 50, 10)


@pytest.mark.parametrize(
    "source",
    [
        {"env": lambda: Times(Wage(), -2)},
        {"env": lambda: LifeLoss(Times(Wage(), -2))},
        {"env": lambda: Times(LifeLoss(Wage()), -2)},
        {"env": lambda: wrappers.NormalizeReward(Times(Wage(), -2))},
        {"vector_env": lambda count: AsyncVectorEnv([lambda: Times(Wage(), -2)] * count)},
        {"vector_env": lambda count: doubled(SyncVectorEnv([lambda: Times(Wage(), -1)] * count))},
        {
            "vector_env": lambda count: vector.ClipReward(
                doubled(SyncVectorEnv([lambda: Times(Wage(), -1)] * count)), -1, 1
            )
        },
    ],
)
def test_any_other_wrappers_reward_is_the_score(source):
    assert scores(keyfold.train(BRIEF, **source)) == (-100, -100, 10)


def doubled(envs):
    return vector.TransformReward(envs, lambda rewards: 2 * rewards)


def test_what_the_learner_is_paid_is_logged_too_if_it_is_not_the_score():
    name = "rollout/ep_learner_rew_mean"
    assert keyfold.train(BRIEF, lambda: clipped(Wage())).metrics[-1][name] == 10
    assert name not in keyfold.train(BRIEF, lambda: Times(Wage(), 2)).metrics[-1]
    with pytest.warns(
        UserWarning, match="scores leave out `Times`, since it is outside `ClipReward`"
    ):
        keyfold.train(BRIEF, lambda: Times(clipped(Wage()), 2))


def test_a_run_of_format_2_goes_on_being_scored_by_the_innermost_environment():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/python-shaped-v2", "old")
    with pytest.warns(UserWarning, match="another build"):
        run = keyfold.Run("old").resume()
    assert scores(run) == (50, 50, 10) and run.config["normalize"]["observations"] is False
    assert json.loads(Path("old/manifest.json").read_text())["inexact_resumes"] == []


def test_a_new_trial_of_a_sweep_of_format_2_is_scored_by_the_innermost_environment():
    fixtures = Path(__file__).parents[1] / "fixtures"
    plan = json.loads((fixtures / "sweep-v2/sweep.json").read_text())
    plan["base"] = keyfold.Run(fixtures / "python-shaped-v2").config
    plan |= {"trials": [["ppo.gamma=0.5"]], "halving": {"rungs": 1, "factor": 2}}
    Path("sweep.json").write_text(json.dumps(plan))
    subprocess.run([sys.executable, "-m", "keyfold", "resume", "."], check=True)
    # The trial's own folder has today's format, so it must record the behaviour that it inherited.
    trial = keyfold.Run("trial-0/seed-0")
    assert scores(trial) == (50, 50, 10) and trial.evaluate(1).eval_return == 50
    assert keyfold.train(trial.config).eval_return == -100


def test_a_frozen_vector_normaliser_resets_one_environment_alone():
    def make(count):
        envs = vector.NormalizeObservation(SyncVectorEnv([Wage] * count))
        envs.update_running_mean = False
        return envs

    assert scores(keyfold.train(BRIEF, vector_env=make)) == (50, 50, 10)


#: Space Invaders pays multiples of 5, and has three lives, which a random player loses within
#: 2,000 steps.
INVADERS = BRIEF | {"num_envs": 1, "total_steps": 2048, "eval": {"episodes": 1}}
SMALL_SCREEN = {"img_height": 8, "img_width": 8}


def check_whole_games(run):
    last = run.metrics[-1]
    assert last["env/lives"] < 2.6 and run.eval_return % 5 == 0
    assert last["rollout/ep_rew_mean"] >= 5 * last["rollout/ep_learner_rew_mean"] > 0


def test_a_pool_of_one_goes_on_after_a_lost_life():
    options = SMALL_SCREEN | {"episodic_life": True, "reward_clip": True}
    check_whole_games(
        keyfold.train(INVADERS | {"env_options": options}, "envpool:SpaceInvaders-v5")
    )


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("lives", ["episodic_life", "life_loss_info"])
def test_ale_pys_own_vector_is_scored_by_whole_games_and_their_own_points(mode, lives):
    def make(count):
        options = SMALL_SCREEN | {lives: True, "autoreset_mode": mode}
        return gymnasium.make_vec("ale_py:ALE/SpaceInvaders-v5", count, **options)

    check_whole_games(keyfold.train(INVADERS, vector_env=make))


def test_a_recorder_marks_a_wrappers_reward_as_the_tasks():
    def make():
        return clipped(
            wrappers.RecordEpisodeStatistics(wrappers.TransformReward(Wage(), np.square))
        )

    def several(count):
        shaped = vector.TransformReward(SyncVectorEnv([Wage] * count), np.square)
        return vector.ClipReward(vector.RecordEpisodeStatistics(shaped), -1, 1)

    assert scores(keyfold.train(BRIEF, make)) == (250, 250, 10)
    assert scores(keyfold.train(BRIEF, vector_env=several)) == (250, 250, 10)


def test_an_environments_calls_to_itself_do_not_count():
    class Turns(Wage):
        def reset(self, **keywords):
            super().reset(**keywords)
            return self.step(0, True)[0], {}

        def step(self, action, is_reply=False):
            return super().step(action) if is_reply else self.step(action, True)

    assert scores(keyfold.train(BRIEF, lambda: clipped(Turns()))) == (45, 45, 9)


def test_an_evaluation_never_starts_in_the_middle_of_a_game():
    class Uneven(Wage):
        def reset(self, **keywords):
            results = super().reset(**keywords)
            self.waits = self.np_random.integers(6)
            return results

        def step(self, action):
            self.waits -= 1
            return (
                super().step(action) if self.waits < 0 else (np.float32([0]), 0, False, False, {})
            )

    settings = {"eval.every": 64, "total_steps": 1024}
    run = keyfold.train(BRIEF, lambda: LifeLoss(Uneven()), overrides=settings)
    assert {line["eval/mean_reward"] for line in run.metrics} == {50}


def test_a_task_that_speaks_only_of_successes_counts_silence_as_failure():
    class Modest(Spaced):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": True} if self.pay else {}

    runs = [keyfold.train(BRIEF | {"env_options": {"pay": pay}}, Modest) for pay in (0, 1)]
    report = keyfold.report({"both": runs}, metric="eval/success_rate")
    assert [run["score"] for run in report["groups"][0]["runs"]] == [0, 1]
    assert runs[1].evaluate(2, overrides={"eval.env_options.pay": 0}).success_rate == 0
    with pytest.raises(keyfold.RunError, match="no metric"):
        keyfold.report(runs[0], metric="eval/success_rate")


class NormalizeByHand(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.mean, self.count = 0, 0


def test_the_learner_gets_the_wrappers_rewards_and_episodes():
    config = {"algorithm": "a2c", "total_steps": 4000, "a2c": {"gamma": 1, "learning_rate": 3e-3}}
    policy = keyfold.train(config, lambda: clipped(LifeLoss(Wage()))).policy()
    np.testing.assert_allclose(policy.value([[1], [7]]), [4, 3], atol=1)


def test_vector_wrappers_keep_their_statistics_when_one_environment_resets():
    made, rewards = [], []

    class Noting(VectorWrapper):
        def step(self, actions):
            results = super().step(actions)
            rewards.append(results[1])
            return results

    def make(count):
        made.append(
            vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", count, "sync"), 10**6)
        )
        return Noting(vector.NormalizeReward(made[-1]))

    settings = {"num_envs": 16, "ppo.rollout_steps": 400, "total_steps": 6400, "eval.episodes": 0}
    run = keyfold.train(BRIEF | {"network": {}}, vector_env=make, overrides=settings)
    lengths, ours = list(made[-1].length_queue), rewards[-1].max()
    assert np.mean(lengths[-100:]) == pytest.approx(run.metrics[-1]["rollout/ep_len_mean"])

    envs = make(16)
    envs.reset(seed=0), envs.action_space.seed(0)
    theirs = [envs.step(envs.action_space.sample())[1].max() for _ in range(400)][-1]
    assert ours == pytest.approx(theirs, rel=0.15)


@pytest.mark.parametrize(
    ("source", "setting"),
    [
        ({"env": lambda: wrappers.NormalizeObservation(Wage())}, "observations"),
        ({"env": lambda: NormalizeByHand(Wage())}, "observations"),
        (
            {"vector_env": lambda n: vector.NormalizeObservation(SyncVectorEnv([Wage] * n))},
            "observations",
        ),
        (
            {
                "vector_env": lambda n: AsyncVectorEnv(
                    [lambda: wrappers.NormalizeObservation(Wage())] * n
                )
            },
            "observations",
        ),
        (
            {"vector_env": lambda n: vector.NormalizeReward(gymnasium.make_vec("CartPole-v1", n))},
            "rewards",
        ),
    ],
)
def test_statistics_that_would_be_wrong_are_refused_by_name(source, setting):
    with pytest.raises(keyfold.ConfigError, match=f"`Normalize.*`normalize.{setting}: true`"):
        keyfold.train(BRIEF, **source)


class Talkative(Spaced):
    """Succeeds, on the last step only, if it `wins`."""

    def __init__(self, wins=True, pay=1.0):
        super().__init__(pay=pay)
        self.wins = wins

    def step(self, action):
        info = {"day": np.int32(self.steps), "parts": {"a": np.float32([0.5])}, "text": "7"}
        info |= {"row": np.ones(2), "gap": np.nan, "is_success": self.wins and self.steps == 3}
        return *super().step(action)[:4], info


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_numbers_in_info_and_the_success_rate_are_logged(mode):
    wins = itertools.cycle([True, False])

    def single():
        return wrappers.RecordEpisodeStatistics(Talkative(next(wins)))

    def several(count):
        return SyncVectorEnv([single] * count, autoreset_mode=mode)

    source = {"vector_env": several} if mode else {"env": single}
    last = keyfold.train(BRIEF, **source, overrides={"eval.episodes": 4}).metrics[-1]
    own = {"env/day": 1.5, "env/parts/a": 0.5, "env/is_success": 0.125}
    assert {name: value for name, value in last.items() if name.startswith("env/")} == own
    assert last["rollout/success_rate"] == last["eval/success_rate"] == 0.5
    assert last["eval/env/day"] == 1.5


def test_any_metric_can_rank_policies_reports_and_sweeps():
    policies = {}

    def callback(progress):
        policies[progress.steps] = progress.policy
        progress.log("wish", abs(progress.steps - 128))

    settings = {"eval": {"every": 64, "metric": "wish", "goal": "min"}}
    run = keyfold.train(BRIEF, Talkative, overrides=settings, callback=callback)
    assert run.policy(best=True).value(0) == policies[128].value(0) != run.policy().value(0)
    assert [line["wish"] for line in run.metrics] == [64, 0, 64, 128]
    assert keyfold.report(run, metric="eval/success_rate")["groups"][0]["mean"]["value"] == 1

    sweep = {
        "base": BRIEF | {"env": "python:test_scores:Talkative"},
        "space": {"env_options": [{"wins": False, "pay": 9}, {"wins": True}]},
        "objective": {"metric": "eval/success_rate"},
    }
    Path("sweep.yaml").write_text(json.dumps(sweep | {"seeds": 1, "fresh_seeds": 1}))
    assert keyfold.sweep("sweep.yaml", threads=2)["winner"] == 1


@pytest.mark.parametrize(
    "source",
    [
        {"env": "envpool:CartPole-v1"},
        {"vector_env": lambda n: envpool.make_gymnasium("CartPole-v1", num_envs=n)},
    ],
)
def test_a_pool_is_one_and_is_seeded_by_the_run(source):
    starts = []

    class Noting(VectorWrapper):
        def reset(self, **keywords):
            seen, info = super().reset(**keywords)
            starts.append(seen.copy())
            return seen, info

    def first_states(seed):
        starts.clear()
        globals()["Noting"] = Noting
        settings = {"wrappers": ["test_scores:Noting"], "num_envs": 8}
        digest = keyfold.train(BRIEF, **source, seed=seed, overrides=settings).digest
        return digest, {row.tobytes() for row in next(it for it in starts if len(it) == 8)}

    first, again, other = map(first_states, [0, 0, 1])
    assert first == again and len(first[1] | other[1]) == 16


def test_a_pool_learns_and_its_games_are_scored_whole():
    run = keyfold.train("ppo_cartpole", "envpool:CartPole-v1", overrides={"total_steps": 25_000})
    assert run.eval_return > 100
    options = {"episodic_life": True, "reward_clip": True, "img_height": 8, "img_width": 8}
    settings = {"env_options": options, "total_steps": 2048, "eval.episodes": 0}
    last = keyfold.train(BRIEF, "envpool:SpaceInvaders-v5", overrides=settings).metrics[-1]
    # Its invaders are worth at least 5 each, and random play loses a life in under 300 steps.
    assert last["rollout/ep_rew_mean"] > 40 and last["rollout/ep_len_mean"] > 300
