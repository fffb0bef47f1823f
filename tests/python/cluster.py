"""Trains on a Ray cluster of two nodes, and prints what came of it. `test_ray.py` runs this."""

import contextlib
import fcntl
import functools
import json
import os
import signal
import socket
import struct
import time
from pathlib import Path

import gymnasium
import ray
from ray.cluster_utils import Cluster

import keyfold.ray

OVERRIDES = {"total_steps": 4096, "eval.episodes": 2}
HERE = Path.cwd()


class Fatal(gymnasium.Wrapper):
    """Kills the first worker that gets 100 steps into it, and notes each node that steps it."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 100 and ray.is_initialized():
            (HERE / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            if not (HERE / "killed").exists():
                (HERE / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class Interrupting(gymnasium.Wrapper):
    """Waits for its first checkpoint to reach the driver, and then interrupts that, once."""

    def __init__(self, driver):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.driver, self.steps = driver, 0

    def step(self, action):
        self.steps += 1
        if self.steps > 64 and not (HERE / "interrupted").exists():
            time.sleep(0.01)
            if list(HERE.glob("stopped/seed-0/checkpoint-*")):
                (HERE / "interrupted").touch()
                os.kill(self.driver, signal.SIGINT)
                time.sleep(60)
        return super().step(action)


def interrupt_and_resume():
    """Returns whether the interruption left a checkpoint, and the resumed run's digest."""
    make = functools.partial(Interrupting, os.getpid())
    overrides = OVERRIDES | {"checkpoint.every": 512}
    with contextlib.suppress(KeyboardInterrupt):
        keyfold.ray.train("ppo_cartpole", make, seeds=[0], overrides=overrides, out="stopped")
    is_kept = not keyfold.Run("stopped/seed-0").is_finished and any(
        HERE.glob("stopped/*/checkpoint-*")
    )
    return is_kept, keyfold.ray.resume("stopped", make)[0].digest


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    set_flags, up = 0x8914, 1
    fcntl.ioctl(socket.socket(), set_flags, struct.pack("16sH14x", b"lo", up))

    node = {"num_cpus": 1, "object_store_memory": 100 << 20}
    cluster = Cluster(
        True, head_node_args=node | {"include_dashboard": False, "resources": {"0": 1}}
    )
    try:
        cluster.add_node(**node, resources={"1": 1})
        ray.init(cluster.address)
        plain = keyfold.ray.train("ppo_cartpole", seeds=range(3), overrides=OVERRIDES, out="plain")
        fatal = []
        for seed in range(3):
            on_one_node = {"resources": {str(seed % 2): 1}}
            fatal += keyfold.ray.train(
                "ppo_cartpole", Fatal, seeds=[seed], overrides=OVERRIDES, ray_options=on_one_node
            )
        digests = [
            [run.digest for run in runs] for runs in (keyfold.ray.resume("plain"), plain, fatal)
        ]
        result = {"digests": digests, "sweep": keyfold.ray.sweep("sweep.yaml", "swept")}
        result["interrupted"] = interrupt_and_resume()
        result["crashing"] = keyfold.ray.sweep("crashing.yaml", "crashed")
        Path("result.json").write_text(json.dumps(result))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
