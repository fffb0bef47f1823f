"""Exported training, and the Rust tests that need jaxlib and ONNX Runtime."""

import os
import subprocess
import sys

import pytest
from conftest import ROOT
from exported import trained_in_jax


def test_exported_graphs_give_our_results(capfd):
    argv = ["cargo", "test", "--workspace", "--test=reference", "--", "--ignored", "exports::"]
    listed = subprocess.check_output([*argv, "--list"], cwd=ROOT, text=True)
    assert ": test" in listed, "the filter matches no test, so cargo would pass on nothing"
    with capfd.disabled():
        subprocess.run(
            argv, cwd=ROOT, env=os.environ | {"KEYFOLD_PYTHON": sys.executable}, check=True
        )


@pytest.mark.parametrize(
    ("preset", "env", "episodes", "score"),
    [("ppo_cartpole", "CartPole-v1", 20, 475), ("td3_pendulum", "Pendulum-v1", 20, -300)],
)
def test_jaxlib_loops_an_exported_iteration_until_it_has_learnt(
    keyfold, preset, env, episodes, score
):
    options = ["--training", "--format=stablehlo", f"--set=env=array:{env}"]
    written = keyfold("export", preset, *options, "--out=it.mlir")
    assert written.split() == [b"it.mlir", b"it.state.npz"]
    assert trained_in_jax("it.mlir")[-episodes:].mean() >= score
