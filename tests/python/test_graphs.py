"""The Rust tests that need jaxlib and ONNX Runtime."""

import os
import subprocess
import sys

from conftest import ROOT


def test_exported_graphs_give_our_results(capfd):
    argv = ["cargo", "test", "--workspace", "--test=reference", "--", "--ignored", "exports::"]
    with capfd.disabled():
        subprocess.run(
            argv, cwd=ROOT, env=os.environ | {"KEYFOLD_PYTHON": sys.executable}, check=True
        )
