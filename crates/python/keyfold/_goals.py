"""An environment's rule for the reward of any goal, as Gymnasium-Robotics defines it."""

from typing import Any

import numpy as np

from keyfold._layers import method_of

#: The rewards of some pairs of goals, and whether each ends its episode.
Judged = tuple[list[float], list[bool]]


class GoalRule:
    def __init__(self, layers: list[Any]) -> None:
        self._reward = method_of(layers, "compute_reward")
        self._terminated = method_of(layers, "compute_terminated")
        self.exists = self._reward is not None
        self._takes_batches = True

    def judge(self, achieved: Any, desired: Any) -> Judged:
        """Judges goals with a leading axis. Each `info` is empty, since buffers store no `info`."""
        pairs = list(zip(achieved, desired, strict=True))
        rewards = self._rewards(achieved, desired) if self._takes_batches else None
        if rewards is None:
            rewards = [self._reward(*pair, {}) for pair in pairs]
        if np.size(rewards) != len(pairs):
            raise ValueError(
                f"`compute_reward` gave {rewards[0]!r} for one pair of goals, but must give one "
                "number"
            )
        # By the convention, only rewards come in batches.
        return np.ravel(rewards).astype(float).tolist(), [self._ends(*pair) for pair in pairs]

    def _rewards(self, achieved: Any, desired: Any) -> Any:
        """The rewards of a batch in one call, or `None` if the method is for single goals."""
        # With as many rows as a goal has values, a method for single goals could pass for a batch
        # method, since `achieved[0]` then has a value for each row.
        count = len(achieved)
        rows = np.arange(count + 1 + (count + 1 in achieved.shape[1:])) % count
        if count not in achieved.shape[1:]:
            rows = rows[:count]
        try:
            rewards = self._reward(achieved[rows], desired[rows], np.array([{}] * len(rows)))
        except Exception:
            # A method for single goals may raise anything on a batch. If the error has another
            # cause, the method raises it again when it is called with single goals.
            rewards = None
        self._takes_batches = np.shape(rewards) == rows.shape
        return rewards[:count] if self._takes_batches else None

    def _ends(self, achieved: Any, desired: Any) -> bool:
        try:
            return bool(self._terminated and self._terminated(achieved, desired, {}))
        except NotImplementedError:
            # Gymnasium-Robotics' base class has the method, and leaves it to its subclasses.
            self._terminated = None
            return False
