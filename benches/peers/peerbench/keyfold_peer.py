"""Our own Python package, measured as its peers are."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import keyfold
from peerbench.common import ATARI_POOL, EVAL_EPISODES, Job, Result, calls_per_second, untimed_steps
from peerbench.transitions import random_transitions

SAME_NAMES = "learning_rate epochs minibatches gamma gae_lambda clip entropy_coef value_coef"


def ppo(job: Job) -> Result:
    """On Gymnasium's environments. The time is the whole call's, with evaluation and files."""
    w = job.workload
    section = {name: w[name] for name in [*SAME_NAMES.split(), "max_grad_norm"]}
    if w.get("atari"):
        same = {"rollout_steps": w["rollout"], "value_clip": None}
        return on_atari(job, "ppo", section | same)
    config = {
        "algorithm": "ppo",
        "total_steps": w["steps"],
        "num_envs": w["envs"],
        "normalize": {},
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


def dqn(job: Job) -> Result:
    w = job.workload
    if not w.get("atari"):
        raise SystemExit("the command runs DQN's other workloads; see compare.py")
    section = {name: w[name] for name in ("learning_rate", "gamma", "train_every", "target_every")}
    sizes = {"batch_size": w["batch"], "buffer_size": w["capacity"], "warmup_steps": w["warmup"]}
    return on_atari(job, "dqn", section | sizes | {"epsilon": w["epsilon_end"]})


def on_atari(job: Job, algorithm: str, section: dict[str, Any]) -> Result:
    """An example's config with the workload's settings, timed as Stable-Baselines3 is."""
    w, skip, clock = job.workload, untimed_steps(job.workload), []
    overrides = {
        "total_steps": w["steps"] + w.get("envs", 1) * w.get("rollout", 100),
        "num_envs": w.get("envs", 1),
        "eval.episodes": 0,
        "network.precision": job.options["precision"],
        "env": f"gymnasium:{w['env']}",
        "env_options.repeat_action_probability": 0,
    } | {f"{algorithm}.{key}": value for key, value in section.items()}
    config: Any = Path(__file__).parents[3] / f"examples/atari/{algorithm}.yaml"

    def note(progress: keyfold.Progress) -> bool:
        clock.extend([(progress.steps, time.perf_counter())] * (progress.steps >= skip))
        return progress.steps >= w["steps"]

    if job.options["env"] == "envpool":
        pool = {"env": w["env"].replace("ALE/", "envpool:"), "wrappers": [], "frame_stack": 1}
        del overrides["env_options.repeat_action_probability"]
        options = ATARI_POOL | {"num_threads": job.cores}
        overrides |= pool | {"env_options": {}} | {f"env_options.{k}": options[k] for k in options}
    with tempfile.TemporaryDirectory() as out:
        keywords: Any = {"seed": job.seeds[0], "out": out, "threads": job.cores, "progress": False}
        keyfold.train(config, overrides=overrides, callback=note, **keywords)
    (first, start), (last, end) = clock[0], clock[-1]
    return {"timed_s": end - start, "timed_steps": last - first, "returns": []}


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
