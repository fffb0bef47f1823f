"""Gymnasium environments for the tests."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes 0, 1, 2, 3 and is cut off. With `uneven`, it starts at 0 or 1 instead."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(1)

    def __init__(self, uneven=False, fails_at=None):
        self.uneven, self.fails_at = uneven, fails_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = int(self.np_random.integers(2)) if self.uneven else 0
        return np.array([self.count], np.float32), {}

    def step(self, action):
        if self.count == self.fails_at:
            raise LookupError("the counter has jammed")
        self.count += 1
        return np.array([self.count], np.float32), 1.0, False, self.count == 3, {}


class Repeat(gymnasium.Env):
    """Pays for repeating two numbers that it shows once. The mask rules out a wrong first one."""

    observation_space = spaces.Dict(
        cue=spaces.Dict(first=spaces.Discrete(3, start=-1)),
        picture=spaces.Box(0, 255, (1, 3, 4), np.uint8),
        noise=spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.MultiBinary(2)]),
    )
    action_space = spaces.MultiDiscrete([3, 2], start=[-1, 10])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.first, self.second = self.np_random.integers(-1, 2), self.np_random.integers(10, 12)
        picture = np.zeros((1, 3, 4), np.uint8)
        picture[0, 1, self.second - 10] = 255
        noise = (self.np_random.uniform(-1, 1, 2), self.np_random.integers(0, 2, 2, np.int8))
        self.seen = {"cue": {"first": self.first}, "picture": picture, "noise": noise}
        self.mask = np.array([1, 1, 1, 1, 1], np.int8)
        self.mask[(self.first + 2) % 3] = 0
        return self.seen, {"action_mask": self.mask}

    def step(self, action):
        assert self.action_space.contains(action) and self.mask[action[0] + 1], action
        return self.seen, float(list(action) == [self.first, self.second]), True, False, {}


class Shifted(gymnasium.Env):
    """Pays for the action that is 7 below its observation."""

    observation_space, action_space = spaces.Discrete(3, start=5), spaces.Discrete(3, start=-2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(5, 8))
        return self.cue, {}

    def step(self, action):
        return self.cue, {-2: 5, -1: 6, 0: 7}[action] == self.cue, True, False, {}


gymnasium.register("Counter-v0", Counter)
