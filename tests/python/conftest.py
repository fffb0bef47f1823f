"""These tests hold our files against the real programs that read them: `pytest tests/python`."""

import json
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def programs():
    """The paths of the binary and the examples, by name."""
    argv = ["cargo", "build", "--workspace", "--bins", "--examples", "--message-format=json"]
    built = subprocess.run(argv, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE)
    messages = map(json.loads, built.stdout.splitlines())
    return {m["target"]["name"]: m["executable"] for m in messages if m.get("executable")}


@pytest.fixture
def keyfold(programs, tmp_path):
    """Runs a command in the test's folder, and returns what it prints."""

    def run(*arguments, program="keyfold"):
        argv = [programs[program], *map(str, arguments)]
        return subprocess.run(argv, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

    return run
