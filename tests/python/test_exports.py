"""TensorBoard events, GIFs and the config's schema."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SHORT = ["--out=.", "--set=total_steps=4200", "--set=eval.episodes=1"]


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
