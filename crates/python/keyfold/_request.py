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
    #: Whether it is for a run of format 1, which goes on as it began.
    is_version_1: bool = False
    is_filmed: bool = False

    @classmethod
    def parse(cls, text: str, is_filmed: bool) -> Self:
        return cls(**decode(json.loads(text)), is_filmed=is_filmed)
