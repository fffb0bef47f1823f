"""Loops, branches and windows that can be compiled, as in `jax.lax`.

>>> total, running = lax.scan(lambda total, x: (total + x, total + x), 0, jnp.arange(4))
"""

from keyfold.array._native_modules import define

define(__name__)
