"""Our own wrapper, around every one of Python's environments that we can reach."""

import copy
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Tuple
from gymnasium.wrappers import TimeLimit
from numpy import ndarray

from keyfold._identity import describe
from keyfold._journal import Journal
from keyfold._layers import (
    LastingState,
    Tap,
    have_drawn,
    hides_rewards,
    is_one_of,
    layers_of,
    method_of,
    refuse_running_observations,
    reset_of,
    stacked_frames,
    task_of,
)
from keyfold._points import mapped
from keyfold._request import Request
from keyfold._spaces import MASK
from keyfold._values import decode, encode

#: In a step's info: what the task itself paid.
EARNED = "keyfold.reward"
#: In a reset's info: the task's episode goes on, as after a lost life.
CONTINUES = "keyfold.continues"
RULE = ("compute_reward", "compute_terminated")
#: The rewards of some pairs of goals, and whether each ends its episode.
Judged = tuple[list[float], list[bool]]


class Tracked(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds the task's own reward and any mask to `info`, and can go back to where it was saved.

    It says everything through `info` and plain methods, so it works in a vector's workers too.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], request: Request) -> None:
        super().__init__(env)
        layers = layers_of(env)
        self.keyfold_description, self._base = describe(layers), layers[0]
        limits = (layer._max_episode_steps for layer in layers if isinstance(layer, TimeLimit))
        self.keyfold_limit = max(
            limits, default=getattr(self._base.spec, "max_episode_steps", None)
        )
        self.keyfold_frames = stacked_frames(layers)
        self._reward, self._ends = (method_of(layers, name) for name in RULE)
        self.keyfold_has_rule = self._reward is not None
        self._masks: Any = None
        if not request.is_version_1:
            refuse_running_observations(layers)
            self._masks = method_of(layers, "action_masks")
        for layer in layers:
            # It starts a new game after each life, so it would never show a whole one.
            if request.is_evaluation and is_one_of(layer, ["AtariPreprocessing"]):
                layer.terminal_on_life_loss = False
        if request.is_filmed:
            have_drawn(self._base)
        task = task_of(layers)
        self.keyfold_marks_task, self._lasting = task is not None, LastingState(layers)
        own, *above = layers[task or 0 :]
        self.tap = Tap(own) if hides_rewards(above) else None
        self._replays, self._has_terminated, self._first = request.replays, False, self._state()
        self._journal: Journal | None = None
        #: What `keyfold_restore` goes back to. A vector can set an attribute of each environment.
        self.keyfold_saved: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if self._base._np_random is None and seed is not None:
            # For a wrapper that draws before it passes the seed on.
            self._base.np_random = np.random.default_rng([seed, 1])
        tap, start = self.tap, self._state() if self._replays else None
        resets, is_running = (tap.resets, not any(tap.ends)) if tap else (0, False)
        observation, info = reset_of(self.env.reset, seed, options)
        is_partial = tap is not None and 0 < resets == tap.resets
        if start and not is_partial:
            self._journal = Journal(start)
        if self._journal:
            self._journal.add_reset(seed, options, observation)
        if is_partial and is_running and self._has_terminated:
            info = {**info, CONTINUES: True}
        self._has_terminated = False
        return observation, self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        # The environment may change the action in place.
        journal, taken = (
            self._journal,
            action.copy() if type(action) is ndarray else mapped(np.array, action),
        )
        results = self.env.step(action)
        if len(results) != 5:
            raise ValueError(
                f"`step` gave {len(results)} values, but must give the observation, the reward, "
                "`terminated`, `truncated` and `info`"
            )
        observation, reward, terminated, truncated, info = results
        reward, terminated, truncated = outcome = (
            float(reward if type(reward) is not ndarray else reward.item()),
            bool(terminated),
            bool(truncated),
        )
        if journal and not journal.add_step(taken, observation, outcome):
            self._journal = None
        if self.tap and (earned := self.tap.take()) is not None:
            info = {
                **info,
                EARNED: float(np.ravel(earned)[0] if type(earned) is ndarray else earned),
            }
        self._has_terminated = terminated and not truncated
        if self._masks and not terminated:
            info = self._with_mask(info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, info: Any) -> Any:
        return (
            {**info, MASK: copy.deepcopy(self._masks())}
            if self._masks and MASK not in info
            else info
        )

    def keyfold_judge(self, achieved: Any, desired: Any) -> Judged:
        """For goals with a leading axis. Their steps' infos are not kept, so each is empty."""
        pairs = list(zip(achieved, desired, strict=True))
        rewards = self._reward(achieved, desired, np.array([{}] * len(pairs)))
        if np.shape(rewards) != (len(pairs),):
            rewards = [self._reward(*pair, {}) for pair in pairs]
        # By the convention, only rewards come in batches.
        ends = [bool(self._ends and self._ends(*pair, {})) for pair in pairs]
        return np.ravel(rewards).astype(float).tolist(), ends

    def _state(self) -> list[Any]:
        source = getattr(self._base._np_random, "bit_generator", None)
        return [source and source.state, self._lasting.save()]

    def _go_to(self, state: list[Any]) -> None:
        generator, lasting = state
        if generator is None:
            self._base._np_random = None
        else:
            if self._base._np_random is None:
                self._base.np_random = np.random.default_rng()
            self._base.np_random.bit_generator.state = generator
        self._lasting.restore(lasting)

    def keyfold_rewind(self) -> None:
        self._go_to(self._first)
        # If the next reset only starts another life it says so, and the environment is made anew.
        self._has_terminated = True

    def keyfold_save(self) -> dict[str, Any]:
        episode = None
        if journal := self._journal:
            generator, lasting = journal.start
            is_mixed = isinstance(self.action_space, Dict | Tuple)
            actions = journal.actions if is_mixed else np.array(journal.actions)
            record = [generator, journal.resets, actions, journal.checksum()]
            episode = [encode(record, "episode"), lasting]
        return {"lasting": self._lasting.save(), "episode": episode}

    def keyfold_restore(self) -> bool:
        """Returns whether the episode has repeated itself."""
        episode = self.keyfold_saved["episode"]
        try:
            has_repeated = episode is not None and self._replay(*episode)
        except Exception:
            # An episode that goes another way may end early, or refuse an action.
            has_repeated = False
        self._lasting.restore(self.keyfold_saved["lasting"])
        return has_repeated

    def _replay(self, record: Any, lasting: list[Any]) -> bool:
        generator, resets, actions, crc = decode(record)
        self._go_to([generator, lasting])
        ends = [step for step, _, _ in resets[1:]] + [len(actions)]
        for (start, seed, options), end in zip(resets, ends, strict=True):
            self.reset(seed=seed, options=options)
            for step in range(start, end):
                if any(self.step(mapped(itemgetter(()), actions[step]))[2:4]) and step + 1 < end:
                    return False
        return self._journal is not None and self._journal.checksum() == crc
