"""PPO with a KL penalty in place of its clipping: `python examples/custom_loss.py`.

This is equation 8 of Schulman et al. 2017 (arXiv:1707.06347), with a fixed coefficient.
"""

import keyfold
import keyfold.array.numpy as jnp
from keyfold.array import Array

KL_COEF = 1.0


def penalised(terms: keyfold.Terms) -> tuple[Array, dict[str, Array]]:
    # `terms.loss` sums the terms as they are when it is read, so it uses this surrogate.
    terms.surrogate = jnp.exp(terms.log_ratio) * terms.advantages
    penalty = KL_COEF * terms.approx_kl.mean()
    return terms.loss + penalty, {"kl_penalty": penalty}


if __name__ == "__main__":
    run = keyfold.train("ppo_cartpole", loss=penalised)
    print(run.eval_return, run.metrics[-1]["train/kl_penalty"])
