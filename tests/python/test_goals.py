"""Hindsight replay on environments that follow Gymnasium-Robotics' convention."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv
from toy_envs import Times, interrupted_throughout

import keyfold

BITS = 10
CONFIG = {
    "algorithm": "dqn",
    "total_steps": 30_000,
    "network": {"hidden": [64], "activation": "relu", "init": "uniform"},
    "eval": {"episodes": 100},
    "dqn": {
        "learning_rate": {"from": 2e-3, "to": 0},
        "gamma": 0.9,
        "target_every": 300,
        "hindsight": {},
    },
}
SHORT = CONFIG | {
    "total_steps": 600,
    "eval": {"every": 200, "episodes": 2},
    "dqn": {"warmup_steps": 50, "batch_size": 16, "hindsight": {}},
}


class Bits(gymnasium.Env):
    goal = spaces.MultiBinary((2, BITS // 2))
    observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)
    action_space = spaces.Discrete(BITS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.wanted = self.np_random.integers(0, 2, (2, *self.goal.shape), np.int8)
        self.steps = 0
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.wanted}, {}

    def step(self, action):
        self.bits.flat[action] ^= 1
        self.steps, goals = self.steps + 1, (self.bits, self.wanted, {})
        seen = {"achieved_goal": self.bits.copy(), "desired_goal": self.wanted}
        is_met = self.compute_terminated(*goals)
        return seen, self.compute_reward(*goals), is_met, self.steps == BITS, {"is_success": is_met}

    def compute_reward(self, achieved, desired, info):
        return -(achieved ^ desired).any((-2, -1)).astype(float)

    def compute_terminated(self, achieved, desired, info):
        return np.array_equal(achieved, desired)


class OneAtATime(Bits):
    def compute_reward(self, achieved, desired, info):
        return np.array_equal(achieved, desired) - 1.0


def test_dqn_solves_what_random_actions_do_not():
    assert keyfold.train(CONFIG, env=Bits).evaluate().success_rate > 0.9


def test_batches_turns_and_interruptions_change_nothing():
    expected = keyfold.train(SHORT, env=Bits).digest
    assert keyfold.train(SHORT, env=OneAtATime).digest == expected
    assert interrupted_throughout(SHORT, env=Bits).digest == expected


def test_a_vectors_workers_judge_goals_after_they_were_closed_for_an_evaluation():
    def train(**eval):
        config = SHORT | {"eval": SHORT["eval"] | eval}
        return keyfold.train(config, vector_env=lambda count: AsyncVectorEnv([Bits] * count))

    assert train(take_turns=True).digest == train().digest


def test_a_rule_that_is_missing_or_is_not_the_one_that_pays_is_refused():
    class Unruly(Bits):
        compute_reward = None

    with pytest.raises(keyfold.ConfigError, match="needs an environment with `compute_reward`"):
        keyfold.train(SHORT, env=Unruly)
    with pytest.raises(keyfold.RunError, match="a step paid -5, but its own goals give -1"):
        keyfold.train(
            SHORT, env=lambda: gymnasium.wrappers.TransformReward(Bits(), lambda r: 5 * r)
        )


def test_goals_are_judged_on_a_spare_environment():
    class Restless(Bits):
        """Draws a new goal whenever it is asked about one that is met, outside its own steps."""

        def compute_terminated(self, achieved, desired, info):
            is_met = super().compute_terminated(achieved, desired, info)
            if is_met and achieved is not self.bits:
                self.wanted = 1 - self.wanted
            return is_met

    assert keyfold.train(SHORT, Restless).digest == keyfold.train(SHORT, Bits).digest


def test_the_spare_environment_follows_a_curriculum():
    used = []

    class Stricter(Bits):
        def __init__(self):
            super().__init__()
            self.episodes = 0

        def reset(self, **options):
            self.episodes += 1
            return super().reset(**options)

        def compute_reward(self, achieved, desired, info):
            if achieved is not self.bits:
                used.append(self.episodes)
            return super().compute_reward(achieved, desired, info)

    keyfold.train(SHORT, Stricter)
    # The spare environment has had one reset of its own.
    assert max(used) > 2


def test_a_method_that_is_not_implemented_counts_as_absent():
    class Endless(Bits):
        def step(self, action):
            self.bits.flat[action] ^= 1
            self.steps += 1
            seen = {"achieved_goal": self.bits.copy(), "desired_goal": self.wanted}
            return seen, self.compute_reward(self.bits, self.wanted, {}), False, self.steps == 9, {}

        compute_terminated = None

    class Abstract(Endless):
        def compute_terminated(self, achieved, desired, info):
            raise NotImplementedError

    assert keyfold.train(SHORT, Abstract).digest == keyfold.train(SHORT, Endless).digest


class Hop(gymnasium.Env):
    """One hop to any of 16 places, of which the goal's pays 1. Its rule is for single goals."""

    place = spaces.Box(0, 15, (1,))
    observation_space = spaces.Dict(achieved_goal=place, desired_goal=place)
    action_space = spaces.Discrete(16)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = np.float32([self.np_random.integers(16)])
        return {"achieved_goal": np.float32([0]), "desired_goal": self.goal}, {}

    def step(self, action):
        seen = {"achieved_goal": np.float32([action]), "desired_goal": self.goal}
        return seen, self.compute_reward(*seen.values(), {}), True, False, {}

    def compute_reward(self, achieved, desired, info):
        return 1.0 if achieved[0] == desired[0] else 0.0


def test_a_reward_method_that_asserts_a_single_goal_is_called_with_single_goals():
    class Strict(Hop):
        def compute_reward(self, achieved, desired, info):
            assert achieved.shape == (1,)
            return super().compute_reward(achieved, desired, info)

    assert keyfold.train(SHORT, Strict).digest == keyfold.train(SHORT, Hop).digest


@pytest.mark.parametrize("factor", [10, -1, 0])
def test_a_wrapper_that_changes_only_the_rare_reward_is_refused(factor):
    assert keyfold.train(SHORT, Hop).is_finished
    with pytest.raises(keyfold.RunError, match="`hindsight` cannot tell what other goals would"):
        keyfold.train(SHORT, lambda: Times(Hop(), factor))
