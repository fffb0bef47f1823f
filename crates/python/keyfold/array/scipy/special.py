"""Special functions, as in `jax.scipy.special`."""

from keyfold.array.lax import erf
from keyfold.array.lax import erf_inv as erfinv
from keyfold.array.nn import logsumexp
from keyfold.array.nn import sigmoid as expit

__all__ = ["erf", "erfinv", "expit", "logsumexp"]
