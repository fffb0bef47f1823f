"""Each form of space, mask, reward and option that people write works, or is refused by name."""

import json
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import BRIEF, Spaced, Wage, command

import keyfold


class Masked(Spaced):
    """Gives `mask` under `name`, in its info or as a method, and notes the actions that it gets."""

    def __init__(self, actions, mask, taken, name="action_mask", as_method=False):
        super().__init__(actions=actions)
        self.info, self.taken = {} if as_method else {name: mask}, taken
        self.mask = mask

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        self.taken.add(tuple(np.ravel(action).tolist()))
        return *super().step(action)[:4], self.info


class WithMethod(Masked):
    def action_mask(self):
        return self.mask


class WithProperty(Masked):
    @property
    def action_masks(self):
        return self.mask


def actions_under(actions, mask, kind=Masked, **keywords):
    taken = set()
    keyfold.train(BRIEF, lambda: kind(actions, mask, taken, **keywords))
    return taken


@pytest.mark.parametrize(
    ("actions", "mask", "expected"),
    [
        (spaces.Discrete(3), [True, False, True], {(0,), (2,)}),
        (spaces.Discrete(3), (0, 1, 1), {(1,), (2,)}),
        (spaces.Discrete(3), np.float32([1, 1, 0]), {(0,), (1,)}),
        (spaces.MultiDiscrete([2, 3]), [[0, 1], [1, 0, 1]], {(1, 0), (1, 2)}),
        (spaces.MultiDiscrete([2, 2]), np.array([[0, 1], [1, 0]]), {(1, 0)}),
        (spaces.MultiBinary(2), np.array([True, False]), {(0, 0), (1, 0)}),
        (spaces.MultiBinary(3), np.int8([1, 0, 2]), {(1, 0, 0), (1, 0, 1)}),
        (spaces.MultiBinary(2), [True, True, False, True], {(0, 1), (1, 1)}),
    ],
)
def test_a_mask_allows_what_it_says(actions, mask, expected):
    assert actions_under(actions, mask) == expected


@pytest.mark.parametrize(
    "keywords",
    [
        {"name": "action_masks"},
        {"kind": WithMethod, "as_method": True},
        {"kind": WithProperty, "as_method": True},
    ],
)
def test_a_mask_is_found_under_either_spelling(keywords):
    assert actions_under(spaces.Discrete(3), [0, 1, 0], **keywords) == {(1,)}


@pytest.mark.parametrize(
    ("actions", "mask"),
    [
        (spaces.Discrete(3), [0, -np.inf, 0]),
        (spaces.Discrete(3), [0, 1, 2]),
        (spaces.Discrete(3), {0, 1}),
        (spaces.MultiBinary(3), [1, 0, 1]),
    ],
)
def test_a_mask_that_could_mean_something_else_is_refused(actions, mask):
    with pytest.raises(ValueError, match="the action mask is"):
        actions_under(actions, mask)


@pytest.mark.parametrize("pay", [np.float32([2, -1]), [1.0, 2.0], None, "1", {"cost": 1}])
@pytest.mark.parametrize("wrappers", [[], ["toy_envs:Passing"]])
def test_a_reward_that_is_not_one_number_is_refused_by_name(pay, wrappers):
    with pytest.raises(ValueError, match="for `reward`, but it must be one number"):
        keyfold.train(BRIEF | {"wrappers": wrappers}, lambda: Spaced(pay=pay))


@pytest.mark.filterwarnings("ignore:.*(the same|always)")
@pytest.mark.parametrize("form", ["action_mask", "action_masks", "method"])
def test_a_mask_of_a_vector_of_the_users_is_found(form):
    chosen = set()

    class Own(gymnasium.vector.VectorEnv):
        def __init__(self, count):
            self.num_envs, self.metadata = count, {"autoreset_mode": "SameStep"}
            self.single_observation_space = spaces.Box(0, 1, (1,))
            self.single_action_space = spaces.Discrete(2)
            self.observation_space = spaces.Box(0, 1, (count, 1))
            self.action_space = spaces.MultiDiscrete([2] * count)

        def mask(self):
            return np.tile([False, True], (self.num_envs, 1))

        def reset(self, *, seed=None, options=None):
            info = {} if form == "method" else {form: self.mask()}
            return np.zeros((self.num_envs, 1), np.float32), info

        def step(self, actions):
            chosen.update(actions.tolist())
            (seen, info), running = self.reset(), np.zeros(self.num_envs, bool)
            return seen, np.ones(self.num_envs), running, running, info

    if form == "method":
        Own.action_mask = Own.mask
    keyfold.train(BRIEF | {"eval": {"episodes": 0}}, vector_env=Own)
    assert chosen == {1}


def test_a_wrapper_may_weigh_several_rewards_into_one():
    def make():
        return gymnasium.wrappers.TransformReward(Spaced(pay=np.array([2, -1.5])), np.sum)

    assert keyfold.train(BRIEF, make).eval_return == 4 * 0.5


def test_a_space_that_the_first_reset_changes_is_refused():
    class Late(Spaced):
        def reset(self, *, seed=None, options=None):
            self.action_space = spaces.Discrete(9)
            return super().reset(seed=seed)

    with pytest.raises(
        keyfold.ConfigError, match=r"`action_space` from Discrete\(2\) to Discrete\(9\)"
    ):
        keyfold.train(BRIEF, Late)


def test_a_part_that_cannot_be_used_is_named_with_a_remedy():
    seen = spaces.Dict(image=spaces.Discrete(2), mission=spaces.Text(5))
    with pytest.raises(TypeError, match="part `mission`.*FilterObservation"):
        keyfold.train(BRIEF, lambda: Spaced(seen))
    twice = spaces.Dict({"a.b": spaces.Discrete(2), "a": spaces.Dict(b=spaces.Discrete(2))})
    with pytest.raises(TypeError, match="named `a.b`"):
        keyfold.train(BRIEF, lambda: Spaced(twice))


def test_a_part_of_an_observation_that_its_space_lacks_gets_a_note():
    class Generous(Spaced):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0] | {"speed": 1}, {}

    with pytest.warns(UserWarning, match="`speed`, which is not in `observation_space`"):
        keyfold.train(BRIEF, lambda: Generous(spaces.Dict(place=spaces.Discrete(2))))


@pytest.mark.parametrize(
    "overrides",
    [
        {"eval.env_options.job.days": 3},
        {"eval": {"env_options": {"job": {"days": 3}}}},
        {"env_options": {"job": {"days": 3}}},
        {"env_options.job": {"days": 3}},
    ],
)
def test_nested_options_merge(overrides):
    config = BRIEF | {"env_options": {"job": {"wage": 5, "days": 10}}}
    keyfold.train(config, Spaced, overrides=overrides)
    assert Spaced.made[-1] == {"job": {"wage": 5, "days": 3}}


def test_paths_and_large_arrays_arrive_as_options():
    prices = np.arange(105_120) / 7
    options = {"csv": Path("prices.csv"), "prices": prices}
    run = keyfold.train(BRIEF | {"env_options": options}, Spaced)
    for got in (Spaced.made[-1], run.config["env_options"]):
        assert got["csv"] == Path("prices.csv") and np.array_equal(got["prices"], prices)
    with pytest.raises(keyfold.ConfigError, match="`env_options.prices` is too large"):
        keyfold.train(BRIEF | {"env_options": {"prices": prices.tolist()}}, Spaced)


def test_errors_name_no_flags_or_lines_that_python_does_not_have():
    with pytest.raises(keyfold.ConfigError, match=r'^overrides\["ppo.cilp"\] = 1: '):
        keyfold.train(BRIEF, Spaced, overrides={"ppo.cilp": 1})
    with pytest.raises(keyfold.ConfigError, match="^config: `num_evns`"):
        keyfold.train(BRIEF | {"num_evns": 1}, Spaced)


def test_a_callback_sees_the_environments_metrics_before_the_log_does():
    class Costly(Spaced):
        def step(self, action):
            return *super().step(action)[:4], {"cost": 3.0}

    seen = []
    keyfold.train(BRIEF, Costly, callback=lambda it: seen.append(it.metrics.get("env/cost")))
    assert seen == [3.0] * 4


def noisy(draw):
    class Noisy(Wage):
        def __init__(self):
            self.own = np.random.default_rng()

        def step(self, action):
            seen, _, *rest = super().step(action)
            return seen, draw(self), *rest

    return Noisy


DRAWS = [lambda _: np.random.rand(), lambda _: random.random(), lambda env: env.own.random()]


@pytest.mark.parametrize("draw", DRAWS)
def test_training_notes_randomness_that_the_seed_does_not_decide(draw):
    with pytest.warns(UserWarning, match="take all randomness from `self.np_random`"):
        keyfold.train(BRIEF, noisy(draw))


@pytest.mark.filterwarnings("error")
def test_a_sound_environment_gets_no_note_even_if_a_callback_draws():
    env = noisy(lambda env: env.np_random.random())
    keyfold.train(BRIEF, env, callback=lambda _: np.random.rand() > 1)
    checkup = keyfold.check_env(env(), steps=100)
    assert (checkup.steps, checkup.episodes, checkup.resumes_exactly) == (100, 10, True)


@pytest.mark.filterwarnings("ignore")
def test_check_finds_randomness_in_steps_and_dull_environments():
    [fault] = keyfold.check_env(noisy(lambda _: np.random.default_rng().random())).faults
    assert "differ after `step`" in fault
    notes = keyfold.check_env(Spaced, overrides={"env_options.pay": 0}).notes
    assert [note.split(" so far")[0] for note in notes] == ["every observation", "every reward"]


def test_the_command_checks_a_python_environment():
    done = command("check", "ppo_cartpole", "--set", "env=gymnasium:CartPole-v1", "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["resumes_exactly"]
    done = command("check", "ppo_cartpole", "--set", "env=python:toy_envs:Overflowing")
    assert done.returncode == 1 and "is 11, but its space is from 0 to 10" in done.stdout
