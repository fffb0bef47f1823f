"""Policies and buffers pickle as their files, which every later version opens."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


def reduce(value: Any, load: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    with tempfile.TemporaryDirectory() as folder:
        value.save(path := Path(folder, "file"))
        return rebuild, (load, path.read_bytes(), *arguments)


def rebuild(load: Callable[..., Any], contents: bytes, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "file")).write_bytes(contents)
        return load(path, *arguments)
