"""Times the features beside plain training, small and large: `python benches/features.py [TEXT]`.

It needs the Python package with its `data` extra, and a C compiler. `TEXT` picks the groups whose
names contain it. Each figure is the best of three runs on one thread.
"""

import ctypes
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

import keyfold

#: What is timed, its seconds, and the unit that they are for.
Figure = tuple[str, float, str]

CALLER = """void policy_act(void *observation, void *action);
void repeat(void *observation, void *action, int calls) {
    while (calls--) policy_act(observation, action);
}
"""


class Idle(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """Gives the same observations whatever is done, so that its steps cost next to nothing."""

    def __init__(self, count: int, observations: Any, actions: Any, has_masks: bool = False):
        self.num_envs = count
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
        self.single_observation_space = observations
        self.single_action_space = actions
        self.observation_space = batch_space(observations, count)
        self.action_space = batch_space(actions, count)
        self.observation_space.seed(0)
        self.seen = self.observation_space.sample()
        self.info: dict[str, Any] = {}
        if has_masks:
            self.info["action_mask"] = np.arange(count * actions.n).reshape(count, -1) % 3 > 0

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        return self.seen, self.info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        never = np.zeros(self.num_envs, bool)
        return self.seen, np.ones(self.num_envs), never, never, self.info


def seconds(action: Callable[[], object], calls: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            action()
        return time.perf_counter() - start

    return min(once() for _ in range(3)) / calls


def train(folder: Path, steps: int, config: dict[str, Any], **options: Any) -> keyfold.Run:
    whole = {"algorithm": "ppo", "total_steps": steps, "eval": {"episodes": 1, "max_steps": 10}}
    out = Path(tempfile.mkdtemp(dir=folder), "run")
    return keyfold.train(whole | config, out=out, threads=1, progress=False, **options)


def idle(observations: Any, actions: Any, has_masks: bool = False) -> dict[str, Any]:
    return {"vector_env": lambda count: Idle(count, observations, actions, has_masks)}


def box(*shape: int) -> spaces.Box:
    return spaces.Box(-1, 1, shape)


def recurrent(folder: Path) -> Iterator[Figure]:
    for width, steps in ((32, 65_536), (256, 8192)):
        for layer in ("dense", "gru", "lstm"):
            network = {"layers": [{"dense": width}, {layer: width}]}
            config = {"env": "CartPoleNoVel-v1", "num_envs": 16, "network": network}
            took = seconds(partial(train, folder, steps, config))
            yield f"PPO with a {layer} layer of {width}", took / steps, "step"


def actions(folder: Path) -> Iterator[Figure]:
    steps = 8192
    cases = {
        "a Box of 8": idle(box(16), box(8)),
        "8 parts of 3 classes": idle(box(16), spaces.MultiDiscrete([3] * 8)),
        "a Box of 800": idle(box(16), box(800)),
        "800 parts of 2 classes": idle(box(16), spaces.MultiDiscrete([2] * 800)),
        "800 parts of 3 classes": idle(box(16), spaces.MultiDiscrete([3] * 800)),
        "800 parts of 2 to 4 classes": idle(box(16), spaces.MultiDiscrete([2, 3, 4, 3] * 200)),
        "2,000 classes": idle(box(16), spaces.Discrete(2000)),
        "2,000 masked classes": idle(box(16), spaces.Discrete(2000), has_masks=True),
        "6 classes": idle(box(16), spaces.Discrete(6)),
        "6 masked classes": idle(box(16), spaces.Discrete(6), has_masks=True),
    }
    for name, env in cases.items():
        yield f"PPO with {name}", seconds(partial(train, folder, steps, {}, **env)) / steps, "step"


def policies(folder: Path) -> Iterator[tuple[str, keyfold.Policy, Any]]:
    """Barely trained policies, each with its name and its observation space."""
    image = spaces.Box(0, 255, (84, 84, 4), np.uint8)
    cases = {
        "[64, 64]": (box(4), spaces.Discrete(2), {}),
        "[256, 256]": (box(17), box(6), {"network": {"hidden": [256, 256]}}),
        "images": (image, spaces.Discrete(6), {}),
    }
    for name, (seen, chosen, config) in cases.items():
        brief = {"num_envs": 4, "ppo": {"rollout_steps": 4}} | config
        yield name, train(folder, 16, brief, **idle(seen, chosen)).policy(), seen


def acting(folder: Path) -> Iterator[Figure]:
    for name, policy, seen in policies(folder):
        one = seen.sample()
        many = batch_space(seen, 256).sample()
        yield f"Policy.act, {name}, one", seconds(partial(policy.act, one), 300), "call"
        yield f"Policy.act, {name}, 256", seconds(partial(policy.act, many), 5), "call"


def c_export(folder: Path) -> Iterator[Figure]:
    for index, (name, policy, seen) in enumerate(policies(folder)):
        own = folder / f"c{index}"
        own.mkdir()
        policy.export_c(own / "policy.c")
        (own / "main.c").write_text(CALLER)
        build = ["cc", "-O2", "-shared", "-fPIC", "main.c", "policy.c", "-o", "policy.so", "-lm"]
        subprocess.run(build, cwd=own, check=True)
        repeat = ctypes.CDLL(str(own / "policy.so")).repeat
        observation = seen.sample()
        action = np.zeros(8, np.float32)
        calls = 10 if name == "images" else 1000
        took = seconds(partial(repeat, observation.ctypes, action.ctypes, calls))
        yield f"C under -O2, {name}", took / calls, "call"


def evaluation(folder: Path) -> Iterator[Figure]:
    run = train(folder, 512, {"env": "Pendulum-v1", "eval": {"episodes": 1}})
    for episodes in (10, 1000):
        took = seconds(partial(run.evaluate, episodes=episodes))
        yield f"Evaluating {episodes} episodes", took / (200 * episodes), "step"


def datasets(folder: Path) -> Iterator[Figure]:
    run = train(folder, 512, {"env": "Pendulum-v1", "eval": {"episodes": 1}})

    def record(episodes: int) -> Path:
        path = Path(tempfile.mkdtemp(dir=folder), "swings-v0")
        run.record(path, episodes)
        return path

    for episodes in (10, 1000):
        took = seconds(partial(record, episodes))
        yield f"Recording {episodes} episodes", took / episodes, "episode"
        config = {"env": "Pendulum-v1", "algorithm": "bc", "dataset": str(record(episodes))}
        took = seconds(partial(train, folder, 10, config))
        yield f"Reading {episodes} episodes", took / episodes, "episode"


def reports(folder: Path) -> Iterator[Figure]:
    def report(runs: Path) -> None:
        keyfold.report(runs, out=tempfile.mkdtemp(dir=folder))

    for count in (5, 200):
        runs = folder / f"runs{count}"
        config = {"env": "CartPole-v1", "algorithm": "ppo", "total_steps": 20_000}
        brief = {"network": {"hidden": [8]}, "ppo": {"epochs": 1}, "eval": {"episodes": 5}}
        keyfold.train(config | brief, seeds=range(count), out=runs, progress=False)
        yield f"A report of {count} runs", seconds(partial(report, runs)), "report"


def main() -> None:
    warnings.filterwarnings("ignore", ".*were cut off")
    for group in (recurrent, actions, acting, c_export, evaluation, datasets, reports):
        if "".join(sys.argv[1:]) in group.__name__:
            with tempfile.TemporaryDirectory() as folder:
                for name, took, unit in group(Path(folder)):
                    print(f"{name:<40}{1e6 * took:>14,.2f} µs for each {unit}", flush=True)


if __name__ == "__main__":
    main()
