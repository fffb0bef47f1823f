"""A run's folder."""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from keyfold import _native
from keyfold._policy import Policy
from keyfold._signals import deferring_signals
from keyfold._source import EnvSource, Source, VectorSource
from keyfold._yaml import assignments


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    steps: int
    planned_steps: int
    #: The mean return of the last 100 training episodes, once one has ended.
    recent_return: float | None


@dataclass(frozen=True)
class End:
    """How a run ended. One that `stopped` early or `failed` can be resumed."""

    how: Literal["finished", "stopped", "diverged", "failed"]
    step: int
    #: If it diverged or failed, the error.
    cause: str | None


Callback = Callable[[Progress], bool | None]


class Watcher:
    """Hears from the native code after an iteration, and says whether to save and stop."""

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback, self.hears_all, self._is_interrupted = callback, callback is not None, False

    def progress(self, *news: Any) -> bool:
        return self._is_interrupted or bool(self.callback and self.callback(Progress(*news)))

    def note(self, text: str) -> None:
        warnings.warn(text, stacklevel=3)

    def interrupt(self) -> None:
        self._is_interrupted = True

    def is_interrupted(self) -> bool:
        return self._is_interrupted


class Run:
    """One seed's folder, as `train` or the command line made it.

    If its environments came from a function, pass that again as `env` or `vector_env`.
    """

    def __init__(
        self, path: str | PathLike[str], *, env: EnvSource = None, vector_env: VectorSource = None
    ) -> None:
        self.path, self._source = Path(path), Source(env, vector_env)
        if not (self.path / "manifest.json").is_file():
            raise FileNotFoundError(f"{path} is no run; name one seed's folder, such as seed-0")

    def resume(
        self,
        *,
        overrides: Mapping[str, Any] | None = None,
        callback: Callback | None = None,
        device: str | None = None,
        threads: int = 1,
    ) -> Self:
        """Trains from the latest checkpoint to the end. The keywords are as for `train`.

        The one override is `{"total_steps": n}`, which extends the run, finished or not.
        """
        watcher = Watcher(callback)
        if self._source.name():
            self._source.check_use(self.config["env"])
        with deferring_signals(watcher.interrupt), self._source.raising():
            if overrides:
                self._source.registry().extend(self.path, assignments(overrides))
            self._source.registry().train(self.path, None, device, threads, watcher)
        return self

    def _result(self) -> Any:
        result = json.loads((self.path / "manifest.json").read_text("utf-8-sig"))["result"]
        if result is None:
            why = (
                f"{end.how}: {end.cause}" if (end := self.end) else "has not finished; `resume` it"
            )
            raise _native.RunError(f"{self.path} {why}")
        return result

    @property
    def end(self) -> End | None:
        """How it ended, unless it is under way or was interrupted.

        If it finished or was stopped early, it has `steps`, `seconds`, `eval_return` and `digest`.
        """
        end = json.loads(_native.end_of(self.path))
        return End(**end) if end else None

    @property
    def is_finished(self) -> bool:
        """Whether it has taken all its steps."""
        return (end := self.end) is not None and end.how == "finished"

    @property
    def steps(self) -> int:
        """The environment steps taken."""
        return int(self._result()["steps"])

    @property
    def seconds(self) -> float:
        """The time taken, with evaluation."""
        return float(self._result()["seconds"])

    @property
    def eval_return(self) -> float:
        """The final policy's mean return, acting greedily."""
        return float(self._result()["eval_return"])

    @property
    def cut_episodes(self) -> int:
        """How many of the episodes behind `eval_return` were cut off at `eval.max_steps`."""
        return int(self._result().get("cut_episodes", 0))

    @property
    def digest(self) -> str:
        """The SHA-256 of the final parameters."""
        return str(self._result()["digest"])

    @property
    def config(self) -> dict[str, Any]:
        """Its config, with every default spelt out."""
        with self._source.raising():
            config = self._source.registry().config_of(self.path)
        return dict(json.loads(config.to_json()))

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of its log so far: `step`, and metrics by name."""
        log = self.path / "metrics.jsonl"
        lines = log.read_text("utf-8").splitlines(keepends=True) if log.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def policy(self, *, best: bool = False) -> Policy:
        """Its latest policy, or the one that scored `best`, for its environment's own spaces.

        With a `frame_stack` it takes the stack, laid out as for `Policy` without an `env`.
        """
        config = self.config
        with self._source.raising():
            policy = Policy(self._source.registry().policy_of(self.path, best))
        if ":" in config["env"]:
            batch = self._source.make(config["env"], json.dumps(config["env_options"]), 1, False)
            batch.close()
            policy._codec = batch.codec
            if config["frame_stack"] > 1:
                batch.codec.parts = []
        return policy

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"
