"""Fast, bit-exact reinforcement learning.

>>> run = keyfold.train("ppo_cartpole", env="CartPole-v1")
>>> run.policy().act([0.0, 0.1, 0.0, -0.2])
"""

from keyfold import _native, array, envs, random, stablehlo
from keyfold._array_env import ArrayEnv
from keyfold._check import Checkup, check_env
from keyfold._logs import make_dataset
from keyfold._native import (
    ConfigError,
    Distribution,
    Handles,
    Key,
    KeyReuseError,
    ReplayBuffer,
    RunError,
    Sample,
    Sequences,
    Terms,
)
from keyfold._network import Network
from keyfold._player import Player
from keyfold._policy import Policy
from keyfold._progress import Progress
from keyfold._run import End, Run, Score
from keyfold._schedules import schedule
from keyfold._studies import report, sweep
from keyfold._training import train
from keyfold.random import sample_experience
from keyfold.sb3 import config_from_sb3

__version__ = _native.VERSION
__all__ = [
    "ArrayEnv",
    "Checkup",
    "ConfigError",
    "Distribution",
    "End",
    "Handles",
    "Key",
    "KeyReuseError",
    "Network",
    "Player",
    "Policy",
    "Progress",
    "ReplayBuffer",
    "Run",
    "RunError",
    "Sample",
    "Sequences",
    "Score",
    "Terms",
    "array",
    "check_env",
    "config_from_sb3",
    "envs",
    "make_dataset",
    "random",
    "report",
    "sample_experience",
    "schedule",
    "stablehlo",
    "sweep",
    "train",
]
