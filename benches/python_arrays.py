"""Times `keyfold.array` against its peers: `python benches/python_arrays.py [eager] [calls] [dqn]`.

It needs a release build of the Python package, JAX, optax and PyTorch. The process is pinned to one
core and measures its CPU time. The contenders take turns, and each figure is a median.
"""

import copy
import os
import statistics
import sys
import time
import timeit
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import keyfold
import keyfold.array

EXAMPLE = Path(__file__).parents[1] / "examples/array_dqn.py"

#: `x` and `y` are `float32[8, 8]`, `v` is `float32[8]`, and `rows` is `int32[4]`.
OPERATIONS = [
    "x + y",
    "x * 2.0",
    "x + v",
    "x > y",
    "x @ y",
    "np.tanh(x)",
    "np.maximum(x, 0.0)",
    "np.where(x > 0, x, y)",
    "np.clip(x, -1.0, 1.0)",
    "x.sum()",
    "x.mean(axis=0)",
    "v.argmax()",
    "x.astype('int32')",
    "np.concatenate([x, y])",
    "np.zeros((8, 8), 'float32')",
    "x[rows]",
    "x.reshape(4, 16)",
    "x.T",
    "x[2]",
    "x[1:5, ::2]",
]


def medians(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    times = [[measure() for measure in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*times, strict=True)), strict=True))


def per_call(statement: str, names: dict[str, Any], calls: int) -> Callable[[], float]:
    timer = timeit.Timer(statement, timer=time.process_time, globals=names)
    timer.timeit(100)
    return lambda: timer.timeit(calls) / calls


def report(name: str, seconds: dict[str, float]) -> None:
    ours, *_ = seconds.values()
    cells = [f"{who} {1e6 * time:8.3f} us" for who, time in seconds.items()]
    ratios = [f"{ours / time:.2f} of {who}'s" for who, time in list(seconds.items())[1:]]
    print(f"{name:32}", *cells, *ratios, sep="  ", flush=True)


def eager() -> None:
    x, y = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
    values = {"x": x, "y": y, "v": x[0].copy(), "rows": np.array([5, 0, 3, 3], np.int32)}
    names = {
        "keyfold": keyfold.array.device_put(values) | {"np": keyfold.array.numpy},
        "NumPy": values | {"np": np},
    }
    for statement in OPERATIONS:
        contenders = {who: per_call(statement, own, 20_000) for who, own in names.items()}
        report(statement, medians(contenders, 15))


def load_example(on_jax: bool) -> Any:
    """The example as a module, with only its imports changed for JAX."""
    source = EXAMPLE.read_text()
    if on_jax:
        source = source.replace("import keyfold.array.optim as", "import optax as")
        source = source.replace("import keyfold.array", "import jax")
    module = types.ModuleType("array_dqn")
    exec(compile(source, EXAMPLE, "exec"), vars(module))
    return module


def calls() -> None:
    def names_of(example: Any) -> dict[str, Any]:
        jax = example.jax
        return {
            "add": jax.jit(lambda x, y: x + y),
            "scale": jax.jit(lambda tree: jax.tree.map(lambda leaf: leaf * 0.5, tree)),
            "act": example.greedy_action,
            "x": jax.numpy.ones(8),
            "tree": {name: jax.numpy.ones(8) for name in "abcdefghij"},
            "params": example.Agent(0).learner.params,
            "observation": np.ones(4, np.float32),
        }

    names = {"keyfold": names_of(load_example(False)), "JAX": names_of(load_example(True))}
    for statement in ("add(x, x)", "scale(tree)", "int(act(params, observation))"):
        contenders = {who: per_call(statement, own, 5_000) for who, own in names.items()}
        report(statement, medians(contenders, 15))


class TorchAgent:
    """The example's agent in PyTorch."""

    def __init__(self, widths: list[int]) -> None:
        import torch

        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.torch = torch
        layers = []
        for inputs, outputs in zip(widths[:-1], widths[1:], strict=True):
            layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
        self.online = torch.nn.Sequential(*layers[:-1])
        self.target = copy.deepcopy(self.online)
        self.optimizer = torch.optim.Adam(self.online.parameters(), 1e-3, fused=True)

    def act(self, observation: Any) -> int:
        with self.torch.inference_mode():
            return int(self.online(self.torch.tensor(observation)).argmax())

    def learn(self, sample: keyfold.Sample) -> None:
        tensor = self.torch.tensor
        batch = sample.batch
        with self.torch.no_grad():
            following = tensor(batch["next_observation"])
            best = self.online(following).argmax(1, keepdim=True)
            later = self.target(following).gather(1, best)[:, 0]
            target = tensor(batch["reward"]) + tensor(sample.discounts) * later
        actions = tensor(batch["action"]).long()[:, None]
        chosen = self.online(tensor(batch["observation"])).gather(1, actions)[:, 0]
        self.optimizer.zero_grad()
        (target - chosen).square().mean().backward()
        self.optimizer.step()

    def update_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())


def dqn() -> None:
    ours = load_example(on_jax=False)
    on_jax = load_example(on_jax=True)

    def per_step(new_agent: Callable[[], Any]) -> Callable[[], float]:
        def measure(steps: int = ours.STEPS) -> float:
            agent = new_agent()
            start = time.process_time()
            list(ours.train(agent, steps, seed=0))
            return (time.process_time() - start) / steps

        # This short run compiles, so that no round pays for compiling.
        measure(2 * ours.WARMUP)
        return measure

    contenders = {
        "keyfold": per_step(lambda: ours.Agent(0)),
        "JAX": per_step(lambda: on_jax.Agent(0)),
        "PyTorch": per_step(lambda: TorchAgent(ours.WIDTHS)),
    }
    report("a step of the DQN", medians(contenders, 3))


def main() -> None:
    parts = {"eager": eager, "calls": calls, "dqn": dqn}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"there is no part {unknown.pop()}; the parts are {', '.join(parts)}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
