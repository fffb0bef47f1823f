"""The losses and gradients of one update of sb3-contrib's TQC and CrossQ."""

from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import TQC, CrossQ
from sb3_contrib.common.torch_layers import BatchRenorm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import nn

from cases import Suite, close

WARMUP = 10


class Spaces(gym.Env[Any, Any]):
    def __init__(self, inputs: int, width: int) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (inputs,))
        self.action_space = gym.spaces.Box(-1, 1, (width,))


def leaves(body: nn.Module, head: list[nn.Linear], are_gradients: bool) -> list[np.ndarray]:
    """In keyfold's order and layout. Statistics have no gradient."""

    def of(tensor: torch.Tensor) -> np.ndarray:
        values: Any = tensor.grad if are_gradients else tensor
        values = torch.zeros_like(tensor) if values is None else values
        return np.array(values.detach().numpy().T, np.float32, order="C")

    dense = [it for it in body.modules() if isinstance(it, nn.Linear) and it not in head]
    renorms = [it for it in body.modules() if isinstance(it, BatchRenorm)]
    hidden = [tensor for it in dense for tensor in (it.weight, it.bias)]
    hidden += [t for it in renorms for t in (it.scale, it.bias, it.ra_mean, it.ra_var, it.steps)]
    last = [
        np.concatenate([of(getattr(it, name)) for it in head], -1) for name in ("weight", "bias")
    ]
    return [*map(of, hidden), *last]


def of_actor(actor: Any, are_gradients: bool = False) -> list[np.ndarray]:
    return leaves(actor.latent_pi, [actor.mu, actor.log_std], are_gradients)


def of_critics(critics: Any, are_gradients: bool = False) -> list[np.ndarray]:
    return [leaf for it in critics.q_networks for leaf in leaves(it, [it[-1]], are_gradients)]


def add(s: Suite, op: str, critics: int, batches: int = 0) -> None:
    rows, inputs, width = s.size(6, 10), s.size(2, 4), s.size(1, 3)
    hidden = [s.size(4, 7) for _ in range(2)]
    kwargs: dict[str, Any] = {"critics": critics, "hidden": hidden, "temperature": s.real(0.1, 0.9)}
    options = {"learning_rate": 0.0, "ent_coef": kwargs["temperature"], "device": "cpu"}
    policy: dict[str, Any] = {"net_arch": hidden, "n_critics": critics}
    model: Any
    if op == "tqc":
        kwargs |= {"quantiles": s.size(4, 7), "dropped_quantiles": s.size(1, 3)}
        policy["n_quantiles"] = kwargs["quantiles"]
        options |= {"top_quantiles_to_drop_per_net": kwargs["dropped_quantiles"], "tau": 0.0}
        model = TQC("MlpPolicy", Spaces(inputs, width), policy_kwargs=policy, **options)
    else:
        kwargs |= {"renorm_momentum": s.real(0.05, 0.3), "renorm_warmup": WARMUP}
        policy |= {"batch_norm_momentum": kwargs["renorm_momentum"], "renorm_warmup_steps": WARMUP}
        options["policy_delay"] = 1
        model = CrossQ("MlpPolicy", Spaces(inputs, width), policy_kwargs=policy, **options)
    for param in model.policy.parameters():
        param.data = torch.tensor(s.floats(*param.shape, scale=0.4))
    # With narrow draws no action nears a bound, where their density is only approximate.
    model.actor.log_std.bias.data -= 1.5
    for renorm in (it for it in model.policy.modules() if isinstance(it, BatchRenorm)):
        state: Any = renorm
        state.ra_mean = torch.tensor(s.floats(renorm.num_features, scale=0.5))
        # Some of the corrections reach their limits.
        state.ra_var = torch.tensor(np.exp(s.floats(renorm.num_features)))
        state.steps += batches

    batch = {
        "observations": s.floats(rows, inputs),
        "actions": np.tanh(s.floats(rows, width)),
        "next_observations": s.floats(rows, inputs),
        "discounts": np.float32(0.9) * (np.arange(rows) % 3 > 0).astype(np.float32),
        "rewards": s.floats(rows),
    }
    noise, next_noise = s.floats(rows, width), s.floats(rows, width)
    kwargs |= {"actor": of_actor(model.actor), "online": of_critics(model.critic), "batch": batch}
    kwargs |= {"noise": noise, "next_noise": next_noise}
    if op == "tqc":
        kwargs["targets"] = of_critics(model.critic_target)

    given = {key: torch.tensor(it).reshape(rows, -1) for key, it in batch.items()}
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(
        dones=torch.zeros(rows, 1), **given
    )
    # The actor's loss adds to the critics' gradients, so those are taken at the critics' own step.
    expect: dict[str, Any] = {}
    model.critic.optimizer.step = lambda: expect.update(critic_grads=of_critics(model.critic, True))
    draws = [noise, next_noise] if op == "tqc" else [next_noise, noise]
    model.set_logger(Logger(None, []))
    with mock.patch(
        "torch.distributions.normal._standard_normal", side_effect=map(torch.tensor, draws)
    ):
        model.train(1, rows)
    for name in ("critic_loss", "actor_loss"):
        expect[name] = np.float32(model.logger.name_to_value[f"train/{name}"])
    expect |= {
        "actor_grads": of_actor(model.actor, True),
        "critics_after": of_critics(model.critic),
    }
    s.add(op, [], kwargs, expect=expect, tol=close(1e-3, 1e-5))


def main() -> None:
    s = Suite("rl", __doc__)
    s.file = "critics"
    for critics in (1, 2, 3):
        add(s, "tqc", critics)
        add(s, "crossq", critics, batches=WARMUP)
        add(s, "crossq", critics, batches=WARMUP + 1)
    s.write()


if __name__ == "__main__":
    main()
