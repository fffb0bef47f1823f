"""Trained policies, acting on NumPy arrays."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

from keyfold import _native
from keyfold._codec import Codec
from keyfold._env_settings import EnvSettings
from keyfold._masks import MASKS, allowed, mask_in
from keyfold._points import Interface, mapped
from keyfold._spaces import Part

if TYPE_CHECKING:
    from keyfold._player import Player

Observations = ArrayLike | Mapping[str, Any] | tuple[Any, ...]
Actions = Observations
Mask = Observations | None
Values = NDArray[np.float32]


class Policy:
    """A trained policy, which maps raw observations to actions. It includes its normaliser.

    `path` is a `policy.safetensors` file. The policy takes observations and gives actions in the
    spaces that it was trained on. Pass a single observation, or a batch with any leading axes.

    A file in format version 1 does not record those spaces, so pass the environment as `env`.
    If you open a version 1 file without `env`, the policy counts discrete values from 0, and takes
    images with their channels last. A nested dictionary must then be passed as a flat one, with
    dotted keys such as `robot.arm`.

    A policy that was trained with `frame_stack` takes complete stacks of frames. A policy that was
    trained with `last_action` or `last_reward` takes a dictionary that has those parts. A `Player`
    builds both kinds of input for you. Only `value` and `q_values` need the parts of an observation
    that are in `critic_only`.
    """

    def __init__(self, path: str | PathLike[str], env: gymnasium.Env[Any, Any] | None = None):
        policy = _native.Policy(path)
        if env is not None:
            codec = Codec(env.observation_space, env.action_space, EnvSettings())
            policy = policy.in_terms_of(codec.interface())
        self.__setstate__(policy)

    @classmethod
    def from_sb3(
        cls, model: Any, vec_normalize: Any = None, *, env: gymnasium.Env[Any, Any] | None = None
    ) -> Self:
        """Converts a model of Stable-Baselines3, with its critics and its normaliser.

        >>> policy = keyfold.Policy.from_sb3(PPO.load("model.zip"))
        >>> policy.save("policy.safetensors")

        Args:
            model: A loaded PPO, A2C, DQN, SAC or TD3 model.
            vec_normalize: The `VecNormalize` that the model was trained with. A model's zip file
                does not hold it. The default is the one around the model's environment, if any.
            env: One of the model's environments, without vector wrappers. It is needed only for a
                model that was loaded without an environment, and whose images were transposed or
                whose frames were stacked. The policy then takes this environment's observations.

        Raises:
            ConfigError: If a part of the model has no counterpart. The message names the part.
        """
        # These modules build on this one.
        from keyfold.sb3._model import Model
        from keyfold.sb3._weights import policy_of

        return cls._of(policy_of(Model(model, vec_normalize, env)))

    @classmethod
    def _of(cls, policy: _native.Policy) -> Self:
        own = cls.__new__(cls)
        own.__setstate__(policy)
        return own

    def __getstate__(self) -> _native.Policy:
        return self._policy

    def __setstate__(self, policy: _native.Policy) -> None:
        described = json.loads(policy.interface)
        self._policy = policy
        self._interface = own = Interface(described) if described else None
        self._parts = own.observations if own else []
        self._action = own.action if own else None
        #: How many of the latest observations it sees.
        self.frame_stack: int = own.frame_stack if own else 1
        #: The parts of an observation that only its critic sees.
        self.critic_only: list[str] = policy.critic_only

    @property
    def is_recurrent(self) -> bool:
        """Whether the policy has a recurrent state. If so, act through a `Player` or `step`."""
        return self._policy.is_recurrent

    def _parts_in(self, observations: Any) -> list[Part]:
        """The parts that the actor needs, and the critic's own parts that `observations` have."""
        return [
            part
            for part in self._parts
            if part.name not in self.critic_only or part.is_in(observations)
        ]

    def _seen(self, observations: Any, mask: Any) -> tuple[dict[str, Any], Any]:
        if self.critic_only and isinstance(observations, Mapping):
            names = (name for name in self.critic_only if name.startswith("global_state"))
            if state := {name: observations[name] for name in names if name in observations}:
                # A central critic's parts stand beside the agent's own observation.
                own = {name: it for name, it in observations.items() if name not in state}
                is_plain = self._policy.has_unnamed_part and "observation" in own
                packed, mask = self._seen(own["observation"] if is_plain else own, mask)
                return packed | state, mask
        if mask is None and self._policy.takes_masks:
            mask = mask_in(observations)
            if mask is None and isinstance(observations, Mapping):
                mask = observations.get(MASKS)
        if mask is not None:
            mask = self._action.flags(mask) if self._action else allowed(mask)
        if self._parts and self.frame_stack == 1:
            parts = self._parts_in(observations) if self.critic_only else self._parts
            return {part.name: part.pack(observations) for part in parts}, mask
        return dict(observations) if isinstance(observations, Mapping) else {"": observations}, mask

    def act(
        self,
        observations: Observations,
        *,
        mask: Mask = None,
        key: _native.Key | None = None,
    ) -> Any:
        """Returns the action for one observation, or the actions for a batch with any leading axes.

        The action is greedy, unless you pass a `key` to sample with. A policy that was trained with
        action masks needs `mask`, which is `info["action_mask"]` or `env.action_masks()`.
        """
        if self.is_recurrent:
            raise ValueError("the policy is recurrent, so act through `keyfold.Player(policy)`")
        return self.step(observations, mask=mask, key=key)[0]

    def step(
        self,
        observations: Observations,
        *,
        mask: Mask = None,
        key: _native.Key | None = None,
        state: ArrayLike | None = None,
        starts: ArrayLike | None = None,
    ) -> tuple[Any, NDArray[Any] | None]:
        """Like `act`, but also returns a recurrent policy's next state.

        The default `state` is zeros. The state is also reset to zeros wherever `starts` marks a new
        episode.
        """
        actions, after = self._policy.step(self._seen(observations, mask), (state, starts), key)
        if own := self._interface:
            actions = own.action.unpack(actions, actions.shape[: actions.ndim - own.action_axes])
        # Gymnasium's tabular environments cannot look an array up.
        return mapped(lambda it: it if it.dtype.kind == "f" else it[()], actions), after

    def predict(
        self,
        observation: Observations,
        state: "Player | None" = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> "tuple[Any, Player]":
        """Acts greedily, with the signature of Stable-Baselines3's `predict`.

        >>> evaluate_policy(policy, MyEnv())

        It takes raw observations, one step at a time, and returns the actions and a state to pass
        to the next call.
        """
        # That module builds on this one.
        from keyfold._player import Player

        if not deterministic:
            raise ValueError("sampling needs a key; use `policy.act(observation, key=key)`")
        player = state or Player(self)
        return player.act(observation, False if episode_start is None else episode_start), player

    def _packed(self, actions: Actions) -> Any:
        return self._action.pack(actions, "actions") if self._action else actions

    def value(self, observations: Observations, *, mask: Mask = None) -> Values:
        """The discounted return that the policy expects from each observation.

        The return is in the units of the rewards that the agent was trained on, before any
        normalisation.

        For a recurrent policy, the first axis is time, and begins at the start of an episode. The
        same holds in `q_values`, `log_prob` and `entropy`.
        """
        return self._policy.value(self._seen(observations, mask))

    def q_values(
        self,
        observations: Observations,
        actions: Actions | None = None,
        *,
        mask: Mask = None,
    ) -> Values:
        """The Q-values of `actions`.

        Without `actions`, it returns the Q-values of all actions, with the shape `[..., choices]`.
        """
        given = None if actions is None else self._packed(actions)
        return self._policy.q_values(self._seen(observations, mask), given)

    def log_prob(
        self, observations: Observations, actions: Actions, *, mask: Mask = None
    ) -> Values:
        """The log-probability of `actions`.

        For continuous actions, it is the log-density under the policy's unclipped distribution.
        """
        return self._policy.log_prob(self._seen(observations, mask), self._packed(actions))

    def entropy(self, observations: Observations, *, mask: Mask = None) -> Values:
        """The entropy of the distribution that `log_prob` describes, in nats."""
        return self._policy.entropy(self._seen(observations, mask))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the policy as a safetensors file."""
        self._policy.save(path)

    def export_onnx(self, path: str | PathLike[str], *, int8: bool = False) -> None:
        """Writes the policy as ONNX, as `keyfold export` does. `int8` means `--quantize int8`."""
        self._policy.export(path, "onnx", None, int8)

    def export_stablehlo(self, path: str | PathLike[str], batch: int = 1) -> None:
        """Writes the policy as StableHLO text, which `keyfold.stablehlo.load` reads.

        The exported function takes `batch` observations at a time.
        """
        self._policy.export(path, "stablehlo", batch, False)

    def export_c(self, path: str | PathLike[str], *, int8: bool = False) -> None:
        """Writes the policy as a C file, with a header beside it."""
        self._policy.export(path, "c", None, int8)
