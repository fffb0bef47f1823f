"""Actions that are a `Dict` or a `Tuple`."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from toy_envs import Levers, interrupted_throughout

import keyfold

CONFIG = {
    "algorithm": "ppo",
    "total_steps": 30_000,
    "eval": {"episodes": 100},
    "ppo": {"learning_rate": {"from": 3e-3, "to": 0}},
}
SHORT = CONFIG | {"total_steps": 240, "eval": {"episodes": 2}, "ppo": {"rollout_steps": 12}}


def test_ppo_solves_a_task_that_needs_both_parts_and_its_export_acts_alike():
    run = keyfold.train(CONFIG, env=Levers)
    assert run.eval_return > 0.95 * Levers.STEPS

    env, policy = Levers(), run.policy()
    policy.export_onnx("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    names = [output.name for output in session.get_outputs()]
    assert names == ["actions.arm.0", "actions.arm.1", "actions.lever"]
    for seed in range(20):
        seen, info = env.reset(seed=seed)
        action = policy.act(seen, mask=info["action_mask"])
        assert env.action_space.contains(action)
        # The two switches may be anything, and then come the levers.
        flags = np.concatenate([np.ones(4), info["action_mask"]["lever"]]) > 0
        given = {"observations": seen[None], "action_mask": flags[None]}
        pull, switches, lever = session.run(None, given)
        np.testing.assert_allclose(pull[0], action["arm"][0], atol=1e-4)
        assert (list(switches[0]), lever[0]) == (list(action["arm"][1]), action["lever"])


def test_a_policy_takes_and_gives_batches_of_them():
    policy = keyfold.train(SHORT, env=Levers).policy()
    seen, mask = np.zeros((5, 7, 4), np.float32), {"lever": np.array([1, 0, 1], np.int8)}
    mask["lever"] = np.broadcast_to(mask["lever"], (5, 7, 3))
    actions = policy.act(seen, mask=mask, key=keyfold.Key(0))
    assert [it.shape for it in (*actions["arm"], actions["lever"])] == [
        (5, 7, 1),
        (5, 7, 2),
        (5, 7),
    ]
    assert set(actions["lever"].ravel()) == {-1, 1} and actions["arm"][0].dtype == np.float64
    assert np.isfinite(policy.log_prob(seen, actions, mask=mask)).all()
    forbidden = actions | {"lever": np.zeros((5, 7), int)}
    assert (policy.log_prob(seen, forbidden, mask=mask) == -np.inf).all()


@pytest.mark.parametrize(
    "source",
    [
        {"env": Levers},
        {"vector_env": lambda count: SyncVectorEnv([Levers] * count)},
        {"vector_env": lambda count: AsyncVectorEnv([Levers] * count)},
    ],
)
def test_a_run_resumes_exactly_in_the_middle_of_episodes(source):
    unbroken = keyfold.train(SHORT, out="unbroken", **source)
    assert interrupted_throughout(SHORT, **source).digest == unbroken.digest


@pytest.mark.parametrize(
    "space",
    [
        spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([[2, 3]], start=[[5, -1]])]),
        spaces.Dict({"left": spaces.Box(-1, 1, (2, 2)), "right": spaces.Box(0, 9, (), np.int32)}),
        spaces.Dict({"only": spaces.Discrete(3)}),
    ],
)
def test_parts_may_be_all_of_one_kind(space):
    class Picky(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(1), space

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            assert space.contains(action), action
            return 0, 0.0, True, False, {}

    run = keyfold.train(SHORT, env=Picky)
    assert space.contains(keyfold.Policy(run.path / "policy.safetensors").act(0))
