"""The loss and gradients of Stable-Baselines3's PPO on images, with a shared feature extractor."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from cases import Suite, close


class Pictures(gym.Env[Any, Any]):
    """Only has spaces."""

    def __init__(self, shape: tuple[int, ...], actions: gym.Space[Any]) -> None:
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = actions


class ChannelsLast(nn.Module):
    """Has pixels flatten in keyfold's order."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.permute(0, 2, 3, 1)


class Torso(BaseFeaturesExtractor):
    """Like `NatureCNN`, with other sizes."""

    def __init__(self, space: gym.spaces.Box, conv: list[list[int]], hidden: list[int]) -> None:
        layers, channels = nn.Sequential(), space.shape[0]
        for filters, kernel, stride in conv:
            layers.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
            channels = filters
        layers.extend([ChannelsLast(), nn.Flatten()])
        width = layers(torch.zeros(1, *space.shape)).shape[1]
        for units in hidden:
            layers.extend([nn.Linear(width, units), nn.ReLU()])
            width = units
        super().__init__(space, width)
        self.layers = layers

    def forward(self, images: torch.Tensor) -> Any:
        return self.layers(images)


def in_keyfolds_order(policy: Any) -> list[torch.Tensor]:
    actor = [*policy.mlp_extractor.policy_net.parameters(), *policy.action_net.parameters()]
    critic = [*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()]
    log_std = [policy.log_std] if hasattr(policy, "log_std") else []
    return [*policy.features_extractor.parameters(), *actor, *log_std, *critic]


def in_keyfolds_layout(values: Any) -> np.ndarray:
    axes = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}[values.ndim]
    return np.ascontiguousarray(values.detach().numpy().transpose(axes))


def add(s: Suite, shared: str, is_discrete: bool) -> None:
    rows, width = s.size(9, 14), s.size(2, 4)
    image = (s.size(1, 3), s.size(9, 11), s.size(9, 11))
    conv = [[s.size(3, 5), 3, 2], [s.size(3, 5), 2, 1]]
    hidden = [s.size(6, 10) for _ in range(s.size(1, 2))]
    weights = {"value_coef": s.real(0.3, 1.0), "entropy_coef": s.real(0.01, 0.1)}
    space = gym.spaces.Discrete(width) if is_discrete else gym.spaces.Box(-1, 1, (width,))
    in_torso, in_each = (hidden, []) if shared == "all" else ([], hidden)
    model = PPO(
        "CnnPolicy",
        Pictures(image, space),
        learning_rate=0.0,
        n_steps=rows,
        batch_size=rows,
        n_epochs=1,
        vf_coef=weights["value_coef"],
        ent_coef=weights["entropy_coef"],
        max_grad_norm=float("inf"),
        device="cpu",
        policy_kwargs={
            "features_extractor_class": Torso,
            "features_extractor_kwargs": {"conv": conv, "hidden": in_torso},
            "net_arch": in_each,
            "activation_fn": nn.ReLU,
        },
    )
    params = in_keyfolds_order(model.policy)
    assert model.policy.share_features_extractor and len(params) == len(
        [*model.policy.parameters()]
    )
    for param in params:
        param.data = torch.tensor(s.floats(*param.shape, scale=0.3))

    images = s.rng.integers(0, 256, (rows, *image), np.uint8)
    actions = s.rng.integers(0, width, rows, np.int32) if is_discrete else s.floats(rows, width)
    _, log_probs, _ = model.policy.evaluate_actions(torch.tensor(images), torch.tensor(actions))
    batch = {
        "actions": actions,
        # Some of the ratios are clipped.
        "old_log_probs": log_probs.detach().numpy() + s.floats(rows, scale=0.25),
        "advantages": s.floats(rows),
        "returns": s.floats(rows),
    }
    buffer = model.rollout_buffer
    buffer.observations[:, 0], buffer.actions[:, 0] = images, actions.reshape(rows, -1)
    buffer.log_probs[:, 0] = batch["old_log_probs"]
    buffer.advantages[:, 0], buffer.returns[:, 0] = batch["advantages"], batch["returns"]
    buffer.full = True
    model.set_logger(Logger(None, []))
    model.train()

    kwargs = {
        "shared": shared,
        "conv": conv,
        "hidden": hidden,
        "is_discrete": is_discrete,
        "action_width": width,
        **weights,
        "params": [in_keyfolds_layout(param) for param in params],
        "batch": {"observations": images.transpose(0, 2, 3, 1), **batch},
    }
    expect = {
        "loss": np.float32(model.logger.name_to_value["train/loss"]),
        "grads": [in_keyfolds_layout(param.grad) for param in params],
    }
    s.add("shared_ppo", [], kwargs, expect=expect, tol=close(1e-4, 1e-5))


def main() -> None:
    s = Suite("rl", __doc__)
    s.file = "sharing"
    torch.manual_seed(0)
    np.random.seed(0)
    for shared in ("conv", "all"):
        for is_discrete in (True, False):
            add(s, shared, is_discrete)
    s.write()


if __name__ == "__main__":
    main()
