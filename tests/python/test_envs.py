"""Our environments as Gymnasium's."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import keyfold

IDS = [id for id in gymnasium.registry if id.startswith("keyfold/")]


@pytest.mark.filterwarnings(
    "ignore:.*(out of date|infinity|symmetric|range \\[0, 255\\]|upper bound)"
)
@pytest.mark.parametrize("id", IDS)
def test_each_passes_gymnasiums_check(id):
    check_env(gymnasium.make(id, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("id", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "Taxi-v4"])
def test_spaces_and_limits_are_those_of_gymnasiums_own(id):
    ours, theirs = gymnasium.make(f"keyfold/{id}"), gymnasium.make(id)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    assert pickle.loads(pickle.dumps(ours.unwrapped)).action_space == ours.action_space


def test_a_goal_task_judges_any_goals_as_it_does_its_own():
    env = gymnasium.make("keyfold/BitFlip-v0", bits=2).unwrapped
    env.reset(seed=0)
    for action in [0, 1, 0, 1]:
        seen, reward, *_ = env.step(action)
        assert env.compute_reward(seen["achieved_goal"], seen["desired_goal"], {}) == reward
    assert env.compute_reward([[0, 1], [1, 1]], [1, 1], {}).tolist() == [-1, 0]


def test_taxis_masks_are_gymnasiums():
    ours, theirs = gymnasium.make_vec("keyfold/Taxi-v4", 64), gymnasium.make("Taxi-v4").unwrapped
    ours.reset(seed=0)
    ours.action_space.seed(0)
    for _ in range(150):
        states, *_, info = ours.step(ours.action_space.sample())
        np.testing.assert_array_equal(info["action_mask"], list(map(theirs.action_mask, states)))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_behaves_as_gymnasiums_sync_vector_does(mode):
    # On ice that does not slip, only the actions decide.
    options = {"is_slippery": False, "max_episode_steps": 7}
    ours = gymnasium.make_vec("keyfold/FrozenLake-v1", 5, autoreset_mode=mode, **options)
    theirs = gymnasium.make_vec("FrozenLake-v1", 5, "sync", {"autoreset_mode": mode}, **options)
    np.testing.assert_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    ends = 0
    for actions in np.random.default_rng(0).integers(0, 4, (100, 5)):
        (*got, info), (*want, their_info) = ours.step(actions), theirs.step(actions)
        # An episode that terminates on its last step is not also truncated here.
        want[3] &= ~want[2]
        np.testing.assert_equal(got, want)
        for key in ("final_obs", "_final_obs"):
            np.testing.assert_equal(info.get(key), their_info.get(key))
        ended = got[2] | got[3]
        ends += ended.sum()
        if mode == AutoresetMode.DISABLED and ended.any():
            firsts = [envs.reset(options={"reset_mask": ended})[0] for envs in (ours, theirs)]
            np.testing.assert_equal(*firsts)
    assert ends > 50


@pytest.mark.parametrize("id", ["keyfold/CartPole-v1", "CartPole-v1"])
def test_native_vector_environments_can_be_trained_on(id):
    overrides = {"total_steps": 2048, "eval.episodes": 2}
    make = lambda count: gymnasium.make_vec(id, count)  # noqa: E731
    last = keyfold.train("ppo_cartpole", vector_env=make, overrides=overrides).metrics[-1]
    assert last["rollout/ep_rew_mean"] == last["rollout/ep_len_mean"]


def test_a_wrong_call_is_an_error_that_says_why():
    env = keyfold.envs.BuiltInEnv("CartPole-v1")
    with pytest.raises(ValueError, match="call `reset` before `step`"):
        env.step(0)
    env.reset()
    for action, message in (2, "2 is not in Discrete"), (0.5, "cannot hold"), ([0, 1], "shape"):
        with pytest.raises(ValueError, match=message):
            env.step(action)
    with pytest.raises(keyfold.ConfigError, match="`env_options.gee` is not a key"):
        gymnasium.make("keyfold/Pendulum-v1", gee=1)
    with pytest.raises(ValueError, match="no option 'low'"):
        env.reset(options={"low": 0})


def test_a_list_of_seeds_decides_later_resets_too():
    twins = [gymnasium.make_vec("keyfold/CartPole-v1", 2) for _ in range(2)]
    np.testing.assert_equal(*[(envs.reset(seed=[1, 2]), envs.reset()) for envs in twins])


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "MinAtar-Seaquest-v1", "Taxi-v4"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_as_the_original_does(name, clone):
    for env, action in [
        (gymnasium.make(f"keyfold/{name}"), 1),
        (gymnasium.make_vec(f"keyfold/{name}", 2), [1, 1]),
    ]:
        env.reset(seed=3)
        env.step(action)
        twin = clone(env)
        ours, theirs = ([it.step(action), it.step(action), it.reset()] for it in (env, twin))
        np.testing.assert_equal(ours, theirs)
