"""Fills a module with its native functions. The `.pyi` file beside the module has their types."""

import sys

from keyfold import _native


def define(name: str, /, **aliases: str) -> None:
    """Each keyword is a second name for the function that its value names."""
    _native.define(name)
    module = sys.modules[name]
    for alias, original in aliases.items():
        setattr(module, alias, getattr(module, original))
    module.__dict__["__all__"] = sorted([*module.__all__, *aliases])
