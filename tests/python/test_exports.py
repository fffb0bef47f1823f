"""ONNX models, TensorBoard events, GIFs and the config's schema."""

import json
import subprocess
from pathlib import Path

import gymnasium
import jsonschema
import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SHORT = ["--out=.", "--set=total_steps=4200", "--set=eval.episodes=1"]


def session_of(keyfold, folder, program="keyfold"):
    keyfold("export", "seed-0", "--format=onnx", "--out=policy.onnx", program=program)
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "policy.onnx")


def export(keyfold, folder, program="keyfold"):
    session = session_of(keyfold, folder, program)
    return lambda seen: session.run(None, {"observations": np.asarray(seen, np.float32)})[0]


def our_episodes(programs, folder, inputs):
    """The actions for [T, N, ...] inputs, from the policy file, in a process of its own."""
    np.savez(folder / "seen.npz", **inputs)
    argv = [programs["act"], "seed-0/policy.safetensors", "seen.npz", "actions.npy"]
    subprocess.run(argv, cwd=folder, check=True)
    return np.load(folder / "actions.npy")


def our_actions(programs, folder, observations):
    return our_episodes(programs, folder, {"observations": observations[None]})[0]


@pytest.mark.parametrize(
    ("preset", "settings", "shape"),
    [
        ("reinforce_cartpole", [], (4,)),
        ("a2c_acrobot", ["frame_stack=3"], (3, 6)),
        ("ppo_pendulum", ["ppo.learning_rate=0.03"], (3,)),
        ("ppo_mountain_car_continuous", [], (2,)),
        ("dqn_acrobot", [], (6,)),
        ("dqn_taxi", ["action_masks=false"], ()),
        ("sac_pendulum", [], (3,)),
        ("sac_pendulum", ["sac.sde=true", "normalize.observations=true"], (3,)),
        ("td3_pendulum", [], (3,)),
        ("sac_pendulum", ["algorithm=tqc", "network.activation=elu", "tqc.train_every=9"], (3,)),
        ("sac_pendulum", ["algorithm=crossq", "network.activation=silu"], (3,)),
    ],
)
def test_onnxruntime_gives_our_actions(keyfold, programs, tmp_path, preset, settings, shape):
    keyfold("train", preset, *SHORT, *(f"--set={setting}" for setting in settings))
    rng = np.random.default_rng(0)
    scales = rng.choice([0.03, 1, 30], (500, *[1] * len(shape)))
    floats = (rng.normal(size=(500, *shape)) * scales).astype(np.float32)
    observations = floats if shape else np.arange(500, dtype=np.int32)
    ours = our_actions(programs, tmp_path, observations)
    theirs = export(keyfold, tmp_path)(observations)
    assert theirs.shape == ours.shape and len(np.unique(ours)) > 1
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


POOLED = "[{filters: 5, padding: 1, pool: 2}, {kernel: 2, stride: 2, pool: 2, pooling: average}]"
STAGE = "kernel: 2, padding: 1, pool: 3, pool_stride: 2, pool_padding: 1"
RESIDUAL = f"[{{{STAGE}, residual: 2}}, {{{STAGE}, pooling: average, residual: 1}}]"


@pytest.mark.parametrize(
    ("program", "preset", "settings"),
    [
        ("keyfold", "dqn_taxi", []),
        ("keyfold", "ppo_pendulum_no_velocity", []),
        ("keyfold", "pqn_freeway", [f"network.conv={POOLED}", "env_options.max_episode_steps=9"]),
        ("keyfold", "pqn_breakout", [f"network.conv={RESIDUAL}", "pqn.learning_rate=1e-5"]),
        ("keyfold", "dqn_acrobot", ["dqn.quantiles=5", "dqn.noisy=true"]),
        ("keyfold", "pqn_cartpole_no_velocity", []),
        ("keyfold", "ppo_pendulum_no_velocity", ["network.shared=all"]),
        ("vault", "ppo_vault", []),
    ],
)
def test_images_masks_and_memory_are_exported(
    keyfold, programs, tmp_path, program, preset, settings
):
    overrides = [f"--set={setting}" for setting in [*settings, "network.init=uniform"]]
    keyfold("train", preset, *SHORT, *overrides, program=program)
    session, rng = session_of(keyfold, tmp_path, program), np.random.default_rng(0)
    inputs, state = {}, {}
    for port in session.get_inputs():
        shape = (4, 100, *port.shape[1:])
        if port.name == "state":
            state = {"state": np.zeros(shape[1:], np.float32)}
        elif port.name == "action_mask":
            inputs[port.name] = (rng.random(shape) < 0.5) | (np.arange(shape[-1]) % 3 == 1)
        elif port.type == "tensor(uint8)":
            inputs[port.name] = rng.integers(0, 256, shape, np.uint8) * (rng.random(shape) < 0.05)
        else:
            inputs[port.name] = rng.integers(0, 2, shape).astype(np.float32)
    ours = our_episodes(programs, tmp_path, inputs)
    assert len(np.unique(ours)) > 1
    for step, expected in enumerate(ours):
        actions, *after = session.run(None, {name: x[step] for name, x in inputs.items()} | state)
        state = dict(zip(state, after, strict=True))
        np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_an_exported_pendulum_policy_earns_its_score_in_gymnasium(keyfold, tmp_path):
    keyfold("train", "ppo_pendulum", "--out=.")
    ours = json.loads(keyfold("eval", "seed-0", "--episodes=2000", "--json"))
    act, envs = export(keyfold, tmp_path), gymnasium.make_vec("Pendulum-v1", 400)
    (seen, _), returns = envs.reset(seed=0), np.zeros(400)
    for _ in range(200):
        seen, rewards, *_ = envs.step(act(seen))
        returns += rewards
    error = ours["std"] * (1 / 400 + 1 / 2000) ** 0.5
    assert returns.mean() > -200 and abs(returns.mean() - ours["eval_return"]) < 4 * error


def test_the_normaliser_travels_with_the_policy_frozen(keyfold, programs, tmp_path):
    trained = json.loads(keyfold("train", "sac_kiln", "--out=.", "--json", program="custom_env"))
    temperatures = np.array([[900], [1000], [1100]], np.float32)
    ours = our_actions(programs, tmp_path, temperatures)
    # At 1,000 degrees the kiln loses 25 a step, which a burner at 6.25 makes up for.
    assert trained["eval_return"] > -3 and ours[0] > 9 and abs(ours[1] - 6.25) < 1 and ours[2] < 1
    after_others = np.concatenate([np.zeros((999, 1), np.float32), temperatures])
    np.testing.assert_array_equal(our_actions(programs, tmp_path, after_others)[999:], ours)
    exported = export(keyfold, tmp_path, program="custom_env")
    np.testing.assert_allclose(exported(temperatures), ours, atol=1e-4)


@pytest.mark.parametrize(
    ("preset", "tags"),
    [
        ("ppo_pendulum", "policy_gradient_loss value_loss approx_kl clip_fraction std"),
        ("a2c_cartpole", "policy_loss value_loss entropy_loss explained_variance"),
        ("dqn_cartpole", "loss"),
        ("sac_pendulum", "actor_loss critic_loss ent_coef"),
        ("td3_pendulum", "actor_loss critic_loss"),
    ],
)
def test_tensorboard_reads_our_events(keyfold, tmp_path, preset, tags):
    keyfold("train", preset, *SHORT, "--set=log.every=1000")
    events = EventAccumulator(str(tmp_path / "seed-0")).Reload()
    lines = list(map(json.loads, (tmp_path / "seed-0/metrics.jsonl").read_text().splitlines()))
    common = "rollout/ep_rew_mean rollout/ep_len_mean eval/mean_reward eval/mean_ep_length time/fps"
    for tag in [*common.split(), *(f"train/{tag}" for tag in [*tags.split(), "learning_rate"])]:
        logged = [
            (line["step"], np.float32(line[tag])) for line in lines if line.get(tag) is not None
        ]
        assert logged and [(event.step, event.value) for event in events.Scalars(tag)] == logged


def test_a_gif_has_a_frame_for_each_state(keyfold, tmp_path):
    keyfold("train", "ppo_pendulum", *SHORT)
    keyfold("render", "seed-0", "--out=swing.gif", "--set=env_options.max_episode_steps=12")
    with Image.open(tmp_path / "swing.gif") as gif:
        assert (gif.n_frames, gif.size) == (13, (300, 300))
        assert gif.convert("RGB").getpixel((150, 150)) == (51, 51, 51)


def test_the_schema_takes_real_configs_and_refuses_slips(keyfold):
    schema = json.loads(keyfold("schema"))
    jsonschema.Draft7Validator.check_schema(schema)
    validator, root = jsonschema.Draft7Validator(schema), Path(__file__).parents[2]
    for path in [*root.glob("configs/**/*.yaml"), *root.glob("tests/fixtures/**/config.yaml")]:
        validator.validate(yaml.safe_load(path.read_text()))
    least = {"env": "CartPole-v1", "algorithm": "ppo"}
    validator.validate(least | {"ppo": {"optimizer": "sgd", "clip": {"from": 0.2, "to": 0}}})
    for slip in [{"ppo": {"cilp": 1}}, {"env_options": {"g": 1}}, {"eval": {"evry": 1}}]:
        assert not validator.is_valid(least | slip)
