"""ale-py's own vector environment, with its clipping and lives moved out of the emulator."""

import inspect
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from keyfold._scores import CONTINUES, EARNED

#: The options that work inside the emulator, which then never reports the game's own score.
AIDS = ("reward_clipping", "episodic_life", "life_loss_info")
MARK = "_keyfold_aids"


def start_without_aids(usual: Any, envs: Any, *arguments: Any, **keywords: Any) -> None:
    """Takes the place of `AtariVectorEnv.__init__`, which is `usual`."""
    defaults = inspect.signature(usual).parameters
    clips, *lives = (keywords.get(name, defaults[name].default) for name in AIDS)
    usual(envs, *arguments, **keywords | dict.fromkeys(AIDS, False))
    setattr(envs, MARK, Aids(envs, bool(clips), any(lives)))


class Aids:
    """Clips the rewards of an `AtariVectorEnv`, and ends its episodes at lost lives."""

    def __init__(self, envs: Any, clips: bool, has_lives: bool) -> None:
        self._step = envs.step
        self._reset = envs.reset
        envs.step = self.step
        envs.reset = self.reset
        self.clips = clips
        self._has_lives = has_lives
        self._restarts_itself = envs.autoreset_mode == AutoresetMode.SAME_STEP
        self._lives = np.zeros(envs.num_envs, int)
        #: The latest observations, if every game has just lost a life and waits to continue.
        self._waiting: Any = None

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        waiting = self._waiting
        self._waiting = None
        if waiting is not None:
            return waiting, {CONTINUES: np.ones(len(waiting), bool)}
        observations, info = self._reset(seed=seed, options=options)
        self._lives = info["lives"].copy()
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        observations, rewards, terminated, truncated, info = self._step(actions)
        if self.clips:
            info[EARNED] = rewards
            rewards = np.clip(rewards, -1, 1)
        if self._has_lives:
            lives = info["lives"]
            before = self._lives
            is_lost = (0 < lives) & (lives < before) & ~terminated & ~truncated
            self._lives = lives.copy()
            terminated = terminated | is_lost
            if not self._restarts_itself:
                # In this mode each game is a vector of its own.
                self._waiting = observations if is_lost.all() else None
            elif is_lost.any():
                info["final_obs"] = np.array(info.get("final_obs", observations))
                info["final_obs"][is_lost] = observations[is_lost]
                info[CONTINUES] = is_lost
        return observations, rewards, terminated, truncated, info
