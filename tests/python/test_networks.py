"""Lists of layers on Gymnasium's spaces, in a `Policy` and in every export."""

import json
from pathlib import Path

import gymnasium
import jsonschema
import numpy as np
import pytest
from exported import Onnx, compile_c, in_jax, row_by_row
from gymnasium import spaces
from toy_envs import BRIEF

import keyfold as package

ROAD = spaces.Dict(
    true_state=spaces.Box(-1, 1, (3,)),
    cars=spaces.Box(-5, 5, (6, 2)),
    cars_present=spaces.MultiBinary(6),
    grid=spaces.MultiDiscrete(np.full((4, 3), 5), start=np.full((4, 3), -1)),
    map=spaces.Box(0, 9, (5, 5, 2), np.uint8),
    prices=spaces.Box(0, 100, (8, 2)),
    room=spaces.Discrete(7, start=2),
)
NETWORK = {
    "parts": {
        "prices": [{"conv1d": {"filters": 6, "kernel": 5, "pool": 2}}],
        "grid": [{"embed": 3}, {"conv": {"filters": 5, "kernel": [3, 1]}}],
        "map": [{"embed": 2}, {"conv": {"filters": 2}}, {"dense": 4}],
        "room": [{"embed": 4}],
        "cars": [{"attention": {"width": 8, "heads": 2, "present": "cars_present"}}],
    },
    "layers": [{"dense": 16}, {"residual": 12}, {"lstm": 5}, {"gru": 4}],
    "critic_only": ["true_state"],
    "layer_norm": True,
    "init": "uniform",
}


class Random(gymnasium.Env):
    action_space = spaces.Box(-9, 9, (2,))

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


def policy_of(network, space=ROAD, **settings):
    config = BRIEF | {"network": network, "num_envs": 4, "eval": {"episodes": 0}} | settings
    return package.train(config, lambda: Random(space), progress=False).policy()


def samples(count):
    batched = gymnasium.vector.utils.batch_space(ROAD, count)
    batched.seed(0)
    return batched.sample()


def test_every_export_gives_the_policys_actions_and_state():
    policy = policy_of(NETWORK)
    policy.export_onnx("policy.onnx")
    policy.export_stablehlo("policy.mlir", batch=40)
    policy.export_c("policy.c")
    policy.export_onnx("small.onnx", int8=True)
    policy.export_c("small.c", int8=True)
    onnx = Onnx("policy.onnx")
    seen = samples(40)
    del seen["true_state"]
    seen["cars_present"][0] = 0
    assert [port.name for port in onnx.inputs] == [*(f"observations.{it}" for it in seen), "state"]

    state = np.zeros((40, 2 * 5 + 4), np.float32)
    inputs = [x if x.dtype == np.uint8 else x.astype(np.float32) for x in seen.values()]
    in_c = compile_c(Path("policy.c").read_text(), options=["-O0"])
    small_in_c = compile_c(Path("small.c").read_text(), options=["-O0"], function="small_act")
    for _ in range(2):
        ours = policy.step(seen, state=state)
        given = [*inputs, state]
        assert ours[0].std(0).min() > 0.01
        for theirs, own in zip(row_by_row(in_c, given, ours), ours, strict=True):
            assert theirs.tobytes() == own.tobytes()
        for outputs in (onnx(*given), in_jax("policy.mlir")(*given)):
            for theirs, own in zip(outputs, ours, strict=True):
                np.testing.assert_allclose(theirs, own, atol=1e-4)
        for outputs in (Onnx("small.onnx")(*given), row_by_row(small_in_c, given, ours)):
            for theirs, own in zip(outputs, ours, strict=True):
                assert 0 < np.abs(theirs - own).max() < 0.05
        state = ours[1]


@pytest.mark.parametrize("frame_stack", [1, 2])
def test_only_values_need_the_critics_parts(frame_stack):
    policy_of({"critic_only": ["true_state"]}, frame_stack=frame_stack).save("policy.safetensors")
    policy = package.Policy("policy.safetensors")
    assert policy.critic_only == ["true_state"]
    seen = samples(5)
    visible = {name: part for name, part in seen.items() if name != "true_state"}
    full, partial = package.Player(policy), package.Player(policy)
    np.testing.assert_array_equal(full.act(seen), partial.act(visible))
    assert policy.value(full.seen).shape == (5,)
    with pytest.raises(ValueError, match="no part `true_state`; values need"):
        policy.value(partial.seen)


def test_a_convolution_in_a_list_of_layers_needs_to_know_the_channels():
    ambiguous = spaces.Box(0, 9, (6, 6, 6), np.uint8)
    with pytest.raises(package.ConfigError, match="`channels: first` or `channels: last`"):
        policy_of({"layers": [{"conv": {}}]}, ambiguous)


def test_entities_are_not_taken_for_channels():
    entities = spaces.Box(0, 1, (3, 4, 5))
    network = {"layers": [{"attention": {"width": 4}}], "init": "uniform"}
    with pytest.raises(package.ConfigError, match="set it to `last`"):
        policy_of(network, entities)
    policy = policy_of(network, entities, channels="last")
    seen = entities.sample()
    np.testing.assert_allclose(policy.act(seen[::-1]), policy.act(seen), atol=1e-6)


def test_the_schema_describes_the_layers(keyfold):
    validator = jsonschema.Draft7Validator(json.loads(keyfold("schema")))
    least = {"env": "CartPole-v1", "algorithm": "ppo"}
    validator.validate(least | {"network": NETWORK})
    for layer in [{"dens": 4}, {"conv": {"kernel": [1, 2, 3]}}, {"conv1d": {"kernel": [1, 2]}}]:
        assert not validator.is_valid(least | {"network": {"layers": [layer]}})
