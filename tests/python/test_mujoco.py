"""The presets for MuJoCo's robots. Their scores are a benchmark."""

from pathlib import Path

import pytest
from toy_envs import interrupted_throughout

import keyfold

CONFIGS = Path(__file__).parents[2] / "configs"
PRESETS = sorted(it.stem for it in CONFIGS.glob("*.yaml") if "`mujoco` extra" in it.read_text())


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_starts_to_learn(preset):
    algorithm = preset.split("_")[0]
    short = {"total_steps": 230, f"{algorithm}.warmup_steps": 200}
    overrides = {"total_steps": 2048, "ppo.epochs": 1} if algorithm == "ppo" else short
    run = keyfold.train(preset, overrides=overrides | {"eval.episodes": 0})
    assert any(name.endswith("_loss") for name in run.metrics[-1])


def test_crossq_resumes_exactly_on_a_robot():
    config = {
        "env": "gymnasium:Hopper-v5",
        "algorithm": "crossq",
        "total_steps": 500,
        "num_envs": 1,
        "eval": {"episodes": 0},
        "crossq": {"batch_size": 16, "n_step": 3, "renorm_warmup": 100},
    }
    assert interrupted_throughout(config).digest == keyfold.train(config).digest
