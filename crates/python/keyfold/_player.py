"""Policies that remember their episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyfold import _native
from keyfold._masks import MASK, mask_in
from keyfold._points import Interface, mapped
from keyfold._policy import Mask, Observations, Policy
from keyfold._spaces import Part

OTHER_NUMBER = "the number of environments has changed; make another `Player`"


def _one_hot(part: Part, frame: NDArray[Any]) -> NDArray[Any]:
    classes = frame[..., None] if part.own.kind == "discrete" else frame
    if (classes < 0).any() or (classes >= part.own.classes).any():
        raise ValueError(f"`{part.name or 'observation'}` is outside its space")
    flags = [classes[..., [at]] == np.arange(count) for at, count in enumerate(part.own.classes)]
    return np.concatenate(flags, -1).astype(np.float32)


class Player:
    """Acts with a policy, and remembers each environment's recurrent state and latest steps.

    >>> player = keyfold.Player(run.policy())
    >>> action = player.act(observation, starts=True)
    """

    def __init__(self, policy: Policy, key: _native.Key | None = None) -> None:
        """With a `key`, which it uses up, it draws its actions."""
        self._policy = policy
        self._key = key and key.fold_in(0)
        self._state: NDArray[Any] | None = None
        self._frames: dict[str, list[NDArray[Any]]] = {}
        #: The last actions, or without `last_action` only whether there have been any.
        self._actions: Any = None
        self._batch: tuple[int, ...] | None = None
        #: What the policy last saw, as `value` and the like take it.
        self.seen: Any = None

    def act(
        self,
        observations: Observations,
        starts: ArrayLike = False,
        *,
        mask: Mask = None,
        reward: ArrayLike | None = None,
    ) -> Any:
        """Like `Policy.act`, but takes only the latest observations.

        `starts` marks each observation that is the first of an episode.

        A policy that was trained with `last_reward` needs the previous step's `reward`, except at
        the start of an episode. For `last_action`, the player remembers its own actions.
        """
        policy = self._policy
        if mask is None and policy._policy.takes_masks:
            mask = mask_in(observations)
        own = policy._interface
        if own and (own.last_action or own.last_reward):
            observations = self._with_last_step(own, observations, starts, reward)
        self.seen = observations
        if policy.frame_stack > 1:
            parts = policy._parts_in(observations)
            stacks = {part.name: self._stack(part, observations, starts) for part in parts}
            self._frames = {name: self._frames[name] for name in stacks}
            own_mask = {} if mask_in(observations) is None else {MASK: mask_in(observations)}
            self.seen = stacks.get("", stacks | own_mask)
        key = self._key and self._key.fresh()
        actions, self._state = policy.step(
            self.seen, mask=mask, key=key, state=self._state, starts=starts
        )
        # The caller may change the actions in place.
        self._actions = mapped(np.array, actions) if own and own.last_action else True
        return actions

    def _with_last_step(
        self, own: Interface, observations: Any, starts: ArrayLike, reward: ArrayLike | None
    ) -> dict[Any, Any]:
        """As Rust's `LastStep`."""
        parts: dict[Any, Any]
        if own.is_renamed:
            parts = {"observation": observations}
        elif isinstance(observations, Mapping):
            parts = dict(observations)
        else:
            parts = dict(enumerate(observations))
        first = self._policy._parts_in(parts)[0]
        packed = first.pack(parts)
        batch = packed.shape[: packed.ndim - len(first.own.layout)]
        if self._batch not in (None, batch):
            raise ValueError(OTHER_NUMBER)
        self._batch = batch
        continues = ~np.broadcast_to(np.asarray(starts, bool), batch)[..., None]
        continues &= self._actions is not None
        if own.last_action:
            width = own.observations[-1 - own.last_reward].shape
            columns = [np.zeros(batch + width, np.float32)]
            if continues.any():
                taken = ((part, part.pack(self._actions, "action")) for part in own.actions)
                columns = [
                    _one_hot(part, it) if part.own.classes else it.reshape(*batch, -1)
                    for part, it in taken
                ]
            parts["last_action"] = np.where(continues, np.concatenate(columns, -1), 0)
        if own.last_reward:
            if reward is None and continues.any():
                raise ValueError("the policy learnt with `last_reward`, so pass `reward=` too")
            paid = np.asarray(0 if reward is None else reward, np.float32)
            if paid.shape not in ((), batch):
                raise ValueError(f"`reward` has the shape {paid.shape}, but must have {batch}")
            parts["last_reward"] = np.where(continues, paid[..., None], 0)
        return parts

    def _stack(self, part: Part, observations: Observations, starts: ArrayLike) -> NDArray[Any]:
        """As Rust's `FrameStack`."""
        frame = part.pack(observations).copy()
        axes = len(part.own.layout)
        if part.own.classes:
            frame = _one_hot(part, frame)
            axes = 1
        is_new = np.asarray(starts, bool)[(..., *[None] * axes)]
        before = self._frames.get(part.name, [frame] * self._policy.frame_stack)
        if before[0].shape != frame.shape:
            raise ValueError(OTHER_NUMBER)
        frames = self._frames[part.name] = [
            *(np.where(is_new, frame, it) for it in before[1:]),
            frame,
        ]
        if axes == 3:
            return np.concatenate(frames, -1)
        return np.stack(frames, -1 if axes == 2 else -1 - axes)
