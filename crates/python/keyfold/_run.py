"""A run's folder."""

import contextlib
import json
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from keyfold import _native
from keyfold._policy import Policy
from keyfold._source import EnvSource, Source, VectorSource


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    steps: int
    planned_steps: int
    #: The mean return of the last 100 training episodes, once one has ended.
    recent_return: float | None


Callback = Callable[[Progress], bool | None]


class Watcher:
    """Hears from the native code after an iteration, and says whether to save and stop."""

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback, self.hears_all, self.is_interrupted = callback, callback is not None, False

    def progress(self, *news: Any) -> bool:
        return self.is_interrupted or bool(self.callback and self.callback(Progress(*news)))

    def note(self, text: str) -> None:
        warnings.warn(text, stacklevel=3)

    @contextlib.contextmanager
    def deferring_ctrl_c(self) -> Iterator[None]:
        """Has the first Ctrl-C wait for the end of an iteration, where the run can be saved."""
        usual = signal.default_int_handler
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not usual:
            yield
            return

        def defer(*_: object) -> None:
            self.is_interrupted = True
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)
        if self.is_interrupted:
            raise KeyboardInterrupt("the run is saved, and `resume` goes on from here")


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
        self, *, callback: Callback | None = None, device: str | None = None, threads: int = 1
    ) -> Self:
        """Trains from the latest checkpoint to the end. The keywords are as for `train`."""
        watcher = Watcher(callback)
        if self._source.name():
            self._source.check_use(self.config["env"])
        with watcher.deferring_ctrl_c(), self._source.raising():
            self._source.registry().train(self.path, None, device, threads, watcher)
        return self

    def _outcome(self) -> Any:
        return json.loads((self.path / "manifest.json").read_text("utf-8-sig"))["result"]

    def _result(self, key: str) -> Any:
        if not self.is_finished:
            raise _native.RunError(f"{self.path} has not finished; `resume` it")
        return self._outcome()[key]

    @property
    def is_finished(self) -> bool:
        """Whether it has taken all its steps. Only then has it the four results below."""
        return self._outcome() is not None

    @property
    def steps(self) -> int:
        """The environment steps taken."""
        return int(self._result("steps"))

    @property
    def seconds(self) -> float:
        """The time taken, with evaluation."""
        return float(self._result("seconds"))

    @property
    def eval_return(self) -> float:
        """The final policy's mean return, acting greedily."""
        return float(self._result("eval_return"))

    @property
    def digest(self) -> str:
        """The SHA-256 of the final parameters."""
        return str(self._result("digest"))

    @property
    def config(self) -> dict[str, Any]:
        """Its config, with every default spelt out."""
        with self._source.raising():
            config = self._source.registry().load(self.path / "config.yaml", [])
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
        policy = Policy(self.path / f"{'best_' if best else ''}policy.safetensors")
        if ":" in config["env"]:
            batch = self._source.make(config["env"], json.dumps(config["env_options"]), 1, False)
            batch.close()
            policy._codec = batch.codec
            if config["frame_stack"] > 1:
                batch.codec.parts = []
        return policy

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"
