"""Immutable arrays with `jit`, `grad` and `vmap`, under JAX's names and with JAX's numbers.

>>> import keyfold.array as jax
>>> import keyfold.array.numpy as jnp
>>> jax.jit(jax.grad(lambda x: jnp.sum(x**2)))(jnp.arange(3.0))
Array([0., 2., 4.], dtype=float32)
"""

from keyfold.array import (
    debug,
    errors,
    lax,
    layers,
    nn,
    numpy,
    optim,
    random,
    scipy,
    tree,
    tree_util,
    typing,
)
from keyfold.array._core import Array, Device
from keyfold.array._custom import custom_vjp
from keyfold.array._derivatives import grad, hessian, jacfwd, jacobian, jacrev, value_and_grad
from keyfold.array._devices import (
    block_until_ready,
    default_device,
    device_get,
    device_put,
    devices,
)
from keyfold.array._precision import in_fast_precision, in_full_precision
from keyfold.array._transforms import (
    ShapeDtypeStruct,
    disable_jit,
    eval_shape,
    jit,
    make_jaxpr,
    vmap,
)

__all__ = [
    "Array",
    "Device",
    "ShapeDtypeStruct",
    "block_until_ready",
    "custom_vjp",
    "debug",
    "default_device",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "errors",
    "eval_shape",
    "grad",
    "hessian",
    "in_fast_precision",
    "in_full_precision",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "lax",
    "layers",
    "make_jaxpr",
    "nn",
    "numpy",
    "optim",
    "random",
    "scipy",
    "tree",
    "tree_util",
    "typing",
    "value_and_grad",
    "vmap",
]
