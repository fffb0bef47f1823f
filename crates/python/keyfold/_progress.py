"""Watching a run."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from keyfold import _native
from keyfold._calls import Call, Reply, Request, result_of
from keyfold._generators import GLOBAL_DRAWS
from keyfold._policy import Policy


def _no_envs(request: Request) -> list[Reply]:
    raise RuntimeError("the run has gone on; use `progress.call_envs` only inside the callback")


@dataclass(frozen=True)
class Progress:
    """The state of a run after one of its iterations. A callback gets it.

    Attributes:
        steps: The environment steps so far.
        planned_steps: The number of steps at which the run will end.
        recent_return: The mean return of the last 100 training episodes. It is `None` until an
            episode has ended.
        seed: The run's seed.
        metrics: The latest value of each metric.
        is_evaluated: Whether the run has just been evaluated, so that the `eval/` metrics are new.
    """

    steps: int
    planned_steps: int
    recent_return: float | None
    seed: int = 0
    metrics: dict[str, float] = field(default_factory=dict, repr=False)
    is_evaluated: bool = False
    _policy: Any = field(default=None, repr=False, compare=False)
    _logged: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    _call_envs: Callable[[Request], list[Reply]] = field(
        default=_no_envs, repr=False, compare=False
    )

    @property
    def policy(self) -> Policy:
        """The run's current policy. With several seeds, read it before the callback returns."""
        return Policy._of(self._policy(None))

    def policy_of(self, agent: str | int) -> Policy:
        """The current policy of one agent, in a run that has several policies."""
        return Policy._of(self._policy(str(agent)))

    def call_envs(self, name: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Calls a method of each training environment, and returns their results in order.

        >>> progress.call_envs("set_level", 3)

        The method may belong to the environment or to one of its wrappers. If `name` is an
        attribute that is not a method, its values are returned. The environments may be in other
        processes, so the arguments and the results are always copies. The environments that
        evaluations use are not called.
        """
        request = cloudpickle.dumps(Call(name, arguments, keywords))
        return [result_of(reply) for reply in self._call_envs(request)]

    def log(self, name: str, value: float) -> None:
        """Adds a metric of your own to the next line of the run's log."""
        if not isinstance(name, str) or name in ("", "step") or name.startswith(OURS):
            raise ValueError(f"{name!r} is not free; a name such as 'task/level' would be")
        self._logged[name] = float(value)


OURS = ("rollout/", "train/", "time/", "eval/mean_", "eval/success_rate", "eval/env/")
Callback = Callable[[Progress], bool | None]
#: The steps, the planned steps and the recent return.
Counts = tuple[int, int, float | None]
#: The metrics, whether it has just been evaluated, and what gives its policy.
View = tuple[dict[str, float], bool, Callable[[str | None], _native.Policy]]


def check_callback(callback: object) -> None:
    if isinstance(callback, list | tuple):
        raise TypeError(
            "`callback` is a list, but must be one function; to call several, pass "
            "`lambda progress: any([each(progress) for each in callbacks])`"
        )
    if callback is not None and not callable(callback):
        raise TypeError(
            f"`callback` is a {type(callback).__name__}, but must be a function that takes a "
            "`keyfold.Progress`; docs/from-sb3.md shows how to convert an SB3 callback"
        )


class Watcher:
    """Hears from the native code after an iteration, and says whether to save and stop."""

    def __init__(
        self,
        callback: Callback | None = None,
        seed: int = 0,
        lane: _native.Lane | None = None,
        is_quiet: bool = False,
        show: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.callback = callback
        self.seed = seed
        self.lane = lane
        self._is_quiet = is_quiet
        self._show = show
        #: What the run's summary must add if the callback stopped the run early.
        self._remark = ""
        self.hears_all = callback is not None
        self.call_envs: Callable[[Request], list[Reply]] = _no_envs
        self._is_interrupted = False

    def watch(self, counts: Counts, view: View | None) -> tuple[bool, dict[str, float]]:
        """Whether to stop, and what to log."""
        if self.lane and (line := self.lane.show(*counts)):
            print(line, file=sys.stderr)
        if self.callback is None or view is None:
            return False, {}
        is_in_callback = True

        def call_envs(request: Request) -> list[Reply]:
            # Once the callback has returned, another thread may be stepping the environments.
            return (self.call_envs if is_in_callback else _no_envs)(request)

        progress = Progress(*counts, self.seed, *view, _call_envs=call_envs)
        try:
            with GLOBAL_DRAWS.ignored():
                stops = bool(self.callback(progress))
        finally:
            is_in_callback = False
        if stops and progress.steps < progress.planned_steps:
            self._remark = f"; the callback stopped it before step {progress.planned_steps:,}"
        return stops, progress._logged

    def conclude(self, summary: str) -> None:
        """Shows the summary of a run that has a result."""
        self._show(summary + self._remark)

    def note(self, text: str) -> None:
        if not self._is_quiet:
            warnings.warn(text, stacklevel=3)

    def interrupt(self) -> None:
        self._is_interrupted = True

    def is_interrupted(self) -> bool:
        return self._is_interrupted
