"""Writes docs/python-reference.md from the docstrings of the installed package."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs/python-reference.md"
INTRODUCTION = """# Python reference

`scripts/python_reference.py` generates this page from the package's docstrings. `help` shows the
same text, with the types. [Python](python.md) is the guide, and `keyfold.array` has
[a page of its own](python-arrays.md).
"""
#: The public names of each section, without `keyfold.`. A module stands for all of its own names.
SECTIONS = {
    "Training": "train Run End Score Progress schedule check_env Checkup",
    "Policies": "Policy Player",
    "Studies": "report sweep",
    "Models and logs from elsewhere": "config_from_sb3 sb3.RecordedNetwork make_dataset",
    "Your own array code": "Network ArrayEnv Terms Distribution",
    "Keys and buffers": "Key sample_experience ReplayBuffer Sample Sequences Handles random",
    "Clusters, Atari and StableHLO": (
        "ray atari.Preprocessing stablehlo.load stablehlo.loads stablehlo.train"
    ),
    "Errors": "ConfigError RunError KeyReuseError",
}
HEADINGS = {"Args:": "", "Attributes:": "Attributes:\n\n", "Raises:": "Raises:\n\n"}


def markdown(docstring: str) -> str:
    """Turns a docstring's examples into code blocks, and its lists of arguments into bullets."""
    blocks = []
    for block in re.split(r"\n\s*\n", docstring):
        first, _, rest = block.partition("\n")
        if first.startswith(">>>"):
            blocks.append("```py\n" + re.sub(r"(?m)^(>>>|\.\.\.) ?", "", block) + "\n```")
        elif first in HEADINGS:
            items = re.sub(r"(?m)^(\w+):", r"- `\1`:", textwrap.dedent(rest))
            blocks.append(HEADINGS[first] + items.replace("\n    ", "\n  "))
        else:
            blocks.append(block)
    return "\n\n".join(blocks)


def signature(function: Any) -> str:
    """The parameters and their defaults. Types would make most signatures too long to read."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return ""
    plain = [it.replace(annotation=it.empty) for it in parameters if it.name[0] != "_"]
    return str(inspect.Signature([it for it in plain if it.name != "self"])).replace(
        "Ellipsis", "..."
    )


def own_text(item: Any) -> str:
    """The docstring without any that Python has supplied."""
    text = inspect.cleandoc(item.__doc__ or "")
    if not text:
        raise ValueError(f"{item} has no docstring")
    return markdown(text)


def members(name: str, kind: type) -> Iterator[str]:
    of_gymnasium = [it for it in kind.__bases__ if it.__module__.startswith("gymnasium")]
    fields = getattr(kind, "__dataclass_fields__", {})
    for key in sorted(vars(kind)):
        if key[0] == "_" or key in fields or any(hasattr(it, key) for it in of_gymnasium):
            continue
        member = getattr(kind, key)
        if callable(member):
            yield f"#### `{name}.{key}{signature(member)}`\n\n{own_text(member)}"
        elif inspect.isdatadescriptor(member):
            yield f"#### `{name}.{key}`\n\n{own_text(member)}"


def entries(name: str) -> Iterator[str]:
    module, _, last = f"keyfold.{name}".rpartition(".")
    item = getattr(importlib.import_module(module), last, None)
    item = item or importlib.import_module(f"keyfold.{name}")
    if inspect.ismodule(item):
        yield f"### `keyfold.{name}`\n\n{own_text(item)}"
        for key in item.__all__:
            yield from entries(f"{name}.{key}")
        return
    is_made_by_keyfold = name in ("End", "Score", "Progress", "Checkup")
    call = "" if is_made_by_keyfold or signature(item) == "()" else signature(item)
    yield f"### `keyfold.{name}`"
    if call:
        lines = textwrap.wrap(f"keyfold.{name}{call}", 100, subsequent_indent="    ")
        yield "```py\n" + "\n".join(lines) + "\n```"
    yield own_text(item)
    if inspect.isclass(item):
        yield from members(last, item)


def page() -> str:
    parts = [INTRODUCTION.strip()]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(text for name in names.split() for text in entries(name))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
