"""Records a PyTorch feature extractor as the steps of a `RecordedNetwork`."""

import copy
import operator
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keyfold._native import ConfigError
from keyfold.sb3._model import Model, Part, refuse
from keyfold.sb3._operations import OPERATIONS
from keyfold.sb3._recorded import Steps

#: PyTorch's operations that only change an array's shape, or copy it.
RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze", "clone", "alias", "detach")
#: Its operations whose first result is the one that matters.
WITH_EXTRA_RESULTS = (
    "_native_batch_norm_legit_no_training",
    "max",
    "max_pool2d_with_indices",
    "min",
    "native_layer_norm",
)
#: Its keywords that say only where and how an array is stored.
STORAGE = ("device", "dtype", "layout", "memory_format", "pin_memory")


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
            table = torch.export.default_decompositions()
            # Attention's softmax would otherwise become a search for rows that are all masked.
            table.pop(torch.ops.aten._safe_softmax.default)
            return program.run_decompositions(table), inputs
    except Exception as error:
        raise ConfigError(
            f"`torch.export` cannot record `{type(extractor).__name__}`; its `forward` must not "
            "branch on the values of observations"
        ) from error


def _name_of(node: Any) -> str:
    return str(node.target.__name__.partition(".")[0])


def _refuse_node(node: Any, what: str) -> None:
    modules = list(node.meta.get("nn_module_stack", {}).values())
    inside = f", in `{modules[-1][1].rpartition('.')[2]}`" if modules else ""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    users = [f" ({path}:{line})" for path, line in frames if "torch" not in Path(path).parts]
    refuse(
        f"{what}{inside}{users[-1] if users else ''}",
        "rewrite that line with the operations that docs/from-sb3.md lists, and load the same "
        "weights",
    )


def trace(own: Model, extractor: Any, hidden: list[Any]) -> tuple[Steps, list[NDArray[Any]]]:
    """The steps of a `RecordedNetwork` for these layers, and the values of its parameters."""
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
    steps: Steps = []
    parameters: list[NDArray[Any]] = []
    positions: dict[Any, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            return {"step": positions[value]}
        return [plain(item) for item in value] if isinstance(value, list | tuple) else value

    def placeholder(node: Any) -> dict[str, Any]:
        if node.name not in stored:
            part, example = next(inputs)
            form = _input(part, list(example.shape))
            if part.statistics:
                # The offset is a parameter, so that the steps do not depend on the statistics.
                parameters.append(part.offset)
                steps.append({"parameter": {"shape": [part.offset.size], "is_gain": False}})
                form["offset"] = {"step": len(steps) - 1}
            return {"input": form}
        tensor = tensors[stored[node.name]]
        values = tensor.detach().float().numpy()
        if not tensor.requires_grad:
            return {"constant": values.tolist()}
        parameters.append(values)
        is_gain = values.ndim == 1 and not stored[node.name].endswith("bias")
        return {"parameter": {"shape": list(values.shape), "is_gain": is_gain}}

    def result(node: Any, at: int, shape: list[int]) -> list[Any]:
        """The call that gives one of an operation's several results."""
        if _name_of(node) == "split_with_sizes":
            whole, sizes, *axis = node.args
            start = sum(sizes[:at])
            return ["slice", plain(whole), *(axis or [0]), start, start + sizes[at]]
        if at != 0 or _name_of(node) not in WITH_EXTRA_RESULTS:
            _refuse_node(node, f"result {at} of PyTorch's `{_name_of(node)}`")
        return ["reshape", plain(node), shape]

    def operation(node: Any) -> dict[str, Any]:
        name = _name_of(node)
        value = node.meta["val"]
        if node.target is operator.getitem:
            return {"call": result(node.args[0], node.args[1], list(value.shape))}
        if name in RESHAPES:
            return {"call": ["reshape", plain(node.args[0]), list(value.shape)]}
        if name == "_to_copy":
            integer = "bool" if value.dtype == torch.bool else "int32"
            dtype = "float32" if value.dtype.is_floating_point else integer
            return {"call": ["to", plain(node.args[0]), dtype]}
        if name not in OPERATIONS:
            _refuse_node(node, f"PyTorch's `{name}`")
        given = {key: it for key, it in node.kwargs.items() if key not in STORAGE}
        keywords = {key: plain(it) for key, it in given.items() if it is not None}
        return {"call": [name, *plain(node.args)], **({"keywords": keywords} if keywords else {})}

    # Assertions compute nothing, and each piece of a split becomes a slice.
    skipped = ("_assert_", "split_with_sizes")
    *nodes, output = (
        it for it in program.graph.nodes if not any(part in str(it.target) for part in skipped)
    )
    for node in nodes:
        steps.append(placeholder(node) if node.op == "placeholder" else operation(node))
        positions[node] = len(steps) - 1
    steps.append({"call": ["reshape", plain(output.args[0][-1]), [-1]]})
    return steps, parameters
