"""Runs exports in other programs. As a script, it does so for `tests/reference/exports.rs`."""

import ctypes
import functools
import json
import multiprocessing
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime

HELPER = Path(__file__).parents[2] / "crates/python/keyfold/stablehlo.py"
STRICTLY = "-std=c99 -pedantic -Wall -Wextra -Wshadow -Wdouble-promotion -Werror".split()


def compile_c(source, compiler="gcc", options=("-O2", "-march=native"), function="policy_act"):
    """A function of arrays, the last of which it fills."""
    with tempfile.TemporaryDirectory() as folder:
        # A library that is loaded is known by its path.
        library = Path(folder, "policy.so")
        argv = [
            compiler,
            *STRICTLY,
            *options,
            "-shared",
            "-fPIC",
            "-I.",
            "-xc",
            "-",
            "-o",
            library,
            "-lm",
        ]
        built = subprocess.run(argv, input=source, capture_output=True, text=True)
        assert built.returncode == 0 and not built.stderr, built.stderr
        call = getattr(ctypes.CDLL(library), function)
    return lambda *arrays: call(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))


class Onnx:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        self.session = onnxruntime.InferenceSession(path)
        self.inputs, self.outputs = self.session.get_inputs(), self.session.get_outputs()

    def __call__(self, *arrays):
        return self.session.run(
            None, dict(zip((it.name for it in self.inputs), arrays, strict=True))
        )


@functools.cache
def jax_process():
    """JAX's threads would endanger the tests that fork."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@functools.lru_cache(1)
def _compiled(text):
    """By its path, since the script runs without the package."""
    return runpy.run_path(HELPER)["loads"](text)


def _run(text, arrays):
    return list(map(np.asarray, _compiled(text)(*arrays)))


def in_jax(path):
    text = Path(path).read_text()
    return lambda *arrays: jax_process().submit(_run, text, arrays).result()


def _returns(path):
    news = (news for _, news in runpy.run_path(HELPER)["train"](path))
    return np.concatenate([np.asarray(it["returns"])[np.asarray(it["lengths"]) > 0] for it in news])


def trained_in_jax(path):
    """The return of each episode of an exported training."""
    return jax_process().submit(_returns, Path(path).resolve()).result()


def row_by_row(call, inputs, like):
    """C's outputs for a batch. They are `like` ONNX's, but that its integers have 32 bits."""
    outputs = [np.zeros(it.shape, np.int32 if it.dtype.kind == "i" else it.dtype) for it in like]
    for at in range(len(inputs[0])):
        call(*(np.ascontiguousarray(it[at : at + 1]) for it in [*inputs, *outputs]))
    return outputs


def in_c(model, inputs, outputs):
    compile_c(model.decode(), options=["-O0"])(*inputs, *outputs)
    return outputs


def in_onnxruntime(model, inputs, _):
    """As the last of two rows, with complex numbers as pairs."""
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    real = (np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in inputs)
    rows = (np.stack([np.ones_like(x), x]) for x in real)
    given = {port.name: x for port, x in zip(session.get_inputs(), rows, strict=True)}
    results = session.run(None, given)
    assert all(len(result) == 1 + bool(inputs) for result in results)
    return [result[-1] for result in results]


def array_of(name, shape, data):
    long = {"u": "uint", "i": "int", "f": "float"}.get(name[0], name[0]) + name[1:]
    dtype = ml_dtypes.bfloat16 if name == "bf16" else long
    return np.frombuffer(bytearray(data), dtype).reshape(shape)


def serve():
    runners = {
        "StableHlo": lambda model, inputs, _: _run(model.decode(), inputs),
        "Onnx": in_onnxruntime,
        "C": in_c,
    }
    onnxruntime.set_default_logger_severity(4)
    for line in sys.stdin:
        target, model, *described = json.loads(line)
        inputs, outputs = ([array_of(*each) for each in arrays] for arrays in described)
        try:
            results = runners[target](bytes(model), inputs, outputs)
            answer = [list(np.asarray(result).tobytes()) for result in results]
        except Exception as error:
            answer = str(error)[:2000]
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
