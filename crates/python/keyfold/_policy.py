"""Trained policies, acting on NumPy arrays."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import gymnasium
from numpy.typing import ArrayLike, NDArray

from keyfold import _native
from keyfold._spaces import Codec, mask_of

Observations = ArrayLike | Mapping[str, Any] | tuple[Any, ...]


class Policy:
    """A map from raw observations to actions, with its normaliser inside.

    It is read from a `policy.safetensors`. Given the `env` that it was trained on, it takes and
    gives points of that one's spaces. Without, integers count from 0, images have their channels
    last, and a dictionary is flat.
    """

    def __init__(self, path: str | PathLike[str], env: gymnasium.Env[Any, Any] | None = None):
        self._policy = _native.Policy(path)
        self._codec = None if env is None else Codec(env.observation_space, env.action_space)

    @property
    def is_recurrent(self) -> bool:
        """Whether it has a memory, and so acts through a `Player` or `step`."""
        return self._policy.is_recurrent

    def act(
        self,
        observations: Observations,
        *,
        mask: ArrayLike | None = None,
        key: _native.Key | None = None,
    ) -> Any:
        """The action for one observation, or an array of them for any leading axes.

        It is greedy unless there is a `key` to draw with. `mask` is `info["action_mask"]`, which a
        policy that learnt with masks needs.
        """
        if self.is_recurrent:
            raise ValueError("the policy is recurrent, so act through `keyfold.Player(policy)`")
        return self.step(observations, mask=mask, key=key)[0]

    def step(
        self,
        observations: Observations,
        *,
        mask: ArrayLike | None = None,
        key: _native.Key | None = None,
        state: ArrayLike | None = None,
        starts: ArrayLike | None = None,
    ) -> tuple[Any, NDArray[Any] | None]:
        """As `act`, with a recurrent policy's next state too.

        The `state` is zeros if it is left out, and wherever `starts` marks a new episode.
        """
        parts: dict[str, Any]
        if self._codec and self._codec.parts:
            parts = {part.layout.name: part.pack(observations) for part in self._codec.parts}
        else:
            parts = dict(observations) if isinstance(observations, Mapping) else {"": observations}
        space = self._codec.action.space if self._codec else None
        flags = mask_of(observations if self._policy.takes_masks else None, mask, space)
        actions, after = self._policy.step(parts, flags, (state, starts), key)
        if self._codec:
            own = self._codec.action
            axes = 1 if own.layout.kind == "multi_discrete" else len(own.shape)
            actions = own.unpack(actions, actions.shape[: actions.ndim - axes])
        # Gymnasium's tabular environments cannot look an array up.
        is_number = actions.ndim == 0 and actions.dtype.kind != "f"
        return actions[()] if is_number else actions, after

    def save(self, path: str | PathLike[str]) -> None:
        """Writes it as safetensors."""
        self._policy.save(path)

    def export_onnx(self, path: str | PathLike[str]) -> None:
        """Writes it as `keyfold export` does."""
        self._policy.export_onnx(path)


class Player:
    """A policy at play in some environments, with whatever it remembers of their episodes."""

    def __init__(self, policy: Policy, key: _native.Key | None = None) -> None:
        """With a `key`, which it uses up, it draws its actions."""
        self._policy, self._key = policy, key and key.fold_in(0)
        self._state: NDArray[Any] | None = None

    def act(
        self,
        observations: Observations,
        starts: ArrayLike = False,
        *,
        mask: ArrayLike | None = None,
    ) -> Any:
        """As `Policy.act`. `starts` marks the observations that begin an episode."""
        key = self._key and self._key.fresh()
        actions, self._state = self._policy.step(
            observations, mask=mask, key=key, state=self._state, starts=starts
        )
        return actions
