"""A run's folder."""

# `help` then shows the short names of the types.
from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from keyfold import _native
from keyfold._array_code import ArrayCode
from keyfold._network import NetworkSource
from keyfold._policy import Policy
from keyfold._progress import Callback, Watcher, check_callback
from keyfold._signals import deferring_signals
from keyfold._source import EnvSource, Loss, Source, VectorSource
from keyfold._spread import spread
from keyfold._values import assignments, decode

Place = str | PathLike[str]


@dataclass(frozen=True)
class End:
    """How a run ended. A run that `stopped` early or `failed` can be resumed.

    Attributes:
        how: `"finished"`, `"stopped"`, `"diverged"` or `"failed"`.
        step: The step at which the run ended.
        cause: The error, if the run diverged or failed.
    """

    how: Literal["finished", "stopped", "diverged", "failed"]
    step: int
    cause: str | None


@dataclass(frozen=True)
class Score:
    """What `Run.evaluate` found.

    Attributes:
        episodes: The number of episodes that were played.
        eval_return: Their mean return.
        std: The standard deviation of their returns.
        interval: The 95% confidence interval of the mean.
        mean_length: The mean number of steps in an episode.
        cut_episodes: The number of episodes that were cut off at `eval.max_steps`.
        success_rate: The share of successful episodes, if the environment reports success.
        metrics: The mean of each number in the environment's `info`.
    """

    episodes: int
    eval_return: float
    std: float
    interval: tuple[float, float]
    mean_length: float
    cut_episodes: int
    success_rate: float | None
    metrics: dict[str, float]


def _check_episodes(episodes: int) -> None:
    if not 1 <= episodes <= 1_000_000:
        raise ValueError(f"`episodes` is {episodes}, but must be from 1 to 1,000,000")


class Run:
    """One seed's run, in the folder that `train` or the command line created.

    If the run's environments came from functions, pass the same functions here in order to resume,
    evaluate or render the run. If `train` was given a `network` or a `loss`, you need to pass it
    again only in order to resume.
    """

    def __init__(
        self,
        path: Place,
        *,
        env: EnvSource = None,
        vector_env: VectorSource = None,
        eval_env: EnvSource = None,
        network: NetworkSource = None,
        loss: Loss = None,
    ) -> None:
        self.path = Path(path)
        self._source = Source(env, vector_env, eval_env, network, loss)
        if not (self.path / "manifest.json").is_file():
            raise FileNotFoundError(f"{path} is no run; name one seed's folder, such as seed-0")

    @classmethod
    def _of(cls, path: Place, source: Source) -> Self:
        run = cls(path)
        run._source = dataclasses.replace(source)
        return run

    def resume(
        self,
        *,
        overrides: Mapping[str, Any] | None = None,
        callback: Callback | None = None,
        device: str | None = None,
        threads: int = 1,
        progress: bool = True,
        check_env: bool = True,
    ) -> Self:
        """Trains from the latest checkpoint to the end. The keywords are as for `train`.

        The only allowed override is `{"total_steps": n}`, which extends the run, whether or not it
        has finished. With `check_env`, resuming is refused if your function makes a different
        environment from the one that the run started with.
        """
        check_callback(callback)
        source = self._source_to_resume(check_env)
        if overrides:
            with source.raising():
                source.registry().extend(self.path, assignments(overrides))
        spread([(self.path, None)], source, callback, device, threads, progress, in_workers=False)
        return self

    def _source_to_resume(self, check_env: bool = True) -> Source:
        self._source.check_use(self.config)
        expected = self._manifest().get("environment", {})
        if check_env and self._source.eval_env is not None and "eval_env" not in expected:
            raise _native.ConfigError(
                "the run began with no `eval_env`. If that is meant, pass `check_env=False`"
            )
        has_failed = (end := self.end) is not None and end.how == "failed"
        return dataclasses.replace(
            self._source,
            expected=expected if check_env else {},
            is_lenient=has_failed,
            checks_env=check_env,
            # The user's code may have changed since it was last traced.
            array_code=ArrayCode(),
        )

    def evaluate(
        self,
        episodes: int = 100,
        *,
        best: bool = False,
        sampled: bool | None = None,
        seed: int = 0,
        overrides: Mapping[str, Any] | None = None,
        device: str | None = None,
    ) -> Score:
        """Plays new episodes in the run's evaluation environments, as `keyfold eval` does.

        >>> run.evaluate(50, overrides={"env_options.g": 12}).eval_return

        Args:
            best: Whether to use the policy that scored best, instead of the latest policy.
            sampled: Whether to sample the actions instead of acting greedily. The default is
                `eval.sampled`.
            seed: The seed of the episodes. The run's own seed does not affect them.
            overrides: Settings to change. Only `env`, `env_options`, `wrappers`, `eval.max_steps`
                and `eval.num_envs` may be changed.
        """
        _check_episodes(episodes)
        source, changes = self._to_play(overrides)
        play = (best, sampled, seed, changes, device)
        watcher = self._watcher()
        with deferring_signals(watcher.interrupt), source.raising():
            text = source.registry().score(self.path, episodes, play, watcher)
        score = json.loads(text)
        del score["run"]
        return Score(**score | {"interval": tuple(score["interval"])})

    def render(
        self,
        path: Place | None = None,
        *,
        steps: int = 1000,
        best: bool = False,
        sampled: bool | None = None,
        seed: int = 0,
        overrides: Mapping[str, Any] | None = None,
        device: str | None = None,
    ) -> Path:
        """Records up to `steps` steps of an episode as a `.gif` or an `.mp4`, and returns the path.

        The default `path` is `episode.gif` in the run's folder. The other keywords are as for
        `evaluate`.
        """
        out = self.path / "episode.gif" if path is None else Path(path)
        source, changes = self._to_play(overrides)
        play = best, sampled, seed, changes, device
        with source.raising():
            source.registry().render(self.path, out, steps, play, self._watcher())
        return out

    def record(
        self,
        path: Place,
        episodes: int = 100,
        *,
        random: float = 0.0,
        best: bool = False,
        sampled: bool | None = None,
        seed: int = 0,
        overrides: Mapping[str, Any] | None = None,
        device: str | None = None,
    ) -> Path:
        """Writes new episodes as a Minari dataset in the new folder `path`, and returns that path.

        `random` is the fraction of the episodes that are played with random actions. The other
        keywords are as for `evaluate`.
        """
        _check_episodes(episodes)
        if not 0 <= random <= 1:
            raise ValueError(f"`random` is {random}, but must be from 0 to 1")
        source, changes = self._to_play(overrides)
        play = (best, sampled, seed, changes, device)
        watcher = self._watcher()
        with deferring_signals(watcher.interrupt), source.raising():
            source.registry().record(self.path, path, (episodes, random), play, watcher)
        return Path(path)

    def _to_play(self, overrides: Mapping[str, Any] | None) -> tuple[Source, list[str]]:
        """The code and the overrides that a policy plays with."""
        if any(key.strip().lower() == "env" for key in overrides or {}):
            return Source(), assignments(overrides)
        config = self.config
        if config["env"] == "dataset" and (name := self._source.name()):
            # An offline run has no environment of its own for this one to differ from.
            return self._source, assignments({"env": name, **(overrides or {})})
        self._source.check_use(config)
        return self._source, assignments(overrides)

    def _watcher(self) -> Watcher:
        """A watcher that warns if the run has no result."""
        is_scored = (end := self.end) is not None and end.how == "stopped"
        return Watcher(is_quiet=is_scored)

    def _manifest(self) -> Any:
        return json.loads((self.path / "manifest.json").read_text("utf-8-sig"))

    def _result(self) -> Any:
        result = self._manifest()["result"]
        if result is None:
            why = (
                f"{end.how}: {end.cause}" if (end := self.end) else "has not finished; `resume` it"
            )
            raise _native.RunError(f"{self.path} {why}")
        return result

    @property
    def end(self) -> End | None:
        """How the run ended, or `None` if it is still training or was interrupted.

        A run that finished or was stopped early has `steps`, `seconds`, `eval_return` and `digest`.
        """
        end = json.loads(_native.end_of(self.path))
        return End(**end) if end else None

    @property
    def is_finished(self) -> bool:
        """Whether the run has taken all its steps."""
        return (end := self.end) is not None and end.how == "finished"

    @property
    def steps(self) -> int:
        """The number of environment steps that the run took, once it has finished or stopped."""
        return int(self._result()["steps"])

    @property
    def seconds(self) -> float:
        """The time that the run took, including its evaluations."""
        return float(self._result()["seconds"])

    @property
    def eval_return(self) -> float:
        """The final policy's mean return, acting greedily unless `eval.sampled` is set."""
        if (score := self._result()["eval_return"]) is None:
            raise _native.RunError(f"{self.path} has `eval.episodes: 0`; use `evaluate()`")
        return float(score)

    @property
    def sampled_return(self) -> float | None:
        """The mean return with sampled actions, if it clearly differs from the greedy return."""
        score = self._result().get("sampled_return")
        return None if score is None else float(score)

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
        """The run's config, with every default filled in."""
        return dict(decode(json.loads(self._source.registry().config_of(self.path).to_json())))

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of the run's log so far. Each line holds `step`, and the metrics by name."""
        log = self.path / "metrics.jsonl"
        lines = log.read_text("utf-8").splitlines(keepends=True) if log.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def policy(self, *, best: bool = False, agent: str | int | None = None) -> Policy:
        """The run's latest policy. With `best`, it is the policy that scored best.

        If the run has several policies, `agent` is the name of an agent or of a policy.
        """
        name = None if agent is None else str(agent)
        with self._source.raising():
            return Policy._of(self._source.registry().policy_of(self.path, best, name))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"
