"""EnvPool's pools, as vector environments that keep Gymnasium's rules."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from keyfold._classes import module_named
from keyfold._identity import named
from keyfold._layers import is_one_of, layers_of
from keyfold._native import ConfigError
from keyfold._scores import CONTINUES, EARNED

#: The options that a run decides.
RUN_OPTIONS = ("seed", "env_seed", "num_envs", "batch_size")
BOOKKEEPING = ("env_id", "players", "elapsed_step", "reward", "terminated", "ram")


def _put(batch: Any, chosen: Any, rows: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _put(batch[key], chosen, rows[key]) for key in batch}
    batch = batch.copy()
    batch[chosen] = rows
    return batch


class Pool(VectorEnv[Any, Any, Any]):
    """A pool takes a seed only as it is made, and a reset returns only the rows that it resets."""

    def __init__(self, pool: Any) -> None:
        self.pool = pool
        config = pool.config
        if config["batch_size"] != config["num_envs"] or config["max_num_players"] != 1:
            raise ConfigError("a pool must step all its environments at once, each with one player")
        self.num_envs = config["num_envs"]
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space = pool.observation_space
        self.single_action_space = pool.action_space
        self.observation_space = batch_space(pool.observation_space, self.num_envs)
        self.action_space = batch_space(pool.action_space, self.num_envs)
        self.spec: Any = SimpleNamespace(max_episode_steps=config["max_episode_steps"])
        name = type(pool).__name__.removesuffix("GymnasiumEnvPool")
        self.keyfold_description = named(f"envpool:{name}", config)
        self.stack_size = config.get("stack_num", 1)
        self._has_lives = config.get("episodic_life", False)
        self.clips = bool(config.get("reward_clip", False))
        self._observations: Any = None
        self._continues = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        chosen = (options or {}).get("reset_mask")
        if chosen is None:
            self._observations = self.pool.reset()[0]
            self._continues = np.zeros(self.num_envs, bool)
            return self._observations, {}
        for env in np.flatnonzero(chosen).astype(np.int32)[:, None]:
            # A reset would start a new game. A step after a lost life only starts the next life.
            is_life = self._continues[env].item()
            results = self.pool.step(0 * env, env) if is_life else self.pool.reset(env)
            self._observations = _put(self._observations, env, results[0])
        return self._observations, {CONTINUES: self._continues}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        self._observations, rewards, terminated, truncated, info = self.pool.step(actions)
        kept = {name: values for name, values in info.items() if name not in BOOKKEEPING}
        # Atari's pools put the game's own reward and termination in `info`.
        if "lives" in info and "reward" in info:
            kept |= {EARNED: info["reward"]} if self.clips else {}
            self._continues = self._has_lives & terminated & ~truncated & (info["terminated"] == 0)
        return self._observations, rewards, terminated, truncated, kept

    def render(self) -> Any:
        return self.pool.render() if self.pool.render_mode else None

    def close_extras(self, **_: Any) -> None:
        self.pool.close()


def pool_of_id(id: str, count: int, seed: int, options: Mapping[str, Any]) -> Pool:
    envpool = module_named("envpool", None)
    if id not in envpool.list_all_envs():
        raise ConfigError(f"envpool has no `{id}`; `envpool.list_all_envs()` lists its ids")
    if taken := [name for name in RUN_OPTIONS if name in options]:
        raise ConfigError(f"a pool's `{taken[0]}` comes from the run; leave it out")
    return Pool(envpool.make_gymnasium(id, num_envs=count, seed=seed, **options))


def reseeded(envs: Any, seed: int) -> Any:
    """`envs`, with any pool that a function made replaced by a pool with this seed."""
    base, *wrappers = layers_of(envs)
    if not is_one_of(base, ["GymnasiumEnvPoolMixin"]):
        return envs
    spec = type(base.spec)
    pool = Pool(type(base)(spec(spec.gen_config(**base.config | {"seed": seed, "env_seed": []}))))
    base.close()
    if not wrappers:
        return pool
    wrappers[0].env = pool
    return envs
