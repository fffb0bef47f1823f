"""A point that has to reach a goal, with a curriculum that moves the goals further away."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

LEVELS = 5
Offset = NDArray[np.float32]


class Reach(gymnasium.Env[Offset, Offset]):
    """It sees where the goal lies from itself, and is paid only on getting there."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-0.1, 0.1, (2,), np.float32)

    def __init__(self, level: int = 1) -> None:
        self.level, self.streak = level, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Offset, dict[str, Any]]:
        super().reset(seed=seed)
        if self.streak >= 5:
            self.level, self.streak = min(self.level + 1, LEVELS), 0
        angle, distance = self.np_random.uniform(0, 2 * np.pi), 0.25 * self.level
        self.offset = (distance * np.array([np.cos(angle), np.sin(angle)])).astype(np.float32)
        self.steps = 0
        return self.offset, {}

    def step(self, action: Offset) -> tuple[Offset, float, bool, bool, dict[str, Any]]:
        self.offset, self.steps = self.offset - action, self.steps + 1
        has_arrived, is_late = bool(np.linalg.norm(self.offset) < 0.15), self.steps == 30
        if has_arrived or is_late:
            self.streak = self.streak + 1 if has_arrived else 0
        info = {"is_success": has_arrived, "level": self.level}
        return self.offset, float(has_arrived), has_arrived, is_late, info

    # These outlive an episode, so replaying one would not bring them back.
    def save_lasting_state(self) -> tuple[int, int]:
        return self.level, self.streak

    def restore_lasting_state(self, state: tuple[int, int]) -> None:
        self.level, self.streak = state
