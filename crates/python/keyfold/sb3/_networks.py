"""A model's networks as a config's `network`, with their weights in keyfold's order."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from keyfold.sb3._model import Model, Part, refuse
from keyfold.sb3._recorded import Steps
from keyfold.sb3._tracing import trace

ACTIVATIONS = {"Tanh": "tanh", "ReLU": "relu", "ELU": "elu", "SiLU": "silu"}
STANDARD_EXTRACTORS = ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
Arrays = list[NDArray[Any]]


class Stack(NamedTuple):
    """One of a model's networks."""

    extractor: Any
    #: The dense layers and their activations.
    hidden: list[Any]
    #: The last layer's `[inputs, outputs]` weight, and its bias.
    head: Arrays


@dataclass
class Networks:
    config: dict[str, Any]
    #: The arrays of each network in a policy, by the start of their names there.
    arrays: dict[str, Arrays]
    #: How a run of the config will train differently from the model.
    differences: list[str] = field(default_factory=list)
    #: Why the model's critics are not in `arrays`, if they are not.
    without_critics: str | None = None


def array_of(parameter: Any) -> NDArray[Any]:
    return np.array(parameter.detach().cpu().float().numpy())


def _kind(module: Any) -> str:
    """A class's name, unless the class is the user's own."""
    is_standard = type(module).__module__.startswith(("torch.nn.", "stable_baselines3."))
    return type(module).__name__ if is_standard else ""


def _linear(layer: Any) -> Arrays:
    if _kind(layer) != "Linear":
        refuse(f"the layer `{layer}` in this place")
    weight = array_of(layer.weight).T
    return [weight, np.zeros(weight.shape[1]) if layer.bias is None else array_of(layer.bias)]


def _stacks(own: Model) -> tuple[Stack, list[Stack]]:
    """The actor and the critics."""
    policy = own.policy
    if own.is_on_policy:
        layers = policy.mlp_extractor
        if _kind(layers) != "MlpExtractor":
            refuse(f"`{type(layers).__name__}` in place of `MlpExtractor`")
        head = _linear(policy.action_net)
        if isinstance(own.model.action_space, spaces.MultiBinary):
            # Keyfold has a logit for each of a switch's two positions.
            head = [np.stack([0 * it, it], -1).reshape(*it.shape[:-1], -1) for it in head]
        actor = Stack(policy.pi_features_extractor, list(layers.policy_net), head)
        value = _linear(policy.value_net)
        return actor, [Stack(policy.vf_features_extractor, list(layers.value_net), value)]
    if own.algorithm == "dqn":
        *hidden, last = policy.q_net.q_net
        return Stack(policy.q_net.features_extractor, hidden, _linear(last)), []
    network = policy.actor
    if own.algorithm == "td3":
        *hidden, last, _tanh = network.mu
        head = _linear(last)
    elif network.use_sde:
        if network.clip_mean != 2:
            refuse(f"`clip_mean={network.clip_mean}`", "it clips such means to 2")
        hidden = list(network.latent_pi)
        head = _linear(network.mu[0])
    else:
        hidden = list(network.latent_pi)
        halves = zip(_linear(network.mu), _linear(network.log_std), strict=True)
        head = [np.concatenate(pair, -1) for pair in halves]
    extractor = policy.critic.features_extractor
    critics = [Stack(extractor, list(it)[:-1], _linear(it[-1])) for it in policy.critic.q_networks]
    return Stack(network.features_extractor, hidden, head), critics


def _widths(stack: Stack) -> list[int]:
    return [layer.out_features for layer in stack.hidden if _kind(layer) == "Linear"]


def _dense_arrays(stack: Stack) -> Arrays:
    """The arrays of the hidden layers, which alternate with activations, and of the last layer."""
    return [array for layer in stack.hidden[::2] for array in _linear(layer)] + stack.head


def _cnn_of(extractor: Any, part: Part) -> Any:
    own = extractor.extractors[part.name] if part.name else extractor
    return own if _kind(own) == "NatureCNN" else None


def _activation(own: Model, stacks: list[Stack]) -> str | None:
    """The one activation of all layers, if keyfold's built-in layers can express the networks."""
    found = set()
    for extractor, hidden, _ in stacks:
        is_alternating = [_kind(it) == "Linear" for it in hidden] == [True, False] * (
            len(hidden) // 2
        )
        if _kind(extractor) not in STANDARD_EXTRACTORS or not is_alternating:
            return None
        if _kind(extractor) != "FlattenExtractor":
            found |= {"relu" for part in own.parts if _cnn_of(extractor, part)}
        for layer in hidden[1::2]:
            is_usual = getattr(layer, "alpha", 1) == 1
            found.add(ACTIVATIONS.get(_kind(layer), "") if is_usual else "")
    return None if len(found) > 1 or "" in found else next(iter(found), "tanh")


def _cnn_layers(cnn: Any) -> list[dict[str, Any]]:
    def conv(layer: Any) -> dict[str, Any]:
        sizes = layer.out_channels, layer.kernel_size[0], layer.stride[0]
        return {"conv": dict(zip(("filters", "kernel", "stride"), sizes, strict=True))}

    return [*map(conv, cnn.cnn[:-1:2]), {"dense": cnn.features_dim}]


def _cnn_arrays(cnn: Any, part: Part) -> Arrays:
    """PyTorch has the channels first, and keyfold has them last."""
    arrays = []
    for layer in cnn.cnn[:-1:2]:
        arrays += [array_of(layer.weight).transpose(2, 3, 1, 0), array_of(layer.bias)]
    arrays[0] = arrays[0] * part.factor
    weight, bias = _linear(cnn.linear[0])
    by_channel = weight.reshape(len(arrays[-1]), -1, len(bias))
    return [*arrays, by_channel.transpose(1, 0, 2).reshape(weight.shape), bias]


def _built_in_arrays(own: Model, stack: Stack) -> tuple[Arrays, Arrays]:
    """The arrays of a network's convolutional parts, and of the rest of it."""
    of_parts: Arrays = []
    rest = _dense_arrays(stack)
    rest[0] = rest[0].copy()
    start = 0
    for part in own.parts:
        if cnn := _cnn_of(stack.extractor, part):
            of_parts += _cnn_arrays(cnn, part)
            start += cnn.features_dim
        else:
            weight = rest[0][start + part.order] * part.factor
            rest[0][start : start + len(part.order)] = weight
            rest[1] = rest[1] + part.offset @ weight
            start += len(part.order)
    return of_parts, rest


def _built_in(own: Model, actor: Stack, critics: list[Stack], activation: str) -> Networks:
    is_orthogonal = getattr(own.policy, "ortho_init", False)
    config: dict[str, Any] = {
        "hidden": _widths(actor),
        "activation": activation,
        "init": "orthogonal" if is_orthogonal else "uniform",
    }
    if critics and _widths(critics[0]) != _widths(actor):
        config["critic_hidden"] = _widths(critics[0])
    cnns = {it.name: cnn for it in own.parts if (cnn := _cnn_of(actor.extractor, it))}
    is_shared = bool(cnns and critics) and critics[0].extractor is actor.extractor
    if cnns:
        config["parts"] = {name: _cnn_layers(cnn) for name, cnn in cnns.items()}
    if cnns and critics:
        config["shared"] = "conv" if is_shared else "none"
    named = {"actor.network": actor} | {f"critic.networks.{i}": it for i, it in enumerate(critics)}
    arrays: dict[str, Arrays] = {}
    for name, stack in named.items():
        of_parts, rest = _built_in_arrays(own, stack)
        arrays |= {"shared": of_parts, name: rest} if is_shared else {name: of_parts + rest}
    return Networks(config, arrays)


def _add_action_critics(own: Model, networks: Networks, critics: list[Stack]) -> Steps:
    """Gives each critic its own copy of the extractor, and returns that extractor's steps."""
    steps, body = trace(own, critics[0].extractor, [])
    networks.config["critic_hidden"] = _widths(critics[0])
    if [_kind(it) for it in critics[0].hidden] != ["Linear", "ReLU"] * len(_widths(critics[0])):
        networks.without_critics = "the critics' hidden layers use ReLU, so they start untrained"
        return steps
    for at, critic in enumerate(critics):
        networks.arrays[f"critic.networks.{at}"] = body + _dense_arrays(critic)
    return steps


def _recorded(own: Model, actor: Stack, critics: list[Stack]) -> Networks:
    steps, body = trace(own, actor.extractor, actor.hidden)
    config = {"kind": "python:keyfold.sb3:RecordedNetwork", "steps": steps}
    networks = Networks(config, {"actor.network": body + actor.head})
    modules = list(actor.extractor.modules())
    if any(_kind(it).startswith("Dropout") and it.p for it in modules):
        networks.differences.append("the feature extractor's dropout is left out")
    if any(_kind(it).startswith("BatchNorm") for it in modules):
        networks.differences.append("batch normalisation keeps the statistics that it has now")
    if not critics:
        return networks
    critic = critics[0]
    is_shared = critic.extractor is actor.extractor
    if own.is_on_policy and is_shared and not (actor.hidden or critic.hidden):
        config["shared"] = "all"
        networks.arrays = {"shared": body, "actor.network": actor.head}
        networks.arrays["critic.networks.0"] = critic.head
        return networks
    if own.is_on_policy:
        critic_steps, critic_body = trace(own, critic.extractor, critic.hidden)
        networks.arrays["critic.networks.0"] = critic_body + critic.head
    else:
        critic_steps = _add_action_critics(own, networks, critics)
    if critic_steps != steps:
        config["critic_steps"] = critic_steps
    if (is_shared or len(critics) > 1) and any(True for _ in critic.extractor.parameters()):
        networks.differences.append(
            "the actor and each critic train their own copy of the feature extractor"
        )
    return networks


def networks_of(own: Model) -> Networks:
    """Keyfold's built-in layers where they can express the networks, or else a recording."""
    actor, critics = _stacks(own)
    activation = _activation(own, [actor, *critics])
    if activation is None:
        return _recorded(own, actor, critics)
    return _built_in(own, actor, critics, activation)
