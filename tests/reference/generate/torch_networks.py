"""Networks of keyfold's configs, built from PyTorch's modules, for `gen_layers.py`."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from cases import Suite, Tolerance

Arrays = dict[str, Any]


class Params:
    """Draws each parameter when it is first used, under keyfold's name and in its layout."""

    def __init__(self, s: Suite, config: Arrays) -> None:
        self.s = s
        self.drawn: dict[str, Tensor] = {}
        self.activation = getattr(functional, config.get("activation", "tanh"))
        self.layer_norm = config.get("layer_norm", False)

    def __call__(self, name: str, *shape: int) -> Tensor:
        if name not in self.drawn:
            self.drawn[name] = torch.tensor(self.s.floats(*shape, scale=0.4), requires_grad=True)
        return self.drawn[name]

    def linear(self, name: str, x: Tensor, width: int) -> Tensor:
        weight = self(f"{name}.weight", x.shape[-1], width)
        return functional.linear(x, weight.T, self(f"{name}.bias", width))

    def dense(self, name: str, x: Tensor, width: int) -> Tensor:
        x = self.linear(f"{name}.layers.0", x, width)
        if self.layer_norm:
            scale, bias = (self(f"{name}.norms.0.{it}", width) for it in ("scale", "bias"))
            x = functional.layer_norm(x, [width], scale, bias)
        return self.activation(x)

    def residual(self, name: str, x: Tensor, width: int) -> Tensor:
        if x.shape[-1] != width:
            x = self.linear(f"{name}.projection", x, width)
        return x + self.linear(f"{name}.output", self.dense(f"{name}.hidden", x, width), width)

    def conv(self, name: str, x: Tensor, filters: int, kernel: Any, **sliding: Any) -> Tensor:
        """`x` has its channels first, and one or two more axes."""
        sides = kernel if x.ndim == 4 else [1, kernel]
        weight = self(f"{name}.weight", *sides, x.shape[1], filters).permute(3, 2, 0, 1)
        bias = self(f"{name}.bias", filters)
        if x.ndim == 4:
            return self.activation(functional.conv2d(x, weight, bias, **sliding))
        return self.activation(functional.conv1d(x, weight[:, :, 0], bias, **sliding))

    def attention(self, name: str, entities: Tensor, width: int, heads: int, blocks: int) -> Tensor:
        """The summary of one set, which has only the entities that are present."""
        module = nn.MultiheadAttention(width, heads)
        x = self.dense(f"{name}.input", entities, width)
        for block in (f"{name}.blocks.{at}" for at in range(blocks)):
            roles = [f"{block}.{role}" for role in ("query", "key", "value")]
            weights = [self(f"{it}.weight", width, heads, width // heads) for it in roles]
            biases = [self(f"{it}.bias", heads, width // heads) for it in roles]
            own = {
                "in_proj_weight": torch.cat([it.flatten(1).T for it in weights]),
                "in_proj_bias": torch.cat([it.flatten() for it in biases]),
                "out_proj.weight": self(f"{block}.output.weight", width, width).T,
                "out_proj.bias": self(f"{block}.output.bias", width),
            }
            x = x + functional_call(module, own, (x, x, x))[0]
            x = self.residual(f"{block}.feed_forward", x, width)
        return x.mean(0)

    def gates(self, name: str, count: int, inputs: int, units: int) -> dict[str, Tensor]:
        """The parameters of a PyTorch cell, except its second bias."""
        gates = range(count)
        return {
            "weight_ih": torch.cat(
                [self(f"{name}.input.{g}.weight", inputs, units).T for g in gates]
            ),
            "bias_ih": torch.cat([self(f"{name}.input.{g}.bias", units) for g in gates]),
            "weight_hh": torch.cat([self(f"{name}.recurrent.{g}", units, units).T for g in gates]),
        }

    def lstm(self, name: str, x: Tensor, state: Tensor) -> Tensor:
        units = state.shape[-1] // 2
        own = self.gates(name, 4, x.shape[-1], units) | {"bias_hh": torch.zeros(4 * units)}
        cell = nn.LSTMCell(x.shape[-1], units)
        return torch.cat(functional_call(cell, own, (x, state.chunk(2, -1))), -1)

    def gru(self, name: str, x: Tensor, state: Tensor) -> Tensor:
        units = state.shape[-1]
        bias = torch.cat([torch.zeros(2 * units), self(f"{name}.candidate_bias", units)])
        own = self.gates(name, 3, x.shape[-1], units) | {"bias_hh": bias}
        return functional_call(nn.GRUCell(x.shape[-1], units), own, (x, state))


def add(
    s: Suite,
    tolerance: Tolerance,
    config: Arrays,
    given: Arrays,
    fixed: Arrays,
    forward: Callable[..., Tensor],
) -> None:
    """A case whose gradients are with respect to the parameters and the `given` arrays."""
    params = Params(s, config)
    inputs = {name: torch.tensor(array, requires_grad=True) for name, array in given.items()}
    output = forward(params, **inputs)
    weights = s.floats(*output.shape, digits=1)
    output.backward(torch.tensor(weights))
    inputs |= params.drawn
    kwargs = {
        "config": json.dumps(config),
        "inputs": {name: it.detach().numpy() for name, it in inputs.items()},
        "weights": weights,
    }
    grads = {name: it.grad.numpy() for name, it in inputs.items()}
    expect = {"output": output.detach().numpy(), "grads": grads}
    s.add("network", [], kwargs | fixed, expect=expect, tol=tolerance)


def add_residual(s: Suite, tolerance: Tolerance, style: Arrays) -> None:
    width = s.size(5, 9)
    config = style | {"layers": [{"residual": width}, {"dense": 4}, {"residual": 4}]}

    def forward(p: Params, x: Tensor) -> Tensor:
        return p.residual("body.2", p.dense("body.1", p.residual("body", x, width), 4), 4)

    add(s, tolerance, config, {"x": s.floats(s.size(1, 5), 3)}, {}, forward)


def add_recurrent(s: Suite, tolerance: Tolerance, steps: list[int], has_gru: bool) -> None:
    """An LSTM, perhaps before a GRU. The output is the features, and then the state."""
    units = s.pick(1, 5, 8)
    batch = s.size(1, 4)
    starts = np.asarray(s.rng.random([*steps, batch]) < 0.25)
    config = {"layers": [{"lstm": units}, *[{"gru": 3}] * has_gru]}

    def forward(p: Params, x: Tensor, state: Tensor) -> Tensor:
        outputs = []
        for row, start in zip(x.reshape(-1, batch, 4), starts.reshape(-1, batch), strict=True):
            before = torch.where(torch.tensor(start)[:, None], 0, state)
            state = p.lstm("body", row, before[:, : 2 * units])
            features = state[:, :units]
            if has_gru:
                features = p.gru("gru", features, before[:, 2 * units :])
                state = torch.cat([state, features], -1)
            outputs.append(torch.cat([features, state], -1))
        return torch.stack(outputs).reshape(*steps, batch, -1)

    given = {"x": s.floats(*steps, batch, 4), "state": s.floats(batch, 2 * units + 3 * has_gru)}
    add(s, tolerance, config, given, {"starts": starts}, forward)


def add_conv1d(s: Suite, tolerance: Tolerance) -> None:
    first = {"filters": s.pick(3, 6), "kernel": s.size(2, 5), "stride": s.size(1, 2), "padding": 1}
    second = {"filters": 5, "kernel": 2}
    config = {"layers": [{"conv1d": first | {"pool": 2}}, {"conv1d": second}, {"dense": 3}]}

    def forward(p: Params, x: Tensor) -> Tensor:
        x = functional.max_pool1d(p.conv("body.towers.0.layers.0", x.movedim(-1, 1), **first), 2)
        x = p.conv("body.towers.0.layers.1", x, **second)
        return p.dense("body.mlp", x.movedim(1, -1).flatten(1), 3)

    add(s, tolerance, config, {"x": s.floats(3, s.size(12, 15), s.size(1, 3))}, {}, forward)


def add_rectangles(s: Suite, tolerance: Tolerance, kernel: list[int]) -> None:
    conv = {"filters": s.pick(2, 6), "kernel": kernel, "stride": [1, 2], "padding": [1, 0]}
    config = {"layers": [{"conv": conv | {"pool": [2, 1], "pooling": "average"}}]}

    def forward(p: Params, x: Tensor) -> Tensor:
        x = functional.avg_pool2d(
            p.conv("body.towers.0.layers.0", x.movedim(-1, 1), **conv), [2, 1]
        )
        return x.movedim(1, -1).flatten(1)

    add(s, tolerance, config, {"x": s.floats(2, 5, 7, 2)}, {}, forward)


def add_embedding(s: Suite, tolerance: Tolerance, channels: list[int]) -> None:
    """A grid of codes from -1 to 3, beside a vector. Each channel has its own table."""
    codes = s.rng.integers(-1, 4, [3, 4, 2, *channels])
    conv = {"filters": 5, "kernel": [3, 1]}
    config = {"parts": {"codes": [{"embed": 3}, {"conv": conv}]}, "layers": []}

    def forward(p: Params, x: Tensor) -> Tensor:
        tables = p("body.towers.0.table", *channels, 5, 3).reshape(-1, 5, 3)
        planes = torch.tensor(codes + 1).reshape(3, 4, 2, -1).unbind(-1)
        vectors = [functional.embedding(*pair) for pair in zip(planes, tables, strict=True)]
        seen = p.conv("body.towers.0.1.layers.0", torch.cat(vectors, -1).movedim(-1, 1), **conv)
        return torch.cat([x, seen.movedim(1, -1).flatten(1)], -1)

    add(s, tolerance, config, {"x": s.floats(3, 2)}, {"codes": codes.astype(np.float32)}, forward)


def add_attention(s: Suite, tolerance: Tolerance, style: Arrays, heads: int, blocks: int) -> None:
    """The first set is full, and the second is empty."""
    present = s.rng.random([5, 6]) < 0.6
    present[0] = True
    present[1] = False
    sizes = {"width": 6, "heads": heads, "blocks": blocks}
    layers = [{"dense": 4}, {"attention": sizes | {"present": "flags"}}]
    config = style | {"parts": {"x": layers}, "layers": []}

    def forward(p: Params, x: Tensor) -> Tensor:
        def summary(entities: Tensor) -> Tensor:
            return p.attention("body.towers.0.1", p.dense("body.towers.0", entities, 4), **sizes)

        sets = [entities[flags] for entities, flags in zip(x, torch.tensor(present), strict=True)]
        return torch.stack([summary(it) if len(it) else torch.zeros(6) for it in sets])

    fixed = {"flags": present.astype(np.float32)}
    add(s, tolerance, config, {"x": s.floats(5, 6, 3)}, fixed, forward)


def add_all(s: Suite, tolerance: Tolerance) -> None:
    normed = {"activation": "silu", "layer_norm": True}
    for style in ({}, normed):
        add_residual(s, tolerance, style)
    for steps, has_gru in ([], False), ([1], False), ([7], False), ([], True), ([5], True):
        add_recurrent(s, tolerance, steps, has_gru)
    for _ in range(3):
        add_conv1d(s, tolerance)
    for kernel in [3, 1], [2, 4]:
        add_rectangles(s, tolerance, kernel)
    for channels in [], [2]:
        add_embedding(s, tolerance, channels)
    for style, heads, blocks in ({}, 1, 1), ({}, 2, 2), (normed, 3, 1):
        add_attention(s, tolerance, style, heads, blocks)
