"""The cases of `crates/array/benches/operations.rs`, for NumPy and `jax.numpy`."""

import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

#: Two operands, and a function of the array module and of them.
Case = tuple[Any, Any, Callable[[Any, Any, Any], Any]]


def nanoseconds(call: Callable[[], object]) -> float:
    """The best of five runs, each of as many calls as take about four milliseconds."""
    timeit.timeit(call, number=2)
    calls = int(np.clip(0.004 / timeit.timeit(call, number=1), 1, 5000))
    return 1e9 * min(timeit.repeat(call, number=calls, repeat=5)) / calls


def dense(m: Any, x: Any) -> Any:
    """`x` in row-major order. NumPy's views cost nothing until they are read."""
    return np.ascontiguousarray(x) if m is np else x


def add_at(m: Any, x: Any, index: Any, values: Any) -> Any:
    if m is not np:
        return x.at[index].add(values)
    result = x.copy()
    if isinstance(index, tuple):
        result[index] += values
    else:
        np.add.at(result, index, values)
    return result


def clear_rows(m: Any, x: Any, rows: Any) -> Any:
    if m is not np:
        return x.at[rows].set(0)
    result = x.copy()
    result[rows] = 0
    return result


def softmax(m: Any, x: Any, _: Any) -> Any:
    weights = m.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def logsumexp(m: Any, x: Any, _: Any) -> Any:
    peak = x.max(0)
    return m.log(m.exp(x - peak).sum(0)) + peak


def max_pool(m: Any, images: Any, _: Any) -> Any:
    even = images.shape[1] // 2 * 2
    rows = m.maximum(images[:, :even:2, :even], images[:, 1:even:2, :even])
    return m.maximum(rows[:, :, ::2], rows[:, :, 1::2])


def top_five(m: Any, x: Any, _: Any) -> Any:
    """The five greatest of each row. As in ours, their positions are found on the way."""
    if m is not np:
        from jax import lax

        return lax.top_k(x, 5)[0]
    positions = np.argpartition(x, -5, 1)[:, -5:]
    return np.sort(np.take_along_axis(x, positions, 1))[:, ::-1]


def gradient(m: Any, weights: Any, inputs: Any) -> Any:
    """The gradient of `mean(tanh(inputs @ weights) ** 2)`, worked out by hand."""
    y = m.tanh(inputs @ weights)
    return inputs.T @ (2 * y * (1 - y * y) / y.size)


def cases_of(side: int) -> dict[str, Case]:
    generator = np.random.default_rng(0)
    x, y = generator.standard_normal((2, side, side), np.float32)
    positive = abs(x)
    row = generator.standard_normal(side, np.float32)
    rows = generator.integers(side, size=side, dtype=np.int32)
    cells = generator.integers(side, size=(side, side), dtype=np.int32)
    divisors = generator.integers(1, 10, size=(side, side), dtype=np.int32)
    doubles = x.astype(np.float64)
    halves = x.astype(np.float16)
    pixels = cells.astype(np.uint8)
    longs = cells.astype(np.int64)
    z = (x + 1j * y).astype(np.complex64)
    images = generator.standard_normal((4, side // 4, side // 4, 16), np.float32)
    definite = x @ x.T / side + np.eye(side, dtype=np.float32)
    one = np.float32(1)
    return {
        "add": (x, y, lambda m, x, y: x + y),
        "add-row": (x, row, lambda m, x, y: x + y),
        "add-column": (x, row, lambda m, x, y: x + y[:, None]),
        "outer": (row, row, lambda m, x, y: x[:, None] * y),
        "chain": (x, y, lambda m, x, y: m.tanh(x * 2 + y) * y - x),
        "exp": (x, y, lambda m, x, y: m.exp(x)),
        "log": (positive, y, lambda m, x, y: m.log(x)),
        "sigmoid": (x, y, lambda m, x, y: 1 / (1 + m.exp(-x))),
        "sin": (x, y, lambda m, x, y: m.sin(x)),
        "rotate": (x, y, lambda m, x, y: x * m.cos(y) - m.sin(y)),
        "power": (positive, y, lambda m, x, y: x**y),
        "arctan2": (x, y, lambda m, x, y: m.arctan2(x, y)),
        "remainder": (x, y, lambda m, x, y: x % 0.3),
        "where": (x, y, lambda m, x, y: m.where(x < 0, x, y)),
        "clip": (x, y, lambda m, x, y: x.clip(-1, 1)),
        "exp-f64": (doubles, y, lambda m, x, y: m.exp(x)),
        "log-f64": (abs(doubles), y, lambda m, x, y: m.log(x)),
        "sin-f64": (doubles, y, lambda m, x, y: m.sin(x)),
        "tanh-f64": (doubles, y, lambda m, x, y: m.tanh(x)),
        "clip-f64": (doubles, y, lambda m, x, y: (x * 3).clip(-1, 1)),
        "sum-f64": (doubles, y, lambda m, x, y: x.sum(1)),
        "add-complex": (z, z, lambda m, x, y: x + y),
        "multiply-complex": (z, z, lambda m, x, y: x * y),
        "abs-complex": (z, y, lambda m, x, y: abs(x)),
        "integers": (cells, cells, lambda m, x, y: x * 3 + y % 7),
        "floor-divide": (cells, divisors, lambda m, x, y: x // y),
        "add-i64": (longs, longs, lambda m, x, y: x + y),
        "maximum-bytes": (pixels, pixels, lambda m, x, y: m.maximum(x, y + 1)),
        "bytes-to-floats": (pixels, y, lambda m, x, y: x.astype(np.float32) / 255),
        "floats-to-bytes": (positive, y, lambda m, x, y: (x * 40).astype(np.uint8)),
        "to-half": (x, y, lambda m, x, y: x.astype(np.float16)),
        "multiply-half": (halves, halves, lambda m, x, y: x * y + x),
        "sum": (x, y, lambda m, x, y: x.sum()),
        "sum-rows": (x, y, lambda m, x, y: x.sum(1)),
        "sum-columns": (x, y, lambda m, x, y: x.sum(0)),
        "max": (x, y, lambda m, x, y: x.max()),
        "min-columns": (x, y, lambda m, x, y: x.min(0)),
        "any-rows": (x, y, lambda m, x, y: (x > 3).any(1)),
        "count": (x, y, lambda m, x, y: (x < y).sum(dtype=np.int32)),
        "argmax-rows": (x, y, lambda m, x, y: x.argmax(1)),
        "argmin-columns": (x, y, lambda m, x, y: x.argmin(0)),
        "std-columns": (x, y, lambda m, x, y: x.std(0)),
        "var-rows": (x, y, lambda m, x, y: x.var(1)),
        "softmax": (x, y, softmax),
        "logsumexp-columns": (x, y, logsumexp),
        "cumsum": (x, y, lambda m, x, y: x.cumsum(1)),
        "cumsum-columns": (x, y, lambda m, x, y: x.cumsum(0)),
        "sort": (x, y, lambda m, x, y: m.sort(x, 1)),
        "sort-columns": (x, y, lambda m, x, y: m.sort(x, 0)),
        "sort-all": (x, y, lambda m, x, y: m.sort(x.ravel())),
        "argsort": (x, y, lambda m, x, y: m.argsort(x, 1, stable=True)),
        "max-pool": (images, y, max_pool),
        "transpose": (x, y, lambda m, x, y: dense(m, x.T)),
        "transpose-add": (x, y, lambda m, x, y: x.T + y),
        "channels-first": (images, y, lambda m, x, y: dense(m, x.transpose(0, 3, 1, 2))),
        "flip": (x, y, lambda m, x, y: dense(m, x[:, ::-1])),
        "differences": (x, y, lambda m, x, y: x[:, 1:] - x[:, :-1]),
        "roll": (x, y, lambda m, x, y: m.roll(x, 3, 1)),
        "concatenate": (x, y, lambda m, x, y: m.concatenate([x, y], 1)),
        "stack-last": (x, y, lambda m, x, y: m.stack([x, y], -1)),
        "take-rows": (x, rows, lambda m, x, i: m.take(x, i, 0)),
        "take-columns": (x, rows, lambda m, x, i: m.take(x, i, 1)),
        "take-along": (x, cells, lambda m, x, i: m.take_along_axis(x, i, 1)),
        "take-points": (x, cells, lambda m, x, i: x[i, i]),
        "scatter-add": (x, rows, lambda m, x, i: add_at(m, x, i, x)),
        "histogram": (row, cells, lambda m, x, i: add_at(m, x, i, one)),
        "set-rows": (x, rows, clear_rows),
        "set-stepped": (x, y, lambda m, x, y: add_at(m, x, np.s_[::2, 3:], 7.0)),
        "one-hot": (rows, y, lambda m, i, y: (i[:, None] == m.arange(side, dtype="i")).astype("f")),
        "matmul": (x, y, lambda m, x, y: x @ y),
        "matmul-transposed": (x, y, lambda m, x, y: x @ y.T),
        "matvec": (x, row, lambda m, x, y: x @ y),
        "vecmat": (row, x, lambda m, x, y: x @ y),
        "matmul-tall": (x, y, lambda m, x, y: x.reshape(-1, 16) @ y[:16, :16]),
        "matmul-batched": (x, y, lambda m, x, y: x.reshape(-1, 8, 8) @ y.reshape(-1, 8, 8)),
        "matmul-f64": (doubles, doubles.copy(), lambda m, x, y: x @ y),
        "matmul-complex": (z, z.copy(), lambda m, x, y: x @ y),
        "matmul-integer": (cells, cells, lambda m, x, y: x[:16] @ y),
        "gradient": (x, y, gradient),
        "einsum-rows": (x, y, lambda m, x, y: m.einsum("ij,ij->i", x, y)),
        "pad": (x, y, lambda m, x, y: m.pad(x, (2, 3))),
        "tril": (x, y, lambda m, x, y: m.tril(x)),
        "top-k": (x, y, top_five),
        "searchsorted": (np.sort(y[0]), x, lambda m, x, y: m.searchsorted(x, y)),
        "quantile-rows": (x, y, lambda m, x, y: m.quantile(x, 0.3, 1)),
        "cholesky": (definite, y, lambda m, x, y: m.linalg.cholesky(x)),
        "solve": (definite, row, lambda m, x, y: m.linalg.solve(x, y)),
    }


def all_cases(sides: list[int]) -> Iterator[tuple[str, Case]]:
    """Each case at each side, under a name such as `add 16`."""
    for side in sides:
        for name, case in cases_of(side).items():
            yield f"{name} {side}", case
