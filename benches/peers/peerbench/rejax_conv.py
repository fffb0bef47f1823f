"""rejax's PPO networks with a convolution in front, which it does not offer itself."""

from typing import Any

from flax import linen
from rejax.networks import MLP, DiscretePolicy

from peerbench.common import Workload


class ConvMLP(linen.Module):
    filters: int
    kernel: int
    hidden: tuple[int, ...]
    activation: Any

    @linen.compact
    def __call__(self, images: Any) -> Any:
        conv = linen.Conv(self.filters, (self.kernel, self.kernel), padding="VALID")
        return MLP(self.hidden, self.activation)(self.activation(conv(images)))


def with_convolution(algo: Any, w: Workload) -> Any:
    sizes = (w["filters"], w["kernel"], tuple(w["hidden"]), getattr(linen, w["activation"]))

    class Actor(DiscretePolicy):
        def setup(self) -> None:
            self.features = ConvMLP(*sizes)
            self.action_logits = linen.Dense(self.action_dim)

    class Critic(linen.Module):
        @linen.compact
        def __call__(self, images: Any) -> Any:
            return linen.Dense(1)(ConvMLP(*sizes)(images)).squeeze(1)

    return algo.replace(actor=Actor(algo.actor.action_dim, *sizes[2:]), critic=Critic())
