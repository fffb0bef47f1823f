"""Trains on a Ray cluster of two nodes, and prints what came of it. `test_ray.py` runs this."""

import fcntl
import json
import os
import signal
import socket
import struct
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
        Path("result.json").write_text(json.dumps(result))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
