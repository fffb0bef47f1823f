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

    Both methods get one observation, with no batch axis. It is float32 and normalised, and a
    dictionary if the space is. An image is `(height, width, channels)`, and an integer is one-hot.
    """

    @abc.abstractmethod
    def init(self, key: Key, observation: Any) -> Any:
        """A tree of new float32 parameters. `observation` is zeros, and shows the shapes."""

    if TYPE_CHECKING:
        # A type checker must accept overrides with a state, and overrides without one.
        @abc.abstractmethod
        def apply(self, *arguments: Any, **keywords: Any) -> Any: ...

    else:

        @abc.abstractmethod
        def apply(self, params: Any, observation: Any) -> Any:
            """The observation's features, as a vector.

            It is traced once, so it must be pure array code. With an `initial_state`, it is
            `apply(params, observation, state)`, and gives the features and the next state.
            """

    def initial_state(self) -> Any:
        """A recurrent network's state when an episode starts, as a tree of float32 arrays."""
        return None


#: A network, or a class of them, which gets the config's other keys in `network` as keywords.
NetworkSource = Network | type[Network] | None


class NetworkCode:
    """A network, as the native code calls it."""

    def __init__(self, network: Network) -> None:
        self.init = network.init
        self.apply: Callable[..., Any] = network.apply
        self.initial_state = network.initial_state()
        #: The traced `apply`, for each layout of the observation.
        self.traces: dict[str, object] = {}
