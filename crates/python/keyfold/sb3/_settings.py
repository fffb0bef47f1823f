"""A model's hyperparameters as a config."""

import json
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from keyfold import _native
from keyfold._schedules import schedule
from keyfold.sb3._model import LIMIT, Model, refuse
from keyfold.sb3._networks import networks_of

ON_POLICY = "n_steps gamma gae_lambda ent_coef vf_coef max_grad_norm normalize_advantage"
OFF_POLICY = "gamma batch_size buffer_size learning_starts gradient_steps"
#: The attributes that hold each algorithm's keywords as they were given.
KEYWORDS = {
    "ppo": f"{ON_POLICY} n_epochs batch_size target_kl",
    "a2c": ON_POLICY,
    "dqn": f"{OFF_POLICY} max_grad_norm target_update_interval exploration_initial_eps "
    "exploration_final_eps exploration_fraction",
    "sac": f"{OFF_POLICY} tau ent_coef",
    "td3": f"{OFF_POLICY} tau policy_delay target_policy_noise target_noise_clip",
}
#: The keywords that keyfold supports with only one value.
FIXED: dict[str, dict[str, Any]] = {
    "dqn": {"tau": 1.0},
    "sac": {"target_update_interval": 1, "action_noise": None},
}


def config_from_sb3(
    model: Any, vec_normalize: Any = None, *, env: gymnasium.Env[Any, Any] | None = None
) -> dict[str, Any]:
    """Returns a config that trains in the same way as a Stable-Baselines3 model.

    >>> model = PPO.load("model.zip")
    >>> config = keyfold.config_from_sb3(model)
    >>> keyfold.train(config, MyEnv)

    The config has the model's hyperparameters, schedules, optimiser and network. It names no
    environment. Its `total_steps` comes from the model's last call of `learn`. A warning names each
    way in which a run will train differently. The arguments are as for `Policy.from_sb3`.

    Raises:
        ConfigError: If a setting has no counterpart. The message names the setting.
    """
    own = Model(model, vec_normalize, env)
    networks = networks_of(own)
    translated = json.loads(
        _native.translate_sb3(own.algorithm, json.dumps(_keywords(own), default=_plain))
    )
    section = translated[own.algorithm] | _schedules(own) | {"optimizer": _optimizer(own)}
    for key in ("sde", "sde_hold", "sde_expln", "log_std_init"):
        if not model.use_sde:
            section.pop(key, None)
    if own.is_on_policy and isinstance(model.action_space, spaces.Box):
        section["log_std_init"] = float(own.policy.log_std_init)
    config = policy_settings(own)
    config |= {"num_envs": model.n_envs, "network": networks.config}
    if all(part.is_image or len(part.space.shape) < 3 for part in own.parts):
        # The model may have transposed its images, so the environment's own shape has to decide.
        config.pop("channels", None)
    section |= config[own.algorithm]
    config[own.algorithm] = {key: it for key, it in section.items() if it is not None}
    if model._total_timesteps:
        config["total_steps"] = int(model._total_timesteps)
    if model.seed is not None:
        config["seed"] = int(model.seed)
    if networks.without_critics:
        networks.differences.append(networks.without_critics)
    if section.get("squash_means"):
        networks.differences.append("`squash_output` adds its noise after the `tanh`, not before")
    for difference in networks.differences + _normalizer_differences(own):
        warnings.warn(f"in keyfold, {difference}", stacklevel=2)
    return config


def policy_settings(own: Model) -> dict[str, Any]:
    """The settings, apart from `network`, that decide which parts a policy has."""
    model = own.model
    normalize = {"observations": own.normalizes_observations, "rewards": own.normalizes_rewards}
    section: dict[str, Any] = {}
    if own.is_on_policy and isinstance(model.action_space, spaces.Box):
        normalize["actions"] = bool(own.policy.squash_output)
        section |= {"squash_means": True} if own.policy.squash_output else {}
    if model.use_sde:
        noise = own.policy.action_dist if own.is_on_policy else own.policy.actor.action_dist
        section |= {"sde": True, "sde_expln": bool(noise.use_expln)}
    if own.algorithm == "sac":
        section["critics"] = own.policy.critic.n_critics
    optional: dict[str, Any] = {
        "frame_stack": own.frame_stack > 1 and own.frame_stack,
        "channels": own.channels,
    }
    given = {key: value for key, value in optional.items() if value}
    return {"algorithm": own.algorithm, **given, "normalize": normalize, own.algorithm: section}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else str(value)


def _keywords(own: Model) -> dict[str, Any]:
    """The model's keywords, as an entry of the RL Zoo would have them."""
    model = own.model
    for name, value in FIXED.get(own.algorithm, {}).items():
        if getattr(model, name) != value:
            refuse(f"`{name}={getattr(model, name)}` in {own.algorithm.upper()}")
    entry = {name: getattr(model, name) for name in KEYWORDS[own.algorithm].split()}
    entry |= {"n_timesteps": 1, "n_envs": model.n_envs}
    if model.use_sde:
        network = own.policy if own.is_on_policy else own.policy.actor
        if not network.action_dist.full_std:
            refuse("`full_std=False`")
        entry |= {"use_sde": True, "sde_sample_freq": model.sde_sample_freq}
        entry["policy_kwargs"] = {"log_std_init": network.log_std_init}
    buffer = model.rollout_buffer_class if own.is_on_policy else model.replay_buffer_class
    if not buffer.__module__.startswith("stable_baselines3."):
        refuse(f"the buffer `{buffer.__name__}`")
    if own.is_on_policy:
        return entry
    entry["train_freq"] = [model.train_freq.frequency, model.train_freq.unit.value]
    entry["n_steps"] = getattr(model, "n_steps", 1)
    if buffer.__name__ == "HerReplayBuffer":
        replay = model.replay_buffer
        strategy = replay.goal_selection_strategy.name.lower()
        options = {"n_sampled_goal": replay.n_sampled_goal, "goal_selection_strategy": strategy}
        entry |= {"replay_buffer_class": buffer.__name__, "replay_buffer_kwargs": options}
    if own.algorithm == "sac" and isinstance(model.ent_coef, str):
        entry["target_entropy"] = model.target_entropy
    if own.algorithm == "td3" and own.policy.critic.n_critics != 2:
        refuse(f"`n_critics={own.policy.critic.n_critics}` in TD3 or DDPG", "its TD3 has two")
    return entry


def _schedules(own: Model) -> dict[str, Any]:
    """The settings that an entry of the Zoo cannot hold."""

    def converted(function: Callable[[float], float] | None) -> Any:
        return function and schedule(lambda done: function(1 - done))

    model = own.model
    section = {"learning_rate": converted(model.lr_schedule)}
    if own.algorithm == "ppo":
        section |= {
            "clip": converted(model.clip_range),
            "value_clip": converted(model.clip_range_vf),
        }
    if own.algorithm == "td3" and model.action_noise is not None:
        section["noise"] = _noise(getattr(model.action_noise, "base_noise", model.action_noise))
    return section


def _noise(noise: Any) -> dict[str, Any]:
    kind = type(noise).__name__
    is_known = kind in ("NormalActionNoise", "OrnsteinUhlenbeckActionNoise")
    if not is_known or np.any(noise._mu) or np.ptp(noise._sigma) > 0:
        refuse(f"the `action_noise` {noise!r}", "its noise has a mean of 0 and one `sigma`")
    std = float(np.max(noise._sigma))
    if kind == "NormalActionNoise":
        return {"gaussian": {"std": std}}
    return {"ornstein_uhlenbeck": {"std": std, "theta": noise._theta, "dt": noise._dt}}


def _optimizer(own: Model) -> dict[str, Any]:
    has_several = own.algorithm in ("sac", "td3")
    optimizer = own.policy.actor.optimizer if has_several else own.policy.optimizer
    kind = type(optimizer).__name__
    given = optimizer.param_groups[0]
    lacking = ["amsgrad", "maximize", "dampening"]
    lacking += [] if kind == "AdamW" else ["weight_decay"]
    lacking += [] if kind == "SGD" else ["momentum"]
    for name in filter(given.get, lacking):
        refuse(f"`{name}={given[name]}` in `{kind}`")
    if kind in ("Adam", "AdamW"):
        options = {"beta1": given["betas"][0], "beta2": given["betas"][1], "epsilon": given["eps"]}
        return {"adam": options | {"weight_decay": given["weight_decay"]}}
    if kind in ("RMSprop", "RMSpropTFLike"):
        options = {"decay": given["alpha"], "epsilon": given["eps"], "centered": given["centered"]}
        return {"rmsprop": options | {"epsilon_in_root": kind == "RMSpropTFLike"}}
    if kind == "SGD":
        return {"sgd": {"momentum": given["momentum"], "nesterov": given["nesterov"]}}
    refuse(f"the optimiser `{kind}`", "it has Adam, AdamW, RMSprop and SGD")


def _normalizer_differences(own: Model) -> list[str]:
    normalizer = own.normalizer
    differences = []
    if own.normalizes_observations:
        if normalizer.clip_obs != LIMIT:
            differences.append(
                f"observations are clipped to {LIMIT:g}, not {normalizer.clip_obs:g}"
            )
        keys = normalizer.norm_obs_keys
        others = [it.name for it in own.parts if it.is_floats and keys and it.name not in keys]
        differences += [f"`{name}` is normalised too" for name in others]
    if own.normalizes_rewards and normalizer.clip_reward != LIMIT:
        differences.append(f"rewards are clipped to {LIMIT:g}, not {normalizer.clip_reward:g}")
    return differences
