"""What a policy gives, in its environment's own terms."""

import pickle

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from toy_envs import BRIEF, Spaced, command

import keyfold

WIDE = spaces.Box(-9, 9, (3,))


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (WIDE, spaces.Discrete(3, start=-1)),
        (WIDE, spaces.Box(0, 9, (2,), np.int64)),
        (WIDE, spaces.Box(5, 35, (2, 1), np.float64)),
        (WIDE, spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [-2, 7]])),
        (WIDE, spaces.MultiBinary([2, 2])),
        (spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, 1], [-2, 7]]), WIDE),
        (spaces.Discrete(9, start=5), WIDE),
        (spaces.Box(0, 255, (2, 5, 5), np.uint8), WIDE),
        (spaces.Box(0, 255, (4, 5, 5, 3), np.uint8), WIDE),
    ],
)
def test_a_file_a_pickle_and_onnx_give_the_environments_own_actions(observations, actions):
    settings = {"network.conv": [{"filters": 2}] * (len(observations.shape) > 2)}
    run = keyfold.train(BRIEF, lambda: Spaced(observations, actions), overrides=settings)
    many = batch_space(observations, 200)
    many.seed(0)
    seen, policy = many.sample(), run.policy()
    ours = policy.act(seen)
    assert all(map(actions.contains, ours)) and len(np.unique(ours, axis=0)) > 1
    for other in (
        pickle.loads(pickle.dumps(policy)),
        keyfold.Policy(run.path / "policy.safetensors"),
    ):
        np.testing.assert_array_equal(other.act(seen), ours)
        np.testing.assert_array_equal(other.value(seen), policy.value(seen))
    assert command("export", run.path, "--out=policy.onnx").returncode == 0
    given = seen if seen.dtype == np.uint8 else seen.astype(np.float32)
    [theirs] = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": given})
    np.testing.assert_allclose(theirs, ours, atol=1e-4)
    # TensorRT allows `uint8` only in a model's inputs and outputs.
    inferred = onnx.shape_inference.infer_shapes(onnx.load("policy.onnx"), strict_mode=True)
    types = {it.type.tensor_type.elem_type for it in inferred.graph.value_info}
    assert onnx.TensorProto.FLOAT in types and onnx.TensorProto.UINT8 not in types


def test_chances_sum_to_one_and_give_the_entropy():
    policy = keyfold.train(BRIEF, lambda: Spaced(WIDE, spaces.Discrete(3, start=-1))).policy()
    seen = np.full((3, 3), 2.0)
    log_probs = policy.log_prob(seen, [-1, 0, 1])
    assert np.exp(log_probs).sum() == pytest.approx(1)
    assert policy.entropy(seen[0]) == pytest.approx(-(np.exp(log_probs) * log_probs).sum())
    assert policy.act(seen[0]) == log_probs.argmax() - 1
    with pytest.raises(ValueError, match="must be from -1 to 1"):
        policy.log_prob(seen[0], 2)
    with pytest.raises(ValueError, match="no Q-values"):
        policy.q_values(seen)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_densities_are_in_the_environments_units(algorithm):
    config = {"algorithm": algorithm, "total_steps": 512, "network": {"hidden": [8]}}
    config |= {"sac": {"warmup_steps": 500}} if algorithm == "sac" else {}
    policy = keyfold.train(config, lambda: Spaced(actions=spaces.Box(5, 35, (1,)))).policy()
    grid = np.linspace(*((5, 35) if algorithm == "sac" else (-80, 120)), 20_001)[1:-1]
    log_probs = policy.log_prob(np.zeros(len(grid), int), grid[:, None])
    chances = np.exp(log_probs) * (grid[1] - grid[0])
    assert chances.sum() == pytest.approx(1, abs=0.01)
    assert policy.entropy(0) == pytest.approx(-(chances * log_probs).sum(), abs=0.03)


class Bandit(Spaced):
    def step(self, action):
        return 0, 10.0 + 3 * float(np.sum(action)), True, False, {}


@pytest.mark.parametrize(
    ("algorithm", "options"), [("dqn", {}), ("dqn", {"dueling": True}), ("sac", {}), ("td3", {})]
)
def test_q_values_are_the_rewards_of_a_bandit(algorithm, options):
    config = {
        "algorithm": algorithm,
        "total_steps": 3000,
        "num_envs": 1,
        "network": {"hidden": [16]},
    }
    config[algorithm] = options | {"warmup_steps": 1000, "learning_rate": 0.01, "train_every": 1}
    space = spaces.Discrete(2) if algorithm == "dqn" else spaces.Box(0, 1, (1,))
    policy = keyfold.train(config, lambda: Bandit(actions=space)).policy()
    values = policy.q_values(0) if algorithm == "dqn" else policy.q_values([0, 0], [[0.0], [1.0]])
    np.testing.assert_allclose(values, [10, 13], atol=0.5)
    assert policy.value(0) == pytest.approx(policy.q_values(0, policy.act(0)), abs=1e-4)


class Recital(Spaced):
    """Keeps what the last episodes showed, and the actions that it got."""

    steps_taken = []

    def reset(self, **keywords):
        self.seen, info = super().reset(**keywords)
        return self.seen, info

    def step(self, action):
        Recital.steps_taken.append((self.seen, self.steps == 0, action))
        self.seen, *rest = super().step(action)
        return self.seen, *rest


def test_a_player_stacks_frames_as_training_does():
    parts = {
        "flat": WIDE,
        "plane": spaces.Box(0, 1, (3, 4)),
        "image": spaces.Box(0, 255, (2, 4, 4), np.uint8),
        "class": spaces.Discrete(3, start=4),
        "more": spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
    }
    for space in (WIDE, spaces.Dict(parts)):
        settings = {"frame_stack": 3, "eval.num_envs": 1}
        run = keyfold.train(BRIEF, lambda: Recital(space, WIDE), overrides=settings)  # noqa: B023
        player = keyfold.Player(run.policy())
        for seen, starts, action in Recital.steps_taken[-12:]:
            np.testing.assert_array_equal(player.act(seen, starts), action)
        assert np.isfinite(run.policy().value(player.seen))


def test_a_player_stacks_for_a_built_in_environment_too():
    policy = keyfold.train(BRIEF | {"env": "CartPole-v1", "frame_stack": 2}).policy()
    player, (first, second) = (
        keyfold.Player(policy),
        np.random.default_rng(0).normal(size=(2, 2, 4)),
    )
    player.act(first, True)
    player.act(second, [False, True])
    expected = np.float32([[first[0], second[0]], [second[1], second[1]]])
    np.testing.assert_array_equal(player.seen, expected)
    with pytest.raises(ValueError, match="Player"):
        policy.act(first[0])
    with pytest.raises(ValueError, match="other spaces"):
        keyfold.Policy("runs/config-1/seed-0/policy.safetensors", gymnasium.make("Acrobot-v1"))


@pytest.mark.parametrize("frame_stack", [1, 2])
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (WIDE, spaces.Discrete(3, start=-1)),
        (spaces.Discrete(9, start=5), spaces.Box(5, 35, (2, 1))),
        (spaces.Dict(a=WIDE, b=spaces.Discrete(2)), spaces.MultiDiscrete([2, 3])),
        (spaces.Tuple([WIDE, WIDE]), spaces.Dict(force=WIDE, gear=spaces.Discrete(3))),
    ],
)
def test_a_player_shows_the_last_step_as_training_does(observations, actions, frame_stack):
    played = []

    class Logged(gymnasium.Wrapper):
        def reset(self, **options):
            seen, info = super().reset(**options)
            played.append([seen, True, None])
            return seen, info

        def step(self, action):
            seen, _, terminated, truncated, info = super().step(action)
            reward = float(len(played) % 5)
            played[-1].append(action)
            played.append([seen, False, reward])
            return seen, reward, terminated, truncated, info

    settings = {"last_action": True, "last_reward": True, "frame_stack": frame_stack}
    settings |= {"network.gru": 4, "num_envs": 4, "eval.num_envs": 1, "checkpoint.replay": False}
    run = keyfold.train(BRIEF, lambda: Logged(Spaced(observations, actions)), overrides=settings)
    played.clear()
    run.evaluate(episodes=3)
    player = keyfold.Player(keyfold.Policy(run.path / "policy.safetensors"))
    steps = [step for step in played if len(step) == 4]
    assert len(steps) > 6
    for seen, starts, reward, action in steps:
        ours = player.act(seen, starts, reward=reward)
        np.testing.assert_allclose(*(spaces.flatten(actions, it) for it in (ours, action)), 1e-5)
        if isinstance(ours, np.ndarray) and ours.flags.writeable:
            ours *= 0
    with pytest.raises(ValueError, match="pass `reward=` too"):
        player.act(seen)
