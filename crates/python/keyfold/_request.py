"""What the native code says of the environments that it wants."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from keyfold._values import decode


@dataclass(frozen=True)
class Request:
    env: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    #: Each is a name, or a name with its options.
    wrappers: list[Any] = field(default_factory=list)
    is_evaluation: bool = False
    channels: Literal["first", "last"] | None = None
    has_convolutions: bool = False
    #: Whether episodes are recorded, to be replayed on resuming.
    replays: bool = False
    #: Where its modules may be.
    folder: str | None = None
    #: Whether the simulator can be open only once at a time.
    takes_turns: bool = False
    #: The format of the run's config. A run goes on with the meaning that it began with.
    version: int = 3
    is_filmed: bool = False

    @classmethod
    def parse(cls, text: str, is_filmed: bool) -> Self:
        return cls(**decode(json.loads(text)), is_filmed=is_filmed)
