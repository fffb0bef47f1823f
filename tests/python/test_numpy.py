"""Real NumPy reads our files, and we read its."""

import subprocess

import numpy as np
import pytest

TYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
SHAPES = [(), (0, 3), (7,), (2, 3, 4)]


@pytest.fixture(scope="session")
def npy_copy(programs):
    executable = programs["npy_copy"]
    return lambda *paths: subprocess.run([executable, *paths], check=True, capture_output=True)


def variants(code):
    """Every bit pattern is fair, NaNs included, in each shape, byte order and memory order."""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        size = int(np.prod(shape)) * np.dtype(code).itemsize
        values = (
            rng.integers(0, 2 if code == "?" else 256, size, np.uint8).view(code).reshape(shape)
        )
        for byte_order in "<>":
            for order in "CF":
                yield values.astype(byte_order + code, order=order)


def assert_same(got, want):
    assert (got.dtype, got.shape) == (want.dtype.newbyteorder("="), want.shape)
    assert got.tobytes() == want.astype(got.dtype).tobytes()


@pytest.mark.parametrize("code", TYPES)
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_goes_both_ways(npy_copy, tmp_path, code, version):
    for array in variants(code):
        with (tmp_path / "theirs.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        npy_copy(tmp_path / "theirs.npy", tmp_path / "ours.npy")
        assert_same(np.load(tmp_path / "ours.npy"), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_goes_both_ways(npy_copy, tmp_path, save):
    arrays = {f"{code} é{i}": array for code in TYPES for i, array in enumerate(variants(code))}
    save(tmp_path / "theirs.npz", **arrays)
    npy_copy(tmp_path / "theirs.npz", tmp_path / "ours.npz")
    with np.load(tmp_path / "ours.npz") as ours:
        assert set(ours) == set(arrays)
        for name, array in arrays.items():
            assert_same(ours[name], array)


def test_arrays_print_as_numpy_prints_them(npy_copy, tmp_path):
    rng = np.random.default_rng(0)
    arrays = [np.arange(n).reshape(-1, 2, 5) - 7 for n in (20, 2000)]
    arrays += [rng.uniform(1, 9, (3, 11)).astype(code) * 10**p for code in "fd" for p in (-6, 0, 2)]
    arrays += [rng.random(40) < 0.5, np.array([0.5, np.nan, -np.inf, 100.0])]
    for array in arrays:
        np.savez(tmp_path / "x.npz", x=array)
        printed = npy_copy(tmp_path / "x.npz", tmp_path / "y.npz").stdout.decode()
        assert printed.split("]", 1)[1].strip() == str(array)
