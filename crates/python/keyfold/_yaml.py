"""Python's values as the text that configs are read from."""

import json
from collections.abc import Mapping
from typing import Any

from keyfold import _native


def to_yaml(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        if hasattr(other, "tolist"):
            return other.tolist()
        raise _native.ConfigError(f"a config holds numbers, text, lists and dicts, not {other!r}")

    try:
        return json.dumps(value, default=plain, allow_nan=False, ensure_ascii=False, indent=1)
    except ValueError as error:
        raise _native.ConfigError(str(error)) from None


def assignments(overrides: Mapping[str, Any]) -> list[str]:
    return [f"{key}={to_yaml(value)}" for key, value in overrides.items()]
