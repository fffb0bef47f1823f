"""Ray, in a network namespace that has only loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import cluster
from toy_envs import BRIEF

import keyfold

SWEEP = """
base: ppo_cartpole
set: { total_steps: 4096, eval.every: 2048, eval.episodes: 2 }
space: { ppo.learning_rate: [1.0e-4, 3.0e-3] }
seeds: 2
fresh_seeds: 2
halving: { rungs: 2 }
"""


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(programs):
    Path("sweep.yaml").write_text(SWEEP)
    crashing = {"base": BRIEF | {"env": "python:toy_envs:Crashing"}, "seeds": 1, "fresh_seeds": 1}
    crashing["space"] = {"env_options.by": ["segfault", "nothing"]}
    Path("crashing.yaml").write_text(json.dumps(crashing))
    argv = ["unshare", "--map-root-user", "--net", sys.executable, cluster.__file__]
    apart = {"RAY_USAGE_STATS_ENABLED": "0", "HOME": os.getcwd()}
    subprocess.run(argv, env=os.environ | apart, check=True, timeout=400)
    result = json.loads(Path("result.json").read_text())
    assert Path("killed").exists() and len(list(Path().glob("node-*"))) == 2

    def digests(env):
        settings = {"overrides": cluster.OVERRIDES}
        return [keyfold.train("ppo_cartpole", env, seed=n, **settings).digest for n in range(3)]

    assert result["digests"] == [digests(None), digests(None), digests(cluster.Fatal)]
    assert result["interrupted"] == [True, result["digests"][2][0]]
    assert result["crashing"]["winner"] == 1
    assert "SIGSEGV" in keyfold.Run("crashed/trial-0/seed-0").end.cause
    local = subprocess.check_output([programs["keyfold"], "sweep", "sweep.yaml", "--json"])
    assert result["sweep"] | {"config": None} == json.loads(local) | {"config": None}
    assert subprocess.run([programs["keyfold"], "reproduce", "plain"]).returncode == 0
