"""The standard preprocessing of Atari's games. It needs ale-py and OpenCV: the `atari` extra."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

try:
    import cv2
except ModuleNotFoundError as error:
    raise ImportError("Atari needs `pip install ale-py opencv-python-headless`") from error

__all__ = ["Preprocessing"]

NOOP = 0
STICKINESS = "repeat_action_probability"


class Preprocessing(gymnasium.Wrapper[NDArray[np.uint8], Any, Any, Any]):
    """Preprocesses an ale-py game as Mnih et al. (2015) did: small grey images, and frame skipping.

    Create the game with `frameskip=1`. The wrapper does not use the game's own observations, so
    `obs_type="ram"` saves time. The wrapper draws the sticky actions itself, from `np_random`.
    If ale-py drew them, setting a new seed would mean loading the game again, which takes as long
    as hundreds of steps.

    Args:
        frame_skip: The number of frames for which an action is repeated. Each observed pixel is
            the maximum over the last two frames.
        noop_max: A game starts with up to this many frames of doing nothing.
        screen_size: The width and height of the observation, in pixels.
        lives: Whether a lost life ends an episode. The next episode continues the same game.
        fire: Whether each episode starts by pressing FIRE, in games that have that action.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        frame_skip: int = 4,
        noop_max: int = 30,
        screen_size: int = 84,
        lives: bool = True,
        fire: bool = True,
    ) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        if not hasattr(game, "ale") or getattr(game, "continuous", False):
            raise TypeError(f"{game} is none of ale-py's games with discrete actions")
        if game._frameskip != 1:
            raise ValueError(f"the game's `frameskip` is {game._frameskip}, but must be 1")
        sizes = [("frame_skip", frame_skip, 1), ("noop_max", noop_max, 0)]
        for name, value, least in [*sizes, ("screen_size", screen_size, 1)]:
            if type(value) is not int or not least <= value <= 10_000:
                raise ValueError(f"`{name}` is {value!r}, but must be from {least} to 10000")
        self.frame_skip = frame_skip
        self.noop_max = noop_max
        self.lives = lives
        self.observation_space = Box(0, 255, (screen_size, screen_size), np.uint8)
        self._size = (screen_size, screen_size)
        self._ale = game.ale
        # Some games wait for the button and then for a move.
        self._opening = [1, 2] if fire and game.get_action_meanings()[1:-1][:1] == ["FIRE"] else []
        self._stickiness = game.ale.getFloat(STICKINESS)
        game.ale.setFloat(STICKINESS, 0.0)
        game.ale.setInt("random_seed", 0)
        game.load_game()
        self._loaded = game.ale.cloneState(include_rng=True)
        self._screens = np.zeros((2, *game.ale.getScreenDims()), np.uint8)
        self._held = NOOP
        self._has_lost_a_life = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        continues = self._has_lost_a_life
        self._has_lost_a_life = False
        if continues:
            is_over, info = self._play([NOOP, *self._opening], self.frame_skip)
            if not is_over:
                return self._observe(), info
        gymnasium.Env.reset(self.unwrapped, seed=seed)
        noops = self.np_random.integers(1, self.noop_max + 1) if self.noop_max else 0
        info = self._restart(options)
        if self._play([NOOP] * int(noops), 1)[0] or self._play(self._opening, self.frame_skip)[0]:
            info = self._restart(options)
        return self._observe(), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        before = self._ale.lives()
        reward, terminated, truncated, info = self._hold(action, self.frame_skip)
        # Some games show no lives for a while before they end.
        is_lost = self.lives and 0 < self._ale.lives() < before
        self._has_lost_a_life = is_lost and not (terminated or truncated)
        return self._observe(), reward, terminated or self._has_lost_a_life, truncated, info

    def _restart(self, options: Any) -> Any:
        self._ale.restoreState(self._loaded)
        self._held = NOOP
        _, info = self.env.reset(options=options)
        self._screens[:] = self._ale.getScreenGrayscale()
        return info

    def _play(self, actions: list[int], frames: int) -> tuple[bool, Any]:
        """Returns whether the actions have ended the game, and the last `info`."""
        info: Any = {}
        for action in actions:
            _, terminated, truncated, info = self._hold(action, frames)
            if terminated or truncated:
                return True, info
        return False, info

    def _hold(self, action: Any, frames: int) -> tuple[float, bool, bool, Any]:
        total = 0.0
        for left in reversed(range(frames)):
            if not (self._stickiness and self.np_random.random() < self._stickiness):
                self._held = int(action)
            _, reward, terminated, truncated, info = self.env.step(self._held)
            total += float(reward)
            if frames == 1 or terminated or truncated:
                self._screens[:] = self._ale.getScreenGrayscale()
                break
            if left < 2:
                self._ale.getScreenGrayscale(self._screens[left])
        return total, terminated, truncated, info

    def _observe(self) -> Any:
        brightest = np.maximum(self._screens[0], self._screens[1])
        return cv2.resize(brightest, self._size, interpolation=cv2.INTER_AREA)
