"""Random numbers from keys, as in `jax.random`. Using a key twice raises `KeyReuseError`.

>>> key, subkey = random.split(random.key(42))
>>> weights = random.normal(subkey, (3, 2))
"""

from keyfold.array._native_modules import define

define(__name__, PRNGKey="key")
