"""A point that has to reach a goal, with a curriculum that moves the goals further away."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

LEVELS = 5
Vector = NDArray[np.float32]


class Reach(gymnasium.Env[Vector, Vector]):
    """It sees the goal's offset and its own velocity, and is paid only for coming to rest there."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Box(-0.05, 0.05, (2,), np.float32)

    def __init__(self, level: int = 1) -> None:
        self.level, self.streak = level, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        if self.streak >= 5:
            self.level, self.streak = min(self.level + 1, LEVELS), 0
        angle, distance = self.np_random.uniform(0, 2 * np.pi), 0.25 * self.level
        self.offset = distance * np.array([np.cos(angle), np.sin(angle)])
        self.velocity, self.steps = np.zeros(2), 0
        return self.observe(), {}

    def observe(self) -> Vector:
        return np.concatenate([self.offset, 5 * self.velocity], dtype=np.float32)

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        self.velocity = 0.9 * self.velocity + action
        self.offset, self.steps = self.offset - self.velocity, self.steps + 1
        is_near, is_slow = np.hypot(*self.offset) < 0.15, np.hypot(*self.velocity) < 0.05
        has_arrived, is_late = bool(is_near and is_slow), self.steps == 40
        if has_arrived or is_late:
            self.streak = self.streak + 1 if has_arrived else 0
        info = {"is_success": has_arrived, "level": self.level}
        return self.observe(), float(has_arrived), has_arrived, is_late, info

    # These outlive an episode, so replaying one would not bring them back.
    def save_lasting_state(self) -> tuple[int, int]:
        return self.level, self.streak

    def restore_lasting_state(self, state: tuple[int, int]) -> None:
        self.level, self.streak = state
