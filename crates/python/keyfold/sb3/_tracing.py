"""Records a PyTorch feature extractor as the options of an `Extractor`."""

import copy
import operator
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyfold._native import ConfigError
from keyfold.sb3._extractor import OPERATIONS
from keyfold.sb3._model import Model, Part, refuse

#: PyTorch's operations that only change an array's shape, or copy it.
RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze", "clone", "alias", "detach")
#: Its operations whose first result is the one that matters.
WITH_EXTRA_RESULTS = ("max_pool2d_with_indices", "native_layer_norm")


def _input(part: Part, shape: list[int]) -> dict[str, Any]:
    """How keyfold's form of a part becomes the model's."""
    grid = np.argsort(part.order).reshape(part.space.shape if len(shape) > 3 else -1)
    # The strides show in which order keyfold has the axes.
    strides = [
        grid[(0,) * at + (min(1, n - 1),) + (0,) * (grid.ndim - at - 1)]
        for at, n in enumerate(grid.shape)
    ]
    axes = np.argsort(np.negative(strides), kind="stable")
    return {
        "part": part.name,
        "sides": [grid.shape[axis] for axis in axes],
        "axes": np.argsort(axes).tolist(),
        "shape": shape,
        "factor": part.factor,
    }


def _exported(own: Model, extractor: Any, hidden: list[Any]) -> tuple[Any, list[Any]]:
    """The network in PyTorch's small set of core operations, and the inputs that it was run on."""
    import torch
    from stable_baselines3.common.preprocessing import preprocess_obs

    names = [part.name for part in own.parts]

    class Body(torch.nn.Module):  # type: ignore[misc, unused-ignore]
        def __init__(self) -> None:
            super().__init__()
            self.layers = torch.nn.Sequential(*copy.deepcopy([extractor, *hidden]))

        def forward(self, *parts: Any) -> Any:
            return self.layers(parts[0] if names == [""] else dict(zip(names, parts, strict=True)))

    inputs = [preprocess_obs(torch.zeros(1, *it.space.shape), it.space) for it in own.parts]
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(Body().cpu().eval(), tuple(inputs))
            return program.run_decompositions(), inputs
    except Exception as error:
        raise ConfigError(
            f"`torch.export` cannot record `{type(extractor).__name__}`; its `forward` must not "
            "branch on the values of observations"
        ) from error


def _refuse_node(node: Any, name: str) -> None:
    modules = list(node.meta.get("nn_module_stack", {}).values())
    inside = f", in `{modules[-1][1].rpartition('.')[2]}`" if modules else ""
    refuse(
        f"PyTorch's `{name}`{inside}",
        "write the network as a `keyfold.Network`, and train it on the model's episodes with `bc`",
    )


def trace(
    own: Model, extractor: Any, hidden: list[Any]
) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """The options of an `Extractor` for these layers, and the values of its parameters."""
    import torch

    program, examples = _exported(own, extractor, hidden)
    signature = program.graph_signature
    tensors = program.state_dict | program.constants
    stored = (
        signature.inputs_to_parameters
        | signature.inputs_to_buffers
        | signature.inputs_to_lifted_tensor_constants
    )
    inputs = iter(zip(own.parts, examples, strict=True))
    steps: list[dict[str, Any]] = []
    parameters: list[NDArray[Any]] = []
    positions: dict[Any, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return {"step": positions[value]}
        return [plain(item) for item in value] if isinstance(value, list | tuple) else value

    def placeholder(node: Any) -> dict[str, Any]:
        if node.name not in stored:
            part, example = next(inputs)
            return {"input": _input(part, list(example.shape))}
        tensor = tensors[stored[node.name]]
        values = tensor.detach().float().numpy()
        if not tensor.requires_grad:
            return {"constant": values.tolist()}
        parameters.append(values)
        is_gain = values.ndim == 1 and not stored[node.name].endswith("bias")
        return {"parameter": {"shape": list(values.shape), "is_gain": is_gain}}

    def operation(node: Any) -> dict[str, Any]:
        name = node.target.__name__.partition(".")[0]
        first: Any = node.args[0] if node.args else None
        if node.target is operator.getitem:
            if (
                node.args[1] != 0
                or first.target.__name__.partition(".")[0] not in WITH_EXTRA_RESULTS
            ):
                _refuse_node(first, first.target.__name__)
            name = "alias"
        is_float = getattr(node.meta["val"], "dtype", torch.float32) == torch.float32
        if name in RESHAPES or (name == "_to_copy" and is_float):
            return {"call": ["reshape", plain(first), list(node.meta["val"].shape)]}
        if name not in OPERATIONS:
            _refuse_node(node, name)
        keywords = {key: plain(it) for key, it in node.kwargs.items() if it is not None}
        return {"call": [name, *plain(node.args)], **({"keywords": keywords} if keywords else {})}

    # These nodes only assert the types of tensors.
    *nodes, output = (it for it in program.graph.nodes if "_assert_" not in str(it.target))
    for node in nodes:
        steps.append(placeholder(node) if node.op == "placeholder" else operation(node))
        positions[node] = len(steps) - 1
    steps.append({"call": ["reshape", plain(output.args[0][-1]), [-1]]})
    return {"steps": steps}, parameters
