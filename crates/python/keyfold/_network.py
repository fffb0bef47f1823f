"""Networks that are written in Python's array code."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from keyfold._native import Key


class Network(abc.ABC):
    """All of a network except its last layer, which each algorithm adds.

    >>> class Mlp(keyfold.Network):
    ...     def init(self, key, observation):
    ...         return layers.init(key, observation, [{"dense": 64}, {"dense": 64}])
    ...
    ...     def apply(self, params, observation):
    ...         return params(observation)
    >>> keyfold.train("ppo_cartpole", network=Mlp())

    `init` and `apply` get one observation, with no batch axis. The observation is float32 and
    normalised. For a `Dict` space it is a dictionary. An image has the shape
    `(height, width, channels)`, and a discrete observation is one-hot.
    """

    @abc.abstractmethod
    def init(self, key: Key, observation: Any) -> Any:
        """Returns a tree of new float32 parameters. `observation` is zeros of the right shape."""

    if TYPE_CHECKING:
        # A type checker must accept overrides with a state, and overrides without one.
        @abc.abstractmethod
        def apply(self, *arguments: Any, **keywords: Any) -> Any: ...

    else:

        @abc.abstractmethod
        def apply(self, params: Any, observation: Any) -> Any:
            """The observation's features, as a vector.

            This method is traced once, so it must be pure array code. If the network has an
            `initial_state`, the signature is `apply(params, observation, state)`, and the method
            returns the features and the next state.
            """

    def initial_state(self) -> Any:
        """A recurrent network's state when an episode starts, as a tree of float32 arrays."""
        return None

    def for_critic(self) -> "Network":
        """Returns the critics' network, for when they do not share the actor's network.

        The default is `self`.
        """
        return self


#: A network, or a class of them, which gets the config's other keys in `network` as keywords.
NetworkSource = Network | type[Network] | None


class NetworkCode:
    """A network, as the native code calls it."""

    def __init__(self, network: Network, is_critics: bool = False) -> None:
        self.init = network.init
        self.apply: Callable[..., Any] = network.apply
        self.initial_state = network.initial_state()
        #: The traced `apply`, for each layout of the observation.
        self.traces: dict[str, object] = {}
        other = network if is_critics else network.for_critic()
        if not isinstance(other, Network):
            raise TypeError(f"`for_critic` gave {other!r}, but must give a `keyfold.Network`")
        #: The code of the critics.
        self.critic: NetworkCode = self if other is network else NetworkCode(other, True)
        is_recurrent = self.initial_state is not None or self.critic.initial_state is not None
        if other is not network and is_recurrent:
            raise TypeError("`for_critic` gave another network, so neither may be recurrent")
