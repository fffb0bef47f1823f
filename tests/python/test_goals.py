"""Hindsight replay on environments that follow Gymnasium-Robotics' convention."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv
from toy_envs import interrupted_throughout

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
