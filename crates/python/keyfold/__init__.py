"""Fast, bit-exact reinforcement learning.

>>> run = keyfold.train("ppo_cartpole", env="CartPole-v1")
>>> run.policy().act([0.0, 0.1, 0.0, -0.2])
"""

from keyfold import _native, envs, random
from keyfold._native import (
    ConfigError,
    Handles,
    Key,
    KeyReuseError,
    ReplayBuffer,
    RunError,
    Sample,
)
from keyfold._policy import Player, Policy
from keyfold._run import End, Progress, Run
from keyfold._training import train
from keyfold.random import sample_experience

__version__ = _native.VERSION
__all__ = [
    "ConfigError",
    "End",
    "Handles",
    "Key",
    "KeyReuseError",
    "Player",
    "Policy",
    "Progress",
    "ReplayBuffer",
    "Run",
    "RunError",
    "Sample",
    "envs",
    "random",
    "sample_experience",
    "train",
]

_native.set_program(_native.__file__)
