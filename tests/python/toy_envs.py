"""Gymnasium environments for the tests, and what trains on them."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import keyfold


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


class Wage(gymnasium.Env):
    """Ten steps, each worth 5. It has two lives, of five steps each."""

    observation_space, action_space = spaces.Box(0, 10, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return np.float32([0]), {}

    def step(self, action):
        self.day += 1
        return np.float32([self.day]), 5.0, self.day == 10, False, {}


class LifeLoss(gymnasium.Wrapper):
    """Ends the learner's episode on the fifth day, and then goes on with the same game."""

    has_a_life_left = False

    def step(self, action):
        self.seen, reward, terminated, truncated, info = self.env.step(action)
        self.has_a_life_left = self.unwrapped.day == 5
        return self.seen, reward, terminated or self.has_a_life_left, truncated, info

    def reset(self, *, seed=None, options=None):
        goes_on, self.has_a_life_left = self.has_a_life_left, False
        return (self.seen, {}) if goes_on else self.env.reset(seed=seed, options=options)


class Spaced(gymnasium.Env):
    """Random observations of any space, for four steps. It pays `pay`, and keeps its options."""

    made = []

    def __init__(self, observations=None, actions=None, pay=1.0, **options):
        self.observation_space = observations or spaces.Discrete(1)
        self.action_space, self.pay = actions or spaces.Discrete(2), pay
        Spaced.made.append(options)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        return self.observation_space.sample(), self.pay, self.steps == 4, False, {}


#: A few iterations of few steps.
BRIEF = {
    "algorithm": "ppo",
    "total_steps": 256,
    "num_envs": 2,
    "eval": {"episodes": 3},
    "network": {"hidden": [8], "init": "uniform"},
    "ppo": {"rollout_steps": 32, "epochs": 1},
}


def command(*arguments):
    argv = [sys.executable, "-m", "keyfold", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True)


class Planes(Spaced):
    """Version 1 took the last axis for its channels, and paid no heed to its mask."""

    def __init__(self, **options):
        super().__init__(
            spaces.Box(0, 1, (5, 3, 3), np.uint8), spaces.Discrete(3, start=4), **options
        )

    def action_masks(self):
        return [False] * 3


gymnasium.register("Planes-v0", Planes)


class Levers(gymnasium.Env):
    """Pays only for the right lever, pulled about as far as it shows. The next lever is masked."""

    STEPS = 5
    observation_space = spaces.Box(-1, 1, (4,))
    action_space = spaces.Dict(
        arm=spaces.Tuple([spaces.Box(10, 20, (1,), np.float64), spaces.MultiBinary(2)]),
        lever=spaces.Discrete(3, start=-1),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def show(self):
        self.right, self.depth = self.np_random.integers(3), self.np_random.uniform(-1, 1)
        self.allowed = (np.arange(3) != (self.right + 1) % 3).astype(np.int8)
        seen = np.array([*np.eye(3)[self.right], self.depth], np.float32)
        return seen, {"action_mask": {"arm": None, "lever": self.allowed}}

    def step(self, action):
        assert self.action_space.contains(action) and self.allowed[action["lever"] + 1], action
        is_near = abs(action["arm"][0][0] - (15 + 4 * self.depth)) < 1
        reward, self.steps = float(is_near and action["lever"] + 1 == self.right), self.steps + 1
        seen, info = self.show()
        return seen, reward, self.steps == self.STEPS, False, info


def interrupted_throughout(config, **source):
    """A run that has been interrupted and resumed at every iteration."""

    def interrupt(progress):
        raise InterruptedError

    with contextlib.suppress(InterruptedError):
        keyfold.train(config, out="broken", callback=interrupt, **source)
    run = keyfold.Run("broken/seed-0", **source)
    while not run.is_finished:
        with contextlib.suppress(InterruptedError):
            run.resume(callback=interrupt)
    return run


class Passing(gymnasium.Wrapper):
    """Changes nothing."""


class Overflowing(Wage):
    def step(self, action):
        seen, *rest = super().step(action)
        return seen + 1, *rest


class Crashing(Wage):
    """Ends its process on the third day, in the way that `by` names."""

    def __init__(self, by=None):
        self.by = by

    def step(self, action):
        if self.day == 2 and self.by == "segfault":
            ctypes.string_at(0)
        if self.day == 2 and self.by == "exit":
            sys.exit(0)
        if self.day == 2 and self.by == "memory" and not os.path.exists("enough memory"):
            raise MemoryError
        if self.day == 2 and self.by == "hang":
            Path("worker").write_text(str(os.getpid()))
            ctypes.PyDLL(None).sleep(60)
        if self.day == 2 and self.by in ("SIGKILL", "SIGTERM"):
            os.kill(os.getpid(), getattr(signal, self.by))
            time.sleep(0.2)
            self.by = None
        return super().step(action)


class Times(gymnasium.RewardWrapper):
    def __init__(self, env, factor):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


class Seniority(gymnasium.Wrapper):
    """Pays for the second action more with each step that it has ever taken."""

    served = 0

    def step(self, action):
        self.served += 1
        seen, reward, *rest = self.env.step(action)
        return seen, reward + action * self.served / 100, *rest
