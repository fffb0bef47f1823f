"""Builds the package for `pytest tests/python`, and for `pytest tests/sb3`, which needs PyTorch."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAMS = pytest.StashKey[dict]()


def pytest_configure(config):
    """Builds everything, and lays the package out as a wheel would."""
    argv = ["cargo", "build", "--workspace", "--lib", "--bins", "--examples"]
    built = subprocess.check_output([*argv, "--message-format=json-render-diagnostics"], cwd=ROOT)
    made = [message for message in map(json.loads, built.splitlines()) if "filenames" in message]
    config.stash[PROGRAMS] = {m["target"]["name"]: m["executable"] for m in made if m["executable"]}
    [library] = [m["filenames"][0] for m in made if m["target"]["name"] == "keyfold_native"]

    site = tempfile.mkdtemp()
    config.add_cleanup(lambda: shutil.rmtree(site))
    shutil.copytree(ROOT / "crates/python/keyfold", Path(site, "keyfold"))
    shutil.copy(library, Path(site, "keyfold/_native.abi3.so"))
    sys.path.insert(0, site)
    os.environ["PYTHONPATH"] = os.pathsep.join([site, str(ROOT / "tests/python")])
    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def programs(pytestconfig):
    """The paths of the binary and the examples, by name."""
    return pytestconfig.stash[PROGRAMS]


@pytest.fixture
def keyfold(programs):
    """Runs a command in the test's folder, and returns what it prints."""

    def run(*arguments, program="keyfold"):
        return subprocess.check_output([programs[program], *map(str, arguments)])

    return run


@pytest.fixture
def run_page():
    """Runs the `python` blocks of a page as one script, and returns its variables."""

    def run(page):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert blocks
        variables = {"__name__": "__main__"}
        exec(compile("\n".join(blocks), page, "exec"), variables)
        return variables

    return run
