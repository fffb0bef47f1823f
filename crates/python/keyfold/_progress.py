"""Watching a run."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from keyfold import _native
from keyfold._generators import GLOBAL_DRAWS
from keyfold._policy import Policy


@dataclass(frozen=True)
class Progress:
    """A run after one of its iterations."""

    steps: int
    planned_steps: int
    #: The mean return of the last 100 training episodes, once one has ended.
    recent_return: float | None
    seed: int = 0
    #: The latest value of each metric.
    metrics: dict[str, float] = field(default_factory=dict, repr=False)
    #: Whether it has just been evaluated, so that the metrics under `eval/` are new.
    is_evaluated: bool = False
    _policy: Any = field(default=None, repr=False, compare=False)
    _logged: dict[str, float] = field(default_factory=dict, repr=False, compare=False)

    @property
    def policy(self) -> Policy:
        """Its policy as it is now. With several seeds at once, ask before the callback returns."""
        return Policy._of(self._policy(None))

    def policy_of(self, agent: str | int) -> Policy:
        """As `policy`, for one agent of a run that has several policies."""
        return Policy._of(self._policy(str(agent)))

    def log(self, name: str, value: float) -> None:
        """Has the log's next line show `value` under `name`."""
        if not isinstance(name, str) or name in ("", "step") or name.startswith(OURS):
            raise ValueError(f"{name!r} is not free; a name such as 'task/level' would be")
        self._logged[name] = float(value)


OURS = ("rollout/", "train/", "time/", "eval/mean_", "eval/success_rate", "eval/env/")
Callback = Callable[[Progress], bool | None]
#: The steps, the planned steps and the recent return.
Counts = tuple[int, int, float | None]
#: The metrics, whether it has just been evaluated, and what gives its policy.
View = tuple[dict[str, float], bool, Callable[[str | None], _native.Policy]]


class Watcher:
    """Hears from the native code after an iteration, and says whether to save and stop."""

    def __init__(
        self,
        callback: Callback | None = None,
        seed: int = 0,
        lane: _native.Lane | None = None,
        is_quiet: bool = False,
        conclude: Callable[[str], None] | None = None,
    ) -> None:
        self.callback = callback
        self.seed = seed
        self.lane = lane
        self._is_quiet = is_quiet
        #: Hears the summary of a run that has a result.
        self.conclude = conclude
        self.hears_all = callback is not None
        self._is_interrupted = False

    def watch(self, counts: Counts, view: View | None) -> tuple[bool, dict[str, float]]:
        """Whether to stop, and what to log."""
        if self.lane and (line := self.lane.show(*counts)):
            print(line, file=sys.stderr)
        if self.callback is None or view is None:
            return False, {}
        progress = Progress(*counts, self.seed, *view)
        with GLOBAL_DRAWS.ignored():
            return bool(self.callback(progress)), progress._logged

    def note(self, text: str) -> None:
        if not self._is_quiet:
            warnings.warn(text, stacklevel=3)

    def interrupt(self) -> None:
        self._is_interrupted = True

    def is_interrupted(self) -> bool:
        return self._is_interrupted
