"""Reference cases for einsum, padding, order statistics, linear systems and derivatives."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

from cases import close
from gen_array import (
    INF,
    NAN,
    ROUNDED,
    SPECIAL,
    TRANSFORMS,
    ArraySuite,
    evaluate,
    f32,
    i32,
    node,
)

# Sums of products of numbers near 1 may cancel, so their absolute error counts.
SUMMED = close(1e-4, 1e-5)
DOUBLE = close(1e-11, 1e-12)
X, Y, Z, W = ({"var": i} for i in range(4))


def vmap(args: tuple[Any, ...], fn: Any, in_axes: list[int | None]) -> Any:
    return jax.vmap(lambda *rows: evaluate(fn, rows), tuple(in_axes))(*args)


def custom_vjp(args: tuple[Any, ...], fn: Any, backward: list[Any]) -> Any:
    """The variables of `backward` are the arguments, the result and the result's cotangent."""
    function = jax.custom_vjp(lambda *inputs: evaluate(fn, inputs))

    def forward(*inputs: Any) -> Any:
        result = function(*inputs)
        return result, (*inputs, result)

    function.defvjp(forward, lambda saved, g: tuple(evaluate(backward, (*saved, g))))
    return function(*args)


def scan(args: tuple[Any, ...], fn: Any) -> Any:
    """The variables of `fn` are the state and a row."""
    return jax.lax.scan(lambda *step: (evaluate(fn, step), None), *args)[0]


def pad(x: Any, value: Any = None, **options: Any) -> Any:
    return jnp.pad(x, **options) if value is None else jnp.pad(x, constant_values=value, **options)


TRANSFORMS.update(
    vmap=vmap,
    custom_vjp=custom_vjp,
    scan=scan,
    grad=lambda args, fn: jax.grad(lambda inputs: evaluate(fn, inputs))(args),
    jacobian=lambda args, fn: jax.jacrev(lambda inputs: evaluate(fn, inputs))(args),
)
SPECIAL.update(
    item=lambda items, at: items[at],
    pad=pad,
    top_k=jax.lax.top_k,
    cholesky=jnp.linalg.cholesky,
    solve=jnp.linalg.solve,
    solve_triangular=jax.scipy.linalg.solve_triangular,
)


def first(items: Any) -> Any:
    return node("item", items, at=0)


class FunctionSuite(ArraySuite):
    def loss(self, body: Any, *inputs: Any) -> Any:
        """The sum of `body` with uneven weights, which expose misplaced gradients."""
        result = evaluate(body, evaluate(inputs))
        weights = self.positive(*result.shape)
        if jnp.iscomplexobj(result):
            weights = np.asarray(weights + 1j * self.positive(*result.shape), np.complex64)
            return node("sum", node("real", node("multiply", body, weights)))
        return node("sum", node("multiply", body, weights))

    def gradient(self, body: Any, *inputs: Any, note: str | None = None) -> None:
        self.case("value_and_grad", *inputs, fn=self.loss(body, *inputs), tol=SUMMED, note=note)

    def hessian(self, body: Any, *inputs: Any) -> None:
        """The derivatives of the first input's gradient with respect to every input."""
        variables = [{"var": i} for i in range(len(inputs))]
        slope = first(node("grad", *variables, fn=self.loss(body, *inputs)))
        self.case("jacobian", *inputs, fn=slope, tol=SUMMED)

    def mapped(self, body: Any, *inputs: Any, in_axes: list[int | None]) -> None:
        self.case("vmap", *inputs, fn=body, in_axes=in_axes, tol=SUMMED)

    def complexes(self, *shape: int) -> np.ndarray:
        return np.asarray(self.floats(*shape) + 1j * self.floats(*shape), np.complex64)

    def dominant(self, *shape: int, dtype: str = "float32") -> np.ndarray:
        """Matrices whose large diagonals make them well conditioned and positive definite."""
        noise = self.complexes(*shape) if "complex" in dtype else self.floats(*shape)
        return np.asarray(np.round(noise / 2 + (shape[-1] + 2) * np.eye(shape[-1]), 2), dtype)

    def shuffled(self, *shape: int, dtype: str = "float32") -> np.ndarray:
        """Well-conditioned matrices that need pivoting."""
        return np.roll(self.dominant(*shape, dtype=dtype), self.size(1, 2), axis=-2)


def einsums(s: FunctionSuite) -> None:
    s.file = "einsum"
    a, b, c = s.dims()
    equations: list[tuple[str, list[tuple[int, ...]]]] = [
        ("ij,jk->ik", [(a, b), (b, c)]),
        ("bij,bjk->bik", [(2, a, b), (2, b, c)]),
        (" b i j , b k j -> k b i ", [(2, a, b), (2, c, b)]),
        ("ij,jk", [(a, b), (b, c)]),
        ("bA", [(a, b)]),
        ("i,i", [(c,), (c,)]),
        ("i,j", [(a,), (b,)]),
        ("bi,bi->b", [(a, c), (a, c)]),
        ("ij,ij->ji", [(a, b), (a, b)]),
        ("ij->", [(a, b)]),
        ("ij,k->i", [(a, b), (c,)]),
        (",i->i", [(), (a,)]),
        ("", [()]),
        ("ii", [(b, b)]),
        ("ii->i", [(b, b)]),
        ("iji->ji", [(a, b, a)]),
        ("iii->i", [(a, a, a)]),
        ("ijij,jk->ki", [(a, b, a, b), (b, 2)]),
        ("...ij,...jk->...ik", [(2, 1, a, b), (3, b, 2)]),
        ("i...j,j", [(a, 2, 3, b), (b,)]),
        ("...ii->...i", [(2, a, a)]),
        ("...i->i", [(2, a, b)]),
        ("i...->...i", [(a,)]),
        ("ij,ij->ij", [(a, 1), (1, b)]),
        ("ij,jk->ik", [(a, 1), (b, c)]),
        ("bi,bi->b", [(1, c), (a, c)]),
        ("ij,jk,kl,l->i", [(a, b), (b, c), (c, 3), (3,)]),
        ("bi,bj,ij->b", [(c, a), (c, b), (a, b)]),
        ("i,i,i->", [(c,), (c,), (c,)]),
        ("ijk,kjl->il", [(a, b, 2), (2, b, c)]),
        ("ij,jk->ik", [(a, 0), (0, b)]),
        ("ij,jk->ik", [(0, a), (a, b)]),
        ("ij,ij->ij", [(0, a), (1, a)]),
        ("ii", [(0, 0)]),
    ]
    for subscripts, shapes in equations:
        s.case("einsum", subscripts, *(s.ints(*shape).astype("float32") for shape in shapes))
    for dtypes in (("int8", "int8"), ("bool", "bool"), ("uint8", "int32"), ("int32", "float32")):
        operands = s.typed(dtypes[0], a, b, 2), s.typed(dtypes[1], b, c)
        s.case("einsum", "ijl,jk->ik", *operands, tol=SUMMED)
    s.case("einsum", "ij,jk", *(s.ints(*shape).astype("float16") for shape in ((a, b), (b, c))))
    s.case("einsum", "ij,kj", s.complexes(a, b), s.complexes(c, b), tol=SUMMED)
    for subscripts, shapes in (equations[i] for i in (2, 13, 17, 18, 24, 27)):
        body = node("einsum", subscripts, *[X, Y, Z][: len(shapes)])
        s.gradient(body, *(s.floats(*shape) for shape in shapes))
    product = node("einsum", "iij,kj->ki", X, Y)
    s.mapped(product, s.floats(2, a, a, b), s.floats(c, b), in_axes=[0, None])
    s.mapped(product, s.floats(a, a, b), s.floats(c, 2, b), in_axes=[None, 1])
    s.error("shape", "einsum", "ij,jk", s.floats(a, b), s.floats(c, a))
    s.error("shape", "einsum", "ijk", s.floats(a, b))
    s.error("shape", "einsum", "ii", s.floats(a, b))
    s.error("shape", "einsum", "i,i", s.floats(a))
    s.error("value", "einsum", "i->j", s.floats(a))
    s.error("value", "einsum", "i->ii", s.floats(a))


def margins(s: FunctionSuite) -> None:
    s.file = "pad"
    a, b, c = s.dims()
    for mode in ("constant", "edge", "reflect", "symmetric", "wrap"):
        s.case("pad", s.distinct(a, b), pad_width=[[1, 0], [2, 1]], mode=mode)
        s.case("pad", s.floats(2, 1, 2), pad_width=[[0, 1]], mode=mode)
        for length in (1, 2, 3, c):
            widths = [[s.size(7, 14), s.size(7, 14)]]
            s.case("pad", s.distinct(length), pad_width=widths, mode=mode, note="a wide margin")
        s.case("pad", s.bools(c), pad_width=[[2, 0]], mode=mode)
        s.case("pad", s.floats(0, a), pad_width=[[0, 0], [1, 2]], mode=mode)
        s.case("pad", s.floats(), pad_width=[[1, 1]], mode=mode)
        body = node("pad", X, pad_width=[[1, 0], [5, 2]], mode=mode)
        s.gradient(body, s.floats(2, 3))
        s.mapped(body, s.ints(2, 2, 3), in_axes=[1])
    s.case("pad", s.floats(0), -INF, pad_width=[[1, 2]])
    s.case("pad", s.ints(a), 1.7, pad_width=[[1, 2]], note="the value is converted")
    s.case("pad", s.complexes(a), pad_width=[[1, 2]], mode="reflect")
    filled = node("pad", X, Y, pad_width=[[1, 2]])
    s.gradient(filled, s.floats(2, a), s.floats())
    s.mapped(filled, s.floats(a), s.floats(b), in_axes=[None, 0])
    s.error("shape", "pad", s.floats(a, b, 2), pad_width=[[1, 1], [1, 1]])
    s.error("value", "pad", s.floats(0), pad_width=[[1, 1]], mode="edge")

    s.file = "triangle"
    for op in ("tril", "triu"):
        for k in (0, 1, -2, 9, -9):
            s.case(op, s.ints(a, c), k=k)
        s.case(op, s.ints(2, c, a), k=-1)
        s.case(op, s.bools(a, b), k=0)
        s.case(op, np.full((2, 2), NAN, np.float32), k=0)
        s.case(op, s.floats(0, a), k=0)
        s.gradient(node(op, X, k=1), s.floats(a, b))
        s.mapped(node(op, X, k=0), s.ints(a, 2, b), in_axes=[1])
        s.error("shape", op, s.floats(a), k=0)


def greatest(s: FunctionSuite) -> None:
    s.file = "top_k"
    a, b, c = s.dims()
    for k in (0, 1, 3, c):
        s.case("top_k", s.floats(2, c), k=k)
    edges = f32(-0.0, 0, INF, NAN, -INF, 1, -0.0, -INF, NAN, 0, INF, -1)
    for k in (1, 2, 8, 12):
        s.case("top_k", edges, k=k, note="NaN is greatest, and 0 is greater than -0")
    s.case("top_k", np.tile(edges, 3), k=36, note="the same order where k is large")
    s.case("top_k", f32(-INF, 1, -INF, -INF), k=4, note="a taken element is not taken again")
    s.case("top_k", i32(-(2**31), 2**31 - 1, -(2**31)), k=3)
    for length, k in ((20, 5), (40, 33), (203, 6), (650, 35)):
        s.case("top_k", s.ints(length, low=-40, high=40), k=k, note="ties")
    sparse = np.full((2, 91), -INF, np.float32)
    sparse[0, [5, 77, 90]] = [-0.0, 0, NAN]
    s.case("top_k", sparse, k=5, note="most of a long axis is masked")
    for dtype in ("bool", "uint8", "int8", "uint32", "float16", "bfloat16"):
        s.case("top_k", s.typed(dtype, a, c), k=3)
    s.case("top_k", s.floats(c).astype("float64"), k=2, x64=True)
    s.case("top_k", s.floats(0, c), k=2)
    s.gradient(first(node("top_k", X, k=2)), s.floats(a, c))
    s.gradient(first(node("top_k", X, k=2)), f32(1, 3, 1, 1), note="ties")
    s.mapped(node("top_k", X, k=2), s.floats(c, b), in_axes=[1])
    s.error("shape", "top_k", s.floats(a), k=a + 1)
    s.error("shape", "top_k", s.floats(), k=1)

    s.file = "searchsorted"
    for side in ("left", "right"):
        for length in (0, 1, 2, 7, 8, 21):
            values = np.arange(-5, 7, dtype=np.int32).reshape(3, 4)
            s.case("searchsorted", np.sort(s.ints(length, low=-4, high=5)), values, side=side)
        s.case("searchsorted", np.sort(edges), edges, side=side, note="NaN is last, and -0 is 0")
        s.case("searchsorted", f32(1, 2), f32(NAN, INF), side=side)
        s.case("searchsorted", i32(1, 2, 3), 2.5, side=side)
        s.case("searchsorted", np.array([False, True, True]), s.bools(2), side=side)
        s.case("searchsorted", f32(1, 2), s.floats(0, a), side=side)
        body = node("searchsorted", X, Y, side=side)
        s.mapped(body, np.sort(s.ints(a, c)), s.ints(b), in_axes=[0, None])
        s.mapped(body, np.sort(s.ints(c)), s.ints(a, b), in_axes=[None, 0])
    s.error("shape", "searchsorted", s.floats(a, b), 1.0)


def quantiles(s: FunctionSuite) -> None:
    s.file = "quantile"
    a, b, c = s.dims()
    several = f32(0, 0.1, 0.5, 0.77, 1)
    reductions: list[dict[str, Any]] = [
        {},
        {"axis": 0},
        {"axis": -1, "keepdims": True},
        {"axis": (2, 0)},
        {"axis": (0, 1), "keepdims": True},
    ]
    for along in reductions:
        s.case("quantile", s.floats(a, b, 2), s.real(0, 1), tol=ROUNDED, **along)
        s.case("quantile", s.floats(a, b, 2), several, tol=ROUNDED, **along)
        s.case("median", s.floats(a, b, 2), **along)
    holed = np.array([[1, NAN, 3], [4, 6, 5], [1, INF, INF], [-INF, 2, INF]], np.float32)
    for op, q in (("quantile", [f32(0, 0.25, 0.5)]), ("median", [])):
        s.case(op, holed, *q, axis=1, note="NaN propagates")
        s.case(op, s.ints(c), *q)
        s.case(op, s.bools(4), *q)
        s.case(op, s.ints(c).astype("float16"), *q)
        s.case(op, s.floats(), *q, tol=ROUNDED)
        s.case(op, s.floats(0, a), *q, axis=1)
        s.gradient(node(op, X, *q, axis=0), s.floats(c, a))
        s.gradient(node(op, X, *q), f32(2, 1, 2, 2), note="ties")
        s.mapped(node(op, X, *q), s.floats(a, b, 2), in_axes=[1])
        s.error("value", op, s.floats(0, a), *q, axis=0)
        s.error("axis", op, s.floats(a), *q, axis=1)
        s.error("dtype", op, s.complexes(a), *q)
    s.case("quantile", s.floats(c).astype("float64"), 0.3, x64=True, tol=DOUBLE)
    s.case("quantile", s.floats(c), f32(-0.5, 1.5, NAN), tol=ROUNDED, note="q is out of range")
    s.case("quantile", s.floats(c), f32())
    s.gradient(node("quantile", X, Y, axis=1), s.floats(a, c), f32(0.13, 0.9))
    s.mapped(node("quantile", X, Y, axis=1), s.floats(a, c), several, in_axes=[None, 0])
    s.error("shape", "quantile", s.floats(c), np.full((2, 2), 0.5, np.float32))


def factors(s: FunctionSuite) -> None:
    s.file = "cholesky"
    for shape in ((1, 1), (2, 2), (5, 5), (19, 19), (2, 1, 3, 3), (0, 0), (0, 2, 2)):
        s.case("cholesky", s.dominant(*shape), tol=ROUNDED)
    s.case("cholesky", s.dominant(4, 4, dtype="float64"), x64=True, tol=DOUBLE)
    s.case("cholesky", s.dominant(4, 4, dtype="complex64"), tol=ROUNDED)
    s.case("cholesky", np.array([[4, 2], [2, 10]], np.int32))
    mixed = np.array([[[1, 2], [2, 1]], [[4, 2], [2, 2]], [[1, 1], [1, 1]]])
    s.case("cholesky", mixed.astype("float32"), note="only one is positive definite")
    factor = node("cholesky", X)
    s.gradient(factor, s.dominant(2, 4, 4))
    s.gradient(factor, s.dominant(3, 3, dtype="complex64"))
    s.hessian(factor, s.dominant(3, 3))
    s.mapped(factor, s.dominant(2, 3, 3), in_axes=[0])
    s.gradient(node("vmap", X, fn=factor, in_axes=[0]), s.dominant(2, 3, 3))
    s.error("shape", "cholesky", s.floats(2, 3))
    s.error("shape", "cholesky", s.floats(3))

    s.file = "solve"
    systems = [
        ((1, 1), (1,)),
        ((5, 5), (5,)),
        ((19, 19), (19, 2)),
        ((2, 3, 3), (2, 3, 4)),
        ((3, 3), (2, 3, 4)),
        ((2, 3, 3), (1, 3, 2)),
        ((2, 1, 3, 3), (4, 3, 2)),
        ((1, 2, 3, 3), (4, 1, 3, 1)),
        ((0, 0), (0,)),
        ((3, 3), (3, 0)),
        ((0, 3, 3), (0, 3, 2)),
    ]
    solvers = [
        ("solve", {}, s.shuffled),
        ("solve_triangular", {"lower": True}, s.dominant),
        ("solve_triangular", {"lower": False}, s.dominant),
    ]
    for op, options, matrices in solvers:
        for left, right in systems:
            s.case(op, matrices(*left), s.floats(*right), tol=ROUNDED, **options)
        s.case(op, matrices(2, 3, 3), s.floats(3), tol=ROUNDED, **options)
        s.case(op, matrices(4, 4, dtype="float64"), s.floats(4), x64=True, tol=DOUBLE, **options)
        s.case(op, matrices(3, 3, dtype="complex64"), s.complexes(3, 2), tol=ROUNDED, **options)
        s.case(op, matrices(3, 3, dtype="int32"), s.ints(3), tol=ROUNDED, **options)
        body = node(op, X, Y, **options)
        s.gradient(body, matrices(4, 4), s.floats(4))
        s.gradient(body, matrices(2, 1, 3, 3), s.floats(2, 3, 2))
        s.gradient(body, matrices(3, 3, dtype="complex64"), s.complexes(3))
        s.hessian(body, matrices(3, 3), s.floats(3))
        s.mapped(body, matrices(2, 3, 3), s.floats(3), in_axes=[0, None])
        shared = node("vmap", X, Y, fn=body, in_axes=[None, 0])
        s.gradient(shared, matrices(3, 3), s.floats(2, 3))
        s.error("shape", op, s.floats(2, 3), s.floats(2), **options)
        s.error("shape", op, matrices(3, 3), s.floats(2), **options)
        s.error("shape", op, matrices(2, 3, 3), s.floats(4, 3, 1), **options)
    tiny = np.array([[1e-20, 1], [1, 1]], np.float32)
    s.case("solve", tiny, f32(1, 2), tol=ROUNDED, note="without pivoting the answer is wrong")
    s.case("solve", np.array([[1, 2], [2, 4]], np.float32), f32(1, 1), note="singular")
    holed = np.array([[2, NAN], [1, 4]], np.float32)
    s.case("solve_triangular", holed, f32(2, 9), lower=True, note="the other triangle is not read")


def derivatives(s: FunctionSuite) -> None:
    s.file = "jacobian"
    a, b, c = s.dims()
    layer = node("tanh", node("matmul", X, Y))
    s.case("jacobian", s.floats(2, a), s.floats(a, b), fn=layer, tol=SUMMED)
    s.case("jacobian", s.floats(c), s.floats(2), fn=node("softmax", X), tol=SUMMED, note="unused")
    s.case("jacobian", s.floats(a), fn=node("prod", X), tol=SUMMED)
    s.case("jacobian", s.floats(), fn=node("multiply", X, s.floats(a)), tol=SUMMED)
    s.case("jacobian", s.floats(a), fn=node("getitem", X, index=(np.s_[:0],)))
    s.case("jacobian", s.floats(0), fn=node("add", node("sum", X), s.floats(a)))
    s.case("jacobian", s.complexes(a), fn=node("abs", X), tol=SUMMED)
    recurrent = node("scan", X, Y, fn=node("sin", node("multiply", X, Y)))
    s.case("jacobian", s.floats(a), s.floats(3, a), fn=recurrent, tol=SUMMED)
    s.hessian(layer, s.floats(a), s.floats(a, b))
    s.mapped(node("jacobian", X, Y, fn=layer), s.floats(2, a), s.floats(a, b), in_axes=[0, None])
    s.gradient(first(node("jacobian", X, Y, fn=layer)), s.floats(a), s.floats(a, b))
    s.error("dtype", "jacobian", s.ints(a), fn=node("multiply", X, 2.0))

    # No rule is its function's true gradient, and `clip` makes each nonlinear in the cotangent.
    s.file = "custom_vjp"
    clipped = node("clip", W, min=-2.0, max=2.0)
    rule = [node("multiply", clipped, node("cos", Z)), node("sum", node("multiply", clipped, X))]
    custom = node("custom_vjp", X, Y, fn=node("multiply", node("sin", X), Y), backward=rule)
    s.case("custom_vjp", s.floats(a), s.floats(), tol=SUMMED, **custom["kwargs"])
    s.gradient(custom, s.floats(c), s.floats())
    s.gradient(node("multiply", custom, X), s.floats(c), s.floats())
    s.hessian(node("square", custom), s.floats(a), s.floats())
    s.case("jacobian", s.floats(a), s.floats(), fn=custom, tol=SUMMED)
    slopes = node("grad", X, Y, fn=s.loss(custom, s.floats(b), s.floats()))
    for in_axes in ([0, 0], [0, None], [None, 0]):
        x = s.floats(b) if in_axes[0] is None else s.floats(a, b)
        y = s.floats() if in_axes[1] is None else s.floats(a)
        s.gradient(node("vmap", X, Y, fn=custom, in_axes=in_axes), x, y)
        s.mapped(slopes, x, y, in_axes=in_axes)
    looped = node("scan", X, Y, fn=custom)
    s.gradient(looped, s.floats(a), s.floats(3))
    s.hessian(looped, s.floats(a), s.floats(3))
    s.gradient(node("vmap", X, Y, fn=looped, in_axes=[0, None]), s.floats(2, a), s.floats(3))
    turn = node("custom_vjp", X, fn=node("exp", X), backward=[node("multiply", Z, X)])
    s.gradient(turn, s.complexes(a))


def main() -> None:
    suite = FunctionSuite("functions", __doc__)
    for group in (einsums, margins, greatest, quantiles, factors, derivatives):
        group(suite)
    suite.write()


if __name__ == "__main__":
    main()
