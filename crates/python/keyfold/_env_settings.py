"""The settings that the native code asks for environments with."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from keyfold._values import decode


@dataclass(frozen=True)
class EnvSettings:
    env: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    #: Each wrapper is a name, or a name with its options.
    wrappers: list[Any] = field(default_factory=list)
    is_evaluation: bool = False
    channels: Literal["first", "last"] | None = None
    #: Whether an image's channel axis must be evident or given, as convolutions need.
    needs_clear_channels: bool = False
    #: Whether the critics of several agents see the state, or all observations.
    has_central_critic: bool = False
    #: Whether episodes are recorded, to be replayed on resuming.
    replays: bool = False
    #: The config's `env_workers` and `total_steps`.
    workers: int | Literal["auto"] = 0
    total_steps: int = 0
    #: Where the environment's modules may be.
    folder: str | None = None
    #: The folder of the dataset whose spaces stand in for an environment, if there is no other.
    dataset: str | None = None
    #: Whether the simulator can be open only once at a time.
    takes_turns: bool = False
    #: Old behaviours that a stored run keeps. Rust's `Legacy` describes them.
    scores_innermost_env: bool = False
    skips_checks_after_reset: bool = False
    skips_wrapper_checks: bool = False
    is_rendered: bool = False

    @classmethod
    def parse(cls, text: str, is_rendered: bool) -> Self:
        return cls(**decode(json.loads(text)), is_rendered=is_rendered)
