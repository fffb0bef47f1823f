"""The wrapper that keyfold puts around every Python environment that it can reach."""

import contextlib
import copy
import pickle
from collections import deque
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Tuple
from gymnasium.wrappers import TimeLimit
from numpy import ndarray

from keyfold._attributes import Attributes, Copies
from keyfold._calls import Call, Reply, Request, reply_with
from keyfold._env_settings import EnvSettings
from keyfold._generators import GLOBAL_DRAWS, global_checksum, set_state, state_of
from keyfold._goals import GoalRule, Judged
from keyfold._identity import Description, describe
from keyfold._journal import EpisodeStart, Journal
from keyfold._layers import (
    LastingState,
    StepListener,
    check_layers,
    enable_rendering,
    is_one_of,
    is_transparent,
    layers_of,
    reset_of,
    stacked_frames,
)
from keyfold._masks import MASK, other_mask_source
from keyfold._native import ConfigError
from keyfold._pettingzoo import users_layers
from keyfold._points import mapped
from keyfold._scores import (
    CONTINUES,
    EARNED,
    has_running_scale,
    reward_layers_of,
    scored_layers,
    unscored_notes,
)
from keyfold._validation import DeclaredSpaces, outcome_of, reset_results
from keyfold._values import decode, encode

NUMBERS = (float, int, np.float64, np.float32, np.int64, np.int32)
FLAGS = (bool, np.bool_)
GLOBAL_GENERATOR = "the global generator of `np.random` or `random`"
#: Whether an episode has repeated itself, and the names of what could not be restored.
Restored = tuple[bool, list[str]]


def _copy_of(action: Any) -> Any:
    return action if type(action) is np.int64 else mapped(np.array, action)


class ManagedEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds the task's own reward and any mask to `info`, and can replay a saved episode.

    It communicates only through `info` and plain methods, so it works in a vector's workers too.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], settings: EnvSettings) -> None:
        super().__init__(env)
        self._layers = layers = layers_of(env)
        self._base = layers[0]
        self._settings = settings
        limits = (layer._max_episode_steps for layer in layers if isinstance(layer, TimeLimit))
        self.keyfold_limit = max(
            limits, default=getattr(self._base.spec, "max_episode_steps", None)
        )
        self.keyfold_frames = stacked_frames(layers)
        self._rule = GoalRule(layers)
        self.keyfold_has_rule = self._rule.exists
        self.reward_layers = reward_layers_of(layers[1:])
        # A vector's worker can send the wrappers' names, but not the wrappers themselves.
        self.keyfold_reward_layers = [layer._replace(pay=None) for layer in self.reward_layers]
        self._masks = check_layers(layers, settings)
        for layer in layers:
            # This option starts a new game after each life, so no complete game would be scored.
            if settings.is_evaluation and is_one_of(layer, ["AtariPreprocessing"]):
                layer.terminal_on_life_loss = False
        if settings.is_rendered:
            enable_rendering(self._base)
        self._add_listeners()
        self._lasting = LastingState(users_layers(layers))
        self._attributes = Attributes(users_layers(layers))
        self._first = self._start()
        #: The spaces, until the first reset has been checked against them.
        self._declared: DeclaredSpaces | None = DeclaredSpaces(env)
        self._notes = unscored_notes(layers)
        self._journal: Journal | None = None
        self._has_terminated = False
        #: The count of global draws before the first reset, and whether that reset added to it.
        self._global_draws = 0
        self._resets_draw_globally = False
        #: The input of `keyfold_restore`, as an attribute since a vector can set one for each env.
        self.keyfold_saved: Any = None
        #: Whether the environment raised an exception when its episode was replayed.
        self.has_refused_replay = False

    def _add_listeners(self) -> None:
        """Listens to the layers whose episodes and rewards are scored, if wrappers hide them."""
        layers = self._layers
        scored = scored_layers(layers, self._settings)
        self.keyfold_marks_task = scored.is_marked
        listeners = {
            at: None if is_transparent(layers[at + 1 :]) else StepListener(layers[at])
            for at in {scored.episodes, scored.rewards}
        }
        self.listener = listeners[scored.episodes]
        self._reward_listener = listeners[scored.rewards]
        #: What the game has paid during a reset that only began its next life.
        self._carried = 0.0
        # An evaluation's statistics start empty, so its scaled rewards would spoil a dataset.
        self._pays_the_score = self._settings.is_evaluation and has_running_scale(layers)

    def close(self) -> None:
        for listener in filter(None, {self.listener, self._reward_listener}):
            listener.remove()
        self.listener = self._reward_listener = None
        self.env.close()

    def keyfold_describe(self) -> Description:
        return describe(users_layers(self._layers))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        if self._base._np_random is None and seed is not None:
            # A wrapper may draw from `np_random` before it passes the seed on.
            self._base._np_random = np.random.default_rng([seed, 1])
        if self._declared:
            self._global_draws = GLOBAL_DRAWS.count()
        listener = self.listener
        start = self._start() if self._settings.replays else None
        resets = listener.resets if listener else 0
        is_running = listener is not None and not any(listener.ends)
        observation, info = reset_results(reset_of(self.env.reset, seed, options))
        if self._declared:
            self._check_first_reset(self._declared, observation, info)
        self._attributes.after_reset()

        is_partial = listener is not None and 0 < resets == listener.resets
        if is_partial and is_running and self._has_terminated:
            info = {**info, CONTINUES: True}
        if listener and listener is not self._reward_listener:
            self._carry_over(listener, CONTINUES in info)
        if start and not (is_partial or info.get(CONTINUES)):
            self._journal = Journal(start)
            if self._resets_draw_globally:
                self._journal.global_checksum = global_checksum()
        if self._journal:
            self._journal.add_reset(seed, options, observation)
        self._has_terminated = False
        return observation, self._with_mask(observation, info)

    def _check_first_reset(self, declared: DeclaredSpaces, observation: Any, info: Any) -> None:
        self._declared = None
        self._resets_draw_globally = GLOBAL_DRAWS.count() > self._global_draws
        if not self._settings.skips_checks_after_reset:
            self._notes += declared.check(self.env, observation)
            self._masks = self._masks or other_mask_source(self._layers, observation, info)

    def _carry_over(self, listener: StepListener, continues: bool) -> None:
        """Keeps the rewards of the steps inside a reset, unless the reward listener has them."""
        earned = listener.take()
        is_counted = self._reward_listener is not None and self._reward_listener.has_earned()
        self._carried = (
            float(np.sum(earned)) if continues and np.any(earned) and not is_counted else 0.0
        )

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        # The environment may change the action in place.
        taken = action.copy() if type(action) is ndarray else _copy_of(action)
        results = self.env.step(action)
        if len(results) != 5:
            raise ValueError(
                f"`step` gave {len(results)} values, but must give the observation, the reward, "
                "`terminated`, `truncated` and `info`"
            )
        observation, reward, terminated, truncated, info = results
        if type(reward) in NUMBERS and type(terminated) in FLAGS and type(truncated) in FLAGS:
            outcome = float(reward), bool(terminated), bool(truncated)
        else:
            outcome = outcome_of(reward, terminated, truncated)
        reward, terminated, truncated = outcome
        if self._journal and not self._journal.add_step(taken, observation, outcome):
            self._journal = None
        if self.listener or self._reward_listener:
            reward, info = self._score(reward, info)
        self._has_terminated = terminated and not truncated
        if self._masks and not terminated:
            info = self._with_mask(observation, info)
        return observation, reward, terminated, truncated, info

    def _score(self, reward: float, info: Any) -> tuple[float, Any]:
        """The learner's reward, and `info` with the score's reward if that differs."""
        earned = self._reward_listener.take() if self._reward_listener else None
        if self.listener and self.listener is not self._reward_listener:
            self.listener.take()
        if earned is None and not self._carried:
            return reward, info
        score = reward if earned is None else float(np.ravel(earned)[0])
        score += self._carried
        self._carried = 0.0
        return score if self._pays_the_score else reward, {**info, EARNED: score}

    def _with_mask(self, observation: Any, info: Any) -> Any:
        if self._masks is None or MASK in info:
            return info
        return {**info, MASK: copy.deepcopy(self._masks(observation, info))}

    def keyfold_call(self, request: Request) -> Reply:
        return reply_with(lambda: self._call(pickle.loads(request)))

    def _call(self, call: Call) -> Any:
        """A call may change how the episode continues, so a replay has to repeat it."""
        if journal := self._journal:
            try:
                stored = encode(list(call), "call")
                journal.calls.append([len(journal.resets) + len(journal.actions), stored])
            except ConfigError:
                self._journal = None
        inner = getattr(self._base, "keyfold_layers_to_call", None)
        return call.on(inner or users_layers(self._layers))

    def keyfold_attributes(self) -> Copies:
        return self._attributes.copies()

    def keyfold_judge(self, achieved: Any, desired: Any, attributes: Copies) -> Judged:
        """A spare environment gets a live environment's `attributes`, such as its tolerance."""
        self._attributes.adopt(attributes)
        return self._rule.judge(achieved, desired)

    def keyfold_notes(self) -> list[str]:
        """What the user should know about the environment, as far as it has shown so far."""
        sources = [f"`{path}`, which has no seed" for path in self._attributes.unseeded()]
        sources += [GLOBAL_GENERATOR] * (GLOBAL_DRAWS.count() > self._global_draws)
        return self._notes + [
            f"the environment draws from {source}, so the run's seed may not decide its episodes; "
            "take all randomness from `self.np_random`"
            for source in sources
        ]

    def _start(self) -> EpisodeStart:
        generator = self._base._np_random
        state = None if generator is None else state_of(generator)
        return EpisodeStart(state, self._lasting.save(), self._attributes.copies())

    def _set_generator(self, state: Any) -> None:
        if state is None:
            self._base._np_random = None
            return
        if self._base._np_random is None:
            self._base._np_random = np.random.default_rng(0)
        set_state(self._base._np_random, state)

    def keyfold_rewind(self) -> bool:
        """Returns whether the environment is as new. An episode counter, for example, is not."""
        self._set_generator(self._first.generator)
        self._lasting.restore(self._first.lasting)
        # If the next reset only starts another life, it reports that and the runner is rebuilt.
        self._has_terminated = True
        return self._settings.skips_checks_after_reset or not self._attributes.have_accumulated()

    def keyfold_save(self, has_failed: bool) -> dict[str, Any]:
        saved: dict[str, Any] = {"lasting": self._lasting.save(), "episode": None}
        journal = self._journal
        # The attributes of a failed environment may be what made it fail.
        if self._settings.replays and not has_failed:
            saved["attributes"] = self._attributes.save(journal.start.attributes if journal else {})
        if journal:
            is_mixed = isinstance(self.action_space, Dict | Tuple)
            actions = journal.actions if is_mixed else np.array(journal.actions)
            checksums = np.array(journal.checksums(), np.uint32)
            record = [journal.start.generator, journal.resets, actions, checksums]
            saved["episode"] = [encode(record, "episode"), journal.start.lasting]
            saved["calls"] = journal.calls
            if GLOBAL_DRAWS.count() > self._global_draws:
                saved["global_checksums"] = [journal.global_checksum, global_checksum()]
        return saved

    def keyfold_restore(self) -> Restored:
        saved = self.keyfold_saved
        unrestored = list[str]()
        attributes = saved.get("attributes")
        try:
            with contextlib.ExitStack() as undo:
                has_repeated = bool(saved["episode"]) and self._replay(saved, unrestored, undo)
                undo.pop_all()
        except Exception:
            # An episode that diverges may refuse an action. The cause may also be an attribute
            # that meant something only in the old process, so no attribute is restored.
            has_repeated = False
            attributes = None
            self.has_refused_replay = True
        if attributes:
            self._attributes.restore(attributes["now"])
        self._lasting.restore(saved["lasting"])
        if attributes and has_repeated:
            unrestored += [f"`{path}`" for path in self._attributes.differences(attributes)]
        return has_repeated, unrestored

    def _replay(
        self, saved: dict[str, Any], unrestored: list[str], undo: contextlib.ExitStack
    ) -> bool:
        """Repeats the episode up to its first difference, and returns whether there was none."""
        record, lasting = saved["episode"]
        generator, resets, actions, checksums = decode(record)
        # A checkpoint may hold only the last checksum.
        expected = np.ravel(checksums).tolist()
        expected = [None] * (len(resets) + len(actions) - len(expected)) + expected
        remaining = enumerate(expected, 1)
        calls = deque(saved.get("calls", []))

        def is_the_same() -> bool:
            """Checks the latest reset or step, and then repeats the calls that followed it."""
            events, checksum = next(remaining)
            if self._journal is None or checksum not in (None, self._journal.checksums()[-1]):
                return False
            while calls and calls[0][0] == events:
                # A call that raised an exception at first may raise it again.
                with contextlib.suppress(Exception):
                    self._call(Call(*decode(calls.popleft()[1])))
            return True

        # The first episode has begun already, with the reset that every new environment gets.
        journal = self._journal
        has_begun = journal is not None and not journal.actions and journal.resets == resets[:1]
        if not has_begun:
            if "attributes" in saved:
                values = saved["attributes"]["now"] | saved["attributes"]["at_reset"]
                undo.callback(self._attributes.restore(values))
            self._set_generator(generator)
            self._lasting.restore(lasting)
        ends = [step for step, _, _ in resets[1:]] + [len(actions)]
        for at, ((start, seed, options), end) in enumerate(zip(resets, ends, strict=True)):
            if at > 0 or not has_begun:
                self.reset(seed=seed, options=options)
            if not is_the_same():
                return False
            if at == 0:
                after_reset = global_checksum()
            for step in range(start, end):
                has_ended = any(self.step(mapped(itemgetter(()), actions[step]))[2:4])
                if not is_the_same() or (has_ended and step + 1 < end):
                    return False
        if "global_checksums" in saved:
            then_after_reset, then = saved["global_checksums"]
            # It is harmless to use the global generators only in resets that seed them first.
            is_only_in_resets = self._journal is not None and (
                self._journal.global_checksum == then_after_reset
                and after_reset == global_checksum()
            )
            if global_checksum() != then and not (is_only_in_resets and then_after_reset):
                unrestored.append(GLOBAL_GENERATOR)
        return True
