"""Brings models of Stable-Baselines3 over. PyTorch is imported only when a model is converted."""

from keyfold.sb3._recorded import RecordedNetwork
from keyfold.sb3._settings import config_from_sb3

__all__ = ["RecordedNetwork", "config_from_sb3"]
