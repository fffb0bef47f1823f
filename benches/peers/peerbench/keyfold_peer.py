"""Our own Python package, measured as its peers are."""

import tempfile
import time

import numpy as np

import keyfold
from peerbench.common import EVAL_EPISODES, Job, Result, calls_per_second
from peerbench.transitions import random_transitions

SAME_NAMES = "learning_rate epochs minibatches gamma gae_lambda clip entropy_coef value_coef"


def ppo(job: Job) -> Result:
    """On Gymnasium's environments. The time is the whole call's, with evaluation and files."""
    w = job.workload
    section = {name: w[name] for name in [*SAME_NAMES.split(), "max_grad_norm"]}
    config = {
        "algorithm": "ppo",
        "total_steps": w["steps"],
        "num_envs": w["envs"],
        "network": {"hidden": w["hidden"], "activation": w["activation"]},
        "eval": {"every": 0, "episodes": EVAL_EPISODES},
        "ppo": section | {"rollout_steps": w["rollout"]},
    }
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        runs = [keyfold.train(config, w["env"], seed=seed, out=out) for seed in job.seeds]
        return {
            "timed_s": time.perf_counter() - start,
            "timed_steps": sum(run.steps for run in runs),
            "returns": [run.eval_return for run in runs],
        }


def replay(job: Job) -> Result:
    w, key = job.workload, keyfold.Key(0)
    batch, calls = w["batch"], w["steps"]
    many = random_transitions(w, batch)
    one = {name: column[0, ...] for name, column in random_transitions(w, 1).items()}

    def filled(buffer: keyfold.ReplayBuffer) -> keyfold.ReplayBuffer:
        while len(buffer) < w["capacity"]:
            buffer.add_batch(**many)
        return buffer

    uniform = filled(keyfold.ReplayBuffer(w["capacity"], one))
    prioritized = filled(
        keyfold.ReplayBuffer(w["capacity"], one, prioritized=True, alpha=w["alpha"], beta=w["beta"])
    )
    priorities = np.random.default_rng(0).uniform(0.5, 1.5, int(batch)).astype(np.float32)

    def sample_and_update() -> None:
        prioritized.update_priorities(prioritized.sample(key.fresh(), batch).handles, priorities)

    return {
        "add_one_per_s": calls_per_second(lambda: uniform.add(**one), calls),
        "add_batched_per_s": batch * calls_per_second(lambda: uniform.add_batch(**many), calls),
        "sample_batches_per_s": calls_per_second(lambda: uniform.sample(key.fresh(), batch), calls),
        "prioritized_batches_per_s": calls_per_second(sample_and_update, calls),
    }
