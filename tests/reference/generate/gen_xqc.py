"""The losses and gradients of one update of XQC, from Flax's layers and rlax's projection."""

from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import rlax
from distrax import Block, MultivariateNormalDiag, Tanh

from cases import Suite, close

#: A network's variables, as Flax keeps them.
Variables = dict[str, Any]


class Network(nn.Module):
    """Normalises its inputs. Each hidden layer is a product, batch normalisation and a ReLU."""

    hidden: list[int]
    outputs: int
    momentum: float

    @nn.compact
    def __call__(self, x: jax.Array, is_training: bool) -> jax.Array:
        norm = partial(nn.BatchNorm, not is_training, momentum=1 - self.momentum, epsilon=1e-3)
        x = norm(name="norm0")(x)
        for at, width in enumerate(self.hidden):
            x = nn.Dense(width, use_bias=False, name=f"dense{at}")(x)
            x = nn.relu(norm(name=f"norm{at + 1}")(x))
        return nn.Dense(self.outputs, name="head")(x)

    def random_variables(self, s: Suite, inputs: int) -> Variables:
        first = self.init(jax.random.key(0), jnp.zeros((2, inputs)), False)
        drawn: Variables = jax.tree.map(lambda it: s.floats(*it.shape, scale=0.6), first)
        for statistics in drawn["batch_stats"].values():
            statistics["var"] = np.exp(statistics["var"])
        return drawn

    def train(self, variables: Variables, x: jax.Array) -> tuple[jax.Array, Variables]:
        outputs, changed = self.apply(variables, x, True, mutable=["batch_stats"])
        return outputs, variables | changed


def leaves(variables: Variables) -> list[np.ndarray]:
    """In keyfold's order. A hidden layer keeps a bias of zeros, which it does not use."""
    params, statistics = variables["params"], variables["batch_stats"]
    ordered = []
    for at in range(len(statistics) - 1):
        kernel = params[f"dense{at}"]["kernel"]
        ordered += [kernel, np.zeros(kernel.shape[1])]
    for at in range(len(statistics)):
        own, running = params[f"norm{at}"], statistics[f"norm{at}"]
        ordered += [own["scale"], own["bias"], running["mean"], running["var"]]
    ordered += [params["head"]["kernel"], params["head"]["bias"]]
    return [np.asarray(leaf, np.float32) for leaf in ordered]


def joined(networks: list[Variables]) -> list[np.ndarray]:
    return [leaf for network in networks for leaf in leaves(network)]


def draw(outputs: jax.Array, noise: np.ndarray) -> tuple[jax.Array, jax.Array]:
    means, log_stds = jnp.split(outputs, 2, -1)
    stds = jnp.exp(jnp.clip(log_stds, -10, 2))
    gaussian = MultivariateNormalDiag(means, stds)
    raw = means + stds * noise
    actions, log_slopes = Block(Tanh(), 1).forward_and_log_det(raw)
    return actions, gaussian.log_prob(raw) - log_slopes


def add(s: Suite, count: int) -> None:
    rows, inputs, width, atoms = s.size(6, 10), s.size(2, 4), s.size(1, 3), s.size(5, 12)
    hidden = [s.size(4, 7) for _ in range(2)]
    momentum, temperature, limit = s.real(0.05, 0.3), s.real(0.1, 0.5), s.real(1, 3)
    actor, critic = Network(hidden, 2 * width, momentum), Network(hidden, atoms, momentum)
    actor_variables = actor.random_variables(s, inputs)
    online, targets = (
        [critic.random_variables(s, inputs + width) for _ in range(count)] for _ in range(2)
    )
    batch = {
        "observations": s.floats(rows, inputs),
        "actions": np.tanh(s.floats(rows, width)),
        "next_observations": s.floats(rows, inputs),
        "discounts": np.float32(0.9) * (np.arange(rows) % 3 > 0).astype(np.float32),
        "rewards": s.floats(rows),
    }
    noise, next_noise = s.floats(rows, width), s.floats(rows, width)
    support = jnp.linspace(-limit, limit, atoms)

    next_outputs: Any = actor.apply(actor_variables, batch["next_observations"], False)
    next_actions, next_log_probs = draw(next_outputs, next_noise)
    joint = jnp.block(
        [[batch["observations"], batch["actions"]], [batch["next_observations"], next_actions]]
    )
    probs = jnp.stack([nn.softmax(critic.train(it, joint)[0][rows:]) for it in targets])
    least = probs[jnp.argmin(probs @ support, 0), jnp.arange(rows)]
    soft_support = support - temperature * next_log_probs[:, None]
    returns = batch["rewards"][:, None] + batch["discounts"][:, None] * soft_support
    wanted = jax.vmap(partial(rlax.categorical_l2_project, z_q=support))(returns, least)

    def critic_loss(networks: list[Variables]) -> tuple[jax.Array, list[Variables]]:
        logits, after = zip(*(critic.train(it, joint) for it in networks), strict=True)
        each = [-(wanted * nn.log_softmax(it[:rows])).sum(-1).mean() for it in logits]
        return jnp.stack(each).sum(), list(after)

    (critic_value, after), critic_grads = jax.value_and_grad(critic_loss, has_aux=True)(online)

    def actor_loss(variables: Variables) -> jax.Array:
        actions, log_probs = draw(actor.train(variables, batch["observations"])[0], noise)
        seen = jnp.concatenate([batch["observations"], actions], -1)
        logits: Any = [critic.apply(it, seen, False) for it in after]
        values = (nn.softmax(jnp.stack(logits)) @ support).min(0)
        loss: jax.Array = (temperature * log_probs - values).mean()
        return loss

    actor_value, actor_grads = jax.value_and_grad(actor_loss)(actor_variables)
    kwargs = {
        **{"critics": count, "hidden": hidden, "atoms": atoms, "value_limit": limit},
        **{"temperature": temperature, "norm_momentum": momentum, "batch": batch},
        **{"actor": leaves(actor_variables), "online": joined(online), "targets": joined(targets)},
        **{"noise": noise, "next_noise": next_noise},
    }
    expect = {
        "critic_loss": np.float32(critic_value),
        "actor_loss": np.float32(actor_value),
        "critic_grads": joined(critic_grads),
        "actor_grads": leaves(actor_grads),
        "critics_after": joined(after),
    }
    s.add("xqc", [], kwargs, expect=expect, tol=close(1e-3, 1e-5))


def main() -> None:
    s = Suite("rl", __doc__)
    s.file = "xqc"
    for count in (1, 2, 2, 3):
        add(s, count)
    s.write()


if __name__ == "__main__":
    main()
