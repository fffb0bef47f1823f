"""Each expression is evaluated with JAX and with `keyfold.array`, and must give the same result."""

import numpy as np
import pytest
from exported import jax_process

import keyfold.array

RANDOM = np.random.default_rng(0)
VALUES = {
    "v": np.float32([-2.5, -0.75, 0, 0.3, 0.9, 7]),
    "unit": np.float32([-0.99, -0.4, 0, 1e-5, 0.7]),
    "edge": np.float32([0, 1, -1, 1e-20, 1e30, np.inf, -np.inf, np.nan]),
    "m": RANDOM.normal(size=(3, 4)).astype(np.float32),
    "cube": RANDOM.normal(size=(2, 3, 4)).astype(np.float32),
    "square": (RANDOM.normal(size=(3, 3)) + 3 * np.eye(3)).astype(np.float32),
    "images": RANDOM.normal(size=(2, 5, 6, 3)).astype(np.float32),
    "filters": RANDOM.normal(size=(3, 2, 3, 5)).astype(np.float32),
    "n": np.int32([3, 0, 2, 3, 7, 1]),
    "small": np.uint8([1, 2, 200]),
    "half": np.float16([0.5, -1.25, 3]),
    "mask": RANDOM.random((3, 4)) < [0.6, 0.6, 0.6, 1],
}

OF_ONE_ARRAY = """
    jnp.tan jnp.arcsin jnp.arccos jnp.arctan jnp.sinh jnp.cosh jnp.arcsinh jnp.arctanh jnp.exp2
    jnp.deg2rad jnp.rad2deg jnp.trunc jnp.rint jnp.positive nn.relu6 nn.log_sigmoid nn.silu nn.swish
    nn.selu nn.mish nn.soft_sign nn.hard_tanh nn.tanh nn.elu nn.leaky_relu nn.gelu lax.erf
    lax.erf_inv
""".split()

EXPRESSIONS = """
    [f(edge) for f in (jnp.arcsin, jnp.arccos, jnp.arctan, jnp.sinh, jnp.cosh, jnp.arcsinh)]
    [f(edge) for f in (jnp.arccosh, jnp.arctanh, jnp.log2, jnp.log10, jnp.exp2, lax.rsqrt)]
    [f(n) for f in (jnp.arctan, jnp.sinh, jnp.arcsinh, jnp.log2, jnp.exp2, jnp.reciprocal)]
    jnp.trunc(edge), jnp.trunc(n), jnp.cosh(small[:2]), jnp.deg2rad(n), jnp.arccosh(n)
    nn.gelu(v, False), nn.elu(v, 0.5), nn.leaky_relu(v, 0.2)
    jnp.nan_to_num(edge), jnp.nan_to_num(edge, nan=1.0, posinf=-2.0, neginf=3.0), jnp.nan_to_num(n)
    jnp.round(v * 100, -1), v.round(1), round(v[0]), round(v[1], 1)
    jnp.logaddexp(edge, edge[:, None]), jnp.hypot(edge, edge[:, None]), jnp.arctan2(v, 2)
    jnp.hypot(3, n), jax.grad(jnp.logaddexp, (0, 1))(1.5, 1.5), jax.grad(jnp.hypot, 1)(3.0, 4.0)
    2 - small, 300 / small, 2.5 * half, 2**n, 7 // v[3:], 7 % n[2:], 1 << n, 1.5 < n, True & mask
    -n, +n, ~n, abs(v), n >> 1, n ^ 5, n | 8, m.T @ m, divmod(n, 4), divmod(9, n[2:])
    np.ones(6) + v, np.float64(2) * half, np.arange(6) < n, np.eye(3) @ m, v * np.int64(3)
    jnp.logical_and(v, n), jnp.logical_or(0, n), jnp.logical_xor(2.5, mask), jnp.logical_not(n)
    jnp.isclose(edge, edge[:, None]), jnp.allclose(edge, edge, equal_nan=True)
    jnp.array_equal(n, n * 1.0), jnp.array_equal(n, n[:2]), jnp.isclose(1, 1.05, atol=0.1)
    jnp.array([v[0], 2, n[1]]), jnp.array([[small[0], 1], [2, 3]]), jnp.array([v, n])
    jnp.array([n[0], 2.5], jnp.int32), jnp.array(np.arange(6)[::2]), jnp.array(np.eye(2).T, int)
    jnp.array(2.7, int), jnp.array(3, float), jnp.array(2, bool), jnp.float32(mask), jnp.int32(2.5)
    jnp.asarray(np.uint64([5])), jnp.asarray(np.array([1j])), jnp.asarray([np.ones(2), np.zeros(2)])
    jnp.zeros(3), jnp.ones([2, 1], bool), jnp.full(2, 1.5), jnp.zeros(n[0:2].shape, jnp.bfloat16)
    jnp.zeros_like(m, shape=(2,)), jnp.full_like(n, 2.5, float), jnp.identity(2), jnp.empty((2, 0))
    jnp.linspace(0, 1), jnp.linspace(v[:2], 3, 4), jnp.linspace(v[0], v[5], 5, endpoint=False)
    jnp.meshgrid(v, n[:2], small), jnp.meshgrid(v, n[:2], indexing="ij"), jnp.arange(2, 9, 3, float)
    m.sum(1, where=mask), m.prod(where=mask), m.mean(1, where=mask), small.sum(dtype=jnp.uint8)
    m.max(1, where=mask, initial=0), m.min(initial=-9), m[:0].max(0, initial=2), n.mean(dtype=float)
    m.std(0, ddof=1), m.var(keepdims=True), m.argmax(1), mask.all(0), mask.any(), m.cumprod(1)
    jnp.nansum(edge[np.array([1, 7])]), jnp.nanmean(jnp.where(mask, m, jnp.nan), 1)
    jnp.average(m), jnp.average(m, 0, square[0]), jnp.average(m, weights=m**2), jnp.count_nonzero(n)
    jnp.diff(v), jnp.diff(cube, 2, axis=1), jnp.diff(mask), jnp.diff(v, 9), jnp.percentile(v, 30)
    jnp.bincount(n, length=5), jnp.bincount(n - 1, v, length=9), n.argsort(descending=True)
    jnp.interp(jnp.linspace(-3, 8, 12), v, n), jnp.interp(v, v, n), jnp.interp(v, v[3:4], v[:1])
    jnp.select([v < 0, v < 1], [v, 2], -1), jnp.clip(5, 0, v), v.clip(max=0), v.clip(-1, n)
    jnp.nonzero(mask, size=14), jnp.nonzero(n, size=2), jnp.nonzero(n, size=7, fill_value=-1)
    jnp.unravel_index(n, (2, 3)), jnp.unravel_index(-1, (2, 3)), jnp.take(v, n, fill_value=9.0)
    jnp.diag(v), jnp.diag(v, 2), jnp.diag(n, -1), jnp.diag(m), jnp.diag(m, -1), jnp.diag(m, 9)
    jnp.diagonal(cube, 1, 2, 0), cube.trace(), jnp.trace(m, 1), jnp.tril(m), jnp.triu(m, 1)
    jnp.moveaxis(cube, (0, 1), (2, 0)), cube.transpose(1, 0, 2), cube.transpose(), cube.mT
    m.reshape(2, -1), m.reshape((12,)), m.reshape([4, 3]), m[None].squeeze(), jnp.atleast_2d(v)
    jnp.broadcast_arrays(v, m[:, :1], 2), jnp.tile(v, 2), jnp.flip(cube), jnp.flip(cube, (0, 2))
    m.repeat(2), jnp.repeat(m, np.array([2, 0, 1]), axis=0), jnp.atleast_1d(2.0), m.flatten()
    jnp.roll(m, 5), jnp.roll(cube, (1, -1), (0, 2)), jnp.roll(cube, 1, (1, 2)), jnp.roll(m, n[0], 1)
    jnp.pad(m, 1), jnp.pad(m, (1, 2), "edge"), jnp.pad(m, [(0, 1), (2, 0)], constant_values=7)
    jnp.hstack([v, 1.0]), jnp.hstack([m, m]), jnp.vstack([v, n]), jnp.column_stack([m, v[:3]])
    jnp.concatenate(cube), jnp.stack(m, 1), jnp.unstack(m, axis=1), jnp.stack([1, 2.5]), list(m)
    jnp.inner(cube, m), jnp.inner(v, n), jnp.vdot(m, m), jnp.dot(2, v), m.dot(m.T), jnp.outer(v, n)
    jnp.tensordot(cube, m), jnp.tensordot(square, m, 1), jnp.tensordot(cube, m, ([2, 1], [1, 0]))
    jnp.linalg.norm(cube), jnp.linalg.norm(m, "fro"), jnp.linalg.norm(m, axis=1, keepdims=True)
    [jnp.linalg.norm(v, order) for order in (0, 1, 3, jnp.inf, -jnp.inf)], jnp.linalg.inv(square)
    nn.softmax(m, where=mask), nn.log_softmax(m, where=mask), nn.logsumexp(m, 1, where=mask)
    nn.one_hot(n, 4, axis=0, dtype=int), nn.standardize(m), nn.standardize(m, 0, epsilon=0.1)
    lax.select(mask, m, -m), lax.clamp(-1.0, v, 0.5), [*lax.top_k(m, 2)], lax.complex(v, v)
    [lax.dynamic_slice(cube, (n[5], start, 0), (1, 2, 4)) for start in (n[1], n[4], -n[2], 1)]
    lax.dynamic_slice(m, n[:2], (2, 2)), lax.dynamic_slice_in_dim(m, n[5], 2, axis=1)
    lax.dynamic_update_slice(m, square[:2, :2], (n[4], 1)), lax.dynamic_update_slice(m, -m, (1, 1))
    lax.dynamic_update_slice_in_dim(m, square[:, :2], n[5], 1)
    lax.conv_general_dilated(images, filters, (2, 1), "SAME", dimension_numbers=channels_last)
    lax.conv_general_dilated(images, filters.transpose(1, 3, 0, 2), (1, 2), [(0, 1), (2, 0)])
    m[1, ::-1], m[..., None], m[np.int64(1)], m[n[1]], m[:, np.array([3, 0])], v[np.arange(6) > 2]
    jnp.zeros((4, 5)).at[::2, 3:].add(7), m.at[n].get(mode="fill", fill_value=0), v.at[n].max(1)
    [f(random.key(1), (3, 4, 5)) for f in (zeros, ones, constant(2.0), uniform(), normal(0.5))]
    [f()(random.key(1), (3, 4)) for f in (glorot_uniform, glorot_normal, he_normal, lecun_uniform)]
    variance_scaling(0.5, "fan_out", "normal")(random.key(1), (3, 4, 5))
    [random.key_data(random.key(seed)) for seed in (n[4], -n[4], np.int64(5), small[2])]
    random.normal(random.split(random.key(3), (2, 3))[1, 2]), random.uniform(random.PRNGKey(3))
    random.bits(random.split(random.key(3), 6).reshape(2, 3)[1][::2][1], (2,))
""".strip().splitlines()


def evaluate(library, source, is_compiled):
    names = {name: getattr(library, name) for name in ("lax", "nn", "random")}
    names |= {"jax": library, "jnp": library.numpy, "np": np, **vars(library.nn.initializers)}
    names["channels_last"] = ("NHWC", "HWIO", "NHWC")

    def run(values):
        return eval(source, names | values)

    return (library.jit(run) if is_compiled else run)(library.device_put(VALUES))


def on_jax(source):
    import jax

    return jax.device_get(evaluate(jax, source, is_compiled=True))


def check(source):
    expected, structure = keyfold.array.tree.flatten(jax_process().submit(on_jax, source).result())
    for is_compiled in (False, True):
        leaves = structure.flatten_up_to(evaluate(keyfold.array, source, is_compiled))
        for position, (got, want) in enumerate(zip(leaves, expected, strict=True)):
            assert isinstance(got, keyfold.array.Array)
            assert (got.dtype, got.shape) == (want.dtype, want.shape), f"result {position}"
            wide = np.complex128 if want.dtype.kind == "c" else np.float64
            got, want = (np.asarray(it).astype(wide) for it in (got, want))
            np.testing.assert_allclose(got, want, 2e-5, 1e-6, err_msg=f"result {position}")


@pytest.mark.parametrize("source", [line.strip() for line in EXPRESSIONS], ids=lambda it: it[:30])
def test_an_expression_gives_jaxs_result(source):
    check(source)


@pytest.mark.parametrize("name", OF_ONE_ARRAY)
def test_a_composed_function_has_jaxs_values_and_gradient(name):
    check(f"{name}(v), {name}(unit), jax.vmap(jax.grad({name}))(unit)")


def test_results_whose_shape_depends_on_values_are_numpys():
    jnp, counts, mask = keyfold.array.numpy, VALUES["n"], VALUES["mask"]
    assert jnp.bincount(counts).tolist() == np.bincount(counts).tolist()
    assert jnp.bincount(counts, minlength=11).tolist() == np.bincount(counts, minlength=11).tolist()
    for found in (jnp.nonzero(mask), jnp.where(mask), jnp.asarray(mask).nonzero()):
        assert [it.tolist() for it in found] == [it.tolist() for it in np.nonzero(mask)]
